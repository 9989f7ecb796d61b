"""Plans for reads and for sums."""

import math
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax.dtypes import canonicalize_dtype

from jindex._normalise.expressions import Affine, Axis, Length, along, of
from jindex._normalise.selection import Selection
from jindex._parse.entries import DType
from jindex._plan import flat, ops
from jindex._plan.builder import Builder, Wire, accumulator
from jindex._plan.costs import is_at_least
from jindex._plan.geometry import Geometry, Track, folded_shape, folded_window, survey
from jindex._plan.spread import spread


def read(b: Builder, x: Wire, selection: Selection, fill: Wire | None, fills: bool) -> Wire:
    """`fill` is the user's fill value. Without one, `fills` says whether the mode is "fill"."""
    data = _elements(b, x, selection)
    if fill is not None or not fills:
        if selection.conditions and fill is None:
            fill = b.emit(ops.Full, fill=0, dtype=x.dtype)
        return b.select(selection.conditions, data, fill or data)
    for conditions, value in ((selection.in_range, _missing(x.dtype)), (selection.in_length, 0)):
        if conditions:
            data = b.select(conditions, data, b.emit(ops.Full, fill=value, dtype=x.dtype))
    return data


def total(
    b: Builder,
    x: Wire,
    selection: Selection,
    fill: Wire | None,
    fills: bool,
    count: tuple[Length, ...] | None,
) -> Wire:
    """The sum of what a read gives, without its padding. With `count`, the mean."""
    if not fills:  # elements that are out of range would be lost in the rewrite
        selection = replace(selection, in_range=(), in_length=selection.conditions)
    if not selection.in_range:
        selection, _ = spread(selection, lambda *_: True, lambda _: True)
    data = _elements(b, x, selection)
    if selection.in_range:
        fill = fill or b.emit(ops.Full, fill=_missing(x.dtype), dtype=x.dtype)
        data = b.select(selection.in_range, data, fill)
    if selection.in_length:
        data = b.select(selection.in_length, data, b.emit(ops.Full, fill=0, dtype=x.dtype))
    dtype = _total_dtype(x.dtype, is_mean=count is not None)
    inputs = [b.cast(data, accumulator(dtype))]
    if count is not None:
        inputs.append(b.emit(ops.Size, lengths=count, dtype=accumulator(dtype)))
    return b.cast(b.emit(ops.Total, *inputs, shape=(), dtype=accumulator(dtype)), dtype)


def _total_dtype(dtype: DType, is_mean: bool) -> DType:
    if jnp.issubdtype(dtype, jnp.inexact):
        return dtype
    if not isinstance(dtype, np.dtype):
        raise TypeError(f"jindex: cannot add up {dtype}. Convert it with jax.random.key_data.")
    if is_mean:
        return jnp.result_type(float)
    return canonicalize_dtype(np.uint64 if dtype.kind == "u" else np.int64)


def _missing(dtype: DType) -> int | float | bool:
    """JAX's default for a value that is out of range."""
    if jnp.issubdtype(dtype, jnp.inexact):
        return math.nan
    if jnp.issubdtype(dtype, jnp.integer):
        limits = jnp.iinfo(dtype)
        return int(limits.min or limits.max)
    return bool(dtype == np.bool_)


def _elements(b: Builder, x: Wire, selection: Selection) -> Wire:
    axes = tuple(range(len(selection.shape)))
    if 0 in selection.shape or 0 in x.shape:
        return b.emit(ops.Full, fill=0, dtype=x.dtype, shape=selection.shape).along(axes)
    x, selection = _tiled(b, b.reshape(x, selection.source_shape), selection)
    geometry = survey(selection)
    if not geometry.moving:
        return b.arrange(read_view(b, x, geometry), axes, selection.shape)

    def is_worth_its_span(_: int, line: Track) -> bool:
        return line.step == 1 or line.step <= b.costs.gathered_span

    geometry = survey(selection, is_worth_its_span)
    points = tuple(sorted(geometry.moving))
    size, gathered = math.prod(x.shape), math.prod(geometry.address(points).shape)
    if b.costs.regathers(size, gathered):
        x = b.emit(ops.Materialise, x, fence=b.costs.fence)
    if b.requires_grad and not selection.unique and accumulator(x.dtype) != x.dtype:
        data = _gather_for_wide_sums(b, x, geometry, points)
    else:
        data = gather(b, x, geometry, points)
    return b.arrange(data, axes, selection.shape)


def _gather_for_wide_sums(b: Builder, x: Wire, geometry: Geometry, points: tuple[int, ...]) -> Wire:
    """The transpose of a gather is a sum. This one's is kept in a wider type than x's."""
    b.is_for_tangents, wide = True, accumulator(x.dtype)
    may_overlap = any(track.start.axes and track.axis is not None for track in geometry.tracks)
    gathered = math.prod(geometry.address(points).shape)
    if may_overlap or not b.costs.is_dense(b.costs.own_accumulator, gathered, math.prod(x.shape)):
        return b.cast(gather(b, b.cast(x, wide), geometry, points), x.dtype)
    data = b.cast(gather(b, x, geometry, points), wide)
    duplicates = geometry.duplicates(points, b.costs)
    return b.cast(b.emit(ops.TakeLast, data, duplicates=duplicates, axes=data.axes), x.dtype)


def read_view(b: Builder, x: Wire, geometry: Geometry) -> Wire:
    """The selected window of x, with one axis for each of x's, in the selection's direction."""
    return b.flip(window_of(b, x, geometry), geometry.backwards)


def window_of(b: Builder, x: Wire, geometry: Geometry) -> Wire:
    """The selected window of x, with one axis for each of x's, in x's direction."""
    x = x.along(geometry.lines)
    if b.requires_grad and _folds_gradient(b, x, geometry):
        rows, starts = folded_window(x.shape, geometry)
        folded = b.reshape(x, rows)
        folded = b.emit(ops.Materialise, folded, fence=b.costs.fence, tangent_only=True)
        window = b.slice(folded, starts, folded_shape(geometry.lengths, geometry.steps))
        return b.reshape(window, geometry.lengths)
    window = b.slice(x, geometry.starts, geometry.lengths, geometry.steps)
    # Where barriers do not hold, a loop's forward pass copies x to keep a fused read valid.
    fence = b.costs.fence_for(math.prod(x.shape), math.prod(window.shape))
    if b.requires_grad and fence == "cond" and any(start.terms for start in geometry.starts):
        return b.emit(ops.Materialise, window, fence=fence)
    return window


def _folds_gradient(b: Builder, x: Wire, geometry: Geometry) -> bool:
    size = math.prod(x.shape)
    return (
        is_at_least(size, b.costs.folded_gradient_size)
        and geometry.steps[-1:] > (1,)
        and is_at_least(geometry.lengths[-1], b.costs.folded_gradient_row)
        and geometry.divides(x.shape)
        and b.costs.is_dense(b.costs.whole_pass, size, math.prod(geometry.spans))
    )


def gather(b: Builder, x: Wire, geometry: Geometry, points: tuple[int, ...]) -> Wire:
    """The selected elements, laid out as the geometry's address says."""
    selection, address = geometry.selection, geometry.address(points)
    # Where a condition fails the position is arbitrary, so nothing can be promised of it.
    is_exact = not selection.conditions
    at, looped = address, 0
    size, gathered = math.prod(x.shape), math.prod(address.shape)
    if b.requires_grad and b.costs.is_dense(b.costs.whole_gradient, size, gathered):
        shape, at, _ = flat.merged(b, x, address)
        x = b.reshape(x, shape)
        looped = flat.looped_axes(b, x, at)
    data = b.emit(
        ops.Gather,
        x,
        at=at,
        looped=looped,
        unique=selection.unique and is_exact and not geometry.is_strided,
        sorted=selection.sorted and is_exact and len(points) == 1,
        shape=address.shape,
    ).along(address.axes)
    steps = {track.axis: track.step for track in geometry.tracks}
    lengths = tuple(selection.shape[axis] for axis in address.axes)
    every = tuple(steps.get(axis, 1) for axis in address.axes)
    data = b.slice(data, (Affine(),) * len(lengths), lengths, every)
    return b.flip(data, geometry.backwards)


def _tiled(b: Builder, x: Wire, selection: Selection) -> tuple[Wire, Selection]:
    """Split each axis of x that holds blocks which do not overlap, so that it can be sliced."""
    for source, coordinate in enumerate(selection.coordinates):
        runs = {atom.axis: step for atom, step in coordinate.terms if isinstance(atom, Axis)}
        start = coordinate - sum((along(axis) * step for axis, step in runs.items()), Affine())
        if len(runs) < 2 or start.axes or selection.conditions:
            continue
        outer = max(runs, key=lambda axis: abs(runs[axis]))
        pitch, count = abs(runs[outer]), selection.shape[outer]
        inner = coordinate - start - along(outer) * runs[outer]
        low, high = inner.bounds(selection.shape)
        if high - low >= pitch or sum(outer in c.axes for c in selection.coordinates) > 1:
            continue
        block = along(outer) if runs[outer] > 0 else of(count - 1) - along(outer)
        first = start + int(low) + min(runs[outer], 0) * (count - 1)
        before, after = x.shape[:source], x.shape[source + 1 :]
        starts = (*[Affine()] * len(before), first, *[Affine()] * len(after))
        x = b.slice(x, starts, (*before, (count - 1) * pitch + int(high - low) + 1, *after))
        x = b.reshape(b.pad(x, (*before, count * pitch, *after)), (*before, count, pitch, *after))
        coordinates = list(selection.coordinates)
        coordinates[source : source + 1] = block, inner - int(low)
        return _tiled(
            b, x, replace(selection, source_shape=x.shape, coordinates=tuple(coordinates))
        )
    return x, selection
