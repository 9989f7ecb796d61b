"""Inputs that have to be computed before a call, or XLA would copy the array they are read from.

XLA fuses a read into whatever uses it. If the array is overwritten in between, as in a swap, it
keeps the read valid with a copy of the whole array, in each step of a loop.
"""

from typing import Any

from jindex._parse.setting import is_loaded_in_loop, is_stale
from jindex._plan import ops
from jindex._plan.costs import CPU
from jindex._plan.plan import Plan
from jindex._plan.request import READS, VALUE, Hazards


def hazards_of(op: str, value: Any, indices: dict[int, Any]) -> Hazards:
    written = {} if op in READS else {**indices, VALUE: value}
    return Hazards(
        stale=frozenset(n for n, array in written.items() if is_stale(array, CPU.fence_for)),
        loaded=frozenset(n for n, i in indices.items() if is_loaded_in_loop(i, CPU.fence_for)),
    )


def slots_to_fence(hazards: Hazards, plan: Plan) -> frozenset[int]:
    if plan.costs.fence == "barrier":
        stores_inputs = any(isinstance(op, ops.Scatter | ops.Walk) for op in plan.ops)
        return frozenset() if stores_inputs else hazards.stale
    # Older XLA copies unless the write depends on the read. No fence helps a swap then, but one
    # gives a check the same read of its index that the access has.
    is_checked = any(isinstance(op, ops.Check) and op.requirements for op in plan.ops)
    return hazards.loaded if plan.costs.fence and is_checked else frozenset()
