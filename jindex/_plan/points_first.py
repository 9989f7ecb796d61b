"""Transposing x for a sum that is at least as large, so that its indexed axes lead.

Each point is then one run, which a scatter adds in a vectorised loop. That serves sums into columns
or into the channels of a pixel, and the gradients of such reads.
"""

import math
from dataclasses import replace

from jindex._normalise.selection import Selection
from jindex._plan.builder import Builder, Wire
from jindex._plan.geometry import survey


def order_for(b: Builder, x: Wire, selection: Selection) -> list[int] | None:
    """The axes of x with the indexed ones first, if that pays."""
    if selection.unique or b.setting.is_mapped:
        return None
    geometry = survey(selection)
    are_lines = [track.axis is not None and not track.start.axes for track in geometry.tracks]
    rows = math.prod(geometry.lengths[s] for s in range(geometry.last_indexed) if are_lines[s])
    address = geometry.address()
    may_loop = not address.has_points_first
    if may_loop and x.is_narrow:  # that loop widens only a row at a time
        return None
    pays = b.costs.transposes(math.prod(x.shape), selection.size, rows, address.run, may_loop)
    return sorted(range(len(x.shape)), key=are_lines.__getitem__) if pays else None


def transposed(
    b: Builder, x: Wire, selection: Selection, order: list[int]
) -> tuple[Wire, Selection]:
    x, coordinates = b.transpose(x, order), tuple(selection.coordinates[s] for s in order)
    return x, replace(selection, source_shape=x.shape, coordinates=coordinates, sorted=False)


def transposed_back(b: Builder, x: Wire, order: list[int]) -> Wire:
    return b.transpose(x, [order.index(source) for source in range(len(order))])
