"""Spell out RNN, GRU and LSTM as a Scan, whose body can then be changed."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import helper

from starfree.base.errors import InputError
from starfree.extract.ops.table import STANDARD, op_of
from starfree.extract.recurrence.cells import GATES, USUAL
from starfree.extract.run.graph import attributes, node_name, nodes_in_order
from starfree.extract.write.emit import FLOAT, Emitter


def expand_cells(model: onnx.ModelProto) -> None:
    """The Scans read every position, whatever lengths the cells were given. The opset must be 13 or later."""
    out = Emitter(model)
    for node in nodes_in_order(model.graph):
        if node.op_type in GATES and node.domain in STANDARD:
            _expand(out, node)
        else:
            out.nodes.append(node)
    out.install(model)


def _activations(node: onnx.NodeProto) -> list[str]:
    given, usual = attributes(node), USUAL[node.op_type]
    names = [name.decode("ascii", "replace").capitalize() for name in given.get("activations", ())][
        : len(usual)
    ] or usual
    obstacles = {
        "reads the word backwards": given.get("direction", b"forward") != b"forward",
        "has peepholes, or clips or couples its gates": any(node.input[7:])
        or "clip" in given
        or given.get("input_forget"),
        "has an unusual activation": len(names) < len(usual) or not {"Sigmoid", "Tanh", "Relu"}.issuperset(names),
        "has an unusual layout": op_of(node).kind != "recurrent" or "hidden_size" not in given,
    }
    for obstacle in (text for text, applies in obstacles.items() if applies):
        raise InputError(f"the {node_name(node)} {obstacle}", "Only plain forward cells can be discretised.")
    return names


def _expand(out: Emitter, node: onnx.NodeProto) -> None:
    (f, *others), op, kind, given = _activations(node), out.op, node.op_type, attributes(node)
    x, w, r, b, _, *initial = [*node.input, *[""] * 7][: 6 + (kind == "LSTM")]
    width, gates, first = given["hidden_size"], GATES[kind], out.constant([0])

    def split(name: str, count: int, size: int = width) -> list[str]:
        return out.several("Split", count, name, out.constant([size] * count), axis=-1)

    ws, rs = (split(op("Transpose", op("Squeeze", each, first)), gates) for each in (w, r))
    biases = split(b or out.constant(np.zeros((1, 2 * gates * width)), np.float32), 2 * gates)
    shape = op("Concat", op("Gather", op("Shape", x), out.constant([1])), out.constant([width]), axis=0)
    starts = [
        op("Squeeze", each, first) if each else op("Expand", out.constant(0, np.float32), shape) for each in initial
    ]

    def step(h: str, *rest: str) -> list[tuple[str, int]]:
        def recalled(k: int, state: str = h) -> str:
            return op("Add", op("MatMul", state, rs[k]), biases[gates + k])

        def gate(activation: str, k: int, from_state: str = "") -> str:
            from_input = op("Add", op("MatMul", rest[-1], ws[k]), biases[k])
            return op(activation, op("Add", from_input, from_state or recalled(k)))

        if kind == "RNN":
            after = [gate(f, 0)]
        elif kind == "GRU":
            update, reset = gate(f, 0), gate(f, 1)
            kept = (
                op("Mul", reset, recalled(2)) if given.get("linear_before_reset") else recalled(2, op("Mul", reset, h))
            )
            new = gate(others[0], 2, kept)
            after = [op("Add", new, op("Mul", update, op("Sub", h, new)))]
        else:
            cell = op("Add", op("Mul", gate(f, 2), rest[0]), op("Mul", gate(f, 0), gate(others[0], 3)))
            after = [op("Mul", gate(f, 1), op(others[1], cell)), cell]
        return [(name, FLOAT) for name in (*after, after[0])]

    body = out.graph([FLOAT] * (len(starts) + 1), step)
    for value in body.output:  # a Scan needs their ranks
        value.CopyFrom(helper.make_tensor_value_info(value.name, FLOAT, [None, width]))
    *finals, every = out.several("Scan", len(starts) + 1, *starts, x, body=body, num_scan_inputs=1)
    out.nodes[-1].name = node.name or next(filter(None, node.output))
    for name, result, axis in zip(node.output, (every, *finals), (1, 0, 0), strict=False):
        if name:
            out.rename(op("Unsqueeze", result, out.constant([axis])), name)
