"""Affine arithmetic with intervals beside it, which encloses what float32 computes.

An operation is given the most roundings that any of its terms meets, so it allows for sums in any order, and for
products fused or not. Arrays have a row for each set, or one row for all, and then an axis of entries.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from starfree.base.arrays import Array, Floats
from starfree.verify.checker.errors import NoRule, Rejected

UNIT = 2.0**-24 * 1.0009  # of one rounding. The excess covers the products of up to `MOST_TERMS` such errors
OWN = 1e-12  # the relative error of this file's float64, in a sum of up to `MOST_TERMS`
MOST_TERMS = 8000
LARGEST, TINY = 1e15, 1e-21  # smaller numbers cannot overflow in one operation, nor lose more by underflow
CURVE = 1e-6 + 1e-14
OVERSHOOT = 16.0, 19.0
ASSUMPTIONS = (
    "the runtime's sigmoid and tanh are within 1e-06 of the true functions",
    "its sigmoid is never negative, and passes 1 only at arguments between 16 and 19",
    "a recurrent network is given fewer than 2^31 tokens",
)


@dataclass(frozen=True)
class Form:
    """The vectors between `low` and `high` that are within `rest` of `centre + symbols @ slopes`.

    A row's symbols lie between -1 and 1, and are the same in all forms. Slopes that are left off the end are 0.
    """

    low: Floats
    high: Floats
    centre: Floats
    rest: Floats
    slopes: Floats  # by row, symbol and entry

    @cached_property
    def size(self) -> Floats:
        """A bound on absolute values. Every operation asks for it, and so excludes overflow and NaN."""
        if not (size := np.maximum(-self.low, self.high)).max() < LARGEST:
            raise Rejected("it does not rule out an overflow")
        return size

    @cached_property
    def radius(self) -> Floats:
        """How far the form reaches from its centre."""
        if self.slopes.shape[1] > MOST_TERMS:
            raise NoRule("the network is too wide for the small checker")
        return np.asarray((np.abs(self.slopes).sum(1) + self.rest) * (1 + OWN) + OWN * np.abs(self.centre))

    @cached_property
    def slack(self) -> Floats:
        """`rest`, with room for the errors of the float64 that next reads the form."""
        return self.rest + OWN * (self.radius + np.abs(self.centre) + self.size)

    def take(self, rows: Array) -> Form:
        return Form(*(x[rows % len(x)] for x in (self.low, self.high, self.centre, self.rest, self.slopes)))

    def entries(self, which: Array) -> Form:
        return Form(*(x[..., which] for x in (self.low, self.high, self.centre, self.rest, self.slopes)))

    def widened(self, error: Floats) -> Form:
        return Form(self.low - error, self.high + error, self.centre, self.rest + error, self.slopes)

    def within(self, low: Floats | float, high: Floats | float) -> Form:
        return Form(np.maximum(self.low, low), np.minimum(self.high, high), self.centre, self.rest, self.slopes)

    def tightened(self) -> Form:
        return self.within(self.centre - self.radius, self.centre + self.radius)

    def named(self, first: int) -> Form:
        """Turn each entry's `rest` into a symbol, from `first` on. An entry starts afresh if its interval says more."""
        box, width = between(self.low, self.high), self.centre.shape[1]
        kept = self.rest <= box.rest
        slopes = np.zeros((len(kept), first + width, width))
        slopes[:, : self.slopes.shape[1]] = self.slopes * kept[:, None]
        slopes[:, first + np.arange(width), np.arange(width)] = np.where(kept, self.rest, box.rest)
        return Form(self.low, self.high, np.where(kept, self.centre, box.centre), np.zeros(kept.shape), slopes)


def between(low: Floats, high: Floats) -> Form:
    rest = (high - low) / 2 + OWN * np.maximum(-low, high)
    return Form(low, high, (low + high) / 2, rest, np.zeros((1, 0, low.shape[1])))


def joined(parts: Sequence[Form]) -> Form:
    """The entries of several forms, side by side."""
    rows, symbols = max(len(x.centre) for x in parts), max(x.slopes.shape[1] for x in parts)
    padded = [
        (x.low, x.high, x.centre, x.rest, np.pad(x.slopes, ((0, 0), (0, symbols - x.slopes.shape[1]), (0, 0))))
        for x in parts
    ]
    columns = ([np.broadcast_to(x, (rows, *x.shape[1:])) for x in each] for each in zip(*padded, strict=True))
    return Form(*(np.concatenate(each, -1) for each in columns))


def linear(x: Form, weights: Floats, bias: Floats | float, roundings: int) -> Form:
    """Enclose `x @ weights + bias`."""
    scale, middle = np.abs(weights), (x.low + x.high) / 2 @ weights + bias
    if max(roundings, len(weights)) > MOST_TERMS or not (size := x.size @ scale + np.abs(bias)).max() < LARGEST:
        raise NoRule("a sum is too long or too large for the small checker")
    error = (roundings * UNIT + 2 * OWN) * size + TINY * (1 + scale.max() / LARGEST)
    radius, rows = (x.high - x.low) / 2 @ scale + error, x.slopes.shape[:2]
    slopes = (x.slopes.reshape(-1, len(weights)) @ weights).reshape(*rows, weights.shape[1])
    return Form(
        middle - radius, middle + radius, x.centre @ weights + bias, x.slack @ scale + error, slopes
    ).tightened()


def near(terms: Sequence[tuple[Floats, Form]], offset: Floats, error: Floats, low: Floats, high: Floats) -> Form:
    """Enclose a value between `low` and `high` that is within `error` of a weighted sum of forms and `offset`."""
    centre = sum((factor * x.centre for factor, x in terms), offset)
    rest = sum((np.abs(factor) * x.slack for factor, x in terms), error * (1 + OWN) + OWN * np.abs(offset) + TINY)
    slopes = np.zeros((len(centre), max(x.slopes.shape[1] for _, x in terms), centre.shape[1]))
    for factor, x in terms:
        slopes[:, : x.slopes.shape[1]] += factor[:, None] * x.slopes
    return Form(low, high, centre, rest, slopes)


def rounded(low: Floats, high: Floats, roundings: int) -> tuple[Floats, Floats]:
    return low - roundings * UNIT * np.abs(low) - TINY, high + roundings * UNIT * np.abs(high) + TINY


def add(x: Form, y: Form) -> Form:
    one, error = np.ones((1, 1)), UNIT * (x.size + y.size)
    return near([(one, x), (one, y)], 0 * one, error, *rounded(x.low + y.low, x.high + y.high, 1))


def times(x: Form, y: Form, roundings: int = 1) -> Form:
    """Enclose `x * y`, which is `b * x + a * y - a * b + (x - a) * (y - b)`."""
    a, b = (x.low + x.high) / 2, (y.low + y.high) / 2
    corners = np.array([p * q for p in (x.low, x.high) for q in (y.low, y.high)])
    error = (x.high - a) * (y.high - b) + roundings * UNIT * x.size * y.size
    return near([(b, x), (a, y)], -a * b, error, *rounded(corners.min(0), corners.max(0), roundings))


def mix(gate: Form, off: Form, on: Form) -> Form:
    """Enclose `(1 - gate) * off + gate * on`, or `off + gate * (on - off)`, where `gate` is a sigmoid's result."""
    a, b = (gate.low + gate.high) / 2, (on.low + on.high - off.low - off.high) / 2
    rounding, pairs = (
        3 * UNIT * (on.size + off.size),
        [(z, y) for z in (gate.low, gate.high) for y in (off.low, off.high)],
    )
    low = np.min([(1 - z) * y + z * on.low for z, y in pairs], 0) - rounding - TINY
    high = np.max([(1 - z) * y + z * on.high for z, y in pairs], 0) + rounding + TINY
    error = (gate.high - a) * (on.high - off.low - b) + rounding
    return near([(1 - a, off), (a, on), (b, gate)], -a * b, error, low, high)


def _curve(x: Form, stretch: float, shift: float, most: Floats | float) -> Form:
    """Enclose `stretch * tanh(stretch * x) + shift`. Its gap from a line is extreme at an end or at equal slope."""
    low, high = stretch * x.low, stretch * x.high
    slope = np.clip((np.tanh(high) - np.tanh(low)) / np.maximum(high - low, OWN), OWN, 1)
    turn = np.arctanh(np.sqrt(1 - slope))
    places = np.array([low, high, np.clip(turn, low, high), np.clip(-turn, low, high)])
    gaps = stretch * (np.tanh(places) - slope * places)
    ends = stretch * np.tanh(low) + shift - CURVE, np.minimum(stretch * np.tanh(high) + shift + CURVE, most)
    offset, error = (gaps.max(0) + gaps.min(0)) / 2 + shift, (gaps.max(0) - gaps.min(0)) / 2 + CURVE
    return near([(stretch**2 * slope, x)], offset, error, *ends)


def tanh(x: Form) -> Form:
    return _curve(x.tightened(), 1, 0, np.inf)


def sigmoid(x: Form) -> Form:
    x = x.tightened()
    return _curve(x, 0.5, 0.5, np.where((x.high > OVERSHOOT[0]) & (x.low < OVERSHOOT[1]), np.inf, 1)).within(0, np.inf)


def relu(x: Form) -> Form:
    x = x.tightened()
    low, high = np.maximum(x.low, 0), np.maximum(x.high, 0)
    slope = np.clip((high - low) / np.maximum(x.high - x.low, TINY), x.low >= 0, 1)
    gap = np.maximum(low - slope * x.low, high - slope * x.high) / 2  # the function is convex, and not below the line
    return near([(slope, x)], gap, gap + OWN * x.size, low, high)
