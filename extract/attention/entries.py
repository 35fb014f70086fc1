"""Tensors whose every entry is known to belong to one position, and how they become the operands of a step."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from starfree.base.arrays import Array, Ints, numbered
from starfree.extract.attention.transformer import Constant, Operand, Table, Term, Wires
from starfree.extract.bounds.intervals import Cells

# Tables are widened by this share of their largest entry, so that they also hold what a longer word's kernels give.
SLACK = 2.0**-19


class Unreadable(Exception):
    """A node is no part of a softmax transformer. The text completes "the node ..."."""


@dataclass(frozen=True, eq=False)
class Entries:
    """A tensor with the position of each entry in `at`.

    Before any attention, an entry depends on no token but that at its position, and `data` has its value for each
    letter, along a last axis. After attention the tensor is `deep`, and `data` has the number of each entry's wire.
    """

    at: Ints
    data: Array
    deep: bool = False

    @classmethod
    def constant(cls, value: Array) -> Entries:
        return cls(np.zeros(value.shape, np.int64), value[..., None])

    def take(self, index: Ints) -> Entries:
        """Return the entries with these flat indices."""
        data = self.data.ravel() if self.deep else self.data.reshape(self.at.size, -1)
        return Entries(self.at.ravel()[index], data[index], self.deep)


def vectors(shape: Sequence[int], axes: Sequence[int]) -> Ints:
    """Return the flat indices of a tensor as a matrix, with a row for each vector along `axes`."""
    moved = np.moveaxis(numbered(shape), axes, range(len(shape) - len(axes), len(shape)))
    return moved.reshape(-1, math.prod(shape[axis] for axis in axes))


def one_position(at: Ints, axes: int | tuple[int, ...] = -1) -> Ints | None:
    """Return the position that the entries along `axes` share, apart from those at 0, or None if they differ."""
    top = at.max(axes, keepdims=True, initial=0)
    return np.asarray(top.squeeze(axes)) if ((at == top) | (at == 0)).all() else None


def by_position(at: Ints) -> tuple[Ints, Ints]:
    """Return the positions that occur, and a row for each with the flat indices of its entries."""
    positions, counts = np.unique(at, return_counts=True)
    if len(set(counts.tolist())) != 1:
        raise Unreadable("has more entries at some positions than at others")
    return positions, np.argsort(at, None, kind="stable").reshape(len(positions), -1)


class Layout(NamedTuple):
    """A product as dot products: flat indices of the vectors of each factor, and which two each result entry takes."""

    left: Ints
    right: Ints
    left_of: Ints
    right_of: Ints

    @classmethod
    def of(cls, inputs: Sequence[str], output: str, shapes: Sequence[tuple[int, ...]]) -> Layout:
        """Lay out a product that is written as Einsum would."""
        summed = sorted(set(inputs[0] + inputs[1]) - set(output))
        sizes = [dict(zip(letters, shape, strict=True)) for letters, shape in zip(inputs[:2], shapes, strict=False)]
        if any(sizes[0].get(letter) != sizes[1].get(letter) for letter in summed):
            raise Unreadable("sums an axis of one factor alone")
        factors, taken = [], []
        for letters, size in zip(inputs, sizes, strict=False):
            factors.append(vectors(list(size.values()), [letters.index(letter) for letter in summed]))
            kept = [letter for letter in letters if letter in output]
            order = [kept.index(letter) for letter in output if letter in kept]
            which = numbered([size[letter] for letter in kept]).transpose(order)
            taken.append(which.reshape([size.get(letter, 1) for letter in output]))
        return cls(factors[0], factors[1], *np.broadcast_arrays(*taken))

    def swapped(self) -> Layout:
        return Layout(self.right, self.left, self.right_of, self.left_of)


class Circuit:
    """The terms that have been read. Each entry of a term's cell is a *wire*, and wires are numbered in order."""

    def __init__(self, positions: int, letters: int) -> None:
        self.positions, self.letters = positions, letters
        self._terms: list[Term] = []
        self._starts = [0]

    def add(self, term: Term, entries: int) -> Ints:
        """Return the wires of a new term whose cell has so many entries."""
        self._terms.append(term)
        self._starts.append(self._starts[-1] + entries)
        return np.arange(*self._starts[-2:])

    def operand(self, entries: Entries, positions: Ints) -> Operand:
        """Return the operand whose cell at `positions[k]` is row k of `entries`."""
        here = entries.at == positions.reshape(-1, *[1] * (entries.at.ndim - 1))
        if not (here if entries.deep else here | (entries.at == 0)).all():
            raise Unreadable("mixes positions other than by softmax attention or a mean")
        data = entries.data
        if entries.deep:
            if (data != data[0]).any():
                raise Unreadable("treats some positions differently from others")
            return self._wires(data[0])
        if data.shape[-1] == 1 and (data == data[0]).all():
            return Constant(data[0, ..., 0])
        table = np.zeros((self.positions, self.letters, *data.shape[1:-1]), data.dtype)
        table[positions] = np.moveaxis(data, -1, 1)
        if data.dtype.kind != "f":
            return Table(Cells(table))
        largest = np.abs(table.astype(np.float64)).max(-1, keepdims=True)
        return Table(Cells(table, SLACK * largest + np.zeros(table.shape)))

    def _wires(self, wires: Ints) -> Wires:
        starts = np.array(self._starts)
        used, which = np.unique(np.searchsorted(starts, wires, "right") - 1, return_inverse=True)
        sizes = starts[used + 1] - starts[used]
        source = wires + (np.cumsum(sizes) - sizes - starts[used])[which.reshape(wires.shape)]
        return Wires(tuple(self._terms[k] for k in used), source)


def check_precision(dtype: np.dtype[Any]) -> None:
    if dtype not in (np.float32, np.float64):
        raise Unreadable(f"computes in {dtype}, for which attention has no bounds")
