"""Affine bounds on the position-wise terms that follow attention, given such bounds on its results."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from starfree.base.arrays import Array, Bools, Floats
from starfree.verify.checker import forms
from starfree.verify.checker.errors import NoRule, Rejected, require
from starfree.verify.checker.forms import UNIT, Form, between, linear, times
from starfree.verify.checker.kernels import Box
from starfree.verify.checker.transformers.positionwise import MOVES
from starfree.verify.checker.transformers.terms import Rows, Term

ELEMENTARY = 20  # roundings, which is more than 4 ulp
ASSUMPTION = "exp, and any other elementary function after attention, is within 4 ulp of 1 or of its result"
SQUASHING = {"Relu": forms.relu, "Tanh": forms.tanh, "Sigmoid": forms.sigmoid}
# Convex or concave functions, each with the point between two ends at which it is farthest from its chord.
BENT: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "Pow": (np.square, lambda a, b: (a + b) / 2),
    "Reciprocal": (np.reciprocal, lambda a, b: np.sqrt(a * b)),
    "Sqrt": (np.sqrt, lambda a, b: ((np.sqrt(a) + np.sqrt(b)) / 2) ** 2),
}
_erf = np.vectorize(math.erf, otypes=[float])
SMOOTH: dict[object, Callable[..., Any]] = {  # functions whose second derivatives stay between -1 and 1
    "Erf": _erf,
    b"none": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    b"tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
}
PIECES = 16  # at whose ends a smooth function is evaluated


def _chord(x: Form, places: Floats, values: Floats, error: Floats, low: Floats, high: Floats) -> Form:
    """Enclose a function by the line through its first and last `places`. Between them it strays by `error` more."""
    slope = (values[-1] - values[0]) / np.maximum(places[-1] - places[0], 1e-300)
    gaps = values - slope * places
    return forms.near([(slope, x)], (gaps.max(0) + gaps.min(0)) / 2, np.ptp(gaps, axis=0) / 2 + error, low, high)


def _smooth(function: Callable[..., Any], x: Form) -> Form:
    places = np.linspace((x := x.tightened()).low, x.high, PIECES + 1)
    values, error = function(places), ((x.high - x.low) / PIECES) ** 2 / 8 + ELEMENTARY * UNIT * (1 + x.size)
    return _chord(x, places, values, error, values.min(0) - error, values.max(0) + error)


def _mean(x: Form, width: int) -> Form:
    """Of each run of so many entries. Numbers that are not negative have no negative mean, however it rounds."""
    matrix = np.kron(np.eye(x.low.shape[1] // width), np.full((width, 1), 1 / width))
    return linear(x, matrix, 0.0, width + 2).within(np.where((x.low < 0) @ matrix > 0, -np.inf, 0), np.inf)


class Enclosure:
    """Forms on `rows`, from those that are `given`. They mean nothing in the rows that are `lost`."""

    def __init__(self, rows: Rows, given: Mapping[Term, Form]) -> None:
        self.rows, self.known = rows, dict(given)
        self.symbols = max((x.slopes.shape[1] for x in given.values()), default=0)
        self.lost: Bools = np.zeros(rows.count, bool)

    def form(self, term: Term) -> Form:
        """Enclose the entries of a term, in their order."""
        if term not in self.known:
            require(term.example.dtype == np.float32 and len(term.axes) <= 1, "it is not float32 after attention")
            if term.depth:
                self.known[term] = self._computed(term, [x for x, _ in term.operands if x.example is not None])
            else:
                box = self.rows.table(term) if term.axes else Box.of(term.example.reshape(1, -1))
                self.known[term] = between(*(side.astype(np.float64) for side in box))
        return self.known[term]

    def require_holds(self, term: Term, true: Array | None) -> None:
        """Reject bounds on one row that miss what a real run gave."""
        low, high = (found := self.form(term)).low, found.high
        if not self.lost.any() and (true is None or not ((low <= true) & (true <= high)).all()):
            raise Rejected("a model's scores on a sample word are not among those that the check computed")

    def influence(self, symbols: int) -> Floats:
        """Estimate, by row, how much each of the first symbols widens the products so far. This only steers cuts."""
        found = np.zeros((self.rows.count, symbols))
        for x in (
            x for term, x in self.known.items() if term.depth and (term.op in ("MatMul", "Gemm") or term.fetched)
        ):
            shares = np.abs(x.slopes[:, :symbols]).sum(2) / (x.size.sum(1, keepdims=True) + 1e-30)
            found[:, : shares.shape[1]] += shares
        return found

    def _named(self, x: Form) -> Form:
        """Give symbols to the errors of a rule, so that they may cancel later."""
        self.symbols += x.centre.shape[1]
        return x.named(self.symbols - x.centre.shape[1])

    def _spread(self, x: Term, shape: tuple[int, ...]) -> Form:
        return self.form(x).entries(np.broadcast_to(np.arange(x.example.size).reshape(x.example.shape), shape).ravel())

    def _computed(self, term: Term, args: list[Term]) -> Form:
        op, given, shape, x = term.op, term.attributes, term.example.shape, args[0]
        if op in ("", *MOVES) and term.compute:
            data = args if op == "Concat" else args[:1]
            starts = np.cumsum([0, *(each.example.size for each in data)])
            numbers = [np.arange(a, b, dtype=np.float32) for a, b in zip(starts, starts[1:], strict=False)]
            boxes = [Box.of(k.reshape(each.example.shape)) for k, each in zip(numbers, data, strict=True)]
            source = term.compute(*boxes, *(Box.of(each.example) for each, _ in term.operands[len(data) :])).low
            return forms.joined([*map(self.form, data)]).entries(source.ravel().astype(np.int64))
        if op in ("Add", "Sub", "Mul", "Div"):
            left, right = (self._spread(each, shape) for each in args)
            if op in ("Add", "Sub"):
                return forms.add(left, right if op == "Add" else self._negated(right))
            if op == "Div":  # a divisor that is the same in all entries has one error for all
                self.known[inverse := Term(args[1].example, ())] = self._bent("Reciprocal", self.form(args[1]))
                right = self._spread(inverse, shape)
            return self._named(times(left, right)) if args[0].depth and args[1].depth else times(left, right)
        require(not any(each.axes for each in args[1:]), "a parameter depends on the word")
        width, inner = x.example.shape[-1], self.form(x)
        if op in ("MatMul", "Gemm"):
            matrix = args[1].example.T if given.get("transB") else args[1].example
            require(matrix.ndim == 2 and given.get("alpha", 1) == 1 == given.get("beta", 1), "it scales a product")
            bias = self._spread(args[2], shape).low if args[2:] else 0.0
            return linear(inner, np.kron(np.eye(x.example.size // width), matrix), bias, width + 1)
        if op in SQUASHING:
            return self._named(SQUASHING[op](inner))
        if op in ("Erf", "Gelu"):
            return self._named(_smooth(SMOOTH[op if op == "Erf" else given.get("approximate", b"none")], inner))
        if op in BENT and (op != "Pow" or args[1].example == 2):
            return self._bent(op, inner)
        if op == "Neg" or op == "Cast":  # from float32 to itself
            return self._negated(inner) if op == "Neg" else inner
        along = np.ravel(
            args[1].example if op == "ReduceMean" and args[1:] else given.get("axes", given.get("axis", -1))
        )
        if along.tolist() in ([-1], [x.example.ndim - 1]) and width > 1:
            if op == "ReduceMean" and term.example.size * width == x.example.size:
                return _mean(inner, width)
            if op in ("LayerNormalization", "RMSNormalization") and given.get("stash_type", 1) == 1:
                scaled = times(self._normalised(term, inner, width), self._spread(args[1], shape), 2)
                return forms.add(scaled, self._spread(args[2], shape)) if args[2:] else scaled
        raise NoRule(f"the small checker cannot bound a {op} after attention that averages")

    @staticmethod
    def _negated(x: Form) -> Form:
        return Form(-x.high, -x.low, -x.centre, x.rest, -x.slopes)

    def _bent(self, op: str, x: Form) -> Form:
        (function, farthest), x = BENT[op], x.tightened()
        if op != "Pow":  # these two are bounded on positive numbers only
            self.lost |= (outside := ~(x.low > 1e-14)).any(1)
            x = Form(np.where(outside, 1, x.low), np.where(outside, 1, x.high), x.centre, x.rest, x.slopes)
        places = np.array([x.low, farthest(x.low, x.high), np.clip(0, x.low, x.high), x.high])
        values = function(places)
        low, high = forms.rounded(values.min(0), values.max(0), ELEMENTARY)
        return self._named(_chord(x, places, values, ELEMENTARY * UNIT * high, np.maximum(low, 0), high))

    def _normalised(self, term: Term, x: Form, width: int) -> Form:
        """The variance may be computed as a difference of two means, so its error grows with the square of the mean."""
        count, error = x.low.shape[1] // width, 4 * (width + 8) * UNIT
        centred, noise = x, 0.0 * _mean(x, width).size
        if term.op == "LayerNormalization":
            noise = 2 * _mean(x, width).size ** 2
            centred = linear(x, np.kron(np.eye(count), np.eye(width) - 1 / width), 0.0, 2 * width + 8)
        variance = _mean(self._bent("Pow", centred), width)
        variance = Form(
            variance.low * (1 - error), variance.high * (1 + error), variance.centre,
            variance.rest + error * variance.high, variance.slopes,
        ).widened(error * noise)  # fmt: skip
        epsilon = np.full((1, count), term.attributes.get("epsilon", 1e-5))
        inverse = self._bent("Reciprocal", self._bent("Sqrt", forms.add(variance, between(epsilon, epsilon))))
        return self._named(times(centred, inverse.entries(np.arange(count).repeat(width))))
