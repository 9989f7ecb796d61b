"""A loop that reads and writes a large array does not copy it in each step."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jindex as jx
from tests.costs.inputs import FENCE, needs_barriers
from tests.support import assert_same, primitives, raises_when_run, randomised

SIZE = 5000


class Numpy:
    @staticmethod
    def getitem(x, index):
        return x[index].copy()

    @staticmethod
    def setitem(x, index, value):
        x = x.copy()
        x[index] = value
        return x


def swap(ix, a, b, i, j):
    return ix.setitem(ix.setitem(a, i, ix.getitem(a, j)), j, ix.getitem(a, i)), b


def swap_columns(ix, a, b, i, j):
    return swap(ix, a, b, (..., i), (..., j))


def exchange(ix, a, b, i, j):
    u, v = ix.getitem(a, i), ix.getitem(b, j)
    return ix.setitem(a, i, u + v), ix.setitem(b, j, u - v)


def stale_index(ix, a, b, i, j):
    k = ix.getitem(a, i)
    place = ix.getitem(b, k)
    return ix.setitem(a, place, i), ix.setitem(b, k, place // 2)


def link(ix, a, b, i, j):
    return ix.setitem(a, ix.getitem(a, i), j), b


def jump(ix, a, b, i, j):
    return ix.setitem(a, i, ix.getitem(a, ix.getitem(a, j))), b


def looped(step, a, b):
    return jax.lax.fori_loop(0, 9, lambda i, pair: step(jx, *pair, i, 20 - i), (a, b))


def arrays(shape, dtype=np.int32):
    return np.random.default_rng(0).integers(0, SIZE, (2, *shape)).astype(dtype)


@pytest.mark.parametrize(
    "step, shape",
    [
        pytest.param(swap, (SIZE,), marks=needs_barriers),
        pytest.param(swap, (100, 50), marks=needs_barriers),
        pytest.param(swap_columns, (100, 50), marks=needs_barriers),
        pytest.param(exchange, (100, 50), marks=needs_barriers),
        pytest.param(stale_index, (SIZE,), marks=needs_barriers),
        (link, (SIZE,)),
        (jump, (SIZE,)),
    ],
)
def test_no_step_copies_the_array(step, shape):
    a, b = arrays(shape)
    program = jax.jit(functools.partial(looped, step)).lower(a, b).compile()
    inner_functions = program.as_text().split("\nENTRY")[0]
    assert not re.search(rf"\[{','.join(map(str, shape))}\]\S* copy\(", inner_functions)
    results = program(a, b)
    for i in range(9):
        a, b = step(Numpy, a, b, i, 20 - i)
    jax.tree.map(assert_same, results, (a, b))


@needs_barriers
def test_a_swap_in_a_donated_array_is_in_place():
    program = jax.jit(lambda a, i, j: swap(jx, a, None, i, j)[0], donate_argnums=0)
    compiled = program.lower(jnp.zeros((100, 50)), 1, 2).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < SIZE


@needs_barriers
def test_a_read_of_the_latest_array_is_left_to_fuse():
    def twice(a, i):
        for _ in range(2):
            a = jx.setitem(a, i % 100, 2 * jx.getitem(a, i % 100))
        return a

    assert FENCE not in primitives(twice, jnp.zeros((100, 50)), 1)


def test_keys_can_be_swapped():
    keys = jax.random.split(jax.random.key(0), SIZE)
    swapped, _ = jax.jit(functools.partial(swap, jx))(keys, None, 1, 2)
    assert_same(jax.random.key_data(swapped[:3]), np.asarray(jax.random.key_data(keys))[[0, 2, 1]])


@randomised
def test_a_loop_of_dependent_accesses_agrees_with_numpy_or_raises_as_it_does(rng):
    script = [[rng.int(0, 99) for _ in range(4)] for _ in range(6)]

    def step(ix, a, b, i, j):
        tables, known = [a, b], [i, j]
        for kind, table, index, value in script:
            index = known[index % len(known)] + int(kind % 5 == 0)
            if kind % 2:
                tables[table % 2] = ix.setitem(tables[table % 2], index, known[-1 - value % 2])
            else:
                known.append(ix.getitem(tables[table % 2], index))
        return ix.setitem(tables[0], 0, sum(known) % SIZE), tables[1]

    a, b = expected = rng.integers(-SIZE, rng.pick(SIZE, 1.2 * SIZE), (2, SIZE), np.int32)
    program = jax.jit(functools.partial(looped, step))
    try:
        for i in range(9):
            expected = step(Numpy, *expected, i, 20 - i)
    except IndexError:
        with raises_when_run():
            jax.block_until_ready(program(a, b))
    else:
        jax.tree.map(assert_same, program(a, b), expected)


def test_the_gradient_of_swaps_is_their_reverse():
    a, weights = arrays((100, 50), np.float32)
    gradient = jax.jit(jax.grad(lambda a: (looped(swap, a, 0)[0] * weights).sum()))(a)
    for i in reversed(range(9)):
        weights, _ = swap(Numpy, weights, None, i, 20 - i)
    assert_same(gradient, weights)


@pytest.mark.parametrize("step", [stale_index, link, jump])
def test_a_fenced_index_is_still_checked(step):
    a, b = arrays((SIZE,))
    with raises_when_run(f"index {SIZE} is out of range"):
        jax.block_until_ready(jax.jit(functools.partial(looped, step))(0 * a + SIZE, b))
