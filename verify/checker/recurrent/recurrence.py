"""Enclose one step of a network with RNN, GRU or LSTM nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx

from starfree.base.arrays import Floats, Ints
from starfree.verify.checker import forms
from starfree.verify.checker.errors import require
from starfree.verify.checker.forms import Form
from starfree.verify.checker.model import ModelFile
from starfree.verify.checker.recurrent.cells import ACTIVATIONS, Carry, Cell
from starfree.verify.checker.recurrent.wires import N, Varying, Wiring


class Recurrence(Wiring[Form]):
    def __init__(self, model: ModelFile) -> None:
        super().__init__(model)
        self.tables = {wire: _floats(rows) for wire, rows in self.tables.items()}  # so every wire is in float32

    def step(self, states: Sequence[Form], token: int) -> tuple[list[Form], Form]:
        """Enclose the next states, and the scores if the word ends here."""
        carry, wires = Carry(states), {k: forms.between(x[[token]], x[[token]]) for k, x in self.tables.items()}
        for wire, (compute, operands) in self._steps.items():
            wires[wire] = compute(*[carry] * isinstance(compute, Cell), *(wires[k] for k in operands))
        return carry.after, wires[self._scores]

    def _compute(
        self, node: onnx.NodeProto, args: list[Any], given: dict[str, Any], varying: list[Varying]
    ) -> list[Varying]:
        op, x = node.op_type, varying[0]
        if op == "Cast" and given["to"] == onnx.TensorProto.FLOAT and x.wire not in self._exact:
            return [x]
        if op in ACTIVATIONS:
            return [Varying(x.shape, self._add(ACTIVATIONS[op], x))]
        if op in ("Add", "Mul") and len(varying) == 1:
            other = _floats(args[x is args[0]])
            row = np.broadcast_to(other, x.one).reshape(1, -1)
            compute = partial(forms.add if op == "Add" else forms.times, y=forms.between(row, row))
            return [Varying(x.shape, self._add(compute, x))]
        require(len(varying) == 1 and x is args[0])
        if op in ("MatMul", "Gemm"):
            matrix, bias = _floats(args[1]), _floats(args[2]) if args[2:] and args[2] is not None else np.zeros(1)
            matrix = matrix.T if given.get("transB") else matrix
            require(given.get("alpha", 1) == 1 == given.get("beta", 1) and not given.get("transA"))
            require(matrix.ndim == 2 and x.shape[-1] == math.prod(x.one) == len(matrix))
            bias = np.broadcast_to(bias, (1, matrix.shape[1]))
            compute = partial(forms.linear, weights=matrix, bias=bias, roundings=len(matrix) + 1)
            return [Varying((*x.shape[:-1], matrix.shape[1]), self._add(compute, x))]
        require(op in ("RNN", "GRU", "LSTM"))
        return self._cell(op, given, *args, *[None] * (8 - len(args)))

    def _cell(self, op: str, given: dict[str, Any], x: Varying, *args: Any) -> list[Varying]:
        w, r, b, lengths, *initial, peepholes = args
        require(x.shape == (N, 1, w.shape[2]) and peepholes is None and (lengths is None or lengths.tolist() == [N]))
        numbers = [None if each is None else _floats(each) for each in (b, *initial)]
        cell = Cell(op, given, _floats(w), _floats(r), *numbers)
        self.initial += cell.initial
        wire, width = self._add(cell, x), r.shape[2]
        return [Varying((N, 1, 1, width), wire), Varying((1, 1, width), wire)]  # an LSTM's last cell stays unknown

    def _picking(self, source: Ints) -> Callable[..., Form]:
        return lambda *parts: forms.joined(parts).entries(source)


def _floats(constant: Any) -> Floats:
    require(constant.dtype == np.float32 and np.abs(constant).max() < forms.LARGEST, "a weight is huge or not float32")
    return np.asarray(constant, np.float64)
