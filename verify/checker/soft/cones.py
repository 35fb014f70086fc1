"""The part `cones`, for a model whose label is a function of letter counts.

The counts of the words of up to `listed` letters are listed, and bounded in groups. Beyond that, each cone of counts is
halved until its labels are among those that it states, and z3 shows that the cones leave no word open.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
import z3

from starfree.base import limits
from starfree.base.arrays import Bools, Floats, Ints, distinct_rows
from starfree.base.budget import Budget
from starfree.verify.checker.errors import NoRule, Rejected, require
from starfree.verify.checker.format import Json, Part, integers
from starfree.verify.checker.goals import GOAL, Goal, confirm_goals
from starfree.verify.checker.machine import check_size, explore, sample_words
from starfree.verify.checker.soft.counts import Counts
from starfree.verify.checker.soft.enclosure import ASSUMPTION
from starfree.verify.checker.solver import solution
from starfree.verify.checker.statement import Statement
from starfree.verify.checker.transformers.lift import lift

# A cone has the counts that lie between `low` and `high` times that of the letter `pivot`, and so does the number 1.
CONE: Json = {"read": int, "pivot": int, "low": [float], "high": [float], "longest": int, "allowed": [bool]}
MOST_PIECES, AT_ONCE = 200_000, 100_000  # of one cone; rows that are listed


def check(claim: Statement, part: Part, budget: Budget) -> str:
    data = part.fitted({"model": GOAL, "listed": int, "cones": [CONE]})
    confirm_goals(claim, [goal := Goal(data["model"], claim)], part.longest, budget)
    require(part.longest < math.inf, "rounding errors grow with the length, and nothing limits it")
    network = lift(claim.languages[goal.language], part.longest, budget)
    goal.require_labels(network.model, network.output.example.size)
    goal.require_single_positions(network.model, budget)
    proof, listed = _Proof(Counts(network, part.longest, budget), goal), max(0, min(data["listed"], int(part.longest)))
    proof.compare(part.longest)
    proof.list_counts(listed)
    if listed < part.longest:
        proof.solve(data["cones"], listed, int(part.longest))
    claim.assumptions.append(ASSUMPTION)
    return f"letter counts listed up to {listed:,} letters, and {len(data['cones']):,} cones of them bounded"


class _Proof:
    """Its states are those of the goal, each with the token that the model `reads`."""

    def __init__(self, counts: Counts, goal: Goal) -> None:
        self.counts, self.budget, model = counts, counts.budget, counts.model
        self.letters, tokens = len(model.tokens), len(model.ids)

        def read(before: int, letter: int) -> int:
            if not counts.reads:
                return 0
            if counts.network.end:
                return tokens - 1 if model.suffix else letter
            if model.prefix:
                return self.letters
            return letter if before < 0 else before

        def successors(state: tuple[int, int]) -> list[tuple[int, int]]:
            return [(after, read(state[1], letter)) for letter, after in enumerate(goal.table[state[0]].tolist())]

        self.table, codes = explore((0, -1), successors, lambda x: x[0] * tokens + max(x[1], 0), self.budget)
        states, self.reads = np.divmod(codes, tokens)
        self.free, self.allowed = goal.free[states], np.column_stack([goal.allowed, goal.free])[states]

    def compare(self, longest: float) -> None:
        """As a guard on the rules, some words' true scores must lie within the bounds for their counts."""
        for word, *_ in sample_words(self.letters, longest):
            state = functools.reduce(lambda before, letter: self.table[before, letter], word, 0)
            box, output = np.append(np.bincount(word, minlength=self.letters), 1.0)[None], self.counts.network.output
            found = self.counts.enclosure(output, self.reads[state], box, box, np.array([len(word)], float))
            found.require_holds(output, self.counts.model.scores(word.tolist()))

    def list_counts(self, longest: int) -> None:
        rows, waiting = np.zeros((1, 1 + self.letters), np.int64), list[Ints]()  # a state, and the counts
        for length in range(1, longest + 1):
            self.budget.check()
            more = (rows[:, None, 1:] + np.eye(self.letters, dtype=np.int64)).reshape(-1, self.letters)
            rows = np.column_stack([self.table[rows[:, 0]].ravel(), more])
            check_size(len(rows := rows[distinct_rows(rows)[0]]))
            waiting.append(rows := rows[~self.free[rows[:, 0]]])
            if length == longest or sum(map(len, waiting)) > AT_ONCE:
                found, waiting = np.concatenate(waiting), []
                for read in np.unique(self.reads[found[:, 0]]).tolist():
                    own = found[self.reads[found[:, 0]] == read]
                    self._bound_in_groups(read, own[:, 1:], self.allowed[own[:, 0]])

    def _bound_in_groups(self, read: int, counts: Ints, allowed: Bools) -> None:
        lengths = counts.sum(1).astype(float)
        points, group = np.column_stack([counts, np.ones(len(counts))]) / lengths[:, None], np.zeros(len(counts), int)
        rows = np.arange(len(counts))
        while len(rows):
            rows = rows[np.argsort(group[rows], kind="stable")]
            _, starts, own = np.unique(group[rows], return_index=True, return_inverse=True)
            low, high = np.minimum.reduceat(points[rows], starts), np.maximum.reduceat(points[rows], starts)
            labels = self.counts.labels(read, low, high, np.maximum.reduceat(lengths[rows], starts))
            doubted, (axis, middle) = (labels[own] & ~allowed[rows]).any(1), _cuts(low, high)
            if (doubted & (low == high).all(1)[own]).any():
                raise NoRule("its bounds leave a label in doubt on one vector of counts")
            group[rows] = 2 * own + (points[rows, axis[own]] > middle[own])
            rows = rows[doubted]

    def _bound_cone(self, read: int, low: Floats, high: Floats, longest: int, allowed: Bools) -> None:
        low, high, pieces = low[None].copy(), high[None], 0
        low[:, -1] = np.maximum(low[:, -1], (1 - 1e-9) / longest)
        while len(low := low[(kept := (low <= (high := np.where(high < low[:, -1:], 0, high))).all(1))]):
            high = high[kept]  # a letter that occurs does so at least once
            if (pieces := pieces + len(low)) > MOST_PIECES:
                raise NoRule("its bounds leave a label in doubt on a cone of counts")
            lengths = np.minimum(longest, high[:, :-1].sum(1) / low[:, -1] + 1)
            doubted = (self.counts.labels(read, low, high, lengths) & ~allowed).any(1)
            (axis, middle), rows = _cuts(low[doubted], high[doubted]), np.arange(doubted.sum())
            low, high = np.tile(low[doubted], (2, 1)), np.tile(high[doubted], (2, 1))
            high[rows, axis] = low[rows + len(rows), axis] = middle

    def solve(self, cones: list[Json], listed: int, longest: int) -> None:
        solver, ends, counts = self._parikh_image()
        solver.add(z3.Sum(counts) > listed, z3.Sum(counts) <= longest, z3.Or([*ends[~self.free]], solver.ctx))
        for cone in cones:
            (low, high), allowed = _bounds(cone, self.letters), np.array([*cone["allowed"], False])
            if len(allowed) != self.allowed.shape[1] or not 1 <= cone["longest"] <= limits.SOLVED_LENGTH << 8:
                raise Rejected("a cone does not fit the claim")
            read, pivot = int(integers(cone["read"], len(self.counts.ids), "a cone")), counts[cone["pivot"]]
            self._bound_cone(read, low, high, cone["longest"], allowed)
            inside = [z3.Sum(counts) <= cone["longest"], pivot >= 1]
            for x, least, most in zip([*counts, 1], low.tolist(), high.tolist(), strict=True):
                (a, b), (c, d) = least.as_integer_ratio(), most.as_integer_ratio()
                inside += [a * pivot <= b * x, c * pivot >= d * x]
            served = (self.reads == read) & ~(allowed & ~self.allowed).any(1)
            solver.add(z3.Not(z3.And(*inside, z3.Or([*ends[served]], solver.ctx))))
        if solution(solver, self.budget) is not None:
            raise Rejected("its cones leave out the counts of some word")

    def _parikh_image(self) -> tuple[z3.Solver, Any, list[Any]]:
        """A word takes each edge some number of times, and enters each state that it reaches from an earlier one."""
        check_size(self.table.size, 4 * limits.SMT_TRANSITIONS)
        solver, states = z3.Solver(ctx=(context := z3.Context())), range(len(self.table))
        flow = np.array([z3.FreshInt(ctx=context) for _ in self.table.flat], object).reshape(self.table.shape)
        ends, order = np.array([z3.FreshBool(ctx=context) for _ in states]), [z3.FreshInt(ctx=context) for _ in states]
        solver.add(*(each >= 0 for each in flow.flat))
        for state in states:
            entering = [(source, flow[source, letter]) for source, letter in np.argwhere(self.table == state).tolist()]
            arrivals = z3.Sum([z3.IntVal(int(state == 0), context), *(each for _, each in entering)])
            solver.add(arrivals == z3.Sum([*flow[state]]) + z3.If(ends[state], 1, 0))
            earlier = (z3.And(each > 0, order[source] < order[state]) for source, each in entering)
            solver.add(*[z3.Or(arrivals == 0, *earlier)] * (state > 0))
        return solver, ends, [z3.Sum([*each]) for each in flow.T]


def _bounds(cone: Json, letters: int) -> tuple[Floats, Floats]:
    low, high = np.array(cone["low"]), np.array(cone["high"])
    integers(cone["pivot"], letters, "a cone")
    if not (low.shape == high.shape == (letters + 1,) and ((low >= 0) & (low <= high) & (high <= 1e9)).all()):
        raise Rejected("a cone does not fit the claim")
    return low, high


def _cuts(low: Floats, high: Floats) -> tuple[Ints, Floats]:
    """The column of each box whose range is widest for its size, and a point in it that is below its top."""
    floor = np.maximum(low, low[:, -1:] / 4)
    axis, rows = np.where(high > low, np.maximum(high / floor, 1), 0).argmax(1), np.arange(len(low))
    middle = np.sqrt(floor * high)[rows, axis]
    return axis, np.where((middle >= low[rows, axis]) & (middle < high[rows, axis]), middle, low[rows, axis])
