"""The value of a write: NumPy's casting rules, applied before JAX can narrow it."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jindex._parse.concrete import extremes
from jindex._parse.entries import DType, Operand
from jindex._parse.items import TRACED, converts_itself, map_nested
from jindex._parse.operands import Operands, on_device
from jindex._parse.options import Options
from jindex._parse.tracers import is_eager

# Kinds in the order of NumPy's same_kind casting.
_BOOL, _UNSIGNED, _SIGNED, _FLOAT, _COMPLEX, _OTHER = range(6)
_ON_DEVICE = (jax.Array, jax.ShapeDtypeStruct)
_PYTHON_KINDS = {bool: _BOOL, int: _UNSIGNED, float: _FLOAT, complex: _COMPLEX}
# On integers these give the same bits whether the value is narrowed before or after.
_MODULAR = frozenset({"add", "subtract", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor"})
_INTEGER_ONLY = frozenset({"bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"})
_FOR_BOOLS = frozenset({"add", "multiply", "min", "max"}) | (_INTEGER_ONLY & _MODULAR)

NEGATIVE_POWER = (
    "jindex: integers to negative integer powers, such as {0}, are not allowed. "
    "Convert the array to a float type first."
)


@functools.lru_cache(maxsize=64)
def _kind(dtype: DType) -> int:
    families: tuple[Any, ...] = (
        jnp.bool_,
        jnp.unsignedinteger,
        jnp.signedinteger,
        jnp.floating,
        jnp.complexfloating,
    )
    return next((k for k, family in enumerate(families) if jnp.issubdtype(dtype, family)), _OTHER)


def parse_value(value: Any, dtype: DType, update: str) -> Any:
    """`value` as an array for an `update` of an array of `dtype`."""
    if type(value) in _PYTHON_KINDS:
        if is_eager():  # only its text tells -0.0 from 0.0
            is_plain = value and type(value) is not complex
            return _number_on_device("" if is_plain else repr(value), value, dtype, update)
        return _number(value, dtype, update)
    if converts_itself(value):
        value = value.__jax_array__()
    if isinstance(value, _ON_DEVICE):
        return _from_device(value, dtype, update)
    if _kind(dtype) == _OTHER:
        if not isinstance(value, list | tuple):
            raise _cast_error(type(value).__name__, dtype, update)
        return map_nested(lambda leaf: parse_value(leaf, dtype, update), value)
    try:
        return _from_host(value, dtype, update)
    except jax.errors.TracerArrayConversionError:
        return map_nested(
            lambda leaf: lax.convert_element_type(parse_value(leaf, dtype, update), dtype), value
        )


def as_weak_as(x: Any, result: Any) -> Any:
    """`result`, weakly typed if `x` is. Otherwise the plan would decide how it promotes later."""
    is_weak = getattr(x, "weak_type", False)
    if getattr(result, "weak_type", False) == is_weak:
        return result
    return lax.convert_element_type_p.bind(
        result, new_dtype=result.dtype, weak_type=is_weak, sharding=None
    )


def _from_device(value: Any, dtype: DType, update: str) -> Any:
    if value.dtype == dtype and update == "set":
        return value
    kind = _kind(value.dtype)
    if kind != _OTHER and value.weak_type and update != "set":
        _check_kinds(_UNSIGNED if kind == _SIGNED else kind, value.dtype, dtype, update)
        if value.dtype == dtype:
            return value
        if isinstance(value, TRACED) or value.shape:
            return value if isinstance(value, jax.ShapeDtypeStruct) else value.astype(dtype)
        return parse_value(value.item(), dtype, update)
    _check_kinds(kind, value.dtype, dtype, update)
    if update != "set" and kind == _UNSIGNED and _kind(dtype) == _SIGNED:
        common = np.promote_types(value.dtype, dtype)
        if update not in _MODULAR and jax.dtypes.canonicalize_dtype(common) != common:
            raise _cast_error(value.dtype, dtype, update)
    return value


def _from_host(value: Any, dtype: DType, update: str) -> Any:
    array = np.asarray(value)
    kind = _kind(array.dtype)
    if isinstance(value, list | tuple | range):
        # A list of Python numbers has no width of its own, just as each of them has none.
        if array.dtype == object and all(isinstance(element, int) for element in array.flat):
            kind = _UNSIGNED
        if array.size:
            _check_kinds(_UNSIGNED if kind == _SIGNED else kind, array.dtype, dtype, update)
        return _assigned(value, dtype)
    _check_kinds(kind, array.dtype, dtype, update)
    if update == "set" and isinstance(value, np.generic):
        return _assigned(value, dtype)
    narrowed = array.astype(dtype if update == "set" else working_dtype(dtype, array.dtype, update))
    is_exact = update == "set" or update in _MODULAR or _kind(dtype) > _SIGNED
    if not is_exact and (narrowed != array).any():
        raise OverflowError(
            f"jindex: the value does not fit in {narrowed.dtype}, so {update} would give another "
            "answer than NumPy. Clip it first, or turn on x64."
        )
    return narrowed


def _assigned(value: Any, dtype: DType) -> Any:
    """Convert as NumPy's assignment does, which refuses a Python number that does not fit."""
    try:
        return np.array([value], dtype)[0, ...]
    except OverflowError as error:
        raise OverflowError(
            f"jindex: the value does not fit in {dtype} ({error}). Widen the array with astype."
        ) from None


def _number(value: Any, dtype: DType, update: str) -> Any:
    _check_kinds(_PYTHON_KINDS[type(value)], type(value).__name__, dtype, update)
    return _assigned(value, dtype)


@functools.lru_cache(maxsize=1024, typed=True)
def _number_on_device(text: str, value: Any, dtype: DType, update: str) -> Any:
    return on_device(_number(value, dtype, update))


def _check_kinds(kind: int, described: object, dtype: DType, update: str) -> None:
    target = _kind(dtype)
    if _OTHER in (kind, target):
        raise _cast_error(described, dtype, update)
    if update == "set":
        if kind == _COMPLEX and target != _COMPLEX:
            raise _cast_error(described, dtype, update, "Pass value.real")
        return
    is_defined = (
        (target >= _FLOAT if update == "divide" else target != _BOOL or update in _FOR_BOOLS)
        and (target <= _SIGNED or update not in _INTEGER_ONLY)
    )  # fmt: skip
    if not is_defined:
        raise TypeError(
            f"jindex: {update} does not give a result of dtype {dtype}. Convert the array with "
            "astype first."
        )
    if kind > target or (
        isinstance(described, np.dtype) and described == np.uint64 and target == _SIGNED
    ):
        raise _cast_error(described, dtype, update)


def parse_exponents(value: Any, options: Options, operands: Operands) -> Operand | None:
    """Refuse negative integer powers now, or return the operand that has to be checked later."""
    if value.dtype.kind != "i" or 0 in value.shape:
        return None
    if isinstance(value, TRACED):
        return None if options.may_cut else operands.add(value)
    if (least := extremes(value)[0]) < 0:
        raise ValueError(NEGATIVE_POWER.format(least))
    return None


def check_result(result: Any, dtype: DType) -> None:
    """Refuse a result of `apply`'s function that same_kind casting cannot store."""
    kind = _kind(result.dtype)
    if result.dtype != dtype and (
        (_UNSIGNED if kind == _SIGNED and result.weak_type else kind) > _kind(dtype)
        or _kind(dtype) == _OTHER
    ):
        raise _cast_error(result.dtype, dtype, "apply", "Cast the function's result")


def _cast_error(
    described: object, dtype: DType, update: str, fix: str = "Cast the value with astype"
) -> TypeError:
    return TypeError(
        f"jindex: {update} cannot put a value of type {described} into an array of {dtype}. "
        f"{fix}, or convert the array."
    )


@functools.lru_cache(maxsize=256)
def is_narrow(dtype: DType) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4)


@functools.lru_cache(maxsize=256)
def working_dtype(dtype: DType, value_dtype: DType, update: str) -> DType:
    """The type in which an update is computed, before the result is stored as `dtype`."""
    if update == "set" or value_dtype == dtype or (update in _MODULAR and _kind(dtype) <= _SIGNED):
        return dtype
    # NumPy has no rules for bfloat16 and its like; float32 holds all of them.
    a, b = (np.dtype(np.float32) if d.kind not in "biufc" else d for d in (dtype, value_dtype))
    return jax.dtypes.canonicalize_dtype(np.promote_types(a, b))
