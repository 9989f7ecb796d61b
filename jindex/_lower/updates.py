"""The elementwise part of an update, kept away from elements that are not selected."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jindex._lower.positions import spread_to
from jindex._parse.tracers import is_eager
from jindex._parse.values import check_result


def _power(base: jax.Array, exponent: jax.Array) -> jax.Array:
    if not jnp.issubdtype(base.dtype, jnp.integer):
        return lax.pow(base, exponent)
    # jnp.power looks at only six bits of an integer exponent.
    result = lax.full_like(base, 1)
    for bit in range(8 * base.dtype.itemsize):
        result = jnp.where((exponent >> bit) & 1 != 0, result * base, result)
        base = base * base
    return result


# Those after "max" are reached through a Tensor's augmented assignments.
_FUNCTIONS: dict[str, Callable[..., jax.Array]] = {
    "set": lambda old, new: new,
    "add": jnp.add,
    "subtract": lax.sub,
    "multiply": jnp.multiply,
    "divide": lax.div,
    "power": _power,
    "min": lax.min,
    "max": lax.max,
    "floor_divide": jnp.floor_divide,
    "remainder": jnp.remainder,
    "bitwise_and": lax.bitwise_and,
    "bitwise_or": lax.bitwise_or,
    "bitwise_xor": lax.bitwise_xor,
    "left_shift": jnp.left_shift,
    "right_shift": jnp.right_shift,
}
# Their derivatives are finite everywhere, so a zero cotangent stays zero.
_HARMLESS = frozenset({"set", "add", "subtract", "min", "max"})


def combine(update: str, function: Any, where: Any, old: jax.Array, *value: jax.Array) -> jax.Array:
    """`old`, updated where `where` holds. None means everywhere. `function` serves "apply"."""
    if update == "apply":
        step = functools.partial(_applied, function)
    else:
        step = functools.partial(_computed, _FUNCTIONS[update])
    if where is None:
        return step(old, *value)
    where = spread_to(where, old.shape)
    if update in _HARMLESS or is_eager() or not jnp.issubdtype(old.dtype, jnp.inexact):
        new = step(old, *value)
    elif update == "apply" and _closes_over_tracers(step, old):
        new = _on_selected_values(step, where, old)
    else:
        # The selects stop any NaN that the other elements would send back.
        new = step(*(lax.select(where, a, lax.full_like(a, 1)) for a in (old, *value)))
    return lax.select(where, new, old)


def _computed(function: Callable[..., jax.Array], old: jax.Array, value: jax.Array) -> jax.Array:
    result = function(lax.convert_element_type(old, value.dtype), value)
    return lax.convert_element_type(result, old.dtype)


def _applied(function: Any, old: jax.Array) -> jax.Array:
    # The order of the elements depends on the plan. Two more axes keep an array that the function
    # closes over from lining up with them by chance.
    padded = _padded(old)
    result = jnp.asarray(function(padded))
    if result.shape not in (padded.shape, ()):
        raise ValueError(
            f"jindex: apply needs an elementwise function, but it turned shape {padded.shape} into "
            f"{result.shape}. For anything else, get the elements and set the result."
        )
    check_result(result, old.dtype)
    if result.dtype != old.dtype or result.weak_type:
        result = lax.convert_element_type(result, old.dtype)
    return _unpadded(result) if result.shape else spread_to(result, old.shape)


# Outside jit, a jitted function is the quickest way to run an operation.
_padded = jax.jit(lambda array: lax.reshape(array, (*array.shape, 1, 1)))
_unpadded = jax.jit(lambda array: lax.reshape(array, array.shape[:-2]))


def _closes_over_tracers(step: Callable[[jax.Array], jax.Array], old: jax.Array) -> bool:
    return any(isinstance(c, jax.core.Tracer) for c in jax.make_jaxpr(step)(old).consts)


def _on_selected_values(step: Any, where: jax.Array, old: jax.Array) -> jax.Array:
    """No select guards what the function closes over, so it must see only selected values."""
    first = lax.argmax(lax.reshape(where, (where.size,)), 0, np.int32)
    stand_in = lax.dynamic_index_in_dim(lax.reshape(old, (old.size,)), first, keepdims=False)
    safe = lax.select(where, old, spread_to(lax.stop_gradient(stand_in), old.shape))
    unused = lax.full_like(jax.eval_shape(step, safe), 0)  # in shard_map, not the type of `old`
    new: jax.Array = lax.cond(jnp.any(where), step, lambda _: unused, safe)
    return new
