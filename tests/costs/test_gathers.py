"""What is stored or transposed around a gather or a sum, and what is not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import s_

import jindex as jx
from tests.costs.inputs import FENCE, needs_barriers
from tests.support import assert_same, equations, primitives, temporary_bytes

RNG = np.random.default_rng(0)
GRID = RNG.integers(0, 9, (30, 40)).astype(np.float32)
POINTS = RNG.uniform(-30, 30, (2, 20_000)).astype(np.float32)


def shapes(name, function, *arguments):
    """Of the first input of each such primitive."""
    found = equations(jax.make_jaxpr(function)(*arguments))
    return [eqn.invars[0].aval.shape for eqn in found if eqn.primitive.name == name]


def cells(x, points):
    return jx.getitem(x, (points[0].astype(int), points[1].astype(int)))


@needs_barriers
@pytest.mark.parametrize("read", [cells, jax.vmap(cells, (None, 1))])
def test_computed_positions_are_stored_as_one_number_each(read):
    index, expected = tuple(POINTS.astype(int)), np.zeros_like(GRID)
    np.add.at(expected, index, 1)
    assert_same(jax.jit(read)(GRID, POINTS), GRID[index])
    assert_same(jax.jit(jax.grad(lambda *a: read(*a).sum()))(GRID, POINTS), expected)
    assert POINTS[0].nbytes <= temporary_bytes(read, GRID, POINTS) < 1.1 * POINTS[0].nbytes


@pytest.mark.parametrize(
    "read",
    [
        lambda x, i: jx.getitem(x.ravel(), i),
        lambda x, i: jx.getitem(x, i + 1 - 1),
        lambda x, i: jx.getitem(x, (i[:200, None] // 2, i[:200] // 2)),
    ],
)
def test_given_positions_whole_rows_and_grids_store_no_index(read):
    assert FENCE not in primitives(read, GRID, POINTS[0].astype(np.int32))


@needs_barriers
def test_a_grid_is_gathered_in_its_own_shape_under_a_gradient():
    def loss(x, i):
        return (jx.getitem(x, (i[:, None], i)) ** 2).sum()

    i = RNG.integers(0, 30, 200, np.int32)
    loss_and_gradient = jax.value_and_grad(loss)
    assert (200, 200) in shapes(FENCE, loss_and_gradient, GRID, i)
    counts = np.bincount(i, minlength=max(GRID.shape))
    weights = np.outer(counts[: GRID.shape[0]], counts[: GRID.shape[1]])
    assert_same(jax.jit(loss_and_gradient)(GRID, i)[1], (2 * GRID * weights).astype(np.float32))


@needs_barriers
@pytest.mark.parametrize(("before", "is_stored"), [(jnp.tanh, True), (jnp.square, False)])
def test_a_source_that_is_gathered_often_is_stored_only_if_costly(before, is_stored):
    rows = RNG.integers(0, 30, 500)
    barriers = shapes(FENCE, lambda x, i: jx.getitem(before(x), i), GRID, rows)
    assert (GRID.shape in barriers) == is_stored


@needs_barriers
def test_a_sweep_of_gathers_is_stored_before_the_next():
    def sweeps(x):
        for _ in range(2):
            x = sum(jx.getitem(x, np.roll(np.arange(120), k)) for k in (1, -1))
        return x

    x = np.tile(GRID, (4, 1))
    assert_same(jax.jit(sweeps)(x), np.roll(x, 2, 0) + 2 * x + np.roll(x, -2, 0))
    assert set(shapes(FENCE, sweeps, x)) == {x.shape}


@pytest.mark.parametrize(
    ("shape", "index", "target"),
    [
        ((12, 40), lambda i: s_[:, i], (40, 12)),
        ((2, 12, 5, 8), lambda i: s_[i % 2, :, i % 5, i % 8], (2, 5, 8, 12)),
    ],
)
def test_dense_sums_have_their_indexed_axes_first(shape, index, target):
    def add(x, i, value):
        return jx.at(x)[index(i)].add(value)

    def pulled_back(x, i, value):
        return jax.vjp(lambda x: jx.getitem(x, index(i)), x)[1](value)[0]

    x, i = np.zeros(shape, np.float32), RNG.integers(0, 40, 900)
    value, expected = RNG.integers(0, 9, x[index(i)].shape).astype(x.dtype), x.copy()
    np.add.at(expected, index(i), value)
    for function in (add, pulled_back):
        assert_same(jax.jit(function)(x, i, value), expected)
        assert shapes("scatter-add", function, x, i, value) == [target]


def test_a_sparse_sum_does_not_transpose_x():
    x, i = np.zeros((12, 4000), np.float32), RNG.integers(0, 4000, 900)
    assert x.shape not in shapes("transpose", lambda x, i: jx.at(x)[:, i].add(1), x, i)
