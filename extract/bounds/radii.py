"""For each operator, how far its result can move when its operands move within their radii.

A radius covers the rounding of both runs: the one on the centres and any other. The rules rest on IEEE arithmetic, and
on elementary functions being within `ULPS` units in the last place. An operator with no rule gets an infinite radius.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from starfree.base.arrays import Array, Floats
from starfree.extract.ops.axes import TracedNode, mixed_axes, subscripts
from starfree.extract.ops.table import STANDARD, UNKNOWN
from starfree.extract.run.kernel import Kernel, fits

ULPS = 4
LARGE = 1e37  # past this, a step inside a normalisation may overflow

MEANS = ("ReduceMean", "GlobalAveragePool")


def traced(kernel: Kernel, operands: Sequence[Array]) -> TracedNode:
    """Return the kernel's node with these operands, for questions about its axes."""
    opset = max(version for domain, version in kernel.opsets if domain in STANDARD)
    return TracedNode(kernel.node, dict(zip(filter(None, kernel.node.input), operands, strict=True)), opset)


def radius_of(
    kernel: Kernel, centres: Sequence[Array], radii: Sequence[Floats | None], result: Array, noisy: bool
) -> Floats:
    """Bound the distance from `result`, the kernel's first output on `centres`. For `noisy`, see `enclose`."""
    op, facts = kernel.op, kernel.facts
    given = [
        np.zeros(x.shape) if r is None else np.broadcast_to(r, x.shape) for x, r in zip(centres, radii, strict=True)
    ]
    unit = float(np.finfo(result.dtype).eps) if result.dtype.kind == "f" else 0.0
    found: Array
    wide: list[Floats] = [x.astype(np.float64) for x in centres]
    with np.errstate(all="ignore"):
        if facts is UNKNOWN or (op == "Celu" and kernel.attributes.get("alpha", 1) <= 0):
            found = np.array(np.inf)
        elif facts.monotone:
            found = _by_corners(kernel, centres, radii, result)
            if facts.monotone != "exactly":
                size = np.abs(result) + found + (facts.monotone == "absolute") * facts.error_scale(kernel.attributes)
                found = found + (noisy | (sum(given) > 0)) * 2 * ULPS * unit * (size + 1e-300)
        elif facts.slope:
            moved = np.asarray(sum(given))
            size = sum(map(np.abs, wide)) + moved + facts.error_scale(kernel.attributes)
            found = facts.slope * moved + (noisy | (moved > 0)) * 2 * ULPS * unit * size
        elif (facts.kind == "product" and "activation" not in kernel.attributes) or op in ("Conv", "ReduceSum", *MEANS):
            found = _of_sum(kernel, centres, given, unit)
        elif facts.mixes == "from axis":
            found = _of_norm(kernel, wide, given, unit)
        elif op == "Equal":
            found = 1.0 * ((np.abs(wide[0] - wide[1]) <= sum(given)) & (sum(given) > 0))
        elif op in ("Gather", "GatherElements") and not given[1].any():
            found = _plain(kernel)([given[0], centres[1]])[0]
        elif op == "BatchNormalization" and not any(r.any() for r in given[3:]):
            found = _of_batch_norm(kernel, wide, given, unit)
        elif op in ("ReduceL2", "Softmax", "LogSoftmax") and not noisy:
            found = _of_row(kernel, centres, given[0], result, unit)
        else:
            found = np.full(result.shape, np.inf)
        if unit and facts.monotone != "exactly":  # relative errors say nothing of results that underflow or overflow
            limits = np.finfo(result.dtype)
            found = found + (found > 0) * ULPS * float(limits.tiny)
            found = np.where((found > 0) & ~(np.abs(result) + found <= float(limits.max)), np.inf, found)
    return np.broadcast_to(np.nan_to_num(found, nan=np.inf, posinf=np.inf), result.shape)


def _by_corners(kernel: Kernel, centres: Sequence[Array], radii: Sequence[Floats | None], result: Array) -> Floats:
    """Bound an operator that is monotone on either side of zero, by running it on the ends and on zero."""
    choices = []
    for centre, radius in zip(centres, radii, strict=True):
        if radius is None:
            choices.append([centre])
            continue
        # Rounding the ends loses no value of the type, since rounding is monotone.
        low, high = centre - radius, centre + radius
        if centre.dtype.kind != "f":
            least, most = (
                (0, 1) if centre.dtype.kind == "b" else (np.iinfo(centre.dtype).min, np.iinfo(centre.dtype).max)
            )
            low, high = (np.clip(np.rint(end), max(least, -(2**62)), min(most, 2**62)) for end in (low, high))
        ends = [low, high, np.clip(0, low, high)] if ((low < 0) & (high > 0)).any() else [low, high]
        choices.append([np.asarray(end).astype(centre.dtype) for end in ends])
    found = np.zeros(result.shape)
    for corner in itertools.product(*choices):
        if result.dtype.kind in "iu" and _may_wrap(kernel, corner, result.dtype):
            return np.full(result.shape, np.inf)
        value = kernel(corner)[0]
        step = value.astype(np.float64) - result
        distance = np.abs(step) * (1 + (result + step != value) * 2.0**-52)  # up, if the subtraction rounded
        found = np.maximum(found, np.where(value == result, 0, distance))
    return found


def _may_wrap(kernel: Kernel, operands: Sequence[Array], dtype: np.dtype[Any]) -> bool:
    """Tell whether an integer result may wrap around, so that it is not monotone, or may trap on a zero."""
    if kernel.op in ("Add", "Cast", "Mul", "Neg", "Sub"):
        wide = [x.astype(np.float64) for x in operands]
        return not fits(dtype, kernel.facts.numpy(*wide) if kernel.facts.numpy else wide[0])
    return kernel.op in ("Div", "Pow")


@lru_cache(maxsize=256)
def _plain(kernel: Kernel) -> Kernel:
    """Return the same operator with no weights built in."""
    return Kernel(kernel.node, kernel.opsets)


def _of_sum(kernel: Kernel, centres: Sequence[Array], radii: list[Floats], unit: float) -> Floats:
    """Bound a sum of k products, which is off by at most k half-units times their magnitudes, in any order."""
    kernel, op = _plain(kernel), kernel.op
    if not unit or min(kernel.attributes.get("alpha", 1), kernel.attributes.get("beta", 1)) < 0:
        return np.array(np.inf)
    count = 1 if op.startswith("Reduce") else len(centres)
    factors = count if op == "Einsum" else min(count, 2)
    kind = np.float64 if centres[0].dtype == np.float64 else np.float32
    sizes, tops = (
        [np.abs(x) for x in centres[:count]],
        [np.abs(x) + r for x, r in zip(centres[:count], radii, strict=False)],
    )

    def run(operands: Sequence[Array]) -> Floats:
        return kernel([*(x.astype(kind) for x in operands), *centres[count:]])[0].astype(np.float64)

    magnitude = run(tops)
    if (
        not any(r.any() for r in radii)
        and op not in MEANS
        and kernel.attributes.get("alpha", 1) == 1 == kernel.attributes.get("beta", 1)
    ):
        grid = 2.0 ** (16 // factors)  # on so coarse a grid, nothing is rounded
        if magnitude.max() * 2**16 * unit < 1 and all((x * grid == np.rint(x * grid)).all() for x in sizes):
            return np.zeros(magnitude.shape)
    spread = np.zeros(magnitude.shape)
    for k in range(factors):
        if radii[k].any() or (k == 0 and count > factors):
            spread += run([*sizes[:k], radii[k], *tops[k + 1 : factors], *(r * (k == 0) for r in radii[factors:count])])
    steps = factors + 2 + _summands(kernel, centres)
    return np.asarray((spread + steps * unit * magnitude) * (1 + 2 * steps * unit))


def _summands(kernel: Kernel, operands: Sequence[Array]) -> float:
    """Return how many products go into one entry of the result, at most."""
    if kernel.op == "Conv":
        return math.prod(operands[1].shape[1:])
    if kernel.facts.kind == "reduction":
        return math.prod(operands[0].shape[axis] for axis in mixed_axes(traced(kernel, operands)))
    if not (letters := subscripts(traced(kernel, operands))):
        return math.inf
    axes = (pair for x, each in zip(operands, letters[0], strict=True) for pair in zip(each, x.shape, strict=True))
    return math.prod(size for letter, size in set(axes) if letter not in letters[1])


def _of_norm(kernel: Kernel, centres: list[Floats], radii: list[Floats], unit: float) -> Floats:
    axes, (x, gain, *shift), r = tuple(mixed_axes(traced(kernel, centres))), centres, radii[0]
    width = math.prod(x.shape[axis] for axis in axes)
    rounding, epsilon = (width + 4) * unit, kernel.attributes.get("epsilon", 1e-5)
    if epsilon < 0:
        return np.array(np.inf)

    def mean(values: Floats) -> Floats:
        return np.asarray(values.mean(axes, keepdims=True))

    centred = kernel.op == "LayerNormalization"
    d, moved = (x - mean(x), r * (1 - 2 / width) + mean(r) + rounding * mean(np.abs(x) + r)) if centred else (x, r)
    sigma = np.sqrt(mean(d * d) + epsilon)
    # Centring is a projection, so sigma moves by at most the root mean square of r, and to first order only by the
    # part of r along d. The variance may be computed as a difference of two means, so its rounding error is relative
    # to the mean square of x.
    drift = np.minimum(np.sqrt(mean(r * r)), (mean(np.abs(d) * r) + mean(r * r) / 2) / sigma)
    underflow = 4 * float(np.finfo(np.float32).tiny)  # of the squares, which may be taken in float32
    drift = drift + (2 * rounding * (mean((np.abs(x) + r) ** 2) + sigma**2) + underflow) / np.maximum(sigma - drift, 0)
    z = np.abs(d) / sigma
    dz = (moved + z * drift) / np.maximum(sigma - drift, 0)
    found = dz * (np.abs(gain) + radii[1]) + z * radii[1] + sum(radii[2:])
    size = found + z * np.abs(gain) + sum(map(np.abs, shift))
    fits = (width * mean((np.abs(x) + r) ** 2) < LARGE) & (size < LARGE)
    return np.where(fits, found + 4 * unit * size, np.inf)


def _of_batch_norm(kernel: Kernel, centres: list[Floats], radii: list[Floats], unit: float) -> Floats:
    def by_channel(values: Floats) -> Floats:
        return values.reshape(-1, *[1] * (centres[0].ndim - 2))

    (gain, shift, mean, variance), (r_gain, r_shift) = map(by_channel, centres[1:]), map(by_channel, radii[1:3])
    sigma = np.sqrt(variance + kernel.attributes.get("epsilon", 1e-5))
    found = (radii[0] * (np.abs(gain) + r_gain) + np.abs(centres[0] - mean) * r_gain) / sigma + r_shift
    size = found + (np.abs(centres[0]) + np.abs(mean)) * np.abs(gain) / sigma + np.abs(shift)
    return np.where(size < LARGE, found + 8 * unit * size, np.inf)


def _of_row(kernel: Kernel, centres: Sequence[Array], r: Floats, result: Array, unit: float) -> Floats:
    """Bound ReduceL2, Softmax or LogSoftmax."""
    axes, x = tuple(mixed_axes(traced(kernel, centres))), centres[0].astype(np.float64)
    rounding = (math.prod(x.shape[axis] for axis in axes) + 2 * ULPS) * unit
    if kernel.op == "ReduceL2":
        moved = np.sqrt((r * r).sum(axes)).reshape(result.shape)
        return np.asarray(moved + rounding * (result + moved))
    noise = 2 * rounding * (1 + (np.abs(x) + r).max(axes, keepdims=True))
    moved = r + r.max(axes, keepdims=True) + noise
    if kernel.op == "LogSoftmax":
        return np.asarray(moved)
    # The odds p / (1 - p) change by a factor of at most exp(moved), so a probability near 1 moves little too.
    by_odds = ((1 - result + np.expm1(noise)) * np.expm1(moved) + np.expm1(noise)) * np.exp(2 * noise)
    underflow = max(1e-30, float(np.finfo(result.dtype).smallest_subnormal))  # a result of 0 may stand for so much
    return np.asarray((result.astype(np.float64) + underflow) * np.minimum(np.expm1(moved), by_odds))
