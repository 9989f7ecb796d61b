"""The operators and methods of an array, for the classes that stand in for one."""

import operator
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

# Each augmented assignment, and the update that it makes.
_AUGMENTED = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
}
_ONE_SIDED = ("lt", "le", "eq", "ne", "gt", "ge", "neg", "pos", "abs", "invert")
_CONVERSIONS = (
    "__format__",
    "__bool__",
    "__int__",
    "__float__",
    "__complex__",
    "__index__",
    "item",
    "tolist",
)
_METHODS = (
    *("all", "any", "argmax", "argmin", "argsort", "astype", "clip", "conj", "cumprod", "cumsum"),
    *("dot", "flatten", "max", "mean", "min", "nonzero", "prod", "repeat", "round", "searchsorted"),
    *("std", "sum", "take", "trace", "var"),
)


class ArrayOperators:
    """Computes with `__jax_array__()`. Subclasses say how to wrap a result and how to update."""

    __slots__ = ()
    __array_priority__ = 101  # so that a NumPy array on the left leaves the operation to us
    __hash__ = None  # type: ignore[assignment]

    def __jax_array__(self) -> Any:
        raise NotImplementedError

    def _wrapped(self, result: Any) -> Any:
        raise NotImplementedError

    def _augment(self, update: str, value: Any) -> None:
        raise NotImplementedError

    def __imatmul__(self, other: Any) -> Any:
        self._augment("set", operator.matmul(self, other))
        return self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __contains__(self, value: Any) -> bool:
        return bool((self.__jax_array__() == _plain(value)).any())


def _plain(value: Any) -> Any:
    if isinstance(value, ArrayOperators):
        return value.__jax_array__()
    return jnp.asarray(value) if isinstance(value, list | tuple) else value


def _computing(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: ArrayOperators, *others: Any) -> Any:
        operands = [self.__jax_array__(), *map(_plain, others)]
        return self._wrapped(function(*(operands[::-1] if reflected else operands)))

    return method


def _augmenting(update: str) -> Callable[..., Any]:
    def method(self: ArrayOperators, value: Any) -> Any:
        self._augment(update, value)
        return self

    return method


def _forwarding(name: str) -> Callable[..., Any]:
    def method(self: ArrayOperators, *arguments: Any, **keywords: Any) -> Any:
        return self._wrapped(getattr(self.__jax_array__(), name)(*arguments, **keywords))

    return method


for _name in (*_AUGMENTED, "matmul", *_ONE_SIDED):
    setattr(ArrayOperators, f"__{_name}__", _computing(getattr(operator, f"__{_name}__")))
for _name in (*_AUGMENTED, "matmul"):
    setattr(ArrayOperators, f"__r{_name}__", _computing(getattr(operator, f"__{_name}__"), True))
for _name in ("real", "imag", "nbytes", "itemsize"):  # plain values, so no write to them is lost
    setattr(ArrayOperators, _name, property(operator.attrgetter(f"array.{_name}")))
for _name, _update in _AUGMENTED.items():
    setattr(ArrayOperators, f"__i{_name}__", _augmenting(_update))
for _name in _CONVERSIONS + _METHODS:
    setattr(ArrayOperators, _name, _forwarding(_name))
