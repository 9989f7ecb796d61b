"""The user's arguments for one array become a request, and the operands that go with it."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from jindex._dispatch.hazards import hazards_of
from jindex._dispatch.overlaps import overlaps_of
from jindex._dispatch.patchwork import with_earlier_writes
from jindex._dispatch.program import costs_in
from jindex._normalise.chains import normalise
from jindex._normalise.placement import array_shape
from jindex._parse.checked import earlier_checks
from jindex._parse.entries import DType, IndexLink, LayoutLink, Link, Setting, Shape
from jindex._parse.index import parse_index
from jindex._parse.items import converts_itself
from jindex._parse.layout import Layout
from jindex._parse.masks import MaskUse
from jindex._parse.operands import Operands
from jindex._parse.options import Options
from jindex._parse.setting import Access, setting_of
from jindex._parse.strided import parse_layout
from jindex._parse.values import parse_exponents, parse_value
from jindex._plan.ops import SUMS
from jindex._plan.request import READS, Request


@dataclasses.dataclass(slots=True)
class Brackets:
    """One index of a chain."""

    index: Any
    outer: bool = False
    exact: bool = False


Chain = tuple[Brackets | Layout | LayoutLink, ...]


def as_array(leaf: Any) -> Any:
    if converts_itself(leaf):
        return leaf.__jax_array__()
    if isinstance(leaf, jax.Array | jax.ShapeDtypeStruct):
        return leaf
    if isinstance(leaf, np.ndarray | np.generic | bool | int | float | complex):
        return np.asarray(leaf)
    hint = " Wrap a ref in jx.Tensor." if isinstance(leaf, jax.Ref) else ""
    raise TypeError(
        "jindex: x must be a JAX or NumPy array, or a pytree of them, not "
        f"{type(leaf).__name__}.{hint}"
    )


def dtype_of(x: Any) -> DType:
    return jax.dtypes.canonicalize_dtype(x.dtype, allow_extended_dtype=True)


def values_for(op: str, value: Any, dtype: DType) -> tuple[Any, ...]:
    """The value of an update, or a read's fill value, as an argument. Nothing if there is none."""
    if op not in READS:
        return () if op == "apply" else (parse_value(value, dtype, op),)
    if value is None:
        return ()
    value = parse_value(value, dtype, "set")
    if value.shape:
        raise ValueError(f"jindex: fill_value must be a scalar, but it has shape {value.shape}.")
    return (value,)


def make_request(
    x: Any,
    dtype: DType,
    chain: Chain,
    op: str,
    values: tuple[Any, ...],
    options: Options,
    operands: Operands,
    once: bool = False,
) -> Request:
    value_shape, value_dtype = (values[0].shape, values[0].dtype) if values else (None, None)
    use = None
    if op != "get" or options.size is not None:
        per_true = value_shape if value_shape and options.size is None else ()
        use = MaskUse(per_true, functools.partial(_prefers_pass, x))
    first_slot = len(operands.values)  # any before it are those of a pytree's other leaves
    links = parse_chain(x.shape, chain, options, operands, use)
    exponents = None
    if op == "power" and dtype.kind == "i":
        exponents = parse_exponents(values[0], options, operands)
    request = Request(x.shape, dtype, links, op, options, value_shape, value_dtype, once, exponents)
    if op == "apply" and not operands.staged:  # its loop would be compiled anew on each call
        return request._replace(setting=Setting(may_loop=False))
    if operands.eager:
        return request
    indices = dict(enumerate(operands.values[first_slot:], first_slot))
    value = values[0] if value_shape else None
    setting = setting_of(x, value, list(indices.values()), _access(op, links))
    if first_slot:
        setting = setting._replace(is_index_used=True)
    request = request._replace(
        setting=setting,
        hazards=hazards_of(costs_in(setting), op, values[0] if values else None, indices),
        overlaps=overlaps_of(op, values[0] if values else None, indices),
        checked=() if options.may_cut else earlier_checks(indices, operands),
    )
    is_constant_write = op not in READS and values and operands.staged and not indices
    return with_earlier_writes(request, x, values[0], operands) if is_constant_write else request


def _access(op: str, links: tuple[Link, ...]) -> Access:
    if op not in READS:
        return "sum" if op in SUMS else "write"
    return "slice" if _are_basic(links) else "gather"


def _are_basic(links: tuple[Link, ...]) -> bool:
    return all(type(n) is IndexLink and not any(map(array_shape, n.entries)) for n in links)


def _prefers_pass(x: Any, size: int, selected: int, row: int) -> bool:
    setting = setting_of(x)
    return costs_in(setting).selects_by_mask(x.shape, size, selected, row, setting)


def parse_chain(
    shape: Shape, chain: Chain, options: Options, operands: Operands, use: MaskUse | None
) -> tuple[Link, ...]:
    links: tuple[Link, ...] = ()
    for step in chain:
        current = shape_after(shape, links, options) if links else shape
        link: Link
        if isinstance(step, Brackets):
            hint = use if len(links) == len(chain) - 1 else None
            link = parse_index(step.index, current, options, operands, step.outer, hint)
            if step.exact:
                link = IndexLink(link.entries, link.outer, link.distinct, True)
        else:
            link = parse_layout(step, current, operands) if isinstance(step, Layout) else step
        links += (link,)
    return links


@functools.lru_cache(maxsize=4096)
def shape_after(shape: Shape, links: tuple[Link, ...], options: Options) -> Shape:
    """The shape that `links` select, with None for a length known only at run time."""
    return normalise(shape, links, options).static_shape
