"""What a trace shows of the program around a call. A wrong guess here changes no result."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax

from jindex._parse.entries import Dim, History, Setting, Stencil
from jindex._parse.tracers import (
    EITHER,
    inputs_of,
    recent_equations,
    transforms,
    unwrapped,
)
from jindex._parse.work import (
    ancestry,
    are_costly,
    are_pending,
    are_simple,
    computes,
    fused_steps,
    is_cheap,
    is_gather,
    is_slice,
    size_of,
    stores,
)

Access = Literal["slice", "gather", "write", "sum"]
_IsLarge = Callable[[Dim, Dim], Any]  # from the sizes of an array and of what is read from it
_RELABELLING = frozenset({"copy", "jindex_tie", "reshape", EITHER})
_LOOPS = ("scan", "fori_loop", "while_body")


def setting_of(
    x: Any, value: Any = None, operands: Sequence[Any] = (), access: Access = "slice"
) -> Setting:
    """`value` is None unless an array is being written."""
    is_write = access in ("write", "sum")
    stacked, lanes = unwrapped(x)
    indices = [unwrapped(operand) for operand in operands]
    is_index_mapped = any(index_lanes for _, index_lanes in indices)
    arrays = [index for index, _ in indices if index.shape]
    count = math.prod(stacked.shape[: len(lanes)])
    are_rows = isinstance(count, int) and all(axis == 0 for _, axis in lanes)
    running = transforms()
    is_plain = {"BatchTrace", "JVPTrace", "JaxprTrace"}.isdisjoint(running)
    is_outermost = _is_outermost(stacked)
    is_linearised = {"LinearizeTrace", "DynamicJaxprTrace"}.issubset(running)
    given, value_lanes = unwrapped(value)
    steps = [] if access == "slice" else fused_steps(stacked)
    return Setting(
        stencil=Stencil.NONE if value is None else _stencil(given, stacked),
        history=_history(stacked),
        is_argument=is_outermost and _is_argument(stacked),
        is_cheap=access == "sum" and is_outermost and is_cheap(stacked) and is_cheap(given),
        is_x_pending=is_write and is_outermost and are_pending(steps) and not uses_of(stacked),
        is_gradient_fused=access == "slice" and is_linearised and are_pending(fused_steps(stacked)),
        is_x_costly=are_costly(steps),
        x_gathers=0 if is_write else min(sum(map(is_gather, steps)), 2),
        is_value_costly=are_costly(fused_steps(given)),
        may_loop=is_plain and not jax.sharding.get_abstract_mesh().manual_axes,
        is_transposed="JaxprTrace" in running,
        is_linearised=is_linearised,
        slices=sum(map(is_slice, uses_of(stacked))) if is_linearised and not is_write else 0,
        lanes=count if are_rows and not is_index_mapped else 1,
        is_mapped=is_index_mapped or bool(lanes or value_lanes),
        is_index_used=any(index.shape and uses_of(index) for index in operands),
        is_index_computed=not is_write and any(map(computes, map(fused_steps, arrays))),
        is_mask_traced=any(isinstance(a, jax.core.Tracer) and a.dtype == bool for a in operands),
        index_lanes=max(map(_lanes, operands)) if is_index_mapped else 1,
    )


def _lanes(array: Any) -> int:
    sizes = math.prod(unwrapped(array)[0].shape), math.prod(array.shape)
    return sizes[0] // max(sizes[1], 1) if all(type(size) is int for size in sizes) else 1


def _stencil(value: Any, x: Any) -> Stencil:
    """Whether `value` is computed, elementwise, from reads of `x`, and by what."""
    steps = [] if value is x else ancestry(value, lambda a: a is not x and size_of(a) == value.size)
    reads = sum(any(source is x for source in inputs_of(eqn)) for eqn in steps)
    if reads > 1:
        return Stencil.SIMPLE if are_simple(steps) else Stencil.COSTLY
    if reads:
        return Stencil.SINGLE
    if any(map(is_slice, steps)):
        return Stencil.FOREIGN
    return Stencil.UNRELATED if steps else Stencil.NONE


def is_stale(array: Any, is_large: _IsLarge) -> bool:
    """Whether `array` is read from a large one, whose buffer a later array could take over."""
    sources = {id(source): source for source in _sources(array, is_large)}
    return bool(sources) and any(
        size_of(result) == used.size and result.aval.dtype == used.dtype
        for eqn in recent_equations(unwrapped(array)[0]._trace)
        for used in inputs_of(eqn)
        if id(used) in sources
        for result in eqn.outvars
    )


def is_loaded_in_loop(array: Any, is_large: _IsLarge) -> bool:
    """Whether the body of a loop reads `array` from a large one."""
    is_in_loop = _traced_for(unwrapped(array)[0]) in _LOOPS
    return is_in_loop and bool(_sources(array, is_large))


def _sources(array: Any, is_large: _IsLarge) -> list[Any]:
    """The large arrays that `array` is computed from, by way of small ones alone."""
    array, _ = unwrapped(array)

    def is_small(source: Any) -> bool:
        return not is_large(size_of(source), size_of(array))

    return [a for eqn in ancestry(array, is_small) for a in inputs_of(eqn) if not is_small(a)]


def _is_outermost(x: Any) -> bool:
    return _traced_for(x) == "jit" and transforms().count("DynamicJaxprTrace") == 1


def _traced_for(x: Any) -> str | None:
    frame = getattr(getattr(x, "_trace", None), "frame", None)
    return getattr(getattr(frame, "debug_info", None), "traced_for", None)


def _is_argument(x: Any) -> bool:
    """Whether `x` is an input of a `jit` that is being traced."""
    return getattr(x, "parent", True) is None and _traced_for(x) == "jit"


def _history(x: Any) -> History:
    if not hasattr(x, "parent"):
        return History.UNTOUCHED
    source = x
    while (eqn := getattr(source, "parent", None)) and eqn.primitive.name in _RELABELLING:
        source = eqn.in_tracers[-1]
    if eqn and eqn.primitive.name in ("broadcast_in_dim", "tile"):
        return History.FILLED
    if eqn:
        return History.GATHERED if is_gather(eqn) else History.COMPUTED
    # The input of a loop's body is used by its other steps too.
    return History.UNTOUCHED if _is_argument(x) and not uses_of(x) else History.USED


def is_stored_since(array: Any) -> bool:
    """Whether some work since `array` was computed has a kernel of its own."""
    array, _ = unwrapped(array)
    eqn = getattr(array, "parent", None)
    recent = reversed(recent_equations(array._trace) if eqn else [])
    return any(map(stores, itertools.takewhile(lambda later: later is not eqn, recent)))


def uses_of(array: Any) -> list[Any]:
    array, _ = unwrapped(array)
    recent = recent_equations(array._trace) if hasattr(array, "parent") else []
    return [eqn for eqn in recent if any(used is array for used in inputs_of(eqn))]
