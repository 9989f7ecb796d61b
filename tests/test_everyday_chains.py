"""An index into a plain view, as in `x[:4][mask]`. General chains seldom draw such simple links."""

import jax
import numpy as np
from numpy import s_

from tests import oracle
from tests.strategies import STRATEGIES
from tests.support import assert_same, forced, randomised, run, select


def view_of(rng, length):
    cut = rng.int(1, max(length - 1, 1))
    parts = (
        s_[:cut],
        s_[:cut],
        s_[length - cut :],
        s_[::-1],
        s_[cut::-1],
        s_[::2],
        s_[length // 4 :: 3],
    )
    return rng.pick(s_[:], s_[:], s_[:], *parts)


def entries_for(rng, shape):
    """What picks from the first of these axes, or from the first two."""
    length = shape[0]
    count = rng.pick(length, rng.int(1, length), 2 * length)
    steps = np.arange(count)
    positions = rng.pick(
        rng.integers(-length, length, count), steps % length, steps // 2, (steps + 1) % length
    )
    mask = rng.random(shape[: rng.pick(1, 1, 2)]) < rng.pick(0.3, 0.8)
    mask.flat[-1] = True
    window = rng.window(rng.pick((), (5,)), length, 0)
    return rng.pick(mask, mask, mask, positions, positions, window, view_of(rng, length))


def everyday_case(rng):
    shape = [rng.int(2, 9) for _ in range(rng.int(1, 3))]
    shape[rng.int(0, len(shape) - 1)] *= rng.pick(1, 1, 8, 130)  # past the planner's thresholds
    x, chain = rng.array(shape, np.float32), []
    for _ in range(rng.pick(1, 1, 2)):
        lengths = oracle.places(x.shape, chain).shape
        chain.append(tuple(view_of(rng, length) for length in lengths))
    lengths = oracle.places(x.shape, chain).shape
    axis = rng.int(0, len(lengths) - 1)
    chain.append((*(view_of(rng, n) for n in lengths[:axis]), entries_for(rng, lengths[axis:])))
    return x, chain, oracle.places(x.shape, chain)


def any_way(rng, function, chain, *arrays):
    way = rng.pick("eager", "constant", "constant", "jit", "jit", "jit", "vmap")
    traced = {"masks": rng.chance(0.8), "bounds": rng.chance(0.25)}
    with forced(STRATEGIES[rng.pick("cpu", rng.pick(*STRATEGIES))]):
        return run(way, function, chain, *arrays, **traced)


@randomised
def test_updates_and_sums(rng):
    x, chain, ids = everyday_case(rng)
    op, mode = rng.pick("set", "set", "add", "max"), rng.pick(None, None, "drop", "clip")
    value = rng.array(rng.value_shape(ids.shape), x.dtype) + 1

    def function(chain, x, value):
        selected = select(x, chain)
        return getattr(selected, op)(value, mode=mode), selected.sum()

    written, total = any_way(rng, function, chain, x, value)
    assert_same(written, oracle.update(x, ids, op, value))
    assert total == oracle.read(x, ids).sum()


@randomised
def test_gradients(rng):
    x, chain, ids = everyday_case(rng)
    weights, value = rng.array(x.shape, x.dtype), rng.array(rng.value_shape(ids.shape), x.dtype)

    def gradient(chain, x, value):
        def loss(x):
            return (select(x, chain).set(value) * weights).sum() + select(x, chain).sum()

        return jax.grad(loss)(x)

    kept = oracle.update(weights, ids, "set", np.float32(0))
    expected = oracle.update(kept, ids, "add", np.float32(1))
    assert_same(any_way(rng, gradient, chain, x, value), expected)
