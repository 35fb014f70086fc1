"""Helpers that read an ONNX graph: its nodes in order, their attributes, and what depends on what."""

from __future__ import annotations

import graphlib
import math
from collections.abc import Iterable, Iterator
from typing import Any

import onnx
from google.protobuf.message import Message  # type: ignore[import-untyped, unused-ignore]

from starfree.automata.alphabet import quote
from starfree.extract.ops.table import STANDARD, op_of


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute[:]}


def node_name(node: onnx.NodeProto) -> str:
    """Return the name by which messages refer to the node."""
    op = node.op_type if node.op_type.isidentifier() else quote(node.op_type)
    return f"{op} node {quote(node.name or next(iter(node.output), ''))}"


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    found: list[onnx.GraphProto] = []
    for attribute in node.attribute[:]:  # protobuf slices several times faster than it iterates
        found += [attribute.g] if attribute.HasField("g") else attribute.graphs[:]
    return found


class Contents:
    """All the nodes and tensors of a model, with those of its subgraphs and functions, found in one pass."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: list[onnx.TensorProto] = []
        self.inputs: list[str] = []  # of the graph and its subgraphs, whether or not a node reads them
        self._add_graph(model.graph)
        for function in model.functions:
            self._add_attributes(function.attribute_proto[:])
            self._add_nodes(function.node[:])
        self.operators = {node.op_type for node in self.nodes}
        self.shapes = [tensor.dims[:] for tensor in self.tensors]

    @property
    def weights(self) -> int:
        return sum(map(math.prod, self.shapes))

    def _add_graph(self, graph: onnx.GraphProto) -> None:
        self._add_nodes(graph.node[:])
        self.inputs += [each.name for each in graph.input]
        self.tensors += graph.initializer[:]
        self.tensors += [part for sparse in graph.sparse_initializer for part in (sparse.values, sparse.indices)]

    def _add_nodes(self, nodes: list[onnx.NodeProto]) -> None:
        for node in nodes:
            self.nodes.append(node)
            if held := node.attribute[:]:
                self._add_attributes(held)

    def _add_attributes(self, held: list[onnx.AttributeProto]) -> None:
        for attribute in held:
            for field, value in attribute.ListFields():  # what it holds, whatever type it declares
                if field.message_type:
                    for item in [value] if isinstance(value, Message) else value:
                        if isinstance(item, onnx.TensorProto):
                            self.tensors.append(item)
                        elif isinstance(item, onnx.GraphProto):
                            self._add_graph(item)
                        elif isinstance(item, onnx.SparseTensorProto):
                            self.tensors += [item.values, item.indices]


def is_hollow(tensor: onnx.TensorProto) -> bool:
    """Return whether the tensor's entries were left on disk, as they are in the outline of a large model."""
    return bool(tensor.data_location == onnx.TensorProto.EXTERNAL)


def all_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return Contents(model).nodes


def stored_names(model: onnx.ModelProto) -> set[str]:
    """Return the initializers that onnxruntime takes as constants. One that is also an input can be overridden."""
    overridable = {value.name for value in model.graph.input if model.ir_version > 3}
    return {tensor.name for tensor in model.graph.initializer} - overridable


def ambiguous_names(model: onnx.ModelProto, contents: Contents) -> Iterator[str]:
    """Yield each name to which one graph gives two values. onnxruntime picks one, by their kinds and their sizes."""
    bodies = [body for node in contents.nodes if node.op_type != "Constant" for body in subgraphs(node)]
    scopes = [(each.node, each.initializer, each.sparse_initializer, each.input) for each in (model.graph, *bodies)]
    for nodes, dense, sparse, inputs in (*scopes, *((each.node, (), (), ()) for each in model.functions)):
        constants = [(name, node.attribute) for node in nodes if node.op_type == "Constant" for name in node.output]
        yield from {name for name, _ in constants} & {each.name for each in inputs}
        first: dict[str, Any] = {}
        for name, value in (*((x.name, x) for x in dense), *((x.values.name, x) for x in sparse), *constants):
            if first.setdefault(name, value) is not value and not _same(first[name], value):
                yield name


def _same(one: Any, other: Any) -> bool:
    return type(one) is type(other) and bool(one == other)


def reads(node: onnx.NodeProto) -> list[str]:
    """Return the names that the node or its subgraphs read."""
    names = [name for name in node.input[:] if name]
    for graph in subgraphs(node) if node.op_type != "Constant" else ():  # which is half the nodes of many exports
        names += [name for inner in graph.node for name in reads(inner)] + [value.name for value in graph.output]
    return names


def varying_with(tokens: str, nodes: Iterable[onnx.NodeProto]) -> set[str]:
    """Return the tensors whose entries depend on those of `tokens`. `nodes` must be in order."""
    found = {tokens}
    for node in nodes:
        if not found.isdisjoint(reads(node)) and op_of(node).kind != "shape":
            found.update(filter(None, node.output))
    return found


def nodes_in_order(graph: onnx.GraphProto, outputs: Iterable[str] | None = None) -> list[onnx.NodeProto]:
    """Return the nodes that `outputs` need (or all), in topological order. Raises `graphlib.CycleError`."""
    nodes = graph.node[:]
    writer = {name: k for k, node in enumerate(nodes) for name in node.output[:] if name}
    needs: dict[int, list[int]] = {}
    stack = list(range(len(nodes))) if outputs is None else [writer[name] for name in outputs if name in writer]
    while stack:
        if (k := stack.pop()) not in needs:
            needs[k] = [writer[name] for name in reads(nodes[k]) if name in writer]
            stack += needs[k]
    if all(earlier < k for k, before in needs.items() for earlier in before):
        return [nodes[k] for k in sorted(needs)]
    return [nodes[k] for k in graphlib.TopologicalSorter(needs).static_order()]


def opsets_of(model: onnx.ModelProto) -> tuple[tuple[str, int], ...]:
    return tuple((each.domain, each.version) for each in model.opset_import)


def opset_of(model: onnx.ModelProto) -> int:
    """Return the version of the standard operators that the model uses."""
    return max((each.version for each in model.opset_import if each.domain in STANDARD), default=1)
