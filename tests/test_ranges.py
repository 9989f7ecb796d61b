"""Indices whose range is proved from the trace need no check. All others keep theirs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jindex as jx
from jindex._parse.intervals import proved_range
from tests.support import primitives, raises_when_run, randomised

X = np.arange(10, 18, dtype=np.int32)
SEEDS = np.array([-(2**31), -9, -1, 0, 3, 7, 8, 2**31 - 1], np.int32)
TABLE = jnp.array([7, 0, 3])


def key(i):
    return jax.random.key(i[0])


PROVABLE = [
    lambda i: i % 8,
    lambda i: (i[0] + jnp.arange(5)) % 8,
    lambda i: lax.rem(i, 8),
    lambda i: i & 7,
    lambda i: jnp.clip(i, 0, 7),
    lambda i: jnp.minimum(jnp.maximum(i, -8), 7),
    lambda i: 2 * (i % 4) + (i > 0).astype(np.int32),
    lambda i: (i % 64) // 8,
    lambda i: jnp.arange(4) + np.array([0, 4, 2, 1], np.int32),
    lambda i: jnp.where(i > 0, i % 3, 7),
    lambda i: jnp.argmax(i),
    lambda i: jnp.argsort(i)[::-1][:3],
    lambda i: lax.top_k(i, 3)[1],
    lambda i: jx.getitem(TABLE, i, mode="clip"),
    lambda i: jax.random.randint(key(i), (3,), 0, 8),
    lambda i: jax.random.permutation(key(i), 8),
    lambda i: jax.random.categorical(key(i), jnp.zeros(8)),
]


def in_scan(function):
    return lambda i: lax.scan(lambda _, i: (None, function(i)), None, i[None])[1][0]


def in_vmap(function):
    return lambda i: jax.vmap(function)(jnp.stack([i + 1, i]))[1]


def in_grad(function):
    return lambda i: jax.grad(lambda w: (w, function(i)), has_aux=True)(1.0)[1]


@pytest.mark.parametrize("context", [jax.jit, in_scan, in_vmap, in_grad])
@pytest.mark.parametrize("index", PROVABLE)
def test_a_proved_index_has_no_check(index, context):
    function = context(lambda i: jx.getitem(X, index(i)))
    assert "jindex_check" not in primitives(function, SEEDS)
    assert jax.jit(function)(SEEDS).tolist() == X[np.asarray(index(jnp.array(SEEDS)))].tolist()


@jax.jit
def remainder(i, n):
    return i + n


@pytest.mark.parametrize(
    "index",
    [
        lambda i: i % 9,
        lambda i: i % 8 + 1,
        lambda i: i % 8 - 9,
        lambda i: i % -10,
        lambda i: i % (i[5] + 2),
        lambda i: lax.rem(i, i[3]) - 8,
        lambda i: jnp.minimum(i, 7),
        lambda i: jnp.minimum(jnp.abs(i), 7),
        lambda i: jnp.minimum(jnp.maximum(i, 0) + 1, 7),
        lambda i: jnp.minimum((i % 200).astype(np.int8), 7),
        lambda i: jnp.minimum(i.astype(np.int8) % jnp.asarray(128), 7),
        lambda i: lax.reduce_max(i[:0] % 8, (0,)),
        lambda i: jnp.argmax(i) + 1,
        lambda i: lax.top_k(i, 3)[0],
        lambda i: lax.sort((jnp.arange(8), i))[1],
        lambda i: jnp.take(TABLE, i),
        lambda i: jnp.where(i > 0, i % 3, 8),
        lambda i: jax.random.randint(key(i), (3,), 8, 8),
        lambda i: remainder(i, 8),
    ],
)
def test_when_in_doubt_it_checks(index):
    with raises_when_run("out of range"):
        jax.jit(lambda i: jx.getitem(X, index(i)))(SEEDS).block_until_ready()


def test_a_negative_index_is_proved_only_if_it_counts_from_the_end():
    def read(i):
        return jx.getitem(X, lax.rem(i, 8), wrap_negative_indices=False, mode="fill", fill_value=0)

    assert jax.jit(read)(SEEDS).tolist() == [10, 0, 0, 10, 13, 17, 10, 17]


@pytest.mark.parametrize(
    ("size", "step", "shift", "is_proved"),
    [(2, 1, 0, True), (3, 1, 0, False), (2, -1, 1, True), (2, -1, 0, False), (2, 1, -1, False)],
)
def test_the_whole_of_a_window_must_be_proved(size, step, shift, is_proved):
    def read(i):
        return jx.getitem(X, jx.window(i % 4 * 2 + shift, size, step))

    assert ("jindex_check" not in primitives(read, SEEDS)) == is_proved


def expression(rng, depth):
    n = rng.pick(rng.int(-4, 9), rng.int(1, 9), rng.int(1, 127))
    if depth == 0:
        return rng.pick("i", "j", f"jnp.full_like(i, {n})", f"(i % {n})", f"(j & {n})")
    a, b = expression(rng, depth - 1), expression(rng, rng.int(0, depth - 1))
    return rng.pick(
        *(f"({a} {sign} {b})" for sign in ("+", "-", "*", "%", "//", "&")),
        *(f"lax.{name}({a}, {b})" for name in ("min", "max", "div", "rem")),
        f"lax.clamp({b}, {a}, {expression(rng, 0)})",
        f"jnp.where(i > j, {a}, {b})",
        f"{a}.astype(np.uint8).astype(np.int8)",
    )


@randomised
def test_a_proved_range_holds_every_value(rng):
    texts = [expression(rng, rng.int(1, 3)) for _ in range(12)]
    ranges = []

    @jax.jit
    def evaluated(i, j):
        values = [eval(text, globals(), {"i": i, "j": j}) for text in texts]
        ranges.extend(map(proved_range, values))
        return values

    results = evaluated(*np.mgrid[-128:128, -128:128].astype(np.int8))
    for text, (low, high), values in zip(texts, ranges, map(np.asarray, results), strict=True):
        assert low <= values.min() and values.max() <= high, text
