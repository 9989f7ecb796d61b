"""Slices and windows become entries."""

import operator
from typing import Any

import jax
import numpy as np

from jindex._parse import concrete
from jindex._parse.entries import Dim, Entry, Marker, OpenSlice, Positions, Span, Trust
from jindex._parse.forms import proved_distance
from jindex._parse.items import (
    PLAIN_BOUNDS,
    TRACED,
    canonical_item,
    converts_itself,
    is_int,
    is_mask,
)
from jindex._parse.operands import Operands
from jindex._parse.options import Options
from jindex._parse.positions import unseen_operand
from jindex._parse.window import Window


def parse_slice(item: slice, axis: int, length: Dim, operands: Operands) -> Entry:
    """`length` is None if it is known only at run time."""
    start, stop, step = item.start, item.stop, item.step
    if start is None and stop is None and step is None:
        return Marker.WHOLE
    step = 1 if step is None else _step(step, axis)
    bounds = "ints"
    if type(start) not in PLAIN_BOUNDS or type(stop) not in PLAIN_BOUNDS:
        if isinstance(start, jax.Array) or isinstance(stop, jax.Array):
            bounds = "arrays"
        start, stop = _bound(start, axis), _bound(stop, axis)
        if isinstance(start, TRACED) or isinstance(stop, TRACED):
            return _open_slice(start, stop, step, axis, length, operands)
    elif start is None and stop is None:
        bounds = "none"
    if type(length) is not int:
        return _open_slice(start, stop, step, axis, length, operands)
    selected = range(length)[start:stop:step]
    return _span(selected.start, len(selected), step, length, bounds, operands)


def _span(start: int, size: int, step: int, length: int, bounds: str, operands: Operands) -> Span:
    if size <= 1:
        step = 1
    if size == 0:
        return Span(0, 0, 1, bounds)
    has_room_to_move = (size - 1) * abs(step) + 1 < length
    return Span(operands.offset(start, length) if has_room_to_move else start, size, step, bounds)


def _step(step: Any, axis: int) -> int:
    if isinstance(step, TRACED):
        raise TypeError(
            f"jindex: the slice on axis {axis} has a traced step. Make the step static, or index "
            "with start + step * jnp.arange(n)."
        )
    step = _bound(step, axis)
    if step == 0:
        raise ValueError(f"jindex: the slice on axis {axis} has a step of zero. Use 1 or omit it.")
    return int(step)


def _bound(bound: Any, axis: int) -> Any:
    if bound is None:
        return None
    if converts_itself(bound):
        bound = bound.__jax_array__()
    if isinstance(bound, TRACED):
        if bound.shape == () and np.issubdtype(bound.dtype, np.integer):
            return bound
    elif hasattr(bound, "__index__") and np.shape(bound) == ():
        return operator.index(bound)
    raise TypeError(
        f"jindex: the slice on axis {axis} has the bound {bound!r:.60}, but bounds are integer "
        "scalars or None. For a start per row, write jx.window(starts, size)."
    )


def _open_slice(
    start: Any, stop: Any, step: int, axis: int, length: Dim, operands: Operands
) -> Entry:
    if length is not None and type(length) is not int:
        if start in (None, 0) and stop is None and step == 1:
            return Marker.WHOLE
        raise TypeError(
            f"jindex: axis {axis} has the symbolic size {length}, so it cannot be sliced. "
            "Leave it whole, or use jx.window(start, size)."
        )
    distance = None
    if isinstance(start, jax.core.Tracer) and isinstance(stop, jax.core.Tracer):
        distance = proved_distance(start, stop)
    start, stop = (operands.add(b) if isinstance(b, TRACED) else b for b in (start, stop))
    return OpenSlice(start, stop, step, distance)


def parse_window(
    item: Window, axis: int, length: Dim, options: Options, operands: Operands
) -> Entry:
    start, size, step = item.start, item.size, item.step if item.size > 1 else 1
    if type(start) is not int:
        start = np.asarray(start) if type(start) is range else canonical_item(start)
        if is_mask(start) or not (
            isinstance(start, list) or is_int(start) or hasattr(start, "dtype")
        ):
            raise IndexError(f"jindex: the window on axis {axis} needs an integer start.")
    reach = (size - 1) * step if size else 0
    if isinstance(start, (*TRACED, list)) or type(length) is not int:
        return Positions(unseen_operand(start, length, options, operands, reach), size, step)

    lowest, highest = -min(reach, 0), length - 1 - max(reach, 0)
    # Without jit, only "raise" gives every start the same program as a slice.
    may_be_slice = operands.staged or options.rule in ("raise", "promise")
    if type(start) is int and may_be_slice:
        first = start + length if start < 0 and options.wrap_negative else start
        if lowest <= first <= highest or size == 0:
            return _span(first, size, step, length, "window", operands)
    starts = _window_starts(start, length, abs(reach), options)
    outside = ((starts < lowest) | (starts > highest)) & (size > 0)
    if outside.any() and options.rule in ("raise", "promise"):
        culprit = np.asarray(start)[outside].flat[0]
        raise IndexError(concrete.window_message(culprit, size, step, axis, length))
    starts = starts.astype(concrete.position_dtype(length + 2 * abs(reach) + 2))
    trust = Trust.INSIDE if may_be_slice and not outside.any() else Trust.SETTLED
    return Positions(operands.add(starts, trust), size, step)


def _window_starts(start: Any, length: int, reach: int, options: Options) -> Any:
    """Starts counted from the front, and no further outside the axis than makes a difference."""
    starts = concrete.narrowed(start, length + reach + 1, length, options)
    if options.wrap_negative:
        starts = np.where(starts < 0, starts + length, starts)
    return starts
