"""Hashable stand-ins for the commonest indices, so that their parse can be remembered."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jindex._parse import concrete
from jindex._parse.entries import INT32, DType, Shape
from jindex._parse.items import PLAIN_BOUNDS
from jindex._parse.operands import offset_argument
from jindex._parse.options import Options


class _ArrayKey(NamedTuple):
    shape: Shape
    dtype: DType
    on_host: bool


def index_key(index: Any, positions: list[Any] | None = None) -> tuple[Any, ...] | None:
    """The key of an index of Python ints, slices of them, None and `...`. Others have none.

    Given `positions`, ints and concrete integer arrays go there, and their values stay out of
    the key.
    """
    key = []
    for item in index if type(index) is tuple else (index,):
        if type(item) is slice:
            item = item.start, item.stop, item.step
            if not PLAIN_BOUNDS.issuperset(map(type, item)):
                return None
        elif item is None or item is Ellipsis or (type(item) is int and positions is None):
            pass
        elif positions is None:
            return None
        elif type(item) is int:
            positions.append(item)
            item = 0
        elif (on_host := type(item) is np.ndarray) or isinstance(item, jax.Array):
            positions.append(item)
            item = _ArrayKey(item.shape, item.dtype, on_host)
            if not item.shape or getattr(item.dtype, "kind", "") not in ("i", "u"):
                return None
        else:
            return None
        key.append(item)
    return tuple(key)


def index_like(key: tuple[Any, ...]) -> tuple[Any, ...]:
    """An index that has this key."""
    return tuple(map(_item_like, key))


def _item_like(item: Any) -> Any:
    if type(item) is _ArrayKey:
        zeros = np.zeros(item.shape, item.dtype)
        return zeros if item.on_host else jax.device_put(zeros)
    return slice(*item) if type(item) is tuple else item


def argument_for(index: Any, length: int, options: Options) -> Any:
    """The operand for one of the `positions`, or None if it takes the parser to work that out."""
    if type(index) is int:
        is_inside = -length * options.wrap_negative <= index < length
        return offset_argument(index % length) if is_inside else None
    low, high = concrete.extremes(index)
    if concrete.offender(low, high, length, options) is not None:
        return None
    if type(index) is np.ndarray:
        return index.astype(INT32) if low >= 0 else None
    return index
