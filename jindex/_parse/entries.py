"""The static structure of an index.

These are named tuples because an eager call builds and hashes them each time. Tuples compare
without regard to their class, so those that can stand in one place differ in arity or in `kind`.
"""

import enum
from typing import Any, NamedTuple

import numpy as np

Dim = Any  # an int, or a symbolic dimension of jax.export
Shape = tuple[Dim, ...]
DType = Any  # a NumPy dtype, or the dtype of a PRNG key

INT32 = np.dtype(np.int32)
INT32_MAX = 2**31 - 1


class Trust(enum.IntEnum):
    """How much is known, or proved, about an operand's values."""

    UNSEEN = 0
    CHECKED = 1  # in range, but may count from the end
    SETTLED = 2  # positions from the start; the axis length marks one to skip
    INSIDE = 3  # positions from the start, all in range


class Stencil(enum.IntEnum):
    """How a value is computed from windows of the array that it is written to."""

    NONE = 0  # it is given, and not computed
    UNRELATED = 1  # from no window
    FOREIGN = 2  # from windows of other arrays, which a loop may have computed from this one
    SINGLE = 3
    SIMPLE = 4  # from several, by arithmetic alone
    COSTLY = 5


class Making(enum.IntEnum):
    """What XLA would fuse into the use of an array."""

    STORED = 0  # nothing
    COMPUTED = 1
    INTRICATE = 2  # work that is costly, pads, or takes strided slices alone


class History(enum.IntEnum):
    """What the program has done with the array so far, which decides what XLA will fuse."""

    UNTOUCHED = 0  # an input that nothing has used
    USED = 1  # any other input
    GATHERED = 2
    FILLED = 3  # a broadcast, which XLA need not store
    COMPUTED = 4


class Setting(NamedTuple):
    """What the trace shows of the program around a call. No result depends on it."""

    stencil: Stencil = Stencil.NONE
    history: History = History.UNTOUCHED
    is_argument: bool = False  # of the outermost program, which copies x unless it is donated
    # x and a sum's value are given, or made by simple arithmetic, and in no loop. Out of one,
    # XLA would hoist a select's mask and padded value, each as large as x.
    is_cheap: bool = False
    # x is computed in a pass that the write could share, in no loop. Nothing else has used it.
    is_x_pending: bool = False
    is_x_costly: bool = False  # to compute, unless it is only sliced; `work.py` says what is
    x_gathers: int = 0  # that a gather from x would take in, up to 2
    is_value_costly: bool = False
    # Under vmap a loop's steps would jump through the batch, and forward mode gains nothing by it.
    # In shard_map a write can change the type of x, which a loop's carry cannot. Transposed with no
    # gradient rule to fence it, a loop of writes would copy x in each step.
    may_loop: bool = True
    is_transposed: bool = False  # jax.linear_transpose is running
    is_linearised: bool = False  # a gradient is being staged
    is_gradient_fused: bool = False  # into that of the elementwise work that made x
    slices: int = 0  # that earlier reads have taken from x, under that gradient
    is_x_constant: bool = False  # of a write's inputs, only the value has a tangent
    lanes: int = 1  # vmap puts so many rows in front of x, which makes every axis an inner one
    is_mapped: bool = False  # vmap batches x, the value or the index
    is_index_used: bool = False  # by an earlier operation, which may be another gather
    is_index_computed: bool = False  # in a pass that XLA could fuse into the call
    is_mask_traced: bool = False
    index_lanes: int = 1  # vmap has so many indices in place of this one


class Run(NamedTuple):
    """A constant index array that advances by a fixed step along each of its axes."""

    start: int
    steps: tuple[int, ...]
    shape: Shape


class Operand(NamedTuple):
    """An array that is passed to the compiled program, in argument `slot`."""

    slot: int
    shape: Shape
    dtype: DType
    trust: Trust = Trust.UNSEEN
    # A constant that it adds to another index. No position on its axis overflows without it.
    shift: int = 0
    runs: tuple[Run, ...] = ()  # that spell its values, if they are constant and that regular

    def __str__(self) -> str:
        return operand_name(self.slot)


def operand_name(slot: int) -> str:
    return f"i{slot}"


class Checked(NamedTuple):
    """An earlier call checks at run time that the operand in `slot` is from `low` to `high`."""

    slot: int
    low: int
    high: int
    token: Operand


class Marker(enum.Enum):
    WHOLE = ":"
    NEW_AXIS = "None"
    GAP = "..."  # selects nothing itself, but separates index arrays even when it spans no axis
    TRUE = "True"
    FALSE = "False"

    __hash__ = object.__hash__  # Enum's own is written in Python


class Point(NamedTuple):
    """An int or an index array, on one axis or on the flattened axes of a concrete mask."""

    positions: int | Operand | Run
    mask_shape: Shape | None = None


class Span(NamedTuple):
    """A concrete slice, resolved against its axis."""

    start: int | Operand
    length: int
    step: int
    # Whether the bounds were Python ints or arrays tells which axis a `size` is meant for.
    bounds: str = "ints"


class Mask(NamedTuple):
    """A boolean mask that stays on the device."""

    operand: Operand
    trues: int | None  # known if the mask is concrete
    kind: str = "mask"


class OpenSlice(NamedTuple):
    """A slice whose length is known only at run time."""

    start: int | Operand | None
    stop: int | Operand | None
    step: int
    distance: int | None  # stop - start, if that is proved
    kind: str = "slice"


class Positions(NamedTuple):
    """A window that is not known to be a plain slice."""

    start: Operand
    size: int
    step: int
    kind: str = "positions"


Entry = Marker | Point | Span | Mask | OpenSlice | Positions


class IndexLink(NamedTuple):
    """One pair of brackets. Its entries cover every axis."""

    entries: tuple[Entry, ...]
    outer: bool = False
    distinct: bool = False  # the host saw that the index arrays repeat no position
    exact: bool = False  # a provable length is taken as the length, as a view needs


class LayoutLink(NamedTuple):
    """A strided view: position `a` of `source_shape` is `origin[a] + steps[a] @ view index`."""

    source_shape: Shape
    shape: Shape
    origin: tuple[int | Operand, ...]
    steps: tuple[tuple[int, ...], ...]
    unique: bool


Link = IndexLink | LayoutLink
