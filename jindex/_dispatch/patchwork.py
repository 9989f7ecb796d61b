"""Remembering how a staged array was made by writes to constant windows, for the next such write.

That may be joined with them, so that they are unused and JAX drops them. Or it may find that its
window is still constant, and has no tangent to clear.
"""

import functools
import math
from typing import Any, NamedTuple

from jindex._dispatch.notes import Notes, may_keep_notes
from jindex._dispatch.program import Program, costs_in
from jindex._lower.either import Choice
from jindex._parse.entries import History
from jindex._parse.operands import Operands
from jindex._parse.setting import is_stored_since, uses_of
from jindex._parse.tracers import constant_fill
from jindex._plan.joins import Join, layout_for, skips_for_gradient
from jindex._plan.patches import Patch, patch_of
from jindex._plan.request import Request, fitted


class Patchwork(NamedTuple):
    """An array that is `base`, with `values` written to `patches` that do not overlap."""

    base: Any
    is_blank: bool
    # If the array is constant outside some patches, those. They may be older than `base`.
    variable: tuple[Patch, ...] | None
    choice: Choice  # for the reads since the last join, which `shortcuts.py` serves in two ways
    patches: tuple[Patch, ...] = ()
    values: tuple[Any, ...] = ()
    reads: frozenset[int] = frozenset()  # the ids of their equations

    def is_only_use(self, x: Any) -> bool:
        """Whether nothing needs the array `x` but such reads."""
        return self.reads.issuperset(map(id, uses_of(x)))


PATCHWORKS: Notes[Patchwork] = Notes()


def with_earlier_writes(request: Request, x: Any, value: Any, operands: Operands) -> Request:
    """The request, with what it can gain from the writes that made `x`."""
    if (work := _extended(request, x, value)) is None:
        return request
    request = request._replace(is_patch=True)
    layout = layout_for(costs_in(request.setting), request.setting, work.patches, work.is_blank)
    if layout is not None:
        values = tuple(map(operands.add, work.values[:-1]))
        join = Join(work.patches, layout, values, operands.add(work.base))
        return request._replace(join=join, hazards=frozenset())
    *earlier, patch = work.variable or work.patches[-1:]
    return request._replace(meets_constant=bool(earlier) and all(map(patch.fits_beside, earlier)))


def remembering(request: Request, program: Program) -> Program:
    """`program`, which also notes what its result is made of."""
    return functools.partial(_run_and_remember, request, program)


def _run_and_remember(request: Request, program: Program, x: Any, value: Any, *rest: Any) -> Any:
    work = _extended(request, x, value)
    result = program(x, value, *rest)
    if work is not None:
        PATCHWORKS.drop(x)
        setting = request.setting
        if request.join or skips_for_gradient(costs_in(setting), setting, work.patches):
            work.choice.takes_shortcut = True
            work = work._replace(choice=Choice())
        PATCHWORKS.keep(result, work)
    return result


def _extended(request: Request, x: Any, value: Any) -> Patchwork | None:
    costs, setting = costs_in(request.setting), request.setting
    if not (costs.joined_writes and may_keep_notes()):
        return None
    is_scalar = not (value.shape or setting.is_mapped)
    patch = patch_of(request.shape, fitted(request), request.op, is_scalar, is_stored_since(x))
    if patch is None:
        return None
    is_tiny = setting.lanes * math.prod(request.shape) <= costs.joined_cell
    is_blank = is_tiny or setting.history is History.FILLED
    fresh = Patchwork(x, is_blank, () if constant_fill(x) is not None else None, Choice())
    work = PATCHWORKS.about(x) or fresh
    if len(work.variable or work.patches) >= costs.joined_writes:
        work = fresh
    elif not (work.is_only_use(x) and all(map(patch.fits_beside, work.patches))):
        work = fresh._replace(variable=work.variable)
    return work._replace(
        variable=None if work.variable is None else (*work.variable, patch),
        patches=(*work.patches, patch),
        values=(*work.values, value),
        reads=frozenset(),
    )
