"""Array types, and fast ways to find and number the distinct rows of an array."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
Bools = NDArray[np.bool_]

# Up to this many rows, the time goes on numpy's overhead per call. Small models make thousands of such calls.
FEW = 200
HASHED_COLUMNS = 16  # wider rows are hashed faster as bytes


@functools.cache
def _bytes_dtype(size: int) -> np.dtype[Any]:
    return np.dtype(f"V{size}")


def row_bytes(rows: Array) -> list[bytes]:
    """Return each row as bytes, which can be hashed."""
    rows = np.ascontiguousarray(rows)
    if not rows.size:
        return [b""] * len(rows)
    found: list[bytes] = rows.view(_bytes_dtype(rows.shape[1] * rows.itemsize)).ravel().tolist()
    return found


def distinct_rows(rows: Array) -> tuple[Ints, Ints]:
    """Return `first, ids` such that `rows[first]` are the distinct rows and `rows[first][ids]` is `rows`, bit for bit.

    Rows of up to 8 small integers come out sorted.
    """
    integers, few = rows.dtype.kind in "iub" and rows.size, len(rows) <= FEW
    if integers and few and rows.shape[1] == 1:
        return _by_sorting(rows[:, 0])
    if integers and few and rows.shape[1] <= 8:
        rising = rows[order := np.lexsort(rows.T[::-1])]
        return _group_sorted(order, np.logical_or.reduce(rising[1:] != rising[:-1], 1))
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
            return _by_lookup(code, size) if size <= 4 * len(code) else _by_packing(code, size)
        if len(columns) <= HASHED_COLUMNS and (found := _by_hashing(columns)):
            return found
    ids, first = Numbering().add(rows)
    return first, ids


def distinct(values: Array) -> tuple[Array, Ints]:
    """Return `np.unique(values, return_inverse=True)`, three times as fast on small arrays."""
    if not 0 < values.size <= 10 * FEW:
        found, back = np.unique(values, return_inverse=True)
        return found, back.reshape(values.shape)
    first, ids = _by_sorting(flat := values.ravel())
    return flat[first], ids.reshape(values.shape)


def _by_sorting(code: Array) -> tuple[Ints, Ints]:
    rising = code[order := code.argsort(kind="stable")]
    return _group_sorted(order, rising[1:] != rising[:-1])


def _by_packing(code: Ints, size: int) -> tuple[Ints, Ints]:
    """Do as `_by_sorting`. Sorting numbers that carry their own index is several times faster than `argsort`."""
    bits = len(code).bit_length()
    if size.bit_length() + bits > 63:
        return _by_sorting(code)
    packed = code << bits | np.arange(len(code))
    packed.sort()
    rising = packed >> bits
    return _group_sorted(packed & (1 << bits) - 1, rising[1:] != rising[:-1])


def _by_hashing(columns: Ints) -> tuple[Ints, Ints] | None:
    """Number rows in order of first appearance, or return None if two different ones have the same hash."""
    code, bits = np.zeros(columns.shape[1], np.uint64), 62 - columns.shape[1].bit_length()
    for column in columns:
        code ^= code >> np.uint64(32)
        code += column.astype(np.uint64)
        code *= np.uint64(0x9E3779B97F4A7C15)
    first, ids = _by_packing((code >> np.uint64(64 - bits)).astype(np.int64), 1 << bits)
    example = first[ids]
    if not all(np.array_equal(column[example], column) for column in columns):
        return None
    is_first = example == np.arange(len(example))
    return is_first.nonzero()[0], (is_first.cumsum() - 1)[example]


def _by_lookup(code: Ints, size: int) -> tuple[Ints, Ints]:
    first = np.full(size, len(code))
    np.minimum.at(first, code, np.arange(len(code)))
    occurs = first < len(code)
    return first[occurs], (occurs.cumsum() - 1)[code]


def _group_sorted(order: Ints, changes: Bools) -> tuple[Ints, Ints]:
    """Return `first, ids`, given the order that sorts the rows and where consecutive sorted rows differ."""
    starts, ids = np.empty(len(order), bool), np.empty(len(order), np.int64)
    starts[0], starts[1:] = False, changes
    ids[order] = starts.cumsum()
    starts[0] = True
    return order[starts], ids


def numbered(shape: Sequence[int]) -> Ints:
    """Return the flat index of each entry of an array of this shape."""
    return np.arange(math.prod(shape)).reshape(shape)


def side_by_side(*columns: Array) -> Array:
    """Stack vectors as columns, like `np.column_stack`, but keep each column contiguous."""
    return np.array(columns).T


def spread_out(starts: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """Concatenate the ranges with these starts and lengths. Return each entry's range, and the entries."""
    owner = np.arange(len(starts)).repeat(counts)
    return owner, np.arange(len(owner)) + (starts - counts.cumsum() + counts)[owner]


def with_room(rows: Array, count: int) -> Array:
    """Copy `rows` into an array with room for `2 * count` rows."""
    grown = np.empty((2 * count, *rows.shape[1:]), rows.dtype)
    grown[: len(rows)] = rows[: 2 * count]
    return grown


def framed(rows: Array, before: Sequence[int], after: Sequence[int]) -> Array:
    """Put `before` at the start of each row, and `after` at its end."""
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
        """Return the number of each row, or -1 if it has none."""
        return np.fromiter(map(self._ids.get, row_bytes(rows), itertools.repeat(-1)), np.int64, len(rows))

    def add(self, rows: Array) -> tuple[Ints, Ints]:
        """Number the rows. Return each row's number, and the indices of the rows that took new numbers."""
        known, before = self._ids, len(self._ids)
        ids = np.array([known.setdefault(row, len(known)) for row in row_bytes(rows)], np.int64)
        if len(known) - before in (0, len(ids)):
            return ids, np.arange(len(known) - before)
        record = np.maximum.accumulate(np.concatenate([[before - 1], ids]))
        return ids, (record[1:] > record[:-1]).nonzero()[0]

    def add_repeated(self, rows: Array) -> tuple[Ints, Ints]:
        """Like `add`, but faster when most rows repeat. New rows may be numbered in any order."""
        if len(rows) <= FEW:
            return self.add(rows)
        first, ids = distinct_rows(rows)
        numbers, fresh = self.add(rows[first])
        return numbers[ids], first[fresh]
