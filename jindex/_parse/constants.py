"""Working out an index that a trace computes from constants alone, as in `(jnp.arange(n) + 1) % n`.

It can then be planned as a NumPy array would be. Only integer operations are followed, because
NumPy gives exactly XLA's result for those.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from jindex._parse.concrete import is_cheap_to_see
from jindex._parse.tracers import MOST_EQUATIONS, Origin, Value, origin_of, staged_value, unwrapped

_LARGEST = 1 << 18  # elements, so that tracing stays quick

_Rules = dict[str, Callable[..., Any]]
_COMPARING: _Rules = {
    "eq": np.equal,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "ne": np.not_equal,
}
# These two work in the type of the result.
_DIVIDING: _Rules = {
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "rem": np.fmod,
    "remainder": np.remainder,
}
_ARITHMETIC: _Rules = {
    "abs": np.abs,
    "add": np.add,
    "and": np.bitwise_and,
    "convert_element_type": np.asarray,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "neg": np.negative,
    "or": np.bitwise_or,
    "sign": np.sign,
    "sub": np.subtract,
    "xor": np.bitwise_xor,
}
# These take the operation's parameters and the shape of its result first.
_ARRANGING: _Rules = {
    "broadcast_in_dim": lambda p, shape, a: np.expand_dims(
        a, tuple(set(range(len(shape))) - set(p["broadcast_dimensions"]))
    ),
    "concatenate": lambda p, _, *parts: np.concatenate(parts, p["dimension"]),
    "iota": lambda p, shape: np.indices(shape, sparse=True)[p["dimension"]],
    "reshape": lambda p, shape, a: a.transpose(p["dimensions"] or range(a.ndim)).reshape(shape),
    "rev": lambda p, _, a: np.flip(a, p["dimensions"]),
    "select_n": lambda p, _, which, *cases: np.choose(which.astype(int), cases, mode="clip"),
    "slice": lambda p, _, a: a[
        tuple(map(slice, p["start_indices"], p["limit_indices"], p["strides"] or [1] * a.ndim))
    ],
    "squeeze": lambda p, shape, a: a.reshape(shape),
    "transpose": lambda p, _, a: a.transpose(p["permutation"]),
}
_FOLLOWED = frozenset(_COMPARING | _DIVIDING | _ARITHMETIC | _ARRANGING)


def constant_of(index: Any) -> Any:
    """The values of a tracer as a NumPy array, or None unless they are known and not too many."""
    value = staged_value(index)
    # On a mesh its type says how the result is sharded, which a constant's would not.
    if not value or unwrapped(index)[1] or not jax.typeof(index).sharding.mesh.empty:
        return None
    with np.errstate(over="ignore"):
        return _Constants().of(value)


class _Constants:
    def __init__(self) -> None:
        self._known: dict[Hashable, Any] = {}

    def of(self, value: Value) -> Any:
        if value.key not in self._known:
            self._known[value.key] = None
            is_exact = isinstance(value.dtype, np.dtype) and value.dtype.kind in "biu"
            is_small = isinstance(size := math.prod(value.shape), int) and size <= _LARGEST
            is_followed = is_exact and is_small and len(self._known) < MOST_EQUATIONS
            if is_followed and (array := self._derived(origin_of(value), value)) is not None:
                array = np.asarray(array).astype(value.dtype)
                self._known[value.key] = np.broadcast_to(array, value.shape)
        return self._known[value.key]

    def _derived(self, origin: Any, result: Value) -> Any:
        if not isinstance(origin, Origin):
            return origin if origin is not None and is_cheap_to_see(origin) else None
        name, params, sources, _ = origin
        if name not in _FOLLOWED or any(self.of(source) is None for source in sources):
            return None
        inputs = list(map(self.of, sources))
        if name in _ARRANGING:
            return _ARRANGING[name](params, result.shape, *inputs)
        if name in _COMPARING:
            return _COMPARING[name](*inputs)
        inputs = [array.astype(result.dtype) for array in inputs]
        if name in _DIVIDING:
            return _DIVIDING[name](*inputs) if (inputs[1] > 0).all() else None
        return _ARITHMETIC[name](*inputs)
