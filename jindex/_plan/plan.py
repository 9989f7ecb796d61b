"""A plan, and how it prints."""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields
from typing import Any

from jindex._normalise.expressions import axis_name
from jindex._parse.entries import DType, Shape
from jindex._plan.costs import Costs
from jindex._plan.ops import Flip, Op

_WIRING = frozenset(f.name for f in fields(Op))


@dataclass(frozen=True)
class Plan:
    """The transfer ops that a call runs.

    Attributes:
        ops: The ops, in order. Each is a frozen dataclass, named for what it does.
        shape: The shape of the result.
        is_view: Whether the view path was taken: a read by slices alone, or a view copy.
    """

    ops: tuple[Op, ...]
    shape: Shape
    is_view: bool
    result: str
    position_dtype: DType = field(repr=False)
    costs: Costs = field(repr=False)
    # The plan was chosen for its transpose alone, so values still take the plain plan.
    is_for_tangents: bool = field(repr=False)
    fences_cotangent: bool = field(repr=False)  # of the result, if it turns out to be costly
    draw: Callable[["Plan"], str] | None = field(default=None, compare=False, repr=False)

    def rows(self) -> list[tuple[str, str, str]]:
        """Each op's name, arguments and shape, as text."""
        return [
            (f"{op.output} = {type(op).__name__}", _arguments(op), str(op.shape)) for op in self.ops
        ] or [("pass through", self.result, str(self.shape))]

    def __str__(self) -> str:
        rows = [("op", "arguments", "shape"), *self.rows()]
        widths = [max(len(row[column]) for row in rows) for column in range(2)]
        return "\n".join(
            f"{op:{widths[0]}}  {text:{widths[1]}}  {shape}" for op, text, shape in rows
        )

    def _repr_html_(self) -> str | None:
        return self.draw(self) if self.draw else None


def _arguments(op: Op) -> str:
    parts = list(op.inputs)
    for argument in fields(op):
        value = getattr(op, argument.name)
        is_default = argument.default is not MISSING and value == argument.default
        if argument.name in _WIRING or is_default or value == ():
            continue
        if argument.name == "axes" and not isinstance(op, Flip):
            value = tuple("_" if axis is None else axis_name(axis) for axis in value)
        parts.append(argument.name if value is True else f"{argument.name}={_text(value)}")
    return ", ".join(parts)


def _text(value: Any) -> str:
    return f"({', '.join(map(_text, value))})" if type(value) is tuple else str(value)
