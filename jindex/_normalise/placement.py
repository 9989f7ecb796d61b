"""Which result axes each entry of an index gets: NumPy's rules, or those of outer indexing."""

import math
from dataclasses import dataclass

from jindex._parse.entries import (
    Entry,
    IndexLink,
    Marker,
    Mask,
    OpenSlice,
    Point,
    Positions,
    Shape,
    Span,
)


@dataclass(frozen=True)
class Block:
    """Entries that broadcast together, and the run of result axes that they share.

    A mask that stays on the device counts as length 1 here.
    """

    members: tuple[Entry, ...]
    first_axis: int
    shape: Shape

    @property
    def last_axis(self) -> int:
        return self.first_axis + len(self.shape) - 1

    def axes_of(self, shape: Shape) -> range:
        return range(self.last_axis + 1 - len(shape), self.last_axis + 1)


@dataclass(frozen=True)
class Placement:
    rank: int
    blocks: dict[int, Block]  # by the entry's place in the index
    own_axes: dict[int, int]


def array_shape(entry: Entry) -> Shape | None:
    """The shape with which an entry takes part in broadcasting, if it does."""
    if isinstance(entry, Point):
        return () if isinstance(entry.positions, int) else entry.positions.shape
    if isinstance(entry, Positions):
        return entry.start.shape or None
    if isinstance(entry, Mask) or entry is Marker.TRUE:
        return (1,)
    return (0,) if entry is Marker.FALSE else None


def _has_own_axis(entry: Entry) -> bool:
    return entry in (Marker.WHOLE, Marker.NEW_AXIS) or isinstance(
        entry, Span | OpenSlice | Positions
    )


def place(link: IndexLink) -> Placement:
    entries = link.entries
    arrays = [place for place, entry in enumerate(entries) if array_shape(entry) is not None]
    if link.outer:
        groups = {place: [place] for place in arrays}
    elif arrays:
        between = entries[arrays[0] : arrays[-1]]
        is_split = any(entry is Marker.GAP or _has_own_axis(entry) for entry in between)
        groups = {0 if is_split else arrays[0]: arrays}
    else:
        groups = {}

    blocks, own_axes, rank = {}, {}, 0
    for place, entry in enumerate(entries):
        if place in groups:
            members = tuple(entries[member] for member in groups[place])
            block = Block(members, rank, _broadcast([array_shape(m) or () for m in members]))
            blocks.update(dict.fromkeys(groups[place], block))
            rank += len(block.shape)
        if _has_own_axis(entry):
            own_axes[place] = rank
            rank += 1
    return Placement(rank, blocks, own_axes)


def _broadcast(shapes: list[Shape]) -> Shape:
    rank = max(map(len, shapes))
    result = []
    for lengths in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        distinct = set(lengths) - {1}
        if len(distinct) > 1:
            raise IndexError(
                "jindex: shape mismatch: index arrays of shapes "
                f"{' '.join(str(shape) for shape in shapes if shape)} cannot be broadcast "
                "together. To take each along its own axis, write jx.at(x).oindex[...]."
            )
        result.append(math.prod(distinct))
    return tuple(result)
