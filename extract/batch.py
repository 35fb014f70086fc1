"""Label many words of one length at once, with the labels that they get one at a time."""

from __future__ import annotations

from collections import Counter
from functools import cached_property

import numpy as np
import onnx

from starfree.base.arrays import Array, Floats, Ints
from starfree.extract.batch_rules import Unbatchable, Vectoriser
from starfree.extract.read import count_weights
from starfree.extract.runner import Runner, read_labels
from starfree.extract.session import RuntimeFault, Session, Tracer, as_executed
from starfree.logic.program import NO_LABEL

WORTH_IT = 64  # building the graph for one length costs about as much as running this many words singly
LONGEST = 128  # past this length, or this many weights, arithmetic outweighs the cost of a call
WEIGHTS = 2_000_000
BATCH_BYTES = 32 << 20  # all the tensors of one run together, of which few are alive at once
KEPT_BYTES = 256 << 20  # the graphs of all lengths
SPOT_CHECKS = 12
CLOSE = 1e-3  # a margin below this share of the scores' size is not trusted to a batch

ASSUMPTION = (
    "words were run in batches, by a graph that keeps them apart; this assumes that onnxruntime rounds a word in a "
    "batch as it does alone, to within the margin (samples were compared, and close calls were run again alone)"
)


class Batch:
    """The vectorised graph for words of one length. Raises `Unbatchable` or `RuntimeFault`."""

    def __init__(self, runner: Runner, tracer: Tracer, length: int) -> None:
        self.runner, tokens = runner, runner.inputs[0]
        samples = np.random.default_rng(length).integers(len(runner.token_ids), size=(SPOT_CHECKS, length))
        ids = runner.framed(samples)
        trace = tracer.run(runner.feed(ids[:1]))
        built = Vectoriser(tracer.model, trace, tokens.name)
        self.output = built.repeated(runner.output)
        kind = onnx.helper.np_dtype_to_tensor_dtype(tokens.dtype)
        source = onnx.helper.make_tensor_value_info(tokens.name, kind, None)
        result = onnx.ValueInfoProto(name=self.output)
        graph = onnx.helper.make_graph(built.nodes, "batch", [source], [result], built.initializers)
        version = max(4, tracer.model.ir_version)  # before that, every initializer had to be an input
        opsets = [onnx.helper.make_opsetid("", built.opset), onnx.helper.make_opsetid("com.microsoft", 1)]
        model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=version)
        self.session, self.bytes = Session(model), 3 * model.ByteSize() + 4096 * len(built.nodes)
        self.rows = max(1, BATCH_BYTES // (sum(trace[name].nbytes for name in built.stacked) + built.copied_bytes))
        self._compare(ids, exactly=built.jumps and runner.output not in built.noisy)

    def _compare(self, ids: Ints, exactly: bool) -> None:
        together, alone = self._run(ids), np.stack([self.runner.run(row[None]) for row in ids])
        slack = 0 if exactly else CLOSE / 100
        if together.shape != alone.shape or not np.allclose(together, alone, slack, slack, equal_nan=True):
            raise Unbatchable("a batch rounds differently")

    def _run(self, ids: Ints) -> Array:
        tokens = self.runner.inputs[0]
        return self.session.run([self.output], {tokens.name: tokens.stacked(self.runner.padded(ids))})[0]

    def scores(self, words: Ints) -> Array:
        ids = self.runner.framed(words)
        return self.runner.read(self._run(ids), ids)


class Batches:
    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.assumption: str | None = None  # set once a label has come from a batch
        self._asked: Counter[int] = Counter()
        self._graphs: dict[int, Batch | None] = {}

    def label_with_margins(self, words: Ints) -> tuple[Ints, Floats]:
        labels, margins = np.full(len(words), NO_LABEL), np.zeros(len(words))
        alone, about = np.ones(len(words), bool), self.runner.description
        if batch := self._graph(*words.shape):
            for at in range(0, len(words), batch.rows):
                part = slice(at, at + batch.rows)
                try:
                    scores = batch.scores(words[part])
                except RuntimeFault:
                    continue  # one word that cannot run takes the whole batch with it
                labels[part], margins[part] = read_labels(scores, about)
                size = np.abs(np.where(np.isfinite(scores), scores, 0)).max(1).astype(np.float64)
                alone[part] = (margins[part] <= CLOSE * np.maximum(size, 1)) | (labels[part] == NO_LABEL)
                self.assumption = ASSUMPTION
        found = {k: row for k in np.flatnonzero(alone) if (row := self.runner.scores(words[k].tolist())) is not None}
        labels[alone], margins[alone] = NO_LABEL, 0
        if found:
            labels[list(found)], margins[list(found)] = read_labels(np.stack(list(found.values())), about)
        return labels, margins

    def _graph(self, count: int, length: int) -> Batch | None:
        """The graph for a length is built once enough words have been asked for to pay for it."""
        if count < 2 or not 0 < length <= LONGEST:
            return None
        self._asked[length] += count
        if length not in self._graphs and self._asked[length] >= WORTH_IT and self._tracer:
            if sum(batch.bytes for batch in self._graphs.values() if batch) > KEPT_BYTES:
                self._graphs.clear()
                self._asked.clear()
            try:
                self._graphs[length] = Batch(self.runner, self._tracer, length)
            except (Unbatchable, RuntimeFault, ValueError):  # the last: an attribute that is out of range
                self._graphs[length] = None
        return self._graphs.get(length)

    @cached_property
    def _tracer(self) -> Tracer | None:
        try:
            return Tracer(as_executed(self.runner.model)) if count_weights(self.runner.model) <= WEIGHTS else None
        except RuntimeFault:
            return None
