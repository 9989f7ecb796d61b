"""The gradient of several reads of constant windows, as one concatenation of their cotangents.

JAX pads each to the size of x and adds them up, so every element is tested once for each read. The
reads here share one marked x. In the backward pass the mark finds that sum, and makes it anew.
"""

import functools
import math
from typing import Any

import jax
from jax import lax

from jindex._dispatch.notes import Notes, may_keep_notes
from jindex._dispatch.program import costs_in
from jindex._lower.cotangents import with_cotangent
from jindex._parse.entries import Setting
from jindex._parse.tracers import has_tangent, padded_terms
from jindex._parse.values import is_narrow
from jindex._plan.costs import Costs, is_at_least
from jindex._plan.patches import Box, slabs_of

MARKED: Notes[Any] = Notes()


def shared_by_reads(x: Any, setting: Setting) -> Any:
    """`x`, for a read of a constant window."""
    costs = costs_in(setting)
    is_large = is_at_least(setting.lanes * math.prod(x.shape), costs.joined_gradient_size)
    if not (setting.is_linearised and is_large and has_tangent(x) and may_keep_notes()):
        return x
    if (marked := MARKED.about(x)) is None:
        MARKED.keep(x, marked := with_cotangent(x, functools.partial(_joined, costs)))
    return marked


def _joined(costs: Costs, cotangent: Any) -> Any:
    pieces, others = padded_terms(cotangent)
    if len(pieces) < 2:
        return cotangent
    whole, dtype = tuple(map(range, cotangent.shape)), cotangent.dtype
    boxes = {n: box for n, (box, _) in enumerate(pieces)}

    def summed(whole: Box, boxes: dict[int, Box]) -> jax.Array:
        if not boxes:
            return lax.full(tuple(map(len, whole)), 0, dtype)
        if not (cut := slabs_of(whole, boxes)):
            return functools.reduce(lax.add, (_padded(whole, *pieces[n]) for n in boxes))
        return lax.concatenate([summed(*slab) for slab in cut[1].items()], cut[0])

    if not (cut := slabs_of(whole, boxes)):
        return cotangent
    axis, slabs = cut
    filled, row = sum(map(bool, slabs.values())), math.prod(cotangent.shape[axis:])
    if not costs.joins_gradient(filled, row, is_narrow(dtype)):
        return cotangent
    return functools.reduce(lax.add, others, summed(whole, boxes))


def _padded(whole: Box, box: Box, array: Any) -> jax.Array:
    widths = [(b.start - w.start, w.stop - b.stop, 0) for w, b in zip(whole, box, strict=True)]
    return array if box == whole else lax.pad(array, lax.full_like(array, 0, shape=()), widths)
