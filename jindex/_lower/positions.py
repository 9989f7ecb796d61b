"""Evaluating the expressions of the normal form."""

import copy
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jindex._lower.fences import barrier
from jindex._lower.masks import PackedMask
from jindex._normalise import expressions as e
from jindex._parse.entries import Operand, Shape
from jindex._plan.ops import Axes
from jindex._plan.plan import Plan


class Frame(NamedTuple):
    """The array that an expression is evaluated for.

    Values come back as scalars, or with its rank and with length 1 wherever they do not vary.
    """

    axes: Axes = ()
    shape: Shape = ()


def spread_to(value: Any, shape: Shape) -> jax.Array:
    if np.shape(value) == tuple(shape):
        return value  # type: ignore[no-any-return]
    return lax.broadcast_in_dim(value, shape, tuple(range(np.ndim(value))))


class Positions:
    """Evaluates expressions over one call's operands, each table once."""

    def __init__(self, plan: Plan, operands: Sequence[Any]) -> None:
        self.operands, self.dtype, self.costs = operands, plan.position_dtype, plan.costs
        self._tables: dict[Any, Any] = {}

    def fresh(self) -> "Positions":
        """A copy for use inside a branch, whose tracers must not outlive it."""
        inner = copy.copy(self)
        inner._tables = dict(self._tables)
        return inner

    def scalar(self, length: e.Length) -> Any:
        if isinstance(length, e.Table):
            return self.table(length)
        return (
            self.dtype.type(length) if isinstance(length, int) else jnp.asarray(length, self.dtype)
        )

    def affine(self, expression: e.Affine, frame: Frame = Frame()) -> Any:  # noqa: B008
        total = None
        for atom, factor in expression.terms:
            term = self._atom(atom, frame)
            term = term if factor == 1 else lax.mul(term, self.scalar(factor))
            total = term if total is None else lax.add(total, term)
        constant = self.scalar(expression.constant)
        if total is None:
            return constant
        return lax.add(total, constant) if expression.constant else total

    def holds(self, conditions: Sequence[e.Within], frame: Frame) -> Any:
        return functools.reduce(lax.bitwise_and, (self._within(c, frame) for c in conditions))

    def _within(self, condition: e.Within, frame: Frame) -> Any:
        if flag := condition.flag:
            return self._lookup(flag, frame)
        value = self.affine(condition.value, frame)
        below = lax.lt(value, self.scalar(condition.length))
        if isinstance(condition.value.atom, e.Axis):
            return below
        return lax.bitwise_and(lax.ge(value, self.scalar(0)), below)

    def _atom(self, atom: e.Atom, frame: Frame) -> Any:
        if isinstance(atom, e.Axis):
            dimension = frame.axes.index(atom.axis)
            shape = [n if d == dimension else 1 for d, n in enumerate(frame.shape)]
            return lax.broadcasted_iota(self.dtype, shape, dimension)
        if isinstance(atom, e.Lookup):
            return self._lookup(atom, frame)
        inner = self.affine(atom.inner, frame)
        if isinstance(atom, e.Clip):
            return lax.max(lax.min(inner, self.affine(e.of(atom.length) - 1)), self.scalar(0))
        if isinstance(atom, e.Div):
            return lax.div(inner, self.scalar(atom.length))
        return _modulo(inner, self._divisor(atom.length))

    def _divisor(self, length: e.Length) -> Any:
        if isinstance(length, int):
            return self.scalar(max(length, 1))
        return lax.max(self.scalar(length), self.scalar(1))

    def _lookup(self, lookup: e.Lookup, frame: Frame) -> Any:
        if isinstance(lookup.table, e.Trues):
            table = self._trues(lookup.table, lookup.at[0], frame)
        else:
            table = self.table(lookup.table)
        if not lookup.at:
            return table
        long = [(at.atom, n) for at, n in zip(lookup.at, table.shape, strict=True) if n != 1]
        dimensions = [frame.axes.index(a.axis) for a, _ in long if isinstance(a, e.Axis)]
        lengths = [frame.shape[dimension] for dimension in dimensions]
        if lengths == [n for _, n in long] and dimensions == sorted(set(dimensions)):
            shape = [n if d in dimensions else 1 for d, n in enumerate(frame.shape)]
            return lax.reshape(table, shape if long else ())
        # Only a later link of a chain reads a table out of order.
        at = jnp.broadcast_arrays(*(self.affine(at, frame) for at in lookup.at))
        return jnp.asarray(table).at[tuple(at)].get(mode="clip")

    def _trues(self, table: e.Trues, at: e.Affine, frame: Frame) -> Any:
        """Only as many positions as are looked up."""
        size = table.shape[0]
        if isinstance(at.atom, e.Axis):
            size = frame.shape[frame.axes.index(at.atom.axis)]
        elif not at.terms:
            size = max(at.constant, 0) + 1
        if (table, size) not in self._tables:
            mask = self._packed(table.mask)
            is_sparse = self.costs.lists_by_word(mask.size, size)
            self._tables[table, size] = (
                mask.trues_by_word if is_sparse else mask.trues_by_element
            )(size)
        return self._tables[table, size]

    def _packed(self, mask: Operand) -> Any:
        if mask not in self._tables:
            self._tables[mask] = PackedMask(self.table(e.Flags(mask)), self.dtype, self.costs.fence)
        return self._tables[mask]

    def table(self, table: e.Table) -> Any:
        if table not in self._tables:
            self._tables[table] = self._compute(table)
        return self._tables[table]

    def _compute(self, table: e.Table) -> Any:
        match table:
            case e.Indices():
                return self._indices(table)
            case e.SliceBound():
                return self._slice_bound(table)
            case e.SliceLength(distance, step):
                positive = lax.max(self.affine(distance), self.scalar(0))
                if step == 1:
                    return positive
                steps = lax.div(lax.sub(positive, self.scalar(1)), self.scalar(step))
                return lax.min(lax.add(steps, self.scalar(1)), positive)
            case e.Flags(mask):
                return lax.reshape(self.operands[mask.slot], table.shape)
            case e.Ranks(mask):
                # Fused into a gather of rows, each rank would be counted for every element.
                return barrier(self.costs.fence, self._packed(mask).ranks())
            case e.Count(mask):
                return self._packed(mask).count()
            case e.CommonLength(lengths, longest):
                return functools.reduce(
                    functools.partial(_common, pick=lax.max if longest else lax.min),
                    map(self.scalar, lengths),
                )
            case e.Least(a, b):
                return lax.min(self.scalar(a), self.scalar(b))
            case e.Hidden(value):
                return lax.optimization_barrier(self.scalar(value))
        assert isinstance(table, e.Symbolic)
        return self.scalar(table.size)

    def _indices(self, table: e.Indices) -> Any:
        index = self.operands[table.operand.slot]
        if table.modulo:
            if np.can_cast(table.operand.dtype, self.dtype):
                index = lax.convert_element_type(index, self.dtype)
            divisor = lax.convert_element_type(self._divisor(table.length), index.dtype)
            return lax.convert_element_type(_modulo(index, divisor), self.dtype)
        index = self._converted(table.operand)
        if table.limit is not None:
            index = lax.clamp(self.scalar(-table.limit), index, self.scalar(table.limit))
        return self._from_end(index, table.length) if table.from_end else index

    def _converted(self, operand: Operand) -> Any:
        """An operand in the position type. A value that does not fit stays out of range."""
        index = self.operands[operand.slot]
        if not np.can_cast(operand.dtype, self.dtype):
            given, wanted = np.iinfo(operand.dtype), np.iinfo(self.dtype)
            low, high = max(given.min, wanted.min), min(given.max, wanted.max)
            index = lax.clamp(operand.dtype.type(low), index, operand.dtype.type(high))
        return lax.convert_element_type(index, self.dtype)

    def _from_end(self, index: Any, length: e.Length) -> Any:
        return lax.select(lax.lt(index, self.scalar(0)), lax.add(index, self.scalar(length)), index)

    def _slice_bound(self, table: e.SliceBound) -> Any:
        given = table.bound
        bound = self.scalar(given) if isinstance(given, int) else self._converted(given)
        shift = -int(table.backwards)
        last = self.affine(e.of(table.length) + shift)
        return lax.clamp(self.scalar(shift), self._from_end(bound, table.length), last)


def _modulo(value: Any, divisor: Any) -> Any:
    remainder = lax.rem(value, divisor)
    is_negative = lax.lt(remainder, np.zeros((), remainder.dtype))
    return lax.select(is_negative, lax.add(remainder, divisor), remainder)


def _common(a: Any, b: Any, pick: Any) -> Any:
    return jnp.where(a == 1, b, jnp.where(b == 1, a, pick(a, b)))
