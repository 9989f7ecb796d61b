"""Costs that force each lowering strategy, whatever the planner would pick."""

from dataclasses import replace

from jindex._plan.costs import ALWAYS, CPU, LOOPING, NEVER, PLAIN

_SPARSE = replace(
    CPU,
    interleave=NEVER,
    grid_interleave=NEVER,
    masked_step=NEVER,
    inverse_gather=NEVER,
    inverse_gradient=NEVER,
    inverse_sums=NEVER,
    regathered_size=0,
    stacked_window=NEVER,
    own_accumulator=ALWAYS,
    ranked_rows=NEVER,
    gathered_span=1,
    scattered_span=1,
)
_FENCED = replace(
    CPU,
    fenced_ratio=0,
    fenced_size=0,
    branched_size=0,
    settled_row=0,
    arranged_gradient_size=0,
    folded_row=0,
    folded_select=ALWAYS,
    handover=NEVER,
    whole_pass=ALWAYS,
)
_MERGED = replace(
    _SPARSE,
    handover=NEVER,
    merged_points=0,
    listed_size=0,
    whole_rows=ALWAYS,
    merged_gradient=ALWAYS,
)

STRATEGIES = {
    "cpu": LOOPING,
    "plain": PLAIN,
    "dense": replace(
        CPU,
        interleave=ALWAYS,
        grid_interleave=ALWAYS,
        uneven_step=ALWAYS,
        handover=NEVER,
        inverse_gather=ALWAYS,
        inverse_gradient=ALWAYS,
        inverse_sums=ALWAYS,
        whole_pass=ALWAYS,
        whole_size=0,
        threaded_size=0,
        narrow_pass=ALWAYS,
        ranked_rows=ALWAYS,
        gathered_span=ALWAYS,
        scattered_span=ALWAYS,
        fold_steps=False,
        folded_select=NEVER,
    ),
    "scattered": replace(_SPARSE, fold_steps=False, settled_points=NEVER, host_indices=NEVER),
    "merged": replace(_MERGED, words_size=0, words_sparsity=0),
    "listed": replace(_MERGED, indexed_run=0, stored_points=0),
    "row_order": replace(
        CPU, row_order_size=0, row_order_rows=0, row_order_pitch_bytes=0, cache_bytes=0
    ),
    "inverted": replace(
        CPU,
        short_run=0,
        inverse_read=ALWAYS,
        inverse_wide_read=ALWAYS,
        gathered_accumulator=ALWAYS,
        arranged_gradient_size=0,
    ),
    "regrouped": replace(CPU, regrouped_size=0, branching_row=2, constant_mask=ALWAYS),
    "hidden": replace(CPU, hidden_size=0, constant_pass=NEVER, short_run=0, handover=NEVER),
    "transposed": replace(LOOPING, transposed_size=0, transposed_rows=1),
    "patterned": replace(
        CPU, pieced_row=0, pieced_run=ALWAYS, grid_axes=ALWAYS, grid_pass=ALWAYS, short_run=0
    ),
    "threaded": replace(_SPARSE, short_run=0, threaded_size=0),
    "looped": replace(
        _MERGED, looped_size=0, looped_grid=0, looped_step=0, converted_block=0, compact_run=3
    ),
    "joined": replace(_MERGED, looped_size=0, looped_step=0, shortest_row=0, joined_rows=12),
    "nested": replace(
        _MERGED,
        fold_steps=False,
        looped_size=0,
        looped_grid=0,
        looped_step=ALWAYS,
        nested_loops=ALWAYS,
        nested_run=ALWAYS,
        nests_traced=True,
        unrolled=2,
        unrolled_row=2,
    ),
    "walked": replace(
        _MERGED,
        walked=ALWAYS,
        walked_gradient=ALWAYS,
        vectorised_step=2,
        looped_size=0,
        looped_step=ALWAYS,
        shared_set_run=0,
        shared_sum_run=0,
        copied_row_bytes=0,
    ),
    "lengthened": replace(LOOPING, lengthened_size=0, unrolled_copy=range(99), copied_row_bytes=0),
    "by_table": replace(_SPARSE, in_order=False, table_cost=0),
    "by_sort": replace(PLAIN, sort_cost=0),
    "barrier": replace(_FENCED, fence="barrier"),
    "cond": replace(_FENCED, fence="cond"),
}
