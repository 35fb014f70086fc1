"""Claims about two predictors, stated as claims about languages so that the usual engines decide them.

Tokens are matched by name, and one that a predictor lacks has probability 0 there.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from starfree.automata.moore import Moore, product
from starfree.base.arrays import Array, Floats, Ints, distinct_rows
from starfree.base.budget import Budget
from starfree.base.errors import Undecided
from starfree.logic.language import Automaton, Language
from starfree.logic.program import NO_LABEL, Fidelity, Map, Program, Table
from starfree.verify.next_token.predictor import Predictor
from starfree.verify.premises import Premises, of_programs, of_runs

# We take the softmax in float64. A difference counts only if it is past the tolerance by more than that can be off,
# and agreement only if it leaves room for a softmax in float32.
FLOAT64_ROUNDING, FLOAT32_ROUNDING = 2.0**-40, 2.0**-21
CELLS = 1 << 20  # probabilities compared at once


def all_tokens(predictors: Sequence[Predictor]) -> dict[str, int]:
    return {token: k for k, token in enumerate(dict.fromkeys(t for each in predictors for t in each.tokens))}


class TopToken(Language):
    """Labels a prefix with the number that `tokens` gives to its top token."""

    def __init__(self, predictor: Predictor, tokens: dict[str, int]) -> None:
        self._top = top = predictor.top
        self.name, self.alphabet, self.notes = top.name, top.alphabet, top.notes
        self.judges_empty, self.max_length, self.random_nodes = top.judges_empty, top.max_length, top.random_nodes
        self._numbers = np.array([*(tokens[token] for token in predictor.tokens), NO_LABEL])
        self._programs: dict[Program, Program] = {}  # a model's program is rebuilt when a guess fails

    def label_all(self, words: Array) -> Ints:
        return self.label_with_margins(words)[0]

    def label_with_margins(self, words: Array) -> tuple[Ints, Floats | None]:
        labels, margins = self._top.label_with_margins(words)
        return self._numbers[labels], margins

    def program(self, budget: Budget) -> Program:
        if (own := self._top.program(budget)) not in self._programs:
            output = Map((own.output,), Table(1, lambda rows: self._numbers[rows[:, 0]], total=True))
            self._programs[own] = replace(own, output=output, empty_label=int(self._numbers[own.empty_label]))
        return self._programs[own]

    def fidelity(self) -> Fidelity:
        return self._top.fidelity()

    def run_assumptions(self) -> tuple[str, ...]:
        return self._top.run_assumptions()


class ProbabilityGap(Language):
    """Accepts the prefixes after which some token's two probabilities are more than `tolerance` apart.

    A prefix on which rounding could decide gets no label, and no proof reaches its length.
    """

    def __init__(self, predictors: Sequence[Predictor], tolerance: float, on: Language | None) -> None:
        self.predictors, self.tolerance, self.on, self.tokens = predictors, tolerance, on, all_tokens(predictors)
        self._columns = [[self.tokens[token] for token in each.tokens] for each in predictors]
        tops = [each.top for each in predictors]
        self.name, self.alphabet = "the comparison", tops[0].alphabet
        self.notes = tuple(note for top in tops for note in top.notes)
        self.random_nodes = [node for top in tops for node in top.random_nodes]
        self.judges_empty = all(top.judges_empty for top in tops)
        self.max_length = min((top.max_length for top in tops if top.max_length is not None), default=None)
        self.largest: float | None = None  # a bound on the difference after any prefix, once the automata are built
        self._built: Automaton | None = None
        self._doubt = Fidelity()
        self._worth_searching = True

    def _aligned(self, side: int, rows: Floats) -> Floats:
        wide = np.zeros((len(rows), len(self.tokens)))
        wide[:, self._columns[side]] = rows
        return wide

    def predictions(self, words: Array) -> list[Floats]:
        """By each predictor, with a column for each of `tokens`."""
        return [self._aligned(side, each.predict(words)) for side, each in enumerate(self.predictors)]

    def _judge(self, gap: Floats, noise: Floats) -> Ints:
        """The label for each row of differences, which may be off by `noise`."""
        least, most = (gap - noise).max(1), (gap + noise).max(1)
        within = (most == 0) | (most + FLOAT32_ROUNDING <= self.tolerance)
        return np.where(within, 0, np.where(least - FLOAT64_ROUNDING > self.tolerance, 1, NO_LABEL))

    def label_all(self, words: Array) -> Ints:
        return self.label_with_margins(words)[0]

    def label_with_margins(self, words: Array) -> tuple[Ints, Floats]:
        if not self._worth_searching:
            raise Undecided(self._doubt.reason, "Change the tolerance a little.")
        gap = np.abs(np.subtract(*self.predictions(words)))
        return self._judge(gap, np.zeros_like(gap)), np.nan_to_num(np.abs(gap.max(1) - self.tolerance))

    def _build(self, budget: Budget) -> Automaton:
        sides = [each.weighted(budget) for each in self.predictors]
        largest = 0.0

        def judge(labels: list[Ints]) -> Ints:
            nonlocal largest
            asked = (labels[0] >= 0) & (labels[1] >= 0) & (labels[2] == 1 if self.on else True)
            pairs = np.column_stack(labels[:2])[asked]
            first, which = distinct_rows(pairs)
            verdicts, step = np.zeros(len(first), np.int64), max(1, CELLS // len(self.tokens))
            for at in range(0, len(first), step):
                budget.check()
                rows = pairs[first[at : at + step]].T
                a, b = (self._aligned(k, side.probabilities[rows[k]]) for k, side in enumerate(sides))
                noise = np.add(*(self._aligned(k, side.radius[rows[k]]) for k, side in enumerate(sides)))
                verdicts[at : at + step] = self._judge(np.abs(a - b), noise)
                largest = max(largest, float((np.abs(a - b) + noise).max()))
            found = np.zeros(len(asked), np.int64)
            found[asked] = verdicts[which]
            return found

        domain = [self.on.automaton(budget)] if self.on else []
        machine = product([*(side.machine for side in sides), *domain], judge, budget)
        if (word := machine.shortest_word(machine.labels == NO_LABEL)) is not None:
            reason = f"after {self.alphabet.show(word)} the difference is within rounding noise of the tolerance"
            self._doubt.shorten(len(word) - 1, reason)
            # Runs can tell more than the automata only through noise or past a horizon, or else by a replay.
            horizons = [each.top.fidelity().horizon for each in self.predictors]
            inexact = any(side.radius.any() for side in sides) or min(horizons) < np.inf
            self._worth_searching = bool(inexact or self.on or (machine.labels == 1).any())
        self.largest = largest
        return Automaton(self.name, replace(machine, labels=np.maximum(machine.labels, 0)))

    def automaton(self, budget: Budget) -> Moore:
        self._built = self._built or self._build(budget)
        return self._built.machine

    def program(self, budget: Budget) -> Program:
        self.automaton(budget)
        assert self._built
        return self._built.program(budget)

    def fidelity(self) -> Fidelity:
        whole = of_programs(*(each.top for each in self.predictors)) & Premises.of(self._doubt)
        margins = {name: size for name, size in (whole.margins or {}).items() if name != "output"}  # the top token's
        return replace(whole, margins=margins).as_fidelity()

    def run_assumptions(self) -> tuple[str, ...]:
        return of_runs(*(each.top for each in self.predictors)).assumptions
