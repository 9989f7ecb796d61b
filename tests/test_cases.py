"""Inputs that native JAX gets wrong or refuses, and inputs as people really write them."""

import array
import enum

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jindex as jx
from jindex._dispatch import program
from tests.support import assert_same, equations, raises_when_run

X = np.arange(6, dtype=np.int32)
M, T = X.reshape(2, 3), np.arange(24, dtype=np.int32).reshape(2, 3, 4)


class Two:
    def __index__(self):
        return 2


class Colour(enum.IntEnum):
    BLUE = 1


@pytest.fixture(params=[lambda f: f, jax.jit], ids=["eager", "jit"])
def maybe_jit(request):
    return request.param


@pytest.mark.parametrize(
    ("x", "index"),
    [
        (M, (None, True)),
        (T, np.s_[:, True, :, 0]),
        (T, np.s_[False, 0]),
        (T, np.s_[:, [0], ..., [1]]),
        (T, (np.True_, np.array(1))),
        (X, [0, 2]),
        (X, []),
        (M, [[]]),
        (M, ([], [9])),
        (M, [True, False]),
        (M, np.array([], bool)),
        (M, ((1, 0), (2, 2))),
        (X, range(5, -1, -2)),
        (X, array.array("b", [-1, 2])),
        (X, Two()),
        (X, slice(Two(), np.uint8(5), np.int64(2))),
        (X, slice(-(10**30), 10**30, 10**30)),
        (X, Colour.BLUE),
        (X, np.uint64(3)),
        (X, np.array([1, 2], ">i4")),
        (X, [np.int8(-1), jnp.uint8(2), 0]),
        (np.float32(3), ()),
        (np.float32(3), (None, ..., True)),
    ],
)
def test_indices_as_people_write_them(x, index, maybe_jit):
    expected = np.array(x)
    expected[index] = 7
    assert_same(maybe_jit(lambda x: jx.getitem(x, index))(x), x[index])
    assert_same(maybe_jit(lambda x: jx.setitem(x, index, 7))(x), expected)


def test_lists_that_hold_tracers():
    x = np.arange(300)
    assert jax.jit(lambda i: jx.getitem(x, [[i, -1], [299, i + 1]]))(np.uint8(7)).tolist() == [
        [7, 299],
        [299, 8],
    ]
    assert jax.jit(lambda b: jx.setitem(M, [b, False], 0))(True).tolist() == [[0, 0, 0], [3, 4, 5]]
    assert jax.jit(lambda v: jx.setitem(X, np.s_[:2], [v, 9]))(2.5).tolist() == [2, 9, 2, 3, 4, 5]
    assert jax.jit(lambda i: jx.getitem(X, [i, 2**32 + 1], mode="wrap"))(
        np.uint32(2**32 - 1)
    ).tolist() == [3, 5]


@pytest.mark.parametrize("wide", [2**32 + 1, -(2**32), 2**63 + 1, 2**70])
def test_wide_host_indices(wide, maybe_jit):
    for index in (wide, np.array([wide])) if wide < 2**64 else (wide,):
        for mode, expected in (("fill", -1), ("wrap", wide % 6), ("clip", 5 * (wide > 0))):
            for entry in (index, jx.window(index, 1)):
                read = maybe_jit(lambda x: jx.getitem(x, entry, mode=mode, fill_value=-1))  # noqa: B023
                assert read(X).item() == expected
        with pytest.raises(IndexError, match=str(wide)):
            jx.getitem(X, index)


@pytest.mark.parametrize(
    "dtype", [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64]
)
def test_traced_indices_at_the_limits_of_their_type(dtype):
    x, limits = np.arange(300), np.iinfo(dtype)

    @jax.jit
    def read(i):
        entries = (i, jx.window(i, 2))
        reads = [
            jx.getitem(x, e, mode=m, fill_value=-1)
            for m in ("clip", "wrap", "fill")
            for e in entries
        ]
        return jnp.hstack([*reads, jx.at(x)[i:].count(), jx.at(x)[:i:-2].count()])

    with jax.enable_x64(limits.bits == 64):
        for i in {limits.min, limits.max, max(limits.min, -1)}:
            positions = [(i + 300 if i < 0 else i) + k for k in (0, 0, 1)]
            expected = [min(max(p, 0), 299) for p in positions] + [p % 300 for p in positions]
            expected += [p if 0 <= p < 300 else -1 for p in positions]
            assert read(dtype(i)).tolist() == [*expected, len(x[i:]), len(x[:i:-2])]


def test_a_narrow_negative_index(maybe_jit):
    assert maybe_jit(jx.getitem)(jnp.arange(300), jnp.int8(-1)) == 299


def test_out_of_range():
    for function in (lambda i: jx.getitem(X, i), lambda i: jx.setitem(X, i, 0)):
        with pytest.raises(IndexError, match=r"index 9 .* axis 0 with size 6.*\"clip\""):
            function(9)
        with raises_when_run(r"jindex: index 9 .* axis 0 with size 6.*\"clip\""):
            jax.jit(function)(9).block_until_ready()


def test_mode_and_gradient_agree(maybe_jit):
    gradient = jax.grad(lambda x, i: jx.getitem(x, i, mode="clip").sum())
    assert maybe_jit(gradient)(jnp.zeros(6), jnp.array([9])).tolist() == [0, 0, 0, 0, 0, 1]


def test_windows_at_the_edge(maybe_jit):
    def read(i, **options):
        return maybe_jit(lambda i: jx.getitem(X, jx.window(i, 3), **options))(i).tolist()

    def write(i, **options):
        return maybe_jit(lambda i: jx.setitem(X, jx.window(i, 3), 9, **options))(i).tolist()

    for function in (read, write):
        with pytest.raises(Exception, match=r"jindex: index window\(4, 3\) .* size 6"):
            function(4)
    assert read(4, mode="fill", fill_value=-1) == [4, 5, -1]
    assert write(4, mode="drop") == [0, 1, 2, 3, 9, 9]


def test_value_shapes():
    with pytest.raises(ValueError, match=r"\(2,\) .* \(0,\)"):
        jx.setitem(X, np.s_[0:0], [1, 2])
    assert jx.setitem(X, np.s_[0:2], [[7, 8]]).tolist() == [7, 8, 2, 3, 4, 5]


def test_untouched_elements_keep_their_bits(maybe_jit):
    assert maybe_jit(jx.setitem)(jnp.array([2**24 + 1, 0]), 1, 1.0).tolist() == [2**24 + 1, 1]
    x = jnp.array([-0.0, np.inf, np.nan, -0.0])
    for index in (np.s_[::3], np.array([True, False, False, True]), [0, 3]):
        result = maybe_jit(lambda x: jx.at(x[::-1])[index].multiply(1)[::-1])(x)  # noqa: B023
        assert np.asarray(result).tobytes() == np.asarray(x).tobytes()


def test_fill_reads_an_empty_axis(maybe_jit):
    read = maybe_jit(lambda i: jx.getitem(np.zeros((0, 2), np.float32), i, mode="fill"))
    assert_same(read(np.array([0])), np.full((1, 2), np.nan, np.float32))
    chained = maybe_jit(lambda i: jx.at(X)[i][2].get(mode="fill", fill_value=-1))
    assert chained(np.zeros(0, int)) == -1


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.int8, np.uint16, np.bool_])
def test_the_default_fill_value_is_that_of_jax(dtype):
    x = jnp.zeros(2, dtype)
    assert_same(jx.getitem(x, np.array([5]), mode="fill"), x.at[np.array([5])].get(mode="fill"))


def test_product_and_chain_rules(maybe_jit):
    def product(value, index):
        return jx.at(jnp.array([2.0, 1.0]))[index].multiply(value).sum()

    def chain(x, index):
        return jx.at(x)[index].apply(lambda v: v**2).sum()

    index = np.array([0, 0, 0])
    assert maybe_jit(jax.grad(product))(jnp.array([3.0, 0.0, 5.0]), index).tolist() == [0, 30, 0]
    assert maybe_jit(jax.grad(chain))(jnp.array([2.0, 1.0]), index).tolist() == [8 * 2**7, 1]


@pytest.mark.parametrize("index", [np.s_[:, ::-1], np.s_[:, np.array([0, 2, 2])], np.s_[1]])
@pytest.mark.parametrize("shape", [(3,), (3, 1), (3, 3)])
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_apply_refuses_to_broadcast_its_closure(index, shape, transform):
    def scaled(x, weights):
        return jx.at(x)[index].apply(lambda v: v * weights)

    with jax.numpy_rank_promotion("allow"), pytest.raises(ValueError, match="elementwise"):
        transform(scaled)(jnp.ones((3, 3)), jnp.ones(shape))


def test_apply_sees_what_it_closes_over_now():
    scale = [2]

    def scaled(v):
        return v * scale[0]

    for scale[0] in (2, 3):
        assert jx.at(X)[[1, 1]].apply(scaled)[1] == scale[0] ** 2


def test_traced_selections():
    assert jax.jit(lambda mask: jx.setitem(X, mask, 0))(X > 3).tolist() == [0, 1, 2, 3, 0, 0]
    assert jax.jit(lambda i: jx.at(X)[i : i + 3].get())(2).tolist() == [2, 3, 4]
    assert jax.jit(lambda i: jx.at(X)[:i].sum())(4) == 6


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: jx.getitem(x, np.s_[k : k + 6 : 2]),
        lambda x, k: jx.getitem(x, np.s_[k - 5, k + 4 : k : -1]),
        lambda x, k: jx.setitem(x, np.s_[:, k : k + 6 : 2], float(k)),
        lambda x, k: jx.getitem(x, [k, k - 2, 3]),
        lambda x, k: jx.at(x)[jnp.asarray(np.array([k, 2, -k], np.int32))].add(1),
        lambda x, k: jx.getitem(x, 4 * k, mode="fill"),
        lambda x, k: jx.getitem(x, jx.window(3 * k, 4), mode="wrap"),
        lambda x, k: jx.setitem(x, np.arange(16) < k + 2, 0),
        lambda x, k: jx.at(x)[k][k : k + 5][2].set(1),
        lambda x, k: jx.Tensor(x)[k + 1].T[k : k + 3].array,
        lambda x, k: jx.TensorList.from_array(x).set(k, np.ones(13, np.float32)),
        lambda x, k: jax.grad(lambda x: jx.at(x)[k, k : k + 2].sum())(x),
    ],
)
def test_new_offsets_and_index_values_compile_nothing(function, monkeypatch):
    x = jnp.zeros((16, 13))
    function(x, 0)
    chex.clear_trace_counter()
    monkeypatch.setattr(program, "_execute", chex.assert_max_traces(program._execute, n=0))
    for k in range(1, 5):
        function(x, k)


@pytest.mark.parametrize(
    "index",
    [np.s_[1:-1, 2:], np.s_[::2, 1::3], np.s_[::-1, ::-2], np.s_[3], np.s_[:, ::64], np.s_[::50]],
)
@pytest.mark.parametrize("width", [256, 255])
def test_a_slice_write_builds_no_index_the_size_of_its_window(index, width):
    x = jnp.zeros((257, width))
    window = np.zeros(x.shape)[index].size
    for function in (
        lambda x: jx.setitem(x, index, 1),
        jax.grad(lambda x: jx.setitem(x, index, 1).sum()),
    ):
        outputs = [v.aval for e in equations(jax.make_jaxpr(function)(x)) for v in e.outvars]
        assert all(aval.size < window / 4 for aval in outputs if aval.dtype.kind == "i")


@pytest.mark.parametrize("kind", [np.asarray, jnp.asarray])
@pytest.mark.parametrize(
    "index", [lambda m: m, lambda m: (2, m[0]), lambda m: (m[:, 0], np.array([4]))]
)
def test_a_remembered_parse_follows_each_mask(index, kind):
    x, rng = np.arange(20, dtype=np.float32).reshape(4, 5), np.random.default_rng(0)
    for count in (0, 7, 7, 7, 1, 20, 12, 7):
        mask = (rng.permutation(20) < count).reshape(4, 5)
        selected, chosen = jx.at(jnp.asarray(x))[index(kind(mask))], x[index(mask)]
        assert_same(selected.get(), chosen)
        assert_same(selected.sum(), chosen.sum())
        assert_same(selected.get(size=20, fill_value=0), np.pad(chosen, (0, 20 - len(chosen))))
        for value in (-1, -chosen):
            expected = x.copy()
            expected[index(mask)] = value
            assert_same(selected.set(value), expected)


def test_a_remembered_parse_still_checks_each_call():
    x = jnp.asarray(M)
    for make in (int, np.array, lambda i: np.array([i, 0]), lambda i: jnp.array([i, 0])):
        for i in (0, 2, -3, -1):
            assert_same(jx.getitem(x, (1, make(i))), M[1, make(i)])
        with pytest.raises(IndexError, match=r"index 3 .* axis 1"):
            jx.getitem(x, (1, make(3)))
        with pytest.raises(IndexError, match="index -1"):
            jx.getitem(x, (1, make(-1)), wrap_negative_indices=False)
    assert jx.getitem(x, True).shape == (1, 2, 3) and jx.getitem(x, 1).shape == (3,)
    signs = [np.signbit(jx.setitem(jnp.ones(1), 0, zero)[0]) for zero in (0.0, -0.0)]
    assert signs == [False, True]


def test_huge_axes():
    x = jax.ShapeDtypeStruct((2**31 + 5,), np.bool_)
    with pytest.raises(OverflowError, match="x64"):
        jax.eval_shape(jx.getitem, x, -1)
    assert jax.eval_shape(lambda x: jx.getitem(x, -1), x).shape == ()
    with jax.enable_x64(True):
        last = jax.jit(lambda i: jx.getitem(jax.lax.iota(np.int64, 2**31 + 5), i, mode="clip"))
        assert last(np.int32(-1)) == 2**31 + 4
