"""The ONNX operators RNN, GRU and LSTM, written out as steps of a recurrence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from starfree.base.arrays import Array
from starfree.extract.recurrence.operations import ACTIVATIONS, ADD, MIX, Operation, known_within, linear, multiply
from starfree.extract.recurrence.recurrence import State, UnreadableError, Wire, Wiring

USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}

# A gate may be exactly 1, and then no bound on the state survives a step with rounding errors added. These do, since
# rounding is monotone and tanh lies in [-2, 2]. They need the gate in [0, 1], which `known_within` checks.
GRU_STATE = 2.0  # with a gate z, z * 2 + (1 - z) * 2 rounds to at most 2, in either order of operations
LSTM_CELL = 2.0**26  # at which adding 2 rounds to adding nothing


class Cell:
    """One recurrent node. `weights` are its W, R and B, and `x` is its input at one position."""

    def __init__(self, wiring: Wiring, op: str, given: Mapping[str, Any], x: Wire, weights: Sequence[Array | None]):
        if given.get("direction", b"forward") != b"forward":
            raise UnreadableError("reads the word backwards")
        if "clip" in given or given.get("input_forget"):
            raise UnreadableError("clips or couples its gates")
        names = [name.decode("ascii", "replace").capitalize() for name in given.get("activations", ())] or USUAL[op]
        names = names[: len(USUAL[op])]
        if (
            len(names) < len(USUAL[op])
            or not ACTIVATIONS.keys() >= set(names)
            or (op != "RNN" and names[0] != "Sigmoid")
        ):
            raise UnreadableError("has an activation that has no bounds")
        w, r, b = weights
        assert w is not None and r is not None
        self.wiring, self.op, self.given, self.x, self.width = wiring, op, given, x, r.shape[2]
        self.usual, self.activations = names == USUAL[op], [ACTIVATIONS[name] for name in names]
        self.w, self.r = (each.reshape(GATES[op], self.width, -1) for each in (w, r))
        self.b = np.zeros((2, GATES[op], self.width)) if b is None else b.reshape(2, GATES[op], self.width)
        self.terms = w.shape[2] + self.width + 4  # of a gate's sum, with both biases and the products' own rounding

    def add(self, initial: Sequence[Array | None]) -> list[Wire]:
        """Add the steps and the states. Return the new hidden state, and for an LSTM the new cell too."""
        first = [np.zeros(self.width, np.float32) if each is None else each.ravel() for each in initial]
        return self._lstm(*first) if self.op == "LSTM" else self._gru(*first) if self.op == "GRU" else self._rnn(*first)

    def _sum(self, operand: Wire, side: int, gate: int) -> Wire:
        """Add the part of a gate's sum that comes from the input (side 0) or from the state (side 1)."""
        weights = (self.w, self.r)[side][gate].T
        return self.wiring.apply(linear(weights, self.b[side, gate], self.terms), operand, width=self.width)

    def _gate(self, activation: Operation, gate: int, from_state: Wire) -> Wire:
        return self.wiring.apply(activation, self.wiring.apply(ADD, from_state, self._sum(self.x, 0, gate)))

    def _within(self, wire: Wire, gate: Wire, size: float, initial: Array) -> Wire:
        applies = self.usual and np.abs(initial).max() <= size
        return self.wiring.apply(known_within(size), wire, gate) if applies else wire

    def _rnn(self, initial: Array) -> list[Wire]:
        h = self.wiring.wire(self.width)
        after = self._gate(self.activations[0], 0, self._sum(h, 1, 0))
        self.wiring.states.append(State(h, after, initial))
        return [after]

    def _gru(self, initial: Array) -> list[Wire]:
        apply, h, (f, g) = self.wiring.apply, self.wiring.wire(self.width), self.activations
        update, reset = (self._gate(f, gate, self._sum(h, 1, gate)) for gate in (0, 1))
        if self.given.get("linear_before_reset"):
            recalled = apply(multiply(self.terms), reset, self._sum(h, 1, 2))
        else:
            recalled = self._sum(apply(multiply(), reset, h), 1, 2)
        after = self._within(apply(MIX, update, self._gate(g, 2, recalled), h), update, GRU_STATE, initial)
        self.wiring.states.append(State(h, after, initial))
        return [after]

    def _lstm(self, initial: Array, initial_cell: Array) -> list[Wire]:
        """From a hidden state of zeros, the output gate is carried in its place, which keeps h tied to the cell."""
        apply, (f, g, squash), by_gate = self.wiring.apply, self.activations, not initial.any()
        carried, cell = self.wiring.wire(self.width), self.wiring.wire(self.width)
        h = apply(multiply(), carried, apply(squash, cell)) if by_gate else carried
        write, show, keep, new = (self._gate((f, g)[gate == 3], gate, self._sum(h, 1, gate)) for gate in range(4))
        total = apply(ADD, apply(multiply(), keep, cell), apply(multiply(), write, new))
        next_cell = self._within(total, keep, LSTM_CELL, initial_cell)
        after = apply(multiply(), show, apply(squash, next_cell))
        self.wiring.states += [
            State(cell, next_cell, initial_cell),
            State(carried, show if by_gate else after, initial),
        ]
        return [after, next_cell]
