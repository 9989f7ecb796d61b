"""`arange` with bounds that may be traced."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jindex._api.bounds import Bounds, fit_claims, range_length, range_values
from jindex._lower.check import Claim, check, tie
from jindex._parse.options import Mode, parse_options
from jindex._parse.values import parse_value

_TOO_LONG = "jindex: the range has {0} elements, but size={size}. Pass a larger size."


def arange_length(
    start: Any, stop: Any = None, step: Any = 1, *, dtype: Any = None, mode: Mode | None = None
) -> Any:
    """The length of `arange(start, stop, step)`: `ceil(|stop - start| / |step|)`.

    >>> jx.arange_length(10, 0, -3)
    4

    It is a Python int for concrete bounds, and an array for traced ones. That array is unsigned if
    the bounds' types allow a length that the default integer type cannot hold.
    """
    bounds = Bounds.parse(start, stop, step)
    length, claims = range_length(bounds, bounds.result_dtype(dtype))
    return _checked(length, claims, mode)


def arange(
    start: Any,
    stop: Any = None,
    step: Any = 1,
    *,
    size: int | None = None,
    dtype: Any = None,
    fill_value: Any = 0,
    mode: Mode | None = None,
) -> jax.Array:
    """Evenly spaced values from `start` up to `stop`. The bounds may be traced.

    >>> print(jax.jit(lambda n: jx.arange(n, size=5, fill_value=-1))(3))
    [ 0  1  2 -1 -1]

    Args:
        start: An integer or float scalar, or an array of one element. With no `stop`, the range
            runs from 0 to here.
        stop: The end, which is left out.
        step: The spacing. Float ranges are differentiable in `start` and `step`.
        size: The static length of the result. A traced length needs it, unless it is provable, as
            in `arange(i, i + 4)`.
        dtype: The result's type. A float length is computed in it.
        fill_value: What pads the range up to `size`.
        mode: Any mode but `"raise"` leaves out the run-time check: a long range is cut off, and
            one with a bad step is empty.

    Raises:
        ValueError: The step is zero or points away from `stop`, or `size` is too small.
    """
    bounds = Bounds.parse(start, stop, step)
    dtype = bounds.result_dtype(dtype)
    options = parse_options({"size": size, "mode": mode})
    length, claims = range_length(bounds, dtype)
    (count,) = options.size or (length if isinstance(length, int) else bounds.proved_length(),)
    if count > np.iinfo(jnp.result_type(int)).max:
        raise OverflowError(f"jindex: a range of {count} elements needs x64.")
    message = _TOO_LONG.replace("{size}", str(count))
    if not isinstance(length, int):
        claims.append(
            Claim(length, length.dtype.type(0), length.dtype.type(count), ValueError, message)
        )
    elif length > count and not options.may_cut:
        raise ValueError(message.format(length))
    if jnp.issubdtype(dtype, jnp.integer):
        claims += fit_claims(bounds, length, dtype)
    values = range_values(bounds, count, dtype)
    if not isinstance(length, int) or length < count:
        is_inside = lax.iota(jnp.result_type(length), count) < length
        values = jnp.where(is_inside, values, parse_value(fill_value, dtype, "set").astype(dtype))
    result: jax.Array = _checked(values, claims, mode)
    return result


def _checked(result: Any, claims: list[Claim], mode: Mode | None) -> Any:
    return (
        result
        if parse_options({"mode": mode}).may_cut or not claims
        else tie(check(claims), result)
    )
