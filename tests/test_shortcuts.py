"""Reads between writes to constant windows, and the gradients of several reads of one array."""

import gc
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy import s_

import jindex as jx
from benchmarks.rivals import Jindex, Native, NumPy
from jindex._dispatch.joined_gradients import MARKED
from jindex._dispatch.patchwork import PATCHWORKS
from jindex._plan.costs import LOOPING
from tests.support import assert_same, forced, randomised, temporary_bytes
from tests.tilings import spelled, tiling

X = np.arange(600, dtype=np.float32).reshape(100, 6) % 7


@pytest.fixture(autouse=True, scope="module")
def _at_any_size():
    costs = replace(
        LOOPING, shortcut_size=0, joined_gradient_size=0, redone_writes=2, settled_row=0
    )
    with forced(costs):
        yield


def part_of(rng, box):
    ends = [sorted(rng.int(0, len(span) - 1) for _ in range(2)) for span in box]
    return tuple(span[first : last + 1] for span, (first, last) in zip(box, ends, strict=True))


def random_program(rng):
    """Writes that tile x, or nearly, with reads in between. It is linear in x."""
    shape = tuple(rng.pick(2, 3, 4, 7) for _ in range(rng.int(1, 3)))
    whole = tuple(map(range, shape))
    boxes = tiling(rng, whole)[:9]

    def index(box):
        return (*(spelled(rng, span) for span in box), *[None] * rng.chance(0.1))

    def read():
        box = rng.pick(*boxes)
        return index(rng.pick(box, box, part_of(rng, box), part_of(rng, whole)))

    written = [boxes[k] for k in rng.permutation(len(boxes))[: rng.pick(None, None, -1)]]
    written += [rng.pick(*boxes)] * rng.chance(0.2)
    steps = [
        (rng.pick("set", "set", "set", "add"), window, [read(), window][: rng.int(0, 2)])
        for window in map(index, written)
    ]
    shapes = [rng.value_shape(np.empty(shape)[window].shape) for _, window, _ in steps]
    is_blank, last = rng.chance(0.3), [read() for _ in range(rng.int(0, 4))]

    def program(ix, x, xp=jnp):
        given, seen = x, []
        x = xp.zeros_like(x) if is_blank else x
        for (update, window, reads), value_shape in zip(steps, shapes, strict=True):
            seen += [ix.get(x, at).ravel() for at in reads]
            source = seen[-1] if reads else given.ravel()
            x = getattr(ix, update)(x, window, -xp.resize(source[::-1], value_shape))
        return x, *seen, *(ix.get(a, at).ravel() for a in (x, given) for at in last)

    return program, shape


@randomised
def test_values(rng):
    program, shape = random_program(rng)
    x = rng.array(shape, rng.pick(np.float32, jnp.bfloat16, np.complex64))
    expected = program(NumPy, x, np)
    jax.tree.map(assert_same, jax.jit(lambda x: program(Jindex, x))(x), expected)
    lanes = jax.jit(jax.vmap(lambda x: program(Jindex, x), -1))(np.stack([0 * x, x], -1))
    jax.tree.map(assert_same, tuple(lane[1] for lane in lanes), expected)


@randomised
def test_gradients(rng):
    program, shape = random_program(rng)
    x = rng.array(shape, np.float32)
    weights = [rng.array(result.shape, np.float32) for result in program(NumPy, x, np)]

    def loss(x, ix=Jindex, xp=jnp):
        return sum((a * w).sum() for a, w in zip(program(ix, x, xp), weights, strict=True))

    gradient = rng.pick(
        jax.grad(loss),
        jax.grad(jax.jit(loss)),
        jax.grad(jax.checkpoint(loss)),
        jax.jacfwd(loss),
        lambda x: jax.linear_transpose(jax.linearize(loss, x)[1], x)(1.0)[0],
        lambda x: jax.vmap(jax.grad(loss), -1)(jnp.stack([x, x], -1))[1],
        lambda x: jax.grad(lambda xs: jax.vmap(loss, -1)(xs).sum())(jnp.stack([x, x], -1))[..., 1],
    )
    basis = np.eye(x.size, dtype=x.dtype).reshape(-1, *shape)
    expected = np.float32([loss(unit, NumPy, np) for unit in basis]).reshape(shape)
    assert_same(jax.jit(gradient)(x), expected)


def leapfrog(ix, x):
    x = ix.set(x, s_[:, 3:], ix.get(x, s_[:, 3:]) - ix.get(x, s_[:, :3]) ** 2)
    return ix.set(x, s_[:, :3], ix.get(x, s_[:, :3]) + ix.get(x, s_[:, 3:]))


def neighbours(ix, x):
    return sum(ix.get(x, s_[:, k : k + 2]) * ix.get(x, s_[:, 4 - k, None]) for k in range(5))


def blurred(ix, x):
    return (ix.get(x, s_[:-2]) - 2 * ix.get(x, s_[1:-1]) + ix.get(x, s_[2:])) * x[1:-1]


def test_reads_do_not_keep_writes_from_being_joined():
    text = jax.jit(lambda x: leapfrog(Jindex, x)).lower(X).compile().as_text()
    assert " concatenate(" in text and " dynamic-update-slice(" not in text


def test_writes_that_are_not_joined_stay_in_place():
    def function(x):
        for k in range(3):
            x = jx.setitem(x, k, jx.getitem(x, k + 1) + 1)
        return x

    x = np.zeros((100, 1000), np.float32)
    assert "jindex_either" in str(jax.make_jaxpr(function)(x))
    if LOOPING.fence == "barrier":  # older XLA copies x in such a loop in any case
        assert temporary_bytes(lambda x: lax.fori_loop(0, 9, lambda _, x: function(x), x), x) < 9999


@pytest.mark.parametrize("program", [leapfrog, neighbours, blurred])
def test_other_transforms_give_natives_result(program):
    def derivatives(ix, x):
        def loss(x):
            return (program(ix, x) ** 2).sum()

        def stepped(x):
            return lax.scan(lambda x, _: (x + 1, loss(x)), x, length=2)[1].sum()

        return (
            jax.jvp(jax.grad(loss), (x,), (x,)),
            jax.grad(lambda x: jax.grad(loss)(x).sum())(x),
            jax.grad(stepped)(x),
            jax.jacrev(lambda x: program(ix, x)[:2])(x),
        )

    ours, native = (jax.jit(derivatives, static_argnums=0)(ix, X % 2) for ix in (Jindex, Native))
    jax.tree.map(assert_same, ours, native)


@pytest.mark.parametrize("program", [leapfrog, neighbours, blurred])
@pytest.mark.parametrize("lanes", ["b", "2"])
def test_a_gradient_can_be_exported(program, lanes):
    def gradient(ix):
        return jax.jit(jax.vmap(jax.grad(lambda x: program(ix, x).sum())))

    xs = np.stack([X, -X])
    abstract = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"{lanes}, 100, 6"), X.dtype)
    assert_same(jax.export.export(gradient(Jindex))(abstract).call(xs), gradient(Native)(xs))


def test_a_pullback_can_be_called_twice():
    def function(x):
        half, pullback = jax.vjp(lambda x: leapfrog(Jindex, x), x)
        return pullback(half)[0] + pullback(x)[0]

    _, pullback = jax.vjp(lambda x: leapfrog(Native, x), jnp.asarray(X))
    assert_same(jax.jit(function)(X), pullback(leapfrog(NumPy, X) + X)[0])


def test_a_cotangent_that_is_doubled_many_times():
    def loss(x):
        whole = jx.getitem(x, ...)
        for _ in range(60):
            whole = whole + whole
        return whole.sum() + 2.0**60 * sum(jx.getitem(x, s_[:, k]).sum() for k in range(6))

    assert_same(jax.jit(jax.grad(loss))(X), np.full_like(X, 2.0**61))


@pytest.mark.parametrize("program", [leapfrog, neighbours, blurred])
def test_on_a_mesh_of_one_device(program):
    def step(ix):
        return jax.jit(jax.value_and_grad(lambda x: (program(ix, x) * 2).sum()))

    expected = step(Native)(X)
    kinds = (jax.sharding.AxisType.Explicit,)
    with jax.set_mesh(jax.make_mesh((1,), ("rows",), kinds, devices=jax.devices()[:1])):
        jax.tree.map(assert_same, step(Jindex)(jax.device_put(X, jax.P("rows"))), expected)


def test_a_value_is_read_back_as_it_was_rounded():
    def function(x, value):
        x = jx.setitem(x, s_[:, :3], value)
        seen = jx.getitem(x, s_[:, :3])
        return jx.setitem(x, s_[:, 3:], seen), seen.astype(np.float32)

    _, seen = jax.jit(function)(X.astype(jnp.bfloat16), np.full((100, 3), 1.001, np.float32))
    assert_same(seen, np.ones((100, 3), np.float32))


def test_a_slice_length_is_still_proved():
    def function(x):
        x = jx.setitem(x, 0, 1.0)
        start, again = (jx.getitem(x, (1, 2)).astype(int) for _ in range(2))
        return jx.getitem(x, s_[start : again + 2])

    assert_same(jax.jit(function)(X), X[1:3])


@pytest.mark.parametrize("transform", [lambda f: f, jax.grad, lambda f: jax.grad(jax.jit(f))])
def test_no_tracer_outlives_its_trace(transform):
    def function():
        return jax.jit(transform(lambda x: neighbours(Jindex, leapfrog(Jindex, x)).sum()))

    before = {*MARKED.by_id, *PATCHWORKS.by_id}
    function()(X)
    gc.collect()
    assert {*MARKED.by_id, *PATCHWORKS.by_id} <= before
    with jax.checking_leaks():
        function()(X)
