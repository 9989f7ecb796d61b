"""Overwriting part of an array so that the gradient of a loop stays linear.

The transpose of an overwrite reads a window of the cotangent and then clears it. Left alone, XLA
fuses that read into its consumers, and copies the whole buffer to keep it valid. The tangent here
is "clear, fence, add", whose transpose finishes the read first.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

Write = Callable[[Any, Any, Any], jax.Array]  # (x, indices, value)


def overwrite(fence: str, put: Write, add: Write, x: Any, indices: Any, value: Any) -> jax.Array:
    @jax.custom_jvp
    def fenced_overwrite(x: Any, indices: Any, value: Any) -> jax.Array:
        return put(x, indices, value)

    @fenced_overwrite.defjvp
    def _(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        indices, (x_dot, _, value_dot) = primals[1], tangents
        cleared = put(x_dot, indices, lax.full_like(value_dot, 0))
        if fence == "barrier":
            cleared, value_dot = lax.optimization_barrier((cleared, value_dot))
            return fenced_overwrite(*primals), add(cleared, indices, value_dot)
        added = _behind_cond(
            indices, lambda rest, part: add(rest, indices, part), cleared, value_dot
        )
        return fenced_overwrite(*primals), added

    return fenced_overwrite(x, indices, value)


def materialise(integers: Any, array: jax.Array) -> jax.Array:
    """`array`, computed once. `integers` are any that XLA cannot know in advance."""
    return _behind_cond(integers, lambda same: same, array)


def _behind_cond(indices: Any, function: Callable[..., jax.Array], *arrays: Any) -> jax.Array:
    """`function(*arrays)`, in a branch that XLA cannot tell is the one taken."""

    def otherwise(*arrays: Any) -> jax.Array:
        return function(*arrays[:-1], lax.neg(arrays[-1]))

    is_taken = (jnp.ravel(jax.tree.leaves(indices)[0])[0] | 1) != 0
    result: jax.Array = lax.cond(is_taken, function, otherwise, *arrays)
    return result
