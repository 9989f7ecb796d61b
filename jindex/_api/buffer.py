"""The storage that a `Tensor` shares with its views, and when it may be reused."""

from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state

from jindex._dispatch.call import Chain, is_x64, prepare
from jindex._dispatch.program import program_for, ref_program_for
from jindex._parse.operands import Operands
from jindex._parse.options import parse_options

_config: Any = jax.config


class Buffer:
    """Holds an array or a `jax.Ref`.

    An array is donated to a write only while it is private: an earlier write made it, and nothing
    outside has seen it since.
    """

    __slots__ = ("_is_private", "_trace", "contents", "is_frozen", "is_ref")

    def __init__(self, contents: Any, is_frozen: bool = False) -> None:
        self.contents = contents
        self.is_ref = not is_frozen and isinstance(contents, jax.Ref)
        self.is_frozen = is_frozen
        self._is_private = False
        self._trace = get_opaque_trace_state()

    def read(self, chain: Chain) -> Any:
        if not chain:
            self._is_private = False
            return self.contents[...] if self.is_ref else self.contents
        operands = Operands()
        request, _ = prepare(self.contents, chain, "get", None, parse_options({}), operands)
        self._is_private &= operands.eager  # a trace keeps its inputs, as constants or residuals
        if self.is_ref:
            return ref_program_for(request, is_x64())(self.contents, *operands.values)
        result = program_for((request,), is_x64())(self.contents, *operands.values)
        self._is_private &= result is not self.contents and not _config.jax_disable_jit
        return result

    def check_writable(self) -> None:
        if self.is_frozen:
            raise ValueError(
                "jindex: this Tensor came through a jit or scan boundary, so it is read-only: the "
                "Tensor on the other side would not see the write. Write to t.copy() and return it."
            )
        if not self.is_ref and self._trace != get_opaque_trace_state():
            raise ValueError(
                "jindex: this Tensor was made outside the function that is being traced, so the "
                "write would be lost. Pass t.array in, wrap it in a new Tensor there and return "
                "the result, or make the Tensor over a jax.Ref."
            )

    def write(self, chain: Chain, update: str, value: Any) -> None:
        operands = Operands()
        # Everything is validated here, before the buffer can be given up.
        request, (value,) = prepare(
            self.contents, chain, update, value, parse_options({}), operands, once=True
        )
        if self.is_ref:
            ref_program_for(request, is_x64())(self.contents, value, *operands.values)
            return
        before = self.contents
        program = program_for((request,), is_x64(), self._is_private)
        self.contents = program(before, value, *operands.values)
        is_new = self.contents is not before and self.contents is not value
        self._is_private = is_new and operands.eager and not _config.jax_disable_jit
