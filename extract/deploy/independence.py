"""Prove from the graph that a word's scores do not depend on the rest of its batch, or on its padding.

Each proof compares two runs on unknown tokens, of given shapes, by value numbering. It covers every word and every
companion of those shapes, and speaks of exact arithmetic: a kernel may round differently for another shape.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx

from starfree.base.arrays import Array
from starfree.base.budget import Budget
from starfree.extract.deploy.batcher import Batcher
from starfree.extract.deploy.numbering import MASKED, NoRule, Numbering, unknown
from starfree.extract.edit.graph import hollowed
from starfree.extract.ops.table import is_random, op_of
from starfree.extract.run.graph import node_name, nodes_in_order, opsets_of, reads, varying_with
from starfree.extract.run.runner import Runner
from starfree.extract.run.session import Session
from starfree.extract.write.emit import Emitter

HASHES = "no two different expressions in the graph got the same 64-bit hash"
MASKS = "values are finite, and a softmax or a maximum ignores a score that a mask has lowered by 10,000 or more"

Run = Callable[[], Iterator[list[Array]]]  # yields the numbers of each node's results


class Fault(NamedTuple):
    """The node at which a deployment may change a model's scores."""

    node: str  # its name in the graph, or else that of its result
    op: str
    why: str  # a sentence

    @classmethod
    def at(cls, node: onnx.NodeProto, why: str) -> Fault:
        return cls(node.name or node.output[0], node.op_type, why)


class Independence:
    """Proofs about one model. The constructor and the proofs may raise `RuntimeFault`."""

    def __init__(self, batcher: Batcher, budget: Budget) -> None:
        self._batcher, self._runner, self._budget = batcher, batcher.runner, budget
        model, self._large = hollowed(self._runner.model)
        self._nodes = nodes_in_order(model.graph, [self._runner.output])
        self._opsets = opsets_of(model)
        self._tokens = self._runner.inputs[0].name
        self._random = np.random.default_rng(0)
        self._weights = _weights(self._nodes, self._runner)
        self._traces: dict[int, dict[str, Array]] = {}  # of a word alone, by its length

        # The trace has the values that nodes read beside the tokens, and the shapes of the rest.
        varying = set().union(*(varying_with(each.name, self._nodes) for each in self._runner.inputs))
        steps = [node for node in self._nodes if not varying.isdisjoint(node.output)]
        names = {name for node in steps for name in (*node.input, *node.output) if name} | {self._runner.output}
        opaque = varying_with(self._tokens, self._nodes) | self._weights
        edit = Emitter(model)
        self._fetched = {name: edit.op("Shape" if name in opaque else "Identity", name) for name in sorted(names)}
        self._opaque = opaque
        model.graph.node.extend(edit.nodes)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in self._fetched.values())
        self._session = Session(model)

    def of_rows(self, count: int, width: int) -> Fault | None:
        """Prove that each row of a batch of `count` words of `width` tokens gets the scores that it gets alone.

        Masks and lengths are unknown too, so the rows may be padded by any amount. Return the obstacle, if any.
        """
        batcher, word = self._batcher, self._batcher.any_word(width)
        feeds = batcher.feed([word] * count, width), batcher.feed([word], width)
        free = [x for x in self._runner.inputs if "b" in x.axes and x.role not in ("segments", "zeros", "cache")]
        rows = {each.name: unknown(feeds[0][each.name].shape, self._random) for each in free}
        nodes = self._reached(rows)
        together, alone = (Numbering(nodes, self._opsets, self._trace(x), self._weights, False) for x in feeds)
        batch = partial(together.run, rows, self._random)
        try:
            output = self._output(nodes, batch)
            for row in range(count):
                own = {x.name: rows[x.name].take([row] * batcher.rows, x.axes.index("b")) for x in free}
                single = partial(alone.run, own, self._random)
                if not np.array_equal(batcher.own(output, row, count).ravel(), self._output(nodes, single).ravel()):
                    return self._fault(nodes, single, batch, "the other words of the batch, or a word's place in it")
        except NoRule as obstacle:
            return _without_rule(obstacle.node)
        return None

    def of_padding(self, length: int, width: int) -> Fault | None:
        """Prove that a word of `length` tokens keeps its scores when it is padded to `width`."""
        batcher, word, tokens = self._batcher, self._batcher.any_word(length), self._runner.inputs[0]
        padded, axis = batcher.padded_to(width), tokens.axes.index("n")
        feed, nodes = batcher.feed([word], width), self._reached([tokens.name])
        if length not in self._traces:
            self._traces = {length: self._trace(batcher.feed([word], length))}
        numbers = unknown(feed[tokens.name].shape, self._random)
        own = numbers.take(np.arange(width)[padded.unpadded(length)], axis)
        single, long = (
            partial(Numbering(nodes, self._opsets, trace, self._weights, True).run, {tokens.name: x}, self._random)
            for trace, x in ((self._traces[length], own), (self._trace(feed), numbers))
        )
        try:
            before = self._runner.rows(self._output(nodes, single)[None], length)
            after = padded.rows(self._output(nodes, long)[None], length)
            if np.array_equal(before, after) and not (before == MASKED).any():
                return None
            return self._fault(nodes, single, long, "the padding, or the padded length")
        except NoRule as obstacle:
            return _without_rule(obstacle.node)

    def _trace(self, feed: Mapping[str, Array]) -> dict[str, Array]:
        found = zip(self._fetched, self._session.run([*self._fetched.values()], {**feed, **self._large}), strict=True)
        return {name: np.broadcast_to(np.float32(0), x) if name in self._opaque else x for name, x in found}

    def _reached(self, inputs: Mapping[str, Array] | list[str]) -> list[onnx.NodeProto]:
        """Return the nodes whose results depend on the entries of these inputs."""
        varying = set().union(*(varying_with(name, self._nodes) for name in inputs))
        return [node for node in self._nodes if not varying.isdisjoint(node.output)]

    def _output(self, nodes: list[onnx.NodeProto], run: Run) -> Array:
        output = self._runner.output
        for node in self._nodes:
            if is_random(node):
                raise NoRule(node)
        for node, results in zip(nodes, run(), strict=True):
            self._budget.check()
            if output in node.output:
                return results[[*filter(None, node.output)].index(output)]
        raise NoRule(self._nodes[-1])  # the output does not depend on the tokens

    def _fault(self, nodes: list[onnx.NodeProto], alone: Run, deployed: Run, source: str) -> Fault:
        """Find the first node that computes something for the word alone that it does not compute when deployed."""
        for node, ours, theirs in zip(nodes, alone(), deployed(), strict=True):
            self._budget.check()
            if not all(np.isin(a, b).all() for a, b in zip(ours, theirs, strict=True)):
                return Fault.at(node, f"the {node_name(node)} may read {source}")
        return Fault.at(nodes[-1], f"the result of the {node_name(nodes[-1])} may depend on {source}")


def _without_rule(node: onnx.NodeProto) -> Fault:
    return Fault.at(node, f"there is no rule for what the {node_name(node)} reads")


def _weights(nodes: list[onnx.NodeProto], runner: Runner) -> set[str]:
    """Return the matrices and tables that are the same in every run, and whose entries no rule needs."""
    computed = {each.name for each in runner.inputs}
    varying = set().union(*(varying_with(name, nodes) for name in computed))
    for node in nodes:
        if not computed.isdisjoint(reads(node)):
            computed.update(node.output)
    found, needed = set[str](), set[str]()
    for node in (node for node in nodes if not varying.isdisjoint(node.output)):
        facts = op_of(node)
        opaque = facts.packs or facts.kind == "product" or node.op_type == "Gather"
        for k, name in enumerate(node.input):
            if name and name not in computed:
                (found if opaque and (node.op_type != "Gather" or not k) else needed).add(name)
    return found - needed
