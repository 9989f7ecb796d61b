"""`getitem` and `setitem`."""

from typing import Any, Unpack

from jindex._dispatch.call import call
from jindex._dispatch.requests import Brackets
from jindex._parse.options import Keywords


def getitem(x: Any, index: Any, **options: Unpack[Keywords]) -> Any:
    """`x[index]`, as NumPy defines it.

    >>> x = jnp.arange(12).reshape(3, 4)
    >>> print(jx.getitem(x, np.s_[[2, 0], 1::2]))
    [[ 9 11]
     [ 1  3]]

    Args:
        x: A JAX or NumPy array, or a pytree of them. The index applies to each leaf.
        index: Any NumPy index, concrete or traced. It may also hold `window` entries.
        **options: `mode`, `fill_value`, `size`, `wrap_negative_indices`, `unique_indices`,
            `indices_are_sorted` and `out_sharding`.

    Raises:
        IndexError: The index is malformed or out of range. A traced index that is out of range
            raises when the program runs, with JAX's exception type.
        TypeError: The result's length is traced, and there is no `size`.
    """
    return call(x, (Brackets(index),), "get", None, options)


def setitem(x: Any, index: Any, value: Any, **options: Unpack[Keywords]) -> Any:
    """A new array that is `x` after NumPy's `x[index] = value`. `x` is untouched.

    >>> x = jnp.array([1.0, -2.0, 3.0])
    >>> print(jax.jit(lambda x: jx.setitem(x, x < 0, 0))(x))
    [1. 0. 3.]

    Where an index repeats, the last write wins, and only that write gets gradient.

    Args:
        x: A JAX or NumPy array, or a pytree of them.
        index: As for `getitem`.
        value: A scalar, list or array, which is cast and broadcast as NumPy does. For a pytree,
            a matching pytree or one scalar.
        **options: As for `getitem`.
    """
    return call(x, (Brackets(index),), "set", value, options)
