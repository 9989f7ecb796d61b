"""A barrier that is decided in the backward pass, once the trace shows how the cotangent is made.

Its primitive is the identity. Autodiff moves it to the tangent, and transposes it away.
"""

from typing import Any

import jax
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jindex._parse.work import is_costly, is_stencil, unscaled


def with_cotangent_fence(array: jax.Array) -> jax.Array:
    """`array`, whose cotangent is computed in a pass of its own if that is much work."""
    marked: jax.Array = _mark_p.bind(array)
    return marked


def _transposed(cotangent: Any, _: Any) -> list[Any]:
    # The reads of a stencil get multiples of one cotangent, which is then stored only once.
    shared, rescale = unscaled(cotangent)
    if is_costly(shared) or is_stencil(shared):
        return [rescale(lax.optimization_barrier(shared))]
    return [cotangent]


_mark_p = Primitive("jindex_cotangent_fence")
_mark_p.def_impl(lambda array: array)
_mark_p.def_abstract_eval(lambda array: array)
batching.defvectorized(_mark_p)
ad.primitive_jvps[_mark_p] = lambda primals, tangents: (*primals, with_cotangent_fence(*tangents))
ad.primitive_transposes[_mark_p] = _transposed
mlir.register_lowering(_mark_p, lambda ctx, array: [array])
