"""Costly work is kept out of the branch that a window makes in a fused loop."""

import functools
import operator
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy import s_

import jindex as jx
from jindex._plan.costs import CPU
from tests.costs.inputs import FENCE, needs_barriers, numbered
from tests.support import primitives, temporary_bytes

X = numbered((60, 200)) / 8
RANDOM = np.random.default_rng(0).uniform(-1, 1, X.shape).astype(np.float32)


def close(actual, expected):
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5 * abs(b).max()), actual, expected
    )


def is_gradient_fenced(loss, x=X):
    names = primitives(jax.grad(lambda x: loss(x).sum().astype(float)), x)
    assert not any(name.startswith("jindex") for name in names)
    return FENCE in names


@needs_barriers
def test_a_jitted_function_has_its_costly_call_stored_once():
    def loss(x):
        return (jax.nn.silu(jx.getitem(x, s_[:, :100])) ** 2).sum()

    assert temporary_bytes(jax.grad(loss), RANDOM) <= X.nbytes // 2
    close(
        jax.jit(jax.grad(loss))(RANDOM),
        jax.grad(lambda x: (jax.nn.silu(x[:, :100]) ** 2).sum())(RANDOM),
    )


@needs_barriers
@pytest.mark.parametrize(
    ("before", "after", "is_fenced"),
    [
        (jnp.asarray, jnp.tanh, True),
        (jnp.tanh, jnp.square, True),
        (jnp.asarray, jax.nn.softplus, True),  # a jitted function
        (jnp.asarray, lambda y: jnp.sqrt(y + 1), True),
        (jnp.square, jnp.square, False),
        (jnp.asarray, lambda y: jnp.tanh(y @ y.T), False),  # the product stores its result
        (jnp.asarray, lambda y: jnp.tanh(y.sum(0)), False),  # and so does a broadcast
    ],
)
def test_a_cotangent_is_fenced_only_if_it_is_costly(before, after, is_fenced):
    assert is_gradient_fenced(lambda x: after(jx.getitem(before(x), s_[:, :90]))) == is_fenced


@needs_barriers
def test_any_half_precision_arithmetic_is_costly():
    assert is_gradient_fenced(lambda x: jx.getitem(x, s_[:, :90]) ** 2, X.astype(jnp.bfloat16))


@needs_barriers
@pytest.mark.parametrize(
    ("shape", "index", "is_fenced"),
    [
        ((12_000,), s_[1:], True),
        ((60, 201), s_[:, 1::2], True),
        ((60, 70, 3), s_[:, 5:-5], True),
        ((60, 200), s_[5:-5], False),
        ((60, 200), s_[:, 1:], False),
        ((3000, 4), s_[:, :2], False),
        ((6, 200), s_[:, :90], False),
    ],
)
def test_a_cotangent_is_fenced_only_if_the_branch_is_in_the_innermost_loop(shape, index, is_fenced):
    x = numbered(shape)
    assert is_gradient_fenced(lambda x: jnp.tanh(jx.getitem(x, index)), x) == is_fenced


@needs_barriers
@pytest.mark.parametrize("activation", [jnp.square, jax.nn.silu])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_reads_of_a_stencil_share_one_stored_cotangent(activation, axis):
    def loss(get, x, weights):
        windows = (get(x, (s_[:],) * axis + (s_[k : k - 6],)) for k in range(6))
        return activation(sum(w * part for w, part in zip(weights, windows, strict=True))).mean()

    weights = np.linspace(-1, 2, 6, dtype=np.float32)
    ours, theirs = (jax.grad(functools.partial(loss, g)) for g in (jx.getitem, operator.getitem))
    close(jax.jit(ours)(X, weights), theirs(X, weights))
    assert 0 < temporary_bytes(ours, X, weights) <= X.nbytes


def test_dozens_of_thin_reads_get_no_kernel_each():
    assert not is_gradient_fenced(lambda x: sum(jnp.tanh(jx.getitem(x, k)) for k in range(40)))


@pytest.mark.parametrize(
    ("index", "layers"),
    [
        (lambda t: t, 1),
        (lambda t: s_[:, 3 * t], 1),
        (lambda t: s_[t, None, 5:], 1),
        (lambda t: s_[t : t + 3], 3),
    ],
)
def test_an_unrolled_loop_concatenates_the_gradients_of_its_steps(index, layers):
    def loss(get, x):
        state = 0.0
        for t in range(20):
            state = jax.nn.softmax(state + get(x, index(t)))
        return (state**2).sum()

    ours, theirs = (jax.grad(functools.partial(loss, g)) for g in (jx.getitem, operator.getitem))
    close(jax.jit(ours)(X), jax.jit(theirs)(X))
    text = jax.jit(ours).lower(X).as_text()
    assert text.count("stablehlo.concatenate") >= layers >= text.count("stablehlo.pad")


@needs_barriers
def test_work_that_the_value_needs_too_is_not_stored_twice():
    def loss(get, x):
        return (get(x, s_[:, :100]) ** 2 * jnp.exp(get(x, s_[:, 100:]))).sum()

    ours, theirs = (
        temporary_bytes(jax.value_and_grad(functools.partial(loss, get)), X)
        for get in (jx.getitem, operator.getitem)
    )
    assert ours <= theirs


@needs_barriers
def test_a_batch_of_cotangents_is_fenced():
    gradient = jax.vmap(jax.grad(lambda x: jnp.tanh(jx.getitem(x, s_[:, :90])).sum()))
    assert FENCE in primitives(gradient, np.stack([X, X]))


WORK = [
    lambda a, b: a * b,
    lambda a, b: 0.5 * a - b,
    lambda a, b: jnp.tanh(a) + b,
    lambda a, b: a / jnp.sqrt(1 + b**2),
    lambda a, b: jnp.where(a > b, jnp.sin(a), -b),
    lambda a, b: jax.nn.softplus(a) * b.mean(0, keepdims=True),
    lambda a, b: jax.nn.softmax(a)[::-1] + b,
    lambda a, b: jnp.cos(jnp.concatenate([a[:, 9:], b[:, :9]], 1)),
    lambda a, b: jnp.exp(-(a**2)) + jnp.pad(b[1:], ((0, 1), (0, 0))),
]


@pytest.mark.parametrize("seed", range(12))
def test_a_cotangent_that_is_computed_again_is_the_same(seed):
    def loss(get, x):
        rng = random.Random(seed)
        x = rng.choice(WORK)(x, x)
        arrays = [get(x, s_[k : k + 50, 7 * k : 7 * k + 120]) for k in range(rng.randint(1, 5))]
        for _ in range(8):
            arrays.append(rng.choice(WORK)(arrays[-1], rng.choice(arrays)))
        return (arrays[-1] ** 2).sum()

    gradients = (jax.grad(functools.partial(loss, get)) for get in (jx.getitem, operator.getitem))
    close(*(jax.jit(gradient)(RANDOM) for gradient in gradients))


@pytest.mark.parametrize("steps", [120, 1200])
def test_a_cotangent_can_be_a_long_product(steps):
    def negated(x):
        return functools.reduce(lambda y, _: -y, range(steps), jx.getitem(x, s_[:, :90]))

    (gradient,) = jax.jit(lambda x: jax.vjp(negated, x)[1](jnp.exp(x[:, :90])))(X)
    close(gradient, np.exp(X) * (np.arange(200) < 90))


def _in_a_loop(loss):
    return lambda x: lax.scan(lambda x, _: (0.9 * x, loss(x)), x, length=2)[1].sum()


@pytest.mark.parametrize(
    "transform",
    [
        jax.value_and_grad,
        lambda f: jax.grad(jax.jit(f)),
        lambda f: jax.grad(jax.checkpoint(f)),
        lambda f: jax.grad(_in_a_loop(f)),
        lambda f: jax.grad(lambda x: (jax.grad(f)(x) ** 2).sum()),
        lambda f: lambda x: jax.jvp(jax.grad(f), (x,), (x,)),
        lambda f: lambda x: jax.linearize(f, x)[1](x),
        lambda f: lambda x: jax.vmap(jax.grad(f), 2)(jnp.stack([x, -x], 2)),
        lambda f: jax.grad(lambda x: jax.vmap(f, 1)(jnp.stack([x, -x], 1)).sum()),
    ],
)
def test_the_fence_on_a_cotangent_changes_no_derivative(transform):
    def loss(get):
        return lambda x: (jnp.exp(get(x, s_[:, :90])) * get(x, s_[:, -2:-92:-1])).mean()

    close(*(jax.jit(transform(loss(get)))(X) for get in (jx.getitem, operator.getitem)))


@needs_barriers
def test_each_leaf_of_a_pytree_has_its_own_fence():
    def loss(x):
        large, small, counts = jx.getitem((x, x[:2], x.astype(int)), s_[:, :90])
        return jnp.sin(large + counts.astype(float)).sum() + jnp.sin(small).sum()

    expected = np.zeros_like(X)
    expected[:, :90] = np.cos(X[:, :90])
    expected[:2] *= 2
    assert is_gradient_fenced(loss)
    close(jax.jit(jax.grad(loss))(X), expected)


def test_a_program_with_no_gradient_holds_only_the_slice():
    assert primitives(lambda x: jx.getitem(x, s_[:, :90]), X) == ["slice"]


@pytest.mark.parametrize("index", [s_[:, :90], s_[:, 7], s_[:, ::10], s_[:, 150:9:-1]])
@pytest.mark.parametrize("is_costly", [False, True])
def test_a_costly_x_is_computed_before_a_write_to_its_columns(index, is_costly):
    def write(x):
        return jx.setitem(jnp.tanh(x) if is_costly else x * x, index, 5.0)

    expected = np.tanh(X) if is_costly else X * X
    expected[index] = 5
    close(jax.jit(write)(X), expected)
    names = primitives(write, X)
    if is_costly and CPU.fence == "cond":
        assert "dynamic_update_slice" not in names
    else:
        assert (FENCE in names[: names.index("dynamic_update_slice")]) == is_costly


@needs_barriers
@pytest.mark.parametrize("is_computed", [False, True])
@pytest.mark.parametrize(
    ("index", "move"),
    [(lambda i: s_[:, i[0]], "dynamic_update_slice"), (lambda i: (i // 200, i % 200), "scatter")],
    ids=["a traced column", "points, with merged axes"],
)
def test_any_x_is_computed_before_a_write_to(index, move, is_computed):
    def write(x, i):
        return jx.setitem(x + x[:1] if is_computed else x, index(i), 5.0)

    i = np.arange(7, X.size, 5, dtype=np.int32)
    expected = X + X[0] * is_computed
    expected[index(i)] = 5
    close(jax.jit(write)(X, i), expected)
    names = primitives(write, X, i)
    assert (FENCE in names[: names.index(move)]) == is_computed


@needs_barriers
@pytest.mark.parametrize("op", ["set", "add"])
def test_rows_that_were_gathered_are_written_in_place(op):
    def write(x, rows, column):
        return getattr(jx.at(jx.getitem(x, rows))[:, column], op)(1.0)

    rows = np.arange(50, dtype=np.int32)[::-1]
    expected = X[rows]
    expected[:, 3] = 1 + expected[:, 3] * (op == "add")
    close(jax.jit(write)(X, rows, 3), expected)
    assert temporary_bytes(write, X, rows, 3) < expected.nbytes / 4


@pytest.mark.parametrize("op", ["set", "add"])
@pytest.mark.parametrize("reads_x", [False, True])
def test_a_costly_value_is_computed_in_no_pass_over_x(op, reads_x):
    index = s_[3:-3, 9:-9]

    def write(x, value):
        return 2 * getattr(jx.at(x)[index], op)(
            jnp.tanh(jx.getitem(x, index) if reads_x else value)
        )

    expected = X.copy()
    expected[index] = np.tanh(X[index]) + X[index] * (op == "add")
    compiled = jax.jit(write).lower(X, X[index]).compile()
    close(compiled(X, X[index]), 2 * expected)
    if CPU.fence == "barrier":
        (kernel,) = (text for text in compiled.as_text().split("\n}") if " tanh(" in text)
        assert " multiply(" not in kernel
        assert compiled.memory_analysis().temp_size_in_bytes <= X[index].nbytes * reads_x
