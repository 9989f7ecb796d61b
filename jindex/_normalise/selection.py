"""The normal form."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from jindex._normalise.expressions import Affine, Length, Requirement, Table, Within, along
from jindex._parse.entries import Shape


@dataclass(frozen=True)
class Extent:
    """The true length of a result axis that comes from a mask or a slice."""

    length: Length
    # What made the axis: "mask", or a slice with "none", "ints" or "arrays" for bounds.
    origin: str
    known: int | None = None  # the length, if the host saw it
    proved: int | None = None  # the length, unless the slice runs off its axis


@dataclass(frozen=True)
class Selection:
    """Element `(a, b, ...)` of the result is `x.reshape(source_shape)[coordinates]`.

    Where an axis has an extent, `shape` holds its capacity. Where a condition fails, the
    coordinates mean nothing: a read gives the fill value there, and a write skips.
    """

    source_shape: Shape
    shape: Shape
    coordinates: tuple[Affine, ...]
    extents: tuple[Extent | None, ...]
    in_range: tuple[Within, ...] = ()
    in_length: tuple[Within, ...] = ()
    requirements: tuple[Requirement, ...] = ()
    unique: bool = True  # no element of x is selected twice
    sorted: bool = False
    largest: int = 0  # no position computed on the way is greater

    @staticmethod
    def whole(shape: Shape) -> Selection:
        return Selection(shape, shape, tuple(map(along, range(len(shape)))), (None,) * len(shape))

    @property
    def conditions(self) -> tuple[Within, ...]:
        return self.in_range + self.in_length

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def lengths(self) -> tuple[Length, ...]:
        return tuple(
            n if e is None else e.length for n, e in zip(self.shape, self.extents, strict=True)
        )

    @property
    def static_shape(self) -> Shape:
        """The result's shape, with None for a length that only the running program knows."""
        return tuple(None if isinstance(length, Table) else length for length in self.lengths)

    def substitute(self, values: Mapping[int, Affine]) -> Selection:
        return replace(
            self,
            coordinates=tuple(c.substitute(values) for c in self.coordinates),
            in_range=tuple(c.substitute(values) for c in self.in_range),
            in_length=tuple(c.substitute(values) for c in self.in_length),
        )

    def with_axis(self, axis: int, capacity: int, extent: Extent | None = None) -> Selection:
        return replace(
            self,
            shape=(*self.shape[:axis], capacity, *self.shape[axis + 1 :]),
            extents=(*self.extents[:axis], extent, *self.extents[axis + 1 :]),
        )

    def simplified(self) -> Selection:
        """The same selection without axes of length 1 or conditions that always hold."""
        units = {axis: Affine() for axis, length in enumerate(self.shape) if length == 1}
        plain = self.substitute(units) if units else self

        def needed(conditions: tuple[Within, ...]) -> tuple[Within, ...]:
            return tuple(
                c for c in dict.fromkeys(conditions) if not self.is_inside(c.value, c.length)
            )

        return replace(plain, in_range=needed(plain.in_range), in_length=needed(plain.in_length))

    def moves_once(self, axis: int) -> bool:
        """Whether this result axis moves along one axis of x, and no other."""
        return sum(axis in coordinate.axes for coordinate in self.coordinates) == 1

    def is_inside(self, position: Affine, length: Length) -> bool:
        """Whether `0 <= position < length` holds for every element, provably."""
        low, high = position.bounds(self.shape)
        return isinstance(length, int) and low >= 0 and high < length
