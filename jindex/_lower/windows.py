"""Reading or writing one window of an array."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jindex._lower import fences
from jindex._plan.costs import Fence


def take_window(x: Any, starts: Any, sizes: Any) -> jax.Array:
    return lax.dynamic_slice(x, starts, sizes, allow_negative_indices=False)


def put_window(x: Any, starts: Any, value: Any) -> jax.Array:
    return lax.dynamic_update_slice(x, value, starts, allow_negative_indices=False)


def add_to_window(update: str, x: Any, starts: Any, value: Any) -> jax.Array:
    axes = tuple(range(x.ndim))
    numbers = lax.ScatterDimensionNumbers(axes, (), axes)
    scatter = lax.scatter_add if update == "add" else lax.scatter_sub
    return scatter(x, jnp.stack(starts), value, numbers, unique_indices=True, mode="clip")


def overwrite_window(fence: Fence, x: Any, starts: Any, value: Any) -> jax.Array:
    if fence is None:
        return put_window(x, starts, value)
    add = functools.partial(add_to_window, "add")
    return fences.overwrite(fence, put_window, add, x, starts, value)
