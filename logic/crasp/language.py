"""A C-RASP program as a language."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from starfree.automata.alphabet import Alphabet, quote
from starfree.automata.moore import Moore
from starfree.base.arrays import Array, Ints
from starfree.base.budget import Budget
from starfree.base.errors import InputError, Undecided
from starfree.logic.crasp import terms as t
from starfree.logic.crasp.evaluate import accepts
from starfree.logic.crasp.machine import Machine
from starfree.logic.crasp.to_moore import bounded_moore, exact_moore
from starfree.logic.language import Automaton, Language
from starfree.logic.program import Program

if TYPE_CHECKING:
    from starfree.logic.crasp.read import Crasp


class CraspLanguage(Language):
    """The words at whose last letter the test `output` holds."""

    judges_empty, counts = False, True
    _program: Program | None = None
    _seems_irregular = False

    def __init__(self, name: str, output: t.Term, alphabet: Alphabet) -> None:
        self.name, self.output, self.alphabet = name, output, alphabet
        self._bounded: dict[float, Moore] = {}  # by the length up to which each is right

    def label_all(self, words: Array) -> Ints:
        return accepts(self.output, self.alphabet, words).astype(np.int64)

    def program(self, budget: Budget) -> Program:
        if self._program is None:
            built = Automaton(self.name, self.automaton(budget)).program(budget)
            self._program = self._program or built  # another engine may have had a turn meanwhile
        return self._program

    def automaton_up_to(self, longest: float, budget: Budget) -> Moore:
        if self._machine or longest == math.inf:
            return self.automaton(budget)
        if longest not in self._bounded:
            self._bounded[longest] = bounded_moore(self.counter_machine(budget), longest, budget)
        return self._bounded[longest]

    def recipe(self) -> Callable[[], Language]:
        return partial(CraspLanguage, self.name, self.output, Alphabet(self.alphabet.symbols))

    def counter_machine(self, budget: Budget) -> Machine:
        return Machine([self.output], self.alphabet, budget)

    def _construct(self, budget: Budget) -> Moore:
        if not self._seems_irregular and (found := exact_moore(self.counter_machine(budget), budget)):
            return found
        self._seems_irregular = True
        cause = f"no automaton was found for {self.name}, which compares unbounded counts and may not be regular"
        raise Undecided(cause, "Bound the question with --max-length.")


def language_of(program: Crasp, name: str, alphabet: Alphabet, files: tuple[Path, ...] = ()) -> CraspLanguage:
    """The program's language over a shared alphabet. It has no word with a letter that its ALPHABET line lacks."""
    if alphabet.propositional:
        raise InputError(f"{name} reads symbols, not propositions", "Use --propositions with formulas only.")
    for term in t.subterms(program.output):
        if term.op == "letter":
            alphabet.index(term.symbol)
    output, notes, own = program.output, program.warnings, dict.fromkeys(program.symbols)
    if program.declared and (foreign := next((s for s in alphabet.symbols if s not in own), None)) is not None:
        known = t.any_of(*(t.letter(symbol) for symbol in own if symbol in alphabet))
        output = t.all_of(output, t.compare(t.count(t.negate(known)), "=", t.constant(0)))
        notes += (f"{name} rejects words with a letter that its ALPHABET line lacks, such as {quote(foreign)}",)
    language = CraspLanguage(name, output, alphabet)
    language.files, language.notes = files, notes
    return language
