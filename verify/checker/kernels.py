"""One node at a time: run on onnxruntime, or enclosed where its inputs or its rounding are not known exactly."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from starfree.base.arrays import Array
from starfree.verify.checker.errors import NoRule
from starfree.verify.checker.model import session

ULP, TINY = 2.0**-23, 1e-35  # of float32 at 1; and more than underflow can lose in a sum

# These are correctly rounded, and monotone in each operand, so their extremes lie at the corners of a box or at 0.
MONOTONE = "Add Sub Mul Div Neg Abs Relu Round Floor Ceil Sign Clip Max Min Cast Where Not And Or"
MONOTONE += " Less LessOrEqual Greater GreaterOrEqual QuantizeLinear DequantizeLinear"
APPROXIMATE = "Sqrt Reciprocal Exp Tanh Sigmoid Erf Pow"  # likewise, but only to within 4 ulp of 1 or of the result


class Box(NamedTuple):
    """Bounds on each entry of a tensor. If it is known exactly, they are one and the same array."""

    low: Array
    high: Array

    @staticmethod
    def of(value: Array) -> Box:
        return Box(value, value)

    @property
    def exact(self) -> bool:
        return self.low is self.high

    def map(self, move: Callable[[Array], Array]) -> Box:
        return moved(move, self)


def moved(move: Callable[..., Array], *boxes: Box) -> Box:
    """Apply a function that only copies entries."""
    low = move(*(box.low for box in boxes))
    return Box(low, low if all(box.exact for box in boxes) else move(*(box.high for box in boxes)))


def as_bytes(boxes: Sequence[Box]) -> Array:
    """The rows of some tables side by side, in a form in which only equal bits are equal."""
    sides = [side for box in boxes for side in box[: 1 if box.exact else 2]]
    return np.hstack([np.ascontiguousarray(side).view(np.uint8) for side in sides])


class Kernel:
    """A node of `model` in a session of its own. It is called with all its inputs, None for each that is left out.

    Inputs that the file stores stay stored, since onnxruntime packs such weights and then adds in another order.
    """

    def __init__(self, node: onnx.NodeProto, args: Sequence[Any], stored: set[str], model: onnx.ModelProto) -> None:
        self.op, self.attributes = node.op_type, attributes_of(node)
        given = {f"in{k}": (name, x) for k, (name, x) in enumerate(zip(node.input, args, strict=True)) if name}
        self.fed = {own: int(own[2:]) for own, (name, _) in given.items() if name not in stored}
        own = helper.make_node(self.op, [f"in{k}" if name else "" for k, name in enumerate(node.input)], [])
        own.output.extend(f"out{k}" for k in range(len(node.output)))
        own.attribute.extend(node.attribute)
        types = {name: helper.np_dtype_to_tensor_dtype(given[name][1].dtype) for name in self.fed}
        inputs = [helper.make_tensor_value_info(name, dtype, None) for name, dtype in types.items()]
        weights = [numpy_helper.from_array(x, name) for name, (_, x) in given.items() if name not in self.fed]
        graph = helper.make_graph([own], "node", inputs, [onnx.ValueInfoProto(name=x) for x in own.output], weights)
        self._session = session(helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version))

    def __call__(self, *args: Any, output: int = 0) -> Array:
        feed = {name: np.asarray(args[k], order="C") for name, k in self.fed.items()}
        try:
            result = np.asarray(self._session.run([f"out{output}"], feed)[0])
        except Exception:  # onnxruntime's errors share no other base
            raise NoRule(f"its {self.op} does not run at every length") from None
        floats = self.op == "Cast" and args[0].dtype.kind == "f"
        if floats and result.dtype.kind in "iu" and (np.trunc(args[0]) != result).any():
            raise NoRule("its Cast is out of range, where vector code and scalar code differ")
        return result

    def bounds(self, noisy: bool, *args: Box) -> Box:
        """Enclose the result. A `noisy` node may round the same numbers differently at another position."""
        divisor = {"Div": args[-1], "Reciprocal": args[0]}.get(self.op)
        if divisor and ((divisor.low <= 0) & (divisor.high >= 0)).any():
            raise NoRule("it may divide by zero")
        if not noisy and all(box.exact for box in args):
            return Box.of(self(*(box.low for box in args)))
        if self.op in f"{MONOTONE} {APPROXIMATE}".split():
            return self._at_corners(args)
        if self.op not in ENCLOSURES or any(box.low is not None and box.low.dtype != np.float32 for box in args[:1]):
            raise NoRule(f"the small checker cannot bound its {self.op}")
        with np.errstate(all="ignore"):
            return outwards(*ENCLOSURES[self.op](self, *args))

    def _at_corners(self, args: Sequence[Box]) -> Box:
        choices = [[box.low] if box.exact else [box.low, box.high] for box in args]
        if self.op in ("Abs", "Pow"):
            choices[0].append(np.clip(np.zeros_like(args[0].low), *args[0]))
        corners = np.stack([self(*corner) for corner in itertools.product(*choices)])
        wraps = self.op in ("Add", "Sub", "Mul", "Neg", "Abs", "Cast", "Pow") and corners.dtype != np.float32
        if wraps or (self.op == "Pow" and args[1].low != 2) or (self.op == "Mul" and not np.isfinite(corners).all()):
            raise NoRule(f"the small checker cannot bound its {self.op}")
        low, high = corners.min(0), corners.max(0)
        if self.op not in APPROXIMATE.split():
            return Box(low, high)
        return outwards(low - 10 * ULP * (1 + np.abs(low)), high + 10 * ULP * (1 + np.abs(high)))


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def outwards(low: Array, high: Array) -> Box:
    """Round bounds to float32, with a step to spare for the float64 in which they were computed. Equal ones stay."""
    below, above = low.astype(np.float32), high.astype(np.float32)
    same = (below == high) & (above == low)
    return Box(np.where(same, below, np.nextafter(below, -np.inf)), np.where(same, above, np.nextafter(above, np.inf)))


def _ball(box: Box) -> tuple[Array, Array]:
    """The centre and the radius, in float64."""
    low, high = box.low.astype(np.float64), box.high.astype(np.float64)
    if not max(np.abs(low).max(), np.abs(high).max()) < 1e15:  # so that no sum of products overflows
        raise NoRule("its bounds grow too large")
    return (low + high) / 2, (high - low) / 2


def _product(node: Kernel, left: Box, right: Box, bias: Box | None = None) -> tuple[Array, Array]:
    """A sum of k terms, in any order, is off by less than k ulp of the sum of their sizes. Small integers are exact."""
    given = node.attributes
    (a, ra), (b, rb) = (
        _ball(x.map(np.transpose) if given.get(f"trans{k}") else x) for k, x in (("A", left), ("B", right))
    )
    c, rc = _ball(bias) if bias and bias.low is not None else (np.zeros(()), np.zeros(()))
    if given.get("alpha", 1) != 1 or given.get("beta", 1) != 1:
        raise NoRule("the small checker cannot bound a Gemm that scales")
    size = (np.abs(a) + ra) @ (np.abs(b) + rb) + np.abs(c) + rc
    radius = np.abs(a) @ rb + ra @ (np.abs(b) + rb) + rc + (a.shape[-1] + 2) * ULP * size + TINY
    inexact = [1.0 * ((r > 0) | (x != np.rint(x))) for x, r in ((a, ra), (b, rb), (c, rc))]
    doubts = inexact[0] @ (np.abs(b) + rb > 0) + (np.abs(a) + ra > 0) @ inexact[1] + inexact[2]
    radius = np.where((doubts == 0) & (size <= 2**24), 0, radius)
    return (centre := a @ b + c) - radius, centre + radius


def _wave(node: Kernel, box: Box) -> tuple[Array, Array]:
    """Sine and cosine move no further than their argument does."""
    x, r = _ball(box)
    centre = np.sin(x) if node.op == "Sin" else np.cos(x)
    return centre - r - 10 * ULP, centre + r + 10 * ULP


def _sum(node: Kernel, box: Box, axes: Box | None = None) -> tuple[Array, Array]:
    along = axes.low.tolist() if axes and axes.low is not None else node.attributes.get("axes")
    if not along:
        raise NoRule(f"the small checker cannot bound its {node.op}")
    (x, r), reduce = _ball(box), np.mean if node.op == "ReduceMean" else np.sum
    r = r + (math.prod(x.shape[axis] for axis in along) + 2) * ULP * (np.abs(x) + r) + TINY
    keep = bool(node.attributes.get("keepdims", 1))
    return reduce(x - r, tuple(along), keepdims=keep), reduce(x + r, tuple(along), keepdims=keep)


def _normalised(node: Kernel, box: Box, scale: Box, bias: Box | None = None) -> tuple[Array, Array]:
    """Subtracting the mean shortens a vector, so the deviation moves by at most the root mean square of the radii."""
    (x, r), (gain, _) = _ball(box), _ball(scale)
    shift = _ball(bias)[0] if bias and bias.low is not None else 0.0
    if node.attributes.get("axis", -1) not in (-1, x.ndim - 1) or (width := x.shape[-1]) < 2:
        raise NoRule("the small checker bounds a normalisation only along the last axis")

    def mean(values: Array) -> Array:
        return np.asarray(values.mean(-1, keepdims=True))

    error, size, centred = (width + 8) * ULP, np.abs(x) + r, x - mean(x)
    reach = r * (1 - 2 / width) + mean(r) + error * size.max(-1, keepdims=True) + TINY
    deviation, moves = np.sqrt(mean(centred**2)), np.sqrt(mean(r**2))
    # The variance may be computed as a difference of two means, so its error follows the sizes of the entries.
    noise, epsilon = 4 * error * (size**2).max(-1, keepdims=True) + TINY, node.attributes.get("epsilon", 1e-5)
    least = np.sqrt(np.maximum(deviation - moves, 0) ** 2 - noise + epsilon * (1 - error))
    most = np.sqrt((deviation + moves) ** 2 + noise + epsilon * (1 + error))
    corners = np.stack([gain * (centred + way * reach) / each for way in (-1, 1) for each in (least, most)])
    slack = error * (np.abs(corners).max(0) + np.abs(shift)) + TINY
    return corners.min(0) + shift - slack, corners.max(0) + shift + slack


ENCLOSURES: dict[str, Callable[..., tuple[Array, Array]]] = {
    "MatMul": _product,
    "Gemm": _product,
    "ReduceMean": _sum,
    "ReduceSum": _sum,
    "LayerNormalization": _normalised,
    "Sin": _wave,
    "Cos": _wave,
}
