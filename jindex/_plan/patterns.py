"""Rewriting index arrays that have a regular structure, so that slices can serve them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from jindex._normalise.expressions import Indices, Lookup, along, of
from jindex._normalise.selection import Selection
from jindex._parse.entries import Dim, Run, Shape
from jindex._plan.builder import Builder, Wire
from jindex._plan.costs import is_at_least
from jindex._plan.geometry import survey
from jindex._plan.tiles import folded
from jindex._plan.view_read import Parts


class _Listed(NamedTuple):
    """A constant index that alone takes result axis `axis` from axis `source` of x."""

    source: int
    axis: int
    runs: tuple[Run, ...]
    run: Dim  # the elements of x at each of its positions that lie side by side


def grids_read(b: Builder, selection: Selection) -> Selection | None:
    """The read with an axis for each of a flattened grid's, if it is quicker as such a view."""
    grids = _grids(b, selection)
    # Where a gather moves whole runs, only a repeat gains. Any other grid is read in a loop that
    # finds its positions by division.
    gains = not selection.unique or any(
        listed.run == 1 and b.costs.divides_quickly(listed.runs[0].shape[-1]) for listed in grids
    )
    return _as_view(selection, grids) if grids and gains else None


def grids_written(
    b: Builder, selection: Selection, value: Wire | None
) -> tuple[Selection, Wire | None]:
    """The same for a write, with its value's axes split alike."""
    grids = _grids(b, selection)
    # A nest of loops serves a few columns as well.
    gains = any(n.run == 1 and selection.shape[n.axis] >= b.costs.short_run for n in grids)
    view = _as_view(selection, grids) if selection.unique and gains else None
    if view is None or value is None:
        return view or selection, value
    split: dict[int | None, Shape] = {listed.axis: listed.runs[0].shape for listed in grids}
    shape = [
        min(part, length) if axis in split else length
        for axis, length in zip(value.axes, value.shape, strict=True)
        for part in split.get(axis, (length,))
    ]
    return view, b.aligned(b.reshape(value, tuple(shape)), len(view.shape))


def _grids(b: Builder, selection: Selection) -> list[_Listed]:
    """Empty if any is sparse, since the view's gradient and its fences pass over all of x."""
    grids = [listed for listed in _listed(selection) if b.costs.unflattens(listed.runs)]
    lengths = [(selection.source_shape[n.source], selection.shape[n.axis]) for n in grids]
    return grids if all(b.costs.is_dense(b.costs.grid_pass, *pair) for pair in lengths) else []


def _as_view(selection: Selection, grids: list[_Listed]) -> Selection | None:
    for listed in sorted(grids, key=lambda listed: -listed.axis):
        selection = _with_run(selection, listed, listed.runs[0])
    view = folded(selection)
    return None if survey(view).moving else view


def pieces(b: Builder, x: Wire, selection: Selection) -> Parts | None:
    """The read as a few slices, if that is quicker."""
    costs, lists = b.costs, [listed for listed in _listed(selection) if len(listed.runs) > 1]
    if not lists or survey(selection).moving != {listed.axis for listed in lists}:
        return None
    last = lists[-1]
    is_short = costs.is_dense(costs.pieced_run, last.run, 1)
    if b.requires_grad:  # the transpose adds the parts up in the type of x
        gains = not x.is_narrow and (last.run == 1 or (is_short and not selection.unique))
    elif last.run == 1:
        gains = costs.fuses([run.shape for run in last.runs], 0)
    else:
        gains = is_short and len(last.runs) == 2
    if not (gains and is_at_least(selection.shape[last.axis], costs.pieced_row)):
        return None
    return _cut(selection, *lists)


def _cut(selection: Selection, first: _Listed, *rest: _Listed) -> Parts:
    parts = [_with_run(selection, first, run) for run in first.runs]
    return Parts(first.axis, [_cut(part, *rest) if rest else part.simplified() for part in parts])


def _listed(selection: Selection) -> Iterator[_Listed]:
    for source, coordinate in enumerate(() if selection.conditions else selection.coordinates):
        match coordinate.atom, tuple(coordinate.axes):
            case Lookup(Indices(operand), at), (axis,) if operand.runs:
                is_whole = along(axis) in at and selection.shape[axis] == math.prod(operand.shape)
                if is_whole and selection.moves_once(axis):
                    run = math.prod(selection.source_shape[source + 1 :])
                    yield _Listed(source, axis, operand.runs, run)


def _with_run(selection: Selection, listed: _Listed, run: Run) -> Selection:
    """The selection with the run's axes in place of the list's."""
    source, axis, *_ = listed
    shape, extents, added = selection.shape, selection.extents, len(run.shape) - 1
    later = {n: along(n + added) for n in range(axis + 1, len(shape))}
    coordinates = list(selection.substitute(later).coordinates)
    terms = (along(n) * step for n, step in enumerate(run.steps, axis))
    coordinates[source] = sum(terms, of(run.start))
    return replace(
        selection,
        shape=(*shape[:axis], *run.shape, *shape[axis + 1 :]),
        extents=(*extents[:axis], *[None] * len(run.shape), *extents[axis + 1 :]),
        coordinates=tuple(coordinates),
    )
