"""Several writes to constant windows give NumPy's result when they are joined."""

import functools
import gc
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy import s_

import jindex as jx
from jindex._dispatch.notes import MOST_NOTES
from jindex._dispatch.patchwork import PATCHWORKS
from jindex._plan.costs import FUSES_OVERLAPS, LOOPING
from tests.support import (
    assert_same,
    forced,
    op_names,
    raises_when_run,
    randomised,
    temporary_bytes,
)
from tests.tilings import is_joined, spelled, tiling

COLUMNS = [s_[:, k] for k in range(3)]
UPDATES = {"set": lambda _, new: new, "add": np.add, "multiply": np.multiply, "max": np.maximum}
V = np.arange(1, 101, dtype=np.float32)


@pytest.fixture(autouse=True, scope="module")
def _joining():
    with forced(LOOPING):
        yield


def written(x, indices, values, updates=("set",)):
    for index, value, update in zip(indices, values, itertools.cycle(updates)):
        x = getattr(jx.at(x)[index], update)(value)
    return x


def assigned(x, indices, values, updates=("set",)):
    x = np.array(x)
    for index, value, update in zip(indices, values, itertools.cycle(updates)):
        x[index] = UPDATES[update](x[index], value)
    return x


def random_writes(rng, dtype, updates):
    shape = tuple(rng.pick(2, 3, 4, 6, 11, 18) for _ in range(rng.int(1, 3)))
    boxes = tiling(rng, tuple(map(range, shape)))[:24]
    boxes += boxes[:1] * rng.chance(0.2)  # an overlap
    kept = rng.permutation(len(boxes))[: rng.pick(None, None, rng.int(1, len(boxes)))]
    indices = [tuple(spelled(rng, span) for span in boxes[k]) for k in kept]
    x = rng.array(rng.pick(shape, shape[-1:]), dtype)
    windows = (np.empty(shape)[index].shape for index in indices)
    values = [rng.array(rng.value_shape(w), dtype) for w in windows]
    updates = rng.pick(["set"], [rng.pick(*updates) for _ in indices])
    if updates == ["set"]:
        values[0] = rng.array(values[0].shape, np.float32)

    def function(x, values):
        return written(jnp.broadcast_to(x, shape), indices, values, updates)

    def oracle(x, values):
        return assigned(np.broadcast_to(x, shape), indices, values, updates)

    return function, oracle, x, values


@randomised
def test_values(rng):
    dtype = rng.pick(np.float32, np.int8, jnp.bfloat16)
    function, oracle, *arrays = random_writes(rng, dtype, UPDATES)
    assert_same(jax.jit(function)(*arrays), oracle(*arrays))
    axes = rng.pick(0, None), [0] + [rng.pick(0, None) for _ in arrays[1][1:]]
    batch = jax.tree.map(
        lambda a, axis: a if axis is None else np.stack([0 * a, a]), tuple(arrays), axes
    )
    assert_same(jax.jit(jax.vmap(function, axes))(*batch)[1], oracle(*arrays))


@randomised
def test_any_slices_in_any_mode_give_what_they_give_eagerly(rng):
    shape, mode = (rng.int(2, 7), rng.int(2, 7)), rng.pick("drop", "clip", "wrap")

    def entry(n):
        window = jx.window(rng.int(-n - 1, n), 2, rng.pick(1, -1, 2))
        return rng.pick(rng.int(-n - 1, n), rng.int(0, n - 1), rng.slice(n), window)

    indices = [(*map(entry, shape), *[None] * rng.chance(0.2)) for _ in range(5)]
    dtype = rng.pick(np.bool_, np.complex64, np.uint8, jnp.float8_e4m3fn)

    def function():
        x = jnp.zeros(shape, dtype)
        for k, index in enumerate(indices):
            x = jx.setitem(x, index, np.asarray(k + 1).astype(dtype), mode=mode)
        return x

    assert_same(jax.jit(function)(), function())


def test_keys_are_joined():
    keys = jax.random.split(jax.random.key(0), 5)
    indices = [s_[::2], s_[3:0:-2]]
    joined = jax.jit(lambda keys: written(keys, indices, [keys[:3], keys[3:]]))(keys)
    assert_same(jax.random.key_data(joined), jax.random.key_data(keys)[np.array([0, 4, 1, 3, 2])])


@randomised
def test_gradients(rng):
    function, oracle, *arrays = random_writes(rng, np.float32, ["set", "add"])
    weights = rng.array(oracle(*arrays).shape, np.float32)
    inner = rng.pick(function, jax.jit(function), jax.checkpoint(function))
    gradient = jax.jit(jax.grad(lambda *a: (inner(*a) * weights).sum(), (0, 1)))(*arrays)
    # The writes are linear, so the gradient is right if it is the adjoint along a random direction.
    along = jax.tree.map(lambda a: rng.integers(-9, 9, a.shape).astype(a.dtype), tuple(arrays))
    products = jax.tree.map(np.vdot, gradient, along)
    assert sum(jax.tree.leaves(products)) == np.vdot(weights, oracle(*along))


@pytest.mark.parametrize(
    ("shape", "indices", "is_blank", "joins"),
    [
        ((100, 3), COLUMNS, False, True),
        ((100, 4), COLUMNS, True, True),
        ((100, 4), COLUMNS, False, False),  # in place, if x is donated
        ((100, 99), COLUMNS, True, False),  # most of x is never met
        ((100, 3), [*COLUMNS, s_[:, 1:]], True, False),
        ((50, 100), [s_[:, ::2], s_[:, 1::2]], False, True),
        ((100, 100), [s_[:-1], -1], True, False),  # there is little to save
        ((100, 100), [s_[:, :30], s_[:, 30:]], True, False),  # the values would be stored
        ((100, 100), [s_[:, :50], s_[:, 50:]], True, True),
        ((51, 101), [s_[i::2, j::3] for i in range(2) for j in range(3)], False, True),
        ((50, 100), [s_[:, :60:2], s_[:, 1:60:2]], False, True),
        ((50, 100), [s_[:, :20:2], s_[:, 1:20:2]], False, False),
        ((26, 100), list(range(26)), False, True),
        ((3, 3), [s_[0, :2], s_[:2, 2], s_[2, 1:], s_[1:, 0], (1, 1)], True, False),  # a pinwheel
    ],
)
def test_which_writes_are_joined(shape, indices, is_blank, joins):
    def function(x, values):
        return written(jnp.zeros_like(x) if is_blank else x, indices, values)

    x = np.zeros(shape, np.float32)
    values = [np.full(x[index].shape, k + 1, np.float32) for k, index in enumerate(indices)]
    assert is_joined(function, x, values) == joins
    assert_same(jax.jit(function)(x, values), assigned(x, indices, values))


def test_sums_are_joined_only_where_x_has_no_buffer():
    x, values = jnp.ones((100, 3)), [V, V, V]
    assert is_joined(lambda v: written(jnp.ones_like(x), COLUMNS, v, ["add"]), values)
    assert (
        "concatenate"
        not in jax.jit(lambda x: written(x, COLUMNS, values, ["add"])).lower(x).as_text()
    )


@pytest.mark.skipif(LOOPING.fence != "barrier", reason="older XLA drops barriers")
@pytest.mark.parametrize("shape", [(100, 16), (100, 13), (100, 24, 50)])
def test_many_cheap_values_are_computed_in_their_places(shape):
    def function(v):
        indices = [s_[:, k] for k in range(shape[1])]
        return written(jnp.zeros(shape), indices, [v * v + k for k in range(shape[1])])

    value = np.ones((100, *shape[2:]), np.float32)
    assert is_joined(function, value)
    assert temporary_bytes(function, value) <= value.nbytes
    assert_same(jax.jit(function)(value), np.stack([value + k for k in range(shape[1])], 1))


def test_the_rows_of_an_unrolled_loop_are_not_held_until_its_end():
    def function(row, weights):
        rows = jnp.zeros((20, 100))
        for k in range(20):
            row = jnp.tanh(row @ weights)
            rows = jx.setitem(rows, k, row)
        return rows

    fences = 20 * 64 * FUSES_OVERLAPS  # each cond has a small buffer of its own
    assert temporary_bytes(function, V, jnp.eye(100)) <= 4 * V.nbytes + fences


def test_a_small_array_that_is_read_between_writes_is_written_in_place():
    def function(x):
        for k in range(3):
            x = jx.setitem(x, s_[:, k], jx.getitem(x, s_[:, k - 1]) + 1)
        return x

    assert "concatenate" not in jax.jit(function).lower(jnp.zeros((100, 3))).as_text()


def powers(fill, v):
    table = jx.setitem(jnp.full((5, 100), fill, np.float32), 0, v)
    for k in range(1, 4):
        table = jx.setitem(table, k, v * jx.getitem(table, k - 1))
    return table


@pytest.mark.parametrize("inside", [lambda f: f, jax.jit, jax.checkpoint])
def test_a_window_that_is_still_constant_has_no_cotangent_to_clear(inside):
    v = V / 64
    gradient = jax.jit(jax.grad(lambda v: inside(lambda v: powers(7, v))(v).sum()))
    assert_same(gradient(v), 1 + 2 * v + 3 * v**2 + 4 * v**3)
    second = jax.jit(jax.grad(lambda v: gradient(v).sum()))
    assert_same(second(v), 2 + 6 * v + 12 * v**2)
    pulled = jax.jit(lambda v, ct: jax.vjp(inside(lambda v: powers(7, v)), v)[1](ct))
    text = pulled.lower(v, jnp.ones((5, 100))).as_text()
    assert text.count("dynamic_update_slice") + text.count('scatter"') <= 3  # the forward pass's


def test_a_fill_that_looks_constant_may_have_a_tangent():
    def closing_over(fill):
        return jax.jit(lambda v: powers(fill, v))(V).sum()

    for loss in (lambda fill: powers(fill, V).sum(), closing_over):
        assert jax.jit(lambda loss=loss: jax.grad(loss)(7.0))() == 100
        assert jax.jit(lambda loss=loss: jax.jvp(loss, (7.0,), (1.0,))[1])() == 100


def test_earlier_results_stay_as_they_were():
    def function(v):
        writes = zip(COLUMNS, (v, 2 * v, 3 * v), strict=True)
        steps = list(itertools.accumulate(writes, lambda x, w: jx.setitem(x, *w), initial=x + 1))
        return [*steps, jx.setitem(steps[2], COLUMNS[2], -v)]

    x, values = jnp.zeros((100, 3)), [V, 2 * V, 3 * V]
    expected = [assigned(x + 1, COLUMNS[:n], values[:n]) for n in range(4)]
    expected.append(assigned(expected[2], COLUMNS[2:], [-V]))
    jax.tree.map(assert_same, jax.jit(function)(V), expected)


def test_a_numpy_value_may_change_after_its_write():
    def function():
        x, value = jnp.zeros((100, 3)), V.copy()
        for index in COLUMNS:
            x = jx.setitem(x, index, value)
            value *= 2
        return x

    assert_same(jax.jit(function)(), np.stack([V, 2 * V, 4 * V], 1))


def test_a_tensor_joins_its_writes():
    def function(v):
        tensor = jx.Tensor(jnp.zeros((100, 3)))
        tensor[:, 0], tensor[:, 1], tensor.T[2] = v, 2 * v, 3
        return tensor.array

    assert is_joined(function, V)
    assert_same(jax.jit(function)(V), np.stack([V, 2 * V, 0 * V + 3], 1))


def test_the_check_of_an_earlier_write_is_kept():
    @jax.jit
    def function(i):
        return written(jnp.zeros((1, 2)), [(i, 0), (0, 1)], [1, 2])

    assert_same(function(0), np.float32([[1, 2]]))
    with raises_when_run():
        function(1).block_until_ready()


def test_writes_are_not_joined_across_a_loop_or_a_gradient_rule():
    def function(v):
        x = written(jnp.zeros((100, 3)), COLUMNS[:2], [v, v])
        last = lax.scan(lambda _, w: (None, jx.setitem(x, COLUMNS[2], w)), None, v[None])[1][0]
        return (last + jx.setitem(lax.stop_gradient(x), COLUMNS[2], 10 * v)).sum()

    assert_same(jax.jit(jax.grad(function))(V), np.full(100, 13, np.float32))


@pytest.mark.parametrize("rows", ["b", "100"])
def test_such_writes_can_be_exported(rows):
    def function(v):
        return written(jnp.zeros((v.shape[0], 3)), COLUMNS, [v, 2 * v, 3])

    abstract = jax.ShapeDtypeStruct(jax.export.symbolic_shape(rows), V.dtype)
    exported = jax.export.export(jax.jit(function))(abstract)
    assert_same(exported.call(V), np.stack([V, 2 * V, 0 * V + 3], 1))
    assert_same(jax.grad(lambda v: exported.call(v).sum())(V), 0 * V + 3)


def test_plan_shows_the_join():
    plans = []

    def function(v):
        x = written(jnp.zeros((100, 3)), COLUMNS[:2], [v, v])
        plans.append(jx.plan(x, COLUMNS[2], "set", value=v))

    jax.eval_shape(function, V)
    assert op_names(plans[0])[-1] == "Concatenate"
    assert "<" in plans[0]._repr_html_()


@pytest.mark.parametrize("transform", [jax.jit, jax.vmap, jax.jacfwd, jax.jacrev])
def test_no_tracer_outlives_its_trace(transform):
    function = transform(lambda v: written(jnp.zeros(3), range(3), [v.sum(), 1, 2]))
    remembered = functools.partial(set, PATCHWORKS.by_id)
    before = remembered()
    jax.jit(function)(V)
    gc.collect()
    assert remembered() <= before
    with jax.checking_leaks():
        jax.jit(function)(V[:3])


def test_failed_traces_are_forgotten_in_the_end():
    for _ in range(MOST_NOTES + 5):
        with pytest.raises(IndexError):
            jax.eval_shape(lambda v: written(jnp.zeros(3), [0, 3], [v, v]), 1.0)
    assert len(PATCHWORKS.by_id) <= MOST_NOTES
