"""Computing a staged array again, from stored copies of its costly parts.

What is stored is the work that the forward pass may need too. If it does, as for the value of
`jax.value_and_grad`, XLA stores that anyway, though the barriers can still change what it fuses.
"""

from collections.abc import Callable
from typing import Any

from jax.extend import core

from jindex._parse.work import (
    SIMPLE,
    ancestry,
    calls_in,
    converts,
    fused_steps,
    is_broadcast,
    is_slice,
)

_REPLAYED = SIMPLE | {"jit", "pad", "rev", "split"}


def with_work_stored(array: Any, store: Callable[[Any], Any]) -> Any:
    """`array`, with nothing left to fuse into what uses it but a little simple arithmetic."""
    steps = fused_steps(array)
    if converts(steps):
        return store(array)
    kept = calls_in(steps)
    # The reads of a stencil get multiples of one array, which is then stored only once.
    rest = next((n for n, step in enumerate(steps) if not _scales(step)), len(steps))
    if _is_stencil(steps[rest:], bool(kept)):
        kept = [steps[rest]]
    return _replayed(array, steps, kept, store) if kept else array


def _replayed(array: Any, steps: list[Any], kept: list[Any], store: Callable[[Any], Any]) -> Any:
    # Whatever is known by its id is held here, so that no id is used again.
    steps, step_ids, kept_ids = list(steps), set(map(id, steps)), set(map(id, kept))
    done: dict[int, tuple[Any, Any]] = {}

    def replayed(old: Any) -> Any:
        if id(old) not in done:
            done[id(old)] = old, anew(old, old.parent) if id(old.parent) in step_ids else old
        return done[id(old)][1]

    def opened(old: Any, eqn: Any) -> Any:
        """Several results of a jitted function may come from one costly call, to be stored once."""
        new = core.jaxpr_as_fun(eqn.params["jaxpr"])(*eqn.in_tracers)[eqn.outvars.index(old.val)]
        given = set(map(id, eqn.in_tracers))
        inner = [] if id(new) in given else ancestry(new, lambda source: id(source) not in given)
        steps.extend(inner)
        step_ids.update(map(id, inner))
        kept_ids.update(map(id, calls_in(inner)))
        return replayed(new) if hasattr(new, "parent") else old

    def anew(old: Any, eqn: Any) -> Any:
        if id(eqn) in kept_ids:
            is_opened = eqn.primitive.name == "jit" and len(eqn.outvars) > 1 and not eqn.effects
            return opened(old, eqn) if is_opened else store(old)
        inputs = list(map(replayed, eqn.in_tracers))
        if all(new is given for new, given in zip(inputs, eqn.in_tracers, strict=True)):
            return old
        if eqn.primitive.name not in _REPLAYED or eqn.effects:
            return store(old)
        new = eqn.primitive.bind(*inputs, **eqn.params)
        return new[eqn.outvars.index(old.val)] if eqn.primitive.multiple_results else new

    return replayed(array)


def _is_stencil(steps: list[Any], has_calls: bool) -> bool:
    """Whether they make a sum of more than two windows. Cheap products are left to be redone."""
    sums = [step for step in steps if step.primitive.name in ("add", "sub")]
    if len(sums) < 2 or sum(map(is_slice, steps)) <= 2:  # a grid takes a slice for each axis
        return False
    is_linear = all(_scales(step) for step in steps if step.primitive.name == "mul")
    return is_linear or (has_calls and steps[0] is sums[0])


def _scales(eqn: Any) -> bool:
    """Whether it is a broadcast, or multiplies one array by what is broadcast."""
    if eqn.primitive.name not in ("mul", "neg"):
        return is_broadcast(eqn)
    full = (a for a in eqn.in_tracers if a.shape == eqn.outvars[0].aval.shape)
    return sum(not is_broadcast(a.parent) for a in full) < 2
