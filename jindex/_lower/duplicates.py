"""Points that name the same element: finding the last of them, and updating once for each."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jindex._lower.positions import Frame, Positions, spread_to
from jindex._lower.rows import in_blocks, put, take
from jindex._parse.entries import DType
from jindex._plan.ops import Axes, Duplicates, Fold

Combine = Callable[..., jax.Array]


class Points:
    """The points of a write, flattened in C order."""

    def __init__(self, positions: Positions, duplicates: Duplicates) -> None:
        self.spec = duplicates
        frame = Frame(duplicates.axes, duplicates.shape)
        self.count = math.prod(duplicates.shape)
        self.scalar, self.in_order = positions.scalar, positions.costs.in_order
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

    def slots(self) -> jax.Array:
        """Each point's position along the indexed axes, merged, or -1."""
        slots = self.keys[0]
        for key, length in zip(self.keys[1:], self.spec.lengths[1:], strict=True):
            slots = lax.add(lax.mul(slots, self.scalar(length)), key)
        return self._or_else(slots, -1)

    def table(self) -> tuple[jax.Array, jax.Array]:
        """The last point at each position, or -1, and each point's position in that table."""
        slots = self.slots()
        empty = lax.full_like(self.order, -1, shape=(math.prod(self.spec.lengths),))
        greatest = functools.partial(put, scatter=lax.scatter_max)
        if not self.in_order:
            return greatest(empty, slots, self.order), slots
        # A plain store need not wait for the entry to be read.
        return lax.platform_dependent(empty, slots, self.order, cpu=put, default=greatest), slots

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

    def sums(self, rows: jax.Array, dtype: DType, block: int = 0) -> jax.Array:
        """Each group's sum, at the last of its points."""
        slots = self._or_else(self.last(), -1)
        return in_blocks(_add_rows, lax.full_like(rows, 0, dtype), slots, rows, block)

    def compact_sums(self, rows: jax.Array, dtype: DType, block: int) -> jax.Array:
        """The same, with a wide sum only for each group of several."""
        last, nowhere = self.last(), lax.full_like(self.order, -1)
        joins = self._or_else(lax.select(last == self.order, nowhere, last), -1)
        is_joined = put(lax.full_like(joins, 0), joins, lax.full_like(joins, 1))
        own = lax.cumsum(is_joined) * is_joined  # the sum at 0 stays empty
        slots = lax.select(joins >= 0, take(own, joins), nowhere)
        zeros = lax.full_like(rows, 0, dtype, (self.count // 2 + 1, *rows.shape[1:]))
        sums = in_blocks(_add_rows, zeros, slots, rows, block)
        return lax.add(lax.convert_element_type(rows, dtype), take(sums, own))

    def repeats(self) -> jax.Array:
        counts = self.sums(lax.full_like(self.order, 1), self.order.dtype)
        return self._or_else(take(counts, self.last()), 0)

    def one_by_one(self, combine: Combine, old: jax.Array, *value: jax.Array) -> jax.Array:
        """Walk through the points in groups, carrying each element's latest value."""

        def step(carried: jax.Array, point: Any) -> tuple[jax.Array, jax.Array]:
            begins, (valid, fresh, operands) = point
            new = combine(valid, lax.select(begins, fresh, carried), *operands)
            return new, new

        order, begins = self.sort()
        points = begins, jax.tree.map(lambda array: take(array, order), (self.valid, old, value))
        # The first step is taken twice, to give the carry its type.
        first = jax.tree.map(lambda array: lax.index_in_dim(array, 0, keepdims=False), points)
        start, _ = step(first[1][1], first)
        _, results = lax.scan(step, lax.stop_gradient(start), points)
        return take(results, put(order, order, self.order))


def _add_rows(sums: jax.Array, slots: jax.Array, rows: jax.Array) -> jax.Array:
    scatter = lax.scatter_max if sums.dtype == np.bool_ else lax.scatter_add
    return put(sums, slots, lax.convert_element_type(rows, sums.dtype), scatter)


def fold(
    op: Fold, positions: Positions, combine: Combine, repeats: Any, old: Any, *value: Any
) -> jax.Array:
    """`combine(where, old, *value)` once per occurrence, as `ufunc.at` does."""

    def all_at_once(old: jax.Array, *value: jax.Array) -> jax.Array:
        return combine(repeats > 0 if op.duplicates.where else None, old, *value)

    def one_by_one(*arrays: jax.Array) -> jax.Array:
        points = Points(positions.fresh(), op.duplicates)
        return points.by_point(functools.partial(points.one_by_one, combine), op.axes, *arrays)

    if isinstance(repeats, jax.core.Tracer):
        result: jax.Array = lax.cond(jnp.max(repeats) > 1, one_by_one, all_at_once, old, *value)
        return result
    # Outside jit a cond or scan would be compiled on each call. A few rounds are quicker.
    rounds = int(np.asarray(repeats).max())
    if rounds > (1 if value else positions.costs.eager_rounds):
        return one_by_one(old, *value)
    result = all_at_once(old, *value)
    for done in range(1, rounds):
        result = combine(repeats > done, result)
    return result
