"""Integer expressions that say where each element of a result comes from.

An `Affine` is a constant plus multiples of atoms. An atom is a position along a result axis, or a
value looked up in a `Table`, which is computed from the operands.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from jindex._parse.entries import Dim, Operand, Shape


def axis_name(axis: int) -> str:
    return "abcdefgh"[axis] if axis < 8 else f"a{axis}"


class Table:
    """An integer array that the program computes from its operands."""

    @property
    def shape(self) -> Shape:
        return ()


Length = Table | Dim


@dataclass(frozen=True)
class Indices(Table):
    """An index operand in the position type, counted from the start of its axis."""

    operand: Operand
    length: Length = 0
    from_end: bool = False  # negative values count from the end
    modulo: bool = False
    limit: Dim | None = None  # saturate here first, so that a window's end cannot overflow

    @property
    def shape(self) -> Shape:
        return self.operand.shape

    def __str__(self) -> str:
        if self.modulo:
            return f"({self.operand} % {self.length})"
        return f"normalise({self.operand})" if self.from_end else str(self.operand)


@dataclass(frozen=True)
class SliceBound(Table):
    """A start or stop, clamped to the axis as Python clamps it."""

    bound: int | Operand
    length: Length
    backwards: bool

    def __str__(self) -> str:
        return f"bound({self.bound})"


@dataclass(frozen=True)
class SliceLength(Table):
    distance: Affine
    step: int

    def __str__(self) -> str:
        return f"len({self.distance}{'' if self.step == 1 else f' by {self.step}'})"


@dataclass(frozen=True)
class MaskTable(Table):
    mask: Operand

    @property
    def shape(self) -> Shape:
        return (math.prod(self.mask.shape),)

    def __str__(self) -> str:
        return f"{type(self).__name__.lower()}({self.mask})"


class Trues(MaskTable):
    """The flat position of each True, in order."""


class Ranks(MaskTable):
    """For each element, how many Trues come before it."""


class Flags(MaskTable):
    """The flattened mask itself."""


class Count(MaskTable):
    @property
    def shape(self) -> Shape:
        return ()


@dataclass(frozen=True)
class CommonLength(Table):
    """The shortest or longest of some lengths that is not 1. They broadcast if those agree."""

    lengths: tuple[Length, ...]
    longest: bool = False

    def __str__(self) -> str:
        return f"{'longest' if self.longest else 'shortest'}({', '.join(map(str, self.lengths))})"


@dataclass(frozen=True)
class Least(Table):
    a: Length
    b: Length

    def __str__(self) -> str:
        return f"min({self.a}, {self.b})"


@dataclass(frozen=True)
class Symbolic(Table):
    """The size of an axis that `jax.export` leaves open."""

    size: Dim

    def __str__(self) -> str:
        return str(self.size)


@dataclass(frozen=True)
class Hidden(Table):
    """A constant that XLA cannot fold."""

    value: int

    def __str__(self) -> str:
        return f"hidden({self.value})"


@dataclass(frozen=True)
class Axis:
    """The position along a result axis."""

    axis: int

    def __str__(self) -> str:
        return axis_name(self.axis)


@dataclass(frozen=True)
class Lookup:
    table: Table
    at: tuple[Affine, ...] = ()

    def __str__(self) -> str:
        return f"{self.table}[{','.join(map(str, self.at))}]" if self.at else str(self.table)


@dataclass(frozen=True)
class Reduced:
    """`inner` brought into a range by `length`."""

    inner: Affine
    length: Length


class Clip(Reduced):
    def __str__(self) -> str:
        return f"clip({self.inner}, {self.length})"


class Mod(Reduced):
    def __str__(self) -> str:
        return f"({self.inner}) % {self.length}"


class Div(Reduced):
    def __str__(self) -> str:
        return f"({self.inner}) // {self.length}"


Atom = Axis | Lookup | Reduced


@dataclass(frozen=True)
class Affine:
    constant: int = 0
    terms: tuple[tuple[Atom, int], ...] = ()

    def __add__(self, other: Affine | int) -> Affine:
        if isinstance(other, int):
            return Affine(self.constant + other, self.terms)
        factors = dict(self.terms)
        for atom, factor in other.terms:
            factors[atom] = factors.get(atom, 0) + factor
        terms = tuple((atom, factor) for atom, factor in factors.items() if factor)
        return Affine(self.constant + other.constant, terms)

    def __mul__(self, scale: int) -> Affine:
        terms = tuple((atom, factor * scale) for atom, factor in self.terms if scale)
        return Affine(self.constant * scale, terms)

    def __sub__(self, other: Affine | int) -> Affine:
        return self + other * -1

    def __str__(self) -> str:
        signs = {1: "", -1: "-"}
        parts = [f"{signs.get(factor, f'{factor}*')}{atom}" for atom, factor in self.terms]
        if self.constant or not parts:
            parts.append(str(self.constant))
        return "+".join(parts).replace("+-", "-")

    @property
    def atom(self) -> Atom | None:
        """The atom that this expression is, if it is nothing more."""
        is_bare = self.constant == 0 and len(self.terms) == 1 and self.terms[0][1] == 1
        return self.terms[0][0] if is_bare else None

    @property
    def axes(self) -> frozenset[int]:
        """The result axes that the value depends on."""
        found: set[int] = set()
        for atom, _ in self.terms:
            if isinstance(atom, Axis):
                found.add(atom.axis)
            else:
                found.update(*(inner.axes for inner in _inner(atom)))
        return frozenset(found)

    @property
    def strides(self) -> dict[int, int]:
        """The factor of each result axis that is a term of its own."""
        return {atom.axis: factor for atom, factor in self.terms if isinstance(atom, Axis)}

    @property
    def without_strides(self) -> Affine:
        return Affine(self.constant, tuple(t for t in self.terms if not isinstance(t[0], Axis)))

    def lookups(self) -> Iterator[Lookup]:
        for atom, _ in self.terms:
            if isinstance(atom, Lookup):
                yield atom
            elif isinstance(atom, Reduced):
                yield from atom.inner.lookups()

    def substitute(self, values: Mapping[int, Affine]) -> Affine:
        """Replace result axes by expressions, all at once."""
        total = Affine(self.constant)
        for atom, factor in self.terms:
            if isinstance(atom, Axis):
                replaced = values.get(atom.axis, of(atom))
            elif isinstance(atom, Lookup):
                replaced = of(Lookup(atom.table, tuple(a.substitute(values) for a in atom.at)))
            else:
                replaced = reduced(type(atom), atom.inner.substitute(values), atom.length)
            total += replaced * factor
        return total

    def bounds(self, shape: Shape) -> tuple[float, float]:
        """The least and greatest value over a result of `shape`, or infinity if unknown."""
        low: float = self.constant
        high: float = self.constant
        for atom, factor in self.terms:
            ends = [factor * end for end in _atom_bounds(atom, shape)]
            low, high = low + min(ends), high + max(ends)
        return low, high


def _inner(atom: Lookup | Reduced) -> tuple[Affine, ...]:
    return atom.at if isinstance(atom, Lookup) else (atom.inner,)


def _atom_bounds(atom: Atom, shape: Shape) -> tuple[float, float]:
    length = None
    if isinstance(atom, Axis):
        length = shape[atom.axis]
    elif isinstance(atom, Clip | Mod):
        length = atom.length
    return (0, max(length - 1, 0)) if isinstance(length, int) else (-math.inf, math.inf)


def of(value: Atom | Length) -> Affine:
    """An atom, a scalar table or a size as an expression."""
    if isinstance(value, int):
        return Affine(value)
    if not isinstance(value, Atom):
        value = Lookup(value if isinstance(value, Table) else Symbolic(value))
    return Affine(0, ((value, 1),))


def along(axis: int) -> Affine:
    return of(Axis(axis))


_ON_INTS: dict[type[Reduced], Callable[[int, int], int]] = {
    Clip: lambda value, length: max(min(value, length - 1), 0),
    Mod: lambda value, length: value % max(length, 1),
    Div: lambda value, length: value // max(length, 1),
}


def reduced(kind: type[Reduced], inner: Affine, length: Length) -> Affine:
    if isinstance(length, int) and (not inner.terms or (length == 1 and kind is not Div)):
        return Affine(_ON_INTS[kind](inner.constant, length))
    return inner if kind is Div and length == 1 else of(kind(inner, length))


@dataclass(frozen=True)
class Within:
    """The condition `0 <= value < length`."""

    value: Affine
    length: Length

    def substitute(self, values: Mapping[int, Affine]) -> Within:
        return Within(self.value.substitute(values), self.length)

    @property
    def flag(self) -> Lookup | None:
        """The element of a mask that the condition tests, if it was made by `is_true`."""
        atom = (self.value + 1).atom
        return atom if isinstance(atom, Lookup) and isinstance(atom.table, Flags) else None

    def __str__(self) -> str:
        return f"0<={self.value}<{self.length}"


def is_true(mask: Operand, at: Affine) -> Within:
    return Within(of(Lookup(Flags(mask), (at,))) - 1, 1)


@dataclass(frozen=True)
class Requirement:
    """A fact, `low <= value <= high`, that only the running program can check.

    The message is formatted with `value` and then `details`.
    """

    value: Operand | Table | Affine
    low: int | Affine
    high: int | Affine
    error: type[Exception]
    message: str
    details: tuple[Operand | Table, ...] = ()

    def __str__(self) -> str:
        return f"{self.low}<={self.value}<={self.high}"
