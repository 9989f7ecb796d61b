import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.lib import stride_tricks

import jindex as jx
from tests.support import assert_same, primitives, raises_when_run, randomised


def assert_reads(function, x, ids):
    """The value, and a gradient that adds up where `ids` repeats."""
    weights = np.arange(ids.size, dtype=np.float32).reshape(ids.shape)
    result, pullback = jax.vjp(function, x)
    assert_same(result, x.ravel()[ids])
    expected = np.bincount(ids.ravel(), weights.ravel(), x.size).reshape(x.shape)
    assert_same(pullback(weights)[0], expected.astype(np.float32))


@randomised
def test_as_strided(rng):
    x = rng.random(rng.pick((48,), (6, 8), (7, 7), (2, 4, 6)), np.float32)
    shape = tuple(rng.int(1, 4) for _ in range(rng.int(0, 3)))
    strides = tuple(rng.pick(0, 1, 1, 2, 4, 6, 8, -1, -8) for _ in shape)
    offset = rng.int(0, 30)
    ids = np.asarray(
        offset + sum(s * grid for s, grid in zip(strides, np.indices(shape), strict=True))
    )
    if ids.min() < 0 or ids.max() >= x.size:
        with pytest.raises(ValueError, match="elements, not bytes"):
            jx.as_strided(x, shape, strides, offset)
        return
    traced = jax.jit(lambda x, offset: jx.as_strided(x, shape, strides, offset))
    for function in (
        lambda x: jx.as_strided(x, shape, strides, offset),
        lambda x: traced(x, offset),
    ):
        assert_reads(function, x, ids)


@randomised
def test_sliding_window_view(rng):
    x = rng.random([rng.int(5, 9) for _ in range(rng.int(1, 3))], np.float32)
    axes = rng.permutation(x.ndim)[: rng.int(1, x.ndim)].tolist()
    windows, steps = ([rng.int(1, 4) for _ in axes] for _ in range(2))
    ids = stride_tricks.sliding_window_view(np.arange(x.size).reshape(x.shape), windows, axes)
    ids = ids[
        tuple(slice(None, None, dict(zip(axes, steps, strict=True)).get(a)) for a in range(x.ndim))
    ]
    assert_reads(
        rng.pick(lambda f: f, jax.jit)(
            lambda x: jx.sliding_window_view(x, windows, axes, step=steps)
        ),
        x,
        ids,
    )


@pytest.mark.parametrize(
    "layout",
    [
        ((3, 3), (3, 1), 1),
        ((4, 2), (1, 10), 3),
        ((3, 2), (-7, 2), 20),
        ((5,), (6,), 0),
        ((2, 3), (0, 2), 0),
    ],
)
def test_layouts_that_do_not_overlap_need_no_gather(layout):
    assert "gather" not in primitives(lambda x: jx.as_strided(x, *layout), jnp.zeros((5, 5)))


def test_refusals():
    x = jnp.arange(6)
    with pytest.raises(ValueError, match="one stride for each axis"):
        jx.as_strided(x, (2, 2), (1,))
    with raises_when_run("out of range"):
        jax.jit(lambda offset: jx.as_strided(x, (2,), (2,), offset))(4).block_until_ready()
    with pytest.raises(ValueError, match="pad x"):
        jx.sliding_window_view(x, 7)
    with pytest.raises(ValueError, match="pass axis"):
        jx.sliding_window_view(x.reshape(2, 3), 2)
    with pytest.raises(np.exceptions.AxisError):
        jx.sliding_window_view(x, 2, axis=-2)
