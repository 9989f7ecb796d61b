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
    if folds(b, x, geometry):
        return _with_folds(b, x, geometry)
    return _unfolded(b, x, geometry) if _is_arranged(b, x, geometry) else ()


def folds(b: Builder, x: Wire, geometry: Geometry) -> bool:
    """Whether the innermost step may become an axis, whose padding needs no division."""
    if not _is_arranged(b, x, geometry):
        return False
    costs, step = b.costs, geometry.steps[-1]
    # Otherwise the gradient of x is fused into what uses it, and barriers would undo that.
    has_own_pass = b.setting.history is History.UNTOUCHED and costs.fence == "barrier"
    return (
        has_own_pass
        and step > 1
        and (_pads_slowly(x, step) or step <= costs.repeated_step or not _has_rows(b, x))
        and is_at_least(geometry.lengths[-1], costs.folded_row)
        and x.shape[-1] % step == 0
        and costs.is_dense(costs.whole_pass, math.prod(x.shape), math.prod(geometry.spans))
    )


def _with_folds(b: Builder, x: Wire, geometry: Geometry) -> tuple[Spread, ...]:
    step = geometry.steps[-1]
    if _pads_slowly(x, step):
        return ("fold",) * 3
    stored, computed, _ = _unfolded(b, x, geometry) if _has_rows(b, x) else ("pad", "fold", "fold")
    # A longer step is padded as quickly.
    return "fold" if step <= b.costs.folded_select else stored, computed, "fold"


def _unfolded(b: Builder, x: Wire, geometry: Geometry) -> tuple[Spread, ...]:
    setting, step = b.setting, geometry.steps[-1]
    is_grid = math.prod(geometry.steps) > max(geometry.steps)
    if not (_has_rows(b, x) and 1 < step <= b.costs.repeated_step):
        return ("pad each",) * 3 if is_grid else ()
    divides = step.bit_count() > 1
    # A jitted function or a loop that is differentiated later does not show that it was sliced.
    is_seen = setting.is_linearised or (not divides and setting.history is History.COMPUTED)
    is_unrolled = divides and x.shape[-1] % step == 0  # by XLA, which leaves no branch
    computed: Spread = "repeat" if x.is_narrow or (is_seen and not is_unrolled) else "pad each"
    is_fused = setting.is_gradient_fused or setting.slices > 0
    return computed if is_fused or (is_grid and divides) else "pad", computed, "pad each"


def _is_arranged(b: Builder, x: Wire, geometry: Geometry) -> bool:
    size = math.prod(x.shape)
    is_large = is_at_least(b.setting.lanes * size, b.costs.arranged_gradient_size)
    is_constant = geometry.is_strided and not geometry.is_traced
    return b.requires_grad and is_constant and is_large and size <= INT32_MAX


def _has_rows(b: Builder, x: Wire) -> bool:
    return bool(b.setting.lanes * math.prod(x.shape[:-1]) > 1)


def _pads_slowly(x: Wire, step: int) -> bool:
    """Such a padding converts or divides for each element."""
    return x.is_narrow or step.bit_count() > 1
