"""Listing and counting the words that a machine accepts (those whose label is not 0)."""

from __future__ import annotations

import bisect
from fractions import Fraction

import numpy as np

from starfree.automata.alphabet import Word
from starfree.automata.graphs import distances_to
from starfree.automata.moore import Moore
from starfree.base.arrays import Array
from starfree.base.budget import Budget


def first_words(machine: Moore, count: int, budget: Budget) -> list[Word]:
    """List the first `count` accepted words, or all if there are fewer, in shortlex order.

    A best-first search on prefixes. Each is ranked by its shortest accepted extension, so none is a dead end,
    and only as many are kept as there are words still wanted.
    """
    remaining = distances_to(machine.delta, machine.labels != 0, budget)
    found: list[Word] = []
    prefixes = [(remaining[0], "", 0)] if remaining[0] >= 0 else []  # letters as characters: compact, and ordered
    while prefixes and len(found) < count:
        budget.check()
        _, prefix, state = prefixes.pop(0)
        if remaining[state] == 0:
            found.append(tuple(map(ord, prefix)))
        for letter, target in enumerate(machine.delta[state].tolist()):
            if remaining[target] >= 0:
                bisect.insort(prefixes, (len(prefix) + 1 + remaining[target], prefix + chr(letter), target))
                del prefixes[count - len(found) :]
    return found


def shares_by_length(machine: Moore, longest: int, budget: Budget) -> list[Fraction]:
    """Return the exact share of accepted words at each length from 0 to `longest`."""
    accepted: Array = (machine.labels != 0).astype(np.int64)  # from each state, among the words of one length
    shares, total = [Fraction(int(accepted[0]))], 1
    for _ in range(longest):
        total *= max(1, len(machine.symbols))
        if total >= 1 << 63:
            accepted = accepted.astype(object, copy=False)
        shorter, accepted = accepted, np.zeros_like(accepted)
        for targets in machine.delta.T:
            budget.check()
            accepted += shorter[targets]
        shares.append(Fraction(int(accepted[0]), total))
    return shares


def count_words(machine: Moore, longest: int, budget: Budget) -> list[int]:
    """Return the number of accepted words at each length from 0 to `longest`."""
    shares = shares_by_length(machine, longest, budget)
    return [int(share * len(machine.symbols) ** length) for length, share in enumerate(shares)]
