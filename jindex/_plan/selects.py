"""Which writes to a view are a select between old and new elements, and not a copy."""

import math
from typing import NamedTuple

from jindex._parse.entries import History, Stencil
from jindex._plan.builder import Builder, Wire
from jindex._plan.costs import ALWAYS, is_at_least
from jindex._plan.geometry import Geometry, moves
from jindex._plan.ops import SUMS


class Pass(NamedTuple):
    """How a write is made a select."""

    is_whole: bool  # over all of x, and not only the window
    is_fenced: bool = True
    is_for_tangents: bool = False


def choose(b: Builder, x: Wire, geometry: Geometry, update: str, value: Wire | None) -> Pass | None:
    is_most = _covers_most(b, x, geometry)
    if geometry.is_strided:
        if _is_dense(b, x, geometry, update, value):
            return Pass(is_most)
        return Pass(True, is_for_tangents=True) if _masks_tangent(b, x, geometry, update) else None
    if saves_pass(b, x, geometry, update, value):
        # Little leads up to such a write, so there is little for what follows to redo.
        return Pass(True, is_fenced=False)
    is_large = is_at_least(b.setting.lanes * math.prod(x.shape), b.costs.whole_size)
    is_part = is_most and geometry.lengths != x.shape
    return Pass(True) if is_large and is_part and _computes(b, x, geometry, update) else None


def _computes(b: Builder, x: Wire, geometry: Geometry, update: str) -> bool:
    """A plain copy into a window is as fast as memory. One that reads x first is not, nor is the
    flip of a given value that is large enough to share among threads."""
    if geometry.backwards:
        is_large = is_at_least(b.setting.lanes * geometry.selection.size, b.costs.threaded_size)
        is_shared = update == "set" and is_large and b.setting.stencil is Stencil.NONE
        return (update in SUMS or is_shared) and not b.requires_grad
    is_stencil = update == "set" and b.setting.stencil is Stencil.SIMPLE
    # XLA vectorises a sum into one run, and fuses it with the work that makes x.
    is_one_run = b.setting.lanes == 1 and geometry.lengths[1:] == x.shape[1:]
    is_fused = is_one_run and b.setting.history >= History.FILLED
    # Any other sum is quicker in place.
    is_from_x = b.setting.stencil >= (Stencil.SINGLE if b.setting.is_argument else Stencil.SIMPLE)
    gains = (update in SUMS and is_from_x and not is_fused) or (is_stencil and not b.requires_grad)
    return gains and not x.is_narrow


def _is_dense(b: Builder, x: Wire, geometry: Geometry, update: str, value: Wire | None) -> bool:
    costs, last = b.costs, geometry.last_stepped
    run = math.prod(geometry.lengths[last + 1 :])
    passed = math.prod(geometry.steps) * run
    folds, rows = can_fold(b, x, geometry), b.setting.lanes * math.prod(geometry.lengths[:last])
    is_grid = any(track.step > 1 or track.backwards for track in geometry.tracks[:last])
    is_part = not _covers_most(b, x, geometry)
    is_large = is_at_least(math.prod(x.shape), costs.arranged_gradient_size)
    if is_part and is_large and b.requires_grad:
        return False  # the transpose of cutting the window out is a pass over all of x
    if is_grid and not folds:
        if not is_at_least(math.prod(geometry.lengths), costs.looped_grid):
            return costs.is_dense(costs.grid_interleave, passed, 1)
        if run != 1:
            return False  # a select is not vectorised over runs, where a loop moves each whole
    is_one_row = rows == 1 and not is_folded(b, x, geometry, update, value)
    if is_one_row and not folds and is_at_least(geometry.selection.size, costs.looped_size):
        return False  # a nest of loops is quicker than a repeat
    is_window = is_one_row or is_part
    bound = costs.interleave / (costs.window_handicap if is_window else 1)
    if folds and (update == "set" or is_window):  # any other folded update takes three passes
        bound /= costs.foldable_handicap
    is_uneven = geometry.steps[last].bit_count() > 1
    # Where it needs padding as well, only threads make up for that division.
    is_shared = is_at_least(b.setting.lanes * math.prod(x.shape), costs.threaded_size)
    is_long = geometry.steps[last] > costs.uneven_step
    is_padded = costs.fold_steps and not (folds or is_shared or b.requires_grad)
    is_slow = is_uneven and not is_scalar(value) and (is_long or is_padded)
    return costs.is_dense(bound, passed, 1) and not is_slow


def _masks_tangent(b: Builder, x: Wire, geometry: Geometry, update: str) -> bool:
    """Whether a select suits the gradient, though it is too slow for the values."""
    is_dense = b.costs.is_dense(b.costs.masked_step, math.prod(x.shape), geometry.selection.size)
    is_even = not b.costs.splits_unevenly(math.prod(x.shape), len(x.shape), b.setting.lanes)
    gains = update in SUMS or (update == "set" and geometry.steps[-1] > 1 and is_even)
    is_whole = is_dense and _covers_most(b, x, geometry)
    return b.requires_grad and gains and is_whole and not can_fold(b, x, geometry)


def saves_pass(b: Builder, x: Wire, geometry: Geometry, update: str, value: Wire | None) -> bool:
    """Whether one select beats copying or computing x, and then writing to a block of it."""
    costs, setting = b.costs, b.setting
    is_block = bool(geometry.cuts) and not moves(geometry.starts)
    if not is_block or setting.stencil > Stencil.SINGLE or b.requires_grad:
        return False
    if shares_pass(b, x, geometry, update, value):
        return True
    if update not in SUMS:
        # With rows of another length, the work that follows a select may not be vectorised.
        is_settled = costs.is_dense(costs.settled_row, x.shape[-1], 1)
        is_tall = len(x.shape) > 1 and is_at_least(x.shape[-2], costs.short_run + 1)
        is_quick = setting.is_argument and is_settled and is_tall
        return is_quick and sets_short_rows(b, x, geometry, update)
    # Costly work and conversions are not vectorised inside a select.
    is_fused = setting.is_argument or setting.history is History.COMPUTED
    is_quick = is_fused and setting.is_cheap and not x.is_narrow
    is_short = setting.is_argument and costs.is_dense(costs.narrow_run, geometry.run, 1)
    # Padding a value takes a branch, for which only threads make up.
    least = min(costs.threaded_size, costs.whole_size if is_quick and is_scalar(value) else ALWAYS)
    size, selected = (setting.lanes * math.prod(shape) for shape in (x.shape, geometry.lengths))
    is_dense = costs.is_dense(costs.narrow_pass, size, selected)
    return (is_quick or is_short) and is_at_least(size, least) and is_dense


def shares_pass(b: Builder, x: Wire, geometry: Geometry, update: str, value: Wire | None) -> bool:
    """Whether x is yet to be computed, and a select would add no branch to that pass."""
    costs, size, cuts = b.costs, math.prod(x.shape), geometry.cuts
    if not (b.setting.is_x_pending and cuts and is_at_least(size, costs.whole_size)):
        return False
    is_unpadded = is_scalar(value) or all(geometry.lengths[axis] == 1 for axis in cuts)
    # LLVM takes the branch of a `set` out of the loop over whole rows by itself.
    gains = update in SUMS or (update == "set" and cuts[-1] == len(x.shape) - 1)
    is_vectorised = is_at_least(x.shape[-1], costs.short_run + 1)
    is_even = not costs.splits_unevenly(size, len(x.shape), b.setting.lanes)
    return is_unpadded and gains and is_vectorised and is_even and not moves(geometry.starts)


def sets_short_rows(b: Builder, x: Wire, geometry: Geometry, update: str) -> bool:
    """Whether a `set` meets every cache line of an x that threads could share."""
    costs, first = b.costs, min(geometry.cuts)
    is_short = costs.is_dense(costs.short_run, math.prod(x.shape[first:]), 1)
    is_large = is_at_least(math.prod(x.shape), costs.threaded_size)
    is_plain = not (b.requires_grad or b.setting.is_mapped or geometry.backwards)
    return update == "set" and is_short and is_large and is_plain


def is_folded(b: Builder, x: Wire, geometry: Geometry, update: str, value: Wire | None) -> bool:
    """With the innermost step as an axis of its own, a select needs no repeat of the value."""
    step = geometry.steps[-1]
    return (
        1 < step <= b.costs.folded_select
        and x.shape[-1] % step == 0
        and is_at_least(geometry.lengths[-1], b.costs.folded_row)
        and _covers_most(b, x, geometry)
        and not (is_scalar(value) or (update == "set" and b.requires_grad))
    )


def _covers_most(b: Builder, x: Wire, geometry: Geometry) -> bool:
    is_most = b.costs.is_dense(b.costs.whole_pass, math.prod(x.shape), math.prod(geometry.spans))
    return is_most and not moves(geometry.starts)


def can_fold(b: Builder, x: Wire, geometry: Geometry) -> bool:
    return b.costs.fold_steps and geometry.divides(x.shape)


def is_scalar(value: Wire | None) -> bool:
    return value is not None and math.prod(value.shape) == 1
