"""Plans for reads by slices: of one window of x, perhaps with steps."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from jindex._normalise.expressions import along
from jindex._normalise.selection import Selection
from jindex._plan import ops
from jindex._plan.builder import Builder, Wire
from jindex._plan.fusion import fences_cotangent
from jindex._plan.geometry import Geometry, survey
from jindex._plan.stepped_gradients import folds, spreads


class Parts(NamedTuple):
    """A selection that is cut along one of its axes."""

    axis: int
    parts: Sequence["Selection | Parts"]


def read_view(b: Builder, x: Wire, geometry: Geometry) -> Wire:
    """The selected window of x, with one axis for each of x's, in the selection's direction."""
    return b.flip(window_of(b, x, geometry), geometry.backwards)


def repeated(b: Builder, window: Wire, geometry: Geometry) -> Wire:
    """The window in the result's shape. Under a gradient a short repeat is a concatenation, which
    transposes to a few additions, where a broadcast would give a slow reduction."""
    shape, bound = geometry.selection.shape, b.costs.stacked_window
    is_summed = b.requires_grad and not window.is_narrow
    short = [
        axis for axis in geometry.points if is_summed and b.costs.is_dense(bound, shape[axis], 1)
    ]
    once = tuple(1 if axis in short else length for axis, length in enumerate(shape))
    window = b.arrange(window, tuple(range(len(shape))), once)
    for axis in reversed(short):
        b.is_for_tangents, window = True, b.concatenate([window] * shape[axis], axis)
    return window


def window_of(b: Builder, x: Wire, geometry: Geometry) -> Wire:
    """The selected window of x, with one axis for each of x's, in x's direction."""
    x = x.along(geometry.lines)
    gradient = spreads(b, x, geometry)
    window = b.slice(x, geometry.starts, geometry.lengths, geometry.steps, gradient)
    # Where barriers do not hold, a loop's forward pass copies x to keep a fused read valid.
    fence = b.costs.fence_for(math.prod(x.shape), math.prod(window.shape))
    if b.requires_grad and fence == "cond" and geometry.is_traced:
        return b.emit(ops.Materialise, window, fence=fence)
    return window


def pads_in_branch(b: Builder, x: Wire, geometry: Geometry) -> bool:
    """Whether the gradient would compute the cotangent inside a branch on its position."""
    return fences_cotangent(b, x, geometry) and not folds(b, x, geometry)


def window_parts(b: Builder, x: Wire, selection: Selection) -> Parts | None:
    """Overlapping windows, cut along their axis into a few parts that each tile x."""
    is_known = not (selection.conditions or any(any(c.lookups()) for c in selection.coordinates))
    # The transpose adds the parts up in the type of x.
    if not (b.requires_grad and is_known and not x.is_narrow):
        return None
    for axis, length in enumerate(selection.shape):
        if not b.costs.is_dense(b.costs.stacked_window, length, 1):
            continue
        first = survey(_part(selection, axis, 0, 1))
        width = math.prod(first.steps)
        covered = first.selection.size * width
        is_most = b.costs.is_dense(b.costs.whole_pass, math.prod(x.shape), covered)
        if length > width and is_most and not first.moving:
            starts = range(0, length, width)
            return Parts(axis, [_part(selection, axis, k, min(width, length - k)) for k in starts])
    return None


def _part(selection: Selection, axis: int, start: int, length: int) -> Selection:
    return selection.substitute({axis: along(axis) + start}).with_axis(axis, length).simplified()
