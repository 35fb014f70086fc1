"""A recurrence: the step that takes a state and a token to the next state and the scores."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from starfree.base.arrays import Array, Floats, Ints
from starfree.extract.bounds.zonotopes import Zonotope, stacked
from starfree.extract.recurrence.operations import Operation, joined

Wire = int  # the number of a vector within one step
CHAIN = 64  # steps, after which a long chain of them forgets its symbols
MOST_BLOCKS = 8  # of slopes that wait to be summed


class UnreadableError(Exception):
    """A node is no part of a recurrence that can be bounded. The message completes a sentence about that node."""


class Step(NamedTuple):
    result: Wire
    operation: Operation
    operands: tuple[Wire, ...]


class State(NamedTuple):
    """A vector that is carried along the word: one step's `after` is the next step's `before`."""

    before: Wire
    after: Wire
    initial: Array


@dataclass
class Wiring:
    """A recurrence under construction. A wire that depends on no state is computed at once, for every token."""

    widths: list[int] = field(default_factory=list)
    tables: dict[Wire, tuple[Array, Zonotope]] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    states: list[State] = field(default_factory=list)

    def wire(self, width: int) -> Wire:
        self.widths.append(width)
        return len(self.widths) - 1

    def table(self, values: Array) -> Wire:
        """Add an exact float32 vector, given one row for each token or one for all."""
        values = values.reshape(len(values), 1, -1)
        wire, wide = self.wire(values.shape[2]), values.astype(np.float64)
        self.tables[wire] = values, Zonotope.between(wide, wide)
        return wire

    def apply(self, operation: Operation, *operands: Wire, width: int | None = None) -> Wire:
        """Add a step. Its result is as wide as its first operand, unless `width` is given."""
        wire = self.wire(self.widths[operands[0]] if width is None else width)
        if all(each in self.tables for each in operands):
            values, sets = zip(*(self.tables[each] for each in operands), strict=True)
            self.tables[wire] = operation.run(*values), operation.bound(*sets)
        else:
            self.steps.append(Step(wire, operation, operands))
        return wire


class Sets(NamedTuple):
    """Sets of states, as one zonotope for each carried vector. They use the symbols below `symbols`."""

    parts: Sequence[Zonotope]
    symbols: int
    rows: int

    def ends(self) -> tuple[Floats, Floats]:
        return joined([x.low for x in self.parts]), joined([x.high for x in self.parts])

    def picked(self, tokens: Ints, rows: Ints) -> Sets:
        return Sets([x.picked(tokens, rows) for x in self.parts], self.symbols, len(rows))

    @staticmethod
    def stacked(each: Sequence[Sets]) -> Sets:
        """Return the rows of sets that were picked after equally many steps."""
        parts = [stacked(same) for same in zip(*(x.parts for x in each), strict=True)]
        return Sets(parts, each[0].symbols, sum(x.rows for x in each))


class Recurrence:
    """A model that starts in `initial`, takes one step for each token, and gives the scores of the last step.

    Tokens are numbered as rows of the tables: first the letters, then `prefix`, `suffix` and `pad`. A model with a
    `pad` has a fixed number of `positions`, and fills those in front of the prefix with it.
    """

    def __init__(
        self, wiring: Wiring, scores: Wire, letters: int, prefix: int, suffix: int, positions: int | None
    ) -> None:
        self.steps, self.states, self.scores, self.classes = wiring.steps, wiring.states, scores, wiring.widths[scores]
        self.letters, self.positions, self.pad = letters, positions, letters + prefix + suffix
        self.prefix, self.suffix = range(letters, letters + prefix), range(letters + prefix, self.pad)
        self.initial = np.concatenate([state.initial for state in self.states])
        self.width, self._starts = len(self.initial), np.cumsum([0, *(len(each.initial) for each in self.states)])
        used = {scores, *(wire for step in self.steps for wire in step.operands), *(x.after for x in self.states)}
        self._tables = {wire: table for wire, table in wiring.tables.items() if wire in used}

    def signatures(self) -> Floats:
        """Return a row for each letter. It holds all that `bound` reads of that letter."""
        sets = [table.of_tokens(np.arange(self.letters)) for _, table in self._tables.values()]
        columns = [part[:, 0] for x in sets for part in (x.low, x.high, x.centre, x.rest)]
        return np.hstack([np.zeros((self.letters, 0)), *columns])

    def _parts(self, states: Array) -> list[Array]:
        return np.split(states[None], self._starts[1:-1], 2)

    def run(self, states: Array, tokens: Ints) -> tuple[Array, Array]:
        """Return roughly the next states and the scores, by token and by row of `states`."""
        values = {wire: table[tokens % len(table)] for wire, (table, _) in self._tables.items()}
        values.update(zip((state.before for state in self.states), self._parts(states), strict=True))
        with np.errstate(all="ignore"):
            for result, operation, operands in self.steps:
                values[result] = operation.run(*(values[wire] for wire in operands))
        after, lead = joined([values[state.after] for state in self.states]), (len(tokens), len(states))
        return np.broadcast_to(after, (*lead, self.width)), np.broadcast_to(values[self.scores], (*lead, self.classes))

    def boxes(self, low: Floats, high: Floats) -> Sets:
        """Return the sets of states between these rows."""
        parts = map(Zonotope.between, self._parts(low), self._parts(high))
        return Sets(
            [x.named(first) for x, first in zip(parts, self._starts.tolist(), strict=False)], self.width, len(low)
        )

    @np.errstate(all="ignore")
    def bound(self, sets: Sets, tokens: Ints) -> tuple[Sets, Zonotope]:
        """Enclose the next states and the scores, by token and by row of `sets`. Raises `UnboundedError`."""
        values = {wire: table.of_tokens(tokens) for wire, (_, table) in self._tables.items()}
        values.update(zip((state.before for state in self.states), sets.parts, strict=True))
        firsts = {
            state.after: sets.symbols + int(first) for state, first in zip(self.states, self._starts, strict=False)
        }
        for result, operation, operands in self.steps:
            found = operation.bound(*(values[wire] for wire in operands))
            found = found.tightened() if result in firsts or len(found.blocks) > MOST_BLOCKS else found
            values[result] = found.named(firsts[result]) if result in firsts else found
        return Sets([values[state.after] for state in self.states], sets.symbols + self.width, sets.rows), values[
            self.scores
        ]

    def along(self, sets: Sets, tokens: Iterable[int]) -> Iterator[tuple[Sets, Zonotope]]:
        """Yield the states and the scores after each of these tokens."""
        for token in tokens:
            if sets.symbols > CHAIN * self.width:
                sets = Sets([Zonotope.between(x.low, x.high) for x in sets.parts], 0, sets.rows)
            sets, scores = self.bound(sets, np.array([token]))
            yield sets, scores

    def framed(self, word: Sequence[int]) -> list[int]:
        """Return the tokens that the model reads for a word."""
        tokens = [*self.prefix, *word, *self.suffix]
        return [self.pad] * ((self.positions or 0) - len(tokens)) + tokens
