"""Plans for reads and for sums."""

import math
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax.dtypes import canonicalize_dtype

from jindex._normalise.expressions import Length
from jindex._normalise.selection import Selection
from jindex._parse.entries import DType
from jindex._plan import ops
from jindex._plan.builder import Builder, Wire, accumulator
from jindex._plan.gather_read import read_points, stores_index
from jindex._plan.geometry import survey
from jindex._plan.patterns import grids_read, pieces
from jindex._plan.runs import lengthened_read
from jindex._plan.spread import spread
from jindex._plan.tiles import tiled
from jindex._plan.view_read import Parts, pads_in_branch, read_view, repeated, window_parts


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
    if grids := grids_read(b, selection):
        return b.gradient_apart(b.reshape(_elements(b, x, grids), selection.shape)).along(axes)
    if merged := lengthened_read(b, x, selection):
        b.is_for_tangents = True
        rows = b.gradient_apart(b.reshape(b.gradient_apart(x), merged.source_shape))
        data = b.gradient_apart(_elements(b, rows, merged))
        return b.reshape(data, selection.shape).along(axes)
    x, selection = tiled(b, b.reshape(x, selection.source_shape), selection)
    geometry = survey(selection)
    # vmap makes a gather of a traced window in any case.
    if not (geometry.moving or stores_index(b, geometry.address(()))):
        b.fences_cotangent |= pads_in_branch(b, x, geometry)
        return repeated(b, read_view(b, x, geometry), geometry)
    if cut := pieces(b, x, selection) or window_parts(b, x, selection):
        b.is_for_tangents |= b.requires_grad
        # Or the cotangent would be computed inside each part's padding, which is not vectorised.
        return b.gradient_apart(_joined(b, x, cut))
    return b.arrange(read_points(b, x, selection), axes, selection.shape)


def _joined(b: Builder, x: Wire, cut: Parts) -> Wire:
    parts = [_joined(b, x, p) if isinstance(p, Parts) else _elements(b, x, p) for p in cut.parts]
    return b.concatenate(parts, cut.axis)
