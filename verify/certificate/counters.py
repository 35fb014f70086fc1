"""The parts for claims about C-RASP programs. Each is checked on the counter machine that accepts counterexamples."""

from __future__ import annotations

import math

from starfree.base import limits
from starfree.base.budget import Budget
from starfree.verify.certificate.provers import Provers
from starfree.verify.checker.errors import Rejected
from starfree.verify.checker.format import Part, integers
from starfree.verify.checker.solver import solution
from starfree.verify.engines.counters import clamped, symbolic
from starfree.verify.engines.counters.decide import WIDEST
from starfree.verify.engines.counters.invariant import Transitions
from starfree.verify.engines.counters.sums import Sums
from starfree.verify.engines.counters.violation import Violation


def check_clamped(provers: Provers, part: Part, budget: Budget) -> str:
    """The part gives the ranges of the registers, within which the configurations are listed."""
    found = clamped.search(_violation(provers, part, budget).machine(), _slack(part), limits.STATES, budget)
    if found.empty_to < part.longest:
        raise Rejected(f"it does not rule out a counterexample of length {found.empty_to + 1:,.0f}")
    return "the configurations of the counter machine searched, with its registers clamped"


def check_sums(provers: Provers, part: Part, budget: Budget) -> str:
    """The part gives the ranges of the inner registers. The outer ones are sums over a run."""
    violation = _violation(provers, part, budget)
    solver, flow = Sums(violation.output, provers.claim.alphabet, violation.runs, _slack(part), budget).constraints()
    within = [flow.length <= int(part.longest)] if part.longest < math.inf else []
    if solution(solver, budget, *within) is not None:
        raise Rejected("the counts of some run may be those of a counterexample")
    return "z3 finds no run with the counts of a counterexample"


def check_registers(provers: Provers, part: Part, budget: Budget) -> str:
    """The part is an inductive invariant: a formula over the machine's registers."""
    system = Transitions(_violation(provers, part, budget).machine())
    rows = part.fitted({"invariant": [(str, [int])]})["invariant"]
    if (invariant := symbolic.formula_of(rows, system.ordered, system.ctx)) is None:
        raise Rejected("its invariant is not a formula over the registers")
    if solution(system.failures(invariant), budget) is not None:
        raise Rejected("its invariant is not inductive, or allows a counterexample")
    return "z3 confirms an inductive invariant of the counter machine"


def _violation(provers: Provers, part: Part, budget: Budget) -> Violation:
    premises = (violation := Violation(provers.claim, budget)).premises
    if premises.horizon < part.longest:
        raise Rejected(f"the proof speaks only for words of up to {premises.horizon} letters: {premises.reason}")
    return violation


def _slack(part: Part) -> int:
    return int(integers(part.fitted({"slack": int})["slack"], WIDEST + 1, "the range of a register"))
