"""The claim that a certificate makes, and the search that settles it once every language has a machine."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from starfree.base.arrays import Bools, Ints, Numbering
from starfree.base.budget import Budget
from starfree.verify.checker.errors import NoRule, Rejected
from starfree.verify.checker.machine import ANY, Machine, check_size

WORDING = {
    "equiv": "{a} and {b} give every word the same label",
    "implies": "{b} accepts every word that {a} accepts",
    "empty": "{a} accepts no word",
}


class Operand(ABC):
    """Something that labels words, whose letters are numbers of the claim's symbols. Label 1 accepts."""

    name: str
    judges_empty = True
    is_model = False  # if so, it has no machine but one that a certificate proves
    is_random = False  # whether it may draw random numbers

    @abstractmethod
    def labels(self, words: Ints, budget: Budget) -> Ints:
        """The label of each row, or `ANY` where there is none."""

    def machine(self, longest: float, budget: Budget) -> Machine:
        """A machine that labels the words of up to `longest` letters."""
        raise NoRule(f"a part must cover every model, and this one does not cover {self.name}")


@dataclass
class Statement:
    """`kind` holds of the operands on the words of `shortest` to `longest` letters.

    If it is `restricted`, the last language is no operand, and only the words that it accepts are claimed.
    """

    kind: str
    languages: Sequence[Operand]
    restricted: bool
    symbols: Sequence[str]
    shortest: int
    longest: float
    wording: str = ""  # if that of its kind would not do
    propositional: bool = False  # then a letter is a set of symbols, with bit k for symbol k
    assumptions: list[str] = field(default_factory=list)  # a check adds what it assumed of onnxruntime

    def __str__(self) -> str:
        operands = self.languages[: len(self.languages) - self.restricted]
        text = WORDING[self.kind].format(a=operands[0].name, b=operands[-1].name)
        text = self.wording or text + f", among the words of {self.languages[-1].name}" * self.restricted
        return text if self.longest == np.inf else f"{text}, up to {self.longest:,} letters"

    @property
    def letters(self) -> int:
        return 1 << len(self.symbols) if self.propositional else len(self.symbols)

    def machines(self, models: Mapping[int, Machine], longest: float, budget: Budget) -> list[Machine]:
        """A machine for each language: the one given for its place, or else its own."""
        return [models[k] if k in models else each.machine(longest, budget) for k, each in enumerate(self.languages)]

    def require_repeatable(self) -> None:
        """Reject a check that rests on running each word once, if another run may give another label."""
        if random := [each.name for each in self.languages if each.is_random]:
            raise Rejected(f"{random[0]} draws random numbers")

    def violated(self, labels: Sequence[Ints]) -> Bools:
        """Which words may be counterexamples, given their labels by each language. `ANY` stands for the worst."""
        accepts = [(each == 1) | (each == ANY) for each in labels]
        if self.kind == "equiv":
            bad = (labels[0] != labels[1]) | (labels[0] == ANY)
        else:
            bad = accepts[0] & (labels[1] != 1) if self.kind == "implies" else accepts[0]
        return np.asarray(bad & accepts[-1] if self.restricted else bad)

    def confirm(self, models: Mapping[int, Machine], longest: float, budget: Budget) -> None:
        """Show that no word of 1 to `longest` letters is a counterexample, given proved machines for the models."""
        machines = self.machines(models, longest, budget)
        for length, states in levels(machines, longest, budget):
            if self.violated([each.labels[at] for each, at in zip(machines, states.T, strict=True)]).any():
                raise Rejected(f"it does not rule out a counterexample of length {length}")


def levels(machines: Sequence[Machine], longest: float, budget: Budget) -> Iterator[tuple[int, Ints]]:
    """Yield each length from 1, with the rows of states that no shorter non-empty word reaches."""
    seen, states = Numbering(), np.zeros((1, len(machines)), np.int64)
    for length in itertools.count(1):
        if length > longest or not len(states):
            return
        check_size(len(seen))
        fresh = []
        for some in np.array_split(states, 1 + (len(states) * machines[0].delta.shape[1] >> 20)):
            budget.check()
            after = [each.delta[at].ravel() for each, at in zip(machines, some.T, strict=True)]
            reached = np.stack(after, 1, dtype=np.int64)
            fresh.append(reached[seen.add_repeated(reached)[1]])
        yield length, (states := np.concatenate(fresh))
