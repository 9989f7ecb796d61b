"""Reads between writes to constant windows, which would keep those writes from being joined.

Such a read can also be had from a value that was set, or from the array before any write. That is
no gain unless the writes are dropped, and would keep them from working in place. So both ways are
traced, and a later write chooses.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jindex._dispatch.joined_gradients import shared_by_reads
from jindex._dispatch.patchwork import PATCHWORKS, Patchwork
from jindex._dispatch.program import Program, costs_in, program_for
from jindex._lower.either import either
from jindex._parse.operands import Operands
from jindex._parse.setting import setting_of, uses_of
from jindex._parse.tracers import unwrapped
from jindex._parse.work import are_costly, fused_steps
from jindex._plan.costs import is_at_least
from jindex._plan.joins import Found
from jindex._plan.patches import patch_of
from jindex._plan.request import Request, fitted

config: Any = jax.config


def read_window(request: Request, program: Program, x: Any) -> Any:
    """`program(x)`, for a staged read with no operands."""
    work = PATCHWORKS.about(x)
    found = _shortcut(request, work, x) if work and _may_gain(request, work, x) else None
    usual = program(shared_by_reads(x, request.setting))
    if not found:
        return usual
    shortcut, work = found
    PATCHWORKS.keep(x, work._replace(reads=frozenset(map(id, uses_of(x)))))
    return either(shortcut, usual, choice=work.choice)


def _may_gain(request: Request, work: Patchwork, x: Any) -> bool:
    size = request.setting.lanes * math.prod(request.shape)
    return (
        is_at_least(size, costs_in(request.setting).shortcut_size)
        and jnp.issubdtype(x.dtype, jnp.inexact)  # the proofs of an index do not see the choice
        and jax.typeof(work.base) == jax.typeof(x)
        and work.is_only_use(x)
    )


def _shortcut(request: Request, work: Patchwork, x: Any) -> tuple[Any, Patchwork] | None:
    """The read, and the record with any value that had to be stored for it."""
    window = patch_of(request.shape, fitted(request), "get", False, False)
    if window is None:
        return None
    if all(map(window.fits_beside, work.patches)):
        setting = setting_of(work.base)
        return _run(request._replace(setting=setting), shared_by_reads(work.base, setting)), work
    n = next((n for n, patch in enumerate(work.patches) if patch.holds(window)), None)
    if n is None or work.patches[n].update != "set" or work.values[n].dtype != x.dtype:
        return None
    value, costs = work.values[n], costs_in(request.setting)
    # XLA would compute the value again for each read, and with it those that it was made from.
    steps = fused_steps(unwrapped(value)[0])
    if steps and (are_costly(steps) or n >= costs.redone_writes):
        if costs.fence != "barrier":
            return None
        value = lax.optimization_barrier(value)
        work = work._replace(values=(*work.values[:n], value, *work.values[n + 1 :]))
    found = Found(work.patches[n], Operands().add(value))
    return _run(request._replace(found=found), x, value), work


def _run(request: Request, *arguments: Any) -> Any:
    return program_for((request,), config.jax_enable_x64)(*arguments)
