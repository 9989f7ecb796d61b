"""A plan as HTML: its ops, and the cells that it reads or writes."""

import math
from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np

from jindex._dispatch.binding import config
from jindex._dispatch.program import program_for
from jindex._parse.items import TRACED
from jindex._parse.tracers import is_eager
from jindex._plan.geometry import Geometry, Track, survey
from jindex._plan.plan import Plan
from jindex._plan.request import READS, Request, fitted

_MOST_CELLS, _LONGEST_SIDE, _MOST_PANELS = 1024, 48, 16
_CELL, _BAR = 16, 320  # pixels
_READ, _WRITTEN, _UNTOUCHED = "#2a78d6", "#e8710a", "#8884"
_LEFT = 'style="text-align:left;padding:2px 12px 2px 0"'


def draw(request: Request, operands: Sequence[Any], plan: Plan) -> str:
    colour, verb = (_READ, "read") if request.op in READS else (_WRITTEN, "written")
    shape, geometry = request.shape, survey(fitted(request))
    title = f"{request.op} on {request.dtype}{list(shape)}{', as a view' if plan.is_view else ''}"
    if not all(isinstance(length, int) for length in shape):
        picture = ""
    elif 0 in geometry.selection.shape or 0 in shape:
        picture = f"<p>No cell is {verb}.</p>"
    elif not _is_small(shape):
        picture = _summary(geometry, colour, verb)
    elif is_eager() and not any(isinstance(operand, TRACED) for operand in operands):
        counts = _counts(request, operands)
        caption = f"{np.count_nonzero(counts)} of {counts.size} cells are {verb}."
        picture = f"{_panels(counts, colour, 1)}<p>{caption}</p>"
    else:
        caption = f"The index is traced. Shaded cells may be {verb}."
        picture = f"{_panels(_reachable(geometry).reshape(shape), colour, 0.45)}<p>{caption}</p>"
    rows = [[f"<code>{escape(text)}</code>" for text in row] for row in plan.rows()]
    return f"<div><b>{escape(title)}</b>{_table(('op', 'arguments', 'shape'), rows)}{picture}</div>"


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = ["".join(f"<th {_LEFT}>{heading}</th>" for heading in headings)]
    lines += ["".join(f"<td {_LEFT}>{cell}</td>" for cell in row) for row in rows]
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def _is_small(shape: tuple[int, ...]) -> bool:
    is_narrow = max(shape[-2:], default=1) <= _LONGEST_SIDE
    return is_narrow and math.prod(shape) <= _MOST_CELLS and math.prod(shape[:-2]) <= _MOST_PANELS


def _counts(request: Request, operands: Sequence[Any]) -> Any:
    """How often each cell is selected, found by adding 1 through the same index."""
    dtype = np.dtype(np.int32)
    adding = request._replace(
        dtype=dtype, op="add", value_shape=(), value_dtype=dtype, exponents=None, join=None
    )
    program = program_for((adding,), config.jax_enable_x64)
    return np.asarray(program(np.zeros(request.shape, dtype), np.int32(1), *operands))


def _known_positions(track: Track) -> range | None:
    if track.start.terms:
        return None
    return range(track.start.constant, track.start.constant + track.span, track.step)


def _reachable(geometry: Geometry) -> Any:
    shape = geometry.selection.source_shape
    sides = (_known_positions(t) or range(n) for t, n in zip(geometry.tracks, shape, strict=True))
    cells = np.zeros(shape, int)
    cells[tuple(slice(side.start, side.stop, side.step) for side in sides)] = 1
    return cells


def _panels(counts: Any, colour: str, opacity: float) -> str:
    """One grid for each index of the leading axes. A cell that is hit twice shows its count."""
    grids = np.atleast_2d(counts)
    panels = []
    for leading in np.ndindex(grids.shape[:-2]):
        cells = []
        for (row, column), count in np.ndenumerate(grids[leading]):
            x, y = column * _CELL, row * _CELL
            paint = f'fill="{colour}" opacity="{opacity}"' if count else f'fill="{_UNTOUCHED}"'
            cells.append(f'<rect x="{x}" y="{y}" width="14" height="14" rx="2" {paint}/>')
            if count > 1:
                style = 'font-size="10" text-anchor="middle" fill="white"'
                cells.append(f'<text x="{x + 7}" y="{y + 11}" {style}>{count}</text>')
        height, width = (length * _CELL for length in grids.shape[-2:])
        label = f"<code>x[{', '.join(map(str, leading))}]</code><br>" if leading else ""
        svg = f'<svg width="{width}" height="{height}">{"".join(cells)}</svg>'
        panels.append(f'<div style="display:inline-block;margin:8px 12px 0 0">{label}{svg}</div>')
    return "".join(panels)


def _summary(geometry: Geometry, colour: str, verb: str) -> str:
    """For each axis, the stretch that is touched."""
    rows = []
    selection = geometry.selection
    for axis, (track, length) in enumerate(
        zip(geometry.tracks, selection.source_shape, strict=True)
    ):
        known = _known_positions(track)
        if known is None:
            count = track.length * geometry.size_of(tuple(track.start.axes))
            text, opacity, known = f"up to {min(count, length)}, by index", 0.45, range(length)
        else:
            text, opacity = (
                f"{known.start}:{known.stop}:{known.step}",
                1 if known.step == 1 else 0.7,
            )
        left, width = (
            _BAR * known.start / length,
            max(_BAR * (known.stop - known.start) / length, 2),
        )
        paint = f'fill="{colour}" opacity="{opacity}"'
        bar = (
            f'<svg width="{_BAR + 2}" height="12">'
            f'<rect width="{_BAR}" height="12" fill="{_UNTOUCHED}"/>'
            f'<rect x="{left:.1f}" width="{width:.1f}" height="12" {paint}/></svg>'
        )
        rows.append((str(axis), str(length), bar, text))
    return _table(("axis", "size", verb, "positions"), rows)
