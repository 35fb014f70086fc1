"""The values that a layer of hard attention can fetch on each edge of a graph whose paths spell the words.

A *row* is an edge with one class that its position can have. Nothing here assumes that an edge has only one.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from starfree.base import limits
from starfree.base.arrays import Array, Ints, Numbering, distinct_rows, spread_out
from starfree.base.budget import Budget
from starfree.verify.checker.kernels import Box
from starfree.verify.checker.machine import check_size
from starfree.verify.checker.transformers.terms import Rows, Selection, Term, pair_scores, pick

START, END = 0, 1  # every path leaves the one and enters the other, and neither is passed through
NONE, LOST = -1, -2  # in a register: no key so far, and a key that the next one beats
PAIRS, BATCH = 1 << 20, 1 << 17  # scores, and joined rows, that are held at once


class Head(NamedTuple):
    selection: Selection
    number: int
    value: Ints  # the number of the value that each class offers
    values: Box  # by number
    fills: list[Term]


class Ranking(NamedTuple):
    """How a query ranks its own key, and each class to its left and right. Higher wins, and `NONE` never does.

    Each has two rows, for the least and the greatest score. A key that wins with the true scores also wins if it gets
    its greatest and all others their least, so it is enough to let each key have one of the two.
    """

    own: Ints
    left: Ints
    right: Ints


def _rankings(heads: Sequence[Head], table: Mapping[Term, Box], budget: Budget) -> tuple[Ints, list[Ranking]]:
    """Return the number of each class's ranking for each head, and the rankings. Number 0 takes the query's own key."""
    count, never = len(heads[0].value), np.full((2, 1), NONE)
    numbers, rankings, known = np.zeros((count, len(heads)), np.int64), [Ranking(0 * never, never, never)], {}
    sides, step = [Rows(table, count, place) for place in (-1, 1)], min(256, 8 + PAIRS // (count * len(heads)))
    for start in range(0, count, step):
        budget.check()
        queries = Rows(pick(table, at := np.arange(start, min(start + step, count))), len(at))
        for selection, members in itertools.groupby(enumerate(heads), lambda pair: pair[1].selection):
            own, left, right = (pair_scores(selection, queries, keys) for keys in (queries, *sides))
            own = own.map(lambda x: np.broadcast_to(x, (*x.shape[:2], x.shape[1])).diagonal(0, 1, 2))
            # A key up to the floor loses to the query's own, whatever its score. On one side, so does a tie.
            floors = (own.low, np.nextafter(own.low, -np.inf))[:: 1 if selection.rightmost else -1]
            tried = list(zip((left, right), floors, strict=True))
            beaten = np.logical_or(*(side.high.max(2) > floor for side, floor in tried)) | (own.low == -np.inf)
            for k, (_, h, value, *_) in members:
                for q in np.flatnonzero(beaten[h] & value.any()):
                    scores = [np.array([[own.low[h, q]], [own.high[h, q]]])]
                    for side, floor in tried:
                        scores.append(np.maximum([each[h, q] for each in side[: 2 - side.exact]], floor[h, q]))
                    key = (selection.rightmost, *(each.shape for each in scores), *(each.tobytes() for each in scores))
                    if key not in known:
                        known[key] = len(rankings)
                        rankings.append(_ranked(scores, selection.rightmost))
                        check_size(len(rankings) * count * 32, limits.MEMORY_BYTES)
                    numbers[start + q, k] = known[key]
    return numbers, rankings


def _ranked(scores: list[Array], rightmost: bool) -> Ranking:
    order, ties = np.unique(np.concatenate([each.ravel() for each in scores])), (1, 0, 2) if rightmost else (1, 2, 0)
    ranks = [3 * order.searchsorted(x) + tie for x, tie in zip(scores, ties, strict=True)]
    return Ranking(*(np.where(each < ranks[0][0], NONE, each)[[0, -1]].astype(np.int32) for each in ranks))


def _join(left: Ints, right: Ints, budget: Budget) -> Iterator[tuple[Ints, Ints]]:
    """Yield batches of all the pairs of indices at which `left` equals `right`, which is sorted."""
    starts = right.searchsorted(left)
    counts = right.searchsorted(left, "right") - starts
    for some in np.split(np.arange(len(left)), np.flatnonzero(np.diff(counts.cumsum() // BATCH)) + 1):
        budget.check()
        owner, place = spread_out(starts[some], counts[some])
        yield some[owner], place


def _fresh(rows: Ints, seen: Numbering) -> Ints:
    return rows[seen.add_repeated(rows.astype(np.int64, copy=False))[1]]


def _best_so_far(moves: Ints, start: int, newer: Ints, values: int, budget: Budget) -> Ints:
    """Find each state that a path from `start` reaches, with each row of best keys so far. Sort them by state.

    A move is two states and a key for each head, written `rank * values + value`. `newer` is 1 where a tie goes to it.
    Moves from one state with the same ranks are of one kind: they keep the same registers.
    """
    moves = moves[distinct_rows(moves)[0]]
    first, kind = distinct_rows(kinds := np.column_stack([moves[:, 0], moves[:, 2:] // values]))
    order = np.argsort(kinds[first, 0])
    kinds, kind = kinds[first[order]], np.argsort(order)[kind]
    moves, kind = moves[np.argsort(kind)], np.sort(kind)
    keeps = np.where(kinds[:, 1:] == NONE, NONE, (kinds[:, 1:] + newer) * values)  # the least register that stays
    seen, halfway = Numbering(), Numbering()
    found = [_fresh(np.array([[start] + [NONE] * len(newer)]), seen)]
    for states in found:
        for state, which in _join(states[:, 0], kinds[:, 0], budget):
            kept = np.where(states[state, 1:] < keeps[which], LOST, states[state, 1:])
            kept = _fresh(np.column_stack([which, kept]), halfway)
            for row, move in _join(kept[:, 0], kind, budget):
                best = np.where(kept[row, 1:] == LOST, moves[move, 2:], kept[row, 1:])
                if len(new := _fresh(np.column_stack([moves[move, 1], best]), seen)):
                    found.append(new)
                check_size(len(seen) + len(halfway), 4 * limits.STATES)
    states = np.concatenate(found)
    return states[np.argsort(states[:, 0])]


def _keys(ranks: Sequence[Ints], classes: Ints, value: Ints, values: int) -> tuple[Ints, Ints]:
    """The keys that positions of these classes can be, with a column for each head. Also return whose each is."""
    ranked = np.stack([each[:, classes if each.shape[1] > 1 else 0 * classes] for each in ranks], 2, dtype=np.int64)
    least, greatest = np.where(ranked == NONE, NONE, ranked * values + value[classes])
    owner, keys = np.arange(len(classes)), least
    for k in np.flatnonzero((least != greatest).any(0)):
        more = np.flatnonzero(least[owner, k] != greatest[owner, k])
        other = np.where(np.arange(len(ranks)) == k, greatest[owner[more]], keys[more])
        owner, keys = np.concatenate([owner, owner[more]]), np.concatenate([keys, other])
        check_size(len(owner), 4 * limits.STATES)
    return owner, keys


def fetch(
    heads: Sequence[Head], table: Mapping[Term, Box], rows: Ints, asked: Ints, budget: Budget
) -> Iterator[tuple[Ints, Ints]]:
    """Yield batches of `asked` rows, each with values that the heads may fetch there. Every possible pair comes.

    `rows` has a source, a target and a class in `table`. The keys on the left of an edge are those of any path to its
    source, and the keys on its right those of any path from its target.
    """
    numbers, rankings = _rankings(heads, table, budget)
    value, rightmost = np.column_stack([x.value for x in heads]), np.array([x.selection.rightmost for x in heads])
    values, asked = int(value.max()) + 1, asked[np.argsort(rows[asked, 2], kind="stable")]
    first, group = distinct_rows(numbers[rows[asked, 2]])

    def joined(batches: Iterator[tuple[Ints, Ints]], states: Ints, end: int) -> Iterator[tuple[Ints, Ints]]:
        for at, best in batches:
            open_ = (best < states[:, 1:].max(0)).any(1)
            yield at[~open_], best[~open_]
            at, best = at[open_], best[open_]
            for row, state in _join(rows[at, end], states[:, 0], budget):
                yield at[row], np.maximum(best[row], states[state, 1:])

    for number, example in enumerate(asked[first]):
        own, *sides = zip(*(rankings[k] for k in numbers[rows[example, 2]]), strict=True)
        owner, keys = _keys(own, rows[(members := asked[group == number]), 2], value, values)
        batches = iter([(members[owner], keys)])
        for end, ranks in enumerate(sides):
            if any((each != NONE).any() for each in ranks):
                owner, keys = _keys(ranks, rows[:, 2], value, values)
                moves = np.column_stack([rows[owner, end], rows[owner, 1 - end], keys])
                moves = moves[moves[:, 1] > END]  # no edge follows these
                states = _best_so_far(moves, (START, END)[end], 1 * (rightmost != end), values, budget)
                batches = joined(batches, states, end)
        yield from ((at, best % values) for at, best in batches if len(at))
