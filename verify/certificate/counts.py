"""The part `counts`, for models whose labels are functions of letter counts. It is checked with the smt engine's rules.

The count vectors of up to `listed` letters are listed and bounded. Beyond that, the bounds must show that each stored
cone has harmless outcomes only, and z3 that no counterexample lies outside the cones.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from starfree.base.budget import Budget
from starfree.extract.counts.cones import Cones
from starfree.verify.certificate.provers import Provers
from starfree.verify.checker.errors import Rejected
from starfree.verify.checker.format import BOUND, Json, Part, bound, integers
from starfree.verify.claim import Evidence
from starfree.verify.engines.counts.cones import is_harmless
from starfree.verify.engines.counts.engine import count_models, parikh_automata
from starfree.verify.engines.counts.question import Question
from starfree.verify.engines.counts.solver import CountSolver
from starfree.verify.engines.counts.sweep import Sweep
from starfree.verify.premises import finite_or_none

POINT: Json = {"counts": [int], "reads": [int], "harmless": [bool]}
CONE: Json = POINT | {"low": [float], "high": [float], "present": [bool], "longest": BOUND}
SHAPE: Json = {"sums": bool, "listed": BOUND, "solved": [BOUND], "cones": [CONE], "points": [POINT]}


def check(provers: Provers, part: Part, budget: Budget) -> str:
    data = part.fitted(SHAPE)
    claim = replace(provers.claim, max_length=finite_or_none(part.longest), certify=False)
    evidence, sums = Evidence(claim), parikh_automata(claim, budget) if data["sums"] else {}
    question = Question(evidence, count_models(evidence, budget), budget, sums)
    question.compare()
    if question.longest < part.longest:
        raise Rejected(f"the proof speaks only for up to {question.longest:,.0f} letters: {question.premises.reason}")
    if claim.shortest == 0:
        question.settle_empty_word()
    provers.statement.assumptions += question.premises.assumptions
    reasons, listed = [], 0 if sums else min(bound(data["listed"]), part.longest)
    if listed > 0:
        question.longest = listed
        for _ in Sweep(question).steps():
            if min(question.refuted, question.doubted) < listed + 1:
                break
        if question.proved < listed or evidence.counterexample is not None:
            raise Rejected(f"the counts of over {question.proved:,.0f} letters may hold a counterexample")
        reasons.append("letter counts listed")
    if question.proved < part.longest:
        _solve(question, data, part.longest)
        reasons.append(f"z3 finds no counts outside {len(data['cones']) + len(data['points']):,} proved cones")
    return "; ".join(reasons)


def _solve(question: Question, data: Json, longest: float) -> None:
    if question.rounds:
        raise Rejected("it has cones for a model that rounds its attention weights")
    if max(map(bound, data["solved"]), default=0) < longest:
        raise Rejected(f"it has no proof for the words of over {question.proved:,.0f} letters")
    solver = CountSolver(question)
    for fact, cone in [*((x, None) for x in data["points"]), *((x, _cone(x, question)) for x in data["cones"])]:
        counts, harmless = integers(fact["counts"], 1 << 53, "a cone"), np.array(fact["harmless"], bool)
        if len(counts) != question.letters or len(harmless) != len(question.outcomes) or not counts.any():
            raise Rejected("a cone does not fit the claim")
        for reading in (k for k, reads in enumerate(question.reads.tolist()) if reads == fact["reads"]):
            if not is_harmless(question, cone or Cones.at(counts[None]), reading, harmless):
                raise Rejected("the bounds on a cone allow a wrong label")
            solver.exclude(cone, fact["counts"], reading, harmless)
    start = question.proved
    for end in (min(bound(each), longest) for each in data["solved"]):
        steps = solver.solve(start, end)
        try:
            while end > start:
                question.budget.check()
                next(steps)
        except StopIteration as ended:
            if ended.value is not None:
                raise Rejected(f"its cones leave out some counts of over {start:,.0f} letters") from None
            start = end


def _cone(fact: Json, question: Question) -> Cones:
    """Read a cone, which is scaled as `grow` leaves it: no entry is above 1, and that of a letter that occurs is 1."""
    if {len(fact[key]) for key in ("low", "high", "present")} != {question.letters + 1} or not fact["counts"]:
        raise Rejected("a cone does not fit the claim")
    low, high, present = (np.array([fact[key]]) for key in ("low", "high", "present"))
    pivot, longest = min(int(np.argmax(fact["counts"])), question.letters - 1), bound(fact["longest"])
    if not (((low >= 0) & (low <= high) & (high <= 1)).all() and low[0, pivot] == 1 and present[0, [pivot, -1]].all()):
        raise Rejected("a cone is not scaled to its most frequent letter")
    if not (longest == math.inf or 1 <= longest < 1 << 53):
        raise Rejected("the length of a cone is out of range")
    return Cones(low, high, present, np.array([longest], float))
