"""Several writes to constant windows, as one concatenation of their values.

Apart, each is a kernel with one thread, and one that writes a column passes over all of x. Their
gradient keeps a copy of the cotangent for each. Joined, they are one pass, and its gradient slices.
"""

import functools
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from jindex._normalise.expressions import of
from jindex._normalise.selection import Selection
from jindex._parse.entries import Operand, Setting, Shape
from jindex._parse.values import working_dtype
from jindex._plan import ops
from jindex._plan.builder import Builder, Wire
from jindex._plan.costs import Costs
from jindex._plan.geometry import Geometry, folded_shape, folded_window, moves, survey

Box = tuple[range, ...]  # positions along each axis


class Patch(NamedTuple):
    """A write to a constant window of x, in a shape that has each step as an axis of its own.

    For that, x is padded to a whole number of steps, and a window that reaches its end goes on.
    """

    update: str
    geometry: Geometry
    lengths: Shape  # of the window, with its padding
    shape: Shape
    box: Box
    is_scalar: bool  # its value is, in every lane
    is_late: bool  # work with a kernel of its own comes between the write before and this one

    @property
    def size(self) -> int:
        return math.prod(map(len, self.box))

    @property
    def cuts(self) -> list[int]:
        return [axis for axis, n in enumerate(self.shape) if len(self.box[axis]) < n]

    @property
    def run(self) -> int:
        return math.prod(map(len, self.box[self.cuts[-1] :]))

    def fits_beside(self, other: "Patch") -> bool:
        pairs = zip(self.box, other.box, strict=True)
        return self.shape == other.shape and any(
            a.stop <= b.start or b.stop <= a.start for a, b in pairs
        )


class _Cut(NamedTuple):
    axis: int
    parts: tuple["_Layout", ...]
    shapes: tuple[Shape, ...]


_Layout = _Cut | int | Box  # a number stands for that patch, and a box for what x held there


class Join(NamedTuple):
    """The last patch is the call's own. The others' values, and the first x, are operands."""

    patches: tuple[Patch, ...]
    layout: _Layout
    values: tuple[Operand, ...]
    base: Operand


def patch_of(
    shape: Shape, selection: Selection, update: str, is_scalar: bool, is_late: bool
) -> Patch | None:
    geometry = survey(selection)
    is_static = all(isinstance(n, int) for n in (*shape, *selection.shape))
    is_view = not (geometry.points or moves(geometry.starts) or selection.conditions)
    is_part = is_static and 0 < selection.size < math.prod(shape)
    if not (is_view and is_part and selection.source_shape == shape):
        return None
    padded = _padded(shape, geometry)
    lengths = tuple(
        track.length + (track.start.constant + track.length * track.step in range(*padding))
        for track, *padding in zip(geometry.tracks, shape, padded, strict=True)
    )
    folded, starts = folded_window(padded, geometry)
    pairs = zip(starts, folded_shape(lengths, geometry.steps), strict=True)
    box = tuple(range(start.constant, start.constant + n) for start, n in pairs)
    return Patch(update, geometry, lengths, folded, box, is_scalar, is_late)


def _padded(shape: Shape, geometry: Geometry) -> Shape:
    return tuple(n + -n % step for n, step in zip(shape, geometry.steps, strict=True))


def layout_for(
    costs: Costs, setting: Setting, patches: Sequence[Patch], is_blank: bool
) -> _Layout | None:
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
    layout = _laid_out(tuple(map(range, shape)), dict(enumerate(p.box for p in patches)))
    if setting.is_linearised or layout is None:  # a gradient stores the values anyway
        return layout
    # A write meets a whole cache line for each of its runs.
    met = [p.size * max(1, costs.short_run / p.run) for p in patches]
    if not is_small and costs.joined_saving * (sum(met) - max(met)) < size:
        return None
    if all(p.run < costs.short_run for p in patches) and not all(p.is_scalar for p in patches):
        return layout  # so much quicker that it is worth holding the values
    is_direct = _is_fused(costs, layout) or (setting.is_value_costly and len(patches) == 2)
    return layout if is_direct and not any(p.is_late for p in patches[1:]) else None


def _is_fused(costs: Costs, layout: _Layout) -> bool:
    """Whether XLA computes each value where it belongs, and does not store it first."""
    if not isinstance(layout, _Cut):
        return True
    is_fused = _fuses(costs, layout.shapes, layout.axis) or _stacks(
        costs, layout.shapes, layout.axis
    )
    return is_fused and all(_is_fused(costs, part) for part in layout.parts)


def _fuses(costs: Costs, shapes: Sequence[Shape], axis: int) -> bool:
    long_rows = sum(shape[-1] >= costs.short_run for shape in shapes)
    return len(shapes) <= costs.fused_parts and (axis < len(shapes[0]) - 1 or long_rows < 2)


def _stacks(costs: Costs, shapes: Sequence[Shape], axis: int) -> bool:
    """Long parts that are alike can be stacked on a new axis instead, a few at a time."""
    return len(set(shapes)) == 1 and math.prod(shapes[0][axis:]) >= costs.short_run


def _laid_out(whole: Box, boxes: dict[int, Box]) -> _Layout | None:
    """Cut wherever no box is in the way, and again within each part. A pinwheel has no such cut."""
    if not boxes or whole in boxes.values():
        return next(iter(boxes), whole)
    for axis, span in enumerate(whole):
        spans = {box[axis] for box in boxes.values()}
        edges = sorted({edge for s in (span, *spans) for edge in (s.start, s.stop)})
        cuts = [edge for edge in edges if not any(s.start < edge < s.stop for s in spans)]
        if len(cuts) > 2:
            slabs = [(*whole[:axis], range(*ends), *whole[axis + 1 :]) for ends in pairwise(cuts)]
            parts = []
            for slab in slabs:
                inside = {n: box for n, box in boxes.items() if box[axis].start in slab[axis]}
                if (part := _laid_out(slab, inside)) is None:
                    return None
                parts.append(part)
            return _Cut(axis, tuple(parts), tuple(tuple(map(len, slab)) for slab in slabs))
    return None


def write_joined(b: Builder, x: Wire, join: Join, value: Wire) -> Wire:
    # Only x and the call's own value could switch plans, so this one must suit a gradient too.
    b.requires_grad = True
    values, padded = [*map(_wire, join.values), value], _padded(x.shape, join.patches[0].geometry)

    @functools.cache
    def base() -> Wire:
        return b.reshape(b.pad(_wire(join.base), padded), join.patches[0].shape)

    def old(box: Box) -> Wire:
        return b.slice(base(), tuple(of(span.start) for span in box), tuple(map(len, box)))

    def built(layout: _Layout) -> Wire:
        if isinstance(layout, _Cut):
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


def _wire(operand: Operand) -> Wire:
    return Wire(str(operand), operand.shape, operand.dtype)


def _as_window(b: Builder, value: Wire, patch: Patch) -> Wire:
    geometry = patch.geometry
    value = b.flip(b.aligned(value, len(geometry.selection.shape)), geometry.backwards)
    value = b.pad(b.arrange(value, geometry.lines, geometry.lengths), patch.lengths)
    return b.reshape(value, tuple(map(len, patch.box)))


def _concatenated(b: Builder, parts: list[Wire], axis: int) -> Wire:
    shapes, shape, most = [part.shape for part in parts], parts[0].shape, b.costs.fused_parts
    if _fuses(b.costs, shapes, axis) or not _stacks(b.costs, shapes, axis):
        return _side_by_side(b, parts, axis)
    size = next((n for n in range(most, 1, -1) if len(parts) % n == 0), most)
    stacks = []
    for first in range(0, len(parts), size):
        group = [b.reshape(p, (*shape[:axis], 1, *shape[axis:])) for p in parts[first:][:size]]
        merged = (*shape[:axis], len(group) * shape[axis], *shape[axis + 1 :])
        stacks.append(b.reshape(_side_by_side(b, group, axis), merged))
    return _concatenated(b, stacks, axis) if len(stacks) > 1 else stacks[0]


def _side_by_side(b: Builder, parts: list[Wire], axis: int) -> Wire:
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return b.emit(ops.Concatenate, *parts, axis=axis, shape=shape)
