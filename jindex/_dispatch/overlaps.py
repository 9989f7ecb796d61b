"""Values that are stored before a write, because older XLA would read them as it overwrites them.

It updates a window in place, and knows not to fuse a read of the same array into that. But it does
not see that a reshaped array is the same. Then elements that are already written are read as old.
"""

from dataclasses import replace
from typing import Any

from jindex._parse.entries import Overlap
from jindex._parse.setting import may_be_reshaped
from jindex._parse.tracers import staged_value, transforms
from jindex._plan import ops
from jindex._plan.costs import FUSES_OVERLAPS
from jindex._plan.plan import Plan
from jindex._plan.request import Request


def overlap_of(x: Any, value: Any, is_basic: bool) -> Overlap:
    if not (FUSES_OVERLAPS and staged_value(value)):
        return Overlap.NEVER
    # In forward mode the tangent is written too, and that of `jacfwd` is a reshaped identity.
    is_plain = is_basic and not may_be_reshaped(x) and "JVPTrace" not in transforms()
    return Overlap.IF_DISGUISED if is_plain else Overlap.ALWAYS


def with_value_stored(request: Request, plan: Plan) -> Plan:
    """The plan, with a fence for the value in front if it needs one."""
    may_overlap = request.overlap is Overlap.ALWAYS
    if request.overlap is Overlap.IF_DISGUISED and not plan.is_for_tangents:
        may_overlap = any(map(_disguises, plan.ops))
    # A constant x has a tangent of zeros, which shares no memory.
    if not may_overlap or request.setting.is_x_constant or not any(map(_updates_window, plan.ops)):
        return plan
    shape = request.value_shape or ()
    fence = ops.Materialise(inputs=("value",), output="value", shape=shape, fence="cond")
    return replace(plan, ops=(fence, *plan.ops))


def _updates_window(op: ops.Op) -> bool:
    if isinstance(op, ops.Scatter):  # XLA makes one with a single point such an update
        return all(length == 1 for length in op.at.points_shape)
    return isinstance(op, ops.ViewCopy | ops.Overwrite | ops.AddWindow)


def _disguises(op: ops.Op) -> bool:
    is_reshape = isinstance(op, ops.Reshape | ops.Transpose) and op.inputs == ("x",)
    return is_reshape or isinstance(op, ops.Flip)
