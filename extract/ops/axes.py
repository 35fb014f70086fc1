"""Which axes of its inputs a node mixes, and which pass through it to its result."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Container, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import onnx

from starfree.base.arrays import Array
from starfree.extract.ops.table import is_causal, op_of
from starfree.extract.run.graph import attributes, node_name

Trace = Mapping[str, Array]  # every tensor of one run, by name
Shape = tuple[int, ...]
Labels = Sequence[int | None]  # for each axis of an operand, the axis of the result that it runs along, or None
BATCH_SUBSCRIPTS = "".join(map(chr, range(0x3B1, 0x3C9)))  # Greek, which no Einsum equation uses


class NodeView(ABC):
    """A node with the shapes of its operands, which are its inputs that are not left out."""

    def __init__(self, node: onnx.NodeProto, opset: int) -> None:
        self.node, self.op, self.opset, self.facts = node, node.op_type, opset, op_of(node)

    @property
    @abstractmethod
    def shapes(self) -> list[Shape]: ...

    @abstractmethod
    def numbers(self, position: int, name: str = "") -> list[int] | None:
        """Return a parameter that older opsets give as the attribute `name`, and newer ones as an input."""

    @abstractmethod
    def is_stored(self, operand: int) -> bool:
        """Return whether an operand is a constant that the node reads straight from the file."""

    @cached_property
    def name(self) -> str:
        return node_name(self.node)

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return attributes(self.node)

    def axis(self, rank: int | None = None) -> int:
        """Return the attribute `axis`, counted from the start of `rank` axes or of those of the first operand."""
        usual = 1 if self.facts.kind == "softmax" and self.opset < 13 else self.facts.axis
        return int(self.attributes.get("axis", usual)) % max(1, rank or len(self.shapes[0]))


class TracedNode(NodeView):
    """A node as it was in one run. `stored` names the constants of the file."""

    def __init__(self, node: onnx.NodeProto, trace: Trace, opset: int, stored: Container[str] = ()) -> None:
        super().__init__(node, opset)
        self.trace, self.stored = trace, stored

    @property
    def shapes(self) -> list[Shape]:
        return [self.trace[name].shape for name in self.node.input if name]

    @property
    def result(self) -> Array:
        return self.trace[next(filter(None, self.node.output))]

    def numbers(self, position: int, name: str = "") -> list[int] | None:
        if name in self.attributes:
            return list(self.attributes[name])
        given = self.node.input[position : position + 1]
        return list(self.trace[given[0]].ravel().tolist()) if any(given) else None

    def is_stored(self, operand: int) -> bool:
        return self.node.input[operand] in self.stored


class Slide(NamedTuple):
    """How the window of a convolution or a pool moves along one axis. Padding that depends on its size is -1."""

    width: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return self.dilation * (self.width - 1)

    @property
    def is_pointwise(self) -> bool:
        return self.width == self.stride == 1 and self.before == self.after == 0


def slides(view: NodeView) -> list[Slide]:
    """Return the window of a convolution or a pool along each axis after the channels."""
    given, found = view.attributes, []
    widths, mode = view.shapes[1][2:] if view.op == "Conv" else given["kernel_shape"], given.get("auto_pad", b"NOTSET")
    ones, pads = [1] * len(widths), given.get("pads", [0, 0] * len(widths))
    for k, width in enumerate(widths):
        slide = Slide(width, given.get("strides", ones)[k], given.get("dilations", ones)[k], *pads[k :: len(widths)])
        if mode.startswith(b"SAME") and (slide.stride > 1 or slide.reach >= width):
            slide = slide._replace(before=-1, after=-1)
        elif mode not in (b"NOTSET", b""):
            total = 0 if mode == b"VALID" else width - 1
            before = (total + (mode == b"SAME_LOWER")) // 2
            slide = slide._replace(before=before, after=total - before)
        found.append(slide)
    return found


def mixed_axes(view: NodeView) -> list[int]:
    """Return the axes of the first operand that the node works along. If in doubt, that is all of them."""
    kind, mixes, given, shapes = view.facts.kind, view.facts.mixes, view.attributes, view.shapes
    every = list(range(rank := len(shapes[0])))
    if kind == "elementwise" or not rank:
        return []
    if kind == "quantiser":
        return [] if shapes[1] in ((), (1,)) else every if given.get("block_size") else [view.axis()]
    if view.op == "Pad":
        pads, padded = view.numbers(1, "pads") or [], view.numbers(3) or every
        return [axis % rank for k, axis in enumerate(padded) if pads[k] or pads[k + len(padded)]]
    if view.op == "Conv":
        return [1, *(axis for axis, slide in enumerate(slides(view), 2) if not slide.is_pointwise)]
    if mixes == "axes":
        axes = sorted({axis % rank for axis in view.numbers(1, "axes") or []})
        return axes or ([] if given.get("noop_with_empty_axes") else every)
    if mixes == "from axis" or (kind == "softmax" and view.opset < 13):  # which flatten those axes
        return every[view.axis() :]
    if mixes == "axis":
        return [view.axis()]
    if mixes == "channels" and len(view.node.output) == 1:  # further outputs are statistics of the whole batch
        return [1]
    return every[{"last": -1, "last two": -2, "spatial": 2, "all but first": 1}.get(mixes, 0) :]


def subscripts(view: NodeView) -> tuple[list[str], str] | None:
    """Write a product as Einsum would: return the letters of its first operands, and those of its result.

    Return None for any other node, and for an Einsum that takes a diagonal.
    """
    if view.facts.kind != "product":
        return None
    given, ranks, batch = view.attributes, list(map(len, view.shapes)), BATCH_SUBSCRIPTS
    if view.op == "Einsum":
        left, arrow, right = given["equation"].decode("ascii", "replace").replace(" ", "").partition("->")
        named = left.split(",")
        hidden = [rank - len(each.replace("...", "")) for rank, each in zip(ranks, named, strict=True)]
        inputs = [each.replace("...", batch[len(batch) - count :]) for each, count in zip(named, hidden, strict=True)]
        right = right if arrow else "..." + "".join(sorted(s for s in left if s.isalpha() and left.count(s) == 1))
        diagonal = any(len(set(each)) < len(each) for each in inputs)
        return None if diagonal else (inputs, right.replace("...", batch[len(batch) - max(hidden) :]))
    a, b = "ki" if given.get("transA") else "ik", "jk" if given.get("transB") else "kj"
    if "Gemm" in view.op:
        return [a, b, *("ij"[2 - rank :] for rank in ranks[2:])], "ij"
    second = 3 if view.op == "QLinearMatMul" else 1
    a, b = ((batch + pair)[-rank:] if rank > 1 else "k" for pair, rank in ((a, ranks[0]), (b, ranks[second])))
    between = ["?" * rank for rank in ranks[1:second]]
    return [a, *between, b], max(a[:-2], b[:-2], key=len) + "i" * ("i" in a) + "j" * ("j" in b)


def labels_of(view: NodeView) -> list[Labels]:
    """For each operand and each of its axes, return the result's axis that it runs along, or None if it is mixed."""
    op, ranks = view.op, list(map(len, view.shapes))
    if view.facts.kind == "elementwise":
        return [range(max(ranks) - rank, max(ranks)) for rank in ranks]
    rank, mixed = ranks[0], list[Labels]([None] * rank for rank in ranks)
    if product := subscripts(view):
        inputs, output = product
        return [[output.find(s) if s in output else None for s in each] for each in inputs] + mixed[len(inputs) :]
    if op == "Gather":
        axis, added = view.axis(), ranks[1]
        return [[*range(axis), None, *range(axis + added, rank + added - 1)], range(axis, axis + added)]
    if op == "OneHot":
        return [[k + (k >= view.axis(rank + 1)) for k in range(rank)], *mixed[1:]]
    if op == "Transpose":
        return [[list(view.attributes.get("perm", range(rank)[::-1])).index(axis) for axis in range(rank)]]
    axes = mixed_axes(view)
    drops = view.facts.kind == "reduction" and not view.attributes.get("keepdims", 1)
    label = [None if k in axes else k - drops * sum(axis < k for axis in axes) for k in range(rank)]
    alike = {"Concat": len(ranks), "ScatterElements": 3, "GatherElements": 2}.get(op, 1 + op.startswith("Skip"))
    return [label if k < alike and len(each) == rank else each for k, each in enumerate(mixed)]


def slice_bounds(view: TracedNode) -> dict[int, slice]:
    """Return what a Slice takes along each axis that it names."""
    starts, ends, rank = view.numbers(1, "starts") or [], view.numbers(2, "ends") or [], len(view.shapes[0])
    bounds = map(slice, starts, ends, view.numbers(4) or [1] * len(starts))
    return {axis % rank: bound for axis, bound in zip(view.numbers(3, "axes") or range(rank), bounds, strict=False)}


def parallel_axes(view: TracedNode) -> list[dict[int, int]]:
    """For each input, map the axes along which the node can be run piece by piece to those of its output.

    Cut all the input axes that lead to one output axis to the same range, and the node gives that range of its
    output. Leaving an axis out is always safe.
    """
    node, found = view.node, list[dict[int, int]]()
    if view.facts.kind == "recurrent":  # provided that the state is carried from piece to piece
        found = [{0: 0}] if view.attributes.get("direction", b"forward") == b"forward" else []
    elif node.output[0]:
        result, pairs = view.result.shape, list(zip(view.shapes, _passing(view), strict=False))
        sizes = [[(size, to) for size, to in zip(shape, label, strict=True)] for shape, label in pairs]
        broadcasts = view.facts.kind in ("elementwise", "product", "norm") or view.op in ("Expand", "Attention")
        sizes = [[(size, None if broadcasts and size == 1 else to) for size, to in each] for each in sizes]
        uneven = {to for each in sizes for size, to in each if to is not None and size != result[to]}
        found = [{k: to for k, (_, to) in enumerate(each) if to is not None and to not in uneven} for each in sizes]
    operands = iter(found)
    return [next(operands, {}) if name else {} for name in node.input]


def _passing(view: TracedNode) -> list[Labels]:
    """Return `labels_of`, with the axes that pass through only because of the sizes and values in this run."""
    op, given, shapes, result = view.op, view.attributes, view.shapes, view.result.shape
    rank = len(shapes[0])
    if view.facts.kind == "reshape":
        places = {(math.prod(result[:axis]), size): axis for axis, size in enumerate(result) if size > 1}
        return [[places.get((math.prod(shapes[0][:axis]), size)) for axis, size in enumerate(shapes[0])]]
    if op in ("Expand", "Identity", "Tile"):
        return [range(len(result) - rank, len(result))]
    if op == "Slice":
        return [[axis if slice_bounds(view).get(axis, slice(0, 0, 1)).step == 1 else None for axis in range(rank)]]
    if op == "Attention" and not given.get("softcap") and "softmax_precision" not in given:
        queries = [[rank - 2 if k == len(shape) - 2 else None for k in range(len(shape))] for shape in shapes[:4]]
        plain = not (is_causal(given) and len(shapes) > 3) and not any(view.node.input[4:])
        return [queries[0], *([None] * len(shape) for shape in shapes[1:3]), *queries[3:]] if plain else []
    if op == "Trilu" or (op == "MatMulInteger" and any(math.prod(shape) > 1 for shape in shapes[2:])):
        return []
    labels = labels_of(view)
    if op == "GatherElements":
        labels[1] = range(rank)
    if view.facts.mixes == "from axis":  # a gain or a bias may have leading axes too
        labels[1:] = [labels[0][rank - len(shape) :] for shape in shapes[1:]]
    return [] if view.facts.kind == "convolution" or op == "Pad" else labels
