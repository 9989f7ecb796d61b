"""The gradient of a strided slice, chosen once the trace shows how its cotangent is made.

The primitive takes an array and its slice, and returns the slice. Autodiff moves it to their
tangents. Its transpose gives the whole cotangent to the array, so the slice's own rule never runs.
"""

from typing import Any

import jax
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jindex._lower.fences import barrier
from jindex._lower.steps import Grid, dilated, is_on, repeated
from jindex._parse.entries import INT32, Shape
from jindex._parse.work import making_of
from jindex._plan.costs import Fence
from jindex._plan.ops import Slice, Spread


def with_planned_gradient(op: Slice, fence: Fence, x: Any, sliced: Any) -> jax.Array:
    marked: jax.Array = _slice_p.bind(x, sliced, op=op, fence=fence)
    return marked


def _transposed(cotangent: Any, x: Any, sliced: Any, *, op: Slice, fence: Fence) -> list[Any]:
    if isinstance(cotangent, ad.Zero):
        return [None, None]
    lanes = cotangent.ndim - len(op.steps)
    grid = Grid(x.aval.shape, (0,) * lanes + op.starts, cotangent.shape, (1,) * lanes + op.steps)
    spread = op.gradient[making_of(cotangent)]
    return [_in_zeros(grid, spread, fence, cotangent), None]


def _in_zeros(grid: Grid, spread: Spread, fence: Fence, value: Any) -> Any:
    """`value` on the grid, and zeros elsewhere."""
    axes = range(value.ndim)
    match spread:
        case "pad":
            return dilated(grid, value)
        case "pad each":
            return _padded_in_turn(grid, axes, value)
        case "fold":
            folded = _in_zeros(_folded(grid), "pad each", fence, lax.expand_dims(value, (-1,)))
            return barrier(fence, lax.reshape(barrier(fence, folded), grid.shape))
        case "repeat":
            row = _along(grid, axes[-1], grid.shape)
            value = repeated(row.aligned(), _padded_in_turn(grid, axes[:-1], value))
            return lax.select(is_on(row, fence, INT32), value, lax.full_like(value, 0))


def _padded_in_turn(grid: Grid, axes: range, value: Any) -> Any:
    """Nested, the paddings test only the innermost step for each element."""
    for axis in axes:
        # Counted from the same end, two steps' tests can look alike, and LLVM would make them one.
        is_turned = grid.steps[axis] > 1 and any(step > 1 for step in grid.steps[axis + 1 :])
        turned = (axis,) if is_turned else ()
        line = _along(grid, axis, value.shape, is_turned)
        value = lax.rev(dilated(line, lax.rev(value, turned)), turned)
    return value


def _along(grid: Grid, axis: int, shape: Shape, from_end: bool = False) -> Grid:
    """The grid on one axis. It covers the others, which are as long as in `shape`."""
    whole, start, length, step = (part[axis] for part in grid)
    cuts = [(n, 0, n, 1) for n in shape]
    cuts[axis] = whole, whole - 1 - start - (length - 1) * step if from_end else start, length, step
    return Grid(*zip(*cuts, strict=True))


def _folded(grid: Grid) -> Grid:
    *outer, (whole, start, length, step) = zip(*grid, strict=True)
    inner = (whole // step, start // step, length, 1), (step, start % step, 1, 1)
    return Grid(*zip(*outer, *inner, strict=True))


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
