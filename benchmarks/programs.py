"""Whole programs from several fields, in the forms that native JAX accepts.

`fn(ix, xp, *make_inputs())` returns a tuple of arrays. `ix` has `get`, `set` and `add`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np
from numpy import s_

from benchmarks.accesses import distinct, ints


@dataclass(frozen=True)
class Program:
    name: str
    fn: Callable
    make_inputs: Callable
    grad_argnums: tuple[int, ...]


PROGRAMS = []


def program(make_inputs, grad_argnums=(0,)):
    return lambda fn: PROGRAMS.append(Program(fn.__name__, fn, make_inputs, grad_argnums))


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@program(
    lambda: (normal(5000, 48), normal(48, 48) / 7, ints(5000, 40_000), ints(4999, 40_000)), (0, 1)
)
def graph_convolution(ix, xp, nodes, weights, senders, receivers):
    degree = ix.add(xp.ones(len(nodes)), receivers, 1.0)
    for _ in range(2):
        messages = ix.get(nodes @ weights, senders)
        nodes = xp.tanh(ix.add(nodes, receivers, messages) / ix.get(degree, s_[:, None]))
    return (nodes,)


@program(lambda: (normal(4096, 96), normal(8, 96, 96) / 10, distinct(5120, 4096)), (0, 1))
def expert_routing(ix, xp, tokens, experts, slots):
    inbox = ix.set(xp.zeros((5120, 96)), slots, tokens)
    outbox = xp.tanh(inbox.reshape(8, 640, 96) @ experts).reshape(5120, 96)
    return (tokens + ix.get(outbox, slots),)


@program(lambda: (normal(513, 513), normal(513, 513)), (0, 1))
def red_black_multigrid(ix, xp, u, f):
    for row, column in ((1, 1), (2, 2), (1, 2), (2, 1)):
        rows, columns = s_[row:-1:2], s_[column:-1:2]
        around = ix.get(u, s_[row - 1 : -2 : 2, columns]) + ix.get(u, s_[row + 1 :: 2, columns])
        around += ix.get(u, s_[rows, column - 1 : -2 : 2]) + ix.get(u, s_[rows, column + 1 :: 2])
        u = ix.set(u, s_[rows, columns], 0.25 * (around - ix.get(f, s_[rows, columns])))
    return (ix.add(u, s_[::2, ::2], 0.1 * xp.sin(ix.get(u, s_[::2, ::2]))),)


@program(lambda: (normal(48, 12_000),))
def wavelet_lifting(ix, xp, signal):
    for step in (1, 2, 4):
        even, odd = s_[:, :: 2 * step], s_[:, step :: 2 * step]
        signal = ix.add(signal, odd, -ix.get(signal, even))
        signal = ix.add(signal, even, 0.5 * ix.get(signal, odd))
    return (signal,)


@program(lambda: (np.abs(normal(60_000, 2)) * 40 % 126, normal(60_000)), (0, 1))
def particle_in_cell(ix, xp, position, charge):
    x, y = ix.get(position, s_[:, 0]), ix.get(position, s_[:, 1])
    i, j = x.astype(int), y.astype(int)
    corners = [(a, b, abs(1 - a - x + i) * abs(1 - b - y + j)) for a in (0, 1) for b in (0, 1)]
    grid = xp.zeros((128, 128))
    for a, b, weight in corners:
        grid = ix.add(grid, (i + a, j + b), weight * charge)
    return (sum(weight * ix.get(grid, (i + a, j + b)) for a, b, weight in corners),)


@program(
    lambda: (
        normal(16, 4, 3000),
        normal(16, 4, 200, 32),
        ints(3000, 40),
        ints(4, 16, 4),
        ints(200),
    ),
    (0, 1),
)
def beam_search_step(ix, xp, logits, history, banned, parents, step):
    scores = jax.nn.log_softmax(ix.set(logits, s_[..., banned], -30.0))
    batch = ix.get(xp.arange(16), s_[:, None])
    history = ix.get(history, (batch, parents))
    return scores, ix.set(history, s_[:, :, step], ix.get(scores, s_[..., :32]))


@program(lambda: (normal(4, 360, 480),))
def bayer_demosaic(ix, xp, raw):
    red, blue = ix.get(raw, s_[:, ::2, ::2]), ix.get(raw, s_[:, 1::2, 1::2])
    mean = 0.5 * (ix.get(raw, s_[:, ::2, 1::2]) + ix.get(raw, s_[:, 1::2, ::2]))
    green = ix.set(ix.set(raw, s_[:, ::2, ::2], mean), s_[:, 1::2, 1::2], mean)
    return ix.get(green, s_[..., ::-1]), red - mean, blue - mean


@program(lambda: (1 + 0.1 * np.tanh(normal(200, 200)), normal(30)), (0, 1))
def maxwell_leapfrog(ix, xp, permittivity, source):
    def step(fields, pulse):
        ez, hx, hy = fields
        hx = ix.add(hx, s_[:, :-1], -0.5 * (ix.get(ez, s_[:, 1:]) - ix.get(ez, s_[:, :-1])))
        hy = ix.add(hy, s_[:-1], 0.5 * (ix.get(ez, s_[1:]) - ix.get(ez, s_[:-1])))
        curl = ix.get(hy, s_[1:, 1:]) - ix.get(hy, s_[:-1, 1:])
        curl -= ix.get(hx, s_[1:, 1:]) - ix.get(hx, s_[1:, :-1])
        ez = ix.add(ez, s_[1:, 1:], 0.5 * curl / ix.get(permittivity, s_[1:, 1:]))
        return (ix.add(ez, (100, 100), pulse), hx, hy), None

    return jax.lax.scan(step, (xp.zeros((200, 200)),) * 3, source)[0]


@program(lambda: (normal(64, 64), normal(500, 64), ints(500, 300, 16)), (0, 1))
def hidden_markov_filter(ix, xp, transition, emission, symbols):
    transition, emission = jax.nn.softmax(transition), jax.nn.softmax(emission, 0)

    def step(beliefs, t):
        belief = ix.get(beliefs, t - 1) @ transition * ix.get(emission, ix.get(symbols, t))
        return ix.set(beliefs, t, belief / belief.sum(-1, keepdims=True)), None

    return (jax.lax.scan(step, xp.ones((300, 16, 64)), xp.arange(1, 300))[0],)
