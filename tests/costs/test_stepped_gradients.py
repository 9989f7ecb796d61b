"""The gradients of large strided reads, which are chosen by how their cotangent is made."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import s_

import jindex as jx
from tests.costs.inputs import numbered
from tests.support import assert_same, equations, primitives, temporary_bytes

READS = [
    ((91, 111), s_[::2, ::2]),
    ((91, 111), s_[5::3, -2:9:-4]),
    ((96, 96), s_[1::2, 1::2]),
    ((96, 96), s_[::3, 4::3]),
    ((100, 100), s_[:, 1::3]),
    ((6, 25, 25, 3), s_[1:, ::2, 1::2]),
    ((5, 41, 43), s_[2, 3::4, ::17]),
    ((9000,), s_[2::3]),
]
# Each is a loss of what was read, and its cotangent.
LOSSES = {
    "stored": (lambda y, w: (y * w).sum(), lambda y, w: w),
    "computed": (lambda y, w: (y * (w + 1)).sum(), lambda y, w: w + 1),
    "sliced": (lambda y, w: (y * y).sum(), lambda y, w: 2 * y),
}


def gradient_of(index, making):
    return jax.grad(lambda x, w: LOSSES[making][0](jx.getitem(x, index), w))


@pytest.mark.parametrize(("shape", "index"), READS)
@pytest.mark.parametrize("making", LOSSES)
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_every_spread_gives_numpys_gradient(shape, index, making, dtype):
    x = numbered(shape).astype(dtype)
    w, expected = x[index][::-1].copy(), np.zeros_like(x)
    w.flat[0] = np.inf  # a repeat must not let it reach its neighbours
    expected[index] = LOSSES[making][1](x[index], w)
    gradient = gradient_of(index, making)
    assert_same(jax.jit(gradient)(x, w), expected)
    lanes = jax.jit(jax.vmap(gradient, (1, None)))(np.stack([x, x], 1), w)
    assert_same(lanes, np.stack([expected] * 2))


@pytest.mark.parametrize(("shape", "index"), READS[:4])
def test_a_planned_gradient_composes_with_other_transforms(shape, index):
    def cubes(get):
        return lambda x: (get(x * x) * (w + 1) * get(x)).sum()

    def derivatives(loss, x):
        both = jnp.stack([x, x], -1)
        return (
            jax.jvp(jax.grad(loss), (x,), (x,)),
            jax.grad(lambda x: jax.grad(loss)(x).sum())(x),
            jax.grad(lambda xs: jax.vmap(loss, -1)(xs).sum())(both),
            jax.grad(jax.checkpoint(jax.jit(loss)))(x),
            jax.linearize(loss, x)[1](x % 2),
        )

    x = numbered(shape) % 4
    w = x[index]
    ours = jax.jit(lambda x: derivatives(cubes(lambda x: jx.getitem(x, index)), x))(x)
    jax.tree.map(assert_same, ours, jax.jit(lambda x: derivatives(cubes(lambda x: x[index]), x))(x))


@pytest.mark.parametrize(
    ("making", "paddings", "selects"), [("stored", 1, 0), ("computed", 1, 1), ("sliced", 2, 0)]
)
def test_the_cotangent_decides_how_a_grid_is_spread(making, paddings, selects):
    x = numbered((91, 111))
    steps = list(equations(jax.make_jaxpr(gradient_of(s_[::2, ::2], making))(x, x[::2, ::2])))
    widths = [e.params["padding_config"] for e in steps if e.primitive.name == "pad"]
    assert sum(any(interior for *_, interior in w) for w in widths) == paddings
    assert sum(e.primitive.name == "select_n" for e in steps) == selects


def test_a_gradient_that_is_fused_with_that_of_x_is_a_select_and_stores_nothing():
    def pulled_back(x, w):
        return jax.vjp(lambda x: jx.getitem(x * x, s_[:, ::2]), x)[1](w)

    x = numbered((91, 111))
    assert "select_n" in primitives(pulled_back, x, x[:, ::2])
    assert temporary_bytes(pulled_back, x, x[:, ::2]) < x.nbytes / 8
