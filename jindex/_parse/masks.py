"""A mask becomes an entry: as it is, or as the positions of its Trues."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from jindex._parse import concrete
from jindex._parse.entries import Mask, Point, Shape
from jindex._parse.items import TRACED
from jindex._parse.operands import Operands
from jindex._parse.options import Options
from jindex._parse.patterns import as_run
from jindex._parse.positions import no_positions


class MaskUse(NamedTuple):
    """Of a call whose result has the same shape however many elements a mask selects."""

    value_shape: Shape
    # Whether a pass over all elements beats their positions. It takes the size of the array, the
    # number of selected elements, and the length of the innermost axis after the mask, or 1.
    prefers_pass: Callable[[int, int, int], bool]


def check_mask_shape(mask: Any, axis: int, lengths: Shape) -> None:
    for offset, (given, length) in enumerate(zip(mask.shape, lengths, strict=True)):
        if given != length and given != 0 and length is not None:  # NumPy lets an empty mask by
            raise IndexError(
                f"jindex: the mask has size {given} where axis {axis + offset} has size {length}. "
                f"A mask must have the shape of the axes it covers, here {lengths}."
            )


def parse_mask(
    mask: Any,
    around: tuple[Shape, Shape],
    options: Options,
    operands: Operands,
    may_stay: bool,
    use: MaskUse | None,
) -> tuple[Point | Mask, Any]:
    """The entry, and under `jit` its positions if they are constant.

    A concrete mask stays a mask where the program need not depend on its count, so that a new
    count compiles nothing. `around` is the axes before it and after it.
    """
    size = math.prod(mask.shape)
    if size == 0:
        return no_positions((0,), mask.shape), None
    if isinstance(mask, TRACED):
        return Mask(operands.add(mask), None), None
    if may_stay and use and use.value_shape == () and options.size is None and not operands.staged:
        # Nothing depends on the count.
        return Mask(operands.add(concrete.snapshot(mask)), None), None
    is_seen = concrete.is_cheap_to_see(mask)
    if may_stay and (use or not is_seen):
        trues = concrete.count_trues(mask)
        if not (use and is_seen and _is_better_listed(trues, size, around, operands, use)):
            return Mask(operands.add(concrete.snapshot(mask)), trues), None
    positions = concrete.true_positions(mask)
    if positions.size == 0:
        return no_positions((0,), mask.shape), None
    if operands.staged and (run := as_run(positions)):
        return Point(run, mask.shape), positions
    return Point(operands.listed(positions, size), mask.shape), positions


def _is_better_listed(
    trues: int, size: int, around: tuple[Shape, Shape], operands: Operands, use: MaskUse
) -> bool:
    if trues != 1 and trues in use.value_shape:  # the value has a row for each
        return True
    # Under jit the count is fixed anyway. A length that is not static counts as 1.
    before, after = ([n for n in axes if type(n) is int and n != 1] for axes in around)
    others, row = math.prod(before + after), after[-1] if after else 1
    return operands.staged and not use.prefers_pass(others * size, others * trues, row)
