"""The rules for nodes that compare or add up the entries along a position axis: the ways to write attention."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx

from starfree.verify.checker.errors import require
from starfree.verify.checker.transformers.layout import Flipped, at_end, constant, expanded
from starfree.verify.checker.transformers.sizes import Sizes, dims_of
from starfree.verify.checker.transformers.terms import Selection, Term

# From the highest score of each query to its weights: an operator, what its operands are, and what its result is.
# Each runs along the keys, and a cast is to float32.
STEPS = {
    ("Equal", "scores", "top"): "tied",
    ("Cast", "tied"): "ties",
    ("ReduceSum", "ties"): "total",
    ("Div", "ties", "total"): "shares",
    ("CumSum", "ties"): "running",
    ("Equal", "1", "running"): "at the first",
    ("Equal", "running", "total"): "from the last",
    ("Cast", "at the first"): "first",
    ("Cast", "from the last"): "last",
    ("Mul", "first", "ties"): "leftmost",
    ("Mul", "last", "ties"): "rightmost",
}


class Ties(NamedTuple):
    """A tensor on the way from some scores to their weights. Its `stage` is a result in `STEPS`."""

    stage: str
    scores: Term


def attended(number: int, op: str, given: dict[str, Any], x: Any, *rest: Any) -> list[Any] | None:
    """The results of node `number`, if it is a step of attention."""
    if any(isinstance(each, Ties) for each in (x, *rest)):
        return _tie_step(number, op, given, x, *rest)
    term, flipped = x if isinstance(x, Flipped) else (x, None)
    axis = given.get("axis", 0 if op in ("ArgMax", "Gather", "GatherElements") else -1)
    axis = axis % term.example.ndim if isinstance(term, Term) else 0
    match op, x, *rest:
        case "ArgMax" | "Hardmax" | "TopK" | "Softmax", Term() | Flipped(), *_ if axis in term.axes:
            require(flipped in (None, axis) and given.get("largest", 1) and all(dims_of(k) == [1] for k in rest))
            return _selected(number, op, term, axis, flipped is not None, given)
        case "ReduceMax", Term(axes=(_, key)), *_ if _along(x, given, *rest) == [key]:
            require(given.get("keepdims", 1))
            return [Ties("top", x)]
        case "ReduceMean", Term(axes=(only,), end=None), *_ if _along(x, given, *rest) == [only]:
            even = Selection(number, expanded(constant(np.zeros(1, np.float32)), [None, None]), 1, weights="mean")
            shape = [size for k, size in enumerate(x.example.shape) if k != only or given.get("keepdims", 1)]
            return [at_end(_fetched(x, Term(np.zeros((), np.int64), (), selection=even)), -1, shape)]
        case "Sub", Sizes(slope, offset), Term(kind="mirrored") as index:
            require(slope.size == 1 == slope.item() == -offset.item() and slope.ndim <= index.example.ndim)
            return [replace(index, kind="choice")]
        case "OneHot", Term(kind="choice"), Sizes() as depth, np.ndarray() as values:
            last = x.example.ndim
            require(dims_of(depth) == [None] and values.tolist() == [0, 1] and given.get("axis", -1) in (-1, last))
            return [replace(x, example=x.example[..., None], axes=(*x.axes, last), kind="weights")]
        case "Cast", Term(kind="weights") if given["to"] == onnx.TensorProto.FLOAT:
            return [x]
        case "Identity", Term(kind="weights"):
            return [x]
        case "IsNaN", Term(kind="weights"):
            return [Ties("nan", x)]
        case "Gather", Term(), Term(kind="choice") as index:
            require(x.axes == (axis,) and index.example.shape == (1,))
            return [_fetched(x, index)]
        case "GatherElements", Term(), Term(kind="choice") as index:
            require(x.axes == index.axes == (axis,) and x.example.shape == index.example.shape)
            return [_fetched(x, index)]
        case "MatMul", Term(kind="weights"), Term() as values:
            last = x.example.ndim - 1
            require(x.axes == (last - 1, last) and values.example.shape[:-1] == x.example.shape[:-1])
            require(values.axes == (last - 1,))
            return [_fetched(values, x)]
    return None


def _along(x: Term, given: dict[str, Any], axes: Any = None) -> list[int]:
    """The axes along which a node reduces or sums."""
    require(isinstance(axes, np.ndarray | None))
    return [axis % x.example.ndim for axis in (given.get("axes", ()) if axes is None else axes.ravel().tolist())]


def _tie_step(number: int, op: str, given: dict[str, Any], *args: Any) -> list[Any] | None:
    scores = next(x for x in args if isinstance(x, Ties)).scores
    if op == "Where" and isinstance(args[0], Ties) and args[0].stage == "nan":  # every check excludes NaN
        require(args[2] is scores and isinstance(args[1], np.ndarray) and args[1].size == 1 >= args[1].ndim)
        return [scores]
    if op in ("ReduceSum", "CumSum"):
        require(_along(scores, given, *args[1:]) == [scores.axes[1]] and given.get("keepdims", 1))
        require(not given.get("exclusive") and not given.get("reverse"))
        args = args[:1]
    require(given.get("to", onnx.TensorProto.FLOAT) == onnx.TensorProto.FLOAT)

    def stage(x: Any) -> str:
        if isinstance(x, np.ndarray):
            return "1" if x.tolist() in (1, [1]) else ""
        return x.stage if isinstance(x, Ties) and x.scores is scores else "scores" * (x is scores)

    stages = list(map(stage, args))
    found = STEPS.get((op, *(stages if op == "Div" else sorted(stages))))
    if found in ("shares", "leftmost", "rightmost"):
        return [_weights(Selection(number, scores, 1, found == "rightmost", "ties" if found == "shares" else "one"))]
    return [Ties(found, scores)] if found else None


def _heads(scores: Term) -> Any:
    require(scores.kind == "value" and len(scores.axes) == 2 and scores.example.dtype == np.float32)
    return np.arange(scores.example.size).reshape(scores.example.shape)


def _weights(selection: Selection) -> Term:
    heads, axes = _heads(selection.scores), selection.scores.axes
    require(selection.key == 1 and axes[1] == heads.ndim - 1)
    return Term(heads, axes, kind="weights", selection=selection)


def _selected(number: int, op: str, scores: Term, axis: int, flipped: bool, given: dict[str, Any]) -> list[Any]:
    heads, key = _heads(scores), scores.axes.index(axis)
    selection, query = (
        Selection(number, scores, key, flipped != bool(given.get("select_last_index"))),
        scores.axes[1 - key],
    )
    if op in ("Hardmax", "Softmax"):
        weights = _weights(selection if op == "Hardmax" else selection._replace(weights="softmax"))
        return [Flipped(weights, axis) if flipped else weights]
    if not given.get("keepdims", 1):
        heads, query = heads.squeeze(axis), query - (query > axis)
    index = Term(heads, (query,), kind="mirrored" if flipped else "choice", selection=selection)
    return [None, index] if op == "TopK" else [index]


def _fetched(values: Term, picks: Term) -> Term:
    require(values.kind == "value" and values.end is None and values.example.dtype == np.float32)
    assert picks.selection is not None
    depth, operands = 1 + max(values.depth, picks.selection.scores.depth), [(values, values.axes)]
    heads = np.broadcast_to(picks.example, values.example.shape).ravel()
    found = Term(values.example, values.axes, None, operands, depth=depth, of_word=True)
    return replace(found, selection=picks.selection, heads=heads)
