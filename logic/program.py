"""Programs: B-RASP (Yang, Chiang and Angluin 2024) with finite values in place of Booleans.

A variable has one small non-negative integer at each position of the framed word, prefix + word + suffix.
Formulas, automata and finite-state models all become programs. A variable with `backwards` set looks right instead of
left: it is the mirror image of what its docstring says.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from starfree.automata.alphabet import Alphabet
from starfree.base import limits
from starfree.base.arrays import FEW, Bools, Floats, Ints, Numbering, distinct_rows
from starfree.base.budget import Budget
from starfree.base.errors import LimitReached
from starfree.base.order import operands_first

NO_LABEL = -1  # the label of a word that a model cannot run, or on which it yields NaN

# Entry (a, b) scores `keys[b]` for `queries[a]`; higher wins. Never NaN, and the same for a pair in every call.
Scores = Callable[[Ints, Ints], Floats]


class Table:
    """A function from tuples of values to values, computed in batches on demand and remembered.

    `compute` may number its results by first appearance, so values mean nothing outside one process. It may
    raise `Undecided`. Unless the table is `total`, it is asked only about tuples that occur on some word.
    """

    def __init__(self, arity: int, compute: Callable[[Ints], Ints], total: bool = False) -> None:
        self.compute, self.total = compute, total
        self.rows: Ints = np.zeros((0, arity), np.int32)
        self.values: Ints = np.zeros(0, np.int32)
        self._numbering = Numbering()

    def __call__(self, rows: Ints) -> Ints:
        if len(rows) <= FEW and len(self.rows):
            found = self._numbering.find(rows.astype(np.int32, copy=False))
            if found.min(initial=0) >= 0:
                return self.values[found]
        first, ids = distinct_rows(rows)
        asked = rows[first].astype(np.int32)
        found = self._numbering.find(asked)
        if len(missing := asked[found < 0]):
            if len(self.rows) + len(missing) > limits.TABLE_ROWS:
                raise LimitReached(f"a table grew past the limit of {limits.TABLE_ROWS:,} rows", "Try --max-length.")
            self.values = np.concatenate([self.values, self.compute(missing).astype(np.int32)])
            self.rows = np.concatenate([self.rows, missing])
            found[found < 0] = self._numbering.add(missing)[0]
        return self.values[found[ids]]


@dataclass(frozen=True, eq=False, repr=False)
class Variable:
    name: str = field(default="", kw_only=True)

    @cached_property
    def inputs(self) -> tuple[Variable, ...]:
        """The variables among its fields, in order."""
        values = [getattr(self, each.name) for each in fields(self)]
        flat = [item for value in values for item in (value if isinstance(value, tuple) else [value])]
        return tuple(item for item in flat if isinstance(item, Variable))


@dataclass(frozen=True, eq=False, repr=False)
class Letter(Variable):
    """The number of the letter, or of the prefix or suffix token, at each position. Not for propositional alphabets."""


@dataclass(frozen=True, eq=False, repr=False)
class Atom(Variable):
    """A flag that is 1 where symbol `index` is the letter or, if the alphabet is propositional, is true in it."""

    index: int


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Variable):
    value: int


@dataclass(frozen=True, eq=False, repr=False)
class Position(Variable):
    """The position i, from 0, folded into a lasso: from `threshold` on, `threshold + (i - threshold) % period`."""

    threshold: int
    period: int = 1
    backwards: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Gate(Variable):
    """A connective on variables whose values are 0 and 1."""

    op: Literal["not", "and", "or", "xor"]
    args: tuple[Variable, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Map(Variable):
    """A position-wise function."""

    args: tuple[Variable, ...]
    table: Table


@dataclass(frozen=True, eq=False, repr=False)
class Shift(Variable):
    """The value of `arg` at the previous position, and `default` at the first."""

    arg: Variable
    default: int = 0
    backwards: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Since(Variable):
    """LTL's `keep S goal` on flags: `goal`, or `keep` and itself at the previous position. Backwards, it is `U`."""

    keep: Variable
    goal: Variable
    backwards: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Attention(Variable):
    """Unique hard attention to one side.

    Position i takes `value` from the j with `near <= i - j <= far` whose `key` scores highest for its `query`.
    Ties go to the nearest such j if `nearest`, else to the farthest. With no j, it takes its own `default`.
    """

    query: Variable
    key: Variable
    value: Variable
    default: Variable
    scores: Scores
    nearest: bool
    near: int = 0  # 0, or 1 for a strict mask
    far: int | None = None
    backwards: bool = False
    # A short cut for large heads: maps each query to a representative that gives all these keys the same scores.
    group_queries: Callable[[Ints, Ints, Budget], Ints] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Run(Variable):
    """The state of an automaton, from state 0, once it has read `arg` up to and including this position."""

    arg: Variable
    delta: Ints  # delta[state, value of arg]
    backwards: bool = False


Side = Literal["left", "right", "both"]


class CountingRule(ABC):
    """The rule by which a counting head computes its value. Row m has `counts[m, k]` keys of score `scores[m, k]`."""

    @abstractmethod
    def scores(self, queries: Ints, keys: Ints) -> Floats:
        """Score keys for queries, as `Scores` does. Adding a number to a whole row changes nothing."""

    @abstractmethod
    def spent(self, scores: Floats, counts: Ints) -> Bools:
        """Tell, for each score, whether such a key gets no weight now, nor after any further keys."""

    @abstractmethod
    def saturated(self, scores: Floats, counts: Ints) -> Ints:
        """Cap the counts: return counts, no larger, that give the same values after any further keys."""

    @abstractmethod
    def read(self, scores: Floats, values: Ints, counts: Ints) -> Ints:
        """Compute the head's value. `values[k]` is the value of those keys, or negative if they are spent."""


@dataclass(frozen=True, eq=False, repr=False)
class CountingAttention(Variable):
    """A head that depends on how often each key and value occurs up to this position, inclusive, or on `both_sides`."""

    query: Variable
    key: Variable
    value: Variable
    rule: CountingRule
    backwards: bool = False
    both_sides: bool = False


@dataclass
class Fidelity:
    """How far a program is known to match its source. Filling tables tightens it, so read it after a proof."""

    horizon: float = math.inf  # exact on words of up to this many letters; the source runs longer ones too
    reason: str = ""  # what sets the horizon
    margins: dict[str, float] = field(default_factory=dict)
    assumptions: list[str] = field(default_factory=list)

    def shorten(self, letters: float, reason: str) -> None:
        if letters < self.horizon:
            self.horizon, self.reason = letters, reason

    def note_margin(self, name: str, margin: float) -> None:
        if margin < self.margins.get(name, math.inf):
            self.margins[name] = margin


class Padding(NamedTuple):
    """The pads that fill the `room` for letters which a word leaves. They lie outside the frame, but for its ends."""

    value: int
    room: int
    left: bool
    outside: int = 0  # values of the frame that lie beyond the pads
    least: int = 0  # letters and pads together, on fewer of which the program means nothing


@dataclass(frozen=True, eq=False)
class Program:
    """Labels a word by `output` at the first or last position of the framed word.

    Frame values are `alphabet.size` and up. With no frame, the empty word has no position and gets `empty_label`.
    Only `simulate` and `logic.explicit` read `padding`, so a `Language` never hands out a program that has any.
    """

    alphabet: Alphabet
    output: Variable
    read_last: bool = True
    prefix: tuple[int, ...] = ()
    suffix: tuple[int, ...] = ()
    empty_label: int = 0
    fidelity: Fidelity = field(default_factory=Fidelity)
    has_empty: bool = True  # if not, the frame around the empty word means nothing, and is best not computed
    padding: Padding | None = None

    def for_length(self, letters: int) -> Program:
        """Return the program for words of this length, with their pads as part of the frame."""
        if not (padding := self.padding):
            return self
        frame = self.prefix if padding.left else self.suffix
        at = padding.outside if padding.left else len(frame) - padding.outside
        frame = frame[:at] + (padding.value,) * (padding.room - letters) + frame[at:]
        return replace(self, prefix=frame, padding=None) if padding.left else replace(self, suffix=frame, padding=None)

    @cached_property
    def variables(self) -> list[Variable]:
        """All variables that `output` depends on, inputs before their users."""
        return in_order([self.output])


def in_order(roots: Iterable[Variable]) -> list[Variable]:
    return operands_first(roots, lambda variable: variable.inputs)
