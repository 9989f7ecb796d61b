"""The run-time check fires wherever an output depends on the call, and costs nothing elsewhere."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jindex as jx
from tests.support import primitives, raises_when_run

X = np.arange(6.0, dtype=np.float32)


def read(x, i):
    return jx.getitem(x, i)


def scanned(x, i):
    return jax.lax.scan(lambda x, k: (jx.at(x)[i + k].add(1), None), x, jnp.zeros(3, int))[0].sum()


PROGRAMS = {
    "axis of length 1": lambda x, i: read(x[:1], i),
    "new axis": lambda x, i: jx.at(x)[None][i].get(),
    "full-width window": lambda x, i: read(x, jx.window(i, 6)),
    "constant operand": lambda x, i: read(jnp.zeros(6), i),
    "empty result": lambda x, i: read(jnp.zeros((6, 0)), i),
    "int beside an empty index": lambda x, i: read(x[None], ([], i)),
    "count": lambda x, i: jx.at(x)[i].count(),
    "write of a whole array": lambda x, i: jx.setitem(x[:1], i, 2),
    "gradient of a read": jax.grad(read),
    "gradient of a read of length 1": jax.grad(lambda x, i: read(x[:1], i)),
    "gradient of an add": jax.grad(lambda x, i: jx.at(x)[i].add(1).sum()),
    "hessian": jax.hessian(lambda x, i: read(x, i) ** 2),
    "remat": jax.grad(jax.checkpoint(read)),
    "transpose": lambda x, i: jax.linear_transpose(lambda x: read(x, i), x)(1.0),
    "vmap": lambda x, i: jax.vmap(read, (None, 0))(x, jnp.array([0, i])),
    "nested vmap": lambda x, i: jax.vmap(
        lambda n: jax.vmap(lambda k: jx.at(x)[:n][jnp.array([0, k])].get())(jnp.array([0, i, 0]))
    )(jnp.array([6, 5])),
    "scan": scanned,
    "gradient of a scan": jax.grad(scanned),
    "cond": lambda x, i: jax.lax.cond(x[1] > 0, read, lambda x, i: x[0], x, i),
    "pytree": lambda x, i: read({"long": jnp.zeros(99), "short": x}, i),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_check_fires(name):
    program = jax.jit(PROGRAMS[name])
    jax.block_until_ready(program(X, 0))
    with raises_when_run(r"jindex: index (window\()?9"):
        jax.block_until_ready(program(X, 9))
    jax.block_until_ready(program(X, 0))


def test_a_branch_that_is_not_taken_does_not_raise():
    assert jax.jit(lambda i: jax.lax.cond(i < 6, lambda: read(X, i), lambda: -1.0))(9) == -1


def test_without_jit_the_exception_is_an_index_error():
    with jax.disable_jit(), pytest.raises(IndexError, match="index 9"):
        jax.vmap(read, (None, 0))(X, jnp.array([0, 9]))


@pytest.mark.parametrize(
    ("function", "checks"),
    [
        (lambda x, i, mask: jx.at([x, x.T])[i, jx.window(i, 2)][i].get(), 1),
        (lambda x, i, mask: jx.at(x)[mask, :i].get(size=(2, 2)), 1),
        (lambda x, i, mask: jx.at(x)[3, [1, 2]].get(), 0),
        (lambda x, i, mask: jx.at(x)[mask, :i].set(0), 0),
        (lambda x, i, mask: jx.at(x)[mask].get(size=256), 0),
        (lambda x, i, mask: jx.at(x)[i.astype(np.uint8)].get(), 0),
        (lambda x, i, mask: jx.at(x)[jnp.arange(256)[:, None], jnp.arange(3)].get(), 0),
        (lambda x, i, mask: jx.at(x)[i : i + 2].add(1), 0),
        (lambda x, i, mask: jx.at(x)[i].get(mode="promise_in_bounds"), 0),
    ],
)
def test_at_most_one_check_and_none_that_can_be_proved(function, checks):
    names = primitives(function, jnp.zeros((256, 300)), 1, np.ones(256, bool))
    assert names.count("jindex_check") == checks


def test_the_default_mode_is_part_of_the_cache_key():
    function = jax.jit(read)
    for mode, expected in (("clip", 5), ("wrap", 3)):
        with jx.default_mode(mode):
            assert function(X, 9) == read(X, 9) == expected
    jx.set_default_mode("clip")
    try:
        seen = []
        thread = threading.Thread(target=lambda: seen.append(function(X, 9)))
        thread.start()
        thread.join()
        assert seen == [5]
    finally:
        jx.set_default_mode("raise")
    with raises_when_run():
        function(X, 9).block_until_ready()
