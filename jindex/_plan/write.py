"""Choosing between the plans for a write."""

from dataclasses import replace

from jindex._normalise.expressions import Affine, along
from jindex._normalise.selection import Selection
from jindex._parse.values import working_dtype
from jindex._plan import fusion, points_first, selects
from jindex._plan.builder import Builder, Wire
from jindex._plan.geometry import survey
from jindex._plan.in_place import in_place
from jindex._plan.masked_rows import write_in_long_rows
from jindex._plan.ops import SUMS
from jindex._plan.patterns import grids_written
from jindex._plan.read import read
from jindex._plan.runs import lengthened
from jindex._plan.scatter_write import write_points
from jindex._plan.spread import spread
from jindex._plan.view_write import can_write_view, write_view


def write(
    b: Builder, x: Wire, selection: Selection, update: str, value: Wire | None, once: bool
) -> Wire:
    """`value` is None for `apply`."""
    if 0 in selection.shape or 0 in x.shape:
        return x
    if not selection.source_shape:  # a scatter needs an axis to index
        selection = replace(selection, source_shape=(1,), coordinates=(Affine(),))
    if value is not None:
        value = b.cast(value, working_dtype(x.dtype, value.dtype, update))
        value = b.aligned(value, len(selection.shape))
    rank = len(selection.source_shape)
    selection, value = grids_written(b, selection, value)
    selection, value = _spread(b, selection, value)
    if masked := write_in_long_rows(b, x, selection, update, value):
        return masked
    if value is not None:
        selection, value = lengthened(b, x, selection, update, value)
    geometry = survey(selection)
    source = (b.merged if geometry.points else b.reshape)(x, selection.source_shape)
    geometry = in_place(b, source, geometry, update, value)
    select = None if geometry.points else selects.choose(b, source, geometry, update, value)
    is_view = can_write_view(b, source, geometry, update, select)
    if is_view and fusion.stores_x(b, source, geometry, update, bool(select)):
        source = b.barrier(source)
        # Where barriers do not hold, a scatter is the cheapest way to have x stored.
        is_copy = update == "set" and not (select or b.requires_grad)
        is_view = not (is_copy and b.costs.fence == "cond")
    if is_view:
        written = write_view(b, source, geometry, update, value, select)
    elif update in SUMS and not once and (order := points_first.order_for(b, source, selection)):
        moved = points_first.transposed(b, source, selection, order)
        summed = write_points(b, *moved, update, value, once)
        written = points_first.transposed_back(b, summed, order)
    else:
        written = write_points(b, source, geometry.selection, update, value, once)
    is_block = is_view and not (select or geometry.is_strided)
    # Fused with the split of its axes, a sum would convert the short rows after all.
    is_merged_sum = update != "set" and len(source.shape) < rank
    if is_merged_sum or fusion.stores_result(b, source, geometry, update, is_block):
        written = b.barrier(written)
    # A view copy can be fused with what follows even through a split of its axes, unless it is
    # converted. Through a merge, it cannot.
    is_split = len(source.shape) < rank and (bool(geometry.points) or x.is_narrow)
    is_apart = is_split or len(source.shape) > rank
    return b.restored(written, x.shape) if is_apart else b.reshape(written, x.shape)


def _spread(b: Builder, selection: Selection, value: Wire | None) -> tuple[Selection, Wire | None]:
    varying = value.varying if value else set()

    def over_mask(axis: int, length: int) -> bool:
        if axis not in varying:
            return True
        return b.costs.is_dense(b.costs.ranked_rows, length, selection.shape[axis])

    spread_out, old_positions = spread(selection, over_mask, lambda axis: axis not in varying)
    if value is None or not varying & old_positions.keys():
        return spread_out, value
    coordinates = tuple(
        Affine() if axis not in varying or axis is None else old_positions.get(axis, along(axis))
        for axis in value.axes
    )
    shape = tuple(n if axis in varying else 1 for axis, n in enumerate(spread_out.shape))
    rows = Selection(value.shape, shape, coordinates, (None,) * len(shape), unique=False)
    return spread_out, read(b, value, rows, None, False)
