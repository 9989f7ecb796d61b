"""Inputs that have to be computed before a call, or XLA would copy the array they are read from.

XLA fuses a read into whatever uses it. If the array is overwritten in between, as in a swap, it
keeps the read valid with a copy of the whole array, in each step of a loop.
"""

from typing import Any

from jindex._parse.setting import is_loaded_in_loop, is_stale
from jindex._plan import ops
from jindex._plan.costs import Costs
from jindex._plan.plan import Plan
from jindex._plan.request import READS, VALUE


def hazards_of(costs: Costs, op: str, value: Any, indices: dict[int, Any]) -> frozenset[int]:
    """The slots of such operands, and `VALUE` for the value."""
    if costs.fence == "cond":
        # Older XLA copies unless the write depends on the read. No fence helps a swap then, but one
        # gives a check the same read of its index that the access has.
        return frozenset(n for n, i in indices.items() if is_loaded_in_loop(i, costs.fence_for))
    written = {**indices, VALUE: value} if costs.fence and op not in READS else {}
    return frozenset(n for n, array in written.items() if is_stale(array, costs.fence_for))


def needs_fences(plan: Plan) -> bool:
    if plan.costs.fence == "cond":
        return any(isinstance(op, ops.Check) and op.requirements for op in plan.ops)
    # These store their inputs in any case.
    return not any(isinstance(op, ops.Scatter | ops.Walk) for op in plan.ops)
