"""What the nodes of a graph show about its inputs and its output, without a word being run."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import onnx

from starfree.automata.weighted import are_distributions
from starfree.base.arrays import Array
from starfree.extract.ops.table import names as names_of
from starfree.extract.ops.table import op_of
from starfree.extract.run.graph import attributes, is_hollow, nodes_in_order, reads
from starfree.extract.run.session import Session

RESHAPES = names_of("reshape") | {"Identity", "Cast", "Transpose"}
CELLS, SIZES = names_of("recurrent"), names_of("shape")
LARGE = 1 << 20  # entries of a weight that a `Cut` does not copy
MIXING_NODES = 3  # that are looked into where the output hides what they do
_WITH_SUBGRAPHS = ("If", "Loop", "Scan", "SequenceMap")


class Node(NamedTuple):
    """A node's fields as plain values, which are many times faster to read than protobuf's."""

    op_type: str
    input: list[str]  # followed by whatever its subgraphs read
    output: list[str]
    proto: onnx.NodeProto

    @classmethod
    def of(cls, node: onnx.NodeProto) -> Node:
        op, operands = node.op_type, node.input[:]
        return cls(op, operands + reads(node) if op in _WITH_SUBGRAPHS else operands, node.output[:], node)


class Flow:
    """The nodes that one output needs, with the writer and the readers of each tensor."""

    def __init__(self, model: onnx.ModelProto, output: str) -> None:
        if model.functions:
            from onnx.inliner import inline_local_functions

            model = inline_local_functions(model)
        self.model, self.output = model, output
        self.weights = {tensor.name: tensor for tensor in model.graph.initializer[:]}
        self.inputs = [value.name for value in model.graph.input if value.name not in self.weights]

    @cached_property
    def nodes(self) -> list[Node]:
        """The nodes that the output needs, writers before readers."""
        nodes, written = [*map(Node.of, self.model.graph.node[:])], {"", *self.weights, *self.inputs}
        for node in nodes:
            if not written.issuperset(node.input):
                return [*map(Node.of, nodes_in_order(self.model.graph, [self.output]))]
            written.update(node.output)
        return _needed(nodes, [self.output])

    @cached_property
    def writer(self) -> dict[str, Node]:
        return {name: node for node in self.nodes for name in node.output}

    def readers(self, name: str) -> list[Node]:
        """Return the nodes that read the tensor's entries, and not only its shape."""
        return [node for node in self.nodes if name in node.input and node.op_type not in SIZES]

    def downstream(self, names: Iterable[str], but: Iterable[str] = SIZES) -> set[str]:
        """Return the tensors that depend on `names`, other than through the operators `but`."""
        found = set(names)
        for op, operands, results, _ in self.nodes:
            if not found.isdisjoint(operands) and op not in but:
                found.update(filter(None, results))
        return found

    def upstream(self, names: Iterable[str]) -> list[Node]:
        return _needed(self.nodes, names)

    @cached_property
    def computed(self) -> set[str]:
        """The tensors that are not constants."""
        return self.downstream(self.inputs, but=())

    def stored(self, name: str) -> onnx.TensorProto | None:
        if (node := self.writer.get(name)) and node.op_type == "Constant":
            value = attributes(node.proto).get("value")
            return value if isinstance(value, onnx.TensorProto) else None
        return self.stored(node.input[0]) if node and node.op_type == "Identity" else self.weights.get(name)

    def value(self, name: str) -> Array | None:
        return (
            None if (tensor := self.stored(name)) is None or is_hollow(tensor) else onnx.numpy_helper.to_array(tensor)
        )

    def uses(self, name: str) -> Iterator[tuple[Node, int]]:
        """Yield each node that reads the tensor, or a part or a reshaping of it, with the operand's number."""
        names = {name}
        for node in self.nodes:
            for k, operand in enumerate(node.input):
                if operand in names and k == 0 and node.op_type in (*RESHAPES, "Slice", "Split", "Gather"):
                    names.update(node.output)
                if operand in names:
                    yield node, k

    def is_index(self, name: str) -> bool:
        """Return whether the input picks rows from a table of weights, which proves that it holds ids."""
        return any(
            k == 1 and node.op_type == "Gather" and node.input[0] not in self.computed for node, k in self.uses(name)
        )

    def table_rows(self, name: str) -> int | None:
        """Return the number of rows of the stored table that the input indexes."""
        tables = (self.stored(node.input[0]) for node, k in self.uses(name) if k == 1 and node.op_type == "Gather")
        return next((table.dims[0] for table in tables if table and table.dims), None)

    def feature_axis(self, name: str, rank: int) -> int | None:
        """Return the axis of an input that the first weights are applied along."""
        order: list[int | None] = list(range(rank))
        while len(nodes := self.readers(name)) >= 1 and (node := nodes[0]).input[0] == name:
            op, given = node.op_type, attributes(node.proto)
            if op in ("Conv", "MatMul", *CELLS) and node.input[1] not in self.computed:
                return order[1 if op == "Conv" and len(order) > 1 else -1]
            if op == "Transpose" and len(given.get("perm", order)) == len(order):
                order = [order[k] for k in given["perm"]] if "perm" in given else order[::-1]
            elif op == "Unsqueeze" and (axes := self.value(node.input[-1])) is not None and axes.size == 1:
                order.insert(int(axes.item()) % (len(order) + 1), None)
            elif op not in ("Cast", "Identity", "Pad"):
                break
            name = node.output[0]
        return None

    def holds_tokens(self, name: str, rank: int) -> bool:
        """Return whether the graph embeds the input, by a table or by a product with weights."""
        return self.is_index(name) or self.feature_axis(name, rank) is not None

    def mixed(self, tokens: str) -> list[str]:
        """Return the tensors in which the graph first may combine several tokens."""
        varying, kinds = self.downstream([tokens]), names_of("recurrent", "convolution") | {"CumSum", "Attention"}
        return [
            next(filter(None, node.output))
            for node in self.nodes
            if (node.op_type in kinds and node.input[0] in varying)
            or (node.op_type in names_of("product") and varying.issuperset(node.input[:2]))
        ][:MIXING_NODES]

    def class_count(self) -> int | None:
        """Return the width of the last weights, if the output holds all that they write and nothing else."""
        name = self.output
        while (node := self.writer.get(name)) and node.input:
            if node.op_type in ("Conv", "Gemm", "MatMul"):
                weights, first = self.stored(node.input[1]), attributes(node.proto).get("transB")
                return weights.dims[0 if first or node.op_type == "Conv" else -1] if weights and weights.dims else None
            operands = node.input[:1] if node.op_type in RESHAPES else self._entrywise_operands(node)
            if len(operands) != 1:
                break
            (name,) = operands
        return None

    def _entrywise_operands(self, node: Node) -> list[str]:
        kept = op_of(node.proto).kind in ("elementwise", "softmax")
        return [each for each in node.input if kept and each in self.computed]

    def class_axis(self, rank: int) -> int | None:
        """Return the axis of the output that the last weights write."""
        name, order, squeezed = self.output, list(range(rank)), False
        while node := self.writer.get(name):
            op, operands = node.op_type, [each for each in node.input if each in self.computed]
            if len(operands) != 1:
                break
            if op in ("Conv", "Gemm", "MatMul", "Gather"):
                weights = self.stored(node.input[op != "Gather"])
                writes = weights is not None and len(weights.dims) > 1 and rank > 1
                if squeezed and weights:  # the last axis stays last, unless its size is 1
                    writes = writes and op == "MatMul" and weights.dims[-1] > 1
                return order[1 if op == "Conv" else -1] if writes else None
            if op == "Transpose" and len(perm := attributes(node.proto).get("perm", ())) == rank and not squeezed:
                order = [order[k] for k in np.argsort(perm)]
            elif op == "Squeeze":
                squeezed = True
            elif op_of(node.proto).kind not in ("elementwise", "softmax") and op != "Identity":
                break
            (name,) = operands
        return None

    def is_positionwise(self, tokens: str) -> bool:
        """Return whether the graph treats each token on its own, so that no axis of the ids differs from another."""
        varying = self.downstream([tokens])

        def alone(node: Node) -> bool:
            op, given = node.op_type, attributes(node.proto)
            others = [name for name in node.input if name and name not in varying]
            if op == "Gather":
                return others == node.input[:1] and others[0] not in self.computed and not given.get("axis")
            if op == "MatMul":
                return others == node.input[1:] and others[0] not in self.computed and node.input[0] != tokens
            rows = op_of(node.proto).kind in ("softmax", "norm") and given.get("axis") == -1
            flat = all((tensor := self.stored(name)) and len(tensor.dims) <= 1 for name in others)
            return flat and (rows or op_of(node.proto).kind == "elementwise" or op == "Identity")

        return all(alone(node) for node in self.nodes if node.output[0] in varying)

    def normalises(self, name: str) -> bool:
        """Return whether the tensor is a part of some probabilities, which may be smoothed or clipped."""
        while (node := self.writer.get(name)) and node.input:
            op, before = node.op_type, self.writer.get(node.input[0])
            if op == "Gather" and (table := self.value(node.input[0])) is not None:
                return bool(are_distributions(table.astype(np.float64)).all())
            if op in ("Softmax", "Hardmax", "Sigmoid") or (op == "Exp" and before and before.op_type == "LogSoftmax"):
                return True
            if op == "Div" and (total := self.writer.get(node.input[1])):
                return total.op_type == "ReduceSum" and total.input[0] == node.input[0]
            constants = (value for each in node.input if (value := self.value(each)) is not None)
            smooths = op in ("Add", "Mul", "Clip", "Max") and all(((k >= 0) & (k <= 1)).all() for k in constants)
            operands = self._entrywise_operands(node) if smooths else []
            if len(operands) != 1 and op not in (*RESHAPES, "Gather", "Slice"):
                break
            name = (operands or node.input)[0]
        return False


def _needed(nodes: list[Node], names: Iterable[str]) -> list[Node]:
    wanted, found = set(names), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.output):
            wanted.update(filter(None, node.input))
            found.append(node)
    return found[::-1]


class Cut:
    """Runs a graph only as far as one tensor, for a question that the weights have no bearing on.

    Large weights are zeros, so that it is cheap for any model. Node k of `nodes` has the name k.
    """

    def __init__(self, flow: Flow, tensor: str) -> None:
        self.nodes = flow.upstream([tensor])
        needed, model = {tensor, *(name for node in self.nodes for name in node.input)}, flow.model
        self._fed = {name for name in flow.inputs if name in needed}
        graph = onnx.GraphProto(node=[node.proto for node in self.nodes], output=[onnx.ValueInfoProto(name=tensor)])
        graph.input.extend(value for value in model.graph.input if value.name in self._fed)
        for k, node in enumerate(graph.node):
            node.name = str(k)
        self._zeros: dict[str, Array] = {}
        for name, weight in flow.weights.items():
            if name in needed and (math.prod(weight.dims) > LARGE or is_hollow(weight)):
                self._zeros[name] = np.zeros(weight.dims[:], onnx.helper.tensor_dtype_to_np_dtype(weight.data_type))
                graph.input.append(onnx.helper.make_tensor_value_info(name, weight.data_type, weight.dims[:]))
            elif name in needed:
                graph.initializer.append(weight)
        self.has_zeros = bool(self._zeros)
        version = max(4, model.ir_version)  # before that, every initializer had to be an input
        self._session = Session(onnx.ModelProto(ir_version=version, opset_import=model.opset_import, graph=graph))

    def run(self, feed: dict[str, Array]) -> Array:
        """Return the tensor. Raises `RuntimeFault`."""
        return self._session.run(None, {name: feed[name] for name in self._fed} | self._zeros, watched=True)[0]
