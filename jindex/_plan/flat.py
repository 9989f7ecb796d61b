"""Scatters and gathers through x with some of its axes merged, so that one number is the index.

XLA reads an index of several numbers slowly. It also scatters one point at a time, so a write to
columns goes down each of them, after transposing the value. A loop over rows does neither.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from jindex._normalise.expressions import Affine, along
from jindex._parse.entries import INT32_MAX, Dim, Shape
from jindex._plan.builder import Builder, Wire
from jindex._plan.costs import is_at_least
from jindex._plan.geometry import Geometry
from jindex._plan.ops import Address, Rows, last_indexed


class Flat(NamedTuple):
    shape: Shape  # of x
    address: Address
    rows: Rows | None = None


def merged(b: Builder, x: Wire, address: Address) -> Flat:
    """Merge the last axes that an index picks single positions from."""
    are_many = is_at_least(points_in(b, address), b.costs.merged_points)
    traced = (source for source, start in enumerate(address.starts) if start.terms)
    last = last_indexed(address.starts) if address.points else max(traced, default=0)
    is_long = is_at_least(math.prod(address.sizes[last:]), b.costs.indexed_run)
    if is_long or not (_is_small(x) and are_many):
        return Flat(x.shape, listed(b, address))
    first = max((s + 1 for s in range(last) if address.windows[s] is not None), default=0)
    return _with_axes_merged(x.shape, address, first, last)


def points_in(b: Builder, address: Address) -> Dim:
    return b.setting.index_lanes * math.prod(address.points_shape)


def divides_index(b: Builder, address: Address) -> bool:
    """Whether XLA would take a division for each position, to make one list of several axes."""
    is_one_number = address.listed and address.windows.count(None) == 1
    return is_one_number and len(address.points) > 1 and has_short_points(b, address)


def has_short_points(b: Builder, address: Address) -> bool:
    """Whether they are so short, and so many, that their positions are worth a pass."""
    return b.costs.stores_index(points_in(b, address), math.prod(address.sizes))


def listed(b: Builder, address: Address) -> Address:
    is_large = is_at_least(math.prod(address.shape), b.costs.listed_size)
    return replace(
        address, listed=is_large and address.has_points_first and len(address.points) > 1
    )


def with_listed_rows(b: Builder, geometry: Geometry) -> Geometry | None:
    """The rows in front of the index as points, if it pays that points then lead the data."""
    if b.setting.is_mapped or geometry.address().has_points_first:
        return None
    by_row = geometry.with_rows_as_points()
    address = by_row.address()
    pays = is_at_least(address.run, b.costs.indexed_run) and listed(b, address).listed
    return by_row if pays else None


def by_rows(b: Builder, x: Wire, address: Address, is_settled: bool) -> Flat | None:
    """Loop over the windows in front of the last indexed axis, if there are any and it pays.

    If no point is to be skipped, an indexed axis that moves on its own is as good as a window.
    """
    last, starts, moves = last_indexed(address.starts), list(address.starts), {}
    for source, (window, start) in enumerate(zip(address.windows[:last], starts, strict=False)):
        is_alone = sum(bool(start.axes & other.axes) for other in address.starts) == 1
        if window is not None:
            moves[source] = along(window)
        elif is_settled and is_alone and len(start.axes) == 1:
            moves[source], starts[source] = start, Affine()
    axes = tuple(axis for move in moves.values() for axis in move.axes)
    shape = tuple(address.shape[address.axes.index(axis)] for axis in axes)
    is_grid = starts != list(address.starts)
    leads = bool(moves) and address.axes[: len(axes)] == axes  # or the loop would need a transpose
    if not (leads and _is_small(x) and b.costs.is_dense(b.costs.short_run, address.run, 1)):
        return None
    pitch = pitch_of(x, max(moves))
    if not b.costs.loops_over(math.prod(shape), math.prod(address.shape), pitch, is_grid):
        return None
    steps = (move * math.prod(x.shape[source + 1 : last + 1]) for source, move in moves.items())
    in_a_row = replace(_without(address, axes), starts=tuple(starts))
    return _with_axes_merged(x.shape, in_a_row, 0, last)._replace(
        rows=Rows(sum(steps, Affine()), axes, shape)
    )


def pitch_of(x: Wire, axis: int) -> Dim:
    """The bytes from one position along `axis` to the next."""
    return math.prod(x.shape[axis + 1 :]) * x.dtype.itemsize


def _without(address: Address, axes: tuple[int, ...]) -> Address:
    kept = {a: n for a, n in zip(address.axes, address.shape, strict=True) if a not in axes}
    return replace(address, axes=tuple(kept), shape=tuple(kept.values()))


def _is_small(x: Wire) -> bool:
    size = math.prod(x.shape)
    return isinstance(size, int) and size <= INT32_MAX


def _with_axes_merged(shape: Shape, address: Address, first: int, last: int) -> Flat:
    start = Affine()
    for source in range(first, last + 1):
        start = start * shape[source] + address.starts[source]
    return Flat(
        (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]),
        replace(
            address,
            listed=address.has_points_first,
            starts=(*address.starts[:first], start, *address.starts[last + 1 :]),
            sizes=address.sizes[:first] + address.sizes[last:],
            windows=address.windows[:first] + address.windows[last:],
        ),
    )
