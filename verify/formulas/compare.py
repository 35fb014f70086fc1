"""Compare languages on the words that formulas speak about: the non-empty ones."""

from __future__ import annotations

from starfree.automata.alphabet import Word
from starfree.automata.moore import Moore, product
from starfree.base.budget import Budget
from starfree.base.errors import Undecided
from starfree.logic.formulas.language import FormulaLanguage
from starfree.logic.language import Language
from starfree.verify.claim import Claim


def difference(a: Moore, b: Moore, budget: Budget) -> Word | None:
    """A shortest non-empty word that the machines label differently. They have the same letters in the same order."""
    b = Moore(a.symbols, b.delta, b.labels)
    both = product([a, b], lambda labels: labels[0] != labels[1], budget).with_empty_label(0)
    return both.shortest_word(both.labels == 1)


def counterexample(formula: Language, source: Language, machine: Moore | None, budget: Budget) -> Word | None:
    """None only if the two are proved equivalent. `machine` is the source's exact automaton, if that is known."""
    budget.report("proving the formula equivalent")
    if isinstance(formula, FormulaLanguage) and isinstance(source, FormulaLanguage) and formula.same_as(source):
        return None
    if machine is not None:
        return difference(formula.automaton(budget), machine, budget)
    from starfree.verify.decide import decide  # loads every engine

    evidence = decide(Claim("equiv", (source, formula)), budget)
    if evidence.counterexample is None and not evidence.settled:
        raise Undecided("a formula was found, but not proved equivalent to its source", "Raise --timeout.")
    return evidence.counterexample
