"""The part `configurations`, for a causal transformer whose heads average whole numbers. It has no data.

What such a head needs of the word so far fits in a few registers: sums, the latest values, or the best key. Layer by
layer, the checker lists the registers that prefixes reach, and bounds the network on each. A head may read only
values whose bounds are exact, as they are once ReLUs have turned a comparison into 0 or 1.
"""

from __future__ import annotations

import numpy as np

from starfree.base import limits
from starfree.base.arrays import Array, Ints, distinct_rows
from starfree.base.budget import Budget
from starfree.verify.checker.errors import NoRule, Rejected, require
from starfree.verify.checker.format import Part
from starfree.verify.checker.kernels import Box, as_bytes, moved, outwards
from starfree.verify.checker.machine import ANY, Machine, check_size, sample_words
from starfree.verify.checker.soft.layer import FAR, rounding
from starfree.verify.checker.statement import Operand, Statement
from starfree.verify.checker.transformers.lift import lift
from starfree.verify.checker.transformers.terms import (
    TOKEN,
    Rows,
    Term,
    below,
    column,
    needed_above,
    pair_scores,
    pick,
    placed,
)

ASSUMPTION = "a softmax weighs n equal top scores 1/n within 3 ulp, a lone one exactly 1, and those far below 0"
MOST_EDGES, BATCH = 300_000, 4096


def check(claim: Statement, part: Part, budget: Budget) -> str:
    require(part.longest <= limits.SEARCH_LENGTH, "registers grow with the length, and nothing limits it")
    models = {k: each for k, each in enumerate(claim.languages) if each.is_model}
    machines = {k: _Prefixes(each, int(part.longest), budget).machine for k, each in models.items()}
    for k, machine in machines.items():  # as a guard on the rules
        for words in sample_words(claim.letters, part.longest):
            if not ((found := machine.label_all(words)) == models[k].labels(words, budget))[found != ANY].all():
                raise Rejected("a sample word has another label than the check computed")
    claim.confirm(machines, part.longest, budget)
    claim.assumptions.append(ASSUMPTION)
    return f"{sum(len(each.labels) for each in machines.values()):,} configurations of the heads listed and bounded"


def _exact(box: Box) -> Array:
    require((box.low == box.high).all(), "a head reads a number that rounding may change")
    return box.low


class _Head:
    """The head that fills a term, given the position and the live terms on each edge.

    `step` takes its `width` registers before some edges of one position, and gives those after them, and its results.
    """

    def __init__(self, term: Term, at: Ints, table: dict[Term, Box]) -> None:
        selection, self.values = term.selection, _exact(table[term.operands[0][0]]).astype(np.float64)
        assert selection
        require(selection.weights in ("one", "softmax") and not np.ptp(term.heads), "it is not one head")
        # Edges are of one kind if they have the same position, and the same values of all that the scores read.
        read = {x: table[x] for x in below([selection.scores], table.__contains__) if x in table}
        first, kind = distinct_rows(as_bytes([column(at), *(Box.of(_exact(box)) for box in read.values())]))
        check_size(len(first) ** 2, 2 * limits.TABLE_ROWS)
        kinds, places = Rows(pick(read, first) | placed(at[first]), len(first)), at[first]
        scores = _exact(pair_scores(selection, kinds, kinds))[term.heads[0]].astype(np.float64)
        scores, self.rightmost = np.broadcast_to(scores, (len(first), len(first))), selection.rightmost
        require(np.isfinite(scores.max(1)).all() and np.isfinite(own := scores.diagonal()[:, None]).all())

        # `last` has the scores of a query at the last position. Below the top by over `gap`, a key has no weight.
        gap, seen, last = FAR * (selection.weights == "softmax"), places <= places[:, None], scores[places.argmax()]
        back = int(places.max() - places[last.argmax()])
        there = places == np.maximum(places - back, 0)[:, None]
        looks_back = scores.min(1, where=there, initial=np.inf) > scores.max(1, where=~there, initial=-np.inf) + gap
        averages = gap and np.where(seen, scores == own, scores < own - gap).all()
        keeps_best = not gap and np.where(seen, scores == last, scores < own).all()
        if looks_back.all():
            self.step, self.width = self._earlier, back + 1
        elif averages:
            whole = (self.values == np.rint(self.values)).all() and np.abs(self.values).max() < 1 << 24
            require(whole, "a head averages other numbers than integers")
            self.step, self.width = self._average, self.values.shape[1]
        elif keeps_best:
            self.step, self.width = self._best, 2
        else:
            raise NoRule("a head does not average, look a fixed distance back, or keep its best key")
        self.rank, self.size = np.unique(last, return_inverse=True)[1][kind], np.abs(self.values).max(0)
        self.first, self.number = distinct_rows(self.values)

    def _average(self, at: int, edges: Ints, before: Ints) -> tuple[Ints, Box]:
        """The registers are the sums of the values."""
        sums, error = before + self.values[edges].astype(np.int64), rounding(at + 1) * self.size
        return sums, outwards(sums / (at + 1) - error, sums / (at + 1) + error)

    def _earlier(self, at: int, edges: Ints, before: Ints) -> tuple[Ints, Box]:
        """The registers number the latest values. The first position stands in for those before it."""
        latest = np.column_stack([self.number[edges], before[:, :-1]]) if at else 0 * before + self.number[edges, None]
        return latest, Box.of(self.values[self.first[latest[:, -1]]].astype(np.float32))

    def _best(self, at: int, edges: Ints, before: Ints) -> tuple[Ints, Box]:
        """The registers are the rank of the best key so far, and the number of its value."""
        wins = (self.rank[edges] + self.rightmost > before[:, 0]) | (at == 0)
        best = np.where(wins[:, None], np.column_stack([self.rank[edges], self.number[edges]]), before)
        return best, Box.of(self.values[self.first[best[:, 1]]].astype(np.float32))


class _Prefixes:
    """A graph with a level for each position.

    `levels[k][node, letter]` is the node of the next to which that edge leads. Edges are numbered level by level,
    in the order of those entries. A `table` has a row for each.
    """

    def __init__(self, operand: Operand, longest: int, budget: Budget) -> None:
        model, output, _ = network = lift(operand, longest, budget)
        require(network.end and model.prefix and not model.suffix, "it does not read a prefix, and answer at the end")
        tokens, self.budget = [*([x] for x in model.prefix), *[model.tokens] * longest], budget
        self.levels: list[Ints] = [np.zeros((1, len(each)), np.int64) for each in tokens]
        table = {TOKEN: column(np.concatenate(tokens))}
        for depth in range(output.depth):
            live, fetched = needed_above(output, depth)
            table = self._evaluated(table, live)
            table = self._attended(table, fetched)
        self.machine = self._machine(model.readout_between(*self._evaluated(table, [output])[output]), model.frame - 1)

    def _machine(self, labels: Ints, start: int) -> Machine:
        """A state is the latest edge, from the `start`, which ends the prefix. One more stands for all longer words."""
        firsts, letters = np.cumsum([0, *(each.size for each in self.levels)]), self.levels[-1].shape[1]
        leaving = [firsts[k + 1] + each.reshape(-1, 1) * letters for k, each in enumerate(self.levels)]
        delta = np.minimum(np.concatenate(leaving) + np.arange(letters), firsts[-1])
        return Machine(np.vstack([delta, delta[-1]])[start:] - start, np.append(labels, ANY)[start:])

    @property
    def _at(self) -> Ints:
        return np.arange(len(self.levels)).repeat([each.size for each in self.levels])

    def _evaluated(self, table: dict[Term, Box], terms: list[Term]) -> dict[Term, Box]:
        at, parts = self._at, []
        for edges in np.array_split(np.arange(len(at)), 1 + len(at) // BATCH):
            self.budget.check()
            parts.append([*map(Rows(pick(table, edges) | placed(at[edges]), len(edges)).table, terms)])
        return {x: moved(lambda *each: np.concatenate(each), *some) for x, *some in zip(terms, *parts, strict=True)}

    def _attended(self, table: dict[Term, Box], fetched: list[Term]) -> dict[Term, Box]:
        """Split the nodes by the registers of the next layer, and add what its heads give on each edge."""
        heads, start, sources, results = [_Head(term, self._at, table) for term in fetched], 0, [], []
        nodes: Ints = np.zeros(1, np.int64)
        registers: list[Ints] = [np.zeros((1, head.width), np.int64) for head in heads]
        for at, level in enumerate(self.levels):
            self.budget.check()
            sources.append(edges := (start + nodes[:, None] * level.shape[1] + np.arange(level.shape[1])).ravel())
            check_size(sum(map(len, sources)), MOST_EDGES)
            steps = [
                head.step(at, edges, x.repeat(level.shape[1], 0)) for head, x in zip(heads, registers, strict=True)
            ]
            first, numbers = distinct_rows(np.column_stack([targets := level[nodes].ravel(), *(x for x, _ in steps)]))
            self.levels[at], start = numbers.reshape(-1, level.shape[1]), start + level.size
            nodes, registers = targets[first], [x[first] for x, _ in steps]
            results.append([box for _, box in steps])
        found = {
            x: moved(lambda *each: np.concatenate(each), *some) for x, *some in zip(fetched, *results, strict=True)
        }
        return pick(table, np.concatenate(sources)) | found
