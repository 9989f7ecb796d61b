"""The index entry for a fixed number of positions from a start that may be traced."""

import dataclasses
from typing import Any

import jax

from jindex._parse.options import static_int, static_length


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Window:
    start: Any
    size: int = dataclasses.field(metadata={"static": True})
    step: int = dataclasses.field(metadata={"static": True})


def window(start: Any, size: int, step: int = 1) -> Window:
    """The index entry for exactly `size` positions from `start`.

    >>> print(jx.getitem(jnp.arange(6), jx.window(4, 3), mode="wrap"))
    [4 5 0]

    Args:
        start: An integer or an integer array, concrete or traced. A negative start counts from
            the end. A scalar acts as a slice. An array acts as an index array followed by a
            slice axis, so each row gets its own offset.
        size: How many positions. `mode` applies to each of them.
        step: The distance between positions.
    """
    step = static_int(step, "a window's step")
    if step == 0:
        raise ValueError("jindex: a window's step cannot be zero.")
    return Window(start, static_length(size, "a window's size"), step)
