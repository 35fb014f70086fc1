"""Show that the rows of a prefix do not depend on the tokens after it.

A prefix is run with zeros in place of the rows that come later. An axis of a tensor is *open* if its entries at those
later positions may therefore be wrong. Reading a tensor whole opens its rows' axis, which is how scores get their
axis of keys. Everything that is kept must be closed, and only these close an axis:

1. `Where`, if its condition is a constant that picks none of the later entries.
2. A softmax or hard maximum, if bounds put every later score far below an earlier one.
3. A weighted sum, if every later weight is 0 and every value is finite.
4. A gather, if it picks no later position.

What these need of the values becomes a guard, which is checked on every word. A word has each of its rows computed at
some stage, so the guards see its later keys and values too. By induction over the nodes, if no guard fails then every
closed tensor is that of the word's own run.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from starfree.base.arrays import Array
from starfree.extract.batch.prefixes import Plan, Step
from starfree.extract.batch.rules import Check, Unbatchable
from starfree.extract.ops.axes import subscripts
from starfree.extract.ops.table import is_causal
from starfree.extract.run.graph import node_name

LIMITS = [2.0**k for k in (40, 20, 12, 10, 8, 6, 5, 4, 3, 2)]  # on the size of queries and keys: the first that will do
GAP = 1024  # exp(-GAP) is 0 even in float64


@dataclass(frozen=True)
class Scores:
    """Bounds on scores. Given a limit on every entry of the `factors`, `ends` gives two tensors to lie between."""

    factors: tuple[str, ...]
    ends: Callable[[float], list[Array]]


class Guards:
    """The conditions under which `plan` may be run in stages that end at `ends`. Raises `Unbatchable`."""

    def __init__(self, plan: Plan, ends: list[int]) -> None:
        self._limits: dict[str, float] = {}  # on the size of a tensor's entries
        self._weights: list[tuple[str, int]] = []  # tensors that must be 0 at the later positions of an axis
        self._indices: list[str] = []  # tensors that must hold no later position
        self._plan, self._trace = plan, plan.trace
        self._stage = np.searchsorted(ends, np.arange(plan.positions), "right")
        self._open: dict[str, int] = {}
        self._scores: dict[str, Scores] = {}
        for step in plan.early:
            if not self._follow(step):
                raise Unbatchable(f"the {node_name(step.node)} may read later positions")
        if not self._open.keys().isdisjoint(plan.kept):
            raise Unbatchable("a tensor that is kept depends on later positions")

    def checks(self, stop: int) -> list[Check]:
        """Return the guards of the stage that ends at `stop`."""
        found: list[Check] = [(name, partial(_within, -limit, limit)) for name, limit in self._limits.items()]
        if stop < self._plan.positions:
            found += [(name, partial(_zero_from, stop, axis)) for name, axis in self._weights]
            found += [(name, partial(_within, 0, stop - 1)) for name in self._indices]
        return found

    def _follow(self, step: Step) -> bool:
        """Record whether the step's result is open. Return False if it may be wrong in any other way."""
        node, plan, whole = step.node, self._plan, self._plan.read_whole(step)
        opened = {k: self._open[name] for k, name in enumerate(node.input) if name in self._open}
        opened |= {k: plan.rows[name] for k, name in enumerate(node.input) if name in whole and step.cut[k] is None}
        if not opened:
            return True
        if 1 in opened and plan.may_fail(step):  # a zero could hide the failure
            return False
        if node.op_type == "Attention":
            return self._attention(step, opened)
        axis, *others = {step.parallel[k].get(own) for k, own in opened.items()}
        if axis is None or others:
            return len(opened) == 1 and self._closes(step, *opened.popitem())
        if not self._masks(step, axis, set(opened)):
            self._open.update((name, axis) for name in node.output if name)
            if scores := self._bounded(step):
                self._scores[node.output[0]] = scores
        return True

    def _later(self, rank: int, rows: int | None, keys: int) -> Array:
        """Return where the key belongs to a later stage than the row."""
        row, key = (self._stage.reshape([-1 if k == axis else 1 for k in range(rank)]) for axis in (rows, keys))
        return np.asarray(key > row)

    def _limit(self, names: tuple[str, ...], limit: float) -> None:
        self._limits |= {name: min(limit, self._limits.get(name, limit)) for name in names}

    def _masks(self, step: Step, axis: int, opened: set[int]) -> bool:
        """Return whether the step is a Where that picks none of the later entries (rule 1)."""
        node = step.node
        if node.op_type != "Where" or node.input[0] in self._plan.varying:
            return False
        picked = np.isin(np.where(self._trace[node.input[0]], 1, 2), list(opened))
        return not (picked & self._later(self._trace[node.output[0]].ndim, step.axis, axis)).any()

    def _bounded(self, step: Step) -> Scores | None:
        """Bound a product of queries and keys, scaled and shifted by constants. Rounding is monotone, so ends hold."""
        node, trace, result = step.node, self._trace, self._trace[step.node.output[0]]
        varying = [name for name in node.input if name in self._plan.varying]
        if result.dtype not in (np.float32, np.float64):
            return None
        if node.op_type in ("MatMul", "Einsum") and (terms := _two_factors(step)):
            if len(varying) < 2 or not self._open.keys().isdisjoint(varying):
                return None
            shapes = trace[varying[0]].shape + trace[varying[1]].shape
            sizes = dict(sorted(zip(terms[0] + terms[1], shapes, strict=True)))  # the larger, where one broadcasts
            return _products(varying, math.prod(sizes[letter] for letter in sizes.keys() - {*terms[2]}), result)
        facts, source = step.view.facts, self._scores.get(varying[0])
        linear = facts.rounding == "ieee" or node.op_type == "Where"  # in one operand, so monotone across zero too
        apply = np.divide if node.op_type == "Div" else facts.numpy if linear else None
        if not source or not apply or len(varying) > 1 or (node.op_type == "Div" and node.input[1] in varying):
            return None
        return Scores(
            source.factors,
            lambda limit: [
                apply(*(end if name in varying else trace[name] for name in node.input)) for end in source.ends(limit)
            ],
        )

    def _later_keys_lose(self, scores: Scores, rows: int, keys: int) -> bool:
        """Return whether every later score is far below an earlier one, and none is NaN (rule 2)."""
        for limit in LIMITS:
            with np.errstate(all="ignore"):
                ends = np.array(scores.ends(limit), np.float64)
            low, high, later = ends.min(0), ends.max(0), self._later(ends.ndim - 1, rows, keys)
            best = np.where(later, -np.inf, low).max(keys, keepdims=True)
            if (high < np.inf).all() and (~later | (high + GAP < best)).all():
                self._limit(scores.factors, limit)
                return True
        return False

    def _closes(self, step: Step, k: int, axis: int) -> bool:
        """Return whether the node, which mixes the open `axis` of its k-th input, leaves the later entries out."""
        node, plan, name = step.node, self._plan, step.node.input[k]
        shape = self._trace[name].shape
        if node.op_type in ("Softmax", "Hardmax", "ArgMax"):
            alone = all(own == axis or own in step.parallel[0] or size == 1 for own, size in enumerate(shape))
            return alone and name in self._scores and self._later_keys_lose(self._scores[name], plan.rows[name], axis)
        if k > 1 or len(node.input) < 2 or (other := node.input[1 - k]) not in plan.varying:
            return False
        if node.op_type in ("Gather", "GatherElements"):
            self._indices.append(other)
            return k == 0 and axis == step.view.axis()
        terms = _two_factors(step)
        if not terms or name in self._open or self._trace[name].itemsize < 4 or terms[k][axis] in terms[2]:
            return False
        keys = terms[1 - k].find(terms[k][axis])
        self._weights.append((other, keys))
        self._limit((name,), LIMITS[0])
        return keys >= 0 and self._trace[other].shape[keys] == plan.positions

    def _attention(self, step: Step, opened: dict[int, int]) -> bool:
        """Return whether an Attention node leaves the later keys and values out (rules 2 and 3)."""
        node, given, count = step.node, step.view.attributes, self._plan.positions
        queries, name = self._trace[node.input[0]], (*node.input, "")[3]
        if opened != dict.fromkeys((1, 2), queries.ndim - 2) or name in self._plan.varying or queries.itemsize < 4:
            return False
        mask = self._trace[name] if name else np.tri(count, dtype=bool) | (not is_causal(given))
        if mask.shape[-2:] != (count, count):
            return False
        bias = np.where(mask, 0, -(2.0**100)) if mask.dtype == bool else mask  # the kernel's own is lower still
        bias = bias.astype(queries.dtype)
        plain = _products(list(node.input[:2]), queries.shape[-1] * max(1, abs(given.get("scale", 1))), bias)
        scores = Scores(plain.factors, lambda limit: [end + bias for end in plain.ends(limit)])
        self._limit((node.input[2],), LIMITS[0])
        return self._later_keys_lose(scores, bias.ndim - 2, bias.ndim - 1)


def _two_factors(step: Step) -> list[str] | None:
    """Return the subscripts of the two factors of a product, and of its result."""
    product = subscripts(step.view)
    return [*product[0][:2], product[1]] if product and (len(product[0]) == 2 or step.view.op == "Gemm") else None


def _products(factors: list[str], terms: float, like: Array) -> Scores:
    """Bound sums of so many products. Doubling the bound allows for their rounding."""
    return Scores(tuple(factors), lambda limit: [np.full_like(like, sign * terms * limit**2) for sign in (-2, 2)])


def _within(low: float, high: float, values: Array) -> bool:
    """Return whether all values lie between the two, so that none is NaN."""
    return bool(low <= float(values.min()) and float(values.max()) <= high)


def _zero_from(start: int, axis: int, weights: Array) -> bool:
    return not np.moveaxis(weights, axis + 1, 0)[start:].any()
