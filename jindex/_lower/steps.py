"""Spreading a value out over every step of a window."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jindex._lower.fences import apart, materialised
from jindex._lower.updates import combine
from jindex._parse.entries import DType
from jindex._plan.geometry import folded_shape
from jindex._plan.ops import Interleave

Widths = list[tuple[int, int, int]]


def interleave(op: Interleave, position_dtype: DType, window: Any, value: Any) -> jax.Array:
    def merged(spread: Callable[[Interleave, Any], Any], window: Any, value: Any) -> jax.Array:
        is_written, value = _is_written(op, position_dtype), spread(op, value)
        if op.update == "set":
            return lax.select(is_written, value, window)
        return combine(op.update, None, is_written, window, value)

    if op.fence == "barrier" and max(op.steps) == 1:  # each element of the value is used once
        return materialised(op.fence, merged(_repeated, window, value))
    # Repeating vectorises best, but its transpose is a sum, where that of padding is a slice.
    by_repeating, by_padding = (
        functools.partial(apart, op.fence, functools.partial(merged, spread))
        for spread in (_repeated, _dilated)
    )
    if not op.has_tangent:
        return by_repeating(window, value)
    interleaved = jax.custom_jvp(lambda window, value: by_repeating(window, value))
    interleaved.defjvp(lambda primals, tangents: (interleaved(*primals), by_padding(*tangents)))
    return interleaved(window, value)


def _is_written(op: Interleave, position_dtype: DType) -> Any:
    unsigned = np.dtype(f"u{position_dtype.itemsize}").type
    tests = []
    for axis, (start, length, step) in enumerate(zip(op.starts, op.lengths, op.steps, strict=True)):
        if length != op.shape[axis]:
            past = lax.sub(lax.broadcasted_iota(unsigned, op.shape, axis), unsigned(start))
            tests.append(lax.lt(past, unsigned(length * step)))
        if step > 1:
            tests.append(lax.eq(lax.rem(past, unsigned(step)), unsigned(0)))
    return functools.reduce(lax.bitwise_and, tests)


def _repeated(op: Interleave, value: Any) -> Any:
    if not value.ndim:
        return lax.broadcast(value, op.shape)
    rows = [axis + sum(step > 1 for step in op.steps[:axis]) for axis in range(value.ndim)]
    tiles = lax.broadcast_in_dim(value, folded_shape(value.shape, op.steps, op.steps), rows)
    spans = [length * step for length, step in zip(value.shape, op.steps, strict=True)]
    triples = zip(op.starts, spans, op.shape, strict=True)
    return padded(lax.reshape(tiles, spans), [(s, whole - s - n, 0) for s, n, whole in triples])


def _dilated(op: Interleave, value: Any) -> Any:
    axes = zip(op.starts, value.shape, op.steps, op.shape, strict=True)
    return padded(
        value, [(s, whole - s - (n - 1) * step - 1, step - 1) for s, n, step, whole in axes]
    )


def padded(x: Any, widths: Widths) -> Any:
    def pad(x: Any) -> Any:
        return lax.pad(x, np.zeros((), x.dtype), widths + [(0, 0, 0)] * (x.ndim - len(widths)))

    return also_on_keys(pad, x)


def also_on_keys(move: Callable[[Any], Any], x: Any) -> Any:
    """For the primitives that do not take PRNG keys."""
    if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(move(jax.random.key_data(x)), impl=jax.random.key_impl(x))
    return move(x)
