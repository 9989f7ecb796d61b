"""Fences between x and the other inputs of a write, which older XLA would read as it overwrites x.

It updates a window in place, and knows not to fuse a read of the same array into that. But it does
not see that a reshaped array is the same. No trace can rule that out: XLA also inlines functions
and short loops, and drops work such as `x * 1`.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax

from jindex._lower.fences import materialised, stored_if_batched
from jindex._plan import ops
from jindex._plan.costs import FUSES_OVERLAPS
from jindex._plan.plan import Plan
from jindex._plan.request import READS, VALUE, Request, fitted


def overlaps_of(op: str, value: Any, indices: dict[int, Any]) -> frozenset[int]:
    """The slots of operands that could be read from x, and `VALUE` for a value or a function."""
    if op in READS or not FUSES_OVERLAPS:
        return frozenset()
    traced = (n for n, a in {**indices, VALUE: value}.items() if isinstance(a, jax.core.Tracer))
    return frozenset([*traced, VALUE] if op == "apply" else traced)


class Exposed(NamedTuple):
    """The operands that XLA could read between the writes of two elements."""

    slots: frozenset[int] = frozenset()
    if_batched: bool = False  # there is only one element, unless a later vmap adds more

    def fenced(self, x: Any, operands: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
        if self.if_batched:
            return stored_if_batched(x), operands
        pairs = enumerate(operands)
        return x, tuple(materialised("cond", a) if n in self.slots else a for n, a in pairs)


def exposed_operands(request: Request, *plans: Plan) -> Exposed:
    if not ((slots := request.overlaps - {VALUE}) and any(map(_updates_window, plans))):
        return Exposed()
    is_conditional = any(getattr(op, "where", ()) for plan in plans for op in plan.ops)
    # One fence more would make a loop of such writes too long for XLA to run step by step.
    return Exposed(slots, if_batched=fitted(request).size == 1 and not is_conditional)


def with_overlap_fenced(request: Request, plan: Plan) -> Plan:
    """The plan, with a fence for x or the value in front if it needs one."""
    # A constant x has a tangent of zeros, which shares no memory.
    if VALUE not in request.overlaps or request.setting.is_x_constant or not _updates_window(plan):
        return plan
    name, shape = "value", request.value_shape
    sizes = math.prod(request.shape), math.prod(shape or ())
    if shape is None or plan.costs.fences_x(*sizes, request.setting):
        name, shape = "x", request.shape
    fence = ops.Materialise(inputs=(name,), output=name, shape=shape, fence="cond")
    return replace(plan, ops=(fence, *plan.ops))


def _updates_window(plan: Plan) -> bool:
    """XLA makes a scatter of a single point such an update too."""
    return any(
        isinstance(op, ops.ViewCopy | ops.Overwrite | ops.AddWindow | ops.Walk)
        or (isinstance(op, ops.Scatter) and all(length == 1 for length in op.at.points_shape))
        for op in plan.ops
    )
