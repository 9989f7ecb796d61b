"""Plans for writes to a view: one window of x, perhaps with steps."""

import math

from jindex._normalise.expressions import Affine, Within, along
from jindex._plan import ops
from jindex._plan.builder import Builder, Wire
from jindex._plan.costs import is_at_least
from jindex._plan.geometry import Geometry, folded_shape, folded_window
from jindex._plan.ops import SUMS
from jindex._plan.read import window_of


def can_write_view(b: Builder, x: Wire, geometry: Geometry, value: Wire | None) -> bool:
    if geometry.points:
        return False
    return not geometry.is_strided or _folds(b, x, geometry) or _is_dense(b, x, geometry, value)


def _folds(b: Builder, x: Wire, geometry: Geometry) -> bool:
    return b.costs.fold_steps and geometry.divides(x.shape)


def _is_dense(b: Builder, x: Wire, geometry: Geometry, value: Wire | None) -> bool:
    costs, last = b.costs, max(axis for axis, step in enumerate(geometry.steps) if step > 1)
    passed = math.prod(geometry.steps) * math.prod(geometry.lengths[last + 1 :])
    folds, rows = _folds(b, x, geometry), math.prod(geometry.lengths[:last])
    is_grid = sum(track.step > 1 or track.backwards for track in geometry.tracks) > 1
    if is_grid and not (folds or costs.loops_over(rows, math.prod(geometry.lengths))):
        return costs.is_dense(costs.grid_interleave, passed, 1)
    bound = costs.interleave / (costs.foldable_handicap if folds else 1)
    if rows == 1 or not _covers_most(b, x, geometry):
        bound /= costs.window_handicap
    is_uneven = geometry.steps[last].bit_count() > 1
    needs_buffer = is_uneven and not _is_scalar(value) and geometry.steps[last] > costs.uneven_step
    return costs.is_dense(bound, passed, 1) and not needs_buffer


def _is_scalar(value: Wire | None) -> bool:
    return value is not None and math.prod(value.shape) == 1


def _covers_most(b: Builder, x: Wire, geometry: Geometry) -> bool:
    is_most = b.costs.is_dense(b.costs.whole_pass, math.prod(x.shape), math.prod(geometry.spans))
    return is_most and not any(start.terms for start in geometry.starts)


def _interleaves(b: Builder, x: Wire, geometry: Geometry, update: str, value: Wire | None) -> bool:
    """Whether to select between old and new elements, rather than copy the new ones in."""
    if geometry.is_strided:
        return _is_dense(b, x, geometry, value)
    # A plain copy into a window is as fast as memory. One that reads the window first is not.
    is_part = update in SUMS and geometry.lengths != x.shape and not geometry.backwards
    return is_part and _covers_most(b, x, geometry) and math.prod(x.shape) >= b.costs.whole_size


def write_view(
    b: Builder, x: Wire, geometry: Geometry, update: str, value: Wire | None, is_stencil: bool
) -> Wire:
    where, interleaves = _conditions(geometry), _interleaves(b, x, geometry, update, value)
    is_scalar = _is_scalar(value)
    inputs = []
    if value is not None:
        value = b.flip(value, geometry.backwards)
        if interleaves and update in ("set", *SUMS) and value.dtype == x.dtype and not where:
            if is_scalar and not b.requires_grad:
                return _put_interleaved(b, x, b.reshape(value, ()), geometry, update)
            value = b.arrange(value, geometry.lines, geometry.lengths)
            return _put_interleaved(b, x, value, geometry, update)
        inputs = [b.arrange(value, geometry.lines, geometry.lengths)]

    if update == "set":
        new = b.select(where, inputs[0], window_of(b, x, geometry)) if where else inputs[0]
    else:
        old = window_of(b, x, geometry)
        new = b.emit(ops.Combine, old, *inputs, update=update, where=where, axes=old.axes)
    if not geometry.is_strided:
        if (
            is_stencil
            and new.shape != x.shape
            and is_at_least(math.prod(new.shape), b.costs.stencil_size)
        ):
            new = b.emit(ops.Materialise, new, fence=b.costs.fence)
        return _put(b, x, new, geometry.starts)
    if interleaves:
        return _put_interleaved(b, x, new, geometry, "set")
    if b.costs.fence == "barrier" and not (is_scalar and update == "set"):
        new = b.emit(ops.Materialise, new, fence="barrier")  # a strided loop is not vectorised
    return _put_folded(b, x, new, geometry)


def _conditions(geometry: Geometry) -> tuple[Within, ...]:
    """The selection's conditions, counting along each axis in the direction of x."""
    turned = {
        track.axis: along(track.axis) * -1 + (track.length - 1)
        for track in geometry.tracks
        if track.backwards and track.axis is not None
    }
    return tuple(condition.substitute(turned) for condition in geometry.selection.conditions)


def _put_interleaved(b: Builder, x: Wire, new: Wire, geometry: Geometry, update: str) -> Wire:
    starts, firsts, window = geometry.starts, (0,) * len(x.shape), x
    if _covers_most(b, x, geometry) and x.shape != geometry.spans:
        firsts = tuple(start.constant for start in starts)
    else:
        window = b.slice(x, starts, geometry.spans)
    merged = b.emit(
        ops.Interleave,
        window,
        new,
        update=update,
        starts=firsts,
        lengths=geometry.lengths,
        steps=geometry.steps,
        fence=b.costs.fence if new.shape else None,
        has_tangent=b.requires_grad and geometry.is_strided,
    )
    return _put(b, x, merged, starts)


def _put_folded(b: Builder, x: Wire, new: Wire, geometry: Geometry) -> Wire:
    shape, starts = folded_window(x.shape, geometry)
    new = b.reshape(new, folded_shape(geometry.lengths, geometry.steps))
    written = _put(b, b.reshape(x, shape), new, starts)
    written = b.reshape(written, x.shape)
    if b.costs.fence == "barrier":  # XLA copies x between two writes that it fuses a reshape into
        written = b.emit(ops.Materialise, written, fence="barrier")
    return written


def _put(b: Builder, x: Wire, new: Wire, starts: tuple[Affine, ...]) -> Wire:
    if new.shape == x.shape:
        return new
    if not b.requires_grad:
        return b.emit(ops.ViewCopy, x, new, starts=starts)
    # Only a position that moves makes a loop's gradient quadratic.
    moves = any(start.terms for start in starts)
    fence = b.costs.fence_for(math.prod(x.shape), math.prod(new.shape)) if moves else None
    return b.emit(ops.Overwrite, x, new, starts=starts, fence=fence)
