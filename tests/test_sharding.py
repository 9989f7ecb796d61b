"""Four devices, under automatic and explicit sharding and in shard_map."""

import contextlib
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType

import jindex as jx
from jindex._dispatch.binding import clear_caches
from tests.support import assert_same, raises_when_run
from tests.test_transforms import FEATURES, arguments, with_gradient

WAYS = ("auto", "explicit", "explicit without set_mesh", "in_shardings")


def make_mesh(way):
    kind = AxisType.Explicit if way.startswith("explicit") else AxisType.Auto
    return jax.make_mesh((4,), ("rows",), axis_types=(kind,), devices=jax.devices("cpu"))


@contextlib.contextmanager
def sharded(way, function, x, *rest):
    """A jitted `function` and its arguments, with the first split along its first axis."""
    mesh = make_mesh(way)
    rows, everywhere = jax.NamedSharding(mesh, jax.P("rows")), jax.NamedSharding(mesh, jax.P())
    if way == "in_shardings":
        yield jax.jit(function, in_shardings=(rows, *[everywhere] * len(rest))), (x, *rest)
        return
    with contextlib.nullcontext() if "without" in way else jax.set_mesh(mesh):
        yield jax.jit(function), (jax.device_put(x, rows), *rest)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", FEATURES)
def test_whole_axes_stay_sharded(name, way):
    function = FEATURES[name] if "without" in way else with_gradient(FEATURES[name])
    expected = jax.jit(function)(*arguments())
    with sharded(way, function, *arguments()) as (jitted, placed):
        compiled = jitted.lower(*placed).compile()
        results = compiled(*placed)
    jax.tree.map(assert_same, results, expected)
    assert not any(word in compiled.as_text() for word in ("all-gather", "all-to-all"))
    assert all(
        r.addressable_shards[0].data.shape[0] == 2 for r in jax.tree.leaves(results) if r.ndim
    )


@pytest.mark.parametrize("name", [name for name in FEATURES if name != "mean"])
def test_shard_map(name):
    function = with_gradient(FEATURES[name])
    specs = {"in_specs": (jax.P("rows"), jax.P(), jax.P(), jax.P()), "out_specs": jax.P("rows")}
    mapped = jax.shard_map(function, mesh=make_mesh("auto"), **specs)
    jax.tree.map(assert_same, jax.jit(mapped)(*arguments()), jax.jit(function)(*arguments()))


@pytest.mark.parametrize("way", WAYS[:2])
@pytest.mark.parametrize("index", [np.s_[:, ::2], np.s_[:, [4, 1, 4]]])
def test_apply_may_close_over_a_sharded_array(index, way):
    def function(x, scales):
        def loss(x, scales):
            return (jx.at(x)[index].apply(lambda v: v * scales[1]) ** 2).sum()

        return jax.value_and_grad(loss, (0, 1))(x, scales)

    x, scales = arguments()[0], np.array([3, 2], np.float32)
    expected = function(x, scales)
    with sharded(way, function, x, scales) as (jitted, placed):
        placed = placed[0], jax.device_put(scales, jax.P())
        assert "all-gather" not in jitted.lower(*placed).compile().as_text()
        for results in (jitted(*placed), function(*placed)):
            jax.tree.map(assert_same, results, expected)


WRITES = {
    "set": lambda x, v, i: jx.at(x)[:, i].set(v[:, :5], mode="clip"),
    "add": lambda x, v, i: jx.at(x)[:, i].add(v[:, :5], mode="clip"),
    "divide": lambda x, v, i: jx.at(x)[:, i].divide(2 ** v[:, :5], mode="clip"),
    "apply": lambda x, v, i: jx.at(x)[:, i, 0].apply(lambda t: t * v[0, 0, 0], mode="clip"),
    "apply by mask": lambda x, v, i: jx.at(x)[x > i[0].astype(x.dtype)].apply(
        lambda t: t * v[0, 0, 0]
    ),
}


@pytest.mark.parametrize("varying", range(3))
@pytest.mark.parametrize("name", WRITES)
def test_in_shard_map_any_argument_alone_may_vary(name, varying):
    def function(x, value, index):
        written, pullback = jax.vjp(lambda x, value: WRITES[name](x, value, index), x, value)
        return written, *pullback(written)

    x, _, index, _ = arguments(batch=128)
    x = np.tile(x, (1, 1, 20))  # large enough for a loop over rows
    mesh = jax.make_mesh((1,), ("rows",), (AxisType.Auto,), devices=jax.devices("cpu")[:1])
    in_specs = tuple(jax.P("rows") if n == varying else jax.P() for n in range(3))
    mapped = jax.shard_map(function, mesh=mesh, in_specs=in_specs, out_specs=jax.P("rows"))
    with mock.patch.object(jax, "device_count", lambda: 1):
        clear_caches()
        jax.tree.map(assert_same, jax.jit(mapped)(x, x, index), jax.jit(function)(x, x, index))
    clear_caches()


@pytest.mark.parametrize("way", WAYS)
def test_indexing_the_sharded_axis_itself(way):
    def function(x, i, index, mask):
        tl = jx.TensorList.from_array(x).dynamic().pop()[0]
        tl = jax.lax.fori_loop(0, 2, lambda k, tl: tl.set(k, tl[i]), tl)
        t = jx.Tensor(x)
        t[1::3].T[i] += 1
        t[t > 4] *= 2
        read = jx.at(x)[index].get(), jx.at(x)[x > 7].get(size=99), jx.arange(i, size=4)
        return read, jx.at(x)[index].set(0), tl.stack(size=8), t.array

    with sharded(way, function, *arguments()) as (jitted, placed):
        results = jitted(*placed)
    jax.tree.map(assert_same, results, jax.jit(function)(*arguments()))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "function",
    [
        lambda x, bad: (jx.at(x)[:, bad].get(), x.sum(0)),
        lambda x, bad: jx.getitem(jnp.arange(9.0), x[:, 0, 0].astype(int) + 2 * bad).sum(),
        lambda x, bad: jx.getitem(jnp.arange(6.0), bad) + x.sum(),
    ],
    ids=["sharded array", "sharded index", "another argument is sharded"],
)
def test_all_devices_raise_together(function, way):
    with sharded(way, function, arguments()[0], np.int32(0)) as (jitted, (x, _)):
        for _ in range(5):
            jax.block_until_ready(jitted(x, np.int32(0)))
            with raises_when_run("jindex: index"):
                jax.block_until_ready(jitted(x, np.int32(7)))


def test_a_check_inside_shard_map_asks_for_a_mode():
    mapped = jax.shard_map(
        jx.getitem, mesh=make_mesh("auto"), in_specs=jax.P("rows"), out_specs=jax.P("rows")
    )
    with pytest.raises(TypeError, match=r'shard_map.*mode="clip"'):
        mapped(jnp.zeros(8), jnp.zeros(8, int))


def test_explicit_results_follow_the_index_or_out_sharding():
    table, tokens = np.arange(24.0).reshape(6, 4), np.arange(8) % 6
    jx.getitem(table, 5)
    with jax.set_mesh(make_mesh("explicit")):
        tokens = jax.device_put(tokens, jax.P("rows"))
        for function in (lambda f: f, jax.jit):
            assert function(jx.getitem)(table, tokens).sharding.spec == jax.P("rows", None)
            moved = function(lambda t: jx.getitem(table, t, out_sharding=jax.P(None, "rows")))(
                tokens
            )
            assert moved.sharding.spec == jax.P(None, "rows")
        t = jx.Tensor(moved)
        t[5] = t[4]
        t[4] = 0
        assert t.array.sharding.spec == jax.P(None, "rows") and t[5, 0] == 16
    assert jx.getitem(jnp.asarray(table), 4).sharding.num_devices == 1


def test_two_processes():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    script = str(Path(__file__).with_name("distributed_worker.py"))
    workers = [subprocess.Popen([sys.executable, script, address, str(rank)]) for rank in range(2)]
    try:
        assert [worker.wait(timeout=120) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()


@pytest.mark.parametrize("way", [*WAYS[:2], "shard_map"])
def test_a_fenced_cotangent_stays_sharded(way):
    def loss(x):
        return jnp.exp(2 * jx.getitem(x, np.s_[:, :-9]) - jx.getitem(x, np.s_[:, 9:])).sum()

    x, gradient = np.linspace(0, 1, 32_000, dtype=np.float32).reshape(8, -1), jax.grad(loss)
    expected = gradient(x)
    if way == "shard_map":
        way, specs = "auto", {"in_specs": jax.P("rows"), "out_specs": jax.P("rows")}
        gradient = jax.shard_map(gradient, mesh=make_mesh(way), **specs)
    with sharded(way, gradient, x) as (jitted, placed):
        compiled = jitted.lower(*placed).compile()
    assert "all-gather" not in compiled.as_text()
    np.testing.assert_allclose(compiled(*placed), expected, 1e-5)
