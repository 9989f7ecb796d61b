"""One call, from the user's arguments to a program's result."""

from typing import Any

import jax
import numpy as np

from jindex._dispatch.binding import bind, config
from jindex._dispatch.program import apply_program, program_for
from jindex._dispatch.requests import (
    Chain,
    as_array,
    dtype_of,
    make_request,
    values_for,
)
from jindex._parse.items import converts_itself
from jindex._parse.operands import Operands
from jindex._parse.options import Keywords, Options, parse_options
from jindex._plan.request import READS


def call(x: Any, chain: Chain, op: str, value: Any, keywords: Keywords) -> Any:
    """Read or update `x`, an array or a pytree. For "apply", `value` is the function."""
    options = parse_options(keywords)
    if keywords and op in READS:
        value = keywords.get("fill_value")
    if op == "apply" or not isinstance(x, jax.Array):
        return _call_on_tree(x, chain, op, value, options)
    dtype = x.dtype
    values = () if value is None and op in READS else values_for(op, value, dtype)
    program, operands = bind(x, dtype, chain, op, values, options)
    return program(x, *values, *operands)


def _call_on_tree(x: Any, chain: Chain, op: str, value: Any, options: Options) -> Any:
    structure: Any
    leaves, structure = jax.tree.flatten(x, is_leaf=converts_itself)
    if not leaves:
        return x
    operands, requests, arguments = Operands(), [], []
    parts = _parts(None if op == "apply" else value, structure)
    for leaf, part in zip(map(as_array, leaves), parts, strict=True):
        dtype = dtype_of(leaf)
        values = values_for(op, part, dtype)
        requests.append(make_request(leaf, dtype, chain, op, values, options, operands))
        # JAX may share a NumPy array's memory, and read it after the caller has changed it.
        is_shared = operands.eager and isinstance(leaf, np.ndarray)
        arguments += [leaf.astype(dtype) if is_shared else leaf, *values]
    if op == "apply":
        program = apply_program(tuple(requests), value)
        arguments = [a if isinstance(a, jax.Array) else jax.numpy.array(a) for a in arguments]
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
