"""Interval arithmetic around onnxruntime's own numbers.

An interval is a centre and a radius. `enclose` runs an operator on the centres, and the rules in `radii.py` bound how
far from that result any run on operands within the radii can be. Exact operands thus give an exact result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from starfree.base.arrays import Array, Floats
from starfree.extract.bounds.radii import radius_of
from starfree.extract.run.kernel import Kernel


class Cells(NamedTuple):
    """An array of intervals: each entry of a run's tensor is within `radius` of `centre`.

    A radius of None says that the centre is exact. An entry whose radius is infinite may also be NaN.
    """

    centre: Array
    radius: Floats | None = None

    def map(self, change: Callable[[Array], Array]) -> Cells:
        """Rearrange the centre and the radius alike."""
        return Cells(change(self.centre), None if self.radius is None else change(self.radius))

    @property
    def spread(self) -> Floats:
        """The radius as an array, with zeros if the centre is exact."""
        return np.zeros(self.centre.shape) if self.radius is None else self.radius


def between(low: Floats, high: Floats, dtype: np.dtype[Any]) -> Cells:
    """Return intervals, with centres of this type, that hold everything from `low` to `high`."""
    centre = (low / 2 + high / 2).astype(dtype)
    radius = np.maximum(high - centre, centre - low)
    return Cells(centre, outwards(radius, 1, radius) if radius.any() else None)


def outwards(ends: Floats, sign: int, spread: Floats) -> Floats:
    """Step past our own rounding in float64, of which there is none where the radius is 0."""
    return np.where(spread > 0, np.nextafter(ends, sign * np.inf), ends)


def enclose(kernel: Kernel, args: Sequence[Cells], index: int = 0, noisy: bool = False, real: bool = False) -> Cells:
    """Return intervals around output `index` of every run on operands within `args`. Raises `RuntimeFault`.

    If `noisy`, another run may round differently even on equal operands, such as at another position of a word.
    If `real`, the intervals also hold the result in exact arithmetic.
    """
    centres, radii, facts = [arg.centre for arg in args], [arg.radius for arg in args], kernel.facts
    result = kernel(centres)[index]
    moves = facts.rounding == "exact" and facts.kind not in ("elementwise", "reduction")
    real = real and not moves and any(x.dtype.kind == "f" for x in (*centres, result))
    if not (noisy or real) and all(radius is None for radius in radii):
        return Cells(result)
    if index:
        return Cells(result, np.full(result.shape, np.inf))
    radius = (_radius_in_reals if real else radius_of)(kernel, centres, radii, result, noisy)
    if facts.kind == "elementwise" and kernel.op != "Where" and result.dtype.kind == "f":
        for arg in args:  # a float with no bound may be NaN, which even a bounded function passes on
            if arg.radius is not None and arg.centre.dtype.kind == "f" and np.isinf(arg.radius).any():
                radius = np.where(np.isinf(arg.radius), np.inf, radius)
    return Cells(result, radius if radius.any() else None)


def _radius_in_reals(
    kernel: Kernel, centres: Sequence[Array], radii: Sequence[Floats | None], result: Array, noisy: bool
) -> Floats:
    """Do as `radius_of`, for operands that may lie between two floats, and a result that is not rounded."""
    op, widened = kernel.op, list[Floats | None]()
    for centre, radius in zip(centres, radii, strict=True):
        if centre.dtype.kind == "f" and (radius is not None or (op == "QuantizeLinear" and not widened)):
            # The ends of the interval are rounded outwards to floats.
            radius = np.zeros(centre.shape) if radius is None else radius
            size = np.where(np.isfinite(centre), np.abs(centre), 0) + radius
            radius = radius + ((radius > 0) | (op == "QuantizeLinear")) * 2 * np.finfo(centre.dtype).eps * size
        widened.append(radius)
    found = radius_of(kernel, centres, widened, result, noisy)
    if kernel.facts.rounding != "ieee" or result.dtype.kind != "f":
        return found
    moved = sum(radius for radius in radii if radius is not None) > 0
    rounded = (moved | ~_is_exact(op, centres, result)) & np.isfinite(result)
    info = np.finfo(result.dtype)
    if op == "Sum" and len(centres) > 2:  # a partial sum may lose more than the result holds
        sizes = (np.abs(x, dtype=np.float64) + (0 if r is None else r) for x, r in zip(centres, widened, strict=True))
        found = found + len(centres) * float(info.eps) * sum(sizes)
    return np.where(rounded, found + float(info.eps) * (np.abs(result) + found) + float(info.smallest_subnormal), found)


def _is_exact(op: str, centres: Sequence[Array], result: Array) -> Array:
    """Tell which entries were not rounded. Float64 holds a product of two float32, and an exact sum can be undone."""
    a, b, c = (x.astype(np.float64) for x in (centres[0], centres[-1], result))
    with np.errstate(all="ignore"):
        if op in ("Add", "Sub"):
            b = b if op == "Add" else -b
            return np.asarray((c - a == b) & (c - b == a))
        if op in ("Mul", "Div") and result.itemsize <= 4:
            return np.asarray(a * b == c if op == "Mul" else c * b == a)
    return np.asarray((a == c) & (op == "Cast"))
