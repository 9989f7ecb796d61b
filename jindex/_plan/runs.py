"""Merging the innermost axes of an access, where XLA copies or converts the last one slowly."""

import math
from dataclasses import replace

from jindex._normalise.expressions import along
from jindex._normalise.selection import Selection
from jindex._parse.entries import History, Stencil
from jindex._plan.builder import Builder, Wire
from jindex._plan.geometry import Geometry, survey
from jindex._plan.nests import walks_rows
from jindex._plan.ops import SUMS


def lengthened(
    b: Builder, x: Wire, selection: Selection, update: str, value: Wire
) -> tuple[Selection, Wire]:
    """The same write, with whole inner axes merged into the window's axis in front of them."""
    shape = selection.source_shape
    if update == "set":
        is_slow = b.costs.copies_slowly(shape, selection.size)
        is_slow = is_slow and _is_copy(b, x, survey(selection), value)
    else:
        is_slow = update in SUMS and not b.requires_grad and _sums_slowly(b, x, selection)
    while is_slow and (axes := _last_two_lines(selection)):
        given = dict(zip(value.axes, value.shape, strict=True))
        lengths = tuple(given.get(axis, 1) for axis in axes)
        # A value that is broadcast along only one of the two would find its positions by division.
        if lengths not in ((1, 1), tuple(selection.shape[axis] for axis in axes)):
            break
        given |= zip(axes, (1, math.prod(lengths)), strict=True)
        value = b.reshape(value, tuple(given[axis] for axis in value.axes))
        selection = _merged(selection, *axes)
    return selection, value


def lengthened_read(b: Builder, x: Wire, selection: Selection) -> Selection | None:
    """The same for a read whose gradient is summed in a wider type, if it has such axes."""
    if not (b.requires_grad and _sums_slowly(b, x, selection)):
        return None
    # With rows in front of the index, it is summed a row at a time, which gains nothing by this.
    merged, is_index_first = selection, any(selection.coordinates[0].lookups())
    while is_index_first and (axes := _last_two_lines(merged)):
        merged = _merged(merged, *axes)
    return None if merged is selection else merged


def _sums_slowly(b: Builder, x: Wire, selection: Selection) -> bool:
    is_wide = x.is_narrow and not selection.unique
    return is_wide and b.costs.converts_slowly(selection.source_shape, selection.size)


def _last_two_lines(selection: Selection) -> tuple[int, int] | None:
    """The result axes along the last two of x, if together they select one run."""
    shape = selection.source_shape
    if len(shape) < 2:
        return None
    outer, inner = survey(selection).tracks[-2:]
    if outer.axis is None or inner.axis is None or outer.start.axes or inner.start.axes:
        return None
    between = selection.shape[outer.axis + 1 : inner.axis]
    is_run = inner.length == shape[-1] and outer.axis < inner.axis and math.prod(between) == 1
    is_plain = outer.step == 1 and not (outer.backwards or inner.backwards)
    is_whole = all(c.value.axes.isdisjoint((outer.axis, inner.axis)) for c in selection.conditions)
    return (outer.axis, inner.axis) if is_run and is_plain and is_whole else None


def _merged(selection: Selection, outer: int, inner: int) -> Selection:
    *rest, rows, row = selection.source_shape
    start = selection.coordinates[-2] - along(outer)
    return replace(
        selection.with_axis(outer, 1).with_axis(inner, selection.shape[outer] * row),
        source_shape=(*rest, rows * row),
        coordinates=(*selection.coordinates[:-2], start * row + along(inner)),
    )


def _is_copy(b: Builder, x: Wire, geometry: Geometry, value: Wire) -> bool:
    """Whether the write copies windows into a buffer, and is no scatter, select or fused pass."""
    setting = b.setting
    is_plain = not (geometry.is_strided or geometry.backwards or geometry.selection.conditions)
    if not is_plain or b.requires_grad or setting.is_mapped or setting.stencil > Stencil.SINGLE:
        return False
    if geometry.points:
        return walks_rows(b, x, geometry, "set", value)
    return setting.history < History.FILLED
