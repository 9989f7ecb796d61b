"""Writing one window of an array, or one for each point in turn."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jindex._lower import fences
from jindex._lower.positions import Frame, Positions, spread_to
from jindex._lower.rows import in_steps
from jindex._plan.ops import Walk


def put_window(x: Any, starts: Any, value: Any) -> jax.Array:
    return lax.dynamic_update_slice(x, value, starts, allow_negative_indices=False)


def add_to_window(x: Any, starts: Any, value: Any) -> jax.Array:
    axes = tuple(range(x.ndim))
    numbers = lax.ScatterDimensionNumbers(axes, (), axes)
    return lax.scatter_add(x, jnp.stack(starts), value, numbers, unique_indices=True, mode="clip")


def overwrite_window(fence: str | None, x: Any, starts: Any, value: Any) -> jax.Array:
    if fence is None:
        return put_window(x, starts, value)
    return fences.overwrite(fence, put_window, add_to_window, x, starts, value)


def walk(
    op: Walk, positions: Positions, combine: Callable[..., jax.Array], x: Any, *value: Any
) -> jax.Array:
    """`combine(where, old, *value)` on each point's window of x, in order and in place."""
    frame, sizes = Frame(op.at.points, op.at.points_shape), op.at.sizes
    window = tuple(n for n, axis in zip(sizes, op.at.windows, strict=True) if axis is not None)
    count = math.prod(frame.shape)

    def listed(array: Any) -> jax.Array:
        return lax.reshape(spread_to(array, frame.shape), (count,))

    fixed = [None if start.axes else positions.affine(start) for start in op.at.starts]
    moving = [listed(positions.affine(s, frame)) if s.axes else None for s in op.at.starts]
    valid = listed(positions.holds(op.where, frame)) if op.where else None

    def step(x: Any, moving: Any, valid: Any, *value: Any) -> jax.Array:
        starts: Any = [a if b is None else b for a, b in zip(fixed, moving, strict=True)]
        old = lax.reshape(lax.dynamic_slice(x, starts, sizes, allow_negative_indices=False), window)
        if op.fence == "cond":  # as for any window that a loop reads
            old = fences.materialised(op.fence, old)
        # Fused with the write, the update could not be vectorised.
        new = fences.apart(op.update_fence, functools.partial(combine, valid), old, *value)
        return overwrite_window(op.fence, x, starts, lax.reshape(new, sizes))

    if value and value[0].shape == window:  # every point gets the same
        return in_steps(lambda x, *point: step(x, *point, *value), x, moving, valid, length=count)
    rows = (lax.reshape(array, (count, *window)) for array in value)
    return in_steps(step, x, moving, valid, *rows, length=count)
