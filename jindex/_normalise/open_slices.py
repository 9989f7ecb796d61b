"""Slices whose length is known only at run time."""

import numpy as np

from jindex._normalise.expressions import Affine, SliceBound, SliceLength, of
from jindex._normalise.modes import SourceAxis
from jindex._normalise.selection import Extent
from jindex._parse.entries import OpenSlice, Operand


def resolve_slice(
    entry: OpenSlice, axis: SourceAxis, inherited: Extent | None
) -> tuple[Affine, int, int, Extent]:
    """The start, the step, the most that can be selected, and the true length.

    `inherited` is the extent of the sliced axis itself, in a chain.
    """
    length, capacity, backwards = axis.length, axis.capacity, entry.step < 0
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

    known_start, known_stop = (b if isinstance(b, int) else None for b in (entry.start, entry.stop))
    known = slice(known_start, known_stop, step)
    # With its lower end counted from the back, a slice can select more from a shorter axis.
    grows_with_axis = ((known.stop if backwards else known.start) or 0) >= 0
    widest = known if isinstance(length, int) or grows_with_axis else slice(None, None, step)
    proved = _proved_length(entry, capacity)
    is_concrete = not any(isinstance(b, Operand) for b in (entry.start, entry.stop))
    if is_concrete and grows_with_axis and inherited and inherited.proved is not None:
        proved = len(range(inherited.proved)[known])
    return start, step, len(range(capacity)[widest]), Extent(selected, "arrays", None, proved)


def _proved_length(entry: OpenSlice, capacity: int) -> int | None:
    """The length that a slice has inside its axis, if it can be no longer anywhere else."""
    if entry.distance is None or entry.distance * entry.step < 0:
        return None  # x[i:i - 2] is empty, except that x[1:-1] is not
    assert isinstance(entry.start, Operand) and isinstance(entry.stop, Operand)
    dtype = np.promote_types(entry.start.dtype, entry.stop.dtype)
    if dtype.kind == "i" and capacity > 1 << 8 * dtype.itemsize:
        return None  # a bound that overflows would count from the end
    return len(range(0, entry.distance, entry.step))
