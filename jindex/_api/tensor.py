"""`Tensor`: assignment syntax, and views that write through."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from jindex._api.buffer import Buffer
from jindex._api.operators import ArrayOperators
from jindex._api.unsized import Unsized
from jindex._dispatch.call import call
from jindex._dispatch.requests import Brackets, Chain, as_array, parse_chain, shape_after
from jindex._parse.index import parse_index
from jindex._parse.items import (
    canonical_items,
    is_basic,
    is_int,
    is_same_index,
)
from jindex._parse.keys import index_key, index_like
from jindex._parse.layout import Layout, complete_shape
from jindex._parse.operands import Operands
from jindex._parse.options import Options, parse_options
from jindex._parse.tracers import is_eager

_INT = frozenset({int})


class Tensor(ArrayOperators):
    """An array that can be assigned to, as in NumPy, eagerly and inside `jit` and `grad`.

    >>> t = jx.Tensor(jnp.zeros((2, 3), int))
    >>> row = t[1]
    >>> row[::2] = 7
    >>> t[t > 0] += 1
    >>> print(t.array)
    [[0 0 0]
     [8 0 8]]

    Args:
        x: An array, which is never changed, or a `jax.Ref`, which is written to.
    """

    __slots__ = (
        "_base",
        "_buffer",
        "_chain",
        "_is_direct",
        "_layout",
        "_overlaps",
        "_source",
        "_unstacked",
    )

    def __init__(self, x: Any) -> None:
        is_array = isinstance(x, jax.Array)
        is_ref = not is_array and isinstance(x, jax.Ref)
        if not (is_array or is_ref):
            # A copy, because JAX may share memory with a NumPy array that later changes.
            x = jnp.array(x if isinstance(x, list | tuple | range) else as_array(x))
        self._set_up(Buffer(x, is_ref), None, (), None)
        self._is_direct = _is_static(x)

    def _set_up(
        self, buffer: Buffer, base: Tensor | None, chain: Chain, layout: Layout | None
    ) -> None:
        self._buffer, self._base, self._chain, self._layout = buffer, base, chain, layout
        self._overlaps = False
        self._is_direct = True  # False once a traced position or a symbolic size is involved
        self._source: tuple[Chain, Any] | None = None  # the view and index that made this view
        self._unstacked: tuple[Any, jax.Array] | None = None  # some contents, and this row of them

    @property
    def array(self) -> jax.Array:
        """The current value, as a `jax.Array` that later writes never change."""
        if self._unstacked and self._unstacked[0] is self._buffer.contents:
            return self._unstacked[1]
        array: jax.Array = self._buffer.read(self._chain)
        return array

    @property
    def base(self) -> Tensor | None:
        """The Tensor that owns the storage, or None if this one does."""
        return self._base

    @property
    def layout(self) -> Layout:
        """Where this view's elements lie in the storage."""
        if self._is_direct or self.size == 0:
            return self._strides()
        shape = self._buffer.contents.shape
        places = jnp.arange(math.prod(shape)).reshape(shape)
        offset = call(places, (*self._chain, Brackets((0,) * self.ndim)), "get", None, {})
        return dataclasses.replace(self._strides(), offset=offset)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self._layout or self._buffer.contents).shape

    @property
    def dtype(self) -> Any:
        return self._buffer.contents.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def copy(self) -> Tensor:
        """A Tensor with the same value and storage of its own."""
        return Tensor(self.array)

    def _strides(self) -> Layout:
        """The layout, without any traced part of its offset."""
        return self._layout or Layout.contiguous(self.shape)

    def _view(self, layout: Layout, chain: Chain | None = None) -> Tensor:
        """Without a `chain`, the layout alone says what is selected."""
        view = object.__new__(Tensor)
        base = self if self._base is None else self._base
        view._set_up(self._buffer, base, chain or (layout,), layout)
        view._overlaps, view._is_direct = self._overlaps, chain is None
        return view

    def __getitem__(self, index: Any) -> Any:
        key, options = index_key(index) if self._is_direct else None, parse_options({})
        shape = self.shape
        if key is not None and len(key) == len(shape) and _INT.issuperset(map(type, key)):
            return self._buffer.read((*self._chain, Brackets(index)))  # one element, as a copy
        layout = None if key is None else _plain_view(self._layout or shape, key, options)
        result = self._selected(index) if layout is None else self._view(layout)
        if layout is not None and not self._chain and options.rule == "raise":
            result._chain = (Brackets(index),)  # the same selection, in the form that is recalled
        if isinstance(result, Tensor) and result._base is not None:
            result._source = self._chain, index
        return result

    def _selected(self, index: Any) -> Any:
        items = tuple(canonical_items(index))
        chain = (*self._chain, Brackets(items, exact=True))
        if not all(map(is_basic, items)):
            if not is_eager() and None in self._shape_of(chain):
                return Unsized(self._buffer, self._chain, index, is_view=False)
            return Tensor(self._buffer.read(chain))
        if len(items) == self.ndim and all(map(is_int, items)):
            return self._buffer.read(chain)
        operands = Operands(staged=True)
        entries = parse_index(items, self.shape, parse_options({}), operands).entries
        if not operands.values and self._is_direct:
            layout = self._strides().index(entries)
            return self._view(layout)
        shape = self._shape_of(chain)
        if None in shape:
            self._check_overlap()
            return Unsized(self._buffer, self._chain, index, is_view=True)
        return self._view(self._strides().index(entries, shape), chain)

    def _shape_of(self, chain: Chain) -> tuple[Any, ...]:
        shape, options = self._buffer.contents.shape, parse_options({})
        return shape_after(shape, parse_chain(shape, chain, options, Operands(), None), options)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._check_overlap()
        self._buffer.check_writable()
        if isinstance(value, Unsized):
            value.assign_back(self._buffer, self._chain, index)
        elif not (isinstance(value, Tensor) and value._is_view_of(self, index)):
            self._buffer.write((*self._chain, Brackets(index)), "set", value)

    def _is_view_of(self, parent: Tensor, index: Any) -> bool:
        """`t[index] += v` ends by assigning a view to itself, which needs no work."""
        chain, own_index = self._source or (None, None)
        return (
            self._buffer is parent._buffer
            and chain is parent._chain
            and is_same_index(own_index, index)
        )

    def _augment(self, update: str, value: Any) -> None:
        self._check_overlap()
        self._buffer.check_writable()
        *leading, last = self._chain or (Brackets(...),)
        if isinstance(last, Brackets):  # as in any write, a slice may run off its axis
            last = Brackets(last.index)
        self._buffer.write((*leading, last), update, value)

    def _check_overlap(self) -> None:
        if self._overlaps:
            raise ValueError(
                "jindex: this view overlaps itself, or comes from one that does, so it is "
                "read-only. Write to its base, or to t.copy()."
            )

    def fill(self, value: Any) -> None:
        """`t[...] = value`."""
        self[...] = value

    def _rearranged(self, rule: Callable[[Layout], Any]) -> Tensor:
        layout = rule(self._strides())
        if self._is_direct:
            return self._view(layout)
        return self._view(layout, (*self._chain, rule(Layout.contiguous(self.shape))))

    @property
    def T(self) -> Tensor:
        """A view with the axes reversed."""
        return self.transpose()

    def transpose(self, *axes: Any) -> Tensor:
        """A view with the axes in the given order, or reversed."""
        order = _unpacked(axes) if axes else None
        return self._rearranged(lambda layout: layout.transpose(order))

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        """A view with two axes exchanged."""
        order = list(range(self.ndim))
        a, b = (normalize_axis_index(axis, self.ndim) for axis in (axis1, axis2))
        order[a], order[b] = b, a
        return self.transpose(order)

    def squeeze(self, axis: int | Sequence[int] | None = None) -> Tensor:
        """A view without the given axes of length 1, or without all of them."""
        return self._rearranged(lambda layout: layout.squeeze(axis))

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        """A writable view of a diagonal, which becomes the last axis."""
        return self._rearranged(lambda layout: layout.diagonal(offset, axis1, axis2))

    def broadcast_to(self, *shape: Any) -> Tensor:
        """A view that repeats this one. It is read-only if any element does repeat."""
        view = self._rearranged(lambda layout: layout.broadcast_to(_unpacked(shape)))
        view._overlaps |= view._strides().overlaps
        return view

    def reshape(self, *shape: Any, order: str = "C") -> Tensor:
        """A view in another shape where the strides allow one, and otherwise a copy."""
        if order != "C":
            raise ValueError('jindex: reshape takes only order="C". For "F", transpose around it.')
        lengths = complete_shape(_unpacked(shape), self.size)
        if self._strides().reshape(lengths) is None:
            return Tensor(self.array.reshape(lengths))
        return self._rearranged(lambda layout: layout.reshape(lengths))

    def ravel(self) -> Tensor:
        """A flat view if this one is contiguous, and otherwise a flat copy."""
        return self.reshape(-1) if self._strides().is_contiguous else Tensor(self.array.ravel())

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("jindex: a 0-d Tensor has no length and no rows. Read it with t.array.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if is_eager() or self._buffer.is_ref or len(self) == 0:
            return map(self.__getitem__, range(len(self)))
        return self._unstacked_rows()

    def _unstacked_rows(self) -> Iterator[Any]:
        """One split serves all rows, so that the gradient is one concatenation."""
        contents = self._buffer.contents
        for number, row in enumerate(jnp.unstack(self.array)):
            if self.ndim == 1:
                yield row if contents is self._buffer.contents else self[number]
            else:
                view = self[number]
                view._unstacked = contents, row
                yield view

    def __jax_array__(self) -> jax.Array:
        return self.array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.array, dtype, copy=copy)

    def _wrapped(self, result: Any) -> Any:
        # As in NumPy, a scalar result is a plain value.
        return Tensor(result) if isinstance(result, jax.Array) and result.ndim else result

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self.array,)

    def __repr__(self) -> str:
        return f"Tensor({self.array!r})"


def _is_static(x: Any) -> bool:
    return _INT.issuperset(map(type, getattr(x, "shape", ())))


@functools.lru_cache(maxsize=4096)
def _plain_view(parent: Any, key: tuple[Any, ...], options: Options) -> Layout | None:
    """The view that plain Python selects from a layout or a whole shape, if it is one."""
    layout = parent if isinstance(parent, Layout) else Layout.contiguous(parent)
    items, operands = index_like(key), Operands(staged=True)
    entries = parse_index(items, layout.shape, options, operands).entries
    return None if operands.values else layout.index(entries)


def _unpacked(arguments: tuple[Any, ...]) -> Any:
    """NumPy's methods take `(2, 3)` and `2, 3` alike."""
    is_packed = len(arguments) == 1 and (arguments[0] is None or np.ndim(arguments[0]) == 1)
    return arguments[0] if is_packed else arguments


def _from_boundary(_: None, leaves: Sequence[Any]) -> Tensor:
    tensor = object.__new__(Tensor)
    tensor._set_up(Buffer(leaves[0], is_frozen=True), None, (), None)
    tensor._is_direct = _is_static(leaves[0])
    return tensor


jax.tree_util.register_pytree_node(Tensor, lambda tensor: ((tensor.array,), None), _from_boundary)
