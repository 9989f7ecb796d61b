"""Plans for sums into columns, a row at a time: the gradients of reads, and half-precision writes.

Each row stays in the cache while it is summed, and only one needs a wide accumulator.
"""

import math
from typing import NamedTuple

from jindex._parse.entries import Dim, Shape
from jindex._plan import ops
from jindex._plan.builder import Builder, Wire, accumulator
from jindex._plan.costs import is_at_least
from jindex._plan.geometry import Geometry, Track, survey
from jindex._plan.inverse import Inverse, inverse_of


class RowLoop(NamedTuple):
    columns: Inverse
    joined: int  # rows in each step

    def shape(self, length: Dim) -> Shape:
        """Of an array with so many columns, as the loop takes it."""
        rows = math.prod(self.columns.before)
        return rows // self.joined, self.joined * length, *self.columns.after


def row_loop(b: Builder, x: Wire, geometry: Geometry, sums_widely: bool) -> RowLoop | None:
    """The loop, if it pays."""

    def is_whole(source: int, line: Track) -> bool:
        return line.length == x.shape[source] and not (line.backwards or line.start.terms)

    costs, by_element = b.costs, survey(geometry.selection, is_whole)
    columns = inverse_of(b, x, by_element)
    if columns is None:
        return None
    run = math.prod(columns.after)
    # A scatter moves longer runs as well, unless it has to widen all of them first.
    if is_at_least(geometry.address().run, costs.indexed_run):
        if not sums_widely or run != geometry.address().run:
            return None
    elif not (sums_widely or is_at_least(columns.length, costs.shortest_row)):
        return None
    rows, itemsize = math.prod(columns.before), x.dtype.itemsize
    joined = costs.rows_at_a_time(rows, columns.length, columns.count, run, itemsize)
    return RowLoop(columns, joined) if joined else None


def add(b: Builder, x: Wire, loop: RowLoop, update: str, value: Wire) -> Wire:
    columns = loop.columns
    value = b.arrange(value, columns.axes, columns.shape(*columns.points.shape))
    summed = b.emit(
        ops.SumByRow,
        b.reshape(x, loop.shape(columns.length)),
        b.reshape(value, loop.shape(columns.count)),
        points=columns.points,
        accumulator=accumulator(value.dtype),
        joined=loop.joined,
        update=update,
    )
    return b.restored(summed, x.shape)


def read(b: Builder, x: Wire, loop: RowLoop) -> Wire:
    b.is_for_tangents, columns = True, loop.columns
    data = b.emit(
        ops.ReadByRow,
        b.reshape(b.gradient_apart(x), loop.shape(columns.length)),
        points=columns.points,
        accumulator=accumulator(x.dtype),
        joined=loop.joined,
        shape=loop.shape(columns.count),
    )
    return b.reshape(data, columns.shape(*columns.points.shape)).along(columns.axes)
