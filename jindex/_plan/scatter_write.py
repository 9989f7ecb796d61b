"""Plans for writes through an index: scatters, and what duplicates make necessary."""

import itertools
import math
from dataclasses import replace

from jindex._normalise.expressions import along, of
from jindex._normalise.selection import Selection
from jindex._plan import by_row, flat, inverse, nests, ops
from jindex._plan.builder import Builder, Wire, accumulator
from jindex._plan.costs import Fence, is_at_least
from jindex._plan.gather_read import gather
from jindex._plan.geometry import Geometry, Track, survey
from jindex._plan.ops import SUMS
from jindex._plan.view_read import read_view


def write_points(
    b: Builder, x: Wire, selection: Selection, update: str, value: Wire | None, once: bool
) -> Wire:
    """With `once`, duplicates act as in `x[i] = update(x[i], value)`."""
    selection, value = _turned_forwards(b, selection, value)
    conditional = frozenset().union(*(c.value.axes for c in selection.conditions))
    is_sum = (
        update in SUMS and not once and value is not None and accumulator(value.dtype) == x.dtype
    )

    def is_line(_: int, line: Track) -> bool:
        # Duplicates are told by their starts, so lines may overlap only where order is moot.
        may_overlap = bool(line.start.axes) and not (selection.unique or is_sum)
        return line.axis not in conditional and not may_overlap

    def is_window(source: int, line: Track) -> bool:
        return line.step == 1 and not line.backwards and is_line(source, line)

    geometry = survey(selection, is_window)
    table = inverse.inverse_of(b, x, geometry)
    is_wide_sum = update in SUMS and x.is_narrow and not (selection.unique or b.requires_grad)
    loop = by_row.row_loop(b, x, geometry, True) if is_wide_sum and not once else None
    if value and loop:
        return by_row.add(b, x, loop, update, value)
    if value and table:
        sets = update == "set" and inverse.pays_for_set(b, geometry, table, value)
        if sets or (is_wide_sum and inverse.pays_for_wide_sum(b, x, geometry, table)):
            return inverse.write(b, x, table, update, value, once)

    duplicates = None
    if not selection.unique:
        lines = survey(selection, is_line)
        duplicates = lines.duplicates(lines.points, b.costs)
    writer = _Writer(b, x, geometry, duplicates, update)
    if value is None:
        return writer.combine(update, once, None)
    if update == "set":
        return writer.scatter("set", value)
    is_direct = value.dtype == x.dtype and (selection.unique or not once)
    if update in SUMS and not (once or selection.unique) and not is_sum:
        return writer.accumulate(update, value)
    # JAX cannot differentiate a product with duplicates, nor one with zeros to every order.
    has_scatter = update in (*SUMS, "min", "max") or (update == "multiply" and not b.requires_grad)
    if selection.unique and writer.nested and update not in SUMS:
        has_scatter = False  # a nest only sets and sums
    is_narrow_scatter = selection.unique and x.is_narrow and not (b.requires_grad or writer.nested)
    if is_narrow_scatter and writer.looped(update, x):
        has_scatter = False  # it would round each element alone, where a pass is vectorised
    if is_direct and has_scatter:
        return writer.scatter(update, value)
    return writer.combine(update, once, value)


def _turned_forwards(
    b: Builder, selection: Selection, value: Wire | None
) -> tuple[Selection, Wire | None]:
    """Inner axes that run backwards make a window too, once the value is flipped."""
    tracks = reversed(survey(selection).tracks)
    inner = itertools.takewhile(lambda track: track.step == 1 and not track.start.axes, tracks)
    turned = {
        t.axis: of(t.length - 1) - along(t.axis)
        for t in inner
        if t.backwards and t.axis is not None
    }
    return selection.substitute(turned), value and b.flip(value, frozenset(turned))


def _by_axis(b: Builder, duplicates: ops.Duplicates) -> tuple[ops.Duplicates, ...]:
    """The last of a grid's duplicates is in the last of its rows and the last of its columns."""
    keys, sizes = duplicates.keys, dict(zip(duplicates.axes, duplicates.shape, strict=True))
    if duplicates.where or sorted(axis for key in keys for axis in key.axes) != sorted(sizes):
        return (duplicates,)
    apart = []
    for key, length in zip(keys, duplicates.lengths, strict=True):
        axes = tuple(axis for axis in sizes if axis in key.axes)
        shape = tuple(sizes[axis] for axis in axes)
        method = b.costs.duplicate_method(math.prod(shape), length)
        apart.append(ops.Duplicates((key,), (length,), axes, shape, (), method))
    return tuple(apart) or (duplicates,)


class _Writer:
    def __init__(
        self,
        b: Builder,
        x: Wire,
        geometry: Geometry,
        duplicates: ops.Duplicates | None,
        update: str,
    ) -> None:
        self.b, self.x, self.geometry, self.duplicates = b, x, geometry, duplicates
        self.address = geometry.address()
        # A nest converts each half-precision term and sum by itself, more slowly than a scatter.
        is_converted = x.is_narrow and update in SUMS and geometry.selection.unique
        self.nested = None if is_converted else nests.nested_address(b, x, geometry)

    def laid_out(self, value: Wire) -> Wire:
        return self.b.arrange(value, self.address.axes, self.address.shape)

    def looped(self, update: str, x: Wire) -> flat.Flat | None:
        """The scatter as a loop over rows, if that pays."""
        # The tangent of any other update needs whole arrays, in each step.
        if self.b.requires_grad and update not in ("set", *SUMS):
            return None
        may_skip = self.geometry.selection.conditions or (update == "set" and self.duplicates)
        return flat.by_rows(self.b, x, self.address, is_settled=not may_skip)

    def scatter(self, update: str, data: Wire, into: Wire | None = None) -> Wire:
        b, selection, duplicates = self.b, self.geometry.selection, self.duplicates
        x, is_set = into or self.x, update == "set"
        if nested := self._nest_for(update, x, data):
            if not b.requires_grad:
                return nests.write_nested(b, x, nested, update, data)
            b.is_for_tangents = True
        in_order = is_set and self._may_rely_on_order()
        shape, address, rows = self._flat(update, x)
        fence, masks = self._clearing(x, rows) if is_set and b.requires_grad else (None, False)
        block = 0
        if data.dtype != x.dtype and address.has_points_first and not rows:
            block = b.costs.block_for(math.prod(address.points_shape), math.prod(address.sizes))
            address = replace(address, listed=address.listed or bool(block))
        if rows:
            data = self._by_row(data, address, rows)
        else:
            data = self._by_point(data if block else b.cast(data, x.dtype), address)
        is_sorted = selection.sorted and not selection.conditions and not (is_set and duplicates)
        has_rows_as_points = len(address.points) > len(self.address.points)
        written = b.emit(
            ops.Scatter,
            b.merged(x, shape),
            data,
            at=address,
            rows=rows,
            fence=fence,
            update=update,
            where=selection.conditions,
            unique=duplicates is None or (is_set and not in_order),
            sorted=is_sorted and len(self.address.points) == len(address.points) == 1,
            last=_by_axis(b, duplicates) if is_set and duplicates else (),
            in_order=in_order,
            masks=masks,
            block=block,
            stores_index=not rows and flat.divides_index(b, address),
            recomputes=b.requires_grad and (b.is_for_tangents or has_rows_as_points) and not rows,
        )
        return b.restored(written, x.shape)

    def _nest_for(self, update: str, x: Wire, data: Wire) -> ops.Address | None:
        if update not in ("set", *SUMS):
            return None
        walks = nests.walks_rows(self.b, x, self.geometry, update, data)
        return self.nested or (self.address if walks else None)

    def _may_rely_on_order(self) -> bool:
        """Whether the last of a `set`'s duplicates is left to win by itself."""
        costs = self.b.costs
        if not (self.duplicates and costs.in_order) or self.b.requires_grad:
            return False
        return not costs.is_dense(costs.settled_points, math.prod(self.duplicates.shape), 1)

    def _by_point(self, data: Wire, address: ops.Address) -> Wire:
        b = self.b
        data = b.arrange(data, address.axes, address.shape)
        # XLA would copy a stored value, to merge its axes. Under vmap it has to in any case.
        is_plain = not (b.requires_grad or b.setting.is_mapped)
        return b.barrier(data) if is_plain and address.listed and len(address.points) > 1 else data

    def _by_row(self, data: Wire, address: ops.Address, rows: ops.Rows) -> Wire:
        b = self.b
        is_same = data.varying.isdisjoint(rows.axes) and not b.requires_grad
        steps = (1,) * len(rows.shape) if is_same else rows.shape
        data = b.arrange(data, rows.axes + address.axes, steps + address.shape)
        # Fused with the reshape that merges the rows, the value would find positions by division.
        return data if is_same or b.requires_grad else b.barrier(data)

    def _clearing(self, x: Wire, rows: ops.Rows | None) -> tuple[Fence, bool]:
        """The fence for the tangent of a `set`, or else whether it goes through a mask."""
        costs, sizes = self.b.costs, (math.prod(x.shape), math.prod(self.address.shape))
        if rows:
            return costs.fence, False
        if self.b.setting.lanes > 1 and costs.is_dense(costs.inverse_gradient, *sizes):
            return None, True
        return costs.fence_for(*sizes), False

    def _flat(self, update: str, x: Wire) -> flat.Flat:
        b, address, looped = self.b, self.address, self.looped(update, x)
        if b.requires_grad and update in SUMS and (looped or self.nested):
            # The transpose is a gather, which goes in row order with no loop, and so can be fused.
            b.is_for_tangents = True
            return flat.Flat(x.shape, self.geometry.with_rows_as_points().address())
        listed = None if looped else flat.with_listed_rows(b, self.geometry)
        return looped or flat.merged(b, x, listed.address() if listed else address)

    def combine(self, update: str, once: bool, given: Wire | None) -> Wire:
        """Read the old elements, update them, and write them back."""
        b, run = self.b, math.prod(self.address.sizes)
        longest = b.costs.walked_gradient if b.requires_grad else b.costs.walked
        if self.duplicates and not once and b.costs.is_dense(longest, run, 1):
            return self._walk(update, given)
        old, value = self._old(), [self.laid_out(given)] if given else []
        if self.duplicates is None or once:
            where = self.geometry.selection.conditions
            new = b.emit(ops.Combine, old, *value, update=update, where=where, axes=old.axes)
        else:
            shape = [
                n if a in self.duplicates.axes else 1
                for a, n in zip(old.axes, old.shape, strict=True)
            ]
            repeats = b.emit(ops.Repeats, duplicates=self.duplicates, shape=shape)
            new = b.emit(
                ops.Fold,
                old,
                repeats,
                *value,
                update=update,
                duplicates=self.duplicates,
                axes=old.axes,
            )
        return self.scatter("set", new)

    def _walk(self, update: str, value: Wire | None) -> Wire:
        b, at, inputs = self.b, self.address, [self.x]
        if value is not None:
            inputs.append(nests.by_point(b, value, at))
        is_long = is_at_least(math.prod(at.sizes), b.costs.vectorised_step)
        return b.emit(
            ops.Walk,
            *inputs,
            at=at,
            update=update,
            where=self.geometry.selection.conditions,
            update_fence=b.costs.fence if is_long else None,
            fence=b.costs.fence if b.requires_grad else None,
        )

    def accumulate(self, update: str, value: Wire) -> Wire:
        """Sum duplicates in a wider type than x's, and round once."""
        b, x = self.b, self.x
        wide = accumulator(value.dtype)
        if b.requires_grad:  # in the transpose these casts cancel, and leave a gather
            b.is_for_tangents, value = True, b.cast(value, wide)
        sizes = x.shape, self.address.shape, self.address.points_shape
        is_sparse = b.costs.sums_apart(*map(math.prod, sizes))
        if b.requires_grad or not is_sparse:
            return b.cast(self.scatter(update, value, into=b.cast(x, wide)), x.dtype)
        assert self.duplicates is not None
        return self.combine(update, True, b.summed(self.laid_out(value), self.duplicates))

    def _old(self) -> Wire:
        view = survey(self.geometry.selection)
        if not view.points:
            return self.laid_out(read_view(self.b, self.x, view))
        return gather(self.b, self.x, self.geometry, self.geometry.points)
