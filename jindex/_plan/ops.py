"""The transfer ops. A plan is a tuple of these, and nothing else runs.

Ops read and write named arrays. `x` and `value` are the call's own; `t1`, `t2`, ... are results.
"""

import math
from dataclasses import dataclass
from typing import Literal, dataclass_transform

from jindex._normalise.expressions import Affine, Length, Requirement, Within, axis_name
from jindex._parse.entries import Dim, DType, Operand, Shape
from jindex._plan.costs import Fence

# For each axis of an array, the result axis that it runs along. None is an axis of length 1.
Axes = tuple[int | None, ...]
SUMS = ("add", "subtract")
# How a gradient gets the zeros between its steps: by padding all axes at once, or each in turn. For
# the innermost step, "fold" makes an axis of its own, and "repeat" has a repeat and a select.
Spread = Literal["pad", "pad each", "fold", "repeat"]


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclass(frozen=True, kw_only=True)
class Op:
    inputs: tuple[str, ...]
    output: str
    shape: Shape

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)


@dataclass(frozen=True)
class Address:
    """Where a gather or scatter goes: a window of `sizes` from `starts`, for each point."""

    starts: tuple[Affine, ...]
    sizes: Shape
    windows: Axes  # for each axis of x
    axes: tuple[int, ...]  # of the data that is read or written
    shape: Shape
    # Hand XLA the points as one leading axis. It would copy the data to get them so.
    listed: bool = False

    @property
    def points(self) -> tuple[int, ...]:
        return tuple(axis for axis in self.axes if axis not in self.windows)

    @property
    def points_shape(self) -> Shape:
        return tuple(self.shape[self.axes.index(axis)] for axis in self.points)

    @property
    def run(self) -> Dim:
        """How many elements each position of the last indexed axis takes."""
        return math.prod(self.sizes[last_indexed(self.starts) :])

    @property
    def has_points_first(self) -> bool:
        return self.axes[: len(self.points)] == self.points

    def __str__(self) -> str:
        entries = (
            str(start) if window is None else f"{start}:+{size}"
            for start, size, window in zip(self.starts, self.sizes, self.windows, strict=True)
        )
        return f"[{', '.join(entries)}] over ({','.join(map(axis_name, self.axes))})"


def last_indexed(starts: tuple[Affine, ...]) -> int:
    return max((source for source, start in enumerate(starts) if start.axes), default=0)


@dataclass(frozen=True)
class Rows:
    """A loop over some result axes. Each step moves an address by `offset` along its first axis."""

    offset: Affine
    axes: tuple[int, ...]
    shape: Shape

    def __str__(self) -> str:
        return f"+{self.offset} for each ({','.join(map(axis_name, self.axes))})"


@dataclass(frozen=True)
class Duplicates:
    """How to find the points that name the same element."""

    keys: tuple[Affine, ...]
    lengths: Shape
    axes: tuple[int, ...]
    shape: Shape
    where: tuple[Within, ...]
    method: str  # "pairs", "table" or "sort"

    def __str__(self) -> str:
        return f"by {self.method}"


class Check(Op):
    """Raise from the running program unless each requirement holds."""

    requirements: tuple[Requirement, ...]
    shared: tuple[Operand, ...] = ()  # the tokens of earlier checks, which cover the rest


class Full(Op):
    fill: int | float | bool
    dtype: DType


class Cast(Op):
    dtype: DType


class Reshape(Op):
    pass


class Transpose(Op):
    order: tuple[int, ...]


class Flip(Op):
    axes: tuple[int, ...]


class Broadcast(Op):
    dimensions: tuple[int, ...]


class Pad(Op):
    """Extend each axis at its end."""


class Concatenate(Op):
    axis: int


class Slice(Op):
    starts: tuple[int, ...]
    steps: tuple[int, ...]
    gradient: tuple[Spread, ...] = ()  # one for each `Making` of the cotangent


class DynamicSlice(Op):
    starts: tuple[Affine, ...]


class Indexed(Op):
    at: Address
    unique: bool = False
    sorted: bool = False
    # The index has an entry for each row, so a loop's gradient makes it again, and stores none.
    recomputes: bool = False
    block: int = 0  # if x is wider than the data, convert so many points at a time
    stores_index: bool = False  # in a pass of its own, which is vectorised


class Gather(Indexed):
    dtype: DType = None  # that blocks are converted to


class Select(Op):
    """The first input where the conditions hold, and the second elsewhere."""

    where: tuple[Within, ...]
    axes: Axes


class Combine(Op):
    """`update(old, value)` where the conditions hold, and `old` elsewhere."""

    update: str
    where: tuple[Within, ...]
    axes: Axes


class MaskedUpdate(Op):
    """`update(old, scalar)` where a mask holds. Its inputs are `old`, the mask and the scalar."""

    update: str
    fence: Fence  # or XLA would move the reshapes around it, and loop over the old rows


class Interleave(Op):
    """Set or add the second input at every step of the first, from `starts`, by one select."""

    update: str
    starts: tuple[int, ...]
    lengths: Shape
    steps: tuple[int, ...]
    # Fused into a chain of such writes, each would redo all those before it.
    fence: Fence = None
    has_tangent: bool = False


class ViewCopy(Op):
    """Copy a value into a window of the buffer, in place if the buffer can be reused."""

    starts: tuple[Affine, ...]


class Overwrite(Op):
    """A new array with a value in one window: the functional twin of `ViewCopy`."""

    starts: tuple[Affine, ...]
    fence: Fence = None


class AddWindow(Op):
    """A new array with a value added to or subtracted from a window. Its transpose only reads."""

    update: str
    starts: tuple[Affine, ...]


class Scatter(Indexed):
    update: str
    where: tuple[Within, ...] = ()
    # Write only the last of each group of duplicates.
    last: tuple[Duplicates, ...] = ()
    # The CPU writes in order, so there the last write wins by itself.
    in_order: bool = False
    fence: Fence = None
    rows: Rows | None = None
    # The tangent is cleared through a mask, which the lanes of a vmap share.
    masks: bool = False


class Walk(Op):
    """Read, update and write each point in turn, so that duplicates need no care."""

    at: Address
    update: str
    where: tuple[Within, ...] = ()
    update_fence: Fence = None
    fence: Fence = None
    unroll: int = 1


class Materialise(Op):
    """Compute an array once, where XLA would fuse it into each of its consumers."""

    fence: Fence
    tangent_only: bool = False


class Repeats(Op):
    """For each point, how many points name its element. 0 for one that is skipped."""

    duplicates: Duplicates


class Fold(Op):
    """Apply an update once per occurrence; the last duplicate ends up with the result."""

    update: str
    duplicates: Duplicates
    axes: Axes


class SumDuplicates(Op):
    """Give the last of each group of duplicates the group's sum, in `dtype`."""

    duplicates: Duplicates
    axes: Axes
    dtype: DType
    block: int = 0  # as for a scatter
    compact: bool = False  # a point without duplicates takes no room in the accumulator


class TakeLast(Op):
    """Give each point the row of the last of its duplicates. The transpose sums them there."""

    duplicates: Duplicates
    axes: Axes
    dtype: DType
    block: int = 0  # as for a gather


class Inverted(Op):
    """An op that looks up, for each position along one axis of x, the point that lands there."""

    axis: int
    points: Duplicates


class InverseGather(Inverted):
    """A write, by a gather from the value."""

    update: str


class InverseScatter(Inverted):
    """A `set`, by a select and a scatter, so that its transpose gathers."""

    is_mapped: bool = False


class InverseRead(Inverted):
    """A read by a scatter from x, so that its transpose gathers. Only the last duplicate reads."""


class ByRow(Op):
    """An op on the second axis of x, in a loop over the first. Only one row is widened at once."""

    points: Duplicates
    accumulator: DType
    joined: int = 1  # each row is so many short ones, which the points index alike


class SumByRow(ByRow):
    update: str


class ReadByRow(ByRow):
    """Its transpose is such a sum."""


class Total(Op):
    """The sum of all elements, or their mean if there is a second input to divide by."""

    dtype: DType


class Size(Op):
    lengths: tuple[Length, ...]
    dtype: DType
