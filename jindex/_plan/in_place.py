"""Whether XLA updates a constant window of x in place or in a pass.

It works in place if it cannot see the start, and in a pass with threads if the update reads x.
"""

import math
from dataclasses import replace

from jindex._normalise.expressions import Hidden, Within, of
from jindex._parse.entries import History, Stencil
from jindex._plan.builder import Builder, Wire
from jindex._plan.costs import is_at_least
from jindex._plan.fusion import branches_often, computes_in_place
from jindex._plan.geometry import Geometry, moves, survey
from jindex._plan.selects import saves_pass, sets_short_rows, shares_pass


def in_place(b: Builder, x: Wire, geometry: Geometry, update: str, value: Wire | None) -> Geometry:
    """The same selection, with one start or a condition hidden if that pays."""
    if not _is_constant_block(geometry):
        return geometry
    if shares_pass(b, x, geometry, update, value):
        b.is_for_tangents |= b.requires_grad  # so that values take the select
        return geometry
    if sets_short_rows(b, x, geometry, update) and _would_work_in_place(b):
        return geometry if saves_pass(b, x, geometry, update, value) else _conditional(geometry)
    if not (_can_gain(b, x, update) and _is_slow_as_a_pass(b, x, geometry, update)):
        return geometry
    if not x.is_narrow and saves_pass(b, x, geometry, update, value):
        return geometry
    if b.requires_grad:  # a constant window has the better transpose
        b.is_for_tangents = True
        return geometry
    return _hidden(geometry)


def _hidden(geometry: Geometry) -> Geometry:
    # With the inner starts known, work that is fused with the write is still vectorised.
    first = geometry.cuts[0]
    coordinates, start = list(geometry.selection.coordinates), geometry.starts[first]
    coordinates[first] += of(Hidden(start.constant)) - start
    return survey(replace(geometry.selection, coordinates=tuple(coordinates)))


def _would_work_in_place(b: Builder) -> bool:
    """Whether x has a buffer to reuse, and a plain `set` would not read it."""
    setting = b.setting
    is_staged = setting.is_argument or setting.history is not History.UNTOUCHED
    is_stored = is_staged and not (setting.history is History.FILLED or setting.is_x_pending)
    return is_stored and setting.stencil < Stencil.SINGLE and b.costs.fence == "barrier"


def _conditional(geometry: Geometry) -> Geometry:
    """With a condition that XLA cannot settle, a `set` reads x, and so is a pass with threads."""
    return survey(replace(geometry.selection, in_range=(Within(of(Hidden(0)), 1),)))


def _is_constant_block(geometry: Geometry) -> bool:
    is_plain = not (geometry.points or geometry.is_strided or geometry.backwards)
    is_known = not (moves(geometry.starts) or geometry.selection.conditions)
    return is_plain and is_known and bool(geometry.cuts)


def _can_gain(b: Builder, x: Wire, update: str) -> bool:
    """A `set` is in place anyway, and a value that reads x rules that out unless it is stored."""
    setting = b.setting
    # Under vmap it is a scatter, whose bounds check can get a small program handed over.
    least = max(b.costs.hidden_size, b.costs.handover * setting.is_mapped)
    is_stored = x.is_narrow and setting.stencil >= Stencil.SIMPLE  # where others are selected
    return (
        update not in ("set", "apply")
        and (setting.stencil < Stencil.SINGLE or is_stored)
        and setting.history is not History.FILLED
        and is_at_least(setting.lanes * math.prod(x.shape), least)
    )


def _is_slow_as_a_pass(b: Builder, x: Wire, geometry: Geometry, update: str) -> bool:
    costs, lengths, inner = b.costs, geometry.lengths, len(x.shape) - 1
    size, selected = math.prod(x.shape), math.prod(lengths)
    is_costly = b.setting.is_value_costly and computes_in_place(b, geometry, update)
    # In one long row, LLVM takes the work on x out of the branch by itself.
    if (is_costly or (b.setting.is_x_costly and inner > 0)) and branches_often(b, x, geometry):
        return True
    # Threads do not make up for the copies of windows that XLA may take before such a pass.
    is_large = is_at_least(b.setting.lanes * size, costs.threaded_size)
    is_threaded = is_large and b.setting.stencil < Stencil.FOREIGN
    is_shared = is_threaded and not (x.is_narrow or b.setting.is_mapped)
    if is_shared and costs.is_dense(costs.shared_pass, size, selected):
        return False
    is_dense = costs.is_dense(costs.constant_pass, size, selected)
    is_long = is_at_least(lengths[-1], costs.short_run)
    if geometry.cuts == [inner] and not is_long:
        # LLVM skips to the columns at an edge by itself, and an argument is copied in any case.
        is_edge = geometry.starts[-1].constant in (0, x.shape[-1] - lengths[-1])
        return not (is_dense or is_edge or b.setting.is_argument)
    # It can peel one element off each row, which leaves a pass that gains by its threads.
    is_peeled = is_threaded and inner > 0 and lengths[-1] == x.shape[-1] - 1
    is_whole_rows = is_long and (is_peeled or inner not in geometry.cuts)
    # It unrolls short runs, and so settles their branches, unless it has to convert them.
    longest = costs.mapped_run if b.setting.is_mapped else costs.narrow_run
    is_short = costs.is_dense(longest, geometry.run, 1)
    is_unrolled = is_short and not x.is_narrow
    return not (is_dense and (is_whole_rows or is_unrolled))
