"""The words that break a claim on taggers, as a language. It has a program if the taggers have."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np

from starfree.automata.alphabet import Word
from starfree.base.arrays import Array, Bools, Floats, Ints
from starfree.base.budget import Budget
from starfree.base.errors import Undecided
from starfree.logic import program as p
from starfree.logic.explicit.program_to_moore import program_to_moore
from starfree.logic.language import Automaton, Language
from starfree.verify.claim import Claim, is_model, length_limit
from starfree.verify.conclude import among
from starfree.verify.premises import finite_or_none, of_programs

if TYPE_CHECKING:
    from starfree.extract.model import Model


def tag_name(tagger: Language, label: int) -> str:
    """Name a label. A predicted token is spelled as it is in the model's input, so that a language can mention it."""
    name = tagger.label_name(label)
    if name and is_model(tagger) and (about := tagger.description).reader and not about.label_names:
        return about.reader.symbol(label)
    return name or str(label)


def tag_names(tagger: Model) -> list[str]:
    """Name every label that the tagger can give, in order."""
    return [tag_name(tagger, k) for k in range(tagger.runner.readout.label_count(tagger.runner.classes))]


class Faults(Language):
    """Accepts the words whose tags break a claim. The empty word has no tags, so it is not judged."""

    neural, judges_empty = True, False
    wording: tuple[str, str]  # of the claim, and of its negation

    def __init__(self, taggers: Sequence[Model], others: Sequence[Language] = ()) -> None:
        self.taggers, self.others = tuple(taggers), tuple(others)
        self.name, self.alphabet = taggers[0].name, taggers[0].alphabet
        self.files = tuple(file for each in (*taggers, *others) for file in each.files)
        self.random_nodes = [node for each in taggers for node in each.random_nodes]
        self._built: tuple[list[p.Program], p.Program] | None = None  # the taggers' programs, and the one made of them

    @abstractmethod
    def faulty(self, tags: Sequence[Ints]) -> Bools:
        """Mark the positions at fault, given each tagger's tags by word and position. A sound word has none."""

    @abstractmethod
    def _verdict(self, tags: Sequence[p.Variable]) -> p.Variable:
        """Return a flag that is 1 at the last position of a faulty word, given the outputs of `TagTabulation`."""

    def claim(self, like: Claim) -> Claim:
        """Return the claim that there is no fault, about the same words and in the same arithmetic as `like`."""
        claim, negation = (text + among(like) for text in self.wording)
        return replace(like, kind="empty", operands=(self,), wording=(claim, negation))

    @property
    def max_length(self) -> int | None:  # type: ignore[override]
        return finite_or_none(length_limit(self.taggers, None))

    def label(self, word: Word) -> int:
        if not word:
            return 0
        tags = [each.runner.tags(word) for each in self.taggers]
        return int(self._labels([row[None] for row in tags])[0])

    def label_all(self, words: Array) -> Ints:
        return self.label_with_margins(words)[0]

    def label_with_margins(self, words: Array) -> tuple[Ints, Floats]:
        if not words.shape[1]:
            return np.zeros(len(words), np.int64), np.full(len(words), np.inf)
        tags, margins = zip(*(each.batches.label_with_margins(words) for each in self.taggers), strict=True)
        return self._labels(tags), np.min(margins, (0, 2))

    def _labels(self, tags: Sequence[Ints]) -> Ints:
        untagged = (np.stack(tags) == p.NO_LABEL).any((0, 2))
        return np.where(untagged, p.NO_LABEL, self.faulty([np.maximum(each, 0) for each in tags]).any(1))

    def run_assumptions(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(text for each in self.taggers for text in each.run_assumptions()))

    def reading_notes(self) -> list[str]:
        return [note for each in (*self.taggers, *self.others) for note in each.reading_notes()]

    def in_exact_arithmetic(self) -> Self:
        exact = copy.copy(self)
        exact.taggers = tuple(each.in_exact_arithmetic() for each in self.taggers)
        exact._built = exact._machine = None
        return exact

    def program(self, budget: Budget) -> p.Program:
        parts = [each.compared(budget).program for each in self.taggers]
        if not self._built or self._built[0] != parts:  # a tagger's program is rebuilt if a guess at a mask fails
            if len({(each.prefix, each.suffix, each.padding) for each in parts}) > 1:
                raise Undecided("the two models frame or pad a word in different ways", "Try --max-length.")
            output, has_empty = self._verdict([each.output for each in parts]), all(each.has_empty for each in parts)
            program = replace(parts[0], output=output, has_empty=has_empty, fidelity=p.Fidelity())
            if program.padding:  # which only the explicit construction reads
                program = Automaton(self.name, program_to_moore(program, budget)).program(budget)
            self._built = parts, program
        return self._built[1]

    def fidelity(self) -> p.Fidelity:
        return of_programs(*self.taggers).as_fidelity()


class Differences(Faults):
    """The words to which two taggers give different tags at some position."""

    def __init__(self, first: Model, second: Model) -> None:
        super().__init__([first, second])
        both = f"{first.name} and {second.name}"
        self.wording = f"{both} give every position of every word the same label", f"{both} differ"

    def faulty(self, tags: Sequence[Ints]) -> Bools:
        return np.asarray(tags[0] != tags[1])

    def _verdict(self, tags: Sequence[p.Variable]) -> p.Variable:
        table = p.Table(2, lambda rows: (rows[:, 0] != rows[:, 1]).astype(np.int64), total=True)
        return p.Since(p.Constant(1), p.Map(tuple(tags), table), name="a difference")


class Violations(Faults):
    """The words whose tags spell no word of `spec`, a language over the names of the tags.

    The position at fault is the first after which no tags could mend the sequence, or else the last.
    """

    def __init__(self, tagger: Model, spec: Language, budget: Budget) -> None:
        super().__init__([tagger], [spec])
        self.wording = (
            f"every sequence of labels that {tagger.name} gives is a word of {spec.name}",
            f"{tagger.name} gives a sequence of labels that is no word of {spec.name}",
        )
        machine = spec.automaton(budget)  # minimal, so a state that never accepts is its only rejecting sink
        self._delta = machine.delta[:, [spec.alphabet.index(name) for name in tag_names(tagger)]]
        self._rejects = machine.labels != 1
        self._hopeless = self._rejects & (self._delta == np.arange(machine.states)[:, None]).all(1)

    def faulty(self, tags: Sequence[Ints]) -> Bools:
        states, found = np.zeros(len(tags[0]), np.int64), np.zeros(tags[0].shape, bool)
        for k, column in enumerate(tags[0].T):
            before, states = self._hopeless[states] & (k > 0), self._delta[states, column]
            found[:, k] = (self._rejects if k == len(found.T) - 1 else self._hopeless)[states] & ~before
        return found

    def _verdict(self, tags: Sequence[p.Variable]) -> p.Variable:
        stay, rejects = np.arange(len(self._delta))[:, None], self._rejects.astype(np.int64)
        state = p.Run(tags[0], np.hstack([stay, self._delta]), name="the sequence of tags")
        return p.Map((state,), p.Table(1, lambda rows: rejects[rows[:, 0]], total=True))
