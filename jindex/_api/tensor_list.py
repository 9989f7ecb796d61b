"""`TensorList`: a list that a loop can carry."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jindex._api.elements import Elements
from jindex._dispatch.call import call
from jindex._dispatch.requests import Brackets, Chain, as_array
from jindex._lower.check import Claim, check, tie
from jindex._parse.items import canonical_item, converts_itself, is_int
from jindex._parse.options import Mode, parse_options, static_length

_Tree = TypeVar("_Tree")


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TensorList:
    """An immutable list of arrays, or of pytrees of arrays, with a fixed capacity.

    >>> squares = jx.TensorList.empty(8, (), int)
    >>> squares = jax.lax.fori_loop(0, 4, lambda i, tl: tl.append(i * i), squares)
    >>> print(squares.stack())
    [0 1 4 9]

    Attributes:
        capacity: The most elements that it can hold.
        length: How many it holds: a Python int if that is static, and otherwise a pytree leaf.
    """

    capacity: int
    length: Any
    _is_dynamic: bool
    _buffers: Any  # None until the shapes and dtypes are known
    _declared: Elements | None = None  # None from then on
    _ranks: tuple[int, ...] | None = None  # of the buffers, before a transform rebuilt the list

    @staticmethod
    def empty(capacity: int, element_shape: Any = None, dtype: Any = None) -> TensorList:
        """A list of length 0, whose length is a pytree leaf.

        Args:
            capacity: The most elements that it can hold.
            element_shape: A shape, in which None or -1 is an axis that the first write settles.
                For pytree elements, a pytree of shapes, `jax.ShapeDtypeStruct`s or example arrays.
            dtype: One dtype, or a pytree of them.
        """
        unset = TensorList.reserve(capacity, element_shape, dtype)
        return dataclasses.replace(unset, length=np.int32(0), _is_dynamic=True)

    @staticmethod
    def reserve(n: int, element_shape: Any = None, dtype: Any = None) -> TensorList:
        """A list of static length `n`, all unset. Unset elements read as zeros."""
        n, elements = static_length(n, "a list's capacity"), Elements.declared(element_shape, dtype)
        if elements.is_settled:
            return TensorList(n, n, False, elements.zeros(n))
        return TensorList(n, n, False, None, elements)

    @staticmethod
    def from_array(x: Any) -> TensorList:
        """The rows of `x`, an array or a pytree, as a list of static length."""
        buffers = jax.tree.map(_owned, x, is_leaf=converts_itself)
        lengths = {leaf.shape[:1] for leaf in jax.tree.leaves(buffers)}
        if len(lengths) != 1 or () in lengths:
            raise ValueError(
                "jindex: from_array splits along axis 0, so every leaf needs that axis, with one "
                f"length. The shapes are {jax.tree.map(jnp.shape, buffers)}."
            )
        ((n,),) = lengths
        return TensorList(n, n, False, buffers)

    def dynamic(self) -> TensorList:
        """The same list with its length as a pytree leaf, so that a loop can append and pop."""
        if self._is_dynamic:
            return self
        return dataclasses.replace(self, length=np.int32(self.length), _is_dynamic=True)

    def get(self, i: Any, *, mode: Mode | None = None, fill_value: Any = None) -> Any:
        """`tl[i]`, with a `mode` for an `i` outside the length."""
        return call(
            self._rows(), self._at(i), "get", None, {"mode": mode, "fill_value": fill_value}
        )

    def __getitem__(self, i: Any) -> Any:
        return self.get(i)

    def set(self, i: Any, value: Any, *, mode: Mode | None = None) -> TensorList:
        """The list with element `i` replaced. `i` may be traced, or negative."""
        buffers, element = self._accepting(value)
        return self._with(call(buffers, self._at(i), "set", element, {"mode": mode}), self.length)

    def append(self, value: Any, *, mode: Mode | None = None) -> TensorList:
        """The list with one more element. A full list raises, or under a `mode` stays as it is."""
        buffers, element = self._accepting(value)
        message = (
            f"jindex: cannot append to a full TensorList: its capacity is {self.capacity}. Give "
            'it a larger capacity, or pass mode="drop" to ignore the element.'
        )
        length, token = self._resized(+1, mode, message)
        end = (Brackets(self.length),)
        # A position that has been checked needs no guard of its own.
        rule: Mode = "drop" if token is None else "promise_in_bounds"
        written = call(buffers, end, "set", element, {"mode": rule, "wrap_negative_indices": False})
        return _tied(token, self._with(written, length))

    def pop(self, *, mode: Mode | None = None) -> tuple[TensorList, Any]:
        """The list without its last element, and that element.

        An empty list raises, or under a `mode` stays empty and gives the default fill value.
        """
        message = 'jindex: cannot pop from an empty TensorList. To allow it, pass mode="fill".'
        length, token = self._resized(-1, mode, message)
        rule: Mode = "fill" if token is None else "promise_in_bounds"
        last = (Brackets(self.length - 1),)
        element = call(
            self._rows(), last, "get", None, {"mode": rule, "wrap_negative_indices": False}
        )
        return _tied(token, (dataclasses.replace(self, length=length), element))

    def stack(
        self, size: int | None = None, *, fill_value: Any = None, mode: Mode | None = None
    ) -> Any:
        """The elements along a new first axis. A traced length needs `size`, and pads up to it."""
        if size is None and isinstance(self.length, jax.core.Tracer):
            raise TypeError(
                "jindex: this list's length is traced. Give the number of rows, as in "
                f"tl.stack(size={self.capacity}); those past the length are zeros."
            )
        rows = (Brackets(slice(0, self.length)),)
        return call(
            self._rows(), rows, "get", None, {"size": size, "fill_value": fill_value, "mode": mode}
        )

    def __len__(self) -> int:
        if isinstance(self.length, jax.core.Tracer):
            raise TypeError(
                "jindex: this list's length is traced, so len() cannot give it. Use tl.length."
            )
        return int(self.length)

    def __iter__(self) -> Iterator[Any]:
        return map(self.get, range(len(self)))

    def __repr__(self) -> str:
        contents = self._declared or jax.tree.map(jax.typeof, self._buffers)
        return f"TensorList(length={self.length}, capacity={self.capacity}, {contents})"

    def _with(self, buffers: Any, length: Any) -> TensorList:
        return TensorList(self.capacity, length, self._is_dynamic, buffers)

    def _rows(self) -> Any:
        if self._ranks not in (None, _ranks_of(self._buffers)):
            raise ValueError(
                "jindex: this is a batch of TensorLists, as vmap or scan returns it. Use it inside "
                "a vmap, or call stack() before returning it."
            )
        return self._buffers if self._declared is None else self._declared.zeros(self.capacity)

    def _accepting(self, value: Any) -> tuple[Any, Any]:
        """Buffers that `value` fits in, and `value` as arrays."""
        elements, element = (self._declared or Elements.of_rows(self._rows())).merged(value)
        return (self._buffers if self._declared is None else elements.zeros(self.capacity)), element

    def _at(self, i: Any) -> Chain:
        if not is_int(canonical_item(i)):
            raise TypeError(
                f"jindex: a TensorList takes one integer as its index, not {i!r:.60}. For anything "
                "else, index tl.stack()."
            )
        return Brackets(slice(0, self.length)), Brackets(i)

    def _resized(self, change: int, mode: Mode | None, message: str) -> tuple[Any, Any]:
        """The new length, and the token of its check if it has one."""
        length: Any
        may_cut = parse_options({"mode": mode}).may_cut
        if isinstance(self.length, jax.core.Tracer):
            length = self.length + change
            if may_cut:
                return jnp.clip(length, 0, self.capacity), None
            if self.capacity > 0:
                limits = np.asarray([0, self.capacity], length.dtype)
                return length, check([Claim(length, limits[0], limits[1], IndexError, message)])
        elif 0 <= (length := int(self.length) + change) <= self.capacity:
            return (np.int32(length) if self._is_dynamic else length), None
        elif may_cut:
            return self.length, None
        raise IndexError(message)

    def tree_flatten(self) -> tuple[tuple[Any, Any], tuple[Any, ...]]:
        leaf, length = (
            (self.length, None) if self._is_dynamic else (None, _StaticLength(self.length))
        )
        ranks = _ranks_of(self._buffers) if self._ranks is None else self._ranks
        return (self._buffers, leaf), (self.capacity, length, self._declared, ranks)

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], children: tuple[Any, Any]) -> TensorList:
        (capacity, length, declared, ranks), (buffers, leaf) = static, children
        is_dynamic = length is None
        return cls(
            capacity, leaf if is_dynamic else int(length), is_dynamic, buffers, declared, ranks
        )


class _StaticLength(int):
    def __repr__(self) -> str:
        # JAX shows this when a loop's carry changes structure.
        return f"<static length {int(self)}: call tl.dynamic() to append or pop in a loop>"


def _ranks_of(buffers: Any) -> tuple[int, ...]:
    return tuple(map(jnp.ndim, jax.tree.leaves(buffers)))


def _owned(leaf: Any) -> Any:
    array = as_array(leaf)
    return array if isinstance(array, jax.Array) else jnp.array(array)


def _tied(token: Any, tree: _Tree) -> _Tree:
    return tree if token is None else jax.tree.map(lambda leaf: tie(token, leaf), tree)
