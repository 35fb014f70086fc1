"""Expand the operators that hide a softmax, local functions and `Attention`, into plain ones."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter

from starfree.base.arrays import Array
from starfree.base.errors import InputError
from starfree.extract.ops.table import STANDARD, is_causal
from starfree.extract.run.graph import attributes, node_name, nodes_in_order, opset_of
from starfree.extract.write.emit import Emitter


def inlined(model: onnx.ModelProto, least_opset: int) -> onnx.ModelProto:
    """Return a copy without local functions, in at least this opset."""
    try:
        copy = onnx.inliner.inline_local_functions(model, convert_version=True)
        if opset_of(copy) < least_opset:
            copy = onnx.version_converter.convert_version(copy, least_opset)
    except (RuntimeError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        remedy = "Export the model again, with opset 13 or later and without local functions."
        raise InputError(f"the graph cannot be rewritten: {str(error)[-200:]!r}", remedy) from None
    copy.ir_version = max(4, copy.ir_version)  # before that, every initializer had to be an input
    return copy


def expand_attention(model: onnx.ModelProto, trace: Mapping[str, Array]) -> None:
    out = Emitter(model)
    for node in nodes_in_order(model.graph):
        if node.op_type == "Attention" and node.domain in STANDARD:
            out.rename(_attention(out, node, trace), node.output[0])
        else:
            out.nodes.append(node)
    out.install(model)


def _attention(out: Emitter, node: onnx.NodeProto, trace: Mapping[str, Array]) -> str:
    given, query, mask = attributes(node), trace[node.input[0]], next(iter(node.input[3:]), "")
    windowed = any(value >= 0 for key, value in given.items() if "window" in key)
    if any(node.input[4:]) or any(node.output[1:]) or windowed:
        remedy = "Export the model with opset 22 or lower, where attention is spelt out."
        raise InputError(f"the {node_name(node)} has a cache, a window or several outputs", remedy)
    packed = query.ndim == 3  # the heads lie side by side on the last axis
    heads = given["q_num_heads"] if packed else query.shape[1]
    kv_heads = given["kv_num_heads"] if packed else trace[node.input[1]].shape[1]

    def number(value: float) -> str:
        return out.constant(value, query.dtype)

    def by_head(name: str, count: int) -> str:
        if packed:
            name = out.op("Transpose", out.reshape(name, [0, 0, count, -1]), perm=[0, 2, 1, 3])
        source = np.arange(heads) // (heads // count)
        return name if count == heads else out.op("Gather", name, out.constant(source), axis=1)

    q, k, v = map(by_head, node.input[:3], (heads, kv_heads, kv_heads))
    scale = given.get("scale", 1 / math.sqrt(query.shape[-1] // (heads if packed else 1)))
    scores = out.op("Mul", out.op("MatMul", q, out.op("Transpose", k, perm=[0, 1, 3, 2])), number(scale))
    if (cap := given.get("softcap", 0)) > 0:  # onnxruntime ignores any other
        scores = out.op("Mul", out.op("Tanh", out.op("Div", scores, number(cap))), number(cap))
    if mask:
        if additive := trace[mask].dtype != bool:  # to onnxruntime the lowest float hides a key, as minus infinity does
            hides = out.op("LessOrEqual", mask, number(float(np.finfo(query.dtype).min)))
            mask = out.op("Where", hides, number(-math.inf), mask)
        scores = out.op("Add", scores, mask) if additive else out.op("Where", mask, scores, number(-math.inf))
    if is_causal(given):
        visible = out.op("LessOrEqual", out.indices(k, 2), out.op("Unsqueeze", out.indices(q, 2), out.constant([1])))
        scores = out.op("Where", visible, scores, number(-math.inf))
    weights = out.op("Softmax", scores, axis=-1)
    out.nodes[-1].name = node.name or node.output[0]
    mixed = out.op("MatMul", weights, v)
    return out.reshape(out.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1]) if packed else mixed
