"""One call, from the user's arguments to a program's result."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from jindex._dispatch.program import apply_program, program_for
from jindex._normalise.chains import normalise
from jindex._parse.entries import IndexLink, LayoutLink, Link, Shape
from jindex._parse.index import parse_index
from jindex._parse.items import converts_itself
from jindex._parse.layout import Layout
from jindex._parse.operands import Operands
from jindex._parse.options import Keywords, Options, parse_options
from jindex._parse.strided import parse_layout
from jindex._parse.values import parse_exponents, parse_value
from jindex._plan.request import READS, Request


class Brackets(NamedTuple):
    """One index of a chain."""

    index: Any
    outer: bool = False
    exact: bool = False


Chain = tuple[Brackets | Layout | LayoutLink, ...]

_config: Any = jax.config


def is_x64() -> bool:
    return _config.jax_enable_x64  # type: ignore[no-any-return]


def call(x: Any, chain: Chain, op: str, value: Any, keywords: Keywords) -> Any:
    """Read or update `x`, an array or a pytree. For "apply", `value` is the function."""
    options, operands = parse_options(keywords), Operands()
    function = None
    if op in READS:
        value = keywords.get("fill_value")
    elif op == "apply":
        function, value = value, None
    if isinstance(x, jax.Array) and function is None:
        request, arguments = prepare(x, chain, op, value, options, operands)
        return program_for((request,), is_x64())(x, *arguments, *operands.values)

    leaves, structure = jax.tree.flatten(x, is_leaf=converts_itself)
    requests, arguments = [], ()
    for leaf, part in zip(map(as_array, leaves), _parts(value, structure), strict=True):
        request, rest = prepare(leaf, chain, op, part, options, operands)
        requests.append(request)
        arguments += (leaf, *rest)
    if not leaves:
        return x
    if function is None:
        results = program_for(tuple(requests), is_x64())(*arguments, *operands.values)
    else:
        arrays = map(jax.numpy.asarray, (*arguments, *operands.values))
        results = apply_program(tuple(requests), function)(*arrays)
    return structure.unflatten(results if len(leaves) > 1 else [results])


def prepare(
    x: Any,
    chain: Chain,
    op: str,
    value: Any,
    options: Options,
    operands: Operands,
    once: bool = False,
) -> tuple[Request, tuple[Any, ...]]:
    """The request for one array, and the value to pass with it, if any."""
    shape, dtype = x.shape, x.dtype
    if type(x) is np.ndarray or isinstance(x, jax.ShapeDtypeStruct):
        dtype = jax.dtypes.canonicalize_dtype(dtype, allow_extended_dtype=True)
    if value is None and (op in READS or op == "apply"):
        sized = None if op == "get" and options.size is None else ()
        links = parse_chain(shape, chain, options, operands, sized)
        return Request(shape, dtype, links, op, options, None, None), ()

    value = parse_value(value, dtype, "set" if op in READS else op)
    value_shape = value.shape
    if op in READS and value_shape:
        raise ValueError(f"jindex: fill_value must be a scalar, but it has shape {value_shape}.")
    sized = None if op == "get" and options.size is None else () if options.size else value_shape
    links = parse_chain(shape, chain, options, operands, sized)
    exponents = None
    if op == "power" and dtype.kind == "i":
        exponents = parse_exponents(value, options, operands)
    request = Request(shape, dtype, links, op, options, value_shape, value.dtype, once, exponents)
    return request, (value,)


def parse_chain(
    shape: Shape, chain: Chain, options: Options, operands: Operands, value_shape: Shape | None
) -> tuple[Link, ...]:
    links: tuple[Link, ...] = ()
    for number, step in enumerate(chain, 1):
        current = shape_after(shape, links, options) if links else shape
        link: Link
        if isinstance(step, Layout):
            link = parse_layout(step, current, operands)
        elif isinstance(step, LayoutLink):
            link = step
        else:
            hint = value_shape if number == len(chain) else None
            link = parse_index(step.index, current, options, operands, step.outer, hint)
            if step.exact:
                link = IndexLink(link.entries, link.outer, link.distinct, True)
        links += (link,)
    return links


@functools.lru_cache(maxsize=4096)
def shape_after(shape: Shape, links: tuple[Link, ...], options: Options) -> Shape:
    """The shape that `links` select, with None for a length known only at run time."""
    return normalise(shape, links, options).static_shape


def as_array(leaf: Any) -> Any:
    if converts_itself(leaf):
        return leaf.__jax_array__()
    if isinstance(leaf, jax.Array | jax.ShapeDtypeStruct):
        return leaf
    if isinstance(leaf, np.ndarray | np.generic | bool | int | float | complex):
        return np.asarray(leaf)
    hint = " Wrap a ref in jx.Tensor." if isinstance(leaf, jax.Ref) else ""
    raise TypeError(
        f"jindex: x must be a JAX or NumPy array, or a pytree of them, not {type(leaf).__name__}.{hint}"
    )


def _parts(value: Any, structure: Any) -> list[Any]:
    """The value for each leaf of x."""
    is_scalar = value is None or np.isscalar(value) or getattr(value, "shape", None) == ()
    if is_scalar or jax.tree_util.treedef_is_leaf(structure):
        return [value] * structure.num_leaves  # type: ignore[no-any-return]
    try:
        return list(structure.flatten_up_to(value))
    except ValueError as error:
        raise ValueError(
            f"jindex: x is a pytree, {structure}, so the value must be one scalar or a pytree of "
            "the same structure."
        ) from error
