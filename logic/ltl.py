"""Formulas of LTL on finite words, stored as a hash-consed DAG: equal subformulas are one object."""

from __future__ import annotations

import weakref
from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import partial, reduce

from starfree.base.order import operands_first, reachable

PAST = frozenset({"Y", "WY", "O", "H", "S"})
FUTURE = frozenset({"X", "WX", "F", "G", "U", "R", "W"})
LEFTWARDS, RIGHTWARDS = ("Y", "O", "S"), ("X", "F", "U")  # the temporal operators that `to_core` leaves
UNARY = frozenset({"!", "X", "WX", "F", "G", "Y", "WY", "O", "H"})
BINARY = frozenset({"U", "R", "W", "S", "&", "|", "->", "<->"})


@dataclass(frozen=True, eq=False, repr=False)
class Formula:
    """A node of a formula. Build it only with `make` or `atom`, so that equal formulas are the same object."""

    op: str  # "atom", "true", "false", or a member of UNARY or BINARY; outside LTL proper, "mod" or "vector"
    args: tuple[Formula, ...]
    symbol: str
    has_past: bool
    has_future: bool

    @property
    def read_last(self) -> bool:
        """A formula with past operators and no future ones is read at the last position, any other at the first."""
        return self.has_past and not self.has_future

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle as a flat list, since nesting may be deep."""
        places = {part: k for k, part in enumerate(subformulas(self))}
        return _from_rows, ([(part.op, [places[arg] for arg in part.args], part.symbol) for part in places],)


def _from_rows(rows: Iterable[tuple[str, list[int], str]]) -> Formula:
    parts: list[Formula] = []
    for op, args, symbol in rows:
        parts.append(make(op, *(parts[k] for k in args), symbol=symbol))
    return parts[-1]


_made: weakref.WeakValueDictionary[tuple[str, str, tuple[int, ...]], Formula] = weakref.WeakValueDictionary()


def make(op: str, *args: Formula, symbol: str = "") -> Formula:
    """Build a formula without simplifying it, since dropping an operator could change the end at which it is read."""
    assert len(args) == (op in UNARY) + 2 * (op in BINARY)
    past = op in PAST or any(arg.has_past for arg in args)
    future = op in FUTURE or any(arg.has_future for arg in args)
    return _made.setdefault((op, symbol, tuple(map(id, args))), Formula(op, args, symbol, past, future))


def atom(symbol: str) -> Formula:
    return make("atom", symbol=symbol)


TRUE, FALSE = make("true"), make("false")


def residue(remainder: int, modulus: int) -> Formula:
    """Build the modular predicate "position % modulus == remainder", with positions counted from 0."""
    return make("mod", symbol=f"{modulus} {remainder}") if modulus > 1 else TRUE


def congruence(formula: Formula) -> tuple[int, int]:
    """Return the remainder and the modulus of a modular predicate."""
    modulus, remainder = map(int, formula.symbol.split())
    return remainder, modulus


def subformulas(formula: Formula, known: Container[Formula] = ()) -> list[Formula]:
    """List the distinct subformulas, operands first, without entering `known` ones. It does not recurse."""
    roots = [] if formula in known else [formula]
    return operands_first(roots, lambda each: [arg for arg in reversed(each.args) if arg not in known])


def operands(formula: Formula, op: str) -> list[Formula]:
    """List the distinct operands of a chain of `op`, from left to right."""
    chain = reachable([formula], lambda part: part.args[::-1] if part.op == op else ())
    return [part for part in chain if part.op != op]


def negate(formula: Formula) -> Formula:
    if formula.op == "!":
        return formula.args[0]
    return FALSE if formula is TRUE else TRUE if formula is FALSE else make("!", formula)


def fold(op: str, *args: Formula) -> Formula:
    """Build a formula, folding constants and repeats. The result has the same value at every position."""
    f, g = args[0], args[-1]
    constant = g is TRUE or g is FALSE
    match op:
        case "!":
            return negate(f)
        case "&" | "|":
            unit, zero = (TRUE, FALSE) if op == "&" else (FALSE, TRUE)
            if f is zero or g is zero or _opposite(f, g):
                return zero
            return g if f is unit or f is g else f if g is unit else make(op, f, g)
        case "->" if constant or f in (TRUE, FALSE, g) or _opposite(f, g):
            return fold("|", negate(f), g)
        case "<->" if constant or f in (TRUE, FALSE, g) or _opposite(f, g):
            return fold("|", fold("&", f, g), fold("&", negate(f), negate(g)))
        case "X" | "Y" if f is FALSE:
            return f
        case "WX" | "WY" if f is TRUE:
            return f
        case "F" | "G" | "O" | "H" if constant or f.op == op:
            return f
        case "U" | "S" if constant or f is FALSE or f is g:
            return g
        case "U" | "S" if f is TRUE or _opposite(f, g):
            return fold("F" if op == "U" else "O", g)
    return make(op, *args)


def _opposite(f: Formula, g: Formula) -> bool:
    return (f.op == "!" and f.args[0] is g) or (g.op == "!" and g.args[0] is f)


def all_of(formulas: Iterable[Formula]) -> Formula:
    return reduce(partial(fold, "&"), formulas, TRUE)


def any_of(formulas: Iterable[Formula]) -> Formula:
    return reduce(partial(fold, "|"), formulas, FALSE)


def read_at(formula: Formula, last: bool) -> Formula:
    """Wrap `formula`, if need be, so that `Formula.read_last` evaluates it at the last position, or the first."""
    if formula.read_last == last or formula is TRUE or formula is FALSE:
        return formula
    return make("F", make("G", formula)) if last else make("G", make("|", make("Y", TRUE), formula))


_DUAL = {"WX": "X", "G": "F", "WY": "Y", "H": "O", "R": "U"}


def to_core(formula: Formula, done: dict[Formula, Formula] | None = None) -> Formula:
    """Rewrite a formula with only `! & | <-> X F U Y O S`, keeping its value at every position. `done` is a cache."""
    done = {} if done is None else done
    for part in subformulas(formula, done):
        args = [done[arg] for arg in part.args]
        if part.op in _DUAL:
            done[part] = negate(fold(_DUAL[part.op], *map(negate, args)))
        elif part.op == "W":
            done[part] = negate(fold("U", negate(args[1]), negate(any_of(args))))
        elif part.op == "->":
            done[part] = fold("|", negate(args[0]), args[1])
        else:
            done[part] = fold(part.op, *args) if args else part
    return done[formula]


def mirror(core: Formula) -> Formula:
    """Turn a past formula from `to_core` into the future formula that holds on the reversed words."""
    future = dict(zip(LEFTWARDS, RIGHTWARDS, strict=True))
    done: dict[Formula, Formula] = {}
    for part in subformulas(core):
        done[part] = make(future.get(part.op, part.op), *(done[arg] for arg in part.args), symbol=part.symbol)
    return done[core]
