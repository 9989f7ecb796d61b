"""The cost rules pick the plans they are meant to, at the sizes where they apply."""

import math
import operator
import re
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import s_

import jindex as jx
from jindex._dispatch.binding import clear_caches
from jindex._plan.costs import CPU
from jindex._plan.ops import Scatter
from tests.support import assert_same, equations, op_names, primitives

RNG = np.random.default_rng(0)
X = RNG.integers(0, 9, (80, 1024)).astype(np.float32)
COLUMNS = RNG.integers(-1024, 1024, 130).astype(np.int32)
ROLLED = np.roll(np.arange(32), 3)


@pytest.fixture(autouse=True)
def _one_device():
    clear_caches()
    with mock.patch.object(jax, "device_count", lambda: 1):
        yield
    clear_caches()


def numbered(shape):
    return (np.arange(np.prod(shape)) % 7).astype(np.float32).reshape(shape)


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


LONG_SLICES = [
    ((70_001,), s_[1::7]),
    ((70_051,), s_[-2::-7]),  # a prime number of elements
    ((30_001, 8), s_[::5, 2]),
    ((20_001, 11), s_[::3, ::5]),
    ((3001, 7, 9), s_[::-3, 1::3, ::4]),
    ((601, 601), s_[::5, ::7]),
]


@pytest.mark.parametrize(("shape", "index"), LONG_SLICES)
@pytest.mark.parametrize("op", ["set", "add", "multiply", "divide", "apply"])
def test_a_long_slice_is_written_without_an_index_of_its_size(shape, index, op):
    def write(x, value):
        return getattr(jx.at(x)[index], op)(jnp.negative if op == "apply" else value)

    x, expected = numbered(shape), numbered(shape)
    value = 2 ** numbered(x[index].shape)
    ufunc = getattr(np, op, lambda old, value: value if op == "set" else -old)
    expected[index] = ufunc(x[index], value)
    assert np.asarray(jax.jit(write)(x, value)).tobytes() == expected.tobytes()
    outputs = [v.aval for e in equations(jax.make_jaxpr(write)(x, value)) for v in e.outvars]
    assert all(aval.size < value.size / 4 for aval in outputs if aval.dtype.kind == "i")


@pytest.mark.parametrize(("shape", "index"), [*LONG_SLICES, ((70_001,), s_[1::3])])
@pytest.mark.parametrize("op", ["set", "add", "apply"])
def test_the_gradient_of_a_long_slice_copies_x_in_no_loop(shape, index, op):
    def write(x, value):
        return getattr(jx.at(x)[index], op)(jnp.negative if op == "apply" else value)

    def pulled_back(cotangent, x, value):
        return jax.vjp(write, x, value)[1](cotangent)

    def transposed(cotangent, x, value):
        return jax.linear_transpose(write, x, value)(cotangent)

    x, expected = numbered(shape), numbered(shape)
    expected[index] *= {"set": 0, "add": 1, "apply": -1}[op]
    for function in pulled_back, transposed:
        compiled = jax.jit(function).lower(x, x, x[index]).compile()
        jax.tree.map(assert_same, compiled(x, x, x[index]), (expected, x[index] * (op != "apply")))
        loops = compiled.as_text().partition("ENTRY")[0]
        sizes = re.findall(r"= f32\[([\d,]+)\]\S* copy\(", loops)
        assert all(math.prod(map(int, size.split(","))) < x.size for size in sizes)


def test_the_gradient_of_a_short_step_needs_no_index():
    gradient = jax.grad(lambda x, value: (jx.setitem(x, s_[1::3], value) ** 2).sum(), (0, 1))
    x = numbered((70_001,))
    assert not {"scatter", "gather"} & set(primitives(gradient, x, x[1::3]))


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.bool_, np.complex64, jnp.bfloat16])
@pytest.mark.parametrize("op", ["set", "add"])
@pytest.mark.parametrize(
    ("shape", "index"), [*LONG_SLICES[:5], ((20_000, 50), s_[:, np.array([7, 3, 41, 3, 8])])]
)
def test_a_nest_of_loops_is_one_kernel(shape, index, op, dtype):
    """If XLA ran its steps one by one, it would be a hundred times slower."""

    def write(x, value):
        return getattr(jx.at(x)[index], op)(value)

    x = numbered(shape).astype(dtype)
    value, expected = numbered(x[index].shape).astype(dtype), x.copy()
    if op == "set":
        expected[index] = value
    else:
        np.add.at(expected, index, value)
    compiled = jax.jit(write).lower(x, value).compile()
    assert_same(compiled(x, value), expected)
    assert " while(" not in compiled.as_text().partition("ENTRY")[2]


@pytest.mark.parametrize("dtype", [jnp.float8_e5m2, jnp.int4])
def test_a_type_that_xla_converts_is_not_looped_over(dtype):
    x = jax.ShapeDtypeStruct(X.shape, dtype)
    assert "scan" not in primitives(lambda x: jx.setitem(x, s_[:, COLUMNS], x[:, :130]), x)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize("index", [s_[:, COLUMNS], s_[::3, ::5], s_[::3, ::5, ::7]])
@pytest.mark.parametrize("op", ["set", "add"])
def test_no_loop_converts_all_of_x(op, index, dtype):
    def write(x, value):
        return getattr(jx.at(x)[index], op)(value, unique_indices=True)

    x = np.zeros((80, 1024, 29), dtype) if len(index) == 3 else X.astype(dtype)
    text = jax.jit(write).lower(x, x[index]).compile().as_text()
    wide = [math.prod(map(int, shape.split(","))) for shape in re.findall(r"f32\[([\d,]+)\]", text)]
    assert " while(" not in text or x.size not in wide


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


def temporary_bytes(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize("index", [s_[:, ::2], s_[1::2, 3:-9:2], s_[2:, -2::-4], s_[..., 1::2]])
@pytest.mark.parametrize("op", ["set", "add", "multiply"])
def test_a_short_step_is_selected_as_an_axis(index, op):
    def write(x, value):
        return getattr(jx.at(x)[index], op)(value)

    x = np.tile(X, (8, 1))
    value, expected = 1 + numbered(x[index].shape), x.copy()
    expected[index] = getattr(np, op, lambda _, value: value)(x[index], value)
    assert_same(jax.jit(write)(x, value), expected)
    cotangent = jax.jit(jax.grad(lambda value: (write(x, value) * x).sum()))(value)
    assert_same(cotangent, x[index] ** (2 if op == "multiply" else 1))
    plan = jx.plan(jax.ShapeDtypeStruct(x.shape, x.dtype), s_[:, 1::2], op, value=x[:, ::2])
    (select,) = (op for op in plan.ops if type(op).__name__ == "Interleave")
    assert select.shape == ((640, 512, 2) if CPU.folded_select else x.shape)


@pytest.mark.parametrize("op", ["set", "add"])
@pytest.mark.parametrize(
    ("shape", "index"),
    [
        ((120_000, 4), s_[:, :3]),
        ((120_000, 4), s_[:, 1]),
        ((120_000, 4), s_[2:-2, 2:0:-1]),
        ((1300, 1300), s_[9:, 1:-1]),
    ],
)
def test_a_block_goes_into_an_argument_by_one_select(shape, index, op):
    def write(x, value):
        return getattr(jx.at(x)[index], op)(value)

    x = numbered(shape)
    value, expected = 1 + x[index][::-1], x.copy()
    expected[index] = value + (op == "add") * x[index]
    assert_same(jax.jit(write)(x, value), expected)
    donating = jax.jit(write, donate_argnums=0).lower(x, value).compile()
    assert donating.memory_analysis().temp_size_in_bytes < value.nbytes / 4
    assert "dynamic_update_slice" not in primitives(write, x, value)


@pytest.mark.parametrize("index", [s_[:], s_[::-1], s_[1:3], 2])
def test_short_lanes_are_written_like_short_runs(index):
    x, expected = numbered((120_000, 4)), numbered((120_000, 4))
    expected[:, index] = 9
    assert_same(jax.jit(jax.vmap(lambda x: jx.setitem(x, index, 9)))(x), expected)


def test_short_runs_are_copied_into_a_buffer_that_the_program_owns():
    def write(x):
        return jx.setitem(x, s_[:, 1], 1)

    x = jax.ShapeDtypeStruct((120_000, 4), np.float32)
    assert "dynamic_update_slice" in primitives(lambda x: write(2 * x), x)
    assert "dynamic_update_slice" in primitives(lambda x: jax.jit(write)(2 * x), x)


def test_a_reversed_axis_beside_an_index_is_a_window():
    rows = np.array([5, 70, 5], np.int32)
    assert jx.plan(X, s_[rows, ::-1], "set").ops[-1].at.sizes == (1, 1024)
    expected = X.copy()
    expected[rows, ::-1] = X[:3]
    assert_same(jx.setitem(X, s_[rows, ::-1], X[:3]), expected)


@pytest.mark.parametrize(
    "loss",
    [
        lambda get, x: get(x, s_[:, ::2]),
        lambda get, x: get(x * x, s_[::2, ::4]),
        lambda get, x: get(x, s_[:, ::2]) * get(x, s_[:, 1::2]),
        lambda get, x: get(x, s_[::2, ::4]) + get(x, s_[1::2, 1::4]),
    ],
)
def test_the_gradient_of_strided_reads_needs_no_array_of_its_own(loss):
    ours, native = (
        jax.grad(lambda x, get=get: (loss(get, x) ** 2).sum())
        for get in (jx.getitem, operator.getitem)
    )
    assert_same(jax.jit(ours)(X), jax.jit(native)(X))
    assert temporary_bytes(ours, X) <= temporary_bytes(native, X) + 1024


@pytest.mark.parametrize("shape", [(20, 30, 64), (21, 31, 65)])
@pytest.mark.parametrize(
    "index", [s_[::2, ::2, ::2], s_[3:, ::-3, 1:-9:4], s_[-2::-4, 1::2, 5:9], s_[4, 1:-4:3, ::2]]
)
def test_the_gradient_of_a_grid_pads_one_stepped_axis_at_a_time(shape, index):
    x, expected = numbered(shape), np.zeros(shape, np.float32)
    expected[index] = 2 * x[index]
    gradient = jax.grad(lambda x: (jx.getitem(x, index) ** 2).sum())
    assert_same(jax.jit(gradient)(x), expected)
    pads = [e for e in equations(jax.make_jaxpr(gradient)(x)) if e.primitive.name == "pad"]
    assert max(sum(gap > 0 for _, _, gap in e.params["padding_config"]) for e in pads) == 1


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
    assert scatter.last.shape == COLUMNS.shape


@pytest.mark.parametrize("op", ["set", "add"])
def test_the_gradient_of_a_small_strided_window_does_not_pass_over_x(op):
    def pulled_back(x):
        return jax.vjp(lambda x, v: getattr(jx.at(x)[::-2, 5], op)(v), x, x[:40, 0])[1](x)

    expected = X[:79].copy()
    expected[::-2, 5] *= op == "add"
    jax.tree.map(assert_same, jax.jit(pulled_back)(X[:79]), (expected, X[:79][::-2, 5]))
    assert "pad" not in primitives(pulled_back, X[:79])


def test_a_write_after_a_gather_does_not_copy_its_result():
    def write(x, parents, i):
        return jx.setitem(jx.getitem(x, (np.arange(8)[:, None], parents)), s_[:, :, i], 0)

    x, parents = X.reshape(8, 10, 32, 32), RNG.integers(0, 10, (8, 10))
    expected = x[np.arange(8)[:, None], parents]
    expected[:, :, 3] = 0
    assert_same(jax.jit(write)(x, parents, 3), expected)
    assert CPU.fence == "cond" or temporary_bytes(write, x, parents, 3) < X.nbytes / 4


def test_a_window_for_each_lane_does_not_copy_the_value():
    write = jax.vmap(lambda x, i, value: jx.setitem(x, s_[..., i], value))
    x, value, expected = X.reshape(4, 20, -1, 2), numbered((4, 20, 512)), X.copy()
    expected.reshape(x.shape)[np.arange(4), ..., np.arange(4) % 2] = value
    assert_same(jax.jit(write)(x, np.arange(4) % 2, value), expected.reshape(x.shape))
    assert temporary_bytes(write, x, np.arange(4) % 2, value) < value.nbytes / 4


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


@pytest.mark.parametrize("shape", [(16, 200, 256), (16, 201, 256), (4, 61, 4096)])
@pytest.mark.parametrize("op", ["set", "add"])
def test_long_runs_are_one_scatter_with_no_copy_of_the_value(op, shape):
    def write(x, value):
        return getattr(jx.at(x)[:, 1::2], op)(value)

    x = numbered(shape)
    value, expected = 1 + x[:, 1::2], x.copy()
    expected[:, 1::2] = value + (op == "add") * x[:, 1::2]
    assert_same(jax.jit(write)(x, value), expected)
    assert not {"scan", "dynamic_update_slice"} & set(primitives(write, x, value))
    assert temporary_bytes(write, x, value) < value.nbytes / 10


@pytest.mark.parametrize("op", ["set", "add"])
def test_rows_of_each_batch_are_written_with_no_transpose_of_the_value(op):
    def write(x, value, rows):
        return getattr(jx.at(x)[:, rows], op)(value)

    x, value = numbered((12, 1024, 40)), RNG.integers(0, 9, (12, 130, 40)).astype(np.float32)
    expected = x.copy()
    (operator.setitem if op == "set" else np.add.at)(expected, s_[:, COLUMNS], value)
    assert_same(jax.jit(write)(x, value, COLUMNS), expected)
    assert temporary_bytes(write, x, value, COLUMNS) < value.nbytes / 10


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


@pytest.mark.parametrize("op", ["set", "add"])
def test_a_block_for_each_lane_is_one_window(op):
    write = jax.vmap(lambda x, value: getattr(jx.at(x)[100:900], op)(value))
    x, value = (jax.ShapeDtypeStruct((2, rows, 600), np.float32) for rows in (2000, 800))
    assert temporary_bytes(write, x, value) < 1024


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


@pytest.mark.parametrize("rows", [4, 2000])
def test_long_half_precision_rows_are_summed_in_f32(rows):
    x, index = jnp.zeros((rows, 512), jnp.bfloat16), np.arange(1024) % 2
    added = jax.jit(lambda x, i, v: jx.at(x)[i].add(v))(x, index, jnp.ones((1024, 512), x.dtype))
    assert added[:3, 0].tolist() == [512, 512, 0]


def test_the_half_precision_gradient_of_many_rows_needs_no_wide_table():
    def gradient(x, rows):
        return jax.grad(lambda x: jx.getitem(x, rows, mode="fill").astype(np.float32).sum())(x)

    x, rows = jnp.zeros((4000, 64), jnp.bfloat16), np.array([7] * 1000 + [-1, 5000])
    expected = np.zeros(x.shape, x.dtype)
    expected[7], expected[-1] = 1000, 1
    assert_same(jax.jit(gradient)(x, rows), expected)
    assert CPU.fence == "cond" or temporary_bytes(gradient, x, rows) < 1.2 * x.nbytes


@pytest.mark.parametrize(
    "index", [[0, 1, 2, 2, 1, 0], [3, 0, 3, 1, 2], [9, 1, 9, 1, 4, 1, 9], [0, 1, 2, 3]]
)
def test_any_grouping_of_half_precision_rows_is_summed(index):
    x, value, index = numbered((5, 130)), numbered((len(index), 130)), np.array(index)
    expected = x.copy()
    np.add.at(expected, index[index < 5], value[index < 5])
    add = jax.jit(lambda x, i, value: jx.at(x)[i].add(value, mode="drop"))
    x, value, expected = (array.astype(jnp.bfloat16) for array in (x, value, expected))
    assert_same(add(x, index, value), expected)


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


@pytest.mark.parametrize(("size", "step"), [(3, 1), (8, 4), (7, 3), (3, 2)])
def test_the_gradient_of_short_windows_needs_no_scatter(size, step):
    columns = np.arange(0, 1025 - size, step)[:, None] + np.arange(size)
    weights, expected = numbered(X[:, columns].shape), np.zeros_like(X)
    np.add.at(expected, s_[:, columns], weights)

    def loss(x):
        return (weights * jx.sliding_window_view(x, size, axis=1, step=step)).sum()

    assert "scatter-add" not in primitives(jax.grad(loss), X)
    assert_same(jax.jit(jax.grad(loss))(X), expected)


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
    for index in (s_[:, COLUMNS], s_[:, ::2], s_[::3, ::5]):
        expected = data.copy()
        expected[index] = data[::-1][index]
        written = jx.setitem(keys, index, jx.getitem(keys[::-1], index))
        assert_same(jax.random.key_data(written), expected)


@pytest.mark.parametrize("op", ["set", "add", "max"])
@pytest.mark.parametrize("function", [lambda v: v / 2, lambda v: jnp.floor(v / 3)])
def test_the_value_of_a_stencil_is_fenced(op, function):
    def smoothed(x):
        windows = s_[2:, 1:-1], s_[:-2, 1:-1], s_[1:-1, 2:], s_[1:-1, :-2]
        value = function(sum(jx.getitem(x, window) for window in windows))
        return getattr(jx.at(x)[1:-1, 1:-1], op)(value)

    expected, old = X.copy(), X[1:-1, 1:-1]
    value = np.asarray(function(X[2:, 1:-1] + X[:-2, 1:-1] + X[1:-1, 2:] + X[1:-1, :-2]))
    expected[1:-1, 1:-1] = {"set": value, "add": old + value, "max": np.maximum(old, value)}[op]
    assert_same(jax.jit(smoothed)(X), expected)
    assert "optimization_barrier" in primitives(smoothed, X)


def test_any_other_value_is_not():
    assert "optimization_barrier" not in primitives(lambda x: jx.setitem(x, s_[1:], 2 * x[1:]), X)
