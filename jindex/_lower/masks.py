"""Prefix sums over a flat mask."""

from typing import Any

import jax
import numpy as np
from jax import lax

from jindex._parse.entries import DType

_WORD = 32


def count(mask: jax.Array, dtype: DType) -> jax.Array:
    return lax.reduce_sum(lax.convert_element_type(mask, dtype), (0,))


def ranks(mask: jax.Array, dtype: DType) -> jax.Array:
    """How many Trues come before each element.

    Within a packed word that is one population count, so the serial sum is 32 times shorter.
    """
    (size,) = mask.shape
    words = (size + _WORD - 1) // _WORD
    grid = (words, _WORD)
    padded = lax.pad(mask, np.False_, [(0, words * _WORD - size, 0)])
    place = lax.broadcasted_iota(np.uint32, grid, 1)
    bits = lax.shift_left(lax.convert_element_type(lax.reshape(padded, grid), np.uint32), place)
    packed = lax.reduce_sum(bits, (1,))
    counts = lax.convert_element_type(lax.population_count(packed), dtype)
    before_word = lax.sub(lax.cumsum(counts), counts)
    lower_bits = lax.sub(lax.shift_left(np.uint32(1), place), np.uint32(1))
    before_bit = lax.population_count(lax.bitwise_and(lax.expand_dims(packed, [1]), lower_bits))
    total = lax.add(lax.expand_dims(before_word, [1]), lax.convert_element_type(before_bit, dtype))
    return lax.slice(lax.reshape(total, (words * _WORD,)), (0,), (size,))


def trues(mask: jax.Array, rank: jax.Array, size: Any) -> jax.Array:
    """The positions of the first `size` Trues, followed by zeros."""
    slots = lax.select(mask, rank, lax.full_like(rank, -1))
    return put(lax.full_like(rank, 0, shape=(size,)), slots, lax.iota(rank.dtype, mask.shape[0]))


def put(
    table: jax.Array, slots: jax.Array, values: jax.Array, scatter: Any = lax.scatter
) -> jax.Array:
    """`table[slots] = values` along the first axis. Slots that are out of range are skipped."""
    numbers = lax.ScatterDimensionNumbers(tuple(range(1, table.ndim)), (0,), (0,))
    result: jax.Array = scatter(table, lax.expand_dims(slots, [1]), values, numbers, mode="drop")
    return result


def take(table: jax.Array, slots: jax.Array, axis: int = 0) -> jax.Array:
    """`table` at 1-D `slots` along `axis`. Slots that are out of range give arbitrary values."""
    others = tuple(a for a in range(table.ndim) if a != axis)
    numbers = lax.GatherDimensionNumbers(others, (axis,), (axis,))
    sizes = (*table.shape[:axis], 1, *table.shape[axis + 1 :])
    return lax.gather(table, lax.expand_dims(slots, [1]), numbers, sizes, mode="promise_in_bounds")
