"""Plans for types that XLA converts, or whose sums are kept wider."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import s_

import jindex as jx
from jindex._plan.costs import CPU
from tests.costs.inputs import COLUMNS, FENCE, RNG, X, needs_barriers, numbered
from tests.support import assert_same, equations, primitives, temporary_bytes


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
    ("shape", "count"),
    [((50, 24), 4000), ((9000, 100), 4000), ((3, 50, 24), 4000), ((50, 600), 401), ((50, 4), 9973)],
)
def test_the_half_precision_gradient_of_a_read_has_one_accumulator(shape, count):
    def read(x):
        return jx.getitem(x, s_[..., rows, :])

    def pulled_back(cotangent):
        return jax.vjp(read, x)[1](cotangent)[0]

    rows, x = RNG.integers(0, shape[-2], count), numbered(shape).astype(jnp.bfloat16)
    cotangent, expected = numbered(x[..., rows, :].shape), np.zeros(shape, np.float32)
    np.add.at(expected, s_[..., rows, :], cotangent)
    cotangent = cotangent.astype(x.dtype)
    assert_same(jax.jit(pulled_back)(cotangent), expected.astype(x.dtype))
    assert_same(jax.jvp(jax.jit(read), (x,), (x,))[1], x[..., rows, :])
    accumulator, index = 4 * min(x.size, cotangent.size), 32 * cotangent.size // shape[-1]
    assert CPU.fence == "cond" or temporary_bytes(pulled_back, cotangent) < accumulator + index


def test_blocks_take_wide_indices():
    def both(x, rows):
        read, pullback = jax.vjp(lambda x: jx.getitem(x, rows), x)
        return jx.at(x)[rows].add(read), *pullback(read)

    with jax.enable_x64(True):
        added, gradient = jax.jit(both)(jnp.ones((5, 40), jnp.bfloat16), np.arange(1275) % 5)
    assert_same(added, np.full((5, 40), 256, jnp.bfloat16))
    assert_same(gradient, np.full((5, 40), 255, jnp.bfloat16))


@pytest.mark.parametrize(
    "index", [[0, 1, 2, 2, 1, 0], [3, 0, 3, 1, 2], [9, 1, 9, 1, 4, 1, 9], [0, 1, 2, 3]]
)
def test_any_grouping_of_half_precision_rows_is_summed(index):
    x, value, index = numbered((8, 9000)), numbered((len(index), 9000)), np.array(index)
    expected = x.copy()
    np.add.at(expected, index[index < 8], value[index < 8])
    add = jax.jit(lambda x, i, value: jx.at(x)[i].add(value, mode="drop"))
    x, value, expected = (array.astype(jnp.bfloat16) for array in (x, value, expected))
    assert_same(add(x, index, value), expected)


@pytest.mark.parametrize("op", ["add", "subtract"])
@pytest.mark.parametrize("options", [{}, {"mode": "drop"}, {"indices_are_sorted": True}])
@pytest.mark.parametrize("shape", [(50, 24), (7000, 24), (7000, 100), (3, 50, 24)])
def test_a_half_precision_sum_has_one_accumulator(shape, options, op):
    def write(x, rows, value):
        return getattr(jx.at(x)[..., rows, :], op)(value, **options)

    # A prime number of rows leaves a block over.
    rows = np.sort(RNG.integers(0, shape[-2] + 2 * ("mode" in options), 4001))
    x, value = numbered(shape), numbered((*shape[:-2], len(rows), shape[-1]))
    expected, inside = x.copy(), rows < shape[-2]
    getattr(np, op).at(expected, s_[..., rows[inside], :], value[..., inside, :])
    x, value, expected = (array.astype(jnp.bfloat16) for array in (x, value, expected))
    assert_same(jax.jit(write)(x, rows, value), expected)
    accumulator, index = 4 * min(x.size, value.size), 32 * value.size // shape[-1]
    assert CPU.fence == "cond" or temporary_bytes(write, x, rows, value) < accumulator + index


@pytest.mark.skipif(CPU.fence != "barrier", reason="older XLA does not loop over such types")
@pytest.mark.parametrize("op", ["add", "subtract", "max"])
def test_distinct_columns_are_updated_by_a_pass_and_then_set(op):
    index = s_[1:, RNG.permutation(1024)[:900]]

    def write(x, value):
        return getattr(jx.at(x)[index], op)(value)

    x, value, expected = X.astype(jnp.bfloat16), numbered((79, 900)), X.copy()
    expected[index] = getattr(np, "maximum" if op == "max" else op)(X[index], value)
    assert_same(jax.jit(write)(x, value.astype(x.dtype)), expected.astype(x.dtype))
    assert {p for p in primitives(write, x, x[index]) if "scatter" in p} == {"scatter"}


COLUMN_CASES = [
    ((300, 200), lambda i: s_[:, i], 200),
    ((36, 100, 10), lambda i: s_[..., i], 10),
    ((300, 40, 3), lambda i: s_[:, i, :2], 40),
    ((100, 6, 50), lambda i: s_[:, 1:5, i], 50),
    ((80, 30, 30), lambda i: s_[:, i, i % 3], 30),
    ((20, 12, 32), lambda i: s_[:, i], 12),
]


@pytest.mark.parametrize("op", ["add", "subtract"])
@pytest.mark.parametrize(("shape", "index", "length"), COLUMN_CASES)
def test_a_half_precision_sum_into_columns_widens_one_row(shape, index, length, op):
    def write(x, columns, value):
        return getattr(jx.at(x)[index(columns)], op)(value, mode="drop")

    columns = np.append(RNG.integers(0, length, 900) // 3, [-1, length])
    x, expected = numbered(shape).astype(jnp.bfloat16), numbered(shape)
    value = np.ones(x[index(columns % length)].shape, x.dtype)
    getattr(np, op).at(expected, index(columns[:-1]), 1)
    assert_same(jax.jit(write)(x, columns, value), expected.astype(x.dtype))
    assert CPU.fence == "cond" or temporary_bytes(write, x, columns, value) < value.nbytes


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float32])
@pytest.mark.parametrize(("shape", "index", "length"), COLUMN_CASES)
def test_the_gradient_of_columns_holds_no_wide_copy_of_its_cotangent(shape, index, length, dtype):
    def pulled_back(columns, cotangent):
        return jax.vjp(lambda x: jx.getitem(x, index(columns), mode="fill"), x)[1](cotangent)[0]

    columns = np.append(RNG.integers(0, length, 900) // 3, [-1, length])
    x, expected = np.zeros(shape, dtype), np.zeros(shape, np.float32)
    cotangent = np.ones(x[index(columns % length)].shape, dtype)
    np.add.at(expected, index(columns[:-1]), 1)
    assert_same(jax.jit(pulled_back)(columns, cotangent), expected.astype(dtype))
    used = temporary_bytes(pulled_back, columns, cotangent)
    transposed = x.nbytes if dtype == np.float32 else 0
    assert CPU.fence == "cond" or used < 1.2 * cotangent.nbytes + transposed


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16])
@pytest.mark.parametrize("index", [s_[:, COLUMNS % 1000], np.arange(900) % 70])
def test_a_sum_leaves_other_subnormal_elements_alone(index, dtype):
    x = np.full(X.shape, jnp.finfo(dtype).smallest_subnormal, dtype)
    added = jax.jit(lambda x, value: jx.at(x)[index].add(value))(x, np.ones_like(x[index]))
    assert np.asarray(added)[-1, -1].tobytes() == x[-1, -1].tobytes()


@pytest.mark.skipif(CPU.fence != "barrier", reason="older XLA does not update such types in place")
def test_a_block_update_between_elementwise_work_stores_no_second_array():
    def program(x, value):
        return 3 * jx.at(2 * x)[10:70, 100:900].add(value)

    x, value, expected = X.astype(jnp.bfloat16), numbered((60, 800)), 2 * X
    expected[10:70, 100:900] += value
    assert_same(jax.jit(program)(x, value.astype(x.dtype)), (3 * expected).astype(x.dtype))
    assert temporary_bytes(program, x, value.astype(x.dtype)) < x.nbytes / 10


@pytest.mark.parametrize("op", ["set", "add"])
@needs_barriers
def test_a_write_to_very_short_rows_stays_fused_with_what_follows(op):
    def program(x, value):
        return jnp.tanh(getattr(jx.at(2 * x)[:, 1], op)(value))

    x = jax.ShapeDtypeStruct((30_000, 3), jnp.bfloat16)
    assert FENCE not in primitives(program, x, x.update(shape=(30_000,)))


def test_the_gradient_of_scattered_elements_has_one_accumulator_and_no_table():
    def pulled_back(x, index, cotangent):
        return jax.vjp(lambda x: jx.getitem(x, index), x)[1](cotangent)[0]

    x, index = np.zeros(200_000, jnp.bfloat16), np.arange(10_000, dtype=np.int32) % 10 * 7
    expected = x.copy()
    expected[index] = 1000  # summed in bfloat16, ones would stop at 256
    arguments = x, index, np.ones(10_000, jnp.bfloat16)
    assert_same(jax.jit(pulled_back)(*arguments), expected)
    assert "scatter" not in primitives(pulled_back, *arguments)


@needs_barriers
@pytest.mark.parametrize("is_gradient", [False, True])
def test_rows_of_several_short_axes_are_summed_as_one(is_gradient):
    def summed(x, index, value):
        if is_gradient:
            return jax.vjp(lambda x: jx.getitem(x, index), x)[1](value)[0]
        return jx.at(x)[index].add(value)

    x, index = np.zeros((300, 7, 7, 3), jnp.bfloat16), np.arange(200, dtype=np.int32) % 50
    arguments, expected = (x, index, np.ones_like(x[index])), x.copy()
    expected[:50] = 4
    assert_same(jax.jit(summed)(*arguments), expected)
    results = [v.aval for e in equations(jax.make_jaxpr(summed)(*arguments)) for v in e.outvars]
    assert {aval.shape[-1] for aval in results if aval.dtype == np.float32 and aval.shape} == {147}
