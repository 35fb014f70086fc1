"""Heads that average, side by side: their scores and values, and what rounding does to their results."""

from __future__ import annotations

import numpy as np

from starfree.base.arrays import Floats, Ints
from starfree.verify.checker.errors import require
from starfree.verify.checker.forms import LARGEST, UNIT, Form, between
from starfree.verify.checker.kernels import Box, moved
from starfree.verify.checker.soft.enclosure import Enclosure
from starfree.verify.checker.transformers.terms import Rows, Term, below, pair_scores

# A softmax subtracts the top score, which rounds, and takes exp. Past a difference of 104 the weight underflows.
EXPONENT = (104 + 24) * UNIT
FAR = 300  # a gap between scores at which the lesser has no weight, and our own float64 does not yet underflow


class Layer:
    """The attention that `term` reads directly. `owner` has the head of each entry of the fetched `terms`."""

    def __init__(self, term: Term) -> None:
        self.terms = [each for each in below([term], lambda x: x.fetched) if each.fetched]
        self.selections = list(dict.fromkeys(each.selection for each in self.terms if each.selection))
        require(self.terms and all(x.weights != "one" for x in self.selections), "its attention does not average")
        require(not any(x.scores.depth for x in self.selections), "it has several layers of attention")
        sizes = [x.scores.example.size for x in self.selections]
        starts = dict(zip(self.selections, np.cumsum([0, *sizes]).tolist(), strict=False))
        self.owner: Ints = np.concatenate([x.heads + starts[x.selection] for x in self.terms if x.selection])
        self.weights = np.repeat([x.weights for x in self.selections], sizes)  # of each head

    def scores(self, queries: Rows, keys: Rows) -> Box:
        """By query, key and head, in float64."""
        shape = queries.count, keys.count
        boxes = [pair_scores(each, queries, keys) for each in self.selections]
        found = moved(lambda *parts: np.concatenate([np.broadcast_to(x, (len(x), *shape)) for x in parts]), *boxes)
        require(found.high.max() < 1e30, "a score may be infinite")
        return found.map(lambda x: x.transpose(1, 2, 0).astype(np.float64))

    def values(self, keys: Rows) -> Box:
        """By key and entry, in float64."""
        found = moved(lambda *parts: np.hstack(parts), *(keys.table(x.operands[0][0]) for x in self.terms))
        require(np.abs(found).max() < LARGEST, "a value is huge")
        return found.map(lambda x: x.astype(np.float64))

    def require_finite(self, output: Term, rows: Rows, values: Box, keys: float) -> None:
        """Show that no mixture of these values gives NaN. An output with a row for each position has no label then."""
        low, high = (np.tile(x, (rows.count, 1)) for x in (values.low.min(0), values.high.max(0)))
        found = Enclosure(rows, self.split(between(low, high).widened(error_of(values, keys))))
        require(np.isfinite(found.form(output).size).all() and not found.lost.any(), "it may give NaN")

    def split(self, results: Form) -> dict[Term, Form]:
        ends = np.cumsum([term.example.size for term in self.terms])
        return {
            x: results.entries(np.arange(end - x.example.size, end)) for x, end in zip(self.terms, ends, strict=True)
        }


def rounding(keys: float | Floats) -> Floats:
    """The relative error of a sum over so many keys, in any order, and of a few operations more."""
    error = (np.asarray(keys) + 8) * UNIT
    require(error.max() < 0.25, "it adds up too many keys")
    return np.asarray(error / (1 - error))


def error_of(values: Box, keys: float) -> Floats:
    """How far a head's result can be from the exact average of some values, with the run's own exponentials."""
    size = np.abs(values).max((0, 1))
    return np.asarray(2 * rounding(2 * keys) * size + 1e-30 * (1 + size))
