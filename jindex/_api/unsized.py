"""What `t[mask]` and `t[i:j]` give when their length is traced."""

from typing import Any, NoReturn

import jax

from jindex._api.buffer import Buffer
from jindex._api.operators import ArrayOperators
from jindex._dispatch.requests import Brackets, Chain
from jindex._parse.items import is_same_index


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise TypeError(
        "jindex: the length of this selection is traced, so on a Tensor it serves only assignment, "
        "as in t[mask] = v or t[mask] += v. To read it, write jx.at(t)[index].get(size=K), with K "
        "the most that it can hold."
    )


class Unsized(ArrayOperators):
    """The middle step of an augmented assignment.

    A slice is a view, so its updates go through at once. A mask makes a copy, so its updates wait
    until it is assigned back.
    """

    def __init__(self, buffer: Buffer, parent: Chain, index: Any, is_view: bool) -> None:
        self._buffer, self._parent, self._index, self._is_view = buffer, parent, index, is_view
        self._chain = (*parent, Brackets(index))
        self._contents = buffer.contents
        self._waiting: list[tuple[str, Any]] = []

    def _augment(self, update: str, value: Any) -> None:
        if self._is_view:
            self._buffer.check_writable()
            self._buffer.write(self._chain, update, value)
        else:
            self._waiting.append((update, value))

    def assign_back(self, buffer: Buffer, parent: Chain, index: Any) -> None:
        is_same = (
            buffer is self._buffer and parent is self._parent and is_same_index(index, self._index)
        )
        if not is_same or not (self._is_view or buffer.contents is self._contents):
            _refuse()
        for update, value in self._waiting:
            buffer.write(self._chain, update, value)

    __jax_array__ = __array__ = __len__ = __iter__ = __getitem__ = __setitem__ = _refuse
    array = shape = size = T = property(_refuse)


jax.tree_util.register_pytree_node(Unsized, _refuse, _refuse)
