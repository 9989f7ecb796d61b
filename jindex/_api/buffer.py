"""The storage that a `Tensor` shares with its views, and when it may be reused."""

from typing import Any

from jax.extend.core import get_opaque_trace_state

from jindex._dispatch.binding import bind, config
from jindex._dispatch.program import donating, on_ref
from jindex._dispatch.requests import Chain
from jindex._parse.options import parse_options
from jindex._parse.tracers import is_eager
from jindex._parse.values import parse_value


class Buffer:
    """Holds an array or a `jax.Ref`.

    An array is donated to a write only while it is private: an earlier write made it, and nothing
    outside has seen it since.
    """

    __slots__ = ("_is_private", "_trace", "contents", "is_frozen", "is_ref")

    def __init__(self, contents: Any, is_ref: bool = False, is_frozen: bool = False) -> None:
        self.contents, self.is_ref, self.is_frozen = contents, is_ref, is_frozen
        self._is_private = False
        self._trace = get_opaque_trace_state()

    def read(self, chain: Chain) -> Any:
        x = self.contents
        if not chain:
            self._is_private = False
            return x[...] if self.is_ref else x
        program, operands = bind(x, x.dtype, chain, "get", (), parse_options({}))
        result = (on_ref(program, writes=False) if self.is_ref else program)(x, *operands)
        self._is_private = self._is_private and result is not x and _results_are_fresh()
        return result

    def check_writable(self) -> None:
        if self.is_frozen:
            raise ValueError(
                "jindex: this Tensor came through a jit or scan boundary, so it is read-only: the "
                "Tensor on the other side would not see the write. Write to t.copy() and return it."
            )
        if not (self.is_ref or self._trace == get_opaque_trace_state()):
            raise ValueError(
                "jindex: this Tensor was made outside the function that is being traced, so the "
                "write would be lost. Pass t.array in, wrap it in a new Tensor there and return "
                "the result, or make the Tensor over a jax.Ref."
            )

    def write(self, chain: Chain, update: str, value: Any) -> None:
        x = self.contents
        # Everything is validated here, before the buffer can be given up.
        value = parse_value(value, x.dtype, update)
        program, operands = bind(x, x.dtype, chain, update, (value,), parse_options({}), True)
        if self.is_ref:
            on_ref(program, writes=True)(x, value, *operands)
            return
        result = (donating(program) if self._is_private else program)(x, value, *operands)
        self.contents = result
        self._is_private = result is not x and result is not value and _results_are_fresh()


def _results_are_fresh() -> bool:
    """A trace keeps its inputs, as constants or residuals. Without jit, results may share them."""
    return is_eager() and not config.jax_disable_jit
