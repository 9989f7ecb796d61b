"""Giving a static length to each result axis whose true length comes from a mask or a slice."""

from collections.abc import Callable
from dataclasses import replace

from jindex._normalise.expressions import Requirement, Table, Within, along
from jindex._normalise.selection import Extent, Selection
from jindex._parse.entries import Dim, Shape
from jindex._parse.options import OTHER_MODES, Options

_TO_CUT = f"To cut it off instead, pass {OTHER_MODES} on the call."

# Which axes `size` is meant for: the first of these kinds that has one axis for each size. A
# program then means the same when its masks and bounds are concrete.
_SIZED: tuple[Callable[[Extent], bool], ...] = (
    lambda extent: extent.known is None and extent.proved is None,
    lambda extent: extent.known is None,
    lambda extent: extent.origin in ("mask", "arrays"),
    lambda extent: extent.origin == "mask",
    lambda extent: extent.origin != "none",
    lambda extent: True,
)


def fit_read(selection: Selection, options: Options) -> Selection:
    selection = fix_proved_lengths(_fit_sizes(selection, options), options)
    for axis, extent in _extents(selection):
        if extent.known is None:
            raise needs_size(selection)
        selection = selection.with_axis(axis, extent.known)
    return selection.simplified()


def fit_reduction(selection: Selection, options: Options) -> Selection:
    return _left_open(_fit_sizes(selection, options)).simplified()


def fit_write(selection: Selection, options: Options, value_shape: Shape) -> Selection:
    selection = _fit_sizes(selection, options)
    shape: list[Dim] = list(selection.shape)
    for axis, extent in _extents(selection):
        # What could as well have been traced is cut as it would be then.
        is_cut = options.may_cut and extent.origin in ("mask", "arrays")
        shape[axis] = None if is_cut else extent.known
    given = _aligned(value_shape, shape)
    for axis, _ in _extents(selection):
        if given[axis] != 1 and shape[axis] is not None:
            selection = selection.with_axis(axis, shape[axis])
        elif given[axis] != 1:
            selection = fix_length(selection, axis, given[axis], options, "the value")
    return _left_open(selection).simplified()


def _aligned(value_shape: Shape, shape: list[Dim]) -> Shape:
    """The value's shape at the selection's rank. None in `shape` matches any length."""
    padded = (1,) * len(shape) + value_shape
    extra, given = padded[: len(value_shape)], padded[len(value_shape) :]
    pairs = zip(given, shape, strict=True)
    if any(n != 1 for n in extra) or any(n is not None and g not in (1, n) for g, n in pairs):
        raise ValueError(
            f"jindex: cannot broadcast a value of shape {value_shape} to the selection's shape "
            f"{str(tuple(shape)).replace('None', '?')}. Counting from the end, each of its axes "
            "must match or have size 1."
        )
    return given


def needs_size(selection: Selection) -> TypeError:
    axes = [axis for axis, extent in _extents(selection) if extent.known is None]
    example = "K" if len(axes) == 1 else f"({', '.join(f'K{n}' for n in range(len(axes)))})"
    return TypeError(
        f"jindex: the length of result axis {' and '.join(map(str, axes))} depends on a traced "
        "mask or slice bound. Give the most that it can be, as in "
        f"jx.at(x)[index].get(size={example}), or write jx.window(start, n) for exactly n "
        "positions. sum(), mean() and count() need no size."
    )


def fix_length(selection: Selection, axis: int, size: int, options: Options, by: str) -> Selection:
    """An axis of traced length must be exactly as long as a value or mask that goes with it."""
    message = (
        f"jindex: {by} has size {size} on result axis {axis}, but {{0}} positions are selected. "
        f"To use only the first rows of a longer value, pass size={size}. {_TO_CUT}"
    )
    if options.may_cut:
        return _padded(selection, axis, size)
    error = ValueError if by == "the value" else IndexError
    return _exactly(selection, axis, size, error, message)


def fix_proved_lengths(selection: Selection, options: Options) -> Selection:
    for axis, extent in _extents(selection):
        if extent.proved is None:
            continue
        if options.rule == "raise":
            message = (
                f"jindex: the slice for result axis {axis} should hold {extent.proved} positions, "
                f"but runs off its axis and holds {{0}}. To pad it, pass size={extent.proved}, or "
                f"{OTHER_MODES}."
            )
            selection = _exactly(selection, axis, extent.proved, IndexError, message)
        else:  # what is missing is out of range, and is filled as such
            in_range = (*selection.in_range, Within(along(axis), extent.length))
            selection = replace(selection, in_range=in_range).with_axis(axis, extent.proved)
    return selection


def _extents(selection: Selection) -> list[tuple[int, Extent]]:
    return [(axis, extent) for axis, extent in enumerate(selection.extents) if extent is not None]


def _exactly(
    selection: Selection, axis: int, size: int, error: type[Exception], message: str
) -> Selection:
    length = selection.lengths[axis]
    assert isinstance(length, Table)
    if size > selection.shape[axis]:
        raise error(message.format(f"at most {selection.shape[axis]}"))
    return _required(selection, Requirement(length, size, size, error, message)).with_axis(
        axis, size
    )


def _required(selection: Selection, requirement: Requirement) -> Selection:
    return replace(selection, requirements=(*selection.requirements, requirement))


def _padded(selection: Selection, axis: int, capacity: int) -> Selection:
    in_length = (*selection.in_length, Within(along(axis), selection.lengths[axis]))
    return replace(selection, in_length=in_length).with_axis(axis, capacity)


def _left_open(selection: Selection) -> Selection:
    """Axes that need no static length keep their full capacity, and a condition."""
    for axis, extent in _extents(selection):
        capacity = selection.shape[axis]
        if extent.proved is not None:
            capacity = min(capacity, extent.proved)
        selection = _padded(selection, axis, capacity)
    return selection


def _fit_sizes(selection: Selection, options: Options) -> Selection:
    if options.size is None:
        return selection
    for (axis, extent), size in zip(_sized(selection, options.size), options.size, strict=True):
        message = (
            f"jindex: {{0}} positions are selected on result axis {axis}, but size={size}. "
            f"Pass a larger size. {_TO_CUT}"
        )
        if not options.may_cut and extent.known is not None and extent.known > size:
            raise ValueError(message.format(extent.known))
        if not options.may_cut and extent.known is None and size < _most(selection, axis, extent):
            assert isinstance(extent.length, Table)
            selection = _required(
                selection, Requirement(extent.length, 0, size, ValueError, message)
            )
        selection = _padded(selection, axis, size)
    return selection


def _most(selection: Selection, axis: int, extent: Extent) -> float:
    capacity = selection.shape[axis]
    if not isinstance(capacity, int):
        return float("inf")
    return capacity if extent.proved is None else min(capacity, extent.proved)


def _sized(selection: Selection, sizes: tuple[int, ...]) -> list[tuple[int, Extent]]:
    unproved = sum(_SIZED[0](extent) for _, extent in _extents(selection))
    for is_meant in _SIZED if unproved <= len(sizes) else ():
        axes = [(axis, extent) for axis, extent in _extents(selection) if is_meant(extent)]
        if len(axes) == len(sizes):
            return axes
    axes = [pair for pair in _extents(selection) if pair[1].known is None] or _extents(selection)
    raise ValueError(
        f"jindex: size has {len(sizes)} entries, but {len(axes)} result axes come from a mask or a "
        "slice. Give one size for each, in result order."
    )
