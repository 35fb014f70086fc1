"""Write the graph that runs words in stages: each stage computes a range of rows, once for each distinct prefix.

The graph is cut at one length, with that length's constants, so it need not behave alike at any other. The axis of
keys keeps its full size at every stage, so sums over it are taken in the order of the word's own run.
"""

from __future__ import annotations

import itertools

import numpy as np
import onnx

from starfree.base.arrays import Array
from starfree.extract.batch.causal import Guards
from starfree.extract.batch.prefixes import Plan, Step
from starfree.extract.batch.rules import Node, Unbatchable, Vectoriser
from starfree.extract.ops.table import is_causal
from starfree.extract.run.graph import attributes, node_name


def _part(value: Array, axis: int, start: int, stop: int | None) -> Array:
    return value[(slice(None),) * axis + (slice(start, stop),)]


class Stages(Vectoriser):
    """A graph in stages. Stage k has the positions up to `ends[k]`: at least two, since one row rounds otherwise.

    Its inputs are its tokens for each of its prefixes and, after the first, which prefix of the stage before each of
    them extends.
    """

    def __init__(self, plan: Plan, ends: list[int]) -> None:
        guards = Guards(plan, ends)
        super().__init__(plan.model, plan.trace)
        self.plan = plan
        self.costs: list[int] = []  # bytes for each prefix of each stage
        self._passed: dict[str | tuple[Step, int], str] = {}  # to the next stage: kept rows, and recurrent states
        for self._start, self._stop in itertools.pairwise([0, *ends]):
            assert self._stop - self._start >= 2
            self._stage(guards)
        self.output = self._whole(plan.output)

    def _stage(self, guards: Guards) -> None:
        plan, stop = self.plan, self._stop
        self._own: dict[str, str] = {}  # the name in this stage of each tensor that depends on the tokens
        self._wholes: dict[str, str] = {}
        self.begin(self._declare(plan.tokens))
        if self._start:
            parents = self.fresh()
            self.inputs.append(onnx.helper.make_tensor_value_info(parents, onnx.TensorProto.INT64, None))
            self._passed = {key: self._inherit(name, parents) for key, name in self._passed.items()}
        for step in plan.steps if stop == plan.positions else plan.early:
            self._take(step)
        for name in plan.kept:
            self._so_far(name)
        self.costs.append(self.bytes_per_word() - sum(self.costs))

        for name, holds in guards.checks(stop):
            self.checks.append((self.op("Identity", self.stacked[self._own[name]]), holds))

    def _named(self, value: Array) -> str:
        self.trace[name := self.fresh()] = value
        return name

    def _declare(self, name: str) -> str:
        value, axis = self.plan.trace[name], self.plan.rows.get(name)
        self._own[name] = self._named(value if axis is None else _part(value, axis, self._start, self._stop))
        return self._own[name]

    def _inherit(self, name: str, parents: str) -> str:
        copy = self._named(self.trace[name])
        self.stacked[copy] = self.op("Gather", self.stacked[name], parents)
        return copy

    def _joined(self, name: str, first: str, second: str, stop: int) -> str:
        axis = self.plan.rows[name]
        joined = self._named(_part(self.plan.trace[name], axis, 0, stop))
        self.add(onnx.helper.make_node("Concat", [first, second], [joined], axis=axis))
        return joined

    def _so_far(self, name: str) -> str:
        """Return a kept tensor's rows up to the end of this stage."""
        if not self._start:
            self._passed[name] = self._own[name]
        elif self.shape(self._passed[name])[self.plan.rows[name]] < self._stop:
            self._passed[name] = self._joined(name, self._passed[name], self._own[name], self._stop)
        return self._passed[name]

    def _whole(self, name: str) -> str:
        """Return the tensor at its full size, with zeros for the rows of later stages."""
        if name not in self.plan.rows:
            return self._own.get(name, name)
        if self._stop == self.plan.positions:
            return self._so_far(name)
        if name not in self._wholes:
            zeros = self._named(np.zeros_like(_part(self.plan.trace[name], self.plan.rows[name], self._stop, None)))
            self._wholes[name] = self._joined(name, self._so_far(name), zeros, self.plan.positions)
        return self._wholes[name]

    def _operand(self, name: str, cut: int | None) -> str:
        if cut is None:
            return self._whole(name)
        return self._own.get(name) or self._named(_part(self.trace[name], cut, self._start, self._stop))

    def _take(self, step: Step) -> None:
        old, node = step.node, Node()
        outputs = [name and self._declare(name) for name in old.output]
        if step.reads_last_row:
            index = self._named(np.full(self.shape(old.input[1]) if old.op_type == "Gather" else 1, -1, np.int64))
            source, axis = self._own[old.input[0]], self.plan.rows[old.input[0]]
            self.add(onnx.helper.make_node("Gather", [source, index], outputs, axis=axis))
            return
        node.CopyFrom(old)
        node.input[:], node.output[:] = list(map(self._operand, old.input, step.cut)), outputs
        if step.axis is not None:
            self._adapt(step, node)
        self.add(node)

    def _adapt(self, step: Step, node: Node) -> None:
        """Change the parameters of a node that runs on only some of the rows, so that it computes the same for them."""
        op = node.op_type
        if op == "Expand" and node.input[1] not in self.stacked:
            node.input[1] = self._named(np.array(self.shape(node.output[0]), np.int64))
        elif op == "Attention" and is_causal(attributes(node)):
            keys = self.shape(node.input[1])[-2]
            node.input[3:4] = [self._named(np.tri(self._stop, keys, dtype=bool)[self._start :])]
            next(each for each in node.attribute if each.name == "is_causal").i = 0
        elif step.view.facts.kind == "recurrent":
            state = np.zeros((1, 1, self.shape(node.input[2])[-1]), self.trace[node.input[0]].dtype)
            for k in (1, 2) if op == "LSTM" else (1,):  # output k is the last state, and input k + 4 the first
                node.input.extend([""] * (k + 5 - len(node.input)))
                node.output.extend([""] * (k + 1 - len(node.output)))
                node.input[k + 4] = self._passed.get((step, k), node.input[k + 4])
                node.output[k] = self._passed[step, k] = node.output[k] or self._named(state)
        if self.is_noisy(self.view(node)):  # not even one word at a time would round as the whole word does
            raise Unbatchable(f"the {node_name(node)} may round differently on fewer rows")
