"""The keyword options of a call, and the default mode."""

import operator
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, TypedDict, cast

import jax

Mode = Literal["raise", "clip", "wrap", "fill", "drop", "promise_in_bounds"]
Rule = Literal["raise", "clip", "wrap", "fill", "promise"]

_RULES: dict[Any, Rule] = {
    "raise": "raise",
    "clip": "clip",
    "wrap": "wrap",
    "fill": "fill",
    "drop": "fill",
    "promise_in_bounds": "promise",
}
OTHER_MODES = 'mode="clip", "wrap", "fill", "drop" or "promise_in_bounds"'

_default_rule = jax.make_user_context("raise")


class Keywords(TypedDict, total=False):
    """The options that every read and write accepts."""

    mode: Mode | None
    fill_value: Any
    size: int | Sequence[int] | None
    wrap_negative_indices: bool
    unique_indices: bool
    indices_are_sorted: bool
    out_sharding: jax.NamedSharding | jax.sharding.PartitionSpec | None


class Options(NamedTuple):
    """The static options. `fill_value` is data, and travels with the operands."""

    rule: Rule
    # Only a mode named on the call may cut a selection short.
    may_cut: bool = False
    size: tuple[int, ...] | None = None
    wrap_negative: bool = True
    unique: bool = False
    sorted: bool = False
    out_sharding: Any = None


_DEFAULTS = {rule: Options(rule) for rule in _RULES.values()}
_NAMES = frozenset(Keywords.__annotations__)


def parse_options(keywords: Keywords) -> Options:
    if not keywords:
        return _DEFAULTS[_default_rule.value]
    if not keywords.keys() <= _NAMES:
        raise TypeError(
            f"jindex: unknown option {min(keywords.keys() - _NAMES)!r}. "
            f"The options are {', '.join(sorted(_NAMES))}."
        )
    mode, size = keywords.get("mode"), keywords.get("size")
    return Options(
        _default_rule.value if mode is None else _rule(mode),
        mode is not None and mode != "raise",
        None if size is None else _sizes(size),
        bool(keywords.get("wrap_negative_indices", True)),
        bool(keywords.get("unique_indices")),
        bool(keywords.get("indices_are_sorted")),
        keywords.get("out_sharding"),
    )


def _rule(mode: object) -> Rule:
    if not isinstance(mode, str) or mode not in _RULES:
        raise ValueError(f'jindex: unknown mode {mode!r}. Pass mode="raise", or {OTHER_MODES}.')
    return _RULES[mode]


def _sizes(size: Any) -> tuple[int, ...]:
    return tuple(static_length(s, "size") for s in (size if isinstance(size, Sequence) else [size]))


def static_int(value: Any, name: str) -> int:
    """`value` as a Python int, for an argument that decides a shape."""
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(
            f"jindex: {name} decides a shape, so it must be a static integer, not {value!r}. "
            "Under jit, pass it through static_argnums."
        ) from None


def static_length(value: Any, name: str) -> int:
    length = static_int(value, name)
    if length < 0:
        raise ValueError(f"jindex: {name} must be 0 or more, not {length}.")
    return length


def default_mode(mode: Mode) -> AbstractContextManager[None]:
    """Change the default `mode` inside a `with` block, for this thread.

    >>> with jx.default_mode("clip"):
    ...     print(jx.getitem(jnp.arange(4), 9))
    3

    The default is part of `jit`'s cache key. It covers positions only: to cut a selection short,
    name a mode on the call.
    """
    return cast(AbstractContextManager[None], _default_rule(_rule(mode)))


def set_default_mode(mode: Mode) -> None:
    """Change the default `mode` for the whole process.

    >>> jx.set_default_mode("wrap")
    >>> print(jx.getitem(jnp.arange(4), 9))
    1
    >>> jx.set_default_mode("raise")
    """
    _default_rule.set_global(_rule(mode))
