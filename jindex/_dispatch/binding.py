"""Finding the program and the operands for one array.

Parsing is most of an eager call, so it is remembered for the commonest indices. The positions in
the last index are left out of the key, so that a walk along an axis is parsed once.
"""

import functools
from typing import Any, NamedTuple

import jax

from jindex._dispatch.patchwork import remembering
from jindex._dispatch.program import PROGRAM_CACHES, Program, program_for
from jindex._dispatch.requests import Brackets, Chain, make_request
from jindex._dispatch.shortcuts import read_window
from jindex._parse.entries import DType, IndexLink, Mask, Operand, Point, Shape
from jindex._parse.keys import argument_for, index_key, index_like
from jindex._parse.operands import Operands
from jindex._parse.options import Options
from jindex._parse.tracers import is_eager

config: Any = jax.config


class _Abstract(NamedTuple):
    shape: Shape
    dtype: DType


class _Recalled(NamedTuple):
    program: Program
    operands: list[Any]
    slots: list[tuple[int, int | None]]  # for each of the positions, with the length of its axis


def bind(
    x: Any,
    dtype: DType,
    chain: Chain,
    op: str,
    values: tuple[Any, ...],
    options: Options,
    once: bool = False,
) -> tuple[Program, list[Any]]:
    """The program takes the array, the values and then the operands."""
    positions: list[Any] = []
    if op != "power" and is_eager() and (key := _chain_key(chain, op, positions)) is not None:
        value = (values[0].shape, values[0].dtype) if values else None
        recalled = _recall(x.shape, dtype, key, op, value, options, once, config.jax_enable_x64)
        if recalled is not None and len(recalled.slots) == len(positions):
            program, arguments, slots = recalled
            arguments = arguments.copy() if slots else arguments
            for slot, length in slots:
                arguments[slot] = argument = argument_for(positions.pop(0), length, options)
                if argument is None:
                    break
            else:
                return program, arguments
    operands = Operands()
    request = make_request(x, dtype, chain, op, values, options, operands, once)
    program = program_for((request,), config.jax_enable_x64)
    if request.is_patch and isinstance(x, jax.Array):
        program = remembering(request, program)
    is_constant_read = op == "get" and operands.staged and not (values or operands.values)
    if is_constant_read and isinstance(x, jax.Array):
        program = functools.partial(read_window, request, program)
    return program, operands.values


def _chain_key(chain: Chain, op: str, positions: list[Any]) -> tuple[Any, ...] | None:
    """Three items for each step: its key, and whether it is outer and exact."""
    keys: tuple[Any, ...] = ()
    for step in chain:
        if type(step) is not Brackets:
            keys += (step, False, False)
            continue
        key = index_key(step.index, positions if step is chain[-1] else None, op == "get")
        if key is None:
            return None
        keys += (key, step.outer, step.exact)
    return keys


@functools.lru_cache(maxsize=4096)
def _recall(
    shape: Shape,
    dtype: DType,
    key: tuple[Any, ...],
    op: str,
    value: tuple[Shape, DType] | None,
    options: Options,
    once: bool,
    x64: bool,
) -> _Recalled | None:
    steps = zip(key[::3], key[1::3], key[2::3], strict=True)
    chain = tuple(Brackets(index_like(k), *flags) if type(k) is tuple else k for k, *flags in steps)
    values, operands = (_Abstract(*value),) if value else (), Operands()
    try:
        request = make_request(
            _Abstract(shape, dtype), dtype, chain, op, values, options, operands, once
        )
        program = program_for((request,), x64)
    except (IndexError, ValueError):
        return None  # to be raised again, with the caller's own positions taken into account
    last = request.links[-1] if chain else None
    slots: dict[int, int | None] = {}
    for entry in last.entries if type(last) is IndexLink else ():
        if type(entry) is Point and type(entry.positions) is Operand:
            if (slot := entry.positions.slot) in operands.lengths:
                slots[slot] = operands.lengths[slot]
        # Only the key of a read holds a mask's count.
        elif type(entry) is Mask and (entry.trues is None or op == "get"):
            slots[entry.operand.slot] = None
    kept = [None if slot in slots else value for slot, value in enumerate(operands.values)]
    return _Recalled(program, kept, list(slots.items()))


def clear_caches() -> None:
    """Forget every plan and program, as a cold start would."""
    for cache in (_recall, *PROGRAM_CACHES):
        cache.cache_clear()
