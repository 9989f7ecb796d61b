"""Splitting an axis of x that holds blocks which do not overlap, so that they are one window."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from jindex._normalise.expressions import Affine, along, of
from jindex._normalise.selection import Selection
from jindex._plan.builder import Builder, Wire


class _Blocks(NamedTuple):
    """Axis `source` of x holds `number` blocks of `width`, `pitch` apart, up from `first`."""

    source: int
    first: Affine
    number: int
    pitch: int
    width: int
    block: Affine  # that an element is in
    within: Affine  # and its position there

    def split(self, selection: Selection, rows: int, row: int, column: int) -> Selection:
        """From x with that axis as so many rows, where the first block is at `row` and `column`."""
        shape, coordinates = list(selection.source_shape), list(selection.coordinates)
        shape[self.source : self.source + 1] = rows, self.pitch
        coordinates[self.source : self.source + 1] = self.block + row, self.within + column
        return replace(selection, source_shape=tuple(shape), coordinates=tuple(coordinates))


def tiled(b: Builder, x: Wire, selection: Selection) -> tuple[Wire, Selection]:
    """x and the selection with each such axis cut to its blocks, padded and split."""
    while blocks := next(_blocks(selection), None):
        source, first, count, pitch, width, *_ = blocks
        before, after = x.shape[:source], x.shape[source + 1 :]
        starts = (*[Affine()] * len(before), first, *[Affine()] * len(after))
        x = b.slice(x, starts, (*before, (count - 1) * pitch + width, *after))
        selection = blocks.split(selection, count, 0, 0)
        x = b.reshape(b.pad(x, (*before, count * pitch, *after)), selection.source_shape)
    return x, selection


def folded(selection: Selection) -> Selection:
    """The selection from a mere reshape of x, where the blocks lie in rows that divide an axis."""
    for blocks in _blocks(selection):
        length = selection.source_shape[blocks.source]
        row, column = divmod(blocks.first.constant, blocks.pitch)
        divides = isinstance(length, int) and length % blocks.pitch == 0
        if divides and not blocks.first.terms and column + blocks.width <= blocks.pitch:
            return folded(blocks.split(selection, length // blocks.pitch, row, column))
    return selection


def _blocks(selection: Selection) -> Iterator[_Blocks]:
    for source, coordinate in enumerate(selection.coordinates):
        steps, start = coordinate.strides, coordinate.without_strides
        if len(steps) < 2 or start.axes or selection.conditions:
            continue
        outer = max(steps, key=lambda axis: abs(steps[axis]))
        step, count = steps[outer], selection.shape[outer]
        inner = coordinate - start - along(outer) * step
        low, high = inner.bounds(selection.shape)
        if high - low < abs(step) and selection.moves_once(outer):
            block = along(outer) if step > 0 else of(count - 1) - along(outer)
            first, width = start + int(low) + min(step, 0) * (count - 1), int(high - low) + 1
            yield _Blocks(source, first, count, abs(step), width, block, inner - int(low))
