import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jindex as jx
from tests.support import assert_same, raises_when_run, randomised

ACTIONS = {
    "append": lambda tl, i, v: (tl.append(v), v),
    "pop": lambda tl, i, v: tl.pop(),
    "set": lambda tl, i, v: (tl.set(i, v), v),
    "get": lambda tl, i, v: (tl, tl[i]),
}
JITTED = {name: jax.jit(action) for name, action in ACTIONS.items()}


def on_list(name, model, i, value):
    if name == "append":
        if len(model) == 4:
            raise IndexError
        model.append(value)
    elif name == "set":
        model[i] = value
    return model.pop() if name == "pop" else model[i] if name == "get" else value


@pytest.mark.parametrize("actions", [ACTIONS, JITTED], ids=["eager", "jit"])
@randomised
def test_it_behaves_as_a_python_list(actions, rng):
    tl, model = rng.pick(
        (jx.TensorList.empty(4, (2,), np.float32), []),
        (jx.TensorList.reserve(4, (2,), np.float32), [np.zeros(2, np.float32)] * 4),
        (jx.TensorList.from_array(np.eye(4, 2)).dynamic(), list(np.eye(4, 2))),
    )
    for _ in range(15):
        name, i, value = rng.pick("append", *ACTIONS), rng.int(-4, 4), rng.random(2, np.float32)
        try:
            expected = on_list(name, model, i, value)
        except IndexError:
            with pytest.raises(
                (IndexError, ValueError, jax.errors.JaxRuntimeError), match="jindex:"
            ):
                jax.block_until_ready(actions[name](tl, i, value))
        else:
            tl, result = actions[name](tl, i, value)
            assert_same(jnp.asarray(result), expected)
        assert len(tl) == len(model)
    assert_same(tl.stack(), np.reshape(model, (-1, 2)))


def test_as_the_carry_of_each_loop():
    start = jx.TensorList.empty(5, {"n": (), "pair": (2,)}, {"n": int, "pair": float})

    def push(tl):
        return tl.append({"n": tl.length, "pair": jnp.ones(2)})

    for loop in (
        lambda: jax.lax.fori_loop(0, 3, lambda _, tl: push(tl), start),
        lambda: jax.lax.while_loop(lambda tl: tl.length < 3, push, start),
        lambda: jax.lax.scan(lambda tl, _: (push(tl), None), start, length=3)[0],
    ):
        assert loop().stack()["n"].tolist() == [0, 1, 2]
        assert jax.jit(lambda: loop().stack(size=4))()["pair"].sum(1).tolist() == [2, 2, 2, 0]  # noqa: B023


def test_under_vmap_each_list_has_its_own_length():
    def count_down(n):
        tl = jx.TensorList.empty(3, (), int)
        tl = jax.lax.fori_loop(0, n, lambda i, tl: tl.append(n - i, mode="drop"), tl)
        return tl.stack(size=3)

    assert jax.vmap(count_down)(jnp.array([1, 3])).tolist() == [[1, 0, 0], [3, 2, 1]]


def test_gradients_match_a_python_list():
    def with_list(x, w):
        rows = list(x)
        for i in (1, 2, 1):
            rows[i] = jnp.sin(w * rows[i - 1]) + rows[i]
        rows.append(rows.pop() * rows[0])
        return (jnp.stack(rows) ** 2).sum()

    def with_tensor_list(x, w):
        def step(tl, i):
            return tl.set(i, jnp.sin(w * tl[i - 1]) + tl[i]), None

        tl, last = jax.lax.scan(step, jx.TensorList.from_array(x).dynamic(), jnp.array([1, 2, 1]))[
            0
        ].pop()
        return (tl.append(last * tl[0]).stack(size=40) ** 2).sum()

    x = jnp.linspace(0, 1, 40 * 128).reshape(40, 128)
    for transform in (
        lambda f: jax.grad(f, (0, 1)),
        lambda f: jax.jacfwd(f, 1),
        lambda f: jax.hessian(f, 1),
    ):
        actual, expected = (jax.jit(transform(f))(x, 0.7) for f in (with_tensor_list, with_list))
        jax.tree.map(
            lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6), actual, expected
        )


def test_the_first_write_settles_shape_and_dtype():
    tl = jx.TensorList.reserve(2, (None, -1, 2))
    with pytest.raises(ValueError, match="whole element_shape"):
        tl[0]
    with pytest.raises(ValueError, match=r"\(None, None, 2\), but this one has \(1, 2\)"):
        tl.set(0, jnp.ones((1, 2)))
    tl = tl.set(-1, np.ones((3, 1, 2), np.uint8))
    assert_same(tl[0], np.zeros((3, 1, 2), np.uint8))
    with pytest.raises(ValueError, match="Nothing broadcasts"):
        tl.set(0, np.ones((1, 1, 2), np.uint8))
    with pytest.raises(TypeError, match="astype"):
        tl.set(0, jnp.ones((3, 1, 2), np.int32))
    with pytest.raises(ValueError, match="structure"):
        tl.set(0, {"a": tl[0]})
    assert_same(jx.TensorList.reserve(1, (2,))[0], np.zeros(2, np.float32))
    assert_same(
        jx.TensorList.empty(2).append([1, 2]).append([3, 4]).stack(), np.array([[1, 2], [3, 4]])
    )
    assert_same(jx.TensorList.empty(1, dtype=np.float16).append(1)[0], np.float16(1))


def test_modes():
    tl = jx.TensorList.empty(3, (), float).append(1).append(2)
    for function in (lambda f: f, jax.jit):
        assert function(lambda tl, i: tl.get(i, mode="clip"))(tl, 2) == 2
        assert function(lambda tl, i: tl.get(i, mode="wrap"))(tl, 2) == 1
        assert function(lambda tl, i: tl.set(i, 9, mode="drop"))(tl, 2).stack(size=3).tolist() == [
            1,
            2,
            0,
        ]
        assert function(lambda tl: tl.append(3).append(4, mode="drop"))(tl).stack().tolist() == [
            1,
            2,
            3,
        ]
        emptied, missing = function(lambda tl: tl.pop()[0].pop()[0].pop(mode="fill"))(tl)
        assert emptied.length == 0 and np.isnan(missing)
    with jx.default_mode("drop"), raises_when_run("full TensorList"):
        jax.jit(lambda tl: tl.append(3).append(4).length)(tl).block_until_ready()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda tl: jax.jit(jx.TensorList.stack)(tl.dynamic()), TypeError, r"stack\(size=2\)"),
        (lambda tl: jax.jit(len)(tl.dynamic()), TypeError, r"tl\.length"),
        (lambda tl: jax.vmap(lambda v: tl.set(0, v))(tl.stack())[0], ValueError, "inside a vmap"),
        (lambda tl: tl.reserve(1, (), int).set(0, 1.5), TypeError, "holds int32, not float32"),
        (lambda tl: tl[:1], TypeError, r"tl\.stack\(\)"),
        (lambda tl: tl.stack(size=1), ValueError, "larger size"),
        (
            lambda tl: jax.lax.fori_loop(0, 2, lambda _, tl: tl.pop()[0], tl),
            TypeError,
            r"tl\.dynamic\(\)",
        ),
        (
            lambda tl: jax.lax.fori_loop(0, 2, lambda i, tl: tl.append(i), tl.empty(2)),
            TypeError,
            "element_shape and dtype",
        ),
        (lambda tl: tl.from_array({"a": np.ones(2), "b": np.ones(3)}), ValueError, "one length"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call(jx.TensorList.from_array(jnp.ones((2, 3))))
