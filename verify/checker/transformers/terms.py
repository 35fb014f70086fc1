"""Tensors that mean the same at every length, and their values on many positions at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from starfree.base.arrays import Array, Ints
from starfree.verify.checker.errors import NoRule
from starfree.verify.checker.kernels import Box

Kind = Literal["value", "token", "position", "choice", "mirrored", "weights"]


class Selection(NamedTuple):
    """Attention: each query weighs the keys by their scores. Each entry of a pair's scores is a head.

    The `weights` go to the one key with the highest score, to all that tie for it, by softmax, or to all in a mean.
    """

    number: int  # of the node
    scores: Term
    key: int  # which of the scores' two position axes runs over the keys
    rightmost: bool = False  # wins a tie
    weights: Literal["one", "ties", "softmax", "mean"] = "one"


@dataclass(eq=False)
class Term:
    """A tensor whose `axes` have an entry for each position. What it holds depends only on its operands there.

    Only a value and a token can be computed with. A position can be compared with another, and is evaluated as the
    `place` of its rows. The other kinds give the keys of `selection`: as an index, an index from the right, or a row.
    Their `example` holds the numbers of the heads, and they are never evaluated.
    """

    example: Array  # its shape and type, with each position axis of size 1
    axes: tuple[int, ...]
    compute: Callable[..., Box] | None = None  # from the operands. Without it, the term is given by the rows
    operands: Sequence[tuple[Term, tuple[int, ...]]] = ()  # each with the `axes` of this term that its own become
    op: str = ""  # or nothing, if it only copies entries
    attributes: Mapping[str, Any] = field(default_factory=dict)
    kind: Kind = "value"
    depth: int = 0  # layers of attention below
    end: int | None = None  # 0 or -1 if it is taken at that position only. Its axis then has size 1 in the file
    selection: Selection | None = None
    of_word: bool = False  # whether it depends on any token
    heads: Array = field(default_factory=lambda: np.zeros(0))  # if it is fetched from its operand: by which, per entry

    @property
    def fetched(self) -> bool:
        return self.kind == "value" and self.selection is not None


def _leaf(kind: Kind = "value") -> Term:
    return Term(np.zeros(1, np.int64), (0,), kind=kind, of_word=kind == "token")


# AFTER_FIRST is 0 at the first position and else 1. BEFORE_LAST is 0 at the last position and else -1.
# INDEX is the position as a number, from 0.
TOKEN, POSITION, AFTER_FIRST, BEFORE_LAST, INDEX = _leaf("token"), _leaf("position"), _leaf(), _leaf(), _leaf()


class Rows:
    """Positions, of any words, with a row of each given term. `place` is -1 for keys left of the query, 1 right."""

    def __init__(self, given: Mapping[Term, Box], count: int, place: int = 0) -> None:
        self.count, self.size = count, max(count, 2)  # onnxruntime takes another routine for a single row
        self.known = {term: box.map(partial(self._shaped, term)) for term, box in given.items()}
        self.known.setdefault(POSITION, Box.of(np.array([place], np.int64)))

    def _shaped(self, term: Term, rows: Array) -> Array:
        cell = np.delete(term.example.shape, term.axes)
        padded = rows if self.count > 1 else rows.repeat(2, 0)
        return np.ascontiguousarray(np.moveaxis(padded.reshape(self.size, *cell), 0, term.axes[0]))

    def table(self, term: Term) -> Box:
        """The value of a term with one position axis, as a row for each position."""
        found = _in_full(evaluate(term, (self,), {}), term, (self,))
        return found.map(lambda x: np.moveaxis(x, term.axes[0], 0).reshape(self.size, -1)[: self.count])


def column(numbers: Array) -> Box:
    """The rows of a leaf."""
    return Box.of(np.asarray(numbers, np.int64)[:, None])


def placed(index: Ints) -> dict[Term, Box]:
    """The leaves that are known at these positions of a word of any length."""
    return {POSITION: column(index), INDEX: column(index), AFTER_FIRST: column(index > 0)}


def pick(table: Mapping[Term, Box], rows: Array) -> dict[Term, Box]:
    return {term: box.map(lambda x: x[rows]) for term, box in table.items()}


def pair_scores(selection: Selection, queries: Rows, keys: Rows) -> Box:
    """By head, query and key. A mask can leave one key to stand for all."""
    scores, order = selection.scores, 1 if selection.key else -1
    found = evaluate(scores, (queries, keys)[::order], {})
    found = found.map(lambda x: np.moveaxis(x, scores.axes[::order], (-2, -1)))
    found = found.map(lambda x: x.reshape(scores.example.size, *x.shape[-2:])[:, :, : keys.count])
    return found.map(lambda x: np.broadcast_to(x, (len(x), queries.size, x.shape[2]))[:, : queries.count])


def _in_full(box: Box, term: Term, sides: Sequence[Rows]) -> Box:
    shape = list(term.example.shape)
    for axis, side in zip(term.axes, sides, strict=True):
        shape[axis] = side.size
    return box.map(lambda x: np.broadcast_to(x, shape))


def evaluate(term: Term, sides: tuple[Rows, ...], pairs: dict[object, Box]) -> Box:
    """The value with these rows along the position axes. An axis on which it does not depend may have size 1."""
    if len(sides) == 1 and term in sides[0].known:
        return sides[0].known[term]
    if (term, sides) in pairs:
        return pairs[term, sides]

    def operand(k: int) -> Box:
        inner, places = term.operands[k]
        own = tuple(sides[term.axes.index(axis)] for axis in places)
        box = evaluate(inner, own, pairs) if own else Box.of(inner.example)
        return _in_full(box, inner, own) if own and term.op in ("MatMul", "Gemm", "Concat") else box

    if term.compute is None:
        raise NoRule("its attention depends on more than this kind of proof follows")
    if term.op == "Where" and len(sides) == 2 and (mask := operand(0)).exact and mask.low.size == 1:
        cell = term.example  # the other branch is never read
        found = operand(1 if mask.low.item() else 2).map(lambda x: np.broadcast_arrays(x, cell)[0])
    else:
        found = term.compute(*map(operand, range(len(term.operands))))
        # Kernels differ on NaN, so none may occur. Only the scores of pairs may be infinite, as masks are.
        for bound in found[: 1 if found.exact else 2] if found.low.dtype.kind == "f" else ():
            if np.isnan(bound.min()) or (len(sides) == 1 and not np.isfinite(bound).all()):
                raise NoRule("a value may be infinite or NaN")
    if len(sides) == 1:
        sides[0].known[term] = found
    else:
        pairs[term, sides] = found
    return found


def below(roots: Iterable[Term], stop: Callable[[Term], object] = lambda _: False) -> list[Term]:
    """These terms and all that they are computed from, short of the operands of those at which it is to `stop`."""
    seen = dict.fromkeys(roots)
    for term in (waiting := list(seen)):
        inputs = [inner for inner, _ in term.operands] + ([term.selection.scores] if term.selection else [])
        for inner in () if stop(term) else inputs:
            if inner not in seen:
                seen[inner] = None
                waiting.append(inner)
    return waiting


def needed_above(output: Term, depth: int) -> tuple[list[Term], list[Term]]:
    """The terms through which later layers read a position after this layer, and those that the next one fetches."""

    def is_live(term: Term) -> bool:
        return len(term.axes) == 1 and term.depth <= depth and term.kind != "position"

    terms = below([output], is_live)
    return [*filter(is_live, terms)], [term for term in terms if term.fetched and term.depth == depth + 1]
