"""Points that name the same element: finding the last of them, and updating once for each."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jindex._lower.positions import Frame, Positions, spread_to
from jindex._lower.rows import put, take
from jindex._plan.ops import Axes, Duplicates


class Points:
    """The points of a write, flattened in C order."""

    def __init__(self, positions: Positions, duplicates: Duplicates) -> None:
        self.spec = duplicates
        frame = Frame(duplicates.axes, duplicates.shape)
        self.count = math.prod(duplicates.shape)
        self.scalar = positions.scalar
        self.order = lax.iota(positions.dtype, self.count)

        def flat(value: Any) -> jax.Array:
            return lax.reshape(spread_to(value, frame.shape), (self.count,))

        keys = [flat(positions.affine(key, frame)) for key in duplicates.keys]
        self.keys = keys or [lax.full_like(self.order, 0)]
        self.valid = flat(positions.holds(duplicates.where, frame)) if duplicates.where else None

    def _or_else(self, key: jax.Array, skipped: int) -> jax.Array:
        return (
            key if self.valid is None else lax.select(self.valid, key, lax.full_like(key, skipped))
        )

    def _distinguished(self) -> list[jax.Array]:
        """Keys in which a skipped point equals no point that is written."""
        return [self._or_else(self.keys[0], -1), *self.keys[1:]]

    def table(self) -> tuple[jax.Array, jax.Array]:
        """The last point at each position, or -1, and each point's position in that table."""
        slots = self.keys[0]
        for key, length in zip(self.keys[1:], self.spec.lengths[1:], strict=True):
            slots = lax.add(lax.mul(slots, self.scalar(length)), key)
        slots = self._or_else(slots, -1)
        empty = lax.full_like(self.order, -1, shape=(math.prod(self.spec.lengths),))
        return put(empty, slots, self.order, lax.scatter_max), slots

    def sort(self) -> tuple[jax.Array, jax.Array]:
        """The points with equal keys together and in order, and where each group begins."""
        *keys, order = lax.sort((*self._distinguished(), self.order), num_keys=len(self.keys))
        changes = functools.reduce(lax.bitwise_or, (key != jnp.roll(key, 1) for key in keys))
        return order, changes | (self.order == 0)

    def last(self) -> jax.Array:
        """For each point that is written, the last one that names the same element."""
        if self.spec.method == "table":
            return take(*self.table())
        if self.spec.method == "pairs":
            pairs = (
                lax.eq(lax.expand_dims(k, [0]), lax.expand_dims(k, [1]))
                for k in self._distinguished()
            )
            same = functools.reduce(lax.bitwise_and, pairs)
            later = lax.broadcast_in_dim(self.order, same.shape, (1,))
            return lax.reduce_max(lax.select(same, later, lax.full_like(later, 0)), (1,))
        order, begins = self.sort()
        ends = lax.cummin(jnp.where(jnp.roll(begins, -1), self.order, self.count), reverse=True)
        return put(order, order, take(order, ends))

    def is_last(self) -> jax.Array:
        return lax.eq(self.last(), self.order)

    def by_point(
        self, function: Callable[..., jax.Array], axes: Axes, *arrays: jax.Array
    ) -> jax.Array:
        """Call `function` on arrays whose point axes are made one leading axis, and undo that."""
        dimensions = [axes.index(axis) for axis in self.spec.axes]
        leading = range(len(dimensions))
        moved = [jnp.moveaxis(array, dimensions, leading) for array in arrays]
        rows = (self.count, *moved[0].shape[len(dimensions) :])
        result = function(*(lax.reshape(array, rows) for array in moved))
        return jnp.moveaxis(lax.reshape(result, moved[0].shape), leading, dimensions)

    def sums(self, rows: jax.Array) -> jax.Array:
        return put(lax.full_like(rows, 0), self._or_else(self.last(), -1), rows, lax.scatter_add)

    def fold(
        self, combine: Callable[..., jax.Array], old: jax.Array, *value: jax.Array
    ) -> jax.Array:
        """`combine(where, old, *value)` once per occurrence, as `ufunc.at` does."""

        def all_at_once(old: jax.Array, *value: jax.Array) -> jax.Array:
            where = (
                None if self.valid is None else lax.broadcast_in_dim(self.valid, old.shape, (0,))
            )
            return combine(where, old, *value)

        def one_by_one(old: jax.Array, *value: jax.Array) -> jax.Array:
            def step(carried: jax.Array, point: Any) -> tuple[jax.Array, jax.Array]:
                begins, (valid, fresh, operands) = point
                new = combine(valid, lax.select(begins, fresh, carried), *operands)
                return new, new

            order, begins = self.sort()
            points = jax.tree.map(lambda array: take(array, order), (self.valid, old, value))
            start = lax.index_in_dim(all_at_once(old, *value), 0, keepdims=False)
            _, results = lax.scan(step, lax.stop_gradient(start), (begins, points))
            return take(results, put(order, order, self.order))

        repeats = ~self.is_last() if self.valid is None else self.valid & ~self.is_last()
        has_repeats = jnp.any(repeats)
        if not isinstance(has_repeats, jax.core.Tracer):  # an eager cond would compile each time
            return (one_by_one if has_repeats else all_at_once)(old, *value)
        result: jax.Array = lax.cond(has_repeats, one_by_one, all_at_once, old, *value)
        return result
