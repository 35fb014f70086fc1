"""Read a recurrent graph as one step, which it repeats at every position of every word."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import onnx
from onnx import numpy_helper

from starfree.base.arrays import Array, Ints
from starfree.verify.checker.errors import NoRule, require
from starfree.verify.checker.kernels import Kernel, attributes_of
from starfree.verify.checker.model import ModelFile

Value = TypeVar("Value")  # of a wire
N = "n"  # the number of positions, in a shape or in a constant whose dtype is object
REARRANGING = (
    "Identity",
    "Transpose",
    "Squeeze",
    "Unsqueeze",
    "Reshape",
    "Flatten",
    "Gather",
    "Slice",
    "Concat",
    "Expand",
)
EXACT = (*REARRANGING, "Constant", "ConstantOfShape", "Cast", "Split", "Shape")  # on constants
BY_ENTRY = ("Cast", "Add", "Sub", "Mul", "Equal", "Less", "Not")  # exact on what depends on one token
WHOLE = ("Add", "Sub", "Mul", "Equal", "Where")  # on constants that are not floats


class Varying(NamedTuple):
    """A tensor that depends on the word. Each step computes its slice at that position, flattened, as `wire`.

    If `shape` has no `N`, the tensor is what the last step computes.
    """

    shape: tuple[Any, ...]
    wire: int

    @property
    def one(self) -> tuple[int, ...]:
        return tuple(1 if size == N else size for size in self.shape)


class Wiring(ABC, Generic[Value]):
    """Raises `NoRule` for any node that is not understood, even one that does not reach the output."""

    def __init__(self, model: ModelFile) -> None:
        self.model, graph = model, model.proto.graph
        self.ids = model.ids  # a step takes a place in this list
        self._exact: dict[int, Array] = {}  # the wires that depend on one token alone, with a row for each
        self.tables: dict[int, Array] = {}  # those of them that a step reads
        self.initial: list[Array] = []  # of each vector that is carried from step to step
        self._steps: dict[int, tuple[Callable[..., Value], list[int]]] = {}  # every other wire, from earlier ones
        known: dict[str, Any] = {x.name: numpy_helper.to_array(x) for x in graph.initializer}
        self._known = known  # by name: a `Varying` or a constant
        known[model.input] = self._table(model.feed(self.ids)[model.input], model.axes.index("n"))
        for node in graph.node:
            try:
                require(node.domain in ("", "ai.onnx") and not model.proto.functions)
                results = self._read(node, [known[name] if name else None for name in node.input])
            except (NoRule, AttributeError, LookupError, ValueError, TypeError):
                raise NoRule(f"the small checker has no rule for a {node.op_type} in {model.name}") from None
            known.update(zip(node.output, results, strict=False))
        scores = known.get(model.output)
        if not isinstance(scores, Varying) or scores.wire in self._exact or not self.initial:
            raise NoRule(f"{model.name} is not a recurrent network")
        if model.about.get("position") == "first" or (model.position_axis is None) == (N in scores.shape):
            raise NoRule(f"{model.name} is not read at its last position")
        self._scores, self.classes = scores.wire, math.prod(scores.one)
        self.by_position = N in scores.shape  # then a NaN at any position leaves the word without a label

    def _add(self, compute: Callable[..., Value], *operands: Varying) -> int:
        self.tables |= {x.wire: self._exact[x.wire] for x in operands if x.wire in self._exact}
        self._steps[wire := len(self._steps) + len(self._exact)] = compute, [x.wire for x in operands]
        return wire

    def _table(self, values: Array, axis: int) -> Varying:
        """Add a tensor, given its value on a sequence of all the tokens."""
        wire = len(self._steps) + len(self._exact)
        self._exact[wire] = np.moveaxis(values, axis, 0).reshape(len(self.ids), -1)
        return Varying((*values.shape[:axis], N, *values.shape[axis + 1 :]), wire)

    def _read(self, node: onnx.NodeProto, args: list[Any]) -> list[Any]:
        op, given = node.op_type, attributes_of(node)
        if not (varying := [x for x in args if isinstance(x, Varying)]):
            return self._constant(node, args, given)
        x = varying[0]
        if op == "Shape":
            return [_sizes(x.shape[given.get("start", 0) : given.get("end")])]
        if all(each.wire in self._exact and each.shape == x.shape and N in x.shape for each in varying):
            embeds = op == "Gather" and x is not args[0] and not given.get("axis")
            hot = op == "OneHot" and len(varying) == 1 and x is args[0] and given.get("axis", -1) == -1
            if op in BY_ENTRY or embeds or hot:
                return [self._looked_up(node, args, x)]
        if op == "Identity":
            return [x]
        if op == "Concat" and len(varying) == len(args) and all(N not in each.shape for each in args):
            return [self._moved(node, args, [])]
        if op in REARRANGING and len(varying) == 1 and x is args[0]:
            return [self._along(node, x, args[1:], given) if N in x.shape else self._moved(node, [x], args[1:])]
        return self._compute(node, args, given, varying)

    @abstractmethod
    def _compute(
        self, node: onnx.NodeProto, args: list[Any], given: dict[str, Any], varying: list[Varying]
    ) -> list[Varying]:
        """Read a node that does more than move entries."""

    @abstractmethod
    def _picking(self, source: Ints) -> Callable[..., Value]:
        """A step that takes the entries `source` of its operands, which are laid end to end."""

    def _looked_up(self, node: onnx.NodeProto, args: list[Any], x: Varying) -> Varying:
        """Run a node that treats each position alike and alone on a sequence of all the tokens."""
        axis, rest = x.shape.index(N), [size for size in x.shape if size != N]

        def run(count: int) -> Array:
            rows = [self._exact[y.wire][:count].reshape(count, *rest) if isinstance(y, Varying) else None for y in args]
            return self._run(
                node, [y if z is None else np.moveaxis(z, 0, axis) for y, z in zip(args, rows, strict=True)]
            )[0]

        place = axis + (run(1).ndim - len(x.shape)) * (node.op_type in BY_ENTRY)  # which broadcast from the right
        require(run(1).shape[place] == 1)
        return self._table(run(len(self.ids)), place)

    def _along(self, node: onnx.NodeProto, x: Varying, args: list[Any], given: dict[str, Any]) -> Varying:
        """Read a node that moves the entries of a tensor with positions. It must keep them apart, or take the last."""
        op, axis, rank = node.op_type, x.shape.index(N), len(x.shape)
        if op == "Reshape":
            sizes = [x.shape[k] if size == 0 else size for k, size in enumerate(args[0].tolist())]
            sizes = [N if size == -1 and N not in sizes else size for size in sizes]
            require(sizes.count(N) == 1 and not (given.get("allowzero") and 0 in args[0].tolist()))
            place, args = sizes.index(N), [np.array([1 if size == N else size for size in sizes])]
            one = np.zeros(x.one).reshape(args[0]).shape
            require(math.prod(one[:place]) == math.prod(x.one[:axis]))
        elif op == "Transpose":
            place = given["perm"].index(axis)
        elif op in ("Squeeze", "Unsqueeze"):
            axes = tuple(args[0].tolist() if args else given["axes"])
            require(axes)  # with none, onnxruntime drops every axis of size 1
            marked = np.zeros([2 if size == N else 1 for size in x.shape])
            place = (np.squeeze if op == "Squeeze" else np.expand_dims)(marked, axes).shape.index(2)
        else:
            if op == "Gather":
                require(given.get("axis", 0) % rank == axis and args[0].ravel().tolist() == [-1])
            else:
                starts, ends, (along,), *steps = (each.tolist() for each in args)
                require(op == "Slice" and starts == [-1] and ends[0] >= 2**31 - 1 and along % rank == axis)
                require(steps in ([], [[1]]))
            return self._moved(node, [x], args)
        moved = self._moved(node, [x], args)
        return Varying((*moved.shape[:place], N, *moved.shape[place + 1 :]), moved.wire)

    def _moved(self, node: onnx.NodeProto, data: list[Varying], args: list[Any]) -> Varying:
        """Run a node that only moves entries on their numbers, at one position."""
        starts = np.cumsum([0, *(math.prod(x.one) for x in data)])
        numbers = [np.arange(starts[k], starts[k + 1]).reshape(x.one) for k, x in enumerate(data)]
        (source,) = self._run(node, [*numbers, *args])
        if len(data) == 1 and source.ravel().tolist() == list(range(starts[1])):
            return Varying(source.shape, data[0].wire)
        return Varying(source.shape, self._add(self._picking(source.ravel()), *data))

    def _constant(self, node: onnx.NodeProto, args: list[Any], given: dict[str, Any]) -> list[Array]:
        if node.op_type == "Concat":  # sizes are kept in int64, even after a cast
            args = [x.astype(np.int64) if x.dtype == np.int32 else x for x in args]
        op, sized = node.op_type, [x is not None and x.dtype == object for x in args]
        if not any(sized):
            require(op in EXACT or (op in WHOLE and all(x.dtype.kind != "f" for x in args)))
            found = self._run(node, args)
            require(op not in WHOLE or np.abs(found[0]).max(initial=0) < 2**31)
            return found
        require(
            (op in REARRANGING or (op == "Cast" and given["to"] in (6, 7))) and (op == "Concat" or not any(sized[1:]))
        )
        # The node only moves numbers, so those that differ between two lengths are the length.
        pairs = list(zip(args, sized, strict=True))
        one, two = (self._run(node, [np.where(x == N, n, x).astype(int) if s else x for x, s in pairs]) for n in (1, 2))
        return [_sizes(np.where(one[0] == two[0], one[0].astype(object), N))]

    def _run(self, node: onnx.NodeProto, args: list[Any]) -> list[Array]:
        require(all(x is None or x.dtype.kind in "iufb" for x in args))
        kernel = Kernel(node, args, set(), self.model.proto)
        return [kernel(*args, output=k) for k in range(len(node.output))]


def _sizes(values: Any) -> Array:
    found = np.array(values, object)
    return found if N in found.ravel().tolist() else found.astype(np.int64)
