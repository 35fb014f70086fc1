"""Prove from a graph that it is a recurrence at every length.

Each tensor is shown to be a constant, a function of the length, or a `Stream` of positions. A node may read a stream
only if it treats each position alike and alone, takes the last one, or runs forward along them. What such a node does
to one position is then what it does at length 1, which is where its shapes and indices are worked out.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from copy import copy
from typing import Self

import numpy as np
import onnx

from starfree.base import limits
from starfree.base.arrays import Array, Ints
from starfree.extract.bounds.zonotopes import UnboundedError
from starfree.extract.ops.axes import TracedNode, slice_bounds
from starfree.extract.ops.table import REPEATABLE, STANDARD, UNKNOWN, is_random
from starfree.extract.recurrence.loops import LIST_OPERATORS, read_list, read_loop
from starfree.extract.recurrence.recurrence import UnreadableError
from starfree.extract.recurrence.tensors import (
    MOST_TOKENS,
    Sizes,
    Stream,
    Tensor,
    at_one,
    common_axis,
    reshaped,
    sizes,
    slope_of,
    takes_last,
)
from starfree.extract.run.flow import Flow
from starfree.extract.run.graph import node_name, opset_of, opsets_of
from starfree.extract.run.inputs import Input
from starfree.extract.run.kernel import Kernel
from starfree.extract.run.runner import Runner
from starfree.extract.run.session import RuntimeFault
from starfree.extract.run.unread import unread_obstacles

HALVES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
NOT_RECURRENT = "its output does not come from the last step of a recurrence"


def _input(given: Input, ids: Ints, fixed: int | None) -> Tensor:
    if given.rows > 1:
        raise UnreadableError("its batch is fixed above 1")
    if given.role in ("positions", "causal") or (fixed and given.role in ("mask", "length")):
        raise UnreadableError(f"an input is given {given.given}")
    if "q" in given.axes:
        raise UnreadableError("an input is a square mask")
    table = np.stack([given.tensor(np.array([[each]])) for each in ids])
    if "n" in given.axes:
        return Stream(table[0], given.axes.index("n"), table)
    return sizes(table[0], np.array(float(given.role == "length")))


class Walk(ABC):
    """One pass over the nodes. A subclass records what each does to one position. Raises `UnreadableError`."""

    def __init__(self, runner: Runner) -> None:
        about, fixed, flow = runner.description, runner.fixed_length, Flow(runner.model, runner.output)
        if about.min_probability is not None or (runner.position_axis is not None and about.position != "last"):
            raise UnreadableError("its label is not read at the last position")
        if runner.baked_length and not fixed:
            raise UnreadableError("a length is baked into it")
        if fixed and about.pad_side != "left":
            raise UnreadableError("it has a fixed length, and is not padded on the left")
        if runner.contents.weights > limits.LIFTED_WEIGHTS:
            raise UnreadableError(f"it has over {limits.LIFTED_WEIGHTS:,} weights")
        ids = np.array([*runner.token_ids, *about.prefix, *about.suffix, *[about.pad] * bool(fixed)])
        needed = {name for node in flow.nodes for name in node.input}
        tensors: dict[str, Tensor] = {k: onnx.numpy_helper.to_array(x) for k, x in flow.weights.items() if k in needed}
        tensors |= {each.name: _input(each, ids, fixed) for each in runner.inputs if each.name in needed}
        self.runner, self.flow, self.tensors, self.tokens, self.fixed = runner, flow, tensors, len(ids), fixed
        self.lists: dict[str, Stream | None] = {}  # ONNX's sequences: an item for each position, or none at all
        self.loop_states: dict[str, list[int]] = {}  # by a Loop's first result: which of its carried values are states
        self.opsets = opsets_of(flow.model)
        self.opset = opset_of(flow.model)

    def scores(self) -> Stream:
        """Visit the whole graph, and return its output."""
        self.visit(node.proto for node in self.flow.nodes)
        output = self.tensors.get(self.runner.output)
        if not isinstance(output, Stream) or output.axis != self.runner.position_axis:
            raise UnreadableError(NOT_RECURRENT)
        for obstacle in unread_obstacles(self.flow.model.graph, self.runner.output, self.runner.inputs[0].name):
            raise UnreadableError(obstacle)
        return output

    def within(self, tensors: dict[str, Tensor]) -> Self:
        """Return the walk of a subgraph that sees these tensors."""
        inner = copy(self)
        inner.tensors, inner.lists, inner.loop_states = tensors, dict(self.lists), {}
        return inner

    @abstractmethod
    def slices(self, kernel: Kernel, operands: list[Tensor], ones: list[Array], axis: int | None) -> list[Stream]:
        """Record a node that treats each position alike and alone. At length 1 its results are `ones`."""

    @abstractmethod
    def cell(self, kernel: Kernel) -> list[Tensor]:
        """Record an RNN, a GRU or an LSTM."""

    @abstractmethod
    def scan(self, kernel: Kernel, initial: list[Array], inputs: list[Stream]) -> list[Tensor]:
        """Record a forward Scan of `inputs` along their positions."""

    def visit(self, nodes: Iterable[onnx.NodeProto]) -> None:
        for node in nodes:
            try:
                with np.errstate(all="ignore"):
                    if node.op_type == "Loop" and node.domain in STANDARD:
                        read_loop(self, node)
                    elif node.op_type in LIST_OPERATORS and node.domain in STANDARD:
                        read_list(self, node)
                    else:
                        self.tensors.update(zip(filter(None, node.output), self._results(node), strict=True))
            except UnreadableError as obstacle:
                inner = str(obstacle).startswith("the ")  # which names a node of its body
                raise UnreadableError(f"{'in ' * inner}the {node_name(node)}{',' * inner} {obstacle}") from None
            except RuntimeFault:
                raise UnreadableError(f"the {node_name(node)} does not run on one position alone") from None
            except UnboundedError:
                raise UnreadableError(f"the {node_name(node)} may overflow or give NaN") from None

    def _results(self, node: onnx.NodeProto) -> Sequence[Tensor]:
        if self.lists.keys() & (names := set(filter(None, node.input))):
            raise UnreadableError("works on a sequence of tensors")
        if not self.tensors.keys() >= names:
            raise UnreadableError(f"reads {min(names - self.tensors.keys())!r}, which changes from step to step")
        operands, kernel = [self.tensors[name] for name in node.input if name], Kernel(node, self.opsets)
        facts, standard = kernel.facts, node.domain in STANDARD
        if node.op_type == "Scan" and standard and self.opset > 8:
            return self.checked_scan(kernel)
        if (facts is UNKNOWN and not (node.op_type == "Constant" and standard)) or is_random(node):
            raise UnreadableError("has no rule")
        halves = kernel.attributes.get("to") in HALVES or any(at_one(x).dtype == np.float16 for x in operands)
        if halves and facts.rounding != "exact" and kernel.attributes.get("to") != onnx.TensorProto.FLOAT:
            raise UnreadableError("computes in 16 bits")  # where onnxruntime leaves some roundings out
        if facts.kind == "recurrent":
            return self.cell(kernel)
        if facts.kind == "shape":
            return [self._shape(kernel, operands[0])]
        if any(isinstance(x, Stream) for x in operands):
            return self._of_streams(kernel, operands)
        if any(isinstance(x, Sizes) for x in operands):
            return self._of_sizes(kernel, operands)
        results = kernel([at_one(x) for x in operands])
        if node.op_type != "Constant" and facts.rounding not in REPEATABLE and results[0].dtype.kind == "f":
            raise UnreadableError("computes a constant that may be rounded in several ways")
        return results

    def _shape(self, kernel: Kernel, x: Tensor) -> Tensor:
        shape, axis = np.array(at_one(x).shape, np.int64), x.axis if isinstance(x, Stream) else None
        if kernel.op == "Size":
            return sizes(np.array(shape.prod()), np.array(0.0 if axis is None else float(shape.prod())))
        part = slice(kernel.attributes.get("start", 0), kernel.attributes.get("end"))
        return sizes(shape[part], np.equal(np.arange(len(shape)), -1 if axis is None else axis)[part] * 1.0)

    def _of_sizes(self, kernel: Kernel, operands: list[Tensor]) -> list[Tensor]:
        op, ones, slopes = kernel.op, [at_one(x) for x in operands], [slope_of(x) for x in operands]
        data = len(operands) if op == "Concat" else 1
        if (kernel.facts.kind in ("reshape", "move") or op == "Gather") and not any(x.any() for x in slopes[data:]):
            return list(map(sizes, kernel(ones), kernel([*slopes[:data], *ones[data:]])))
        if op in ("Cast", "Add", "Sub", "Mul") or (op == "ReduceProd" and not any(x.any() for x in slopes[1:])):
            (one,), wide = kernel(ones), [x.astype(np.float64) for x in ones]
            if op == "ReduceProd":  # of several sizes, of which one may grow
                alone = np.count_nonzero(slopes[0]) == 1 == one.size
                slope = np.array(np.prod(np.where(slopes[0] != 0, slopes[0], wide[0])) if alone else np.nan)
            elif op == "Mul":
                slope = np.where(slopes[0] * slopes[1] == 0, slopes[0] * wide[1] + wide[0] * slopes[1], np.nan)
            else:
                slope = slopes[0] if op == "Cast" else slopes[0] + slopes[1] * (1 if op == "Add" else -1)
            # Only n and n - 1 are followed, and only in types that hold them.
            followed = (slope == 1) & ((one == 0) | (one == 1)) & (one.dtype in (np.int32, np.int64))
            return [sizes(one, np.where((slope == 0) | followed, slope, np.nan))]
        if op == "Less" and not slopes[0].any() and (slopes[1] >= 0).all() and (less := kernel(ones)[0]).all():
            return [less]
        raise UnreadableError("depends on the length")

    def view(self, kernel: Kernel, operands: Sequence[Tensor]) -> TracedNode:
        node = onnx.NodeProto()  # with a name for each operand, since one tensor may be two of them
        node.CopyFrom(kernel.node)
        node.input[:] = [name and f"x{k}" for k, name in enumerate(node.input)]
        return TracedNode(node, dict(zip(filter(None, node.input), map(at_one, operands), strict=True)), self.opset)

    def _of_streams(self, kernel: Kernel, operands: list[Tensor]) -> list[Tensor]:
        op, first, given = kernel.op, operands[0], kernel.attributes
        along = first.axis if isinstance(first, Stream) else None
        if op == "Reshape" and isinstance(first, Stream) and len(operands) == 2:
            operands[1], axis = reshaped(first, operands[1], bool(given.get("allowzero")), self.fixed)
        elif op == "Gather" and along is not None and given.get("axis", 0) % at_one(first).ndim == along:
            if not takes_last(operands[1], self.fixed):
                raise UnreadableError("reads a position other than the last")
            operands[1], axis = np.zeros_like(at_one(operands[1])), None
        elif op == "Slice" and along is not None and all(isinstance(x, np.ndarray) for x in operands[1:]):
            part = slice_bounds(self.view(kernel, operands)).get(along, slice(0, MOST_TOKENS, 1))
            if part.start not in (0, -1) or part.stop < (self.fixed or MOST_TOKENS) or part.step != 1:
                raise UnreadableError("takes positions other than all or the last")
            axis = None if part.start else along
        else:
            axis = common_axis(self.view(kernel, operands), operands)
        ones = kernel([at_one(x) for x in operands])
        if axis is not None and any(one.shape[axis] != 1 for one in ones):
            raise UnreadableError("treats positions differently")
        return [x._replace(axis=axis) for x in self.slices(kernel, operands, ones, axis)]

    def checked_scan(self, kernel: Kernel) -> list[Tensor]:
        given, operands = kernel.attributes, [self.tensors[name] for name in kernel.node.input]
        carried = len(operands) - given["num_scan_inputs"]
        if any(given.get("scan_input_directions", ())) or any(given.get("scan_output_directions", ())):
            raise UnreadableError("runs backwards")
        if len(given["body"].input) != len(operands):
            raise UnreadableError("has a body whose inputs have defaults")
        if len(initial := [x for x in operands[:carried] if isinstance(x, np.ndarray)]) < carried:
            raise UnreadableError("has an initial state that is not constant")
        along = zip(operands[carried:], given.get("scan_input_axes", [0] * (len(operands) - carried)), strict=True)
        inputs = [x for x, axis in along if isinstance(x, Stream) and x.one.ndim and x.axis == axis % x.one.ndim]
        if not inputs or carried + len(inputs) < len(operands):
            raise UnreadableError("does not run along the positions")
        return self.scan(kernel, initial, inputs)
