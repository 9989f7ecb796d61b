"""What each entry of an index selects from its axis."""

import math

from jindex._normalise.expressions import (
    Affine,
    Clip,
    CommonLength,
    Count,
    Indices,
    Length,
    Lookup,
    Requirement,
    Trues,
    Within,
    along,
    of,
    reduced,
)
from jindex._normalise.modes import Reach, SourceAxis, may_repeat, resolve
from jindex._normalise.open_slices import resolve_slice
from jindex._normalise.placement import Block, array_shape, place
from jindex._normalise.selection import Extent, Selection
from jindex._parse.entries import (
    Dim,
    Entry,
    IndexLink,
    Marker,
    Mask,
    OpenSlice,
    Operand,
    Point,
    Positions,
    Run,
    Shape,
    Span,
    Trust,
)
from jindex._parse.options import Options


def covered_shape(entry: Entry) -> Shape | None:
    """The shape of the axes that a mask covers."""
    if isinstance(entry, Mask):
        return entry.operand.shape
    return entry.mask_shape if isinstance(entry, Point) else None


def axis_count(entry: Entry) -> int:
    covered = covered_shape(entry)
    if covered is not None:
        return len(covered)
    return int(entry is Marker.WHOLE or not isinstance(entry, Marker))


def offset(start: int | Operand) -> Affine:
    """A position that the host has already found to be inside its axis."""
    return of(start if isinstance(start, int) else Indices(start))


def select(base: Selection, link: IndexLink, options: Options) -> Selection:
    """What `link` selects, in terms of the result of `base`."""
    return _Selector(base, link, options).selection()


class _Selector:
    def __init__(self, base: Selection, link: IndexLink, options: Options) -> None:
        self.base, self.link, self.options = base, link, options
        self.placement = place(link)
        self.shape: list[Dim] = [1] * self.placement.rank
        self.extents: list[Extent | None] = [None] * self.placement.rank
        self.in_range: list[Within] = []
        self.requirements: list[Requirement] = []
        self.unique = True
        self.largest = 0

    def selection(self) -> Selection:
        for block in {b.first_axis: b for b in self.placement.blocks.values()}.values():
            self._size_block(block)
        source_shape, coordinates, axis = [], [], 0
        for spot, entry in enumerate(self.link.entries):
            if not isinstance(entry, Marker) or entry is Marker.WHOLE:
                # A mask's axes are merged, so that one position stands for all of them.
                source_shape.append(math.prod(self.base.shape[axis : axis + axis_count(entry)]))
                coordinates.append(self._coordinate(spot, entry, axis))
                axis += axis_count(entry)
        keeps_promises = self.options.rule not in ("clip", "wrap")
        return Selection(
            tuple(source_shape),
            tuple(self.shape),
            tuple(coordinates),
            tuple(self.extents),
            in_range=tuple(self.in_range),
            requirements=tuple(self.requirements),
            unique=self.unique or (self.options.unique and keeps_promises),
            sorted=self.options.sorted and keeps_promises,
            largest=self.largest,
        )

    def _coordinate(self, spot: int, entry: Entry, axis: int) -> Affine:
        own_axis = self.placement.own_axes.get(spot, -1)
        block = self.placement.blocks.get(spot)
        if isinstance(entry, Marker):
            self.shape[own_axis] = self.base.shape[axis]
            self.extents[own_axis] = self.base.extents[axis]
            return along(own_axis)
        if isinstance(entry, Span):
            self.shape[own_axis] = entry.length
            if entry.bounds != "window":
                self.extents[own_axis] = Extent(entry.length, entry.bounds, entry.length)
            return offset(entry.start) + along(own_axis) * entry.step
        if isinstance(entry, OpenSlice):
            start, step, self.shape[own_axis], self.extents[own_axis] = resolve_slice(
                entry, self._source(axis), self.base.extents[axis]
            )
            return start + along(own_axis) * step
        if isinstance(entry, Positions):
            return self._window(entry, axis, own_axis, block)
        assert block is not None
        if isinstance(entry, Mask):
            return self._mask(entry, block)
        positions = entry.positions
        if isinstance(positions, int):
            return of(positions)
        at = _laid_on(block, positions.shape)
        if isinstance(positions, Run):
            steps = zip(at, positions.steps, strict=True)
            return sum((a * step for a, step in steps), of(positions.start))
        if entry.mask_shape is not None:
            return of(Lookup(Indices(positions), at))
        return self._resolved(positions, None, axis, block)

    def _size_block(self, block: Block) -> None:
        self.shape[block.first_axis : block.last_axis + 1] = block.shape
        masks = [member for member in block.members if isinstance(member, Mask)]
        static = block.shape[-1] if block.shape else 1
        if masks:
            counts: tuple[Length, ...] = tuple(Count(mask.operand) for mask in masks)
            counts += (static,) if static != 1 else ()
            length = counts[0] if len(counts) == 1 else CommonLength(counts)
            if len(counts) > 1 and not self.options.may_cut:
                self._require_agreement(counts)
            if static == 1:
                sizes = [math.prod(mask.operand.shape) for mask in masks]
                self.shape[block.last_axis] = max(sizes) if len(sizes) > 1 else sizes[0]
                self.extents[block.last_axis] = Extent(length, "mask", masks[0].trues)
            elif self.options.may_cut:
                self.in_range.append(Within(along(block.last_axis), length))
        elif any(isinstance(m, Point) and m.mask_shape is not None for m in block.members):
            self.extents[block.last_axis] = Extent(static, "mask", static)
        self.unique &= self.link.distinct or _is_distinct(block)

    def _require_agreement(self, counts: tuple[Length, ...]) -> None:
        shortest, longest = CommonLength(counts), CommonLength(counts, longest=True)
        message = (
            "jindex: shape mismatch: a mask and another entry select {1} and {2} positions, which "
            "cannot be broadcast together. To take each along its own axis, write "
            'jx.at(x).oindex[...]; to cut off the longer one, pass a mode such as mode="drop".'
        )
        disagreement = of(longest) - of(shortest)
        self.requirements.append(
            Requirement(disagreement, 0, 0, IndexError, message, (shortest, longest))
        )

    def _mask(self, entry: Mask, block: Block) -> Affine:
        nth = along(block.last_axis)
        others = [member for member in block.members if member is not entry]
        if block.shape[-1] != 1 or any(isinstance(member, Mask) for member in others):
            nth = reduced(Clip, nth, Count(entry.operand))  # a single True broadcasts
        return of(Lookup(Trues(entry.operand), (nth,)))

    def _source(self, axis: int) -> SourceAxis:
        return SourceAxis(axis, self.base.lengths[axis], self.base.shape[axis])

    def _resolved(
        self, operand: Operand, window: Reach | None, axis: int, block: Block | None
    ) -> Affine:
        if (window and window.size == 0) or (block and operand.shape and 0 in block.shape):
            return Affine()  # NumPy does not check an array from which nothing is selected
        at = _laid_on(block, operand.shape) if block else ()
        resolved = resolve(operand, at, window, self._source(axis), self.options)
        self.in_range += resolved.in_range
        self.requirements += resolved.requirements
        return resolved.position

    def _window(self, entry: Positions, axis: int, own_axis: int, block: Block | None) -> Affine:
        self.shape[own_axis] = entry.size
        window, source = (
            Reach(along(own_axis) * entry.step, entry.size, entry.step),
            self._source(axis),
        )
        if entry.start.trust != Trust.INSIDE:
            self.unique &= not may_repeat(window, source.length, self.options)
        if isinstance(source.capacity, int):
            self.largest = max(self.largest, source.capacity + 2 * abs(window.last) + 2)
        return self._resolved(entry.start, window, axis, block)


def _laid_on(block: Block, shape: Shape) -> tuple[Affine, ...]:
    pairs = zip(block.axes_of(shape), shape, strict=True)
    return tuple(Affine() if length == 1 else along(axis) for axis, length in pairs)


def _is_distinct(block: Block) -> bool:
    """Whether the entries that never repeat a position tell all of a block's elements apart."""
    told_apart = set()
    for member in block.members:
        if isinstance(member, Point) and member.mask_shape is not None:
            told_apart |= {block.last_axis} if array_shape(member) != (1,) else set()
        elif isinstance(member, Point) and isinstance(member.positions, Run):
            axes = zip(block.axes_of(member.positions.shape), member.positions.steps, strict=True)
            moving = [axis for axis, step in axes if step]
            told_apart |= set(moving) if len(moving) == 1 else set()
    long_axes = {a for a, n in zip(block.axes_of(block.shape), block.shape, strict=True) if n != 1}
    return long_axes <= told_apart
