"""Transposing x for a sum that meets all of it, so that its indexed axes lead.

Each point is then one run, which a scatter adds in a vectorised loop. That serves sums into columns
or into the channels of a pixel, and the gradients of such reads.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from jindex._normalise.selection import Selection
from jindex._plan.builder import Builder, Wire
from jindex._plan.geometry import survey


class Transposed(NamedTuple):
    x: Wire
    selection: Selection
    back: list[int]  # the order that undoes it


def transposed(b: Builder, x: Wire, selection: Selection) -> Transposed | None:
    """x and the selection with the indexed axes first, if that pays."""
    if selection.unique or b.setting.is_mapped:
        return None
    geometry = survey(selection)
    are_lines = [track.axis is not None and not track.start.axes for track in geometry.tracks]
    rows = math.prod(geometry.lengths[s] for s in range(geometry.last_indexed) if are_lines[s])
    address, size = geometry.address(), math.prod(x.shape)
    may_loop = not address.has_points_first
    if may_loop and x.is_narrow:  # that loop widens only a row at a time
        return None
    if not b.costs.transposes(size, selection.size, rows, address.run, may_loop):
        return None
    order = sorted(range(len(x.shape)), key=are_lines.__getitem__)
    x, coordinates = b.transpose(x, order), tuple(selection.coordinates[s] for s in order)
    moved = replace(selection, source_shape=x.shape, coordinates=coordinates, sorted=False)
    return Transposed(x, moved, sorted(range(len(order)), key=order.__getitem__))
