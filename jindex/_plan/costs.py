"""The cost rules that choose between plans, each with its cause.

The rules in `CPU` follow from how XLA's CPU backend compiles, and were measured there. Other
backends get `PLAIN`: slices, gathers and scatters, and a select for short steps.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import jax

from jindex._parse.entries import INT32_MAX, Dim, DType, History, Run, Setting, Shape, Stencil

NEVER = 0
ALWAYS = math.inf
Fence = Literal["barrier", "cond"] | None


@dataclass(frozen=True)
class Costs:
    """A "bound" is how many elements a dense strategy may pass over for each one that is selected.
    That keeps a write in a loop proportional to what it selects."""

    # --- Strided and block writes

    short_run: int = 16  # a scatter moves longer runs as fast as anything else does
    # From this size it pays that a select, or a scatter of longer runs, is shared among threads. A
    # view copy never is.
    threaded_size: float = ALWAYS
    # Bound. Repeat and select are vectorised, where a scatter pays for each run that it moves.
    interleave: float = 4
    # Bound, with steps on several axes, where the scatter would have an index for each element.
    grid_interleave: float = 4
    # The gain is smaller by these factors where the step could be folded, and where the window has
    # to be cut out of x and put back. One long row counts as a window: no position in it is worked
    # out once for many rows.
    foldable_handicap: float = 3
    window_handicap: float = 6
    # The division in a repeat is cheap only for a power of two. The longest other step:
    uneven_step: float = 3
    # Bound. A gradient is a slice, and for a `set` a select, so it needs no repeat at all.
    masked_step: float = NEVER
    # A step that divides its axis is a reshape, and the write stays one in-place view copy.
    fold_steps: bool = False
    folded_select: float = NEVER  # the longest such step that a select, too, takes as an axis
    folded_row: float = 16  # a loop over steps is vectorised only if a row has this many
    # Bound. One pass over all of x, where the alternative is a copy and a pass over the window.
    whole_pass: float = 1.6
    whole_size: float = ALWAYS  # a smaller x is not worth the larger kernel, or a fenced flip
    # A sum has a wider bound where that pass also stands in for the copy of an argument, or takes
    # in the arithmetic that makes x.
    narrow_pass: float = 4
    narrow_run: float = 64  # a sum in place is not vectorised up to this length
    # XLA updates a constant window by a pass over all of x, with a branch for each element. With a
    # start that it cannot see, it works in place. The least size of x:
    hidden_size: float = ALWAYS
    # Bound. That pass is as quick where LLVM settles the branch: for whole rows, and short runs.
    constant_pass: float = 12
    shared_pass: float = 1.2  # bound; it also has the threads, which an update in place has not
    settled_row: float = 7  # in half precision it settles only rows shorter than a vector
    mapped_run: float = 400  # under vmap it is a scatter, which beats no run that LLVM unrolls
    # LLVM unrolls a copy of rows with lengths in this range, and then moves single elements. It
    # converts shorter ones singly too. The least selection for which they are merged:
    unrolled_copy: range = range(9, 80)
    lengthened_size: float = ALWAYS
    # To write a stencil in place, XLA first copies out each window that it reads. From this size
    # it is quicker to compute the value apart, in one pass.
    stencil_size: float = ALWAYS
    # JAX hands a program that does any real arithmetic to another thread, and waking that takes as
    # long as a scatter of this many elements. A smaller `set` keeps to moving data.
    handover: float = NEVER

    # --- Writes that are joined. `joins.py` says why that is quicker.

    joined_writes: float = NEVER  # the most, so that tracing stays linear
    # Writes that leave gaps are joined only within a cell so small that each would meet every cache
    # line. Any of them may be the last, so each is traced with all before it: up to so many.
    joined_cell: float = 64
    rejoined_writes: float = 16
    joined_steps: float = 2  # bound; strided writes are slow enough to be joined with gaps too
    joined_saving: float = 4  # bound, for the writes other than the largest, whose passes it saves
    fused_parts: int = 8  # XLA fuses no concatenation of more, nor of two long parts of a row
    # A read between them is traced twice, so that they can be joined all the same. The least size:
    shortcut_size: float = ALWAYS
    redone_writes: int = 16  # XLA may redo the simple arithmetic of so many for each such read

    # --- Writes along an inner axis, as a gather

    # Bound. A gather streams through memory, where a scatter jumps by a whole row.
    inverse_gather: float = NEVER
    # Bound. Its gradient is a select, where that of a scatter is another scatter.
    inverse_gradient: float = NEVER
    # Bound. Half-precision sums are kept apart anyway, and are added in the pass that copies x.
    inverse_sums: float = NEVER

    # --- Merged axes, and loops over rows. `flat.py` says why they are quicker.

    # With fewer points, a reshape can cost more than it saves, by hiding an in-place update.
    merged_points: float = ALWAYS
    listed_size: float = ALWAYS  # elements from which it pays to hand XLA one axis of points
    # Beside a run this long, the time to read its index is nothing. So each gets its own, and XLA
    # does not have to transpose the data to put the points first.
    indexed_run: float = 8
    # A loop doubles the time to compile, and each step has a price. The fewest elements, in all and
    # in a step:
    looped_size: float = ALWAYS
    looped_step: float = 32
    # Fewer will do where the loop saves an index for each element of a strided grid.
    looped_grid: float = ALWAYS
    # Shorter rows take a nest of loops, which XLA makes one kernel only while it is small: so many
    # loops, over a row and around a run of these lengths, so many times over.
    nested_loops: float = NEVER
    nested_row: float = ALWAYS
    nested_run: float = 1
    unrolled: int = 1
    unrolled_row: int = 1  # a short row is quickest with no loop at all
    # A later vmap makes a scatter of each step whose place is traced, and older XLA would run those
    # kernel by kernel.
    nests_traced: bool = False
    # If the row pitch is a multiple of a large power of two, a column's cache lines share few sets
    # and evict each other. Then far fewer pay.
    aliased_size: float = ALWAYS
    aliased_step: float = 4
    aliased_pitch_bytes: int = 256
    cache_bytes: int = 256 * 1024
    # A scatter needs a row of the value for each point, so it stores a broadcast. A nest of loops
    # does not. The shortest run that makes up for its steps, in a `set` and in a sum:
    shared_set_run: float = ALWAYS
    shared_sum_run: float = ALWAYS
    # It also sets a row by a block copy, which beats a scatter's loop from this length.
    copied_row_bytes: float = ALWAYS
    # Bound. A loop that sums each row of x apart passes over all of it. It serves the gradients of
    # column reads, and half-precision sums into columns.
    whole_rows: float = 16
    joined_rows: int = 1  # it takes short rows together, up to this many elements
    shortest_row: float = 8  # down shorter ones, a scatter skips nothing
    longest_row: float = 1 << 15  # against a quick scatter, it gains only inside the cache
    # A loop over blocks of points converts each as it goes, and needs no wide copy of all. The
    # elements in a block, which stays in the first cache:
    converted_block: float = ALWAYS
    compact_run: float = 64  # from this length it pays to find the rows that need no sum

    # --- Transposing x, so that the indexed axes lead. `points_first.py` says why that is quicker.

    transposed_size: float = ALWAYS  # the fewest elements that are summed
    transposed_rows: float = 8  # a shorter point is not a vector

    # --- Reads

    # Bound. A strided gather costs an index per element, so a short step is read and skipped.
    gathered_span: float = 1
    scattered_span: float = 1  # its transpose has to build the span, and then scatter all of it
    # XLA computes a gather's source inside the gather, again for each time an element is read.
    # A costly one is computed first if the result is this many times as large, and not tiny.
    regathered: float = ALWAYS
    regathered_size: float = 4096
    # It computes the index there too, one position at a time. With short points that is most of the
    # work, so from this many it is done first.
    stored_points: float = ALWAYS
    stored_run: float = 4
    # XLA stores a gather point by point, so it reads columns down their length. Where that is badly
    # aliased, an index for each element is quicker. The least size and pitch:
    row_order_size: float = ALWAYS
    row_order_pitch_bytes: int = 1024
    row_order_rows: float = 64  # fewer are not worth finding each element's row and position
    # An index that is known in advance is built on the host, if it is small: XLA would compute it
    # on every run. A large one would bloat the executable.
    host_indices: float = 4096

    # --- Constant indices with a structure, which slices serve in a vectorised loop

    grid_axes: float = NEVER  # the most that a flattened grid is split into
    grid_pass: float = 4  # bound
    # A roll or a padding is a concatenation, which is a branch for each part. LLVM takes those out
    # of a long row of single elements. It takes one branch out of a row of short runs too.
    pieced_row: float = ALWAYS
    pieced_run: float = 8

    # --- Gradients of reads

    # The transpose of a strided slice is interior padding, which divides and tests for every axis
    # of every element. From this size it is arranged to do less.
    arranged_gradient_size: float = ALWAYS
    repeated_step: float = 16  # a repeat computes the cotangent again for each place in a step
    # That of a plain slice is a padding too, and several are added up with a test for each. From
    # this size they are concatenated.
    joined_gradient_size: float = ALWAYS
    stencil_span: float = 2  # bound; the windows of a stencil are each most of x
    # Bound. With no duplicates it can be one gather, where a scatter has to clear its target first,
    # on one thread, and takes no arithmetic in. Short runs gain only if they are most of x.
    inverse_read: float = NEVER
    # Bound. The gradient of a read with merged axes is a whole array, where XLA would add a plain
    # scatter into the gradient so far. It may be as large as the index that it saves, and one more.
    merged_gradient: float = 3
    # Overlapping windows up to this long are a few shifted slices. Their gradient is then one
    # pass, where a scatter pays for each window. A repeat this long is as many copies.
    stacked_window: float = NEVER
    # In half precision it is summed in a float32 copy of x, unless the read takes at most this part
    # of x. Then it is summed apart, and scattered.
    own_accumulator: float = 0.15
    # Bound. Long rows are gathered from there instead, in the pass that would clear the gradient.
    # That is so much quicker that they are summed apart up to this part of x.
    inverse_wide_read: float = NEVER
    gathered_accumulator: float = 0.5

    # --- Masks

    # Bound. A constant mask is a select, which is vectorised, or else a scatter at its positions.
    constant_mask: float = 32
    masked_elements: float = NEVER  # a scatter of fewer is too quick to be worth a handover
    # A select by a mask of rows is not vectorised unless they are this long. Even then a scatter
    # is as quick, and is in place. The select gains only if it is fused, or shared among threads.
    masked_row: float = NEVER
    # Nor is one by a mask of elements, unless its rows are this long. The least size of x for which
    # they are regrouped:
    branching_row: int = 48
    regrouped_size: float = ALWAYS
    # Bound. Ranking a mask is one vectorised pass; listing its positions is a scatter over all.
    ranked_rows: float = NEVER
    # Listing Trues word by word does more for each True and nothing for each False. It takes twice
    # as long to compile, so a short mask does not get it.
    words_sparsity: float = ALWAYS
    words_size: float = 1 << 15

    # --- Duplicates

    # Scatters run in order, so duplicates need to be settled only for a gradient...
    in_order: bool = False
    # ...or for linear_transpose, if it is running, or in case it will where that costs little.
    settled_points: float = 16
    # Comparing all pairs is one fused loop; a table has to be cleared first; a sort is far slower
    # than either, but needs no memory beyond the index. Per pair, entry and comparison:
    pair_cost: float = 1
    table_cost: float = 1
    sort_cost: float = 16
    # An update that no scatter can do is quicker point by point than by finding its duplicates. The
    # most elements in a point, without a gradient and with one:
    walked: float = NEVER
    walked_gradient: float = NEVER
    vectorised_step: float = ALWAYS  # from this many elements, a point's update is computed apart
    # An eager `apply` takes up to this many rounds over duplicates before it compiles a scan.
    eager_rounds: int = 64

    # --- Fences

    # How to stop XLA from fusing where that would redo work, or copy a buffer in each step of a
    # loop.
    fence: Fence = None
    # Fencing a write costs a pass over its window, so x must be this many windows large.
    fenced_ratio: float = 8
    fenced_size: float = 4096

    # --- The branch that a window makes in a fused loop. `fusion.py` says what is kept out of it.

    branched_size: float = ALWAYS  # the least size of x
    hoisted_run: float = 64  # LLVM takes a lone branch out of a loop over whole rows this long
    column_pass: float = 5  # bound, in rows; a write that meets fewer is not worth another pass
    # Bound. Reads of thinner windows come in dozens, and are not worth a kernel each.
    shared_branches: float = 16
    # After so many reads of x, a cotangent is stored only if others may share it.
    stored_cotangents: int = 8

    def is_dense(self, bound: float, touched: Dim, selected: Dim) -> bool:
        return _is_static(touched, selected) and bool(touched <= bound * selected)

    def is_thin(self, size: Dim, selected: Dim) -> bool:
        return not self.is_dense(self.shared_branches, size, selected)

    def for_dtype(self, dtype: DType) -> "Costs":
        """To scatter a narrow float or a packed int, XLA may convert all of x, in each step."""
        is_native = dtype.itemsize >= (2 if _IS_NEW_XLA else 4) or dtype.kind in "biu"
        if is_native:
            return self
        unlooped = self if self.looped_size == ALWAYS else ONE_CPU
        return replace(unlooped, converted_block=self.converted_block, hidden_size=ALWAYS)

    def for_set(self, elements: Dim) -> "Costs":
        if not _is_static(elements) or elements >= self.handover:
            return self
        return replace(self, interleave=NEVER, inverse_gather=NEVER)

    def for_apply(self) -> "Costs":
        """Autodiff meets its plain plan, and a nest transposes well only in its simplest form."""
        return replace(
            self, unrolled=1, unrolled_row=1, nests_traced=False, copied_row_bytes=ALWAYS
        )

    def transposes(self, size: Dim, summed: Dim, rows: Dim, run: Dim, may_loop: bool) -> bool:
        """Whether a sum into runs that lie in so many rows is worth transposing x for."""
        is_large = is_at_least(summed, self.transposed_size) and _is_static(size)
        is_short = not is_at_least(run, self.indexed_run)
        if not (is_large and is_short and is_at_least(rows, self.transposed_rows)):
            return False
        # A loop over rows needs no memory, so it keeps the sums that are just as large as x.
        return bool(summed > size if may_loop else summed >= size)

    def fuses(self, shapes: Sequence[Shape], axis: int) -> bool:
        """Whether XLA fuses the concatenation of such parts, and does not store each first."""
        long_rows = sum(shape[-1] >= self.short_run for shape in shapes)
        return len(shapes) <= self.fused_parts and (axis < len(shapes[0]) - 1 or long_rows < 2)

    def joins_gradient(self, parts: int, row: float, is_narrow: bool) -> bool:
        """Whether a concatenation beats the sum of so many paddings, to rows of this length.

        LLVM settles the tests of two, or of a short row, unless it has to convert the elements.
        """
        return parts > 1 if is_narrow else parts > 2 and row > self.settled_row

    def shifts_gradient(self, parts: int, is_narrow: bool) -> bool:
        """Whether to pad an array once and slice that, where a gradient pads it so many times."""
        return self.fence == "barrier" and self.joins_gradient(parts, ALWAYS, is_narrow)

    def unflattens(self, runs: tuple[Run, ...]) -> bool:
        """A grid that transposes its axis is no quicker than a gather, and is not vectorised."""
        steps = [abs(step) for step in runs[0].steps]
        return len(runs) == 1 and len(steps) <= self.grid_axes and steps == sorted(steps)[::-1]

    def divides_quickly(self, length: int) -> bool:
        return length.bit_count() == 1 or length >= self.short_run

    def converts_slowly(self, shape: Shape, selected: Dim) -> bool:
        size, is_large = math.prod(shape), is_at_least(selected, self.lengthened_size)
        is_mergeable = len(shape) > 1 and _is_static(size) and size <= INT32_MAX
        return is_large and is_mergeable and shape[-1] < self.unrolled_copy.stop

    def copies_slowly(self, shape: Shape, selected: Dim) -> bool:
        return self.converts_slowly(shape, selected) and shape[-1] in self.unrolled_copy

    def selects_by_mask(
        self, shape: Shape, size: int, selected: int, row: int, setting: Setting
    ) -> bool:
        size, selected = setting.lanes * size, setting.lanes * selected
        is_dense = self.is_dense(self.constant_mask, size, selected)
        if not is_dense or self.masked_row == NEVER:
            return is_dense
        if row == 1:
            is_uneven = self.splits_unevenly(size, len(shape), setting.lanes)
            is_slow = is_uneven and not self.mask_rows_for(shape, setting.lanes)
            return selected >= self.masked_elements and not is_slow
        is_shared = selected >= self.threaded_size and size <= self.narrow_pass * selected
        return row >= self.masked_row and (is_shared or setting.history >= History.FILLED)

    def splits_unevenly(self, size: int, rank: int, lanes: int) -> bool:
        """Threads that do not divide an only axis test each position, and so branch in a select."""
        return rank == lanes == 1 and size >= self.threaded_size and size % 2 == 1

    def mask_rows_for(self, shape: Shape, lanes: int) -> int:
        """How many long rows to make of x for a select by a mask, or 0 to keep its own."""
        size = math.prod(shape)
        if not is_at_least(size, self.regrouped_size):
            return 0
        if shape[-1] >= self.branching_row and not self.splits_unevenly(size, len(shape), lanes):
            return 0
        most = min(math.isqrt(size), size // self.branching_row)
        return next((rows for rows in range(most, 1, -1) if size % rows == 0), 0)

    def block_for(self, points: Dim, run: Dim) -> int:
        """How many points of a sum to convert at a time, or 0 for all at once."""
        if not (_is_static(points, run) and run > 1 and points * run >= 32 * self.converted_block):
            return 0
        return max(1, int(self.converted_block // run))

    def even_block_for(self, points: Dim, run: Dim) -> int:
        """The same for a gradient, whose blocks must divide the points."""
        most = self.block_for(points, run)
        return next((n for n in range(most, most // 8, -1) if points % n == 0), 0)

    def rows_at_a_time(self, rows: Dim, length: Dim, points: Dim, run: Dim, itemsize: int) -> int:
        """How many rows each step of a sum into columns is to take, or 0 for no loop."""
        if not (_is_static(rows, run) and self.is_dense(self.whole_rows, length, points)):
            return 0
        row = length * run
        most = max(1, min(self.joined_rows // row, rows // 2))
        joined = next(n for n in range(most, 0, -1) if rows % n == 0)
        pays = self.loops_over(rows // joined, rows * points * run, joined * row * itemsize)
        is_aliased = self._is_aliased(rows, row * itemsize, self.aliased_pitch_bytes)
        is_scattered_slowly = run <= self.short_run and (is_aliased or itemsize < 4)
        fits = is_scattered_slowly or max(length, points) * run <= self.longest_row
        return joined if pays and fits else 0

    def threads_scatter(self, run: Dim, elements: Dim) -> bool:
        return is_at_least(run, self.short_run + 1) and is_at_least(elements, self.threaded_size)

    def sums_apart(self, size: Dim, selected: Dim, points: Dim) -> bool:
        """Whether a wide accumulator is as large as the value, or else as x.

        It is the smaller, unless finding the duplicates among short points is most of the work.
        """
        are_short = self.is_dense(self.short_run, selected, points)
        is_dense = are_short and self.is_dense(self.inverse_sums, size, selected)
        return self.is_dense(1, selected, size) and not is_dense

    def lists_by_word(self, elements: Dim, trues: Dim) -> bool:
        return _is_static(elements, trues) and bool(
            elements >= self.words_size and elements >= self.words_sparsity * trues
        )

    def regathers(self, source: Dim, gathered: Dim, run: Dim, setting: Setting) -> bool:
        if not (_is_static(source) and is_at_least(gathered, self.regathered_size)):
            return False
        if setting.x_gathers > 1:  # a sweep of a stencil, which the next reads in two calls or more
            return bool(2 * gathered >= self.regathered * source)
        is_slow = setting.x_gathers > 0 and not is_at_least(run, self.indexed_run)
        return (setting.is_x_costly or is_slow) and bool(gathered >= self.regathered * source)

    def stores_index(self, points: Dim, run: Dim) -> bool:
        return is_at_least(points, self.stored_points) and self.is_dense(self.stored_run, run, 1)

    def loops_over(self, rows: Dim, elements: Dim, pitch: int = 1, is_grid: bool = False) -> bool:
        """Whether to loop over `rows`, `pitch` bytes apart, to move `elements` in all."""
        if not (is_at_least(rows, 2) and _is_static(elements)):
            return False
        size, step = self._least_looped(rows, pitch, is_grid)
        return bool(elements >= max(size, step * rows))

    def nests(self, loops: Shape, run: Dim, pitch: Dim, is_grid: bool) -> bool:
        """Whether to move `run` elements in each step of these loops."""
        if not _is_static(*loops, run, pitch):
            return False
        rows, row = math.prod(loops[:-1]), loops[-1] * run
        size, _ = self._least_looped(rows, pitch, is_grid)
        is_short = rows == 1 or row < self.nested_row
        is_small = len(loops) <= self.nested_loops and run <= self.nested_run
        return bool(is_short and is_small and rows * row >= size)

    def unroll_for(self, loops: Shape) -> int:
        if len(loops) > 1:
            return self.unrolled_row
        # XLA would fuse any steps left over into what uses the result, and not vectorise that.
        return next(n for n in range(self.unrolled, 0, -1) if loops[0] % n == 0)

    def _least_looped(self, rows: int, pitch: int, is_grid: bool) -> tuple[float, float]:
        if self._is_aliased(rows, pitch, self.aliased_pitch_bytes):
            return self.aliased_size, self.aliased_step
        if is_grid:
            return self.looped_grid, min(self.looped_step, self.nested_row)
        return self.looped_size, self.looped_step

    def gathers_by_row(self, rows: Dim, pitch: Dim, run: Dim, elements: Dim) -> bool:
        return (
            _is_static(pitch, run)
            and is_at_least(rows, self.row_order_rows)
            and run <= self.short_run
            and is_at_least(elements, self.row_order_size)
            and self._is_aliased(rows, pitch, self.row_order_pitch_bytes)
        )

    def _is_aliased(self, rows: int, pitch: int, least_bytes: int) -> bool:
        alias = pitch & -pitch
        return alias >= least_bytes and rows * alias > self.cache_bytes

    def duplicate_method(self, points: Dim, positions: Dim) -> str:
        if not _is_static(points):
            return "sort"
        costs = {
            "pairs": self.pair_cost * points * points,
            "sort": self.sort_cost * points * math.log2(points + 2),
        }
        if _is_static(positions) and positions < 2**31 - 1:
            costs["table"] = self.table_cost * (positions + 16 * points)
        return min(costs, key=costs.__getitem__)

    def fences_x(self, size: Dim, value_size: Dim, setting: Setting) -> bool:
        """Whether to part a value from x by fencing x, so that it is still computed in place.

        XLA then copies x if the value does read it, so the value must be nearly as large.
        """
        is_computed = Stencil.NONE < setting.stencil < Stencil.SINGLE
        return is_computed and self.is_dense(self.narrow_pass, size, value_size)

    def fence_for(self, size: Dim, window: Dim) -> Fence:
        pays = _is_static(size, window) and size >= max(
            self.fenced_size, self.fenced_ratio * window
        )
        return self.fence if pays else None


def is_at_least(size: Dim, least: float) -> bool:
    return _is_static(size) and bool(size >= least)


def _is_static(*sizes: Dim) -> bool:
    return all(isinstance(size, int) for size in sizes)


# Older XLA drops barriers before it fuses, though it cannot see through a cond. It also scatters
# half precision through float32, and does not compile a loop of scatters into one kernel.
_IS_NEW_XLA = jax.__version_info__ >= (0, 12, 2)
FUSES_OVERLAPS = not _IS_NEW_XLA  # which gives wrong results; see `_dispatch/overlaps.py`

PLAIN = Costs()
CPU = Costs(
    interleave=12,
    grid_interleave=12,
    handover=100_000,
    threaded_size=400_000,
    whole_size=1 << 14 if _IS_NEW_XLA else ALWAYS,
    words_sparsity=5,
    inverse_gather=4,
    inverse_gradient=16,
    inverse_sums=8,
    ranked_rows=16,
    gathered_span=4,
    scattered_span=2,
    stacked_window=8,
    grid_axes=3,
    pieced_row=32,
    transposed_size=1 << 13,
    masked_step=8 if _IS_NEW_XLA else 4,
    fold_steps=True,
    folded_select=6 if _IS_NEW_XLA else NEVER,
    arranged_gradient_size=1 << 13,
    stored_points=1 << 13 if _IS_NEW_XLA else ALWAYS,
    regathered=2 if _IS_NEW_XLA else ALWAYS,
    stencil_size=1 << 12,
    branched_size=1 << 12,
    in_order=True,
    sort_cost=64,
    fence="barrier" if _IS_NEW_XLA else "cond",
)
# Merging an axis, looping over it, hiding a start on it or scattering along it would gather an
# array that is sharded along it.
ONE_CPU = replace(
    CPU,
    joined_writes=256,
    joined_gradient_size=1 << 12,
    shortcut_size=1 << 12,
    merged_points=1024,
    listed_size=1 << 13,
    row_order_size=1 << 16,
    hidden_size=1 << 12,
    lengthened_size=1 << 12 if _IS_NEW_XLA else ALWAYS,
    constant_mask=12,
    masked_elements=1024,
    masked_row=32,
    regrouped_size=1 << 13 if _IS_NEW_XLA else ALWAYS,
)
# Where the request allows loops.
LOOPING = replace(
    ONE_CPU,
    inverse_gather=2.5,
    inverse_read=4,
    inverse_wide_read=16,
    joined_rows=256 if _IS_NEW_XLA else 1,
    walked=ALWAYS,
    walked_gradient=ALWAYS if _IS_NEW_XLA else 4,
    vectorised_step=4 if _IS_NEW_XLA else ALWAYS,
    looped_size=1 << 16,
    looped_grid=1 << 11,
    nested_loops=4 if _IS_NEW_XLA else 3,
    nested_row=16 if _IS_NEW_XLA else 48,
    nested_run=8 if _IS_NEW_XLA else 1,
    unrolled=4,
    unrolled_row=16 if _IS_NEW_XLA else 2,
    nests_traced=_IS_NEW_XLA,
    aliased_size=1 << 11,
    looped_step=16 if _IS_NEW_XLA else 128,
    aliased_step=4 if _IS_NEW_XLA else 32,
    shared_set_run=16 if _IS_NEW_XLA else ALWAYS,
    shared_sum_run=48 if _IS_NEW_XLA else ALWAYS,
    copied_row_bytes=2048 if _IS_NEW_XLA else ALWAYS,
    converted_block=1024 if _IS_NEW_XLA else ALWAYS,
)


def costs_for(backend: str, devices: int, setting: Setting) -> Costs:
    if backend != "cpu":
        return PLAIN
    costs = CPU if devices > 1 else ONE_CPU
    if setting.is_x_constant:
        # The transpose only reads. With no fence or loop, only what it reads is computed.
        costs = replace(costs, fence=None)
    elif devices == 1 and setting.may_loop:
        costs = LOOPING
    return replace(costs, settled_points=ALWAYS) if setting.is_transposed else costs
