"""Unambiguous letter-to-letter transducers, the intermediate results of the explicit construction.

An edge carries a mark, a number that stands for a letter and the outputs there. Each framed word has exactly one path
from an initial to a final state, and every edge lies on such a path, so the marks are exactly the tuples of values that
occur. (A `Guess` gives a word several paths.) A program that looks only left gives a Mealy machine. Looking right is
looking left in the reversal.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from starfree.automata.minimise import coarsest_partition
from starfree.automata.moore import Moore, check_size
from starfree.base.arrays import Bools, Ints, distinct, distinct_rows, spread_out
from starfree.base.budget import Budget
from starfree.logic.program import NO_LABEL


@dataclass(frozen=True, eq=False)
class Transducer:
    """A transducer as arrays of edges, sorted by source. The caller decides what each mark stands for."""

    source: Ints
    mark: Ints
    target: Ints
    initial: Bools
    final: Bools

    @property
    def states(self) -> int:
        return len(self.final)

    @cached_property
    def degrees(self) -> Ints:
        return np.bincount(self.source, minlength=self.states)

    @cached_property
    def offsets(self) -> Ints:
        """The number of each state's first edge."""
        return np.asarray(self.degrees.cumsum() - self.degrees)

    def leaving(self, states: Ints) -> tuple[Ints, Ints]:
        """List the edges out of `states`. Return for each the index of its source in `states`, and its own number."""
        return spread_out(self.offsets[states], self.degrees[states])

    def reversed(self) -> Transducer:
        order = np.argsort(self.target, kind="stable")
        return Transducer(self.target[order], self.mark[order], self.source[order], self.final, self.initial)

    def marked(self, mark: Ints) -> Transducer:
        return Transducer(self.source, mark.astype(np.int32), self.target, self.initial, self.final)


def merge_bisimilar(machine: Transducer, budget: Budget) -> Transducer:
    """Return the quotient by bisimulation. For a Mealy machine this is the minimal machine."""
    if not len(machine.source):
        return machine
    count, degree = machine.states, int(machine.degrees.max())
    check_size(count, 24 * count * degree)
    slot = np.arange(len(machine.source)) - machine.offsets[machine.source]
    by_mark = machine.source.astype(np.int64) * (int(machine.mark.max()) + 1) + machine.mark
    order = by_mark.argsort(kind="stable")
    marks = np.full((count, degree + 1), -1, np.int32)
    marks[machine.source, slot], marks[:, degree] = machine.mark[order], machine.final
    members, block = distinct_rows(marks)
    if len(members) == count:
        return machine
    delta = np.arange(count, dtype=np.int32)[:, None].repeat(degree, 1)  # an absent edge tells nothing
    delta[machine.source, slot] = machine.target[order]
    if np.diff(by_mark[order]).all():
        block = coarsest_partition(delta, block, budget)
    else:  # edges with one mark form a set, so their order must follow the blocks
        blocks = 0
        while blocks <= block.max():
            budget.check()
            blocks = int(block.max()) + 1
            delta[machine.source, slot] = machine.target[np.lexsort((block[machine.target], by_mark))]
            block = distinct_rows(np.column_stack([block, block[delta]]))[1]
    members = distinct_rows(block[:, None])[0]
    source, edges = machine.leaving(members)
    initial = np.zeros(len(members), bool)
    initial[block[machine.initial]] = True
    target = block[machine.target[edges]].astype(np.int32)
    return Transducer(source.astype(np.int32), machine.mark[edges], target, initial, machine.final[members])


def determinise(
    machine: Transducer,
    symbols: tuple[str, ...],
    frame: tuple[tuple[int, ...], tuple[int, ...]],
    exits: Ints,
    budget: Budget,
) -> Moore:
    """Run the subset construction on edges marked with letters. A word's label is `exits` at its path's last state."""
    prefix, suffix = frame
    letters = len(symbols)
    labels = np.where(machine.final, exits, NO_LABEL)
    for value in reversed(suffix):
        edges, earlier = machine.mark == value, np.full(machine.states, NO_LABEL)
        np.maximum.at(earlier, machine.source[edges], labels[machine.target[edges]])
        labels = earlier
    start = np.flatnonzero(machine.initial)
    for value in prefix:
        steps = machine.leaving(start)[1]
        start = distinct(machine.target[steps[machine.mark[steps] == value]])[0]

    subsets = [start.astype(np.int32).tobytes()]
    numbers, delta, found, held = {subsets[0]: 0}, [], list[int](), 0
    while batch := subsets[len(found) : len(found) + 512]:
        members = np.frombuffer(b"".join(batch), np.int32)
        owner = np.repeat(np.arange(len(batch)), [len(subset) // 4 for subset in batch])
        best = np.full(len(batch), NO_LABEL)
        np.maximum.at(best, owner, labels[members])
        found += best.tolist()
        member, steps = machine.leaving(members)
        moves = (owner[member] * letters + machine.mark[steps]) * machine.states + machine.target[steps]
        slots, targets = np.divmod(distinct(moves[machine.mark[steps] < letters])[0], machine.states)
        packed = targets.astype(np.int32).tobytes()
        cuts = (4 * np.searchsorted(slots, np.arange(len(batch) * letters + 1))).tolist()
        for begin, end in zip(cuts, cuts[1:], strict=False):
            delta.append(numbers.setdefault(subset := packed[begin:end], len(subsets)))
            if delta[-1] == len(subsets):
                subsets.append(subset)
                held += len(subset) + 8 * letters
        check_size(len(subsets), held)
        budget.check()
    return Moore(symbols, np.array(delta, np.int32).reshape(len(found), letters), np.array(found))
