"""List the words of a language in order, by length."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from starfree.automata.moore import Moore
from starfree.base.arrays import Floats, Ints

BLOCK = 1 << 20  # letters enumerated at once


class Words:
    """The words that a machine accepts, or else all words over so many letters, by length."""

    def __init__(self, letters: int, machine: Moore | None = None) -> None:
        self.delta = machine.delta if machine else np.zeros((1, letters), int)
        # By length, then by the state to start from.
        self._counts: list[Floats] = [1.0 * (machine.labels == 1) if machine else np.ones(1)]

    def _from_each_state(self, length: int) -> Floats:
        while len(self._counts) <= length:
            self._counts.append(np.minimum(self._counts[-1][self.delta].sum(1), 1e100))
        return self._counts[length]

    def count(self, length: int) -> float:
        return float(self._from_each_state(length)[0])

    def end_before(self, length: int) -> bool:
        """Whether there is no word of this length or more."""
        return not self._from_each_state(length).any()

    def blocks(self, length: int, start: int = 0, stop: float = math.inf) -> Iterator[Ints]:
        """The words of this length in lexicographic order, from number `start` to before number `stop`."""
        step = max(1, BLOCK // max(1, self.delta.shape[1] * length))
        # Prefixes, their states, and the number of the first word that has one of them.
        stack: list[tuple[Ints, Ints, float]] = [(np.zeros((1, 0), np.int64), np.zeros(1, np.int64), 0)]
        while stack:
            prefixes, states, first = stack.pop()
            left = length - prefixes.shape[1]
            edges = first + np.append(0, np.cumsum(self._from_each_state(left)[states]))
            low, high = np.searchsorted(edges[1:], start, "right"), np.searchsorted(edges[:-1], stop)
            if low >= high:
                continue
            if not left:
                yield prefixes[low:high]
                continue
            if (end := min(high, low + step)) < high:
                stack.append((prefixes[end:high], states[end:high], edges[end]))
            targets = self.delta[states[low:end]]
            row, letter = np.nonzero(self._from_each_state(left - 1)[targets])
            longer = np.vstack([prefixes[low:end].T.take(row, 1), letter]).T  # by position, which is how they are read
            stack.append((longer, targets[row, letter], edges[low]))
