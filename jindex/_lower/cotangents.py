"""Barriers that are placed in the backward pass, once the trace shows how a cotangent is made.

The primitive that asks for them is the identity. Autodiff moves it to the tangent, and transposes
it away.
"""

from typing import Any

import jax
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jindex._parse.replay import with_work_stored
from jindex._parse.tracers import is_batched


def with_cotangent_fence(array: jax.Array) -> jax.Array:
    """`array`, whose cotangent has any costly work done in passes of its own."""
    marked: jax.Array = _mark_p.bind(array, is_cotangent=False)
    return marked


def _fenced(cotangent: Any) -> Any:
    if is_batched(cotangent):  # the batching rule gets the array that holds every lane
        return _mark_p.bind(cotangent, is_cotangent=True)
    return with_work_stored(cotangent, lax.optimization_barrier)


def _batched(arrays: Any, axes: Any, *, is_cotangent: bool) -> tuple[Any, int]:
    return (_fenced if is_cotangent else with_cotangent_fence)(*arrays), axes[0]


_mark_p = Primitive("jindex_cotangent_fence")
_mark_p.def_impl(lambda array, **_: array)
_mark_p.def_abstract_eval(lambda array, **_: array)
batching.primitive_batchers[_mark_p] = _batched
ad.primitive_jvps[_mark_p] = lambda arrays, tangents, **_: (
    *arrays,
    with_cotangent_fence(*tangents),
)
ad.primitive_transposes[_mark_p] = lambda cotangent, array, **_: [_fenced(cotangent)]
mlir.register_lowering(_mark_p, lambda ctx, array, **_: [array])
