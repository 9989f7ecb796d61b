"""`plan`: what a call would run."""

import dataclasses
import functools
from typing import Any, Unpack

import jax

from jindex._api.drawing import draw
from jindex._dispatch.program import plan_for
from jindex._dispatch.requests import Brackets, as_array, dtype_of, make_request, values_for
from jindex._parse.operands import Operands
from jindex._parse.options import Keywords, parse_options
from jindex._parse.window import Window
from jindex._plan.plan import Plan
from jindex._plan.request import READS, UPDATES


def plan(
    x: Any,
    index: Any,
    op: str = "get",
    *,
    requires_grad: bool = False,
    value: Any = None,
    **options: Unpack[Keywords],
) -> Plan:
    """The `Plan` that a call would run.

    >>> x = jax.ShapeDtypeStruct((4, 6), jnp.float32)
    >>> print(jx.plan(x, np.s_[1:, ::-2]))
    op          arguments                       shape
    t1 = Slice  x, starts=(1, 1), steps=(1, 2)  (3, 3)
    t2 = Flip   t1, axes=(1)                    (3, 3)

    Args:
        x: An array. It, and arrays in the index, may be `jax.ShapeDtypeStruct`s, which stand for
            traced values and give the plan that `jit` would run.
        index: As for `getitem`.
        op: The name of a method of `at(x)[index]`.
        requires_grad: Whether to show the plan that runs under differentiation.
        value: The value of an update, or its `ShapeDtypeStruct`. The default is a scalar.
        **options: As for `getitem`.
    """
    if op not in READS + UPDATES:
        raise ValueError(f"jindex: unknown op {op!r}. The ops are {', '.join(READS + UPDATES)}.")
    if not hasattr(x, "shape"):
        raise TypeError("jindex: plan takes one array. For a pytree, ask for each leaf's plan.")
    x = as_array(x)
    dtype, chain, parsed = dtype_of(x), (Brackets(index),), parse_options(options)
    if op in READS:
        value = options.get("fill_value")
    elif value is None:
        value = jax.ShapeDtypeStruct((), dtype)
    request = functools.partial(
        make_request, x, dtype, chain, op, values_for(op, value, dtype), parsed
    )
    # The function of an `apply` is outside the autodiff rule, so its plan is always functional.
    made = plan_for(request(Operands(_is_abstract((x, index)))), requires_grad or op == "apply")
    # A drawing wants every concrete offset in the structure, as under jit.
    operands = Operands(staged=True)
    return dataclasses.replace(
        made, draw=functools.partial(draw, request(operands), operands.values)
    )


def _is_abstract(item: Any) -> bool:
    if isinstance(item, tuple):
        return any(map(_is_abstract, item))
    if isinstance(item, slice):
        return _is_abstract((item.start, item.stop))
    return isinstance(item.start if isinstance(item, Window) else item, jax.ShapeDtypeStruct)
