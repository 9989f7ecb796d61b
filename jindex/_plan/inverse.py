"""Plans that turn an index inside out, into a table of the point at each position of x.

A scatter then becomes a gather: a write itself, or the transpose of a write or of a read.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from jindex._parse.entries import Dim, Shape
from jindex._plan import ops
from jindex._plan.builder import Builder, Wire
from jindex._plan.costs import is_at_least
from jindex._plan.geometry import Geometry
from jindex._plan.ops import SUMS, Axes


class Inverse(NamedTuple):
    """x as whole axes before and after `length` positions, which the points pick from."""

    before: Shape
    length: Dim
    after: Shape
    points: ops.Duplicates
    axes: Axes  # of the selection, laid out like x

    @property
    def count(self) -> Dim:
        return math.prod(self.points.shape)

    @property
    def has_one_axis(self) -> bool:
        """Several would be merged, and then could not stay sharded."""
        return len(self.points.keys) == 1

    def shape(self, *middle: Dim) -> Shape:
        return (*self.before, *middle, *self.after)


def inverse_of(b: Builder, x: Wire, geometry: Geometry) -> Inverse | None:
    indexed = [source for source, start in enumerate(geometry.starts) if start.axes]
    if not indexed or geometry.backwards:
        return None
    first, stop = indexed[0], indexed[0] + len(indexed)
    before, after = x.shape[:first], x.shape[stop:]
    if indexed[-1] >= stop or geometry.lengths != (*before, *[1] * len(indexed), *after):
        return None
    if any(c.value.axes - set(geometry.points) for c in geometry.selection.conditions):
        return None
    points = replace(geometry.duplicates(geometry.points, b.costs), method="table")
    axes = (*geometry.lines[:first], *points.axes, *geometry.lines[stop:])
    return Inverse(before, math.prod(x.shape[first:stop]), after, points, axes)


def pays_for_read(b: Builder, geometry: Geometry, inverse: Inverse) -> bool:
    costs, run = b.costs, math.prod(inverse.after)
    is_long = is_at_least(run, costs.short_run)
    bound = costs.inverse_read if is_long else min(costs.inverse_read, costs.whole_pass)
    return (
        b.requires_grad
        and geometry.selection.unique
        and is_at_least(math.prod(inverse.before) * run, costs.short_run)  # or the table is all
        and is_at_least(geometry.selection.size, costs.arranged_gradient_size)
        and costs.is_dense(bound, inverse.length, inverse.count)
    )


def pays_for_wide_read(b: Builder, inverse: Inverse) -> bool:
    """Whether to sum a half-precision gradient apart, and gather it from there."""
    return (
        is_at_least(math.prod(inverse.after), b.costs.short_run)
        and b.costs.is_dense(b.costs.inverse_wide_read, inverse.length, inverse.count)
        and b.costs.is_dense(b.costs.gathered_accumulator, inverse.count, inverse.length)
    )


def read(b: Builder, x: Wire, inverse: Inverse) -> Wire:
    b.is_for_tangents, axis = True, len(inverse.before)
    x, shape = b.reshape(x, inverse.shape(inverse.length)), inverse.shape(inverse.count)
    data = b.emit(ops.InverseRead, x, axis=axis, points=inverse.points, shape=shape)
    return b.reshape(data, inverse.shape(*inverse.points.shape)).along(inverse.axes)


def pays_for_wide_sum(b: Builder, x: Wire, geometry: Geometry, inverse: Inverse) -> bool:
    return (
        inverse.has_one_axis
        and b.costs.sums_apart(math.prod(x.shape), geometry.selection.size, inverse.count)
        and b.costs.is_dense(b.costs.inverse_sums, inverse.length, inverse.count)
    )


def pays_for_set(b: Builder, geometry: Geometry, inverse: Inverse, value: Wire) -> bool:
    costs, selection = b.costs, geometry.selection
    length, count = inverse.length, inverse.count
    if not inverse.has_one_axis:
        return False
    is_inner = b.setting.lanes * math.prod(inverse.before) != 1
    are_columns = is_inner and costs.is_dense(costs.short_run, math.prod(inverse.after), 1)
    if b.requires_grad:  # duplicates need the table in any case
        is_dense = costs.is_dense(costs.inverse_gradient, length, count)
        return is_dense and (are_columns or not selection.unique)
    # Nothing is gathered from a scalar, which leaves a select.
    bound = costs.interleave if math.prod(value.shape) == 1 else costs.inverse_gather
    are_short = not is_at_least(math.prod(inverse.after), costs.indexed_run)
    return are_columns and are_short and costs.is_dense(bound, length, count)


def write(b: Builder, x: Wire, inverse: Inverse, update: str, value: Wire, once: bool) -> Wire:
    axis, points = len(inverse.before), inverse.points
    value = b.arrange(value, inverse.axes, inverse.shape(*points.shape))
    if update in SUMS and not once:
        value = b.summed(value, points)
    value = b.reshape(value, inverse.shape(inverse.count))
    if not b.requires_grad:
        written = b.emit(ops.InverseGather, x, value, update=update, axis=axis, points=points)
        # A gather of short runs is not vectorised, and nor would be any work that is fused with it.
        return b.barrier(written) if inverse.after else written
    b.is_for_tangents, is_mapped = True, b.setting.lanes > 1
    return b.emit(ops.InverseScatter, x, value, axis=axis, points=points, is_mapped=is_mapped)
