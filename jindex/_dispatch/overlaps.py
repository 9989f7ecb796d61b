"""A fence between x and a write's value, which older XLA would read from x as it overwrites that.

It updates a window in place, and knows not to fuse a read of the same array into that. But it does
not see that a reshaped array is the same. No trace can rule that out: XLA also inlines functions
and short loops, and drops work such as `x * 1`.
"""

import math
from dataclasses import replace

from jindex._plan import ops
from jindex._plan.plan import Plan
from jindex._plan.request import Request


def with_overlap_fenced(request: Request, plan: Plan) -> Plan:
    """The plan, with such a fence in front if it needs one."""
    # A constant x has a tangent of zeros, which shares no memory.
    may_overlap = request.may_overlap and not request.setting.is_x_constant
    if not (may_overlap and any(map(_updates_window, plan.ops))):
        return plan
    name, shape = "value", request.value_shape or ()
    if plan.costs.fences_x(math.prod(request.shape), math.prod(shape), request.setting):
        name, shape = "x", request.shape
    fence = ops.Materialise(inputs=(name,), output=name, shape=shape, fence="cond")
    return replace(plan, ops=(fence, *plan.ops))


def _updates_window(op: ops.Op) -> bool:
    if isinstance(op, ops.Scatter):  # XLA makes one with a single point such an update
        return all(length == 1 for length in op.at.points_shape)
    return isinstance(op, ops.ViewCopy | ops.Overwrite | ops.AddWindow | ops.Walk)
