"""Work on a cotangent that is done in the backward pass, once the trace shows how it is made.

The primitive that asks for it is the identity. Autodiff moves it to the tangent, and transposes it
away.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jindex._parse.replay import with_work_stored
from jindex._parse.tracers import MARK, is_batched

Rewrite = Callable[[Any], Any]  # gives an array that is equal to its argument


def with_cotangent(array: jax.Array, rewrite: Rewrite) -> jax.Array:
    marked: jax.Array = _mark_p.bind(array, rewrite=rewrite, is_cotangent=False)
    return marked


def fenced(cotangent: Any) -> Any:
    """With any costly work done in passes of its own."""
    return with_work_stored(cotangent, lax.optimization_barrier)


def _rewritten(cotangent: Any, rewrite: Rewrite) -> Any:
    if is_batched(cotangent):  # the batching rule gets the array that holds every lane
        return _mark_p.bind(cotangent, rewrite=rewrite, is_cotangent=True)
    return cotangent if isinstance(cotangent, ad.Zero) else rewrite(cotangent)


def _batched(arrays: Any, axes: Any, *, rewrite: Rewrite, is_cotangent: bool) -> tuple[Any, int]:
    return (_rewritten if is_cotangent else with_cotangent)(arrays[0], rewrite), axes[0]


_mark_p = Primitive(MARK)
_mark_p.def_impl(lambda array, **_: array)
_mark_p.def_abstract_eval(lambda array, **_: array)
batching.primitive_batchers[_mark_p] = _batched
ad.primitive_jvps[_mark_p] = lambda arrays, tangents, rewrite, **_: (
    *arrays,
    with_cotangent(tangents[0], rewrite),
)
ad.primitive_transposes[_mark_p] = lambda cotangent, array, rewrite, **_: [
    _rewritten(cotangent, rewrite)
]
mlir.register_lowering(_mark_p, lambda ctx, array, **_: [array])
