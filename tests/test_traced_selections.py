"""Traced masks and slice bounds, against NumPy."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jindex as jx
from tests import oracle
from tests.strategies import STRATEGIES
from tests.support import assert_same, equations, forced, raises_when_run, randomised, run, select

TRACED = {"masks": True, "bounds": True}


def with_a_true(item):
    is_empty = oracle.is_mask(item) and not np.any(item)
    return np.arange(np.size(item)).reshape(np.shape(item)) == 0 if is_empty else item


def traced_case(rng, links=1):
    """An array, a chain that NumPy accepts, and its places."""
    while True:
        x = rng.array(rng.shape(), np.float32) + rng.random(dtype=np.float32)
        chain, ids = [], oracle.places(np.shape(x), [])
        try:
            for _ in range(links):
                chain.append(rng.index(ids.shape))
                ids = oracle.places(np.shape(x), chain)
                # NumPy checks no index beside an empty mask, but a traced mask does not excuse it.
                oracle.places(np.shape(x), [*chain[:-1], tuple(map(with_a_true, chain[-1]))])
        except IndexError:
            continue
        if np.size(x) and not any(np.size(item) == 0 for index in chain for item in index):
            return np.asarray(x), chain, ids


def traced_axes(x, chain):
    """The result axes for which jindex asks for a size."""
    try:
        run("jit", lambda chain, x: select(x, chain).get(), chain, x, **TRACED)
    except TypeError as error:
        return list(map(int, str(error).split("axis ")[1].split(" depends")[0].split(" and ")))
    return []


@pytest.mark.parametrize("links", [1, 2])
@randomised
def test_reads_pad_up_to_size(links, rng):
    x, chain, ids = traced_case(rng, links)
    spare = {axis: rng.int(0, 2) for axis in traced_axes(x, chain)}
    size = tuple(ids.shape[axis] + extra for axis, extra in spare.items()) or None
    widths = [(0, spare.get(axis, 0)) for axis in range(ids.ndim)]
    padded = np.pad(ids, widths, constant_values=oracle.SKIPPED) if spare else ids
    value = rng.array(rng.value_shape(padded.shape), x.dtype)

    def function(chain, x, value):
        selected = select(x, chain)
        return selected.get(size=size, fill_value=-1), selected.set(value, size=size)

    read, written = run(rng.pick("jit", "vmap"), function, chain, x, value, **TRACED)
    assert_same(read, oracle.read(x, padded, -1))
    assert_same(written, oracle.update(x, padded, "set", value))


@pytest.mark.parametrize("strategy", ["cpu", "plain", "dense", "merged", "looped"])
@pytest.mark.parametrize("links", [1, 2])
@randomised
def test_updates_need_no_size(links, strategy, rng):
    x, chain, ids = traced_case(rng, links)
    op, mode = rng.pick("set", "set", "add", "multiply", "min", "divide"), rng.pick(None, "drop")
    value = rng.array(rng.value_shape(ids.shape), x.dtype)

    def function(chain, x, value):
        return getattr(select(x, chain), op)(value, mode=mode)

    with forced(STRATEGIES[strategy]):
        result = run(rng.pick("jit", "vmap"), function, chain, x, value, **TRACED)
    assert_same(result, oracle.update(x, ids, op, value))


@pytest.mark.parametrize("links", [1, 2])
@randomised
def test_count_sum_and_mean(links, rng):
    x, chain, ids = traced_case(rng, links)

    def function(chain, x):
        selected = select(x, chain)
        return selected.count(), selected.sum(), selected.mean()

    count, total, mean = run(
        rng.pick("eager", "constant", "jit", "vmap"), function, chain, x, **TRACED
    )
    expected = oracle.read(x, ids).sum()
    assert count == ids.size
    np.testing.assert_allclose(total, expected, rtol=1e-5)
    np.testing.assert_allclose(mean, expected / ids.size if ids.size else np.nan, rtol=1e-5)


@pytest.mark.parametrize("shape", [(7,), (7, 3), (3, 7), (7, 40)])
@pytest.mark.parametrize("view", [np.s_[:4], np.s_[1:5], np.s_[:-1], np.s_[3::-1], np.s_[::2]])
def test_a_mask_of_part_of_an_axis_leaves_the_rest_alone(shape, view):
    x = np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape)
    rows = (slice(None),) * shape.index(7)
    chain = [(*rows, view), (*rows, np.arange(len(range(7)[view])) != 1)]
    ids = oracle.places(shape, chain)
    value = -x.ravel()[ids]

    def function(chain, x):
        selected = select(x, chain)
        return selected.set(0), selected.add(value), selected.sum()

    expected = oracle.update(x, ids, "set", np.float32(0)), oracle.update(x, ids, "add", value)
    for way, traced in (("eager", {}), ("constant", {}), ("jit", {"masks": True}), ("jit", TRACED)):
        results = run(way, function, chain, x, **traced)
        jax.tree.map(assert_same, results, (*expected, -value.sum()))


def test_an_index_is_checked_beside_a_traced_mask_with_no_true():
    program = jax.jit(lambda i, mask: jx.at(np.ones((2, 1)))[i, mask].sum())
    assert program(np.array([1]), np.array([False])) == 0
    with raises_when_run("index 2 is"):
        program(np.array([2]), np.array([False])).block_until_ready()


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_one_compile_serves_every_pair_of_bounds(step):
    @jax.jit
    @chex.assert_max_traces(n=1)
    def function(x, i, j):
        selected = jx.at(x)[:, i:j:step]
        gradient = jax.grad(lambda x: jx.at(x)[:, i:j:step].multiply(3).sum())(x)
        return selected.get(size=6), selected.add(10), selected.get(size=2, mode="fill"), gradient

    chex.clear_trace_counter()
    x = np.arange(1, 13, dtype=np.float32).reshape(2, 6)
    for i, j in np.ndindex(17, 17):
        index = np.s_[:, i - 8 : j - 8 : step]
        chosen = np.zeros_like(x)
        chosen[index] = 1
        padded = np.pad(x[index], [(0, 0), (0, 6 - x[index].shape[1])])
        expected = padded, x + 10 * chosen, padded[:, :2], 1 + 2 * chosen
        jax.tree.map(assert_same, function(x, i - 8, j - 8), expected)


def test_one_compile_serves_every_mask():
    @jax.jit
    @chex.assert_max_traces(n=1)
    def function(x, mask):
        rows = jx.at(x)[mask].get(size=70)
        return rows, jx.at(x)[mask].set(-rows, size=70)

    chex.clear_trace_counter()
    rng, x = np.random.default_rng(0), np.arange(1, 141, dtype=np.float32).reshape(7, 10, 2)
    for density in np.linspace(0, 1, 12):
        mask = rng.random((7, 10)) < density
        rows, written = function(x, mask)
        assert_same(rows, np.pad(x[mask], [(0, 70 - mask.sum()), (0, 0)]))
        assert_same(written, np.where(mask[..., None], -x, x))


X = np.arange(1, 7, dtype=np.float32)
MASK = np.array([True, False, True, True, False, False])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda m, i, **o: jx.at(X)[m].get(size=2, **o), "3 positions .* size=2"),
        (lambda m, i, **o: jx.at(X)[m].set(-X[:2], size=2, **o), "3 positions .* size=2"),
        (lambda m, i, **o: jx.at(X)[m].set(-X[:2], **o), "size 2 .* 3 positions"),
        (lambda m, i, **o: jx.at(X)[m].set(-X[:4], **o), "size 4 .* 3 positions"),
        (lambda m, i, **o: jx.at(X)[:i].get(size=2, **o), "4 positions .* size=2"),
        (lambda m, i, **o: jx.at(X)[:i].set(-X[:2], **o), "size 2 .* 4 positions"),
        (lambda m, i, **o: jx.at(X)[i : i + 3].set(-X[:3], **o), "size 3 .* 2 positions"),
        (lambda m, i, **o: jx.at(np.outer(X, X))[m, [0, 1]].get(**o), "2 and 3 positions"),
    ],
)
def test_only_a_mode_on_the_call_cuts_off(function, message):
    with raises_when_run(message):
        jax.jit(function)(MASK, 4).block_until_ready()
    with jx.default_mode("clip"), raises_when_run(message):
        jax.jit(function)(MASK, 4).block_until_ready()
    cut = jax.jit(lambda m, i: function(m, i, mode="drop"))
    assert "callback" not in cut.lower(MASK, 4).as_text()


@pytest.mark.parametrize("strategy", ["plain", "dense"])
def test_what_a_cut_leaves(strategy):
    def cut(mask, i):
        selected = jx.at(X)[mask]
        return (
            selected.get(size=2, mode="clip"),
            selected.set(-X[:2], mode="drop"),
            selected.set(-X[:5], mode="drop"),
            selected.set(0, size=2, mode="drop"),
            jx.at(X)[1:i].set(0, size=2, mode="drop"),
            jnp.stack([selected.sum(size=2, mode="drop"), selected.mean(size=2, mode="drop")]),
        )

    with forced(STRATEGIES[strategy]):
        results = jax.jit(cut)(MASK, 5)
    assert [result.tolist() for result in results] == [
        [1, 3],
        [-1, 2, -2, 4, 5, 6],
        [-1, 2, -2, -3, 5, 6],
        [0, 2, 0, 4, 5, 6],
        [1, 0, 0, 4, 5, 6],
        [4, 2],
    ]


def test_size_means_the_same_when_concrete():
    x = np.outer(X, X)
    for function in (
        lambda m, i: jx.at(x)[m].get(size=4),
        lambda m, i: jx.at(x)[m, 1:3].get(size=4),
        lambda m, i: jx.at(x)[m, i : i + 2].get(size=4),
        lambda m, i: jx.at(x)[:, :i].get(size=5),
        lambda m, i: jx.at(x)[m, :i].get(size=(4, 5)),
        lambda m, i: jx.at(x)[m].set(-x[:4], size=4),
        lambda m, i: jx.at(x)[m, m].get(size=4),
    ):
        assert_same(function(MASK, 2), jax.jit(function)(MASK, 2))
    with pytest.raises(ValueError, match=r"3 positions .* size=2"):
        jx.at(X)[MASK].get(size=2)


def test_a_read_without_size_shows_the_fix():
    with pytest.raises(TypeError, match=r"get\(size=K\)"):
        jax.jit(lambda mask: jx.getitem(X, mask))(MASK)
    with pytest.raises(ValueError, match="one size for each"):
        jax.jit(lambda m, i: jx.getitem(np.outer(X, X), np.s_[m, :i], size=3))(MASK, 2)


def test_a_single_true_broadcasts_against_an_index_array():
    x, mask = np.outer(X, X + 1), X == 2
    assert_same(jax.jit(lambda m: jx.getitem(x, (m, [0, 3, 1])))(mask), x[mask, [0, 3, 1]])


def test_ring_buffer_with_a_start_for_each_row():
    cache, new, heads = np.zeros((2, 4), np.float32), np.array([[1, 2], [3, 4]]), np.array([3, 5])

    @jax.jit
    def push(cache, heads):
        return jx.setitem(cache, (jnp.arange(2), jx.window(heads, 2)), new, mode="wrap")

    assert push(cache, heads).tolist() == [[2, 0, 0, 1], [0, 3, 4, 0]]


def test_dynamic_slice_objects():
    assert jax.jit(lambda i: jx.getitem(X, jax.ds(i, 2)))(3).tolist() == [4, 5]
    with pytest.raises(IndexError, match=r"jx\.window"):
        jx.getitem(X, jax.ds(0, 2, 2))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: jx.at(x)[i : i + 8].get(),
        lambda x, i: jx.at(x)[i : 2 * i].get(size=8),
        lambda x, i: jx.at(x)[i : 2 * i].add(1, size=8),
        lambda x, i: jx.at(x)[i : 2 * i].sum(size=8),
        lambda x, i: jx.at(x)[jx.window(i, 8)].set(X[:1], mode="wrap"),
        lambda x, i: jx.at(x)[i : i + 8].multiply(2),
    ],
)
def test_a_bounded_selection_costs_its_own_length(function):
    x = jax.ShapeDtypeStruct((100_000,), np.float32)
    jaxpr = jax.make_jaxpr(function)(x, 3)
    large = {e.primitive.name for e in equations(jaxpr) if any(v.aval.size > 64 for v in e.outvars)}
    passing = {"custom_jvp_call", "jit", "jindex_tie", "optimization_barrier"}
    assert large - passing <= {"dynamic_update_slice", "scatter"}
