"""LTL on finite words, as a graph in which equal subformulas are one object."""

from __future__ import annotations

import weakref
from dataclasses import dataclass

PAST = frozenset({"Y", "WY", "O", "H", "S"})
FUTURE = frozenset({"X", "WX", "F", "G", "U", "R", "W"})
UNARY = frozenset({"!", "X", "WX", "F", "G", "Y", "WY", "O", "H"})
BINARY = frozenset({"U", "R", "W", "S", "&", "|", "->", "<->"})


@dataclass(frozen=True, eq=False, repr=False)
class Formula:
    """Build these with `make` and `atom` only, so that identity is equality."""

    op: str  # "atom", "true", "false", or a member of UNARY or BINARY
    args: tuple[Formula, ...]
    symbol: str
    has_past: bool
    has_future: bool

    @property
    def read_last(self) -> bool:
        """A formula with past operators and no future ones is read at the last position, any other at the first."""
        return self.has_past and not self.has_future


_made: weakref.WeakValueDictionary[tuple[str, str, tuple[int, ...]], Formula] = weakref.WeakValueDictionary()


def make(op: str, *args: Formula, symbol: str = "") -> Formula:
    """The formula as written: nothing is simplified, since that could move where it is read."""
    assert len(args) == (op in UNARY) + 2 * (op in BINARY)
    past = op in PAST or any(arg.has_past for arg in args)
    future = op in FUTURE or any(arg.has_future for arg in args)
    return _made.setdefault((op, symbol, tuple(map(id, args))), Formula(op, args, symbol, past, future))


def atom(symbol: str) -> Formula:
    return make("atom", symbol=symbol)


TRUE, FALSE = make("true"), make("false")


def subformulas(formula: Formula) -> list[Formula]:
    """Each distinct subformula once, operands first. Iterative, so that deep nesting is safe."""
    done: dict[Formula, None] = {}
    stack = [formula]
    while stack:
        if waiting := [arg for arg in reversed(stack[-1].args) if arg not in done]:
            stack += waiting
        else:
            done[stack.pop()] = None
    return list(done)
