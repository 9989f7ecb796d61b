"""An address as the index array and dimension numbers of a gather or scatter."""

from typing import Any

import jax
from jax import lax

from jindex._lower.positions import Frame, Positions, spread_to
from jindex._normalise.expressions import Affine, Axis
from jindex._parse.entries import Shape
from jindex._plan.ops import Address


class Indexer:
    def __init__(self, positions: Positions, address: Address, x_shape: Shape) -> None:
        self.address = address
        self.frame = Frame(address.points, address.points_shape)
        # An axis that is matched one to one with points is a batch axis, and stays sharded.
        self.batch: dict[int, int] = {}
        for source, start in enumerate(address.starts):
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
        self.columns = [positions.affine(address.starts[s], self.frame) for s in self.indexed]
        self.window_dimensions = tuple(
            d for d, a in enumerate(address.axes) if a in address.windows
        )

    def indices(self, where: Any = None) -> jax.Array:
        """Where `where` does not hold, the index is out of range."""
        shape = self.frame.shape
        first, *rest = (spread_to(column, shape) for column in self.columns)
        if where is not None:
            first = lax.select(spread_to(where, shape), first, lax.full_like(first, -1))
        columns = [lax.expand_dims(column, [len(shape)]) for column in (first, *rest)]
        return lax.concatenate(columns, len(shape))

    def gather_numbers(self) -> lax.GatherDimensionNumbers:
        return lax.GatherDimensionNumbers(*self._numbers())

    def scatter_numbers(self) -> lax.ScatterDimensionNumbers:
        return lax.ScatterDimensionNumbers(*self._numbers())

    def _numbers(self) -> tuple[tuple[int, ...], ...]:
        batch = tuple(self.batch), tuple(self.batch.values())
        return self.window_dimensions, self.collapsed, self.indexed, *batch
