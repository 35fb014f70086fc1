"""Expressions as z3 terms, with what is true of the choices of any head."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import z3

from starfree.extract.lift import expressions as ex
from starfree.extract.lift.expressions import Expr
from starfree.extract.lift.network import Pattern

EFFORT = 2_000_000  # z3's resource limit for one question; a question left open counts as not proved
INFINITY = 1 << 1100  # past every finite float


@lru_cache(maxsize=4096)
def valid(condition: Expr, extras: tuple[int, ...]) -> bool:
    point = _Point("", extras)
    return _unsatisfiable(point.term(condition) == 0, *point.facts)


@lru_cache(maxsize=4096)
def follows(basis: frozenset[Expr], extras: tuple[int, ...], pattern: Pattern) -> bool:
    """Whether two entries that `pattern` does not tell apart, at any two lengths, agree on all of `basis`."""
    one, other = _Point("", extras), _Point("'", extras)
    alike = [a == b for a, b in zip(one.features(pattern), other.features(pattern), strict=True)]
    differ = z3.Or([one.term(e) != other.term(e) for e in basis])
    return _unsatisfiable(differ, *alike, *one.facts, *other.facts)


def _unsatisfiable(*facts: Any) -> bool:
    solver = z3.SimpleSolver()
    solver.set("rlimit", EFFORT, "ctrl_c", False)
    solver.add(*facts)
    return bool(solver.check() == z3.unsat)


class _Point:
    """A length and one entry of a tensor, with the facts that hold of them."""

    def __init__(self, suffix: str, extras: tuple[int, ...]) -> None:
        self.n, self.extras = z3.Int("n" + suffix), extras
        self.indices = [z3.Int(f"t{k}{suffix}") for k in range(len(extras))]
        self.terms: dict[Expr, Any] = {ex.N: self.n, **dict(zip(ex.T, self.indices, strict=False))}
        self.facts = [self.n >= 1]
        for index, extra in zip(self.indices, extras, strict=True):
            self.facts += [index >= 0, index < self.n + extra]

    def features(self, pattern: Pattern) -> list[Any]:
        """What `Pattern.position` and `Pattern.offset` compute."""
        found = []
        for t, extra in zip(self.indices, self.extras, strict=True):
            if pattern.head or pattern.period > 1:
                found.append(z3.If(t < pattern.head, t, pattern.head + (t - pattern.head) % pattern.period))
            if pattern.tail:
                found.append(z3.If(self.n + extra - 1 - t < pattern.tail, self.n + extra - 1 - t, pattern.tail))
        if len(self.indices) == 2:
            d, reach = self.indices[1] - self.indices[0], pattern.reach
            found.append(z3.If(d < -reach, -reach, z3.If(d > reach, reach, d)))
        return found

    def term(self, e: Expr) -> Any:
        if not isinstance(e, tuple):
            return z3.IntVal((INFINITY if e > 0 else -INFINITY) if abs(e) == math.inf else e)
        if e not in self.terms:
            self.terms[e] = self._choice(*e) if e[0] in ex.CHOICES else self._operation(*e)
        return self.terms[e]

    def _operation(self, op: str, *operands: Expr) -> Any:
        a, b, *rest = map(self.term, operands)
        if op == "if":
            return z3.If(a != 0, b, rest[0])
        if op in ("lt", "eq"):
            return z3.If(a < b if op == "lt" else a == b, 1, 0)
        if op == "mul":  # kept linear where a factor is a truth value
            flags = [ex.is_boolean(operand) for operand in operands]
            return z3.If(a != 0, b, 0) if flags[0] else z3.If(b != 0, a, 0) if flags[1] else a * b
        return a + b if op == "add" else a - b if op == "sub" else a / b if op == "div" else a % b

    def _choice(self, op: str, head: tuple[Any, ...], *at: Expr) -> Any:
        """A row's choices are unknowns, bound only by what holds of the top scores of any row."""
        row = f"{head[1]}:{at[0]}"
        first, last, total = (z3.Int(f"{name}{row}") for name in ("first", "last", "total"))
        self.facts += [first >= 0, first <= last, last < self.n + head[2], total >= 1, (first == last) == (total == 1)]
        if len(at) == 1:
            return {"first": first, "last": last, "total": total}[op]
        j = self.term(at[1])
        tied = z3.Function(f"tied{row}", z3.IntSort(), z3.BoolSort())(j)
        count = z3.Function(f"count{row}", z3.IntSort(), z3.IntSort())(j)
        self.facts += [
            z3.Implies(tied, z3.And(first <= j, j <= last)),
            z3.Implies(z3.Or(j == first, j == last), tied),
            z3.If(j < first, count == 0, z3.If(j == first, count == 1, count >= z3.If(tied, 2, 1))),
            z3.If(j < last, count < total, count == total),
        ]
        return z3.If(tied, 1, 0) if op == "tied" else count
