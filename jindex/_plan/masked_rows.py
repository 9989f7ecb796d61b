"""Long rows for the select that a concrete mask of all of x becomes.

LLVM unrolls a short row, and may then make a branch of each element's select, which an irregular
mask makes slow. So does a single row that threads share out unevenly.
"""

import math

from jindex._normalise.expressions import Flags, Lookup, is_true
from jindex._normalise.selection import Selection
from jindex._parse.entries import Operand, operand_name
from jindex._plan import ops
from jindex._plan.builder import Builder, Wire


def write_in_long_rows(
    b: Builder, x: Wire, selection: Selection, update: str, value: Wire | None
) -> Wire | None:
    """The written array, if its own rows would be slow."""
    mask = _whole_mask(selection)
    # The arithmetic of a gradient, and that around a traced mask, gains more by being fused.
    if not (mask and value) or value.varying or b.requires_grad or b.setting.is_mask_traced:
        return None
    if not (rows := b.costs.mask_rows_for(x.shape, b.setting.lanes)):
        return None
    shape, flags = (
        (rows, math.prod(x.shape) // rows),
        Wire(operand_name(mask.slot), mask.shape, bool),
    )
    inputs = b.reshape(x, shape), b.reshape(flags, shape), b.reshape(value, ())
    return b.restored(
        b.emit(ops.MaskedUpdate, *inputs, update=update, fence=b.costs.fence), x.shape
    )


def _whole_mask(selection: Selection) -> Operand | None:
    """The mask that alone decides which elements of x are selected."""
    if len(selection.conditions) != 1 or len(selection.source_shape) != 1:
        return None
    (condition,), (position,) = selection.conditions, selection.coordinates
    atom = (condition.value + 1).atom
    if not (isinstance(atom, Lookup) and isinstance(atom.table, Flags)):
        return None
    is_whole = atom.table.shape == selection.source_shape == (selection.size,)
    return atom.table.mask if is_whole and condition == is_true(atom.table.mask, position) else None
