"""One call, from the user's arguments to a program's result."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jindex._dispatch.program import PROGRAM_CACHES, apply_program, program_for
from jindex._dispatch.requests import (
    Brackets,
    Chain,
    as_array,
    dtype_of,
    make_request,
    values_for,
)
from jindex._parse.entries import DType, Shape
from jindex._parse.items import converts_itself, index_from_key, plain_key
from jindex._parse.operands import Operands
from jindex._parse.options import Keywords, Options, parse_options
from jindex._parse.tracers import is_eager
from jindex._plan.request import READS

config: Any = jax.config
Bound = tuple[Callable[..., Any], Any]  # a program, and its operands


def call(x: Any, chain: Chain, op: str, value: Any, keywords: Keywords) -> Any:
    """Read or update `x`, an array or a pytree. For "apply", `value` is the function."""
    options = parse_options(keywords)
    if op in READS:
        value = keywords.get("fill_value")
    if op == "apply" or not isinstance(x, jax.Array):
        return _call_on_tree(x, chain, op, value, options)
    dtype = x.dtype
    values = values_for(op, value, dtype)
    program, operands = bind(x.shape, dtype, chain, op, values, options)
    return program(x, *values, *operands)


def bind(
    shape: Shape,
    dtype: DType,
    chain: Chain,
    op: str,
    values: tuple[Any, ...],
    options: Options,
    once: bool = False,
) -> Bound:
    """The program for one array. It takes the array, the values and then the operands."""
    # Parsing is most of an eager call, so it is remembered for indices of plain Python.
    if op != "power" and is_eager() and (key := _chain_key(chain)) is not None:
        value = (values[0].shape, values[0].dtype) if values else None
        return _recalled(shape, dtype, key, op, value, options, once, config.jax_enable_x64)
    return _bound(shape, dtype, chain, op, values, options, once)


def _bound(
    shape: Shape,
    dtype: DType,
    chain: Chain,
    op: str,
    values: tuple[Any, ...],
    options: Options,
    once: bool,
) -> Bound:
    operands = Operands()
    request = make_request(shape, dtype, chain, op, values, options, operands, once)
    return program_for((request,), config.jax_enable_x64), operands.values


def _chain_key(chain: Chain) -> tuple[Any, ...] | None:
    keys: list[Any] = []
    for step in chain:
        if type(step) is not Brackets:
            keys.append(step)
        elif (key := plain_key(step[0])) is not None:
            keys.append((key, step[1], step[2]))
        else:
            return None
    return tuple(keys)


@functools.lru_cache(maxsize=4096)
def _recalled(
    shape: Shape,
    dtype: DType,
    key: tuple[Any, ...],
    op: str,
    value: tuple[Shape, DType] | None,
    options: Options,
    once: bool,
    x64: bool,
) -> Bound:
    chain = tuple(Brackets(index_from_key(k[0]), *k[1:]) if type(k) is tuple else k for k in key)
    values = (_Abstract(*value),) if value else ()
    return _bound(shape, dtype, chain, op, values, options, once)


class _Abstract(NamedTuple):
    shape: Shape
    dtype: DType


def _call_on_tree(x: Any, chain: Chain, op: str, value: Any, options: Options) -> Any:
    leaves, structure = jax.tree.flatten(x, is_leaf=converts_itself)
    if not leaves:
        return x
    operands, requests, arguments = Operands(), [], []
    parts = _parts(None if op == "apply" else value, structure)
    for leaf, part in zip(map(as_array, leaves), parts, strict=True):
        dtype = dtype_of(leaf)
        values = values_for(op, part, dtype)
        requests.append(make_request(leaf.shape, dtype, chain, op, values, options, operands))
        arguments += [leaf, *values]
    if op == "apply":
        program = apply_program(tuple(requests), value)
    else:
        program = program_for(tuple(requests), config.jax_enable_x64)
    results = program(*arguments, *operands.values)
    return structure.unflatten(results if len(leaves) > 1 else [results])


def _parts(value: Any, structure: Any) -> list[Any]:
    """The value for each leaf of x."""
    is_scalar = value is None or np.isscalar(value) or getattr(value, "shape", None) == ()
    if is_scalar or jax.tree_util.treedef_is_leaf(structure):
        return [value] * int(structure.num_leaves)
    try:
        return list(structure.flatten_up_to(value))
    except ValueError as error:
        raise ValueError(
            f"jindex: x is a pytree, {structure}, so the value must be one scalar or a pytree of "
            "the same structure."
        ) from error


def clear_caches() -> None:
    """Forget every plan and program, as a cold start would."""
    for cache in (_recalled, *PROGRAM_CACHES):
        cache.cache_clear()
