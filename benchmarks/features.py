"""The remaining features under jit, each beside the way it is written in native JAX."""

import functools
import itertools
import operator

import jax
import jax.numpy as jnp
import numpy as np
from numpy import s_

import jindex as jx
from benchmarks.accesses import BF16, F32, data, distinct, ints, named
from benchmarks.rivals import both
from benchmarks.timing import jitted_race


def features():
    x, rows, columns = data((1000, 1000)), ints(1000, 300), ints(999, 400)
    start = ints(1000)
    yield from _with_gradient(
        "oindex read",
        lambda x, r, c: x[r[:, None], c],
        lambda x, r, c: jx.at(x).oindex[r, c].get(),
        *(x, rows, columns),
    )
    yield from _with_gradient(
        "chained read",
        lambda x, r, c: x[r][:, c],
        lambda x, r, c: jx.at(x)[r][:, c].get(),
        *(x, rows, columns),
    )
    yield from _with_gradient(
        "sum of a prefix",
        lambda x, n: jnp.where(jnp.arange(1000)[:, None] < n, x, 0).sum(),
        lambda x, n: jx.at(x)[:n].sum(),
        *(x, start),
    )
    yield from _with_gradient(
        "ring write of columns",
        lambda x, i, v: x.at[:, (i + jnp.arange(200)) % 1000].set(v),
        lambda x, i, v: jx.setitem(x, s_[:, jx.window(i, 200)], v, mode="wrap"),
        *(x, start, x[:, :200]),
    )
    yield from _with_gradient(
        "tanh after a column write",
        lambda x, i: jnp.tanh((x * x).at[:, i].set(1.0)),
        lambda x, i: jnp.tanh(jx.at(x * x)[:, i].set(1.0)),
        *(x, start),
    )
    yield from _with_gradient(
        "tanh after a reversed write",
        lambda x, v: jnp.tanh((x * x).at[:, -9:8:-1].set(v)),
        lambda x, v: jnp.tanh(jx.at(x * x)[:, -9:8:-1].set(v)),
        *(x, x[:, -9:8:-1]),
    )
    yield from _with_gradient(
        "bfloat16 block add between products",
        lambda x, v: 3 * (x * x).at[100:500, 200:900].add(v),
        lambda x, v: 3 * jx.at(x * x)[100:500, 200:900].add(v),
        *(x.astype(BF16), data((400, 700), BF16)),
    )
    yield from _with_gradient(
        "tanh of rows set in zeros",
        lambda v, r: jnp.tanh(jnp.zeros(x.shape).at[r].set(v)),
        lambda v, r: jnp.tanh(jx.setitem(jnp.zeros(x.shape), r, v)),
        *(x[:100], distinct(1000, 100)),
    )
    yield from _with_gradient(
        "columns of a power-of-two row, times a matrix",
        lambda x, c, w: x[:, c] @ w,
        lambda x, c, w: jx.getitem(x, s_[:, c]) @ w,
        *(data((1024, 1024)), columns, data((400, 8))),
    )
    for name, function in (
        ("tanh of even columns", lambda get, x: jnp.tanh(get(x, s_[:, ::2]))),
        ("weighted columns of a product", lambda get, x: get(x * x, s_[:, 1::3]) * x[:, :333]),
        ("even less odd columns", lambda get, x: get(x, s_[:, ::2]) - get(x, s_[:, 1::2])),
    ):
        rivals = (functools.partial(function, get) for get in (operator.getitem, jx.getitem))
        yield from _with_gradient(name, *rivals, x)
    for function, dtype in FUSED:
        name = f"{function.__name__.replace('_', ' ')}, {np.dtype(dtype).name}"
        yield from _with_gradient(name, *both(function).values(), (x / 8).astype(dtype), start)
    for size, step in ((5, 1), (8, 4), (400, 160)):
        yield from _with_gradient(
            f"sliding windows of {size}, {step} apart",
            functools.partial(_windows_by_index, size, step),
            functools.partial(jx.sliding_window_view, window_shape=size, axis=1, step=step),
            data((16, 20_000)),
        )
    for update in ("multiply", "max", "divide", "power", "apply"):
        for kind, index in (("distinct", distinct(20_000, 5000)), ("repeated", ints(20_000, 5000))):
            yield f"{update} at {kind} rows", functools.partial(_updated, update, index)
    for count in (512, 8192):
        yield named(
            f"grad of {count} rows of",
            "get",
            (32_000, 256),
            ints(32_000, count),
            BF16,
            gradient=True,
        )


def gaussian_likelihood(ix, x, _):
    mean, log_variance = ix.get(x, s_[:, :500]), ix.get(x, s_[:, 500:])
    return log_variance + mean**2 * jnp.exp(-log_variance)


def laplacian(ix, x, _):
    sides = s_[2:, 1:-1], s_[:-2, 1:-1], s_[1:-1, 2:], s_[1:-1, :-2]
    return sum(ix.get(x, side) for side in sides) - 4 * ix.get(x, s_[1:-1, 1:-1])


def diffusion_steps(ix, x, _):
    def step(x, _):
        return ix.add(x, s_[1:-1, 1:-1], 0.1 * laplacian(ix, x, None)), None

    return jax.lax.scan(step, ix.get(x, s_[:300, :300]), length=10)[0]


def points_added_after_a_bias(ix, x, i):
    rows, columns = (jnp.arange(6000) * 7919 + i) % 1000, (jnp.arange(6000) * 31 + i) % 997
    return ix.add(x + ix.get(x, 0), (rows, columns), 1.0)


def grid_set_with_repeats(ix, x, i):
    lines = (jnp.arange(400) ** 2 + i) % 1000
    return ix.set(x, (lines[:, None], lines), ix.get(x, s_[:400, :400]))


def column_set_after_tanh(ix, x, i):
    return ix.set(jnp.tanh(x), s_[:, i], 0.0)


def sigmoid_of_a_block_put_back(ix, x, _):
    return ix.set(x, s_[:, 100:700], jax.nn.sigmoid(ix.get(x, s_[:, 100:700])))


def tanh_after_part_of_a_column(ix, x, i):
    return jnp.tanh(ix.set(x * x, s_[9:-9, i], 1.0))


def block_add_to_a_product(ix, x, _):
    return ix.add(x * x, s_[100:900, 100:900], 2.0)


def unrolled_recurrence(ix, x, _):
    state = jnp.zeros((25, 1000), x.dtype)
    for start in range(0, 1000, 25):
        state = jax.nn.softmax(state + ix.get(x, s_[start : start + 25]))
    return state


def products_of_neighbouring_fields(ix, x, _):
    cells = x.reshape(-1, 10, 20)
    fields = [ix.get(cells, s_[:, k]) for k in range(10)]
    return sum(a * b for a, b in itertools.pairwise(fields))


def overlap_and_add(ix, x, _):
    frames = s_[:, np.arange(0, 976, 5)[:, None] + np.arange(25)]
    x = ix.get(x, s_[:100])
    return ix.add(x, frames, ix.get(x, frames) ** 2)


FUSED = [
    (gaussian_likelihood, F32),
    (laplacian, F32),
    (laplacian, BF16),
    (diffusion_steps, F32),
    (points_added_after_a_bias, F32),
    (grid_set_with_repeats, F32),
    (column_set_after_tanh, F32),
    (sigmoid_of_a_block_put_back, F32),
    (tanh_after_part_of_a_column, F32),
    (block_add_to_a_product, F32),
    (unrolled_recurrence, F32),
    (products_of_neighbouring_fields, F32),
    (products_of_neighbouring_fields, BF16),
    (overlap_and_add, F32),
]


def _windows_by_index(size, step, x):
    return x[:, jnp.arange(0, x.shape[1] - size + 1, step)[:, None] + jnp.arange(size)]


def _with_gradient(name, native, ours, *arguments):
    def gradient(function):
        return jax.grad(lambda *arguments: (function(*arguments) ** 2).sum())

    functions = {"native": native, "jindex": ours}
    gradients = {rival: gradient(function) for rival, function in functions.items()}
    yield name, functools.partial(jitted_race, functions, *arguments)
    yield f"grad of {name}", functools.partial(jitted_race, gradients, *arguments)


def _updated(update, index):
    def function(at, x, index, value):
        return getattr(at(x)[index], update)(jnp.sin if update == "apply" else value)

    rivals = {"native": lambda x: x.at, "jindex": jx.at}
    functions = {rival: functools.partial(function, at) for rival, at in rivals.items()}
    return jitted_race(functions, 1 + data((20_000, 32)) / 8, index, 1 + data((5000, 32)) / 64)
