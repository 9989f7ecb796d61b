"""What is known about the elements of a `TensorList`, and how a new element merges with that."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jindex._dispatch.requests import as_array, dtype_of
from jindex._parse.items import converts_itself
from jindex._parse.options import static_length
from jindex._parse.values import parse_value

PartialShape = tuple[int | None, ...] | None


@dataclasses.dataclass(frozen=True)
class Elements:
    """The structure, shapes and dtypes of an element. None is not known yet.

    Without a structure there is one shape and one dtype, which hold for any leaf.
    """

    structure: Any
    shapes: tuple[PartialShape, ...]
    dtypes: tuple[Any, ...]

    @staticmethod
    def declared(element_shape: Any, dtype: Any) -> Elements:
        structure: Any
        if element_shape is None:
            dtypes, structure = jax.tree.flatten(dtype)
            if dtype is None or jax.tree_util.treedef_is_leaf(structure):
                return Elements(None, (None,), (_dtype(dtype),))
            return Elements(structure, (None,) * len(dtypes), tuple(map(_dtype, dtypes)))
        shapes, structure = jax.tree.flatten(element_shape, is_leaf=_is_shape)
        is_shared = dtype is None or jax.tree_util.treedef_is_leaf(jax.tree.structure(dtype))
        dtypes = [dtype] * len(shapes) if is_shared else structure.flatten_up_to(dtype)
        pairs = zip(shapes, dtypes, strict=True)
        dtypes = [getattr(shape, "dtype", None) if d is None else d for shape, d in pairs]
        return Elements(structure, tuple(map(_shape, shapes)), tuple(map(_dtype, dtypes)))

    @staticmethod
    def of_rows(buffers: Any) -> Elements:
        leaves, structure = jax.tree.flatten(buffers)
        return Elements(
            structure, tuple(b.shape[1:] for b in leaves), tuple(b.dtype for b in leaves)
        )

    @property
    def has_shapes(self) -> bool:
        return all(shape is not None and None not in shape for shape in self.shapes)

    @property
    def is_settled(self) -> bool:
        return self.has_shapes and not any(dtype is None for dtype in self.dtypes)

    def zeros(self, capacity: int) -> Any:
        if not self.has_shapes:
            raise ValueError(
                f"jindex: no element has been written, and the element shape {self.shapes[0]} is "
                "not fully known, so there are no zeros to read. Pass the whole element_shape."
            )
        pairs = zip(self.shapes, self.dtypes, strict=True)
        return self.structure.unflatten([jnp.zeros((capacity, *(s or ())), d) for s, d in pairs])

    def merged(self, element: Any) -> tuple[Elements, Any]:
        """What is known once `element` is written, and the element as arrays."""
        is_single = self.structure is not None and jax.tree_util.treedef_is_leaf(self.structure)
        if is_single and isinstance(element, list | tuple | range):
            leaves, structure = [element], self.structure
        else:
            is_leaf = converts_itself if self.structure is not None else _is_array_like
            leaves, structure = jax.tree.flatten(element, is_leaf=is_leaf)
        if self.structure is not None and structure != self.structure:
            raise ValueError(
                f"jindex: the list holds elements of structure {self.structure}, not {structure}."
            )
        repeats = len(leaves) if self.structure is None else 1
        known = zip(leaves, self.shapes * repeats, self.dtypes * repeats, strict=True)
        arrays = [_conforming(*triple) for triple in known]
        shapes, dtypes = tuple(a.shape for a in arrays), tuple(a.dtype for a in arrays)
        return Elements(structure, shapes, dtypes), structure.unflatten(arrays)

    def __repr__(self) -> str:
        # JAX shows this when a loop's carry changes structure.
        return f"<shapes {self.shapes}, dtypes {self.dtypes}: a loop needs element_shape and dtype>"


def _is_array_like(node: Any) -> bool:
    if isinstance(node, list):
        return bool(node) and all(
            isinstance(leaf, int | float | complex) for leaf in jax.tree.leaves(node)
        )
    return converts_itself(node)


def _is_open(length: Any) -> bool:
    return length is None or bool(jax.export.is_symbolic_dim(length))


def _is_shape(node: Any) -> bool:
    is_sequence = type(node) in (tuple, list)
    return node is None or (
        is_sequence and all(isinstance(n, int | np.integer) or _is_open(n) for n in node)
    )


def _shape(given: Any) -> PartialShape:
    if given is None:
        return None
    lengths: Any = (
        (given,) if isinstance(given, int | np.integer) else getattr(given, "shape", given)
    )
    return tuple(
        n if _is_open(n) else None if n == -1 else static_length(n, "a length") for n in lengths
    )


def _dtype(given: Any) -> Any:
    return (
        None if given is None else jax.dtypes.canonicalize_dtype(given, allow_extended_dtype=True)
    )


def _conforming(leaf: Any, shape: PartialShape, dtype: Any) -> Any:
    is_python = type(leaf) in (bool, int, float, complex, list, tuple, range)
    array = leaf if is_python else as_array(leaf)
    if dtype is not None and (is_python or getattr(array, "weak_type", False)):
        # A Python number takes the list's type if that loses no kind, as it would in a sum.
        try:
            array = parse_value(array, dtype, "add").astype(dtype)
        except TypeError:
            array = jnp.asarray(array)  # of another dtype, and refused below
    elif is_python:
        array = jnp.asarray(array)
    array = array if isinstance(array, jax.Array) else parse_value(array, dtype_of(array), "set")
    if dtype is not None and array.dtype != dtype:
        raise TypeError(
            f"jindex: the list holds {dtype}, not {array.dtype}. Cast the element with astype."
        )
    if shape is not None and (
        len(shape) != array.ndim
        or any(n is not None and n != m for n, m in zip(shape, array.shape, strict=True))
    ):
        raise ValueError(
            f"jindex: the list holds elements of shape {shape}, but this one has {array.shape}. "
            "Nothing broadcasts here; use jnp.broadcast_to or reshape it first."
        )
    return array
