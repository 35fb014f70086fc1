"""Turn a positional tensor into a term: find its pattern, prove it for every length, and tabulate it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from starfree.base import limits
from starfree.base.arrays import Array
from starfree.extract.lift import expressions as ex
from starfree.extract.lift.network import Bias, Fixed, NoRule, Offsets, Pattern, Positions, Span, Term
from starfree.extract.lift.prove import evident_pattern
from starfree.extract.lift.tensors import Call, Index, has_nan

BIAS_POSITIONS = 1 << 16  # how far a bias is followed
LARGEST_TABLE = 1 << 24  # entries computed to tabulate one tensor
BUFFER_PERIODS = range(1, 13)

Samples = Iterator[tuple[tuple[Array, ...], Array]]


def as_term(call: Call, tensor: Index, spans: list[Span]) -> Term:
    """Return the tensor as a term. `spans` says which positions each of its position axes stands for."""
    known, asked = call.lifting.terms, (tensor, tuple(spans))
    if asked not in known:
        known[asked] = _tabulated(call, tensor, spans)
    return known[asked]


def _tabulated(call: Call, tensor: Index, spans: list[Span]) -> Term:
    if has_nan(tensor.value) and call.op != "Gather":  # whose result is checked, since a table may have unused rows
        raise NoRule("reads a constant that holds NaN")
    if tensor.value is not None:
        return Fixed(tensor.dims, tensor.dtype, tensor.value)
    if tensor.selects:
        raise NoRule("uses the choice of a head other than to fetch a value")
    variables = {part for e in tensor.determinants for part in ex.parts(e)}
    used = [k for k in range(len(spans)) if ex.T[k] in variables]
    if not used and ex.N in variables:
        raise NoRule("uses the length of the input as a number")
    dims = list(tensor.dims)
    for k in used:
        dims[tensor.axes[k]] = spans[k]
    if not used:
        value = tensor.at_length(max([1, *(1 - extra for extra in tensor.extras)]))
        value = value[tuple(slice(size) for size in tensor.cell)] if tensor.axes else value
        return Fixed(tuple(dims), tensor.dtype, value)
    if len({spans[k].extra for k in used}) > 1:
        raise NoRule("relates positions along axes of different lengths")

    source = _Source(tensor, used, [spans[k] for k in used], call.lifting.max_tokens)
    found = source.find_pattern()
    if found is None and len(used) == 1 and ex.N not in variables and not spans[used[0]].flipped:
        n = int(min(BIAS_POSITIONS, call.lifting.horizon))
        if len(tensor.axes) == 1 and n * np.prod(tensor.cell) <= LARGEST_TABLE:
            call.shorten(n, "adds a position term that is not followed further")
            return Bias(tuple(dims), tensor.dtype, source.cells(n), call.name)
    if found is None:
        raise NoRule("takes a function of the position that is neither a mask, a window nor periodic")
    pattern, table = found
    if len(used) == 1:
        return Positions(tuple(dims), tensor.dtype, pattern, table)
    # Both axes were read in the direction of the first; offsets are stored in the direction of the word.
    along = spans[0]
    classes = Positions((along,), np.dtype(np.int32), pattern, np.arange(pattern.classes, dtype=np.int32)[:, None])
    table = table[:, :, ::-1] if along.flipped else table
    return Offsets(tuple(dims), tensor.dtype, pattern, table, args=(classes, classes), maps=((0,), (1,)))


def spans_for(call: Call, spans: list[Span]) -> list[Span]:
    """Give the axes that no term has yet tied to positions the positions of another axis of their length."""
    tied = {span.extra: span for span in spans if span.start is not None}
    found = []
    for span in spans:
        if span.start is None and span.extra not in call.lifting.starts:
            raise NoRule("has a position axis that does not match the input")
        default = tied.get(span.extra) or replace(span, start=call.lifting.starts.get(span.extra))
        found.append(default if span.start is None else span)
    return found


class _Source:
    """A positional tensor along the one or two axes that it varies on, both read in the direction of the first."""

    def __init__(self, tensor: Index, used: list[int], spans: list[Span], max_tokens: float) -> None:
        self.tensor, self.used, self.extra = tensor, used, spans[0].extra
        self.opposed = spans[0].flipped != spans[-1].flipped
        renamed = {ex.T[k]: ex.T[rank] for rank, k in enumerate(used)}
        if self.opposed:
            renamed[ex.T[1]] = ex.mirrored(ex.T[1], self.extra)
        self.basis = frozenset(ex.substitute(e, renamed) for e in tensor.determinants)
        self.sees_length = any(ex.mentions(e, ex.N) for e in self.basis)
        self.limit = min(tensor.limit, max_tokens)
        self.cells = cache(self._cells)

    def _cells(self, n: int) -> Array:
        """Return the cells at length `n`, indexed first by the used axes."""
        tensor = self.tensor
        values = np.moveaxis(tensor.at_length(n), tensor.axes, range(len(tensor.axes)))
        values = values[tuple(slice(None) if k in self.used else 0 for k in range(len(tensor.axes)))]
        values = values[:, ::-1] if self.opposed else values
        return values.reshape(values.shape[: len(self.used)] + tensor.cell)

    def _samples(self, pattern: Pattern, longest: int, every_length: bool) -> Samples:
        for n in range(max(1, 1 - self.extra) if every_length else longest, longest + 1):
            at = np.arange(n + self.extra)
            position = pattern.position(at, at[::-1])
            if len(self.used) == 1:
                yield (position,), self.cells(n)
            else:
                yield (position[:, None], position, pattern.offset(at - at[:, None])), self.cells(n)

    def _table(self, pattern: Pattern, longest: int) -> Array | None:
        """Tabulate the tensor. Return None if it breaks the pattern at a length up to `longest`, or is too large."""
        shape = (pattern.classes,) if len(self.used) == 1 else (pattern.classes,) * 2 + (2 * pattern.reach + 1,)
        every_length = self.sees_length or pattern.tail > 0
        work = max(math.prod(shape), longest ** (len(self.used) + every_length))
        if work * np.prod(self.tensor.cell) > LARGEST_TABLE:
            return None
        table, filled = np.zeros(shape + self.tensor.cell, self.tensor.dtype), np.zeros(shape, bool)
        for where, cells in self._samples(pattern, longest, every_length):
            table[where], filled[where] = cells, True
        for where, cells in self._samples(pattern, longest, every_length):
            if not np.array_equal(table[where], cells):
                return None
        # Entries that no word reaches copy a typical one, so that they add no variety.
        typical = table[-1] if len(self.used) == 1 else table[-1, -1]
        table[~filled] = np.broadcast_to(typical, table.shape)[~filled]
        return table

    def find_pattern(self) -> tuple[Pattern, Array] | None:
        """Find a pattern and its table: by a proof or, if a buffer or the model ends, by trying every length."""

        def seen(pattern: Pattern) -> bool:
            return self._table(pattern, longest) is not None

        if pattern := self._proved_pattern():
            # Every combination of its classes occurs by this length, so looking settles any coarser pattern too.
            enough = pattern.head + 2 * pattern.period + pattern.reach + pattern.tail + abs(self.extra)
            longest = int(min(enough, self.limit))
            pattern = _shrunk(pattern, seen)
        elif self.limit <= limits.POSITION_CLASSES:
            longest = int(self.limit)
            pattern = self._search(seen, BUFFER_PERIODS, longest)
        table = self._table(pattern, longest) if pattern else None
        return (pattern, table) if pattern and table is not None else None

    def _proved_pattern(self) -> Pattern | None:
        if any(e in ex.T for e in self.basis):  # which tells all positions apart
            return None
        if pattern := evident_pattern(self.basis):
            # The distance from the end is that from N, less the entries that the axis has beyond N.
            pattern = pattern._replace(tail=pattern.tail and pattern.tail + abs(self.extra))
            return pattern if pattern.classes <= 2 * limits.POSITION_CLASSES else None
        from starfree.extract.lift import solver

        moduli = [part[2] for e in self.basis for part in ex.parts(e) if part[0] in ("mod", "div")]
        follows = partial(solver.follows, self.basis, (self.extra,) * len(self.used))
        return self._search(follows, sorted({1, math.lcm(*moduli), math.prod(moduli)}), limits.POSITION_CLASSES)

    def _search(self, fits: Callable[[Pattern], bool], periods: range | list[int], most: float) -> Pattern | None:
        """Double every parameter until the pattern fits, then shrink each in turn."""
        pairs, size = len(self.used) == 2, 1
        if fits(usual := Pattern(reach=1) if pairs else Pattern(head=1)):
            return usual
        while size < 2 * most + 2:
            tails = sorted({0, size * self.sees_length})
            for pattern in (Pattern(size, p, tail, size * pairs) for tail in tails for p in periods):
                if pattern.classes <= 2 * limits.POSITION_CLASSES and fits(pattern):
                    return _shrunk(pattern, fits)
            size *= 2
        return None


def _shrunk(pattern: Pattern, fits: Callable[[Pattern], bool]) -> Pattern:
    for name in ("tail", "reach", "head"):
        bad = -1
        while (good := getattr(pattern, name)) - bad > 1:
            smaller = pattern._replace(**{name: 0 if bad < 0 else (good + bad) // 2})
            pattern, bad = (smaller, bad) if fits(smaller) else (pattern, getattr(smaller, name))
    return pattern
