"""Plans for large slices."""

import math
import operator
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy import s_

import jindex as jx
from jindex._plan.costs import CPU, FUSES_OVERLAPS
from tests.costs.inputs import FENCE, RNG, X, needs_barriers, numbered
from tests.support import assert_same, equations, primitives, temporary_bytes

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


@pytest.mark.parametrize("index", [s_[:, :3], s_[:, 1], s_[2:-2, 2:0:-1]])
def test_short_runs_are_added_to_an_argument_by_one_select(index):
    def write(x, value):
        return jx.at(x)[index].add(value)

    x = numbered((120_000, 4))
    value, expected = 1 + x[index][::-1], x.copy()
    expected[index] += value
    assert_same(jax.jit(write)(x, value), expected)
    donating = jax.jit(write, donate_argnums=0).lower(x, value).compile()
    assert donating.memory_analysis().temp_size_in_bytes < value.nbytes / 4
    assert "dynamic_update_slice" not in primitives(write, x, value)


@pytest.mark.parametrize(("shape", "index"), [((5000, 90), s_[:, :70]), ((3_000_000,), s_[9:-9])])
def test_a_block_is_copied_into_an_argument_which_may_be_donated(shape, index):
    x = numbered(shape)
    assert "select_n" not in primitives(lambda x, value: jx.setitem(x, index, value), x, x[index])


@pytest.mark.parametrize("index", [s_[:], s_[::-1], s_[1:3], 2])
def test_short_lanes_are_written_like_short_runs(index):
    x, expected = numbered((120_000, 4)), numbered((120_000, 4))
    expected[:, index] += 9
    assert_same(jax.jit(jax.vmap(lambda x: jx.at(x)[index].add(9)))(x), expected)


@pytest.mark.parametrize("mode", ["drop", "clip", "wrap"])
@pytest.mark.parametrize("column", [-9, 7])
def test_a_column_outside_an_argument_follows_the_mode(column, mode):
    x, expected = numbered((120_000, 4)), numbered((120_000, 4))
    if mode != "drop":
        expected[:, np.take(np.arange(4), column, mode=mode)] += x[:, 1]
    write = jax.jit(lambda x, value: jx.at(x)[:, column].add(value, mode=mode))
    assert_same(write(x, x[:, 1]), expected)


def kernel_slices(function, *arguments):
    text = jax.jit(function).lower(*arguments).compile().as_text()
    return set(re.findall(r" ((?:dynamic-)?slice)\(", text))


@pytest.mark.parametrize("op", ["add", "subtract", "multiply", "max"])
@pytest.mark.parametrize("index", [s_[1:-1, 1:-1], s_[:, 100:900], s_[7], s_[7, 9], s_[:, 500]])
def test_a_loop_updates_a_constant_window_in_place(index, op):
    """With a static slice in the write's kernel, XLA would pass over all of x."""

    def looped(x, value):
        return jax.lax.fori_loop(0, 3, lambda i, x: getattr(jx.at(x)[index], op)(value + i), x)

    value, expected = 1 + X[index], X.copy()
    for i in range(3):
        expected[index] = getattr(np, "maximum" if op == "max" else op)(expected[index], value + i)
    assert_same(jax.jit(looped)(X, value), expected)
    assert kernel_slices(looped, X, value) == {"dynamic-slice"}
    assert temporary_bytes(looped, X, value) < 1024 + FUSES_OVERLAPS * X[0].nbytes


def test_fields_that_update_each_other_in_a_loop_need_no_copies_of_windows():
    def step(_, fields):
        e, h = fields
        h = jx.at(h)[:, :-1].add(e[:, 1:] - e[:, :-1])
        e = jx.at(e)[:, 1:].add(h[:, 1:] - h[:, :-1])
        return jx.at(e)[100, 100].add(1), h

    x = numbered((700, 700))
    assert temporary_bytes(lambda *xs: jax.lax.fori_loop(0, 3, step, xs), x, x) < x.nbytes / 2


@pytest.mark.parametrize(
    "write",
    [
        lambda x: jx.at(x)[1:-1].add(1),
        lambda x: jx.at(x)[:, -1].add(1),
        lambda x: jx.at(x)[1:-1, 100:140].add(1),
        lambda x: jx.at(jnp.zeros_like(x))[1:-1, 1:-1].add(1),
    ],
)
def test_a_start_stays_visible_where_the_pass_is_quick(write):
    assert "dynamic_slice" not in primitives(write, X[:, :300])


def test_the_gradient_of_a_hidden_window_is_a_static_slice():
    def pulled_back(cotangent):
        return jax.vjp(lambda x, v: jx.at(x)[2:9, 3:].add(v), X, X[2:9, 3:])[1](cotangent)

    jax.tree.map(assert_same, jax.jit(pulled_back)(X), (X, X[2:9, 3:]))
    assert kernel_slices(pulled_back, X) == {"slice"}


def test_short_runs_are_added_in_place_to_a_buffer_that_the_program_owns():
    def write(x):
        return jx.at(x)[:, 1].add(1)

    x = jax.ShapeDtypeStruct((120_000, 4), np.float32)
    assert "dynamic_update_slice" in primitives(lambda x: write(jnp.tanh(x)), x)
    assert "dynamic_update_slice" in primitives(lambda x: jax.jit(write)(2 * x), x)


@pytest.mark.parametrize("is_scalar", [False, True])
@pytest.mark.parametrize("index", [s_[8:-8, 8:-8], s_[:, 100:400], s_[50:]])
def test_a_block_sum_joins_the_arithmetic_around_it(index, is_scalar):
    def program(x, value):
        return 3 * jx.at(2 * x)[index].subtract(value)

    x = numbered((700, 900))
    value, expected = numbered(() if is_scalar else x[index].shape) + 9, 2 * x
    expected[index] -= value
    assert_same(jax.jit(program)(x, value), 3 * expected)
    assert "dynamic_update_slice" not in primitives(program, x, value)
    assert temporary_bytes(program, x, value) < 1024


@pytest.mark.parametrize("index", [s_[8:-8, 8:-8], s_[100:400, 1:]])
def test_a_loop_keeps_the_threaded_pass_over_a_nearly_whole_window(index):
    def looped(x, value):
        return jax.lax.fori_loop(0, 3, lambda _, x: jx.at(x / 2)[index].add(value), x)

    x = numbered((700, 900))
    assert kernel_slices(looped, x, x[index]) == {"slice"}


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


@pytest.mark.parametrize("op", ["set", "add"])
def test_the_gradient_of_a_small_strided_window_does_not_pass_over_x(op):
    def pulled_back(x):
        return jax.vjp(lambda x, v: getattr(jx.at(x)[::-2, 5], op)(v), x, x[:40, 0])[1](x)

    expected = X[:79].copy()
    expected[::-2, 5] *= op == "add"
    jax.tree.map(assert_same, jax.jit(pulled_back)(X[:79]), (expected, X[:79][::-2, 5]))
    assert "pad" not in primitives(pulled_back, X[:79])


@pytest.mark.parametrize("op", ["set", "add"])
@pytest.mark.parametrize(
    "index", [lambda i: i, lambda i: s_[i::8], lambda i: s_[:, 1::3], lambda i: i + np.arange(4)]
)
def test_a_gradient_in_the_value_alone_stores_no_cotangent_of_x(index, op):
    def gradient(at):
        def loss(value, x, i):
            return (jnp.sin(getattr(at(x)[index(i if is_traced else 5)], op)(value)) * x).sum()

        return jax.grad(loss)

    is_traced = not isinstance(index(5), slice)
    ours, native, arguments = gradient(jx.at), gradient(lambda x: x.at), (1 + X[index(5)], X, 5)
    assert_same(jax.jit(ours)(*arguments), jax.jit(native)(*arguments))
    assert temporary_bytes(ours, *arguments) < temporary_bytes(native, *arguments) + X.nbytes / 4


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
def test_a_block_for_each_lane_is_one_window(op):
    write = jax.vmap(lambda x, value: getattr(jx.at(x)[100:900], op)(value))
    x, value = (jax.ShapeDtypeStruct((2, rows, 600), np.float32) for rows in (2000, 800))
    assert temporary_bytes(write, x, value) < 1024


@pytest.mark.parametrize(("size", "step"), [(3, 1), (8, 4), (7, 3), (3, 2)])
def test_the_gradient_of_short_windows_needs_no_scatter(size, step):
    columns = np.arange(0, 1025 - size, step)[:, None] + np.arange(size)
    weights, expected = numbered(X[:, columns].shape), np.zeros_like(X)
    np.add.at(expected, s_[:, columns], weights)

    def loss(x):
        return (weights * jx.sliding_window_view(x, size, axis=1, step=step)).sum()

    assert "scatter-add" not in primitives(jax.grad(loss), X)
    assert_same(jax.jit(jax.grad(loss))(X), expected)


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
    assert FENCE in primitives(smoothed, X)


@pytest.mark.parametrize("op", ["set", "add"])
def test_a_half_precision_stencil_is_stored_and_not_selected(op):
    def summed(x):
        value = jx.getitem(x, s_[:, 2:]) + jx.getitem(x, s_[:, :-2])
        return getattr(jx.at(x)[:, 1:-1], op)(value)

    x, expected = X.astype(jnp.bfloat16), X.copy()
    expected[:, 1:-1] = X[:, 2:] + X[:, :-2] + (op == "add") * X[:, 1:-1]
    assert_same(jax.jit(summed)(x), expected.astype(x.dtype))
    assert "pad" not in primitives(summed, x)


def test_a_value_from_one_window_is_fenced_if_it_is_written_backwards():
    def doubled(x):
        return jx.setitem(x, s_[:, 300::-1], 2 * jx.getitem(x, s_[:, :301]))

    expected = X.copy()
    expected[:, 300::-1] = 2 * X[:, :301]
    assert_same(jax.jit(doubled)(X), expected)
    assert FENCE in primitives(doubled, X)


@pytest.mark.skipif(CPU.fence != "barrier", reason="older XLA drops barriers")
@pytest.mark.parametrize("op", ["set", "add"])
@pytest.mark.parametrize(
    "index",
    [lambda i: s_[:, i], lambda i: s_[9:-9, i], lambda i: s_[40:2:-1, 9:99]],
)
def test_a_traced_column_or_a_flip_is_not_fused_with_what_follows(index, op):
    def program(x, value, i):
        return abs(getattr(jx.at(-x)[index(i)], op)(value))

    value, expected = 1 + X[index(5)], -X
    expected[index(5)] = value + (op == "add") * expected[index(5)]
    assert_same(jax.jit(program)(X, value, 5), abs(expected))
    kernels = jax.jit(program).lower(X, value, 5).compile().as_text().split("\n\n")[:-1]
    (write,) = (kernel for kernel in kernels if " dynamic-update-slice(" in kernel)
    assert " abs(" not in write


@pytest.mark.skipif(CPU.fence != "barrier", reason="older XLA drops barriers")
@pytest.mark.parametrize(("index", "is_fused"), [(s_[-1], True), (s_[9:30, 100:900], False)])
def test_what_follows_a_hidden_window_is_fused_only_with_whole_rows(index, is_fused):
    def program(x, value):
        return abs(jx.at(lax.optimization_barrier(x))[index].add(value))

    kernels = jax.jit(program).lower(X, X[index]).compile().as_text().split("\n\n")[:-1]
    (write,) = (kernel for kernel in kernels if " dynamic-update-slice(" in kernel)
    assert (" abs(" in write) == is_fused


@needs_barriers
def test_any_other_value_is_not():
    assert FENCE not in primitives(lambda x: jx.setitem(x, s_[1:], 2 * x[1:]), X)


@pytest.mark.skipif(CPU.fence != "barrier", reason="older XLA copies x for the reshape")
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize("is_scalar", [False, True])
@pytest.mark.parametrize(
    ("index", "merged"),
    [
        (lambda i: s_[:, 3:40], (9, 2400)),
        (lambda i: s_[1:8, jx.window(i, 30), None], (9, 2400)),
        (lambda i: s_[2:, :, 1:], (9, 50, 48)),
        (lambda i: s_[i - 9 + jnp.array([7, 0, 7])], (9, 2400)),
    ],
)
def test_short_inner_axes_are_set_as_one_run(index, merged, is_scalar, dtype):
    def write(x, i, value):
        return jx.setitem(x, index(i), value)

    x = numbered((9, 50, 4, 12)).astype(dtype)
    places = np.asarray(jx.getitem(np.arange(x.size).reshape(x.shape), index(2)))
    value, expected = (numbered(() if is_scalar else places.shape) + 9).astype(dtype), x.copy()
    expected.reshape(-1)[places] = value
    assert_same(jax.jit(write)(x, 2, value), expected)
    steps = equations(jax.make_jaxpr(write)(x, 2, value).jaxpr)
    copies = [e for e in steps if e.primitive.name == "dynamic_update_slice"]
    assert {e.outvars[0].aval.shape for e in copies} == {merged}
    donating = jax.jit(write, donate_argnums=0).lower(x, 2, value).compile()
    assert donating.memory_analysis().temp_size_in_bytes < x.nbytes / 2


def test_the_gradient_of_a_set_is_no_select_where_threads_would_make_that_branch():
    def pulled_back(x, value):
        return jax.vjp(lambda x, value: jx.setitem(x, s_[::4], value), x, value)[1](x)

    for length, has_select in ((400_001, False), (400_002, True)):
        x, expected = numbered((length,)), numbered((length,))
        expected[::4] = 0
        jax.tree.map(assert_same, jax.jit(pulled_back)(x, x[::4]), (expected, x[::4]))
        assert ("gather" not in primitives(pulled_back, x, x[::4])) == has_select
