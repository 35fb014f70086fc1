"""Moore machines as arrays. A DFA is the case of labels 0 and 1."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from starfree.automata.alphabet import Word
from starfree.base import limits
from starfree.base.arrays import Array, Bools, Ints, Numbering
from starfree.base.budget import UNLIMITED, Budget
from starfree.base.errors import LimitReached

Limit = tuple[int, str]  # a number of states, and the message for passing it, with a field for that number


@dataclass(frozen=True, eq=False)
class Moore:
    """A complete deterministic machine. State 0 is the start, and `delta[state, letter]` the next state."""

    symbols: tuple[str, ...]
    delta: Ints
    labels: Ints

    @property
    def states(self) -> int:
        return len(self.labels)

    def run(self, word: Word, state: int = 0) -> int:
        for letter in word:
            state = int(self.delta[state, letter])
        return state

    def label(self, word: Word) -> int:
        return int(self.labels[self.run(word)])

    def label_all(self, words: Ints) -> Ints:
        """Label each row of `words`."""
        state: Ints = np.zeros(len(words), np.int64)
        for column in words.T:
            state = self.delta[state, column]
        return self.labels[state]

    def with_empty_label(self, label: int) -> Moore:
        """Change the label of the empty word alone, by adding a start state. The result is not minimal."""
        return Moore(self.symbols, np.vstack([self.delta[:1], self.delta]) + 1, np.append(label, self.labels))

    def shortest_word(self, targets: Bools) -> Word | None:
        """Find a shortest word that leads to one of the `targets` states."""
        letters = len(self.symbols)
        came_by = np.full(self.states, -1)  # source * letters + letter
        came_by[0], frontier = 0, np.zeros(1, np.int64)
        while len(frontier) and not targets[frontier].any():
            reached, first = np.unique(self.delta[frontier], return_index=True)
            first = np.sort(first[came_by[reached] < 0])
            sources, frontier = frontier[first // letters], self.delta[frontier].ravel()[first].astype(np.int64)
            came_by[frontier] = sources * letters + first % letters
        if not len(frontier):
            return None
        state, word = int(frontier[targets[frontier]][0]), []
        while state:
            state, letter = divmod(int(came_by[state]), letters)
            word.append(letter)
        return tuple(reversed(word))


def check_size(states: int, size_in_bytes: int = 0) -> None:
    remedy = "Try --engine sat, or bound the claim with --max-length."
    if states > limits.STATES:
        raise LimitReached(f"an automaton grew past the limit of {limits.STATES:,} states", remedy)
    if size_in_bytes > limits.MEMORY_BYTES:
        raise LimitReached(f"an automaton grew past the memory limit of {limits.MEMORY_BYTES >> 20:,} MiB", remedy)


def explore(
    start: Array, step: Callable[[Array], Array], budget: Budget, limit: Limit | None = None, batch: int = 4096
) -> tuple[Array, Ints]:
    """Explore breadth first a machine whose states are rows. Return the states reached, and their transitions.

    `step` maps up to `batch` states, of shape (m, width), to their successors, of shape (m, letters, width).
    """
    numbering, frontier = Numbering(), start[None]
    numbering.add(frontier)
    states, delta = [frontier], []
    while len(frontier):
        found = []
        for at in range(0, len(frontier), batch):
            successors = step(frontier[at : at + batch]).astype(start.dtype, copy=False)
            count, letters, width = successors.shape
            flat = successors.reshape(count * letters, width)
            ids, fresh = numbering.add(flat)
            delta.append(ids.reshape(count, letters).astype(np.int32))
            found.append(flat[fresh])
            if limit and len(numbering) > limit[0]:
                raise LimitReached(limit[1].format(limit[0]))
            check_size(len(numbering), len(numbering) * (2 * start.nbytes + 8 * letters))
            budget.check()
        frontier = np.concatenate(found)
        states.append(frontier)
    return np.concatenate(states), np.concatenate(delta)


def product(machines: Sequence[Moore], combine: Callable[[list[Ints]], Array], budget: Budget = UNLIMITED) -> Moore:
    """Build the reachable product of machines over the same symbols, labelled by `combine` of their labels."""
    assert all(machine.symbols == machines[0].symbols for machine in machines)

    def step(states: Array) -> Array:
        return np.stack([machine.delta[states[:, k]] for k, machine in enumerate(machines)], -1)

    states, delta = explore(np.zeros(len(machines), np.int32), step, budget)
    labels = combine([machine.labels[states[:, k]] for k, machine in enumerate(machines)])
    return Moore(machines[0].symbols, delta, labels.astype(np.int64))


def reversal(machine: Moore, most: int, budget: Budget) -> Moore:
    """Build the minimal DFA of a minimal DFA's reversed language (Brzozowski), if it has at most `most` states."""
    limit = most, "the reversed language has more than {:,} states"
    sets, delta = explore(machine.labels == 1, lambda sets: sets[:, machine.delta.T], budget, limit)
    return Moore(machine.symbols, delta, sets[:, 0].astype(np.int64))


def no_words(symbols: tuple[str, ...]) -> Moore:
    return Moore(symbols, np.zeros((1, len(symbols)), np.int32), np.zeros(1, np.int64))
