"""jindex under the rest of JAX: export, donation, threads, and so on."""

import concurrent.futures
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jindex as jx
from tests.support import assert_same


def through_tensor(x, i, index, mask):
    t = jx.Tensor(x)
    with jx.default_mode("clip"):
        t[:, i][..., ::2] += 1
        t.T[1] *= 2
    return t.array


# Each leaves the first axis whole.
FEATURES = {
    "slices": lambda x, i, index, mask: jx.at(x)[:, ::-2, None, 1].get(),
    "strided write": lambda x, i, index, mask: jx.at(x)[:, ::2, 1::3].set(2),
    "folded write": lambda x, i, index, mask: jx.at(x)[:, ::2].multiply(2),
    "gather": lambda x, i, index, mask: jx.at(x)[:, index, i].get(mode="fill"),
    "columns": lambda x, i, index, mask: jx.at(x)[:, index].set(x[:, :5], mode="drop"),
    "points": lambda x, i, index, mask: jx.at(x)[:, index, index].set(x[:, :5, 0], mode="clip"),
    "add": lambda x, i, index, mask: jx.at(x)[:, :, index].add(1, mode="wrap"),
    "half add": lambda x, i, index, mask: jx.at(x.astype(jnp.bfloat16))[:, index].add(
        1, mode="wrap"
    ),
    "divide": lambda x, i, index, mask: jx.at(x)[:, index].divide(2, mode="clip"),
    "apply": lambda x, i, index, mask: jx.at(x)[:, index].apply(jnp.sin, mode="clip"),
    "picks": lambda x, i, index, mask: jx.at(x)[jnp.arange(x.shape[0]), i].get(mode="clip"),
    "mask write": lambda x, i, index, mask: jx.at(x)[:, mask].set(0),
    "mask read": lambda x, i, index, mask: jx.at(x)[:, mask].get(size=9, mode="fill"),
    "mask rows": lambda x, i, index, mask: jx.at(x)[:, mask].set(x[:, 0], mode="drop"),
    "traced slice": lambda x, i, index, mask: jx.at(x)[:, :i].add(1),
    "proved slice": lambda x, i, index, mask: jx.at(x)[:, i : i + 2].get(mode="clip"),
    "window": lambda x, i, index, mask: jx.at(x)[:, jx.window(i, 5)].set(0, mode="wrap"),
    "chain": lambda x, i, index, mask: jx.at(x)[:, index][:, 1:, ::2].add(1, mode="clip"),
    "mean": lambda x, i, index, mask: jx.at(x)[:, mask].mean(),
    "sliding": lambda x, i, index, mask: jx.sliding_window_view(x, 3, axis=1, step=2),
    "repeat": lambda x, i, index, mask: jx.at(x)[:, jnp.arange(12) // 2].get(),
    "edge": lambda x, i, index, mask: jx.at(x)[..., np.minimum(np.arange(40), 6)].get(),
    "dense sum": lambda x, i, index, mask: jx.at(x)[..., np.arange(200) ** 2 % 7].add(1),
    "tensor": through_tensor,
}
LINEAR = (
    "slices",
    "folded write",
    "gather",
    "columns",
    "points",
    "mask write",
    "mask read",
    "mask rows",
    "window",
    "sliding",
    "repeat",
    "edge",
)


def arguments(batch=8):
    x = np.random.default_rng(0).integers(1, 9, (batch, 6, 7)).astype(np.float32)
    return x, np.int32(2), np.array([4, 1, 4, -1, 0], np.int32), x[0] > 7


def with_gradient(feature):
    def function(x, *rest):
        return feature(x, *rest), jax.grad(lambda x: (feature(x, *rest) ** 2).sum().astype(float))(
            x
        )

    return function


@pytest.mark.parametrize("name", FEATURES)
def test_export_with_a_symbolic_batch(name):
    function = jax.jit(with_gradient(FEATURES[name]))
    x, *rest = arguments()
    symbolic = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 6, 7"), x.dtype)
    exported = jax.export.export(function)(symbolic, *rest)
    jax.tree.map(assert_same, exported.call(*arguments(3)), function(*arguments(3)))


def test_export_of_a_list_of_symbolic_elements():
    function = jax.jit(lambda x: jx.TensorList.empty(2, x.shape, x.dtype).append(x).stack(size=2))
    symbolic = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b"), np.float32)
    assert jax.export.export(function)(symbolic).call(jnp.ones(2)).tolist() == [[1, 1], [0, 0]]


def test_exporting_a_check_names_the_fix():
    with pytest.raises(ValueError, match=r'cannot be exported.*mode="clip"'):
        jax.export.export(jax.jit(jx.getitem))(jnp.zeros(3), 1)


@pytest.mark.parametrize("name", FEATURES)
def test_remat_jacfwd_eval_shape_and_disable_jit(name):
    x, *rest = arguments(2)

    def feature(x):
        return FEATURES[name](x, *rest)

    expected = jax.jit(lambda x: FEATURES[name](x, *map(jnp.asarray, rest)))(x)
    assert jax.eval_shape(FEATURES[name], x, *rest).shape == expected.shape
    with jax.disable_jit():
        assert_same(feature(x), expected)
        assert_same(jx.getitem(x, ...), x)
    assert_same(jax.jacrev(jax.checkpoint(feature))(x), jax.jacfwd(feature)(x).astype(x.dtype))


@pytest.mark.parametrize("name", LINEAR)
def test_linear_transpose(name):
    @jax.jit
    def transposed_twice(x, *rest):
        result, pullback = jax.vjp(lambda x: FEATURES[name](x, *rest), x)
        return jax.linear_transpose(lambda x: FEATURES[name](x, *rest), x)(result), pullback(result)

    jax.tree.map(assert_same, *transposed_twice(*arguments(2)))


@pytest.mark.parametrize(
    "write",
    [
        lambda x, i: jx.setitem(x, i, 1),
        lambda x, i: jx.setitem(x, np.s_[:, i], 1),
        lambda x, i: jx.at(x)[i : i + 2].add(1),
        lambda x, i: jx.setitem(x, np.s_[::32, ::-16], 1),
        lambda x, i: jx.setitem(x, i + jnp.array([0, 5, 5]), 1),
        lambda x, i: jx.at(x)[:, i + jnp.array([0, 5, 5])].add(1),
    ],
)
def test_a_write_to_a_donated_buffer_stays_in_place(write):
    x = jnp.zeros((256, 512))
    compiled = jax.jit(write, donate_argnums=0).lower(x, 3).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < x.nbytes / 8
    address = x.unsafe_buffer_pointer()
    assert compiled(x, 3).unsafe_buffer_pointer() == address


def test_calls_from_several_threads():
    x = jnp.arange(40)

    def work(k):
        mode, expected = (("clip", 39), ("wrap", k))[k % 2]
        with jx.default_mode(mode):
            written = jx.setitem(x, np.s_[k : k + k % 5], -1)
            return jx.getitem(x, 40 + k) == expected and (written < 0).sum() == k % 5

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(32)))


CACHED_PROGRAM = """
import jax, numpy as np, jindex as jx
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
jax.jit(lambda x, i: jx.at(x)[i : i + 2].set(x[:2], mode="drop"))(np.zeros(5), 1)
print(sum(hits))
"""


def test_a_named_mode_hits_the_persistent_cache(tmp_path):
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    command = [sys.executable, "-c", CACHED_PROGRAM]
    hits = [
        subprocess.check_output(command, env=os.environ | settings, text=True) for _ in range(2)
    ]
    assert list(map(int, hits)) == [0, 1]


@pytest.mark.parametrize("around", [lambda f: f, jax.jit])
@pytest.mark.parametrize("length", [50, 5000])
def test_linear_transpose_gives_only_the_last_duplicate_its_share(length, around):
    x, index = np.arange(1, length + 1, dtype=np.float32), np.arange(40) % 25
    write = around(lambda x, value: jx.setitem(x, index, value))
    of_x, of_value = jax.linear_transpose(write, x, x[index])(x)
    assert_same(of_x, x * (np.arange(length) >= 25))
    assert_same(of_value, x[index] * (np.arange(40) >= 15))
