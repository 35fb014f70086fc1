"""Nodes whose values never reach the output. onnxruntime runs them all the same, so they must not be able to fail."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import onnx

from starfree.extract.ops.table import op_of
from starfree.extract.run.graph import node_name, nodes_in_order, reads, subgraphs, varying_with

TYPE_ONLY = {"Shape": 0, "Size": 0, "EyeLike": 0, "CastLike": 1}  # the operand whose values are not read


def unread_nodes(
    graph: onnx.GraphProto, outputs: Sequence[str], needed: Sequence[onnx.NodeProto]
) -> list[onnx.NodeProto]:
    """Return the nodes whose values `outputs` do not read. `needed` are their ancestors, in order."""
    read, names = 0, set(outputs)
    for node in reversed(needed):
        if not names.isdisjoint(node.output[:]):
            names.update((reads(node) if node.op_type == "If" else node.input[:])[: TYPE_ONLY.get(node.op_type)])
            read += 1
    return [] if read == len(graph.node) else [node for node in graph.node[:] if names.isdisjoint(node.output[:])]


def that_may_fail(
    nodes: Sequence[onnx.NodeProto], graph: onnx.GraphProto, tokens: str, is_float: Callable[[str], bool]
) -> list[onnx.NodeProto]:
    """Return those of `nodes` that may run on one word and not on another of its length."""
    nodes = [node for node in nodes if node.op_type != "Constant"]
    varying = varying_with(tokens, nodes_in_order(graph)) if nodes else set()
    stored = {tensor.name for tensor in graph.initializer}

    def embeds(node: onnx.NodeProto) -> bool:  # which has run on the largest id
        return node.op_type == "Gather" and node.input[1] == tokens and node.input[0] in stored

    return [node for node in nodes if _may_fail(node, varying, is_float) and not embeds(node)]


def _may_fail(node: onnx.NodeProto, varying: set[str], is_float: Callable[[str], bool] = lambda name: False) -> bool:
    later = not varying.isdisjoint(node.input[1:])
    if node.op_type in ("Div", "Mod") and later:
        return not is_float(node.input[1])
    if op_of(node).total == "all" or varying.isdisjoint(reads(node)):
        return False
    return op_of(node).total != "first" or later


def unread_obstacles(graph: onnx.GraphProto, output: str, tokens: str) -> Iterator[str]:
    """Name each node, in the bodies of loops too, that `output` does not read and that may fail on some word."""
    unread = unread_nodes(graph, [output], nodes_in_order(graph, [output]))
    for node in (*that_may_fail(unread, graph, tokens, lambda name: False), *_in_bodies(graph, set())):
        yield f"the {node_name(node)} does not reach the output, and may fail"


def _in_bodies(graph: onnx.GraphProto, constants: set[str]) -> Iterator[onnx.NodeProto]:
    """In a body, whatever is not stored is taken to depend on the word."""
    constants = constants | _constants(graph)
    for body in (body for node in graph.node for body in subgraphs(node)):
        needed = {name for node in nodes_in_order(body, [each.name for each in body.output]) for name in node.output}
        fixed = constants | _constants(body)
        unread = (node for node in body.node if needed.isdisjoint(filter(None, node.output)))
        yield from (node for node in unread if _may_fail(node, set(reads(node)) - fixed))
        yield from _in_bodies(body, constants)


def _constants(graph: onnx.GraphProto) -> set[str]:
    return {x.name for x in graph.initializer} | {node.output[0] for node in graph.node if node.op_type == "Constant"}
