"""An incremental SAT solver that keeps to a time budget. Literals are non-zero integers, as in DIMACS.

This calls python-sat's extension module, not its classes. On the main thread those install a Ctrl-C handler that
leaves the solver corrupt. Without it, Ctrl-C is an ordinary `KeyboardInterrupt` between two slices of the search.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

import pysolvers  # type: ignore[import-not-found, unused-ignore]

from starfree.base.budget import UNLIMITED, Budget

SLICE = 1000  # conflicts between two looks at the clock

Backend = Literal["cadical195", "minisat22"]


class Solver:
    """CaDiCaL suits hard queries, and MiniSat thousands of easy ones. Use it from one thread at a time."""

    def __init__(self, budget: Budget = UNLIMITED, backend: Backend = "cadical195", variables: int = 0) -> None:
        """Variables 1 to `variables` are the caller's. `new_variable` gives those that follow."""
        self.budget, self.variables = budget, variables
        self._add, self._limit, self._solve, self._model, self._core, self._delete = (
            getattr(pysolvers, f"{backend}_{name}")
            for name in ("add_cl", "cbudget", "solve_lim", "model", "core", "del")
        )
        self._cadical = backend == "cadical195"
        self._handle = getattr(pysolvers, f"{backend}_new")()
        self._assumptions: list[int] = []

    def __del__(self) -> None:
        self._delete(*((self._handle, None) if self._cadical else (self._handle,)))

    def new_variable(self) -> int:
        self.variables += 1
        return self.variables

    def add(self, clause: Sequence[int]) -> None:
        self._add(self._handle, clause)

    def add_all(self, clauses: Iterable[Sequence[int]]) -> None:
        add, handle = self._add, self._handle
        for clause in clauses:
            add(handle, clause)

    def solve(self, assumptions: Sequence[int] = ()) -> bool:
        """Whether the clauses and assumptions are satisfiable. After `OutOfTime` the solver is still usable."""
        while (answer := self.attempt(assumptions)) is None:
            pass
        return answer

    def attempt(self, assumptions: Sequence[int] = ()) -> bool | None:
        """One slice of `solve`, which gives None if that was not enough. What it learned is kept."""
        self.budget.check()
        self._assumptions = list(assumptions)
        self._limit(self._handle, SLICE)
        if self._cadical:
            status = self._solve(self._handle, assumptions, 0)
            return status > 0 if status else None
        answer: bool | None = self._solve(self._handle, assumptions, 0, 0)
        return answer

    def model(self) -> list[int]:
        """Straight after a satisfiable query: entry v - 1 is v or -v, for every variable v."""
        found: list[int] = self._model(self._handle) or []
        found += range(-len(found) - 1, -self.variables - 1, -1)
        return found

    def core(self) -> list[int]:
        """Straight after an unsatisfiable query: assumptions that suffice to make it so."""
        return (self._core(self._handle, self._assumptions) if self._cadical else self._core(self._handle)) or []
