"""Plans for large accesses through index arrays."""

import operator
import re
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import s_

import jindex as jx
from jindex._plan.costs import CPU
from jindex._plan.ops import Scatter
from tests.costs.inputs import COLUMNS, RNG, X, numbered
from tests.support import assert_same, equations, op_names, primitives, temporary_bytes

ROLLED = np.roll(np.arange(32), 3)
REGROUPS = CPU.fence == "barrier"


@pytest.mark.parametrize("op", ["set", "add"])
@pytest.mark.parametrize("rows", [s_[:], s_[3:-2]])
def test_columns_are_written_row_by_row(op, rows):
    def write(x, value, columns):
        return getattr(jx.at(x)[rows, columns], op)(value)

    value, expected = numbered(X[rows, COLUMNS].shape), X.copy()
    if op == "set":
        expected[rows, COLUMNS] = value
    else:
        np.add.at(expected, s_[rows, COLUMNS], value)
    assert "scan" in primitives(write, X, value, COLUMNS)
    assert_same(jax.jit(write)(X, value, COLUMNS), expected)
    donating = jax.jit(write, donate_argnums=0).lower(X, value, COLUMNS).compile()
    assert donating.memory_analysis().temp_size_in_bytes < X.nbytes / 4


@pytest.mark.parametrize(
    "index", [np.array([3, 1, 3, -77, 3]), s_[2:6, np.array([[5, 9], [9, 9]])]]
)
@pytest.mark.parametrize("op", ["divide", "power"])
@pytest.mark.parametrize("is_scalar", [False, True])
def test_an_update_without_a_scatter_is_walked_in_place(index, op, is_scalar):
    def write(x, value):
        return getattr(jx.at(x)[index], op)(value)

    value, expected = np.float32(2) if is_scalar else 1 + numbered(X[index].shape) % 2, X.copy()
    getattr(np, op).at(expected, index, value)
    np.testing.assert_allclose(jax.jit(write)(X, value), expected, rtol=1e-6)
    assert "sort" not in primitives(write, X, value)
    donating = jax.jit(write, donate_argnums=0).lower(X, value).compile()
    assert donating.memory_analysis().temp_size_in_bytes < X.nbytes / 10


@pytest.mark.parametrize("width", [1, 3, 64])
def test_no_step_of_a_walks_gradient_copies_x(width):
    def loss(x, index):
        return jx.at(x)[index].apply(jnp.sin).sum()

    x, index = numbered((5003, width)), RNG.integers(0, 5003, 50)
    text = jax.jit(jax.grad(loss)).lower(x, index).compile().as_text()
    assert not re.search(rf"f32\[5003,{width}\]\S* copy\(", text[: text.index("ENTRY")])


def test_an_eager_apply_has_no_loop_to_compile():
    index = np.array([1, 1, 2])
    assert "Walk" not in op_names(jx.plan(X, s_[index, 0], "apply"))
    assert "Walk" in op_names(jx.plan(X, s_[jax.ShapeDtypeStruct((3,), np.int32), 0], "apply"))


def test_a_reversed_axis_beside_an_index_is_a_window():
    rows = np.array([5, 70, 5], np.int32)
    assert jx.plan(X, s_[rows, ::-1], "set").ops[-1].at.sizes == (1, 1024)
    expected = X.copy()
    expected[rows, ::-1] = X[:3]
    assert_same(jx.setitem(X, s_[rows, ::-1], X[:3]), expected)


@pytest.mark.parametrize(
    "index", [s_[:, ::3], s_[:, COLUMNS], s_[:, ::7], s_[2:70:2, ::5], s_[:, ::11]]
)
@pytest.mark.parametrize("op", ["set", "add"])
def test_a_loops_gradient_stores_no_mask_or_index_for_each_step(index, op):
    def gradient(steps):
        def loss(x, value):
            def step(x, scale):
                return getattr(jx.at(x)[index], op)(scale * value), None

            return (jax.lax.scan(step, x, jnp.ones(steps))[0] ** 2).sum()

        return jax.grad(loss, (0, 1))

    few, many = (temporary_bytes(gradient(steps), X, X[index]) for steps in (3, 53))
    assert many - few < 50 * X[index].size / 2


@pytest.mark.parametrize("index", [s_[::2, COLUMNS], s_[COLUMNS % 80, ::-3]])
def test_duplicates_are_sought_in_the_index_alone(index):
    plan = jx.plan(X, index, "set", requires_grad=True)
    (scatter,) = (op for op in plan.ops if isinstance(op, Scatter))
    assert [duplicates.shape for duplicates in scatter.last] == [COLUMNS.shape]


@pytest.mark.parametrize("shapes", [((9, 1), (7,)), ((7,), (9, 1)), ((3, 1, 4), (5, 1))])
def test_the_duplicates_of_a_grid_are_sought_along_each_axis(shapes):
    index = tuple(RNG.integers(0, 4, shape, np.int32) for shape in shapes)
    plan = jx.plan(X, index, "set", requires_grad=True)
    (scatter,) = (op for op in plan.ops if isinstance(op, Scatter))
    assert len(scatter.last) == 2

    value = np.arange(X[index].size, dtype=np.float32).reshape(X[index].shape)
    winners = np.full(X.shape, -1, np.float32)
    winners[index] = value
    gradient = jax.grad(lambda value, index: (jx.setitem(X, index, value) * X).sum())
    assert_same(jax.jit(gradient)(value, index), X[index] * (winners[index] == value))


@pytest.mark.parametrize("rows", [s_[:], s_[3:-2], s_[::-1]])
def test_aliased_columns_are_gathered_in_row_order(rows):
    def read_twice(x, columns):
        selected = jx.getitem(x, s_[rows, columns])
        return selected, (selected * selected).sum(0)

    x = np.tile(X, (8, 1))
    expected = x[rows, COLUMNS]
    jax.tree.map(assert_same, jax.jit(read_twice)(x, COLUMNS), (expected, (expected**2).sum(0)))
    text = jax.jit(read_twice).lower(x, COLUMNS).compile().as_text()
    assert not re.search(rf"f32\[{len(COLUMNS)},{len(expected)}\b", text)
    assert temporary_bytes(read_twice, x, COLUMNS) < 1.5 * expected.nbytes


@pytest.mark.parametrize("is_pytree", [False, True])
def test_an_index_that_two_reads_share_is_not_stored(is_pytree):
    def product(a, b, columns):
        index = s_[:, columns]
        if is_pytree:
            return operator.mul(*jx.getitem((a, b), index))
        return jx.getitem(a, index) * jx.getitem(b, index)

    x = np.tile(X, (8, 1))
    expected = x[:, COLUMNS] * (x + 1)[:, COLUMNS]
    assert_same(jax.jit(product)(x, x + 1, COLUMNS), expected)
    assert temporary_bytes(product, x, x + 1, COLUMNS) < expected.nbytes / 10


@pytest.mark.parametrize("op", ["set", "add"])
def test_rows_of_each_batch_are_written_with_no_transpose_of_the_value(op):
    def write(x, value, rows):
        return getattr(jx.at(x)[:, rows], op)(value)

    x, value = numbered((12, 1024, 40)), RNG.integers(0, 9, (12, 130, 40)).astype(np.float32)
    expected = x.copy()
    (operator.setitem if op == "set" else np.add.at)(expected, s_[:, COLUMNS], value)
    assert_same(jax.jit(write)(x, value, COLUMNS), expected)
    assert temporary_bytes(write, x, value, COLUMNS) < value.nbytes / 10


@pytest.mark.skipif(CPU.fence != "barrier", reason="older XLA runs such a loop kernel by kernel")
@pytest.mark.parametrize("op", ["set", "add", "subtract"])
@pytest.mark.parametrize("value", [np.float32(3), numbered((64,))])
@pytest.mark.parametrize("index", [s_[:, COLUMNS], s_[5, np.tile(COLUMNS, (9, 1))]])
def test_a_value_that_all_rows_share_is_not_broadcast(op, value, index):
    def write(x, value, rows):
        return getattr(jx.at(x)[index[0], rows], op)(value)

    x, expected = numbered((12, 1024, 64)), numbered((12, 1024, 64))
    spread = np.broadcast_to(value, x[index].shape).copy()
    (operator.setitem if op == "set" else getattr(np, op).at)(expected, index, spread)
    assert_same(jax.jit(write)(x, value, index[1]), expected)
    assert temporary_bytes(write, x, value, index[1]) < spread.nbytes / 10


def test_long_rows_are_set_in_order_and_in_place():
    def swap(x, rows):
        return jx.setitem(x, rows, jx.getitem(x, rows[::-1]))

    rows, expected = np.array([3, -1, 7, 3, 79, 0]), X.copy()
    expected[rows] = X[rows[::-1]]
    assert_same(jax.jit(swap)(X, rows), expected)
    donating = jax.jit(swap, donate_argnums=0).lower(X, rows).compile()
    assert donating.memory_analysis().temp_size_in_bytes < X.nbytes / 10


def test_a_sparse_reads_gradient_is_added_to_the_gradient_so_far():
    def gradient(x, *index):
        return jax.grad(lambda x: (jx.getitem(x, index) ** 2).sum() + (x * x).sum())(x)

    index, expected = tuple(RNG.integers(0, n, X.size // 10) for n in X.shape), 2 * X
    np.add.at(expected, index, 2 * X[index])
    assert_same(jax.jit(gradient)(X, *index), expected)
    assert temporary_bytes(gradient, X, *index) < X.nbytes / 2


def test_the_gradient_of_rows_of_each_batch_is_not_transposed():
    def pulled_back(cotangent, rows):
        return jax.vjp(lambda x: jx.getitem(x, s_[:, rows]), expected)[1](cotangent)[0]

    cotangent, expected = numbered((12, 130, 40)), np.zeros((12, 1024, 40), np.float32)
    np.add.at(expected, s_[:, COLUMNS], cotangent)
    assert_same(jax.jit(pulled_back)(cotangent, COLUMNS), expected)
    assert temporary_bytes(pulled_back, cotangent, COLUMNS) < cotangent.nbytes / 10


@pytest.mark.skipif(CPU.fence != "barrier", reason="older XLA drops barriers")
def test_work_around_a_looped_write_reuses_one_buffer():
    def program(x, value):
        return jnp.tanh(jx.at(x * x)[:, COLUMNS].add(value))

    assert temporary_bytes(program, X, X[:, COLUMNS]) < X.nbytes / 4


@pytest.mark.parametrize(
    "index",
    [s_[RNG.permutation(80)[:30]], s_[..., RNG.permutation(32)], s_[:, ROLLED[:, None], ROLLED]],
)
def test_the_gradient_of_a_read_without_duplicates_is_a_gather(index):
    x, expected = X.reshape(80, 32, 32), np.zeros((80, 32, 32), np.float32)
    expected[index] = 2 * x[index]
    gradient = jax.grad(lambda x: (jx.getitem(x, index) ** 2).sum())
    assert_same(jax.jit(gradient)(x), expected)
    assert "scatter-add" not in primitives(gradient, x)


def test_a_looped_sum_transposes():
    def add(x, value):
        return jx.at(x)[:, COLUMNS].add(value)

    transposed = jax.jit(jax.linear_transpose(add, X, X[:, COLUMNS]))(X)
    jax.tree.map(assert_same, transposed, (X, X[:, COLUMNS]))


def test_only_the_reverse_mode_of_a_column_read_loops():
    def read(x):
        return jx.getitem(x, s_[:, COLUMNS])

    def pulled_back(x):
        return jax.vjp(read, x)[1](read(x))[0]

    expected = np.zeros_like(X)
    np.add.at(expected, s_[:, COLUMNS], X[:, COLUMNS])
    assert_same(jax.jit(pulled_back)(X), expected)
    assert "scan" in primitives(pulled_back, X)
    assert "scan" not in primitives(read, X)
    assert "scan" not in primitives(lambda x: jax.jvp(read, (x,), (x,)), X)
    assert "scan" not in primitives(jax.vmap(pulled_back), X[None])


def test_nothing_is_looped_over_or_merged_where_it_could_be_sharded():
    index = s_[:, jax.ShapeDtypeStruct((130,), np.int32)]
    assert op_names(jx.plan(X, index, "add")).count("Reshape") >= 2
    with mock.patch.object(jax, "device_count", lambda: 2):
        scatter = jx.plan(X, index, "add").ops[-1]
    assert scatter.rows is None and scatter.inputs[0] == "x"


def test_several_index_arrays_become_one():
    rows, columns = (RNG.integers(-n, n + 2, (50, 30)) for n in X.shape)
    inside, expected = (rows < 80) & (columns < 1024), X.copy()
    np.add.at(expected, (rows[inside], columns[inside]), 1)
    assert_same(jax.jit(lambda *i: jx.at(X)[i].add(1, mode="drop"))(rows, columns), expected)
    plan = jx.plan(X, (rows, columns), "add", mode="drop")
    (scatter,) = (op for op in plan.ops if isinstance(op, Scatter))
    assert len(scatter.at.starts) == 1


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float32])
@pytest.mark.parametrize("shapes", [("4, 512", "n"), ("n, 512", "300"), ("80, 1024", "n, 2")])
@pytest.mark.parametrize("axis", [0, 1])
def test_symbolic_sizes_export(axis, shapes, dtype):
    def function(x, i):
        index = (*[s_[:]] * axis, i)
        rows, pullback = jax.vjp(lambda x: jx.getitem(x, index, mode="clip"), x)
        return jx.at(x)[index].add(rows, mode="clip"), pullback(rows)

    scope = jax.export.SymbolicScope()
    x, i = (jax.export.symbolic_shape(shape, scope=scope) for shape in shapes)
    types = jax.ShapeDtypeStruct(x, dtype), jax.ShapeDtypeStruct(i, np.int32)
    x, i = ([n if isinstance(n, int) else 6 for n in shape] for shape in (x, i))
    arguments = numbered(x).astype(dtype), RNG.integers(0, 4, i, np.int32)
    exported = jax.export.export(jax.jit(function))(*types)
    jax.tree.map(assert_same, exported.call(*arguments), function(*arguments))


@pytest.mark.parametrize(
    ("shape", "index"), [((30_001,), s_[1::7]), ((500, 400), s_[:, RNG.permutation(400)[:300]])]
)
def test_keys_take_a_nest_and_an_inverse_gather(shape, index):
    keys = jax.random.split(jax.random.key(0), shape)
    expected = np.array(jax.random.key_data(keys))
    expected[index] = expected[::-1][index].copy()
    written = jx.setitem(keys, index, jx.getitem(keys[::-1], index))
    assert_same(jax.random.key_data(written), expected)


def test_keys_take_every_fence_and_loop():
    keys = jax.random.split(jax.random.key(0), X.shape)
    data, index = np.asarray(jax.random.key_data(keys)), RNG.integers(0, 40, 200)
    assert_same(jax.random.key_data(jx.getitem(keys, index)), data[index])
    for index in (s_[:, COLUMNS], s_[:, ::2], s_[::3, ::5], COLUMNS[:9] % 80):
        expected = data.copy()
        expected[index] = data[::-1][index]
        written = jx.setitem(keys, index, jx.getitem(keys[::-1], index))
        assert_same(jax.random.key_data(written), expected)


@pytest.mark.parametrize(
    ("shape", "axes", "density", "is_computed", "scatters"),
    [
        ((200, 210), 2, 0.3, False, False),
        ((200, 210), 2, 0.05, False, True),
        ((30, 40), 2, 0.3, False, True),
        ((400_009,), 1, 0.3, False, True),  # a prime, so it cannot be made rows of
        ((400_001,), 1, 0.3, False, not REGROUPS),
        ((400_002,), 1, 0.3, False, False),
        ((9000, 3), 1, 0.5, True, True),
        ((300, 64), 1, 0.3, False, True),
        ((300, 64), 1, 0.3, True, False),
        ((1000, 900), 1, 0.6, False, False),
    ],
)
def test_a_constant_mask_is_a_select_only_where_that_pays(
    shape, axes, density, is_computed, scatters
):
    def write(x, value):
        return jx.setitem(-x if is_computed else x, mask, value)

    mask, x, value = RNG.random(shape[:axes]) < density, numbered(shape), np.float32(9)
    expected = -x if is_computed else x.copy()
    expected[mask] = value
    assert_same(jax.jit(write)(x, value), expected)
    compiled = jax.jit(write).lower(x, value).as_text()
    assert ("stablehlo.scatter" in compiled or "stablehlo.while" in compiled) == scatters


@pytest.mark.parametrize("shape", [(8, 4, 32, 32), (16, 25, 23, 5), (3001, 7), (400_001,)])
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.bool_, jnp.bfloat16])
@pytest.mark.parametrize("op", ["set", "add", "max"])
def test_a_concrete_mask_of_short_rows_is_selected_in_long_ones(shape, dtype, op):
    def write(x, value):
        return getattr(jx.at(x)[mask], op)(value)

    mask, x, value = RNG.random(shape) < 0.3, numbered(shape).astype(dtype), np.ones((), dtype)
    updated = {"set": value, "add": x + value, "max": np.maximum(x, value)}[op]
    for function in write, jax.jit(write):
        assert_same(function(x, value), np.where(mask, updated, x))
    if op == "set" and REGROUPS:
        steps = equations(jax.make_jaxpr(write)(x, value))
        rows = {e.outvars[0].aval.shape[-1] for e in steps if e.primitive.name == "select_n"}
        assert 48 <= min(rows) <= max(rows) < x.size


def test_a_regrouped_mask_write_stays_in_place_and_has_a_gradient():
    def write(x, value):
        return jx.setitem(x, mask, value)

    mask, x = RNG.random((5000, 20)) < 0.3, numbered((5000, 20))
    donating = jax.jit(write, donate_argnums=0).lower(x, 9.0).compile()
    assert donating.memory_analysis().temp_size_in_bytes < x.nbytes / 2
    pulled_back = jax.vjp(jax.jit(write), x, 9.0)[1](np.ones_like(x))
    jax.tree.map(assert_same, pulled_back, (np.float32(~mask), np.float32(mask.sum())))
