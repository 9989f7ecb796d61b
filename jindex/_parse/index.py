"""One pair of brackets becomes a link: an entry for each item, matched with its axis."""

from typing import Any

import numpy as np

from jindex._parse import concrete, positions
from jindex._parse.entries import Entry, IndexLink, Marker, Shape
from jindex._parse.items import TRACED, axes_covered, canonical_items, is_basic, is_mask
from jindex._parse.masks import MaskUse, check_mask_shape, parse_mask
from jindex._parse.operands import Operands
from jindex._parse.options import Options
from jindex._parse.slices import parse_slice, parse_window
from jindex._parse.window import Window

_WHOLE, _GAP, _NEW_AXIS = Marker.WHOLE, Marker.GAP, Marker.NEW_AXIS


def parse_index(
    index: Any,
    shape: Shape,
    options: Options,
    operands: Operands,
    outer: bool = False,
    use: MaskUse | None = None,
) -> IndexLink:
    """Parse `index` for an array of `shape`, in which None is a length known only at run time.

    Concrete values are checked here, at once.
    """
    items = canonical_items(index)
    entries: list[Entry] = []
    constants = []
    axis, rank = 0, len(shape)
    for item in items:
        kind = type(item)
        if item is None:
            entries.append(_NEW_AXIS)
        elif item is Ellipsis:
            skipped = _ellipsis_length(items, rank)
            entries += [_WHOLE] * skipped or [_GAP]
            axis += skipped
        elif kind is bool:
            entries.append(Marker.TRUE if item else Marker.FALSE)
        elif kind is not int and kind is not slice and is_mask(item):
            end = axis + len(item.shape)
            if end > rank:
                raise _too_many(items, rank)
            check_mask_shape(item, axis, shape[axis:end])
            may_stay = outer or len(items) == 1 or sum(map(_is_array_like, items)) == 1
            around = shape[:axis], shape[end:]
            entry, constant = parse_mask(item, around, options, operands, may_stay, use)
            entries.append(entry)
            constants.append(constant)
            axis = end
        elif axis >= rank:
            raise _too_many(items, rank)
        else:
            if kind is int:
                entries.append(positions.parse_int(item, axis, shape[axis], options, operands))
            elif kind is slice:
                entries.append(parse_slice(item, axis, shape[axis], operands))
            elif kind is Window:
                entries.append(parse_window(item, axis, shape[axis], options, operands))
            elif len(items) > 1 and not outer and _is_beside_nothing(item, items):
                entries.append(positions.no_positions(np.shape(item)))
            else:
                point, constant = positions.parse_array(item, axis, shape[axis], options, operands)
                entries.append(point)
                constants.append(constant)
            axis += 1
    entries += [_WHOLE] * (rank - axis)
    distinct = operands.staged and _are_distinct(items, constants, outer)
    return IndexLink(tuple(entries), outer, distinct)


def _is_array_like(item: Any) -> bool:
    """Whether the item takes part in broadcasting with more than a scalar."""
    return item is not True and not is_basic(item)


def _is_beside_nothing(item: Any, items: list[Any]) -> bool:
    """NumPy does not check an index array that is broadcast against an empty one."""
    return getattr(item, "shape", ()) != () and any(map(_selects_nothing, items))


def _selects_nothing(item: Any) -> bool:
    if is_mask(item) and not isinstance(item, TRACED):
        return concrete.count_trues(item) == 0
    return item is False or (type(item) is range and not item) or 0 in getattr(item, "shape", ())


def _are_distinct(items: list[Any], constants: list[Any], outer: bool) -> bool:
    known = [constant for constant in constants if constant is not None]
    if not known or len(known) != sum(map(_is_array_like, items)):
        return False
    if outer:
        return all(concrete.are_distinct([constant]) for constant in known)
    return concrete.are_distinct(known)


def _ellipsis_length(items: list[Any], rank: int) -> int:
    if sum(item is Ellipsis for item in items) > 1:
        raise IndexError("jindex: an index can hold only one '...'. Write ':' for the other axes.")
    skipped = rank - sum(map(axes_covered, items))
    if skipped < 0:
        raise _too_many(items, rank)
    return skipped


def _too_many(items: list[Any], rank: int) -> IndexError:
    return IndexError(
        f"jindex: too many indices: the array has {rank} axes, but "
        f"{sum(map(axes_covered, items))} were indexed. Remove an entry, or add an axis with None."
    )
