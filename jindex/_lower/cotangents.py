"""A fence that is decided in the backward pass, once the trace shows how the cotangent is made.

Its primitive is the identity. Autodiff moves it to the tangent, and transposes it away.
"""

from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jindex._lower.fences import materialised
from jindex._parse.work import is_costly
from jindex._plan.costs import Fence


def with_cotangent_fence(fence: Fence, array: jax.Array) -> jax.Array:
    """`array`, whose cotangent is computed in a pass of its own if that is costly."""
    return _mark_p.bind(array, fence=fence) if fence else array


def _jvp(primals: Any, tangents: Any, *, fence: Fence) -> tuple[Any, Any]:
    return primals[0], with_cotangent_fence(fence, tangents[0])


def _transposed(cotangent: Any, _: Any, *, fence: Fence) -> list[Any]:
    return [materialised(fence, cotangent) if is_costly(cotangent) else cotangent]


_mark_p = Primitive("jindex_cotangent_fence")
_mark_p.def_impl(lambda array, *, fence: array)
_mark_p.def_abstract_eval(lambda array, *, fence: array)
batching.defvectorized(_mark_p)
ad.primitive_jvps[_mark_p] = _jvp
ad.primitive_transposes[_mark_p] = _transposed
mlir.register_lowering(_mark_p, lambda ctx, array, *, fence: [array])
