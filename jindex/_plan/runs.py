"""Merging the innermost axes of a `set`, where the last has a length that XLA copies slowly."""

import math
from dataclasses import replace

from jindex._normalise.expressions import along
from jindex._normalise.selection import Selection
from jindex._parse.entries import History, Stencil
from jindex._plan.builder import Builder, Wire
from jindex._plan.geometry import Geometry, survey
from jindex._plan.nests import walks_rows


def lengthened(b: Builder, x: Wire, selection: Selection, value: Wire) -> tuple[Selection, Wire]:
    """The same write, with whole inner axes merged into the window's axis in front of them."""
    shape = selection.source_shape
    is_slow = b.costs.copies_slowly(shape[-1], selection.size, math.prod(shape))
    if is_slow and _is_copy(b, x, survey(selection), value):
        while merged := _with_last_two_merged(b, selection, value):
            selection, value = merged
    return selection, value


def _with_last_two_merged(
    b: Builder, selection: Selection, value: Wire
) -> tuple[Selection, Wire] | None:
    shape = selection.source_shape
    if len(shape) < 2:
        return None
    outer, inner = survey(selection).tracks[-2:]
    if outer.axis is None or inner.axis is None or outer.start.axes:
        return None
    between = selection.shape[outer.axis + 1 : inner.axis]
    is_run = inner.length == shape[-1] and outer.axis < inner.axis and math.prod(between) == 1
    given = dict(zip(value.axes, value.shape, strict=True))
    lengths = given.get(outer.axis, 1), given.get(inner.axis, 1)
    # A value that is broadcast along only one of the two would find its positions by division.
    if not is_run or lengths not in ((1, 1), (outer.length, inner.length)):
        return None
    merged = replace(
        selection.with_axis(outer.axis, 1).with_axis(inner.axis, outer.length * inner.length),
        source_shape=(*shape[:-2], shape[-2] * shape[-1]),
        coordinates=(*selection.coordinates[:-2], outer.start * shape[-1] + along(inner.axis)),
    )
    given |= {outer.axis: 1, inner.axis: math.prod(lengths)}
    return merged, b.reshape(value, tuple(given[axis] for axis in value.axes))


def _is_copy(b: Builder, x: Wire, geometry: Geometry, value: Wire) -> bool:
    """Whether the write copies windows into a buffer, and is no scatter, select or fused pass."""
    setting = b.setting
    is_plain = not (geometry.is_strided or geometry.backwards or geometry.selection.conditions)
    if not is_plain or b.requires_grad or setting.is_mapped or setting.stencil > Stencil.SINGLE:
        return False
    if geometry.points:
        return walks_rows(b, x, geometry, "set", value)
    return setting.history < History.FILLED
