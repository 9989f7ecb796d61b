"""Plans for writes to a view: one window of x, perhaps with steps."""

import math

from jindex._normalise.expressions import Affine, Within, along
from jindex._parse.entries import History, Shape, Stencil
from jindex._plan import ops
from jindex._plan.builder import Builder, Wire
from jindex._plan.costs import Fence, is_at_least
from jindex._plan.geometry import Geometry, folded_shape, folded_window
from jindex._plan.ops import SUMS
from jindex._plan.view_read import window_of


def can_write_view(
    b: Builder, x: Wire, geometry: Geometry, update: str, value: Wire | None
) -> bool:
    if geometry.points:
        return False
    if not geometry.is_strided:
        # vmap turns a view copy into a scatter, and that one copies or masks the value.
        is_mapped = b.setting.is_mapped and geometry.lengths != x.shape
        is_copy = not (geometry.selection.conditions or _interleaves(b, x, geometry, update, value))
        return not (is_mapped and is_copy)
    # Once transposed or batched, reshaping x or cutting a window out of it would copy all of it.
    is_transformed = b.requires_grad or b.setting.is_mapped
    if is_transformed and _loop_fence(b, x, geometry.starts, geometry.spans):
        return False
    if _interleaves(b, x, geometry, update, value):
        return not b.requires_grad or _covers_most(b, x, geometry)
    last = geometry.last_stepped
    run = math.prod(geometry.lengths[last + 1 :])
    if b.costs.threads_scatter(run, geometry.selection.size) and not b.setting.is_mapped:
        return False
    has_columns = b.setting.lanes * math.prod(geometry.lengths[:last]) != 1
    if update == "set":
        pays = has_columns or b.costs.is_dense(b.costs.short_run, run, 1)
    else:  # a scatter updates in place, where a fold first reads out
        pays = has_columns and geometry.steps[-1] > 1
    return (pays or b.requires_grad) and _folds(b, x, geometry)


def _moves(starts: tuple[Affine, ...]) -> bool:
    return any(start.terms for start in starts)


def _loop_fence(b: Builder, x: Wire, starts: tuple[Affine, ...], window: Shape) -> Fence:
    """Only a small window that moves makes a loop's gradient quadratic."""
    return b.costs.fence_for(math.prod(x.shape), math.prod(window)) if _moves(starts) else None


def _folds(b: Builder, x: Wire, geometry: Geometry) -> bool:
    return b.costs.fold_steps and geometry.divides(x.shape)


def _is_dense(b: Builder, x: Wire, geometry: Geometry, update: str, value: Wire | None) -> bool:
    costs, last = b.costs, geometry.last_stepped
    run = math.prod(geometry.lengths[last + 1 :])
    passed = math.prod(geometry.steps) * run
    folds, rows = _folds(b, x, geometry), b.setting.lanes * math.prod(geometry.lengths[:last])
    is_grid = any(track.step > 1 or track.backwards for track in geometry.tracks[:last])
    if is_grid and not (folds or is_at_least(math.prod(geometry.lengths), costs.looped_grid)):
        return costs.is_dense(costs.grid_interleave, passed, 1)
    if is_grid and not folds and run != 1:
        return False  # a select is not vectorised over runs, where a loop moves each whole
    is_one_row = rows == 1 and not _selects_folded(b, x, geometry, update, value)
    if is_one_row and not folds and is_at_least(geometry.selection.size, costs.looped_size):
        return False  # a nest of loops is quicker than a repeat
    is_window = is_one_row or not _covers_most(b, x, geometry)
    bound = costs.interleave / (costs.window_handicap if is_window else 1)
    if folds and (update == "set" or is_window):  # any other folded update takes three passes
        bound /= costs.foldable_handicap
    is_uneven = geometry.steps[last].bit_count() > 1
    is_slow = is_uneven and not _is_scalar(value) and geometry.steps[last] > costs.uneven_step
    return costs.is_dense(bound, passed, 1) and not is_slow


def _masks_tangent(b: Builder, x: Wire, geometry: Geometry, update: str) -> bool:
    """Whether a select suits the gradient, though it is too slow for the values."""
    is_dense = b.costs.is_dense(b.costs.masked_step, math.prod(x.shape), geometry.selection.size)
    gains = update in SUMS or (update == "set" and geometry.steps[-1] > 1)
    is_whole = is_dense and _covers_most(b, x, geometry)
    return b.requires_grad and gains and is_whole and not _folds(b, x, geometry)


def _is_scalar(value: Wire | None) -> bool:
    return value is not None and math.prod(value.shape) == 1


def _covers_most(b: Builder, x: Wire, geometry: Geometry) -> bool:
    is_most = b.costs.is_dense(b.costs.whole_pass, math.prod(x.shape), math.prod(geometry.spans))
    return (is_most and not _moves(geometry.starts)) or _replaces_copy(b, x, geometry)


def _replaces_copy(b: Builder, x: Wire, geometry: Geometry) -> bool:
    """Whether one select beats copying an argument and then a value into it."""
    setting, lengths = b.setting, geometry.lengths
    cuts = [source for source, n in enumerate(lengths) if n != x.shape[source]]
    is_block = bool(cuts) and not (geometry.is_strided or _moves(geometry.starts))
    is_plain = setting.stencil is Stencil.NONE and not b.requires_grad
    return (is_block and is_plain and setting.is_argument) and b.costs.selects_block(
        setting.lanes * math.prod(x.shape),
        setting.lanes * math.prod(lengths),
        math.prod(lengths[cuts[-1] :]),
        x.dtype,
    )


def _interleaves(b: Builder, x: Wire, geometry: Geometry, update: str, value: Wire | None) -> bool:
    """Whether to select between old and new elements, rather than copy the new ones in."""
    if geometry.is_strided:
        return _is_dense(b, x, geometry, update, value) or _masks_tangent(b, x, geometry, update)
    if update in ("set", *SUMS) and _replaces_copy(b, x, geometry):
        return True
    # A plain copy into a window is as fast as memory. One that reads x first is not, nor is a flip
    # that is large enough to share among threads.
    if geometry.backwards:
        is_shared = is_at_least(b.setting.lanes * geometry.selection.size, b.costs.threaded_size)
        computes = (update in SUMS or (update == "set" and is_shared)) and not b.requires_grad
    else:
        is_stencil = update == "set" and b.setting.stencil is Stencil.SIMPLE
        computes = update in SUMS or (is_stencil and not b.requires_grad)
    is_large = is_at_least(b.setting.lanes * math.prod(x.shape), b.costs.whole_size)
    return computes and is_large and geometry.lengths != x.shape and _covers_most(b, x, geometry)


def write_view(b: Builder, x: Wire, geometry: Geometry, update: str, value: Wire | None) -> Wire:
    where, is_scalar = _conditions(geometry), _is_scalar(value)
    interleaves = _interleaves(b, x, geometry, update, value)
    if interleaves and geometry.is_strided and not _is_dense(b, x, geometry, update, value):
        b.is_for_tangents = True
    inputs = []
    if value is not None:
        # Inside a select, XLA vectorises only simple arithmetic.
        stencil = b.setting.stencil
        is_apart = stencil is Stencil.COSTLY or (stencil is Stencil.SIMPLE and not interleaves)
        is_part = geometry.lengths != x.shape and not geometry.is_strided
        if is_apart and is_part and is_at_least(math.prod(value.shape), b.costs.stencil_size):
            value = b.emit(ops.Materialise, value, fence=b.costs.fence)
        value = b.flip(value, geometry.backwards)
        is_direct = update in ("set", *SUMS) and value.dtype == x.dtype and not where
        if is_direct and interleaves and is_scalar and not b.requires_grad:
            return _put_interleaved(b, x, b.reshape(value, ()), geometry, update)
        value = b.arrange(value, geometry.lines, geometry.lengths)
        if is_direct and interleaves:
            return _put_interleaved(b, x, value, geometry, update)
        # The transpose of reading the window and putting it back would copy x.
        if is_direct and update in SUMS and b.requires_grad and value.shape != x.shape:
            shape, starts = folded_window(x.shape, geometry)
            value = b.reshape(value, folded_shape(geometry.lengths, geometry.steps))
            added = b.emit(ops.AddWindow, b.reshape(x, shape), value, update=update, starts=starts)
            return b.restored(added, x.shape)
        inputs = [value]

    if update == "set":
        new = b.select(where, inputs[0], window_of(b, x, geometry)) if where else inputs[0]
    else:
        old = window_of(b, x, geometry)
        new = b.emit(ops.Combine, old, *inputs, update=update, where=where, axes=old.axes)
    if not geometry.is_strided:
        return _put(b, x, new, geometry.starts)
    if interleaves:
        return _put_interleaved(b, x, new, geometry, "set")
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


def _put_interleaved(b: Builder, x: Wire, new: Wire, geometry: Geometry, update: str) -> Wire:
    starts, firsts, window = geometry.starts, (0,) * len(x.shape), x
    if _covers_most(b, x, geometry) and x.shape != geometry.spans:
        firsts = tuple(start.constant for start in starts)
    else:
        window = b.slice(x, starts, geometry.spans)
    shape, lengths, steps = window.shape, geometry.lengths, geometry.steps
    if _selects_folded(b, x, geometry, update, new):
        window = b.barrier(b.reshape(window, (*shape[:-1], shape[-1] // steps[-1], steps[-1])))
        firsts = (*firsts[:-1], *divmod(firsts[-1], steps[-1]))
        lengths, steps = (*lengths, 1), (*steps[:-1], 1, 1)
        new = b.barrier(b.reshape(new, lengths))
    # A write to an argument begins any chain, so there is nothing for what follows to redo.
    is_fenced = new.shape and not _replaces_copy(b, x, geometry)
    merged = b.emit(
        ops.Interleave,
        window,
        new,
        update=update,
        starts=firsts,
        lengths=lengths,
        steps=steps,
        fence=b.costs.fence if is_fenced else None,
        has_tangent=b.requires_grad,
    )
    return _put(b, x, b.restored(merged, shape), starts)


def _selects_folded(
    b: Builder, x: Wire, geometry: Geometry, update: str, value: Wire | None
) -> bool:
    """With the innermost step as an axis of its own, a select needs no repeat of the value."""
    step = geometry.steps[-1]
    return (
        1 < step <= b.costs.folded_select
        and x.shape[-1] % step == 0
        and is_at_least(geometry.lengths[-1], b.costs.folded_row)
        and _covers_most(b, x, geometry)
        and not (_is_scalar(value) or (update == "set" and b.requires_grad))
    )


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
    if not b.requires_grad:
        return b.emit(ops.ViewCopy, x, new, starts=starts)
    return b.emit(ops.Overwrite, x, new, starts=starts, fence=_loop_fence(b, x, starts, new.shape))
