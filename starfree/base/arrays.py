"""Array types, and the numbering of distinct rows that every construction here rests on."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
Bools = NDArray[np.bool_]


def row_bytes(rows: Array) -> list[bytes]:
    rows = np.ascontiguousarray(rows)
    if not rows.size:
        return [b""] * len(rows)
    found: list[bytes] = rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel().tolist()
    return found


def distinct_rows(rows: Array) -> tuple[Ints, Ints]:
    """`first, ids` such that `rows[first]` are the distinct rows and `rows[first][ids]` is `rows`, bit for bit."""
    if rows.dtype.kind in "iub" and rows.size:
        # Packing columns into one integer is several times faster than comparing bytes.
        low, high = rows.min(0).tolist(), rows.max(0).tolist()
        if sum((b - a).bit_length() for a, b in zip(low, high, strict=True)) < 63:
            code = np.zeros(len(rows), np.int64)
            for column, a, b in zip(rows.T, low, high, strict=True):
                if b > a:
                    code = code * (b - a + 1) + (column.astype(np.int64) - a)
            return np.unique(code, return_index=True, return_inverse=True)[1:]
    ids, first = Numbering().add(rows)
    return first, ids


class Numbering:
    """Gives rows of one width and type the numbers 0, 1, 2... in order of first appearance."""

    def __init__(self) -> None:
        self._ids: dict[bytes, int] = {}

    def __len__(self) -> int:
        return len(self._ids)

    def find(self, rows: Array) -> Ints:
        """The number of each row, or -1."""
        get = self._ids.get
        return np.array([get(row, -1) for row in row_bytes(rows)], np.int64)

    def add(self, rows: Array) -> tuple[Ints, Ints]:
        """The number of each row, and the indices of the rows that took new numbers, in their order."""
        known, before = self._ids, len(self._ids)
        ids = np.array([known.setdefault(row, len(known)) for row in row_bytes(rows)], np.int64)
        record = np.maximum.accumulate(np.concatenate([[before - 1], ids]))
        return ids, np.flatnonzero(record[1:] > record[:-1])
