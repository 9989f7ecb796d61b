"""The branch that a failed check takes, which the checks of one function or loop body share.

Each branch is a kernel to compile and two more steps to run. XLA also schedules a loop body of more
than eight steps as a graph, at several times the price for each. `jax.lax` cannot join them: only
when a check is lowered is it known that JAX has kept both.
"""

from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

_MAY_WAIT = "jindex.may_wait"
# An error is not put off until after these, which may run for long or have side effects.
_LASTING = ("stablehlo.while", "stablehlo.custom_call")
_LONGEST_BLOCK = 4096  # operations, because MLIR finds each by counting from the start


def where_failed(failed: Any, may_wait: bool, symbols: Any) -> Any:
    """The insertion point for code that runs if the integer `failed` is 1, or another check fails.

    With `may_wait`, that code may be moved down to a later check.
    """
    if branch := _waiting_branch(ir.InsertionPoint.current.block, symbols):
        either = stablehlo.OrOp(branch.operands[0], failed)
        branch.operands[0] = either.result
        branch.move_after(either)
        del branch.attributes[_MAY_WAIT]
    else:
        branch = stablehlo.CaseOp([], failed, 2)
        for region in branch.regions:
            with ir.InsertionPoint(region.blocks.append()):
                stablehlo.return_([])
    if may_wait:
        branch.attributes[_MAY_WAIT] = ir.UnitAttr.get()
    return ir.InsertionPoint.at_block_terminator(branch.regions[1].blocks[0])


def _waiting_branch(block: Any, symbols: Any) -> Any:
    if len(block.operations) <= _LONGEST_BLOCK:
        for op in reversed(block.operations):
            if _MAY_WAIT in op.attributes:
                return op
            if _is_lasting(op.operation, symbols):
                break
    return None


def _is_lasting(op: Any, symbols: Any) -> bool:
    if op.name == "func.call":
        op = symbols[op.attributes["callee"].value].operation
    inside = (inner for region in op.regions for block in region for inner in block)
    return op.name in _LASTING or any(_is_lasting(inner.operation, symbols) for inner in inside)
