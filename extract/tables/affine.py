"""Affine arithmetic (Comba and Stolfi 1993) for position-wise terms whose inputs range over wide sets.

Intervals forget that entries move together, which costs a factor at every matrix. A form keeps the linear part.
Each rule bounds the exact result and adds the rounding of one run, so a form holds the values of the file and those
of exact arithmetic alike. An operator with no rule goes through intervals.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from starfree.base.arrays import Array, Bools, Floats
from starfree.base.errors import Undecided
from starfree.extract.lift.network import Computed, Rearranged, Term
from starfree.extract.lift.operators import NORMS
from starfree.extract.tables.bounds import ULPS
from starfree.extract.tables.evaluate import Cells, Evaluation

OWN = 1e-12  # relative: it covers our own rounding, in float64
TINY = 1e-30  # absolute: it covers underflow

# A bound on the second derivative at every x with |x| >= d, and the width of the range of the first.
CURVES: dict[str, tuple[Callable[[Floats], Floats], float]] = {
    "Tanh": (lambda d: np.minimum(0.77, 8 * np.exp(-2 * d)), 1.0),
    "Sigmoid": (lambda d: np.minimum(0.1, np.exp(-d)), 0.25),
    "Erf": (lambda d: np.minimum(0.97, 1.4 * np.exp(-d * d / 2)), 1.13),
    "Gelu": (lambda d: 0.85 * np.exp(-d * d / 4), 1.27),
}


@dataclass(frozen=True, eq=False)
class Form:
    """`centre + slopes . symbols`, give or take `rest`, for symbols between -1 and 1 that each row has to itself.

    The shapes are `(rows, *cell)` and `(rows, symbols, *cell)`. Missing symbols have slope 0. One row stands for all.
    """

    centre: Floats
    slopes: Floats
    rest: Floats

    @classmethod
    def of(cls, cells: Cells) -> Form:
        centre = cells.centre.astype(np.float64)
        return cls(centre, np.zeros((len(centre), 0, *centre.shape[1:])), cells.spread)

    @cached_property
    def radius(self) -> Floats:
        return np.asarray(np.abs(self.slopes).sum(1) + self.rest)

    @property
    def size(self) -> Floats:
        return np.asarray(np.abs(self.centre) + self.radius)

    def cells(self, dtype: np.dtype[Any]) -> Cells:
        centre = self.centre.astype(dtype)
        return Cells(centre, (self.radius + np.abs(centre - self.centre)) * (1 + OWN))

    def shaped(self, *cell: int) -> Form:
        centre = self.centre.reshape(len(self.centre), *cell)
        slopes = self.slopes.reshape(*self.slopes.shape[:2], *centre.shape[1:])
        return Form(centre, slopes, self.rest.reshape(len(self.rest), *cell))

    def scaled(self, factor: Floats) -> Form:
        return Form(self.centre * factor, self.slopes * factor[:, None], self.rest * np.abs(factor))

    def widened(self, by: Floats) -> Form:
        found = Form(self.centre, self.slopes, self.rest + by)
        if "radius" in vars(self):  # most of the time goes into radii
            vars(found)["radius"] = self.radius + by
        return found

    def __add__(self, other: Form) -> Form:
        centre = self.centre + other.centre
        short, long = sorted((self.slopes, other.slopes), key=lambda slopes: slopes.shape[1])
        slopes = np.broadcast_to(long, (len(centre), long.shape[1], *centre.shape[1:]))
        if short.shape[1]:
            slopes = slopes.copy()
            slopes[:, : short.shape[1]] += short
        return Form(centre, slopes, self.rest + other.rest)

    def __neg__(self) -> Form:
        return Form(-self.centre, -self.slopes, self.rest)

    def __mul__(self, other: Form) -> Form:
        linear = self.scaled(other.centre) + Form(0 * other.centre, other.slopes, other.rest).scaled(self.centre)
        return linear.widened(self.radius * other.radius)


Value = Form | Cells


class Affine:
    """Evaluates terms on `rows` rows. `leaf` gives the value of a term, with symbols of its own, or None.

    If `plain`, only intervals are used: they are wider, but they stay exact where their inputs are.
    Rows in `wild` may overflow or be NaN, and their bounds mean nothing.
    """

    def __init__(self, leaf: Callable[[Term], Value | None], rows: int, plain: bool) -> None:
        self.leaf, self.rows, self.plain = leaf, rows, plain
        self.wild: Bools = np.zeros(rows, bool)
        self._values: dict[Term, Value] = {}
        self._symbols = 0

    def value(self, root: Term) -> Value:
        stack = [root]
        while stack:
            if (term := stack[-1]) in self._values:
                stack.pop()
            elif (given := self.leaf(term)) is not None:
                self._values[term] = self._tamed(term, self._extended(given, 0) if isinstance(given, Form) else given)
            elif waiting := [arg for arg in term.args if arg not in self._values]:
                stack += waiting
            else:
                self._values[term] = self._tamed(term, self._by_rule(term) or self._by_intervals(term))
        return self._values[root]

    def form(self, term: Term) -> Form:
        found = self.value(term)
        return found if isinstance(found, Form) else Form.of(found)

    def cells(self, term: Term) -> Cells:
        found = self.value(term)
        found = found.cells(term.dtype) if isinstance(found, Form) else found
        return found.map(lambda x: np.broadcast_to(x, (self.rows, *term.cell)))

    def _tamed(self, term: Term, found: Value) -> Value:
        if not term.depth:
            return found
        size = found.size if isinstance(found, Form) else np.abs(found.centre.astype(np.float64)) + found.spread
        most = float(np.finfo(term.dtype).max) if term.dtype.kind == "f" else math.inf
        wild = ~(size < most).reshape(len(size), -1).all(1)
        self.wild |= wild
        if not wild.any():
            return found

        def cleared(x: Array) -> Array:
            return np.where(wild.reshape(-1, *[1] * (x.ndim - 1)), x.dtype.type(1), x)

        if isinstance(found, Cells):
            return found.map(cleared)
        return Form(*map(cleared, (found.centre, found.slopes, found.rest)))

    def _extended(self, form: Form, kept: int, more: Floats | None = None) -> Form:
        """The first `kept` symbols stay. The others, and those whose slopes are `more`, are new."""
        shape = (self.rows, self._symbols - kept, *form.centre.shape[1:])
        parts = [form.slopes[:, :kept], np.zeros(shape), form.slopes[:, kept:], *([] if more is None else [more])]
        slopes = np.concatenate([np.broadcast_to(x, (self.rows, *x.shape[1:])) for x in parts], 1)
        self._symbols = slopes.shape[1]
        return Form(np.broadcast_to(form.centre, (self.rows, *shape[2:])), slopes, form.rest)

    def _named(self, term: Term) -> Form:
        """The term with a symbol for the `rest` of each entry, which later uses of it share."""
        form, entries = self.form(term), math.prod(term.cell)
        if form.rest.any():
            more = form.rest[:, None] * np.eye(entries).reshape(entries, *term.cell)
            named = self._extended(Form(form.centre, form.slopes, 0 * form.rest), form.slopes.shape[1], more)
            vars(named)["radius"] = np.broadcast_to(form.radius, named.centre.shape)
            self._values[term] = form = named
        return form

    def _by_intervals(self, term: Term) -> Cells:
        given = {arg: self.cells(arg) for arg in term.args if not arg.constant}
        try:
            return Evaluation(given, rows=self.rows).cells(term)
        except Undecided:  # at a centre, which no word need reach
            return Cells(np.ones((1, *term.cell), term.dtype), np.full((1, *term.cell), np.inf))

    def _by_rule(self, term: Term) -> Form | None:
        if isinstance(term, Computed) and term.kernel.op in ("QuantizeLinear", "DequantizeLinear") and not self.plain:
            return self._quantiser(term)
        if self.plain or term.dtype not in (np.float32, np.float64):
            return None
        if isinstance(term, Rearranged):
            return self._rearranged(term)
        assert isinstance(term, Computed)
        op, unit = term.kernel.op, max(float(np.finfo(term.dtype).eps) / 2, OWN)
        if term.index or any(arg.dtype != term.dtype for arg in term.args[: 1 if op.startswith("Reduce") else None]):
            return None
        if op in ("MatMul", "Gemm"):
            return self._product(term, unit)
        if op in NORMS:
            return self._norm(term)
        if op in ("ReduceSum", "ReduceMean"):
            return _sum(term, self.form(term.args[0]), unit)
        if op == "Clip" and len(term.args) == 3:
            return _clipped(*(self._aligned(arg, term) for arg in term.args))
        if op not in ("Add", "Sub", "Neg", "Mul", "Div", "Pow", "Sqrt", "Relu", "Round", *CURVES):
            return None
        x, y = (self._aligned(arg, term) for arg in (term.args[0], term.args[-1]))
        if op in CURVES:
            return _curve(term, x, unit)
        if op in ("Relu", "Round"):
            return _relu(x) if op == "Relu" else _rounded(x)
        if op == "Pow" and (y.radius.any() or (y.centre != 2).any()):
            return None
        found = {
            "Add": lambda: x + y,
            "Sub": lambda: x + -y,
            "Neg": lambda: -x,
            "Mul": lambda: x * y,
            "Div": lambda: x * _power(y, -1),
            "Pow": lambda: x * x,
            "Sqrt": lambda: _power(x, 0.5),
        }[op]()
        own = OWN * (x.size + y.size) if op in ("Add", "Sub") else 0  # a sum may cancel
        return found.widened((1.01 if op in ("Add", "Sub", "Mul") else 2 * ULPS) * unit * found.size + own + TINY)

    def _quantiser(self, term: Computed) -> Form | None:
        """From float32 to integers or back, with one scale for the whole tensor."""
        data, *fixed = term.args
        if term.kernel.attributes.get("precision"):
            return None
        wide, narrow = (data.dtype, term.dtype)[:: 1 if term.kernel.op == "QuantizeLinear" else -1]
        if not all(arg.constant and math.prod(arg.cell) == 1 and not self.form(arg).rest.any() for arg in fixed):
            return None
        if {wide, fixed[0].dtype} != {np.dtype(np.float32)} or narrow not in (np.int8, np.uint8, np.int16, np.uint16):
            return None
        x, (scale, zero, *_) = self.form(data), (*(self.form(arg).centre.item() for arg in fixed), 0.0)

        def number(value: float) -> Form:
            return Form.of(Cells(np.full((1, *term.cell), value)))

        found = x * _power(number(scale), -1) if data.dtype == wide else (x + number(-zero)) * number(scale)
        found = found.widened(ULPS * float(np.finfo(np.float32).eps) * found.size + TINY)
        if data.dtype != wide:
            return found
        return _clipped(_rounded(found) + number(zero), number(np.iinfo(narrow).min), number(np.iinfo(narrow).max))

    def _aligned(self, arg: Term, term: Term) -> Form:
        missing = len(term.cell) - len(arg.cell)
        return self.form(arg).shaped(*[1] * missing, *arg.cell) if missing else self.form(arg)

    def _rearranged(self, term: Rearranged) -> Form | None:
        if not any(isinstance(self._values[arg], Form) for arg in term.args):
            return None
        forms = [self.form(arg).shaped(-1) for arg in term.args]
        count = max(form.slopes.shape[1] for form in forms)

        def joined(parts: list[Floats]) -> Floats:
            whole = np.concatenate([np.broadcast_to(x, (self.rows, *x.shape[1:])) for x in parts], -1)
            return whole.take(term.source.ravel(), -1)

        slopes = [np.pad(form.slopes, ((0, 0), (0, count - form.slopes.shape[1]), (0, 0))) for form in forms]
        centre, rest = joined([form.centre for form in forms]), joined([form.rest for form in forms])
        return Form(centre, joined(slopes), rest).shaped(*term.cell)

    def _product(self, term: Computed, unit: float) -> Form | None:
        """With a fixed matrix. A sum of k terms is off by at most k units times their magnitudes, in any order."""
        given, (data, fixed, *added) = term.kernel.attributes, term.args
        usual = not given.get("transA") and given.get("alpha", 1) == 1 == given.get("beta", 1)
        if not (usual and fixed.constant and len(fixed.cell) == 2 and not fixed.axes) or self.form(fixed).rest.any():
            return None
        matrix = self.form(fixed).centre[0]
        matrix, x = matrix.T if given.get("transB") else matrix, self._named(data)

        def times(values: Floats, by: Floats) -> Floats:
            return (values.reshape(-1, len(by)) @ by).reshape(*values.shape[:-1], by.shape[1])

        centre, size = times(x.centre, matrix), times(x.size, np.abs(matrix))
        found = Form(centre, times(x.slopes, matrix), np.zeros(centre.shape))
        for bias in (self._aligned(arg, term) for arg in added):
            found, size = found + bias, size + bias.size
        steps = (len(matrix) + 2) * unit
        size = np.where(size < float(np.finfo(term.dtype).max) / 2, size, np.inf)  # a partial sum may overflow
        return found.widened(steps / (1 - steps) * size + TINY) if steps < 0.1 else None

    def _norm(self, term: Computed) -> Form | None:
        """The input is split into a length t along its centre and a small part p across, and divided by |(t, p)|.

        Epsilon is one more entry, which does not move.
        """
        width, centred = term.cell[-1], term.kernel.op == "LayerNormalization"
        if math.prod(term.cell) != width:
            return None
        x = self._named(term.args[0]).shaped(width)
        mean, drift = (each.mean(-1, keepdims=True) * centred for each in (x.centre, x.slopes))
        centre, slopes = x.centre - mean, x.slopes - drift
        floor = width * term.kernel.attributes.get("epsilon", 1e-5)
        length = np.sqrt((centre**2).sum(1, keepdims=True) + floor)
        direction = centre / length
        along = slopes @ direction[:, :, None]
        across = slopes - along * direction[:, None]
        reach, radius = np.abs(along).sum(1), np.abs(across).sum(1)
        aside = np.minimum((radius**2).sum(1), np.sqrt(np.einsum("rse,rse->rs", across, across)).sum(1) ** 2)[:, None]
        aside = aside + floor * (reach / length) ** 2
        least = np.maximum(length - reach, math.sqrt(floor))  # of the norm

        # The variance may be computed as a difference of two means, so its error is relative to the mean square.
        rounding = (width + 4) * float(np.finfo(np.float32).eps) / 2
        offset = (np.abs(mean) + np.abs(drift).sum(1)) * math.sqrt(width) / least
        error = 2 * rounding * (2 + offset**2)
        fine = (error < 0.1) & (x.size.max(1, keepdims=True) < 1e15)
        up, down = (np.where(fine, math.sqrt(width) / (1 + sign * error), np.inf) for sign in (-1, 1))
        cosine = np.where(length > reach, (length - reach) / np.sqrt((length - reach) ** 2 + aside), -1)
        low, high = np.minimum(cosine * down, cosine * up), up
        small, large = down / np.sqrt((length + reach) ** 2 + aside), up / least
        # Where the set comes near to 0, all that is known is that the result lies on a sphere.
        known = large**2 * aside < width**2
        found = Form(
            direction * (low + high) / 2 * known,
            across * ((small + large) / 2 * known)[:, None],
            np.where(known, radius * (large - small) / 2, up) + rounding * (2 + offset) * (2 + up * ~known),
        )
        found = self._extended(found, across.shape[1], (direction * (high - low) / 2 * known)[:, None])
        found = found.shaped(*term.cell) * self._aligned(term.args[1], term)
        size = found.size
        for shift in (self._aligned(arg, term) for arg in term.args[2:]):
            found, size = found + shift, size + shift.size
        return found.widened(4 * float(np.finfo(np.float32).eps) * size + TINY)


def _line(x: Form, slope: Floats, centre: Floats, error: Floats) -> Form:
    return Form(centre, x.slopes * slope[:, None], x.rest * np.abs(slope) + error + OWN * x.size * np.abs(slope))


def _relu(x: Form) -> Form:
    low, high = x.centre - x.radius, x.centre + x.radius
    slope = np.where(low >= 0, 1.0, np.where(high <= 0, 0.0, high / (high - low)))
    gap = np.maximum(-low, 0) * slope / 2
    return _line(x, slope, slope * x.centre + gap, gap + OWN * x.size)


def _rounded(x: Form) -> Form:
    low, high = (np.rint(x.centre + sign * (x.radius + OWN * x.size)) for sign in (-1, 1))
    follows = high - low > 1
    return _line(x, 1.0 * follows, np.where(follows, x.centre, (low + high) / 2), np.minimum(high - low, 1) / 2)


def _clipped(x: Form, least: Form, most: Form) -> Form | None:
    """The chord over the range of x. The function strays from it most at its two corners."""
    if least.radius.any() or most.radius.any() or not (least.centre <= most.centre).all():
        return None
    low, high = x.centre - x.radius, x.centre + x.radius
    first, last = (np.clip(end, least.centre, most.centre) for end in (low, high))
    slope = np.where(high > low, (last - first) / (high - low), 0)
    corners = [np.clip(each.centre, low, high) for each in (least, most)]
    below, above = (np.clip(at, least.centre, most.centre) - first - slope * (at - low) for at in corners)
    below, above = np.minimum(np.minimum(below, above), 0), np.maximum(np.maximum(below, above), 0)
    return _line(x, slope, first + slope * x.radius + (below + above) / 2, (above - below) / 2 + OWN * x.size)


def _curve(term: Computed, x: Form, unit: float) -> Form:
    """The chord between onnxruntime's own values at the ends. It strays by at most f'' times width^2 / 8."""
    kind, (bend, turn) = term.dtype.type, CURVES[term.kernel.op]
    ends = [np.nextafter((x.centre + s * x.radius * (1 + OWN)).astype(kind), kind(s * np.inf)) for s in (-1, 1)]
    low, high, first, last = (each.astype(np.float64) for each in (*ends, *(term.kernel([end])[0] for end in ends)))
    width, slope = high - low, np.clip((last - first) / (high - low), -2, 2)
    # What the clip takes from the slope is added to the error. It acts only where the ends are a few units apart.
    error = np.abs(last - first - slope * width)
    error += np.minimum(bend(np.maximum(np.maximum(low, -high), 0)) * width**2 / 8, turn * width / 4)
    rising = term.kernel.op != "Gelu"
    noise = 4 * ULPS * unit * (1 + (1 if rising else x.size))
    centre = first + slope * (x.centre - low)
    if rising:
        flat = error > np.abs(last - first) / 2
        centre, error = np.where(flat, (first + last) / 2, centre), np.minimum(error, np.abs(last - first) / 2)
        slope = slope * ~flat
    return _line(x, slope, centre, error + noise)


def _power(x: Form, power: float) -> Form:
    """The tangent at the centre, for a reciprocal or a square root."""
    nearest = (np.abs(x.centre) if power < 0 else x.centre) - x.radius
    bend = abs(power * (power - 1)) * nearest ** (power - 2)
    error = np.where(nearest > 0, bend * x.radius**2 / 2, np.inf)
    return _line(x, power * x.centre ** (power - 1), x.centre**power, error)


def _sum(term: Computed, x: Form, unit: float) -> Form | None:
    axes = [axis for axis, to in enumerate(term.labels[0]) if to is None]
    count = math.prod(term.args[0].cell[axis] for axis in axes)
    steps, share = (count + 2) * unit, 1 / count if term.kernel.op == "ReduceMean" else 1.0

    def total(values: Floats, first: int) -> Floats:
        return np.asarray(values.sum(tuple(axis + first for axis in axes)) * share)

    size = total(x.size, 1)
    size = np.where(size / share < float(np.finfo(term.dtype).max) / 2, size, np.inf)
    found = Form(total(x.centre, 1), total(x.slopes, 2), total(x.rest, 1) + steps / (1 - steps) * size + TINY)
    return found.shaped(*term.cell) if steps < 0.1 else None
