"""Plans for writes by a nest of loops, one for each axis, that move an element or a few a step.

XLA compiles a nest with such small steps into one kernel. It serves where rows are too short for
`flat.by_rows`, or a slice has none: it needs no index for a slice, and no transpose of the value.
"""

import math

from jindex._plan import flat, ops
from jindex._plan.builder import Builder, Wire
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


def write_nested(b: Builder, x: Wire, address: Address, update: str, value: Wire) -> Wire:
    value = by_point(b, b.cast(value, x.dtype), address)
    fence = b.costs.fence  # for the gradient of an `apply`
    unroll = b.costs.unroll_for(address.points_shape)
    return b.emit(ops.Walk, x, value, at=address, update=update, fence=fence, unroll=unroll)


def by_point(b: Builder, value: Wire, at: Address) -> Wire:
    """The value with the points' axes first, broadcast along them only to sum its gradient."""
    axes = (*at.points, *(axis for axis in at.axes if axis in at.windows))
    same = set() if b.requires_grad else set(at.points) - value.varying
    shape = tuple(1 if axis in same else at.shape[at.axes.index(axis)] for axis in axes)
    return b.arrange(value, axes, shape)
