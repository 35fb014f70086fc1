"""Attention whose weights are rounded: counts matter only until the weights round to zero, so it is finite-state."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from starfree.base.arrays import Array, Bools, Floats, Ints, distinct_rows
from starfree.base.errors import Undecided
from starfree.extract.bounds.intervals import Cells
from starfree.extract.lift.evaluate import KEY, QUERY, Evaluation, along
from starfree.extract.lift.network import Computed, Mixed, Shares, terms_below
from starfree.extract.tables.classes import Classes
from starfree.extract.tables.recency import is_entrywise
from starfree.extract.tables.scoring import Region, Scoring
from starfree.logic import program as p

UNDERFLOW_GAP = 110.0  # a score this far below the top has the weight 0 in float32
REMEDY = "Try --max-length, or `starfree discretise`."


def counts_without_bound(term: Mixed) -> Undecided:
    return Undecided(
        f"the {term.attention.node} averages over all positions, so the model counts without bound", REMEDY
    )


class Rounding:
    """How one head rounds its *shares*, the outputs of its softmax or average, to the weights that it uses.

    In the methods' arguments, row m has `counts[m, k]` keys of score `scores[m, k]`.
    """

    def __init__(self, term: Mixed, scoring: Scoring, number: int) -> None:
        self.term, self.scoring, self.number = term, scoring, number
        assert term.weights
        steps = [each for each in terms_below([term.weights], False) if not each.constant]
        self.shares = next(each for each in steps if isinstance(each, Shares))
        own = [each for each in steps if each.serial > self.shares.serial]
        outside = [arg for each in own for arg in each.args if not arg.constant and arg.serial < self.shares.serial]
        if outside or scoring.biases or not all(is_entrywise(each) and each.cell == self.shares.cell for each in own):
            raise counts_without_bound(term)
        self.unit = float(np.finfo(self.shares.dtype).eps) / 2
        self.real = any(isinstance(each, Computed) and each.real for each in steps)  # bounds must hold exact shares too
        self.leaks = False  # whether a finite mask hides keys, which in exact arithmetic keep some weight

    def weights(self, low: Floats, high: Floats, noting: bool = False) -> Cells:
        """Enclose the weight of a share that lies between `low` and `high`."""
        kind = self.shares.dtype
        roles = tuple(KEY if k == self.term.attention.key else QUERY for k in self.shares.varying)
        # The interval must end at `high` exactly, for a share may sit on a rounding boundary and never pass it.
        top = high.astype(kind)
        centre = np.minimum(((low + top) / 2).astype(kind), top)
        centre = np.where(2.0 * centre - top > low.astype(kind), np.nextafter(centre, kind.type(0)), centre)
        shape = (len(low), *self.shares.cell)
        cells = Cells(centre, top.astype(np.float64) - centre).map(
            lambda x: np.broadcast_to(x.reshape(-1, *[1] * (len(shape) - 1)), shape)
        )
        evaluation = Evaluation({}, self.scoring.fidelity if noting else None)
        evaluation.values[self.shares, roles] = along(cells, QUERY)
        assert self.term.weights
        return evaluation.value((self.term.weights, roles)).map(lambda x: x.reshape(-1, len(low))[self.number])

    @cached_property
    def deviation(self) -> float:
        """A bound on the distance of any weight from its share."""
        ends = np.arange((1 << 16) + 65) / (1 << 16)
        found = self.weights(ends[:-1], ends[1:])
        return float((np.abs(found.centre - ends[:-1]) + found.spread).max() + ends[1])

    def each_weight(self, low: float, high: float) -> Floats | None:
        """Return all weights of the shares from `low` to `high`, or None if there are too many to try."""
        kind = self.shares.dtype
        first, last = np.array([low, high], kind).view(f"i{kind.itemsize}").tolist()
        if not 0 <= first <= last < first + (1 << 17):
            return None
        shares = np.arange(first, last + 1, dtype=f"i{kind.itemsize}").view(kind).astype(np.float64)
        found = self.weights(shares, shares)
        return None if found.spread.any() else np.unique(found.centre).astype(np.float64)

    def bounds(self, scores: Floats, counts: Array) -> tuple[Floats, Floats]:
        """Bound the share of one key with each score, as onnxruntime computes it in any order.

        For a score above all that occur, it is the share of the first such key to come.
        """
        gap = scores - np.where(counts > 0, scores, -np.inf).max(1, keepdims=True)
        odds = np.exp(np.clip(gap, -700, 700) if self.shares.kind == "softmax" else 700 * np.sign(gap))
        tops, total = (counts * (gap == 0)).sum(1, keepdims=True), (counts * odds).sum(1, keepdims=True)
        error = (counts.sum(1, keepdims=True) + 16 + 2 * min(float(np.ptp(scores)), UNDERFLOW_GAP)) * self.unit
        share = odds / (total + odds * (gap > 0))
        low, high = share * (1 - error), share * (1 + error) + 1e-37
        # The top keys add exactly 1 each, so their share is never above 1 / tops, and is that if they are alone.
        exact = (1 / tops).astype(self.shares.dtype)
        alone = (gap == 0) & ((counts * (gap < 0) * (odds > 1e-300)).sum(1, keepdims=True) == 0)
        capped = gap == 0
        if self.real:  # 1 / tops must be a float, and no exponential underflows
            capped = capped & (exact * tops == 1)
            alone = alone & capped
            if self.shares.kind == "softmax":
                alone &= ((counts * (gap < 0)).sum(1, keepdims=True) == 0) & (not self.leaks)
        return np.where(alone, exact, low), np.where(capped, np.minimum(high, exact), high)

    def total(self, weights: Floats, counts: Array, values: Cells) -> Cells:
        """Enclose the sum of `counts` times `weights` times `values`, as onnxruntime computes it in any order."""
        entries, mass = values.centre.astype(np.float64), weights * counts
        total, size = mass @ entries, np.abs(mass) @ (np.abs(entries) + values.spread)
        kind, radius = self.term.dtype, np.abs(mass) @ values.spread
        if kind.kind == "f":
            info = np.finfo(kind)  # of the sum, which need not be that of the shares
            unit, least, most = float(info.eps) / 2, float(info.smallest_subnormal), float(info.max) / 2
            # On a common grid, with room to spare, no partial sum is rounded in any order.
            grid = _quantum(weights) * _quantum(entries)
            rounded = (size * unit >= grid) | (grid < least) | (values.radius is not None)
            steps = ((weights != 0) * counts).sum(1, keepdims=True) + 2
            radius += rounded * 2 * steps * (unit * size + least * (size > 0))
        else:
            most = min(np.iinfo(kind).max, 2**53)
        fits = size < most  # or else a partial sum may overflow
        radius = np.where(fits, radius, np.inf)
        return Cells(np.where(fits, total, 0).astype(kind), radius if radius.any() else None)


class RoundedHead(p.CountingRule):
    """A head with rounded weights, as a counting rule of a program. `sums` numbers its outputs."""

    def __init__(
        self, term: Mixed, scoring: Scoring, number: int, values: Classes, shorten: Callable[[int, str], None]
    ) -> None:
        self.scoring, self.number, self.values, self.shorten = scoring, number, values, shorten
        self.name = f"head {number} of the {term.attention.node}"
        self.sums = Classes(f"the sums of {self.name}", True)
        self.reach = math.inf  # the most keys whose weights are certain
        self.rounding = Rounding(term, scoring, number)
        if not self._vanishes(np.array([1.01e-6]))[0]:
            raise counts_without_bound(term)
        sizes = np.unique(np.geomspace(1, 1e6, 2000).astype(np.int64))
        self.saturation = int(sizes[self._vanishes(1 / sizes).argmax()])  # so many equal keys all weigh 0
        self.visible, self.hidden = scoring.split(number)
        self.side = side_of(self.visible, self.name)

    def _vanishes(self, high: Floats) -> Bools:
        found = self.rounding.weights(np.zeros(len(high)), high)
        return np.asarray((found.spread == 0) & (found.centre == 0))

    def scores(self, queries: Ints, keys: Ints) -> Floats:
        seen = self.scoring.of_head(self.number, queries, keys, self.visible[0].at)[0]
        if seen.spread.any() or not np.isfinite(seen.centre).all():
            raise Undecided(f"the scores of {self.name} are not exact and finite", "Round them, as `discretise` does.")
        for region in self.hidden:
            masked = self.scoring.of_head(self.number, queries, keys, region.at)[0]
            if not self.scoring.keeps_apart(self.number, seen, masked, UNDERFLOW_GAP):
                raise Undecided(f"the mask of {self.name} leaves some weight on the keys that it hides", REMEDY)
            self.rounding.leaks |= bool(np.isfinite(masked.centre).any())
        return seen.centre.astype(np.float64)

    def spent(self, scores: Floats, counts: Ints) -> Bools:
        """Tell which keys have the weight 0 for good. More keys can only shrink a share.

        Past `reach` nothing is claimed, so nothing need be remembered.
        """
        high = self.rounding.bounds(scores, counts)[1]
        distinct, back = np.unique(high, return_inverse=True)
        return np.asarray(
            self._vanishes(distinct)[back].reshape(high.shape) | (counts.sum(1, keepdims=True) > self.reach)
        )

    def saturated(self, scores: Floats, counts: Ints) -> Ints:
        if self.rounding.shares.kind == "softmax":
            return counts
        top = np.where(counts > 0, scores, -np.inf).max(1, keepdims=True)
        return np.asarray(np.minimum(counts, self.saturation) * (scores == top))

    def read(self, scores: Floats, values: Ints, counts: Ints) -> Ints:
        low, high = self.rounding.bounds(scores, counts)
        counted = (counts > 0) & (values >= 0)
        weights = np.zeros(counts.shape)
        if counted.any():
            first, back = distinct_rows(pairs := np.column_stack([low[counted], high[counted]]))
            found = self.rounding.weights(pairs[first, 0], pairs[first, 1], noting=True)
            if len(doubtful := np.nonzero(counted)[0][found.spread[back] != 0]):
                self.reach = min(self.reach, int(counts[doubtful].sum(1).min()) - 1)
                why = f"past {self.reach:,} positions, the order of a sum may decide how {self.name} rounds a weight"
                self.shorten(int(self.reach), why)
            weights[counted] = found.centre[back]
        total = self.rounding.total(weights, counts, self.values.column(0, np.maximum(values, 0)))
        return self.sums.add([total], len(counts))


def _quantum(numbers: Floats) -> float:
    """Return the largest power of two that divides them all."""
    mantissa, exponent = np.frexp(np.unique(numbers[numbers != 0]))
    whole = np.ldexp(np.abs(mantissa), 53).astype(np.int64)
    return float(np.ldexp((whole & -whole).astype(np.float64), exponent - 53).min(initial=math.inf))


def side_of(visible: list[Region], name: str) -> p.Side:
    sides: dict[tuple[tuple[float, float], ...], p.Side] = {
        ((-math.inf, 0),): "left",
        ((0, math.inf),): "right",
        ((-math.inf, math.inf),): "both",
    }
    if (shape := tuple(region[:2] for region in visible)) not in sides:
        raise Undecided(f"{name} averages under a strict mask, a window or a position bias", REMEDY)
    return sides[shape]
