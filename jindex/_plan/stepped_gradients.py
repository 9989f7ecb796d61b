"""How the gradient of a strided slice puts zeros between the elements of its cotangent.

JAX pads, which is a test and a branch for each element. LLVM removes that branch where the padding
is a kernel of its own and the step a power of two, and where the cotangent is made from the same
positions of other arrays. Otherwise a repeat and a select are quicker, and need no memory either.
"""

import math

from jindex._parse.entries import INT32_MAX, History
from jindex._plan.builder import Builder, Wire
from jindex._plan.costs import is_at_least
from jindex._plan.geometry import Geometry
from jindex._plan.ops import Spread


def spreads(b: Builder, x: Wire, geometry: Geometry) -> tuple[Spread, ...]:
    """One for each `Making` of the cotangent, or none if JAX's own will do."""
    if not (b.requires_grad and geometry.is_strided) or geometry.is_traced:
        return ()
    size, step = math.prod(x.shape), geometry.steps[-1]
    if not is_at_least(b.setting.lanes * size, b.costs.arranged_gradient_size) or size > INT32_MAX:
        return ()
    is_grid = math.prod(geometry.steps) > max(geometry.steps)
    is_even, has_rows = step.bit_count() == 1, b.setting.lanes * size > x.shape[-1]
    folds = step > 1 and _folds(b, x, geometry)
    if folds and (x.is_narrow or not is_even):
        return ("fold",) * 3
    folds_stored = folds and step <= b.costs.folded_select  # a longer step is padded as quickly
    if folds and not has_rows:
        return "fold" if folds_stored else "pad", "fold", "fold"
    if not (has_rows and 1 < step <= b.costs.repeated_step):
        return ("pad each",) * 3 if is_grid else ()
    # A jitted function or a loop that is differentiated later does not show that it was sliced.
    is_seen = b.setting.is_linearised or (is_even and b.setting.history is History.COMPUTED)
    is_unrolled = not is_even and x.shape[-1] % step == 0  # by XLA, which leaves no branch
    computed: Spread = "repeat" if x.is_narrow or (is_seen and not is_unrolled) else "pad each"
    is_fused = b.setting.is_gradient_fused or b.setting.slices > 0
    stored: Spread = computed if is_fused or (is_grid and not is_even) else "pad"
    return "fold" if folds_stored else stored, computed, "fold" if folds else "pad each"


def _folds(b: Builder, x: Wire, geometry: Geometry) -> bool:
    # Otherwise the gradient of x is fused into what uses it, and barriers would undo that.
    has_own_pass = b.setting.history is History.UNTOUCHED and b.costs.fence == "barrier"
    return (
        has_own_pass
        and is_at_least(geometry.lengths[-1], b.costs.folded_row)
        and x.shape[-1] % geometry.steps[-1] == 0
        and b.costs.is_dense(b.costs.whole_pass, math.prod(x.shape), math.prod(geometry.spans))
    )
