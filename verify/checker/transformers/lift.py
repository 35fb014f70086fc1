"""Read a graph as terms. A node for which no rule is written here raises `NoRule`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from starfree.base.arrays import Array
from starfree.base.budget import Budget
from starfree.verify.checker.errors import NoRule, require
from starfree.verify.checker.kernels import Kernel, attributes_of
from starfree.verify.checker.model import ModelFile
from starfree.verify.checker.statement import Operand
from starfree.verify.checker.transformers import sizes
from starfree.verify.checker.transformers.layout import (
    Flipped,
    at_end,
    constant,
    copied,
    dims,
    expanded,
    reshaped,
    resolved,
    sliced,
)
from starfree.verify.checker.transformers.positions import Positions
from starfree.verify.checker.transformers.positionwise import POSITIONWISE, Positionwise
from starfree.verify.checker.transformers.selections import Ties, attended
from starfree.verify.checker.transformers.sizes import Sizes, dims_of, sizes_of
from starfree.verify.checker.transformers.terms import POSITION, TOKEN, Term, below

ON_CONSTANTS = (*POSITIONWISE, "Constant", "ConstantOfShape", "Reshape", "Expand", "Range", "Trilu")


class Network(NamedTuple):
    model: ModelFile
    output: Term
    period: int  # see `Positions.period`

    @property
    def end(self) -> int:
        """The position whose scores give the label: 0 or -1."""
        stated = 0 if self.model.about.get("position") == "first" else -1
        return stated if self.output.end is None else self.output.end


def lift(model: Operand, longest: float, budget: Budget) -> Network:
    """What the model computes on words of up to `longest` letters."""
    if not isinstance(model, ModelFile):
        raise NoRule(f"the small checker does not read the description or the inputs of {model.name}")
    proto, graph = model.proto, model.proto.graph
    versions = [each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")]
    require(min(versions, default=0) >= 13 and len(model.inputs) == len(graph.input), "its ONNX is of an old kind")
    axis = model.position_axis  # which shows that onnxruntime loads the file
    lifter = _Lifter(model)
    for lifter.number, node in enumerate(graph.node):
        budget.check()
        try:
            results = lifter.results(node, [lifter.values.get(name) for name in node.input])
        except NoRule as obstacle:
            where = f"node {lifter.number} ({node.op_type}) of {model.name}"
            raise NoRule(f"the small checker has no rule for {where}: {obstacle.cause}") from None
        lifter.values |= {name: value for name, value in zip(node.output, results, strict=False) if name}
        lifter.positionwise.stored |= set(node.output if node.op_type == "Constant" else ())
    output = lifter.values.get(model.output)
    if not isinstance(output, Term) or output.kind != "value" or len(output.axes) != 1:
        raise NoRule(f"the output of {model.name} is not read at a position")
    require(axis == (output.axes[0] if output.end is None else None), "the axes of a model's output are unclear")
    lifter.positions.require_tables(lifter.positionwise.lookups, longest + model.frame)
    return Network(model, output, lifter.positions.period(below([output])))


class _Lifter:
    """Gives each tensor a meaning: an array if it is constant, `Sizes`, a `Term`, `Flipped` or `Ties`."""

    def __init__(self, model: ModelFile) -> None:
        self.model, self.number = model, 0
        self.values: dict[str, Any] = {x.name: numpy_helper.to_array(x) for x in model.proto.graph.initializer}
        self.positionwise = Positionwise(model, set(self.values))
        self.positions = Positions(self.positionwise)
        for name in model.inputs:
            fed = copied(TOKEN, partial(self._fed, name), (model.axes.index("n"),))
            whole = fed.example.dtype.kind == "i" and "v" not in model.axes and name == model.input
            example = self._fed(name, np.array(model.tokens[:1]))
            self.values[name] = replace(fed, kind="token" if whole else "value", example=example)

    def _fed(self, name: str, ids: Array) -> Array:
        return self.model.feed(ids)[name]

    def results(self, node: onnx.NodeProto, args: list[Any]) -> list[Any]:
        """The meanings of a node's outputs. One that is left out has none, and no later node can use it."""
        op, given = node.op_type, attributes_of(node)
        require(node.domain in ("", "ai.onnx"), "it is not a standard operator")
        require(all(x is not None for x, name in zip(args, node.input, strict=True) if name), "an input has no rule")
        if op == "Shape":
            x = args[0].term if isinstance(args[0], Flipped) else args[0]
            shape = dims(x) if isinstance(x, Term) else list(sizes_of(x).offset.shape)
            return [sizes.shape_of(shape[given.get("start", 0) : given.get("end")])]
        if all(isinstance(x, np.ndarray | None) for x in args):
            require(op in ON_CONSTANTS, "it is not listed")
            if op == "Constant" and "value" in given:
                return [numpy_helper.to_array(given["value"])]
            run = Kernel(node, args, set(), self.model.proto)
            return [run(*args, output=k) for k in range(len(node.output))]
        if found := attended(self.number, op, given, *args) or self._special(op, given, *args):
            return found
        require(not any(isinstance(x, Ties) for x in args), "it is no step of a known way to weigh keys")
        if not any(isinstance(x, Term | Flipped) for x in args):
            plain = [x.offset if isinstance(x, Sizes) else x for x in args]
            return [sizes.computed(op, args, Kernel(node, plain, set(), self.model.proto))]
        args = self.positions.operands(op, given, args)
        return [self.positionwise.term(node, args, k) for k in range(len(node.output) if op == "Split" else 1)]

    def _special(self, op: str, given: dict[str, Any], x: Any, *rest: Any) -> list[Any] | None:
        """The rules for nodes that make a position axis, move one, or read one at an end."""
        match op, x, *rest:
            case "Range", np.ndarray(), Sizes() as stop, np.ndarray() as step:
                require(dims_of(stop) == [None] and x == 0 and step == 1)
                return [POSITION]
            case "ConstantOfShape", Sizes():
                fill = numpy_helper.to_array(given["value"]) if "value" in given else np.zeros(1, np.float32)
                return [expanded(constant(fill), dims_of(x))]
            case "Expand", Term() | np.ndarray(), shape:
                return [expanded(x if isinstance(x, Term) else constant(x), dims_of(shape))]
            case "Reshape", Term(), shape:
                return [reshaped(x, resolved(x, dims_of(shape), given.get("allowzero", 0)))]
            case "Trilu", Term(), *_:
                diagonal = rest[0] if rest and rest[0] is not None else np.zeros(1, np.int64)
                return [self.positions.triangle(x, given.get("upper", 1), dims_of(diagonal))]
            case "Slice", Term() | Flipped() | np.ndarray(), *_:
                term = x.term if isinstance(x, Flipped) else x
                return (isinstance(term, Term) and sliced(x, term, *rest)) or self.positions.cropped(x, *rest)
            case "Gather", Term(), index if (axis := given.get("axis", 0) % x.example.ndim) in x.axes:
                slope, offset = sizes_of(index)
                require(slope.size == 1 and (slope.item(), offset.item()) in ((0, 0), (0, -1), (1, -1)))
                shape = list(x.example.shape)
                return [at_end(x, offset.item(), shape[:axis] + list(slope.shape) + shape[axis + 1 :])]
        return None
