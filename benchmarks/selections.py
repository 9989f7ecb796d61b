"""Traced masks and windows, beside the idioms that people write by hand."""

import functools
import itertools

import jax.numpy as jnp
import numpy as np
from jax import lax

import jindex as jx
from benchmarks.accesses import coin, data
from benchmarks.timing import jitted_race


def masks():
    shapes = ((1_000_000,), (300_001, 3), (131_072, 8))
    for shape, density in itertools.product(shapes, (0.02, 0.1, 0.5)):
        for name, build in (("x[mask]", mask_read), ("x[mask] = rows", mask_write)):
            yield f"{name} {density:.0%} of {list(shape)}", functools.partial(build, shape, density)


def mask_read(shape, density):
    size = int(1.2 * density * shape[0])

    def native(x, mask):
        (rows,) = jnp.nonzero(mask, size=size, fill_value=shape[0])
        return x.at[rows].get(mode="fill", fill_value=0)

    functions = {"native": native, "jindex": lambda x, mask: jx.at(x)[mask].get(size=size)}
    return jitted_race(functions, data(shape), coin(shape[0], density))


def mask_write(shape, density):
    mask = coin(shape[0], density)

    def native(x, mask, rows):
        return x.at[jnp.nonzero(mask, size=len(rows))].set(rows)

    functions = {"native": native, "jindex": jx.setitem}
    return jitted_race(functions, data(shape), mask, data((mask.sum(), *shape[1:]), seed=1))


def parities():
    for shape in ((2000, 1000), (1024, 4096)):
        yield from _parities(shape)


def _parities(shape):
    n, start = shape[0] // 2, np.int32(77)
    columns = np.arange(shape[1])
    pairs = {
        "x[mask] = 0": (
            lambda x, i, mask, v: jnp.where(mask, 0, x),
            lambda x, i, mask, v: jx.setitem(x, mask, 0),
        ),
        "x[:, :i] = 0": (
            lambda x, i, mask, v: jnp.where(columns < i, 0, x),
            lambda x, i, mask, v: jx.at(x)[:, :i].set(0),
        ),
        "x[mask].sum()": (
            lambda x, i, mask, v: jnp.where(mask, x, 0).sum(),
            lambda x, i, mask, v: jx.at(x)[mask].sum(),
        ),
        "x[window]": (
            lambda x, i, mask, v: lax.dynamic_slice_in_dim(x, i, n),
            lambda x, i, mask, v: jx.getitem(x, jx.window(i, n)),
        ),
        "x[i:i + n]": (
            lambda x, i, mask, v: lax.dynamic_slice_in_dim(x, i, n),
            lambda x, i, mask, v: jx.at(x)[i : i + n].get(),
        ),
        "x[window] = v": (
            lambda x, i, mask, v: lax.dynamic_update_slice_in_dim(x, v, i, 0),
            lambda x, i, mask, v: jx.setitem(x, jx.window(i, n), v),
        ),
    }

    def build(native, ours):
        arguments = data(shape), start, coin(shape, 0.3), data((n, shape[1]), seed=1)
        return jitted_race({"native": native, "jindex": ours}, *arguments)

    for name, pair in pairs.items():
        yield f"{name} {list(shape)}", functools.partial(build, *pair)
