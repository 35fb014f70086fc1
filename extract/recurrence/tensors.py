"""What is known of a tensor at every length, and the operators that only move its entries."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from starfree.base.arrays import Array, Floats, Ints
from starfree.extract.ops.axes import TracedNode, labels_of, slice_bounds
from starfree.extract.recurrence.recurrence import UnreadableError, Wire

MOST_TOKENS = 2**31 - 1  # a length that int32 holds, and past which a Slice takes all


class Sizes(NamedTuple):
    """Integers that depend on the length n alone: `one + slope * (n - 1)`. A slope is NaN if that is not known."""

    one: Array
    slope: Floats


class Stream(NamedTuple):
    """A tensor with one slice for each position along `axis`, or with the last position's alone if that is None.

    `one` has the type and shape that it has at length 1. A slice is either an exact function of its token, the row of
    `table`, or the `wire` of its step, in row-major order.
    """

    one: Array
    axis: int | None
    table: Array | None = None
    wire: Wire = -1


Tensor = Array | Sizes | Stream  # an array is the same for every word


def at_one(tensor: Tensor) -> Array:
    return tensor.one if isinstance(tensor, Sizes | Stream) else tensor


def slope_of(tensor: Tensor) -> Floats:
    if isinstance(tensor, Stream):
        raise UnreadableError("has an index or a size that depends on the word")
    return tensor.slope if isinstance(tensor, Sizes) else np.zeros(tensor.shape)


def sizes(one: Array, slope: Floats) -> Tensor:
    return Sizes(one, np.broadcast_to(slope, one.shape)) if slope.any() else one


def reshaped(x: Stream, target: Tensor, allows_zero: bool, fixed: int | None) -> tuple[Ints, int | None]:
    """Return a Reshape's target at length 1, and the axis that the positions become. `fixed` is the only length."""
    shape, slope, old = at_one(target).tolist(), slope_of(target).tolist(), x.one.shape
    for k in (k for k, size in enumerate(shape) if size == slope[k] == 0 and not allows_zero):
        shape[k], slope[k] = old[k], float(k == x.axis)
    if x.axis is None:
        if any(slope):
            raise UnreadableError("reshapes the last position by the length")
        return np.array(shape, np.int64), None
    growing = [k for k, each in enumerate(slope) if each] or [k for k, size in enumerate(shape) if size == -1]
    if fixed and not any(slope) and math.prod(abs(size) for size in shape) == x.one.size * fixed:
        growing = [
            k for k, size in enumerate(shape) if size == fixed and math.prod(shape[:k]) == math.prod(old[: x.axis])
        ]
        shape = [1 if [k] == growing else size for k, size in enumerate(shape)]
    if len(growing) != 1 or (slope[growing[0]] and (slope[growing[0]], shape[growing[0]]) != (1, 1)):
        raise UnreadableError("does not keep the positions on one axis")
    if -1 in shape:
        shape[shape.index(-1)] = x.one.size // max(-math.prod(shape), 1)
    (axis,) = growing
    if shape[axis] != 1 or math.prod(shape[:axis]) != math.prod(old[: x.axis]):
        raise UnreadableError("mixes the positions with another axis")
    return np.array(shape, np.int64), axis


def takes_last(index: Tensor, fixed: int | None) -> bool:
    """Return whether a single index names the last position at every length."""
    if at_one(index).size != 1:
        return False
    return (at_one(index).item(), slope_of(index).item()) in ((-1, 0), (0, 1), ((fixed or 0) - 1, 0))


def axis_after(view: TracedNode, operand: int, axis: int) -> int:
    """Return the result's axis along which the node repeats itself for each position on an operand's `axis`."""
    rank, found = len(view.shapes[operand]), None
    if view.op in ("Identity", "Dropout"):
        found = axis
    elif view.op == "Squeeze" and (axes := view.numbers(1, "axes")) and axis not in [k % rank for k in axes]:
        found = axis - sum(k < axis for k in {k % rank for k in axes})
    elif view.op == "Unsqueeze" and (axes := view.numbers(1, "axes")):
        found = [k for k in range(rank + len(axes)) if k not in [each % (rank + len(axes)) for each in axes]][axis]
    elif view.op == "Flatten":
        cut = range(rank + 1)[split] if (split := view.attributes.get("axis", 1)) >= 0 else rank + split
        found = int(axis >= cut)
    elif view.op == "Slice":
        found = axis if axis not in slice_bounds(view) else None
    elif view.facts.kind in ("elementwise", "softmax", "norm", "reduction", "product") or view.op in _LABELLED:
        found = labels_of(view)[operand][axis]
    if found is None:
        raise UnreadableError("mixes positions, or treats them differently")
    return found


_LABELLED = ("Transpose", "Gather", "OneHot", "Concat", "Split")


def common_axis(view: TracedNode, operands: Sequence[Tensor]) -> int | None:
    """Return the position axis of the node's results, once it is shown to treat each position alike and alone."""
    if any(isinstance(x, Sizes) for x in operands):
        raise UnreadableError("depends on the length")
    streams = [(k, x.axis) for k, x in enumerate(operands) if isinstance(x, Stream)]
    if view.op == "Squeeze" and not view.numbers(1, "axes") and streams[0][1] is not None:
        raise UnreadableError("drops the position axis of a single token")
    if len(axes := {None if axis is None else axis_after(view, k, axis) for k, axis in streams}) > 1:
        raise UnreadableError("combines different positions")
    (axis,) = axes
    if axis is not None and view.op == "Concat" and len(streams) < len(operands):
        raise UnreadableError("joins the positions with a tensor of fixed length")
    return axis
