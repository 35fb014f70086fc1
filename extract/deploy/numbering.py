"""Value numbering: run a graph on unknown tokens, and give each entry a number that stands for its expression.

Two entries with the same number are the same function of the unknowns in exact arithmetic, even if they come from runs
on inputs of different shapes. Numbers are 64-bit hashes, so that holds unless two of them collide.

Most nodes are uninterpreted: an entry's number is a hash of the node and of the entries that it may read. Nodes that
only move entries move their numbers. With `masking`, these laws apply too, which is how padding drops out:

1. Zero times or over anything is zero, and a sum leaves out its zeros and ignores the order of its terms.
2. `Where` with a known condition gives the entry that it picks.
3. A score is *masked* once a constant of -10,000 or less has been added to it or put in its place. A softmax gives it
   the weight zero, and a maximum passes over it.
"""

from __future__ import annotations

import string
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx

from starfree.base.arrays import Array
from starfree.extract.ops.axes import Trace, TracedNode, labels_of, mixed_axes, parallel_axes, subscripts
from starfree.extract.ops.table import STANDARD, UNKNOWN, is_random
from starfree.extract.run.kernel import Kernel, Opsets

FLOOR = -1e4
CEILING = 100.0  # a larger constant that is added to a masked score may unmask it
ZERO, MASKED = np.uint64(0), np.uint64(0x6A09E667F3BCC909)
_ODD, _OTHER_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)


class NoRule(Exception):
    """No rule says which entries a node reads."""

    def __init__(self, node: onnx.NodeProto) -> None:
        self.node = node


def _mix(x: Array) -> Array:
    """Scramble numbers, one to one. Zero stays zero."""
    x = x * _ODD
    x ^= x >> np.uint64(32)
    x *= _OTHER_ODD
    return np.asarray(x ^ (x >> np.uint64(29)))


def _hash(salt: int, parts: Iterable[Array]) -> Array:
    """Combine broadcastable numbers, in order."""
    found = _mix(np.array(salt + 1, np.uint64))
    for part in parts:
        found = _mix(found * _OTHER_ODD + part)
    return found


def _places(shape: Sequence[int], axes: Iterable[int]) -> Array:
    """Number the places along some axes. The first has number zero, so an axis of size one makes no difference."""
    found = np.zeros([1] * len(shape), np.uint64)
    for axis in axes:
        along = np.arange(shape[axis], dtype=np.uint64).reshape([-1] + [1] * (len(shape) - axis - 1))
        found = found + _mix(_mix(along) * np.uint64(2 * axis + 1))
    return found


def known(values: Array) -> Array:
    """Return the numbers of constants. Zero and False have the number zero."""
    with np.errstate(all="ignore"):
        wide = values.astype(np.int64) if values.dtype.kind in "iub" else values.astype(np.float64) + 0.0
        return _mix(np.asarray(wide).view(np.uint64))


def unknown(shape: Sequence[int], random: np.random.Generator) -> Array:
    """Return the numbers of new unknowns."""
    return random.integers(1, 1 << 64, shape, np.uint64)


class Numbering:
    """One run of `nodes` on unknowns.

    `trace` comes from a real run on inputs of the same shapes. It has the shape of each tensor, and the value of each
    that does not depend on the unknowns, except for `weights`: those are the same in every run, and known by place.
    """

    def __init__(
        self, nodes: Sequence[onnx.NodeProto], opsets: Opsets, trace: Trace, weights: set[str], masking: bool
    ) -> None:
        self._nodes, self._opsets, self._trace, self._weights, self._masking = nodes, opsets, trace, weights, masking
        self._opset = max(version for domain, version in opsets if domain in STANDARD)
        self._numbers: dict[str, Array] = {}
        self._masks: set[str] = set()  # the tensors that hold masked scores

    def run(self, inputs: Mapping[str, Array], random: np.random.Generator) -> Iterator[list[Array]]:
        """Yield the numbers of each node's results. Raises `NoRule`."""
        self._numbers, self._masks, self._random = dict(inputs), set(), random
        last = {name: k for k, node in enumerate(self._nodes) for name in node.input}
        for k, node in enumerate(self._nodes):
            names = [name for name in node.output if name]
            with np.errstate(over="ignore"):
                results = self._apply(TracedNode(node, self._trace, self._opset), k)
            results = [np.broadcast_to(x, self._trace[name].shape) for name, x in zip(names, results, strict=True)]
            self._numbers.update(zip(names, results, strict=True))
            self._masks.update(name for name in names if self._masking and (self._numbers[name] == MASKED).any())
            yield results
            for name in node.input:
                if last[name] == k:
                    self._numbers.pop(name, None)

    def _raw(self, name: str) -> Array:
        return self._numbers[name] if name in self._numbers else known(self._trace[name])

    def _of(self, name: str) -> Array:
        """Return a tensor's numbers, for a rule that takes no masked scores: each becomes a new unknown."""
        x = self._raw(name)
        return np.where(x == MASKED, unknown(x.shape, self._random), x) if name in self._masks else x

    def _sunk(self, name: str, sign: int = 1) -> Array:
        """Return where a tensor is a masked score, or a constant that masks one."""
        if name in self._numbers:
            return np.asarray((self._numbers[name] == MASKED) & (sign > 0))
        values = self._trace[name]
        return np.asarray(sign * values <= FLOOR if values.dtype.kind == "f" else False)

    def _lifts(self, name: str, sign: int) -> Array:
        """Return where adding a tensor, with this sign, could undo a mask."""
        if name in self._numbers:
            return np.asarray((self._numbers[name] == MASKED) & (sign < 0))
        return np.asarray(sign * self._trace[name].astype(np.float64) > CEILING)

    def _apply(self, view: TracedNode, salt: int) -> list[Array]:
        node, facts = view.node, view.facts
        operands = [name for name in node.input if name]
        if facts is UNKNOWN or is_random(node) or "Sequence" in view.op:
            raise NoRule(node)
        parameters_known = self._numbers.keys().isdisjoint(operands[1:])
        if not (parameters_known or facts.total == "all" or facts.kind in ("index", "quantiser", "recurrent")):
            raise NoRule(node)  # a shape may depend on the unknowns
        if view.op in ("Range", "ConstantOfShape"):
            raise NoRule(node)
        if facts.kind == "reshape" or (view.op == "Dropout" and not any(node.output[1:])):
            return [self._raw(operands[0]).reshape(view.result.shape)]
        if facts.kind == "move" or (view.op.startswith("Gather") and parameters_known):
            data = len(operands) if view.op == "Concat" else 1
            given = [*(self._raw(x).view(np.int64) for x in operands[:data]), *map(self._trace.get, operands[data:])]
            return [x.view(np.uint64) for x in Kernel(node, self._opsets)(given)]  # type: ignore[arg-type]
        if self._masking and (found := self._by_law(view, salt, operands)) is not None:
            return [found]
        if facts.kind == "elementwise":
            return [_hash(salt, map(self._of, operands))]
        return self._uninterpreted(view, salt)

    def _by_law(self, view: TracedNode, salt: int, operands: list[str]) -> Array | None:
        op, first = view.op, operands[0]
        if op in ("Mul", "Div", "Cast", "IsNaN"):
            parts = [self._of(name) for name in operands]
            found = np.where((parts[0] == ZERO) | (parts[-(op == "Mul")] == ZERO), ZERO, _hash(salt, parts))
            stays_float = op == "Cast" and view.attributes["to"] in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
            return np.where(self._sunk(first) & stays_float, MASKED, found)
        if op in ("Add", "Sub"):
            terms = list(zip(operands, (1, 1 if op == "Add" else -1), strict=True))
            sunk = (self._sunk(*terms[0]) | self._sunk(*terms[1])) & ~self._lifts(*terms[0]) & ~self._lifts(*terms[1])
            return np.where(sunk, MASKED, _hash(salt, map(self._of, operands)))
        if op == "Where":
            condition, (yes, no) = (
                self._of(first),
                (np.where(self._sunk(x), MASKED, self._raw(x)) for x in operands[1:]),
            )
            either = _hash(salt, map(self._of, operands))
            return np.where(condition == ZERO, no, np.where(condition == known(np.array(True)), yes, either))
        if op in ("Softmax", "ReduceMax", "ReduceSum"):
            axes, x = tuple(mixed_axes(view)), self._of(first)
            absent = x == ZERO if op == "ReduceSum" else self._sunk(first)
            absent = absent & (op == "ReduceSum" or ~absent.all(axes, keepdims=True))
            counted = _mix(x + np.uint64(op != "ReduceSum"))  # elsewhere a zero counts as any other entry does
            row = np.where(absent, ZERO, counted).sum(axes, keepdims=True)
            if op == "Softmax":
                return np.where(absent, ZERO, _hash(salt, [x, row]))
            return _hash(salt, [row]).reshape(view.result.shape)
        if op in ("MatMul", "Einsum") and len(operands) == 2 and self._weights.isdisjoint(operands):
            if not (product := subscripts(view)):
                return None
            a, b = _mix(self._of(first)), _mix(_mix(self._of(operands[1])))
            if op == "MatMul":
                return _hash(salt, [a @ b])
            letters = str.maketrans(dict(zip(sorted({*"".join(product[0])}), string.ascii_letters, strict=False)))
            return _hash(salt, [np.einsum(f"{','.join(product[0])}->{product[1]}".translate(letters), a, b)])
        return None

    def _uninterpreted(self, view: TracedNode, salt: int) -> list[Array]:
        """Let each entry read all the entries of each operand that share its place along the parallel axes."""
        found, node = [], view.node
        for number, name in ((k, name) for k, name in enumerate(node.output) if name):
            shape, parts, passed = self._trace[name].shape, [], set[int]()
            for operand, axes in zip(node.input, _parallel(view, number), strict=True):
                if operand in self._weights or not operand:
                    continue
                x = self._of(operand)
                axes = {own: to for own, to in axes.items() if x.shape[own] == shape[to]}
                mixed = tuple(axis for axis in range(x.ndim) if axis not in axes)
                digest = _mix(x + _places(x.shape, mixed) + np.uint64(1)).sum(mixed)
                digest = np.asarray(digest).transpose(np.argsort([axes[own] for own in sorted(axes)]))
                parts.append(digest.reshape([size if k in axes.values() else 1 for k, size in enumerate(shape)]))
                passed.update(axes.values())
            for operand, axes in zip(node.input, _parallel(view, number), strict=True):
                if operand in self._weights:  # whose entries differ along their own axes
                    passed -= set(axes.values())
            parts.append(_places(shape, set(range(len(shape))) - passed) + np.uint64(number))
            found.append(_hash(salt, parts))
        return found


def _parallel(view: TracedNode, result: int) -> list[dict[int, int]]:
    """For each input, map the axes along which the node treats every place alike and apart, to those of a result."""
    node, trace = view.node, view.trace
    if view.facts.kind == "recurrent":  # the words lie along the last axis but one, or the only axis of the lengths
        words = trace[node.output[result]].ndim - 2
        return [{1: words} if k in (0, 5, 6) else {0: words} if k == 4 else {} for k in range(len(node.input))]
    if trace[node.output[result]].shape != view.result.shape:
        return [{} for _ in node.input]
    if view.op == "Attention":
        return [{0: 0} if name and (k != 3 or trace[name].ndim == 4) else {} for k, name in enumerate(node.input)]
    if view.facts.kind == "convolution" or view.op == "Pad":
        return [{k: to for k, to in enumerate(labels_of(view)[0]) if to is not None}, *({} for _ in node.input[1:])]
    return parallel_axes(view)
