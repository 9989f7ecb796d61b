"""Bad input gets NumPy's exception, with a message that shows the fix."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jindex as jx

X = np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ((0, 3), "index 3 is out of range for axis 1 with size 3"),
        ((slice(None), [0, -4]), "index -4 .* axis 1"),
        (jnp.array([[0, 2]]), "index 2 .* axis 0"),
        (range(10**6), "index 999999"),
        ((0, 0, 0), "2 axes, but 3"),
        ((..., np.ones((2, 3, 1), bool)), "2 axes, but 3"),
        ((..., ...), "only one"),
        (1.0, "float"),
        ("a", "str"),
        ({0}, "set"),
        ([0.5], "astype"),
        (jnp.ones(2), "astype"),
        (np.array([]), "astype"),
        ([0, slice(None)], "only integers"),
        ([True, False, True], "size 3 where axis 0 has size 2"),
        (([0, 1], [0, 1, 2]), r"\(2,\) \(3,\) .*oindex"),
        (slice(0, 1, 0), "step of zero"),
        (slice(0.5), "integer"),
        (slice(np.array([0, 1]), None), r"jx\.window"),
    ],
)
def test_bad_indices(index, message):
    with pytest.raises((IndexError, ValueError, TypeError)) as numpy_error:
        X[index]
    x = jnp.asarray(X)
    for function in (jx.getitem, lambda x, index: jx.setitem(x, index, -1)):
        for call in (function, lambda x, index: jax.jit(lambda x: function(x, index))(x)):  # noqa: B023
            with pytest.raises(numpy_error.type, match=f"jindex: .*{message}"):
                call(x, index)
    np.testing.assert_array_equal(x, X)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jx.getitem(X, 0, mode="nearest"), ValueError, '"clip"'),
        (lambda: jx.getitem(X, 0, fill=0), TypeError, "fill_value"),
        (lambda: jx.getitem(X, 9, mode="fill", fill_value=[1, 2]), ValueError, "scalar"),
        (lambda: jx.getitem(X, np.s_[:1], size=-1), ValueError, "0 or more"),
        (lambda: jx.getitem(X, 0, size=2), ValueError, "one size for each"),
        (lambda: jx.getitem(X, -1, wrap_negative_indices=False), IndexError, "index -1"),
        (lambda: jx.getitem(X[:0], 0, mode="clip"), IndexError, "size 0"),
        (lambda: jx.getitem(X, range(10**15)), IndexError, "out of range"),
        (lambda: jx.getitem("text", 0), TypeError, "pytree"),
        (lambda: jx.getitem(X, jx.window(0.5, 1)), IndexError, "float"),
        (lambda: jx.getitem(X, jx.window(None, 1)), IndexError, "integer start"),
        (lambda: jx.window(0, 2, 0), ValueError, "zero"),
        (lambda: jx.plan(X, 0, "put"), ValueError, "set"),
        (lambda: jx.default_mode("nearest"), ValueError, '"wrap"'),
        (lambda: jx.at(X).__setitem__(0, 1), TypeError, r"\.set\(value\)"),
        (lambda: jax.jit(lambda n: jx.window(0, n))(2), TypeError, "static"),
        (lambda: jax.jit(lambda n: jx.getitem(X, np.s_[::n]))(2), TypeError, "traced step"),
        (lambda: jax.jit(lambda i: jx.getitem(X, jx.window(i, 3)))(0), IndexError, "size 2"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=f"jindex: .*{message}"):
        call()


def test_large_indices_on_an_accelerator_are_checked_there(monkeypatch):
    monkeypatch.setattr(
        "jindex._parse.concrete.is_cheap_to_see", lambda a: isinstance(a, np.ndarray)
    )
    mask, index = jnp.asarray(X > 1), jnp.array([1, -2])
    for function in (lambda f: f, jax.jit):
        assert function(lambda x: jx.getitem(x, mask))(X).tolist() == [2, 3, 4, 5]
        assert function(lambda x: jx.setitem(x, mask, [4, 3, 2, 1]))(X).tolist() == [
            [0, 1, 4],
            [3, 2, 1],
        ]
        assert function(lambda x: jx.getitem(x, (index, 0)))(X).tolist() == [3, 0]
    with pytest.raises(IndexError, match="index -3"):
        jx.getitem(X, index - 1)
