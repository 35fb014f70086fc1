"""One program for all models whose weights lie in a box, with the choices that might flip going either way.

Each class is a box of activations, and each score an interval. A key can win exactly if it wins with its own
score at the top of its interval and the others at the bottom. So a query guesses one value to favour in this way,
and an ordinary head does the rest. Every run of every model in the box follows one sequence of guesses.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from starfree.automata.alphabet import Alphabet, Word
from starfree.automata.moore import check_size
from starfree.base.arrays import Bools, Floats, Ints, distinct_rows
from starfree.base.budget import Budget
from starfree.base.errors import Undecided
from starfree.extract.lift.network import Attended, Network, Term
from starfree.extract.runner import Runner, read_labels
from starfree.extract.tables.evaluate import Cells
from starfree.extract.tables.heads import Head
from starfree.extract.tables.layer import Layer
from starfree.extract.tables.scoring import Region, Scoring
from starfree.extract.tables.tabulate import Source, Tabulation
from starfree.extract.tables.unused import is_ignored_at
from starfree.logic import program as p
from starfree.logic.explicit.program_to_moore import POINTWISE, _Annotation
from starfree.logic.explicit.transducer import Transducer, all_words
from starfree.verify.compression.zonotopes import Zonotopes

ROWS = 128  # evaluated at once: each has a form for every entry
PAIRS = 1 << 16  # of a query and a key, likewise
NOBODY = -1  # is favoured
IN_DOUBT = 0  # in place of a label; the labels follow from 1 on


@dataclass(frozen=True, eq=False, repr=False)
class Guess(p.Variable):
    """Any one of `options(queries, keys)[a]` where the query is `queries[a]`; `keys` are all that occur."""

    query: p.Variable
    key: p.Variable
    options: Callable[[Ints, Ints], list[Ints]]

    @property
    def inputs(self) -> tuple[p.Variable, ...]:
        return (self.query, self.key)


class _EitherHead(Head):
    """Its queries are numbers of `asked`, which holds pairs of a class and the value that it favours."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if self.recency:
            raise Undecided(f"{self.name} breaks ties by a bias, for which changed weights have no bound here")
        self.asked: list[tuple[int, int]] = []
        self._blur = self.scoring.contest.resolution

    def _intervals(self, queries: Ints, keys: Ints, region: Region) -> tuple[Floats, Floats]:
        cells = self.scoring.of_head(self.number, queries, keys, region.at)[0]
        radius = cells.spread + 2 * self._blur * (cells.spread > 0)
        return cells.centre - radius, cells.centre + radius

    def options(self, queries: Ints, keys: Ints) -> list[Ints]:
        """Favouring a value changes nothing unless one of its intervals reaches up to that of another value."""
        found: list[Ints] = []
        values = np.tile(self.values_of(keys), len(self.visible))
        ends = [self._intervals(queries, keys, region) for region in self.visible]
        for query, low, high in zip(queries.tolist(), *map(np.hstack, zip(*ends, strict=True)), strict=True):
            order = np.argsort(low)
            rising, changes = low[order], np.append(0, np.cumsum(np.diff(values[order]) != 0))
            first, last = np.searchsorted(rising, low, "left"), np.searchsorted(rising, high, "right") - 1
            favoured = [NOBODY, *np.unique(values[(high > low) & (changes[first] != changes[last])]).tolist()]
            found.append(len(self.asked) + np.arange(len(favoured)))
            self.asked += [(query, value) for value in favoured]
        return found

    def _scores(self, region: Region, queries: Ints, keys: Ints) -> Floats:
        classes, favoured = np.array([self.asked[k] for k in queries]).T
        classes, row = np.unique(classes, return_inverse=True)
        super()._scores(region, classes, keys)  # for its checks of the mask
        low, high = self._intervals(classes, keys, region)
        return np.where(favoured[:, None] == self.values_of(keys), high[row], low[row])

    def _check_order(self, visible: list[Cells], keys: Ints) -> None:
        """Only exact scores are left to worry about: a softmax may make near ones equal."""
        if self._blur:
            exact = np.hstack([np.where(cells.spread > 0, np.nan, cells.centre) for cells in visible])
            with np.errstate(invalid="ignore"):
                gaps = np.diff(np.sort(exact.astype(np.float64), 1), axis=1)
            if ((gaps > 0) & (gaps <= self._blur)).any():
                raise Undecided(f"two scores of {self.name} are so close that its choice is not certain")


class Either(Tabulation):
    """`label` is 1 more than the label that the whole box of scores gives, or else `IN_DOUBT`."""

    label: p.Variable

    def __init__(self, network: Network, runner: Runner, alphabet: Alphabet, budget: Budget) -> None:
        self.budget = budget
        super().__init__(network, runner, alphabet)

    def _build(self) -> None:
        super()._build()
        if self.runner.description.min_probability is None:
            args = self.layers[-1].variable.args
            self.label = p.Map(args, p.Table(len(args), self._in_bounds(self._labels, *self._top)))
        else:  # which raises `Undecided` where it is in doubt
            self.label = p.Map((self.readout.label,), p.Table(1, lambda rows: rows[:, 0] + 1))

    def _in_bounds(
        self, read: Callable[[Zonotopes], Ints], below: list[Layer], sources: list[Source]
    ) -> Callable[[Ints], Ints]:
        def evaluate(rows: Ints) -> Ints:
            self.budget.check()
            given: dict[Term, Cells] = {}
            for layer in below:
                given.update(zip(layer.terms, layer.classes[rows[:, 0]], strict=True))
            ends = len(below) + np.cumsum([len(source.variables) for source in sources])
            for source, end in zip(sources, ends, strict=True):
                given[source.term] = source.cells(rows[:, end - len(source.variables) : end])
            return read(Zonotopes(given, len(rows)))

        return lambda rows: np.concatenate([evaluate(rows[at : at + ROWS]) for at in range(0, len(rows), ROWS)])

    def _layer(self, depth: int, sources: list[Source], heads: dict[str, p.Variable]) -> Layer:
        layer, self._top = super()._layer(depth, sources, heads), (self.layers[-1:], sources)

        def classify(bounds: Zonotopes) -> Ints:
            found = [bounds.cells(term) for term in layer.terms]
            if not all(np.isfinite(cells.spread).all() for cells in found):
                raise Undecided(f"the bounds on {layer.classes.name} are infinite", "Try a smaller --epsilon.")
            return layer.classes.add(found, bounds.rows)

        table = p.Table(len(layer.variable.args), self._in_bounds(classify, *self._top))
        return replace(layer, variable=replace(layer.variable, table=table))

    def _labels(self, bounds: Zonotopes) -> Ints:
        output, about = self.network.output, self.runner.description
        scores = bounds.cells(output).centre.reshape(bounds.rows, -1)
        labels, unit = read_labels(scores, about)[0] + 1, np.eye(scores.shape[1])
        for row, best in enumerate(scores.argmax(1)):
            if about.threshold is not None:  # which is compared in the type of the scores, so it may be rounded
                sign, rounding = 2 * labels[row] - 3, abs(about.threshold) * np.finfo(output.dtype).eps
                needs = [(sign * unit[0], -sign * about.threshold - float(rounding))]
            else:
                rivals = range(len(unit)) if about.accept in (None, best) else [about.accept]
                needs = [(unit[best] - unit[k], 0.0) for k in rivals if k != best]
            if not all(bounds.stays_positive(output, row, *need, self.budget) for need in needs):
                labels[row] = IN_DOUBT
        return labels

    def _head(
        self, term: Attended, scoring: Scoring, number: int, rightmost: bool, value: p.Map, name: str
    ) -> p.Variable:
        if self.network.counts:  # counts are read off a machine without guesses
            return super()._head(term, scoring, number, rightmost, value, name)
        query, key = self._sides(scoring, self.layers[-1])

        def values_of(keys: Ints) -> Ints:
            """A key tells the whole class of its position, since the network is noisy."""
            return value.table(key.table.rows[np.unique(key.table.values, return_index=True)[1][keys]])

        def overcome() -> None:
            raise Undecided(f"the mask of {name} may be overcome")

        head = _EitherHead(
            scoring, number, rightmost, guess=True, retract=overcome, shorten=self._shorten, values_of=values_of
        )
        ignored = head.blind_end is not None and is_ignored_at(self.network, term, head.blind_end)
        return head.variable(Guess(query, key, head.options), key, value, ignored, name)


class _Guessing(_Annotation):
    """A guess turns each edge into several, so a word may have several paths."""

    def remember(self, variable: p.Variable, budget: Budget) -> None:
        if not isinstance(variable, Guess):
            super().remember(variable, budget)
            return
        old = self.machine
        queries, query = np.unique(self.columns[variable.query], return_inverse=True)
        keys, options = np.unique(self.columns[variable.key]), []
        for at in range(0, len(queries), block := 1 + PAIRS // len(keys)):
            budget.check()
            options += variable.options(queries[at : at + block], keys)
        counts = np.array([len(each) for each in options])
        copies = counts[query[old.mark]]
        check_size(old.states, 64 * int(copies.sum()))
        edge = np.repeat(np.arange(len(copies)), copies)
        nth = np.arange(len(edge)) - (np.cumsum(copies) - copies)[edge]
        value = np.concatenate(options)[(np.cumsum(counts) - counts)[query[old.mark[edge]]] + nth]
        first, mark = distinct_rows(np.column_stack([old.mark[edge], value]))
        self._keep_marks(old.mark[edge[first]])
        self._store(variable, value[first])
        self.machine = replace(old, source=old.source[edge], target=old.target[edge]).marked(mark)


def words_that_may_end_in_one(program: p.Program, count: int, budget: Budget) -> list[Word]:
    """Some words, a shortest one first, at whose last position the output is 1 for some guesses."""
    machine = all_words(program.alphabet.size, program.prefix, program.suffix, None)
    letters, mark = np.unique(machine.mark, return_inverse=True)
    work = _Guessing(machine.marked(mark), letters, False, [program.output])
    work.settle(budget)
    for variable in (each for each in work.variables if not isinstance(each, POINTWISE)):
        work.remember(variable, budget)
        work.settle(budget)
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
