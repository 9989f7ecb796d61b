"""Inputs that have to be computed before a call, or XLA would copy the array they are read from.

XLA fuses a read into whatever uses it. If the array is overwritten in between, as in a swap, it
keeps the read valid with a copy of the whole array, in each step of a loop.
"""

from collections.abc import Sequence
from typing import Any

from jindex._parse.setting import is_in_loop, is_overwritten, sources_of
from jindex._plan import ops
from jindex._plan.costs import CPU
from jindex._plan.plan import Plan
from jindex._plan.request import READS, Hazards


def hazards_of(op: str, inputs: Sequence[Any]) -> Hazards:
    """`inputs` are the value, or None, and then the operands."""
    sources = list(enumerate(sources_of(array, CPU.fence_for) for array in inputs))
    stale = [n for n, found in sources if op not in READS and any(map(is_overwritten, found))]
    return Hazards(
        stale=frozenset(stale),
        loaded=frozenset(n for n, found in sources[1:] if any(map(is_in_loop, found))),
    )


def places_to_fence(hazards: Hazards, plan: Plan) -> frozenset[int]:
    def has(kind: Any) -> bool:
        return any(isinstance(op, kind) for op in plan.ops)

    if plan.costs.fence == "barrier":
        # The inputs of a scatter or a loop are stored anyway.
        return frozenset() if has(ops.Scatter | ops.Walk) else hazards.stale
    # Older XLA copies unless the write depends on the read. No fence helps a swap then, but one
    # gives a check the same read of its index that the access has.
    return hazards.loaded if plan.costs.fence and has(ops.Check) else frozenset()
