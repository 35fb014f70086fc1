"""The rules by which each node of a graph is read, in terms of the positions of its operands' entries."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import onnx

from starfree.base.arrays import Array, Ints, numbered
from starfree.extract.attention.entries import (
    Circuit,
    Entries,
    Layout,
    Unreadable,
    by_position,
    check_precision,
    one_position,
    vectors,
)
from starfree.extract.attention.scores import Scores, Weights, attend, pool
from starfree.extract.attention.transformer import Constant, Operand, Step
from starfree.extract.ops.axes import Trace, TracedNode, labels_of, mixed_axes, subscripts
from starfree.extract.ops.table import UNKNOWN, is_causal, is_random
from starfree.extract.run.kernel import Kernel

Tensor = Entries | Scores | Weights


class Walk:
    """One pass over the nodes. `tensors` holds those that depend on the word."""

    def __init__(self, traces: list[Trace], opset: int, circuit: Circuit) -> None:
        self.traces, self.opset, self.circuit = traces, opset, circuit
        self.tensors: dict[str, Tensor] = {}
        self._nan_tests: dict[str, str] = {}  # the weights that each was made from

    def note_local(self, name: str, at: Ints) -> None:
        """Record a tensor whose entries depend only on the tokens at `at`, unless it turns out to depend on none."""
        values = [trace[name] for trace in self.traces]
        if len({value.tobytes() for value in values}) > 1:
            self.tensors[name] = Entries(np.broadcast_to(at, values[0].shape), np.stack(values, -1))

    def visit(self, kernel: Kernel, names: list[str]) -> None:
        if is_random(kernel.node):
            raise Unreadable("is random")
        if not self._nan_tests.keys().isdisjoint(names):  # where the weights count, bounds show that none is NaN
            if kernel.op != "Where" or self._nan_tests.get(names[0]) != names[2]:
                raise Unreadable("reads a test for NaN other than to replace attention weights")
            if self.traces[0][kernel.node.output[0]].shape != self.traces[0][names[2]].shape:
                raise Unreadable("changes the shape of attention weights")
            self.tensors[kernel.node.output[0]] = self.tensors[names[2]]
            return
        if kernel.facts.kind == "shape" or self.tensors.keys().isdisjoint(names):
            return
        if kernel.facts is UNKNOWN or kernel.facts.kind == "recurrent":
            raise Unreadable("has no rule")
        self._check_shapes(kernel)
        view, outputs = TracedNode(kernel.node, self.traces[0], self.opset), list(filter(None, kernel.node.output))
        if not any(view.trace[name].size for name in outputs) or self._moves(kernel, view, outputs):
            return
        args = [self.tensors.get(name) or Entries.constant(view.trace[name]) for name in names]
        if len(outputs) > 1:
            raise Unreadable("has several outputs")
        if (at := self._local(view, args)) is not None:
            self.note_local(outputs[0], at)
        elif view.op == "IsNaN" and isinstance(args[0], Weights):
            self._nan_tests[outputs[0]] = names[0]
        else:
            check_precision(view.result.dtype)
            self.tensors[outputs[0]] = self._computed(kernel, view, args)

    def _check_shapes(self, kernel: Kernel) -> None:
        """Refuse a node whose shape or success the tokens may decide, since the traces show only some words."""
        total = "all" if kernel.op == "Gather" else kernel.facts.total
        parameters = kernel.node.input[total == "first" :] if total != "all" else ()
        if not self.tensors.keys().isdisjoint(parameters):
            raise Unreadable("has an index or a size that depends on the tokens")

    def _moves(self, kernel: Kernel, view: TracedNode, outputs: list[str]) -> bool:
        """Follow a node that only copies entries, by running it on their numbers. Return False for any other."""
        names, op = list(view.node.input), view.op
        copies = op == "Dropout" or (op.startswith("Cast") and view.result.dtype == view.trace[names[0]].dtype)
        gathers = view.facts.kind == "index" and view.facts.rounding == "exact"
        data = {"Concat": range(len(names)), "Where": (1, 2), "Pad": (0, 2)}.get(op, (0,))
        if not (copies or gathers or view.facts.kind in ("reshape", "move") or op in ("Where", "Pad", "Trilu")):
            return False
        if any(name in self.tensors and k not in data for k, name in enumerate(names)):
            return False
        parts, operands, count = list[Tensor](), list[Array](), 1  # number 0 stands for every constant
        for k, name in ((k, name) for k, name in enumerate(names) if name):
            value = view.trace[name]
            if name in self.tensors:
                parts.append(self.tensors[name])
                value, count = numbered(value.shape) + count, count + value.size
            operands.append(np.zeros(value.shape, np.int64) if k in data and name not in self.tensors else value)
        unmoved = copies or view.facts.kind == "reshape"
        sources = [operands[0].reshape(view.result.shape)] if unmoved else kernel(operands)
        entries = [part for part in parts if isinstance(part, Entries)]
        if len(entries) == len(parts) and not any(part.deep for part in entries):
            at = np.concatenate([[0], *(part.at.ravel() for part in entries)])
            for name, source in zip(outputs, sources, strict=False):
                self.note_local(name, at[source])
            return len(outputs) == len(sources)
        if not all(source.all() for source in sources) or len(outputs) != len(sources):
            return False
        if len(parts) > 1:
            if len(entries) < len(parts) or not all(part.deep for part in entries):
                return False
            at, wires = np.concatenate([[part.at.ravel(), part.data.ravel()] for part in entries], 1)
            parts = [Entries(at, wires, deep=True)]
        self.tensors.update({name: parts[0].take(source - 1) for name, source in zip(outputs, sources, strict=True)})
        return True

    def _local(self, view: TracedNode, args: list[Tensor]) -> Ints | None:
        """Return the position of each entry of the result, if each still depends on one token alone."""
        found, shape = [], view.result.shape
        for name, arg, label in zip(filter(None, view.node.input), args, labels_of(view), strict=True):
            if not isinstance(arg, Entries) or arg.deep:
                return None
            if name not in self.tensors:
                continue
            if view.facts.kind in ("reshape", "move"):
                raise Unreadable("joins tensors in a way that has no bounds")
            if (at := one_position(arg.at, tuple(axis for axis, to in enumerate(label) if to is None))) is None:
                return None
            kept = [to for to in label if to is not None]
            at = np.expand_dims(
                at.transpose(np.argsort(kept)), [axis for axis in range(len(shape)) if axis not in kept]
            )
            if any(size not in (1, wanted) for size, wanted in zip(at.shape, shape, strict=True)):
                return None
            found.append(np.broadcast_to(at, shape))
        return one_position(np.stack(found), 0)

    def _computed(self, kernel: Kernel, view: TracedNode, args: list[Tensor]) -> Tensor:
        kind, first, dtype = view.facts.kind, args[0], view.result.dtype
        entries = [arg for arg in args if isinstance(arg, Entries)]
        if kind == "product":
            return self._product(view, args)
        if view.op == "Softmax" and isinstance(first, Scores):
            return Weights.of(first, mixed_axes(view))
        if kind == "elementwise" and any(isinstance(arg, Scores) for arg in args):
            return self._rescored(view, args)
        if len(entries) < len(args):
            raise Unreadable("works on attention scores or weights in a way that has no bounds")
        if view.op == "Attention":
            return self._fused_attention(view, entries)
        if kind == "elementwise":
            return self._elementwise(kernel, view, entries)
        if kind not in ("softmax", "reduction") and not (kind == "norm" and view.facts.mixes == "from axis"):
            raise Unreadable("mixes positions, or follows attention and has no bounds")
        if not self.tensors.keys().isdisjoint(view.node.input[1:]):
            raise Unreadable("has a parameter that depends on the tokens")
        rows = vectors(view.shapes[0], axes := mixed_axes(view))
        along = entries[0].take(rows)
        if (along.at != along.at[:, :1]).any() and view.op == "Softmax":
            return Weights.of(Scores.of_keys(entries[0], dtype), axes)
        if (along.at != along.at[:, :1]).any() and view.op in ("ReduceMean", "ReduceSum"):
            wires = pool(self.circuit, view.name, along, view.op == "ReduceSum", dtype).reshape(view.result.shape)
            return Entries(0 * wires, wires, deep=True)
        return self._along_last_axis(view, along, rows, axes)

    def _elementwise(self, kernel: Kernel, view: TracedNode, args: list[Entries]) -> Entries:
        shape = view.result.shape
        spread = [np.broadcast_to(numbered(arg.at.shape), shape) for arg in args]
        at = reduce(np.maximum, (arg.at.ravel()[source] for arg, source in zip(args, spread, strict=True)))
        positions, index = by_position(at)
        operands = [
            self.circuit.operand(arg.take(source.ravel()[index]), positions)
            if name in self.tensors or arg.at.size > 1
            else Constant(arg.data.reshape(()))
            for name, arg, source in zip(filter(None, view.node.input), args, spread, strict=True)
        ]
        wires = np.empty(at.size, np.int64)
        wires[index] = self.circuit.add(Step(kernel, tuple(operands)), index.shape[1])
        return Entries(at, wires.reshape(shape), deep=True)

    def _by_rows(self, kernel: Kernel, rows: Entries, others: Sequence[Array], width: int) -> Entries:
        """Apply to each row of a matrix a kernel that gives `width` entries."""
        positions, index = by_position(rows.at[:, 0])
        cell = index if index.shape[1] > 1 or kernel.op == "Gemm" else index[:, 0]
        operand: Operand = self.circuit.operand(rows.take(numbered(rows.at.shape)[cell]), positions)
        wires = np.empty((len(rows.at), width), np.int64)
        step = Step(kernel, (operand, *map(Constant, others)))
        wires[index] = self.circuit.add(step, index.shape[1] * width).reshape(-1, width)
        return Entries(np.broadcast_to(rows.at[:, :1], wires.shape), wires, deep=True)

    def _along_last_axis(self, view: TracedNode, along: Entries, rows: Ints, axes: list[int]) -> Entries:
        """Read a reduction, a norm or a softmax of features, whose vectors are the rows of `along`."""
        if view.facts.kind == "reduction":
            if not axes:
                raise Unreadable("reduces no axis")
            kernel = _kernel(view.op, 11, 1, axes=(-1,))
            return self._by_rows(kernel, along, [], 1).take(numbered(view.result.shape))
        sizes = [view.shapes[0][axis] for axis in axes]
        weights = [view.trace[name] for name in view.node.input[1:] if name]
        if any(math.prod(each.shape[: -len(sizes)]) > 1 for each in weights):
            raise Unreadable("has a gain or a bias that differs between vectors")
        weights = [np.broadcast_to(each.reshape(each.shape[-len(sizes) :]), sizes).ravel() for each in weights]
        if view.attributes.get("stash_type", 1) not in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE):
            raise Unreadable("normalises in less than float32")
        kernel = _kernel(view.op, max(self.opset, 13), 1 + len(weights), **view.attributes | {"axis": -1})
        found = self._by_rows(kernel, along, weights, rows.shape[1])
        return found.take(np.argsort(rows, None).reshape(view.result.shape))

    def _product(self, view: TracedNode, args: list[Tensor]) -> Tensor:
        given, names, letters = view.attributes, view.node.input, subscripts(view)
        plain = given.get("alpha", 1) == 1 == given.get("beta", 1) and "activation" not in given
        if not (letters and plain) or len(args) not in (2, 2 + (view.op == "Gemm")):
            raise Unreadable("is not a plain product of two tensors")
        layout, (left, right) = Layout.of(*letters, view.shapes), args[:2]
        if swaps := isinstance(right, Weights) or names[0] not in self.tensors:
            layout, left, right = layout.swapped(), right, left
        if not isinstance(right, Entries) or isinstance(left, Scores):
            raise Unreadable("multiplies attention scores or weights in a way that has no bounds")
        if isinstance(left, Entries) and left.deep and names[not swaps] not in self.tensors:
            return self._linear(view, left, right, layout)
        if len(args) > 2:
            raise Unreadable("adds a bias to a product of two tensors that both depend on the tokens")
        if isinstance(left, Weights):
            return attend(self.circuit, view.name, left, right, layout, view.result.dtype)
        return Scores.of_product(left, right, layout)

    def _linear(self, view: TracedNode, data: Entries, weights: Entries, layout: Layout) -> Entries:
        others = [np.ascontiguousarray(weights.take(layout.right).data[..., 0].T)]
        for name in filter(None, view.node.input[2:]):
            given, bias = np.broadcast_to(view.trace[name], layout.right_of.shape), np.zeros_like(others[0][0])
            bias[layout.right_of] = given
            if name in self.tensors or (bias[layout.right_of] != given).any():
                raise Unreadable("has a bias that differs between positions")
            others.append(bias)
        kernel = _kernel("Gemm" if len(others) > 1 else "MatMul", 13, 1 + len(others))
        found = self._by_rows(kernel, data.take(layout.left), others, len(layout.right))
        return found.take(layout.left_of * len(layout.right) + layout.right_of)

    def _rescored(self, view: TracedNode, args: list[Tensor]) -> Scores:
        """Read a step that scales scores, adds a bias or masks them."""
        names = list(view.node.input)
        (k, scores), *_ = ((k, arg) for k, arg in enumerate(args) if isinstance(arg, Scores))
        if any(name in self.tensors for name in names[:k] + names[k + 1 :]):
            raise Unreadable("combines attention scores with something else that depends on the tokens")
        if scores.bias.shape != view.result.shape:
            scores = scores.take(np.broadcast_to(numbered(scores.bias.shape), view.result.shape))
        other = view.trace[names[3 - k if view.op == "Where" else k - 1]].astype(np.float64)
        with np.errstate(all="ignore"):
            if view.op == "Where":
                return scores.filled(view.trace[names[0]] == (k == 2), other)
            if view.op == "Add" or (view.op, k) == ("Sub", 0):
                return scores.plus(other if view.op == "Add" else -other)
            if view.op == "Mul" or (view.op, k) == ("Div", 0):
                return scores.times(other if view.op == "Mul" else 1 / other)
        raise Unreadable("changes attention scores other than by a factor, a bias or a mask")

    def _fused_attention(self, view: TracedNode, args: list[Entries]) -> Entries:
        """Read the Attention operator as the steps that define it."""
        given, names = view.attributes, list(view.node.input)
        if any(names[4:]) or given.get("softcap") or "softmax_precision" in given or self.tensors.keys() & names[3:]:
            raise Unreadable("has a cache, a cap, its own precision, or a mask that depends on the tokens")
        q, k, v = (numbered(shape) for shape in view.shapes[:3])
        if flat := q.ndim == 3:
            heads = given["q_num_heads"], given["kv_num_heads"], given["kv_num_heads"]
            q, k, v = (x.reshape(*x.shape[:2], h, -1).swapaxes(1, 2) for x, h in zip((q, k, v), heads, strict=True))
        k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
        layout = Layout.of(["bhid", "bhjd"], "bhij", [q.shape, k.shape])
        scores = Scores.of_product(args[0].take(q), args[1].take(k), layout)
        scores = scores.times(np.array(given.get("scale") or q.shape[-1] ** -0.5))
        scores = replace(scores, roundings=scores.roundings + 6)  # it may scale both factors by the square root
        masks = [view.trace[name] for name in names[3:] if name]
        masks += [np.tri(q.shape[2], k.shape[2], dtype=bool)] * is_causal(given)
        if any(mask.shape[-1] != k.shape[2] for mask in masks) or (is_causal(given) and q.shape[2] != k.shape[2]):
            raise Unreadable("has a mask that does not fit its queries and keys")
        for mask in masks:  # the kernel may hide a key by adding the least float
            scores = scores.plus(np.where(mask, 0, float(np.finfo(np.float32).min)) if mask.dtype == bool else mask)
        layout = Layout.of(["bhij", "bhjd"], "bhid", [scores.bias.shape, v.shape])
        found = attend(self.circuit, view.name, Weights.of(scores, [3]), args[2].take(v), layout, view.result.dtype)
        return found.take(numbered(found.at.shape).swapaxes(1, 2).reshape(view.result.shape)) if flat else found


@lru_cache(maxsize=256)
def _kernel(op: str, opset: int, operands: int, **attributes: Any) -> Kernel:
    """Return one kernel for equal arguments, so that steps of different lengths can be compared."""
    node = onnx.helper.make_node(op, [f"x{k}" for k in range(operands)], ["y"], **attributes)
    return Kernel(node, (("", opset),))
