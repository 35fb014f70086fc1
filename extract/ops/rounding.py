"""Whether onnxruntime rounds an entry alike wherever it lies in a tensor, and however many rows the tensor has.

A node for which that has not been measured is *noisy*. Lifting gives its results an error bound, and a batch runs it
for one word at a time.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from starfree.extract.ops.axes import NodeView, Shape, mixed_axes, subscripts
from starfree.extract.ops.table import REPEATABLE

ONE_PASS = 128  # terms that a matrix product adds in one pass, whatever its shape


def is_noisy(view: NodeView, dtype: np.dtype[Any], shape: Shape) -> bool:
    """Return whether the node, whose result has this type and shape, may round differently among other rows."""
    kind, rounding = view.facts.kind, view.facts.rounding
    if view.op == "Pow":  # a single base, or several exponents, take another routine, which also overflows otherwise
        return math.prod(view.shapes[1]) > 1 or math.prod(shape) == 1
    if dtype.kind != "f" or rounding in REPEATABLE:
        return False
    if kind == "reduction":
        return _is_noisy_reduction(view, dtype, shape)
    if rounding != "by shape":
        return rounding == "by position" or dtype.itemsize == 8
    if kind == "product":
        return _is_noisy_product(view, shape)
    if kind == "recurrent":
        return not (dtype == np.float32 and view.is_stored(1) and view.is_stored(2))
    if view.op == "Conv":
        return math.prod(shape[2:]) == 1 or math.prod(view.shapes[1][1:]) > ONE_PASS
    return view.op != "MatMulNBits" or math.prod(shape[:-1]) == 1


def is_packed(view: NodeView) -> bool:
    """Return whether a product is with a stored matrix, which takes one routine for any number of rows."""
    return view.facts.packs and view.is_stored(1) and len(view.shapes[1]) <= 2


def sums_rows(view: NodeView) -> bool:
    """Return whether a reduction works along the last axes. Even a later axis of size 1 changes its routine."""
    axes = mixed_axes(view)
    return axes == list(range(len(view.shapes[0])))[-len(axes) :]


def _is_noisy_reduction(view: NodeView, dtype: np.dtype[Any], shape: Shape) -> bool:
    if (width := math.prod(view.shapes[0][axis] for axis in mixed_axes(view))) <= 2 and view.op != "ReduceLogSumExp":
        return view.op == "ReduceLogSum" and dtype.itemsize == 8
    if view.op in ("ReduceL2", "ReduceSumSquare"):  # these add one entry at a time, but a whole tensor by vectors
        return math.prod(shape) == 1
    # A row is added by vectors from its first aligned entry on, so all rows must be aligned alike.
    aligned = width * dtype.itemsize <= 16 or width % 4 == 0
    return not (view.facts.rounding == "by shape" and aligned and sums_rows(view))


def _is_noisy_product(view: NodeView, shape: Shape) -> bool:
    """A single row or column takes another routine than several do, and long sums are cut up by shape."""
    if is_packed(view) or not (product := subscripts(view)):
        return not is_packed(view)
    inputs, output = product
    sizes = [pair for each, own in zip(inputs, view.shapes, strict=False) for pair in zip(each, own, strict=True)]
    summed = {s: size for s, size in sizes if s not in output and size > 1}
    if view.op != "Einsum":
        own = [[s for s in each if s in "ij"] for each in inputs[:2]]
    elif len(inputs) == 2 and all(s in each for s in summed for each in inputs):
        own = [[s for s in each if s in output and s not in other] for each, other in (inputs, inputs[::-1])]
    else:
        return bool(summed)  # by way of a reduction
    single = any(all(shape[output.index(s)] == 1 for s in each) for each in own)
    return bool(summed) and (single or math.prod(summed.values()) > ONE_PASS)
