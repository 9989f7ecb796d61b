"""Costs that force each lowering strategy, whatever the planner would pick."""

from dataclasses import replace

from jindex._plan.costs import ALWAYS, CPU, NEVER, PLAIN

_SPARSE = replace(
    CPU,
    interleave=NEVER,
    uneven_interleave=NEVER,
    inverse_gather=NEVER,
    inverse_sums=NEVER,
    ranked_rows=NEVER,
    gathered_span=NEVER,
)
_FENCED = replace(CPU, fenced_ratio=0, fenced_size=0)

STRATEGIES = {
    "cpu": CPU,
    "plain": PLAIN,
    "dense": replace(
        CPU,
        interleave=ALWAYS,
        uneven_interleave=ALWAYS,
        inverse_gather=ALWAYS,
        inverse_sums=ALWAYS,
        whole_pass=ALWAYS,
        whole_size=0,
        ranked_rows=ALWAYS,
        gathered_span=ALWAYS,
        fold_steps=False,
    ),
    "scattered": replace(_SPARSE, fold_steps=False, settled_points=NEVER, host_indices=NEVER),
    "by_row": replace(_SPARSE, cache_size=0, aliased_pitch=1, words_size=0, words_sparsity=0),
    "by_table": replace(_SPARSE, in_order=False, table_cost=0),
    "by_sort": replace(PLAIN, sort_cost=0),
    "barrier": replace(_FENCED, fence="barrier"),
    "cond": replace(_FENCED, fence="cond"),
}
