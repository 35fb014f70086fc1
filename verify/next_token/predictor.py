"""Predictors: whatever gives a distribution over the next token after each prefix."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from starfree.automata.alphabet import Word
from starfree.automata.weighted import Weighted
from starfree.base.arrays import Array, Floats
from starfree.base.budget import Budget
from starfree.logic.language import Automaton, Language


class Predictor(ABC):
    top: Language  # labels each prefix with the number of its top token
    tokens: tuple[str, ...]
    notes: tuple[str, ...] = ()

    @abstractmethod
    def predict(self, words: Array) -> Floats:
        """By the source itself, the probabilities after each row of `words`. NaN where it gives none."""

    @abstractmethod
    def weighted(self, budget: Budget) -> Weighted:
        """The minimal automaton. It is right as far as `top.fidelity()` then says."""

    def lookahead(self, budget: Budget) -> Word | None:
        """A word in which the output at some position depends on what follows. None is a proof that there is none."""
        return None

    def sampled_lookahead(self) -> Word | None:
        """The same, from a few runs. None proves nothing."""
        return None


class WeightedPredictor(Predictor):
    def __init__(self, name: str, weighted: Weighted, notes: tuple[str, ...] = ()) -> None:
        self._weighted, self.tokens, self.notes = weighted, weighted.tokens, notes
        self.top = Automaton(name, weighted.by_top_token(), judges_empty=weighted.judges_empty)
        self._rows = np.vstack([weighted.probabilities, np.full(len(self.tokens), np.nan)])

    def predict(self, words: Array) -> Floats:
        return self._rows[self._weighted.machine.label_all(words)]

    def weighted(self, budget: Budget) -> Weighted:
        return self._weighted
