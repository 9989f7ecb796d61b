"""What one call has learned about a traced array, kept for a later call on the same array."""

import weakref
from collections import OrderedDict
from typing import Any, Generic, TypeVar

import jax
from jax.extend.core import get_opaque_trace_state

config: Any = jax.config
Note = TypeVar("Note")

# A note goes when its tracer does, but a trace that ends in an error keeps its tracers.
MOST_NOTES = 64


def may_keep_notes() -> bool:
    """In shard_map a result's type depends on its inputs. The leak checker would report a note."""
    return not (jax.sharding.get_abstract_mesh().manual_axes or config.jax_check_tracer_leaks)


class Notes(Generic[Note]):
    def __init__(self) -> None:
        self.by_id: OrderedDict[int, tuple[Any, Note]] = OrderedDict()  # a tracer has no hash

    def about(self, array: Any) -> Note | None:
        """In another trace, the note's arrays would be captured in place of `array`."""
        trace, note = self.by_id.get(id(array), (None, None))
        return note if note is not None and trace == get_opaque_trace_state() else None

    def keep(self, array: Any, note: Note) -> None:
        """`note` must not hold `array`."""
        if id(array) not in self.by_id:
            weakref.finalize(array, self.by_id.pop, id(array), None)
        self.by_id[id(array)] = get_opaque_trace_state(), note
        if len(self.by_id) > MOST_NOTES:
            self.by_id.popitem(last=False)

    def drop(self, array: Any) -> None:
        self.by_id.pop(id(array), None)
