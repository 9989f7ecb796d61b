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


@program(lambda: (normal(8, 4, 256, 64), normal(64, 8, 4, 64), ints(150, 8)), (0, 1))
def ragged_decoding(ix, xp, cache, tokens, lengths):
    def step(state, token):
        cache, lengths = state
        cache = ix.set(cache, s_[xp.arange(8), :, lengths], token)
        return (cache, lengths + 1), ix.get(cache, s_[xp.arange(8), :, lengths // 2]).sum(-1)

    (cache, _), recalled = jax.lax.scan(step, (cache, lengths), tokens)
    return cache, recalled


@program(lambda: (normal(160, 160) + 20 * np.eye(160, dtype=np.float32),))
def pivoted_elimination(ix, xp, matrix):
    def step(k, a):
        rows = xp.arange(160)
        pair = xp.stack([k, xp.argmax(xp.where(rows >= k, abs(ix.get(a, s_[:, k])), 0))])
        a = ix.set(a, pair, ix.get(a, pair[::-1]))
        factors = xp.where(rows > k, ix.get(a, s_[:, k]) / ix.get(a, (k, k)), 0)
        a -= xp.outer(factors, xp.where(rows > k, ix.get(a, k), 0))
        return ix.set(a, s_[:, k], xp.where(rows > k, factors, ix.get(a, s_[:, k])))

    return (jax.lax.fori_loop(0, 160, step, matrix),)


@program(lambda: (normal(16, 128, 1000), ints(1000, 16, 128)))
def next_token_loss(ix, xp, logits, tokens):
    scores = jax.nn.log_softmax(ix.get(logits, s_[:, :-1]))
    return (ix.get(scores, (xp.arange(16)[:, None], xp.arange(127), ix.get(tokens, s_[:, 1:]))),)


@program(
    lambda: (
        normal(200_000),
        normal(20_000),
        np.sort(ints(19_999, 200_000)),
        ints(20_000, 200_000),
    ),
    (0, 1),
)
def sparse_power_iteration(ix, xp, entries, vector, rows, columns):
    for _ in range(3):
        vector = ix.add(xp.zeros_like(vector), rows, entries * ix.get(vector, columns))
        vector /= xp.linalg.norm(vector)
    return (vector,)


@program(lambda: (normal(4, 4, 96, 96, 3),))
def pixel_shuffle(ix, xp, planes):
    image = xp.zeros((4, 192, 192, 3))
    for k in range(4):
        image = ix.set(image, s_[:, k // 2 :: 2, k % 2 :: 2], xp.tanh(ix.get(planes, s_[:, k])))
    return (2 * image,)


@program(lambda: (normal(258, 258),))
def periodic_heat(ix, xp, u):
    def step(u, _):
        for ghost, source in ((0, -2), (-1, 1), (s_[:, 0], s_[:, -2]), (s_[:, -1], s_[:, 1])):
            u = ix.set(u, ghost, ix.get(u, source))
        around = sum(
            ix.get(u, i) for i in (s_[2:, 1:-1], s_[:-2, 1:-1], s_[1:-1, 2:], s_[1:-1, :-2])
        )
        return ix.add(u, s_[1:-1, 1:-1], 0.2 * around - 0.8 * ix.get(u, s_[1:-1, 1:-1])), None

    return (jax.lax.scan(step, u, length=20)[0],)


@program(lambda: (normal(2, 128, 128, 16), np.abs(normal(2, 128, 128, 2)) * 30 % 126), (0, 1))
def bilinear_warp(ix, xp, image, source):
    corner, batch = xp.floor(source), xp.arange(2)[:, None, None]
    y, x = (ix.get(corner, s_[..., k]).astype(int) for k in range(2))
    dy, dx = (ix.get(source - corner, s_[..., k : k + 1]) for k in range(2))
    weights = [(i, j, abs(1 - i - dy) * abs(1 - j - dx)) for i in (0, 1) for j in (0, 1)]
    return (sum(weight * ix.get(image, (batch, y + i, x + j)) for i, j, weight in weights),)


@program(lambda: (normal(512, 96), normal(48, 96) / 7), (0, 1))
def coupling_flow(ix, xp, x, weights):
    for order in (np.arange(96)[::-1], distinct(96, 96)) * 2:
        kept, moved = s_[:, order[:48]], s_[:, order[48:]]
        hidden = xp.tanh(ix.get(x, kept) @ weights)
        scale, shift = ix.get(hidden, s_[:, ::2]), ix.get(hidden, s_[:, 1::2])
        x = ix.set(x, moved, ix.get(x, moved) * xp.exp(scale) + shift)
    return (x,)


@program(lambda: (normal(64, 128, 128),))
def cholesky_factors(ix, xp, free):
    (i, j), diagonal = np.triu_indices(128, 1), s_[:, np.arange(128), np.arange(128)]
    lower = ix.set(xp.zeros_like(free), s_[:, j, i], ix.get(free, s_[:, i, j]))
    return (ix.add(lower, diagonal, xp.exp(ix.get(free, diagonal))),)


@program(lambda: (normal(32, 196, 192), normal(192), np.argsort(normal(32, 196))), (0, 1))
def masked_autoencoder(ix, xp, patches, token, order):
    kept, hidden = ((xp.arange(32)[:, None], ix.get(order, i)) for i in (s_[:, :49], s_[:, 49:]))
    decoded = ix.set(xp.zeros_like(patches), kept, xp.tanh(ix.get(patches, kept)))
    decoded = ix.set(decoded, hidden, token)
    return ix.get(decoded - patches, hidden).mean(-1), decoded


@program(lambda: (4 + normal(64, 300) / 10, normal(64, 300)), (0, 1))
def tridiagonal_sweep(ix, xp, diagonal, right):
    def step(i, system):
        diagonal, right = system
        factor = -1 / ix.get(diagonal, s_[:, i - 1])
        right = ix.add(right, s_[:, i], factor * ix.get(right, s_[:, i - 1]))
        return ix.add(diagonal, s_[:, i], factor), right

    return jax.lax.fori_loop(1, 300, step, (diagonal, right))
