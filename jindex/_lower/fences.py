"""Fences, which keep XLA from fusing across a point where fusion would redo or copy work."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

Write = Callable[[Any, Any, Any], jax.Array]  # (x, indices, value)


def apart(fence: str | None, function: Callable[..., jax.Array], *arrays: Any) -> jax.Array:
    """`function(*arrays)`, fused neither with what makes the arrays nor with what follows."""
    result: jax.Array
    if fence is None:
        result = function(*arrays)
    elif fence == "barrier":
        result = lax.optimization_barrier(function(*lax.optimization_barrier(arrays)))
    else:

        def never(*arrays: Any) -> jax.Array:
            return function(*arrays[:-1], lax.full_like(arrays[-1], 0))

        result = lax.cond(lax.optimization_barrier(np.True_), function, never, *arrays)
    return result


def materialised(fence: str | None, array: jax.Array) -> jax.Array:
    return apart(fence, lambda same: same, array)


def overwrite(fence: str, put: Write, add: Write, x: Any, indices: Any, value: Any) -> jax.Array:
    """`put(x, indices, value)`, with a gradient that stays linear in a loop.

    The transpose of an overwrite reads a window of the cotangent and then clears it. Left alone,
    XLA fuses that read into its consumers, and copies the whole buffer to keep it valid. The
    tangent here is "clear, fence, add", whose transpose finishes the read first.
    """

    @jax.custom_jvp
    def fenced_overwrite(x: Any, indices: Any, value: Any) -> jax.Array:
        return put(x, indices, value)

    @fenced_overwrite.defjvp
    def _(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        indices, (x_dot, _, value_dot) = primals[1], tangents
        cleared = put(x_dot, indices, lax.full_like(value_dot, 0))
        added = apart(fence, lambda rest, part: add(rest, indices, part), cleared, value_dot)
        return fenced_overwrite(*primals), added

    return fenced_overwrite(x, indices, value)
