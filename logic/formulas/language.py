"""The language of a formula."""

from __future__ import annotations

from starfree.automata.alphabet import Alphabet
from starfree.automata.moore import Moore
from starfree.base.budget import Budget
from starfree.logic.formulas.ltl_to_moore import ltl_to_moore
from starfree.logic.formulas.ltl_to_program import Lowering
from starfree.logic.language import Programmed
from starfree.logic.ltl import Formula, subformulas, to_core
from starfree.logic.program import Program


class FormulaLanguage(Programmed):
    """The non-empty words at whose last, or first, position `formula` holds."""

    def __init__(self, name: str, formula: Formula, read_last: bool, alphabet: Alphabet) -> None:
        super().__init__(name, Program(alphabet, Lowering(alphabet)(formula), read_last))
        self.formula, self.read_last = formula, read_last
        self.periodic = any(part.op == "mod" for part in subformulas(formula))
        self._machine: Moore | None = None

    def same_as(self, other: FormulaLanguage) -> bool:
        """Whether the two are one formula, spelled differently at most."""
        return self.read_last == other.read_last and to_core(self.formula) is to_core(other.formula)

    def automaton(self, budget: Budget) -> Moore:
        if self._machine is None:
            if self.periodic:
                self._machine = super().automaton(budget)
            else:
                self._machine = ltl_to_moore(self.formula, self.read_last, self.alphabet, budget)
        return self._machine
