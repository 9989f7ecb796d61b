"""A loop that reads and writes a large array does not copy it in each step."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jindex as jx
from jindex._plan.costs import CPU
from tests.support import assert_same, primitives, raises_when_run

SIZE = 5000
needs_barriers = pytest.mark.skipif(CPU.fence != "barrier", reason="older XLA copies regardless")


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


def test_a_read_of_the_latest_array_is_left_to_fuse():
    def twice(a, i):
        for _ in range(2):
            a = jx.setitem(a, i % 100, 2 * jx.getitem(a, i % 100))
        return a

    assert "optimization_barrier" not in primitives(twice, jnp.zeros((100, 50)), 1)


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
