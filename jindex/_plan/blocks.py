"""Plans for writes to a stepped slice that would need an index for each element.

A loop goes through the slice in blocks, which share one short index.
"""

import math
from dataclasses import replace

from jindex._normalise.expressions import Affine, Axis, along, of
from jindex._plan import flat, ops
from jindex._plan.builder import Builder, Wire
from jindex._plan.geometry import Geometry, survey
from jindex._plan.ops import Address, Rows


def block_length(b: Builder, x: Wire, geometry: Geometry) -> int | None:
    """How much of the first result axis makes a block, if the write is to go in blocks."""
    selection, address = geometry.selection, geometry.address(geometry.points)
    is_slice = not (survey(selection).points or selection.conditions)
    if not (is_slice and address.axes == address.points != () and flat.is_small(x)):
        return None
    return b.costs.block_length(address.shape[0], math.prod(address.shape[1:]))


def write_blocks(
    b: Builder, x: Wire, address: Address, block: int, update: str, value: Wire
) -> Wire:
    shape, whole, _ = flat.with_axes_merged(x.shape, address, 0, len(x.shape) - 1)
    (start,), (axis, *_), (length, *row) = whole.starts, whole.axes, whole.shape
    pitch, (count, left_over) = dict(start.terms)[Axis(axis)] * block, divmod(length, block)

    def scatter(x: Wire, first: int, n: int, at: Address, rows: Rows | None = None) -> Wire:
        part, is_same = value, axis not in value.varying
        if not is_same:
            starts = tuple(of(first) if a == axis else Affine() for a in value.axes)
            pairs = zip(value.axes, value.shape, strict=True)
            part = b.slice(value, starts, tuple(n if a == axis else m for a, m in pairs))
        part = b.arrange(part, at.axes, at.shape if is_same else (n, *row))
        return b.emit(ops.Scatter, x, part, at=at, rows=rows, update=update, unique=True)

    rows = Rows(along(axis) * pitch, (axis,), (count,))
    one = replace(whole, shape=(block, *row))
    written = scatter(b.reshape(x, shape), 0, block * count, one, rows)
    if left_over:
        rest = replace(whole, starts=(start + pitch * count,), shape=(left_over, *row))
        written = scatter(written, block * count, left_over, rest)
    return b.reshape(written, x.shape)
