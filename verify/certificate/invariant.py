"""The parts `invariant` and `unrolled`: the tables are right, and no run of the transition system is bad."""

from __future__ import annotations

import itertools
import math

import numpy as np

from starfree.base.budget import Budget
from starfree.verify.certificate.horizon import check_horizon
from starfree.verify.certificate.system import Contents, System
from starfree.verify.certificate.terms import Terms, no
from starfree.verify.checker.errors import Rejected
from starfree.verify.checker.format import INVARIANT, Json, Part
from starfree.verify.claim import Claim


def check(claim: Claim, part: Part, budget: Budget) -> str:
    data, programs = part.fitted(INVARIANT), [language.program(budget) for language in claim.languages]
    _check_invariant(claim, part.longest, System(programs, data, Terms(budget)), data)
    for language in claim.languages:
        check_horizon(language, part.longest)
    rows, clauses = sum(len(table["rows"]) for table in data["tables"]), len(data["invariant"])
    return f"{rows:,} table rows recomputed, and an invariant of {clauses:,} clauses confirmed"


def check_unrolled(claim: Claim, part: Part, budget: Budget) -> str:
    """Bounded model checking again, on this check's own transition system."""
    data, programs = part.fitted(INVARIANT), [language.program(budget) for language in claim.languages]
    terms, cells = Terms(budget), dict[str, Contents]()
    if part.longest == math.inf:
        raise Rejected("a circuit that is unrolled cannot speak for every length")
    for step in itertools.count(1):
        system = System(programs, data, terms)
        for name, contents in system.now.items():
            terms.assume(no(terms.any(*map(terms.differ, contents, cells[name]))) if cells else contents[0])
        _refute(terms, _faults(claim, system))
        cells = system.next
        if step >= part.longest + system.lead + system.tail:
            break
    for language in claim.languages:
        check_horizon(language, part.longest)
    return f"{sum(len(table['rows']) for table in data['tables']):,} table rows recomputed, and {step:,} steps unrolled"


def _faults(claim: Claim, system: System) -> list[tuple[str, str]]:
    """What must not happen in a step, each with its term."""
    terms, labels = system.terms, np.array(list(itertools.product(*system.labels)))
    violating = labels[claim.violated(list(labels.T))].tolist()
    violated = terms.any(*(terms.all(*map(dict.__getitem__, system.labels, row)) for row in violating))
    return [
        ("cells that it treats as one can differ", terms.any(*system.disagreements)),
        ("it allows a word that needs a row outside the tables", terms.all(system.end, system.missing)),
        ("it allows a counterexample", terms.all(system.end, violated)),
    ]


def _refute(terms: Terms, goals: list[tuple[str, str]]) -> None:
    if (failed := terms.possible(goal for _, goal in goals)) is not None:
        raise Rejected(goals[failed][0])


def _check_invariant(claim: Claim, longest: float, system: System, certificate: Json) -> None:
    """Check the invariant by induction on the steps taken. A clause need hold only for the first `until` steps."""
    terms = system.terms
    lemmas = [(x["clause"], math.inf if x["until"] is None else x["until"]) for x in certificate["invariant"]]
    last = longest + system.lead + system.tail - 1
    bounds = sorted({0, last, *(until - k for _, until in lemmas for k in (0, 1))} - {math.inf})
    within = {bound: terms.unknown() if bound >= 0 else "false" for bound in bounds} | {math.inf: "true"}
    for fewer, more in itertools.pairwise(bounds):
        terms.assume(no(within[fewer]), within[more])
    terms.assume(within[last])
    for contents in system.now.values():
        terms.assume(no(within[0]), contents[0])

    now, following = (_literals(certificate["latches"], cells) for cells in (system.now, system.next))
    for clause, until in lemmas:
        if not now.keys() >= set(clause):
            raise Rejected("the invariant mentions a latch that is not listed")
        if min(clause, default=0) >= 0:  # all latches start false
            raise Rejected("the invariant does not hold at the start")
        terms.assume(no(within[until]), *(now[literal] for literal in clause))

    goals = _faults(claim, system)
    for number, (clause, until) in enumerate(lemmas, 1):
        broken = terms.all(within[until - 1], *(following[-literal] for literal in clause))
        goals.append((f"a step can break clause {number} of the invariant", broken))
    _refute(terms, goals)


def _literals(latches: list[tuple[str, int]], cells: dict[str, Contents]) -> dict[int, str]:
    found = {}
    for number, (name, value) in enumerate(latches, 1):
        if not 0 < value < len(cells.get(name, ())):
            raise Rejected(f"latch {number} is not part of the state of these languages")
        found[number], found[-number] = cells[name][value], no(cells[name][value])
    return found
