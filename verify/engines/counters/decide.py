"""Decide a claim about C-RASP programs. Three methods take turns, each with ever more room and time."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections.abc import Iterator

from starfree.base import limits
from starfree.base.budget import Budget
from starfree.base.errors import Declined, LimitReached, OutOfTime, StartAgain, Undecided
from starfree.verify.claim import Evidence
from starfree.verify.engines.counters.clamped import Finding, search
from starfree.verify.engines.counters.violation import Violation
from starfree.verify.premises import Proof, Witness

NAME = "smt"
SECONDS = (1.0, 3.0, 9.0, 27.0)  # for one call of z3
HEAD_START = 1.5  # seconds for the search for an invariant, if a certificate is wanted
WIDEST = 1 << 16  # slack, each unit of which is a step of the search

_Steps = Iterator[tuple[Finding, Witness]]


def decide(evidence: Evidence, budget: Budget) -> None:
    try:
        violation = Violation(evidence.claim, budget)
    except (OutOfTime, StartAgain):
        raise
    except Undecided as obstacle:
        raise Declined(obstacle.cause) from None
    # Of the three proofs, the small checker can confirm only an invariant.
    late = HEAD_START * (evidence.claim.certify and evidence.claim.longest == math.inf)
    spent = {_clamping(violation, budget): late, _summing(violation, budget): late, _inducting(violation, budget): 0.0}
    while spent and not evidence.settled and evidence.covered < violation.premises.horizon:
        budget.report(f"solving for counts: proved up to {evidence.covered:,.0f} letters")
        method, began, step = min(spent, key=spent.__getitem__), time.thread_time(), None
        with contextlib.suppress(LimitReached):
            step = next(method, None)
        spent[method] += time.thread_time() - began
        if step is None:
            del spent[method]
            continue
        finding, witness = step
        evidence.cover(Proof(finding.empty_to, NAME, violation.premises, (witness,) * evidence.claim.certify))
        if finding.word:
            evidence.refute(finding.word, NAME)
    if evidence.settled or evidence.counterexample is not None:
        return
    if evidence.covered >= violation.premises.horizon:
        raise Undecided(violation.premises.reason, "Bound the claim with --max-length.")
    longer = f", and no word of over {limits.SOLVED_LENGTH:,} letters is replayed" * (
        evidence.covered >= limits.SOLVED_LENGTH
    )
    raise Undecided(f"z3 found no invariant of the counts{longer}", "Bound the claim with --max-length.")


def _clamping(violation: Violation, budget: Budget) -> _Steps:
    machine, slack, most = violation.machine(), 0, 500
    while slack <= WIDEST and most <= limits.STATES:
        witness = Witness("clamped", {"slack": slack})
        try:
            finding, slack = search(machine, slack, most, budget), 2 * slack + 4
        except LimitReached:
            finding, most = Finding(0), 4 * most
        yield finding, witness


def _summing(violation: Violation, budget: Budget) -> _Steps:
    from starfree.verify.engines.counters.sums import Sums

    for k, seconds in enumerate(SECONDS):
        sums = Sums(violation.output, violation.claim.alphabet, violation.runs, k * k, budget)
        yield sums.search(seconds, budget), Witness("sums", {"slack": k * k})


def _inducting(violation: Violation, budget: Budget) -> _Steps:
    from starfree.verify.engines.counters.invariant import Transitions

    machine = violation.machine()
    for seconds, guided in itertools.product(SECONDS, (True, False)):
        if (found := (system := Transitions(machine)).has_invariant(seconds, budget, guided)) is False:
            return
        yield Finding(math.inf if found else 0), Witness("registers", {"invariant": system.invariant})
