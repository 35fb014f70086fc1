"""Compare a network with a machine on all words of one length, by running it on rows that are tables over windows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import partial

import numpy as np

from starfree.automata.moore import Moore, no_words
from starfree.base.arrays import Array, Ints, distinct_rows
from starfree.base.budget import Budget
from starfree.base.errors import Declined
from starfree.extract.run.runner import Runner
from starfree.extract.windows.rows import START, Row, Rows
from starfree.extract.windows.steps import ELEMENTWISE, Graph, Keys, Known, Step, read_graph
from starfree.extract.windows.streams import CHUNK, Stream, Walk, position_wise


class Comparison(Walk):
    """Whatever does not depend on the word is computed afresh at each length, so nothing is assumed of positions."""

    def __init__(self, runner: Runner, machine: Moore, budget: Budget) -> None:
        super().__init__(Keys(), budget)
        self.runner, self.machine, self.graph = runner, machine, read_graph(runner, self.keys)
        self.algebra = Rows(machine, budget)
        self._letters = self.algebra.table(runner.token_ids.astype(np.int64))
        self._rows: dict[Stream, list[Row]] = {}  # at the present length
        self._lazy: list[Stream] = []  # made since the last head
        self._results: dict[Hashable, dict[tuple[Row, ...], Row]] = defaultdict(dict)  # of each function, so far

    def agrees(self, length: int) -> bool:
        """Whether the network gives the machine's label to every word of so many letters."""
        about, algebra = self.runner.description, self.algebra
        self._rows, self._lazy, self._known = {}, [], {}
        tokens = [Row((START,), algebra.table(np.array([token], np.int64))) for token in about.prefix]
        tokens += [Row(((k, k + 1),), self._letters) for k in range(length)]
        tokens += [algebra.constant(np.asarray(token, np.int64)) for token in about.suffix]
        (scores,) = self.run(self.graph, {self.runner.inputs[0].name: self._stream(2, tokens)})
        if not isinstance(scores, Stream) or scores.rank != 3:
            raise Declined("the output does not have a row of scores for each position")
        read = self._tabulated(scores)[0 if about.position == "first" else -1]
        word = START[0], length
        labels = self.machine.labels[algebra.effects.sets[algebra.effects.of(word)][:, 0]]
        wanted = Row((word,), algebra.table(labels))

        def differ(pairs: Ints) -> Ints:
            given = self.runner.readout.labels(algebra.stacked(pairs[:, 0]))[0]
            return np.asarray(given != algebra.stacked(pairs[:, 1]), np.int64)

        return not algebra.tables[algebra.combine("differ", differ, [read, wanted]).table].any()

    def rule(self, step: Step, operands: Sequence[object]) -> object:
        first, last = operands[0], operands[-1]
        if step.op in ELEMENTWISE:
            operands = [self._by_position(each) for each in operands]
        if found := position_wise(step, operands):
            self._lazy.append(found)
            return found
        if not isinstance(first, Stream):
            return None
        if step.op == "Shape" and first.rank == 2 and not step.attributes:
            return self.known(np.array([1, len(self._tabulated(first))], np.int64))
        if step.op == "Concat" and step.has(axis=1) and first.rank == len(operands) == 2 and isinstance(last, Known):
            return self._stream(2, [*self._tabulated(first), *map(self.algebra.constant, self._only(last.array, 2))])
        if step.op in ("Gather", "GatherElements") and step.has(axis=1) and first.rank == 3:
            return self._head(step, first, last)
        return None

    def loop(self, step: Step, body: Graph, operands: Sequence[object], outer: Mapping[str, object]) -> list[object]:
        """Unroll a Loop that has no trip count, and whose condition does not depend on the word."""
        _, going, *carried = operands
        while not step.inputs[0] and isinstance(going, Known) and len(body.inputs) - 1 == len(body.outputs):
            for stream in carried:
                if isinstance(stream, Stream):
                    self._tabulated(stream)
            if not going.array.item():
                return carried
            going, *carried = self.run(body, {**outer, **dict(zip(body.inputs, [None, going, *carried], strict=True))})
        return []

    def _head(self, step: Step, values: Stream, chosen: object) -> Stream | None:
        """Fetch for each query the row of the key that it has chosen."""
        for stream in self._lazy:  # the residual stream, so that no function spans two layers
            if stream.step and stream.step.last_read > step.time:
                self._tabulated(stream)
        self._lazy, rows = [], self._tabulated(values)
        if step.op == "Gather" and isinstance(chosen, Known) and chosen.array.ndim == 1:
            return self._stream(3, self._at(step, rows, chosen.array))
        if step.op == "GatherElements" and isinstance(chosen, Stream) and chosen.rank == 3:
            return self._stream(3, self._pointed_to(step, rows, chosen))
        return None

    def _at(self, step: Step, rows: list[Row], keys: Array) -> list[Row]:
        if keys.dtype != np.int64 or not len(keys) or keys.min() < 0 or keys.max() >= len(rows):
            raise step.refusal("may fetch from outside the word")
        return [rows[k] for k in keys.tolist()]

    def _pointed_to(self, step: Step, rows: list[Row], pointer: Stream) -> list[Row]:
        """Fetch one channel by a pointer that is a function of the query's own row."""
        algebra, sources, done = self.algebra, list[Stream](), self._results["choose"]
        self._function(pointer, sources, {})
        if len(sources) > 1:
            raise step.refusal("chooses by more than one stream")
        queries = self._rows[sources[0]]
        vectors = np.unique(np.concatenate([algebra.entries(query) for query in queries]))
        keys = algebra.stacked(self._apply(pointer, sources, vectors[:, None]))
        if keys.shape[1:] != (1,) or algebra.stacked(algebra.entries(rows[0])).shape[1:] != (1,):
            raise step.refusal("fetches more than one channel")
        chosen = dict(zip(vectors.tolist(), self._at(step, rows, keys[:, 0]), strict=True))

        def choose(query: Row, tuples: Ints) -> Ints:
            return np.asarray(tuples[np.arange(len(tuples)), 1 + algebra.entries(query).searchsorted(tuples[:, 0])])

        found = []
        for query in queries:
            given = (query, *(chosen[vector] for vector in algebra.entries(query).tolist()))
            if (row := done.get(given)) is None:
                row = done[given] = algebra.combine("choose", partial(choose, query), given)
            found.append(row)
        return found

    def _by_position(self, tensor: object) -> object:
        """Turn a known tensor that varies along the positions into a stream."""
        if not isinstance(tensor, Known) or tensor.array.shape[-2:-1] in ((), (1,)):
            return tensor
        rows = tensor.array if tensor.array.ndim == 2 else self._only(tensor.array, 3)
        return self._stream(3, [*map(self.algebra.constant, rows)])

    @staticmethod
    def _only(batch: Array, rank: int) -> Array:
        if batch.ndim != rank or len(batch) != 1:
            raise Declined("a tensor is not that of one word")
        return np.asarray(batch[0])

    def _stream(self, rank: int, rows: list[Row]) -> Stream:
        self._rows[stream := Stream(rank)] = rows
        return stream

    def _tabulated(self, stream: Stream) -> list[Row]:
        """Return the stream's rows, by running the steps that lead to it from streams whose rows are known."""
        if stream not in self._rows:
            sources: list[Stream] = []
            key = self._function(stream, sources, {})
            done, function = self._results[key], partial(self._apply, stream, sources)
            if len({len(self._rows[each]) for each in sources}) > 1:
                raise Declined("two streams have different lengths")
            rows = []
            for given in zip(*(self._rows[each] for each in sources), strict=True):
                if (row := done.get(given)) is None:
                    row = done[given] = self.algebra.combine(key, function, given)
                rows.append(row)
            self._rows[stream], stream.depth = rows, 0
        return self._rows[stream]

    def _function(self, tensor: Stream | Known, sources: list[Stream], seen: dict[Stream, int]) -> int:
        """Return a key for the function that computes the tensor from its `sources`, which are listed on the way."""
        if isinstance(tensor, Known):
            return tensor.key
        if tensor not in seen:
            if tensor in self._rows or tensor.step is None:
                seen[tensor] = self.keys["source", len(sources)]
                sources.append(tensor)
            else:
                operands = [self._function(each, sources, seen) for each in tensor.operands]
                seen[tensor] = self.keys[tensor.step.key, *operands]
        return seen[tensor]

    def _apply(self, stream: Stream, sources: Sequence[Stream], tuples: Ints) -> Ints:
        found = []
        for at in range(0, len(tuples), CHUNK):
            self.budget.check()
            vectors = stream.on(dict(zip(sources, map(self.algebra.stacked, tuples[at : at + CHUNK].T), strict=True)))
            some, which = distinct_rows(vectors)
            found.append(np.array([*map(self.algebra.vectors.add, vectors[some])])[which])
        return np.concatenate(found)


def check_form(runner: Runner, budget: Budget) -> None:
    """Raise `Declined` if some step has no rule. A word of one letter shows that, with any machine."""
    Comparison(runner, no_words(tuple(runner.description.tokens)), budget).agrees(1)
