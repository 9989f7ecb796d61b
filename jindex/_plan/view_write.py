"""Plans for writes to a view: one window of x, perhaps with steps."""

import math

from jindex._normalise.expressions import Affine, Within, along
from jindex._parse.entries import Shape
from jindex._plan import ops, selects
from jindex._plan.builder import Builder, Wire
from jindex._plan.costs import Fence, is_at_least
from jindex._plan.fusion import stores_value
from jindex._plan.geometry import Geometry, folded_shape, folded_window, moves
from jindex._plan.ops import SUMS
from jindex._plan.selects import Pass
from jindex._plan.view_read import window_of


def can_write_view(
    b: Builder, x: Wire, geometry: Geometry, update: str, select: Pass | None
) -> bool:
    if geometry.points:
        return False
    if not geometry.is_strided:
        # vmap turns a view copy into a scatter, and that one copies or masks the value.
        is_mapped = b.setting.is_mapped and geometry.lengths != x.shape
        is_copy = not (geometry.selection.conditions or select)
        return not (is_mapped and is_copy)
    # Once transposed or batched, reshaping x or cutting a window out of it would copy all of it.
    is_transformed = b.requires_grad or b.setting.is_mapped
    if is_transformed and _loop_fence(b, x, geometry.starts, geometry.spans):
        return False
    if select:
        return True
    last = geometry.last_stepped
    run = math.prod(geometry.lengths[last + 1 :])
    if b.costs.threads_scatter(run, geometry.selection.size) and not b.setting.is_mapped:
        return False
    has_columns = b.setting.lanes * math.prod(geometry.lengths[:last]) != 1
    if update == "set":
        pays = has_columns or b.costs.is_dense(b.costs.short_run, run, 1)
    else:  # a scatter updates in place, where a fold first reads out
        pays = has_columns and geometry.steps[-1] > 1
    return (pays or b.requires_grad) and selects.can_fold(b, x, geometry)


def _loop_fence(b: Builder, x: Wire, starts: tuple[Affine, ...], window: Shape) -> Fence:
    """Only a small window that moves makes a loop's gradient quadratic."""
    return b.costs.fence_for(math.prod(x.shape), math.prod(window)) if moves(starts) else None


def write_view(
    b: Builder, x: Wire, geometry: Geometry, update: str, value: Wire | None, select: Pass | None
) -> Wire:
    where, is_scalar = _conditions(geometry), selects.is_scalar(value)
    b.is_for_tangents |= bool(select and select.is_for_tangents)
    inputs = []
    if value is not None:
        value = b.flip(value, geometry.backwards)
        if stores_value(b, x, geometry, update, value, bool(select)):
            value = b.emit(ops.Materialise, value, fence=b.costs.fence)
        is_direct = update in ("set", *SUMS) and value.dtype == x.dtype and not where
        if is_direct and select and is_scalar and not b.requires_grad:
            return _put_interleaved(b, x, b.reshape(value, ()), geometry, update, select)
        value = b.arrange(value, geometry.lines, geometry.lengths)
        if is_direct and select:
            return _put_interleaved(b, x, value, geometry, update, select)
        # Reading the window and putting it back is slow once it is transposed, which would copy x,
        # and with a flip that no barrier can fence.
        flip_fence = b.costs.fence if geometry.backwards and not geometry.is_strided else None
        is_scattered = b.requires_grad or flip_fence == "cond"
        if is_direct and update in SUMS and is_scattered and value.shape != x.shape:
            shape, starts = folded_window(x.shape, geometry)
            value = b.reshape(value, folded_shape(geometry.lengths, geometry.steps))
            added = b.emit(ops.AddWindow, b.reshape(x, shape), value, update=update, starts=starts)
            b.is_for_tangents |= flip_fence == "barrier"
            return b.restored(added, x.shape)
        inputs = [value]

    if update == "set":
        new = b.select(where, inputs[0], window_of(b, x, geometry)) if where else inputs[0]
    else:
        old = window_of(b, x, geometry)
        new = b.emit(ops.Combine, old, *inputs, update=update, where=where, axes=old.axes)
    if not geometry.is_strided:
        # A flip is not vectorised in an update in place.
        is_large = new.shape != x.shape and is_at_least(math.prod(x.shape), b.costs.whole_size)
        is_apart = is_large and geometry.backwards and update != "set"
        return _put(b, x, b.barrier(new) if is_apart else new, geometry.starts)
    if select:
        return _put_interleaved(b, x, new, geometry, "set", select)
    is_computed = not (is_scalar and update == "set")
    if is_computed and geometry.steps[-1] > 1:
        new = b.barrier(new)  # a strided loop is not vectorised
    return _put_folded(b, x, new, geometry)


def _conditions(geometry: Geometry) -> tuple[Within, ...]:
    """The selection's conditions, counting along each axis in the direction of x."""
    turned = {
        track.axis: along(track.axis) * -1 + (track.length - 1)
        for track in geometry.tracks
        if track.backwards and track.axis is not None
    }
    return tuple(condition.substitute(turned) for condition in geometry.selection.conditions)


def _put_interleaved(
    b: Builder, x: Wire, new: Wire, geometry: Geometry, update: str, select: Pass
) -> Wire:
    starts, firsts, window = geometry.starts, (0,) * len(x.shape), x
    if select.is_whole and x.shape != geometry.spans:
        firsts = tuple(start.constant for start in starts)
    else:
        window = b.slice(x, starts, geometry.spans)
    shape, lengths, steps = window.shape, geometry.lengths, geometry.steps
    if selects.is_folded(b, x, geometry, update, new):
        window = b.barrier(b.reshape(window, (*shape[:-1], shape[-1] // steps[-1], steps[-1])))
        firsts = (*firsts[:-1], *divmod(firsts[-1], steps[-1]))
        lengths, steps = (*lengths, 1), (*steps[:-1], 1, 1)
        new = b.barrier(b.reshape(new, lengths))
    merged = b.emit(
        ops.Interleave,
        window,
        new,
        update=update,
        starts=firsts,
        lengths=lengths,
        steps=steps,
        fence=b.costs.fence if new.shape and select.is_fenced else None,
        has_tangent=b.requires_grad,
    )
    return _put(b, x, b.restored(merged, shape), starts)


def _put_folded(b: Builder, x: Wire, new: Wire, geometry: Geometry) -> Wire:
    shape, starts = folded_window(x.shape, geometry)
    new = b.reshape(new, folded_shape(geometry.lengths, geometry.steps))
    return b.restored(_put(b, b.reshape(x, shape), new, starts), x.shape)


def _put(b: Builder, x: Wire, new: Wire, starts: tuple[Affine, ...]) -> Wire:
    if new.shape == x.shape:
        return new
    if b.requires_grad:
        fence = _loop_fence(b, x, starts, new.shape)
        return b.emit(ops.Overwrite, x, new, starts=starts, fence=fence)
    return b.emit(ops.ViewCopy, x, new, starts=starts)
