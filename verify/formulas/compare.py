"""Compare languages on non-empty words, since a formula says nothing about the empty word."""

from __future__ import annotations

from starfree.automata.alphabet import Word
from starfree.automata.moore import Moore, product
from starfree.base.budget import Budget
from starfree.base.errors import Undecided
from starfree.logic.formulas.language import FormulaLanguage
from starfree.logic.language import Language
from starfree.verify.claim import Claim


def difference(a: Moore, b: Moore, budget: Budget) -> Word | None:
    """Find a shortest non-empty word that two machines label differently. Their letters must be in the same order."""
    b = Moore(a.symbols, b.delta, b.labels)
    both = product([a, b], lambda labels: labels[0] != labels[1], budget).with_empty_label(0)
    return both.shortest_word(both.labels == 1)


def counterexample(formula: Language, source: Language, machine: Moore | None, budget: Budget) -> Word | None:
    """Find a word on which the two differ, or prove that there is none. `machine` is the source's, if known."""
    budget.report("proving the formula equivalent")
    if isinstance(formula, FormulaLanguage) and isinstance(source, FormulaLanguage) and formula.same_as(source):
        return None
    if machine is not None:
        return difference(formula.automaton(budget), machine, budget)
    from starfree.verify.decide import decide

    evidence = decide(Claim("equiv", (source, formula)), budget)
    if evidence.counterexample is None and not evidence.settled:
        raise Undecided("a formula was found, but not proved equivalent to its source", "Raise --timeout.")
    return evidence.counterexample
