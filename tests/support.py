"""Random indices, and ways to run them."""

import contextlib
from unittest import mock

import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jindex as jx
from jindex._dispatch import program
from jindex._dispatch.binding import clear_caches
from tests.oracle import Window, is_mask

INDEX_DTYPES = (np.int8, np.int16, np.int32, np.int32, np.int64, np.uint8, np.uint32, np.uint64)

# Each example gets a generator of its own seed, which spreads few examples over many kinds.
randomised = hypothesis.given(rng=st.integers(0, 2**32).map(lambda seed: Random(seed)))


class Random(np.random.Generator):
    def __init__(self, seed):
        super().__init__(np.random.PCG64(seed))
        self.seed = seed

    def __repr__(self):
        return f"Random({self.seed})"

    def chance(self, probability):
        return bool(self.random() < probability)

    def int(self, low, high):
        return int(self.integers(low, high + 1))

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def shape(self, empty=0.03):
        if self.chance(0.1):
            return tuple(self.pick(1, 1, 2) for _ in range(self.int(5, 10)))
        rank = self.pick(0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4)
        return tuple(0 if self.chance(empty) else self.int(1, 6) for _ in range(rank))

    def array(self, shape, dtype):
        """Small whole numbers, on which every update is exact."""
        values = self.integers(1, 4, shape)
        if jnp.issubdtype(dtype, jnp.complexfloating):
            values = values + 1j * self.integers(0, 2, shape)
        return np.asarray(values % 2 if dtype == np.bool_ else values).astype(dtype)

    def value_shape(self, shape):
        kept = shape[self.pick(0, 0, len(shape), self.int(0, len(shape))) :]
        return tuple(1 if self.chance(0.15) else n for n in kept)

    def positions(self, shape, length, stray):
        margin = 3 if self.chance(stray) or length == 0 else 0
        dtype = self.pick(*INDEX_DTYPES)
        low = 0 if np.dtype(dtype).kind == "u" else -length - margin
        if len(shape) == 1 and shape[0] <= length and self.chance(0.2):
            return (np.arange(shape[0]) + self.int(0, length - shape[0])).astype(dtype)
        return np.asarray(self.integers(low, length + margin, shape)).astype(dtype)

    def slice(self, length):
        if self.chance(0.25):
            return slice(None)
        start, stop = (self.pick(None, self.int(-length - 2, length + 2)) for _ in range(2))
        return slice(start, stop, self.pick(None, None, 1, 2, 3, -1, -2))

    def window(self, shape, length, stray):
        size, step = self.int(0, max(length // 2 + 1, 2)), self.pick(1, 1, 1, 2, -1)
        if self.chance(stray):
            return jx.window(self.positions(shape, length, 1), size, step)
        size = min(size, -(-length // abs(step)))
        reach = max(size - 1, 0) * step
        start = self.integers(-min(reach, 0), max(length - max(reach, 0), 1), shape)
        return jx.window(np.asarray(start - length * self.chance(0.3), np.int32), size, step)

    def index(self, shape, stray=0.0, windows=True, masks=True):
        """A tuple of entries. `stray` is the chance that an integer entry may be out of range."""
        block = self.pick((3,), (3,), (5,), (2, 3), (1,), (0,) if self.chance(0.2) else (2,))
        kinds = (
            ["int", "slice", "slice", "array", "array"] + ["window"] * windows + ["mask"] * masks
        )
        if self.chance(0.25):
            kinds = ["int", "slice", "slice", "slice"]
        entries, axis, has_ellipsis = [], 0, False
        while not self.chance(0.12):
            if self.chance(0.1):
                entries.append(self.pick(None, None, None, True, True, False) if masks else None)
            if not has_ellipsis and self.chance(0.1):
                entries.append(...)
                axis, has_ellipsis = self.int(axis, len(shape)), True
            if axis == len(shape):
                break
            kind, length = self.pick(*kinds), shape[axis]
            if kind == "mask":
                covered = shape[axis : axis + self.pick(1, 1, 2, 3)]
                entries.append(self.random(covered) < self.pick(0.2, 0.5, 0.9))
                block = (int(entries[-1].sum()),)
                axis += len(covered) - 1
                kinds = [k for k in kinds if k not in ("mask", "array") or self.chance(0.3)]
            elif kind == "slice":
                entries.append(self.slice(length))
            elif kind == "window":
                entries.append(self.window(self.pick((), (), block), length, stray))
            elif kind == "int":
                entries.append(int(self.positions((), length, stray)))
            else:
                entries.append(self.positions(self.value_shape(block) or block, length, stray))
            axis += 1
        return tuple(entries + [slice(None)] * (len(shape) - axis) * has_ellipsis)


def split(chain, masks=False, bounds=False):
    """The values in a chain to trace, and a function that puts others in their place."""

    def mapped(function):
        def entry(item):
            if isinstance(item, Window):
                return jx.window(function(item.start), item.size, item.step)
            if isinstance(item, slice) and bounds:
                ends = (end if end is None else function(end) for end in (item.start, item.stop))
                return slice(*ends, item.step)
            if item is None or item is Ellipsis or isinstance(item, slice):
                return item
            return function(item) if masks or not is_mask(item) else item

        return [tuple(map(entry, index)) for index in chain]

    def rebuild(values):
        remaining = iter(values)
        return mapped(lambda _: next(remaining))

    leaves = []
    mapped(lambda leaf: leaves.append(np.asarray(leaf)) or 0)
    return leaves, rebuild


def select(x, chain):
    selected = jx.at(x)
    for index in chain:
        selected = selected[index]
    return selected


def run(way, function, chain, *arrays, **traced):
    """`function(chain, *arrays)` through one of the interfaces."""
    leaves, rebuild = split(chain, **traced)

    def on_leaves(leaves, *arrays):
        return function(rebuild(leaves), *arrays)

    if way == "eager":
        result = function(chain, *arrays)
    elif way == "eager_jax":
        result = on_leaves(*jax.tree.map(jnp.asarray, (leaves, *arrays)))
    elif way == "constant":
        result = jax.jit(lambda *arrays: function(chain, *arrays))(*arrays)
    elif way == "computed":
        made = jax.jit(lambda *arrays: on_leaves([a | jnp.asarray(a) for a in leaves], *arrays))
        result = made(*arrays)
    elif way == "jit":
        result = jax.jit(on_leaves)(leaves, *arrays)
    else:
        stacked = jax.tree.map(lambda a: np.stack([a, a]), (leaves, *arrays))
        result = jax.tree.map(lambda r: r[1], jax.jit(jax.vmap(on_leaves))(*stacked))
    return jax.block_until_ready(result)


def assert_same(actual, expected):
    assert isinstance(actual, jax.Array)
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    assert actual.dtype == jax.dtypes.canonicalize_dtype(expected.dtype)
    if jnp.issubdtype(actual.dtype, jnp.inexact):
        tolerance = 4 * float(jnp.finfo(actual.dtype).eps)
        np.testing.assert_allclose(np.asarray(actual, complex), expected.astype(complex), tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)


def raises_when_run(match="jindex:"):
    """A failed check reaches Python as one of two types, depending on how JAX dispatched it."""
    return pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=match)


@contextlib.contextmanager
def forced(costs):
    """Plan with these costs, whatever the backend."""
    clear_caches()
    with mock.patch.object(program, "costs_for", lambda *_: costs):
        yield
    clear_caches()


def equations(jaxpr):
    for equation in getattr(jaxpr, "jaxpr", jaxpr).eqns:
        yield equation
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from equations(inner)


def primitives(function, *arguments):
    return [e.primitive.name for e in equations(jax.make_jaxpr(function)(*arguments))]


def op_names(plan):
    return [type(op).__name__ for op in plan.ops]


def temporary_bytes(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes
