"""Random reads and updates give NumPy's result or NumPy's exception."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jindex as jx
from tests import oracle
from tests.strategies import STRATEGIES
from tests.support import assert_same, forced, randomised, run, select

WAYS = ("eager", "eager_jax", "constant", "computed", "jit", "vmap")
MODES = ("raise", "clip", "wrap", "fill", "drop", "promise_in_bounds")
UPDATES = ("set", *oracle.UFUNCS, "apply")
DTYPES = (np.float32, np.float32, np.float64, np.float16, jnp.bfloat16, np.complex64, np.bool_)
DTYPES += (np.int8, np.int32, np.int64, np.uint8, np.uint32)


def random_chain(rng, shape, mode, wraps, links=1):
    """A chain of indices, and its places, or None if NumPy refuses it."""
    stray = {"raise": 0.05, "promise_in_bounds": 0}.get(mode, 0.5)
    chain, ids = [], oracle.places(shape, [])
    for _ in range(links):
        chain.append(rng.index(ids.shape, stray))
        try:
            ids = oracle.places(shape, chain, mode, wraps)
        except IndexError:
            return chain, None
    return chain, ids


def compare(rng, op, way, links=1):
    mode, wraps = rng.pick("raise", *MODES), rng.chance(0.9)
    wraps |= mode == "promise_in_bounds"
    dtype = rng.pick(*DTYPES)
    if op in ("divide", "power") or (op in ("subtract", "apply") and dtype == np.bool_):
        dtype = rng.pick(np.float32, np.float64, np.float32 if op == "divide" else np.uint8)
    if op in ("add", "subtract", "multiply", "apply") and dtype in (np.float16, jnp.bfloat16):
        links = 1  # long runs of duplicates would round differently
    x = rng.array(rng.shape(), jax.dtypes.canonicalize_dtype(dtype))
    chain, ids = random_chain(rng, x.shape, mode, wraps, links)
    options = {"mode": mode, "wrap_negative_indices": wraps}
    value = rng.array(() if ids is None else rng.value_shape(ids.shape), x.dtype)
    if op == "power" and x.dtype.kind == "f":
        value = (value / 2 - (value == 3)).astype(x.dtype)

    def function(chain, x, value):
        if op == "get":
            return select(x, chain).get(fill_value=1, **options)
        return getattr(select(x, chain), op)(
            (lambda v: 3 - v) if op == "apply" else value, **options
        )

    if ids is None:
        if mode != "promise_in_bounds":
            late = (jax.errors.JaxRuntimeError, ValueError) if way in WAYS[3:] else ()
            with pytest.raises((IndexError, *late), match="jindex:"):
                run(way, function, chain, x, value)
    elif op == "get":
        assert_same(run(way, function, chain, x, value), oracle.read(x, ids, 1))
    else:
        expected = oracle.update(x, ids, op, (lambda v: 3 - v) if op == "apply" else value)
        assert_same(run(way, function, chain, x, value), expected.astype(x.dtype))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("op", ["get", "set"])
@randomised
def test_reads_and_writes(op, way, rng):
    with jax.enable_x64(rng.chance(0.3)):
        compare(rng, op, way)


@pytest.mark.parametrize("op", UPDATES[1:])
@randomised
def test_updates(op, rng):
    with jax.enable_x64(rng.chance(0.3)):
        compare(rng, op, rng.pick(*WAYS))


@pytest.mark.parametrize("op", ["get", "set", "add", "divide"])
@randomised
def test_chains(op, rng):
    compare(rng, op, rng.pick(*WAYS), links=rng.int(2, 3))


@randomised
def test_half_precision_sums_into_rows_of_several_axes(rng):
    shape, mode = tuple(rng.int(2, 4) for _ in range(rng.int(3, 4))), rng.pick(*MODES[1:5])
    inner = [rng.pick(slice(None), rng.slice(n), rng.window((), n, 0.5)) for n in shape[1:-1]]
    last = rng.pick(slice(None), slice(None), slice(None, None, -1))
    chain = [(rng.positions((5,), shape[0], 0.5), *inner, last)]
    x, ids = rng.array(shape, jnp.bfloat16), oracle.places(shape, chain, mode, True)
    value = rng.array(rng.value_shape(ids.shape), x.dtype)

    def summed(chain, x, value):
        return select(x, chain).add(value, mode=mode)

    def by_gradient(chain, x, value):
        read, pullback = jax.vjp(lambda x: select(x, chain).get(mode=mode), x)
        return x + pullback(jnp.broadcast_to(value, read.shape))[0]

    with forced(STRATEGIES["lengthened"]):
        for function in summed, by_gradient:
            result = run(rng.pick("constant", "jit", "vmap"), function, chain, x, value)
            assert_same(result, oracle.update(x, ids, "add", value).astype(x.dtype))


@pytest.mark.parametrize("strategy", STRATEGIES)
@randomised
def test_every_strategy(strategy, rng):
    with forced(STRATEGIES[strategy]):
        compare(rng, rng.pick("get", "set", "set", *UPDATES), rng.pick(*WAYS))


@pytest.mark.parametrize("strategy", ["listed", "nested", "looped"])
@randomised
def test_windows_at_many_starts_in_each_row(strategy, rng):
    shape, mode = [rng.int(2, 7) for _ in range(rng.int(2, 3))], rng.pick("clip", "wrap", "drop")
    rows = rng.pick(slice(None), slice(1, None))
    index = rows, rng.window(rng.pick((4,), (2, 3)), shape[1], 0.3)
    x, ids = rng.array(shape, np.float32), oracle.places(shape, [index], mode)
    op, value = rng.pick("set", "add", "max"), rng.array(ids.shape, x.dtype)

    def function(chain, x, value):
        read, pullback = jax.vjp(lambda x: select(x, chain).get(mode=mode, fill_value=0), x)
        return getattr(select(x, chain), op)(value, mode=mode), read, *pullback(value)

    with forced(STRATEGIES[strategy]):
        results = run(rng.pick("constant", "jit", "vmap"), function, [index], x, value)
    summed = oracle.update(0 * x, ids, "add", value)
    jax.tree.map(
        assert_same, results, (oracle.update(x, ids, op, value), oracle.read(x, ids), summed)
    )


@randomised
def test_stepped_slices_in_nests(rng):
    x = rng.array([rng.int(9, 20) for _ in range(rng.int(1, 3))], rng.pick(np.float32, np.int8))
    steps = [rng.pick(2, 3, -2, -3) for _ in x.shape]
    index = tuple(slice(rng.int(0, 2) if k > 0 else rng.int(-3, -1), None, k) for k in steps)
    ids, op = oracle.places(x.shape, [index]), rng.pick("set", "add", "max", "apply")
    value = rng.array(rng.value_shape(ids.shape), x.dtype)

    def function(chain, x, value):
        return getattr(select(x, chain), op)((lambda v: 3 - v) if op == "apply" else value)

    with forced(replace(STRATEGIES["nested"], unrolled=4, unrolled_row=rng.int(1, 9))):
        written = run(rng.pick(*WAYS), function, [index], x, value)
    expected = oracle.update(x, ids, op, (lambda v: 3 - v) if op == "apply" else value)
    assert_same(written, expected.astype(x.dtype))


@pytest.mark.parametrize("strategy", ["cpu", "dense"])
@randomised
def test_lanes_that_share_an_index(strategy, rng):
    x, ids = rng.array(rng.shape(), np.float32), None
    while ids is None:
        chain, ids = random_chain(rng, x.shape, "raise", True)
    op, value = rng.pick("set", "add"), rng.array(rng.value_shape(ids.shape), x.dtype)

    def function(x, value):
        written, pullback = jax.vjp(lambda x, v: getattr(select(x, chain), op)(v), x, value)
        return written, *pullback(written)

    with forced(STRATEGIES[strategy]):
        mapped = jax.jit(jax.vmap(function))(np.stack([0 * x, x]), np.stack([value, value]))
        alone = jax.jit(function)(x, value)
    assert_same(mapped[0][1], oracle.update(x, ids, op, value))
    jax.tree.map(lambda lanes, one: assert_same(lanes[1], one), mapped, alone)


@randomised
def test_outer_indexing_is_one_axis_at_a_time(rng):
    x = rng.array(rng.shape(empty=0), np.float32)
    index = rng.index(x.shape, windows=False)
    index = tuple(item for item in index if item is not ...)
    try:
        ids, done = oracle.places(x.shape, []), 0
        for item in index:
            before, ids = ids.ndim, np.asarray(ids[(slice(None),) * done + (item,)])
            done += ids.ndim - before + oracle.width(item)
    except IndexError:
        return
    value = rng.array(rng.value_shape(ids.shape), x.dtype)

    def function(chain, x, value):
        selected = jx.at(x).oindex[chain[0]]
        return selected.get(), selected.set(value)

    read, written = run(rng.pick(*WAYS), function, [index], x, value)
    assert_same(read, oracle.read(x, ids))
    assert_same(written, oracle.update(x, ids, "set", value))


def test_every_slice_of_a_short_axis():
    x, bounds = np.arange(5), [None, *range(-7, 8)]
    for index in (slice(a, b, c) for a in bounds for b in bounds for c in (1, 2, 4, -1, -3)):
        expected = x.copy()
        expected[index] = -x[index]
        assert_same(jx.getitem(x, index), x[index])
        assert_same(jx.setitem(x, index, -x[index]), expected)
