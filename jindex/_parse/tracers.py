"""What can be proved from a trace. Only this module and `setting` look inside tracers.

Every answer has a safe "don't know": if JAX changes its tracers, jindex proves less and asks for
`size`, but it stays right.
"""

import os
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

with jax.core.eval_context():
    _EAGER = core.find_top_trace(())

# An integer expression as {atom: coefficient}, modulo its dtype's range. Atom 0 is the number 1.
_Form = dict[int, int]

_DEEPEST = 48
_REARRANGING = frozenset({"broadcast_in_dim", "reshape", "squeeze", "transpose"})
# Equal inputs give equal outputs, so that `starts[k]` written twice is one atom.
REPEATABLE = _REARRANGING | frozenset(
    {"abs", "add", "and", "clamp", "concatenate", "div", "dynamic_slice", "eq", "gather", "ge"}
    | {"gt", "le", "lt", "max", "min", "mul", "ne", "neg", "or", "rem", "select_n", "sign"}
    | {"slice", "sub"}
)
_REPEATABLE_CALLS = frozenset({"_where", "clip", "floor_divide", "remainder"})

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
    trace, names = core.find_top_trace(()), []
    while trace is not None:
        names.append(type(trace).__name__)
        trace = getattr(trace, "parent_trace", None)
    return names


def counting_axis(tracer: Any) -> int | None:
    """The axis along which `tracer` counts 0, 1, 2, ..., if it is a reshaped `jnp.arange(n)`."""
    long_axes = [axis for axis, length in enumerate(tracer.shape) if length != 1]
    if len(long_axes) != 1 or tracer.dtype.itemsize < 4:
        return None
    source = tracer
    while (eqn := getattr(source, "parent", None)) and eqn.primitive.name in _REARRANGING:
        if eqn.primitive.name == "transpose" or eqn.params.get("dimensions") is not None:
            return None
        source = eqn.in_tracers[0]
    if eqn and eqn.primitive.name == "iota" and source.shape == (tracer.size,):
        return long_axes[0]
    return None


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


def proved_distance(start: Any, stop: Any) -> int | None:
    """`stop - start` for two traced integers, up to overflow, if it does not depend on them."""
    (start, start_lanes), (stop, stop_lanes) = unwrapped(start), unwrapped(stop)
    # The same array can stand for two different scalars under nested vmaps.
    if start_lanes != stop_lanes:
        return None
    dtype = np.promote_types(start.dtype, stop.dtype)
    if dtype not in (start.dtype, stop.dtype):
        return None
    forms = _Forms()
    difference = _sum(forms.converted(start, dtype, 0), -1, forms.converted(stop, dtype, 0), 1)
    if difference.keys() - {0}:
        return None
    half = 1 << (8 * dtype.itemsize - 1)
    distance = (difference.get(0, 0) + half) % (2 * half) - half
    return None if distance == -half else distance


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


def _sum(a: _Form, a_factor: int, b: _Form, b_factor: int) -> _Form:
    total = {atom: a_factor * a.get(atom, 0) + b_factor * b.get(atom, 0) for atom in a | b}
    return {atom: coefficient for atom, coefficient in total.items() if coefficient}


class _Forms:
    """Reduces tracers to linear forms over shared atoms."""

    def __init__(self) -> None:
        self._atoms: dict[Hashable, int] = {}
        self._seen: dict[int, tuple[Any, _Form]] = {}  # holds each value, so that ids stay unique

    def converted(self, value: Any, dtype: Any, depth: int) -> _Form:
        form = self._of(value, depth)
        if value.dtype == dtype:
            return form
        if form.keys() <= {0} and np.can_cast(value.dtype, dtype) and dtype.kind in "iu":
            return {0: int(np.array(form.get(0, 0) % 2**64, np.uint64).astype(value.dtype))}
        return self._atom("convert", value.dtype, dtype, frozenset(form.items()))

    def _atom(self, *key: Hashable) -> _Form:
        return {self._atoms.setdefault(key, len(self._atoms) + 1): 1}

    def _of(self, value: Any, depth: int) -> _Form:
        identity = getattr(value, "val", value) if hasattr(value, "parent") else value
        if id(identity) not in self._seen:
            form = self._derive(value, depth + 1) if depth < _DEEPEST else None
            form = self._atom(id(identity)) if form is None else form
            self._seen[id(identity)] = identity, form
        return self._seen[id(identity)][1]

    def _derive(self, value: Any, depth: int) -> _Form | None:
        if not isinstance(value, jax.core.Tracer):
            is_integer = np.shape(value) == () and np.asarray(value).dtype.kind in "iu"
            return {0: int(value)} if is_integer else None
        tracer: Any = value
        if not hasattr(tracer, "parent"):
            return None
        if isinstance(tracer.val, core.Literal):
            return self._of(tracer.val.val, depth)
        if tracer.parent is None:
            closed_over = tracer.get_const()
            return None if closed_over is None else self._of(closed_over, depth)
        return self._of_equation(tracer.parent, tracer.dtype, depth)

    def _of_equation(self, eqn: Any, dtype: Any, depth: int) -> _Form | None:
        name, inputs = eqn.primitive.name, eqn.in_tracers
        if name == "convert_element_type":
            return self.converted(inputs[0], dtype, depth)
        is_known_call = name == "jit" and eqn.params["name"] in _REPEATABLE_CALLS
        if eqn.effects or len(eqn.outvars) != 1 or not (name in REPEATABLE or is_known_call):
            return None
        forms = [self._of(tracer, depth) for tracer in inputs]
        operation = name, tuple(eqn.params.items()), tuple((t.shape, t.dtype) for t in inputs)
        if dtype.kind in "iu" and all(tracer.dtype == dtype for tracer in inputs):
            if name in ("add", "sub"):
                return _sum(forms[0], 1, forms[1], 1 if name == "add" else -1)
            if name == "neg":
                return _sum(forms[0], -1, {}, 0)
            if name == "mul":
                for factor, other in (forms, forms[::-1]):
                    if factor.keys() <= {0}:
                        return _sum(other, factor.get(0, 0), {}, 0)
            if name in _REARRANGING:
                moved: _Form = {}
                for atom, coefficient in forms[0].items():
                    term = self._atom(operation, atom) if atom else {0: 1}
                    moved = _sum(moved, 1, term, coefficient)
                return moved
        return self._atom(operation, *(frozenset(form.items()) for form in forms))
