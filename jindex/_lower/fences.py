"""Fences, which keep XLA from fusing across a point where fusion would redo or copy work."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jindex._lower.tangents import with_tangent
from jindex._parse.tracers import STORED
from jindex._plan.costs import Fence

Write = Callable[[Any, Any, Any], jax.Array]  # (x, indices, value)


def apart(fence: Fence, function: Callable[..., jax.Array], *arrays: Any) -> jax.Array:
    """`function(*arrays)`, fused neither with what makes the arrays nor with what follows."""
    result: jax.Array
    if fence is None:
        result = function(*arrays)
    elif fence == "barrier":
        result = lax.optimization_barrier(function(*lax.optimization_barrier(arrays)))
    else:

        def never(*arrays: Any) -> jax.Array:
            return function(*arrays[:-1], lax.full_like(arrays[-1], 0))

        result = lax.cond(_hidden_true(), function, never, *arrays)
    return result


def materialised(fence: Fence, array: jax.Array) -> jax.Array:
    stored: jax.Array = _stored_p.bind(array) if fence == "cond" else apart(fence, _same, array)
    return stored


def stored_if_batched(array: Any) -> Any:
    """Nothing, until a `vmap` makes it a cond."""
    return _stored_p.bind(array, is_idle=True)


def _same(array: Any, **_: Any) -> Any:
    return array


def _through_cond(array: Any, is_idle: bool = False) -> Any:
    """XLA drops the barrier too late to merge the branches. Being alike, they need no copy."""
    return array if is_idle else lax.cond(_hidden_true(), _same, lax.optimization_barrier, array)


def _hidden_true() -> Any:
    return lax.optimization_barrier(np.True_)


def barrier(fence: Fence, array: jax.Array) -> jax.Array:
    """A fence that is worth having only where it is free."""
    return materialised(fence, array) if fence == "barrier" else array


def overwrite(fence: Fence, put: Write, add: Write, x: Any, indices: Any, value: Any) -> jax.Array:
    """`put(x, indices, value)`, with a gradient that stays linear in a loop.

    The transpose of an overwrite reads a window of the cotangent and then clears it. Left alone,
    XLA fuses that read into its consumers, and copies the whole buffer to keep it valid. The
    tangent here is "clear, fence, add", whose transpose finishes the read first.
    """

    def clear_and_add(indices: Any, x: Any, value: Any) -> jax.Array:
        cleared = put(x, indices, lax.full_like(value, 0))
        return apart(fence, lambda rest, part: add(rest, indices, part), cleared, value)

    def plain(indices: Any, x: Any, value: Any) -> jax.Array:
        return put(x, indices, value)

    return with_tangent(plain, clear_and_add, fixed=1)(indices, x, value)


# The cond is made only at lowering. `jax.linearize` would evaluate its condition, and XLA drop it.
_stored_p = Primitive(STORED)
_stored_p.def_impl(_same)
_stored_p.def_abstract_eval(_same)
batching.primitive_batchers[_stored_p] = lambda arrays, axes, **_: (_stored_p.bind(*arrays), *axes)
ad.deflinear(_stored_p, lambda cotangent, **params: [_stored_p.bind(cotangent, **params)])
mlir.register_lowering(_stored_p, mlir.lower_fun(_through_cond, multiple_results=False))
