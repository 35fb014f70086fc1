"""The Moore machine of a Scan or a Loop whose state takes finitely many bit patterns."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from starfree.automata.moore import Moore, check_size, explore
from starfree.base import limits
from starfree.base.arrays import Array, Ints
from starfree.base.budget import Budget
from starfree.base.errors import LimitReached, Undecided
from starfree.extract.recurrence.recurrence import UnreadableError
from starfree.extract.recurrence.step import ExactStep
from starfree.extract.run.runner import Runner
from starfree.logic.program import Fidelity

BATCH = 64  # runs of the step between two looks at the clock, for a small alphabet
COMPARED_LENGTHS = (1, 2, 3, 4, 5, 7, 12, 24, 41)
ROUND_IT = "`starfree discretise` writes a copy with finitely many states."


class FiniteRecurrence:
    """Runs the step from the start on each letter, until no new pattern turns up."""

    why = "its loop carries finitely many states"

    def __init__(self, runner: Runner) -> None:
        self._runner, self.fidelity = runner, Fidelity()
        self._successors: dict[bytes, Array] = {}  # by batch, so that engines share the work and can resume it
        self._bytes = 0

    @cached_property
    def _step(self) -> ExactStep:
        return ExactStep(self._runner)

    def machine(self, budget: Budget) -> Moore:
        """Return the machine, which is not minimal. Raises `Undecided`."""
        runner, about = self._runner, self._runner.description
        limit = limits.CARRIED_STATES, "the state of its loop takes more than {:,} values"
        try:
            start = self._labelled(self._step.start[None], about.prefix)[0]
            rows, delta = explore(start, self._next, budget, limit, max(1, BATCH // len(about.tokens)))
        except UnreadableError as obstacle:
            cause = f"{runner.source} has no finite-state reading: {obstacle}"
            raise Undecided(cause, "Bound the claim with --max-length.") from None
        except LimitReached as obstacle:
            raise LimitReached(f"{runner.source}: {obstacle.cause}", ROUND_IT) from None
        labels = rows[:, -8:].copy().view(np.int64)[:, 0]
        self._compare(np.random.default_rng(0))
        return Moore(tuple(about.tokens), delta, labels)

    def _after(self, states: Array, tokens: Iterable[int]) -> tuple[Array, Array | None]:
        scores = None
        for token in tokens:
            states, scores = self._step(states, token)
        return states, scores

    def _labelled(self, states: Array, tokens: Iterable[int]) -> Array:
        """Return the states after these tokens, each followed by the label of a word that ends there."""
        states, scores = self._after(states, tokens)
        if suffix := self._runner.description.suffix:
            scores = self._after(states, suffix)[1]
        labels: Ints = np.zeros(len(states), np.int64)
        if scores is not None:
            labels, margins = self._runner.readout.labels(scores)
            self.fidelity.note_margin("output", float(margins.min()))
        return np.hstack([states, labels.astype(np.int64)[:, None].view(np.uint8)])

    def _next(self, rows: Array) -> Array:
        if (key := rows.tobytes()) not in self._successors:
            self._successors[key] = np.stack([self._labelled(rows[:, :-8], [k]) for k in self._runner.token_ids], 1)
            self._bytes += len(key) + self._successors[key].nbytes
            check_size(0, 2 * self._bytes)
        return self._successors[key]

    def _compare(self, random: np.random.Generator) -> None:
        """Guard against a wrong rule: on sample words, the steps must give the file's scores bit for bit."""
        runner = self._runner
        for length in COMPARED_LENGTHS:
            word = random.integers(len(runner.token_ids), size=(1, min(length, runner.max_length or length)))
            stepped, whole = (
                self._after(self._step.start[None], runner.framed(word)[0])[1],
                runner.scores(tuple(word[0])),
            )
            if stepped is None or whole is None or not np.array_equal(stepped[0], whole):
                cause = f"{runner.source} differs from its own steps on a word of {word.size} letters"
                raise Undecided(cause, "Please report this model.")
