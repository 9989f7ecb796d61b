"""Which staged arrays are constant multiples of one array."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jax.extend import core

from jindex._parse.entries import Shape
from jindex._parse.tracers import constant_fill
from jindex._parse.work import SIMPLE, is_broadcast

_DEEPEST = 6


class Multiples(NamedTuple):
    base: Any  # with the size of each multiple, but perhaps in another shape
    shape: Shape
    factors: dict[int, Any]


def multiples_among(arrays: dict[int, Any]) -> Iterator[Multiples]:
    """The arrays in groups, the largest first."""
    groups: list[Multiples] = []
    for n, array in arrays.items():
        for factor, base in _factorings(array):
            if is_broadcast(base.parent):  # it need not be stored at all
                continue
            fitting = (g for g in groups if g.shape == array.shape and _equal(g.base, base))
            if (group := next(fitting, None)) is None:
                groups.append(group := Multiples(base, array.shape, {}))
            group.factors[n] = factor
    left = set(arrays)
    for group in sorted(groups, key=lambda group: -len(group.factors)):
        yield group._replace(factors={n: f for n, f in group.factors.items() if n in left})
        left -= group.factors.keys()


def _factorings(array: Any) -> Iterator[tuple[Any, Any]]:
    """With no factor but a sign, and with one. A product of two would round differently."""
    sign, array = _signed(array)
    yield sign, array
    if (eqn := array.parent) and eqn.primitive.name == "mul":
        for scale, rest in (eqn.in_tracers, eqn.in_tracers[::-1]):
            number = scale.val.val if isinstance(scale.val, core.Literal) else constant_fill(scale)
            is_number = number is not None and not np.shape(number) and np.isfinite(number)
            if is_number and (rest.shape, rest.dtype) == (array.shape, array.dtype):
                inner_sign, base = _signed(rest)
                yield number if inner_sign == sign else -number, base


def _signed(array: Any) -> tuple[int, Any]:
    sign = 1
    while eqn := (array := _unfenced(array)).parent:
        name = eqn.primitive.name
        if name not in ("neg", "reshape") or eqn.params.get("dimensions") is not None:
            break
        sign, array = -sign if name == "neg" else sign, eqn.in_tracers[0]
    return sign, array


def _equal(a: Any, b: Any, depth: int = 0) -> bool:
    """Whether they are one array, or are made from the same arrays by the same simple work."""
    a, b = _unfenced(a), _unfenced(b)
    if a is b or depth == _DEEPEST or not (a.parent and b.parent):
        return a is b
    one, other = a.parent, b.parent
    return (
        one.primitive.name in SIMPLE
        and (one.primitive, one.params) == (other.primitive, other.params)
        and len(one.in_tracers) == len(other.in_tracers)
        and all(
            _equal(*pair, depth + 1) for pair in zip(one.in_tracers, other.in_tracers, strict=True)
        )
    )


def _unfenced(array: Any) -> Any:
    """A barrier on several arrays stays, because it orders a read before a write."""
    while (eqn := array.parent) and eqn.primitive.name == "optimization_barrier":
        if len(eqn.in_tracers) > 1:
            break
        array = eqn.in_tracers[0]
    return array
