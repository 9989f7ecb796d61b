"""Gathers and scatters, at once or in a loop over rows."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from jindex._lower import fences
from jindex._lower.addresses import Indexer, known_indices
from jindex._lower.duplicates import Points
from jindex._lower.positions import Frame, Positions, spread_to
from jindex._lower.rows import in_steps, put, take
from jindex._lower.tangents import recomputed, with_tangent
from jindex._lower.updates import combine
from jindex._plan.ops import Gather, InverseGather, Rows, Scatter

_SCATTERS: dict[str, Callable[..., jax.Array]] = {
    "set": lax.scatter,
    "add": lax.scatter_add,
    "subtract": lax.scatter_sub,
    "multiply": lax.scatter_mul,
    "min": lax.scatter_min,
    "max": lax.scatter_max,
}


def gather(op: Gather, positions: Positions, x: Any) -> jax.Array:
    indexer = Indexer(positions, op.at, x.shape)

    def at_once(indices: Any, x: Any) -> jax.Array:
        return lax.gather(
            x,
            indices,
            indexer.gather_numbers(),
            x.shape[: op.looped] + op.at.sizes[op.looped :],
            unique_indices=op.unique,
            indices_are_sorted=op.sorted,
            mode="promise_in_bounds",
        )

    def row_by_row(indices: Any, x: Any) -> jax.Array:
        rows = (math.prod(x.shape[: op.looped]), *[1] * op.looped, *x.shape[op.looped :])
        gathered = lax.map(functools.partial(at_once, indices), lax.reshape(x, rows))
        return lax.reshape(gathered, indexer.data_shape)

    route = with_tangent(at_once, row_by_row, fixed=1) if op.looped else at_once
    return lax.reshape(route(indexer.indices(), x), op.shape)


def scatter(op: Scatter, positions: Positions, x: Any, value: Any) -> jax.Array:
    indexer = Indexer(positions, op.at, x.shape)
    numbers, shape = indexer.scatter_numbers(), indexer.data_shape

    def at_once(update: str, x: Any, indices: Any, value: Any) -> jax.Array:
        if x.dtype == np.bool_:  # XLA has no arithmetic on booleans
            update = {"add": "max", "multiply": "min"}.get(update, update)
        if value.dtype != x.dtype:
            value = lax.convert_element_type(value, x.dtype)
        return _SCATTERS[update](
            x,
            indices,
            lax.reshape(value, shape),
            numbers,
            unique_indices=op.unique,
            indices_are_sorted=op.sorted,
            mode="drop" if op.where or op.last else "promise_in_bounds",
        )

    def row_by_row(update: str, x: Any, indices: Any, value: Any) -> jax.Array:
        within_row, offsets = indices

        @recomputed
        def step(x: Any, offset: Any, row: Any) -> jax.Array:
            moved = lax.add(within_row, lax.broadcast_to_rank(offset, within_row.ndim))
            return at_once(update, x, moved, row)

        if value.size == math.prod(shape):  # every step writes the same
            return in_steps(functools.partial(step, row=value), x, offsets)
        # A loop's operand gets its layout by a copy. A flat one is computed in the right order.
        if positions.costs.fence == "barrier":
            value = fences.materialised("barrier", lax.reshape(value, (value.size,)))
        return in_steps(step, x, offsets, lax.reshape(value, (len(offsets), *op.at.shape)))

    def plain(indices: Any, x: Any, value: Any) -> jax.Array:
        return at_once("set", x, indices, value)

    @recomputed
    def masked(indices: Any, x: Any, value: Any) -> jax.Array:
        is_written = plain(indices, lax.full(x.shape, False), lax.full(shape, True))
        return at_once("add", lax.select(is_written, lax.full_like(x, 0), x), indices, value)

    route, indices = at_once, _indices(op, positions, indexer)
    if op.rows:
        route, indices = row_by_row, (indices, _offsets(op.rows, positions, indices.shape[-1]))
    if op.masks:
        return with_tangent(plain, masked, fixed=1)(indices, x, value)
    if op.fence is None or op.update != "set":
        return fences.apart(op.fence, lambda x, v: route(op.update, x, indices, v), x, value)
    write, add = (functools.partial(route, update) for update in ("set", "add"))
    return fences.overwrite(op.fence, write, add, x, indices, value)


def inverse_gather(op: InverseGather, positions: Positions, x: Any, value: Any) -> jax.Array:
    writers, slots = Points(positions, op.points).table()

    def is_written(writers: Any) -> jax.Array:
        return lax.broadcast_in_dim(lax.ge(writers, positions.scalar(0)), op.shape, (op.axis,))

    if op.update != "set":
        return combine(op.update, None, is_written(writers), x, take(value, writers, op.axis))

    def gathered(writers: Any, _: Any, x: Any, value: Any) -> jax.Array:
        return lax.select(is_written(writers), take(value, writers, op.axis), x)

    # The transpose of that gather would be a scatter. That of this scatter is a gather.
    @recomputed
    def scattered(writers: Any, slots: Any, x: Any, value: Any) -> jax.Array:
        is_last = lax.eq(take(writers, slots), lax.iota(slots.dtype, len(slots)))
        is_last = lax.broadcast_in_dim(is_last, value.shape, (op.axis,))
        if op.is_mapped:  # only a mask of its own keeps the gathered lanes in their order
            is_last = fences.materialised("barrier", is_last)
        value = lax.select(is_last, value, lax.full_like(value, 0))
        cleared = lax.select(is_written(writers), lax.full_like(x, 0), x)
        if op.is_mapped:
            return put(cleared, slots, value, lax.scatter_add, op.axis)
        return _add_each(cleared, slots, value, op.axis)

    route = with_tangent(gathered, scattered, fixed=2) if op.has_tangent else gathered
    return route(writers, slots, x, value)


def _add_each(x: Any, slots: Any, value: Any, axis: int) -> jax.Array:
    """Add along `axis` by an index for each element. XLA lays whole columns out transposed."""
    others = tuple(a for a in range(x.ndim) if a != axis)
    numbers = lax.ScatterDimensionNumbers((), (axis,), (axis,), others, others)
    indices = lax.broadcast_in_dim(slots, (*value.shape, 1), (axis,))
    return lax.scatter_add(x, indices, value, numbers, mode="drop")


def _indices(op: Scatter, positions: Positions, indexer: Indexer) -> Any:
    frame = indexer.frame
    where = positions.holds(op.where, frame) if op.where else None

    def settled() -> Any:
        assert op.last is not None
        points = Points(positions.fresh(), op.last)
        shape = [n if a in op.last.axes else 1 for a, n in zip(*frame, strict=True)]
        is_last = lax.reshape(points.is_last(), shape)
        return indexer.indices(is_last if where is None else lax.bitwise_and(is_last, where))

    if op.last is None:
        return indexer.indices(where)
    if op.in_order:  # the program may yet be lowered for another platform than it was planned for
        return lax.platform_dependent(cpu=lambda: indexer.indices(where), default=settled)
    return settled()


def _offsets(rows: Rows, positions: Positions, numbers: int) -> jax.Array:
    """What each step adds to an index of so many numbers."""
    frame = Frame(rows.axes, rows.shape)
    offsets = known_indices(positions, [rows.offset], frame)
    if offsets is None:
        offsets = spread_to(positions.affine(rows.offset, frame), rows.shape)
    column = lax.reshape(offsets, (offsets.size, 1))
    return lax.pad(column, positions.scalar(0), [(0, 0, 0), (0, numbers - 1, 0)])
