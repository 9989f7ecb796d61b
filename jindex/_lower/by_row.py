"""Sums into columns, and reads that transpose to them, in a loop over rows."""

import math
from typing import Any

import jax
from jax import lax

from jindex._lower.duplicates import Points
from jindex._lower.positions import Positions
from jindex._lower.rows import in_steps
from jindex._lower.windows import put_window, take_window
from jindex._plan.ops import ByRow, ReadByRow, SumByRow


def sum_by_row(op: SumByRow, positions: Positions, x: Any, value: Any) -> jax.Array:
    indices, numbers = _indices(op, positions), lax.ScatterDimensionNumbers(*_numbers(x))
    scatter = lax.scatter_add if op.update == "add" else lax.scatter_sub

    def step(x: jax.Array, number: Any, terms: jax.Array) -> jax.Array:
        starts = [number, *[positions.scalar(0)] * (x.ndim - 1)]
        row = lax.squeeze(take_window(x, starts, (1, *x.shape[1:])), [0])
        row, terms = (lax.convert_element_type(array, op.accumulator) for array in (row, terms))
        row = lax.convert_element_type(scatter(row, indices, terms, numbers, mode="drop"), x.dtype)
        return put_window(x, starts, lax.expand_dims(row, [0]))

    return in_steps(step, x, lax.iota(positions.dtype, len(x)), value)


def read_by_row(op: ReadByRow, positions: Positions, x: Any) -> jax.Array:
    indices, numbers = _indices(op, positions), lax.GatherDimensionNumbers(*_numbers(x))

    def step(_: None, row: jax.Array) -> tuple[None, jax.Array]:
        row = lax.convert_element_type(row, op.accumulator)
        taken = lax.gather(row, indices, numbers, (1, *row.shape[1:]), mode="promise_in_bounds")
        return None, lax.convert_element_type(taken, x.dtype)

    # Backwards, so that the transpose goes forwards through memory.
    return lax.scan(step, None, x, reverse=True)[1]


def _indices(op: ByRow, positions: Positions) -> jax.Array:
    """Finished outside the loop, or a gradient would store them for each step."""
    slots = Points(positions, op.points).slots()
    shape = op.joined, len(slots)
    slots = lax.broadcast_in_dim(slots, shape, (1,))
    length = positions.scalar(math.prod(op.points.lengths))
    moved = slots + lax.broadcasted_iota(slots.dtype, shape, 0) * length
    return lax.reshape(lax.select(slots < 0, slots, moved), (moved.size, 1))


def _numbers(x: Any) -> tuple[tuple[int, ...], ...]:
    return tuple(range(1, x.ndim - 1)), (0,), (0,)
