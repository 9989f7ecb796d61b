"""Where an access is kept apart from the work before and after it, which XLA would fuse with it.

Fused, a write to a window is a branch on each element's position, and so is the gradient of a
slice. LLVM vectorises simple arithmetic inside that branch, but nothing costly (`_parse/work.py`).
"""

import math

from jindex._normalise.expressions import of
from jindex._parse.entries import History, Stencil
from jindex._plan.builder import Builder, Wire
from jindex._plan.costs import is_at_least
from jindex._plan.geometry import Geometry, moves
from jindex._plan.ops import SUMS


def fences_cotangent(b: Builder, x: Wire, geometry: Geometry) -> bool:
    """Whether a read's cotangent is to be computed apart, if it turns out to be costly."""
    costs, earlier, size = b.costs, b.setting.slices, math.prod(x.shape)
    is_large = bool(geometry.cuts) and is_at_least(size, costs.branched_size)
    if not (b.requires_grad and is_large and costs.fence == "barrier"):
        return False
    is_thin = costs.is_thin(size, geometry.selection.size)
    if earlier > costs.stored_cotangents and (is_thin or x.is_narrow):
        return False
    # The gradients of several reads share one loop. LLVM peels only its first element, takes no
    # branch out of it, and unrolls it only if there is nothing to convert.
    if _is_peeled(x, geometry) and geometry.starts[-1] == of(1) and not x.is_narrow:
        return False
    is_shared = earlier > 0 and not is_thin and (x.is_narrow or not _is_unrolled(b, x, geometry))
    return is_shared or _has_inner_branch(b, x, geometry)


def stores_x(b: Builder, x: Wire, geometry: Geometry, update: str, interleaves: bool) -> bool:
    """Whether to compute x in a pass of its own, before a write to a view of it."""
    # XLA would fuse the reshape that ends a gather into a view copy, and then copy its input.
    if b.setting.history is History.GATHERED and geometry.cuts and not interleaves:
        return b.costs.fence is not None and not (b.requires_grad and update in SUMS)
    # LLVM cannot take the branch for a traced column out of the loop over a row.
    is_long = is_at_least(x.shape[-1], b.costs.short_run + 1)
    is_fused = b.setting.history is History.COMPUTED and b.costs.fence == "barrier"
    if is_fused and is_long and not interleaves and _is_traced_column(b, x, geometry):
        return True
    if not (b.setting.is_x_costly and branches_often(b, x, geometry)):
        return False
    if interleaves:  # x is in no branch, but a loop that divides or converts may not be vectorised
        return x.is_narrow or math.prod(geometry.steps).bit_count() > 1
    # Little of x is computed at all if the write replaces nearly all of it.
    is_most = b.costs.is_dense(b.costs.shared_pass, math.prod(x.shape), geometry.selection.size)
    cuts_rows = geometry.is_strided or geometry.lengths[-1] != x.shape[-1]
    return cuts_rows and (x.is_narrow or not is_most)


def stores_value(
    b: Builder, x: Wire, geometry: Geometry, update: str, value: Wire, interleaves: bool
) -> bool:
    """The same for the value."""
    if interleaves:  # XLA vectorises only simple arithmetic inside a select, and none in a flip
        least = Stencil.UNRELATED if geometry.backwards else Stencil.COSTLY
    else:  # it would first copy out each window of x that the write overlaps
        least = Stencil.SINGLE if geometry.backwards else Stencil.SIMPLE
    is_slow = b.setting.stencil >= least or (
        b.setting.is_value_costly
        and branches_often(b, x, geometry)
        and (interleaves or not computes_in_place(b, geometry, update))
    )
    is_part = geometry.lengths != x.shape and not geometry.is_strided
    return is_slow and is_part and is_at_least(math.prod(value.shape), b.costs.stencil_size)


def computes_in_place(b: Builder, geometry: Geometry, update: str) -> bool:
    """Whether the value can go straight into its window of x, in a vectorised loop."""
    run = geometry.run if update == "set" else geometry.lengths[-1]
    return is_at_least(run, b.costs.narrow_run + 1) and b.setting.stencil < Stencil.SINGLE


def stores_result(b: Builder, x: Wire, geometry: Geometry, update: str, is_block: bool) -> bool:
    """Whether to keep the work that follows out of a write. `is_block` if that is a plain copy."""
    costs, setting, size = b.costs, b.setting, math.prod(x.shape)
    # Beside a hidden or traced column, that work would not be vectorised.
    if geometry.is_hidden and (geometry.lengths[-1] != x.shape[-1] or setting.is_x_costly):
        return True
    if geometry.points or geometry.lengths == x.shape:
        return False
    if _is_traced_column(b, x, geometry):
        return True
    if not is_block:
        return False
    is_large = is_at_least(size, costs.whole_size)
    if geometry.backwards:  # nor beside a flip, though a gradient stores an array for this fence
        return is_large and (not b.requires_grad or (x.is_narrow and update not in SUMS))
    if x.is_narrow and not b.requires_grad and setting.history is not History.FILLED:
        is_long = is_at_least(x.shape[-1], costs.settled_row + 1)
        is_sum = update != "set" and is_large and is_long
        return is_sum or (_has_inner_branch(b, x, geometry) and not _is_peeled(x, geometry))
    is_costly = setting.is_value_costly and computes_in_place(b, geometry, update)
    return is_costly and branches_often(b, x, geometry)


def branches_often(b: Builder, x: Wire, geometry: Geometry) -> bool:
    """Whether a write that is fused leaves a branch in the innermost loop, for much of x."""
    return (
        not b.requires_grad  # which stores costly work anyway
        and _has_inner_branch(b, x, geometry)
        and _is_tall(b, x, geometry, geometry.cuts[-1])
        and not _is_peeled(x, geometry)
    )


def _is_traced_column(b: Builder, x: Wire, geometry: Geometry) -> bool:
    is_column = moves(geometry.starts[-1:]) and _is_tall(b, x, geometry, len(x.shape) - 1)
    return is_column and bool(b.costs.fence_for(math.prod(x.shape), math.prod(geometry.spans)))


def _has_inner_branch(b: Builder, x: Wire, geometry: Geometry) -> bool:
    if not (geometry.cuts and is_at_least(math.prod(x.shape), b.costs.branched_size)):
        return False
    is_hoisted = is_at_least(math.prod(x.shape[geometry.cuts[-1] + 1 :]), b.costs.hoisted_run)
    return not (is_hoisted or _is_unrolled(b, x, geometry))


def _is_unrolled(b: Builder, x: Wire, geometry: Geometry) -> bool:
    return b.costs.is_dense(b.costs.settled_row, math.prod(x.shape[geometry.cuts[-1] :]), 1)


def _is_peeled(x: Wire, geometry: Geometry) -> bool:
    """LLVM can take the first or last element of each row out of the loop, and the branch too."""
    track, length = geometry.tracks[-1], x.shape[-1]
    is_edge = track.start in (of(0), of(length - track.length))
    return len(x.shape) > 1 and is_edge and track.length in (1, length - 1)


def _is_tall(b: Builder, x: Wire, geometry: Geometry, axis: int) -> bool:
    rows = (math.prod(shape[:axis]) for shape in (x.shape, geometry.spans))
    return b.costs.is_dense(b.costs.column_pass, *rows)
