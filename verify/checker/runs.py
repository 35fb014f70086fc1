"""The part `runs`: run the models on every word that the other languages do not already clear. It has no data."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from starfree.base.arrays import Ints
from starfree.base.budget import Budget
from starfree.verify.checker.errors import Rejected
from starfree.verify.checker.format import Part
from starfree.verify.checker.machine import Machine, explore, unknown
from starfree.verify.checker.statement import Statement

BATCH = 1024


def check(claim: Statement, part: Part, budget: Budget) -> str:
    claim.require_repeatable()
    count = 0
    for words in _words(_at_risk(claim, part.longest, budget), part, budget):
        if claim.violated([each.labels(words, budget) for each in claim.languages]).any():
            raise Rejected(f"a word of length {words.shape[1]} is a counterexample, or has no label")
        count += len(words)
    return f"{count:,} words run"


def _at_risk(claim: Statement, longest: float, budget: Budget) -> Machine:
    """The automaton of the words that some labels of the models would make counterexamples."""
    machines = [unknown(claim.letters) if each.is_model else each.machine(longest, budget) for each in claim.languages]

    def successors(state: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        return zip(*(each.delta[at].tolist() for each, at in zip(machines, state, strict=True)), strict=True)

    def label(state: tuple[int, ...]) -> int:
        return int(claim.violated([each.labels[[at]] for each, at in zip(machines, state, strict=True)])[0])

    return explore((0,) * len(machines), successors, label, budget, longest)


def _words(risk: Machine, part: Part, budget: Budget) -> Iterator[Ints]:
    """Yield the words of the part's lengths that `risk` accepts, depth first, in batches of one length."""
    distance = np.where(risk.labels == 1, 0, math.inf)  # to a state that accepts
    while (nearer := np.minimum(distance, distance[risk.delta].min(1) + 1)).tolist() != distance.tolist():
        budget.check()
        distance = nearer
    waiting: list[tuple[Ints, Ints]] = [(np.zeros((1, 0), np.int64), np.zeros(1, np.int64))]
    while waiting:
        budget.check()
        words, states = waiting.pop()
        if words.shape[1] >= part.shortest and (risky := risk.labels[states] == 1).any():
            yield words[risky]
        shortest = distance[risk.delta[states]] + words.shape[1] + 1
        row, letter = np.nonzero((shortest <= part.longest) & (shortest < math.inf))
        longer, reached = np.column_stack([words[row], letter]), risk.delta[states[row], letter]
        waiting += [(longer[k : k + BATCH], reached[k : k + BATCH]) for k in range(0, len(row), BATCH)]
