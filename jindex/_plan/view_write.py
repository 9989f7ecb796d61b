"""Plans for writes to a view: one window of x, perhaps with steps."""

import math

from jindex._normalise.expressions import Affine, Div, Mod, along, reduced
from jindex._plan import ops
from jindex._plan.builder import Builder, Wire
from jindex._plan.geometry import Geometry, folded_shape
from jindex._plan.read import window_of


def can_write_view(b: Builder, x: Wire, geometry: Geometry) -> bool:
    if geometry.points:
        return False
    return (
        max(geometry.steps, default=1) == 1
        or _folds(b, x, geometry)
        or _interleaves(b, x, geometry)
    )


def _folds(b: Builder, x: Wire, geometry: Geometry) -> bool:
    pairs = zip(x.shape, geometry.steps, strict=True)
    return b.costs.fold_steps and all(step == 1 or length % step == 0 for length, step in pairs)


def _interleaves(b: Builder, x: Wire, geometry: Geometry) -> bool:
    *outer, inner = geometry.steps
    # Steps within a cache line skip no memory.
    touched = math.prod(outer) * max(1, inner * x.dtype.itemsize // b.costs.cache_line)
    return b.costs.is_dense(b.costs.interleave, touched, 1)


def write_view(b: Builder, x: Wire, geometry: Geometry, update: str, value: Wire | None) -> Wire:
    where = geometry.selection.conditions
    if where and geometry.backwards:  # conditions count in the selection's direction
        turned = {
            track.axis: along(track.axis) * -1 + (track.length - 1)
            for track in geometry.tracks
            if track.backwards and track.axis is not None
        }
        where = tuple(condition.substitute(turned) for condition in where)
    inputs = []
    if value is not None:
        inputs = [b.arrange(b.flip(value, geometry.backwards), geometry.lines, geometry.lengths)]
    if update == "set":
        new = b.select(where, inputs[0], window_of(b, x, geometry)) if where else inputs[0]
    else:
        old = window_of(b, x, geometry)
        new = b.emit(ops.Combine, old, *inputs, update=update, where=where, axes=old.axes)

    if max(geometry.steps, default=1) == 1:
        return _put(b, x, new, geometry.starts)
    # A folded write transposes to slices, and a repeat to a sum.
    is_short = not b.requires_grad and b.costs.is_dense(b.costs.unfolded, math.prod(geometry.steps), 1)
    if _folds(b, x, geometry) and not (is_short and _interleaves(b, x, geometry)):
        return _put_folded(b, x, new, geometry)
    return _put_interleaved(b, x, new, geometry)


def _put_interleaved(b: Builder, x: Wire, new: Wire, geometry: Geometry) -> Wire:
    starts, steps = geometry.starts, geometry.steps
    is_most = b.costs.is_dense(2, math.prod(x.shape), math.prod(geometry.spans))
    if x.shape == geometry.spans or (is_most and not any(start.terms for start in starts)):
        firsts = tuple(0 if x.shape == geometry.spans else start.constant for start in starts)
        return b.emit(ops.Interleave, x, new, starts=firsts, steps=steps)
    window = b.slice(x, starts, geometry.spans)
    return _put(
        b, x, b.emit(ops.Interleave, window, new, starts=(0,) * len(steps), steps=steps), starts
    )


def _put_folded(b: Builder, x: Wire, new: Wire, geometry: Geometry) -> Wire:
    steps = geometry.steps
    rows = tuple(n if step == 1 else n // step for n, step in zip(x.shape, steps, strict=True))
    starts = tuple(
        part
        for start, step in zip(geometry.starts, steps, strict=True)
        for part in (
            (reduced(Div, start, step), reduced(Mod, start, step)) if step > 1 else (start,)
        )
    )
    folded = b.reshape(x, folded_shape(rows, steps, steps))
    written = _put(b, folded, b.reshape(new, folded_shape(geometry.lengths, steps)), starts)
    return b.reshape(written, x.shape)


def _put(b: Builder, x: Wire, new: Wire, starts: tuple[Affine, ...]) -> Wire:
    if new.shape == x.shape:
        return new
    if not b.requires_grad:
        return b.emit(ops.ViewCopy, x, new, starts=starts)
    # Only a position that moves makes a loop's gradient quadratic.
    moves = any(start.terms for start in starts)
    fence = b.costs.fence_for(math.prod(x.shape), math.prod(new.shape)) if moves else None
    return b.emit(ops.Overwrite, x, new, starts=starts, fence=fence)
