import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jindex as jx
from tests.support import assert_same, raises_when_run, randomised


@functools.cache
def traced(size, **options):
    return jax.jit(
        lambda *b: (jx.arange_length(*b, **options), jx.arange(*b, size=size, **options))
    )


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_integers_match_range_up_to_the_limits(dtype):
    limits = np.iinfo(dtype)
    ends = sorted({limits.min, limits.min + 1, 0, 3, limits.max - 2, limits.max})
    steps = [
        s for s in (1, 2, limits.max // 2, limits.max, -1, -3, limits.min) if s and s >= limits.min
    ]
    with jax.enable_x64(limits.bits == 64):
        for start, stop, step in itertools.product(ends, ends, steps):
            if (stop - start) * step < 0:
                continue
            bounds, length = tuple(map(dtype, (start, stop, step))), -((start - stop) // step)
            expected = [*range(start, stop, step)[:4], 0, 0, 0, 0][:4]
            traced_length, values = traced(4, mode="clip")(*bounds)
            assert int(traced_length) == jx.arange_length(*bounds) == length
            assert_same(values, np.array(expected, dtype))
            if length <= 4:
                assert_same(jx.arange(*bounds), np.array(expected[:length], dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, jnp.bfloat16])
@randomised
def test_float_lengths_are_the_same_traced_or_not(dtype, rng):
    step = rng.pick(0.1, 0.3, 0.7, 1 / 3, -0.1, -0.6)
    start = rng.int(-9, 9) * step
    stops = [start + n * step for n in range(1, 30)]
    expected = [int(np.ceil((dtype(stop) - dtype(start)) / dtype(step))) for stop in stops]
    assert [jx.arange_length(start, stop, step, dtype=dtype) for stop in stops] == expected
    lengths = jax.jit(jax.vmap(lambda stop: jx.arange_length(start, stop, step, mode="clip")))
    assert lengths(np.array(stops, dtype)).tolist() == expected


def test_float_ranges_are_differentiable_in_start_and_step():
    def total(start, stop, step):
        return (jx.arange(start, stop, step, size=6, fill_value=np.nan)[:4] ** 2).sum()

    values = 0.5 + 0.25 * np.arange(4)
    for function in (lambda f: f, jax.jit):
        gradient = function(jax.grad(total, (0, 1, 2)))(0.5, 1.4, 0.25)
        np.testing.assert_allclose(gradient, [2 * values.sum(), 0, 2 * values @ np.arange(4)])


def test_bounds_as_people_write_them():
    assert_same(jx.arange(3), np.arange(3))
    assert_same(jx.arange(jnp.array([1]), np.array([[4]]), [2]), np.array([1, 3]))
    assert_same(jx.arange(1, 2, 0.5), np.array([1, 1.5]))
    assert_same(jx.arange(3, dtype=float, size=4, fill_value=-1), np.array([0.0, 1, 2, -1]))
    assert_same(jx.arange(np.int8(100), 300, 100), np.array([100, 200]))
    assert_same(jx.arange(256, dtype=np.uint8), np.arange(256, dtype=np.uint8))
    assert_same(jax.jit(lambda i: jx.arange(i, i + 4))(3), np.arange(3, 7))
    assert_same(jax.jit(lambda i: jx.arange(i, 0, -2, size=2))(np.uint8(3)), np.uint8([3, 1]))
    assert jax.jit(jx.arange_length)(5).dtype == np.int32


@pytest.mark.parametrize(
    ("bounds", "options", "error", "message"),
    [
        ((0, 5, 0), {}, ValueError, "zero"),
        ((0, 5, -1), {}, ValueError, "point towards stop"),
        ((1.0, 0.0, 0.5), {}, ValueError, "point towards stop"),
        ((0.0, np.inf, 1.0), {}, ValueError, "finite"),
        ((0, 9, 1), {}, ValueError, "9 elements, but size=8"),
        ((250, 258, 1), {"dtype": np.uint8}, OverflowError, "wider dtype"),
    ],
)
def test_refusals_at_once_and_at_run_time(bounds, options, error, message):
    with pytest.raises(error, match=message):
        jx.arange(*bounds, size=8, **options)
    with raises_when_run(message):
        jax.block_until_ready(traced(8, **options)(*bounds))


def test_refusals_while_tracing():
    with pytest.raises(TypeError, match="size=K"):
        jax.jit(jx.arange)(3)
    with pytest.raises(ValueError, match="one element"):
        jx.arange(np.array([1, 2]))
    with pytest.raises(TypeError, match="float dtype"):
        jx.arange(0.5, dtype=int)
    with raises_when_run("point towards stop"):
        jax.jit(lambda i: jx.arange(i, i + 4))(2**31 - 2).block_until_ready()
