"""Slice lengths that are proved from the trace, and those that must not be."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jindex as jx
from tests.support import raises_when_run, randomised

X = np.arange(40)
STARTS = jnp.array([3, 5, 8])
FOUR = jnp.int32(4)

PROVABLE = [
    lambda i, j: np.s_[i : i + 4],
    lambda i, j: np.s_[i - 2 : 2 + i],
    lambda i, j: np.s_[i * 4 : (i + 1) * 4],
    lambda i, j: np.s_[4 * (i + j) : 4 * i + j * 4 + 8 : 2],
    lambda i, j: np.s_[-i - 4 : -i],
    lambda i, j: np.s_[i + 4 : i : -1],
    lambda i, j: np.s_[i * j : i * j + np.int64(4)],
    lambda i, j: np.s_[i // 2 : i // 2 + 4],
    lambda i, j: np.s_[i % 3 : i % 3 + FOUR],
    lambda i, j: np.s_[STARTS[j] : STARTS[j] + 4],
    lambda i, j: np.s_[i.astype(np.uint8) : i.astype(np.uint8) + 4],
]


def in_scan(function):
    return lambda i, j: jax.lax.scan(lambda _, i: (None, function(i, j)), None, i[None])[1][0]


def in_vmaps(function):
    inner = jax.vmap(function, (None, 0))
    return lambda i, j: jax.vmap(inner, (0, None))(jnp.stack([i, i]), jnp.stack([j] * 3))[1, 2]


def in_grad(function):
    return lambda i, j: jax.grad(lambda w: (w, function(i, j)), has_aux=True)(1.0)[1]


@pytest.mark.parametrize("context", [lambda function: function, in_scan, in_vmaps, in_grad])
@pytest.mark.parametrize("bounds", PROVABLE)
def test_provable_lengths(bounds, context):
    with jax.numpy_dtype_promotion("standard"):
        result = jax.jit(context(lambda i, j: jx.getitem(X, bounds(i, j))))(
            np.int32(3), np.int32(2)
        )
    assert result.tolist() == X[bounds(np.int32(3), np.int32(2))].tolist()


@pytest.mark.parametrize(
    "bounds",
    [
        lambda i, j: np.s_[i : j + 4],
        lambda i, j: np.s_[i : 2 * i + 4],
        lambda i, j: np.s_[i : i - 2],
        lambda i, j: np.s_[i // 2 : i // 3 + 4],
        lambda i, j: np.s_[i : jnp.minimum(i + 4, 9)],
        lambda i, j: np.s_[i.astype(np.int8).astype(int) : (i.astype(np.int8) + 4).astype(int)],
        lambda i, j: np.s_[
            (i.astype(float) * 0.5).astype(int) : (i.astype(float) * 0.7).astype(int) + 4
        ],
        lambda i, j: np.s_[i.astype(np.int8) : i.astype(np.int8) + 4],
    ],
)
def test_when_in_doubt_it_asks_for_size(bounds):
    with pytest.raises(TypeError, match="size=K"):
        jax.jit(lambda i, j: jx.getitem(np.arange(1000), bounds(i, j)))(3, 3)


def test_one_array_under_two_vmaps_is_two_values():
    def crossed(starts):
        return jax.vmap(lambda i: jax.vmap(lambda j: jx.at(X)[i : j + 4].get())(starts))(starts)

    with pytest.raises(TypeError, match="size=K"):
        jax.jit(crossed)(STARTS)


def expression(rng, depth):
    if depth == 0:
        return rng.pick("i", "i", "j", "(0 * i + 2)")
    a, b, n = expression(rng, depth - 1), expression(rng, rng.int(0, depth - 1)), rng.int(1, 3)
    return rng.pick(
        f"({a} + {b})", f"({a} - {b})", f"({n} * {a})", f"({a} + {n})", f"({a} // {n})", f"(-{a})"
    )


@randomised
def test_a_proof_never_changes_what_is_written(rng):
    start = expression(rng, 2)
    stop = rng.pick(
        f"{start} + {rng.int(-3, 5)}", expression(rng, 2), f"{start} + {expression(rng, 1)}"
    )
    bounds = eval(f"lambda i, j: slice({start}, {stop}, {rng.pick(1, 1, 2, -1)})")
    i, j = (grid.ravel() for grid in np.mgrid[-14:15, -3:4])
    results = jax.jit(jax.vmap(lambda i, j: jx.setitem(X[:12], bounds(i, j), -1)))(i, j)
    for result, pair in zip(np.asarray(results), zip(i, j, strict=True), strict=True):
        expected = X[:12].copy()
        expected[bounds(*pair)] = -1
        assert result.tolist() == expected.tolist()


def test_a_provable_length_that_runs_off_the_axis():
    x = np.arange(6.0, dtype=np.float32)

    def read(i, **options):
        return jax.jit(lambda i: jx.at(x)[i : i + 3].get(**options))(i).tolist()

    for i in (4, -3, -1):
        with raises_when_run("should hold 3 positions"):
            read(i)
    assert read(4, mode="clip") == read(4, size=3) == [4, 5, 0]
    assert np.isnan(read(4, mode="fill")[2])
    assert read(-3, mode="wrap", fill_value=9) == [9, 9, 9]
    assert jax.jit(lambda i: jx.at(x)[i : i + 3].set(0))(4).tolist() == [0, 1, 2, 3, 0, 0]
    assert jax.jit(lambda i: jx.at(x)[i : i + 3].set([7, 8]))(4).tolist() == [0, 1, 2, 3, 7, 8]
