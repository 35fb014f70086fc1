"""Models whose label is a function of how often each token occurs, and of the token at which they are read.

That is one layer of softmax or average-hard attention that sees every key, then perhaps mean pooling. Before
pooling it may be unique hard attention too, whose ties between different tokens are then left in doubt. In exact
arithmetic the order of the tokens does not matter. In floating point it does, by an amount that grows with the length.
"""

from __future__ import annotations

import itertools
import math
from typing import Literal, NamedTuple

import numpy as np

from starfree.base.arrays import Array, Bools, Floats, Ints
from starfree.base.errors import Undecided
from starfree.extract.lift.network import (
    Attended,
    Bias,
    Mixed,
    Network,
    Offsets,
    Positions,
    Shares,
    Term,
    Tokens,
    terms_below,
)
from starfree.extract.runner import Runner, read_labels
from starfree.extract.tables.affine import OWN, TINY, Affine, Form, Value
from starfree.extract.tables.evaluate import KEY, QUERY, Cells, Evaluation
from starfree.extract.tables.readout import certain_labels
from starfree.extract.tables.scoring import Scoring
from starfree.extract.tables.tally import UNDERFLOW, Rounding, side_of
from starfree.logic.program import NO_LABEL, Fidelity

FAR = 300.0  # a gap between scores whose exponential float64 still holds, with room for the counts
SLOPES_AT_ONCE = 1 << 19  # more would only leave the cache
MOST_CASES = 256  # ways in which the doubtful weights of one vector may round
WIDEST = 512  # entries of a cell, past which forms would take too much memory


class Cones(NamedTuple):
    """Sets of count vectors, with a column for each letter and a last one for the number 1.

    A vector is in set m if some multiple of it lies between `low[m]` and `high[m]`, the letters in `present[m]`
    occur, and it has at most `longest[m]` letters.
    """

    low: Floats
    high: Floats
    present: Bools
    longest: Floats

    @classmethod
    def at(cls, counts: Array) -> Cones:
        """One for each row of letter counts."""
        rows = np.column_stack([counts, np.ones(len(counts))])
        return cls(rows, rows, rows > 0, rows[:, :-1].sum(1))

    def take(self, rows: Array | slice) -> Cones:
        return Cones(self.low[rows], self.high[rows], self.present[rows], self.longest[rows])


class Odds(NamedTuple):
    """By head, query, j and k: bounds on the weight of one key j over that of one key k. They are 0 where j is k."""

    least: Floats
    most: Floats
    may_beat: Floats  # 1 where `most` is no bound
    beats: Floats  # 1 where j leaves k nothing


class NotCounting(Undecided):
    def __init__(self, why: str) -> None:
        super().__init__(f"the label is not a function of counts alone: {why}")


class CountModel:
    """Tokens are the letters, then the prefix and the suffix. `scores[term]` is by head, query token and key token.

    If `real`, the sums over the keys are exact, and `network` must have been lifted for exact arithmetic.
    """

    def __init__(self, network: Network, runner: Runner, real: bool = False) -> None:
        self.network, self.about, self.real = network, runner.description, real
        letters = list(self.about.tokens.values())
        # Any token stands in for a position that the graph adds.
        self.frame = (
            [*letters[:1] * network.before, *self.about.prefix],
            [*self.about.suffix, *letters[:1] * network.after],
        )
        self.ids = np.array([*letters, *self.frame[0], *self.frame[1]])
        self.heads = network.attention
        self.kinds = {term: _kind(term) for term in self.heads}
        self.pooled = "mean" in self.kinds.values()
        if not network.counts or ("unique" in self.kinds.values() and not self.pooled):
            raise NotCounting("it has unique hard attention, or none")
        patterns = [term.pattern for term in network.terms if isinstance(term, Offsets)]
        biased = any(isinstance(term, Bias) for term in network.terms)
        if biased or self.about.min_probability is not None or any(each.classes > 1 for each in patterns):
            raise NotCounting("it depends on positions")
        if any(self.kinds[term] != "mean" and term.depth > 1 for term in self.heads):
            raise NotCounting("it has several layers of attention")
        self.tokens: dict[Term, Cells] = {}  # the leaves, by token
        for term in network.terms:
            if isinstance(term, Tokens):
                self.tokens[term] = Cells(term.encode(self.ids))
            elif isinstance(term, Positions):
                self.tokens[term] = Cells(term.table[self._positions(term)])
        self.scorings = {term: Scoring(term.contest, Fidelity(), True) for term in self.heads if term.contest.score}
        self.visible: dict[Attended, int] = {}  # an offset that each attention sees
        self.scores = {term: self._scores(term, scoring) for term, scoring in self.scorings.items()}
        self.odds = {term: self._odds(term) for term in self.heads}
        self.roundings = {
            term: [Rounding(term, scoring, head) for head in np.unique(term.head).tolist()]
            for term, scoring in self.scorings.items()
            if isinstance(term, Mixed) and not isinstance(term.weights, Shares)
        }
        self.rounds = bool(self.roundings)
        if any(self.scores[term].spread.any() for term in self.roundings):
            raise NotCounting("it rounds its weights, and its scores are not exact")
        self._tables: dict[Term, Cells] = {}
        self._columns = np.minimum(np.arange(len(self.ids)), len(self.about.tokens))  # of a cone, by token
        widths = [math.prod(term.cell) for term in network.terms if term.depth]
        self._plain = max(widths) > WIDEST
        self._batch = 1 + SLOPES_AT_ONCE // (4 * max(widths) ** 2 * (len(self.ids) if self.pooled else 1))
        # Which token is read: a fixed one of the frame, or the first or last letter. Pooling may read none.
        frame = self.frame[network.read_last]
        self.read = None if not frame else len(self.ids) - 1 if network.read_last else len(self.about.tokens)
        last = terms_below([network.output], through_attention=False)
        if not any(isinstance(term, Tokens) or term in self.scores for term in last):
            self.read = 0

    @property
    def label_count(self) -> int:
        binary = self.about.accept is not None or self.about.threshold is not None
        return 2 if binary else math.prod(self.network.output.cell)

    def _positions(self, term: Positions) -> Ints:
        """The class of each token's position. Only the frame may be told apart."""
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
        for head in range(term.contest.heads):
            visible, hidden = scoring.split(head)
            side = side_of(visible, term.contest.node)
            everywhere = side == "both" or term.contest.query is None
            if not everywhere and (self.pooled or (side == "left") != self.network.read_last):
                raise NotCounting("its mask hides keys from a position that is read")
            if self.visible.setdefault(term, visible[0].at) != visible[0].at:
                raise NotCounting("its heads have different masks")
            seen = scoring.of_head(head, queries, keys, visible[0].at)[0]
            for region in hidden:  # which the row that is read does not have, but the others must stay finite
                masked = scoring.of_head(head, queries, keys, region.at)[0]
                if not scoring.keeps_apart(head, seen, masked, UNDERFLOW):
                    raise NotCounting("its mask leaves weight on the keys that it hides")
        found = scoring.scores(queries, keys, self.visible[term])[0]
        if not np.isfinite(found.centre + found.spread).all():
            raise NotCounting("its scores are not finite")
        return found

    def _odds(self, term: Attended) -> Odds:
        others = 1.0 - np.eye(len(self.ids)) * np.ones((1, len(self.ids), 1, 1))
        if self.kinds[term] == "mean":
            return Odds(others, others, 0 * others, 0 * others)
        scores = self.scores[term].map(lambda x: x.astype(np.float64))
        gap = scores.centre[..., :, None] - scores.centre[..., None, :]
        slack = scores.spread[..., :, None] + scores.spread[..., None, :]
        low, high = gap - slack, gap + slack
        if self.kinds[term] == "softmax":
            least, most = np.exp(np.minimum(low, FAR)), np.exp(np.clip(high, -FAR, FAR))
            return Odds(least * others, most * others, (high > FAR) * others, 0 * gap)
        tie = (low == 0) & (high == 0) & (self.kinds[term] == "average")  # else the order of the keys decides
        return Odds(tie * others, tie * others, ((high >= 0) & ~tie) * others, (low > 0) * others)

    def labels(self, cones: Cones, read: int) -> Ints:
        """The one label of all framed words in each cone, or `NO_LABEL` if in doubt.

        With rounded weights, the last column of the cones must be 1, and some token must be sure to occur.
        """
        parts = [slice(at, at + self._batch) for at in range(0, len(cones.low), self._batch)]
        queries = np.array([read])
        with np.errstate(all="ignore"):
            labels = np.concatenate([self._labels(self.evaluation(cones.take(x), queries, self._plain)) for x in parts])
            # Past a quantiser, intervals know that a value is exact, even if it is on the next rounding boundary.
            single = np.asarray((cones.low == cones.high).all(1))
            again = (labels == NO_LABEL) & (single | self.rounds)
            if again.any() and not self._plain:
                labels[again] = self._labels(self.evaluation(cones.take(again), queries, True))
            if len(self.roundings) == len(self.heads) == 1 and not self.real:
                for row in np.flatnonzero((labels == NO_LABEL) & single):
                    labels[row] = self._by_cases(cones.low[row, self._columns], read)
        return labels

    def _by_cases(self, counts: Floats, read: int) -> int:
        """The label of one vector, if it is the same whichever way its doubtful weights round.

        The keys of one token have one score, and so one weight.
        """
        (term, roundings), options = next(iter(self.roundings.items())), []
        for rounding in roundings:
            low, high = (x[0] for x in rounding.bounds(self._row(rounding, read)[None], counts[None]))
            found = rounding.weights(low, high)
            for k, count in enumerate(counts):
                each = rounding.each_weight(low[k], high[k]) if count and found.spread[k] else found.centre[k : k + 1]
                if each is None:
                    return NO_LABEL
                options.append(each * (count > 0))
        if not 1 < math.prod(map(len, options)) <= MOST_CASES:
            return NO_LABEL
        cases = np.array(list(itertools.product(*options)), np.float64).reshape(-1, len(roundings), len(counts))
        centre, radius = np.zeros((2, len(cases), term.head.size))
        for rounding, weights in zip(roundings, cases.swapaxes(0, 1), strict=True):
            entries, values = self._values(rounding)
            total = rounding.total(weights, counts, values)
            centre[:, entries], radius[:, entries] = total.centre, total.spread
        sums = Cells(centre.astype(term.dtype), radius if radius.any() else None).map(
            lambda x: x.reshape(-1, *term.cell)
        )
        tokens = np.full(len(cases), read)
        labels = self._labels(Affine(lambda t: sums if t is term else self._below(t, tokens), len(cases), True))
        return int(labels[0]) if (labels == labels[0]).all() else NO_LABEL

    def _labels(self, found: Affine) -> Ints:
        about, output = self.about, self.network.output
        if found.plain or output.dtype.kind != "f":
            labels = certain_labels(found.cells(output).map(lambda x: x.reshape(len(x), -1)), about)[0]
            return np.where(found.wild, NO_LABEL, labels)
        scores = found.form(output).shaped(-1)
        labels = read_labels(scores.centre, about)[0]
        if about.threshold is not None:  # which is rounded to the type of the scores
            noise = scores.radius[:, 0] * (1 + OWN) + abs(about.threshold) * float(np.finfo(output.dtype).eps)
            certain = np.abs(scores.centre[:, 0] - about.threshold) > noise
        else:
            own = np.arange(scores.centre.shape[1]) == (labels[:, None] if about.accept is None else about.accept)
            centre, slopes, rest = (
                (x * (own if x.ndim == 2 else own[..., None, :])).sum(-1, keepdims=True)
                for x in (scores.centre, scores.slopes, scores.rest)
            )
            lead = scores + -Form(centre, slopes, rest)  # of each class over that one
            noise = lead.radius + OWN * scores.size.max(1, keepdims=True)
            certain = (own | (lead.centre < -noise)).all(1) | (lead.centre > noise).any(1)
        return np.where(certain & ~found.wild, labels, NO_LABEL)

    def evaluation(self, cones: Cones, queries: Ints, plain: bool) -> Affine:
        """Its rows are the query tokens, in each cone."""
        rows = len(tokens := np.tile(queries, len(cones.low)))

        def leaf(term: Term) -> Value | None:
            if not isinstance(term, Attended):
                return self._below(term, tokens)
            if isinstance(term, Mixed) and term in self.roundings:
                if plain:
                    return self._rounded(term, cones, queries).map(lambda x: x.reshape(rows, *term.cell))
                return self._rounded_form(term, cones, queries).shaped(*term.cell)
            return self._mean(term, cones, queries, plain).shaped(*term.cell)

        return Affine(leaf, rows, plain)

    def _below(self, term: Term, tokens: Ints) -> Cells | None:
        """A term at these tokens, if no attention comes before it."""
        return None if term.depth else self._by_token(term).map(lambda x: x[:1] if term.constant else x[tokens])

    def _by_token(self, term: Term) -> Cells:
        if term not in self._tables:
            self._tables[term] = Evaluation(self.tokens).cells(term)
        return self._tables[term]

    def _weights(self, term: Attended, cones: Cones, queries: Ints) -> tuple[Floats, Floats]:
        """Bounds on the weight of all the keys of one token, in exact arithmetic: by cone, query, head and key."""
        odds = Odds(*(x[:, queries] for x in self.odds[term]))
        low, high, present = (x[:, self._columns] for x in cones[:3])

        def rivals(counts: Array, each: Floats) -> Floats:
            return np.asarray(np.tensordot(counts, each, (1, 2)).swapaxes(1, 2))

        least = low[:, None, None] / (low[:, None, None] + rivals(high, odds.most))
        most = high[:, None, None] / (high[:, None, None] + rivals(low, odds.least))
        least = np.where((least > 0) & (rivals(high, odds.may_beat) == 0), least, 0)
        return least, np.where((high[:, None, None] > 0) & (rivals(present, odds.beats) == 0), most, 0)

    def _mean(self, term: Attended, cones: Cones, queries: Ints, plain: bool) -> Form:
        """Weights that sum to 1, times values. Below, the axes are cone, query, key and entry."""
        keys, entries, count = len(self.ids), term.source.ravel(), len(cones.low)
        if term.value.depth:
            below = self.evaluation(cones, np.arange(keys), plain)
            values, wild = below.form(term.value).shaped(-1), below.wild.reshape(count, keys).any(1)
        else:
            values, wild = Form.of(self._by_token(term.value)).shaped(-1), np.zeros(count, bool)
        centre, rest, radius = (
            np.broadcast_to(x, values.centre.shape)[:, entries].reshape(-1, 1, keys, len(entries))
            for x in (values.centre, values.rest, values.radius)
        )
        low, high = self._weights(term, cones, queries)
        heads = term.head.ravel() * (low.shape[2] > 1)
        in_head = heads == np.arange(low.shape[2])[:, None]
        low, high = (x[:, :, heads].swapaxes(2, 3) for x in (low, high))
        middle, leeway = (low + high) / 2, (high - low) / 2 + OWN * high + TINY
        # The weights sum to 1, so values may be measured from anywhere. This pivot makes the leeway matter least.
        pivot = (leeway * centre).sum(2) / leeway.sum(2)
        apart = centre - pivot[:, :, None]
        mean = pivot + (middle * apart).sum(2)
        slopes = [(leeway * apart)[:, :, :, None] * in_head]
        if values.slopes.shape[1]:  # the keys of one token differ by rounding, but their mean stays in its convex set
            slopes.append(high[:, :, :, None] * values.slopes[..., entries].reshape(count, 1, keys, -1, len(entries)))
        size = np.minimum((high * (np.abs(centre) + radius)).sum(2), (np.abs(centre) + radius).max(2))
        rest = (high * rest).sum(2) + OWN * (np.abs(centre) + radius).max(2)

        if not self.real:
            # The products are summed in any order. So is a softmax's normaliser, which scales a head's entries alike.
            info, terms = np.finfo(term.dtype), cones.longest[:, None, None] + keys
            unit, steps = self._unit(term), terms + 8
            if self.kinds[term] == "softmax":
                # Each exponential is off by a few units, and by the rounding of its distance from the top score.
                steps = steps + 16 + 2 * min(float(np.ptp(self.scores[term].centre)) + 1, UNDERFLOW)
                common = _gamma(terms * unit)
                slopes.append((common * mean)[:, :, None, None] * in_head)
                moved = (leeway * np.abs(apart) + high * radius).sum(2)
                rest, size = rest + common * moved, size * (1 + common)
            lost = terms * max(float(info.smallest_subnormal), 1e-37) * (1 + (np.abs(centre) + radius).max(2))
            rest = rest + _gamma(steps * unit) * size + 2 * lost
            if self.kinds[term] == "mean":  # the sum comes before the division
                rest = np.where(2 * terms * size < float(info.max), rest, np.inf)
        rows = count * len(queries)
        return Form(
            mean.reshape(rows, -1),
            np.concatenate([x.reshape(rows, -1, len(entries)) for x in slopes], 1),
            np.where(np.reshape(wild, (-1, 1, 1)), np.inf, rest).reshape(rows, -1),
        )

    def _unit(self, term: Attended) -> float:
        steps = [term, *filter(None, [_shares(term)])]
        return max(float(np.finfo(each.dtype).eps) / 2 for each in steps)

    def _one_key(self, rounding: Rounding, cones: Cones, query: int) -> tuple[Floats, Floats]:
        """Its weight and the doubt in that, by cone and token. More keys only shrink a share: two corners bound it."""
        few, many = cones.low[:, self._columns], cones.high[:, self._columns]
        assert (cones.low[:, -1] == 1).all() and (cones.high[:, -1] == 1).all() and few.any(1).all()
        scores = np.broadcast_to(self._row(rounding, query), few.shape)
        low, high = rounding.bounds(scores, many)[0], rounding.bounds(scores, few)[1]
        found = rounding.weights(np.clip(low, 0, high).ravel(), high.ravel())
        weights, doubt = (x.reshape(few.shape) * (many > 0) for x in (found.centre.astype(np.float64), found.spread))
        return weights, doubt

    def _rounded_form(self, term: Mixed, cones: Cones, queries: Ints) -> Form:
        """A token's keys weigh their count times a weight. They also weigh about what they would with no rounding."""
        few, many = cones.low[:, self._columns], cones.high[:, self._columns]
        (count, keys), roundings = few.shape, self.roundings[term]
        error = _gamma((many.sum(1, keepdims=True) + 24 + 2 * UNDERFLOW) * self._unit(term))
        least, most = self._weights(term, cones, queries)
        centre, rest = np.zeros((2, count, len(queries), term.head.size))
        slopes = np.zeros((count, len(queries), len(roundings), keys, term.head.size))
        for (at, query), (number, rounding) in itertools.product(enumerate(queries), enumerate(roundings)):
            (entries, values), (weights, doubt) = self._values(rounding), self._one_key(rounding, cones, query)
            corners = np.array([times * (weights + sign * doubt) for times in (few, many) for sign in (-1, 1)])
            moved = many * (rounding.deviation + TINY)
            low = np.maximum(corners.min(0), least[:, at, rounding.number] * (1 - error) - moved)
            high = np.minimum(corners.max(0), most[:, at, rounding.number] * (1 + error) + moved)
            top = np.maximum(np.abs(low), np.abs(high))
            centre[:, at, entries] = (low + high) / 2 @ values.centre
            slopes[:, at, number][..., entries] = (high - low)[..., None] / 2 * values.centre
            rest[:, at, entries] = top @ values.spread + error * (top @ (np.abs(values.centre) + values.spread)) + TINY
        rows = count * len(queries)
        return Form(centre.reshape(rows, -1), slopes.reshape(rows, -1, term.head.size), rest.reshape(rows, -1))

    def _rounded(self, term: Mixed, cones: Cones, queries: Ints) -> Cells:
        """By cone, query and entry. It is exact where the weights are certain and no sum is rounded."""
        few, many = cones.low[:, self._columns], cones.high[:, self._columns]
        centre, radius = np.zeros((2, len(few), len(queries), term.head.size))
        for (at, query), rounding in itertools.product(enumerate(queries), self.roundings[term]):
            (entries, values), (weights, doubt) = self._values(rounding), self._one_key(rounding, cones, query)
            total = rounding.total(weights, many, values)
            # What the keys that may be missing, and the weights in doubt, may change; and the rounding of that sum.
            size = np.abs(values.centre) + values.spread
            moved = (np.abs(weights) * (many - few) + doubt * many) @ size
            error = _gamma((many.sum(1, keepdims=True) + 2) * self._unit(term))
            moved += (moved > 0) * error * ((np.abs(weights) + doubt) * many @ size)
            centre[:, at, entries] = total.centre
            radius[:, at, entries] = np.where(error < 0.25, total.spread + moved, np.inf)
        return Cells(centre.astype(term.dtype), radius if radius.any() else None)

    def _row(self, rounding: Rounding, query: int) -> Floats:
        return np.asarray(self.scores[rounding.term].centre[rounding.number, query], np.float64)

    def _values(self, rounding: Rounding) -> tuple[Bools, Cells]:
        """Which entries a head fills, and its values for them, by token."""
        term = rounding.term
        entries = term.head.ravel() == rounding.number
        return entries, self._by_token(term.value).map(lambda x: x.reshape(len(x), -1)[:, term.source.ravel()[entries]])

    def pulls(self, read: int) -> Floats:
        """Roughly, the weight that one count of each column of a cone has: one row for each head and query."""
        rows = [np.ones((1, len(self.ids)))] * (self.pooled or self.rounds)
        for term, scores in self.scores.items():
            each = scores.centre[:, slice(None) if self.pooled else [read]].reshape(-1, len(self.ids)).astype(float)
            gap = each - each.max(1, keepdims=True)
            if self.kinds[term] != "softmax":
                gap = -40.0 * (each[:, :, None] < each[:, None, :]).sum(2)
            rows.append(np.exp(np.maximum(gap, -FAR)))
        return np.asarray(np.vstack(rows) @ (self._columns[:, None] == np.arange(len(self.about.tokens) + 1)))


def _shares(term: Attended) -> Shares | None:
    below = terms_below([term.weights], False) if isinstance(term, Mixed) and term.weights else []
    return next((each for each in below if isinstance(each, Shares)), None)


def _kind(term: Attended) -> Literal["mean", "softmax", "average", "unique"]:
    if isinstance(term, Mixed):
        return shares.kind if (shares := _shares(term)) else "mean"
    contest = term.contest
    if not contest.score or contest.softened or contest.resolution or term.dtype.kind != "f":
        raise NotCounting("it has unique hard attention")
    return "unique"


def _gamma(error: Floats) -> Floats:
    """The relative error of so many units of rounding in a row (Higham 2002, lemma 3.1)."""
    return np.where(error < 0.25, error / (1 - error), np.inf)
