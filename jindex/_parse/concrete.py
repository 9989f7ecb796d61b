"""What the host works out about index values that it can see."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jindex._parse.entries import INT32_MAX
from jindex._parse.options import OTHER_MODES, Options

# Past this many elements, reducing on the accelerator beats copying to the host.
_LARGEST_COPIED = 1 << 14
# Up to this many, Python is done before NumPy has set up a reduction.
_LONGEST_LISTED = 64


def range_message(index: object, axis: int, length: object) -> str:
    return (
        f"jindex: index {index} is out of range for axis {axis} with size {length}. "
        f"If that is intended, pass {OTHER_MODES}."
    )


def window_message(start: object, size: int, step: int, axis: int, length: object) -> str:
    described = f"window({start}, {size}{'' if step == 1 else f', {step}'})"
    return range_message(described, axis, length)


def position_dtype(largest: int) -> np.dtype[Any]:
    """The integer type in which positions up to `largest` are computed."""
    if largest <= INT32_MAX:
        return np.dtype(np.int32)
    if jax.dtypes.canonicalize_dtype(np.int64) != np.int64:
        raise OverflowError(
            f"jindex: positions up to {largest} do not fit in 32 bits. Turn on x64 with "
            'jax.config.update("jax_enable_x64", True).'
        )
    return np.dtype(np.int64)


def is_cheap_to_see(array: Any) -> bool:
    """Whether a concrete array is best examined with NumPy."""
    if isinstance(array, np.ndarray):
        return True
    return bool(_is_one_process() or array.is_fully_addressable) and bool(
        array.size <= _LARGEST_COPIED or next(iter(array.devices())).platform == "cpu"
    )


@functools.cache
def _is_one_process() -> bool:
    return int(jax.process_count()) == 1


def extremes(array: Any) -> tuple[int, int]:
    """The least and greatest value of a concrete array that is not empty."""
    if not is_cheap_to_see(array):
        with jax.core.eval_context():
            return int(jnp.min(array)), int(jnp.max(array))
    flat = np.asarray(array).ravel()
    if len(flat) <= _LONGEST_LISTED:
        listed = flat.tolist()
        return min(listed), max(listed)
    return int(flat.min()), int(flat.max())


def snapshot(mask: Any) -> Any:
    """JAX may read a NumPy array after the caller has changed it."""
    return mask.copy() if type(mask) is np.ndarray else mask


def true_positions(mask: Any) -> Any:
    return np.asarray(mask).ravel().nonzero()[0]


def count_trues(mask: Any) -> int:
    if is_cheap_to_see(mask):
        return int(np.count_nonzero(np.asarray(mask)))
    with jax.core.eval_context():
        return int(jnp.count_nonzero(mask))


def offender(low: int, high: int, length: int, options: Options) -> int | None:
    """Whichever of two extreme indices is out of range."""
    if high >= length:
        return high
    return low if low < (-length if options.wrap_negative else 0) else None


def narrowed(index: Any, limit: int, length: int, options: Options) -> Any:
    """An int or array of any width as int64 within `limit` of 0, with its meaning kept."""
    if not isinstance(index, int):
        index = np.asarray(index)
        index = index if index.dtype == np.uint64 else index.astype(np.int64)
    if options.rule == "wrap" and length:
        return np.asarray(index % length, np.int64)
    if isinstance(index, int):
        return np.asarray(max(-limit, min(index, limit)), np.int64)
    return np.asarray(np.maximum(np.minimum(index, limit).astype(np.int64), -limit))


def settle(index: Any, length: int, options: Options) -> Any:
    """Positions from the start, as the mode directs. `length` marks one that is skipped."""
    positions = narrowed(index, length + 1, length, options)
    if options.wrap_negative:
        positions = np.where(positions < 0, positions + length, positions)
    if options.rule == "fill":
        return np.where((positions < 0) | (positions >= length), length, positions)
    return np.minimum(np.maximum(positions, 0), length - 1)


def are_distinct(arrays: Sequence[Any]) -> bool:
    """Whether index arrays, broadcast together, name no element twice."""
    shapes = [array.shape for array in arrays]
    widest = max(shapes, key=math.prod)
    if not all(_broadcasts_to(shape, widest) for shape in shapes):
        # A grid is too big to spell out; it is distinct if each of its sides is.
        return all(are_distinct([array]) for array in arrays)
    keys = np.stack([array.ravel() for array in np.broadcast_arrays(*arrays)])
    keys = keys[:, np.lexsort(keys)]
    return bool((keys[:, 1:] != keys[:, :-1]).any(axis=0).all())


def _broadcasts_to(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    padded = (1,) * len(shape) + target
    return all(a in (1, b) for a, b in zip(shape[::-1], padded[::-1], strict=False))
