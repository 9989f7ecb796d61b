"""Two ways to one array, of which a later part of the trace picks the quicker.

They are equal, so no result depends on the choice or on when it is made. XLA drops the other.
"""

from dataclasses import dataclass
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jindex._parse.tracers import EITHER


@dataclass(eq=False)
class Choice:
    takes_shortcut: bool = False

    def of(self, shortcut: Any, usual: Any) -> Any:
        return shortcut if self.takes_shortcut else usual


def either(shortcut: Any, usual: Any, *, choice: Choice) -> jax.Array:
    chosen: jax.Array = _either_p.bind(shortcut, usual, choice=choice)
    return chosen


def _batched(arrays: Any, axes: Any, *, choice: Choice) -> tuple[Any, int]:
    pairs = list(zip(arrays, axes, strict=True))
    lanes = next(array.shape[axis] for array, axis in pairs if axis is not None)
    return either(*(batching.bdim_at_front(*pair, lanes) for pair in pairs), choice=choice), 0


def _transposed(cotangent: Any, *arrays: Any, choice: Choice) -> list[Any]:
    cotangents = choice.of([cotangent, None], [None, cotangent])
    return [
        c if ad.is_undefined_primal(a) else None for c, a in zip(cotangents, arrays, strict=True)
    ]


_either_p = Primitive(EITHER)
_either_p.def_impl(lambda shortcut, usual, choice: usual)
_either_p.def_abstract_eval(lambda shortcut, usual, choice: usual)
batching.primitive_batchers[_either_p] = _batched
ad.primitive_jvps[_either_p] = lambda arrays, tangents, choice: (
    either(*arrays, choice=choice),
    either(*map(ad.instantiate_zeros, tangents), choice=choice),
)
ad.primitive_transposes[_either_p] = _transposed
mlir.register_lowering(
    _either_p, lambda ctx, *arrays, choice: [choice.of(*arrays)], cacheable=False
)
