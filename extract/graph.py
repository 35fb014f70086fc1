"""Small questions about ONNX graphs that reading, lifting and editing share."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Iterator
from typing import Any

import onnx

from starfree.automata.alphabet import quote

RANDOM = frozenset(
    ["RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike", "Bernoulli", "Multinomial"]
)


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def node_name(node: onnx.NodeProto) -> str:
    """The node as a message names it."""
    op = node.op_type if node.op_type.isidentifier() else quote(node.op_type)
    return f"{op} node {quote(node.name or next(iter(node.output), ''))}"


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _nested(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from _nested(graph.node)


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """The nodes of the graph, of its subgraphs and of its functions."""
    for body in (model.graph, *model.functions):
        yield from _nested(body.node)


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    graphs, sparse, held = (
        [model.graph],
        list[onnx.SparseTensorProto](),
        [a for function in model.functions for a in function.attribute_proto],
    )
    for node in all_nodes(model):
        graphs += subgraphs(node)
        held += node.attribute
    for attribute in held:
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        sparse += [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else attribute.sparse_tensors
    for graph in graphs:
        yield from graph.initializer
        sparse += graph.sparse_initializer
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def reads(node: onnx.NodeProto) -> list[str]:
    """The names that the node or its subgraphs read."""
    inner = [output.name for graph in subgraphs(node) for output in graph.output]
    return [name for name in (*(name for each in _nested([node]) for name in each.input), *inner) if name]


def nodes_in_order(graph: onnx.GraphProto, outputs: Iterable[str] | None = None) -> list[onnx.NodeProto]:
    """The nodes that `outputs` need (or all), writers before readers. Raises `graphlib.CycleError`."""
    nodes = list(graph.node)
    writer = {name: k for k, node in enumerate(nodes) for name in node.output if name}
    needs: dict[int, list[int]] = {}
    stack = list(range(len(nodes))) if outputs is None else [writer[name] for name in outputs if name in writer]
    while stack:
        if (k := stack.pop()) not in needs:
            needs[k] = [writer[name] for name in reads(nodes[k]) if name in writer]
            stack += needs[k]
    if all(earlier < k for k, before in needs.items() for earlier in before):
        return [nodes[k] for k in sorted(needs)]
    return [nodes[k] for k in graphlib.TopologicalSorter(needs).static_order()]
