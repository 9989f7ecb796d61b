"""Reads between writes to constant windows, which would keep those writes from being joined.

Such a read can also be had from a value that was set, or from the array before any write. That is
no gain unless the writes are dropped, and would keep them from working in place. So both ways are
traced, and a later write chooses.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from jindex._dispatch.patchwork import Patchwork, config, patchwork_of, remember
from jindex._dispatch.program import Program, costs_in, program_for
from jindex._lower.either import either
from jindex._lower.fences import barrier
from jindex._parse.operands import Operands
from jindex._parse.setting import setting_of, uses_of
from jindex._parse.tracers import unwrapped
from jindex._parse.work import are_costly, fused_steps
from jindex._plan.costs import is_at_least
from jindex._plan.joins import Found
from jindex._plan.patches import patch_of
from jindex._plan.request import Request, fitted


def with_shortcut(request: Request, program: Program) -> Program:
    """`program`, a read with no operands, which also looks at the writes that made its array."""
    size = request.setting.lanes * math.prod(request.shape)
    is_large = is_at_least(size, costs_in(request.setting).shortcut_size)
    # The proofs about an index do not look into the choice.
    is_data = jnp.issubdtype(request.dtype, jnp.inexact)
    return functools.partial(_read, request, program) if is_large and is_data else program


def _read(request: Request, program: Program, x: Any) -> Any:
    work = patchwork_of(x)
    if not (work and work.is_only_use(x) and (found := _shortcut(request, work, x))):
        return program(x)
    shortcut, work = found
    usual = program(x)
    remember(x, work._replace(reads=frozenset(map(id, uses_of(x)))))
    return either(shortcut, usual, choice=work.choice)


def _shortcut(request: Request, work: Patchwork, x: Any) -> tuple[Any, Patchwork] | None:
    window = patch_of(request.shape, fitted(request), "get", False, False)
    if window is None or jax.typeof(work.base) != jax.typeof(x):
        return None
    if all(map(window.fits_beside, work.patches)):
        return _run(request._replace(setting=setting_of(work.base)), work.base), work
    for n, (patch, value) in enumerate(zip(work.patches, work.values, strict=True)):
        if patch.update == "set" and patch.holds(window) and value.dtype == x.dtype:
            if _is_worth_storing(request, value, n):
                value = barrier(costs_in(request.setting).fence, value)
                work = work._replace(values=(*work.values[:n], value, *work.values[n + 1 :]))
            return _run(request._replace(found=Found(patch, Operands().add(value))), x, value), work
    return None


def _is_worth_storing(request: Request, value: Any, earlier: int) -> bool:
    """XLA would compute it again for each read, and with it the values that it was made from."""
    steps = fused_steps(unwrapped(value)[0])
    return bool(steps) and (are_costly(steps) or earlier >= costs_in(request.setting).redone_writes)


def _run(request: Request, *arguments: Any) -> Any:
    return program_for((request,), config.jax_enable_x64)(*arguments)
