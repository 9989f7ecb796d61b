"""The gradient of several reads of constant windows, as one concatenation of their cotangents.

JAX pads each to the size of x and adds them up, so every element is tested once for each read. The
reads here share one marked x. In the backward pass the mark finds that sum, and makes it anew.
"""

import functools
import math
import weakref
from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from jindex._dispatch.notes import Notes, may_keep_notes
from jindex._dispatch.program import costs_in
from jindex._lower.cotangents import with_cotangent
from jindex._parse.entries import Setting
from jindex._parse.tracers import may_get_tangent, padded_terms
from jindex._parse.values import is_narrow
from jindex._plan.costs import Costs, is_at_least
from jindex._plan.patches import Box, Boxes, hull_of, layers_of, slabs_of

MARKED: Notes[Callable[[], Any]] = Notes()


def shared_by_reads(x: Any, setting: Setting) -> Any:
    """`x`, for a read of a constant window."""
    costs = costs_in(setting)
    is_large = is_at_least(setting.lanes * math.prod(x.shape), costs.joined_gradient_size)
    if not (setting.is_linearised and is_large and may_get_tangent(x) and may_keep_notes()):
        return x
    if (recall := MARKED.about(x)) and (marked := recall()) is not None:
        return marked
    marked = with_cotangent(x, functools.partial(_joined, costs))
    # A staged array holds x, and is itself held by the reads that use it.
    MARKED.keep(x, weakref.ref(marked) if hasattr(marked, "parent") else lambda: marked)
    return marked


def _joined(costs: Costs, cotangent: Any) -> Any:
    if not is_at_least(cotangent.size, 1):  # a later vmap may have added a symbolic axis
        return cotangent
    boxes, arrays, terms = padded_terms(cotangent)
    whole = tuple(map(range, cotangent.shape))

    def pays(layer: Boxes) -> bool:
        axis, slabs = slabs_of(hull_of(layer), layer) or (0, {})
        parts, row = sum(map(bool, slabs.values())), math.prod(cotangent.shape[axis:])
        return costs.joins_gradient(parts, row, is_narrow(cotangent.dtype))

    def summed(whole: Box, boxes: Boxes) -> jax.Array:
        if not boxes:
            return lax.full(tuple(map(len, whole)), 0, cotangent.dtype)
        hull = hull_of(boxes)  # XLA may store each part, so the zeros around them are not one
        if cut := slabs_of(hull, boxes):
            parts = [summed(*slab) for slab in cut[1].items()]
            return _padded(whole, hull, lax.concatenate(parts, cut[0]))
        return functools.reduce(lax.add, (_padded(whole, boxes[n], arrays[n]) for n in boxes))

    layers = layers_of(dict(enumerate(boxes)))
    if not any(map(pays, layers)):
        return cotangent
    return functools.reduce(lax.add, terms + [summed(whole, layer) for layer in layers])


def _padded(whole: Box, box: Box, array: Any) -> jax.Array:
    widths = [(b.start - w.start, w.stop - b.stop, 0) for w, b in zip(whole, box, strict=True)]
    return array if box == whole else lax.pad(array, lax.full_like(array, 0, shape=()), widths)
