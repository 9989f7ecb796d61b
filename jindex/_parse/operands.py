"""The dynamic half of a parsed index."""

from typing import Any

import numpy as np

from jindex._parse.concrete import device_offset
from jindex._parse.entries import INT32, INT32_MAX, Operand, Trust
from jindex._parse.tracers import is_eager, is_staging

_OFFSETS = [Operand(slot, (), INT32, Trust.INSIDE) for slot in range(64)]


class Operands:
    """Collects the arrays that a program is called with.

    Under `jit` a concrete offset is part of the structure, which lets the planner and XLA use it.
    Otherwise it is an operand, so that a new offset compiles nothing.
    """

    __slots__ = ("eager", "staged", "values")

    def __init__(self, staged: bool = False) -> None:
        self.values: list[Any] = []
        self.eager = is_eager()
        self.staged = staged or (not self.eager and is_staging())

    def add(self, array: Any, trust: Trust = Trust.UNSEEN) -> Operand:
        self.values.append(array)
        return Operand(len(self.values) - 1, array.shape, array.dtype, trust)

    def offset(self, position: int, length: int) -> int | Operand:
        """A position that lies inside an axis of `length`."""
        slot = len(self.values)
        if self.staged or length > INT32_MAX or slot >= len(_OFFSETS):
            return position
        self.values.append(device_offset(position) if self.eager else np.int32(position))
        return _OFFSETS[slot]
