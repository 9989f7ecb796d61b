"""Plans for writes to a view: one window of x, perhaps with steps."""

import math

from jindex._normalise.expressions import Affine, Within, along
from jindex._parse.entries import History, Shape, Stencil
from jindex._plan import ops, selects
from jindex._plan.builder import Builder, Wire
from jindex._plan.costs import Fence, is_at_least
from jindex._plan.geometry import Geometry, folded_shape, folded_window, moves
from jindex._plan.ops import SUMS
from jindex._plan.view_read import window_of


def can_write_view(
    b: Builder, x: Wire, geometry: Geometry, update: str, value: Wire | None
) -> bool:
    if geometry.points:
        return False
    select = selects.choose(b, x, geometry, update, value)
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


def write_view(b: Builder, x: Wire, geometry: Geometry, update: str, value: Wire | None) -> Wire:
    written = _updated(b, x, geometry, update, value)
    # Fused with a write at a traced column, the work on those rows would not be vectorised.
    starts, spans = geometry.starts, geometry.spans
    is_tall = b.costs.is_dense(b.costs.column_pass, math.prod(x.shape[:-1]), math.prod(spans[:-1]))
    is_column = is_tall and moves(starts[-1:]) and _loop_fence(b, x, starts, spans)
    return b.barrier(written) if is_column else written


def _updated(b: Builder, x: Wire, geometry: Geometry, update: str, value: Wire | None) -> Wire:
    where, is_scalar = _conditions(geometry), selects.is_scalar(value)
    select = selects.choose(b, x, geometry, update, value)
    b.is_for_tangents |= bool(select and select.is_for_tangents)
    inputs = []
    if value is not None:
        value = b.flip(value, geometry.backwards)
        if _is_computed_apart(b, x, geometry, value, bool(select)):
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
        return _put_block(b, x, new, geometry, update)
    if select:
        return _put_interleaved(b, x, new, geometry, "set", select)
    is_computed = not (is_scalar and update == "set")
    if is_computed and geometry.steps[-1] > 1:
        new = b.barrier(new)  # a strided loop is not vectorised
    return _put_folded(b, x, new, geometry)


def _is_computed_apart(
    b: Builder, x: Wire, geometry: Geometry, value: Wire, interleaves: bool
) -> bool:
    """Whether to compute the value in a pass of its own, and not inside the write."""
    if interleaves:  # XLA vectorises only simple arithmetic inside a select, and none in a flip
        least = Stencil.UNRELATED if geometry.backwards else Stencil.COSTLY
    else:  # it would first copy out each window of x that the write overlaps
        least = Stencil.SINGLE if geometry.backwards else Stencil.SIMPLE
    is_part = geometry.lengths != x.shape and not geometry.is_strided
    is_large = is_at_least(math.prod(value.shape), b.costs.stencil_size)
    return b.setting.stencil >= least and is_part and is_large


def _conditions(geometry: Geometry) -> tuple[Within, ...]:
    """The selection's conditions, counting along each axis in the direction of x."""
    turned = {
        track.axis: along(track.axis) * -1 + (track.length - 1)
        for track in geometry.tracks
        if track.backwards and track.axis is not None
    }
    return tuple(condition.substitute(turned) for condition in geometry.selection.conditions)


def _put_interleaved(
    b: Builder, x: Wire, new: Wire, geometry: Geometry, update: str, select: selects.Pass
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


def _put_block(b: Builder, x: Wire, new: Wire, geometry: Geometry, update: str) -> Wire:
    if new.shape == x.shape or not is_at_least(math.prod(x.shape), b.costs.whole_size):
        return _put(b, x, new, geometry.starts)
    if geometry.backwards:
        # A flip is vectorised neither in an update in place, nor fused with the work that follows.
        written = _put(b, x, new if update == "set" else b.barrier(new), geometry.starts)
        # A gradient would store an array for that fence, which is worth it only in half precision.
        return b.barrier(written) if x.is_narrow or not b.requires_grad else written
    written = _put(b, x, new, geometry.starts)
    # Fused with what follows, a write is a branch, in which half precision is converted slowly.
    # It is kept out of the innermost loop by a `set` of long, whole rows, and by unrolled rows.
    is_rows = new.shape[-1] == x.shape[-1] and is_at_least(x.shape[-1], b.costs.short_run)
    is_unrolled = b.costs.is_dense(b.costs.settled_row, x.shape[-1], 1)
    is_slow = x.is_narrow and not (is_unrolled or (update == "set" and is_rows))
    is_stored = not b.requires_grad and b.setting.history is not History.FILLED
    return b.barrier(written) if is_slow and is_stored else written


def _put_folded(b: Builder, x: Wire, new: Wire, geometry: Geometry) -> Wire:
    shape, starts = folded_window(x.shape, geometry)
    new = b.reshape(new, folded_shape(geometry.lengths, geometry.steps))
    return b.restored(_put(b, b.reshape(x, shape), new, starts), x.shape)


def _put(b: Builder, x: Wire, new: Wire, starts: tuple[Affine, ...]) -> Wire:
    if new.shape == x.shape:
        return new
    # XLA would fuse the reshape that ends a gather into this write, and then copy its input.
    if b.setting.history is History.GATHERED:
        x = b.barrier(x)
    if b.requires_grad:
        fence = _loop_fence(b, x, starts, new.shape)
        return b.emit(ops.Overwrite, x, new, starts=starts, fence=fence)
    return b.emit(ops.ViewCopy, x, new, starts=starts)
