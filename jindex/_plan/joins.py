"""Several writes to constant windows, as one concatenation of their values.

Apart, each is a kernel with one thread, and one that writes a column passes over all of x. Their
gradient keeps a copy of the cotangent for each. Joined, they are one pass, and its gradient slices.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from jindex._normalise.expressions import of
from jindex._normalise.selection import Selection
from jindex._parse.entries import Operand, Setting, Shape
from jindex._parse.values import working_dtype
from jindex._plan import ops
from jindex._plan.builder import Builder, Wire
from jindex._plan.costs import Costs
from jindex._plan.geometry import Geometry, survey
from jindex._plan.patches import Box, Cut, Layout, Patch, laid_out, padded_shape
from jindex._plan.view_read import repeated


class Join(NamedTuple):
    """The last patch is the call's own. The others' values, and the first x, are operands."""

    patches: tuple[Patch, ...]
    layout: Layout
    values: tuple[Operand, ...]
    base: Operand


class Found(NamedTuple):
    """The earlier `set` that holds all that a call reads, with its value as an operand."""

    patch: Patch
    value: Operand


def layout_for(
    costs: Costs, setting: Setting, patches: Sequence[Patch], is_blank: bool
) -> Layout | None:
    """How to join patches that do not overlap, if that pays. A blank x has no buffer to reuse."""
    if len(patches) < 2 or not (is_blank or all(p.update == "set" for p in patches)):
        return None
    shape, size = patches[0].shape, math.prod(patches[0].shape)
    is_small = math.prod(shape[min(p.cuts[0] for p in patches) :]) <= costs.joined_cell
    if (written := sum(p.size for p in patches)) < size:
        first = patches[0].geometry
        is_folded = first.is_strided and first.divides(first.selection.source_shape)
        is_dense = is_folded and costs.joined_steps * written >= size
        if len(patches) > costs.rejoined_writes or not (is_dense or (is_blank and is_small)):
            return None
    layout = laid_out(tuple(map(range, shape)), dict(enumerate(p.box for p in patches)))
    if setting.is_linearised or layout is None:  # a gradient stores the values anyway
        return layout
    met = _met(costs, patches)
    if not is_small and costs.joined_saving * (sum(met) - max(met)) < size:
        return None
    if all(p.run < costs.short_run for p in patches) and not all(p.is_scalar for p in patches):
        return layout  # so much quicker that it is worth holding values that are not fused
    # XLA would put the first of two costly values in a branch, unless it stores both.
    is_direct = _is_fused(costs, layout) or (setting.is_value_costly and len(patches) == 2)
    return layout if is_direct and not any(p.is_late for p in patches[1:]) else None


def skips_for_gradient(costs: Costs, setting: Setting, patches: Sequence[Patch]) -> bool:
    """Whether reads are to skip writes that are not joined, though that may cost a copy of x."""
    size = math.prod(patches[0].shape)
    return setting.is_linearised and costs.joined_saving * sum(_met(costs, patches)) >= size


def _met(costs: Costs, patches: Sequence[Patch]) -> list[float]:
    """A write meets a whole cache line for each of its runs."""
    return [p.size * max(1, costs.short_run / p.run) for p in patches]


def _is_fused(costs: Costs, layout: Layout) -> bool:
    """Whether XLA computes each value where it belongs, and does not store it first."""
    if not isinstance(layout, Cut):
        return True
    axis, parts, shapes = layout
    is_fused = costs.fuses(shapes, axis) or _stacks(costs, shapes, axis)
    return is_fused and all(_is_fused(costs, part) for part in parts)


def _stacks(costs: Costs, shapes: Sequence[Shape], axis: int) -> bool:
    """Long parts that are alike can be stacked on a new axis instead, a few at a time."""
    return len(set(shapes)) == 1 and math.prod(shapes[0][axis:]) >= costs.short_run


def write_joined(b: Builder, x: Wire, join: Join, value: Wire) -> Wire:
    values = [*map(_wire, join.values), value]
    padded = padded_shape(x.shape, join.patches[0].geometry)

    @functools.cache
    def base() -> Wire:
        return b.reshape(b.pad(_wire(join.base), padded), join.patches[0].shape)

    def old(box: Box) -> Wire:
        return b.slice(base(), tuple(of(span.start) for span in box), tuple(map(len, box)))

    def built(layout: Layout) -> Wire:
        if isinstance(layout, Cut):
            return _concatenated(b, list(map(built, layout.parts)), layout.axis)
        if not isinstance(layout, int):
            return old(layout)
        patch, given = join.patches[layout], values[layout]
        given = b.cast(given, working_dtype(x.dtype, given.dtype, patch.update))
        new = _as_window(b, given, patch)
        if patch.update == "set":
            return new
        return b.emit(ops.Combine, old(patch.box), new, update=patch.update, where=(), axes=())

    return b.slice(b.reshape(built(join.layout), padded), (of(0),) * len(padded), x.shape)


def read_found(b: Builder, found: Found, selection: Selection) -> Wire:
    written, read = found.patch.geometry, survey(selection)
    offsets = tuple(
        of((inner.constant - outer.constant) // step)
        for inner, outer, step in zip(read.starts, written.starts, written.steps, strict=True)
    )
    window = b.slice(_in_order(b, _wire(found.value), written), offsets, read.lengths)
    return repeated(b, b.flip(window.along(read.lines), read.backwards), read)


def _wire(operand: Operand) -> Wire:
    return Wire(str(operand), operand.shape, operand.dtype)


def _in_order(b: Builder, value: Wire, geometry: Geometry) -> Wire:
    """With one axis for each of x's, in x's direction."""
    value = b.flip(b.aligned(value, len(geometry.selection.shape)), geometry.backwards)
    return b.arrange(value, geometry.lines, geometry.lengths)


def _as_window(b: Builder, value: Wire, patch: Patch) -> Wire:
    value = b.pad(_in_order(b, value, patch.geometry), patch.lengths)
    return b.reshape(value, tuple(map(len, patch.box)))


def _concatenated(b: Builder, parts: list[Wire], axis: int) -> Wire:
    shapes, setting = [part.shape for part in parts], b.setting
    if not b.costs.fuses(shapes, axis):
        if _stacks(b.costs, shapes, axis):
            return _stacked(b, parts, axis)
        # Short parts are branches, which would keep costly work before or after from vectorising.
        is_stored = setting.is_value_costly or setting.is_linearised
        if len(set(shapes)) == 1 and b.costs.fence == "barrier" and not is_stored:
            return b.barrier(_stacked(b, parts, axis))
    return b.concatenate(parts, axis)


def _stacked(b: Builder, parts: list[Wire], axis: int) -> Wire:
    shape, most = parts[0].shape, b.costs.fused_parts
    size = next((n for n in range(most, 1, -1) if len(parts) % n == 0), most)
    stacks = []
    for first in range(0, len(parts), size):
        group = [b.reshape(p, (*shape[:axis], 1, *shape[axis:])) for p in parts[first:][:size]]
        merged = (*shape[:axis], len(group) * shape[axis], *shape[axis + 1 :])
        stacks.append(b.reshape(b.concatenate(group, axis), merged))
    if len(stacks) == 1:
        return stacks[0]
    return b.concatenate(stacks, axis) if len(parts) % size else _stacked(b, stacks, axis)
