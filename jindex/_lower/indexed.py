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
from jindex._lower.fences import Write
from jindex._lower.positions import Frame, Positions, spread_to
from jindex._lower.rows import in_blocks, in_steps, taken_in_blocks
from jindex._lower.tangents import recomputed, with_tangent
from jindex._plan.costs import Fence
from jindex._plan.ops import Duplicates, Gather, Indexed, Rows, Scatter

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
            op.at.sizes,
            unique_indices=op.unique,
            indices_are_sorted=op.sorted,
            mode="promise_in_bounds",
        )

    def by_blocks(indices: Any, x: Any) -> jax.Array:
        return taken_in_blocks(lambda x, some: at_once(some, x), x, indices, op.block, op.dtype)

    route = by_blocks if op.block else at_once
    indices = indexer.indices(fence=_fence(op, positions))
    return lax.reshape(route(indices, x), op.shape)


def scatter(op: Scatter, positions: Positions, x: Any, value: Any) -> jax.Array:
    indexer = Indexer(positions, op.at, x.shape)
    indices, route = _indices(op, positions, indexer), functools.partial(_at_once, op, indexer)
    if op.block:
        add = functools.partial(_put, op, indexer, op.update)
        return in_blocks(add, x, indices, lax.reshape(value, indexer.data_shape), op.block)
    if op.rows:
        indices = indices, _offsets(op.rows, positions, indices.shape[-1])
        route = functools.partial(_row_by_row, op, indexer, positions.costs.fence)
    if op.update != "set" or not (op.masks or op.fence):
        return route(op.update, x, indices, value)
    write, add = (functools.partial(route, update) for update in ("set", "add"))
    if op.fence:
        return fences.overwrite(op.fence, write, add, x, indices, value)
    return _masked_overwrite(write, add, x, indices, value)


def _fence(op: Indexed, positions: Positions) -> Fence:
    return positions.costs.fence if op.stores_index else None


def _at_once(
    op: Scatter, indexer: Indexer, update: str, x: Any, indices: Any, value: Any
) -> jax.Array:
    return _put(op, indexer, update, x, indices, lax.reshape(value, indexer.data_shape))


def _put(op: Scatter, indexer: Indexer, update: str, x: Any, indices: Any, value: Any) -> jax.Array:
    if x.dtype == np.bool_:  # XLA has no arithmetic on booleans
        update = {"add": "max", "multiply": "min"}.get(update, update)
    if value.dtype != x.dtype:
        value = lax.convert_element_type(value, x.dtype)
    return _SCATTERS[update](
        x,
        indices,
        value,
        indexer.scatter_numbers(),
        unique_indices=op.unique,
        indices_are_sorted=op.sorted and not op.block,
        mode="drop" if op.where or op.last or op.block else "promise_in_bounds",
    )


def _row_by_row(
    op: Scatter, indexer: Indexer, fence: Fence, update: str, x: Any, indices: Any, value: Any
) -> jax.Array:
    within_row, offsets = indices

    @recomputed
    def step(x: Any, offset: Any, row: Any) -> Any:
        moved = lax.add(within_row, lax.broadcast_to_rank(offset, within_row.ndim))
        return _at_once(op, indexer, update, x, moved, row)

    if value.size == math.prod(op.at.shape):  # every step writes the same
        return in_steps(functools.partial(step, row=value), x, offsets)
    # A loop's operand gets its layout by a copy. A flat one is computed in the right order.
    value = fences.barrier(fence, lax.reshape(value, (value.size,)))
    return in_steps(step, x, offsets, lax.reshape(value, (len(offsets), *op.at.shape)))


def _masked_overwrite(write: Write, add: Write, x: Any, indices: Any, value: Any) -> jax.Array:
    def plain(indices: Any, x: Any, value: Any) -> jax.Array:
        return write(x, indices, value)

    @recomputed
    def masked(indices: Any, x: Any, value: Any) -> jax.Array:
        is_written = write(lax.full(x.shape, False), indices, lax.full(value.shape, True))
        return add(lax.select(is_written, lax.full_like(x, 0), x), indices, value)

    return with_tangent(plain, masked, fixed=1)(indices, x, value)


def _indices(op: Scatter, positions: Positions, indexer: Indexer) -> Any:
    frame = indexer.frame
    where = positions.holds(op.where, frame) if op.where else None

    def is_last(duplicates: Duplicates) -> Any:
        shape = [n if a in duplicates.axes else 1 for a, n in zip(*frame, strict=True)]
        return lax.reshape(Points(positions.fresh(), duplicates).is_last(), shape)

    def settled() -> Any:
        tests = [*map(is_last, op.last), *([] if where is None else [where])]
        return indexer.indices(functools.reduce(lax.bitwise_and, tests), _fence(op, positions))

    if not op.last:
        return indexer.indices(where, _fence(op, positions))
    if op.in_order:  # the program may yet be lowered for another platform than it was planned for
        unsettled = functools.partial(indexer.indices, where, _fence(op, positions))
        return lax.platform_dependent(cpu=unsettled, default=settled)
    return settled()


def _offsets(rows: Rows, positions: Positions, numbers: int) -> jax.Array:
    """What each step adds to an index of so many numbers."""
    frame = Frame(rows.axes, rows.shape)
    offsets = known_indices(positions, [rows.offset], frame)
    if offsets is None:
        offsets = spread_to(positions.affine(rows.offset, frame), rows.shape)
    column = lax.reshape(offsets, (offsets.size, 1))
    return lax.pad(column, positions.scalar(0), [(0, 0, 0), (0, numbers - 1, 0)])
