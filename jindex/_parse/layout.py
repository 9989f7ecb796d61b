"""Where the elements of a view lie in its buffer: one small rule for each view op."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from jindex._parse.entries import Entry, Marker, Point, Span
from jindex._parse.options import static_int


@dataclasses.dataclass(frozen=True)
class Layout:
    """The shape, strides and offset of a view, counted in elements.

    >>> jx.Tensor(jnp.zeros((4, 6)))[1:, ::2].layout
    Layout(shape=(3, 3), strides=(6, 2), offset=6)

    The offset is an array for a view that was taken at a traced position.
    """

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: Any = 0

    @classmethod
    def contiguous(cls, shape: Sequence[int]) -> "Layout":
        """The layout of a whole array in C order."""
        strides = [1] * len(shape)
        for axis in range(len(shape) - 1, 0, -1):
            strides[axis - 1] = strides[axis] * (shape[axis] or 1)
        return cls(tuple(shape), tuple(strides))

    @property
    def is_contiguous(self) -> bool:
        """Whether the elements lie in C order without gaps. Axes of length 1 do not count."""
        return 0 in self.shape or self._long_axes() == self.contiguous(self.shape)._long_axes()

    @property
    def overlaps(self) -> bool:
        """Whether two elements may be one place in the buffer."""
        reach = 0
        for stride, length in sorted((abs(s), n) for n, s in self._long_axes()):
            if stride <= reach:
                return 0 not in self.shape
            reach += stride * (length - 1)
        return False

    def extremes(self) -> tuple[int, int]:
        """The first and last place in the buffer that a non-empty view touches."""
        reaches = [(length - 1) * stride for length, stride in self._long_axes()]
        return (
            self.offset + sum(reach for reach in reaches if reach < 0),
            self.offset + sum(reach for reach in reaches if reach > 0),
        )

    def _long_axes(self) -> list[tuple[int, int]]:
        return [(n, stride) for n, stride in zip(self.shape, self.strides, strict=True) if n != 1]

    def _keeping(self, axes: Sequence[int]) -> "Layout":
        shape, strides = (tuple(field[a] for a in axes) for field in (self.shape, self.strides))
        return Layout(shape, strides, self.offset)

    def index(self, entries: Sequence[Entry], shape: tuple[int, ...] | None = None) -> "Layout":
        """The view that basic entries select. A traced start counts as 0, and needs the `shape`."""
        axes = iter(zip(self.shape, self.strides, strict=True))
        lengths, strides, offset = [], [], self.offset
        for entry in entries:
            if entry is Marker.GAP:
                continue
            length, stride = (1, 0) if entry is Marker.NEW_AXIS else next(axes)
            if isinstance(entry, Point | Span) and type(entry[0]) is int:
                offset += entry[0] * stride
            if not isinstance(entry, Point):
                lengths.append(entry.length if isinstance(entry, Span) else length)
                strides.append(stride * getattr(entry, "step", 1))
        return Layout(shape or tuple(lengths), tuple(strides), offset)

    def transpose(self, axes: Sequence[int] | None = None) -> "Layout":
        rank = len(self.shape)
        if axes is None:
            return self._keeping(range(rank)[::-1])
        if len(axes) != rank:
            raise ValueError(
                f"jindex: transpose needs each of {rank} axes once, not {tuple(axes)}."
            )
        return self._keeping(normalize_axis_tuple(tuple(axes), rank, "axes"))

    def squeeze(self, axis: int | Sequence[int] | None = None) -> "Layout":
        rank = len(self.shape)
        dropped: Sequence[int] = [a for a in range(rank) if self.shape[a] == 1]
        if axis is not None:
            dropped = normalize_axis_tuple(axis, rank, "axis")
        if any(self.shape[a] != 1 for a in dropped):
            raise ValueError(
                f"jindex: squeeze drops axes of size 1, but axis {axis} of {self.shape} is not "
                "one. Index it with 0 instead."
            )
        return self._keeping([a for a in range(rank) if a not in dropped])

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> "Layout":
        rank = len(self.shape)
        if rank < 2:
            raise ValueError("jindex: diagonal needs two axes. To build a matrix, use jnp.diag.")
        rows, columns = normalize_axis_index(axis1, rank), normalize_axis_index(axis2, rank)
        if rows == columns:
            raise ValueError("jindex: diagonal needs two different axes.")
        offset = static_int(offset, "a diagonal's offset")
        down, right = max(-offset, 0), max(offset, 0)
        length = max(min(self.shape[rows] - down, self.shape[columns] - right), 0)
        rest = self._keeping([a for a in range(rank) if a not in (rows, columns)])
        return Layout(
            (*rest.shape, length),
            (*rest.strides, self.strides[rows] + self.strides[columns]),
            self.offset
            + (down * self.strides[rows] + right * self.strides[columns] if length else 0),
        )

    def broadcast_to(self, shape: Sequence[int]) -> "Layout":
        added = len(shape) - len(self.shape)
        pairs = list(zip(self.shape, shape[max(added, 0) :], strict=False))
        if added < 0 or min(shape, default=0) < 0 or any(a not in (1, b) for a, b in pairs):
            raise ValueError(
                f"jindex: cannot broadcast {self.shape} to {tuple(shape)}. Counting from the end, "
                "each axis must match or have size 1."
            )
        kept = (s if a == b else 0 for (a, b), s in zip(pairs, self.strides, strict=True))
        return Layout(tuple(shape), (0,) * added + tuple(kept), self.offset)

    def reshape(self, shape: Sequence[int]) -> "Layout | None":
        """The layout of the same elements in `shape`, or None if no strides describe it."""
        if 0 in shape:
            return Layout(tuple(shape), self.contiguous(shape).strides, self.offset)
        remaining = self._long_axes()
        strides = []
        left, stride = 1, 1  # of the run of evenly spaced elements that is being divided up
        for length in reversed(shape):
            if left == 1 and remaining:
                left, stride = remaining.pop()
            while left % length:
                if remaining[-1][1] != left * stride:
                    return None
                left *= remaining.pop()[0]
            strides.append(stride)
            left, stride = left // length, stride * length
        return Layout(tuple(shape), tuple(reversed(strides)), self.offset)


def complete_shape(shape: Sequence[int], size: int) -> tuple[int, ...]:
    """`shape` with its -1 filled in, for an array of `size` elements."""
    lengths = [static_int(length, "a length") for length in shape]
    known = math.prod(length for length in lengths if length != -1)
    if lengths.count(-1) == 1 and known > 0:
        lengths[lengths.index(-1)] = size // known
    if min(lengths, default=0) < 0 or math.prod(lengths) != size:
        raise ValueError(
            f"jindex: cannot reshape {size} elements into {tuple(shape)}. The lengths must "
            "multiply to the size; one of them may be -1."
        )
    return tuple(lengths)
