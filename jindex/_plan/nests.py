"""Plans for writes by a nest of loops, one for each axis of points, which XLA makes one kernel.

It needs no index for a slice, and no transpose or broadcast of the value. It serves where rows are
too short for `flat.by_rows`, or a slice has none, and for whole rows that are long or all alike.
"""

import math

from jindex._plan import flat, ops
from jindex._plan.builder import Builder, Wire
from jindex._plan.costs import is_at_least
from jindex._plan.geometry import Geometry, survey
from jindex._plan.ops import Address, last_indexed


def nested_address(b: Builder, x: Wire, geometry: Geometry) -> Address | None:
    """The address, with an axis of points for each loop, if a nest is quicker than a scatter."""
    selection, last = geometry.selection, geometry.last_indexed
    slices = set(survey(selection).lines[: last + 1]) - {None}
    if not (geometry.moving and slices) or selection.conditions:
        return None
    if geometry.is_traced and not b.costs.nests_traced:
        return None
    nest = geometry.with_rows_as_points()
    address, loops = nest.address(), nest.points
    follows_x = address.has_points_first and loops[-1] in nest.starts[last].axes
    pitch = flat.pitch_of(x, last_indexed(nest.starts[:last]))
    is_grid = not slices.isdisjoint(geometry.points)
    pays = b.costs.nests(address.points_shape, math.prod(address.sizes), pitch, is_grid)
    return address if follows_x and pays else None


def walks_rows(b: Builder, x: Wire, geometry: Geometry, update: str, value: Wire) -> bool:
    """Whether to write each point's rows in a step of their own."""
    costs, at, selection = b.costs, geometry.address(), geometry.selection
    if selection.conditions or not is_at_least(math.prod(at.points_shape), 2):
        return False
    if value.varying.isdisjoint(at.points) and is_at_least(selection.size, costs.looped_size):
        least = costs.shared_set_run if update == "set" else costs.shared_sum_run
        return is_at_least(at.run, least)
    is_long = is_at_least(at.run * x.dtype.itemsize, costs.copied_row_bytes)
    return update == "set" and is_long and at.has_points_first and geometry.is_traced


def write_nested(b: Builder, x: Wire, address: Address, update: str, value: Wire) -> Wire:
    value = by_point(b, b.cast(value, x.dtype), address)
    fence = b.costs.fence  # for the gradient of an `apply`
    is_short = b.costs.is_dense(b.costs.nested_run, math.prod(address.sizes), 1)
    unroll = b.costs.unroll_for(address.points_shape) if is_short else 1
    return b.emit(ops.Walk, x, value, at=address, update=update, fence=fence, unroll=unroll)


def by_point(b: Builder, value: Wire, at: Address) -> Wire:
    """The value with the points' axes first, broadcast along them only to sum its gradient."""
    axes = (*at.points, *(axis for axis in at.axes if axis in at.windows))
    same = set() if b.requires_grad else set(at.points) - value.varying
    shape = tuple(1 if axis in same else at.shape[at.axes.index(axis)] for axis in axes)
    return b.arrange(value, axes, shape)
