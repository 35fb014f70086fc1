"""Deterministic machines that label words."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, TypeVar

import numpy as np

from starfree.base import limits
from starfree.base.arrays import Ints
from starfree.base.budget import Budget
from starfree.base.errors import LimitReached

ANY = -1  # in place of a label that is not known: it stands for each of them
State = TypeVar("State", bound=Hashable)


class Machine(NamedTuple):
    """A word leads from state 0, by `delta[state, letter]`, to a state that has its label, or `ANY`."""

    delta: Ints
    labels: Ints

    def label_all(self, words: Ints) -> Ints:
        states = np.zeros(len(words), np.int64)
        for letters in words.T:
            states = self.delta[states, letters]
        return self.labels[states]


def unknown(letters: int) -> Machine:
    """The machine that knows no word's label."""
    return Machine(np.zeros((1, letters), np.int64), np.array([ANY]))


def explore(
    start: State,
    successors: Callable[[State], Iterable[State]],
    label: Callable[[State], int],
    budget: Budget,
    longest: float = math.inf,
) -> Machine:
    """Number the states that words of 0 to `longest` letters reach. `successors` gives one for each letter.

    A longer word gets its label or `ANY`.
    """
    numbers, waiting, rows = {start: 0}, [(start, 0)], list[list[int]]()
    for state, length in waiting:
        if length >= max(longest, 1):
            break
        budget.check()
        rows.append([])
        for following in successors(state):
            if following not in numbers:
                numbers[following] = len(numbers)
                waiting.append((following, length + 1))
            rows[-1].append(numbers[following])
        check_size(len(numbers))
    labels = [label(state) for state in numbers] + [ANY] * (len(rows) < len(numbers))
    delta = np.full((len(labels), len(rows[0])), len(numbers))
    delta[: len(rows)] = rows
    return Machine(delta, np.array(labels))


def sample_words(letters: int, longest: float) -> list[Ints]:
    """A few random words of each of some lengths, with which a check guards against a fault in its own rules."""
    random = np.random.default_rng(0)
    return [random.integers(letters, size=(4, length)) for length in (2, 3, 5, 9, 24) if length <= longest]


def check_size(count: int, most: int = limits.STATES) -> None:
    if count > most:
        raise LimitReached(f"the check needs more than the limit of {most:,} states or rows", "Try --max-length.")
