"""What a trace shows of the program around a call. A wrong guess here changes no result."""

import math
import weakref
from typing import Any

import jax

from jindex._parse.entries import History, Setting, Stencil
from jindex._parse.tracers import REPEATABLE, transforms, unwrapped

_MOST_EQUATIONS = 128  # to look at, so that tracing stays linear
_RELABELLING = frozenset({"jindex_tie", "reshape"})
# An instruction or two for each element.
_SIMPLE = REPEATABLE - {"gather"} | {"_where", "convert_element_type", "integer_pow", "sqrt"}


def setting_of(x: Any, value: Any, operands: list[Any]) -> Setting:
    """`value` is None unless an array is being written."""
    stacked, lanes = unwrapped(x)
    is_index_mapped = any(unwrapped(operand)[1] for operand in operands)
    count = math.prod(stacked.shape[: len(lanes)])
    are_rows = isinstance(count, int) and all(axis == 0 for _, axis in lanes)
    running = transforms()
    is_plain = {"BatchTrace", "JVPTrace", "JaxprTrace"}.isdisjoint(running)
    return Setting(
        stencil=Stencil.NONE if value is None else _stencil(unwrapped(value)[0], stacked),
        history=_history(stacked),
        is_argument=_is_argument(stacked) and running.count("DynamicJaxprTrace") == 1,
        may_loop=is_plain and not jax.sharding.get_abstract_mesh().manual_axes,
        is_transposed="JaxprTrace" in running,
        lanes=count if are_rows and not is_index_mapped else 1,
        is_mapped=is_index_mapped or bool(lanes or unwrapped(value)[1]),
    )


def _stencil(value: Any, x: Any) -> Stencil:
    """Whether `value` is computed, elementwise, from reads of `x`, and by what."""
    pending, reads, is_simple = [value], 0, True
    seen: set[int] = set()
    for tracer in pending:
        eqn = getattr(tracer, "parent", None)
        if eqn and tracer is not x and id(eqn) not in seen and len(seen) < _MOST_EQUATIONS:
            seen.add(id(eqn))
            reads += any(source is x for source in eqn.in_tracers)
            is_simple &= eqn.params.get("name", eqn.primitive.name) in _SIMPLE
            pending += [source for source in eqn.in_tracers if source.size == value.size]
    if reads < 2:
        return Stencil.SINGLE if reads else Stencil.UNRELATED if seen else Stencil.NONE
    return Stencil.SIMPLE if is_simple else Stencil.COSTLY


def _is_argument(x: Any) -> bool:
    """Whether `x` is an input of a `jit` that is being traced."""
    if getattr(x, "parent", True) is not None:
        return False
    frame = getattr(x._trace, "frame", None)
    return getattr(getattr(frame, "debug_info", None), "traced_for", None) == "jit"


def _history(x: Any) -> History:
    if not hasattr(x, "parent"):
        return History.UNTOUCHED
    source = x
    while (eqn := getattr(source, "parent", None)) and eqn.primitive.name in _RELABELLING:
        source = eqn.in_tracers[-1]
    if eqn:
        # A read with a gradient rule of its own is a call.
        steps = getattr(eqn.params.get("call_jaxpr"), "eqns", [eqn])
        is_gathered = any(step.primitive.name == "gather" for step in steps)
        return History.GATHERED if is_gathered else History.COMPUTED
    # The input of a loop's body is used by its other steps too.
    if not _is_argument(x):
        return History.USED
    recent = getattr(x._trace.frame, "tracing_eqns", [])[-_MOST_EQUATIONS:]
    equations = (eqn() if isinstance(eqn, weakref.ref) else eqn for eqn in recent)
    is_used = any(used is x for eqn in equations for used in getattr(eqn, "in_tracers", ()))
    return History.USED if is_used else History.UNTOUCHED
