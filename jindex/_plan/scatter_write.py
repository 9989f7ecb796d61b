"""Plans for writes through an index: scatters, and what duplicates make necessary."""

import math

from jindex._normalise.selection import Selection
from jindex._plan import ops
from jindex._plan.builder import Builder, Wire, accumulator
from jindex._plan.geometry import Geometry, Track, survey
from jindex._plan.read import for_scatter, gather

_SUMS = ("add", "subtract")


def write_points(
    b: Builder, x: Wire, selection: Selection, update: str, value: Wire | None, once: bool
) -> Wire:
    """With `once`, duplicates act as in `x[i] = update(x[i], value)`."""
    conditional = frozenset().union(*(c.value.axes for c in selection.conditions))
    is_sum = (
        update in _SUMS and not once and value is not None and accumulator(value.dtype) == x.dtype
    )

    def is_window(_: int, line: Track) -> bool:
        # Duplicates are told by their starts, so windows may overlap only where order is moot.
        may_overlap = bool(line.start.axes) and not (selection.unique or is_sum)
        return (
            line.step == 1
            and not line.backwards
            and line.axis not in conditional
            and not may_overlap
        )

    geometry = survey(selection, is_window)
    duplicates = _duplicates(b, geometry)
    if (
        update == "set"
        and value is not None
        and (source := _inverted_axis(b, geometry)) is not None
    ):
        return _inverse_gather(b, x, geometry, source, value, duplicates)

    geometry = for_scatter(b, geometry, is_window)
    writer = _Writer(b, x, geometry, None if selection.unique else duplicates)
    if value is None:
        return writer.combine(update, once)
    if update == "set":
        return writer.scatter("set", writer.laid_out(value))
    is_direct = value.dtype == x.dtype and (selection.unique or not once)
    if update in _SUMS and not (once or selection.unique) and not is_sum:
        return writer.accumulate(update, value)
    # JAX cannot differentiate a product with duplicates, nor one with zeros to every order.
    has_scatter = update in (*_SUMS, "min", "max") or (update == "multiply" and not b.requires_grad)
    if is_direct and has_scatter:
        return writer.scatter(update, writer.laid_out(value))
    return writer.combine(update, once, writer.laid_out(value))


def _duplicates(b: Builder, geometry: Geometry) -> ops.Duplicates:
    selection, points = geometry.selection, geometry.points
    sources = [source for source, start in enumerate(geometry.starts) if start.axes]
    lengths = tuple(selection.source_shape[source] for source in sources)
    return ops.Duplicates(
        keys=tuple(geometry.starts[source] for source in sources),
        lengths=lengths,
        axes=points,
        shape=tuple(selection.shape[axis] for axis in points),
        where=selection.conditions,
        method=b.costs.duplicate_method(geometry.size_of(points), math.prod(lengths)),
    )


class _Writer:
    def __init__(
        self, b: Builder, x: Wire, geometry: Geometry, duplicates: ops.Duplicates | None
    ) -> None:
        self.b, self.x, self.geometry, self.duplicates = b, x, geometry, duplicates
        self.address = geometry.address(geometry.points)

    def laid_out(self, value: Wire) -> Wire:
        return self.b.arrange(value, self.address.axes, self.address.shape)

    def scatter(self, update: str, data: Wire, into: Wire | None = None) -> Wire:
        b, selection, duplicates = self.b, self.geometry.selection, self.duplicates
        is_set = update == "set"
        in_order = False
        if is_set and duplicates and b.costs.in_order and not b.requires_grad:
            in_order = not b.costs.is_dense(b.costs.settled_points, math.prod(duplicates.shape), 1)
        fence = None
        if is_set and b.requires_grad:
            fence = b.costs.fence_for(math.prod(self.x.shape), math.prod(data.shape))
        return b.emit(
            ops.Scatter,
            into or self.x,
            data,
            at=self.address,
            update=update,
            where=selection.conditions,
            unique=duplicates is None or (is_set and not in_order),
            sorted=selection.sorted
            and not selection.conditions
            and len(self.address.points) == 1
            and (duplicates is None or not is_set),
            last=duplicates if is_set else None,
            in_order=in_order,
            fence=fence,
        )

    def combine(self, update: str, once: bool, *value: Wire) -> Wire:
        """Read the old elements, update them, and write them back."""
        b, old = self.b, self._old()
        if self.duplicates is None or once:
            where = self.geometry.selection.conditions
            new = b.emit(ops.Combine, old, *value, update=update, where=where, axes=old.axes)
        else:
            new = b.emit(
                ops.Fold, old, *value, update=update, duplicates=self.duplicates, axes=old.axes
            )
        return self.scatter("set", new)

    def accumulate(self, update: str, value: Wire) -> Wire:
        """Sum duplicates in a wider type than x's, and round once."""
        b, x = self.b, self.x
        wide = accumulator(value.dtype)
        data = self.laid_out(b.cast(value, wide))
        # The accumulator is as large as the value or as x, whichever is smaller.
        if not b.costs.is_dense(1, math.prod(data.shape), math.prod(x.shape)):
            return b.cast(self.scatter(update, data, into=b.cast(x, wide)), x.dtype)
        sums = b.emit(ops.SumDuplicates, data, duplicates=self.duplicates, axes=data.axes)
        return self.combine(update, True, sums)

    def _old(self) -> Wire:
        return gather(self.b, self.x, self.geometry, self.geometry.points)


def _inverted_axis(b: Builder, geometry: Geometry) -> int | None:
    """The one indexed axis of x, if a write along it is cheaper as a gather."""
    selection = geometry.selection
    indexed = [source for source, track in enumerate(geometry.tracks) if track.start.axes]
    if len(indexed) != 1 or geometry.tracks[indexed[0]].axis is not None:
        return None
    (source,) = indexed
    others = [(t.length, n) for t, n in zip(geometry.tracks, selection.source_shape, strict=True)]
    del others[source]
    is_inner = any(length != 1 for length in selection.source_shape[:source])
    is_whole = all(length == n for length, n in others)
    is_dense = b.costs.is_dense(
        b.costs.inverse_gather, selection.source_shape[source], geometry.size_of(geometry.points)
    )
    return source if is_inner and is_whole and is_dense and not b.requires_grad else None


def _inverse_gather(
    b: Builder, x: Wire, geometry: Geometry, source: int, value: Wire, points: ops.Duplicates
) -> Wire:
    lines, lengths = geometry.lines, geometry.lengths
    axes = (*lines[:source], *points.axes, *lines[source + 1 :])
    value = b.arrange(value, axes, (*lengths[:source], *points.shape, *lengths[source + 1 :]))
    value = b.reshape(value, (*lengths[:source], math.prod(points.shape), *lengths[source + 1 :]))
    return b.emit(ops.InverseGather, x, value, axis=source, points=points)
