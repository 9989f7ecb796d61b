"""Which axes of a selection are regular runs through x, and which need an index."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from jindex._normalise.expressions import Affine, Axis, Div, Hidden, Mod, along, reduced
from jindex._normalise.selection import Selection
from jindex._parse.entries import Dim, Shape
from jindex._plan.costs import Costs
from jindex._plan.ops import Address, Axes, Duplicates, last_indexed


@dataclass(frozen=True)
class Track:
    """What is selected from one axis of x: `length` positions, `step` apart, up from `start`."""

    start: Affine
    axis: int | None = None
    length: Dim = 1
    step: int = 1
    backwards: bool = False

    @property
    def span(self) -> Dim:
        return (self.length - 1) * self.step + 1


@dataclass(frozen=True)
class Geometry:
    selection: Selection
    tracks: tuple[Track, ...]

    @property
    def starts(self) -> tuple[Affine, ...]:
        return tuple(track.start for track in self.tracks)

    @property
    def lines(self) -> Axes:
        return tuple(track.axis for track in self.tracks)

    @property
    def lengths(self) -> Shape:
        return tuple(track.length for track in self.tracks)

    @property
    def steps(self) -> tuple[int, ...]:
        return tuple(track.step for track in self.tracks)

    @property
    def cuts(self) -> list[int]:
        """The axes of x that a window does not cover."""
        whole = self.selection.source_shape
        return [source for source, n in enumerate(self.lengths) if n != whole[source]]

    @property
    def run(self) -> Dim:
        """How many elements of a block that cuts x lie side by side."""
        return math.prod(self.lengths[self.cuts[-1] :])

    @property
    def is_strided(self) -> bool:
        return any(track.step > 1 for track in self.tracks)

    @property
    def last_stepped(self) -> int:
        return max(source for source, track in enumerate(self.tracks) if track.step > 1)

    @property
    def last_indexed(self) -> int:
        return last_indexed(self.starts)

    @property
    def slides(self) -> bool:
        """Whether the index places windows along the last axis that it moves on."""
        return bool(self.moving) and self.tracks[self.last_indexed].axis is not None

    @property
    def is_traced(self) -> bool:
        """Whether the place of the selection is known only at run time."""
        return any(any(start.lookups()) for start in self.starts)

    @property
    def is_hidden(self) -> bool:
        lookups = (lookup for start in self.starts for lookup in start.lookups())
        return any(isinstance(lookup.table, Hidden) for lookup in lookups)

    @property
    def spans(self) -> Shape:
        return tuple(track.span for track in self.tracks)

    @property
    def backwards(self) -> frozenset[int]:
        return frozenset(t.axis for t in self.tracks if t.backwards and t.axis is not None)

    @property
    def moving(self) -> frozenset[int]:
        """The result axes along which a window's start moves."""
        return frozenset().union(*(start.axes for start in self.starts))

    @property
    def points(self) -> tuple[int, ...]:
        """The result axes that are not lines, whether they move or only repeat."""
        shape = self.selection.shape
        return tuple(a for a in range(len(shape)) if shape[a] != 1 and a not in self.lines)

    def divides(self, shape: Shape) -> bool:
        """Whether each step divides its axis of x."""
        return all(step == 1 or n % step == 0 for n, step in zip(shape, self.steps, strict=True))

    def size_of(self, axes: tuple[int, ...]) -> Dim:
        return math.prod(self.selection.shape[axis] for axis in axes)

    def with_rows_as_points(self) -> "Geometry":
        """The same selection without the lines on the axes before its last indexed one."""
        last = self.last_indexed
        return survey(self.selection, lambda s, line: s >= last and line == self.tracks[s])

    def address(self, points: tuple[int, ...] | None = None) -> Address:
        """The data's axes are in result order, except that windows keep the order of x."""
        points = self.points if points is None else points
        spans = {track.axis: track.span for track in self.tracks if track.axis is not None}
        windows = iter(spans)
        axes = tuple(next(windows) if a in spans else a for a in sorted([*points, *spans]))
        shape = tuple(spans.get(axis, self.selection.shape[axis]) for axis in axes)
        return Address(self.starts, self.spans, self.lines, axes, shape)

    def duplicates(self, points: tuple[int, ...], costs: Costs) -> Duplicates:
        sources = [source for source, start in enumerate(self.starts) if start.axes]
        lengths = tuple(self.selection.source_shape[source] for source in sources)
        return Duplicates(
            keys=tuple(self.starts[source] for source in sources),
            lengths=lengths,
            axes=points,
            shape=tuple(self.selection.shape[axis] for axis in points),
            where=self.selection.conditions,
            method=costs.duplicate_method(self.size_of(points), math.prod(lengths)),
        )


def survey(selection: Selection, allows: Callable[[int, Track], bool] | None = None) -> Geometry:
    """Find the lines of a selection. `allows(axis of x, track)` can turn one down."""
    conditional = frozenset().union(*(condition.value.axes for condition in selection.conditions))
    tracks = []
    for source, coordinate in enumerate(selection.coordinates):
        track = Track(coordinate)
        is_inside = selection.is_inside(coordinate, selection.source_shape[source])
        for atom, step in sorted(coordinate.terms, key=lambda term: -abs(term[1])):
            if not isinstance(atom, Axis):
                continue
            axis, length = atom.axis, selection.shape[atom.axis]
            start = coordinate - along(axis) * step
            is_shared = axis in start.axes or not selection.moves_once(axis)
            # A window that pokes out of x is moved or dropped whole, not element by element.
            if is_shared or (axis in conditional and not is_inside):
                continue
            start += (length - 1) * step if step < 0 else 0
            line = Track(start, axis, length, abs(step), step < 0)
            is_too_long = (
                isinstance(line.span, int)
                and isinstance(n := selection.source_shape[source], int)
                and line.span > n
            )
            if not is_too_long and (allows is None or allows(source, line)):
                track = line
        tracks.append(track)
    return Geometry(selection, tuple(tracks))


def moves(starts: tuple[Affine, ...]) -> bool:
    return any(start.terms for start in starts)


def folded_window(shape: Shape, geometry: Geometry) -> tuple[Shape, tuple[Affine, ...]]:
    """The shape of x with each strided axis split in two, and where the window starts in that."""
    steps = geometry.steps
    rows = tuple(n if step == 1 else n // step for n, step in zip(shape, steps, strict=True))
    starts = tuple(
        part
        for start, step in zip(geometry.starts, steps, strict=True)
        for part in (
            (reduced(Div, start, step), reduced(Mod, start, step)) if step > 1 else (start,)
        )
    )
    return folded_shape(rows, steps, steps), starts


def folded_shape(rows: Shape, steps: tuple[int, ...], columns: Shape | None = None) -> Shape:
    """A shape in which each strided axis is split in two."""
    triples = zip(rows, steps, columns or (1,) * len(rows), strict=True)
    return tuple(
        n for row, step, column in triples for n in ((row, column) if step > 1 else (row,))
    )
