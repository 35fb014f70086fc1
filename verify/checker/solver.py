"""Ask z3 within a budget."""

from __future__ import annotations

from typing import Any

import z3

from starfree.base.budget import Budget


def solution(solver: z3.Solver, budget: Budget, *assumed: Any) -> Any:
    """Values with which all is true, or None. z3 is asked in ever longer turns, between which it can be stopped."""
    solver.set("ctrl_c", False)
    answer, seconds = z3.unknown, 1.0
    while answer == z3.unknown:
        budget.check()
        solver.set("timeout", int(1000 * min(seconds, budget.remaining)) + 1)
        answer, seconds = solver.check(*assumed), min(2 * seconds, 1e6)
    return solver.model() if answer == z3.sat else None
