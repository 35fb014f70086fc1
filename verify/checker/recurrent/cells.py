"""One step of the ONNX operators RNN, GRU and LSTM, on forms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from starfree.base.arrays import Floats
from starfree.verify.checker.errors import NoRule, Rejected
from starfree.verify.checker.forms import Form, add, linear, mix, relu, sigmoid, tanh, times

ACTIVATIONS = {"Tanh": tanh, "Sigmoid": sigmoid, "Relu": relu}
ALLOWED = {"RNN": [[b"Tanh"], [b"Relu"]], "GRU": [[b"Sigmoid", b"Tanh"]], "LSTM": [[b"Sigmoid", b"Tanh", b"Tanh"]]}
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
# Rounding is monotone, so with a gate between 0 and 1, a state that is within these sizes stays so. A GRU takes a
# weighted mean with a tanh, and an LSTM adds less than half a unit in the last place of 2^26.
GRU_STATE, LSTM_CELL = 2.0, 2.0**26


class Carry:
    """The carried vectors within one step. Cells take them from `before` in order, and `put` the next ones."""

    def __init__(self, states: Sequence[Form]) -> None:
        self.before, self.after = iter(states), list[Form]()
        self.symbols = max(x.slopes.shape[1] for x in states)

    def put(self, x: Form) -> Form:
        self.after.append(x.tightened().named(self.symbols))
        self.symbols += x.centre.shape[1]
        return self.after[-1]


class Cell:
    """An LSTM carries its cell and then its hidden state. If that starts at 0, it carries the output gate instead."""

    def __init__(self, op: str, given: dict[str, Any], w: Floats, r: Floats, *optional: Floats | None) -> None:
        width, names = r.shape[2], given.get("activations", ALLOWED[op][0])
        plain = {"direction": b"forward", "layout": 0, "input_forget": 0, "hidden_size": width}
        others = given.keys() - {"activations", "linear_before_reset"}
        if names not in ALLOWED[op] or any(given[key] != plain.get(key) for key in others):
            raise NoRule("an unusual cell")
        self.op, self.late_reset, self.squash = op, given.get("linear_before_reset"), ACTIVATIONS[names[-1].decode()]
        b, hidden, cell = (np.zeros(size) if x is None else x.reshape(size) for x, size in zip(
            optional, [(2, GATES[op], width), (1, width), (1, width)], strict=True
        ))  # fmt: skip
        self.weights, self.b = [x.reshape(GATES[op], width, x.shape[2]) for x in (w, r)], b
        self.initial, self.by_gate = [cell, hidden] if op == "LSTM" else [hidden], not hidden.any()
        self.terms = w.shape[2] + width + 3  # roundings of any term of a gate's sum, which has two biases
        if np.abs(self.initial[0]).max() > (GRU_STATE if op == "GRU" else LSTM_CELL):
            raise NoRule("a large initial state")

    def _sum(self, x: Form, side: int, gate: int) -> Form:
        return linear(x, self.weights[side][gate].T, self.b[side, gate], self.terms)

    def _gate(self, x: Form, h: Form, gate: int) -> Form:
        return add(self._sum(h, 1, gate), self._sum(x, 0, gate))

    def __call__(self, carry: Carry, x: Form) -> Form:
        """Enclose the next hidden state."""
        if self.op == "LSTM":
            return self._lstm(carry, x)
        h = next(carry.before)
        if self.op == "RNN":
            return carry.put(self.squash(self._gate(x, h, 0)))
        update, reset = sigmoid(self._gate(x, h, 0)), sigmoid(self._gate(x, h, 1))
        recalled = times(reset, self._sum(h, 1, 2), self.terms) if self.late_reset else self._sum(times(reset, h), 1, 2)
        return carry.put(_held(mix(update, tanh(add(recalled, self._sum(x, 0, 2))), h), update, GRU_STATE))

    def _lstm(self, carry: Carry, x: Form) -> Form:
        cell, h = next(carry.before), next(carry.before)
        h = times(h, tanh(cell)) if self.by_gate else h
        write, show, keep = (sigmoid(self._gate(x, h, gate)) for gate in range(3))
        cell = carry.put(_held(add(times(keep, cell), times(write, tanh(self._gate(x, h, 3)))), keep, LSTM_CELL))
        return times(carry.put(show), tanh(cell)) if self.by_gate else carry.put(times(show, tanh(cell)))


def _held(x: Form, gate: Form, size: float) -> Form:
    """Cut a state to `size`. By induction no word takes it further, if its gate passes 1 only when it is within."""
    if ((gate.high > 1) & (x.size > size)).any():
        raise Rejected("a gate may pass 1 where the state is large")
    return Form(np.clip(x.low, -size, size), np.clip(x.high, -size, size), x.centre, x.rest, x.slopes)
