"""Counting and listing the Trues of a flat mask.

The mask is packed into words. Counting within a word is one population count, so the serial parts,
a prefix sum and a scatter, are 32 times shorter.
"""

from typing import Any

import jax
import numpy as np
from jax import lax

from jindex._lower.fences import materialised
from jindex._lower.rows import put, take
from jindex._parse.entries import DType
from jindex._plan.costs import Fence

_WORD = 32
_ONE = np.uint32(1)


class PackedMask:
    def __init__(self, mask: jax.Array, dtype: DType, fence: Fence) -> None:
        self.mask, self.dtype, self._fence = mask, dtype, fence
        (self.size,) = mask.shape
        self._grid = ((self.size + _WORD - 1) // _WORD, _WORD)
        padded = lax.pad(mask, np.False_, [(0, self._grid[0] * _WORD - self.size, 0)])
        bits = lax.convert_element_type(lax.reshape(padded, self._grid), np.uint32)
        self._place = lax.broadcasted_iota(np.uint32, self._grid, 1)
        self._words = lax.reduce_sum(lax.shift_left(bits, self._place), (1,))
        self._counts = self._ones(self._words)

    def _ones(self, words: jax.Array) -> jax.Array:
        return lax.convert_element_type(lax.population_count(words), self.dtype)

    def _before_each_word(self) -> jax.Array:
        before = lax.sub(lax.cumsum(self._counts), self._counts)
        return materialised(self._fence, before)  # or its tail is redone for each element

    def count(self) -> jax.Array:
        return lax.reduce_sum(self._counts, (0,))

    def ranks(self) -> jax.Array:
        """How many Trues come before each element."""
        lower_bits = lax.sub(lax.shift_left(_ONE, self._place), _ONE)
        in_word = self._ones(lax.bitwise_and(lax.expand_dims(self._words, [1]), lower_bits))
        ranks = lax.add(lax.expand_dims(self._before_each_word(), [1]), in_word)
        return lax.slice(lax.reshape(ranks, (ranks.size,)), (0,), (self.size,))

    def trues_by_element(self, size: Any) -> jax.Array:
        """The positions of the first `size` Trues. Any that are missing are arbitrary."""
        ranks = self.ranks()
        # Each False goes to a spare slot, because skipping it would be a mispredicted branch.
        slots = lax.select(self.mask, ranks, lax.full_like(ranks, size))
        listed = put(
            lax.full_like(ranks, 0, shape=(size + 1,)), slots, lax.iota(self.dtype, self.size)
        )
        return lax.slice(listed, (0,), (size,))

    def trues_by_word(self, size: Any) -> jax.Array:
        """The same, with work for each word and each slot but none for each element."""
        before, has_trues = self._before_each_word(), self._counts > 0
        words = PackedMask(has_trues, self.dtype, None).trues_by_element(self._grid[0])
        firsts = lax.select(has_trues, before, lax.full_like(before, -1))
        begins = put(lax.full_like(has_trues, False, shape=(size + 1,)), firsts, has_trues)
        word = take(
            words,
            lax.slice(PackedMask(begins, self.dtype, self._fence).ranks(), (1,), (size + 1,)) - 1,
        )
        bit = _nth_bit(take(self._words, word), lax.iota(self.dtype, size) - take(before, word))
        return word * _WORD + lax.convert_element_type(bit, self.dtype)


def _nth_bit(words: jax.Array, nth: jax.Array) -> jax.Array:
    """The place of each word's `nth` set bit, by bisection."""
    nth, place = lax.convert_element_type(nth, np.uint32), lax.full_like(words, 0)
    for width in (16, 8, 4, 2, 1):
        further = lax.add(place, np.uint32(width))
        below = lax.population_count(lax.shift_left(words, lax.sub(np.uint32(_WORD), further)))
        place = lax.select(lax.le(below, nth), further, place)
    return place
