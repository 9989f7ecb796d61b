"""An address as the index array and dimension numbers of a gather or scatter."""

import math
from typing import Any

import numpy as np
from jax import lax

from jindex._lower.fences import barrier
from jindex._lower.positions import Frame, Positions, spread_to
from jindex._normalise.expressions import Affine, Axis
from jindex._parse.entries import Shape
from jindex._plan.costs import Fence
from jindex._plan.ops import Address


class Indexer:
    def __init__(self, positions: Positions, address: Address, x_shape: Shape) -> None:
        self.address = address
        self.frame = Frame(address.points, address.points_shape)
        # An axis that is matched one to one with points is a batch axis, and stays sharded.
        self.batch: dict[int, int] = {}
        for source, start in enumerate(() if address.listed else address.starts):
            if isinstance(start.atom, Axis) and address.windows[source] is None:
                dimension = address.points.index(start.atom.axis)
                if (
                    self.frame.shape[dimension] == x_shape[source]
                    and dimension not in self.batch.values()
                ):
                    self.batch[source] = dimension
        if len(self.batch) == len(x_shape):
            self.batch.popitem()
        others = [source for source in range(len(x_shape)) if source not in self.batch]
        self.collapsed = tuple(source for source in others if address.windows[source] is None)
        self.indexed = tuple(
            source
            for source in others
            if source in self.collapsed or address.starts[source] != Affine()
        ) or (others[0],)
        starts = [address.starts[source] for source in self.indexed]
        self._on_host = known_indices(positions, starts, self.frame)
        self._columns = [positions.affine(start, self.frame) for start in starts]
        self.window_dimensions = tuple(
            d for d, a in enumerate(address.axes) if a in address.windows
        )
        self._points_shape, self.data_shape = self.frame.shape, address.shape
        if address.listed:
            self._points_shape = (math.prod(self.frame.shape),)
            self.data_shape = (*self._points_shape, *address.sizes)
            self.window_dimensions, self.collapsed = tuple(range(1, len(self.data_shape))), ()

    def indices(self, where: Any = None, fence: Fence = None) -> Any:
        """Where `where` does not hold, the index is negative, and stays so if a row is added.

        A fence has it stored before its axes are merged, so that no position takes a division.
        """
        shape = self._points_shape
        if where is None and self._on_host is not None:
            return self._on_host.reshape(*shape, -1)
        first, *rest = (spread_to(column, self.frame.shape) for column in self._columns)
        if where is not None:
            skipped = lax.full_like(first, np.iinfo(first.dtype).min)
            first = lax.select(spread_to(where, first.shape), first, skipped)
        columns = [lax.reshape(barrier(fence, column), (*shape, 1)) for column in (first, *rest)]
        return lax.concatenate(columns, len(shape))

    def gather_numbers(self) -> lax.GatherDimensionNumbers:
        return lax.GatherDimensionNumbers(*self._numbers())

    def scatter_numbers(self) -> lax.ScatterDimensionNumbers:
        return lax.ScatterDimensionNumbers(*self._numbers())

    def _numbers(self) -> tuple[tuple[int, ...], ...]:
        batch = tuple(self.batch), tuple(self.batch.values())
        return self.window_dimensions, self.collapsed, self.indexed, *batch


def known_indices(positions: Positions, starts: list[Affine], frame: Frame) -> Any:
    """The index as a NumPy array, or None unless it is known in advance and small."""
    is_known = all(isinstance(atom, Axis) for start in starts for atom, _ in start.terms)
    costs = positions.costs
    if not (is_known and costs.is_dense(costs.host_indices, math.prod(frame.shape), 1)):
        return None
    grids = dict(zip(frame.axes, np.indices(frame.shape), strict=True))
    columns = [np.full(frame.shape, start.constant) for start in starts]
    for column, start in zip(columns, starts, strict=True):
        for axis, factor in start.strides.items():
            column += factor * grids[axis]
    return np.stack(columns, -1).astype(positions.dtype)
