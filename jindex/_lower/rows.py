"""Gathers and scatters along one axis, for the arrays that lowering makes for itself."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from jindex._parse.entries import DType


def put(
    table: jax.Array,
    slots: jax.Array,
    values: jax.Array,
    scatter: Callable[..., jax.Array] = lax.scatter,
    axis: int = 0,
) -> jax.Array:
    """`table[slots] = values` along `axis`. Slots that are out of range are skipped."""
    others = tuple(a for a in range(table.ndim) if a != axis)
    numbers = lax.ScatterDimensionNumbers(others, (axis,), (axis,))
    return scatter(table, lax.expand_dims(slots, [1]), values, numbers, mode="drop")


def in_steps(write: Callable[..., jax.Array], table: jax.Array, *rows: Any) -> jax.Array:
    """`table = write(table, *row)` for each row in turn."""
    return lax.scan(lambda table, row: (write(table, *row), None), table, rows)[0]


def in_blocks(
    add: Callable[..., jax.Array], table: jax.Array, slots: Any, rows: Any, size: int
) -> jax.Array:
    """`add(table, slots, rows)` for `size` rows at a time, or all for 0. Slot -1 is skipped."""
    if not size:
        return add(table, slots, rows)

    def step(table: jax.Array, first: Any) -> jax.Array:
        start = lax.min(first, lax.full_like(first, len(rows) - size))
        some, block = (
            lax.dynamic_slice_in_dim(array, start, size, allow_negative_indices=False)
            for array in (slots, rows)
        )
        if len(rows) % size:  # the last block overlaps the one before
            is_new = lax.broadcasted_iota(start.dtype, some.shape, 0) >= first - start
            some = lax.select(is_new, some, lax.full_like(some, -1))
        return add(table, some, block)

    return in_steps(step, table, size * lax.iota(slots.dtype, -(-len(rows) // size)))


def taken_in_blocks(
    get: Callable[..., jax.Array], table: jax.Array, slots: Any, size: int, dtype: DType
) -> jax.Array:
    """`get(table, slots)` in `dtype`. The transpose widens `size` rows at a time, or all for 0."""
    if not size:
        return lax.convert_element_type(get(table, slots), dtype)

    def step(table: jax.Array, some: Any) -> tuple[jax.Array, jax.Array]:
        # As a carry, the table's gradient is summed in place.
        return lax.optimization_barrier(table), taken_in_blocks(get, table, some, 0, dtype)

    blocks = lax.reshape(slots, (len(slots) // size, size, *slots.shape[1:]))
    return lax.collapse(lax.scan(step, table, blocks, reverse=True)[1], 0, 2)


def take(table: jax.Array, slots: jax.Array, axis: int = 0) -> jax.Array:
    """`table` at 1-D `slots` along `axis`. Slots that are out of range give arbitrary values."""
    others = tuple(a for a in range(table.ndim) if a != axis)
    numbers = lax.GatherDimensionNumbers(others, (axis,), (axis,))
    sizes = (*table.shape[:axis], 1, *table.shape[axis + 1 :])
    return lax.gather(table, lax.expand_dims(slots, [1]), numbers, sizes, mode="promise_in_bounds")
