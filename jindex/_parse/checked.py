"""Finding the run-time checks that a function has made already, so that none is made twice."""

from collections.abc import Iterator
from typing import Any

import jax
from jax.extend.core import Literal

from jindex._parse.entries import Checked
from jindex._parse.forms import Forms
from jindex._parse.operands import Operands
from jindex._parse.tracers import REARRANGING, recent_equations, staged_value

_PICKING = REARRANGING | {"rev", "slice"}
_MOST_SOURCES = 4


def earlier_checks(indices: dict[int, Any], operands: Operands) -> tuple[Checked, ...]:
    """What is known of the indices in these slots. The checks' tokens join the operands."""
    staged = {slot: value.item for slot, a in indices.items() if (value := staged_value(a))}
    if not staged:
        return ()
    ties = [eqn for eqn in recent_equations() if eqn.primitive.name == "jindex_tie"]
    forms = Forms()
    return tuple(
        Checked(slot, low, high, operands.add(token))
        for token in {id(tie.in_tracers[0]): tie.in_tracers[0] for tie in ties}.values()
        for value, low, high in _constant_claims(token)
        for slot, index in staged.items()
        if any(forms.are_equal(source, value) for source in _with_sources(index))
    )


def _with_sources(index: Any) -> Iterator[Any]:
    """The index, and the arrays that hold each of its elements."""
    yield index
    for _ in range(_MOST_SOURCES):
        if not (index.parent and index.parent.primitive.name in _PICKING):
            return
        yield (index := index.parent.in_tracers[0])


def _constant_claims(token: Any) -> Iterator[tuple[Any, int, int]]:
    check = token.parent
    is_portable = jax.typeof(token).sharding.mesh.empty  # each call on a mesh has its own types
    if check and check.primitive.name == "jindex_check" and is_portable:
        inputs = iter(check.in_tracers)
        for complaint in check.params["complaints"]:
            value, low, high, *_ = (next(inputs) for _ in range(complaint.arity))
            if isinstance(low.val, Literal) and isinstance(high.val, Literal):
                yield value, int(low.val.val), int(high.val.val)
