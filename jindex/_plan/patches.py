"""Constant windows of one array, and how it can be cut up into those that do not overlap."""

import bisect
import math
from itertools import pairwise
from typing import NamedTuple

from jindex._normalise.selection import Selection
from jindex._parse.entries import Shape
from jindex._plan.geometry import Geometry, folded_shape, folded_window, moves, survey

Box = tuple[range, ...]  # positions along each axis
Boxes = dict[int, Box]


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

    def holds(self, other: "Patch") -> bool:
        pairs = zip(self.box, other.box, strict=True)
        return self.shape == other.shape and all(
            a.start <= b.start and b.stop <= a.stop for a, b in pairs
        )


class Cut(NamedTuple):
    axis: int
    parts: tuple["Layout", ...]
    shapes: tuple[Shape, ...]


Layout = Cut | int | Box  # a number stands for that patch, and a box for what x held there


def patch_of(
    shape: Shape, selection: Selection, update: str, is_scalar: bool, is_late: bool
) -> Patch | None:
    geometry = survey(selection)
    is_static = all(isinstance(n, int) for n in (*shape, *selection.shape))
    is_view = not (geometry.points or moves(geometry.starts) or selection.conditions)
    is_part = is_static and 0 < selection.size < math.prod(shape)
    if not (is_view and is_part and selection.source_shape == shape):
        return None
    padded = padded_shape(shape, geometry)
    lengths = tuple(
        track.length + (track.start.constant + track.length * track.step in range(*padding))
        for track, *padding in zip(geometry.tracks, shape, padded, strict=True)
    )
    folded, starts = folded_window(padded, geometry)
    pairs = zip(starts, folded_shape(lengths, geometry.steps), strict=True)
    box = tuple(range(start.constant, start.constant + n) for start, n in pairs)
    return Patch(update, geometry, lengths, folded, box, is_scalar, is_late)


def padded_shape(shape: Shape, geometry: Geometry) -> Shape:
    return tuple(n + -n % step for n, step in zip(shape, geometry.steps, strict=True))


def laid_out(whole: Box, boxes: Boxes) -> Layout | None:
    """Cut wherever no box is in the way, and again within each part. A pinwheel has no such cut."""
    if not boxes or whole in boxes.values():
        return next(iter(boxes), whole)
    if not (cut := slabs_of(whole, boxes)):
        return None
    axis, slabs = cut
    parts = [part for slab in slabs.items() if (part := laid_out(*slab)) is not None]
    shapes = tuple(tuple(map(len, slab)) for slab in slabs)
    return Cut(axis, tuple(parts), shapes) if len(parts) == len(slabs) else None


def slabs_of(whole: Box, boxes: Boxes) -> tuple[int, dict[Box, Boxes]] | None:
    """The first axis that can be cut where no box is in the way, and the boxes in each slab."""
    for axis, span in enumerate(whole):
        cuts = [span.start]
        for start, stop in sorted((box[axis].start, box[axis].stop) for box in boxes.values()):
            if start >= cuts[-1]:
                cuts += [start, stop] if start > cuts[-1] else [stop]
            cuts[-1] = max(cuts[-1], stop)
        cuts += [span.stop] * (cuts[-1] < span.stop)
        if len(cuts) > 2:
            inside: list[Boxes] = [{} for _ in cuts[1:]]
            for n, box in boxes.items():
                inside[bisect.bisect(cuts, box[axis].start) - 1][n] = box
            slabs = ((*whole[:axis], range(*ends), *whole[axis + 1 :]) for ends in pairwise(cuts))
            return axis, dict(zip(slabs, inside, strict=True))
    return None


def hull_of(boxes: Boxes) -> Box:
    axes = zip(*boxes.values(), strict=True)
    return tuple(range(min(s.start for s in on), max(s.stop for s in on)) for on in axes)


def layers_of(boxes: Boxes) -> list[Boxes]:
    """Groups of boxes that, along the axis where they differ most, either coincide or are apart."""
    spans = [set(on) for on in zip(*boxes.values(), strict=True)]
    if not spans:
        return []
    axis = max(range(len(spans)), key=lambda axis: len(spans[axis]))
    ends: list[int] = []
    places = {}
    for span in sorted(spans[axis], key=lambda span: (span.start, span.stop)):
        places[span] = place = next(
            (n for n, end in enumerate(ends) if end <= span.start), len(ends)
        )
        ends[place : place + 1] = [span.stop]
    return [{n: b for n, b in boxes.items() if places[b[axis]] == at} for at in range(len(ends))]
