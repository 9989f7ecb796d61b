"""A chain of links collapses into one selection from the original array."""

from dataclasses import replace

from jindex._normalise.entries import axis_count, covered_shape, offset, select
from jindex._normalise.expressions import Affine, Div, Mod, Table, along, reduced
from jindex._normalise.lengths import fix_length, fix_proved_lengths
from jindex._normalise.selection import Selection
from jindex._parse.entries import IndexLink, LayoutLink, Link, Shape
from jindex._parse.options import Options


def normalise(shape: Shape, links: tuple[Link, ...], options: Options) -> Selection:
    selection = Selection.whole(shape)
    for number, link in enumerate(links):
        if isinstance(link, LayoutLink):
            step = _strided(link)
        else:
            selection = _fixed_under_masks(selection, link, options)
            step = select(selection, link, options)
        selection = _compose(selection, step) if number else step
        if isinstance(link, IndexLink) and link.exact:
            selection = fix_proved_lengths(selection, options)
    return selection


def _strided(link: LayoutLink) -> Selection:
    coordinates = tuple(
        sum((along(axis) * step for axis, step in enumerate(steps)), offset(start))
        for start, steps in zip(link.origin, link.steps, strict=True)
    )
    extents = (None,) * len(link.shape)
    return Selection(link.source_shape, link.shape, coordinates, extents, unique=link.unique)


def _fixed_under_masks(selection: Selection, link: IndexLink, options: Options) -> Selection:
    """A mask over an axis of traced length says what that length must be."""
    first = 0
    for entry in link.entries:
        for axis, size in enumerate(covered_shape(entry) or (), first):
            if size and isinstance(selection.lengths[axis], Table):
                selection = fix_length(selection, axis, size, options, "the mask that follows")
        first += axis_count(entry)
    return selection


def _compose(first: Selection, second: Selection) -> Selection:
    positions = _reshaped(second.coordinates, second.source_shape, first.shape)
    through = first.substitute(dict(enumerate(positions)))
    return replace(
        second,
        source_shape=first.source_shape,
        coordinates=through.coordinates,
        in_range=through.in_range + second.in_range,
        in_length=through.in_length + second.in_length,
        requirements=first.requirements + second.requirements,
        unique=first.unique and second.unique,
        sorted=False,
        largest=max(first.largest, second.largest, *_static(second.source_shape)),
    )


def _static(shape: Shape) -> list[int]:
    return [length for length in shape if isinstance(length, int)]


def _reshaped(coordinates: tuple[Affine, ...], shape: Shape, target: Shape) -> list[Affine]:
    """Coordinates in `shape`, as coordinates of the same elements in `target`."""
    if shape == target:
        return list(coordinates)
    if 0 in target:
        return [Affine()] * len(target)
    result: list[Affine] = []
    pending = [(c, n) for c, n in zip(coordinates, shape, strict=True) if n != 1]
    flat, left = Affine(), 1  # a position among `left` elements that are not yet divided up
    for length in reversed(target):
        if left == 1 and pending and pending[-1][1] == length:
            result.append(pending.pop()[0])
            continue
        while left % length:
            coordinate, size = pending.pop()
            flat, left = flat + coordinate * left, left * size
        result.append(flat if left == length else reduced(Mod, flat, length))
        flat, left = Affine() if left == length else reduced(Div, flat, length), left // length
    return result[::-1]
