"""Reads and writes along one axis, through a table of the point at each of its positions."""

from typing import Any

import jax
from jax import lax

from jindex._lower import fences
from jindex._lower.duplicates import Points
from jindex._lower.positions import Positions
from jindex._lower.rows import put, take
from jindex._lower.tangents import recomputed
from jindex._lower.updates import combine
from jindex._parse.entries import Shape
from jindex._plan.ops import InverseGather, InverseRead, InverseScatter


def inverse_gather(op: InverseGather, positions: Positions, x: Any, value: Any) -> jax.Array:
    writers, _ = Points(positions, op.points).table()
    is_written = _is_written(writers, op.shape, op.axis)
    return combine(op.update, None, is_written, x, take(value, writers, op.axis))


def inverse_scatter(op: InverseScatter, positions: Positions, x: Any, value: Any) -> jax.Array:
    @recomputed
    def scattered(x: Any, value: Any) -> jax.Array:
        writers, slots = Points(positions.fresh(), op.points).table()
        is_last = lax.eq(take(writers, slots), lax.iota(slots.dtype, len(slots)))
        is_last = lax.broadcast_in_dim(is_last, value.shape, (op.axis,))
        if op.is_mapped:  # only a mask of its own keeps the gathered lanes in their order
            is_last = fences.materialised("barrier", is_last)
        value = lax.select(is_last, value, lax.full_like(value, 0))
        cleared = lax.select(_is_written(writers, op.shape, op.axis), lax.full_like(x, 0), x)
        if op.is_mapped:
            return put(cleared, slots, value, lax.scatter_add, op.axis)
        return _add_each(cleared, slots, value, op.axis)

    return scattered(x, value)


def inverse_read(op: InverseRead, positions: Positions, x: Any) -> jax.Array:
    @recomputed
    def scattered(x: Any) -> jax.Array:
        readers, _ = Points(positions.fresh(), op.points).table()
        return put(lax.full_like(x, 0, shape=op.shape), readers, x, lax.scatter_add, op.axis)

    return scattered(x)


def _is_written(writers: Any, shape: Shape, axis: int) -> jax.Array:
    return lax.broadcast_in_dim(lax.ge(writers, lax.full_like(writers, 0)), shape, (axis,))


def _add_each(x: Any, slots: Any, value: Any, axis: int) -> jax.Array:
    """Add along `axis` by an index for each element. XLA lays whole columns out transposed."""
    others = tuple(a for a in range(x.ndim) if a != axis)
    numbers = lax.ScatterDimensionNumbers((), (axis,), (axis,), others, others)
    indices = lax.broadcast_in_dim(slots, (*value.shape, 1), (axis,))
    return lax.scatter_add(x, indices, value, numbers, mode="drop")
