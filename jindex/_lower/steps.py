"""Spreading a value out over every step of a window."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jindex._lower.fences import apart, barrier
from jindex._lower.tangents import Linear, recomputed, with_tangent
from jindex._lower.updates import combine
from jindex._parse.entries import DType, Shape
from jindex._plan.costs import Fence
from jindex._plan.ops import Interleave

Widths = list[tuple[int, int, int]]


class Grid(NamedTuple):
    """Every step of a window in an array of `shape`."""

    shape: Shape
    starts: tuple[int, ...]
    lengths: Shape
    steps: tuple[int, ...]

    def aligned(self) -> "Grid":
        """A repeat from these starts reaches the same places, and needs less padding."""
        pairs = zip(self.starts, self.steps, strict=True)
        return self._replace(starts=tuple(start - start % step for start, step in pairs))


def interleave(op: Interleave, position_dtype: DType, window: Any, value: Any) -> jax.Array:
    grid = Grid(op.shape, op.starts, op.lengths, op.steps)
    is_written = functools.partial(is_on, grid, op.fence, position_dtype)

    def fenced(function: Linear, fences_value: bool) -> Linear:
        if op.fence == "barrier" and not fences_value:
            return lambda window, value: barrier(op.fence, function(window, value))
        return functools.partial(apart, op.fence, function)

    def by_repeating(window: Any, value: Any) -> jax.Array:
        # With no padding in a cond, older XLA copies the window.
        value = repeated(grid if op.fence == "cond" else grid.aligned(), value)
        if op.update == "set":
            return lax.select(is_written(), value, window)
        return combine(op.update, None, is_written(), window, value)

    # Repeating vectorises best, but its transpose is a sum, where that of padding is a slice.
    def by_padding(window: Any, value: Any) -> jax.Array:
        if op.update == "set":
            return lax.select(is_written(), dilated(grid, value), window)
        return combine(op.update, None, None, window, dilated(grid, value))

    # A value that is repeated is computed first. The transpose of a sum only reads, so that can be
    # fused into what uses it.
    repeats = max(op.steps) > 1
    values = fenced(by_repeating, repeats)
    tangents = recomputed(fenced(by_padding, repeats and op.update == "set"))
    return (with_tangent(values, tangents) if op.has_tangent else values)(window, value)


def is_on(grid: Grid, fence: Fence, position_dtype: DType) -> Any:
    unsigned = np.dtype(f"u{position_dtype.itemsize}").type
    tests = []
    for axis, (whole, start, length, step) in enumerate(zip(*grid, strict=True)):
        if length != whole:
            past = lax.sub(lax.iota(unsigned, whole), unsigned(start))
            test = (past < unsigned(length * step)) & (lax.rem(past, unsigned(step)) == 0)
            # Fused, an innermost step that is no power of two would divide for every element.
            if axis == len(grid.steps) - 1 and step.bit_count() > 1:
                test = barrier(fence, test)
            tests.append(lax.broadcast_in_dim(test, grid.shape, (axis,)))
    return functools.reduce(lax.bitwise_and, tests)


def repeated(grid: Grid, value: Any) -> Any:
    if not value.ndim:
        return lax.broadcast(value, grid.shape)
    for axis in reversed([axis for axis, step in enumerate(grid.steps) if step > 1]):
        before, length, after = value.shape[:axis], value.shape[axis], value.shape[axis + 1 :]
        others = [d for d in range(value.ndim + 1) if d != axis + 1]
        tiles = lax.broadcast_in_dim(value, (*before, length, grid.steps[axis], *after), others)
        value = lax.reshape(tiles, (*before, length * grid.steps[axis], *after))
    # Padding is a branch. One position needs none, as the select takes no other.
    triples = zip(grid.starts, value.shape, grid.shape, strict=True)
    widths = [(0, 0, 0) if n == 1 else (s, whole - s - n, 0) for s, n, whole in triples]
    return lax.broadcast_in_dim(padded(value, widths), grid.shape, range(value.ndim))


def dilated(grid: Grid, value: Any) -> Any:
    axes = zip(grid.starts, value.shape, grid.steps, grid.shape, strict=True)
    return padded(
        value, [(s, whole - s - (n - 1) * step - 1, step - 1) for s, n, step, whole in axes]
    )


def padded(x: Any, widths: Widths) -> Any:
    def pad(x: Any) -> Any:
        return lax.pad(x, np.zeros((), x.dtype), widths + [(0, 0, 0)] * (x.ndim - len(widths)))

    return x if all(width == (0, 0, 0) for width in widths) else also_on_keys(pad, x)


def also_on_keys(move: Callable[[Any], Any], x: Any) -> Any:
    """For the primitives that do not take PRNG keys."""
    if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(move(jax.random.key_data(x)), impl=jax.random.key_impl(x))
    return move(x)
