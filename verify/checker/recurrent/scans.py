"""The part `scans`: list the states of models whose Scan carries finitely many bit patterns. It has no data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from starfree.base.arrays import Array, Ints
from starfree.base.budget import Budget
from starfree.verify.checker.errors import NoRule, require
from starfree.verify.checker.format import Part
from starfree.verify.checker.kernels import attributes_of
from starfree.verify.checker.machine import ANY, Machine, explore
from starfree.verify.checker.model import RANDOM, ModelFile, session
from starfree.verify.checker.recurrent.wires import BY_ENTRY, REARRANGING, N, Varying, Wiring
from starfree.verify.checker.statement import Statement

ONNX = "", "ai.onnx"
VIEWS = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast")  # whose result may be their operand's memory
# These round alike wherever their operands lie, if those are not in float64.
STEADY = (*REARRANGING, *BY_ENTRY, "Split", "Div", "Relu", "Round", "Where", "Greater", "OneHot", "MatMul", "Gemm")


def check(claim: Statement, part: Part, budget: Budget) -> str:
    models = {k: each for k, each in enumerate(claim.languages) if isinstance(each, ModelFile)}
    machines = {k: Scans(each).machine(part.longest, budget) for k, each in models.items()}
    claim.confirm(machines, part.longest, budget)
    return f"{sum(len(each.labels) for each in machines.values()):,} states of the Scan listed, by running its body"


class Scans(Wiring[Array]):
    """Each step runs nodes on the shapes that they have in any real run, so it gives the same bits."""

    _carried: list[Array]  # within a step, each Scan replaces its own

    def step(self, states: Sequence[Array], tokens: Iterable[int]) -> tuple[list[Array], dict[int, Array]]:
        """The states after some tokens, and the wires at the last of them."""
        self._carried, wires = list(states), {}
        for token in tokens:
            wires = {wire: rows[token] for wire, rows in self._exact.items()}
            for wire, (compute, operands) in self._steps.items():
                wires[wire] = compute(*(wires[k] for k in operands))
        return self._carried, wires

    def machine(self, longest: float, budget: Budget) -> Machine:
        count = len(self.model.tokens)
        prefix, suffix = np.split(np.arange(count, len(self.ids)), [len(self.model.prefix)])

        def step(states: Sequence[Array], tokens: Iterable[int]) -> tuple[Sequence[Array], Array]:
            scores = np.zeros(0)
            for token in tokens:
                states, wires = self.step(states, [token])
                if np.isnan(scores := wires[self._scores]).any() and self.by_position:
                    raise NoRule(f"{self.model.name} may give NaN at some position")
            return states, scores

        def successors(state: tuple[Any, ...]) -> Iterable[tuple[Any, ...]]:
            before = [np.frombuffer(x, y.dtype).reshape(y.shape) for x, y in zip(state[1:], self.initial, strict=True)]
            for letter in range(count):
                after, scores = step(before, [letter])
                scores = step(after, suffix)[1] if len(suffix) else scores
                yield int(self.model.readout(scores[None])[0]), *(x.tobytes() for x in after)

        start: tuple[Any, ...] = (ANY, *(x.tobytes() for x in step(self.initial, prefix)[0]))
        return explore(start, successors, lambda state: state[0], budget, longest)

    def _compute(
        self, node: onnx.NodeProto, args: list[Any], given: dict[str, Any], varying: list[Varying]
    ) -> list[Varying]:
        states = len(args) - given.get("num_scan_inputs", len(args))
        if node.op_type == "Scan":
            axes = given.get("scan_input_axes", [0] * len(varying))
            require(all(x.shape[axis] == N for x, axis in zip(args[states:], axes, strict=True)))
            require(len(varying) == len(axes) and _is_steady(given["body"], states))
            require(not any([*given.get("scan_input_directions", ()), *given.get("scan_output_directions", ())]))
        else:
            require(all(N not in x.shape for x in varying))
        run, first = self._kernel(node, args, states), len(self.initial)
        self.initial += args[:states]
        sample = self.step(self.initial, [0])[1]
        shapes = [(x.shape, x.dtype) for x in run(*args[:states], *(sample[x.wire].reshape(x.one) for x in varying))]
        require(shapes[:states] == [(x.shape, x.dtype) for x in args[:states]])

        def compute(*values: Array) -> Any:
            operands = (value.reshape(x.one) for value, x in zip(values, varying, strict=True))
            results = run(*self._carried[first : first + states], *operands)
            require([(x.shape, x.dtype) for x in results] == shapes, "a shape changes from step to step")
            self._carried[first : first + states] = results[:states]
            return results

        results, found = Varying((), self._add(compute, *varying)), []
        for k, (shape, _) in enumerate(shapes):
            sizes = list(shape)
            if node.op_type == "Scan" and k >= states:
                sizes[given.get("scan_output_axes", [0] * len(shapes))[k - states]] = N
            found.append(Varying(tuple(sizes), self._add(partial(_flattened, k), results)))
        return found

    def _kernel(self, node: onnx.NodeProto, args: list[Any], states: int) -> Callable[..., list[Array]]:
        """A session of one node, which is fed its states and then its varying operands.

        What the file stores stays stored, since onnxruntime packs such weights and then adds in another order.
        """
        proto, own, sample = self.model.proto, onnx.NodeProto(), self.step(self.initial, [0])[1]
        own.CopyFrom(node)
        body = attributes_of(node)["body"] if node.op_type == "Scan" else onnx.GraphProto()
        require(proto.ir_version >= 4 and all(x.version >= 9 for x in proto.opset_import if x.domain in ONNX))
        require(all(x.domain in ONNX and not x.op_type.startswith((*RANDOM, "Dropout")) for x in (node, *body.node)))
        require(sum(each.HasField("g") for x in (node, *body.node) for each in x.attribute) == (node.op_type == "Scan"))
        fed = {}
        for k, x in enumerate(args):
            if k < states or isinstance(x, Varying):
                own.input[k] = name = f"{node.output[-1]} operand {k}"
                fed[name] = sample[x.wire] if isinstance(x, Varying) else x
        read = {name for x in (own, *body.node) for name in x.input} | {x.name for x in body.output}
        outer = {name: self._known[name] for name in read & self._known.keys()}
        require(all(isinstance(x, np.ndarray) and x.dtype not in (object, np.float64) for x in (fed | outer).values()))
        stored = {x.name for x in proto.graph.initializer} - {x.name for x in proto.graph.input}
        stored |= {x.output[0] for x in proto.graph.node if x.op_type == "Constant"}
        fixed = {name: x for name, x in outer.items() if name not in stored}
        types = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in (fed | fixed).items()}
        inputs = [helper.make_tensor_value_info(name, dtype, None) for name, dtype in types.items()]
        weights = [numpy_helper.from_array(x, name) for name, x in outer.items() if name in stored]
        graph = helper.make_graph([own], "node", inputs, [onnx.ValueInfoProto(name=x) for x in own.output], weights)
        running = session(helper.make_model(graph, opset_imports=proto.opset_import, ir_version=proto.ir_version))

        def run(*values: Array) -> list[Array]:
            try:
                return [*map(np.asarray, running.run(None, fixed | dict(zip(fed, values, strict=True))))]
            except Exception:  # onnxruntime's errors share no other base
                raise NoRule(f"a {node.op_type} in {self.model.name} does not run in every state") from None

        return run

    def _picking(self, source: Ints) -> Callable[..., Array]:
        return lambda *parts: np.concatenate(parts)[source]


def _flattened(k: int, results: Sequence[Array]) -> Array:
    return results[k].ravel()


def _is_steady(body: onnx.GraphProto, states: int) -> bool:
    """A Scan reads and writes slices of its sequences in place, and some kernels round by where those begin."""
    sliced = {each.name for each in (*body.input[states:], *body.output[states:])}
    for node in (*body.node, *reversed(body.node)):
        if node.op_type in VIEWS and sliced & (names := {node.input[0], node.output[0]}):
            sliced |= names
    doubles = any(attributes_of(node).get("to") == onnx.TensorProto.DOUBLE for node in body.node)
    return not doubles and all(node.op_type in STEADY for node in body.node if sliced & {*node.input, *node.output})
