"""A Tensor behaves as a NumPy array does, and never changes an array that a user holds."""

import copy
import operator
import pickle

import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import stateful

import jindex as jx
from tests.support import Random, assert_same, primitives, raises_when_run, split

seeds = st.integers(0, 2**32).map(Random)
AUGMENTED = (operator.iadd, operator.isub, operator.imul, operator.ixor, operator.ifloordiv)


def numpy_view(name, array, *arguments):
    if name == "diagonal":  # read-only in NumPy alone
        view = array.diagonal(*arguments)
        view.flags.writeable = array.flags.writeable
        return view
    if name == "broadcast_to":
        view = np.broadcast_to(array, *arguments)
        view.flags.writeable = array.flags.writeable and view.size <= array.size
        return view
    return getattr(array, name)(*arguments)


class Aliases(stateful.RuleBasedStateMachine):
    """Each step runs on NumPy arrays and on Tensors at once, and at the end again under jit."""

    @stateful.initialize(rng=seeds)
    def start(self, rng):
        shape = tuple(rng.int(1, 5) for _ in range(rng.int(1, 3)))
        self.initial = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
        self.arrays, x = [self.initial.copy()], jnp.array(self.initial)
        self.tensors, self.held = [jx.Tensor(x)], [(x, self.initial)]
        self.steps, self.indices = [], []

    def do(self, step, index=()):
        """`step(arrays, index)` acts on either list."""
        try:
            step(self.arrays, index)
        except (IndexError, ValueError) as error:
            with pytest.raises(
                (IndexError, ValueError) if "read-only" in str(error) else type(error)
            ):
                step(self.tensors, index)
        else:
            step(self.tensors, index)
            self.steps.append(step)
            self.indices.append(index)

    def choose(self, rng):
        number = rng.int(0, len(self.arrays) - 1)
        array = self.arrays[number]
        index = rng.index(array.shape, stray=0.03, windows=False)
        try:
            return number, index, array[index].shape
        except IndexError:
            return number, index, ()

    @stateful.rule(rng=seeds)
    def take(self, rng):
        number, index, _ = self.choose(rng)

        def step(arrays, index):
            taken = arrays[number][index]
            if isinstance(taken, np.ndarray):  # a copy is in C order in jindex
                arrays.append(taken if all(map(is_basic, index)) else taken.copy())
            elif isinstance(taken, jx.Tensor):
                arrays.append(taken)

        self.do(step, index)

    @stateful.rule(rng=seeds)
    def rearrange(self, rng):
        number = rng.int(0, len(self.arrays) - 1)
        shape = self.arrays[number].shape
        name, *arguments = rng.pick(
            ("transpose", tuple(rng.permutation(len(shape)).tolist())),
            ("reshape", rng.pick((-1,), (-1, 2), (2, 1, -1), (*shape[:1], -1), shape[::-1])),
            ("diagonal", rng.int(-1, 1), -1, 0),
            ("broadcast_to", (rng.int(1, 2), *shape)),
            ("squeeze",),
            ("copy",),
        )

        def step(arrays, _):
            array = arrays[number]
            is_numpy = isinstance(array, np.ndarray)
            arrays.append(
                numpy_view(name, array, *arguments)
                if is_numpy
                else getattr(array, name)(*arguments)
            )

        self.do(step)

    @stateful.rule(rng=seeds)
    def write(self, rng):
        number, index, shape = self.choose(rng)
        value = rng.array(rng.value_shape(shape), np.int32) + 10
        on_device = jnp.array(value)
        self.held.append((on_device, value))
        update = rng.pick(None, None, *AUGMENTED)

        def step(arrays, index):
            given = value if isinstance(arrays[number], np.ndarray) else on_device
            arrays[number][index] = update(arrays[number][index], given) if update else given

        self.do(step, index)

    @stateful.rule(rng=seeds)
    def write_from_an_alias(self, rng):
        number = rng.int(0, len(self.arrays) - 1)
        if self.arrays[number].ndim:
            self.do(lambda arrays, _: arrays[number].__setitem__(np.s_[::-1], arrays[number]))

    @stateful.rule(rng=seeds)
    def snapshot(self, rng):
        number = rng.int(0, len(self.arrays) - 1)
        export = rng.pick(
            lambda t: t.array, np.asarray, jnp.asarray, lambda t: jax.tree.leaves(t)[0]
        )
        self.held.append((export(self.tensors[number]), self.arrays[number].copy()))

    def teardown(self):
        for held, expected in getattr(self, "held", ()):
            np.testing.assert_array_equal(held, expected)
        if not hasattr(self, "arrays"):
            return
        for tensor, array in zip(self.tensors, self.arrays, strict=True):
            assert_same(tensor.array, array)
        leaves, rebuild = split(self.indices)

        @jax.jit
        def replay(x, leaves):
            tensors = [jx.Tensor(x)]
            for step, index in zip(self.steps, rebuild(leaves), strict=True):
                step(tensors, index)
            return [tensor.array for tensor in tensors]

        jax.tree.map(assert_same, replay(self.initial, leaves), self.arrays)


def is_basic(item):
    return item is None or item is ... or type(item) in (int, slice)


TestAliases = Aliases.TestCase
TestAliases.settings = hypothesis.settings(stateful_step_count=16)


def matrix():
    return jx.Tensor(jnp.arange(12.0).reshape(3, 4))


def test_eager_writes_reuse_the_buffer_until_it_is_handed_out():
    x = jnp.zeros((64, 64))
    t = jx.Tensor(x)

    def address():
        return t._buffer.contents.unsafe_buffer_pointer()

    t[0] = 1
    first = address()
    t[1] = t[0]
    t[2][::2] += 1
    t[[3, 3], t[0, :2].astype(int)] += 1
    assert address() == first != x.unsafe_buffer_pointer()
    held = t.array
    t[...] = 7
    assert address() != first and held.sum() == 64 + 64 + 32 + 1 and x.sum() == 0


@pytest.mark.parametrize(
    "keep",
    [
        lambda t: (lambda f: (f(), f)[1])(jax.jit(lambda: t[1:].array.sum())),
        lambda t: (lambda pullback: lambda: pullback(1.0)[0])(
            jax.vjp(lambda w: (w * t[1:].array).sum(), 1.0)[1]
        ),
        lambda t: (lambda pullback: lambda: pullback(1.0)[0])(
            jax.vjp(lambda w: jnp.sum(w * t), 1.0)[1]
        ),
        lambda t: t[...].array.sum,
        lambda t: t.copy().sum,
        lambda t: copy.copy(t).sum,
        lambda t: jx.getitem(t, ...).sum,
    ],
)
@pytest.mark.parametrize("disable_jit", [False, True])
def test_closures_and_residuals_survive_later_writes(keep, disable_jit):
    t = matrix()
    t[0] = 0
    with jax.disable_jit(disable_jit):
        kept = keep(t)
    t[0] = 0
    t[0] = 0
    assert kept() == 60


def test_a_failed_write_changes_nothing():
    t = matrix()
    t[0] = 1
    for index, value in ((9, 0), (0, [1, 2]), ([0, 9], 0), (0, 1j)):
        with pytest.raises((IndexError, ValueError, TypeError)):
            t[index] = value
    assert t.sum() == 64


def test_neither_the_array_nor_the_value_is_donated():
    x, value = np.zeros(4, np.float32), jnp.ones(4)
    t = jx.Tensor(x)
    x[0] = 5
    assert t[0] == 0
    for _ in range(2):
        t[...] = value
        t[1] = 3
    assert x.tolist() == [5, 0, 0, 0] and value.tolist() == [1] * 4


def test_scalars_are_copies_so_that_swaps_work():
    t = jx.Tensor(jnp.arange(3))
    t[0], t[2] = t[2], t[0]
    assert t.tolist() == [2, 1, 0]


def test_traced_offsets_give_views():
    @jax.jit
    def function(x, i):
        t = jx.Tensor(x)
        block = t[i][jx.window(i, 2)]
        block[::-1] = jnp.array([-1.0, -2.0])
        t[i : i + 2].T[0] += 100
        return t.array, block.layout.offset, block.base is t

    result, offset, has_base = function(matrix().array, 1)
    assert result.tolist() == [[0, 1, 2, 3], [104, -2, -1, 7], [108, 9, 10, 11]]
    assert offset == 5 and has_base
    with raises_when_run():
        function(matrix().array, 3)[0].block_until_ready()


def test_traced_lengths_serve_augmented_assignment():
    def program(t, i):
        t[t > 8] *= -1
        t[[0, 0], :i] += 100
        t[i:] //= 2
        t[i : i + 2] += 3
        rows = t[:i]
        rows -= 1
        dropped = t[t > 0]
        dropped += 5
        t[1:, 0][t[1:, 0] > 3] += t[0, 0]
        return t

    x = np.arange(12.0, dtype=np.float32).reshape(3, 4)
    assert_same(jax.jit(lambda x, i: program(jx.Tensor(x), i).array)(x, 2), program(x.copy(), 2))


@pytest.mark.parametrize(
    "use",
    [
        lambda t, s: s + 1,
        lambda t, s: s.array,
        lambda t, s: s.sum(),
        lambda t, s: jnp.sin(s),
        lambda t, s: s.__setitem__(0, 1),
        lambda t, s: t.__setitem__(t > 5, s),
        lambda t, s: s,
    ],
)
@pytest.mark.parametrize("select", [lambda t, i: t[t > i], lambda t, i: t[:i]])
def test_other_uses_of_a_traced_length_point_to_size(use, select):
    with pytest.raises(TypeError, match="size=K"):
        jax.jit(lambda i: use(t := matrix(), select(t, i)))(1)


def test_a_write_that_would_be_lost_raises():
    t = matrix()

    def write(tensor):
        tensor[0][0] = 1

    with pytest.raises(ValueError, match=r"boundary.*t\.copy\(\)"):
        jax.jit(write)(t)
    with pytest.raises(ValueError, match=r"boundary.*t\.copy\(\)"):
        jax.lax.scan(lambda carry, _: (carry, write(carry)), t, length=2)
    for inner in (
        jax.jit(lambda: write(t)),
        lambda: jax.lax.cond(True, lambda: write(t), lambda: None),
    ):
        with pytest.raises(ValueError, match=r"would be lost.*jax\.Ref"):
            inner()
    with pytest.raises(ValueError, match=r"overlaps.*t\.copy\(\)"):
        write(t.broadcast_to((2, 3, 4)))
    jax.jit(lambda t: write(t.copy()))(t)
    assert t[0, 0] == 0


def test_refs():
    ref = jax.new_ref(jnp.zeros((2, 3)))
    t = jx.Tensor(ref)
    t[0][[0, 2]] = [1, 2]
    before = t.array

    @jax.jit
    def step(ref):
        t = jx.Tensor(ref)
        t[t > 1] += 10
        jax.lax.fori_loop(0, 3, lambda i, _: t.T.__setitem__((i, 1), i), None)

    step(ref)
    assert ref[...].tolist() == [[1, 0, 12], [0, 1, 2]] and before.sum() == 3

    def loss(x):
        t = jx.Tensor(jax.new_ref(x))
        t[::2] *= t[1::2]
        return t.sum()

    assert jax.grad(loss)(jnp.arange(4.0)).tolist() == [1, 1, 3, 3]


def test_gradients_through_views_match_finite_differences_of_numpy():
    def program(t):
        inner = t[1:, ::-1].T
        inner[0] *= t[0, :2]
        t.reshape(2, 6)[1, ::2] += inner[1:, 0]
        t[[0, 0], [1, 1]] += t.diagonal()[1:]
        return sum((k + 1) * (row**2).sum() for k, row in enumerate(t))

    x = np.random.default_rng(0).normal(size=(3, 4))
    steps = 1e-6 * np.eye(12).reshape(12, 3, 4)
    expected = [(program(x + step) - program(x - step)) / 2e-6 for step in steps]
    for function in (lambda f: f, jax.jit):
        gradient = jax.grad(function(lambda x: program(jx.Tensor(x))))(x)
        np.testing.assert_allclose(gradient.ravel(), expected, rtol=1e-4, atol=1e-4)


def test_iteration_under_a_trace_is_one_split_and_still_sees_writes():
    names = primitives(jax.grad(lambda x: sum(row.sum() for row in jx.Tensor(x))), jnp.ones((9, 2)))
    assert "pad" not in names and "slice" not in names

    def running(t):
        for k, row in enumerate(t):
            t[(k + 1) % 3] += row
        return t

    for x in (np.arange(3, dtype=np.int32), np.arange(6, dtype=np.int32).reshape(3, 2)):
        assert_same(jax.jit(lambda x: running(jx.Tensor(x)).array)(x), running(x.copy()))


def test_empty_tensors():
    t = jx.Tensor(jnp.zeros((3, 0)))
    view = t[1:].T.reshape(0, 5)[:, ::2]
    view += 1
    assert view.array.shape == (0, 3) and t.array.shape == (3, 0) and list(t.T) == []


def test_layouts():
    t = matrix()
    assert t.base is None and t[1:][0].base is t and t[[1]].base is None
    assert t.layout == jx.Layout((3, 4), (4, 1), 0)
    assert t[::-1, 1].layout == jx.Layout((3,), (-4,), 9)
    assert t[1:2, None].layout.is_contiguous and not t.T.layout.is_contiguous
    assert t[:, ::2].reshape(-1).base is t and t[:, :3].reshape(-1).base is None
    assert t.swapaxes(-1, -2).layout == t.transpose(1, 0).layout == t.T.layout
    for refused in (lambda: t.transpose(0, -3), lambda: t.squeeze(2), lambda: t.diagonal(0, 0, 2)):
        with pytest.raises(np.exceptions.AxisError):
            refused()
    with pytest.raises(ValueError, match="Index it with 0"):
        t.squeeze(0)


def test_it_works_as_an_array():
    t, x = matrix(), np.arange(12.0, dtype=np.float32).reshape(3, 4)
    assert_same(jnp.sin(t), np.sin(x))
    assert_same((x - 2 * abs(-t) / (1 + t) ** 2).array, x - 2 * x / (1 + x) ** 2)
    assert_same((t @ t.T).array, x @ x.T)
    assert_same(jnp.asarray(jnp.reshape(t, -1)), x.ravel())
    assert t[0].nonzero()[0].tolist() == [1, 2, 3] and f"{t[1, 1, ...]:.1f}" == "5.0"
    assert len(t) == 3 and 5 in t and float(t[1, 1, ...]) == 5
    assert pickle.loads(pickle.dumps(t[0])).tolist() == x[0].tolist()
    with pytest.raises(TypeError, match="0-d"):
        iter(t[0, 0, ...])
