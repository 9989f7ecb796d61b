"""Plans for reads through an index."""

import math
from dataclasses import replace

from jindex._normalise.expressions import Affine
from jindex._normalise.selection import Selection
from jindex._parse.entries import DType
from jindex._plan import by_row, flat, inverse, ops, points_first
from jindex._plan.builder import Builder, Wire, accumulator
from jindex._plan.geometry import Geometry, Track, survey


def read_points(b: Builder, x: Wire, selection: Selection) -> Wire:
    def is_worth_its_span(source: int, line: Track) -> bool:
        if not b.requires_grad:
            return line.step <= b.costs.gathered_span
        makes_run = source == len(x.shape) - 1 and b.setting.lanes == 1
        return line.step <= (b.costs.scattered_span if makes_run else 1)

    if b.requires_grad and (order := points_first.order_for(b, x, selection)):
        b.is_for_tangents = True
        x, selection = points_first.transposed(b, x, selection, order)
    geometry = survey(selection, is_worth_its_span)
    table = inverse.inverse_of(b, x, geometry)
    if table and inverse.pays_for_read(b, geometry, table):
        return inverse.read(b, x, table)
    # The transpose of a gather is a sum, which may have to be kept in a wider type than x's.
    wide = accumulator(x.dtype)
    sums_widely = b.requires_grad and not selection.unique and wide != x.dtype
    if b.requires_grad and (loop := by_row.row_loop(b, x, geometry, sums_widely)):
        return by_row.read(b, x, loop)
    if sums_widely and table and inverse.pays_for_wide_read(b, table):
        return _from_last(b, inverse.read(b, b.cast(x, wide), table), table.points, x.dtype)
    # Windows are summed in row order, by a gradient or a write, and would have to be transposed.
    listed = flat.with_listed_rows(b, geometry) if b.requires_grad or geometry.slides else None
    if listed or _is_aliased(b, x, geometry) or _meets_row_loop(b, x, geometry):
        b.is_for_tangents |= b.requires_grad
        geometry = listed or (geometry if b.requires_grad else geometry.with_rows_as_points())
    points = tuple(sorted(geometry.moving))
    address = geometry.address(points)
    if b.costs.regathers(math.prod(x.shape), math.prod(address.shape), address.run, b.setting):
        x = b.emit(ops.Materialise, x, fence=b.costs.fence)
    if sums_widely:
        return _gather_for_wide_sums(b, x, geometry, points)
    return gather(b, x, geometry, points)


def _is_aliased(b: Builder, x: Wire, geometry: Geometry) -> bool:
    """Whether the rows in front of the index would evict each other, if read as columns."""
    last = geometry.last_indexed
    rows = {s: axis for s, axis in enumerate(geometry.lines[:last]) if axis is not None}
    if not rows or max(rows.values()) > min(geometry.moving):
        return False
    count, pitch = geometry.size_of(tuple(rows.values())), flat.pitch_of(x, max(rows))
    return b.costs.gathers_by_row(count, pitch, geometry.address().run, geometry.selection.size)


def _meets_row_loop(b: Builder, x: Wire, geometry: Geometry) -> bool:
    """Whether the gradient goes row by row, and would have to transpose values that did not."""
    is_for_values = b.setting.is_linearised and not (b.requires_grad or b.setting.is_index_computed)
    has_loop = is_for_values and bool(by_row.row_loop(b, x, geometry, sums_widely=False))
    return has_loop and not points_first.order_for(b, x, geometry.selection)


def _gather_for_wide_sums(b: Builder, x: Wire, geometry: Geometry, points: tuple[int, ...]) -> Wire:
    b.is_for_tangents, wide = True, accumulator(x.dtype)
    may_overlap = any(track.start.axes and track.axis is not None for track in geometry.tracks)
    are_whole = all(c.value.axes <= set(points) for c in geometry.selection.conditions)
    gathered = math.prod(geometry.address(points).shape)
    is_sparse = b.costs.is_dense(b.costs.own_accumulator, gathered, math.prod(x.shape))
    if are_whole and is_sparse and not may_overlap:
        duplicates = geometry.duplicates(points, b.costs)
        # A table of the duplicates among single elements is as large as a wide copy of x.
        if duplicates.method != "table" or math.prod(duplicates.lengths) != math.prod(x.shape):
            return _from_last(b, b.cast(gather(b, x, geometry, points), wide), duplicates, x.dtype)
    return gather(b, b.cast(x, wide), geometry, points, x.dtype)


def _from_last(b: Builder, data: Wire, duplicates: ops.Duplicates, dtype: DType) -> Wire:
    count = math.prod(duplicates.shape)
    block = b.costs.even_block_for(count, math.prod(data.shape) // count)
    return b.emit(
        ops.TakeLast, data, duplicates=duplicates, axes=data.axes, dtype=dtype, block=block
    )


def gather(
    b: Builder, x: Wire, geometry: Geometry, points: tuple[int, ...], narrow: DType = None
) -> Wire:
    """The selected elements, laid out as the geometry's address says, in `narrow` if given."""
    selection, address = geometry.selection, geometry.address(points)
    # Where a condition fails the position is arbitrary, so nothing can be promised of it.
    is_exact = not selection.conditions
    at, block, is_stored = address, 0, stores_index(b, address)
    if b.requires_grad:
        x, at = _for_transpose(b, x, address)
        is_stored |= flat.divides_index(b, at)
    elif is_stored or b.setting.is_index_used:
        # XLA stores an index of several numbers if two gathers share it, but recomputes one number.
        shape, at, _ = flat.merged(b, x, address)
        x = b.reshape(x, shape)
    if narrow is not None and at.has_points_first:
        block = b.costs.even_block_for(math.prod(at.points_shape), math.prod(at.sizes))
    data = b.emit(
        ops.Gather,
        x,
        at=replace(at, listed=True) if block else at,
        block=block,
        stores_index=is_stored,
        dtype=narrow if block else None,
        unique=selection.unique and is_exact and not geometry.is_strided,
        sorted=selection.sorted and is_exact and len(points) == 1,
        recomputes=b.is_for_tangents and at.listed,
        shape=address.shape,
    ).along(address.axes)
    # A gradient stores most results anyway. Otherwise the work that follows is best left to fuse.
    if b.setting.is_linearised and not is_stored and _would_divide(b, address):
        data = b.barrier(data)
    data = data if narrow is None else b.cast(data, narrow)
    steps = {track.axis: track.step for track in geometry.tracks}
    lengths = tuple(selection.shape[axis] for axis in address.axes)
    every = tuple(steps.get(axis, 1) for axis in address.axes)
    data = b.slice(data, (Affine(),) * len(lengths), lengths, every)
    return b.flip(data, geometry.backwards)


def stores_index(b: Builder, address: ops.Address) -> bool:
    """Whether to work out all positions first, in a loop that is vectorised."""
    full = sum(_are_lookups_full(address))  # or the result would outgrow the index
    return full >= (1 if b.setting.is_index_computed else 2) and flat.has_short_points(b, address)


def _would_divide(b: Builder, address: ops.Address) -> bool:
    """XLA lists the points, and finds those of a broadcast index by division.

    It has no need to if the kernel ends where the list is split into its axes again.
    """
    is_broadcast = not all(_are_lookups_full(address)) or any(s.strides for s in address.starts)
    return is_broadcast and len(address.points) > 1 and flat.has_short_points(b, address)


def _are_lookups_full(address: ops.Address) -> list[bool]:
    lookups = (lookup for start in address.starts for lookup in start.lookups())
    return [math.prod(n.table.shape) == math.prod(address.points_shape) for n in lookups]


def _for_transpose(b: Builder, x: Wire, address: ops.Address) -> tuple[Wire, ops.Address]:
    """x and the address as the gradient's scatter is to see them."""
    if b.costs.is_dense(b.costs.merged_gradient, math.prod(x.shape), flat.points_in(b, address)):
        shape, merged, _ = flat.merged(b, x, address)
        return b.reshape(x, shape), merged
    return x, flat.listed(b, address)
