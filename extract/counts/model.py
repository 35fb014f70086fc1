"""Models whose label is a function of how often each token occurs, and of the token at which they are read.

That is one layer of softmax or average-hard attention that sees every key, then perhaps mean pooling. Before
pooling it may be unique hard attention too, whose ties between different tokens are then left in doubt. In exact
arithmetic the order of the tokens does not matter. In floating point it does, by an amount that grows with the length.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from starfree.base.arrays import Floats, Ints
from starfree.base.budget import UNLIMITED
from starfree.base.errors import Undecided
from starfree.extract.bounds.affine import Affine
from starfree.extract.bounds.forms import Form, Value, form_of
from starfree.extract.bounds.intervals import Cells
from starfree.extract.counts.average import FAR, Average, Kind
from starfree.extract.counts.cones import Cones
from starfree.extract.counts.rounded import RoundedSum
from starfree.extract.lift.affine import AffineEvaluation
from starfree.extract.lift.evaluate import KEY, QUERY, Evaluation
from starfree.extract.lift.network import (
    Attended,
    Bias,
    Computed,
    Mixed,
    Network,
    Offsets,
    Pooled,
    Positions,
    Shares,
    Shifted,
    Term,
    Tokens,
    terms_below,
)
from starfree.extract.ops.table import may_fail
from starfree.extract.run.runner import Runner
from starfree.extract.tables.counting import UNDERFLOW_GAP, side_of
from starfree.extract.tables.scoring import Scoring
from starfree.logic.program import NO_LABEL, Fidelity

SLOPES_AT_ONCE = 1 << 19  # more would only leave the cache
WIDEST = 512  # entries of a cell, past which forms would take too much memory


class NotCounting(Undecided):
    def __init__(self, why: str) -> None:
        super().__init__(f"the label is not a function of counts alone: {why}")


class CountModel:
    """Bounds a counting model's labels on cones. Tokens are numbered: the letters, the prefix, the suffix.

    `scores[term]` is by head, query token and key token. If `real`, the sums over the keys are exact, and `network`
    must have been lifted for exact arithmetic. Raises `NotCounting` for any other kind of model.
    """

    def __init__(self, network: Network, runner: Runner, real: bool = False) -> None:
        self.network, self.about, self.readout, self.real = network, runner.description, runner.readout, real
        letters = list(self.about.tokens.values())
        # Any token stands in for a position that the graph adds.
        self.frame = (
            [*letters[:1] * network.before, *self.about.prefix],
            [*self.about.suffix, *letters[:1] * network.after],
        )
        self.ids = np.array([*letters, *self.frame[0], *self.frame[1]])
        self.heads = network.attended
        self.kinds = {term: _kind(term) for term in self.heads}
        self.pooled = "mean" in self.kinds.values()
        if not network.counts or ("unique" in self.kinds.values() and not self.pooled):
            raise NotCounting("it has unique hard attention, or none")
        if any(isinstance(t, Shifted) or isinstance(t, Pooled) and any(network.left_out(t.keys)) for t in self.heads):
            raise NotCounting("it has a convolution")
        patterns = [term.pattern for term in network.terms if isinstance(term, Offsets)]
        biased = any(isinstance(term, Bias) for term in network.terms)
        if biased or self.about.min_probability is not None or any(each.classes > 1 for each in patterns):
            raise NotCounting("it depends on positions")
        if any(self.kinds[term] != "mean" and term.depth > 1 for term in self.heads):
            raise NotCounting("it has several layers of attention")
        if any(term.dtype.kind != "f" for term in self.heads):
            raise NotCounting("its attention adds up integers")
        if any(isinstance(term, Computed) and term.kernel.attributes.get("epsilon", 0) < 0 for term in network.terms):
            raise Undecided("a normalisation has a negative epsilon, for which there are no bounds")
        self.tokens: dict[Term, Cells] = {}  # the leaves, by token
        for term in network.terms:
            if isinstance(term, Tokens):
                self.tokens[term] = Cells(term.encode(self.ids))
            elif isinstance(term, Positions):
                self.tokens[term] = Cells(term.table[self._positions(term)])
        self.scorings = {term: Scoring(term.attention, Fidelity(), True) for term in self.heads if term.attention.score}
        self.visible: dict[Attended, int] = {}  # an offset that each attention sees
        self.scores = {term: self._scores(term, scoring) for term, scoring in self.scorings.items()}
        self._tables: dict[Term, Cells] = {}
        flat = Cells(np.zeros((1, len(self.ids), len(self.ids))))
        self._averages = {
            term: Average(term, kind, self.scores.get(term, flat), real) for term, kind in self.kinds.items()
        }
        self._rounded: dict[Term, RoundedSum] = {
            term: RoundedSum(term, scoring, self._averages[term], self._by_token(term.value))
            for term, scoring in self.scorings.items()
            if isinstance(term, Mixed) and not isinstance(term.weights, Shares)
        }
        self.rounds = bool(self._rounded)
        if any(each.average.scores.spread.any() for each in self._rounded.values()):
            raise NotCounting("it rounds its weights, and its scores are not exact")
        widths = [math.prod(term.cell) for term in network.terms if term.depth]
        self._too_wide = max(widths) > WIDEST
        self._batch = 1 + SLOPES_AT_ONCE // (4 * max(widths) ** 2 * (len(self.ids) if self.pooled else 1))
        # Which token is read: a fixed one of the frame, or the first or last letter. Pooling may read none.
        frame = self.frame[network.read_last]
        self.read = None if not frame else len(self.ids) - 1 if network.read_last else len(self.about.tokens)
        last = terms_below([network.output], through_attention=False)
        if not any(term in self.tokens or term in self.scores for term in last):
            self.read = 0
        # With no letter, the token that is read is the nearest of the frame's other half.
        self.read_if_empty = self.read
        if self.read is None and len(self.ids) > len(letters):
            self.read_if_empty = len(self.ids) - 1 if network.read_last else len(letters)
        # A position that is not read can still leave a word without a label: by a NaN in the output, or by failing.
        late = [t for t in network.terms if isinstance(t, Computed) and t.axes and any(x.depth for x in t.args[1:2])]
        self._watched: list[Term] = [term for term in late if may_fail(term.kernel.node, term.dtype)]
        self._watched += [network.output] * (runner.position_axis is not None)
        self._finite: dict[float, bool] = {}
        if not self._is_finite(1):
            raise NotCounting("a position that is not read may give NaN, or fail")

    @property
    def label_count(self) -> int:
        return self.readout.label_count(math.prod(self.network.output.cell))

    def _positions(self, term: Positions) -> Ints:
        """Return the class of each token's position. Only the prefix and the suffix may be told apart."""
        pattern, span, network = term.pattern, term.spans[term.varying[0]], self.network
        if pattern.classes == 1:
            return np.zeros(len(self.ids), np.int64)
        assert span.start is not None
        (before, after), turn = map(len, self.frame), -1 if span.flipped else 1
        # From the start and from the end of the term's axis, which may leave out positions that the graph adds later.
        skipped = np.array([span.start + network.before, network.after - span.start - span.extra])
        if pattern.period > 1 or (skipped + [pattern.head, pattern.tail][::turn] > [before, after]).any():
            raise NotCounting("it depends on positions")
        inside = [(before, after)] * len(self.about.tokens)
        places = np.array([*inside, *((k, after) for k in range(before)), *((before, k) for k in range(after)[::-1])])
        return pattern.position(*np.maximum(places - skipped, 0).T[::turn])

    def _scores(self, term: Attended, scoring: Scoring) -> Cells:
        evaluation, count = Evaluation(self.tokens), len(self.ids)
        queries, keys = [
            scoring.sides[role].add([evaluation.cells(cut) for cut, _ in scoring.cuts[role]], count)
            for role in (QUERY, KEY)
        ]
        for head in range(term.attention.heads):
            visible, hidden = scoring.split(head)
            side = side_of(visible, term.attention.node)
            everywhere = side == "both" or term.attention.query is None
            if not everywhere and (self.pooled or (side == "left") != self.network.read_last):
                raise NotCounting("its mask hides keys from a position that is read")
            if self.visible.setdefault(term, visible[0].at) != visible[0].at:
                raise NotCounting("its heads have different masks")
            seen = scoring.of_head(head, queries, keys, visible[0].at)[0]
            for region in hidden:  # which the row that is read does not have, but the others must stay finite
                masked = scoring.of_head(head, queries, keys, region.at)[0]
                if not scoring.keeps_apart(head, seen, masked, UNDERFLOW_GAP):
                    raise NotCounting("its mask leaves weight on the keys that it hides")
        found = scoring.scores(queries, keys, self.visible[term])[0]
        if not np.isfinite(found.centre + found.spread).all():
            raise NotCounting("its scores are not finite")
        return found

    def labels(self, cones: Cones, read: int) -> Ints:
        """Return the one label of all words in each cone, read at token `read`, or `NO_LABEL` if in doubt.

        With rounded weights, the last column of the cones must be 1, and some token must be sure to occur.
        """
        parts = [slice(at, at + self._batch) for at in range(0, len(cones.low), self._batch)]
        queries = np.array([read])
        with np.errstate(all="ignore"):
            labels = np.concatenate(
                [self._labels(self.evaluation(cones.take(x), queries, self._too_wide)) for x in parts]
            )
            # Past a quantiser, intervals know that a value is exact, even if it is on the next rounding boundary.
            single = np.asarray((cones.low == cones.high).all(1))
            again = (labels == NO_LABEL) & (single | self.rounds)
            if again.any() and not self._too_wide:
                labels[again] = self._labels(self.evaluation(cones.take(again), queries, True))
            if len(self._rounded) == len(self.heads) == 1 and not self.real:
                for row in np.flatnonzero((labels == NO_LABEL) & single):
                    labels[row] = self._by_cases(cones.by_token(len(self.ids)).low[row], read)
        if self._watched:
            lengths, back = np.unique(np.exp2(np.ceil(np.log2(np.maximum(cones.longest, 1)))), return_inverse=True)
            labels[~np.array([self._is_finite(length) for length in lengths.tolist()])[back]] = NO_LABEL
        return labels

    def _is_finite(self, longest: float) -> bool:
        """Tell whether the watched terms are finite at every position of every word of up to so many letters."""
        tokens, keys = np.arange(len(self.ids)), longest + len(self.ids)

        def holds(intervals: bool) -> bool:
            def leaf(term: Term) -> Value | None:
                if not isinstance(term, Attended):
                    return self._below(term, tokens)
                mass = keys * max(x.deviation for x in self._rounded[term].roundings) if term in self._rounded else 0
                return self._averages[term].hull(found.cells(term.value), keys, mass)

            found = AffineEvaluation(leaf, Affine(len(tokens), 0 if intervals else WIDEST))
            with np.errstate(all="ignore"):
                for term in self._watched:
                    found.value(term)
            return not found.domain.unbounded.any()

        if longest not in self._finite:
            self._finite[longest] = holds(True) or (not self._too_wide and holds(False))
        return self._finite[longest]

    def _by_cases(self, counts: Floats, read: int) -> int:
        """Return the label of one count vector, if it is the same whichever way its doubtful weights round."""
        ((term, rounded),) = self._rounded.items()
        if (cases := rounded.cases(counts, read)) is None:
            return NO_LABEL
        sums, tokens = cases.map(lambda x: x.reshape(-1, *term.cell)), np.full(len(cases.centre), read)
        labels = self._labels(
            AffineEvaluation(lambda t: sums if t is term else self._below(t, tokens), Affine(len(tokens), 0))
        )
        return int(labels[0]) if (labels == labels[0]).all() else NO_LABEL

    def _labels(self, found: AffineEvaluation) -> Ints:
        output, domain = self.network.output, found.domain
        if isinstance(scores := found.value(output), Form) and scores.symbols:
            proves = partial(domain.proves, scores, budget=UNLIMITED)
            return self.readout.proved_labels(scores.shaped(-1).centre, float if self.real else output.dtype, proves)
        cells = found.cells(output).map(lambda x: x.reshape(len(x), -1))
        return np.where(domain.unbounded, NO_LABEL, self.readout.certain_labels(cells.centre, cells.spread)[0])

    def evaluation(self, cones: Cones, queries: Ints, intervals: bool) -> AffineEvaluation:
        """Return an evaluation with a row for each cone and query token, in forms or in `intervals` alone."""
        rows = len(tokens := np.tile(queries, len(cones.low)))
        counts = cones.by_token(len(self.ids))
        assert not self.rounds or ((cones.low[:, -1] == 1) & (cones.high[:, -1] == 1) & counts.low.any(1)).all()

        def leaf(term: Term) -> Value | None:
            if not isinstance(term, Attended):
                return self._below(term, tokens)
            if term not in self._rounded:
                return (
                    self._averages[term].form(counts, queries, self._values(term, cones, intervals)).shaped(*term.cell)
                )
            if intervals:
                return self._rounded[term].cells(counts, queries).map(lambda x: x.reshape(rows, *term.cell))
            return self._rounded[term].form(counts, queries).shaped(*term.cell)

        return AffineEvaluation(leaf, Affine(rows, 0 if intervals else WIDEST))

    def _values(self, term: Attended, cones: Cones, intervals: bool) -> Form:
        """Return the values of an attention: by token, or by cone and token if attention comes before them."""
        if not term.value.depth:
            return Form.of(self._by_token(term.value)).shaped(-1)
        below = self.evaluation(cones, np.arange(len(self.ids)), intervals)
        return form_of(below.value(term.value)).shaped(-1).widened(np.where(below.domain.unbounded, np.inf, 0)[:, None])

    def _below(self, term: Term, tokens: Ints) -> Cells | None:
        """Return a term at these tokens, or None if attention comes before it."""
        return None if term.depth else self._by_token(term).map(lambda x: x[:1] if term.constant else x[tokens])

    def _by_token(self, term: Term) -> Cells:
        if term not in self._tables:
            self._tables[term] = Evaluation(self.tokens).cells(term)
        return self._tables[term]

    def pulls(self, read: int) -> Floats:
        """Estimate the attention weight of one count in each column of a cone, with a row for each head and query."""
        rows = [np.ones((1, len(self.ids)))] * (self.pooled or self.rounds)
        for term, scores in self.scores.items():
            each = scores.centre[:, slice(None) if self.pooled else [read]].reshape(-1, len(self.ids)).astype(float)
            gap = each - each.max(1, keepdims=True)
            if self.kinds[term] != "softmax":
                gap = -40.0 * (each[:, :, None] < each[:, None, :]).sum(2)
            rows.append(np.exp(np.maximum(gap, -FAR)))
        letters, frame = np.hsplit(np.vstack(rows), [len(self.about.tokens)])
        return np.column_stack([letters, frame.sum(1)])


def _kind(term: Attended) -> Kind:
    if isinstance(term, Mixed):
        return shares.kind if (shares := term.shares) else "mean"
    attention = term.attention
    if not attention.score or attention.finite_top or attention.resolution or term.dtype.kind != "f":
        raise NotCounting("it has unique hard attention")
    return "unique"
