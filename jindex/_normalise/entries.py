"""What each entry of an index selects from its axis."""

import math

import numpy as np

from jindex._normalise.expressions import (
    Affine,
    Clip,
    CommonLength,
    Count,
    Indices,
    Length,
    Lookup,
    Mod,
    Requirement,
    SliceBound,
    SliceLength,
    Table,
    Trues,
    Within,
    along,
    of,
    reduced,
)
from jindex._normalise.placement import Block, array_shape, place
from jindex._normalise.selection import Extent, Selection
from jindex._parse.concrete import range_message, window_message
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
from jindex._parse.positions import empty_axis_error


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
            return self._open_slice(entry, axis, own_axis)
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
        return self._positions(positions, at, axis, block)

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
        if (
            sum(
                (array_shape(member) or (1,))[-1] != 1 or isinstance(member, Mask)
                for member in block.members
            )
            > 1
        ):
            nth = reduced(Clip, nth, Count(entry.operand))  # a single True broadcasts
        return of(Lookup(Trues(entry.operand), (nth,)))

    def _positions(
        self,
        operand: Operand,
        at: tuple[Affine, ...],
        axis: int,
        block: Block | None,
        window: tuple[Affine, int, int] | None = None,
    ) -> Affine:
        """The coordinate for an index operand, or for a window from it, under the mode."""
        length, capacity, rule = self.base.lengths[axis], self.base.shape[axis], self.options.rule
        moves, size, step = window or (Affine(), 1, 1)
        reach = max(size - 1, 0) * step
        if operand.trust == Trust.INSIDE:
            return of(Lookup(Indices(operand), at)) + moves
        selects_nothing = size == 0 or (block is not None and 0 in block.shape)
        if capacity == 0 and rule != "fill" and not selects_nothing:
            raise empty_axis_error(axis)

        indices = Indices(operand, length)
        if operand.trust != Trust.SETTLED:
            is_signed = operand.dtype.kind == "i"
            needs_limit = window is not None and rule not in ("wrap", "promise")
            indices = Indices(
                operand,
                length,
                from_end=is_signed and self.options.wrap_negative and rule != "wrap",
                modulo=rule == "wrap",
                limit=capacity + abs(reach) + 1 if needs_limit else None,
            )
        if window is not None and isinstance(capacity, int):
            self.largest = max(self.largest, capacity + 2 * abs(reach) + 2)
        position = of(Lookup(indices, at)) + moves
        if selects_nothing:
            return position
        if rule in ("raise", "promise"):
            if isinstance(capacity, int) and abs(reach) >= capacity:
                raise IndexError(window_message(operand, size, step, axis, capacity))
            if rule == "raise" and operand.trust == Trust.UNSEEN:
                self._require_in_range(indices, axis, size, step, window is not None)
            return position
        if rule == "fill":
            self.in_range.append(Within(position, length))
            return position
        if isinstance(length, Table):  # it may turn out to be 0, and then nothing can be read
            self.in_range.append(Within(Affine(), length))
        if rule == "wrap":
            return position if window is None else reduced(Mod, position, length)
        return reduced(Clip, position, length)

    def _require_in_range(
        self, indices: Indices, axis: int, size: int, step: int, is_window: bool
    ) -> None:
        operand, length = indices.operand, indices.length
        details: tuple[Operand | Table, ...] = (operand,)
        shown = length
        if not isinstance(length, int):
            details, shown = (operand, of(length).atom.table), "{2}"  # type: ignore[union-attr]
        reach = (size - 1) * step
        low, high = -min(reach, 0), of(length) - 1 - max(reach, 0)
        if is_window:
            message = window_message("{1}", size, step, axis, shown)
            self.requirements.append(Requirement(indices, low, high, IndexError, message, details))
        elif not isinstance(length, int):
            message = range_message("{1}", axis, shown)
            self.requirements.append(Requirement(indices, low, high, IndexError, message, details))
        else:
            # Compared as given, the index needs no pass of its own and may be proved by its type.
            limits = np.iinfo(operand.dtype)
            low = max(-length if self.options.wrap_negative else 0, limits.min)
            top = min(length - 1, limits.max)
            if (low, top) != (limits.min, limits.max):
                message = range_message("{0}", axis, length)
                self.requirements.append(Requirement(operand, low, top, IndexError, message))

    def _window(self, entry: Positions, axis: int, own_axis: int, block: Block | None) -> Affine:
        self.shape[own_axis] = entry.size
        length = self.base.lengths[axis]
        if entry.size > 1 and entry.start.trust != Trust.INSIDE:
            goes_round = not isinstance(length, int) or entry.size > length // math.gcd(
                entry.step, length
            )
            self.unique &= self.options.rule != "clip" and not (
                self.options.rule == "wrap" and goes_round
            )
        at = _laid_on(block, entry.start.shape) if block else ()
        window = along(own_axis) * entry.step, entry.size, entry.step
        return self._positions(entry.start, at, axis, block, window)

    def _open_slice(self, entry: OpenSlice, axis: int, own_axis: int) -> Affine:
        length, capacity = self.base.lengths[axis], self.base.shape[axis]
        backwards = entry.step < 0
        step = max(-capacity - 1, min(entry.step, capacity + 1))

        def bound(given: int | Operand | None, default: Affine) -> Affine:
            if given is None:
                return default
            if isinstance(given, int):
                given = max(-capacity - 1, min(given, capacity))
                if isinstance(length, int):
                    return of(slice(given, None, step).indices(length)[0])
                if given == 0 and not backwards:
                    return Affine()
            return of(SliceBound(given, length, backwards))

        first, last = (of(length) - 1, of(-1)) if backwards else (Affine(), of(length))
        start, stop = bound(entry.start, first), bound(entry.stop, last)
        selected = SliceLength(start - stop if backwards else stop - start, abs(step))

        # On an axis of unknown length only these bounds never select more from a shorter axis.
        static = [b if isinstance(b, int) else None for b in (entry.start, entry.stop)]
        grows_with_axis = (static[0] or 0) >= 0 if not backwards else (static[1] or 0) >= 0
        if not isinstance(length, int) and not grows_with_axis:
            static = [None, None]
        self.shape[own_axis] = len(range(capacity)[static[0] : static[1] : step])
        proved = _proved_length(entry, capacity)
        inherited = self.base.extents[axis]
        is_concrete = not any(isinstance(b, Operand) for b in (entry.start, entry.stop))
        if is_concrete and grows_with_axis and inherited and inherited.proved is not None:
            proved = len(range(inherited.proved)[static[0] : static[1] : step])
        self.extents[own_axis] = Extent(selected, "arrays", None, proved)
        return start + along(own_axis) * step


def _proved_length(entry: OpenSlice, capacity: int) -> int | None:
    """The length that a slice has inside its axis, if it can be no longer anywhere else."""
    if entry.distance is None or entry.distance * entry.step < 0:
        return None  # x[i:i - 2] is empty, except that x[1:-1] is not
    assert isinstance(entry.start, Operand) and isinstance(entry.stop, Operand)
    dtype = np.promote_types(entry.start.dtype, entry.stop.dtype)
    if dtype.kind == "i" and capacity > 1 << 8 * dtype.itemsize:
        return None  # a bound that overflows would count from the end
    return len(range(0, entry.distance, entry.step))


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
