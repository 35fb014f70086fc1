"""Models whose label is a function of how often each token occurs, and of the token at which they are read.

That is one layer of softmax or average-hard attention that sees every key, then perhaps mean pooling. In exact
arithmetic the order of the tokens does not matter. In floating point it does, by an amount that grows with the length.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from starfree.base.arrays import Floats, Ints
from starfree.base.errors import Undecided
from starfree.extract.lift.network import Bias, Mixed, Network, Offsets, Positions, Shares, Term, Tokens
from starfree.extract.runner import Runner
from starfree.extract.tables.evaluate import KEY, QUERY, Cells, Evaluation
from starfree.extract.tables.readout import certain_labels
from starfree.extract.tables.scoring import Scoring
from starfree.extract.tables.tally import UNDERFLOW, side_of
from starfree.logic.program import NO_LABEL, Fidelity


class Cones(NamedTuple):
    """Sets of count vectors. In set m, token k occurs if `present[k]`, and `low <= count[j] / count[k] <= high`."""

    present: Ints  # the tokens that occur
    low: Floats  # by set, j and k, over the tokens that occur
    high: Floats


class NotCounting(Undecided):
    def __init__(self, why: str) -> None:
        super().__init__(f"the label is not a function of counts alone: {why}")


class CountModel:
    """Tokens are the letters, then the prefix and the suffix. `scores[term]` is by head, query token and key token."""

    def __init__(self, network: Network, runner: Runner) -> None:
        self.network, self.about = network, runner.description
        self.ids = np.array([*self.about.tokens.values(), *self.about.prefix, *self.about.suffix])
        self.heads = [term for term in network.attention if isinstance(term, Mixed)]
        if not self.heads or len(self.heads) < len(network.attention):
            raise NotCounting("it has unique hard attention, or none")
        patterns = [term.pattern for term in network.terms if isinstance(term, Positions | Offsets)]
        biased = any(isinstance(term, Bias) for term in network.terms)
        if biased or self.about.min_probability is not None or any(each.classes > 1 for each in patterns):
            raise NotCounting("it depends on positions")
        if any(term.weights and (term.depth > 1 or not isinstance(term.weights, Shares)) for term in self.heads):
            raise NotCounting("it has several layers of attention, or rounds its weights")
        self.tokens: dict[Term, Cells] = {}  # the leaves, by token
        for term in network.terms:
            if isinstance(term, Tokens):
                self.tokens[term] = Cells(term.encode(self.ids))
            elif isinstance(term, Positions):  # which is the same everywhere
                self.tokens[term] = Cells(np.repeat(term.table, len(self.ids), 0))
        self.pooled = any(term.weights is None for term in self.heads)
        self.scorings = {term: Scoring(term.contest, Fidelity(), True) for term in self.heads if term.weights}
        self.visible: dict[Mixed, int] = {}  # an offset that each attention sees
        self.scores = {term: self._scores(term, scoring) for term, scoring in self.scorings.items()}
        # Which token is read: a fixed one of the frame, or the first or last letter. Pooling may read none.
        frame = self.about.suffix if network.read_last else self.about.prefix
        self.read = None if not frame else len(self.ids) - 1 if network.read_last else len(self.about.tokens)

    @property
    def label_count(self) -> int:
        binary = self.about.accept is not None or self.about.threshold is not None
        return 2 if binary else math.prod(self.network.output.cell)

    def _scores(self, term: Mixed, scoring: Scoring) -> Cells:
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

    def labels(self, cones: Cones, read: int, longest: float) -> Ints:
        """The one label of all framed words of up to `longest` tokens in each cone, or `NO_LABEL` if in doubt.

        If `longest` is infinite, sums are taken to be exact.
        """
        count, present = len(cones.low), cones.present
        rows = np.tile(present, count)  # each token that occurs, in each cone
        given = {term: cells.map(lambda x: x[rows]) for term, cells in self.tokens.items()}
        doubt = np.zeros(count, bool)

        def by_cone(term: Term, entries: Ints | slice = slice(None)) -> Cells:
            return Evaluation(given).cells(term).map(lambda x: x.reshape(count, len(present), -1)[..., entries])

        for term in sorted(self.heads, key=lambda term: term.depth):
            with np.errstate(invalid="ignore", over="ignore"):
                found = _mean_of(by_cone(term.value, term.source.ravel()), *self._weights(term, cones), longest, term)
            doubt |= ~np.isfinite(found.centre + found.spread).reshape(count, -1).all(1)
            given[term] = found.map(np.nan_to_num)
        scores = by_cone(self.network.output)
        doubt |= ~np.isfinite(scores.centre + scores.spread).all((1, 2))
        labels, _ = certain_labels(scores.map(lambda x: x[:, present.tolist().index(read)]), self.about)
        return np.where(doubt, NO_LABEL, labels)

    def _weights(self, term: Mixed, cones: Cones) -> tuple[Floats, Floats]:
        """Bounds on the weight of all keys of one token: by cone, query, key and entry of the cell."""
        present, count = cones.present, len(cones.present)
        least = most = np.ones(
            (1, count, count, count)
        )  # by head, query, j and k: the odds of one key j over one key k
        loses = np.zeros((1, count, count), bool)
        if isinstance(term.weights, Shares):
            scores = self.scores[term].map(lambda x: x[:, present][:, :, present].astype(np.float64))
            gap = scores.centre[..., :, None] - scores.centre[..., None, :]
            slack = (scores.spread[..., :, None] + scores.spread[..., None, :]) * ~np.eye(count, dtype=bool)
            if term.weights.kind == "softmax":
                slack = slack + np.abs(gap) * np.finfo(term.dtype).eps
                least, most = (np.exp(np.clip(gap + sign * slack, -300, 300)) for sign in (-1, 1))
                least, most = least * (gap - slack > -300), np.where(gap + slack < 300, most, np.inf)
            elif ((slack > 0) & (np.abs(gap) <= slack)).any():
                raise Undecided(f"the {term.contest.node} has scores so close that their tie is not certain")
            else:
                least = most = 1.0 * (gap == 0)
                loses = np.asarray((gap > 0).any(-2))
        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
            low, high = (
                1 / np.nan_to_num(ratio[:, None, None] * odds, nan=0, posinf=np.inf).sum(-2) * ~loses
                for ratio, odds in ((cones.high, most), (cones.low, least))
            )
        heads = term.head.ravel() * (len(most) > 1)
        return np.moveaxis(low[:, heads], 1, -1), np.moveaxis(high[:, heads], 1, -1)


def _mean_of(values: Cells, low: Floats, high: Floats, longest: float, term: Mixed) -> Cells:
    """Weights between `low` and `high` that sum to 1, times values by cone, key and entry."""
    centre, spread = values.centre[:, None].astype(np.float64), values.spread[:, None]
    middle, leeway = (low + high) / 2, (high - low) / 2 + 1e-12 * high
    pivot = (middle * centre).sum(2, keepdims=True) / middle.sum(2, keepdims=True)
    # About the pivot, the middle weights contribute nothing. No mean leaves the hull of its values, either.
    reach = (leeway * np.abs(centre - pivot) + high * spread).sum(2)
    bottom = np.maximum(pivot[:, :, 0] - reach, np.where(high > 0, centre - spread, np.inf).min(2))
    top = np.minimum(pivot[:, :, 0] + reach, np.where(high > 0, centre + spread, -np.inf).max(2))
    size = np.minimum((high * (np.abs(centre) + spread)).sum(2), (np.abs(centre) + spread).max(2))
    # Two sums of up to `longest` terms, one for the weights and one for the values, each in any order.
    error = (longest + 16) * float(np.finfo(term.dtype).eps) if longest < math.inf else 1e-12
    rounding = (size * error / (1 - error) + 1e-30) if error < 0.5 else np.inf
    found = ((bottom + top) / 2).astype(term.dtype)
    radius = np.maximum(top - found, found - bottom) + rounding
    return Cells(found, radius).map(lambda x: x.reshape(-1, *term.cell))
