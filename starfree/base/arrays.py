"""Array types, and the numbering of distinct rows that every construction here rests on."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
Bools = NDArray[np.bool_]

# Small models make thousands of calls on a few rows each, where the number of numpy calls is all that costs.
FEW = 200


@functools.cache
def _opaque(size: int) -> np.dtype[Any]:
    return np.dtype(f"V{size}")


def row_bytes(rows: Array) -> list[bytes]:
    rows = np.ascontiguousarray(rows)
    if not rows.size:
        return [b""] * len(rows)
    found: list[bytes] = rows.view(_opaque(rows.shape[1] * rows.itemsize)).ravel().tolist()
    return found


def distinct_rows(rows: Array) -> tuple[Ints, Ints]:
    """`first, ids` such that `rows[first]` are the distinct rows and `rows[first][ids]` is `rows`, bit for bit.

    Rows of up to 8 small integers come out sorted.
    """
    integers, few = rows.dtype.kind in "iub" and rows.size, len(rows) <= FEW
    if integers and few and rows.shape[1] == 1:
        return _by_sorting(rows[:, 0])
    if integers and few and rows.shape[1] <= 8:
        rising = rows[order := np.lexsort(rows.T[::-1])]
        return _runs(order, np.logical_or.reduce(rising[1:] != rising[:-1], 1))
    if integers and not few:
        # Packing columns into one integer is several times faster than comparing bytes.
        columns = np.ascontiguousarray(rows.T)
        low, high = columns.min(1).tolist(), columns.max(1).tolist()
        if sum((b - a).bit_length() for a, b in zip(low, high, strict=True)) < 63:
            code, size = np.zeros(len(rows), np.int64), 1
            for column, a, b in zip(columns, low, high, strict=True):
                if b > a:
                    code *= b - a + 1
                    code += column.astype(np.int64) - a
                    size *= b - a + 1
            return _by_address(code, size) if size <= 4 * len(code) else _by_sorting(code)
    ids, first = Numbering().add(rows)
    return first, ids


def distinct(values: Array) -> tuple[Array, Ints]:
    """`np.unique(values, return_inverse=True)`, at a third of its cost on a few."""
    if not 0 < values.size <= 10 * FEW:
        found, back = np.unique(values, return_inverse=True)
        return found, back.reshape(values.shape)
    first, ids = _by_sorting(flat := values.ravel())
    return flat[first], ids.reshape(values.shape)


def _by_sorting(code: Array) -> tuple[Ints, Ints]:
    rising = code[order := code.argsort(kind="stable")]
    return _runs(order, rising[1:] != rising[:-1])


def _by_address(code: Ints, size: int) -> tuple[Ints, Ints]:
    first = np.full(size, len(code))
    np.minimum.at(first, code, np.arange(len(code)))
    occurs = first < len(code)
    return first[occurs], (occurs.cumsum() - 1)[code]


def _runs(order: Ints, changes: Bools) -> tuple[Ints, Ints]:
    """From the order that sorts some rows, and whether each after the first then differs from the one before."""
    starts, ids = np.empty(len(order), bool), np.empty(len(order), np.int64)
    starts[0], starts[1:] = False, changes
    ids[order] = starts.cumsum()
    starts[0] = True
    return order[starts], ids


def side_by_side(*columns: Array) -> Array:
    """`np.column_stack` for columns that are vectors, laid out so that each stays contiguous."""
    return np.array(columns).T


def spread_out(starts: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """All the numbers of the ranges with these starts and lengths: for each, which range it is of, and itself."""
    owner = np.arange(len(starts)).repeat(counts)
    return owner, np.arange(len(owner)) + (starts - counts.cumsum() + counts)[owner]


def with_room(rows: Array, count: int) -> Array:
    """A copy that can hold `count` rows, and as many again."""
    grown = np.empty((2 * count, *rows.shape[1:]), rows.dtype)
    grown[: len(rows)] = rows[: 2 * count]
    return grown


def framed(rows: Array, before: Sequence[int], after: Sequence[int]) -> Array:
    """Each row between the same two sequences."""
    if not before and not after:
        return rows
    found = np.empty((len(rows), len(before) + rows.shape[1] + len(after)), np.result_type(rows, np.int64))
    end = found.shape[1] - len(after)
    found[:, : len(before)], found[:, len(before) : end], found[:, end:] = before, rows, after
    return found


class Numbering:
    """Gives rows of one width and type the numbers 0, 1, 2... in order of first appearance."""

    def __init__(self) -> None:
        self._ids: dict[bytes, int] = {}

    def __len__(self) -> int:
        return len(self._ids)

    def find(self, rows: Array) -> Ints:
        """The number of each row, or -1."""
        return np.fromiter(map(self._ids.get, row_bytes(rows), itertools.repeat(-1)), np.int64, len(rows))

    def add(self, rows: Array) -> tuple[Ints, Ints]:
        """The number of each row, and the indices of the rows that took new numbers, in their order."""
        known, before = self._ids, len(self._ids)
        ids = np.array([known.setdefault(row, len(known)) for row in row_bytes(rows)], np.int64)
        if len(known) - before in (0, len(ids)):
            return ids, np.arange(len(known) - before)
        record = np.maximum.accumulate(np.concatenate([[before - 1], ids]))
        return ids, (record[1:] > record[:-1]).nonzero()[0]

    def add_repeated(self, rows: Array) -> tuple[Ints, Ints]:
        """As `add`, but faster where most rows repeat, and in any order."""
        if len(rows) <= FEW:
            return self.add(rows)
        first, ids = distinct_rows(rows)
        numbers, fresh = self.add(rows[first])
        return numbers[ids], first[fresh]
