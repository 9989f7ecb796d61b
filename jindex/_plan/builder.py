"""Emitting ops, and leaving out those that would do nothing."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jindex._normalise.expressions import Affine, Within
from jindex._parse.entries import DType, History, Setting, Shape
from jindex._parse.values import is_narrow
from jindex._plan import ops
from jindex._plan.costs import Costs
from jindex._plan.geometry import moves
from jindex._plan.ops import Axes


class Wire(NamedTuple):
    """An array between two ops."""

    name: str
    shape: Shape
    dtype: DType
    axes: Axes = ()

    @property
    def varying(self) -> set[int | None]:
        """The result axes along which the array is not merely broadcast."""
        return {axis for axis, n in zip(self.axes, self.shape, strict=True) if n != 1}

    @property
    def is_narrow(self) -> bool:
        """XLA computes such a float in float32, and converts it slowly inside any branch."""
        return is_narrow(self.dtype)

    def along(self, axes: Axes) -> "Wire":
        return self._replace(axes=tuple(axes))


class Builder:
    def __init__(self, costs: Costs, requires_grad: bool, setting: Setting) -> None:
        self.costs = costs
        self.requires_grad = requires_grad
        self.setting = setting
        self.is_for_tangents = False
        self.fences_cotangent = False
        self.ops: list[ops.Op] = []

    def emit(
        self, kind: type[ops.Op], *inputs: Wire, like: Wire | None = None, **arguments: Any
    ) -> Wire:
        """Add an op. Its result is like its first input unless `shape` or `dtype` say otherwise."""
        like = like or (inputs[0] if inputs else Wire("", (), None))
        shape = tuple(arguments.pop("shape", like.shape))
        name = f"t{len(self.ops) + 1}"
        names = tuple(wire.name for wire in inputs)
        self.ops.append(kind(inputs=names, output=name, shape=shape, **arguments))
        dtype = arguments.get("dtype")
        return Wire(name, shape, like.dtype if dtype is None else dtype, like.axes)

    def cast(self, wire: Wire, dtype: DType) -> Wire:
        return wire if wire.dtype == dtype else self.emit(ops.Cast, wire, dtype=dtype)

    def reshape(self, wire: Wire, shape: Shape) -> Wire:
        return wire if wire.shape == tuple(shape) else self.emit(ops.Reshape, wire, shape=shape)

    def transpose(self, wire: Wire, order: Sequence[int]) -> Wire:
        shape = [wire.shape[dimension] for dimension in order]
        return self.emit(ops.Transpose, wire, order=tuple(order), shape=shape)

    def flip(self, wire: Wire, backwards: frozenset[int]) -> Wire:
        """Reverse the wire along these result axes."""
        pairs = enumerate(zip(wire.axes, wire.shape, strict=True))
        dimensions = tuple(d for d, (axis, length) in pairs if axis in backwards and length != 1)
        return self.emit(ops.Flip, wire, axes=dimensions) if dimensions else wire

    def pad(self, wire: Wire, shape: Shape) -> Wire:
        return wire if wire.shape == tuple(shape) else self.emit(ops.Pad, wire, shape=shape)

    def concatenate(self, parts: Sequence[Wire], axis: int) -> Wire:
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.emit(ops.Concatenate, *parts, axis=axis, shape=shape)

    def slice(
        self,
        wire: Wire,
        starts: tuple[Affine, ...],
        shape: Shape,
        steps: tuple[int, ...] = (),
        gradient: tuple[ops.Spread, ...] = (),
    ) -> Wire:
        steps = steps or (1,) * len(shape)
        if moves(starts):
            spans = tuple((n - 1) * step + 1 for n, step in zip(shape, steps, strict=True))
            wire = self.emit(ops.DynamicSlice, wire, starts=starts, shape=spans)
            starts = (Affine(),) * len(starts)
        if wire.shape == tuple(shape):
            return wire
        # A start that lies outside is one whose element is not selected; any other will do.
        firsts = tuple(
            max(0, min(start.constant, length - (n - 1) * step - 1)) if start.constant else 0
            for start, length, n, step in zip(starts, wire.shape, shape, steps, strict=True)
        )
        return self.emit(
            ops.Slice, wire, starts=firsts, steps=steps, gradient=gradient, shape=shape
        )

    def barrier(self, wire: Wire, tangent_only: bool = False) -> Wire:
        """A fence that is worth having only where it is free."""
        if self.costs.fence != "barrier":
            return wire
        return self.emit(ops.Materialise, wire, fence="barrier", tangent_only=tangent_only)

    def restored(self, wire: Wire, shape: Shape) -> Wire:
        """A reshape that is kept out of the next kernel, which would otherwise find positions by
        division, and reuse no buffer."""
        return wire if wire.shape == shape else self.barrier(self.reshape(wire, shape))

    def merged(self, x: Wire, shape: Shape) -> Wire:
        """A reshape that is kept out of the work that makes x, for the same reason."""
        is_computed = len(shape) < len(x.shape) and self.setting.history >= History.GATHERED
        return self.reshape(self.barrier(x) if is_computed else x, shape)

    def gradient_apart(self, wire: Wire) -> Wire:
        """A fence for the cotangent alone, such as one that comes out of a reshape."""
        return self.barrier(wire, tangent_only=True) if self.requires_grad else wire

    def select(self, where: tuple[Within, ...], chosen: Wire, otherwise: Wire) -> Wire:
        if not where:
            return chosen
        return self.emit(ops.Select, chosen, otherwise, where=where, axes=chosen.axes)

    def summed(self, data: Wire, duplicates: ops.Duplicates) -> Wire:
        """Each group of duplicates' sum, at the last of them, in the accumulator's type."""
        wide, points = accumulator(data.dtype), math.prod(duplicates.shape)
        run = math.prod(data.shape) // points
        block = 0 if wide == data.dtype else self.costs.block_for(points, run)
        return self.emit(
            ops.SumDuplicates,
            data,
            duplicates=duplicates,
            axes=data.axes,
            dtype=wide,
            block=block,
            compact=bool(block) and run >= self.costs.compact_run,
        )

    def aligned(self, value: Wire, rank: int) -> Wire:
        """A value along the last result axes, without the extra leading axes that NumPy allows."""
        value = self.reshape(value, value.shape[max(len(value.shape) - rank, 0) :])
        return value.along(tuple(range(rank - len(value.shape), rank)))

    def arrange(self, wire: Wire, axes: Axes, shape: Shape) -> Wire:
        """Transpose, reshape and broadcast the wire to lie along `axes`, in `shape`."""
        kept = {axis: n for axis, n in zip(wire.axes, wire.shape, strict=True) if n != 1}
        order = [axis for axis in axes if axis in kept]
        if order != list(kept):
            wire = self.reshape(wire, tuple(kept.values()))
            wire = self.transpose(wire, [list(kept).index(axis) for axis in order])
        if math.prod(wire.shape) == math.prod(shape) and 0 not in shape:
            return self.reshape(wire, shape).along(axes)
        dtype = wire.dtype
        # The transpose of a broadcast is a sum.
        wire = self.cast(wire, accumulator(dtype) if self.requires_grad else dtype)
        wire = self.reshape(wire, tuple(kept[axis] for axis in order))
        dimensions = tuple(axes.index(axis) for axis in order)
        wire = self.emit(ops.Broadcast, wire, dimensions=dimensions, shape=shape)
        return self.cast(wire, dtype).along(axes)


def accumulator(dtype: DType) -> DType:
    """The type in which sums of `dtype` are kept."""
    return np.dtype(np.float32) if is_narrow(dtype) else dtype
