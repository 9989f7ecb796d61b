"""The gradient of a stencil, which is made of slices of one padded cotangent."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy import s_

import jindex as jx
from jindex._plan.costs import LOOPING
from tests.support import assert_same, forced, randomised, temporary_bytes

pytestmark = pytest.mark.skipif(LOOPING.fence != "barrier", reason="older XLA drops barriers")

NEIGHBOURS = s_[2:, 1:-1], s_[:-2, 1:-1], s_[1:-1, 2:], s_[1:-1, :-2]
X = (np.arange(70 * 80) % 7).astype(np.float32).reshape(70, 80)
SCALINGS = [
    (1, lambda a: a),
    (-1, lambda a: -a),
    (2, lambda a: 2 * a),
    (-2, lambda a: -(a * 2)),
    (-4, lambda a: -a * 2 * 2),
    (0.5, lambda a: a / 2),
    (0, lambda a: a * jnp.zeros_like(a)),
    (1, lambda a: lax.optimization_barrier(a.ravel()).reshape(a.shape)),
]


@pytest.fixture(autouse=True, scope="module")
def _joining():
    with forced(LOOPING):
        yield


def laplacian(x):
    return sum(jx.getitem(x, window) for window in NEIGHBOURS) - 4 * jx.getitem(x, s_[1:-1, 1:-1])


@randomised
def test_each_window_gets_its_multiple_of_the_cotangent(rng):
    shape = rng.pick((4100,), (70, 60), (3, 40, 40), (18, 16, 15))
    dtype, lanes = rng.pick(np.float32, jnp.bfloat16), rng.pick((), (), (2,))
    window = tuple(n - rng.int(0, n // 8) for n in shape)

    def random_term():
        starts = (rng.int(0, n - length) for n, length in zip(shape, window, strict=True))
        index = tuple(s_[a : a + n] for a, n in zip(starts, window, strict=True))
        return index, *rng.pick(*SCALINGS)

    stencils = [[random_term() for _ in range(rng.int(2, 6))] for _ in range(rng.int(1, 2))]
    cotangents = [rng.integers(-2, 3, lanes + window).astype(dtype) for _ in stencils]
    expected = np.zeros(lanes + shape, np.float32)
    for terms, cotangent in zip(stencils, cotangents, strict=True):
        for index, factor, _ in terms:
            expected[(..., *index)] += factor * cotangent.astype(np.float32)

    def sums(x):
        return [sum(scaled(jx.getitem(x, i)) for i, _, scaled in terms) for terms in stencils]

    def gradient(cotangents):
        return jax.vjp(sums, jnp.ones(shape, dtype))[1](cotangents)[0]

    result = jax.jit(jax.vmap(gradient) if lanes else gradient)(cotangents)
    assert_same(result, expected.astype(dtype))


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize("activation", [jnp.square, jnp.tanh])
def test_the_cotangent_is_padded_once(activation, dtype):
    gradient = jax.grad(lambda x: activation(laplacian(x)).sum())
    assert jax.jit(gradient).lower(X.astype(dtype)).as_text().count("stablehlo.pad") == 1


def test_a_constant_cotangent_is_not_stored():
    assert temporary_bytes(jax.grad(lambda x: laplacian(x).sum()), X) < X.nbytes / 10


@pytest.mark.parametrize("weight", [np.inf, np.nan])
def test_a_weight_that_is_not_finite_reaches_only_its_window(weight):
    def weighted(x):
        return laplacian(x) + weight * jx.getitem(x, s_[:-2, :-2])

    gradient = jax.jit(lambda x: jax.vjp(weighted, x)[1](1 + x[1:-1, 1:-1])[0])(X)
    expected = np.ones(X.shape, bool)
    expected[:-2, :-2] = False
    assert_same(jnp.isfinite(gradient), expected)


def test_second_derivatives():
    def product(get):
        def loss(x):
            return (sum(get(x, window) for window in NEIGHBOURS) ** 3).sum()

        return jax.jit(jax.grad(lambda x: (jax.grad(loss)(x) * X).sum()))(X)

    assert_same(product(jx.getitem), np.asarray(product(lambda x, window: x[window])))


def test_a_loop_that_records_stencils_does_not_copy_its_record():
    def recorded(x, record):
        def step(carry, i):
            x, record = carry
            return (x / 2, jx.setitem(record, i, laplacian(x))), None

        return lax.scan(step, (x, record), jnp.arange(len(record)))[0][1]

    record = np.ones((40, 68, 78), np.float32)
    pullback = lambda x, record: jax.vjp(recorded, x, record)[1](record)  # noqa: E731
    assert temporary_bytes(pullback, X, record) < record.nbytes / 2
