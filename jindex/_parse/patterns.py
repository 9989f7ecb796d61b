"""The regular structure of positions that are known while a program is traced."""

from typing import Any

import numpy as np

from jindex._parse.entries import Run

_MOST_PIECES = 4


def as_run(positions: Any) -> Run | None:
    """The positions as a start and steps, if they are that regular."""
    positions, steps = positions.astype(np.int64, copy=False), []
    for axis, length in enumerate(positions.shape):
        differences = np.diff(positions, axis=axis)
        steps.append(int(differences.flat[0]) if length > 1 else 0)
        if (differences != steps[-1]).any():
            return None
    return Run(int(positions.flat[0]), tuple(steps), positions.shape)


def runs_in(positions: Any) -> tuple[Run, ...]:
    """Runs that spell a list of positions when they are flattened and joined, or else none.

    Repeats, pairs and shuffles are one run with several axes. Rolls and paddings are a few runs.
    """
    if positions.size not in positions.shape:
        return ()
    positions = positions.astype(np.int64).ravel()
    grid = _as_grid(positions)
    return (grid,) if grid else _as_pieces(positions)


def _as_grid(positions: Any) -> Run | None:
    shape: tuple[int, ...] = ()
    firsts = positions
    while len(firsts) > 1:
        length = _leading_run(firsts)
        if len(firsts) % length:
            return None
        shape, firsts = (length, *shape), firsts[::length]
    return as_run(positions.reshape(shape))


def _as_pieces(positions: Any) -> tuple[Run, ...]:
    pieces: list[Run] = []
    while len(positions) and len(pieces) < _MOST_PIECES:
        step = int(positions[1] - positions[0]) if len(positions) > 1 else 0
        length = _leading_run(positions) if abs(step) <= 1 else 1
        pieces.append(Run(int(positions[0]), (step,), (length,)))
        positions = positions[length:]
    return () if len(positions) else tuple(pieces)


def _leading_run(positions: Any) -> int:
    """How many positions, from the first, are evenly spaced."""
    bends = np.flatnonzero(np.diff(positions, 2))
    return int(bends[0]) + 2 if bends.size else len(positions)
