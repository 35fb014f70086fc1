"""The rule for every node that treats each position, or each pair of positions, alone."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import onnx

from starfree.base.arrays import Array
from starfree.verify.checker.errors import require
from starfree.verify.checker.kernels import APPROXIMATE, ENCLOSURES, MONOTONE, Kernel, attributes_of, moved
from starfree.verify.checker.model import ModelFile
from starfree.verify.checker.transformers.layout import constant
from starfree.verify.checker.transformers.terms import Kind, Term

MOVES = ("Identity", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Split", "Gather", "Concat")
ELEMENTWISE = f"{MONOTONE} {APPROXIMATE} Equal Gelu LeakyRelu HardSigmoid HardSwish Mod".split()
FROM_AXIS = ("LayerNormalization", "RMSNormalization", "Softmax", "LogSoftmax")  # mix no axis before their `axis`
POSITIONWISE = (*MOVES, *ELEMENTWISE, *FROM_AXIS, *ENCLOSURES, "ArgMax")
COMPARISONS: dict[str, Any] = {"Less": np.less, "LessOrEqual": np.less_equal, "Greater": np.greater, "Equal": np.equal}
COMPARISONS |= {"GreaterOrEqual": np.greater_equal}
ONE_PASS = 128  # terms that onnxruntime's matrix product adds in one order, whatever its shape


class Positionwise:
    """`stored` names the tensors that the file holds, as opposed to those that it computes."""

    def __init__(self, model: ModelFile, stored: set[str]) -> None:
        self.model, self.stored = model, stored
        self.tokens = model.ids
        self.lookups: list[Term] = []  # by an index that is computed from positions alone, and may be out of range

    def _kind(self, op: str, given: dict[str, Any], args: list[Any]) -> Kind:
        """The kind of a position-wise node's result, if it can take these operands."""
        kinds = [x.kind for x in args if isinstance(x, Term)]
        if op == "Gather" and isinstance(args[1], Term):  # an embedding, whose index must never be out of range
            if not any(x.of_word for x in args if isinstance(x, Term)):
                require(set(kinds) == {"value"})
                return "value"
            require(isinstance(args[0], np.ndarray) and kinds == ["token"], "its index is computed")
            rows = args[0].shape[given.get("axis", 0)]
            require(0 <= self.tokens.min() <= self.tokens.max() < rows, "a token is out of range")
            return "value"
        several = op in ("Concat", "MatMul", "Gemm", *ELEMENTWISE) and not op.endswith(("Linear", "Clip", "Pow", "Mod"))
        require(several or (len(kinds) == 1 and isinstance(args[0], Term)), "a parameter depends on the word")
        if (op in MOVES and op != "Concat") or (op == "Cast" and given["to"] == onnx.TensorProto.INT64):
            require(kinds[0] != "weights")
            return kinds[0]
        compared = op in COMPARISONS and kinds == ["position"] * 2
        require(compared or set(kinds) <= {"value", "token"}, "it computes with positions")
        return "value"

    def term(self, node: onnx.NodeProto, args: list[Any], output: int = 0) -> Term:
        """The node's result. Running it shows where the position axes go."""
        op, given = node.op_type, attributes_of(node)
        require(op in POSITIONWISE and all(isinstance(x, Term | np.ndarray | None) for x in args), "it is not listed")
        kind, terms = self._kind(op, given, args), [x for x in args if isinstance(x, Term)]
        first, examples = terms[0], [x.example if isinstance(x, Term) else x for x in args]
        kernel = Kernel(node, examples, self.stored, self.model.proto)
        run = partial(kernel, output=output)
        example = run(*examples)
        types = [x.dtype for x in (*examples, example) if x is not None]
        require(all(each.kind in "iub" or each == np.float32 for each in types), "it is not float32")
        require(example.size and all(x.end == first.end for x in terms) and (op != "Div" or example.dtype.kind == "f"))
        require(op != "Mod" or (example.dtype.kind == "i" and (args[1] > 0).all()), "it may divide by zero")
        require(op not in FROM_AXIS or max(first.axes) < given.get("axis", -1) % first.example.ndim)
        require(op != "Split" or given.get("axis", 0) % first.example.ndim not in first.axes)
        require(op != "Concat" or (len(terms) == len(args) and all(x.axes == first.axes for x in terms)))
        require(not op.endswith(("Linear", "Pow")) or args[1].size == 1, "it has a parameter for each channel")

        def place(k: int, axis: int) -> int:
            wide = run(*(x.repeat(2, axis) if j == k or op == "Concat" else x for j, x in enumerate(examples))).shape
            grown = [j for j, size in enumerate(example.shape) if len(wide) == example.ndim and size != wide[j]]
            require(len(grown) == 1 and (example.shape[grown[0]], wide[grown[0]]) == (1, 2))
            return grown[0]

        places = [tuple(place(k, axis) for axis in x.axes) if isinstance(x, Term) else () for k, x in enumerate(args)]
        axes = tuple(sorted({axis for each in places for axis in each}))
        require(len(axes) <= (2 if first.end is None else 1))
        operands = [(x if isinstance(x, Term) else constant(x), at) for x, at in zip(args, places, strict=True)]
        noisy = self._is_noisy(node, examples, example, axes if first.end is None else ())
        compute = partial(moved, run) if op in MOVES else partial(kernel.bounds, noisy)
        selection = None if kind in ("value", "token") else first.selection
        depth, of_word = max(x.depth for x in terms), any(x.of_word for x in terms)
        found = Term(example, axes, compute, operands, op, given, kind, depth, first.end, selection, of_word)
        self.lookups += [found] * (op == "Gather" and isinstance(args[1], Term) and args[1].kind == "value")
        return found

    def _is_noisy(self, node: onnx.NodeProto, args: list[Any], result: Array, axes: tuple[int, ...]) -> bool:
        """Whether onnxruntime may round the node by another routine in a word than among the checker's rows."""
        op, given = node.op_type, attributes_of(node)
        if op in ("MatMul", "Gemm"):
            require(not given.get("transA") and min(args[0].ndim, args[1].ndim) > 1, "it multiplies a vector")
            packed, terms = node.input[1] in self.stored and args[1].ndim == 2, args[0].shape[-1]
            single = any(result.shape[k] == 1 and k not in axes for k in (result.ndim - 2, result.ndim - 1))
            return not packed and terms > 1 and (single or terms > ONE_PASS)
        if op in ("ReduceMean", "ReduceSum"):
            along = args[1].tolist() if args[1:] and args[1] is not None else given.get("axes")
            return along not in ([-1], [args[0].ndim - 1]) or not (args[0].shape[-1] <= 4 or args[0].shape[-1] % 4 == 0)
        return op in ("Sin", "Cos") or (op == "Pow" and result.size == 1)
