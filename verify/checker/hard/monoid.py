"""The part `monoid`: a goal for each transformer whose heads choose earlier keys by position alone.

The *effect* of a window of the word is the map by which it moves the goal's states. What a position holds is a table,
with an axis for the effects of each of a few disjoint windows. Two adjacent windows merge if the table depends only on
the product of their effects. So each table is exact whatever the goal is, and the right goal keeps it small.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from starfree.base import limits
from starfree.base.arrays import Array, Ints, distinct_rows
from starfree.base.budget import Budget
from starfree.verify.checker.errors import Rejected, require
from starfree.verify.checker.format import Part
from starfree.verify.checker.goals import GOAL, Goal, confirm_goals
from starfree.verify.checker.kernels import Box, as_bytes
from starfree.verify.checker.machine import check_size, sample_words
from starfree.verify.checker.statement import Statement
from starfree.verify.checker.transformers.lift import Network, lift
from starfree.verify.checker.transformers.terms import (
    TOKEN,
    Rows,
    Term,
    below,
    column,
    needed_above,
    pair_scores,
    placed,
)

Window = tuple[int, int]  # the letters from one index up to another. At -1 stands one that leads to state 0
MOST_EFFECTS, BATCH = 3000, 4096


class Table(NamedTuple):
    windows: list[Window]
    entries: Ints


def check(claim: Statement, part: Part, budget: Budget) -> str:
    goals = [Goal(each, claim) for each in part.fitted({"models": [GOAL]})["models"]]
    confirm_goals(claim, goals, part.longest, budget)
    require(part.longest <= limits.SEARCH_LENGTH, "a table of positions has a bounded length")
    for goal in goals:
        network, monoid = lift(claim.languages[goal.language], part.longest, budget), Monoid(goal.table, budget)
        goal.require_labels(network.model, network.output.example.size)
        goal.require_single_positions(network.model, budget)
        for length, table in enumerate(_labels(network, monoid, int(part.longest), budget)[network.model.frame :], 1):
            whole = Table([(-1, length)], monoid.maps[monoid.effects((-1, length)), 0])
            labels, states = monoid.aligned([table, whole])[1]
            if not goal.allows(states, labels):
                raise Rejected(f"a word of length {length:,} has a wrong label")
        for words in sample_words(claim.letters, part.longest):  # as a guard on the rules
            if not goal.allows(goal.machine.label_all(words), network.model.labels(words, budget)):
                raise Rejected("a sample word has a wrong label")
    return "each position tabulated over the transition monoid, layer by layer"


class Monoid:
    """The effects are numbered: each letter's, even if two are equal, that of the start, and then their products."""

    def __init__(self, table: Ints, budget: Budget) -> None:
        maps, self.letters = [*table.T, 0 * table[:, 0]], table.shape[1]
        numbers, origins, right = {x.tobytes(): k for k, x in enumerate(maps)}, list[tuple[int, int]](), []
        for k, effect in enumerate(maps):  # which grows
            budget.check()
            for letter in range(self.letters):
                right.append(numbers.setdefault((after := table[effect, letter]).tobytes(), len(maps)))
                if right[-1] == len(maps):
                    maps.append(after)
                    origins.append((k, letter))
            check_size(len(maps), MOST_EFFECTS)
        self.maps, self.product = np.array(maps), np.zeros((len(maps), len(maps)), np.int32)
        self.product[:, : self.letters] = np.reshape(right, (-1, self.letters))
        self.product[:, self.letters] = self.letters  # a word that leads every state to 0 has this number too
        for k, (shorter, letter) in enumerate(origins, self.letters + 1):
            self.product[:, k] = self.product[self.product[:, shorter], letter]
        self._sets = {False: [np.arange(self.letters)], True: [np.array([self.letters])]}

    def effects(self, window: Window) -> Ints:
        found = self._sets[window[0] < 0]
        while len(found) < window[1] - window[0]:
            found.append(np.unique(self.product[found[-1], : self.letters]))
        return found[window[1] - window[0] - 1]

    def aligned(self, tables: Sequence[Table]) -> tuple[list[Window], list[Array]]:
        """The same tables over one list of windows, which are pieces of their own."""
        windows = [window for table in tables for window in table.windows]
        cuts = sorted({end for window in windows for end in window})
        pieces = [(a, b) for a, b in itertools.pairwise(cuts) if any(c <= a and b <= d for c, d in windows)]
        shape = [len(self.effects(piece)) for piece in pieces]
        check_size(max(math.prod(shape), 2 ** len(shape)), limits.TABLE_ROWS)
        grid = dict(zip(pieces, np.ix_(*map(self.effects, pieces)), strict=True))

        def index(window: Window) -> Ints:
            within = (x for piece, x in grid.items() if window[0] <= piece[0] < window[1])
            return self.effects(window).searchsorted(functools.reduce(lambda x, y: self.product[x, y], within))

        return pieces, [np.broadcast_to(x.entries[tuple(map(index, x.windows))], shape) for x in tables]

    def simplified(self, windows: list[Window], entries: Array) -> Table:
        """Merge windows, and drop those that do not matter. The start stays, since what merges with it is small."""
        k = 0
        while k + 1 < len(windows):
            (a, b), (c, d) = windows[k : k + 2]
            if b == c:
                both = self.effects((a, d)).searchsorted(self.product[np.ix_(*map(self.effects, windows[k : k + 2]))])
                merged = np.empty((*entries.shape[:k], both.max() + 1, *entries.shape[k + 2 :]), entries.dtype)
                where: Any = (*[slice(None)] * k, both)
                merged[where] = entries
                if (merged[where] == entries).all():
                    windows, entries = [*windows[:k], (a, d), *windows[k + 2 :]], merged
                    continue
            k += 1
        for k in reversed(range(len(windows))):
            if windows[k][0] >= 0 and (entries == entries.take([0], k)).all():
                windows, entries = windows[:k] + windows[k + 1 :], np.asarray(entries.take(0, k))
        return Table(windows, entries)


def _keys(term: Term, places: Rows) -> Ints:
    """The position from which each fetches. If it is no later one among all, it wins in every shorter word too."""
    assert term.selection
    by_position = term.selection.weights == "one" and not term.selection.scores.of_word and not np.ptp(term.heads)
    require(by_position, "a head does not choose one key by position alone")
    low, high = pair_scores(term.selection, places, places).map(lambda x: x[term.heads[0]])
    order = np.arange(places.count)[:: -1 if term.selection.rightmost else 1]
    found = order[np.broadcast_to(low, (places.count, places.count))[:, order].argmax(1)]
    require((low == high).all() and (found <= np.arange(places.count)).all(), "a head may look ahead")
    return np.asarray(found)


def _labels(network: Network, monoid: Monoid, longest: int, budget: Budget) -> list[Table]:
    """A table of labels for each position. Below the last layer, entries number the values of the live terms."""
    model, output, _ = network
    require(network.end and not model.suffix, "it does not answer at the last letter")
    before, count = len(model.prefix), len(model.prefix) + longest
    tables = [Table([(-1, 0)], np.array([k])) for k in range(before)]
    tables += [Table([(k, k + 1)], before + np.arange(len(model.tokens))) for k in range(longest)]
    values, fetched = {TOKEN: column(np.array([*model.prefix, *model.tokens])).low}, list[Term]()
    places = Rows(placed(np.arange(count)), count)
    mixes = any(x.axes and not x.of_word for term in below([output]) if term.of_word for x, _ in term.operands)
    for depth in range(output.depth + 1):
        keys, (live, following) = [_keys(term, places) for term in fetched], needed_above(output, depth)
        aligned = [monoid.aligned([tables[at], *(tables[each[at]] for each in keys)]) for at in range(count)]
        ends = np.cumsum([parts[0].size for _, parts in aligned])
        check_size(ends[-1], limits.TABLE_ROWS)
        # A row has the position's own entry, the entry that each head fetches, and the position if that `mixes` in.
        columns = [[*map(np.ravel, parts), np.full(parts[0].size, at * mixes)] for at, (_, parts) in enumerate(aligned)]
        rows = np.hstack(columns).T
        first, back = distinct_rows(rows)
        live, found = [term for term in live if term.of_word], []
        for some in np.array_split(rows[first], 1 + len(first) // BATCH):
            budget.check()
            given = {term: Box.of(x[some[:, 0]]) for term, x in values.items()} | placed(some[:, -1])
            require(all(term.operands[0][0] in values for term in fetched), "a head fetches positions")
            given |= {term: Box.of(values[term.operands[0][0]][some[:, k]]) for k, term in enumerate(fetched, 1)}
            boxes = [*map(Rows(given, len(some)).table, live)]
            require(live and all((x.low == x.high).all() for x in boxes), "rounding may change its values")
            found.append([x.low for x in boxes])
        results = [np.concatenate(each) for each in zip(*found, strict=True)]
        first, numbers = distinct_rows(as_bytes([*map(Box.of, results)]))
        values, fetched = {term: x[first] for term, x in zip(live, results, strict=True)}, following
        numbers = model.readout(values[output])[numbers] if depth == output.depth else numbers
        entries = zip(aligned, np.split(numbers[back], ends[:-1]), strict=True)
        tables = [monoid.simplified(windows, x.reshape(parts[0].shape)) for (windows, parts), x in entries]
    return tables
