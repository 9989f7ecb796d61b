"""Proving that two traced integers are equal, or a constant apart."""

from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jindex._parse.tracers import EITHER, REARRANGING, inputs_of, unwrapped

# An integer expression as {atom: coefficient}, modulo its dtype's range. Atom 0 is the number 1.
_Form = dict[int, int]

_DEEPEST = 48
# Equal inputs give equal outputs, so that `starts[k]` written twice is one atom.
REPEATABLE = REARRANGING | frozenset(
    {"abs", "add", "and", "clamp", "concatenate", "div", "dynamic_slice", "eq", "gather", "ge"}
    | {"gt", "le", "lt", "max", "min", "mul", "ne", "neg", "or", "rem", "select_n", "sign"}
    | {"slice", "sub"}
)
_REPEATABLE_CALLS = frozenset({"_where", "clip", "floor_divide", "remainder"})


def proved_distance(start: Any, stop: Any) -> int | None:
    """`stop - start` for two traced integers, up to overflow, if it does not depend on them."""
    (start, start_lanes), (stop, stop_lanes) = unwrapped(start), unwrapped(stop)
    # The same array can stand for two different scalars under nested vmaps.
    if start_lanes != stop_lanes:
        return None
    dtype = np.promote_types(start.dtype, stop.dtype)
    if dtype not in (start.dtype, stop.dtype):
        return None
    forms = Forms()
    difference = _sum(forms.converted(start, dtype, 0), -1, forms.converted(stop, dtype, 0), 1)
    if difference.keys() - {0}:
        return None
    half = 1 << (8 * dtype.itemsize - 1)
    distance = (difference.get(0, 0) + half) % (2 * half) - half
    return None if distance == -half else distance


def constant_term(array: Any) -> int:
    """The 1 in `i + 1`."""
    return Forms().converted(array, array.dtype, 0).get(0, 0)


def _sum(a: _Form, a_factor: int, b: _Form, b_factor: int) -> _Form:
    total = {atom: a_factor * a.get(atom, 0) + b_factor * b.get(atom, 0) for atom in a | b}
    return {atom: coefficient for atom, coefficient in total.items() if coefficient}


class Forms:
    """Reduces tracers to linear forms over shared atoms."""

    def __init__(self) -> None:
        self._atoms: dict[Hashable, int] = {}
        self._seen: dict[int, tuple[Any, _Form]] = {}  # holds each value, so that ids stay unique

    def are_equal(self, a: Any, b: Any) -> bool:
        return (a.shape, a.dtype) == (b.shape, b.dtype) and self._of(a, 0) == self._of(b, 0)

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
        name, inputs = eqn.primitive.name, inputs_of(eqn)
        if name in ("convert_element_type", EITHER):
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
            if name in REARRANGING:
                moved: _Form = {}
                for atom, coefficient in forms[0].items():
                    term = self._atom(operation, atom) if atom else {0: 1}
                    moved = _sum(moved, 1, term, coefficient)
                return moved
        return self._atom(operation, *(frozenset(form.items()) for form in forms))
