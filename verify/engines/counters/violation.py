"""A claim about C-RASP programs as one program, which accepts the counterexamples."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from starfree.automata.minimise import minimise
from starfree.automata.moore import Moore
from starfree.base.budget import Budget
from starfree.logic.crasp import terms as t
from starfree.logic.crasp.language import CraspLanguage
from starfree.logic.crasp.machine import Machine
from starfree.logic.crasp.terms import Term
from starfree.logic.language import Language
from starfree.verify.claim import Claim
from starfree.verify.premises import Premises, of_programs

if TYPE_CHECKING:
    from starfree.verify.combined import Combined


class Tests:
    """Turns languages into C-RASP tests, which are right on non-empty words. Automata become `runs`."""

    def __init__(self, budget: Budget) -> None:
        self.budget, self.premises = budget, Premises()
        self.runs: dict[Term, Moore] = {}

    def labels(self, language: Language) -> Iterator[tuple[int, Term]]:
        """Each label that the language gives, with the test for it."""
        if isinstance(language, CraspLanguage):
            yield from enumerate([t.negate(language.output), language.output])
        elif language.counts:
            combined = cast("Combined", language)  # no other kind contains a program
            parts = [dict(self.labels(part)) for part in combined.parts]
            labelled = t.all_of(*(t.any_of(part.get(0, t.FALSE), part.get(1, t.FALSE)) for part in parts))
            accept = [part.get(1, t.FALSE) for part in parts]
            holds = {"not": t.negate(accept[0]), "and": t.all_of(*accept), "or": t.any_of(*accept)}[combined.operator]
            yield from enumerate([t.all_of(labelled, t.negate(holds)), t.all_of(labelled, holds)])
        else:
            machine = language.automaton(self.budget)
            self.premises &= of_programs(language)
            *labels, last = np.unique(machine.labels).tolist()
            tests = [self._run(replace(machine, labels=(machine.labels == k).astype(np.int64))) for k in labels]
            yield from zip([*labels, last], [*tests, t.negate(t.any_of(*tests))], strict=True)

    def _run(self, machine: Moore) -> Term:
        self.runs[term := t.make("run", numbers=(len(self.runs),))] = minimise(machine, self.budget)
        return term


class Violation(Tests):
    """`output` holds at the end of the words that break the claim."""

    def __init__(self, claim: Claim, budget: Budget) -> None:
        super().__init__(budget)
        self.claim, labels = claim, [dict(self.labels(language)) for language in claim.languages]
        combinations = np.array(list(itertools.product(*labels)))
        broken = combinations[claim.violated(list(combinations.T))].tolist()
        self.output = t.any_of(*(t.all_of(*(tests[k] for tests, k in zip(labels, row, strict=True))) for row in broken))

    def machine(self) -> Machine:
        return Machine([self.output], self.claim.alphabet, self.budget, self.runs)
