"""Attention whose weights sum to 1, and mean pooling, over a set of count vectors."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from starfree.base.arrays import Array, Floats, Ints
from starfree.extract.bounds.forms import OWN, TINY, Form, gamma
from starfree.extract.bounds.intervals import Cells
from starfree.extract.counts.cones import Cones
from starfree.extract.lift.network import Attended, Mixed
from starfree.extract.tables.counting import UNDERFLOW_GAP

Kind = Literal["mean", "softmax", "average", "unique"]

FAR = 300.0  # a gap between scores whose exponential float64 still holds, with room for the counts


class Odds(NamedTuple):
    """By head, query, j and k: bounds on the weight of one key j over that of one key k. They are 0 where j is k."""

    least: Floats
    most: Floats
    may_beat: Floats  # 1 where j may take all of k's weight, so that `most` is no bound
    beats: Floats  # 1 where j surely does


class Average:
    """One attention operation or mean. `scores` are by head, query token and key token. Cones must be by token.

    If `real`, the sums over the keys are exact.
    """

    def __init__(self, term: Attended, kind: Kind, scores: Cells, real: bool) -> None:
        self.term, self.kind, self.scores, self.real = term, kind, scores, real
        self.unit = max(
            float(np.finfo(each.dtype).eps) / 2 for each in (term, isinstance(term, Mixed) and term.shares or term)
        )
        self._odds = _odds(kind, scores)

    def weights(self, cones: Cones, queries: Ints) -> tuple[Floats, Floats]:
        """Bound the exact total weight of the keys of each token: by cone, query, head and key token."""
        odds = Odds(*(x[:, queries] for x in self._odds))
        low, high, present = cones[:3]

        def rivals(counts: Array, each: Floats) -> Floats:
            return np.asarray(np.tensordot(counts, each, (1, 2)).swapaxes(1, 2))

        least = low[:, None, None] / (low[:, None, None] + rivals(high, odds.most))
        most = high[:, None, None] / (high[:, None, None] + rivals(low, odds.least))
        least = np.where((least > 0) & (rivals(high, odds.may_beat) == 0), least, 0)
        return least, np.where((high[:, None, None] > 0) & (rivals(present, odds.beats) == 0), most, 0)

    def form(self, cones: Cones, queries: Ints, values: Form) -> Form:
        """Enclose the result, with a row for each cone and query. `values` are by token, or by cone and token.

        Inside, the axes are cone, query, key and entry.
        """
        term, (count, keys), entries = self.term, cones.low.shape, self.term.source.ravel()
        centre, rest, radius = (
            np.broadcast_to(x, values.centre.shape)[:, entries].reshape(-1, 1, keys, len(entries))
            for x in (values.centre, values.rest, values.radius)
        )
        low, high = self.weights(cones, queries)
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
            unit, steps = self.unit, terms + 8
            if self.kind == "softmax":
                # Each exponential is off by a few units, and by the rounding of its distance from the top score.
                steps = steps + 16 + 2 * min(float(np.ptp(self.scores.centre)) + 1, UNDERFLOW_GAP)
                common = gamma(terms * unit)
                slopes.append((common * mean)[:, :, None, None] * in_head)
                moved = (leeway * np.abs(apart) + high * radius).sum(2)
                rest, size = rest + common * moved, size * (1 + common)
            lost = terms * max(float(info.smallest_subnormal), 1e-37) * (1 + (np.abs(centre) + radius).max(2))
            rest = rest + gamma(steps * unit) * size + 2 * lost
            if self.kind == "mean":  # the sum comes before the division
                rest = np.where(2 * terms * size < float(info.max), rest, np.inf)
        rows = count * len(queries)
        return Form(
            mean.reshape(rows, -1),
            np.concatenate([x.reshape(rows, -1, len(entries)) for x in slopes], 1),
            rest.reshape(rows, -1),
        )

    def hull(self, values: Cells, longest: float, mass: float = 0.0) -> Form:
        """Enclose the result at any position of any word of up to `longest` tokens, given `values` by token.

        The weights may differ from their shares by `mass` in all.
        """
        term = self.term
        centre, radius = (x.reshape(len(x), -1)[:, term.source.ravel()] for x in (values.centre, values.spread))
        low, high = (centre - radius).min(0, keepdims=True), (centre + radius).max(0, keepdims=True)
        size, info = np.maximum(-low, high), np.finfo(term.dtype)
        rest = (high - low) / 2 + (mass + OWN) * size
        if not self.real:
            error = gamma(np.array((2 * longest + 24 + 2 * UNDERFLOW_GAP) * self.unit)) * (1 + mass)
            rest = rest + error * size + 2 * longest * max(float(info.smallest_subnormal), 1e-37) * (1 + size)
            if self.kind == "mean":
                rest = np.where(2 * longest * size < float(info.max), rest, np.inf)
        return Form.of(Cells((low + high) / 2, rest)).shaped(*term.cell)


def _odds(kind: Kind, scores: Cells) -> Odds:
    others, scores = 1.0 - np.eye(scores.centre.shape[-1]), scores.map(lambda x: x.astype(np.float64))
    gap = scores.centre[..., :, None] - scores.centre[..., None, :]
    slack = scores.spread[..., :, None] + scores.spread[..., None, :]
    low, high = gap - slack, gap + slack
    if kind in ("softmax", "mean"):
        least, most = np.exp(np.minimum(low, FAR)), np.exp(np.clip(high, -FAR, FAR))
        return Odds(least * others, most * others, (high > FAR) * others, 0 * gap)
    tie = (low == 0) & (high == 0) & (kind == "average")  # else the order of the keys decides
    return Odds(tie * others, tie * others, ((high >= 0) & ~tie) * others, (low > 0) * others)
