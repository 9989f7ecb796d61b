"""Index arrays as programs make them: rolls, repeats, cells of a grid, and edges of a graph."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from numpy import s_

from benchmarks.accesses import ints
from benchmarks.programs import normal
from benchmarks.rivals import both
from benchmarks.timing import jitted_race, trained_race


def periodic_step(ix, u):
    for axis, n in enumerate(u.shape):
        sides = ((s_[:],) * axis + ((jnp.arange(n) + k) % n,) for k in (1, -1))
        u = 0.8 * u + 0.1 * sum(ix.get(u, side) for side in sides)
    return u


def reflected_border(ix, x):
    return jnp.tanh(ix.get(x, s_[..., np.pad(np.arange(x.shape[-1]), 3, "reflect")]))


def upsampled(ix, x):
    rows, columns = (jnp.arange(2 * n) // 2 for n in x.shape[-2:])
    return jnp.maximum(ix.get(x, s_[..., rows[:, None], columns]), 0)


def butterflies(ix, x):
    positions = np.arange(x.shape[1])
    for span in (2, 16, 256):
        low, high = (s_[:, positions[positions & span == bit]] for bit in (0, span))
        a, b = ix.get(x, low), ix.get(x, high)
        x = ix.set(ix.set(x, low, a + b), high, a - b)
    return x


def interpolated(ix, grid, point):
    cell, part = [jnp.floor(p).astype(int) for p in point], point[0] % 1
    low, high = (ix.get(grid, tuple(i + k for i in cell)) for k in (0, 1))
    return low + part * (high - low)


def each_interpolated(ix, grid, points):
    return jax.vmap(functools.partial(interpolated, ix, grid), 1)(points)


def channels_of_pixels(ix, images, batch, rows, columns):
    return jnp.tanh(ix.get(images, s_[batch, :, rows, columns]))


def messages_along_columns(ix, nodes, senders, receivers):
    return jnp.tanh(ix.add(nodes, s_[:, receivers], ix.get(nodes, s_[:, senders]) ** 2))


def places(length, *shape):
    return np.abs(normal(*shape)) * length % (length - 1)


def lookups():
    pixels = ints(3, 25_000), ints(60, 25_000), ints(70, 25_000)
    edges = ints(2500, 14_000), ints(2499, 14_000)
    for name, function, *arguments in (
        ("a periodic step by rolled indices", periodic_step, normal(44, 52, 110)),
        ("a reflected border", reflected_border, normal(12, 180, 250)),
        ("nearest neighbour upsampling", upsampled, normal(24, 70, 90)),
        ("butterflies by index lists", butterflies, normal(90, 2048)),
        ("a table, interpolated", interpolated, normal(700), places(700, 1, 400_000)),
        ("a 3-D grid, interpolated", interpolated, normal(50, 50, 50), places(50, 3, 90_000)),
        ("vmap of a 2-D grid's cells", each_interpolated, normal(350, 350), places(350, 2, 70_000)),
        ("the channels of pixels", channels_of_pixels, normal(3, 40, 60, 70), *pixels),
        ("messages along columns", messages_along_columns, normal(36, 2500), *edges),
    ):
        yield name, functools.partial(jitted_race, both(function), *arguments)
        yield (
            f"value and grad of {name}",
            functools.partial(trained_race, both(function), *arguments),
        )
