"""Turn a node that computes on one position into steps of a recurrence."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from starfree.base.arrays import Array
from starfree.extract.ops.axes import TracedNode, mixed_axes
from starfree.extract.recurrence import operations
from starfree.extract.recurrence.recurrence import UnreadableError, Wire, Wiring
from starfree.extract.recurrence.tensors import Stream, Tensor, at_one
from starfree.extract.run.kernel import Kernel

WIDEST_SOFTMAX = 100  # its bounds take a difference for each pair of entries


def computed(
    wiring: Wiring,
    kernel: Kernel,
    view: TracedNode,
    operands: Sequence[Tensor],
    result: Array,
    wire_of: Callable[[Tensor], Wire],
) -> Wire:
    """Add the node's steps, and return the wire of its result, which at length 1 is like `result`."""
    op, kind, first, width = kernel.op, kernel.facts.kind, operands[0], result.size
    if result.dtype != np.float32:
        raise UnreadableError("gives something other than float32")

    def spread(x: Tensor) -> Wire:
        """Return an operand's wire, broadcast to the shape of the result."""
        wire, one = wire_of(x), at_one(x)
        source = np.broadcast_to(np.arange(one.size).reshape(one.shape), result.shape).ravel()
        return wire if one.size == width else wiring.apply(operations.gather(source), wire, width=width)

    if op in operations.ACTIVATIONS or op == "Neg":
        return wiring.apply(operations.ACTIVATIONS.get(op, operations.NEGATE), spread(first))
    if op in ("Add", "Sub", "Mul"):
        x, y = map(spread, operands)
        y = wiring.apply(operations.NEGATE, y) if op == "Sub" else y
        return wiring.apply(operations.multiply() if op == "Mul" else operations.ADD, x, y)
    if kind == "elementwise" and op != "Sum":
        constants = [None if isinstance(x, Stream) else _flat(at_one(x), result.shape) for x in operands]
        wires = [spread(x) for x in operands if isinstance(x, Stream)]
        return wiring.apply(operations.by_kernel(kernel, constants), *wires)

    if not isinstance(first, Stream) or any(isinstance(x, Stream) for x in operands[1 : 2 if op == "Gemm" else None]):
        raise UnreadableError("has a weight that depends on the word")
    shape, others, given = first.one.shape, [at_one(x) for x in operands[1:]], kernel.attributes
    if op in ("MatMul", "Gemm"):
        plain = given.get("alpha", 1) == 1 == given.get("beta", 1) and not given.get("transA")
        if not plain or others[0].ndim > 2 or shape[-1] != first.one.size:
            raise UnreadableError("is not a plain product of a vector and a matrix")
        matrix, terms = (others[0].T if given.get("transB") else others[0]).reshape(shape[-1], -1), shape[-1] + 2
        product = wiring.apply(operations.linear(matrix, np.zeros(1), terms), wire_of(first), width=width)
        if len(operands) == 2:
            return product
        bias = wiring.apply(operations.linear(np.eye(width), np.zeros(1), terms), spread(operands[2]))
        return wiring.apply(operations.ADD, product, bias)

    count = first.one.size
    if kind not in ("softmax", "norm", "reduction") or math.prod(shape[axis] for axis in mixed_axes(view)) != count:
        raise UnreadableError("has no bounds")
    if op in ("ReduceSum", "ReduceMean"):
        weights = np.full((count, 1), 1 / count if op == "ReduceMean" else 1.0)
        return wiring.apply(operations.linear(weights, np.zeros(1), count + 2), wire_of(first), width=1)
    if op in ("Softmax", "LogSoftmax") and count <= WIDEST_SOFTMAX:
        return wiring.apply(operations.softmax(count, op == "LogSoftmax"), wire_of(first))
    if kernel.facts.mixes == "from axis" and given.get("stash_type", 1) == onnx.TensorProto.FLOAT:
        on_last: dict[str, Any] = given | {"axis": -1}
        node = onnx.helper.make_node(op, list(filter(None, view.node.input)), ["y"], **on_last)
        weights_of_norm = [np.broadcast_to(x, shape).ravel() for x in others]
        return wiring.apply(operations.by_kernel(Kernel(node, kernel.opsets), [None, *weights_of_norm]), wire_of(first))
    raise UnreadableError("has no bounds")


def _flat(constant: Array, shape: tuple[int, ...]) -> Array:
    return constant.reshape(()) if constant.size == 1 else np.broadcast_to(constant, shape).ravel()
