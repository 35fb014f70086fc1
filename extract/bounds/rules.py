"""What each operator does to affine forms, with the rounding error of one run."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from starfree.base.arrays import Floats, Ints, numbered
from starfree.extract.bounds.forms import OWN, TINY, Form, gathered, matmul, on_rows
from starfree.extract.bounds.intervals import Cells
from starfree.extract.bounds.radii import ULPS, traced
from starfree.extract.ops.axes import mixed_axes, subscripts
from starfree.extract.run.kernel import Kernel

WIDEST_CONVOLUTION = 2048  # entries of an input, for which the convolution is written out as a matrix
LONGEST_GENERATORS = 16  # that a norm follows one by one
FLOAT32 = np.finfo(np.float32)


def apply(kernel: Kernel, args: Sequence[Form]) -> Form | None:
    """Enclose the kernel's first output, or return None if there is no rule. The operands must be finite."""
    facts, dtype = kernel.facts, args[0].dtype
    if facts.kind == "quantiser":
        return _quantiser(kernel, *args)
    if dtype.kind != "f" or (facts.kind != "reduction" and any(arg.dtype != dtype for arg in args)):
        return None
    if facts.kind == "elementwise":
        rank = max(len(arg.shape) for arg in args)
        found = _elementwise(kernel, [_of_rank(arg, rank) for arg in args])
    elif facts.kind == "reduction":
        found = _reduction(kernel, *args) if kernel.op in ("ReduceSum", "ReduceMean") else None
    elif facts.kind == "norm":
        found = _norm(kernel, *args) if facts.mixes == "from axis" else None
    else:
        found = _product(kernel, *args) if facts.kind == "product" or (kernel.op == "Conv" and facts.packs) else None
    return found and found.changed(dtype=dtype)


def _of_rank(x: Form, rank: int) -> Form:
    return x.shaped(*[1] * (rank - len(x.shape)), *x.shape)


def _number(value: float, like: Form) -> Form:
    return Form.of(Cells(np.full([1] * like.centre.ndim, float(value))))


def _unit(x: Form) -> float:
    """Return the relative error of one rounding to the type of x."""
    return max(float(np.finfo(x.dtype).eps) / 2, OWN)


def _underflow(x: Form) -> float:
    return max(float(np.finfo(x.dtype).smallest_subnormal), TINY)


def _elementwise(kernel: Kernel, args: list[Form]) -> Form | None:
    op, x, y = kernel.op, args[0], args[-1]
    if kernel.facts.curve:
        return _curve(kernel, x, *kernel.facts.curve)
    exact: dict[str, Callable[[], Form | None]] = {
        "Neg": lambda: -x,
        "Relu": lambda: _relu(x),
        "Round": lambda: _rounded(x),
        "Clip": lambda: _clipped(*args) if len(args) == 3 else None,
    }
    inexact: dict[str, Callable[[], Form]] = {
        "Add": lambda: x + y,
        "Sub": lambda: x + -y,
        "Mul": lambda: x * y,
        "Div": lambda: x * _powered(y, -1),
        "Reciprocal": lambda: _powered(x, -1),
        "Sqrt": lambda: _powered(x, 0.5),
    }
    if (
        op == "Pow"
        and not y.radius.any()
        and (y.centre == 2).all()
        and np.broadcast_shapes(x.shape, y.shape) == x.shape
    ):
        found = _line(x, 2 * x.centre, x.centre**2 + x.radius**2 / 2, x.radius**2 / 2)
    elif op in inexact:
        found = inexact[op]()
    else:
        return exact[op]() if op in exact else None
    units = 1.01 if op in ("Add", "Sub", "Mul") else 2 * ULPS
    own = OWN * (x.size + y.size) if op in ("Add", "Sub") else 0  # a sum may cancel
    return found.widened(units * _unit(x) * (np.abs(found.centre) + found.radius) + own + _underflow(x))


def _line(x: Form, slope: Floats, centre: Floats, error: Floats) -> Form:
    """Enclose a function of x that is within `error` of the line with this slope and this value at the centre."""
    return Form(centre, x.slopes * slope[:, None], x.rest * np.abs(slope) + error + OWN * x.size * np.abs(slope))


def _relu(x: Form) -> Form:
    """Relax to the parallelogram of least area (Singh, Gehr, Mirman, Püschel and Vechev 2018)."""
    low, high = x.ends
    slope = np.where(low >= 0, 1.0, np.where(high <= 0, 0.0, high / (high - low)))
    gap = np.maximum(-low, 0) * slope / 2
    return _line(x, slope, slope * x.centre + gap, gap)


def _rounded(x: Form) -> Form:
    low, high = map(np.rint, x.ends)
    follows = high - low > 1
    return _line(x, 1.0 * follows, np.where(follows, x.centre, (low + high) / 2), np.minimum(high - low, 1) / 2)


def _clipped(x: Form, least: Form, most: Form) -> Form | None:
    """Follow the chord over the range of x. The function strays from it most at its two corners."""
    if least.radius.any() or most.radius.any() or not (least.centre <= most.centre).all():
        return None
    low, high = x.ends
    first, last = (np.clip(end, least.centre, most.centre) for end in (low, high))
    slope = np.where(high > low, (last - first) / (high - low), 0)
    corners = [np.clip(each.centre, low, high) for each in (least, most)]
    below, above = (np.clip(at, least.centre, most.centre) - first - slope * (at - low) for at in corners)
    below, above = np.minimum(np.minimum(below, above), 0), np.maximum(np.maximum(below, above), 0)
    centre = first + slope * (x.centre - low) + (below + above) / 2
    return _line(x, slope, centre, (above - below) / 2 + OWN * x.size)


def _curve(kernel: Kernel, x: Form, bend: Callable[[Floats], Floats], turn: float) -> Form:
    """Follow the chord between onnxruntime's own values at the ends. It strays by at most f'' times width^2 / 8."""
    kind = x.dtype.type
    ends = [np.nextafter(end.astype(kind), kind(sign * np.inf)) for end, sign in zip(x.ends, (-1, 1), strict=True)]
    low, high, first, last = (each.astype(np.float64) for each in (*ends, *(kernel([end])[0] for end in ends)))
    width, slope = high - low, np.clip((last - first) / (high - low), -2, 2)
    # What the clip takes from the slope is added to the error. It acts only where the ends are a few units apart.
    error = np.abs(last - first - slope * width)
    error += np.minimum(bend(np.maximum(np.maximum(low, -high), 0)) * width**2 / 8, turn * width / 4)
    centre = first + slope * (x.centre - low)
    size = np.maximum(np.abs(first), np.abs(last)) if kernel.facts.monotone else x.size
    if kernel.facts.monotone:  # where a constant is nearer than the chord, it is taken
        flat = error > np.abs(last - first) / 2
        centre, error = np.where(flat, (first + last) / 2, centre), np.minimum(error, np.abs(last - first) / 2)
        slope = slope * ~flat
    return _line(x, slope, centre, error + 4 * ULPS * _unit(x) * (kernel.facts.error_scale(kernel.attributes) + size))


def _powered(x: Form, power: float) -> Form:
    """Follow the tangent at the centre, for a reciprocal or a square root."""
    nearest = (np.abs(x.centre) if power < 0 else x.centre) - x.radius
    bend = abs(power * (power - 1)) * nearest ** (power - 2)
    error = np.where((nearest > 0) & (nearest < 1e100), bend * x.radius**2 / 2, np.inf)  # past that, `bend` underflows
    return _line(x, power * x.centre ** (power - 1), x.centre**power, error)


def _quantiser(kernel: Kernel, x: Form, scale: Form, zero: Form | None = None) -> Form | None:
    """Enclose a step from float32 to integers or back, with one scale for the whole tensor."""
    given, quantises = kernel.attributes, kernel.op == "QuantizeLinear"
    if given.get("precision") or (given.get("output_dtype") and not (quantises and zero)):
        return None
    wide, narrow = (x.dtype, zero.dtype if zero else np.dtype(np.uint8)) if quantises else (scale.dtype, x.dtype)
    if {wide, scale.dtype} != {FLOAT32.dtype} or narrow not in (np.int8, np.uint8, np.int16, np.uint16):
        return None
    if any(each.centre.size > 1 or each.radius.any() for each in (scale, zero or scale)):
        return None
    step, shift = _number(scale.centre.item(), x), _number(zero.centre.item() if zero else 0, x)
    found = x * _powered(step, -1) if quantises else (x + -shift) * step
    found = found.widened(ULPS * float(FLOAT32.eps) * found.size + TINY)
    if not quantises:
        return found.changed(dtype=wide)
    clipped = _clipped(_rounded(found) + shift, _number(np.iinfo(narrow).min, x), _number(np.iinfo(narrow).max, x))
    return clipped and clipped.changed(dtype=narrow)


def _sum_error(x: Form, count: int, size: Floats) -> Floats:
    """Bound the error of adding `count` terms of the type of x in any order, given the sum of their magnitudes."""
    steps = (count + 2) * _unit(x)
    fits = (size < float(np.finfo(x.dtype).max) / 2) & (steps < 0.1)  # or else a partial sum may overflow
    return np.where(fits, steps / (1 - min(steps, 0.1)) * size + (count + 2) * _underflow(x), np.inf)


def _reduction(kernel: Kernel, x: Form, *others: Form) -> Form | None:
    if any(len(each.centre) > 1 or each.radius.any() for each in others):
        return None
    axes = mixed_axes(traced(kernel, [each.centre[0].astype(each.dtype) for each in (x, *others)]))
    count, keeps = math.prod(x.shape[axis] for axis in axes), bool(kernel.attributes.get("keepdims", 1))
    from_end = tuple(axis - len(x.shape) for axis in axes)
    found = x.map(lambda values: values.sum(from_end, keepdims=keeps))
    found = found.widened(_sum_error(x, count, x.size.sum(from_end, keepdims=keeps)))
    return (
        found.map(lambda values: values / count).widened(np.array(_underflow(x)))
        if kernel.op == "ReduceMean"
        else found
    )


def _product(kernel: Kernel, x: Form, y: Form | None = None, *added: Form) -> Form | None:
    """Enclose a product of two tensors, either or both of which may vary, and the sum with its bias."""
    given, convolves = kernel.attributes, kernel.op == "Conv"
    if "activation" in given or given.get("alpha", 1) != 1 or given.get("beta", 1) != 1:
        return None
    if y is None or (added and kernel.op == "Einsum"):
        return None
    shapes = tuple(each.shape for each in (x, y, *added))
    if (layout := (_convolution_layout if convolves else _product_layout)(kernel, shapes)) is None:
        return None
    left, right = gathered([x], layout[0]), gathered([_number(0, y), y] if convolves else [y], layout[1])
    found = gathered([left @ right], layout[2])
    size = matmul(left.size, right.size)
    size = size.reshape(len(size), -1)[:, layout[2]]
    for bias in added:
        bias = _of_rank(bias.shaped(-1, *[1] * (len(x.shape) - 2)) if convolves else bias, len(found.shape))
        found, size = found + bias, size + bias.size
    return found.widened(_sum_error(x, math.prod(y.shape[1:]) if convolves else left.shape[-1], size))


# A product as a batch of matrix products. It says which entries of the two factors fill the left and the right
# matrices, and which entry of their product each entry of the result is.
Layout = tuple[Ints, Ints, Ints]


@lru_cache(maxsize=256)
def _product_layout(kernel: Kernel, shapes: tuple[tuple[int, ...], ...]) -> Layout | None:
    if not (letters := subscripts(traced(kernel, [np.empty(shape) for shape in shapes]))):
        return None
    inputs, output = letters
    a, b = ({s: size for s, size in zip(inputs[k], shapes[k], strict=True) if size > 1} for k in (0, 1))
    sizes, summed = a | b, [s for s in a | b if s not in output]
    if not all(s in a and s in b for s in summed):
        return None
    batch = [s for s in output if s in a and s in b]
    rows, columns = ([s for s in output if s in own and s not in batch] for own in (a, b))

    def arranged(have: Sequence[str], *groups: list[str]) -> Ints:
        entries = numbered([sizes[s] for s in have]).transpose([have.index(s) for group in groups for s in group])
        return entries.reshape([math.prod(sizes[s] for s in group) for group in groups])

    result = arranged([*batch, *rows, *columns], *([s] if s in sizes else [] for s in output))
    return arranged(list(a), batch, rows, summed), arranged(list(b), batch, summed, columns), result


@lru_cache(maxsize=256)
def _convolution_layout(kernel: Kernel, shapes: tuple[tuple[int, ...], ...]) -> Layout | None:
    """Read the matrix off onnxruntime's results on unit vectors, with the weights numbered from 1, so 0 is none."""
    (count, *shape), weights, *bias = shapes
    if (width := math.prod(shape)) > WIDEST_CONVOLUTION or math.prod(weights) >= 2**24:
        return None
    operands = [np.eye(width).reshape(width, *shape), numbered(weights) + 1, *map(np.zeros, bias)]
    found = Kernel(kernel.node, kernel.opsets)([x.astype(np.float32) for x in operands])[0]
    return (
        numbered((1, count, width)),
        found.reshape(1, width, -1).astype(np.int64),
        numbered((count, *found.shape[1:])),
    )


def _norm(kernel: Kernel, x: Form, gain: Form, *shifts: Form) -> Form | None:
    """Enclose LayerNorm or RMSNorm, with a few more symbols for each normalised vector."""
    epsilon = kernel.attributes.get("epsilon", 1e-5)
    if epsilon < 0 or any(each.symbols for each in (gain, *shifts)):
        return None
    width = math.prod(x.shape[kernel.attributes.get("axis", -1) :])
    vectors, rows = x.shaped(-1, width), len(x.centre)
    count = vectors.shape[0]
    slopes = vectors.slopes.swapaxes(1, 2).reshape(rows * count, x.symbols, width)
    flat = Form(vectors.centre.reshape(-1, width), slopes, on_rows(vectors.rest, rows).reshape(-1, width))
    each, more = _normalised(flat, epsilon, is_centred(kernel), LONGEST_GENERATORS // count)
    unfolded = each.slopes.reshape(rows, count, x.symbols, width).swapaxes(1, 2)
    found = Form(each.centre.reshape(vectors.centre.shape), unfolded, each.rest.reshape(vectors.centre.shape))
    more = more.reshape(rows, count, -1, 1, width) * np.eye(count)[:, None, :, None]
    found = found.with_symbols(more.reshape(rows, -1, count, width))
    return with_gain(found.shaped(*x.shape).changed(dtype=x.dtype), gain, *shifts)


def is_centred(norm: Kernel) -> bool:
    """Tell whether a norm subtracts the mean."""
    return norm.op == "LayerNormalization"


def with_gain(x: Form, gain: Form, *shifts: Form) -> Form:
    """Enclose the last steps of a norm, given its normalised vectors."""
    found = x * _of_rank(gain, rank := len(x.shape))
    size = found.size
    for shift in (_of_rank(shift, rank) for shift in shifts):
        found, size = found + shift, size + shift.size
    underflow = _underflow(x) * (1 + _of_rank(gain, rank).size)
    return found.widened(8 * max(_unit(x), float(FLOAT32.eps) / 2) * size + underflow)


def _normalised(x: Form, epsilon: float, centred: bool, followed: int) -> tuple[Form, Floats]:
    """Return each row divided by its root mean square, and the slopes of new symbols.

    A row is split into a length t along its centre and a small part p across, and divided by |(t, p)|. Epsilon is one
    more entry, which does not move. The divisor is the same for all entries, so its uncertainty moves the result along
    p. That takes a new symbol for each of the `followed` longest generators of p, and `rest` for the others.
    """
    width = x.centre.shape[1]
    mean, drift = (each.mean(-1, keepdims=True) * centred for each in (x.centre, x.slopes))
    centre, slopes = x.centre - mean, x.slopes - drift
    floor = width * epsilon
    length = np.sqrt((centre**2).sum(1, keepdims=True) + floor)
    direction = centre / length
    along = slopes @ direction[:, :, None]
    across = slopes - along * direction[:, None]
    loose = np.sqrt(np.square(x.rest).sum(1, keepdims=True))  # no part of the rest is longer, in any direction
    reach, radius = np.abs(along).sum(1) + loose, np.abs(across).sum(1) + loose
    lengths = np.sqrt(np.einsum("rse,rse->rs", across, across))
    order = np.argsort(-lengths, 1)
    longest = np.take_along_axis(across, order[:, :followed, None], 1)
    others = np.maximum(radius * (1 + OWN) - np.abs(longest).sum(1), 0)
    by_parts = np.sqrt(np.abs(longest @ longest.swapaxes(1, 2)).sum((1, 2))) + np.minimum(
        np.take_along_axis(lengths, order[:, followed:], 1).sum(1) + loose[:, 0], np.sqrt((others**2).sum(1))
    )
    aside = np.minimum((radius**2).sum(1), by_parts**2)[:, None]  # the greatest |p|^2
    aside = aside + floor * (reach / length) ** 2
    least = np.maximum(length - reach, math.sqrt(floor))  # of the norm

    up, down, noise = _norm_rounding(x, np.abs(mean) + np.abs(drift).sum(1) + loose * centred, least)
    cosine = np.where(length > reach, (length - reach) / np.sqrt((length - reach) ** 2 + aside), -1)
    low, high = np.minimum(cosine * down, cosine * up), up
    small, large = down / np.sqrt((length + reach) ** 2 + aside), up / least
    # Where the set comes near to 0, all that is known is that the result lies on a sphere.
    known = large**2 * aside < width**2
    found = Form(
        direction * (low + high) / 2 * known,
        across * ((small + large) / 2 * known)[:, None],
        np.where(known, others * (large - small) / 2 + loose * large, up) + noise * (2 + up * ~known),
    )
    more = [(direction * (high - low) / 2)[:, None], longest * ((large - small) / 2)[:, None]]
    return found, np.concatenate(more, 1) * known[:, None]


def _norm_rounding(x: Form, mean: Floats, least: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the greatest and least length that a norm scales a row to, and the unit of each entry's further error.

    `mean` bounds the size of the row's mean, and `least` its length after centring. Infinity says that it may be NaN.
    """
    # The variance may be computed as a difference of two means, so its error is relative to the mean square.
    width = x.centre.shape[1]
    rounding, offset = (width + 4) * float(FLOAT32.eps) / 2, mean * math.sqrt(width) / least
    error = 2 * rounding * (2 + offset**2)
    fine = (error < 0.1) & (least > 1e-15) & (x.size.max(1, keepdims=True) < 1e15)  # squares may underflow or overflow
    up, down = (np.where(fine, math.sqrt(width) / (1 + sign * error), np.inf) for sign in (-1, 1))
    return up, down, rounding * (2 + offset)


@np.errstate(all="ignore")
def least_normalised(norm: Kernel, x: Form, weights: Floats) -> Floats:
    """Bound `weights . z` from below for the normalised rows z of x, before any gain, where it is surely positive.

    The other rows get minus infinity.
    """
    epsilon, centred = norm.attributes.get("epsilon", 1e-5), is_centred(norm)
    along = weights - weights.mean() * centred
    product = x.centre @ along - np.abs(x.slopes @ along).sum(1) - x.rest @ np.abs(along)
    product = (product - OWN * x.size.sum(1) * np.abs(weights).max())[:, None]
    longest = np.sqrt(np.square(x.size).sum(1, keepdims=True) + len(weights) * epsilon)  # centring only shortens
    up, down, noise = _norm_rounding(x, x.size.mean(1, keepdims=True) * centred, product / np.linalg.norm(along))
    found = down * product / longest - noise * (2 + up) * np.abs(weights).sum()
    return np.where(np.isfinite(found) & (epsilon >= 0), found, -np.inf)[:, 0]
