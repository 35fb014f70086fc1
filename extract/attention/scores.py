"""The tensors inside attention, which belong to a pair of positions: scores, and the weights that softmax gives."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from starfree.base.arrays import Array, Bools, Floats, Ints, numbered
from starfree.extract.attention.entries import (
    Circuit,
    Entries,
    Layout,
    Unreadable,
    by_position,
    check_precision,
    one_position,
    vectors,
)
from starfree.extract.attention.transformer import Attention, Constant
from starfree.extract.bounds.forms import OWN

HIDING = 5000.0  # a key is hidden if its bias is this far below another's
NEGLIGIBLE_GAP = 200.0  # a score this far below another gets a weight that underflows
HUGE = 1e30  # no smaller number is near overflow


@dataclass(frozen=True, eq=False)
class Scores:
    """Each entry is `scale * left[left_of] . right[right_of] + bias`, where the factors have a row for each vector."""

    left: Entries
    right: Entries
    left_of: Ints
    right_of: Ints
    scale: Floats
    bias: Floats
    bias_size: Floats  # the sum of the magnitudes that made up the bias
    roundings: int
    growth: float = 1.0  # no product was ever scaled by more

    @classmethod
    def of_product(cls, left: Entries, right: Entries, layout: Layout) -> Scores:
        zeros, factors = np.zeros(layout.left_of.shape), (left.take(layout.left), right.take(layout.right))
        return cls(*factors, layout.left_of, layout.right_of, zeros + 1, zeros, zeros, layout.left.shape[1] + 2)

    @classmethod
    def of_keys(cls, keys: Entries, dtype: np.dtype[Any]) -> Scores:
        """Return scores that depend on the key alone, as those of a learned query do."""
        which = numbered(keys.at.shape)
        layout = Layout(np.zeros((1, 1), np.int64), which.reshape(-1, 1), 0 * which, which)
        return cls.of_product(Entries.constant(np.ones(1, dtype)), keys, layout)

    def take(self, index: Ints) -> Scores:
        fields = ("left_of", "right_of", "scale", "bias", "bias_size")
        return replace(self, **{name: getattr(self, name).ravel()[index] for name in fields})

    def times(self, factor: Array) -> Scores:
        growth = self.growth * max(1.0, float(np.abs(factor).max()))
        if not (np.isfinite(factor).all() and growth < 1e9) or ((factor <= 0) & (self.bias_size > HUGE)).any():
            raise Unreadable("scales attention scores so that they may overflow")
        # A bias that overflowed stays infinite, so its size must not shrink.
        size = self.bias_size * np.maximum(1, np.abs(factor))
        changed = replace(self, scale=self.scale * factor, bias_size=size, roundings=self.roundings + 2, growth=growth)
        return changed._biased(self.bias * factor)

    def plus(self, term: Array) -> Scores:
        changed = replace(self, bias_size=self.bias_size + np.abs(term), roundings=self.roundings + 1)
        return changed._biased(self.bias + term)

    def filled(self, where: Bools, value: Array) -> Scores:
        size = np.where(where, np.abs(value), self.bias_size)
        changed = replace(self, scale=np.where(where, 0, self.scale), bias_size=size)
        return changed._biased(np.where(where, value, self.bias))

    def _biased(self, bias: Floats) -> Scores:
        if not (bias < HUGE).all():
            raise Unreadable("makes an attention score infinite or NaN")
        return replace(self, bias=bias)


@dataclass(frozen=True, eq=False)
class Weights:
    """The softmax of `scores`, whose shape is `(rows, keys)`. `entry` has the flat index there of each entry."""

    scores: Scores
    entry: Ints

    @classmethod
    def of(cls, scores: Scores, axes: list[int]) -> Weights:
        rows = vectors(scores.bias.shape, axes)
        return cls(scores.take(rows), np.argsort(rows, None).reshape(scores.bias.shape))

    def take(self, index: Ints) -> Weights:
        return Weights(self.scores, self.entry.ravel()[index])


def attend(
    circuit: Circuit, name: str, weights: Weights, values: Entries, layout: Layout, dtype: np.dtype[Any]
) -> Entries:
    """Add the attention that a product of weights and values completes, and return the product."""
    scores, taken = weights.scores, weights.entry.ravel()[layout.left]
    count = scores.bias.shape[1]
    if taken.shape[1] != count or (taken != taken[:, :1] // count * count + np.arange(count)).any():
        raise Unreadable("does not sum whole rows of attention weights")
    scores = scores.take(taken)
    sides = [(scores.left, scores.left_of), (scores.right, scores.right_of)]
    (queries, query_of), (keys, key_of) = sides if (scores.left_of == scores.left_of[:, :1]).all() else sides[::-1]
    query_at, key_at = one_position(queries.at), one_position(keys.at)
    if query_at is None or key_at is None or (query_of != query_of[:, :1]).any():
        raise Unreadable("has scores that are not those of one query for each key")

    positions, rows = by_position(query_at[query_of[:, 0]])  # a row of weights for each position and head
    entries = by_position(layout.left_of)[1][rows]  # of the result, by position, head and feature
    key_of, columns = key_of[rows], layout.right_of.ravel()[entries]
    key_positions = key_at[key_of[0, 0]]
    if (key_of != key_of[0]).any() or (columns != columns[0]).any() or len(set(key_positions.tolist())) < count:
        raise Unreadable("does not give each query the same keys and values, one for each position")

    def cells(factor: Entries, which: Ints) -> Entries:
        return factor.take(numbered(factor.at.shape)[which])

    check_precision(dtype)
    rounding = 1.01 * (scores.roundings + 2) * max(float(np.finfo(dtype).eps) / 2, OWN)
    scale, bias, size, largest = _masked(scores.take(numbered(scores.bias.shape)[rows]), rounding)

    def by_pair(values: Floats, otherwise: float) -> Floats:
        found = np.full((circuit.positions, circuit.positions, len(scale)), otherwise)
        found[positions[:, None], key_positions] = values.swapaxes(1, 2)
        return found

    term = Attention(
        name,
        circuit.operand(cells(queries, query_of[rows, 0]), positions),
        circuit.operand(cells(keys, key_of[0].T), key_positions),
        circuit.operand(values.take(np.moveaxis(layout.right[columns[0]], -1, 0)), key_positions),
        dtype, positions, key_positions, scale, by_pair(bias, -np.inf), by_pair(size, 0), rounding, largest,
    )  # fmt: skip
    at, wires = np.empty((2, entries.size), np.int64)
    at[entries], wires[entries] = positions[:, None, None], circuit.add(term, columns[0].size).reshape(columns[0].shape)
    return Entries(at.reshape(layout.left_of.shape), wires.reshape(layout.left_of.shape), deep=True)


def _masked(scores: Scores, rounding: float) -> tuple[Floats, Floats, Floats, float]:
    """Return `scale`, `bias`, `bias_size` and `largest_product`, for scores by position, head and key."""
    error = rounding * np.where(np.isfinite(scores.bias), scores.bias_size, 0)
    top = (scores.bias - error).max(-1, keepdims=True)
    if not (top > -HUGE).all():
        raise Unreadable("hides every key from some query")
    gap = top - (scores.bias + error)
    hidden = gap > HIDING
    scale = np.where(hidden, -np.inf, scores.scale).max((0, 2))
    if ((scores.scale != scale[:, None]) & ~hidden).any():
        raise Unreadable("scales the scores of one head by different factors")
    room = min(HUGE, float(gap.min(initial=np.inf, where=hidden)) - NEGLIGIBLE_GAP)
    largest = room / (2.1 * max(float(np.abs(scores.scale).max()), 1 / HUGE))
    bias, size = np.where(hidden, -np.inf, scores.bias), np.where(hidden, 0, scores.bias_size)
    return scale, bias, size, min(largest, HUGE / scores.growth)


def pool(circuit: Circuit, name: str, values: Entries, summed: bool, dtype: np.dtype[Any]) -> Ints:
    """Add the mean or the sum of each row of `values` as attention with equal weights, and return its wires."""
    check_precision(dtype)
    positions = values.at.max(0)
    if len(set(positions.tolist())) < len(positions):
        raise Unreadable("adds up both positions and features")
    bias = np.full((circuit.positions, circuit.positions, 1), -np.inf)
    bias[0, positions] = 0
    zero, value = Constant(np.zeros((1, 1), dtype)), values.take(numbered(values.at.shape).T[:, None])
    term = Attention(
        name, zero, zero, circuit.operand(value, positions), dtype, np.zeros(1, np.int64), positions,
        np.zeros(1), bias, np.zeros(bias.shape), 0.0, HUGE, len(positions) if summed else 1,
    )  # fmt: skip
    return circuit.add(term, len(values.at))
