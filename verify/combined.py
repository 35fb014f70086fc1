"""The complement, intersection and union of languages of any kind."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from starfree.automata.alphabet import Word
from starfree.automata.minimise import minimise
from starfree.automata.moore import Moore, product
from starfree.base.arrays import Array, Floats, Ints
from starfree.base.budget import Budget
from starfree.base.errors import InputError, OutOfTime, StartAgain, Undecided
from starfree.logic.language import Automaton, Language
from starfree.logic.program import NO_LABEL, Fidelity, Program
from starfree.verify.claim import is_tagger, length_limit
from starfree.verify.premises import Premises, finite_or_none, merged, of_programs


class Combined(Language):
    """`not`, `and` or `or` of its parts. Words run on the parts; proofs use the product of their automata."""

    def __init__(self, operator: str, parts: Sequence[Language], real: bool = False) -> None:
        self.operator, self.parts, self.alphabet, self._real = operator, tuple(parts), parts[0].alphabet, real
        self.name = f"{operator}({', '.join(part.name for part in parts)})"
        if self.alphabet.propositional:
            raise InputError(f"{self.name} reads symbols, not propositions", "Use !, & and | inside one formula.")
        for part in parts:
            if is_tagger(part):
                raise part.runner.has_no_one_label()
            if part.has_many_labels():
                raise InputError(
                    f"{part.name} has more than two labels", "Say which class accepts, as with --accept 1."
                )
        self.files = tuple(file for part in parts for file in part.files)
        self.judges_empty, self.neural = all(p.judges_empty for p in parts), any(p.neural for p in parts)
        self.max_length = finite_or_none(length_limit(parts, None))
        self.random_nodes = [node for part in parts for node in part.random_nodes]
        self.counts = any(part.counts for part in parts)
        self._premises = Premises()
        self._program: Program | None = None

    def _combine(self, labels: Sequence[Ints]) -> Ints:
        rows = np.array(labels)
        found = {"not": (rows[0] != 1), "and": (rows == 1).all(0), "or": (rows == 1).any(0)}[self.operator]
        return np.where((rows == NO_LABEL).any(0), NO_LABEL, found)

    def label(self, word: Word) -> int:
        return int(self._combine([np.array([part.label(word)]) for part in self.parts])[0])

    def label_all(self, words: Array) -> Ints:
        return self.label_with_margins(words)[0]

    def label_with_margins(self, words: Array) -> tuple[Ints, Floats | None]:
        answers = [part.label_with_margins(words) for part in self.parts]
        margins = [margin for _, margin in answers if margin is not None]
        return self._combine([labels for labels, _ in answers]), np.min(margins, 0) if margins else None

    def run_assumptions(self) -> tuple[str, ...]:
        return tuple(each for part in self.parts for each in part.run_assumptions())

    def reading_notes(self) -> list[str]:
        return [note for part in self.parts for note in part.reading_notes()]

    def replay_notes(self, word: Word) -> list[str]:
        return [note for part in self.parts for note in part.replay_notes(word)]

    def in_exact_arithmetic(self) -> Language:
        return Combined(self.operator, [part.in_exact_arithmetic() for part in self.parts], real=True)

    def automaton_up_to(self, longest: float, budget: Budget) -> Moore:
        return self._construct(budget, longest) if self.counts and not self._machine else self.automaton(budget)

    def _construct(self, budget: Budget, longest: float = math.inf) -> Moore:
        machines, premises = zip(*(self._machine_of(part, longest, budget) for part in self.parts), strict=True)
        self._premises = merged(premises)
        return minimise(product(machines, self._combine, budget), budget)

    def _machine_of(self, part: Language, longest: float, budget: Budget) -> tuple[Moore, Premises]:
        try:
            return part.automaton_up_to(longest, budget), of_programs(part)
        except (OutOfTime, StartAgain):
            raise
        except Undecided:
            if self._real or not part.neural:  # extraction may rest on running the files
                raise
        from starfree.verify.extraction import extract_exactly

        found = extract_exactly(part, budget)
        return found.machine, found.premises

    def program(self, budget: Budget) -> Program:
        program = Automaton(self.name, self.automaton(budget)).program(budget)
        self._program = self._program or replace(program, fidelity=self.fidelity())
        return self._program

    def fidelity(self) -> Fidelity:
        return self._premises.as_fidelity()
