"""Formulas with time and counts, in which LTL and C-RASP are both written, and the construction of their automata.

A formula has an integer at each position of a word. Any but 0 is true.

| Operator | Operands | Is |
| `number`, `atom` | an integer | that integer; whether that symbol is here |
| `!`, `&`, `?` | formulas | not; and; the second if the first is true, else the third |
| `+`, `-`, `<`, `%` | two formulas | as in Python, but the divisor is a positive `number` |
| `Y`, `X` | a formula | its value at the previous or the next position, or 0 if there is none |
| `S`, `U` | two formulas | since; until |
| `#` | a formula | its sum up to here |
| `run` | an integer | the state here of that automaton. Only a proof by induction has these |
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from starfree.base.budget import Budget
from starfree.verify.checker.errors import require
from starfree.verify.checker.machine import Machine, check_size, explore

LEAVES = ("number", "atom", "run")
ARITHMETIC: dict[str, Callable[..., Any]] = {"+": operator.add, "-": operator.sub, "<": operator.lt, "%": operator.mod}
POINTWISE: dict[str, Callable[..., Any]] = {
    **ARITHMETIC,
    "!": operator.not_,
    "&": lambda x, y: bool(x and y),
    "?": lambda c, x, y: x if c else y,
}
MOST_PROMISES = 20_000

Promise = frozenset[tuple[int, bool]]  # the truth that some formulas must have at the next position
Run = tuple[tuple[int, ...], Promise, bool]  # its memory, its promise, and whether it accepts if that is kept


class Formula:
    """A table of rows (operator, *operands), in which operands come first. A formula is the number of its row.

    A word is accepted if the `root` is true at its first position, or at its last if that is `read_last`.
    """

    root: int
    read_last: bool

    def __init__(self, symbols: Sequence[str], propositional: bool = False) -> None:
        self.symbols, self.propositional, self.rows = symbols, propositional, dict[tuple[Any, ...], int]()

    def make(self, *row: Any) -> int:
        return self.rows.setdefault(row, len(self.rows))

    def either(self, f: int, g: int) -> int:
        return self.make("!", self.make("&", self.make("!", f), self.make("!", g)))

    def equal(self, f: int, g: int) -> int:
        return self.make("!", self.make("-", f, g))

    def every(self, formulas: Iterable[int]) -> int:
        return functools.reduce(functools.partial(self.make, "&"), formulas, self.make("number", 1))

    def machine(self, longest: float, budget: Budget) -> Machine:
        """Determinise the runs. A run remembers what Y, S and # need, and promises what X and U need."""
        rows, letters = list(self.rows), range(1 << len(self.symbols) if self.propositional else len(self.symbols))
        require(longest < math.inf or all(row[0] != "#" for row in rows), "it counts, and nothing limits the length")
        check_size(len(letters), 1 << 12)
        past = sorted({row[1] if row[0] == "Y" else k for k, row in enumerate(rows) if row[0] in ("Y", "S", "#")})
        named = {row[1] for row in rows if row[0] == "atom"}
        holds = [frozenset(k for k in named if (x >> k & 1 if self.propositional else x == k)) for x in letters]

        @functools.lru_cache(1 << 12)
        def position(memory: tuple[int, ...], atoms: frozenset[int]) -> _Position:
            return _Position(rows, atoms, dict(zip(past, memory, strict=True)))

        def steps(run: Run, atoms: frozenset[int]) -> Iterable[Run]:
            here, promises = position(run[0], atoms), {frozenset[tuple[int, bool]]()}
            for k, wanted in run[1]:
                promises = _both(promises, here.ways(k, wanted))
            cases = [(tuple[int, ...](), promises)]
            for k in past:
                values = (0, 1) if (value := here.known[k]) is None else (value,)
                cases = [
                    ((*kept, x), _both(some, here.ways(k, bool(x)))) for kept, some in cases if some for x in values
                ]
            accepts = not self.read_last or bool(here.known[self.root])
            return ((memory, promise, accepts) for memory, promises in cases for promise in promises)

        def successors(runs: frozenset[Run]) -> list[frozenset[Run]]:
            budget.check()
            found = {atoms: frozenset(x for run in runs for x in steps(run, atoms)) for atoms in set(holds)}
            return [found[atoms] for atoms in holds]

        def label(runs: frozenset[Run]) -> int:
            return int(any(accepts and not any(wanted for _, wanted in promise) for _, promise, accepts in runs))

        start: Run = (0,) * len(past), frozenset([] if self.read_last else [(self.root, True)]), False
        return explore(frozenset([start]), successors, label, budget, longest)


class _Position:
    """The values that are `known` without looking ahead, and the promises under which the others are true or false."""

    def __init__(self, rows: list[tuple[Any, ...]], atoms: frozenset[int], before: dict[int, int]) -> None:
        self.rows, self.before, self.known, self.ways = rows, before, list[Any](), functools.cache(self._ways)
        for k, (op, *args) in enumerate(rows):
            if op in LEAVES or op == "Y":
                self.known.append({"number": args[0], "atom": args[0] in atoms}[op] if op != "Y" else before[args[0]])
            elif op in ("X", "U") or None in (values := [self.known[each] for each in args]):
                self.known.append(None)
            elif op in ("S", "#"):
                self.known.append(bool(values[1] or (values[0] and before[k])) if op == "S" else before[k] + values[0])
            else:
                self.known.append(POINTWISE[op](*values))

    def _ways(self, k: int, wanted: bool) -> set[Promise]:
        op, *args = self.rows[k]
        if self.known[k] is not None:
            return {frozenset()} if bool(self.known[k]) == wanted else set()
        if op in ("!", "X"):
            return self.ways(args[0], not wanted) if op == "!" else {frozenset([(args[0], wanted)])}
        (meet, join), (f, g) = (_both, _either)[:: 1 if wanted else -1], (self.ways(each, wanted) for each in args)
        if op == "&":
            return meet(f, g)
        kept: set[Promise] = {frozenset()} if op == "S" and bool(self.before[k]) == wanted else set()
        return join(g, meet(f, kept if op == "S" else {frozenset([(k, wanted)])}))


def _either(some: set[Promise], others: set[Promise]) -> set[Promise]:
    """Leave out each promise that asks for more than another does."""
    found = some | others
    return {each for each in found if not any(other < each for other in found)}


def _both(some: set[Promise], others: set[Promise]) -> set[Promise]:
    check_size(len(some) * len(others), MOST_PROMISES)
    found = (x | y for x in some for y in others if not any((k, not wanted) in x for k, wanted in y))
    return _either(set(found), set())
