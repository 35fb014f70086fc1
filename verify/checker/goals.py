"""A goal is an automaton whose states say which labels a model may give. Goals that are proved stand in for models."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from starfree.base.arrays import Bools, Ints
from starfree.base.budget import Budget
from starfree.verify.checker.errors import Rejected
from starfree.verify.checker.format import Json, integers
from starfree.verify.checker.forms import Form, between, linear
from starfree.verify.checker.machine import ANY, Machine
from starfree.verify.checker.statement import Statement, levels

if TYPE_CHECKING:
    from starfree.verify.checker.model import ModelFile

GOAL: Json = {"language": int, "table": [[int]], "allowed": [[bool]]}


class Goal:
    """`allowed` is by state and label. From a `free` state on, nothing is claimed, not even that there is a label."""

    def __init__(self, data: Json, claim: Statement) -> None:
        self.language, self.table = data["language"], integers(data["table"], len(data["table"]), "a goal")
        self.allowed: Bools = integers([list(map(int, row)) for row in data["allowed"]], 2, "a goal") == 1
        if not 0 <= self.language < len(claim.languages) or not claim.languages[self.language].is_model:
            raise Rejected("a goal is not about a model")
        if not self.allowed.size or self.table.shape != (len(self.allowed), claim.letters):
            raise Rejected("a goal is not an automaton over the claim's letters")
        self.machine = Machine(self.table, np.arange(len(self.table)))  # which labels a word with its state
        self.labels: int = self.allowed.shape[1]
        self.free: Bools = np.asarray(self.allowed.all(1))
        while (self.free != (still := self.free & self.free[self.table].all(1))).any():
            self.free = still

    def require_labels(self, model: ModelFile, scores: int) -> None:
        """Reject a goal that is not about all the labels of a model with so many scores."""
        if self.labels != possible_labels(model, between(*np.zeros((2, 1, scores)))).shape[1]:
            raise Rejected("a goal does not have the labels of its model")

    def require_single_positions(self, model: ModelFile, budget: Budget) -> None:
        """Run the words that take only one position, since onnxruntime has other routines for those."""
        if not model.frame:
            labels, states = model.labels(np.arange(len(model.tokens))[:, None], budget), self.table[0]
            if not self.allows(states, labels):
                raise Rejected("a word of one letter has a wrong label")

    def allows(self, states: Ints, labels: Ints) -> bool:
        return bool((self.free[states] | (labels != ANY) & self.allowed[states, labels]).all())


def possible_labels(model: ModelFile, scores: Form) -> Bools:
    """By row and label, whether some scores in the set may have it."""
    about, unit = model.about, np.eye(scores.centre.shape[1])
    model.readout(np.zeros((1, len(unit)), np.float32))  # which checks that it fits the scores
    if "threshold" in about:
        ends, threshold = linear(scores, unit, 0.0, 0), float(np.float32(about["threshold"]))
        return np.hstack([~(ends.low > threshold), ~(ends.high <= threshold)])
    leads = [linear(scores, unit - unit[:, [k]], 0.0, 0).low for k in range(len(unit))]  # over class k
    wins = np.stack([~(lead > 0).any(1) for lead in leads], 1)
    if "accept" not in about:
        return wins
    accepting = np.arange(len(unit)) == about["accept"]
    return np.column_stack([wins[:, ~accepting].any(1), wins[:, accepting].any(1)])


def confirm_goals(
    claim: Statement, goals: list[Goal], longest: float, budget: Budget, others: Mapping[int, Machine] | None = None
) -> None:
    """Show that no labels that the goals allow make a counterexample. `others` are machines that are already proved."""
    given = {goal.language: goal.machine for goal in goals}
    if len(given) < len(goals):
        raise Rejected("a model has two goals")
    machines = claim.machines({**(others or {}), **given}, longest, budget)
    for length, states in levels(machines, longest, budget):
        for choice in itertools.product(*(range(goal.labels) for goal in goals)):
            budget.check()
            labels = [each.labels[at] for each, at in zip(machines, states.T, strict=True)]
            possible = np.ones(len(states), bool)
            for goal, label in zip(goals, choice, strict=True):
                at = states[:, goal.language]
                labels[goal.language] = np.where(goal.free[at], ANY, label)
                possible &= goal.allowed[at, label]
            if (possible & claim.violated(labels)).any():
                raise Rejected(f"it does not rule out a counterexample of length {length}")
