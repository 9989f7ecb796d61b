"""Plans for reads by slices: of one window of x, perhaps with steps."""

import math
from dataclasses import replace

from jindex._normalise.expressions import Affine, Axis, Div, Mod, along, of, reduced
from jindex._normalise.selection import Selection
from jindex._parse.entries import History
from jindex._plan import ops
from jindex._plan.builder import Builder, Wire, accumulator
from jindex._plan.costs import is_at_least
from jindex._plan.geometry import Geometry, survey


def read_view(b: Builder, x: Wire, geometry: Geometry) -> Wire:
    """The selected window of x, with one axis for each of x's, in the selection's direction."""
    return b.flip(window_of(b, x, geometry), geometry.backwards)


def window_of(b: Builder, x: Wire, geometry: Geometry) -> Wire:
    """The selected window of x, with one axis for each of x's, in x's direction."""
    x = x.along(geometry.lines)
    if b.requires_grad and _folds_gradient(b, x, geometry):
        *outer, inner = geometry.tracks
        starts = (reduced(kind, inner.start, inner.step) for kind in (Div, Mod))
        shape = (*x.shape[:-1], x.shape[-1] // inner.step, inner.step)
        folded = _gradient_apart(b, b.reshape(_gradient_apart(b, x), shape))
        steps = (*(track.step for track in outer), 1, 1)
        window = b.slice(folded, (*geometry.starts[:-1], *starts), (*geometry.lengths, 1), steps)
        return b.reshape(window, geometry.lengths)
    window = b.slice(x, geometry.starts, geometry.lengths, geometry.steps)
    # Where barriers do not hold, a loop's forward pass copies x to keep a fused read valid.
    fence = b.costs.fence_for(math.prod(x.shape), math.prod(window.shape))
    if b.requires_grad and fence == "cond" and any(start.terms for start in geometry.starts):
        return b.emit(ops.Materialise, window, fence=fence)
    return window


def _gradient_apart(b: Builder, x: Wire) -> Wire:
    """Fused with a reshape, a kernel would work out each element's position by division."""
    return b.barrier(x, tangent_only=True) if _has_own_pass(b) else x


def _has_own_pass(b: Builder) -> bool:
    """Whether the gradient of x is written out, rather than fused into what uses it."""
    return b.setting.history is History.UNTOUCHED and b.costs.fence == "barrier"


def _folds_gradient(b: Builder, x: Wire, geometry: Geometry) -> bool:
    size, steps = math.prod(x.shape), [step for step in geometry.steps if step > 1]
    return (
        (_has_own_pass(b) or (len(steps) > 1 and math.prod(steps) >= b.costs.folded_gradient_grid))
        and is_at_least(b.setting.lanes * size, b.costs.folded_gradient_size)
        and geometry.steps[-1:] > (1,)
        and is_at_least(geometry.lengths[-1], b.costs.folded_row)
        and x.shape[-1] % geometry.steps[-1] == 0
        and b.costs.is_dense(b.costs.whole_pass, size, math.prod(geometry.spans))
    )


def tiled(b: Builder, x: Wire, selection: Selection) -> tuple[Wire, Selection]:
    """Split each axis of x that holds blocks which do not overlap, so that it can be sliced."""
    for source, coordinate in enumerate(selection.coordinates):
        runs = {atom.axis: step for atom, step in coordinate.terms if isinstance(atom, Axis)}
        start = coordinate - sum((along(axis) * step for axis, step in runs.items()), Affine())
        if len(runs) < 2 or start.axes or selection.conditions:
            continue
        outer = max(runs, key=lambda axis: abs(runs[axis]))
        pitch, count = abs(runs[outer]), selection.shape[outer]
        inner = coordinate - start - along(outer) * runs[outer]
        low, high = inner.bounds(selection.shape)
        if high - low >= pitch or sum(outer in c.axes for c in selection.coordinates) > 1:
            continue
        block = along(outer) if runs[outer] > 0 else of(count - 1) - along(outer)
        first = start + int(low) + min(runs[outer], 0) * (count - 1)
        before, after = x.shape[:source], x.shape[source + 1 :]
        starts = (*[Affine()] * len(before), first, *[Affine()] * len(after))
        x = b.slice(x, starts, (*before, (count - 1) * pitch + int(high - low) + 1, *after))
        x = b.reshape(b.pad(x, (*before, count * pitch, *after)), (*before, count, pitch, *after))
        coordinates = list(selection.coordinates)
        coordinates[source : source + 1] = block, inner - int(low)
        return tiled(b, x, replace(selection, source_shape=x.shape, coordinates=tuple(coordinates)))
    return x, selection


def window_parts(b: Builder, x: Wire, selection: Selection) -> tuple[int, list[Selection]] | None:
    """Overlapping windows, cut along their axis into a few parts that each tile x."""
    is_known = not (selection.conditions or any(any(c.lookups()) for c in selection.coordinates))
    # The transpose adds the parts up in the type of x.
    if not (b.requires_grad and is_known and accumulator(x.dtype) == x.dtype):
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
            return axis, [_part(selection, axis, k, min(width, length - k)) for k in starts]
    return None


def _part(selection: Selection, axis: int, start: int, length: int) -> Selection:
    return selection.substitute({axis: along(axis) + start}).with_axis(axis, length).simplified()
