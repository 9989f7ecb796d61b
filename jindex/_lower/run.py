"""Running a plan: one rule for each transfer op."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax

from jindex._lower import fences
from jindex._lower.by_row import read_by_row, sum_by_row
from jindex._lower.check import Claim
from jindex._lower.duplicates import Points, fold
from jindex._lower.indexed import gather, scatter
from jindex._lower.inverse import inverse_gather, inverse_read, inverse_scatter
from jindex._lower.positions import Frame, Positions, spread_to
from jindex._lower.rows import take, taken_in_blocks
from jindex._lower.stepped_slices import with_planned_gradient
from jindex._lower.steps import also_on_keys, interleave, padded
from jindex._lower.tangents import recomputed, with_tangent
from jindex._lower.updates import combine
from jindex._lower.walks import walk
from jindex._lower.windows import add_to_window, overwrite_window, put_window, take_window
from jindex._normalise.expressions import Affine
from jindex._parse.entries import Operand, operand_name
from jindex._plan import ops
from jindex._plan.plan import Plan


class Context(Positions):
    """The operands of a call, and the function of an `apply`."""

    def __init__(self, plan: Plan, operands: Sequence[Any], function: Any = None) -> None:
        super().__init__(plan, operands)
        self.function = function

    def where(self, op: ops.Select | ops.Combine) -> Any:
        return self.holds(op.where, Frame(op.axes, op.shape)) if op.where else None

    def starts(
        self, op: ops.DynamicSlice | ops.ViewCopy | ops.Overwrite | ops.AddWindow
    ) -> list[Any]:
        return [self.affine(start) for start in op.starts]


def run(plan: Plan, context: Context, x: Any, value: Any) -> Any:
    operands = {operand_name(slot): operand for slot, operand in enumerate(context.operands)}
    return run_ops(plan.ops, context, {"x": x, "value": value} | operands)[plan.result]


def run_ops(steps: Sequence[ops.Op], context: Context, arrays: dict[str, Any]) -> dict[str, Any]:
    """The check is left to the caller, which shares one between the leaves of a pytree."""
    arrays = dict(arrays)
    for op in steps:
        if not isinstance(op, ops.Check):
            arrays[op.output] = _RULES[type(op)](op, context, *(arrays[name] for name in op.inputs))
    return arrays


def claims(plan: Plan, context: Context) -> list[Claim]:
    def evaluated(item: Any, dtype: Any = None) -> Any:
        if isinstance(item, int):
            return dtype.type(item)
        if isinstance(item, Operand):
            return context.operands[item.slot]
        return context.affine(item) if isinstance(item, Affine) else context.table(item)

    found = []
    for op in plan.ops:
        for fact in op.requirements if isinstance(op, ops.Check) else ():
            value = evaluated(fact.value)
            low, high = evaluated(fact.low, value.dtype), evaluated(fact.high, value.dtype)
            details = tuple(map(evaluated, fact.details))
            shift = fact.value.shift if isinstance(fact.value, Operand) else 0
            found.append(Claim(value, low, high, fact.error, fact.message, details, shift))
    return found


_RULES: dict[type[ops.Op], Callable[..., Any]] = {}
_Rule = TypeVar("_Rule", bound=Callable[..., Any])


def _rule(function: _Rule) -> _Rule:
    """Register a function for the op that its first parameter is annotated with."""
    _RULES[function.__annotations__["op"]] = function
    return function


@_rule
def _full(op: ops.Full, context: Context) -> Any:
    return lax.full(op.shape, op.fill, op.dtype)


@_rule
def _cast(op: ops.Cast, context: Context, x: Any) -> Any:
    return lax.convert_element_type(x, op.dtype)


@_rule
def _reshape(op: ops.Reshape, context: Context, x: Any) -> Any:
    return lax.reshape(x, op.shape)


@_rule
def _transpose(op: ops.Transpose, context: Context, x: Any) -> Any:
    return lax.transpose(x, op.order)


@_rule
def _flip(op: ops.Flip, context: Context, x: Any) -> Any:
    return also_on_keys(lambda x: lax.rev(x, op.axes), x)


@_rule
def _broadcast(op: ops.Broadcast, context: Context, x: Any) -> Any:
    return lax.broadcast_in_dim(x, op.shape, op.dimensions)


@_rule
def _pad(op: ops.Pad, context: Context, x: Any) -> Any:
    widths = [(0, new - old, 0) for new, old in zip(op.shape, x.shape, strict=True)]
    return padded(x, widths)


@_rule
def _concatenate(op: ops.Concatenate, context: Context, *parts: Any) -> Any:
    return lax.concatenate(parts, op.axis)


@_rule
def _slice(op: ops.Slice, context: Context, x: Any) -> Any:
    triples = zip(op.starts, op.shape, op.steps, strict=True)
    limits = [start + (length - 1) * step + 1 for start, length, step in triples]
    sliced = lax.slice(x, op.starts, limits, op.steps if max(op.steps) > 1 else None)
    return with_planned_gradient(op, context.costs.fence, x, sliced) if op.gradient else sliced


@_rule
def _dynamic_slice(op: ops.DynamicSlice, context: Context, x: Any) -> Any:
    return take_window(x, context.starts(op), op.shape)


@_rule
def _gather(op: ops.Gather, context: Context, x: Any) -> Any:
    return _indexed(gather, op, context, x)


@_rule
def _select(op: ops.Select, context: Context, chosen: Any, otherwise: Any) -> Any:
    return lax.select(
        spread_to(context.where(op), op.shape), chosen, spread_to(otherwise, op.shape)
    )


@_rule
def _combine(op: ops.Combine, context: Context, old: Any, *value: Any) -> Any:
    return combine(op.update, context.function, context.where(op), old, *value)


@_rule
def _masked_update(op: ops.MaskedUpdate, context: Context, old: Any, mask: Any, value: Any) -> Any:
    def updated(old: Any, mask: Any, value: Any) -> Any:
        return combine(op.update, None, mask, old, lax.broadcast(value, op.shape))

    return fences.apart(op.fence, updated, old, mask, value)


@_rule
def _interleave(op: ops.Interleave, context: Context, window: Any, value: Any) -> Any:
    return interleave(op, context.dtype, window, value)


@_rule
def _view_copy(op: ops.ViewCopy, context: Context, x: Any, value: Any) -> Any:
    return put_window(x, context.starts(op), value)


@_rule
def _overwrite(op: ops.Overwrite, context: Context, x: Any, value: Any) -> Any:
    return overwrite_window(op.fence, x, context.starts(op), value)


@_rule
def _add_window(op: ops.AddWindow, context: Context, x: Any, value: Any) -> Any:
    return add_to_window(op.update, x, context.starts(op), value)


@_rule
def _walk(op: ops.Walk, context: Context, x: Any, *value: Any) -> Any:
    return walk(op, context, functools.partial(combine, op.update, context.function), x, *value)


@_rule
def _scatter(op: ops.Scatter, context: Context, x: Any, value: Any) -> Any:
    return _indexed(scatter, op, context, x, value)


def _indexed(move: Callable[..., Any], op: ops.Indexed, context: Context, *arrays: Any) -> Any:
    if op.recomputes:
        return recomputed(lambda *arrays: move(op, context.fresh(), *arrays))(*arrays)
    return move(op, context, *arrays)


@_rule
def _materialise(op: ops.Materialise, context: Context, x: Any) -> Any:
    materialised = functools.partial(fences.materialised, op.fence)
    return with_tangent(lambda x: x, materialised)(x) if op.tangent_only else materialised(x)


@_rule
def _repeats(op: ops.Repeats, context: Context) -> Any:
    return lax.reshape(Points(context, op.duplicates).repeats(), op.shape)


@_rule
def _fold(op: ops.Fold, context: Context, old: Any, repeats: Any, *value: Any) -> Any:
    step = functools.partial(combine, op.update, context.function)
    return fold(op, context, step, repeats, old, *value)


@_rule
def _sum_duplicates(op: ops.SumDuplicates, context: Context, value: Any) -> Any:
    points = Points(context, op.duplicates)
    sums = points.compact_sums if op.compact else points.sums
    return points.by_point(functools.partial(sums, dtype=op.dtype, block=op.block), op.axes, value)


@_rule
def _take_last(op: ops.TakeLast, context: Context, value: Any) -> Any:
    points = Points(context, op.duplicates)
    return points.by_point(
        lambda rows: taken_in_blocks(take, rows, points.last(), op.block, op.dtype), op.axes, value
    )


@_rule
def _inverse_gather(op: ops.InverseGather, context: Context, x: Any, value: Any) -> Any:
    return inverse_gather(op, context, x, value)


@_rule
def _inverse_scatter(op: ops.InverseScatter, context: Context, x: Any, value: Any) -> Any:
    return inverse_scatter(op, context, x, value)


@_rule
def _inverse_read(op: ops.InverseRead, context: Context, x: Any) -> Any:
    return inverse_read(op, context, x)


@_rule
def _sum_by_row(op: ops.SumByRow, context: Context, x: Any, value: Any) -> Any:
    return sum_by_row(op, context, x, value)


@_rule
def _read_by_row(op: ops.ReadByRow, context: Context, x: Any) -> Any:
    return read_by_row(op, context, x)


@_rule
def _total(op: ops.Total, context: Context, x: Any, count: Any = None) -> Any:
    total = lax.reduce_sum(x, tuple(range(x.ndim)))
    return total if count is None else lax.div(total, count)


@_rule
def _size(op: ops.Size, context: Context) -> Any:
    static = np.asarray(math.prod(n for n in op.lengths if isinstance(n, int)), op.dtype)
    others = (context.scalar(n) for n in op.lengths if not isinstance(n, int))
    return functools.reduce(
        lax.mul, (lax.convert_element_type(n, op.dtype) for n in others), jnp.asarray(static)
    )
