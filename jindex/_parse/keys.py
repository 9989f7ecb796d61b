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
    trues: int  # of a mask, if they are counted


def index_key(
    index: Any, positions: list[Any] | None = None, counts: bool = False
) -> tuple[Any, ...] | None:
    """The key of an index of Python ints, slices of them, None and `...`. Others have none.

    Given `positions`, ints and concrete arrays go there, and their values stay out of the key.
    With `counts`, it holds how many Trues each mask has.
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
            shape, dtype = item.shape, item.dtype
            kind = getattr(dtype, "kind", "")
            if not shape or kind not in ("i", "u", "b"):
                return None
            trues = concrete.count_trues(item) if counts and kind == "b" else 0
            item = _ArrayKey(shape, dtype, on_host, trues)
        else:
            return None
        key.append(item)
    return tuple(key)


def index_like(key: tuple[Any, ...]) -> tuple[Any, ...]:
    """An index that has this key."""
    return tuple(map(_item_like, key))


def _item_like(item: Any) -> Any:
    if type(item) is _ArrayKey:
        array = np.zeros(item.shape, item.dtype)
        array.flat[: item.trues] = True
        return array if item.on_host else jax.device_put(array)
    return slice(*item) if type(item) is tuple else item


def argument_for(index: Any, length: int | None, options: Options) -> Any:
    """The operand for one of the `positions`, or None if it takes the parser to work that out.

    `length` is None for a mask that stays a mask.
    """
    if length is None:
        return concrete.snapshot(index)
    if type(index) is int:
        is_inside = -length * options.wrap_negative <= index < length
        return offset_argument(index % length) if is_inside else None
    if index.dtype.kind == "b":
        is_seen = concrete.is_cheap_to_see(index)
        return concrete.true_positions(index).astype(INT32) if is_seen else None
    low, high = concrete.extremes(index)
    if concrete.offender(low, high, length, options) is not None:
        return None
    if type(index) is np.ndarray:
        return index.astype(INT32) if low >= 0 else None
    return index
