"""The explicit construction for programs that guess, and so have several runs on a word."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from starfree.automata.alphabet import Word
from starfree.automata.moore import check_size
from starfree.base.arrays import Bools, Ints, distinct, distinct_rows, spread_out
from starfree.base.budget import Budget
from starfree.logic import program as p
from starfree.logic.explicit.program_to_moore import Annotation
from starfree.logic.explicit.transducer import Transducer

PAIRS = 1 << 16  # of a query and a key, whose options are asked for at once


@dataclass(frozen=True, eq=False, repr=False)
class Guess(p.Variable):
    """Any one of `options(queries, keys)[a]` where the query is `queries[a]`; `keys` are all that occur."""

    query: p.Variable
    key: p.Variable
    options: Callable[[Ints, Ints], list[Ints]]

    @property
    def inputs(self) -> tuple[p.Variable, ...]:
        return (self.query, self.key)

    def branch(self, query: Ints, key: Ints, budget: Budget) -> tuple[Ints, Ints]:
        """Each place in `query` once for each of its options, and those options."""
        (queries, query), keys, options = distinct(query), np.unique(key), []
        for at in range(0, len(queries), block := 1 + PAIRS // len(keys)):
            budget.check()
            options += self.options(queries[at : at + block], keys)
        counts = np.array([len(each) for each in options])
        copies = counts[query]
        check_size(0, 64 * int(copies.sum()))
        place, option = spread_out((np.cumsum(counts) - counts)[query], copies)
        return place, np.concatenate(options)[option]


class _Guessing(Annotation):
    """A guess turns each edge into several, so a word may have several paths."""

    def remember(self, variable: p.Variable, budget: Budget) -> None:
        if not isinstance(variable, Guess):
            super().remember(variable, budget)
            return
        old = self.machine
        edge, value = variable.branch(self.columns[variable.query][old.mark], self.columns[variable.key], budget)
        first, mark = distinct_rows(np.column_stack([old.mark[edge], value]))
        self._keep_marks(old.mark[edge[first]])
        self._store(variable, value[first])
        self.machine = replace(old, source=old.source[edge], target=old.target[edge]).marked(mark)


def words_that_may_end_in_one(program: p.Program, count: int, budget: Budget) -> list[Word]:
    """Some words, a shortest one first, at whose last position the output is 1 for some guesses."""
    work = _Guessing(program, [program.output]).finished(budget)
    machine = work.machine
    ending = (work.columns[program.output][machine.mark] == 1) & machine.final[machine.target]
    framed = (work.letters[machine.mark[path]].tolist() for path in _shortest_paths(machine, ending, count))
    return [tuple(letter for letter in word if letter < program.alphabet.size) for word in framed]


def _shortest_paths(machine: Transducer, ending: Bools, count: int) -> list[list[int]]:
    """Paths from an initial state whose last edge is an `ending` one, by breadth-first search."""
    came_by, seen = np.full(machine.states, -1), machine.initial.copy()
    frontier, last = np.flatnonzero(seen), list[int]()
    while len(frontier) and len(last) < count and ending.any():
        edges = machine.leaving(frontier)[1]
        last += edges[ending[edges]][:count].tolist()
        edges = edges[~seen[machine.target[edges]]]
        came_by[machine.target[edges]] = edges
        seen[frontier := np.unique(machine.target[edges])] = True
    paths = [[edge] for edge in last[:count]]
    for path in paths:
        while (edge := int(came_by[machine.source[path[-1]]])) >= 0:
            path.append(edge)
    return [path[::-1] for path in paths]
