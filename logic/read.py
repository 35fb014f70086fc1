"""Read LTL, first-order logic and B-RASP."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from starfree.automata.alphabet import Alphabet
from starfree.base.budget import Budget
from starfree.logic.formulas.language import FormulaLanguage
from starfree.logic.formulas.read_ltl import Dialect, LtlReader, vacuous_past
from starfree.logic.language import Language

Kind = Literal["ltl", "fo", "brasp"]


@dataclass(frozen=True)
class Parsed:
    """A text that has been read. It becomes a language once the alphabet is known."""

    symbols: tuple[str, ...]  # those that it mentions, in order
    _build: Callable[[Alphabet, Budget], Language]
    _notes: tuple[str, ...] = ()

    def language(self, alphabet: Alphabet, budget: Budget, files: tuple[Path, ...] = ()) -> Language:
        for symbol in self.symbols:
            alphabet.index(symbol)  # also those that folding removes
        language = self._build(alphabet, budget)
        language.files, language.notes = files, self._notes
        return language


def parse_logic(text: str, kind: Kind, source: str, dialect: Dialect = "starfree") -> Parsed:
    """`source` names the text in messages, and is the name of the language."""
    reader = LtlReader(text, source, dialect)
    formula = reader.read()
    return Parsed(
        tuple(reader.symbols),
        lambda a, _: FormulaLanguage(source, formula, formula.read_last, a),
        vacuous_past(formula),
    )
