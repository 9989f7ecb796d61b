"""Updating one window of an array for each point in turn, in a loop for each axis of points."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from jindex._lower import fences
from jindex._lower.positions import Frame, Positions, spread_to
from jindex._lower.windows import add_to_window, overwrite_window, take_window
from jindex._parse.entries import Shape
from jindex._plan.ops import SUMS, Walk


def walk(
    op: Walk, positions: Positions, combine: Callable[..., jax.Array], x: Any, *value: Any
) -> jax.Array:
    """`combine(where, old, *value)` on each point's window of x, in order and in place."""
    frame, sizes = Frame(op.at.points, op.at.points_shape), op.at.sizes
    window = tuple(n for n, axis in zip(sizes, op.at.windows, strict=True) if axis is not None)

    def step(x: Any, counters: list[Any], looked_up: Any, valid: Any, *value: Any) -> jax.Array:
        starts = [
            sum((counters[frame.axes.index(a)] * k for a, k in start.strides.items()), rest)
            for start, rest in zip(op.at.starts, looked_up, strict=True)
        ]
        if op.update == "set" and valid is None:
            return overwrite_window(op.fence, x, starts, lax.reshape(value[0], sizes))
        # As a read and a write, a sum makes the step too large for older XLA to compile whole.
        if op.update in SUMS and valid is None and value[0].dtype == x.dtype != np.bool_:
            return add_to_window(op.update, x, starts, lax.reshape(value[0], sizes))
        old = lax.reshape(take_window(x, starts, sizes), window)
        if op.fence == "cond":  # as for any window that a loop reads
            old = fences.materialised(op.fence, old)
        # Fused with the write, the update could not be vectorised.
        new = fences.apart(op.update_fence, functools.partial(combine, valid), old, *value)
        return overwrite_window(op.fence, x, starts, lax.reshape(new, sizes))

    def loop(x: Any, counters: list[Any], arrays: Any) -> Any:
        if len(counters) == len(loops):
            return step(x, counters, *arrays)
        length, is_innermost = loops[len(counters)], len(counters) == len(loops) - 1
        rows = jax.tree.map(lambda a: a if np.shape(a)[:1] == (length,) else None, arrays)

        def body(carry: Any, row: Any) -> Any:
            x, counter = carry
            current = jax.tree.map(lambda a, r: _only_row(a) if r is None else r, arrays, row)
            return (loop(x, [*counters, counter], current), counter + 1), None

        unroll = op.unroll if is_innermost else 1
        return lax.scan(body, (x, positions.scalar(0)), rows, length, unroll=unroll)[0][0]

    # What a start takes from the counters needs no array.
    looked_up = [positions.affine(start.without_strides, frame) for start in op.at.starts]
    valid = positions.holds(op.where, frame) if op.where else None
    arrays, loops = (looked_up, valid, *value), frame.shape
    if len(loops) > 1 and not any(s.strides for s in op.at.starts):  # one loop will do
        arrays, loops = jax.tree.map(functools.partial(_listed, loops), arrays), (math.prod(loops),)
    written: jax.Array = loop(x, [], arrays)
    return written


def _listed(points: Shape, array: Any) -> Any:
    if not np.ndim(array):
        return array
    own, window = array.shape[: len(points)], array.shape[len(points) :]
    points = own if math.prod(own) == 1 else points
    return lax.reshape(spread_to(array, points + window), (math.prod(points), *window))


def _only_row(array: Any) -> Any:
    return lax.squeeze(array, (0,)) if np.ndim(array) else array
