"""Loops and their gradients, buffer reuse, and the price of the run-time check."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import checkify

import jindex as jx
from benchmarks.accesses import BF16, F32, data, ints
from benchmarks.rivals import Native, both
from benchmarks.timing import Race, jitted_race


def loops():
    for steps in (100, 1000):
        yield f"grad of {steps} row writes in a scan", functools.partial(row_writes, steps, False)
        yield f"the same with a TensorList, {steps}", functools.partial(row_writes, steps, True)
    for shape in ((20_000,), (400, 400)):
        yield f"300 swaps in a scan, {list(shape)}", functools.partial(swaps, shape)
    yield "300 steps of SGD on rows of two tables", factorisation
    for dtype in (F32, BF16):
        name = np.dtype(dtype).name
        yield f"20 sums into a block in a loop, {name}", functools.partial(block_sums, dtype)
    yield "100 eager row writes into a 64 MB Tensor", tensor_rows
    yield "grad of iterating 128 rows, beside unstack", iteration


def row_writes(steps, as_list):
    def through_arrays(ix, x, scale):
        def step(x, i):
            return ix.set(x, i, jnp.tanh(scale * ix.get(x, i - 1))), None

        return (lax.scan(step, x, jnp.arange(1, steps))[0] ** 2).sum()

    def through_list(x, scale):
        def step(rows, i):
            return rows.set(i, jnp.tanh(scale * rows[i - 1])), None

        rows, _ = lax.scan(step, jx.TensorList.from_array(x), jnp.arange(1, steps))
        return (rows.stack() ** 2).sum()

    losses = both(through_arrays) | ({"jindex": through_list} if as_list else {})
    gradients = {name: jax.grad(loss, (0, 1)) for name, loss in losses.items()}
    return jitted_race(gradients, data((steps, 1000)), np.full(1000, 1.5, np.float32))


def swaps(shape):
    def shuffle(ix, x, pairs):
        def step(x, pair):
            i, j = pair
            return ix.set(ix.set(x, i, ix.get(x, j)), j, ix.get(x, i)), None

        return lax.scan(step, x, pairs)[0]

    return jitted_race(both(shuffle), data(shape), ints(shape[0], 300, 2))


def factorisation():
    def train(ix, tables, pairs):
        def step(tables, pair):
            (users, items), (i, j) = tables, pair
            u, v = ix.get(users, i), ix.get(items, j)
            rate = 1e-3 * (1 - u @ v)
            return (ix.add(users, i, rate * v), ix.add(items, j, rate * u)), None

        return lax.scan(step, tables, pairs)[0]

    return jitted_race(both(train), (data((5000, 32)), data((3000, 32))), ints(3000, 300, 2))


def block_sums(dtype):
    def forced(ix, x, source):
        def step(i, x):
            return ix.add(x, np.s_[200:700, 150:650], source * i.astype(dtype))

        return lax.fori_loop(0, 20, step, x)

    return jitted_race(both(forced), data((900, 900), dtype), data((500, 500), dtype, 1))


def tensor_rows():
    x, row = jnp.zeros((4096, 4096)), jnp.ones(4096)
    tensor, state = jx.Tensor(x), [x]
    ours, theirs = itertools.cycle(range(4096)), itertools.cycle(range(4096))

    def native():
        for i in itertools.islice(theirs, 100):
            state[0] = state[0].at[i].set(row)
        return state[0][i]

    def jindex():
        for i in itertools.islice(ours, 100):
            tensor[i] = row
        return tensor[i].array

    return Race({"native": native, "jindex": jindex})


def iteration():
    def gradient(rows):
        return jax.grad(
            lambda x: sum(jnp.sin(k * jnp.asarray(row)).sum() for k, row in enumerate(rows(x)))
        )

    return jitted_race(
        {"native": gradient(jnp.unstack), "jindex": gradient(jx.Tensor)}, data((128, 2048))
    )


def checks():
    yield "one scalar read", functools.partial(priced, one_read, True)
    yield "10000 scalar reads and writes in a loop", functools.partial(priced, scalar_loop, True)
    yield "the loop with promise_in_bounds", functools.partial(priced, scalar_loop, False)


def one_read(ix, x, order):
    return ix.get(x, order[0])


def scalar_loop(ix, x, order):
    return lax.scan(lambda x, i: (ix.set(x, i, 0.5 * ix.get(x, i - 1) + 1), None), x, order)[0]


class Promised:
    get = functools.partial(jx.getitem, mode="promise_in_bounds")
    set = functools.partial(jx.setitem, mode="promise_in_bounds")


def priced(function, is_checked):
    functions = both(function)
    if is_checked:
        checked = checkify.checkify(functools.partial(function, Native), checkify.index_checks)
        functions["checkify"] = checked
    else:
        functions["jindex"] = functools.partial(function, Promised)
    race = jitted_race(functions, data(100), ints(100, 10_000))
    race.compared = ("jindex",)
    return race
