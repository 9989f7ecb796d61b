"""Long rows for the select that a concrete mask of all of x becomes.

LLVM unrolls a short row, and may then make a branch of each element's select, which an irregular
mask makes slow. So does a single row that threads share out unevenly.
"""

import math

from jindex._normalise.expressions import Flags, Lookup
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
    shape = rows, math.prod(x.shape) // rows
    flags = Wire(operand_name(mask.slot), mask.shape, bool)
    inputs = b.reshape(x, shape), b.reshape(flags, shape), b.reshape(value, ())
    written = b.emit(ops.MaskedUpdate, *inputs, update=update, fence=b.costs.fence)
    return b.restored(written, x.shape)


def _whole_mask(selection: Selection) -> Operand | None:
    """The mask that alone decides which elements of x are selected."""
    match [condition.flag for condition in selection.conditions]:
        case [Lookup(Flags(mask) as flags, at)] if at == selection.coordinates:
            return mask if flags.shape == selection.source_shape == (selection.size,) else None
    return None
