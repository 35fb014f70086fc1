"""Attention whose weights are rounded, over a set of count vectors."""

from __future__ import annotations

import itertools
import math

import numpy as np

from starfree.base.arrays import Bools, Floats, Ints
from starfree.extract.bounds.forms import TINY, Form, gamma
from starfree.extract.bounds.intervals import Cells
from starfree.extract.counts.average import Average
from starfree.extract.counts.cones import Cones
from starfree.extract.lift.network import Mixed
from starfree.extract.tables.counting import UNDERFLOW_GAP, Rounding
from starfree.extract.tables.scoring import Scoring

MOST_CASES = 256  # ways in which the doubtful weights of one vector may round


class RoundedSum:
    """Encloses one attention operation. `average` is the same one with no rounding, and `values` are by token.

    Cones must be by token, hold the counts themselves rather than multiples, and have a token that is sure to occur.
    """

    def __init__(self, term: Mixed, scoring: Scoring, average: Average, values: Cells) -> None:
        self.term, self.average, self.values = term, average, values.map(lambda x: x.reshape(len(x), -1))
        self.roundings = [Rounding(term, scoring, head) for head in np.unique(term.head).tolist()]

    def form(self, cones: Cones, queries: Ints) -> Form:
        """Enclose the result. A token's keys weigh count times weight, which is also near their unrounded share."""
        few, many = cones.low, cones.high
        (count, keys), roundings = few.shape, self.roundings
        error = gamma((many.sum(1, keepdims=True) + 24 + 2 * UNDERFLOW_GAP) * self.average.unit)
        least, most = self.average.weights(cones, queries)
        centre, rest = np.zeros((2, count, len(queries), self.term.head.size))
        slopes = np.zeros((count, len(queries), len(roundings), keys, self.term.head.size))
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
        return Form(centre.reshape(rows, -1), slopes.reshape(rows, -1, self.term.head.size), rest.reshape(rows, -1))

    def cells(self, cones: Cones, queries: Ints) -> Cells:
        """Enclose the result by cone, query and entry: exactly, if the weights are certain and no sum is rounded."""
        few, many = cones.low, cones.high
        centre, radius = np.zeros((2, len(few), len(queries), self.term.head.size))
        for (at, query), rounding in itertools.product(enumerate(queries), self.roundings):
            (entries, values), (weights, doubt) = self._values(rounding), self._one_key(rounding, cones, query)
            total = rounding.total(weights, many, values)
            # What the keys that may be missing, and the weights in doubt, may change; and the rounding of that sum.
            size = np.abs(values.centre) + values.spread
            moved = (np.abs(weights) * (many - few) + doubt * many) @ size
            error = gamma((many.sum(1, keepdims=True) + 2) * self.average.unit)
            moved += (moved > 0) * error * ((np.abs(weights) + doubt) * many @ size)
            centre[:, at, entries] = total.centre
            radius[:, at, entries] = np.where(error < 0.25, total.spread + moved, np.inf)
        return Cells(centre.astype(self.term.dtype), radius if radius.any() else None)

    def cases(self, counts: Floats, query: int) -> Cells | None:
        """Return a row for each way in which one vector's doubtful weights may round, or None if they are many.

        The keys of one token have one score, and so one weight, unless the softmax kernel rounds by position.
        """
        roundings, options = self.roundings, []
        if self.average.kind == "softmax" and roundings[0].shares.dtype != np.float32:
            return None
        for rounding in roundings:
            low, high = (x[0] for x in rounding.bounds(self._row(rounding, query)[None], counts[None]))
            found = rounding.weights(low, high)
            for k, count in enumerate(counts):
                each = rounding.each_weight(low[k], high[k]) if count and found.spread[k] else found.centre[k : k + 1]
                if each is None:
                    return None
                options.append(each * (count > 0))
        if not 1 < math.prod(map(len, options)) <= MOST_CASES:
            return None
        cases = np.array(list(itertools.product(*options)), np.float64).reshape(-1, len(roundings), len(counts))
        centre, radius = np.zeros((2, len(cases), self.term.head.size))
        for rounding, weights in zip(roundings, cases.swapaxes(0, 1), strict=True):
            entries, values = self._values(rounding)
            total = rounding.total(weights, counts, values)
            centre[:, entries], radius[:, entries] = total.centre, total.spread
        return Cells(centre.astype(self.term.dtype), radius if radius.any() else None)

    def _one_key(self, rounding: Rounding, cones: Cones, query: int) -> tuple[Floats, Floats]:
        """Return one key's weight and its radius, by cone and token. More keys only shrink it, so corners bound it."""
        few, many = cones.low, cones.high
        scores = np.broadcast_to(self._row(rounding, query), few.shape)
        low, high = rounding.bounds(scores, many)[0], rounding.bounds(scores, few)[1]
        found = rounding.weights(np.clip(low, 0, high).ravel(), high.ravel())
        weights, doubt = (x.reshape(few.shape) * (many > 0) for x in (found.centre.astype(np.float64), found.spread))
        return weights, doubt

    def _row(self, rounding: Rounding, query: int) -> Floats:
        return np.asarray(self.average.scores.centre[rounding.number, query], np.float64)

    def _values(self, rounding: Rounding) -> tuple[Bools, Cells]:
        """Return which entries a head fills, and its values for them, by token."""
        entries = self.term.head.ravel() == rounding.number
        return entries, self.values.map(lambda x: x[:, self.term.source.ravel()[entries]])
