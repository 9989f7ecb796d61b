"""Proving that a traced index is in range, from the operations that made it.

`i % n`, `clip`, `argmax` or `argsort` need no run-time check. Any operation that is not known
here, and any that could overflow, may give every value of its type.
"""

import math
from collections.abc import Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jindex._parse.concrete import extremes
from jindex._parse.tracers import Origin, Value, origin_of, staged_value

Range = tuple[float, float]  # the least and greatest value

_ANY: Range = (-math.inf, math.inf)
_MOST_STEPS = 128
_MOST_LISTED = 1 << 16
# These give elements of their first input. XLA clamps a position that is out of range.
_MOVING = frozenset(
    {"broadcast_in_dim", "convert_element_type", "copy", "dynamic_slice", "reduce_max"}
    | {"reduce_min", "reshape", "rev", "slice", "split", "squeeze", "stop_gradient", "transpose"}
)
_CLAMPING = ("CLIP", "PROMISE_IN_BOUNDS")
_BINARY = frozenset({"add", "and", "div", "max", "min", "mul", "rem", "remainder", "sub"})


def proved_range(index: Any) -> Range:
    value = staged_value(index)
    return _ANY if value is None else _Ranges().of(value)


class _Ranges:
    def __init__(self) -> None:
        self._known: dict[Hashable, Range] = {}

    def of(self, value: Value) -> Range:
        if value.key not in self._known:
            whole = self._known[value.key] = _range_of_type(value.dtype)
            if whole is not _ANY and 0 not in value.shape and len(self._known) < _MOST_STEPS:
                low, high = self._derived(origin_of(value), whole)
                if whole[0] <= low <= high <= whole[1]:
                    self._known[value.key] = low, high
        return self._known[value.key]

    def _derived(self, origin: Any, whole: Range) -> Range:
        if not isinstance(origin, Origin):
            is_listed = origin is not None and origin.size <= _MOST_LISTED
            return extremes(origin) if is_listed else _ANY
        name, params, inputs, output = origin
        if name in _MOVING or (name == "gather" and params["mode"].name in _CLAMPING):
            return self.of(inputs[0])
        if name in ("jindex_tie", "sort"):
            return self.of(inputs[1 if name == "jindex_tie" else output])
        if name in ("concatenate", "select_n"):
            lows, highs = zip(*map(self.of, inputs[name == "select_n" :]), strict=True)
            return min(lows), max(highs)
        if name == "top_k" and output == 0:
            return self.of(inputs[0])
        if (length := _length_counted(origin)) is not None:
            return (0, length - 1) if isinstance(length, int) else _ANY
        if name == "_randint":
            (low, highest_low), (lowest_stop, stop) = map(self.of, inputs[1:])
            return (low, stop - 1) if highest_low < lowest_stop else _ANY
        if name == "clamp":
            floor, x, ceiling = map(self.of, inputs)
            is_ordered = floor[1] <= ceiling[0]
            return _computed("min", _computed("max", x, floor), ceiling) if is_ordered else _ANY
        if name == "remainder" and self.of(inputs[1])[1] > whole[1]:
            return _ANY  # the divisor wraps round when it is converted
        if name in _BINARY:
            return _computed(name, *map(self.of, inputs))
        return _ANY


def _range_of_type(dtype: Any) -> Range:
    if dtype == np.bool_:
        return 0, 1
    if not jnp.issubdtype(dtype, jnp.integer):
        return _ANY
    return int(jnp.iinfo(dtype).min), int(jnp.iinfo(dtype).max)


def _length_counted(origin: Origin) -> Any:
    """The length of the axis whose positions the operation gives, if it does."""
    name, params, inputs, _ = origin
    if name == "iota":
        return params["shape"][params["dimension"]]
    if name in ("argmax", "argmin"):
        return inputs[0].shape[params["axes"][0]]
    return inputs[0].shape[params["axis"]] if name == "top_k" else None


def _computed(name: str, a: Range, b: Range) -> Range:
    if name in ("min", "max"):
        pick = min if name == "min" else max
        return pick(a[0], b[0]), pick(a[1], b[1])
    if name == "add":
        return a[0] + b[0], a[1] + b[1]
    if name == "sub":
        return a[0] - b[1], a[1] - b[0]
    if name == "mul":
        corners = [x * y for x in a for y in b]
        return min(corners), max(corners)
    if name == "and":
        highs = [high for low, high in (a, b) if low >= 0]
        return (0, min(highs)) if highs else _ANY
    if b[0] <= 0:
        return _ANY
    if name == "div":
        return (a[0] // b[1], a[1] // b[0]) if a[0] >= 0 else _ANY
    # `rem` has the sign of the dividend, and Python's `remainder` that of the divisor.
    return (1 - b[1] if name == "rem" and a[0] < 0 else 0), b[1] - 1
