"""The part `boxes`: boxes of a recurrent network's states, each beside a state of its goal.

A box of age t claims that, from any state in it, all words of up to `longest - t` more letters get allowed labels.
That follows by induction on the word if its images have such labels until they lie in a box that is no older than
they are. An invariant is the case in which every age is 0.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from starfree.base.arrays import Bools, Floats, Ints
from starfree.base.budget import Budget
from starfree.verify.checker import forms
from starfree.verify.checker.errors import NoRule, Rejected
from starfree.verify.checker.format import Json, Part, integers
from starfree.verify.checker.forms import Form
from starfree.verify.checker.goals import GOAL, Goal, confirm_goals, possible_labels
from starfree.verify.checker.model import ModelFile
from starfree.verify.checker.recurrent.recurrence import Recurrence
from starfree.verify.checker.statement import Statement

# A cut is (box, piece, entry, value). A whole box is its piece 1, and the halves of piece k are 2k and 2k + 1.
COVER: Json = {"age": int, "low": [[float]], "high": [[float]], "state": [int], "cuts": [(int, int, int, float)]}
DEEPEST = 20  # letters, within which an image must come to lie in a box
SLOPES = 1 << 16  # of one batch of boxes


class Boxes:
    """The boxes of some covers, and the `pieces` into which they are cut: lows, highs, and the box of each."""

    def __init__(self, covers: list[Json], goal: Goal, width: int, longest: float) -> None:
        self.goal, self.longest, boxes, pieces = goal, longest, list[Any](), list[Any]()
        for cover in covers:
            cuts = {(box, piece): (entry, value) for box, piece, entry, value in cover["cuts"]}
            rows, entries = [*cover["low"], *cover["high"]], [entry for entry, _ in cuts.values()]
            if not len(cover["low"]) == len(cover["high"]) == len(cover["state"]) or {*map(len, rows)} - {width}:
                raise Rejected("its boxes do not fit the network")
            integers(entries, width, "a cut")
            for box, (low, high, state) in enumerate(zip(cover["low"], cover["high"], cover["state"], strict=True)):
                waiting = [(1, low, high)]
                for piece, below, above in waiting:  # which grows
                    if cut := cuts.get((box, piece)):
                        lower, upper = ([*x[: cut[0]], cut[1], *x[cut[0] + 1 :]] for x in (above, below))
                        waiting += [(2 * piece, below, lower), (2 * piece + 1, upper, above)]
                    else:
                        pieces.append((below, above, len(boxes)))
                boxes.append((low, high, state, cover["age"]))
        if not boxes:
            raise Rejected("it has no boxes")
        lows, highs, states, ages = zip(*boxes, strict=True)
        self.low, self.high = np.array(lows), np.array(highs)
        self.state, self.age = integers(states, len(goal.table), "a box"), integers(ages, 1 << 40, "a box")
        below, above, owner = map(np.array, zip(*pieces, strict=True))
        if not (np.isfinite([below, above]).all() and (below <= above).all()):
            raise Rejected("a box is empty or has no bounds")
        needed = ~goal.free[self.state[owner]] & (self.age[owner] < longest)
        self.pieces: tuple[Floats, Floats, Ints] = below[needed], above[needed], owner[needed]

    def open(self, low: Floats, high: Floats, state: Ints, age: Ints) -> Bools:
        """Which of these sets must be followed further, since no box speaks for them."""
        found = ~self.goal.free[state] & (age < self.longest)
        maybe = found[:, None] & (state[:, None] == self.state) & (age[:, None] >= self.age)
        rows, boxes = np.nonzero(maybe & (low[:, :1] >= self.low[:, 0]) & (high[:, :1] <= self.high[:, 0]))
        for k in range(1, low.shape[1]):
            inside = (low[rows, k] >= self.low[boxes, k]) & (high[rows, k] <= self.high[boxes, k])
            rows, boxes = rows[inside], boxes[inside]
        found[rows] = False
        return np.asarray(found)


def check(claim: Statement, part: Part, budget: Budget) -> str:
    stored = part.fitted({"models": [GOAL | {"covers": [COVER]}]})["models"]
    goals = [Goal(each, claim) for each in stored]
    confirm_goals(claim, goals, part.longest, budget)
    count = 0
    for goal, each in zip(goals, stored, strict=True):
        if not isinstance(model := claim.languages[goal.language], ModelFile):
            raise NoRule(f"the small checker does not read {model.name}")
        network = Recurrence(model)
        boxes = Boxes(each["covers"], goal, sum(x.size for x in network.initial), part.longest)
        with np.errstate(all="ignore"):
            _Images(network, boxes, budget).confirm()
        count += len(boxes.state)
    claim.assumptions.extend(forms.ASSUMPTIONS)
    return f"{count:,} boxes of states hold every run"


class _Images:
    def __init__(self, network: Recurrence, boxes: Boxes, budget: Budget) -> None:
        self.network, self.boxes, self.goal, self.budget, model = network, boxes, boxes.goal, budget, network.model
        count = len(model.tokens)
        self.prefix, self.suffix = np.split(np.arange(count, len(network.ids)), [len(model.prefix)])
        alike = np.hstack([self.goal.table.T, *(table[:count] for table in network.tables.values())])
        self.letters = np.unique(alike, axis=0, return_index=True)[1]
        self.goal.require_labels(model, network.classes)

    def confirm(self) -> None:
        states, zero = self._sets(*[np.hstack(self.network.initial)] * 2), np.zeros(1, np.int64)
        for token in self.prefix:
            states = self.network.step(states, token)[0]
        self._follow_open(states, zero, zero, DEEPEST)
        low, high, box = self.boxes.pieces
        for start in range(0, len(box), size := 1 + SLOPES // low.shape[1] ** 2):
            rows = slice(start, start + size)
            self._follow(
                self._sets(low[rows], high[rows]), self.boxes.state[box[rows]], self.boxes.age[box[rows]], DEEPEST
            )

    def _sets(self, low: Floats, high: Floats) -> list[Form]:
        ends = np.cumsum([0, *(x.size for x in self.network.initial)]).tolist()
        return [forms.between(low[:, a:b], high[:, a:b]).named(a) for a, b in zip(ends, ends[1:], strict=False)]

    def _follow(self, states: Sequence[Form], at: Ints, age: Ints, left: int) -> None:
        """Check the labels of the images under each letter, and follow those that no box speaks for."""
        if not left:
            raise Rejected("a word leads out of its boxes")
        for letter in self.letters:
            self.budget.check()
            after, scores = ended, _ = self.network.step(states, letter)
            for token in self.suffix:
                ended, scores = self.network.step(ended, token)
            if (
                possible_labels(self.network.model, scores) & ~self.goal.allowed[reached := self.goal.table[at, letter]]
            ).any():
                raise Rejected("the bounds on a box allow a wrong label")
            self._follow_open(after, reached, age + 1, left - 1)

    def _follow_open(self, states: Sequence[Form], at: Ints, age: Ints, left: int) -> None:
        low, high = np.hstack([x.low for x in states]), np.hstack([x.high for x in states])
        if len(rows := np.flatnonzero(self.boxes.open(low, high, at, age))):
            self._follow([x.take(rows) for x in states], at[rows], age[rows], left)
