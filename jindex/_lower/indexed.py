"""Gathers and scatters, at once or in a loop over rows."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from jindex._lower import fences
from jindex._lower.addresses import Indexer
from jindex._lower.duplicates import Points
from jindex._lower.positions import Frame, Positions, spread_to
from jindex._lower.rows import in_steps
from jindex._lower.tangents import with_tangent
from jindex._plan.ops import Gather, Rows, Scatter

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

        def step(x: Any, offset: Any, row: Any) -> jax.Array:
            moved = lax.add(within_row, lax.broadcast_to_rank(offset, within_row.ndim))
            return at_once(update, x, moved, row)

        return in_steps(step, x, offsets, lax.reshape(value, (len(offsets), *shape)))

    route, indices = at_once, _indices(op, positions, indexer)
    if op.rows:
        route, indices = row_by_row, (indices, _offsets(op.rows, positions, indices.shape[-1]))
    if op.fence is None:
        return route(op.update, x, indices, value)
    put, add = (functools.partial(route, update) for update in ("set", "add"))
    return fences.overwrite(op.fence, put, add, x, indices, value)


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
    offsets = spread_to(positions.affine(rows.offset, Frame(rows.axes, rows.shape)), rows.shape)
    column = lax.reshape(offsets, (offsets.size, 1))
    return lax.pad(column, positions.scalar(0), [(0, 0, 0), (0, numbers - 1, 0)])
