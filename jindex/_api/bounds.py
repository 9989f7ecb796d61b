"""The arithmetic of a range: exact at the limits of any type, whether traced or not."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jindex._dispatch.requests import as_array
from jindex._lower.check import Claim
from jindex._parse.forms import proved_distance
from jindex._plan.builder import accumulator

_BAD_STEP = (
    "jindex: arange cannot get from {1} to {2} in steps of {3}. The step must point towards stop "
    "and not be zero, and all three must be finite."
)
_TOO_WIDE = "jindex: the range from {1} to {2} does not fit in {dtype}. Pass a wider dtype."


class Bounds(NamedTuple):
    """Each is a Python number, or a scalar array."""

    start: Any
    stop: Any
    step: Any

    @staticmethod
    def parse(start: Any, stop: Any, step: Any) -> "Bounds":
        return Bounds(*map(_scalar, (0, start, step) if stop is None else (start, stop, step)))

    @property
    def are_integers(self) -> bool:
        return all(
            isinstance(b, int) or jnp.issubdtype(jnp.result_type(b), jnp.integer) for b in self
        )

    def result_dtype(self, dtype: Any) -> Any:
        if dtype is None:
            with jax.numpy_dtype_promotion("standard"):
                dtype = jnp.result_type(*(0 if isinstance(b, int) else b for b in self))
            if self.are_integers and not all(_fits(bound, dtype) for bound in self[:2]):
                dtype = int
        dtype = jax.dtypes.canonicalize_dtype(dtype)
        if not jnp.issubdtype(dtype, jnp.floating if not self.are_integers else jnp.number):
            raise TypeError(
                f"jindex: these bounds cannot give a range of {dtype}. Pass a float dtype."
            )
        return dtype

    def proved_length(self) -> int:
        if (
            self.are_integers
            and _is_traced(self.start)
            and _is_traced(self.stop)
            and not _is_traced(self.step)
        ):
            distance = proved_distance(self.start, self.stop)
            if distance is not None:
                return range_length(Bounds(0, distance, self.step), None)[0]  # type: ignore[no-any-return]
        raise TypeError(
            "jindex: the length of this range depends on traced values. Give the most that it can "
            "be, as in jx.arange(start, stop, size=K)."
        )


def _scalar(bound: Any) -> Any:
    if isinstance(bound, int | float):
        return int(bound) if isinstance(bound, int) else bound
    array = as_array(jnp.asarray(bound) if isinstance(bound, list | tuple) else bound)
    if array.size != 1:
        raise ValueError(
            f"jindex: a bound of arange must have one element, not shape {array.shape}."
        )
    if not (jnp.issubdtype(array.dtype, jnp.integer) or jnp.issubdtype(array.dtype, jnp.floating)):
        raise TypeError(
            f"jindex: a bound of arange must be an integer or a float, not {array.dtype}."
        )
    return array.reshape(()) if _is_traced(array) else np.asarray(array).reshape(())


def _is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def _limits(bound: Any) -> tuple[int, int]:
    """The least and greatest that an integer bound can be."""
    if _is_traced(bound):
        return int(jnp.iinfo(bound.dtype).min), int(jnp.iinfo(bound.dtype).max)
    return int(bound), int(bound)


def _fits(bound: Any, dtype: Any) -> bool:
    low, high = _limits(bound)
    return bool(jnp.iinfo(dtype).min <= low and high <= jnp.iinfo(dtype).max)


def range_length(bounds: Bounds, dtype: Any) -> tuple[Any, list[Claim]]:
    """The length, and what remains to be checked of the step."""
    if not _is_traced(bounds.step) and bounds.step == 0:
        raise ValueError("jindex: arange's step cannot be zero.")
    if bounds.are_integers and any(map(_is_traced, bounds)):
        is_valid, length = _traced_integer_length(bounds)
    elif bounds.are_integers:
        start, stop, step = map(int, bounds)
        is_valid, length = (stop - start) * step >= 0, -((start - stop) // step)
    else:
        # Outside jit a value that is being differentiated is still concrete.
        bounds = Bounds(*(lax.stop_gradient(b) if _is_traced(b) else b for b in bounds))
        is_valid, length = _float_length(bounds, dtype)
    if not _is_traced(is_valid):
        if not is_valid:
            raise ValueError(_BAD_STEP.format(None, *bounds))
        return int(length), []
    return jnp.where(is_valid, length, 0), [_claim(is_valid, ValueError, _BAD_STEP, bounds)]


def _claim(holds: Any, error: type[Exception], message: str, bounds: Bounds) -> Claim:
    details = tuple(b if _is_traced(b) else _as_shown(b) for b in bounds)
    return Claim(holds.astype(np.int32), np.int32(1), np.int32(1), error, message, details)


def _as_shown(bound: Any) -> Any:
    is_large = isinstance(bound, int) and not _fits(bound, jnp.result_type(int))
    return float(bound) if is_large else bound


def _float_length(bounds: Bounds, dtype: Any) -> tuple[Any, Any]:
    if not any(map(_is_traced, bounds)):
        with np.errstate(all="ignore"):
            start, stop, step = (np.asarray(bound).astype(dtype) for bound in bounds)
            steps = float((stop - start) / step)
        is_valid = 0 <= steps < math.inf and math.isfinite(step)
        return is_valid, math.ceil(steps) if is_valid else 0
    info = jnp.finfo(dtype)

    def rounded(value: Any) -> Any:  # XLA would keep extra precision between operations
        return lax.reduce_precision(value, info.nexp, info.nmant)

    # Without the barrier XLA multiplies by a constant step's reciprocal, which rounds differently.
    start, stop, step = lax.optimization_barrier([jnp.asarray(bound, dtype) for bound in bounds])
    steps = rounded(rounded(stop - start) / step).astype(accumulator(dtype))
    is_valid = (
        (steps >= 0) & (steps < np.iinfo(jnp.result_type(int)).max * 1.0) & jnp.isfinite(step)
    )
    return is_valid, jnp.ceil(steps).astype(int)


def _signed_bits(bound: Any) -> tuple[Any, Any]:
    """An integer of any type, as its sign and its two's complement in the widest unsigned type."""
    unsigned = jax.dtypes.canonicalize_dtype(np.uint64)
    if _is_traced(bound):
        return bound < 0, lax.convert_element_type(bound, unsigned)
    bits = 8 * unsigned.itemsize
    if not -(2 ** (bits - 1)) <= int(bound) < 2**bits:
        raise OverflowError(f"jindex: the bound {bound} does not fit in {bits} bits.")
    return np.bool_(bound < 0), np.asarray(int(bound) % 2**bits, unsigned)


def _traced_integer_length(bounds: Bounds) -> tuple[Any, Any]:
    """Exact at the limits of any type, because the distance is taken without a sign."""
    (start_sign, start), (stop_sign, stop), (falls, step) = map(_signed_bits, bounds)
    signs_differ = start_sign != stop_sign
    is_below = jnp.where(signs_differ, stop_sign, stop < start)
    is_empty = ~signs_differ & (start == stop)
    distance = jnp.where(is_below, jnp.subtract(start, stop), jnp.subtract(stop, start))
    stride = jnp.where(falls, jnp.negative(step), step)
    length = jnp.where(is_empty, 0, (distance - 1) // jnp.maximum(stride, 1) + 1)
    # Between a negative bound and a large unsigned one, even that distance can overflow.
    overflows = signs_differ & (jnp.where(start_sign, stop >= start, start >= stop))
    is_valid = (stride != 0) & (is_empty | (is_below == falls)) & ~overflows
    (start_low, start_high), (stop_low, stop_high) = _limits(bounds.start), _limits(bounds.stop)
    step_low, step_high = _limits(bounds.step)
    longest = max(
        (stop_high - start_low) * (step_high > 0), (start_high - stop_low) * (step_low < 0)
    )
    return is_valid, length.astype(int) if _fits(longest, jnp.result_type(int)) else length


def fit_claims(bounds: Bounds, length: Any, dtype: Any) -> list[Claim]:
    message = _TOO_WIDE.replace("{dtype}", str(dtype))
    if isinstance(length, int):
        ends = int(bounds.start), int(bounds.start) + (length - 1) * int(bounds.step)
        if length and not all(_fits(end, dtype) for end in ends):
            raise OverflowError(message.format(None, *bounds))
        return []
    if _fits(bounds.start, dtype) and _fits(bounds.stop, dtype):
        return []
    (start_sign, first), (stop_sign, _), (_, step) = map(_signed_bits, bounds)
    last = first + (length.astype(first.dtype) - 1) * step
    last_sign = (start_sign | stop_sign) & (last.astype(int) < 0)
    fits = []
    for sign, bits in ((start_sign, first), (last_sign, last)):
        narrow = lax.convert_element_type(bits, dtype)
        fits.append((narrow.astype(bits.dtype) == bits) & ((narrow < 0) == sign))
    return [_claim((length == 0) | (fits[0] & fits[1]), OverflowError, message, bounds)]


def range_values(bounds: Bounds, count: int, dtype: Any) -> Any:
    if jnp.issubdtype(dtype, jnp.integer):
        (_, start), (_, step) = _signed_bits(bounds.start), _signed_bits(bounds.step)
    else:
        wide = accumulator(dtype)
        start, step = (jnp.asarray(b, dtype).astype(wide) for b in (bounds.start, bounds.step))
    return (start + lax.iota(start.dtype, count) * step).astype(dtype)
