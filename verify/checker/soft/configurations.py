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
from starfree.verify.checker.errors import NoRule, require
from starfree.verify.checker.format import Part
from starfree.verify.checker.kernels import Box, moved, outwards
from starfree.verify.checker.machine import ANY, Machine, check_size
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
    claim.confirm(machines, part.longest, budget)
    claim.assumptions.append(ASSUMPTION)
    return f"{sum(len(each.labels) for each in machines.values()):,} configurations of the heads listed and bounded"


def _exact(box: Box) -> Array:
    require((box.low == box.high).all(), "a head reads a number that rounding may change")
    return box.low


class _Head:
    """The head that fills a term, given the position and the live terms on each edge. It has `width` registers."""

    def __init__(self, term: Term, at: Ints, table: dict[Term, Box]) -> None:
        selection, self.values = term.selection, _exact(table[term.operands[0][0]]).astype(np.float64)
        require(
            selection and selection.weights in ("one", "softmax") and not np.ptp(term.heads), "it has several heads"
        )
        assert selection
        read = {x: table[x] for x in below([selection.scores], table.__contains__) if x in table}
        first, kind = distinct_rows(np.column_stack([at, *map(_exact, read.values())]).astype(np.float64))
        check_size(len(first) ** 2, 2 * limits.TABLE_ROWS)
        keys, places = Rows(pick(read, first) | placed(at[first]), len(first)), at[first]
        scores = _exact(pair_scores(selection, keys, keys))[term.heads[0]].astype(np.float64)
        scores, self.rightmost = np.broadcast_to(scores, (len(first), len(first))), selection.rightmost
        require(np.isfinite(scores.max(1)).all() and np.isfinite(own := scores.diagonal()[:, None]).all())
        gap, seen, last = FAR * (selection.weights == "softmax"), places <= places[:, None], scores[places.argmax()]
        self.back = int(places.max() - places[last.argmax()])
        lone = places == np.maximum(places - self.back, 0)[:, None]
        if (scores.min(1, where=lone, initial=np.inf) > scores.max(1, where=~lone, initial=-np.inf) + gap).all():
            self.step, self.width = self._earlier, self.back + 1
        elif gap and np.where(seen, scores == own, scores < own - gap).all():
            require((self.values == np.rint(self.values)).all() and np.abs(self.values).max() < 1 << 24)
            self.step, self.width = self._average, self.values.shape[1]
        elif not gap and np.where(seen, scores == last, scores < own).all():
            self.step, self.width = self._best, 2
        else:
            raise NoRule("a head does not average, look a fixed distance back, or keep its best key")
        self.rank, self.size = np.unique(last, return_inverse=True)[1][kind], np.abs(self.values).max(0)
        self.first, self.number = distinct_rows(self.values)

    def _average(self, at: int, edges: Ints, before: Ints) -> tuple[Ints, Box]:
        sums, error = before + self.values[edges].astype(np.int64), rounding(at + 1) * self.size
        return sums, outwards(sums / (at + 1) - error, sums / (at + 1) + error)

    def _earlier(self, at: int, edges: Ints, before: Ints) -> tuple[Ints, Box]:
        latest = np.column_stack([self.number[edges], before[:, :-1]]) if at else 0 * before + self.number[edges, None]
        return latest, Box.of(self.values[self.first[latest[:, -1]]].astype(np.float32))

    def _best(self, at: int, edges: Ints, before: Ints) -> tuple[Ints, Box]:
        wins = (self.rank[edges] + self.rightmost > before[:, 0]) | (at == 0)
        best = np.where(wins[:, None], np.column_stack([self.rank[edges], self.number[edges]]), before)
        return best, Box.of(self.values[self.first[best[:, 1]]].astype(np.float32))


class _Prefixes:
    """A graph with a level for each position. `levels[k][node, letter]` is a node of the next, and is also an edge."""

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
        scores = self._evaluated(table, [output])[output]
        starts = np.cumsum([0, *(each.size for each in self.levels)])
        after = [starts[k + 1] + each.reshape(-1, 1) * self.levels[-1].shape[1] for k, each in enumerate(self.levels)]
        delta = np.minimum(np.concatenate(after) + np.arange(len(model.tokens)), starts[-1])
        labels = np.append(model.readout_between(*scores), ANY)  # of the edges, and of a state past them
        self.machine = Machine(
            np.vstack([delta, delta[-1]])[model.frame - 1 :] - (model.frame - 1), labels[model.frame - 1 :]
        )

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
