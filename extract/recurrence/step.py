"""The exact step of a Scan or a Loop: the graph itself, run on one token, with its states as inputs and outputs.

That has the bits of a step within a word provided that no node's rounding depends on the length or the position.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx

from starfree.base.arrays import Array
from starfree.extract.ops.rounding import is_noisy
from starfree.extract.ops.table import REPEATABLE, STANDARD, UNKNOWN, is_random, op_of
from starfree.extract.recurrence.recurrence import UnreadableError
from starfree.extract.recurrence.tensors import Stream, Tensor, at_one
from starfree.extract.recurrence.walk import NOT_RECURRENT, Walk
from starfree.extract.run.graph import Contents, node_name, nodes_in_order, reads, stored_names, subgraphs
from starfree.extract.run.kernel import Kernel, fits
from starfree.extract.run.runner import Runner
from starfree.extract.run.session import RuntimeFault, Session

STRUCTURE = ("Constant", "If", "Loop", "Scan")  # which compute nothing themselves


class _Scanned(NamedTuple):
    initial: list[Array]
    results: list[Array]  # of its body, on the first token


class _Walk(Walk):
    """The walk that checks that each node gives the same bits at every length."""

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        constants = {node.output[0] for node in self.flow.nodes if node.op_type == "Constant"}
        self._stored, self._outermost = stored_names(self.flow.model) | constants, self.tensors
        self.scans: list[_Scanned] = []
        # Vector code treats NaN, and a cast out of range, unlike scalar code. So these operands are looked at.
        self.watched: list[tuple[str, Array]] = []  # each with a result of its reader

    def slices(self, kernel: Kernel, operands: list[Tensor], ones: list[Array], axis: int | None) -> list[Stream]:
        if axis is not None and kernel.facts.kind not in ("reshape", "move", "index"):
            names, hoisted = list(filter(None, kernel.node.input)), self.tensors is not self._outermost
            for length in (1, 2):
                wide = [x.one.repeat(length, x.axis) if isinstance(x, Stream) else x for x in operands]
                view = self.view(kernel, wide)
                stored = zip(filter(None, view.node.input), names, strict=True)
                view.stored = {alias for alias, name in stored if name in self._stored and not hoisted}
                if is_noisy(view, ones[0].dtype, ones[0].repeat(length, axis).shape):
                    raise UnreadableError("may round differently at another position or length")
            floats = [k for k, x in zip(names, operands, strict=True) if isinstance(x, Stream) and _is_float(x.one)]
            if floats and hoisted:
                raise UnreadableError("computes on the whole word at every step")
            self.watched += [(name, ones[0] if kernel.op == "Cast" else np.zeros(0)) for name in floats]
        return [Stream(one, None) for one in ones]

    def model_of(self, graph: onnx.GraphProto) -> onnx.ModelProto:
        model = self.flow.model
        return onnx.ModelProto(ir_version=max(4, model.ir_version), opset_import=model.opset_import, graph=graph)

    def cell(self, kernel: Kernel) -> list[Tensor]:
        raise UnreadableError("has a continuous state, which `starfree discretise` can round")

    def scan(self, kernel: Kernel, initial: list[Array], inputs: list[Stream]) -> list[Tensor]:
        body = kernel.attributes["body"]
        local = {each.name for each in (*body.input, *body.initializer)} | {k for x in body.node for k in x.output}
        outer = {*(name for each in body.node for name in reads(each)), *(x.name for x in body.output)} - local
        constants = {name: x for name in outer if isinstance(x := self.tensors.get(name), np.ndarray)}
        if varying := (outer & {*self.tensors, *self.lists}) - constants.keys():
            raise UnreadableError(f"reads {min(varying)!r}, which depends on the word or its length")
        for each in Contents(onnx.ModelProto(graph=body)).nodes:
            if is_random(each) or (
                op_of(each) is UNKNOWN and not (each.op_type in STRUCTURE and each.domain in STANDARD)
            ):
                raise UnreadableError(f"holds the {node_name(each)}, which has no rule")
        values = [*initial, *(x.one.squeeze(x.axis) for x in inputs)]
        constants |= zip((each.name for each in body.input), values, strict=True)
        alone = onnx.GraphProto(name="body", node=body.node, initializer=body.initializer)
        alone.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in constants.items())
        alone.output.extend(onnx.ValueInfoProto(name=each.name) for each in body.output)
        results = Session(self.model_of(alone)).run(None, {})
        if not all(isinstance(x, np.ndarray) for x in results):
            raise UnreadableError("works on a sequence of tensors")
        self.scans.append(_Scanned(initial, results))
        streams, added = [Stream(x, None) for x in results[: len(initial)]], results[len(initial) :]
        for x, axis in zip(added, kernel.attributes.get("scan_output_axes", [0] * len(added)), strict=True):
            streams.append(Stream(np.expand_dims(x, axis), axis % (x.ndim + 1)))
        return [x for x, name in zip(streams, kernel.node.output, strict=False) if name]


def _is_float(x: Array) -> bool:
    return x.dtype.kind == "f"


def _check_alignment(scan: onnx.NodeProto, carried: int, doubles: bool) -> None:
    """A Scan reads and writes slices of its sequences in place. Some kernels round by where in memory those begin."""
    (body,), moving = subgraphs(scan), set[str]()
    moving.update(each.name for each in (*body.input[carried:], *body.output[carried:]))
    nodes = nodes_in_order(body)
    for node in (*nodes, *nodes[::-1]):
        names = {node.input[0], node.output[0]} if node.input else set()
        if (op_of(node).kind == "reshape" or node.op_type in ("Identity", "Dropout", "Cast")) and names & moving:
            moving |= names
    steady = (*REPEATABLE, *["by position in float64"] * (not doubles))
    for node in nodes:
        safe = op_of(node).rounding in steady or (node.op_type in ("MatMul", "Gemm") and not doubles)
        if not safe and moving & {*reads(node), *node.output}:
            raise UnreadableError(f"the {node_name(node)} may round differently at another position")


class ExactStep:
    """Takes a state and a token to the next state and the scores. A state is a row of bytes.

    Raises `UnreadableError`, and so does a call if the step gives NaN or does not run.
    """

    def __init__(self, runner: Runner) -> None:
        if runner.fixed_length:
            raise UnreadableError("it has a fixed length")
        walk = _Walk(runner)
        output, flow, self._runner = walk.scores(), walk.flow, runner
        nodes = [node.proto for node in flow.nodes]
        graph, taken = onnx.GraphProto(name="step", node=nodes), {k for node in nodes for k in reads(node)}
        fresh = (name for k in itertools.count() if (name := f"state_{k}") not in taken | flow.writer.keys())
        self._before, self._initial, self._after = list[str](), list[Array](), list[str]()
        self._shapes = {runner.output: output.one.shape}  # which a body's values could change
        self._open(graph, walk, fresh)
        self._watched = walk.watched
        self._outputs = list(dict.fromkeys([*self._after, *self._shapes, *(name for name, _ in walk.watched)]))
        graph.input.extend(each for each in flow.model.graph.input if each.name in taken)
        graph.initializer.extend(x for name, x in flow.weights.items() if name in taken)
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in self._outputs)
        self._fed = taken
        try:
            self._session = Session(walk.model_of(graph))
        except RuntimeFault as fault:
            raise UnreadableError(f"its step does not load: {fault}") from None
        self.start = _rows([x[None] for x in self._initial], 1)[0]

    def _open(self, graph: onnx.GraphProto, walk: _Walk, fresh: Iterator[str]) -> None:
        """Make each state an input and an output of the graph."""
        loops = [node for node in graph.node if node.op_type in ("Loop", "Scan")]
        if not loops or len(loops) != len(walk.scans):
            raise UnreadableError("one loop along the word lies within another" if loops else NOT_RECURRENT)
        for node, (initial, results) in zip(loops, walk.scans, strict=True):
            if node.op_type == "Scan":
                _check_alignment(node, len(initial), any(x.dtype == np.float64 for x in map(at_one, _seen(walk, node))))
            skipped = 2 * (node.op_type == "Loop")
            places = walk.loop_states[next(filter(None, node.output))] if skipped else range(len(initial))
            node.output.extend([""] * (max(places, default=-1) + 1 - len(node.output)))
            self._shapes |= {
                name: at_one(walk.tensors[name]).shape for name in node.output if name and name in walk.tensors
            }
            for k, first, after in zip(places, initial, results, strict=False):
                if (first.dtype, first.shape) != (after.dtype, after.shape) or first.dtype.kind not in "iufb":
                    raise UnreadableError(f"the {node_name(node)} changes the shape of its state")
                node.input[k + skipped], node.output[k] = next(fresh), node.output[k] or next(fresh)
                kind = onnx.helper.np_dtype_to_tensor_dtype(first.dtype)
                graph.input.append(onnx.helper.make_tensor_value_info(node.input[k + skipped], kind, first.shape))
                self._before.append(node.input[k + skipped])
                self._initial.append(first)
                self._after.append(node.output[k])
                self._shapes[node.output[k]] = first.shape

    def __call__(self, states: Array, token: int) -> tuple[Array, Array]:
        """Return the next state and the scores for each row of `states`."""
        ids, count = np.array([[token]]), len(states)
        given = {name: x for name, x in self._runner.feed(ids).items() if name in self._fed}
        parts = np.split(states, np.cumsum([x.nbytes for x in self._initial]), 1)
        before = [
            x.copy().view(like.dtype).reshape(count, *like.shape) for x, like in zip(parts, self._initial, strict=False)
        ]
        try:
            runs = [
                self._session.run(
                    self._outputs, given | {name: x[k, ...] for name, x in zip(self._before, before, strict=True)}
                )
                for k in range(count)
            ]
        except RuntimeFault as fault:
            raise UnreadableError(f"it does not run on some words: {fault}") from None
        columns = dict(zip(self._outputs, zip(*runs, strict=True), strict=True))
        if any(x.shape != shape for name, shape in self._shapes.items() for x in columns[name]):
            raise UnreadableError("a shape in it depends on the word")
        found = {name: np.stack(column) for name, column in columns.items()}
        if any(_is_float(x) and np.isnan(x).any() for x in found.values()):
            raise UnreadableError("it gives NaN on some words")
        if not all(result.dtype.kind not in "iu" or fits(result.dtype, found[name]) for name, result in self._watched):
            raise UnreadableError("it casts a number that is out of range")
        return _rows([found[name] for name in self._after], count), self._runner.rows(found[self._runner.output], 1)[
            :, 0
        ]


def _seen(walk: Walk, node: onnx.NodeProto) -> list[Tensor]:
    return [walk.tensors[name] for name in (*reads(node), *node.output) if name in walk.tensors]


def _rows(parts: list[Array], count: int) -> Array:
    flat = [np.ascontiguousarray(x).reshape(count, -1).view(np.uint8) for x in parts]
    return np.hstack([np.zeros((count, 0), np.uint8), *flat])
