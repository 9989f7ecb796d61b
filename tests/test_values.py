"""Casting, pytrees and unusual dtypes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jindex as jx
from tests.support import assert_same, raises_when_run


@pytest.mark.parametrize(
    ("dtype", "op", "value", "expected"),
    [
        (np.uint8, "add", 1, 4),
        (np.uint8, "add", [1], 4),
        (np.uint8, "add", jnp.asarray(1), 4),
        (np.float16, "add", jnp.full(1, 1.0), 4),
        (np.int8, "add", np.int64(258), 5),
        (np.int8, "min", np.int32(256), 3),
        (np.int8, "max", jnp.int32(-255), 3),
        (np.int32, "set", -2.7, -2),
        (np.int32, "set", np.array([2**32 + 9]), 9),
        (np.uint32, "set", 2**32 - 1, 2**32 - 1),
        (np.float32, "set", 2**40, 2**40),
        (np.float32, "add", np.array([2**40]), 2**40),
        (np.bool_, "set", 0.5, True),
        (np.float16, "divide", jnp.float32(2**17), 3 / 2**17),
        (np.complex64, "multiply", 1j, 3j),
        (np.uint32, "power", 64, 3**64 % 2**32),
    ],
)
@pytest.mark.parametrize("index", [np.s_[:1], [0], np.array([True, False])])
def test_values_are_cast_as_in_numpy(dtype, op, value, expected, index):
    x = jnp.full(2, 3, dtype)
    assert_same(getattr(jx.at(x)[index], op)(value), np.array([expected, 3], dtype))


@pytest.mark.parametrize(
    ("dtype", "op", "value", "error"),
    [
        (np.uint8, "set", 256, OverflowError),
        (np.uint8, "set", [1, -1], OverflowError),
        (np.uint8, "add", -1, OverflowError),
        (np.int32, "set", 2**31, OverflowError),
        (np.int32, "set", [2**70], OverflowError),
        (np.int32, "min", np.array([2**40]), OverflowError),
        (np.int32, "set", float("nan"), ValueError),
        (np.int32, "power", -1, ValueError),
        (np.float32, "set", [[1], [2, 3]], ValueError),
        (np.float32, "set", 1j, TypeError),
        (np.float32, "set", jnp.ones(2, np.complex64), TypeError),
        (np.float32, "set", None, TypeError),
        (np.float32, "set", "1", TypeError),
        (np.int32, "add", 0.5, TypeError),
        (np.int32, "divide", 2, TypeError),
        (np.uint8, "add", jnp.int32(1), TypeError),
        (np.bool_, "add", 1, TypeError),
        (np.bool_, "subtract", True, TypeError),
        (np.int32, "apply", jnp.sqrt, TypeError),
        (np.float32, "apply", lambda v: v[:1], ValueError),
        (np.float32, "apply", lambda v: v * jnp.ones((1, 2)), ValueError),
        (np.float32, "apply", 3, TypeError),
    ],
)
def test_values_that_are_refused(dtype, op, value, error):
    with pytest.raises(error):
        getattr(jx.at(jnp.ones(2, dtype))[:], op)(value)


def test_a_traced_negative_integer_power_raises():
    with raises_when_run("negative integer powers"):
        jax.jit(lambda n: jx.at(jnp.arange(3))[1].power(n))(-1).block_until_ready()


def test_a_weak_tracer_counts_as_a_python_scalar():
    assert_same(jax.jit(lambda v: jx.at(np.uint8([1]))[0].add(v))(1), np.uint8([2]))
    with pytest.raises(TypeError, match="astype"):
        jax.jit(lambda v: jx.at(np.uint8([1]))[0].add(v))(0.5)


@pytest.mark.parametrize("index", [np.s_[:, [0, 0, 2]], [1, 1], np.s_[:, ::2]])
def test_booleans_add_and_multiply_as_or_and_and(index):
    x = np.eye(3, dtype=bool)
    for op, value in (("add", True), ("multiply", False)):
        expected = x.copy()
        expected[index] = value
        assert_same(getattr(jx.at(x)[index], op)(value), expected)


@pytest.mark.parametrize("is_weak", [False, True])
@pytest.mark.parametrize("op", ["get", "set", "add", "apply"])
@pytest.mark.parametrize("index", [0, np.s_[::2], np.s_[:], np.s_[:0], [1, 3, 0], np.arange(4) < 2])
def test_a_result_is_as_weakly_typed_as_x(index, op, is_weak):
    x = jnp.full((4, 4), 1.0, None if is_weak else np.float32)
    values = [jnp.asarray(2.0), jnp.ones(4)]
    for arguments in {"get": [()], "apply": [(jnp.sin,)]}.get(op, [(v,) for v in values]):

        def access(x, arguments=arguments):
            return getattr(jx.at(x)[index], op)(*arguments)

        assert access(x).weak_type == jax.eval_shape(access, x).weak_type == is_weak


def test_weakly_typed_arrays_can_be_differentiated():
    def loss(x, i):
        x = jx.at(jx.setitem(x, i, 2.0))[::2].add(x[::2])
        return jx.setitem(x, jnp.array([0, i]), x[3]).sum()

    assert jax.jit(jax.grad(loss))(jnp.full(5000, 1.0), 1)[:5].tolist() == [0, 0, 2, 3, 2]


def test_pytrees():
    tree = {"a": jnp.arange(3.0), "b": (np.arange(8).reshape(4, 2), None)}
    assert jax.tree.map(np.ndarray.tolist, jax.device_get(jx.getitem(tree, -1))) == {
        "a": 2,
        "b": ([6, 7], None),
    }
    zeroed = jax.jit(lambda i: jx.setitem(tree, i, 0))(1)
    assert zeroed["a"].tolist() == [0, 0, 2] and zeroed["b"][0][1].tolist() == [0, 0]
    added = jx.at(tree)[[0, 0]].add({"a": 0.5, "b": ([1, 2], None)})
    assert added["a"][0] == 1 and added["b"][0][0].tolist() == [2, 5]
    assert jx.at(tree)[1:].count() == {"a": 2, "b": (6, None)}
    assert jx.at([tree["a"]])[1].apply(lambda v: -v)[0].tolist() == [0, -1, 2]
    with pytest.raises(ValueError, match="same structure"):
        jx.setitem(tree, 0, jnp.ones(2))


@pytest.mark.parametrize(
    "index",
    [
        1,
        np.s_[::-1],
        np.s_[::2, 1:],
        np.s_[:, ::2],
        [2, 0],
        np.s_[:, [1, 0]],
        np.eye(5, 4, dtype=bool),
    ],
)
def test_prng_keys(index):
    keys, new = jax.random.split(jax.random.key(0), (5, 4)), jax.random.key(1)
    expected = np.array(jax.random.key_data(keys))
    assert_same(jax.random.key_data(jx.getitem(keys, index)), expected[index])
    expected[index] = jax.random.key_data(new)
    assert_same(jax.random.key_data(jx.setitem(keys, index, new)), expected)
    assert_same(jax.random.key_data(jax.jit(lambda: jx.setitem(keys, index, new))()), expected)


def test_prng_keys_are_padded_but_take_no_arithmetic():
    keys = jax.random.split(jax.random.key(0), 3)
    padded = jax.jit(lambda m: jx.getitem(keys, m, size=2))(np.array([False, True, False]))
    assert padded[0] == keys[1] and not jax.random.key_data(padded[1]).any()
    assert jx.getitem(keys, 7, mode="fill").dtype == keys.dtype
    for refused in (lambda at: at.add(keys[0]), lambda at: at.set(1), lambda at: at.sum()):
        with pytest.raises(TypeError, match="jindex"):
            refused(jx.at(keys)[0])


def test_a_numpy_argument_may_change_after_the_call():
    x, index, value = (
        np.zeros(1 << 16, np.float32),
        np.arange(64, dtype=np.int32),
        np.ones(64, np.float32),
    )
    whole, written = jx.getitem(x, ...), jx.setitem(x, index, value)
    x[:], index[:], value[:] = 5, 0, 7
    assert whole.sum() == 0 and written.sum() == 64
