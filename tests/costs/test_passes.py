"""A write to a constant block shares a pass over x where there is one anyway."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy import s_

import jindex as jx
from tests.costs.inputs import FENCE, needs_barriers, numbered
from tests.support import assert_same, primitives, temporary_bytes

X = numbered((300, 70))
TALL = numbered((70_000, 6))


def updated(x, index, update, value):
    x = np.array(x)
    x[index] = value + (x[index] if update == "add" else 0)
    return x


def is_select(function, *arguments):
    names = set(primitives(function, *arguments))
    return "select_n" in names and not names & {"dynamic_update_slice", FENCE}


@needs_barriers
@pytest.mark.parametrize(
    ("index", "update", "is_scalar", "selects"),
    [
        (s_[:, 5], "set", False, True),
        (s_[::-1, 5], "add", False, True),
        (s_[9], "add", False, True),
        (s_[9, 9], "add", True, True),
        (s_[9:30, 40:], "set", True, True),
        (s_[9:30, 40:], "set", False, False),  # the value would be padded
        (s_[9], "set", False, False),
    ],
)
def test_a_write_shares_the_pass_that_computes_x(index, update, is_scalar, selects):
    def write(x, value):
        return getattr(jx.at(2 * x)[index], update)(value)

    value = np.float32(3) if is_scalar else numbered(X[index].shape)
    assert is_select(write, X, value) == selects
    assert_same(jax.jit(write)(X, value), updated(2 * X, index, update, value))
    by_x, by_value = jax.jit(lambda *a: jax.vjp(write, *a)[1](X))(X, value)
    assert_same(by_x, 2 * (updated(X, index, "set", 0) if update == "set" else X))
    assert_same(by_value, X[index].sum() if is_scalar else X[index])


@pytest.mark.parametrize("before", [lambda x: x @ X[:70], lambda x: (x @ X[:70]).reshape(70, 300)])
def test_a_stored_array_is_set_in_place(before):
    assert not is_select(lambda x: jx.setitem(before(x), s_[:, 5], 1), X)


def test_a_long_chain_of_writes_is_not_a_chain_of_selects():
    def write(x):
        x = 2 * x
        for k in range(20):
            x = jx.setitem(x, (k, k), 1)
        return x

    assert primitives(write, X).count("select_n") <= 4
    assert_same(jax.jit(write)(X), updated(2 * X, (range(20), range(20)), "set", 1))


@pytest.mark.parametrize("index", [s_[:, 1], s_[:, 2:5]])
def test_columns_of_short_rows_are_set_in_the_copy_of_an_argument(index):
    def write(x, value):
        return jx.setitem(x, index, value)

    value = -TALL[index]
    assert "dynamic_update_slice" not in primitives(write, TALL, value)
    assert_same(jax.jit(write)(TALL, value), updated(TALL, index, "set", value))
    donating = jax.jit(write, donate_argnums=0).lower(TALL, value).compile().memory_analysis()
    assert donating.temp_size_in_bytes == 0 < donating.alias_size_in_bytes


@needs_barriers
@pytest.mark.parametrize("index", [s_[:, 1], s_[:, 2:5]])
def test_in_a_loop_they_are_set_by_a_pass_that_keeps_its_buffer(index):
    def write(x, values):
        return lax.scan(lambda x, value: (jx.setitem(x, index, value), None), x, values)[0]

    values = jnp.stack([TALL[index], -TALL[index]])
    assert "select_n" in primitives(write, TALL, values)
    assert temporary_bytes(write, TALL, values) < 1024
    assert_same(jax.jit(write)(TALL, values), updated(TALL, index, "set", -TALL[index]))
