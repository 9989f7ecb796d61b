"""Timing rivals alternately, so that drift in the machine falls on all of them alike."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

# JAX may run the rivals on different threads. If they swap at every call, the kernel often wakes
# XLA's worker on the core of the one that is running, and either rival can take twice as long.
TURN_SECONDS = 0.02


@dataclass
class Race:
    """Functions of no arguments that do the same job. "native" and "jindex" must be among them."""

    runners: dict[str, Callable]
    # Whether a runner's result is compared with native's.
    compared: tuple[str, ...] = ("jindex",)
    calls: int = 1
    temporary_bytes: dict[str, int] = field(default_factory=dict)
    results: dict[str, object] = field(default_factory=dict)  # to compare, if not the runners' own


def jitted_race(functions, *arguments, donate=False, **others):
    """A race between jitted `functions`. With `donate`, each result is the next argument 0.

    They then share that buffer, because where its pages lie changes the time.
    """
    arguments = jax.tree.map(jnp.asarray, arguments)
    state = [jnp.array(arguments[0])] if donate else []
    race = Race({}, tuple(name for name in functions if name not in ("native", "copy")))
    for name, function in functions.items():
        jitted = jax.jit(function, donate_argnums=0 if donate else ())
        memory = jitted.lower(*arguments).compile().memory_analysis()
        race.temporary_bytes[name] = memory.temp_size_in_bytes
        if donate:
            race.runners[name] = _feeding_back(jitted, state, arguments[1:])
            race.results[name] = jitted(jnp.array(arguments[0]), *arguments[1:])
        else:
            race.runners[name] = _on(jitted, arguments)
    race.runners.update(others)
    return race


def trained_race(functions, *arguments):
    """A race for the mean square of each function, and its gradient in argument 0."""

    def trained(function):
        return jax.value_and_grad(lambda *a: jnp.mean(function(*a).astype(float) ** 2))

    return jitted_race({name: trained(f) for name, f in functions.items()}, *arguments)


def _on(function, arguments):
    return lambda: function(*arguments)


def _feeding_back(function, state, others):
    def run():
        state[0] = function(state[0], *others)
        return state[0]

    return run


def seconds(race, budget):
    """The lower quartile of each runner's time per call, once the results are seen to agree."""
    results = {name: jax.block_until_ready(run()) for name, run in race.runners.items()}
    results |= race.results
    for name in race.compared:
        for ours, theirs in zip(
            *(jax.tree.leaves(results[n]) for n in (name, "native")), strict=True
        ):
            _assert_close(ours, theirs)
    del results
    # Each finds the caches as the last one left them, so the two rivals follow only each other.
    pair = {name: race.runners[name] for name in ("native", "jindex")}
    others = {name: run for name, run in race.runners.items() if name not in pair}
    return _alternately(pair, race.calls, budget) | _alternately(others, race.calls, budget / 4)


def _alternately(runners, calls, budget):
    samples = {name: [] for name in runners}
    deadline = time.perf_counter() + budget
    while any(len(times) < 4 or time.perf_counter() < deadline for times in samples.values()):
        for name, run in runners.items():
            turn_ends = time.perf_counter() + TURN_SECONDS
            samples[name].append(_time(run, calls))
            while time.perf_counter() < turn_ends:
                samples[name].append(_time(run, calls))
    return {name: float(np.percentile(times, 25)) for name, times in samples.items()}


def _time(run, calls):
    start = time.perf_counter()
    for _ in range(calls):
        result = run()
    jax.block_until_ready(result)
    return (time.perf_counter() - start) / calls


def _assert_close(ours, theirs):
    tolerance = 0.1 if theirs.dtype == jnp.bfloat16 else 1e-3
    ours, theirs = np.asarray(ours, np.float32), np.asarray(theirs, np.float32)
    scale = np.abs(theirs).max(initial=0)
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * scale / 10)
