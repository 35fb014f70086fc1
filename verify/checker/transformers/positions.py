"""The rules for masks and position encodings. Positions stay abstract where a graph only compares them."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from starfree.base import limits
from starfree.base.arrays import Array
from starfree.verify.checker.errors import require
from starfree.verify.checker.transformers.layout import dims, reshaped
from starfree.verify.checker.transformers.positionwise import COMPARISONS, MOVES, Positionwise
from starfree.verify.checker.transformers.sizes import Dims, Sizes, dims_of, sizes_of
from starfree.verify.checker.transformers.terms import (
    AFTER_FIRST,
    BEFORE_LAST,
    INDEX,
    POSITION,
    Rows,
    Term,
    below,
    evaluate,
    placed,
)

TRIANGLES = {(1, 0): "LessOrEqual", (1, 1): "Less", (0, 0): "GreaterOrEqual", (0, -1): "Greater"}  # of Trilu


class Positions:
    """Its terms are right on up to `most` positions."""

    def __init__(self, positionwise: Positionwise) -> None:
        self.rules, self.most = Positionwise(positionwise.model, set()), math.inf
        self._moduli: dict[Term, int] = {}  # of each term that reads INDEX, or 0 if it takes no remainder
        self._crops: dict[Term, tuple[Array, int]] = {}  # constants that are cut to the length along one axis

    def period(self, terms: list[Term]) -> int:
        """With which all that these terms compute from `INDEX` repeats, or 0 if it need not."""
        return math.lcm(*(self._moduli.get(term, 1) for term in terms))

    def require_tables(self, lookups: list[Term], positions: float) -> None:
        """Show that no table is too short for so many positions, even one that does not reach the output."""
        require(positions <= self.most, "a table is too short for the claim")
        for term in lookups:
            size = min(positions, 2 * period + 1 if (period := self.period(below([term]))) else math.inf)
            require(size ** len(term.axes) <= limits.TABLE_ROWS, "it looks up too many positions")
            evaluate(term, (Rows(placed(np.arange(int(size))), int(size)),) * len(term.axes), {})

    def _apply(self, op: str, *args: Any, **given: Any) -> Term:
        return self.rules.term(helper.make_node(op, ["x"] * len(args), ["y"], **given), list(args))

    def _ordered(self, test: str, rank: int, axes: tuple[int, ...]) -> Term:
        """A comparison of the positions along two axes."""
        return self._apply(test, *(reshaped(POSITION, [None if k == at else 1 for k in range(rank)]) for at in axes))

    def _counted(self, position: Term, modulus: int = 0) -> Term:
        """The same tensor as numbers."""
        if position is POSITION:
            found = reshaped(INDEX, [None])
            self._moduli[found] = modulus
            return found
        operands = [(self._counted(x, modulus) if x.kind == "position" else x, at) for x, at in position.operands]
        return replace(position, kind="value", operands=operands)

    def operands(self, op: str, given: dict[str, Any], args: list[Any]) -> list[Any]:
        """The operands of a position-wise node, with each position in the form in which the node can take it."""
        placed = [isinstance(x, Term) and x.kind == "position" for x in args]
        moves = (op in MOVES and op != "Concat") or (op == "Cast" and given["to"] == onnx.TensorProto.INT64)
        if (moves and not any(placed[1:])) or (op in COMPARISONS and all(placed)):
            return args
        if op in COMPARISONS and any(placed) and (flagged := _flagged(op, args, placed.index(True))):
            return flagged
        periodic = op == "Mod" and isinstance(args[1], np.ndarray) and args[1].size == 1
        modulus = int(args[1].item()) if periodic else 0
        return [self._counted(x, modulus) if counts else x for x, counts in zip(args, placed, strict=True)]

    def triangle(self, x: Term, upper: int, diagonal: Dims) -> Term:
        rank, test = x.example.ndim, TRIANGLES.get((upper, 2 if diagonal[0] is None else diagonal[0]))
        require(test and x.axes == (rank - 2, rank - 1), "a mask is neither causal nor its mirror image")
        kept, zero = self._ordered(str(test), 2, (0, 1)), np.zeros((), x.example.dtype)
        return self._apply("And", kept, x) if zero.dtype == bool else self._apply("Where", kept, x, zero)

    def cropped(self, x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> list[Any] | None:
        """A Slice that cuts a table to the length of the input."""
        if not isinstance(ends, Sizes):
            return None
        require(isinstance(axes, np.ndarray | None))
        require(
            {*dims_of(starts)} == {0} and {*dims_of(ends)} == {None} and (steps is None or {*dims_of(steps)} == {1})
        )
        for axis in range(ends.slope.size) if axes is None else axes.tolist():
            require(isinstance(x, np.ndarray) or x in self._crops, "it cuts something other than a table")
            table, other = self._crops[x] if isinstance(x, Term) else (x, None)
            axis %= table.ndim
            self.most = min(self.most, table.shape[axis])
            if other is not None and (mask := self._mask(table, (other, axis))):
                x = mask
                continue
            x = self._apply("Gather", x, self._counted(POSITION), axis=axis)
            self._crops |= {x: (table, axis)} if other is None else {}
        return [x]

    def _mask(self, table: Array, axes: tuple[int, int]) -> Term | None:
        """A table of pairs as a comparison, if it has one value above its diagonal, one on it and one below."""
        pairs = np.moveaxis(table, axes, (0, 1))
        if min(pairs.shape[:2]) < 2:
            return None
        cells = np.stack([pairs[0, 0], pairs[1, 0], pairs[0, 1]])
        if cells[np.sign(np.subtract(*np.indices(pairs.shape[:2])))].tobytes() != pairs.tobytes():
            return None
        on, under, over = (np.expand_dims(cell, axes) for cell in cells)
        if table.dtype == bool:  # onnxruntime has no Where for truth values
            return self._apply("Cast", self._mask(table.astype(np.int64), axes), to=onnx.TensorProto.BOOL)
        lower = self._apply("Where", self._ordered("Equal", table.ndim, axes), on, under)
        return self._apply("Where", self._ordered("Less", table.ndim, axes), over, lower)


def _flagged(op: str, args: list[Any], k: int) -> list[Any] | None:
    """Rewrite a comparison of position `k` with a bound, if it only tells the first or the last one from the rest."""
    if isinstance(args[1 - k], Term):
        return None
    position, (slope, offset), order = args[k], sizes_of(args[1 - k]), 1 - 2 * k
    if not (slope.size == 1 == position.example.size == len(position.axes) and slope.item() in (0, 1)):
        return None
    leaf, way, bound = (BEFORE_LAST, -1, offset + 1) if slope.item() else (AFTER_FIRST, 1, offset)
    near, far = (COMPARISONS[op](*(way * k, bound.item())[::order]) for k in (1, 2))
    return (
        [reshaped(leaf, dims(position)), np.asarray(bound)][::order]
        if way * bound.item() <= 1 and near == far
        else None
    )
