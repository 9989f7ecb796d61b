"""Remembering which staged arrays are writes to constant windows, for a later one to join.

The earlier writes are then unused, and JAX drops them.
"""

import functools
import math
import weakref
from collections import OrderedDict
from typing import Any, NamedTuple

import jax
from jax.extend.core import get_opaque_trace_state

from jindex._dispatch.program import Program, costs_in
from jindex._parse.entries import History
from jindex._parse.operands import Operands
from jindex._parse.setting import is_stored_since, is_used
from jindex._plan.joins import Join, Patch, layout_for, patch_of
from jindex._plan.request import Request, fitted

config: Any = jax.config


class Patchwork(NamedTuple):
    """An array that is `base`, with `values` written to `patches` that do not overlap."""

    base: Any
    is_blank: bool
    trace: Any  # in another, these arrays would be captured in place of the one that they make
    patches: tuple[Patch, ...] = ()
    values: tuple[Any, ...] = ()


# By the id of a tracer, which cannot be hashed. An entry goes when its tracer does, but a trace
# that ends in an error keeps its tracers.
_REMEMBERED: OrderedDict[int, Patchwork] = OrderedDict()
_MOST_REMEMBERED = 64


def with_join(request: Request, x: Any, value: Any, operands: Operands) -> Request:
    """The request, joined with the writes that made `x` if that pays."""
    work = _extended(request, x, value)
    if work is None or len(work.patches) < 2:
        return request
    layout = layout_for(costs_in(request.setting), request.setting, work.patches, work.is_blank)
    if layout is None:
        return request
    values = tuple(map(operands.add, work.values[:-1]))
    join = Join(work.patches, layout, values, operands.add(work.base))
    return request._replace(join=join, hazards=frozenset())


def remembering(request: Request, program: Program) -> Program:
    """`program`, which also notes what its result is made of."""
    return functools.partial(_run_and_remember, request, program)


def _run_and_remember(request: Request, program: Program, x: Any, value: Any, *rest: Any) -> Any:
    work = _extended(request, x, value)
    result = program(x, value, *rest)
    if work is not None:
        _REMEMBERED.pop(id(x), None)
        _REMEMBERED[id(result)] = work
        weakref.finalize(result, _REMEMBERED.pop, id(result), None)
        if len(_REMEMBERED) > _MOST_REMEMBERED:
            _REMEMBERED.popitem(last=False)
    return result


def _extended(request: Request, x: Any, value: Any) -> Patchwork | None:
    costs, setting, trace = costs_in(request.setting), request.setting, get_opaque_trace_state()
    # In shard_map the result's type depends on x. The leak checker would report what is kept here.
    is_barred = jax.sharding.get_abstract_mesh().manual_axes or config.jax_check_tracer_leaks
    if is_barred or not costs.joined_writes:
        return None
    is_scalar = not (value.shape or setting.is_mapped)
    patch = patch_of(request.shape, fitted(request), request.op, is_scalar, is_stored_since(x))
    if patch is None:
        return None
    work = _REMEMBERED.get(id(x))
    if not (
        work
        and work.trace == trace
        and len(work.patches) < costs.joined_writes
        and all(map(patch.fits_beside, work.patches))
        and not is_used(x)  # or it is computed anyway
    ):
        is_tiny = setting.lanes * math.prod(request.shape) <= costs.joined_cell
        work = Patchwork(x, is_tiny or setting.history is History.FILLED, trace)
    return work._replace(patches=(*work.patches, patch), values=(*work.values, value))
