"""How large a model is, how to write it in fewer bytes, and how two graphs differ."""

from __future__ import annotations

import math
import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import onnx

from starfree.automata.alphabet import quote
from starfree.extract.edit.graph import Rewrite, plain
from starfree.extract.graph import all_nodes, all_tensors

SHAPE_LIKE = 4  # entries of a tensor that is more likely a shape or a scale than a weight
LISTED = 8


class Size(NamedTuple):
    """`parameters` and their `bits` are those of every stored tensor of more than four entries but Boolean masks."""

    bytes: int
    parameters: int
    bits: int


def _counts(tensor: onnx.TensorProto) -> bool:
    return math.prod(tensor.dims) > SHAPE_LIKE and tensor.data_type != onnx.TensorProto.BOOL


def _type(tensor: onnx.TensorProto) -> str:
    return str(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).name)


def size_of(proto: onnx.ModelProto) -> Size:
    def width(tensor: onnx.TensorProto) -> int:
        return int(digits[0]) if (digits := re.search(r"\d+", _type(tensor))) else 8

    counted = [(math.prod(tensor.dims), width(tensor)) for tensor in all_tensors(proto) if _counts(tensor)]
    return Size(proto.ByteSize(), sum(count for count, _ in counted), sum(count * bits for count, bits in counted))


def tidied(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Without exporters' remarks, aliases of stored tensors, or copies of small constants."""
    edit = Rewrite(plain(proto))
    firsts: dict[tuple[object, ...], str] = {}
    alias = {
        name: firsts.setdefault(_content(tensor), name)
        for name, tensor in edit.stored.items()
        if math.prod(tensor.dims) <= (SHAPE_LIKE if "int" in _type(tensor) else not tensor.dims)
    }
    for node in edit.nodes:
        node.input[:] = [alias.get(name, name) for name in node.input]
        if node.op_type == "Identity" and node.input[0] in edit.stored:
            alias[node.output[0]] = node.input[0]
        node.ClearField("doc_string")
        node.ClearField("metadata_props")
    edit.model.graph.ClearField("metadata_props")
    return edit.finish()


def differences(before: onnx.ModelProto, after: onnx.ModelProto) -> list[str]:
    """In words: operators that came or went, and stored tensors, which are matched by content and then by name."""
    return [*_operators(before, after), *_tensors(before, after)] or ["none in operators or weights"]


def _tally(heading: str, counts: Counter[str]) -> list[str]:
    return [f"{heading}: {_some([f'{count} {name}' for name, count in counts.most_common()])}"] if counts else []


def _operators(before: onnx.ModelProto, after: onnx.ModelProto) -> list[str]:
    ops = ([node.op_type for node in all_nodes(each) if node.op_type != "Constant"] for each in (before, after))
    old, new = (Counter(op if op.isidentifier() else quote(op) for op in each) for each in ops)
    return _tally("new nodes", new - old) + _tally("removed nodes", old - new)


def _content(tensor: onnx.TensorProto) -> tuple[object, ...]:
    return (tensor.data_type, *tensor.dims, onnx.numpy_helper.to_array(tensor).tobytes())


def _tensors(before: onnx.ModelProto, after: onnx.ModelProto) -> list[str]:
    sides = [[(t, _content(t)) for t in plain(each).graph.initializer if _counts(t)] for each in (before, after)]
    same = {content for _, content in sides[0]} & {content for _, content in sides[1]}
    old, new = ({tensor.name: tensor for tensor, content in side if content not in same} for side in sides)
    found = []
    for heading, ours, theirs in (("new tensors", new, old), ("removed tensors", old, new)):
        found += _tally(
            heading, Counter(f"of {_type(t)} {list(t.dims)}" for t in ours.values() if t.name not in theirs)
        )
    pairs = [(old[name], new[name]) for name in old if name in new]
    if resized := [f"{quote(a.name)} from {list(a.dims)} to {list(b.dims)}" for a, b in pairs if a.dims != b.dims]:
        found.append(f"resized: {_some(resized)}")
    retyped = Counter((_type(a), _type(b)) for a, b in pairs if a.data_type != b.data_type)
    found += [f"{count} tensors went from {a} to {b}" for (a, b), count in retyped.items()]
    return [*found, *_new_values([(a, b) for a, b in pairs if a.dims == b.dims])]


def _new_values(pairs: list[tuple[onnx.TensorProto, onnx.TensorProto]]) -> list[str]:
    numeric = [pair for pair in pairs if onnx.TensorProto.STRING not in (pair[0].data_type, pair[1].data_type)]
    values = [[onnx.numpy_helper.to_array(tensor).astype(np.float64).ravel() for tensor in pair] for pair in numeric]
    if not (changed := [(a, b) for a, b in values if not np.array_equal(a, b, equal_nan=True)]):
        return []
    a, b = (np.concatenate(side) for side in zip(*changed, strict=True))
    moved, zeroed, levels = a != b, int(((a != 0) & (b == 0)).sum()), max(len(np.unique(b)) for _, b in changed)
    text = f"{moved.sum():,} values in {len(changed)} tensors moved, by at most {np.abs(a[moved] - b[moved]).max():.3g}"
    coarse = 2 * levels <= max(len(np.unique(a)) for a, _ in changed)
    return [text + f"; {zeroed:,} became zero" * bool(zeroed) + f"; each has at most {levels} distinct values" * coarse]


def _some(items: list[str]) -> str:
    return ", ".join(items[:LISTED]) + f" and {len(items) - LISTED} more" * (len(items) > LISTED)
