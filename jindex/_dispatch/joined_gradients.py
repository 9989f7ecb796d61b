"""The gradient of several reads of constant windows, with few paddings.

JAX pads each cotangent to the size of x and adds them up, so every element is tested once for each
read. The reads here share one marked x. In the backward pass the mark finds that sum, and makes it
anew: from a concatenation of windows that lie apart, and from slices for those of a stencil.
"""

import functools
import math
import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from jindex._dispatch.notes import Notes, may_keep_notes
from jindex._dispatch.program import costs_in
from jindex._lower.cotangents import fenced, with_cotangent
from jindex._parse.entries import Setting
from jindex._parse.multiples import Multiples, multiples_among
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

    left, stencils = dict(enumerate(boxes)), []
    is_large = functools.partial(costs.is_dense, costs.stencil_span, cotangent.size)
    for multiples in multiples_among({n: a for n, a in enumerate(arrays) if is_large(a.size)}):
        if costs.shifts_gradient(len(multiples.factors), is_narrow(cotangent.dtype)):
            stencils.append(_shifted(whole, {n: left.pop(n) for n in multiples.factors}, multiples))
    layers = layers_of(left)
    if not (stencils or any(map(pays, layers))):
        return cotangent
    return functools.reduce(lax.add, terms + stencils + [summed(whole, layer) for layer in layers])


def _shifted(whole: Box, boxes: Boxes, multiples: Multiples) -> jax.Array:
    """The sum of a stencil's paddings, as a stencil of one padded array."""
    base, shape, factors = multiples
    firsts = [[span.start for span in box] for box in boxes.values()]
    before, after = np.max(firsts, 0), np.subtract(list(map(len, whole)), shape) - np.min(firsts, 0)
    zero = lax.full_like(base, 0, shape=())
    widths = [(int(low), int(high), 0) for low, high in zip(before, after, strict=True)]
    stored = lax.optimization_barrier(lax.pad(lax.reshape(fenced(base), shape), zero, widths))

    def term(n: int) -> jax.Array:
        starts = [int(low) - span.start for low, span in zip(before, boxes[n], strict=True)]
        window = lax.slice(stored, starts, [s + len(w) for s, w in zip(starts, whole, strict=True)])
        return window if factors[n] == 1 else lax.mul(window, lax.full_like(zero, factors[n]))

    return functools.reduce(lax.add, map(term, boxes))


def _padded(whole: Box, box: Box, array: Any) -> jax.Array:
    widths = [(b.start - w.start, w.stop - b.stop, 0) for w, b in zip(whole, box, strict=True)]
    return array if box == whole else lax.pad(array, lax.full_like(array, 0, shape=()), widths)
