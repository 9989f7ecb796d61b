"""What a trace shows of how a value was made. Only this stage looks inside tracers.

Every answer has a safe "don't know": if JAX changes its tracers, jindex proves less and asks for
`size`, but it stays right.
"""

import os
import weakref
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

with jax.core.eval_context():
    _EAGER = core.find_top_trace(())

MOST_EQUATIONS = 128  # to look at, so that tracing stays linear
REARRANGING = frozenset({"broadcast_in_dim", "reshape", "squeeze", "transpose"})
MARK = "jindex_cotangent"
STORED = "jindex_stored"
EITHER = "jindex_either"  # of two equal arrays

# Calls into JAX's own functions that say more by their names than by their bodies.
_TELLING_CALLS = frozenset({"_randint", "remainder"})
_JAX_FOLDER = os.path.join(os.path.dirname(jax.__file__), "")


def is_eager() -> bool:
    """Whether no transform at all is running."""
    return core.find_top_trace(()) is _EAGER


def is_staging() -> bool:
    """Whether operations are being recorded for compilation, as under `jit` or in a loop body."""
    return "DynamicJaxprTrace" in transforms()


def transforms() -> list[str]:
    """The running traces, innermost first."""
    return [type(trace).__name__ for trace in _traces()]


def _traces() -> Iterator[Any]:
    trace = core.find_top_trace(())
    while trace is not None:
        yield trace
        trace = getattr(trace, "parent_trace", None)


def recent_equations(trace: Any = None) -> list[Any]:
    """The last few operations that `trace` has recorded, or else the innermost that records."""
    trace = trace or next((trace for trace in _traces() if hasattr(trace, "frame")), None)
    recent = getattr(getattr(trace, "frame", None), "tracing_eqns", [])[-MOST_EQUATIONS:]
    equations = (eqn() if isinstance(eqn, weakref.ref) else eqn for eqn in recent)
    return [eqn for eqn in equations if hasattr(eqn, "in_tracers")]


def inputs_of(eqn: Any) -> list[Any]:
    """Without a shortcut, which may not be taken, and without marks for the backward pass."""
    return list(map(_unmarked, eqn.in_tracers[eqn.primitive.name == EITHER :]))


def _unmarked(array: Any) -> Any:
    eqn = array.parent
    return eqn.in_tracers[0] if eqn and eqn.primitive.name == MARK else array


def counting_axis(tracer: Any) -> int | None:
    """The axis along which `tracer` counts 0, 1, 2, ..., if it is a reshaped `jnp.arange(n)`."""
    long_axes = [axis for axis, length in enumerate(tracer.shape) if length != 1]
    if len(long_axes) != 1 or tracer.dtype.itemsize < 4:
        return None
    source = tracer
    while (eqn := getattr(source, "parent", None)) and eqn.primitive.name in REARRANGING:
        if eqn.primitive.name == "transpose" or eqn.params.get("dimensions") is not None:
            return None
        source = eqn.in_tracers[0]
    if eqn and eqn.primitive.name == "iota" and source.shape == (tracer.size,):
        return long_axes[0]
    return None


def constant_fill(tracer: Any) -> Any:
    """The number that it is all over, if no transform, now or later, can give that a tangent."""
    eqn = getattr(tracer, "parent", None)  # one that is being differentiated has none
    if eqn is None or eqn.primitive.name != "broadcast_in_dim":
        return None
    source = eqn.in_tracers[0]
    return source.val.val if isinstance(source.val, core.Literal) else constant_fill(source)


class Value(NamedTuple):
    """A staged array: a tracer, or a variable inside a `jit` call that was staged."""

    item: Any
    call: "_Call | None" = None

    @property
    def key(self) -> Hashable:
        return id(self.item), self.call

    @property
    def shape(self) -> Any:
        return self.item.aval.shape

    @property
    def dtype(self) -> Any:
        return self.item.aval.dtype


class Origin(NamedTuple):
    """The operation that gave a value, as its result number `output`."""

    name: str
    params: dict[str, Any]
    inputs: list[Value]
    output: int


class _Call:
    def __init__(self, jaxpr: Any, inputs: list[Value]) -> None:
        self.arguments = dict(zip(jaxpr.invars, inputs, strict=True))
        self.equations = {variable: eqn for eqn in jaxpr.eqns for variable in eqn.outvars}


def staged_value(tracer: Any) -> Value | None:
    """Under `vmap`, the value holds every lane."""
    tracer, _ = unwrapped(tracer)
    return Value(tracer) if hasattr(tracer, "parent") else None


def origin_of(value: Value) -> Any:
    """An `Origin`, the contents of a constant, or None."""
    item, call = value
    variable = item if call else item.val
    if isinstance(variable, core.Literal):
        return np.asarray(variable.val)
    if call and variable in call.arguments:
        return origin_of(call.arguments[variable])
    eqn = call.equations.get(variable) if call else item.parent
    if eqn is None:
        constant = None if call else item.get_const()
        if isinstance(constant, jax.core.Tracer):
            return (outer := staged_value(constant)) and origin_of(outer)
        return constant
    inputs = [Value(source, call) for source in (eqn.invars if call else eqn.in_tracers)]
    name, output = eqn.primitive.name, eqn.outvars.index(variable)
    if name != "jit":
        return Origin(name, eqn.params, inputs, output)
    name, jaxpr = eqn.params["name"], eqn.params["jaxpr"].jaxpr
    source_file = jaxpr.debug_info.func_filename or ""
    if name in _TELLING_CALLS and source_file.startswith(_JAX_FOLDER):
        return Origin(name, {}, inputs, output)
    return origin_of(Value(jaxpr.outvars[output], _Call(jaxpr, inputs)))


def unwrapped(tracer: Any) -> tuple[Any, list[tuple[int, int]]]:
    """The value under `vmap`'s and autodiff's wrappers, and how it is batched."""
    lanes = []
    while isinstance(tracer, jax.core.Tracer):
        wrapper: Any = tracer
        if hasattr(wrapper, "batch_dim"):
            if wrapper.batch_dim is not None:
                lanes.append((id(wrapper._trace), wrapper.batch_dim))
            tracer = wrapper.val
        elif hasattr(wrapper, "primal"):
            tracer = wrapper.primal
        else:
            break
    return tracer, lanes


def is_batched(tracer: Any) -> bool:
    """Whether the innermost transform that traces it is a `vmap`, which gives it an axis."""
    return getattr(tracer, "batch_dim", None) is not None


def may_get_tangent(tracer: Any) -> bool:
    """Whether autodiff traces it, or will trace the function or loop body that it is part of."""
    while hasattr(tracer, "batch_dim"):
        tracer = tracer.val
    innermost = next(name for name in transforms() if name != "BatchTrace")
    is_staged = hasattr(tracer, "parent") and innermost == "DynamicJaxprTrace"
    return hasattr(tracer, "primal") or (is_staged and jnp.issubdtype(tracer.dtype, jnp.inexact))


def padded_terms(total: Any) -> tuple[list[tuple[range, ...]], list[Any], list[Any]]:
    """The terms of a staged cotangent: the places of some arrays in zeros, those, and the rest."""
    places, arrays, others, pending = [], [], [], [total]
    opened = set()  # each sum only once, or a chain of doublings would take exponential time
    while pending:
        term = pending.pop()
        eqn = getattr(term, "parent", None)
        if eqn and eqn.primitive.name == "add_any" and id(eqn) not in opened:
            opened.add(id(eqn))
            pending += eqn.in_tracers
        elif eqn and eqn.primitive.name == "pad" and _adds_zeros(eqn):
            array, widths = eqn.in_tracers[0], eqn.params["padding_config"]
            pairs = zip(widths, array.shape, strict=True)
            places.append(tuple(range(low, low + n) for (low, _, _), n in pairs))
            arrays.append(array)
        else:
            others.append(term)
    return places, arrays, others


def _adds_zeros(eqn: Any) -> bool:
    array, fill = eqn.in_tracers
    is_zero = isinstance(fill.val, core.Literal) and fill.val.val == 0
    widths = eqn.params["padding_config"]
    is_around = all(low >= 0 <= high and not between for low, high, between in widths)
    return bool(is_zero and is_around and array.size)
