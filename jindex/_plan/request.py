"""From all that is static about a call to its plan."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp

from jindex._normalise.chains import normalise
from jindex._normalise.expressions import Least, Length, Requirement
from jindex._normalise.lengths import fit_read, fit_reduction, fit_write
from jindex._normalise.selection import Selection
from jindex._parse.concrete import position_dtype
from jindex._parse.entries import Checked, DType, Link, Operand, Setting, Shape
from jindex._parse.options import Options
from jindex._parse.values import NEGATIVE_POWER
from jindex._plan import ops
from jindex._plan.builder import Builder, Wire
from jindex._plan.costs import Costs
from jindex._plan.joins import Found, Join, read_found, write_joined
from jindex._plan.plan import Plan
from jindex._plan.read import read, total
from jindex._plan.write import write

REDUCTIONS = ("sum", "mean", "count")
READS = ("get", *REDUCTIONS)
UPDATES = ("set", "add", "subtract", "multiply", "divide", "power", "min", "max", "apply")
VALUE = -1


class Request(NamedTuple):
    shape: Shape
    dtype: DType
    links: tuple[Link, ...]
    op: str
    options: Options
    # Of the value of a write, or of a read's fill value. None if there is none.
    value_shape: Shape | None
    value_dtype: DType
    # Duplicates count once, as in NumPy's augmented assignment.
    once: bool = False
    exponents: Operand | None = None  # traced integer powers, which must not be negative
    setting: Setting = Setting()
    hazards: frozenset[int] = frozenset()  # slots of inputs that XLA should compute first, or VALUE
    overlaps: frozenset[int] = frozenset()  # those that older XLA could read from x as it writes
    checked: tuple[Checked, ...] = ()
    is_patch: bool = False  # a write to a constant window, which a later one may join
    join: Join | None = None
    found: Found | None = None
    meets_constant: bool = False  # the elements of x that it writes can have no tangent


def fitted(request: Request) -> Selection:
    """What the request selects, with a static length for each axis."""
    selection = normalise(request.shape, request.links, request.options)
    if request.op == "get":
        return fit_read(selection, request.options)
    if request.op in READS:
        return fit_reduction(selection, request.options)
    return fit_write(selection, request.options, request.value_shape or ())


def make_plan(request: Request, costs: Costs, requires_grad: bool) -> Plan:
    selection, op = fitted(request), request.op
    requirements = selection.requirements + _exponent_requirements(request.exponents)
    costs = costs.for_dtype(request.dtype)
    has_tangent = requires_grad and jnp.issubdtype(request.dtype, jnp.inexact)
    if op == "set" and not (has_tangent or requirements):  # a checked program is not handed over
        costs = costs.for_set(request.setting.lanes * selection.size)
    if op == "apply":
        costs = costs.for_apply()
    # Only x and the call's own value could switch plans, so these must suit a gradient too.
    b = Builder(costs, has_tangent or bool(request.join or request.found), request.setting)
    if requirements:
        _emit_check(b, requirements, request.checked)

    x = Wire("x", request.shape, request.dtype)
    value = None
    if request.value_shape is not None:
        value = Wire("value", request.value_shape, request.value_dtype)
    fills = request.options.rule == "fill"
    if op in READS and value is not None:
        value = b.cast(value, x.dtype) if selection.conditions else None
    if request.found:
        result = read_found(b, request.found, selection)
    elif op == "get":
        result = read(b, x, selection, value, fills)
    elif op == "count":
        _check_countable(selection)
        result = b.emit(ops.Size, lengths=_lengths(request), dtype=jnp.result_type(int))
    elif op in READS:
        result = total(b, x, selection, value, fills, _lengths(request) if op == "mean" else None)
    elif request.join and value:
        result = write_joined(b, x, request.join, value)
    elif op == "set" and has_tangent and request.meets_constant and value:
        # With nothing to clear, the transpose passes the cotangent on, and does not copy it.
        b.is_for_tangents = True
        result = write(b, x, selection, "add", b.cast(value, x.dtype), request.once)
    else:
        result = write(b, x, selection, op, value, request.once)

    sizes = [selection.largest, *selection.source_shape, *selection.shape]
    largest = max(size for size in sizes if isinstance(size, int))
    is_static_slice = all(isinstance(op, ops.Slice | ops.Reshape | ops.Flip) for op in b.ops)
    dtype = position_dtype(0 if is_static_slice else largest)
    return Plan(
        tuple(b.ops),
        result.shape,
        _is_view(request, b, requires_grad),
        result.name,
        dtype,
        costs,
        b.is_for_tangents,
        b.fences_cotangent and op == "get",
    )


def _emit_check(
    b: Builder, requirements: tuple[Requirement, ...], checked: tuple[Checked, ...]
) -> None:
    tokens: dict[Any, Operand] = {(c.slot, c.low, c.high): c.token for c in checked}
    covered = {
        fact: token
        for fact in requirements
        if type(fact.value) is Operand
        and (token := tokens.get((fact.value.slot, fact.low, fact.high)))
    }
    left = dict.fromkeys(fact for fact in requirements if fact not in covered)
    b.emit(ops.Check, requirements=tuple(left), shared=tuple(covered.values()))


def _lengths(request: Request) -> tuple[Length, ...]:
    """The true lengths of the result's axes, after any cut."""
    selection = normalise(request.shape, request.links, request.options)
    if request.options.size is None or not request.options.may_cut:
        return selection.lengths
    capacities = fitted(request).shape
    return tuple(
        Least(n, capacity) for n, capacity in zip(selection.lengths, capacities, strict=True)
    )


def _check_countable(selection: Selection) -> None:
    position_dtype(math.prod(length for length in selection.shape if isinstance(length, int)))


def _exponent_requirements(exponents: Operand | None) -> tuple[Requirement, ...]:
    if exponents is None:
        return ()
    highest = int(jnp.iinfo(exponents.dtype).max)
    return (Requirement(exponents, 0, highest, ValueError, NEGATIVE_POWER),)


def _is_view(request: Request, b: Builder, requires_grad: bool) -> bool:
    indexed = ops.Gather | ops.Scatter | ops.Inverted | ops.ByRow | ops.Walk
    is_indexed = any(isinstance(op, indexed) for op in b.ops)
    if request.op in READS:
        return request.op == "get" and not is_indexed
    is_masked = any(
        isinstance(op, ops.MaskedUpdate) or (isinstance(op, ops.Select | ops.Combine) and op.where)
        for op in b.ops
    )
    return not (requires_grad or is_indexed or is_masked)
