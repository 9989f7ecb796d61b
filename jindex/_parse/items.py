"""The many ways to write one index entry, reduced to a few."""

import operator
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jindex._parse.window import Window, window

# A ShapeDtypeStruct stands for a traced value in `plan`.
TRACED = (jax.core.Tracer, jax.ShapeDtypeStruct)
_PLAIN_TYPES = frozenset({int, slice, bool, range, type(None), type(Ellipsis), Window})

PLAIN_BOUNDS = frozenset({int, type(None)})
_ARRAYS = (np.ndarray, jax.Array, jax.ShapeDtypeStruct)
_BOOL = np.dtype(np.bool_)
_DynamicSlice = type(jax.ds(0, 1))


def canonical_item(item: Any) -> Any:
    """A plain Python entry, an integer or boolean array, or a list of ints that holds tracers."""
    if type(item) in _PLAIN_TYPES:
        return item
    if isinstance(item, _ARRAYS):
        return _from_array(item)
    if isinstance(item, np.bool_):
        return bool(item)
    if isinstance(item, _DynamicSlice):
        return _from_dynamic_slice(item)
    if converts_itself(item):
        return _from_array(item.__jax_array__())
    if isinstance(item, Sequence) and not isinstance(item, str | bytes):
        return _from_sequence(item)
    if hasattr(item, "__array__") and not isinstance(item, np.integer):
        return _from_array(np.asarray(item))
    if hasattr(item, "__index__"):
        return int(operator.index(item))
    raise _not_an_index(f"{item!r:.60} is a {type(item).__name__}")


def converts_itself(item: Any) -> bool:
    """Whether the item is a `Tensor`, or another stand-in for a JAX array."""
    return getattr(item, "__jax_array__", None) is not None


def canonical_items(index: Any) -> list[Any]:
    return [
        item if type(item) in _PLAIN_TYPES else canonical_item(item)
        for item in (index if isinstance(index, tuple) else (index,))
    ]


def is_int(item: Any) -> bool:
    return type(item) is int or (getattr(item, "shape", None) == () and not is_mask(item))


def is_basic(item: Any) -> bool:
    """Whether a canonical item selects a view."""
    if type(item) is Window:
        return is_int(canonical_item(item.start))
    return type(item) is slice or item is None or item is Ellipsis or is_int(item)


def is_same_index(a: Any, b: Any) -> bool:
    """Whether these are the two uses of the index in `t[index] += v`."""
    if type(a) is slice and type(b) is slice:  # Python may build a plain slice anew for each
        return a.start is b.start and a.stop is b.stop and a.step is b.step
    return a is b


def axes_covered(item: Any) -> int:
    """How many axes of the array a canonical item indexes."""
    if item is None or item is Ellipsis or type(item) is bool:
        return 0
    return len(item.shape) if is_mask(item) else 1


def is_mask(item: Any) -> bool:
    return hasattr(item, "dtype") and item.dtype == _BOOL


def map_nested(function: Any, nested: Any) -> Any:
    """Apply `function` to each element of nested lists, and stack the results."""
    if isinstance(nested, list | tuple | range):
        return jax.numpy.stack([map_nested(function, element) for element in nested])
    return function(nested)


def _from_array(array: Any) -> Any:
    if getattr(array.dtype, "kind", "") not in ("i", "u", "b"):
        raise _not_an_index(f"an array of {array.dtype} was given; convert it with .astype(int)")
    if array.shape == () and not isinstance(array, TRACED):
        return array.item()
    return np.asarray(array) if isinstance(array, np.ndarray) else array


def _from_sequence(sequence: Sequence[Any]) -> Any:
    try:
        array = np.asarray(sequence)
    except jax.errors.TracerArrayConversionError:
        leaves = [canonical_item(leaf) for leaf in jax.tree.leaves(sequence)]
        if all(type(leaf) is bool or is_mask(leaf) for leaf in leaves):
            return map_nested(jax.numpy.asarray, sequence)
        return list(sequence)
    return array.astype(np.intp) if array.size == 0 else _from_array(array)


def _from_dynamic_slice(item: Any) -> Window:
    if item.stride != 1:
        raise IndexError(
            "jindex: jax.ds with a stride has two meanings in JAX. "
            "Write jx.window(start, size, step), where size counts the positions."
        )
    return window(item.start, item.size)


def _not_an_index(what: str) -> IndexError:
    return IndexError(
        "jindex: only integers, slices, ..., None, jx.window and integer or boolean arrays "
        f"are valid indices, but {what}."
    )
