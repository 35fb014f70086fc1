"""The exhaustive check: every word, by increasing length, on the languages themselves."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from starfree.automata.alphabet import Word
from starfree.base import limits
from starfree.base.budget import UNLIMITED, Budget
from starfree.base.errors import Undecided
from starfree.logic.program import NO_LABEL
from starfree.verify.claim import Claim, Evidence
from starfree.verify.engines.search.queries import ENGINE, Oracle, machine_of, refute
from starfree.verify.engines.search.words import Words
from starfree.verify.premises import Premises, Proof, Witness, of_runs
from starfree.verify.split import Split, of_workers

SPAN_SECONDS = 0.15
SUSPECTS = 1000  # of one span. If none of them replays, the output is random
MOST_LETTERS = 1 << 20
FEW_WORDS, FEW_LETTERS = 50_000, 64
MOST_WORDS = 1e12  # of one length, however long the budget
COUNTS = 1 << 24  # entries in the table of counts
REMEDY = "Bound the claim with --max-length or --on, or raise --timeout."


class Span(NamedTuple):
    """Consecutive words of one length, by their numbers."""

    length: int
    start: int
    stop: int


class Findings(NamedTuple):
    """What running a span showed."""

    words: int  # that were run
    seconds: float
    suspects: list[Word]  # the first few that break the claim
    unlabelled: tuple[str, Word] | None  # the first on which a language gives no label, with its name
    premises: Premises


class _Spans:
    """Runs spans of words on a claim's languages."""

    def __init__(self, claim: Claim, words: Words) -> None:
        self.claim, self.words, self.oracle = claim, words, Oracle(claim.languages, UNLIMITED)

    def __call__(self, span: Span, budget: Budget) -> Findings:
        claim, oracle = self.claim, self.oracle
        oracle.budget, asked, seconds = budget, oracle.asked, oracle.seconds
        suspects, unlabelled = list[Word](), None
        for words, labels, _ in (piece for block in self.words.blocks(*span) for piece in oracle.pieces(block)):
            suspects += map(tuple, words[claim.violated(labels)][: SUSPECTS - len(suspects)].tolist())
            wanted = np.isin(labels[-1], (1, NO_LABEL)) if claim.on else True
            for language, column in zip(claim.languages, labels, strict=True):
                if not unlabelled and len(missing := words[wanted & (column == NO_LABEL)]):
                    unlabelled = language.name, tuple(missing[0].tolist())
        assert oracle.asked - asked == span.stop - span.start
        return Findings(oracle.asked - asked, oracle.seconds - seconds, suspects, unlabelled, of_runs(*claim.languages))


def _spans_of(claim: Callable[[], Claim], words: Words) -> _Spans:
    return _Spans(claim(), words)


def run(evidence: Evidence, budget: Budget) -> None:
    claim = evidence.claim
    if claim.alphabet.size > MOST_LETTERS:
        raise Undecided(f"{len(claim.alphabet.symbols)} atoms make too many letters to try each", "Try --engine sat.")
    with (enumeration := _Enumeration(evidence, budget)).split:
        enumeration.run()


class _Enumeration:
    """Runs all words of one length after another, from the first length that no engine has covered."""

    def __init__(self, evidence: Evidence, budget: Budget) -> None:
        self.evidence, self.budget, self.claim = evidence, budget, evidence.claim
        on, seconds = self.claim.on, max(1.0, budget.remaining / 10)
        machine = machine_of(on, budget, seconds, self.claim.longest) if on else None
        self.words = Words(self.claim.alphabet.size, machine)
        elsewhere = partial(_spans_of, recipe, self.words) if (recipe := self.claim.recipe()) else None
        self.split = Split(_Spans(self.claim, self.words), elsewhere, budget, evidence.notes)
        self.premises = of_workers(budget)  # and of the words that were run
        self.size = 64  # of the next span
        self.pace = 0.0  # seconds for a word on one core, at the last length with enough words to tell
        # Once there is an obstacle, nothing more is covered, but counterexamples still count.
        random = [node for language in self.claim.languages for node in language.random_nodes]
        self.obstacle = f"the {random[0]} makes the output random" if random else ""

    def run(self) -> None:
        evidence, length = self.evidence, -1
        while not evidence.settled:
            length = int(max(length, evidence.covered)) + 1
            ended = length > self.claim.longest or self.words.end_before(length)
            if self.obstacle and (ended or evidence.counterexample is not None):
                raise Undecided(self.obstacle, "Correct the model, or leave such words out with --on.")
            if ended:
                self._cover(math.inf)
            elif self._check(length):
                self._cover(length)

    def _check(self, length: int) -> bool:
        """Whether all words of this length were tried, and none is a counterexample."""
        self._refuse_if_hopeless(length)
        self.budget.report(f"trying the {self.words.count(length):,.0f} words of length {length}")
        count, done, seconds = int(self.words.count(length)), 0, 0.0
        for found in self.split.map(self._spans(length, count)):
            if self.evidence.settled or self.evidence.covered >= length or self._refuted(found):
                return False
            done, seconds, self.premises = done + found.words, seconds + found.seconds, self.premises & found.premises
            if 2 * found.words >= self.size or found.seconds > SPAN_SECONDS:
                fit = int(found.words * SPAN_SECONDS / max(found.seconds, 1e-6))
                self.size = max(1, self.size // 2, min(4 * found.words, fit))
            if seconds > 1:
                self.pace = seconds / done
                self._refuse_if_hopeless(length, done)
        if seconds > 0.2:
            self.pace = seconds / done
        assert done == count
        return True

    def _spans(self, length: int, count: int) -> Iterator[Span]:
        stop = 0
        while (start := stop) < count:
            yield Span(length, start, stop := min(count, start + self.size))

    def _refuted(self, found: Findings) -> bool:
        for word in found.suspects:
            self.budget.check()
            if refute(self.evidence, word):
                return True
            self._block("the labels differ from run to run on", word)
        if found.unlabelled:
            self._block(f"{found.unlabelled[0]} gives NaN or does not run on", found.unlabelled[1])
        return False

    def _block(self, cause: str, word: Word) -> None:
        if not self.obstacle:
            self.obstacle = f"{cause} {self.claim.alphabet.show(word)}"
            self.evidence.notes.append(self.obstacle)

    def _cover(self, length: float) -> None:
        if not self.obstacle:
            premises, witnesses = of_runs(*self.claim.languages) & self.premises, (Witness("runs", {}),)
            self.evidence.extend(Proof(length, ENGINE, premises, witnesses * self.claim.certify))

    def _refuse_if_hopeless(self, length: int, done: int = 0) -> None:
        """Raise `Undecided` if the words of this length cannot all be run in time.

        Once there is a counterexample, all lengths below it count, since the only gain is to show that it is shortest.
        Lengths with few words are tried all the same, for the counterexample may yet be shrunk.
        """
        few = length <= FEW_LETTERS and sum(map(self.words.count, range(length + 1))) <= FEW_WORDS
        last = length if few else max(length, len(self.evidence.counterexample or ()) - 1)
        if last > limits.SEARCH_LENGTH or last * len(self.words.delta) > COUNTS:
            raise Undecided(self.obstacle or f"words of {last:,} letters are too long to try them all", REMEDY)
        count = sum(map(self.words.count, range(length, last + 1)))
        if count > MOST_WORDS or (count - done) * self.pace > self.budget.remaining * self.split.workers:
            cause = f"there are too many words of length {last} to try them all in time"
            raise Undecided(self.obstacle or cause, REMEDY)
