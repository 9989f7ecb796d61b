"""A write whose value is read from the same memory, under another shape."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import s_

import jindex as jx
from jindex._plan.costs import LOOPING
from tests.support import assert_same, forced

# With each of these, JAX 0.10 reads some elements of the value after it has overwritten them.
WRITES = [
    ((4, 4, 4), (16, 4), s_[:, 2:, 2:], s_[13:29]),
    ((6, 4, 4), (96,), s_[1:, :, 1:], s_[3:63]),
    ((4, 12), (48,), s_[::-1, 1:], s_[2:46]),
    ((6, 4, 4), (6, 16), s_[:, 1, ::-1], s_[1:25]),
    ((28, 4, 4), (448,), s_[27], s_[:431:-1]),
    ((12, 12, 28), (12, 336), s_[6:, ::-1], s_[100:2116]),
    ((8, 6), (48,), s_[[1, 2, 3]], s_[3:21]),
]


def traced_before(put, x, value):
    jitted = jax.jit(put)
    with jax.core.eval_context():
        jitted(jnp.ones(x.shape), jnp.ones(value.shape))
    return jitted(x, value)


def linearised(put, *tangents):
    with jax.core.eval_context():
        _, linear = jax.linearize(put, *(jnp.ones(tangent.shape) for tangent in tangents))
    return linear(*tangents)


WAYS = {
    "directly": lambda put, x, value: put(x, value),
    "in a jitted function": lambda put, x, value: jax.jit(put)(x, value),
    "under vmap": lambda put, x, value: jax.vmap(put)(x[None], value[None])[0],
    "in a checkpoint": lambda put, x, value: jax.checkpoint(put)(x, value),
    "as a tangent": lambda put, *tangents: jax.jvp(
        put, tuple(map(jnp.ones_like, tangents)), tangents
    )[1],
    "linearised": linearised,
    "in a function that was traced before": traced_before,
    "in a loop of one step": lambda put, x, value: jax.lax.fori_loop(
        0, 1, lambda _, x: put(x, value), x
    ),
    "after work that XLA drops": lambda put, x, value: put(x * 1, value),
}


@pytest.mark.parametrize(("shape", "stored", "index", "source"), WRITES)
@pytest.mark.parametrize("way", WAYS)
def test_the_value_is_read_before_it_is_overwritten(shape, stored, index, source, way):
    y = np.arange(math.prod(shape), dtype=np.float32).reshape(stored)
    expected = y.reshape(shape).copy()
    window = expected[index].shape
    expected[index] = -y.ravel()[source].reshape(window)

    def function(y):
        value = -y.ravel()[source].reshape(window)
        return WAYS[way](lambda x, value: jx.setitem(x, index, value), y.reshape(shape), value)

    with forced(LOOPING):
        assert_same(jax.jit(function)(y), expected)


@pytest.mark.parametrize("shape", [(8, 6), (5, 200), (700, 1000)])
@pytest.mark.parametrize(
    "write",
    [
        lambda x, y: jx.at(x)[0, : y[1]].set(0),
        lambda x, y: jx.at(x)[y[0] - 1].set(3, mode="clip"),
        lambda x, y: jx.at(x)[:, y[0] - 1].set(3),
        lambda x, y: jax.vmap(jax.jit(lambda row, i: jx.at(row)[i].set(3)), (0, None))(x, y[0] - 1),
        lambda x, y: jx.at(x)[:4][y[:4] > 2].set(0),
        lambda x, y: jx.at(x)[:3].apply(lambda old: old * y[1]),
    ],
    ids=["a bound", "a row", "a column", "a position in each lane", "a mask", "a closure"],
)
def test_so_is_any_other_input(write, shape):
    def function(y):
        return write(y.reshape(shape), y)

    y = jnp.arange(math.prod(shape)) * 7 % 5 + 1
    with forced(LOOPING):
        assert_same(jax.jit(function)(y), np.asarray(function(y)))
