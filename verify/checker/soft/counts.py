"""Bounds on a model whose label depends only on how often each token occurs, and on the token that is read."""

from __future__ import annotations

import functools

import numpy as np

from starfree.base.arrays import Bools, Floats
from starfree.base.budget import Budget
from starfree.verify.checker.errors import require
from starfree.verify.checker.forms import OWN, Form, between
from starfree.verify.checker.goals import possible_labels
from starfree.verify.checker.soft.enclosure import Enclosure
from starfree.verify.checker.soft.layer import EXPONENT, FAR, Layer, rounding
from starfree.verify.checker.transformers.lift import Network
from starfree.verify.checker.transformers.terms import TOKEN, Rows, Term, below, column

BATCH = 512


class Counts:
    """A *box* has bounds on a multiple of the counts: a column for each letter, and a last one for the number 1."""

    def __init__(self, network: Network, longest: float, budget: Budget) -> None:
        self.network, self.model, self.budget = network, (model := network.model), budget
        self.ids, self._layer = model.ids, functools.cache(Layer)
        self.columns = np.minimum(np.arange(len(self.ids)), len(model.tokens))  # of each token
        direct = below([network.output], lambda term: term.fetched)  # a mean alone does not ask which token is read
        self.reads = any(x is TOKEN or (x.selection and x.selection.weights != "mean") for x in direct)
        self._odds = functools.cache(self._odds_of)
        if network.output.end is None:
            require(network.output.depth == 1, "it has several layers of attention")
            layer, every = self._layer(network.output), Rows({TOKEN: column(self.ids)}, len(self.ids))
            layer.require_finite(network.output, every, layer.values(every), longest + model.frame)

    def _odds_of(self, layer: Layer, places: tuple[int, ...]) -> Floats:
        """Bounds on a rival key's weight over a key's, by side, query, head, the key's token and the rival's.

        Keys stand at the `places`: 0 is the query's own, -1 is to its left, and 1 to its right.
        """
        keys = [Rows({TOKEN: column(self.ids)}, len(self.ids), place) for place in (0, 1, -1)]
        scores = np.array([layer.scores(keys[0], each) for each in keys])[list(places)]
        low, high = scores[:, 0].min(0).swapaxes(1, 2), scores[:, 1].max(0).swapaxes(1, 2)
        exact_ties = (low == high)[:, layer.weights == "ties"].all()
        require(low.min() > -1e30 and exact_ties, "its attention depends on the order")
        least, most = low[:, :, None] - high[..., None], high[:, :, None] - low[..., None]
        soft = (layer.weights == "softmax")[:, None, None]  # otherwise a higher score takes all of a lower one's weight
        gaps = np.where(soft, [least - 2 * EXPONENT, most + 2 * EXPONENT], FAR * np.sign(least))
        return np.asarray(np.exp(np.clip(gaps, -FAR, FAR)) * (1 - np.eye(len(self.ids))))

    def _shares(self, layer: Layer, places: tuple[int, ...], query: int, low: Floats, high: Floats) -> Floats:
        """Bounds on the total weight of each token, by side, box, head and token."""
        odds, own = self._odds(layer, places)[:, query], np.array([low, high])[:, :, None, self.columns]
        rivals = np.einsum("sbk,shtk->sbht", own[::-1, :, 0], odds[::-1])
        return np.asarray(own / np.maximum(own + rivals, 1e-300))

    def enclosure(
        self, term: Term, query: int, low: Floats, high: Floats, longest: Floats, read: bool = True
    ) -> Enclosure:
        """Bounds at a position with this token: the one that is `read`, or else any."""
        layer, every = self._layer(term), Rows({TOKEN: column(self.ids)}, len(self.ids))
        lost, values = np.zeros(len(low), bool), []
        for inner in (each.operands[0][0] for each in layer.terms):
            if not inner.depth:
                values.append(np.array(every.table(inner), np.float64)[:, None].repeat(len(low), 1))
                continue
            below = [self.enclosure(inner, token, low, high, longest, False) for token in range(len(self.ids))]
            values.append(np.array([[x.form(inner).low, x.form(inner).high] for x in below]).transpose(1, 2, 0, 3))
            lost |= np.any([x.lost for x in below], 0)
        least, most = np.concatenate(values, -1)  # by box, token and entry
        size = between(least.min(1), most.max(1)).size
        places = (0, self.network.end or 1) if read else (0, 1, -1)
        few, many = self._shares(layer, places, query, low, high)[:, :, layer.owner].swapaxes(2, 3)
        # The shares sum to 1, so values may be measured from anywhere. From this pivot, their leeway matters least.
        centre, leeway = (least + most) / 2, (many - few) / 2 + OWN
        pivot = (leeway * centre).sum(1) / leeway.sum(1)
        mean = pivot + ((few + many) / 2 * (apart := centre - pivot[:, None])).sum(1)
        slopes = (leeway * apart)[:, :, None] * (layer.owner == np.arange(len(layer.weights))[:, None])
        weighed = np.minimum((many * np.maximum(-least, most)).sum(1), size)
        sums = np.where(layer.weights[layer.owner] == "softmax", 2.1, 1)  # a softmax's normaliser rounds too
        error = sums * rounding(longest[:, None] + self.model.frame) * weighed
        rest = (many * (most - least) / 2).sum(1) + error + OWN * size + 1e-30 * (1 + size)
        results = Form(mean - np.inf, mean + np.inf, mean, rest, slopes.reshape(len(low), -1, len(layer.owner)))
        queries = Rows({TOKEN: column(self.ids[[query] * len(low)])}, len(low))
        found = Enclosure(queries, layer.split(results.tightened()))
        found.lost |= lost
        return found

    def labels(self, query: int, low: Floats, high: Floats, longest: Floats) -> Bools:
        """By box and label, whether a word of up to `longest` letters may have it. A last column is for no label."""
        parts = []
        for rows in (slice(k, k + BATCH) for k in range(0, len(low), BATCH)):
            self.budget.check()
            found = self.enclosure(self.network.output, query, low[rows], high[rows], longest[rows])
            parts.append(np.column_stack([possible_labels(self.model, found.form(self.network.output)), found.lost]))
        return np.concatenate(parts)
