"""Rewriting a selection of traced length as a fixed window, in which a condition picks elements.

That trades an index array for a select. The order of the elements is lost, so it serves updates
and sums but not reads.
"""

from collections.abc import Callable
from dataclasses import replace

from jax.core import min_dim

from jindex._normalise.expressions import (
    Affine,
    Clip,
    Count,
    Lookup,
    Ranks,
    Trues,
    Within,
    along,
    is_true,
    of,
    reduced,
)
from jindex._normalise.selection import Selection
from jindex._parse.entries import Dim
from jindex._plan.geometry import survey

# Given a result axis, and the length that it would get, whether a mask may be spread there.
Permission = Callable[[int, int], bool]


def spread(
    selection: Selection, over_masks: Permission, over_slices: Callable[[int], bool]
) -> tuple[Selection, dict[int, Affine]]:
    """The new selection, and for each axis that changed, the old position along it.

    The selection comes back as it was unless the new one is a view.
    """
    spread_out, old_positions = selection, {}
    for source, coordinate in enumerate(selection.coordinates):
        if len(coordinate.axes) != 1:
            continue
        (axis,) = coordinate.axes
        if not selection.moves_once(axis):
            continue
        atom = coordinate.atom
        if isinstance(atom, Lookup) and isinstance(atom.table, Trues):
            # After an earlier index such as `x[:4]`, the mask covers only the start of the axis.
            length = min_dim(selection.source_shape[source], atom.table.shape[0])
            if atom.at == (along(axis),) and over_masks(axis, length):
                spread_out, rank = _over_mask(spread_out, source, axis, atom.table, length)
                old_positions[axis] = rank
        elif _may_poke_out(selection, source, axis) and over_slices(axis):
            spread_out = _over_slice(spread_out, source, axis)
    spread_out = spread_out.simplified()
    return (selection, {}) if survey(spread_out).points else (spread_out, old_positions)


def _over_mask(
    selection: Selection, source: int, axis: int, trues: Trues, length: Dim
) -> tuple[Selection, Affine]:
    rank = of(Lookup(Ranks(trues.mask), (along(axis),)))
    capacity = selection.shape[axis]
    counted = Within(along(axis), Count(trues.mask))
    others = replace(selection, in_length=tuple(c for c in selection.in_length if c != counted))
    conditions = [is_true(trues.mask, along(axis))]
    is_checked = any(requirement.value == counted.length for requirement in selection.requirements)
    if capacity != length and not is_checked:
        conditions.append(Within(rank, capacity))
    return _moved(others, source, axis, rank, along(axis), length, conditions), rank


def _may_poke_out(selection: Selection, source: int, axis: int) -> bool:
    coordinate, length = selection.coordinates[source], selection.source_shape[source]
    return (
        any(not (coordinate - along(axis) * step).axes for step in (1, -1))
        and any(axis in condition.value.axes for condition in selection.conditions)
        and isinstance(length, int)
        and not selection.is_inside(coordinate, length)
    )


def _over_slice(selection: Selection, source: int, axis: int) -> Selection:
    coordinate, length = selection.coordinates[source], selection.source_shape[source]
    capacity = selection.shape[axis]
    step = -1 if (coordinate - along(axis)).axes else 1
    start = coordinate - along(axis) * step
    width = min(capacity, length)
    lowest = start if step == 1 else start - (capacity - 1)
    position = reduced(Clip, lowest, length - width + 1) + along(axis)
    old = (position - start) * step
    return _moved(selection, source, axis, old, position, width, [Within(old, capacity)])


def _moved(
    selection: Selection,
    source: int,
    axis: int,
    old: Affine,
    position: Affine,
    length: int,
    conditions: list[Within],
) -> Selection:
    moved = selection.substitute({axis: old}).with_axis(axis, length)
    coordinates = (*moved.coordinates[:source], position, *moved.coordinates[source + 1 :])
    return replace(moved, coordinates=coordinates, in_length=(*moved.in_length, *conditions))
