"""Arrays that are made by several writes to constant windows, alone and under a gradient."""

import functools
import itertools

import jax
import jax.numpy as jnp
from numpy import s_

from benchmarks.accesses import BF16
from benchmarks.programs import normal
from benchmarks.rivals import both
from benchmarks.timing import jitted_race, trained_race


def filled(shape, indices):
    def function(ix, part):
        x = jnp.zeros(shape, part.dtype)
        for k, index in enumerate(indices):
            x = ix.set(x, index, part * part + k)
        return x

    return function


def rotations(ix, angles):
    def one(angle):
        cos, sin, matrix = jnp.cos(angle), jnp.sin(angle), jnp.eye(3)
        for index, entry in {(0, 0): cos, (0, 1): -sin, (1, 0): sin, (1, 1): cos}.items():
            matrix = ix.set(matrix, index, entry)
        return matrix

    return jax.vmap(one)(angles)


def poses(ix, rows):
    x = ix.set(jnp.tile(jnp.eye(4), (len(rows), 1, 1)), s_[:, :3, :3], 2 * rows)
    return ix.set(x, s_[:, :3, 3], ix.get(rows, s_[..., 0]))


def butterflies(ix, x):
    for span in (1, 8, 512):
        pairs = x.reshape(len(x), -1, 2, span)
        low, high = ix.get(pairs, s_[:, :, 0]), ix.get(pairs, s_[:, :, 1])
        x = ix.set(ix.set(pairs, s_[:, :, 0], low + high), s_[:, :, 1], low - high)
    return x


def chebyshev(ix, x):
    table = ix.set(ix.set(jnp.zeros((14, len(x))), 0, 1.0), 1, x / 5)
    for k in range(2, 14):
        table = ix.set(table, k, 0.4 * x * ix.get(table, k - 1) - ix.get(table, k - 2))
    return table


def decoded_boxes(ix, x):
    x = ix.set(x, s_[..., :2], 8 * jax.nn.sigmoid(ix.get(x, s_[..., :2])))
    x = ix.set(x, s_[..., 2:4], jnp.exp(ix.get(x, s_[..., 2:4]) / 4))
    return ix.set(x, s_[..., 4:], jax.nn.sigmoid(ix.get(x, s_[..., 4:])))


def kick_and_drift(ix, state):
    position, velocity = s_[:, :2], s_[:, 2:]
    state = ix.set(state, velocity, ix.get(state, velocity) - 0.1 * ix.get(state, position))
    return ix.set(state, position, ix.get(state, position) + 0.1 * ix.get(state, velocity))


def recurrence(ix, x):
    for t in range(1, x.shape[1]):
        x = ix.set(x, s_[:, t], jnp.tanh(ix.get(x, s_[:, t - 1]) + ix.get(x, s_[:, t])))
    return x


def assemblies():
    quarters = [s_[..., i::2, j::2] for i, j in itertools.product(range(2), repeat=2)]
    diagonal = [(s_[90 * k : 90 * k + 90],) * 2 for k in range(7)]
    for name, function, part in (
        ("5 columns", filled((90_000, 5), [s_[:, k] for k in range(5)]), normal(90_000)),
        ("25 columns", filled((9000, 25), [s_[:, k] for k in range(25)]), normal(9000)),
        ("36 rows", filled((36, 110, 130), range(36)), normal(110, 130)),
        ("4 interleaved grids", filled((9, 240, 260), quarters), normal(9, 120, 130).astype(BF16)),
        ("7 diagonal blocks", filled((630, 630), diagonal), normal(90, 90)),
        ("vmap of a rotation matrix", rotations, normal(25_000)),
        ("poses in identity matrices", poses, normal(25_000, 3, 3)),
        ("3 stages of butterflies", butterflies, normal(100, 2048)),
        ("14 rows, each from the two before", chebyshev, normal(30_000)),
        ("3 groups of columns, each from itself", decoded_boxes, normal(12, 2000, 30)),
        ("2 halves of each row, each from both", kick_and_drift, normal(70_000, 4)),
        ("20 steps, each from the one before", recurrence, normal(48, 20, 160)),
    ):
        yield name, functools.partial(jitted_race, both(function), part)
        yield f"value and grad of {name}", functools.partial(trained_race, both(function), part)
