"""The gradient of a strided slice, chosen once the trace shows how its cotangent is made.

The primitive takes an array and its slice, and returns the slice. Autodiff moves it to their
tangents. Its transpose gives the whole cotangent to the array, so the slice's own rule never runs.
"""

from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jindex._lower.steps import Grid, in_zeros
from jindex._parse.work import making_of
from jindex._plan.costs import Fence
from jindex._plan.ops import Slice


def with_planned_gradient(op: Slice, fence: Fence, x: Any, sliced: Any) -> jax.Array:
    marked: jax.Array = _slice_p.bind(x, sliced, op=op, fence=fence)
    return marked


def _transposed(cotangent: Any, x: Any, sliced: Any, *, op: Slice, fence: Fence) -> list[Any]:
    if isinstance(cotangent, ad.Zero):
        return [None, None]
    lanes = cotangent.ndim - len(op.steps)
    grid = Grid(x.aval.shape, (0,) * lanes + op.starts, cotangent.shape, (1,) * lanes + op.steps)
    spread = op.gradient[making_of(cotangent)]
    return [in_zeros(grid, spread, fence, cotangent), None]


def _batched(arrays: Any, axes: Any, **parameters: Any) -> tuple[Any, int]:
    arrays = [jax.numpy.moveaxis(array, axis, 0) for array, axis in zip(arrays, axes, strict=True)]
    return _slice_p.bind(*arrays, **parameters), 0


_slice_p = Primitive("jindex_stepped_slice")
_slice_p.def_impl(lambda x, sliced, **_: sliced)
_slice_p.def_abstract_eval(lambda x, sliced, **_: sliced)
batching.primitive_batchers[_slice_p] = _batched
ad.primitive_jvps[_slice_p] = lambda arrays, tangents, **parameters: (
    arrays[1],
    _slice_p.bind(*map(ad.instantiate_zeros, tangents), **parameters),
)
ad.primitive_transposes[_slice_p] = _transposed
mlir.register_lowering(_slice_p, lambda ctx, x, sliced, **_: [sliced])
