"""Linear functions whose tangent takes another route, because that one transposes better."""

from collections.abc import Callable
from typing import Any

import jax

Linear = Callable[..., jax.Array]


def with_tangent(function: Linear, tangent: Linear, fixed: int = 0) -> Linear:
    """Both compute the same, and are linear in all but their first `fixed` arguments."""
    routed = jax.custom_jvp(lambda *arguments: function(*arguments))

    @routed.defjvp
    def _(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        return routed(*primals), tangent(*primals[:fixed], *tangents[fixed:])

    return routed


def recomputed(function: Linear) -> Linear:
    """A loop's gradient would otherwise store the masks and indices that this makes, every step."""
    return jax.checkpoint(function, prevent_cse=False)
