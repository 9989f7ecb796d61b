"""Derivatives agree with finite differences of the NumPy oracle."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jindex as jx
from tests import oracle
from tests.strategies import STRATEGIES
from tests.support import (
    assert_same,
    equations,
    forced,
    op_names,
    primitives,
    randomised,
    run,
    select,
    split,
)
from tests.test_against_numpy import MODES, UPDATES, random_chain
from tests.test_traced_selections import traced_case


def assert_derivatives(function, reference, arrays, rng):
    """Forward, reverse and second order, along random directions. Needs x64."""
    direction = [rng.normal(size=np.shape(a)) for a in arrays]
    weights = rng.normal(size=np.shape(reference(*arrays)))

    def along(t):
        moved = (a + t * d for a, d in zip(arrays, direction, strict=True))
        return np.sum(weights * np.sin(reference(*moved)))

    def loss(*arrays):
        return jnp.sum(weights * jnp.sin(function(*arrays)))

    def slope(*arrays):
        gradients = jax.grad(loss, range(len(arrays)))(*arrays)
        return sum(jnp.sum(g * d) for g, d in zip(gradients, direction, strict=True))

    @jax.jit
    def derivatives(*arrays):
        forward = jax.jvp(loss, arrays, tuple(direction))[1]
        reverse, curvature = jax.value_and_grad(slope, range(len(arrays)))(*arrays)
        return (
            forward,
            reverse,
            sum(jnp.sum(c * d) for c, d in zip(curvature, direction, strict=True)),
        )

    h = 1e-5
    first, second = (along(h) - along(-h)) / (2 * h), (along(h) - 2 * along(0) + along(-h)) / h**2
    np.testing.assert_allclose(derivatives(*arrays), [first, first, second], rtol=2e-3, atol=2e-3)


def compare(rng, op, mode, chain, ids, shape, moves_x=True, is_constant=False, **traced):
    x = np.asarray(rng.uniform(0.7, 1.3, shape))
    value = np.asarray(
        rng.uniform(0.7, 1.3, () if op in ("get", "apply") else rng.value_shape(ids.shape))
    )
    if op == "multiply":
        value = np.asarray(value * (rng.random(value.shape) < 0.7))
    leaves, rebuild = split(chain, **traced)

    def function(leaves, x, value):
        selected = select(x, chain if is_constant else rebuild(leaves))
        if op in ("get", "sum"):
            return getattr(selected, op)(mode=mode, fill_value=jnp.sum(value))
        return getattr(selected, op)(
            (lambda v: jnp.cos(v * value)) if op == "apply" else value, mode=mode
        )

    def reference(x, value):
        if op in ("get", "sum"):
            read = oracle.read(np.asarray(x), ids, value.sum())
            return read.sum() if op == "sum" else read
        return oracle.update(
            np.asarray(x), ids, op, (lambda v: np.cos(v * value)) if op == "apply" else value
        )

    function = jax.jit(function) if traced or rng.chance(0.6) else function
    fixed, moving = ((), (x, value)) if moves_x else ((x,), (value,))
    functions = functools.partial(function, leaves, *fixed), functools.partial(reference, *fixed)
    assert_derivatives(*functions, moving, rng)


def compare_random(rng, op, moves_x=True):
    shape, mode, ids = rng.shape(empty=0.01)[:4], rng.pick(*MODES), None
    while ids is None:
        chain, ids = random_chain(rng, shape, mode, True, rng.pick(1, 1, 1, 2))
    with jax.enable_x64(True):
        compare(rng, op, mode, chain, ids, shape, moves_x)


@randomised
def test_sums_that_are_larger_than_x(rng):
    shape, mode, ids = [rng.int(2, 3) for _ in range(rng.int(2, 4))], rng.pick(*MODES), None
    while ids is None or ids.size <= np.prod(shape):
        chain, ids = random_chain(rng, shape, mode, True)
    op, x = rng.pick("add", "subtract"), rng.array(shape, np.float32)
    value = rng.array(rng.value_shape(ids.shape), x.dtype)
    with forced(STRATEGIES["transposed"]):
        summed = run("jit", lambda c, x: getattr(select(x, c), op)(value, mode=mode), chain, x)
        assert_same(summed, oracle.update(x, ids, op, value))
        with jax.enable_x64(True):
            compare(rng, rng.pick("get", op), mode, chain, ids, shape)


@randomised
def test_derivatives_in_the_value_alone(rng):
    compare_random(rng, rng.pick("set", "set", "add", "subtract"), moves_x=False)


@pytest.mark.parametrize("op", ["get", *UPDATES])
@randomised
def test_derivatives(op, rng):
    compare_random(rng, op)


@pytest.mark.parametrize("strategy", list(STRATEGIES)[1:])
@randomised
def test_derivatives_of_every_strategy(strategy, rng):
    with forced(STRATEGIES[strategy]):
        compare_random(rng, rng.pick("get", "set", "set", "add", "multiply"))


@pytest.mark.parametrize("op", ["multiply", "divide", "power", "apply"])
@randomised
def test_derivatives_of_walks(op, rng):
    with forced(STRATEGIES["walked"]):
        compare_random(rng, op)


@randomised
def test_derivatives_of_reads_without_duplicates(rng):
    shape, mode = (4, 5, 3), rng.pick("raise", "fill", "clip", "wrap")
    stray = 2 * (mode != "raise")
    a, b, c = (rng.permutation(n + stray)[: rng.int(2, n)] for n in shape)
    whole = slice(None)
    index = rng.pick(
        (a,),
        (whole, b, None),
        (..., c),
        (whole, b[:, None], c),
        (a[:2], b[:2]),
        (a[:2], whole, c[:2]),
        (slice(None, None, -1), b),
        (a, jx.window(1, 5 if stray else 4)),
    )
    ids = oracle.places(shape, [index], mode)
    with jax.enable_x64(True), forced(STRATEGIES["inverted"]):
        compare(rng, "get", mode, [index], ids, shape)


@pytest.mark.parametrize("strategy", ["cpu", "plain", "inverted"])
@randomised
def test_derivatives_of_traced_selections(strategy, rng):
    x, chain, ids = traced_case(rng)
    op = rng.pick("sum", "set", *UPDATES)
    with jax.enable_x64(True), forced(STRATEGIES[strategy]):
        compare(rng, op, None, chain, ids, x.shape, masks=True, bounds=True)


def test_only_the_last_write_gets_gradient():
    def loss(value, index):
        return jx.setitem(jnp.zeros(3), index, value).sum()

    index = np.array([0, 2, 0, -1, 1])
    for gradient in (jax.grad(loss), jax.jit(jax.grad(loss)), jax.grad(jax.jit(loss))):
        assert gradient(jnp.ones(5), index).tolist() == [0, 0, 1, 1, 1]


@pytest.mark.parametrize("index", [lambda x: x > 0, lambda x: jnp.where(x > 0, jnp.arange(4), 9)])
@pytest.mark.parametrize("values", [[4.0, 0.0, -1.0, 9.0], [-4.0, 0.0, -1.0, -9.0]])
@pytest.mark.parametrize(
    "update",
    [
        lambda at, w: at.apply(jnp.sqrt, mode="drop"),
        lambda at, w: at.apply(lambda v: w * jnp.log(v), mode="drop"),
        lambda at, w: at.power(w / 4, mode="drop"),
        lambda at, w: at.mean(mode="drop", fill_value=0),
    ],
)
def test_unselected_elements_send_back_no_nan(index, values, update):
    def loss(x, w):
        return update(jx.at(x)[index(x)], w).sum()

    x = jnp.array(values)
    assert all(np.isfinite(g).all() for g in jax.jit(jax.grad(loss, (0, 1)))(x, 2.0))


@pytest.mark.parametrize("strategy", ["plain", "dense"])
@pytest.mark.parametrize("op", ["multiply", "divide", "power", "min"])
def test_padded_rows_of_a_value_send_back_no_nan(op, strategy):
    def loss(x, value):
        return getattr(jx.at(x)[x > 1], op)(value, size=3).sum()

    with forced(STRATEGIES[strategy]):
        gradients = jax.jit(jax.grad(loss, (0, 1)))(
            jnp.array([0.0, 3, -1]), jnp.array([2, 0, np.nan])
        )
    assert all(np.isfinite(g).all() for g in gradients)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize("rows", [2, 10_000])
def test_half_precision_sums_accumulate_in_f32(dtype, rows):
    x, index = jnp.zeros((rows, 2), dtype), np.zeros(4096, np.int32)

    def gradient(x, index):
        return jax.grad(lambda x: jx.getitem(x, index).astype(np.float32).sum())(x)

    for function in (gradient, lambda x, index: jx.at(x)[index].add(1)):
        for result in (function(x, index), jax.jit(function)(x, index)):
            assert result.dtype == dtype
            assert result[:2].tolist() == [[4096, 4096], [0, 0]]
    through_broadcast = jax.grad(lambda v: jx.setitem(jnp.zeros(4096, dtype), ..., v)[:].sum())
    assert through_broadcast(dtype(1)) == 4096


@pytest.mark.parametrize("strategy", ["cpu", "looped", "inverted"])
@randomised
def test_half_precision_derivatives_equal_those_in_f32(strategy, rng):
    shape, mode, ids = rng.shape(empty=0.01)[:4], rng.pick(*MODES), None
    while ids is None:
        chain, ids = random_chain(rng, shape, mode, True)
    leaves, rebuild = split(chain)
    arrays = rng.array(shape, np.float32), rng.array(rng.value_shape(ids.shape), np.float32)

    def function(leaves, x, value):
        selected = select(x, rebuild(leaves))
        return selected.get(mode=mode, fill_value=0), selected.add(value, mode=mode)

    @jax.jit
    def derivatives(leaves, *arrays):
        results, pullback = jax.vjp(lambda *a: function(leaves, *a), *arrays)
        forward = jax.jvp(lambda *a: function(leaves, *a), arrays, arrays)[1]
        return results, forward, pullback(jax.tree.map(jnp.ones_like, results))

    with forced(STRATEGIES[strategy]):
        halves = derivatives(leaves, *(a.astype(np.float16) for a in arrays))
        wide = derivatives(leaves, *arrays)
    jax.tree.map(lambda a, b: assert_same(a, b.astype(np.float16)), halves, wide)


def test_a_half_precision_read_of_traced_length():
    def loss(x, rows, length):
        return jx.at(x)[rows, :length].get(size=4).astype(np.float32).sum()

    gradient = jax.jit(jax.grad(loss))(jnp.zeros((4000, 8), jnp.bfloat16), np.full(300, 1), 3)
    assert gradient[:2].tolist() == [[0] * 8, [300] * 3 + [0] * 5]


def write(x, value, i):
    return (jx.setitem(x, np.s_[i, 1:], value) ** 2).sum()


@pytest.mark.parametrize(
    "transform",
    [
        jax.grad,
        lambda f: jax.grad(jax.jit(f)),
        lambda f: jax.grad(jax.jit(f), 1),
        lambda f: jax.jacfwd(jax.jit(f)),
        lambda f: jax.hessian(jax.jit(f)),
        lambda f: jax.grad(lambda *a: jax.grad(jax.jit(f))(*a).sum()),
    ],
)
def test_autodiff_switches_from_the_view_copy_to_the_functional_plan(transform):
    def has_view_copy(function):
        jaxpr = jax.make_jaxpr(function)(jnp.ones((3, 4)), jnp.ones(3), 1)
        return any("view_copy" in str(e) for e in equations(jaxpr))

    assert has_view_copy(write)
    assert not has_view_copy(transform(write))


def test_plans_follow_the_view_rule():
    x, i = jax.ShapeDtypeStruct((512, 64), np.float32), jax.ShapeDtypeStruct((), np.int32)
    view, functional = (jx.plan(x, i, "set", requires_grad=flag) for flag in (False, True))
    assert view.is_view and op_names(view)[-1] == "ViewCopy"
    assert not functional.is_view and op_names(functional)[-1] == "Overwrite"

    def function(x, i):
        return jx.setitem(x, i, 1.0).sum()

    assert "scatter-add" not in primitives(function, x, i)
    assert "scatter-add" in primitives(
        lambda x, i: jax.jvp(lambda x: jax.jit(function)(x, i), (x,), (x,)), x, i
    )


@pytest.mark.parametrize("rows", [jx.at, jx.TensorList.from_array])
def test_the_gradient_of_a_loop_does_not_copy_the_buffer_at_each_step(rows):
    def loss(x, scale):
        def step(carry, i):
            if isinstance(carry, jx.TensorList):
                return carry.set(i, jnp.tanh(scale * carry[i - 1])), None
            return jx.setitem(carry, i, jnp.tanh(scale * jx.getitem(carry, i - 1))), None

        final, _ = jax.lax.scan(step, x if rows is jx.at else rows(x), jnp.arange(1, 200))
        return (jax.tree.leaves(final)[0] ** 2).sum()

    compiled = jax.jit(jax.grad(loss, (0, 1))).lower(jnp.ones((200, 100)), 0.5).compile()
    outside_entry = compiled.as_text().split("ENTRY")[0].splitlines()
    assert any("f32[200,100]" in line for line in outside_entry)
    assert not [line for line in outside_entry if "= f32[200,100]{1,0} copy(" in line]
