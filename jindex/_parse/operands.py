"""The dynamic half of a parsed index."""

import functools
from typing import Any

import jax
import numpy as np

from jindex._parse.concrete import position_dtype
from jindex._parse.entries import INT32, INT32_MAX, Operand, Trust
from jindex._parse.patterns import runs_in
from jindex._parse.tracers import is_eager, is_staging

_OFFSETS = [Operand(slot, (), INT32, Trust.INSIDE) for slot in range(64)]
# Small offsets come up again and again. A walk along a long axis would only churn the cache.
_SMALL_OFFSETS = 256

_to_device = jax.jit(lambda scalar: scalar)


def on_device(scalar: Any) -> Any:
    """A NumPy scalar in the form to cache. Sending it costs about as much as the call itself."""
    array: Any = _to_device(scalar)
    # Under a mesh the array is bound to its devices, and could not serve later calls.
    return scalar if getattr(array, "committed", True) else array


@functools.lru_cache(maxsize=_SMALL_OFFSETS)
def _small_offset(offset: int) -> Any:
    return on_device(np.int32(offset))


def offset_argument(offset: int) -> Any:
    """An offset as an eager call passes it."""
    return _small_offset(offset) if offset < _SMALL_OFFSETS else np.int32(offset)


class Operands:
    """Collects the arrays that a program is called with.

    Under `jit` a concrete offset is part of the structure, which lets the planner and XLA use it.
    Otherwise it is an operand, so that a new offset compiles nothing.
    """

    __slots__ = ("eager", "lengths", "staged", "values")

    def __init__(self, staged: bool = False) -> None:
        self.values: list[Any] = []
        self.lengths: dict[
            int, int
        ] = {}  # of the axis, for each slot of positions that are in range
        self.eager = is_eager()
        self.staged = staged or (not self.eager and is_staging())

    def add(self, array: Any, trust: Trust = Trust.UNSEEN, shift: int = 0) -> Operand:
        self.values.append(array)
        return Operand(len(self.values) - 1, array.shape, array.dtype, trust, shift)

    def offset(self, position: int, length: int) -> int | Operand:
        """A position that lies inside an axis of `length`."""
        slot = len(self.values)
        if self.staged or length > INT32_MAX or slot >= len(_OFFSETS):
            return position
        self.values.append(offset_argument(position) if self.eager else np.int32(position))
        self.lengths[slot] = length
        return _OFFSETS[slot]

    def listed(self, positions: Any, length: int) -> Operand:
        """A NumPy array of positions inside an axis of `length`."""
        # astype copies, so the caller may change its array while the program is still running.
        operand = self.in_range(positions.astype(position_dtype(length)), length, Trust.INSIDE)
        return operand._replace(runs=runs_in(positions)) if self.staged else operand

    def in_range(self, array: Any, length: int, trust: Trust) -> Operand:
        if length <= INT32_MAX:
            self.lengths[len(self.values)] = length
        return self.add(array, trust)
