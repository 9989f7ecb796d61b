"""Inputs that have to be computed before a call, or XLA would copy the array they are read from.

XLA fuses a read into whatever uses it. If the array is overwritten in between, as in a swap, it
keeps the read valid with a copy of the whole array, in each step of a loop.
"""

from typing import Any

from jindex._parse.setting import is_in_loop, is_overwritten, sources_of
from jindex._plan import ops
from jindex._plan.costs import CPU
from jindex._plan.plan import Plan
from jindex._plan.request import READS, VALUE, Hazards


def hazards_of(op: str, value: Any, indices: dict[int, Any]) -> Hazards:
    inputs = {**indices, VALUE: value}
    sources = [(slot, sources_of(array, CPU.fence_for)) for slot, array in inputs.items()]
    stale = [n for n, found in sources if op not in READS and any(map(is_overwritten, found))]
    return Hazards(
        stale=frozenset(stale),
        loaded=frozenset(n for n, found in sources if n != VALUE and any(map(is_in_loop, found))),
    )


def slots_to_fence(hazards: Hazards, plan: Plan) -> frozenset[int]:
    if plan.costs.fence == "barrier":
        stores_inputs = any(isinstance(op, ops.Scatter | ops.Walk) for op in plan.ops)
        return frozenset() if stores_inputs else hazards.stale
    # Older XLA copies unless the write depends on the read. No fence helps a swap then, but one
    # gives a check the same read of its index that the access has.
    is_checked = any(isinstance(op, ops.Check) and op.requirements for op in plan.ops)
    return hazards.loaded if plan.costs.fence and is_checked else frozenset()
