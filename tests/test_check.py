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


def in_a_branch(x, i):
    return jax.lax.cond(i < 6, lambda: read(x, i), lambda: x[0])


def on_a_tensor(x, i):
    tensor = jx.Tensor(x)
    tensor[i] += 1
    return tensor.array


@pytest.mark.parametrize(
    ("function", "checks"),
    [
        (lambda x, i: jx.setitem(x, i, 2 * read(x, i)), 1),
        (lambda x, i: read(x, i - 1) + read(2 * x, i - 1), 1),
        (lambda x, i: read(x, i[None] + 1) + read(x, 1 + i[None]), 1),
        (lambda x, i: read(x, i) + read(x, -i) + read(jnp.outer(x, x), (i, -i)), 2),
        (lambda x, i: jax.vmap(lambda k: read(x, k) + read(x, k))(jnp.stack([i, i])), 1),
        (lambda x, i: jax.lax.fori_loop(0, 2, lambda _, x: jx.setitem(x, i, read(x, i)), x), 1),
        (on_a_tensor, 1),
        (lambda x, i: read(x, i) + read(x, i + 1), 2),
        (lambda x, i: read(x, i) + read(x[:5], i), 2),
        (lambda x, i: read(x, i) + jx.getitem(x, i, wrap_negative_indices=False), 2),
        (lambda x, i: read(x, i.astype(np.int8)) + read(x, i), 2),
        (lambda x, i: in_a_branch(x, i) + read(x, i), 2),
    ],
)
def test_an_index_is_checked_once_for_each_range(function, checks):
    assert primitives(function, X, np.int32(1)).count("jindex_check") == checks
    with raises_when_run():
        jax.jit(function)(X, np.int32(99)).block_until_ready()


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_shared_check_fires_though_its_own_call_is_unused(name):
    def function(x, i):
        unused = [read(x, i), read(x[:1], i)]
        return [PROGRAMS[name](x, i), *unused][0]

    jax.block_until_ready(jax.jit(function)(X, 0))
    with raises_when_run(r"jindex: index (window\()?9"):
        jax.block_until_ready(jax.jit(function)(X, 9))


def test_a_shared_check_fires_in_a_gradient_that_needs_no_index():
    def loss(x, i):
        unused = read(x, i)
        return [jx.at(x)[i].add(1).sum(), unused][0]

    for gradient in (jax.jit(jax.grad(loss)), jax.grad(jax.jit(loss))):
        assert gradient(X, 1).tolist() == [1] * 6
        with raises_when_run():
            gradient(X, 9).block_until_ready()


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32])
@pytest.mark.parametrize("shift", [1, -2, 121, 127])
@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_shifted_index_is_checked_as_it_is_computed(dtype, shift, shape):
    shift, limits = np.asarray(shift).astype(dtype), np.iinfo(dtype)
    program = jax.jit(lambda i: read(X, i + shift))
    for position in np.array([-7, -6, 5, 6, limits.min, limits.max]).astype(dtype):
        positions = np.resize(np.array([position, 0], dtype), shape)
        index = np.subtract(positions, shift)
        if -6 <= int(position) < 6:
            assert program(index).tolist() == X[positions].tolist()
        else:
            with raises_when_run(f"index {position} is"):
                program(index).block_until_ready()


def three_reads(i, between=lambda total: total):
    return between(read(X, i[0]) + read(X[:5], i[1:2]).sum()) + read(X[:4], i[2])


def looped(total):
    return jax.lax.while_loop(lambda t: t < 9, lambda t: t + 1, total)


def branches(function, *arguments):
    return jax.jit(function).lower(*arguments).as_text().count("stablehlo.case")


SHARED_BRANCHES = {
    "in a function": three_reads,
    "in a loop": lambda i: jax.lax.map(three_reads, jnp.stack([0 * i, i])),
    "around a call": lambda i: three_reads(i, jax.jit(jnp.sin)),
    "under vmap": lambda i: jax.vmap(three_reads)(jnp.stack([0 * i, i])),
}


@pytest.mark.parametrize("name", SHARED_BRANCHES)
def test_checks_share_a_branch_and_the_first_that_fails_raises(name):
    program = jax.jit(SHARED_BRANCHES[name])
    assert branches(program, np.arange(3)) == 1
    jax.block_until_ready(program(np.array([5, 4, 3])))
    for index, size in (([6, 0, 0], 6), ([0, 5, 0], 5), ([0, 0, 4], 4), ([7, 8, 9], 6)):
        with raises_when_run(f"axis 0 with size {size}"):
            jax.block_until_ready(program(np.array(index)))


@pytest.mark.parametrize("between", [looped, jax.jit(looped)])
def test_an_error_does_not_wait_for_a_loop(between):
    assert branches(lambda i: three_reads(i, between), np.arange(3)) == 2


def test_a_check_in_a_branch_is_not_shared_with_one_outside():
    program = jax.jit(
        lambda i, j: read(X, i) + jax.lax.cond(j < 6, lambda: read(X, j), lambda: 0.0)
    )
    assert program(1, 9) == 1
    with raises_when_run("index 7 is"):
        program(7, 9).block_until_ready()


def test_neighbouring_indices_share_one_pass():
    program = jax.jit(lambda i: sum(read(X, i + k) for k in (-1, 0, 1)) + read(X[:5], i - 1))
    assert program.lower(np.arange(4)).compile().as_text().count(" reduce(") == 1


@pytest.mark.parametrize("is_whole_first", [True, False])
def test_a_part_of_an_index_shares_the_check_of_the_whole(is_whole_first):
    def function(i):
        indices = [i, i[:, 0], i.T[::-1, None]]
        return sum(read(X, index).sum() for index in indices[:: 1 if is_whole_first else -1])

    index = np.array([[0, 1], [2, 3]])
    checks = str(jax.make_jaxpr(function)(index)).count("jindex_check")
    assert checks == (1 if is_whole_first else 3)
    assert jax.jit(function)(index) == function(index)
    with raises_when_run("index 9 is"):
        jax.jit(function)(index * 3).block_until_ready()


def test_an_empty_batch_of_indices_passes():
    assert jax.jit(jax.vmap(lambda i: read(X, i + 1)))(np.arange(0)).shape == (0,)


def test_a_call_that_names_a_mode_does_not_keep_an_earlier_check_alive():
    assert jax.jit(lambda i: [read(X, i), jx.getitem(X, i, mode="clip")][1])(9) == 5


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
