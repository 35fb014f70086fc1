"""Read a graph as a recurrence whose step can be bounded."""

from __future__ import annotations

import math

import numpy as np
import onnx

from starfree.base import limits
from starfree.base.arrays import Array, Ints
from starfree.base.errors import Declined
from starfree.extract.recurrence.arithmetic import computed
from starfree.extract.recurrence.cells import Cell
from starfree.extract.recurrence.operations import gather
from starfree.extract.recurrence.recurrence import Recurrence, State, UnreadableError, Wire, Wiring
from starfree.extract.recurrence.tensors import Sizes, Stream, Tensor, at_one, slope_of
from starfree.extract.recurrence.walk import NOT_RECURRENT, Walk
from starfree.extract.run.graph import nodes_in_order
from starfree.extract.run.kernel import Kernel
from starfree.extract.run.runner import Runner


def read_recurrence(runner: Runner) -> Recurrence:
    """Raises `Declined`, with the node that stands in the way."""
    try:
        return _read(runner)
    except UnreadableError as obstacle:
        raise Declined(f"{runner.source} is no recurrence that can be bounded: {obstacle}") from None


def _read(runner: Runner) -> Recurrence:
    walk, about = _Wirer(runner), runner.description
    output = walk.scores()
    if not walk.wiring.states:
        raise UnreadableError(NOT_RECURRENT)
    frame = len(about.prefix), len(about.suffix)
    return Recurrence(walk.wiring, walk.wire_of(output), len(runner.token_ids), *frame, runner.fixed_length)


class _Wirer(Walk):
    """The walk that adds each node to a `Wiring`."""

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self.wiring = Wiring()

    def wire_of(self, x: Tensor) -> Wire:
        if isinstance(x, Sizes) or at_one(x).dtype != np.float32 or not at_one(x).size:
            raise UnreadableError("works on something other than float32")
        if isinstance(x, Stream) and x.table is None:
            return x.wire
        return self.wiring.table(x.table if isinstance(x, Stream) and x.table is not None else at_one(x)[None])

    def slices(self, kernel: Kernel, operands: list[Tensor], ones: list[Array], axis: int | None) -> list[Stream]:
        op, facts, streams = kernel.op, kernel.facts, [x for x in operands if isinstance(x, Stream)]
        moves = facts.kind in ("reshape", "move") or op in ("Gather", "Dropout")
        data = len(operands) if op == "Concat" else 1
        rest_fixed = not any(isinstance(x, Stream) for x in operands[data:])
        rounds_once = facts.kind == "elementwise" and facts.rounding in ("exact", "ieee") and op != "Sum"
        looks_up = op == "Gather" or rounds_once
        if all(x.table is not None for x in streams) and (looks_up or ((moves or op == "OneHot") and rest_fixed)):
            if self.tokens * sum(one.nbytes for one in ones) > limits.MEMORY_BYTES // 64:
                raise UnreadableError("has too large a table of tokens")
            rows = [
                kernel([x.table[k] if isinstance(x, Stream) and x.table is not None else at_one(x) for x in operands])
                for k in range(self.tokens)
            ]
            return [Stream(one, None, np.stack(table)) for one, *table in zip(ones, *rows, strict=True)]
        if len(ones) > 1 and op != "Split":
            raise UnreadableError("has several outputs")
        if op == "Dropout" or (op == "Cast" and ones[0].dtype == np.float32):
            return [Stream(ones[0], None, wire=self.wire_of(operands[0]))]
        if not (moves and rest_fixed):
            wire = computed(self.wiring, kernel, self.view(kernel, operands), operands, ones[0], self.wire_of)
            return [Stream(ones[0], None, wire=wire)]
        # Run the node on the numbers of the entries.
        wires, shapes = [self.wire_of(x) for x in operands[:data]], [at_one(x).shape for x in operands[:data]]
        starts = np.cumsum([0, *map(math.prod, shapes)])
        numbers = [
            np.arange(at, at + math.prod(shape)).reshape(shape) for at, shape in zip(starts, shapes, strict=False)
        ]
        sources = kernel([*numbers, *map(at_one, operands[data:])])
        return [Stream(one, None, wire=self._gathered(wires, each)) for one, each in zip(ones, sources, strict=True)]

    def _gathered(self, wires: list[Wire], source: Ints) -> Wire:
        if len(wires) == 1 and np.array_equal(source.ravel(), np.arange(self.wiring.widths[wires[0]])):
            return wires[0]
        return self.wiring.apply(gather(source.ravel()), *wires, width=source.size)

    def cell(self, kernel: Kernel) -> list[Tensor]:
        node = kernel.node
        x, w, r, b, lengths, *initial, peepholes = (self.tensors.get(name) for name in [*node.input, *[""] * 8][:8])
        if not isinstance(x, Stream) or x.axis != 0 or x.one.shape[1] != 1:
            raise UnreadableError("does not run along the positions of one word")
        whole = lengths is None or (at_one(lengths).tolist(), slope_of(lengths).tolist()) in (
            ([1], [1]),
            ([self.fixed], [0]),
        )
        if not whole:
            raise UnreadableError("may stop before the last position")
        fixed = [each for each in (w, r, b, *initial, peepholes) if each is None or isinstance(each, np.ndarray)]
        if len(fixed) < 6 or (fixed[5] is not None and fixed[5].any()):
            raise UnreadableError("has peepholes, or a weight or an initial state that is not constant")
        cell = Cell(self.wiring, kernel.op, kernel.attributes, self.wire_of(x), fixed[:3])
        wires, one = cell.add(fixed[3 : 4 + (kernel.op == "LSTM")]), np.zeros((1, 1, cell.width), np.float32)
        found = [Stream(one[None], 0, wire=wires[0]), *(Stream(one, None, wire=wire) for wire in wires)]
        return [each for each, name in zip(found, node.output, strict=False) if name]

    def scan(self, kernel: Kernel, initial: list[Array], inputs: list[Stream]) -> list[Tensor]:
        """Walk the body as one position. It sees the constants outside it, and nothing else."""
        given, body, carried = kernel.attributes, kernel.attributes["body"], len(initial)
        inner: dict[str, Tensor] = {name: x for name, x in self.tensors.items() if isinstance(x, np.ndarray)}
        inner |= {each.name: onnx.numpy_helper.to_array(each) for each in body.initializer}
        if any(x.dtype != np.float32 or not x.size for x in initial):
            raise UnreadableError("has an initial state that is not a constant of float32")
        names = [each.name for each in body.input]
        before = [Stream(x, None, wire=self.wiring.wire(x.size)) for x in initial]
        inner |= zip(names, before, strict=False)
        for name, x in zip(names[carried:], inputs, strict=True):
            assert x.axis is not None
            table = None if x.table is None else x.table.squeeze(x.axis + 1)
            inner[name] = Stream(x.one.squeeze(x.axis), None, table, x.wire)
        (walk := self.within(inner)).lists.clear()
        walk.visit(nodes_in_order(body, [each.name for each in body.output]))

        results = [inner.get(each.name) for each in body.output]
        if len(streams := [x for x in results if isinstance(x, Stream)]) < len(results):
            raise UnreadableError("has an output that depends on neither its state nor its input")
        for old, new in zip(before, streams, strict=False):
            if old.one.shape != new.one.shape:
                raise UnreadableError("changes the shape of its state")
            self.wiring.states.append(State(old.wire, self.wire_of(new), old.one.ravel()))
        found: list[Tensor] = list(streams[:carried])
        for x, axis in zip(streams[carried:], given.get("scan_output_axes", [0] * len(streams)), strict=False):
            axis %= x.one.ndim + 1
            table = None if x.table is None else np.expand_dims(x.table, axis + 1)
            found.append(Stream(np.expand_dims(x.one, axis), axis, table, x.wire))
        return [each for each, name in zip(found, kernel.node.output, strict=True) if name]
