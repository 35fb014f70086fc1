"""Read a graph at one length as a `Transformer`, by following each entry of each tensor.

The graph is run on each word that repeats one letter. A tensor that the tokens do not reach is the same in all runs,
and so is every shape, since no rule lets the tokens decide one. An entry that depends on one token alone is looked up
in those runs. The rest must be softmax attention, means over positions, and steps that keep positions apart.
"""

from __future__ import annotations

import numpy as np

from starfree.base import limits
from starfree.base.arrays import Bools, Ints, numbered
from starfree.base.errors import Declined, Undecided
from starfree.extract.attention.entries import Circuit, Entries, Unreadable, by_position
from starfree.extract.attention.transformer import Transformer
from starfree.extract.attention.walk import Walk
from starfree.extract.ops.axes import Trace
from starfree.extract.run.graph import node_name, nodes_in_order, opset_of, opsets_of, reads
from starfree.extract.run.kernel import Kernel
from starfree.extract.run.runner import Runner
from starfree.extract.run.session import RuntimeFault, Tracer, as_executed


class Reader:
    """Reads one model, at any length."""

    def __init__(self, runner: Runner) -> None:
        if runner.description.min_probability is not None or runner.description.position == "each":
            raise Declined(f"{runner.source}: softmax attention is bounded only where one position gives the label")
        try:
            model = as_executed(runner.model)
            self.tracer = Tracer(model)
        except RuntimeFault as fault:
            raise Declined(f"{runner.source} cannot be traced: {fault}") from None
        opsets = opsets_of(model)
        self.runner, self.opset = runner, opset_of(model)
        self.kernels = [(Kernel(node, opsets), reads(node)) for node in nodes_in_order(model.graph)]

    def read(self, length: int) -> Transformer:
        """Return what the graph computes on words of so many letters. Raises `Undecided`."""
        walk, is_letter = self.follow(length)
        try:
            return self.finish(walk, is_letter, length)
        except Unreadable as obstacle:
            raise Declined(f"{self.runner.source} has no bounds: its output {obstacle}") from None

    def follow(self, length: int) -> tuple[Walk, Bools]:
        """Follow every tensor on words of so many letters. Also tell which positions hold a letter."""
        runner = self.runner
        ids = runner.framed(np.repeat(np.arange(len(runner.token_ids))[:, None], length, 1))
        traces, tokens = self._traces(ids, length), runner.inputs[0]
        shape, axis = traces[0][tokens.name].shape, tokens.axes.index("n")
        is_letter = np.zeros(shape[axis] + 1, bool)
        first = 1 + runner.unpadded(ids.shape[1]).start + len(runner.description.prefix)
        is_letter[first : first + length] = True

        walk = Walk(traces, self.opset, Circuit(len(is_letter), len(traces)))
        walk.note_local(tokens.name, 1 + np.indices(shape)[axis])
        for kernel, names in self.kernels:
            try:
                walk.visit(kernel, names)
            except (Unreadable, RuntimeFault) as obstacle:
                cause = f"the {node_name(kernel.node)} {obstacle}"
                raise Declined(f"{runner.source} is no softmax transformer that can be bounded: {cause}") from None
        return walk, is_letter

    def _traces(self, ids: Ints, length: int) -> list[Trace]:
        traces: list[Trace] = []
        for row in ids:
            try:
                traces.append(self.tracer.run(self.runner.feed(row[None])))
            except RuntimeFault as fault:
                raise Undecided(f"{self.runner.source} cannot be traced on {length:,} letters: {fault}") from None
            if len(traces) == 1 and sum(x.nbytes for x in traces[0].values()) * len(ids) > limits.MEMORY_BYTES // 16:
                raise Undecided(f"the tensors of {self.runner.source} on {length:,} letters are too large to bound")
        return traces

    def finish(self, walk: Walk, is_letter: Bools, length: int) -> Transformer:
        """Find the scores that decide the label. Raises `Unreadable`."""
        output = walk.tensors.get(self.runner.output)
        if not isinstance(output, Entries) or not output.deep:
            raise Unreadable("does not come from softmax attention or a mean")
        rows = self.runner.rows(numbered(output.at.shape)[None], length + self.runner.frame)[0]
        scores = output.take(rows[None, 0 if self.runner.description.position == "first" else -1])
        read = scores.at[:, 0]
        positions, index = by_position(output.at)
        deciding, whole = walk.circuit.operand(scores, read), walk.circuit.operand(output.take(index), positions)
        watched = positions[positions != read] if index.shape[1] == scores.at.size else positions
        return Transformer(is_letter, deciding, int(read[0]), whole, watched)
