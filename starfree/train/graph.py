"""An ONNX model as a differentiable function of its weights.

Nodes that depend on no token and no weight run in onnxruntime, once for each length. The rest run in torch, on each
word alone, so a file with a fixed batch trains in batches too. Nothing here is trusted: the file is what gets proved.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from starfree.base.arrays import Array, Ints
from starfree.base.errors import InputError
from starfree.extract.edit.graph import Graph, plain
from starfree.extract.model import Model
from starfree.extract.ops.table import UNKNOWN, is_random, op_of
from starfree.extract.run.graph import node_name, opset_of, opsets_of, reads, subgraphs
from starfree.extract.run.kernel import Kernel
from starfree.extract.run.session import RuntimeFault
from starfree.extract.write.expand import expand_attention
from starfree.train.cells import Carry, run_cell
from starfree.train.operators import RULES, Call, tensor
from starfree.train.selection import SELECTS, Gates, Relaxation, Selections

CELLS = frozenset(["RNN", "GRU", "LSTM"])


class Differentiable:
    """A model with `weights` that an optimiser may change in place. Words are rows of letters, of one length.

    Training may set the `relaxation` of its hard attention, and the `carry` of its recurrent cells.
    """

    def __init__(self, model: Model, also: Iterable[str] = ()) -> None:
        """The stored tensors that are named in `also` count as weights too."""
        self.source, self.runner = model, model.runner
        self.relaxation = Relaxation()
        self.carry: Carry | None = None
        self.graph = graph = traced(model)
        stored = stored_tensors(model.proto)
        self.original = {name: tensor(graph.values[name]) for name in (*graph.weights, *also) if name in stored}
        self.weights = {name: x.clone().requires_grad_() for name, x in self.original.items()}
        for weight in self.weights.values():  # a word on which the file gives NaN must not spoil the weights
            weight.register_hook(lambda gradient: gradient.nan_to_num(0.0, 0.0, 0.0))
        self._live = set(self.weights) | graph.varying  # the tensors that torch computes
        for node in graph.nodes:
            if not self._live.isdisjoint(reads(node)) and op_of(node).kind != "shape":
                self._live.update(filter(None, node.output))
        self._refuse_unknown()
        self.gates = Gates(graph)
        self._calls = [Call(node, opset_of(graph.proto)) for node in graph.nodes]
        self._fixed: dict[int, dict[str, Array]] = {}  # the other tensors, for each length

    def _refuse_unknown(self) -> None:
        known = RULES.keys() | SELECTS | CELLS
        unknown = [
            node_name(node)
            for node in self.graph.nodes
            if is_random(node)
            or (not self._live.isdisjoint(node.output) and (node.op_type not in known or op_of(node) is UNKNOWN))
            or (node.op_type == "Pad" and Call(node, 0).get("mode", b"constant") != b"constant")
        ]
        if unknown:
            listed = ", ".join(unknown[:5]) + (f" and {len(unknown) - 5} more" if unknown[5:] else "")
            remedy = "Export it in floating point, in evaluation mode, and with standard operators and no subgraphs."
            raise InputError(f"{self.source.name}: no gradient passes through the {listed}", remedy)
        if not self.weights:
            raise InputError(f"{self.source.name} has no floating-point weights", "Use the model before quantisation.")

    def scores(self, words: Ints) -> Tensor:
        """Return the deciding scores, by word and class."""
        return self.read(words, False)[0][:, 0]

    def prefix_scores(self, words: Ints, shortest: int = 1) -> Tensor:
        """Return the scores by word, prefix and class. The empty prefix needs a start token. See `labels_prefixes`."""
        return self.read(words, True)[0][:, shortest - words.shape[1] - 1 :]

    def read(self, words: Ints, prefixes: bool) -> tuple[Tensor, Tensor]:
        """Return the scores and what `last_layer` reads, by word, prefix and entry. The last prefix is the word.

        The others are there only with `prefixes`, and the empty one only if tokens come before the word.
        """
        count, length = words.shape
        wanted = [self.runner.output, self.last_layer.input[0] if self.last_layer else self.runner.output]
        output, features = self.tensors(words, wanted, self._last_position if prefixes else None)
        scores = self._rows(output, words)
        if axes := self.graph.positions[wanted[1]][:1]:
            features = features.movedim(axes[0] + 1, 1)
            features = features[:, self.runner.unpadded(length + self.runner.frame)].flatten(0, 1)
        width = (1, *self.graph.shape(wanted[1]))[-1]
        features = features.reshape(len(features), -1)[:, :width].reshape(count, -1, width)
        first = self.source.description.position == "first"
        columns = length + bool(self.source.description.prefix) if prefixes else 1
        kept = slice(1) if first else slice(-columns, None)
        return scores.reshape(count, -1, scores.shape[-1])[:, kept], features[:, kept]

    @cached_property
    def last_layer(self) -> onnx.NodeProto | None:
        """The last product with a matrix of weights, if the scores depend on the tokens through it alone."""
        graph, name = self.graph, self.runner.output
        while (node := graph.writer.get(name)) and len(sources := graph.varying.intersection(node.input)) == 1:
            if node.op_type in ("Gemm", "MatMul") and node.input[1] in self.weights:
                return node
            (name,) = sources
        return None

    @cached_property
    def labels_prefixes(self) -> bool:
        """Whether `prefix_scores` works, as it does for causal and recurrent models. A probe decides."""
        if self.runner.fixed_length or (self._last_position is None and self.runner.position_axis is None):
            return False
        length = min(5, self.source.max_length or 5)
        words = np.random.default_rng(0).integers(self.source.alphabet.size, size=(8, length))
        hooks, self.carry, self.relaxation = (self.carry, self.relaxation), None, Relaxation()
        with torch.no_grad():
            each = torch.stack([self.scores(words[:, : k + 1]) for k in range(length)], 1)
            together = self.prefix_scores(words)
        self.carry, self.relaxation = hooks
        return together.shape == each.shape and bool(torch.allclose(together, each, 1e-3, 1e-3))

    def margins(self, scores: Tensor, labels: Ints) -> Tensor:
        """Return by how much each row of scores has its label, in logits. It is negative if the label is wrong."""
        scores, found = self.logits(scores), torch.zeros(labels.shape)
        for label in np.unique(labels).tolist():
            ways = [(scores @ sides.T - bounds).amin(-1) for sides, bounds in self.conditions(label)]
            found = torch.where(tensor(labels == label), torch.stack(ways).amax(0), found)
        return found

    def conditions(self, label: int) -> list[tuple[Tensor, Tensor]]:
        """Return the ways to have a label. Each is a matrix, whose product with the logits must exceed a vector."""
        found = []
        for conjunction in self.runner.readout.conditions(label, self.runner.classes, np.float32):
            sides = tensor(np.array([each.weights for each in conjunction]))
            bounds = torch.tensor([each.bound for each in conjunction])
            found.append((sides, sides[:, 0] * self.logits(sides[:, 0] * bounds) if sides.shape[1] == 1 else bounds))
        return found

    def logits(self, scores: Tensor) -> Tensor:
        if not self.runner.is_normalised:
            return scores
        return scores.clamp(min=1e-30).log() if self.runner.classes > 1 else scores.logit(1e-7)

    def proto(self) -> onnx.ModelProto:
        """Return the source's graph, with the weights as they are now."""
        proto = copy.deepcopy(self.source.proto)
        for name, held in stored_tensors(proto).items():
            if name in self.weights and not torch.equal(self.weights[name], self.original[name]):
                kind = onnx.helper.tensor_dtype_to_np_dtype(held.data_type)
                held.CopyFrom(onnx.numpy_helper.from_array(self.weights[name].detach().numpy().astype(kind), held.name))
        return proto

    def model(self) -> Model:
        return Model(self.proto(), self.source.description, self.source.name)

    def load(self, weights: Mapping[str, Tensor]) -> None:
        with torch.no_grad():
            for name, value in weights.items():
                self.weights[name].copy_(value)

    def tensors(self, words: Ints, wanted: list[str], spread: onnx.NodeProto | None = None) -> list[Tensor]:
        """Return tensors that depend on the tokens, each with a new first axis for the words.

        The node `spread` reads the last position. If it is given, each position becomes a word of its own from there.
        """
        runner, varying = self.runner, self.graph.varying
        ids, tokens = runner.framed(words), runner.inputs[0]
        known = self._fixed.setdefault(ids.shape[1], {})
        if not known:
            known |= {name: self.graph.values[name] for name in self.graph.stored} | runner.feed(ids[:1])
        values = {**self.weights, tokens.name: tensor(tokens.stacked(runner.padded(ids)))}
        for apart, group in itertools.groupby(self._calls, lambda call: call.op in CELLS or call.node is spread):
            calls = list(group)
            for call in calls if apart else ():
                values |= self._apart(call, values, known, call.node is spread)
            if not apart:
                later = self._calls[self._calls.index(calls[-1]) + 1 :]
                kept = {*wanted, *(name for call in later for name in call.node.input)}
                given = {name: values[name] for call in calls for name in call.node.input if name in values}
                values |= self._mapped(calls, given, known, kept)
        assert varying.issuperset(wanted)
        return [values[name] for name in wanted]

    def _mapped(self, calls: list[Call], given: dict[str, Tensor], known: dict[str, Array], kept: set[str]) -> Any:
        """Run the nodes on each word alone, and return their outputs that are `kept`."""
        varying = self.graph.varying
        values = {name: x for name, x in given.items() if name not in varying}

        def run(own: dict[str, Tensor]) -> dict[str, Tensor]:
            values.update(own)
            self._run(calls, values, known)
            return {name: x for name, x in values.items() if name in kept and name in varying and name not in own}

        own = {name: x for name, x in given.items() if name in varying}
        if len({len(x) for x in own.values()}) > 1:  # after `spread`, only the shapes of earlier tensors are read
            most = max(map(len, own.values()))
            own = {name: x if len(x) == most else x[:1].expand(most, *x.shape[1:]) for name, x in own.items()}
        found = torch.vmap(run, randomness="different")(own) if own else run({})
        return {name: x for name, x in values.items() if name not in varying} | found

    def _run(self, calls: Iterable[Call], values: dict[str, Tensor], known: dict[str, Array]) -> None:
        selections = Selections(self.gates, self.relaxation)
        for call in calls:
            node = call.node
            if node.output[0] in self._live:
                call.inputs = [values[name] if name in values else known.get(name) for name in node.input]
                result = selections.run(call, call.tensors())
                values.update(zip(node.output, result if isinstance(result, list) else [result], strict=False))
            elif node.output[0] not in known:
                shapes = {name: np.zeros(values[name].shape, np.float32) for name in node.input if name in values}
                known.update(self._constant(node, known | shapes))

    def _constant(self, node: onnx.NodeProto, known: Mapping[str, Array]) -> Iterable[tuple[str, Array]]:
        if subgraphs(node):
            raise InputError(f"{self.source.name}: the {node_name(node)} has a subgraph", "Export it without one.")
        kernel = Kernel(node, opsets_of(self.graph.proto))
        return zip(filter(None, node.output), kernel([known[name] for name in node.input if name]), strict=True)

    def _apart(self, call: Call, values: dict[str, Tensor], known: dict[str, Array], spread: bool) -> dict[str, Tensor]:
        """Run a recurrent node with the words as its batch, or hand on every position in place of the last."""
        node, varying = call.node, self.graph.varying
        if call.op not in CELLS:
            (axis,), name = self.graph.positions[node.input[0]], node.output[0]
            return {name: values[node.input[0]].movedim(axis + 1, 1).reshape(-1, *self.graph.shape(name))}
        call.inputs = [values[name] if name in values else known.get(name) for name in node.input]
        inputs, count = call.tensors(), len(values[node.input[0]])
        for k, (name, x) in enumerate(zip(node.input, inputs, strict=True)):
            if x is not None and k in (0, 5, 6):  # each has its batch on axis 1, where all rows are the same word
                inputs[k] = x[:, :, 0].transpose(0, 1) if name in varying else x[:, :1].expand(-1, count, -1)
        history, *states = run_cell(call.op, call.attributes, inputs, self.carry, next(filter(None, node.output)))
        if spread:
            states[0] = history[:, 0].transpose(0, 1).flatten(0, 1)[None]
        rows = self.graph.shape(node.input[0])[1]
        outputs = [x.movedim(-2, 0).unsqueeze(-2) for x in (history, *states)]
        outputs = [x.expand(*x.shape[:-2], rows, -1) for x in outputs]
        return {name: x for name, x in zip(node.output, outputs, strict=False) if name}

    @cached_property
    def _last_position(self) -> onnx.NodeProto | None:
        """The node that reads one position, if all that follows depends on the tokens through it alone."""
        graph, name = self.graph, self.runner.output
        while not graph.positions[name] and (node := graph.writer.get(name)):
            if node.op_type in CELLS:
                return node if name == node.output[1] else None
            if len(sources := graph.varying.intersection(node.input)) != 1:
                return None
            (source,) = sources
            if len(axes := graph.positions[source]) == 1 and node.op_type in ("Gather", "Slice"):
                one = graph.values[source].size == graph.values[name].size * graph.shape(source)[axes[0]]
                return node if one and source == node.input[0] else None
            name = source
        return None

    def _rows(self, outputs: Tensor, words: Ints) -> Tensor:
        places = np.arange(outputs[0].numel()).reshape(1, *outputs.shape[1:])
        return outputs.reshape(len(outputs), -1)[
            :, tensor(self.runner.rows(places, words.shape[1] + self.runner.frame)[0])
        ].float()


def traced(model: Model) -> Graph:
    """Return the model's graph with its functions and its `Attention` nodes spelt out."""
    try:
        graph = Graph(proto := plain(model.proto), model.runner)
        if any(node.op_type == "Attention" for node in graph.nodes):
            expand_attention(proto, graph.values)
            graph = Graph(proto, model.runner)
    except RuntimeFault as fault:
        remedy = "Export it with plain tensor operators."
        raise InputError(f"{model.name}: it cannot be traced: {fault}", remedy) from None
    return graph


def stored_tensors(proto: onnx.ModelProto) -> dict[str, onnx.TensorProto]:
    """Return the tensors that the main graph holds, by the names under which nodes read them."""
    constants = (node for node in proto.graph.node if node.op_type == "Constant" and node.attribute[0].name == "value")
    return {each.name: each for each in proto.graph.initializer} | {n.output[0]: n.attribute[0].t for n in constants}
