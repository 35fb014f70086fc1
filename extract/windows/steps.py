"""A graph as a list of steps, each of which is run only where its arithmetic is exact.

Every float is an integer that its type holds exactly, and so is every partial sum of a product. A step therefore
gives the same numbers for a row wherever it stands, in any order of summation, and in real arithmetic too.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from starfree.base.arrays import Array
from starfree.base.errors import Declined
from starfree.extract.ops.table import UNKNOWN, op_of
from starfree.extract.run.graph import attributes, node_name, nodes_in_order, opsets_of, reads
from starfree.extract.run.kernel import Kernel, Opsets
from starfree.extract.run.runner import Runner
from starfree.extract.run.session import RuntimeFault
from starfree.extract.run.unread import unread_obstacles

ELEMENTWISE = frozenset({"Add", "Sub", "Mul", "Relu", "Max", "Less", "Cast", "Identity"})
_ON_INTEGERS = frozenset({"Div", "Mod", "Range"})
_MOVES = frozenset({"Concat", "Expand", "Gather", "GatherElements", "Shape", "Transpose", "Unsqueeze"})
OPERATORS = ELEMENTWISE | _ON_INTEGERS | _MOVES | {"ArgMax", "Loop", "MatMul"}
# The types that are allowed, each with a bound below which it holds every integer.
EXACT: dict[np.dtype[Any], int] = {
    np.dtype(kind): 1 << bits for kind, bits in [(np.float32, 24), (np.float64, 53), (np.int64, 53), (np.bool_, 1)]
}


class Keys(dict[Hashable, int]):
    """Numbers things in order of first appearance."""

    def __missing__(self, thing: Hashable) -> int:
        self[thing] = len(self)
        return self[thing]

    def of(self, array: Array) -> int:
        return self[array.dtype, array.shape, array.tobytes()]


@dataclass(frozen=True, eq=False)
class Known:
    """A tensor that is the same on all words of one length. Equal keys mean equal tensors."""

    key: int
    array: Array


def _in_range(array: Array) -> bool:
    bound = EXACT.get(array.dtype, 0)
    return bool(-bound < float(array.min(initial=0)) and float(array.max(initial=0)) < bound)


class Step:
    """One node. `key` is the same for nodes that compute the same function."""

    def __init__(self, node: onnx.NodeProto, opsets: Opsets, keys: Keys, clock: Iterator[int]) -> None:
        self.op, self.inputs, self.outputs = node.op_type, node.input[:], node.output[:]
        self.name, self.attributes, self._kernel = node_name(node), attributes(node), Kernel(node, opsets)
        is_loop = self.op == "Loop" and not node.domain
        if not is_loop and (self.op not in OPERATORS or op_of(node) is UNKNOWN or not all(self.inputs)):
            raise self.refusal()
        self.body = Graph(self.attributes["body"], opsets, keys, clock) if is_loop else None
        self.key = keys[self.op, *(each.SerializeToString() for each in node.attribute)]
        self.time, self.last_read = next(clock), math.inf  # of this step, and of the last that reads its output

    def refusal(self, why: str = "has no rule") -> Declined:
        return Declined(f"the {self.name} {why}")

    def has(self, **wanted: int) -> bool:
        """Whether these attributes have these values, as given or by default."""
        usual = {"axis": 0, "keepdims": 1}
        return all(self.attributes.get(name, usual[name]) == value for name, value in wanted.items())

    def __call__(self, operands: Sequence[Array]) -> Array:
        if self.op in _ON_INTEGERS and operands[0].dtype != np.int64:
            raise self.refusal("does not work on int64")
        try:
            (result,) = self._kernel(operands)
        except RuntimeFault as fault:
            raise self.refusal(f"may fail: {fault}") from None
        if not self._is_exact(operands, result):
            raise self.refusal("may round")
        return result

    def _is_exact(self, operands: Sequence[Array], result: Array) -> bool:
        if self.op in _MOVES:
            return True
        if self.op == "MatMul":
            largest = np.abs(operands[0]).reshape(-1, operands[0].shape[-1]).max(0, initial=0).astype(np.float64)
            return bool((largest @ np.abs(operands[1]) < EXACT[result.dtype] / 1.001).all())
        if self.op == "Mul" and result.dtype == np.int64:  # which could wrap round into range
            return _in_range(operands[0].astype(np.float64) * operands[1])
        return _in_range(result)


class Graph:
    """The steps that some outputs need, in order, and the stored tensors."""

    def __init__(
        self, graph: onnx.GraphProto, opsets: Opsets, keys: Keys, clock: Iterator[int], output: str | None = None
    ) -> None:
        self.inputs = [each.name for each in graph.input]
        self.outputs = [output] if output else [each.name for each in graph.output]
        nodes = nodes_in_order(graph, self.outputs)
        self.steps = [Step(node, opsets, keys, clock) for node in nodes]
        last = {name: step.time for node, step in zip(nodes, self.steps, strict=True) for name in reads(node)}
        for step in self.steps:
            if step.outputs[0] not in self.outputs:
                step.last_read = last.get(step.outputs[0], math.inf)
        self.stored: dict[str, Known] = {}
        for tensor in graph.initializer:
            array = onnx.numpy_helper.to_array(tensor)
            if array.dtype not in EXACT or not _in_range(array) or (array % 1).any():
                raise Declined("the weights are not all small integers")
            self.stored[tensor.name] = Known(keys.of(array), array)


def read_graph(runner: Runner, keys: Keys) -> Graph:
    """Read a model that takes token ids alone, and is read at one end. Raises `Declined` for any other."""
    present, about, (tokens, *others) = runner.contents.operators, runner.description, runner.inputs
    if "ArgMax" not in present or not present <= OPERATORS or runner.file.outline.functions:
        raise Declined("the graph is not made of hard attention and ReLU layers alone")
    if others or (tokens.axes, tokens.rows, tokens.dtype) != ("bn", 1, np.dtype(np.int64)) or runner.fixed_length:
        raise Declined("the model's only input is not int64 token ids of any length")
    if runner.position_axis != 1 or about.position not in ("first", "last") or about.min_probability is not None:
        raise Declined("the model's label is not read at one position")
    for obstacle in unread_obstacles(runner.model.graph, runner.output, tokens.name):
        raise Declined(obstacle)
    opsets = opsets_of(runner.model)
    return Graph(runner.model.graph, opsets, keys, itertools.count(), runner.output)
