"""Ints and index arrays become entries."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jindex._parse import concrete
from jindex._parse.constants import constant_of
from jindex._parse.entries import Dim, Operand, Point, Run, Shape, Trust
from jindex._parse.forms import constant_term
from jindex._parse.intervals import proved_range
from jindex._parse.items import TRACED, canonical_item, map_nested
from jindex._parse.operands import Operands
from jindex._parse.options import Options
from jindex._parse.patterns import as_run, runs_in
from jindex._parse.tracers import counting_axis, unwrapped

_UNSEEN = (*TRACED, list)
# Elements. A larger index with no structure is left to the program, which it would bloat.
_LARGEST_EMBEDDED = 1 << 14


def parse_int(index: int, axis: int, length: Dim, options: Options, operands: Operands) -> Point:
    if type(length) is not int:
        return Point(unseen_operand(index, length, options, operands))
    position = index + length if index < 0 and options.wrap_negative else index
    is_inside = 0 <= position < length
    if not is_inside:
        _refuse_unless_handled(index, axis, length, options)
        position = int(concrete.settle(index, length, options))
    if options.rule == "fill" and not (is_inside and operands.staged):
        marked = np.asarray(position, concrete.position_dtype(length))
        return Point(operands.add(marked, Trust.SETTLED))
    return Point(operands.offset(position, length))


def parse_array(
    index: Any, axis: int, length: Dim, options: Options, operands: Operands
) -> tuple[Point, Any]:
    """The entry, and under `jit` its positions if they are constant."""
    if type(index) is range:
        if index and type(length) is int:  # before a huge range is spelled out
            ends = sorted((index[0], index[-1]))
            _check(ends[0], ends[1], axis, length, options)
        index = np.arange(index.start, index.stop, index.step)
    if isinstance(index, TRACED):
        if run := _counting_run(index, length):
            return Point(run), None
        index = _seen_if_constant(index, length, options)
    if isinstance(index, _UNSEEN) or type(length) is not int:
        return Point(unseen_operand(index, length, options, operands)), None
    if 0 in index.shape:
        return no_positions(index.shape), None

    stays = type(index) is not np.ndarray and not (
        operands.staged and concrete.is_cheap_to_see(index)
    )
    if stays and options.rule != "raise":
        return Point(operands.add(index)), None
    low, high = concrete.extremes(index)
    is_inside = _check(low, high, axis, length, options)
    if stays:
        return Point(operands.in_range(index, length, Trust.CHECKED)), None

    positions = np.asarray(index)
    if low < 0 or high >= length:
        positions = concrete.settle(positions, length, options)
    may_skip = options.rule == "fill" and not (is_inside and operands.staged)
    if operands.staged and not may_skip and (run := as_run(positions)):
        return Point(run), positions
    if may_skip:
        operand = operands.add(positions.astype(concrete.position_dtype(length)), Trust.SETTLED)
    else:
        operand = operands.listed(positions, length)
    return Point(operand), positions if operands.staged else None


def no_positions(shape: Shape, mask_shape: Shape | None = None) -> Point:
    """An index array whose values do not matter, because nothing is selected."""
    return Point(Run(0, (0,) * len(shape), shape), mask_shape)


def _counting_run(index: Any, length: Dim) -> Run | None:
    along = counting_axis(index)
    if along is None:
        return None
    count = index.shape[along]
    fits = count == length or (type(count) is int and type(length) is int and count <= length)
    steps = tuple(int(axis == along) for axis in range(len(index.shape)))
    return Run(0, steps, index.shape) if fits else None


def _seen_if_constant(index: Any, length: Dim, options: Options) -> Any:
    """One that would raise stays traced, because its branch of the program may never run."""
    constant = constant_of(index) if index.shape and type(length) is int and length else None
    if constant is None or not constant.size:
        return index
    if constant.size > _LARGEST_EMBEDDED:
        positions = concrete.settle(constant, length, options)
        if not (as_run(positions) or runs_in(positions)):
            return index
    is_refused = options.rule in ("raise", "promise")
    is_outside = concrete.offender(*concrete.extremes(constant), length, options) is not None
    return index if is_refused and is_outside else constant


def _check(low: int, high: int, axis: int, length: int, options: Options) -> bool:
    """Whether all indices are in range. Raises if some are not and the mode has no answer."""
    culprit = concrete.offender(low, high, length, options)
    if culprit is not None:
        _refuse_unless_handled(culprit, axis, length, options)
    return culprit is None


def _refuse_unless_handled(index: int, axis: int, length: int, options: Options) -> None:
    if options.rule in ("raise", "promise"):
        raise IndexError(concrete.range_message(index, axis, length))
    if length == 0 and options.rule != "fill":
        raise empty_axis_error(axis)


def empty_axis_error(axis: int) -> IndexError:
    return IndexError(
        f"jindex: axis {axis} has size 0, so every index is out of range. "
        'Only mode="fill" or "drop" can index it.'
    )


def unseen_operand(
    index: Any, length: Dim, options: Options, operands: Operands, reach: int = 0
) -> Operand:
    """An index whose values the host cannot see. A window from it ends `reach` further on."""
    if isinstance(index, list):
        index = map_nested(lambda leaf: _widest(canonical_item(leaf), length, options), index)
    elif isinstance(index, int | np.ndarray):
        index = _widest(index, length, options)
    trust = Trust.UNSEEN
    if type(length) is int:
        low, high = proved_range(index)
        if low + min(reach, 0) >= 0 and high + max(reach, 0) < length:
            trust = Trust.INSIDE
        elif options.wrap_negative and not reach and -length <= low and high < length:
            trust = Trust.CHECKED
        elif options.rule == "raise":
            return operands.add(index, shift=_shift(index, length))
    return operands.add(index, trust)


def _shift(index: Any, length: int) -> int:
    array, _ = unwrapped(index)
    shift = constant_term(array) if array.dtype.kind == "i" else 0
    return shift if length + abs(shift) <= np.iinfo(index.dtype).max else 0


def _widest(index: Any, length: Dim, options: Options) -> Any:
    """`index` in JAX's widest integer type, with the same meaning under the mode."""
    dtype = jnp.result_type(int)
    limits = np.iinfo(dtype)
    if isinstance(index, int | np.ndarray):
        is_wide = np.any((index > limits.max) | (index < -limits.max))
        modulus = _modulus(length) if is_wide and options.rule == "wrap" else 0
        return concrete.narrowed(index, limits.max, modulus, options).astype(dtype)
    if not np.can_cast(index.dtype, dtype):
        if options.rule == "wrap":
            index = lax.rem(index, np.asarray(_modulus(length), index.dtype))
        index = lax.min(index, np.asarray(limits.max, index.dtype))
    return lax.convert_element_type(index, dtype)


def _modulus(length: Dim) -> int:
    if type(length) is not int:
        raise OverflowError(
            'jindex: an index this wide cannot take mode="wrap" on an axis whose size is not '
            "static. Convert it to a signed integer first."
        )
    return max(length, 1)
