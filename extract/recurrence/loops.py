"""Read a Loop over the letters as a Scan. PyTorch exports a scripted `for` or `while` so.

It must make one trip for each position, and use the trip's number only to fetch that position of a stream.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import onnx

from starfree.base.arrays import Array
from starfree.extract.ops.table import STANDARD
from starfree.extract.recurrence.recurrence import UnreadableError
from starfree.extract.recurrence.tensors import MOST_TOKENS, Sizes, Stream, Tensor, at_one
from starfree.extract.run.graph import attributes, nodes_in_order, reads
from starfree.extract.run.kernel import Kernel

if TYPE_CHECKING:
    from starfree.extract.recurrence.walk import Walk

LIST_OPERATORS = ("SequenceEmpty", "SplitToSequence", "SequenceLength", "ConcatFromSequence")
INDICES = (onnx.TensorProto.INT32, onnx.TensorProto.INT64)


def read_list(walk: Walk, node: onnx.NodeProto) -> None:
    """Follow a sequence of tensors with an item for each position, as `unbind` makes and `stack` takes."""
    op, given, (result,), source = node.op_type, attributes(node), node.output, next(iter(node.input), "")
    x, items = walk.tensors.get(source), walk.lists.get(source)
    if op == "SequenceEmpty":
        walk.lists[result] = None
    elif op == "SplitToSequence" and isinstance(x, Stream) and x.axis == given.get("axis", 0) % max(x.one.ndim, 1):
        widths = [walk.tensors.get(name) for name in node.input[1:] if name]
        ones = [width for width in widths if isinstance(width, np.ndarray) and width.tolist() == 1]
        if len(ones) < len(widths) or Kernel(node, walk.opsets)([x.one, *ones])[0][0].ndim == x.one.ndim:
            raise UnreadableError("does not split a tensor into its positions")
        walk.lists[result] = x
    elif op == "SequenceLength" and items:
        walk.tensors[result] = _length(np.array(0))
    elif op == "ConcatFromSequence" and items and items.axis is not None and given.get("new_axis"):
        axis = given["axis"] % items.one.ndim
        table = None if items.table is None else np.moveaxis(items.table, items.axis + 1, axis + 1)
        walk.tensors[result] = Stream(np.moveaxis(items.one, items.axis, axis), axis, table, items.wire)
    else:
        raise UnreadableError("works on a sequence of tensors")


def _length(like: Array) -> Sizes:
    return Sizes(np.ones_like(like), np.ones(like.shape))


class _Body:
    """A Loop's body. What is the same on every trip is visited once, by `walk`. The rest is `varying`."""

    def __init__(self, outer: Walk, graph: onnx.GraphProto) -> None:
        self.inputs, self.outputs = [x.name for x in graph.input], [x.name for x in graph.output]
        nodes = nodes_in_order(graph, self.outputs)
        weights = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
        local = {*self.inputs, *weights, *(name for node in nodes for name in node.output)}
        self.walk = outer.within({name: x for name, x in outer.tensors.items() if name not in local} | weights)
        if local & outer.lists.keys() or not weights.keys().isdisjoint(self.inputs):
            raise UnreadableError("has a body that reuses a name")
        self.varying, changing = list[onnx.NodeProto](), set(self.inputs)
        for node in nodes:
            if changing.isdisjoint(reads(node)):
                self.walk.visit([node])
            else:
                self.varying.append(node)
                changing.update(filter(None, node.output))
        self._writer = {node.output[0]: node for node in self.varying if node.domain in STANDARD}

    def origin(self, name: str, casts: bool = True) -> str:
        """Return the tensor of which this one is a copy, or a cast to a type of index."""
        node = self._writer.get(name)
        if node and (
            node.op_type == "Identity" or (casts and node.op_type == "Cast" and attributes(node)["to"] in INDICES)
        ):
            return self.origin(node.input[0], casts)
        return name

    def operands(self, name: str, op: str) -> list[str]:
        """Return the operands from which `op` computes this tensor, or none if it does not."""
        node = self._writer.get(self.origin(name))
        return node.input[:] if node and node.op_type == op else []

    def follows(self, name: str, is_counter: Callable[[str], bool]) -> bool:
        """Return whether the tensor is a counter plus 1."""
        terms = self.operands(name, "Add")
        orders = (terms, terms[::-1]) if terms else ()
        return any(is_counter(self.origin(a)) and _is(self.walk.tensors.get(b), 1) for a, b in orders)

    def bounds(self, condition: str, counters: set[str]) -> list[Tensor | None]:
        """Return the numbers of trips after which this condition turns false. None stands for an unknown one."""
        if self.origin(condition, casts=False) == self.inputs[1] or _is(self.walk.tensors.get(condition), 1, "b"):
            return []
        if both := self.operands(condition, "And"):
            return [bound for each in both for bound in self.bounds(each, counters)]
        less = self.operands(condition, "Less")
        return [self.walk.tensors.get(less[1]) if less and self.follows(less[0], counters.__contains__) else None]


def _is(x: Tensor | None, value: int, kind: str = "i") -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind == kind and x.tolist() == value


def _ends_with_the_word(bounds: list[Tensor | None], fixed: int | None) -> bool:
    def is_length(x: Tensor | None) -> bool:
        if isinstance(x, Sizes):
            return (x.one.ravel().tolist(), x.slope.ravel().tolist()) == ([1], [1])
        return fixed is not None and _is(x, fixed)

    others = [x for x in bounds if not is_length(x)]
    return len(others) < len(bounds) and all(isinstance(x, np.ndarray) and (x >= MOST_TOKENS).all() for x in others)


def read_loop(walk: Walk, node: onnx.NodeProto) -> None:
    graph, initial = attributes(node)["body"], node.input[2:]
    trips, condition = [*node.input, "", ""][:2]
    body, results = _Body(walk, graph), [*node.output, *[""] * len(graph.output)]
    if len(body.inputs) != 2 + len(initial):
        raise UnreadableError("has a body whose inputs have defaults")

    # Each carried value counts the trips, collects an item on each, or is a state.
    counters = set() if graph.input[0].type.tensor_type.shape.dim else {body.inputs[0]}
    states, collected = list[int](), dict(zip(results[len(initial) :], body.outputs[1 + len(initial) :], strict=False))
    collected, listed = {result: item for result, item in collected.items() if result}, set[str]()
    for k, (first, before, after) in enumerate(zip(initial, body.inputs[2:], body.outputs[1:], strict=False)):
        x, added = walk.tensors.get(first), body.operands(after, "SequenceInsert")
        if x is not None and _is(x, 0) and at_one(x).itemsize >= 4 and body.follows(after, before.__eq__):
            counters.add(before)
            walk.tensors[results[k]] = _length(at_one(x))
        elif first in walk.lists and not walk.lists[first] and len(added) == 2 and added[0] == before and results[k]:
            collected[results[k]] = added[1]
            listed.add(results[k])
        elif x is None:
            raise UnreadableError("carries a sequence of tensors, or a value that changes from step to step")
        else:
            states.append(k)
    # Without a first condition, runtimes disagree on whether the body's own counts.
    bounds = body.bounds(body.outputs[0], counters) + [walk.tensors.get(trips)] * bool(trips)
    starts = _is(walk.tensors.get(condition), 1, "b") if condition else len(bounds) == bool(trips)
    if not starts or not _ends_with_the_word(bounds, walk.fixed):
        raise UnreadableError("may not make one trip for each position")

    inner, fetched, rest = body.walk, dict[str, Stream](), list[onnx.NodeProto]()
    for each in body.varying:
        source = inner.tensors.get(each.input[0]) if each.op_type == "Gather" else None
        if isinstance(source, Stream) and source.axis != attributes(each).get("axis", 0) % max(source.one.ndim, 1):
            source = None
        source = inner.lists.get(each.input[0]) if each.op_type == "SequenceAt" else source
        if isinstance(source, Stream) and each.domain in STANDARD and body.origin(each.input[1]) in counters:
            fetched[each.output[0]] = source
        else:
            rest.append(each)
    outputs = [*(body.outputs[1 + k] for k in states), *collected.values()]
    step = onnx.GraphProto(name="step", node=nodes_in_order(onnx.GraphProto(node=rest), outputs))
    used = {*outputs, *(name for each in step.node for name in reads(each))}
    if used & (set(body.inputs) - {body.inputs[2 + k] for k in states}):
        raise UnreadableError("uses the number of its trip, other than to fetch that position")
    step.input.extend([*(graph.input[2 + k] for k in states), *(onnx.ValueInfoProto(name=name) for name in fetched)])
    # A Scan's outputs must be distinct, and written by its own nodes.
    fresh = (name for k in range(1 << 30) if (name := f"scan_{k}") not in used and name not in inner.tensors)
    for name in outputs:
        step.node.append(onnx.helper.make_node("Identity", [name], [step.output.add(name=next(fresh)).name]))
    operands = {next(fresh): x for x in [*(walk.tensors[initial[k]] for k in states), *fetched.values()]}
    inner.tensors |= operands
    names = [*(results[k] or next(fresh) for k in states), *collected]
    scan = onnx.helper.make_node("Scan", list(operands), names, body=step, num_scan_inputs=len(fetched))
    scan.attribute.add(name="scan_input_axes", type="INTS", ints=[x.axis for x in fetched.values()])
    walk.loop_states[next(filter(None, results))] = states
    for name, x in zip(names, inner.checked_scan(Kernel(scan, walk.opsets)), strict=True):
        if name in listed and isinstance(x, Stream):
            walk.lists[name] = x
        elif name in results:
            walk.tensors[name] = x
