"""How a traced array is computed, as far as XLA could fuse that work into what uses it."""

from collections.abc import Callable, Iterator
from typing import Any

from jax.extend import core

from jindex._parse.entries import Dim, Making
from jindex._parse.forms import REPEATABLE
from jindex._parse.tracers import (
    EITHER,
    MARK,
    MOST_EQUATIONS,
    REARRANGING,
    STORED,
    constant_fill,
    inputs_of,
    unwrapped,
)
from jindex._parse.values import is_narrow

_INLINED = frozenset({"jit", "custom_jvp_call", "custom_vjp_call"})
_SELECTING = {"concatenate", "dynamic_slice", "gather", "rev", "slice"}
_MOVING = REARRANGING | _SELECTING | {"jindex_tie", MARK, EITHER}
_ARITHMETIC = {"add_any", "convert_element_type", "integer_pow", "sqrt", "square"}
# An instruction or two for each element.
SIMPLE = REPEATABLE - {"gather"} | _ARITHMETIC | {MARK, EITHER}
# XLA's CPU backend makes a call of each, which LLVM does not vectorise inside a branch.
_CALLED = frozenset(
    {"cos", "cosh", "exp", "exp2", "expm1", "log", "log1p", "logistic", "pow", "rsqrt", "sin"}
    | {"sinh", "tanh"}
)
_ELEMENTWISE = (SIMPLE | _CALLED) - {"iota"}
_MOST_SELECTS = 4  # each is paid for at every element
# How the names begin of operations that have a kernel of their own, and so store their result.
_STORING = (
    *("cond", "conv_", "cum", "dot_general", "fft", "optimization_barrier", "reduce_", "scan"),
    *("scatter", "sort", "while", STORED),
)


def is_cheap(array: Any) -> bool:
    """Whether `array` is given, or computed by simple arithmetic alone."""
    return are_simple(ancestry(array, lambda source: size_of(source) == array.size))


def are_simple(steps: list[Any]) -> bool:
    return all(part.primitive.name in SIMPLE for step in steps for part in parts_of(step))


def are_costly(steps: list[Any]) -> bool:
    """Whether they take a call for each element, or a half-precision conversion."""
    return bool(calls_in(steps)) or converts(steps)


def are_pending(steps: list[Any]) -> bool:
    """Whether they end in arithmetic on each element, and not in a long chain of selects."""
    names = [part.primitive.name for step in steps for part in parts_of(step)]
    last = next((name for name in names if name not in _MOVING), None)
    return last in _ELEMENTWISE and names.count("select_n") < _MOST_SELECTS


def computes(steps: list[Any]) -> bool:
    """Whether they do more than move elements."""
    return any(part.primitive.name not in _MOVING for step in steps for part in parts_of(step))


def making_of(array: Any) -> Making:
    array, _ = unwrapped(array)
    steps = fused_steps(array)
    parts = [part for step in steps for part in parts_of(step)]
    are_stepped = {_steps_in_row(part) for part in parts if part.primitive.name == "slice"}
    fused = set(map(id, steps))
    given = (a for step in steps for a in inputs_of(step) if id(a.parent) not in fused)
    is_sliced = are_stepped == {True} and all(size_of(a) != array.size for a in given)
    if is_sliced or calls_in(steps) or any(part.primitive.name == "pad" for part in parts):
        return Making.INTRICATE
    work = [step for step in steps if not _multiplies_by_one(step)]
    return Making.COMPUTED if computes(work) else Making.STORED


def _steps_in_row(eqn: Any) -> bool:
    return bool(eqn.params["strides"] and eqn.params["strides"][-1] > 1)


def _multiplies_by_one(eqn: Any) -> bool:
    """As the gradient of a sum does. XLA drops that."""
    return eqn.primitive.name == "mul" and any(constant_fill(a) == 1 for a in eqn.in_tracers)


def calls_in(steps: list[Any]) -> list[Any]:
    names = [{part.primitive.name for part in parts_of(step)} for step in steps]
    # XLA turns a division by a square root into a call.
    called = _CALLED | {"sqrt"} if any("div" in own for own in names) else _CALLED
    return [step for step, own in zip(steps, names, strict=True) if not own.isdisjoint(called)]


def is_broadcast(eqn: Any) -> bool:
    return bool(eqn) and eqn.primitive.name == "broadcast_in_dim"


def is_slice(eqn: Any) -> bool:
    return any(part.primitive.name == "slice" for part in parts_of(eqn))


def is_gather(eqn: Any) -> bool:
    return any(part.primitive.name == "gather" for part in parts_of(eqn))


def stores(eqn: Any) -> bool:
    return any(part.primitive.name.startswith(_STORING) for part in parts_of(eqn))


def fused_steps(array: Any) -> list[Any]:
    """The equations that XLA could fuse into what uses `array`, nearest first."""

    def is_fused(source: Any) -> bool:
        if not (isinstance(size := size_of(source), int) and size >= array.size):
            return False  # XLA stores costly work before it broadcasts it
        return not (getattr(source, "parent", None) and stores(source.parent))

    return ancestry(array, is_fused) if hasattr(array, "parent") and is_fused(array) else []


def converts(steps: list[Any]) -> bool:
    parts = (p for step in steps for p in parts_of(step) if p.primitive.name not in _MOVING)
    avals = (variable.aval for part in parts for variable in part.outvars)
    return any(hasattr(aval, "dtype") and is_narrow(aval.dtype) for aval in avals)


def parts_of(eqn: Any) -> Iterator[Any]:
    """The equation itself, or those of the function that it calls."""
    if eqn.primitive.name not in _INLINED:
        yield eqn
        return
    for body in core.jaxprs_in_params(eqn.params):
        for inner in body.eqns[-MOST_EQUATIONS:]:
            yield from parts_of(inner)


def ancestry(array: Any, follows: Callable[[Any], bool]) -> list[Any]:
    """The nearest equations that lead to `array`, through the inputs that `follows` accepts."""
    pending = [array]
    found: dict[int, Any] = {}
    for tracer in pending:
        eqn = getattr(tracer, "parent", None)
        if eqn and id(eqn) not in found and len(found) < MOST_EQUATIONS:
            found[id(eqn)] = eqn
            pending += filter(follows, inputs_of(eqn))
    return list(found.values())


def size_of(item: Any) -> Dim:
    return getattr(item.aval, "size", 0)  # not all that is traced is an array
