"""Constant indices with a structure, whether NumPy makes them or the trace computes them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import s_

import jindex as jx
from jindex._parse.constants import constant_of
from jindex._plan.costs import LOOPING
from tests import oracle
from tests.strategies import STRATEGIES
from tests.support import assert_same, forced, primitives, raises_when_run, randomised, run, select
from tests.test_gradients import compare

SLICED = {
    "every other": lambda xp, n: xp.arange(1, n, 2),
    "backwards": lambda xp, n: xp.arange(n)[::-1],
    "roll": lambda xp, n: (xp.arange(n) + 1) % n,
    "roll from the end": lambda xp, n: xp.arange(n) - 1,
    "edge": lambda xp, n: xp.clip(xp.arange(n) + 2, 0, n - 1),
    "reflected border": lambda xp, n: xp.pad(xp.arange(n), 2, "reflect"),
    "wrapped border": lambda xp, n: xp.pad(xp.arange(n), 3, "wrap"),
    "repeat": lambda xp, n: xp.arange(3 * n) // 3,
    "swapped pairs": lambda xp, n: xp.arange(n) ^ 1,
    "swapped halves": lambda xp, n: xp.roll(xp.arange(n), n // 2),
    "butterflies": lambda xp, n: xp.arange(n).reshape(-1, 4)[:, 2:].ravel(),
}
NEARLY = {
    "shuffle": lambda xp, n: xp.arange(n).reshape(2, -1).T.ravel(),
    "overlapping": lambda xp, n: (xp.arange(n - 2)[:, None] + xp.arange(3)).ravel(),
    "off its rows": lambda xp, n: (xp.arange(3, n - 1, 4)[:, None] + xp.arange(2)).ravel(),
    "uneven blocks": lambda xp, n: (xp.arange(0, n - 1, 3)[:, None] + xp.arange(2)).ravel(),
    "tile": lambda xp, n: xp.arange(2 * n) % n,
    "one missing": lambda xp, n: xp.delete(xp.arange(n), 2),
}


def patterned_case(rng):
    shape = [rng.int(1, 3) for _ in range(rng.int(1, 3))]
    index, lists = [rng.slice(n) for n in shape], min(len(shape), rng.pick(1, 1, 2))
    for number, axis in enumerate(rng.permutation(len(shape))[:lists]):
        shape[axis] = rng.pick(8, 12, 16)
        positions = rng.pick(*(SLICED | NEARLY).values())(np, shape[axis])
        index[axis] = positions[:, None] if number and rng.chance(0.9) else positions
        if lists == 1 and rng.chance(0.2):
            index[axis] = np.isin(np.arange(shape[axis]), positions)
    chain = [tuple(index)]
    try:
        ids = oracle.places(shape, chain)
    except IndexError:
        return patterned_case(rng)
    if rng.chance(0.2):
        chain.append(tuple(rng.slice(n) for n in ids.shape))
    return tuple(shape), chain, oracle.places(shape, chain)


@pytest.mark.parametrize("op", ["get", "sum", "set", "add", "apply"])
@randomised
def test_patterns_give_numpys_result(op, rng):
    shape, chain, ids = patterned_case(rng)
    x = rng.integers(0, 99, shape).astype(np.float32)
    value = rng.integers(0, 99, rng.value_shape(ids.shape)).astype(np.float32)

    def function(chain, x, value):
        arguments = {"get": (), "sum": (), "apply": (jnp.negative,)}.get(op, (value,))
        return getattr(select(x, chain), op)(*arguments)

    with forced(STRATEGIES[rng.pick("patterned", "patterned", "cpu")]):
        result = run(rng.pick("constant", "computed"), function, chain, x, value)
    if op in ("get", "sum"):
        assert_same(result, oracle.read(x, ids).sum() if op == "sum" else oracle.read(x, ids))
    else:
        assert_same(result, oracle.update(x, ids, op, np.negative if op == "apply" else value))


@randomised
def test_derivatives_of_patterns(rng):
    shape, chain, ids = patterned_case(rng)
    op = rng.pick("get", "get", "set", "add", "multiply")
    with forced(STRATEGIES["patterned"]), jax.enable_x64(True):
        compare(rng, op, "raise", chain, ids, shape, is_constant=True)


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize("name", SLICED)
def test_a_pattern_and_its_gradient_need_no_index(name, xp):
    def read(x):
        with jax.numpy_rank_promotion("allow"):
            return jx.getitem(x, s_[:, SLICED[name](xp, 40)])

    x, index = np.arange(120.0, dtype=np.float32).reshape(3, 40), s_[:, SLICED[name](np, 40)]
    expected = np.zeros_like(x)
    np.add.at(expected, index, x[index])
    both = jax.jit(lambda x: (read(x), jax.grad(lambda x: (read(x) ** 2).sum() / 2)(x)))
    with forced(LOOPING):
        jax.tree.map(assert_same, both(x), (x[index], expected))
        assert {"gather", "scatter-add", "jindex_check"}.isdisjoint(primitives(both, x))


@pytest.mark.parametrize("index", [np.arange(12_000) // 1000, np.r_[:40, [39] * 1000]])
def test_the_half_precision_gradient_of_a_repeat_is_summed_widely(index):
    x = np.ones((2, 40), jnp.bfloat16)
    with forced(LOOPING):
        gradient = jax.jit(jax.grad(lambda x: jx.getitem(x, s_[:, index]).astype(float).sum()))(x)
    assert_same(gradient[0], np.bincount(index, minlength=40).astype(x.dtype))


STEPS = [
    lambda a, k: a + k,
    lambda a, k: k - a,
    lambda a, k: a * k * 37,
    lambda a, k: a // k,
    lambda a, k: a % k,
    lambda a, k: jax.lax.div(a, a.dtype.type(k)),
    lambda a, k: jax.lax.rem(a, a.dtype.type(k)),
    lambda a, k: abs(-a) ^ k | 2 & a,
    lambda a, k: jnp.clip(a, 1, k) * jnp.sign(a),
    lambda a, k: jnp.where((a >= k) & (a != 7) | (a == 1), a, k),
    lambda a, k: jnp.where((a > 2) ^ (a <= k) ^ (a < 9), a, k),
    lambda a, k: jax.lax.select_n((a % 3).astype(int), a, -a, a + a),
    lambda a, k: a.astype(bool).astype(a.dtype),
    lambda a, k: a.astype(np.uint8).astype(np.int16),
    lambda a, k: jnp.concatenate([a[::-1], a[1::2]]),
    lambda a, k: jnp.broadcast_to(a[:, None], (len(a), 2, *a.shape[1:])).T,
    lambda a, k: jax.lax.reshape(a, (a.size,), dimensions=range(a.ndim)[::-1]),
    lambda a, k: a[None].squeeze(0),
]


@randomised
def test_a_constant_is_worked_out_as_xla_would(rng):
    dtype = rng.pick(np.int8, np.uint8, np.int32, np.uint32)
    steps, seen = [(rng.pick(*STEPS), rng.int(1, 6)) for _ in range(rng.int(1, 5))], []

    @jax.jit
    def computed():
        array = jax.lax.broadcasted_iota(dtype, (6, 2), 0) * 5 - 9
        for step, k in steps:
            array = step(array, k)
        seen.append(constant_of(array))
        return array

    assert_same(computed(), *seen)


@pytest.mark.parametrize(
    "index",
    [
        lambda k: jnp.arange(3) + k,
        lambda k: jax.lax.div(jnp.arange(3), 0),
        lambda k: (jnp.arange(3.0) * 0.5).astype(int),
        lambda k: jnp.arange(1 << 20) + 1,
        lambda k: jax.random.randint(jax.random.key(0), (3,), 0, 4),
    ],
)
def test_what_is_not_a_small_exact_constant_is_left_traced(index):
    assert jax.jit(lambda k: constant_of(index(k)) is None)(1)


def test_a_large_computed_index_is_embedded_only_as_a_pattern():
    def read(scale, x):
        return jx.getitem(x, (jnp.arange(len(x)) * scale + 1) % len(x))

    x = np.arange(50_000)
    with forced(LOOPING):
        assert "gather" not in primitives(lambda x: read(1, x), x)
        assert not jax.make_jaxpr(lambda x: read(7, x))(x).consts


def test_lanes_are_not_taken_for_a_constant_index():
    def rows(x):
        return jax.vmap(lambda index: jx.getitem(x, index))(jnp.arange(6).reshape(3, 2))

    assert_same(jax.jit(rows)(np.arange(6) * 2), np.arange(6).reshape(3, 2) * 2)


def test_a_computed_index_that_is_out_of_range_raises_only_where_it_runs():
    @jax.jit
    def read(is_taken, x):
        return jax.lax.cond(is_taken, lambda: jx.getitem(x, jnp.arange(4) + 1), lambda: x)

    assert_same(read(False, np.arange(4)), np.arange(4))
    with raises_when_run("index 4 is out of range"):
        read(True, np.arange(4)).block_until_ready()
