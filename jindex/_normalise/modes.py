"""What the mode makes of positions that may be out of range."""

import math
from typing import NamedTuple

import numpy as np

from jindex._normalise.expressions import (
    Affine,
    Clip,
    Indices,
    Length,
    Lookup,
    Mod,
    Requirement,
    Symbolic,
    Table,
    Within,
    of,
    reduced,
)
from jindex._parse.concrete import range_message, window_message
from jindex._parse.entries import Dim, Operand, Trust
from jindex._parse.options import Options
from jindex._parse.positions import empty_axis_error


class SourceAxis(NamedTuple):
    number: int
    length: Length
    capacity: Dim


class Reach(NamedTuple):
    """The positions of a window, relative to its start."""

    moves: Affine
    size: int
    step: int

    @property
    def last(self) -> int:
        return max(self.size - 1, 0) * self.step


class Resolved(NamedTuple):
    position: Affine
    in_range: tuple[Within, ...] = ()
    requirements: tuple[Requirement, ...] = ()


def resolve(
    operand: Operand,
    at: tuple[Affine, ...],
    window: Reach | None,
    axis: SourceAxis,
    options: Options,
) -> Resolved:
    """The coordinate for an index operand, or for a window from it."""
    moves, rule = window.moves if window else Affine(), options.rule
    if operand.trust == Trust.INSIDE:
        return Resolved(of(Lookup(Indices(operand), at)) + moves)
    if axis.capacity == 0 and rule != "fill":
        raise empty_axis_error(axis.number)
    indices = _counted_from_start(operand, window, axis, options)
    position = of(Lookup(indices, at)) + moves
    if rule == "fill":
        return Resolved(position, (Within(position, axis.length),))
    if rule in ("raise", "promise"):
        if window and isinstance(axis.capacity, int) and abs(window.last) >= axis.capacity:
            raise IndexError(
                window_message("i", window.size, window.step, axis.number, axis.capacity)
            )
        is_due = rule == "raise" and operand.trust == Trust.UNSEEN
        return Resolved(
            position, (), _requirements(indices, window, axis, options) if is_due else ()
        )
    # A traced length may turn out to be 0, and then there is nothing to clip or wrap to.
    in_range = (Within(Affine(), axis.length),) if isinstance(axis.length, Table) else ()
    if rule == "clip":
        return Resolved(reduced(Clip, position, axis.length), in_range)
    return Resolved(reduced(Mod, position, axis.length) if window else position, in_range)


def may_repeat(window: Reach, length: Length, options: Options) -> bool:
    """Whether the mode can send two positions of one window to the same place."""
    if window.size <= 1 or options.rule not in ("clip", "wrap"):
        return False
    if options.rule == "clip" or not isinstance(length, int):
        return True
    return window.size > length // math.gcd(window.step, length)


def _counted_from_start(
    operand: Operand, window: Reach | None, axis: SourceAxis, options: Options
) -> Indices:
    if operand.trust == Trust.SETTLED:
        return Indices(operand)
    if options.rule == "wrap":
        return Indices(operand, axis.length, modulo=True)
    limit = axis.capacity + abs(window.last) + 1 if window and options.rule != "promise" else None
    from_end = operand.dtype.kind == "i" and options.wrap_negative
    return Indices(operand, axis.length, from_end, limit=limit)


def _requirements(
    indices: Indices, window: Reach | None, axis: SourceAxis, options: Options
) -> tuple[Requirement, ...]:
    operand, length = indices.operand, axis.length
    if window is None and isinstance(length, int):
        # Compared as given, the index needs no pass of its own, and its type may prove the range.
        limits = np.iinfo(operand.dtype)
        low = max(-length if options.wrap_negative else 0, limits.min)
        high = min(length - 1, limits.max)
        message = range_message("{0}", axis.number, length)
        is_proved = (low, high) == (limits.min, limits.max)
        return () if is_proved else (Requirement(operand, low, high, IndexError, message),)

    details: tuple[Operand | Table, ...] = (operand,)
    shown = length
    if not isinstance(length, int):
        details, shown = (operand, length if isinstance(length, Table) else Symbolic(length)), "{2}"
    if window is None:
        reach, message = 0, range_message("{1}", axis.number, shown)
    else:
        reach, message = (
            window.last,
            window_message("{1}", window.size, window.step, axis.number, shown),
        )
    last_start = of(length) - 1 - max(reach, 0)
    return (Requirement(indices, -min(reach, 0), last_start, IndexError, message, details),)
