"""Read a network as a term with counts, layer by layer, proving on the way that rounding changes no flag.

The weights must be integers, and the layers sums, matrix products and ReLUs. A head must average over the positions
so far, look a fixed distance back, or fetch from the latest position with a flag. Its scores are computed for every
pair of positions, so how its mask is written does not matter.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from starfree.base.arrays import Array, Floats
from starfree.base.budget import Budget
from starfree.base.order import operands_first
from starfree.extract.averages.values import WHOLE, NotAverages, Value, average, relu, weighted_sum
from starfree.extract.bounds.intervals import Cells
from starfree.extract.lift import network as n
from starfree.extract.lift.evaluate import KEY, QUERY, Evaluation, Use
from starfree.extract.run.runner import Runner
from starfree.extract.tables.counting import UNDERFLOW_GAP
from starfree.extract.tables.scoring import Scoring
from starfree.logic.counting.terms import ZERO, Linear, Terms
from starfree.logic.program import Fidelity


def read_label(network: n.Network, runner: Runner, terms: Terms, budget: Budget) -> Linear:
    """Return the term whose last value is the model's label, on the words of `terms`. Raises `NotAverages`."""
    about = runner.description
    if len(about.prefix) != 1 or about.suffix or about.min_probability is not None or not network.read_last:
        raise NotAverages("it does not read one BOS token and then the word, and answer at the end")
    if network.before or network.after or network.shortest > 1 or network.horizon < terms.tokens:
        raise NotAverages("it is not followed on all these lengths")
    for term in network.terms:
        if term.anchor or any(span.extra or span.start or span.flipped for span in term.spans):
            raise NotAverages("it moves or drops positions")
        if isinstance(term, n.Bias) or (isinstance(term, n.Positions | n.Offsets) and term.pattern.tail):
            raise NotAverages("it has a position bias, or counts positions from the end")
    reader = _Reader(network, terms, np.array([*about.tokens.values(), *about.prefix]), budget)
    flag, scores = reader.by_one_flag(reader.values(network.output))
    off, on = runner.readout.labels(scores.astype(network.output.dtype))[0].tolist()
    return terms.sum([(flag, on - off)], off)


def _integers(cells: Cells) -> Array:
    x = cells.centre
    if cells.radius is not None or not ((np.abs(x) < 2.0**62) & (x == np.rint(x))).all():
        raise NotAverages("a weight is not an integer")
    return x.astype(np.int64)


class _Reader:
    """The values of position-wise terms, as a list of the entries of their cells."""

    def __init__(self, network: n.Network, terms: Terms, token_ids: Array, budget: Budget) -> None:
        self.terms, self.budget = terms, budget
        self.places = np.arange(terms.tokens)
        self._values: dict[n.Term, list[Value]] = {}
        self._reads: dict[n.Term, set[type]] = {}  # the kinds of leaves and heads below each term
        tokens, positions = dict[n.Term, Cells](), dict[n.Term, Cells]()
        for term in network.terms:
            self._reads[term] = set().union(*(self._reads[arg] for arg in term.args))
            if isinstance(term, n.Tokens | n.Positions | n.Attended):
                self._reads[term].add(type(term))
            if isinstance(term, n.Tokens):
                tokens[term] = Cells(term.encode(token_ids))
            elif isinstance(term, n.Positions):
                positions[term] = Cells(term.table[term.pattern.position(self.places, 0 * self.places)])
        self._by_token = Evaluation(tokens, rows=len(token_ids))
        self._by_place = Evaluation(positions, rows=terms.tokens)
        self._scorings = {term: self._scoring(term) for term in network.attended}

    def _scoring(self, term: n.Attended) -> Scoring:
        attention = term.attention
        softmax = isinstance(term, n.Mixed) and isinstance(term.weights, n.Shares) and term.weights.kind == "softmax"
        if attention.finite_top or not (softmax or (type(term) is n.Picked and term.rightmost.all())):
            raise NotAverages(f"the {attention.node} is neither softmax nor rightmost hard attention")
        if attention.query is None or not attention.score or attention.score.dtype != np.float32:
            raise NotAverages(f"the {attention.node} has no float32 score for each pair of positions")
        return Scoring(attention, Fidelity(), False)

    def _is_table(self, term: n.Term) -> bool:
        """Tell whether a term depends on the token alone or on the position alone, so that it can simply be run."""
        return self._reads[term] <= {n.Tokens} or self._reads[term] == {n.Positions}

    def _operands(self, term: n.Term) -> list[n.Term]:
        if term in self._values or self._is_table(term):
            return []
        if isinstance(term, n.Attended):
            return [term.value, *(cut for cut in self._scorings[term].needs if self._reads[cut] != {n.Positions})]
        return list(term.args[:1] if isinstance(term, n.Computed) and term.kernel.op == "MatMul" else term.args)

    def values(self, root: n.Term) -> list[Value]:
        for term in operands_first([root], self._operands):
            self.budget.check()
            if term.in_row or term.dtype != np.float32:
                raise NotAverages("it computes with something other than float32 vectors")
            self._values[term] = self._table(term) if self._is_table(term) else self._step(term)
        return self._values[root]

    def _table(self, term: n.Term) -> list[Value]:
        by_place, terms = self._reads[term] == {n.Positions}, self.terms
        table = _integers((self._by_place if by_place else self._by_token).cells(term))
        flag, bos, found = terms.at if by_place else terms.among, 0 if by_place else -1, []
        for column in table.reshape(len(table), -1).T:
            rises = column - column[bos]
            parts = [(flag(np.flatnonzero(rises == rise).tolist()), rise) for rise in set(rises.tolist()) - {0}]
            found.append(Value(terms.sum(parts, int(column[bos]))))
        return found

    def _step(self, term: n.Term) -> list[Value]:
        if isinstance(term, n.Attended):
            return self._attended(term)
        args, total = [self._values[arg] for arg in self._operands(term)], partial(weighted_sum, self.terms)
        if isinstance(term, n.Rearranged):
            joined = [value for arg in args for value in arg]
            return [joined[k] for k in term.source.ravel().tolist()]
        assert isinstance(term, n.Computed)
        if term.kernel.op == "Relu":
            return [relu(self.terms, value) for value in args[0]]
        if sign := {"Add": 1, "Sub": -1}.get(term.kernel.op):
            left, right = (np.broadcast_to(arg.numbered(), term.cell).ravel().tolist() for arg in term.args)
            return [total([(args[0][a], 1), (args[1][b], sign)]) for a, b in zip(left, right, strict=True)]
        weights = term.args[-1]
        if term.kernel.op == "MatMul" and weights.constant and weights.dims[:-1] == (len(args[0]),):
            columns = _integers(Evaluation({}).cells(weights))[0].T
            return [total([(args[0][k], int(column[k])) for k in np.flatnonzero(column)]) for column in columns]
        raise NotAverages(f"it has the {term.kernel.name}")

    def by_one_flag(self, values: Sequence[Value]) -> tuple[Linear, Floats]:
        """Return the flag that alone decides the values, and a row of them for each of its two values."""
        entries = [value.integer() for value in values]
        flag = next((entry for entry in entries if entry.parts), ZERO)
        known = {flag: (0, 1), self.terms.negation(flag): (1, 0)} if flag.parts else {}
        if flag.low < 0 or flag.high > 1 or any(x.size > WHOLE or (x.parts and x not in known) for x in entries):
            raise NotAverages("its keys or its output depend on more than one flag")
        return flag, np.array([known.get(entry, (entry.constant,) * 2) for entry in entries]).reshape(-1, 2).T

    def _side(self, cuts: list[Use]) -> tuple[Linear, list[list[Cells]]]:
        """Return the flag that the queries or the keys depend on, and their cells for each value that it has."""
        read = [cut for cut, _ in cuts if self._reads[cut] != {n.Positions}]
        flag, rows = self.by_one_flag([value for cut in read for value in self._values[cut]])
        ends, found = np.cumsum([len(self._values[cut]) for cut in read], dtype=int), []
        for row in rows[: 1 + bool(flag.parts)]:
            parts = zip(read, np.split(row, ends), strict=False)
            given = {cut: Cells(part.reshape(1, *cut.cell).astype(cut.dtype)) for cut, part in parts}
            found.append([given.get(cut) or self._by_place.cells(cut) for cut, _ in cuts])
        return flag, found

    def _scores(self, scoring: Scoring) -> tuple[Linear, list[Floats]]:
        """Return the flag that the keys depend on, and for each of its values the scores by head, query and key."""
        (asked, queries), (flag, keys) = (self._side(scoring.cuts[role]) for role in (QUERY, KEY))
        attention, found = scoring.attention, []
        if asked.parts:
            raise NotAverages(f"the queries of the {attention.node} depend on the word")
        for cells in keys:
            evaluation = scoring.evaluation(queries[0], cells, 0)
            evaluation.offset = self.places - self.places[:, None]
            scores, radius = evaluation.value(scoring.roots[0])
            if radius is not None:
                raise NotAverages(f"the scores of the {attention.node} are not exact")
            by_head = scores.reshape(-1, *scores.shape[-2:])
            found.append(np.broadcast_to(by_head, (attention.heads, *evaluation.offset.shape)))
        return flag, found

    def _attended(self, term: n.Attended) -> list[Value]:
        terms, at, name = self.terms, self.places, term.attention.node
        key, scores = self._scores(self._scorings[term])
        if (term.head != term.head.flat[0]).any():
            raise NotAverages(f"the {name} has several heads")
        off, on = (each[term.head.flat[0]] for each in (scores[0], scores[-1]))
        values = [self._values[term.value][k].integer() for k in term.source.ravel().tolist()]
        past = at <= at[:, None]
        if isinstance(term, n.Picked):
            # Keys without the flag tie, and beat the hidden ones. Those with it tie too, and beat them all.
            low, high = off[:, :1], on[:, :1]
            ordered = np.where(past, (off == low) & (on == high), (off < low) & (on < low)).all()
            if ordered and (not key.parts or (low < high).all()):
                return [Value(terms.latest(key, value)) for value in values]
        elif not key.parts and np.isfinite(top := off.max(1, keepdims=True)).all():
            seen, offset = off == top, len(at) - 1 - int(off[-1].argmax())
            if (seen | (off < top.astype(np.float64) - UNDERFLOW_GAP)).all():
                if (seen == past).all():
                    return [average(terms, value) for value in values]
                if (seen == (at == np.maximum(at - offset, 0)[:, None])).all():
                    return [Value(terms.shift(value, offset)) for value in values]
        raise NotAverages(f"the {name} does not average, shift, or fetch from the latest flag")
