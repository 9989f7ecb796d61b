"""NumPy as the oracle. It says which element of x each element of a selection is."""

import numpy as np

import jindex as jx

Window = type(jx.window(0, 1))
SKIPPED = -1
UFUNCS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "power": np.power,
    "min": np.minimum,
    "max": np.maximum,
}


def is_mask(item):
    return not isinstance(item, slice | Window) and np.asarray(item).dtype == bool


def width(item):
    if item is None or item is Ellipsis:
        return 0
    return np.ndim(item) if is_mask(item) else 1


def places(shape, chain, mode="raise", wraps=True):
    """The flat position in x of each selected element, or SKIPPED."""
    ids = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    for index in chain:
        ids = np.asarray(_select(ids, index, mode, wraps))
    return ids


def _select(ids, index, mode, wraps):
    if mode == "raise" and wraps and not any(isinstance(item, Window) for item in index):
        return ids[index]
    # Apply the mode by taking along each indexed axis, and leave the placement of axes to NumPy.
    spare = ids.ndim - sum(map(width, index))
    axis, plain = 0, []
    for item in index:
        if item is None or item is Ellipsis or isinstance(item, slice) or is_mask(item):
            plain.append(item)
            axis += spare if item is Ellipsis else width(item)
            continue
        is_window = isinstance(item, Window)
        starts = np.asarray(item.start if is_window else item).astype(np.int64)
        positions = np.where(wraps & (starts < 0), starts + ids.shape[axis], starts).ravel()
        if is_window:
            positions = positions[:, None] + item.step * np.arange(item.size)
            positions = positions if starts.ndim else positions[0]
        # NumPy does not check an index array that is broadcast against an empty one.
        is_moot = starts.ndim and not is_window and any(map(_selects_nothing, index))
        ids = _take(ids, positions, axis, "fill" if is_moot else mode)
        axis += positions.ndim
        if starts.ndim or not is_window:
            plain.append(np.arange(starts.size).reshape(starts.shape))
        if is_window:
            plain.append(slice(None))
    return ids[tuple(plain)]


def _selects_nothing(item):
    if item is None or item is Ellipsis or isinstance(item, slice | Window):
        return False
    return not np.any(item) if is_mask(item) else np.size(item) == 0


def _take(ids, positions, axis, mode):
    length = ids.shape[axis]
    outside = (positions < 0) | (positions >= length)
    if mode in ("fill", "drop"):
        widths = [(0, int(a == axis)) for a in range(ids.ndim)]
        padded = np.pad(ids, widths, constant_values=SKIPPED)
        return padded.take(np.where(outside, length, positions), axis)
    if outside.any() and (mode not in ("clip", "wrap") or length == 0):
        raise IndexError
    return ids.take(positions, axis, mode="wrap" if mode == "wrap" else "clip")


def read(x, ids, fill=0):
    return np.append(x.ravel(), np.asarray(fill, x.dtype))[ids]


def update(x, ids, op, value):
    """One element at a time, in C order."""
    flat = x.flatten()
    if op != "apply":
        value = np.asarray(value)
        while value.ndim > ids.ndim and value.shape[0] == 1:
            value = value[0]
        value = np.broadcast_to(value, ids.shape)
    for at, place in np.ndenumerate(ids):
        if place != SKIPPED:
            old = flat[place : place + 1]
            with np.errstate(all="ignore"):
                if op == "apply":
                    old[:] = value(old)
                else:
                    old[:] = value[at] if op == "set" else UFUNCS[op](old, value[at])
    return flat.reshape(x.shape)
