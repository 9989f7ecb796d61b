"""The run-time check: primitives of jindex's own, because JAX has no way to raise from a program.

`check` compares values with their limits, and calls the host only if one fails. The call is marked
as having a side effect, so XLA cannot drop it. JAX can, when its token is unused, so `tie` makes
results depend on the token. Neither leaves any work on the data's path.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jindex._lower.branches import where_failed
from jindex._parse.options import OTHER_MODES


class Claim(NamedTuple):
    """`low <= value <= high`, elementwise. The message is formatted with the value and details."""

    value: Any
    low: Any
    high: Any
    error: type[Exception]
    message: str
    details: tuple[Any, ...] = ()
    shift: int = 0  # a constant term of the value, which neither limit overflows without


class _Complaint(NamedTuple):
    error: type[Exception]
    message: str
    arity: int
    shift: int


_Flat = tuple[_Complaint, list[Any]]  # with its value, low, high and details


def check(claims: Sequence[Claim]) -> Any:
    """A token that stands for all of `claims` being true."""
    if jax.sharding.get_abstract_mesh().manual_axes:
        raise TypeError(
            "jindex: this call needs a run-time check, but inside shard_map one device cannot "
            f"raise without hanging the others. Pass {OTHER_MODES} on the call."
        )
    arrays = [array for c in claims for array in (c.value, c.low, c.high, *c.details)]
    complaints = tuple(_Complaint(c.error, c.message, 3 + len(c.details), c.shift) for c in claims)
    return _check_p.bind(*arrays, complaints=complaints)


def tie(token: Any, result: Any) -> jax.Array:
    """`result`, which can be had only if the check behind `token` runs."""
    tied: jax.Array = _tie_p.bind(token, result)
    return tied


def _grouped(items: Sequence[Any], complaints: Sequence[_Complaint]) -> list[list[Any]]:
    remaining = iter(items)
    return [[next(remaining) for _ in range(complaint.arity)] for complaint in complaints]


def _raise_first(*arrays: Any, complaints: Sequence[_Complaint]) -> tuple[()]:
    """Each claim comes with its shift taken off."""
    for complaint, group in zip(complaints, _grouped(arrays, complaints), strict=True):
        value, low, high, *details = np.broadcast_arrays(*map(np.asarray, group))
        failed = (value < low) | (value > high)
        if failed.any():
            shown = np.asarray(np.add(value, complaint.shift)), *details
            raise complaint.error(complaint.message.format(*(a[failed][0] for a in shown)))
    return ()


def _check_now(*arrays: Any, complaints: Sequence[_Complaint]) -> jax.Array:
    _raise_first(*arrays, complaints=[c._replace(shift=0) for c in complaints])
    return jax.numpy.asarray(True)


def _check_batched(
    arrays: Sequence[Any], batch_axes: Sequence[int | None], *, complaints: Sequence[_Complaint]
) -> tuple[Any, None]:
    """One token for the whole batch. Batch axes lead, and the rest still line up from the end."""
    lined_up = []
    for group in _grouped(list(zip(arrays, batch_axes, strict=True)), complaints):
        rank = max(np.ndim(array) - (axis is not None) for array, axis in group)
        for array, axis in group:
            if axis is not None:
                array = jax.numpy.moveaxis(array, axis, 0)
                array = lax.expand_dims(array, range(1, rank + 2 - array.ndim))
            lined_up.append(array)
    return _check_p.bind(*lined_up, complaints=complaints), None


def _check_lowering(ctx: Any, *operands: Any, complaints: Sequence[_Complaint]) -> Any:
    if ctx.module_context.lowering_parameters.for_export:
        raise ValueError(
            "jindex: a run-time check calls back into Python, so it cannot be exported. Pass "
            f"{OTHER_MODES} on the call. The check in question would say: "
            + complaints[0].message.format(*"?" * complaints[0].arity)
        )
    devices = getattr(ctx.module_context.axis_context, "num_devices", 1)

    def tested(*arrays: Any) -> Any:
        claims = _unshifted(arrays, complaints)
        if devices == 1:  # across devices, this reduction would need an all-gather
            claims = _by_extremes(claims)
        failed = functools.reduce(lax.bitwise_or, (_fails(*group[:3]) for _, group in claims))
        return _guard_p.bind(
            lax.convert_element_type(failed, np.int32),
            *(array for _, group in claims for array in group),
            devices=devices,
            complaints=tuple(complaint for complaint, _ in claims),
        )

    mlir.lower_fun(tested)(ctx.replace(avals_out=[]), *operands)
    return [mlir.ir_constant(np.True_)]


def _unshifted(arrays: Sequence[Any], complaints: Sequence[_Complaint]) -> list[_Flat]:
    """With their shifts taken off, XLA sees that `i` and `i + 1` need the same reduction."""
    return [
        (c, [a - a.dtype.type(c.shift) for a in group[:3]] + group[3:] if c.shift else group)
        for c, group in zip(complaints, _grouped(arrays, complaints), strict=True)
    ]


def _by_extremes(claims: list[_Flat]) -> list[_Flat]:
    """Claims about arrays, as claims about their least and greatest elements.

    XLA makes a tree of kernels for a reduction with one result, but one loop if it has two.
    """
    summarised = []
    for complaint, (value, low, high, *details) in claims:
        ends = [value]
        if value.ndim and value.size and not (details or low.ndim or high.ndim):
            limits = np.iinfo(value.dtype)
            initial = list(np.array([limits.max, limits.min], value.dtype))
            ends = lax.reduce([value, value], initial, _least_and_greatest, range(value.ndim))
        summarised += [(complaint, [end, low, high, *details]) for end in ends]
    return summarised


def _least_and_greatest(a: list[Any], b: list[Any]) -> list[Any]:
    return [lax.min(a[0], b[0]), lax.max(a[1], b[1])]


def _fails(value: Any, low: Any, high: Any) -> Any:
    rank = max(array.ndim for array in (value, low, high))
    value, low, high = (lax.broadcast_to_rank(a, rank) if a.ndim else a for a in (value, low, high))
    outside = lax.bitwise_or(lax.lt(value, low), lax.gt(value, high))
    return lax.reduce_or(outside, tuple(range(rank))) if rank else outside


def _guard_lowering(ctx: Any, failed: Any, *operands: Any, devices: int, complaints: Any) -> Any:
    ctx = ctx.replace(avals_in=ctx.avals_in[1:])
    # An array would be kept in memory, and devices must all raise at the same collective.
    may_wait = devices == 1 and not any(aval.shape for aval in ctx.avals_in)
    with where_failed(failed, may_wait, ctx.module_context.symbol_table):
        return mlir.lower_fun(_report)(ctx, *operands, devices=devices, complaints=complaints)


def _report(*arrays: Any, devices: int, complaints: Sequence[_Complaint]) -> Any:
    if devices == 1:
        return _report_p.bind(*arrays, complaints=complaints)

    mesh = jax.sharding.get_abstract_mesh()
    if mesh.size != devices:  # under jit(in_shardings=...) the types show no mesh
        mesh = jax.sharding.AbstractMesh((devices,), ("devices",))

    def on_each_device(first: Any, *rest: Any) -> None:
        # The collective makes all devices meet here, so none is left waiting in another one.
        _report_p.bind(lax.pmax(first, mesh.axis_names), *rest, complaints=complaints)

    everywhere = jax.shard_map(
        on_each_device, mesh=mesh, in_specs=jax.P(), out_specs=None, check_vma=False
    )
    with jax.sharding.use_abstract_mesh(mesh):
        everywhere(*arrays)
    return []


def _report_lowering(ctx: Any, *operands: Any, complaints: Sequence[_Complaint]) -> list[Any]:
    callback = functools.partial(_raise_first, complaints=complaints)
    mlir.emit_python_callback(
        ctx, callback, None, operands, ctx.avals_in, [], has_side_effect=True, returns_token=False
    )
    return []


_check_p = Primitive("jindex_check")
_check_p.def_impl(_check_now)
_check_p.def_abstract_eval(lambda *_, complaints: jax.core.ShapedArray((), np.dtype(np.bool_)))
batching.primitive_batchers[_check_p] = _check_batched
ad.defjvp(_check_p)
mlir.register_lowering(_check_p, _check_lowering, cacheable=False)


def _statement(name: str, lowering: Any) -> Primitive:
    """A primitive with no results, which exists only while a check is lowered."""
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_abstract_eval(lambda *_, **parameters: [])
    mlir.register_lowering(primitive, lowering, cacheable=False)
    return primitive


_guard_p = _statement("jindex_guard", _guard_lowering)
_report_p = _statement("jindex_report", _report_lowering)

_tie_p = Primitive("jindex_tie")
_tie_p.def_impl(lambda token, result: result)
_tie_p.def_abstract_eval(lambda token, result: result)
batching.primitive_batchers[_tie_p] = lambda arrays, axes: (tie(*arrays), axes[1])
ad.defjvp(_tie_p, None, lambda tangent, token, result: tie(token, tangent))
ad.primitive_transposes[_tie_p] = lambda cotangent, token, result: [
    None,
    cotangent if isinstance(cotangent, ad.Zero) else tie(token, cotangent),
]
mlir.register_lowering(_tie_p, lambda ctx, token, result: [result])
