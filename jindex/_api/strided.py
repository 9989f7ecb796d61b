"""Differentiable strided views of a plain array."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from jindex._dispatch.call import call
from jindex._dispatch.requests import Brackets, as_array
from jindex._parse.entries import LayoutLink
from jindex._parse.layout import Layout
from jindex._parse.options import static_int, static_length


def as_strided(x: Any, shape: Sequence[int], strides: Sequence[int], offset: Any = 0) -> Any:
    """The array whose element `i` is `x.ravel()[offset + strides @ i]`.

    >>> print(jx.as_strided(jnp.arange(5), (3, 3), (1, 1)))
    [[0 1 2]
     [1 2 3]
     [2 3 4]]

    Strides count elements, not bytes, and may be negative or zero. Gradients add up where the
    result overlaps itself. The offset may be traced.

    Raises:
        ValueError: The result would reach outside `x`.
    """
    x = as_array(x)
    lengths = tuple(static_length(n, "a length") for n in _each(shape))
    steps = tuple(static_int(stride, "a stride") for stride in _each(strides))
    if len(lengths) != len(steps):
        raise ValueError(f"jindex: shape {lengths} needs one stride for each axis, not {steps}.")
    size, (low, high) = math.prod(x.shape), Layout(lengths, steps).extremes()
    is_traced = isinstance(offset, jax.core.Tracer) and 0 not in lengths
    first = 0 if 0 in lengths else -low if is_traced else static_int(offset, "the offset")
    if 0 not in lengths and (first + low < 0 or first + high >= size):
        raise ValueError(
            f"jindex: shape {lengths} with strides {steps} reaches elements {first + low} to "
            f"{first + high}, but x has {size}. Strides count elements, not bytes."
        )
    if is_traced:  # one more axis lists every offset that fits
        offsets = Layout((size - high + low, *lengths), (1, *steps), first)
        chain = (offsets, Brackets(offset.astype(int) + low))
        return call(x, chain, "get", None, {"wrap_negative_indices": False})
    return call(x, (Layout(lengths, steps, first),), "get", None, {})


def sliding_window_view(
    x: Any,
    window_shape: int | Sequence[int],
    axis: int | Sequence[int] | None = None,
    *,
    step: int | Sequence[int] = 1,
) -> jax.Array:
    """NumPy's `sliding_window_view`, with a `step` between windows.

    >>> print(jx.sliding_window_view(jnp.arange(7), 3, step=2))
    [[0 1 2]
     [2 3 4]
     [4 5 6]]

    The window's axes come last. Gradients add up where windows overlap.
    """
    x = as_array(x)
    rank = len(x.shape)
    windows = [static_length(n, "a window's length") for n in _each(window_shape)]
    axes = range(rank) if axis is None else normalize_axis_tuple(axis, rank, allow_duplicate=True)
    hops = [static_int(s, "step") for s in _each(step)] * (1 if np.ndim(step) else len(windows))
    if not len(windows) == len(axes) == len(hops) or min(hops, default=1) < 1:
        raise ValueError(
            f"jindex: {len(axes)} axes need as many window lengths and positive steps, not "
            f"{window_shape} and {step}. To slide along only some axes, pass axis."
        )
    shape = list(x.shape)
    steps = [[int(a == b) for b in range(rank + len(windows))] for a in range(rank)]
    for own_axis, (along, window, hop) in enumerate(zip(axes, windows, hops, strict=True), rank):
        if window > shape[along]:
            raise ValueError(
                f"jindex: a window of {window} does not fit in axis {along} of size "
                f"{shape[along]}. Shorten the window, or pad x."
            )
        shape[along] = (shape[along] - window) // hop + 1
        steps[along][own_axis] = steps[along][along]
        steps[along][along] *= hop
    link = LayoutLink(x.shape, (*shape, *windows), (0,) * rank, tuple(map(tuple, steps)), False)
    result: jax.Array = call(x, (link,), "get", None, {})
    return result


def _each(values: Any) -> Sequence[Any]:
    return tuple(values) if np.iterable(values) else (values,)
