"""A layout becomes a link: the buffer gets a shape in which the view is as plain as can be."""

import functools
import itertools
import math

from jax.export import is_symbolic_dim

from jindex._parse.entries import LayoutLink, Shape
from jindex._parse.layout import Layout
from jindex._parse.operands import Operands


def parse_layout(layout: Layout, base_shape: Shape, operands: Operands) -> LayoutLink:
    if any(map(is_symbolic_dim, base_shape)):
        return _reordered(layout, base_shape)
    link = _best_link(layout, base_shape)
    origin = tuple(
        start if _fills(length, steps, link.shape) else operands.offset(start, length)  # type: ignore[arg-type]
        for start, length, steps in zip(link.origin, link.source_shape, link.steps, strict=True)
    )
    return LayoutLink(link.source_shape, link.shape, origin, link.steps, link.unique)


def _reordered(layout: Layout, base_shape: Shape) -> LayoutLink:
    """A view of an array with symbolic axes, which can only reorder, drop and add whole axes."""
    axes = list(zip(layout.shape, layout.strides, strict=True))
    bases = list(zip(base_shape, Layout.contiguous(base_shape).strides, strict=True))
    if any(base not in axes for base in bases if base[0] != 1):
        raise TypeError(
            "jindex: a Tensor with a symbolic axis has no reshaped or diagonal views. Use "
            "jax.numpy on t.array instead."
        )
    steps = tuple(tuple(int(axis == base and base[0] != 1) for axis in axes) for base in bases)
    is_unique = all(axis in bases or axis[0] == 1 for axis in axes)
    return LayoutLink(base_shape, layout.shape, (0,) * len(bases), steps, is_unique)


def _fills(length: int, steps: tuple[int, ...], shape: Shape) -> bool:
    """Whether the view spans the axis, so that it can start in only one place."""
    return bool(sum(abs(s) * (n - 1) for s, n in zip(steps, shape, strict=True)) + 1 >= length)


@functools.lru_cache(maxsize=4096)
def _best_link(layout: Layout, base_shape: Shape) -> LayoutLink:
    if 0 in layout.shape:
        zeros = (0,) * len(base_shape)
        steps = ((0,) * len(layout.shape),) * len(base_shape)
        return LayoutLink(base_shape, layout.shape, zeros, steps, True)
    size = math.prod(base_shape)
    strides = {abs(s) for s, n in zip(layout.strides, layout.shape, strict=True) if n > 1 and s}
    # The base's own axes come first, because keeping them apart keeps them sharded.
    shapes = [
        base_shape,
        _shape_with(strides | set(Layout.contiguous(base_shape).strides), size),
        _shape_with(strides, size),
        (size,),
    ]
    candidates = (_link_on(shape, layout) for shape in shapes if shape is not None)
    fallback = None
    for link in filter(None, candidates):
        if _is_slice(link):
            return link
        fallback = fallback or link
    assert fallback is not None  # the flat shape always fits
    return fallback


def _shape_with(strides: set[int], size: int) -> Shape | None:
    """The shape of `size` elements that has these strides, if each divides the next."""
    pairs = list(itertools.pairwise(sorted(strides | {1, size}, reverse=True)))
    return None if any(a % b for a, b in pairs) else tuple(a // b for a, b in pairs)


def _link_on(source_shape: Shape, layout: Layout) -> LayoutLink | None:
    """The view along the axes of `source_shape`, unless it carries from one axis into another."""
    radices = Layout.contiguous(source_shape).strides
    origin, steps = [], []
    for radix, length in zip(radices, source_shape, strict=True):
        start = layout.offset // radix % length
        moves = tuple(
            (layout.offset + stride) // radix % length - start if n > 1 else 0
            for stride, n in zip(layout.strides, layout.shape, strict=True)
        )
        first, last = Layout(layout.shape, moves, start).extremes()
        if first < 0 or last >= length:
            return None
        origin.append(start)
        steps.append(moves)
    return LayoutLink(source_shape, layout.shape, tuple(origin), tuple(steps), not layout.overlaps)


def _is_slice(link: LayoutLink) -> bool:
    lines = itertools.chain(link.steps, zip(*link.steps, strict=True))
    return all(sum(step != 0 for step in line) <= 1 for line in lines)
