"""Write a language as a C-RASP program, and prove the text equivalent to it."""

from __future__ import annotations

import math

from starfree.automata.moore import Moore
from starfree.base.budget import Budget
from starfree.base.errors import InputError, LimitReached, Undecided
from starfree.logic.crasp.from_moore import from_moore
from starfree.logic.crasp.language import CraspLanguage, language_of
from starfree.logic.crasp.read import CraspReader
from starfree.logic.crasp.to_moore import bounded_moore
from starfree.logic.crasp.write import crasp_text
from starfree.logic.language import Language
from starfree.verify.formulas.compare import difference
from starfree.verify.formulas.describe import acceptor


def crasp_of(language: Language, machine: Moore | None, budget: Budget) -> str:
    """A program for `language`, whose automaton is `machine`. A language that is itself a program needs none."""
    if language.alphabet.propositional:
        raise InputError("C-RASP reads symbols, not sets of propositions", "Drop --propositions.")
    if isinstance(language, CraspLanguage):
        text = crasp_text(language.output, language.alphabet.symbols)
        assert _read_back(text, language).output is language.output, "a wrong program"
        return text
    if (machine := acceptor(language, machine)) is None:
        raise Undecided("a C-RASP program needs the automaton, which is too large", "Try --to ltl.")
    text = crasp_text(from_moore(machine, budget, language.name), language.alphabet.symbols)
    # Its counts are bounded until the run leaves their component, and then forgotten: so the exploration ends.
    again = bounded_moore(_read_back(text, language).counter_machine(budget), math.inf, budget)
    assert difference(again, machine, budget) is None, "a wrong program"
    return text


def _read_back(text: str, language: Language) -> CraspLanguage:
    try:
        return language_of(CraspReader(text, "the program").program(), "the program", language.alphabet)
    except InputError as error:
        assert "past the limit" in error.cause, error
        raise LimitReached(f"the C-RASP program for {language.name} is too large to be read back") from None
