"""`at(x)[index]` and its methods."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Unpack

import jax

from jindex._dispatch.call import call
from jindex._dispatch.requests import Brackets, Chain
from jindex._parse.options import Keywords


class At:
    """A selection from an array. Index it again to narrow it, or call a method to use it.

    Every method takes the options of `getitem`. Updates return a new array, and the arithmetic
    ones act once per occurrence of an index, as `numpy.ufunc.at` does.
    """

    __slots__ = ("_chain", "_x")
    # Or Python would iterate by indexing for ever.
    __iter__ = None

    def __init__(self, x: Any, chain: Chain) -> None:
        self._x, self._chain = x, chain

    def __getitem__(self, index: Any) -> At:
        return At(self._x, (*self._chain, Brackets(index)))

    def __setitem__(self, index: Any, value: Any) -> None:
        raise TypeError(
            "jindex: at(x) cannot be assigned to. Write x = jx.at(x)[index].set(value), or use "
            "jx.Tensor for assignment syntax."
        )

    @property
    def oindex(self) -> _Outer:
        """Outer indexing: each entry keeps to its own axis.

        >>> print(jx.at(jnp.arange(9).reshape(3, 3)).oindex[[0, 2], [0, 2]].get())
        [[0 2]
         [6 8]]
        """
        return _Outer(self._x, self._chain)

    def get(self, **options: Unpack[Keywords]) -> Any:
        """`x[index]`."""
        return call(self._x, self._chain, "get", None, options)

    def set(self, value: Any, **options: Unpack[Keywords]) -> Any:
        """`x[index] = value`. The last of several writes to one element wins."""
        return call(self._x, self._chain, "set", value, options)

    def add(self, value: Any, **options: Unpack[Keywords]) -> Any:
        """`np.add.at(x, index, value)`. Half-precision sums accumulate in float32."""
        return call(self._x, self._chain, "add", value, options)

    def subtract(self, value: Any, **options: Unpack[Keywords]) -> Any:
        """`np.subtract.at(x, index, value)`."""
        return call(self._x, self._chain, "subtract", value, options)

    def multiply(self, value: Any, **options: Unpack[Keywords]) -> Any:
        """`np.multiply.at(x, index, value)`."""
        return call(self._x, self._chain, "multiply", value, options)

    def divide(self, value: Any, **options: Unpack[Keywords]) -> Any:
        """`np.divide.at(x, index, value)`."""
        return call(self._x, self._chain, "divide", value, options)

    def power(self, value: Any, **options: Unpack[Keywords]) -> Any:
        """`np.power.at(x, index, value)`."""
        return call(self._x, self._chain, "power", value, options)

    def min(self, value: Any, **options: Unpack[Keywords]) -> Any:
        """`np.minimum.at(x, index, value)`."""
        return call(self._x, self._chain, "min", value, options)

    def max(self, value: Any, **options: Unpack[Keywords]) -> Any:
        """`np.maximum.at(x, index, value)`."""
        return call(self._x, self._chain, "max", value, options)

    def apply(self, f: Callable[[jax.Array], Any], **options: Unpack[Keywords]) -> Any:
        """Replace each selected element by `f` of it. `f` is elementwise, and may close over
        tracers.

        >>> print(jx.at(jnp.ones(3))[[0, 0, 2]].apply(lambda v: 2 * v))
        [4. 1. 2.]
        """
        if not callable(f):
            raise TypeError(f"jindex: apply takes a function, not {f!r:.60}. For a value, use set.")
        return call(self._x, self._chain, "apply", f, options)

    def count(self, **options: Unpack[Keywords]) -> Any:
        """`x[index].size`. It needs no `size`."""
        return call(self._x, self._chain, "count", None, options)

    def sum(self, **options: Unpack[Keywords]) -> Any:
        """`x[index].sum()`. It needs no `size`.

        >>> print(jax.jit(lambda x, n: jx.at(x)[:n].sum())(jnp.arange(10), 4))
        6
        """
        return call(self._x, self._chain, "sum", None, options)

    def mean(self, **options: Unpack[Keywords]) -> Any:
        """`x[index].mean()`. It needs no `size`."""
        return call(self._x, self._chain, "mean", None, options)


class _Outer:
    __iter__ = None

    def __init__(self, x: Any, chain: Chain) -> None:
        self._x, self._chain = x, chain

    def __getitem__(self, index: Any) -> At:
        return At(self._x, (*self._chain, Brackets(index, outer=True)))


def at(x: Any) -> At:
    """Select from `x`, an array or a pytree, as `x.at` does.

    >>> row = jx.at(jnp.zeros((2, 3), int))[1]
    >>> print(row[::2].set(7))
    [[0 0 0]
     [7 0 7]]
    """
    return At(x, ())
