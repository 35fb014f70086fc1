"""The part `lemmas`, for a claim about specifications alone: formulas that are true at every position of every word.

z3 proves each by induction on the position, from the left or from the right, and may then assume it. The last step
shows in the same way that no word is a counterexample. Nothing that a certificate says is taken on trust, since any
formula has a meaning, and so has any automaton that it runs.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import z3

from starfree.base import limits
from starfree.base.arrays import Ints
from starfree.base.budget import Budget
from starfree.verify.checker.errors import NoRule, Rejected, require
from starfree.verify.checker.format import Json, Part, integers
from starfree.verify.checker.machine import check_size
from starfree.verify.checker.solver import solution
from starfree.verify.checker.specifications.formulas import ARITHMETIC, LEAVES, Formula
from starfree.verify.checker.specifications.read import Specification
from starfree.verify.checker.statement import Statement

STEP: Json = {"backwards": bool, "depth": int}
SHAPE: Json = {"runs": [[[int]]], "rows": [(str, [int])], "lemmas": [STEP | {"row": int}], "last": STEP}
ARITY = dict.fromkeys([*LEAVES, "!", "Y", "X", "#"], 1) | dict.fromkeys([*ARITHMETIC, "&", "S", "U"], 2) | {"?": 3}
TEMPORAL = ("Y", "X", "S", "U", "#", "run")


def check(claim: Statement, part: Part, budget: Budget) -> str:
    data, theory = part.fitted(SHAPE), Theory(claim, part.longest, budget)
    for table in data["runs"]:
        theory.runs.append(integers(table, len(table), "an automaton"))
        if theory.runs[-1].shape[1:] != (claim.letters,):
            raise Rejected("an automaton is not one over the claim's letters")
    places = theory.added([(op, *args) for op, args in data["rows"]])
    goals = [(places[integers(each["row"], len(places), "a lemma")], each) for each in data["lemmas"]]
    for goal, step in [*goals, (theory.goal(data["last"]["backwards"]), data["last"])]:
        if theory.failure(goal, step["backwards"], step["depth"]) is not None:
            raise Rejected("induction does not prove one of its lemmas, or they allow a counterexample")
        theory.proved.append(goal)
    return f"z3 confirms {len(goals):,} lemmas by induction, and that they leave no counterexample"


class Theory(Formula):
    """The claim's languages as formulas in one table, and those that are `proved` on words of up to `longest`."""

    def __init__(self, claim: Statement, longest: float, budget: Budget) -> None:
        super().__init__(claim.symbols, claim.propositional)
        self.claim, self.longest, self.budget, self.context = claim, longest, budget, z3.Context()
        self.runs, self.proved, self.roots = list[Ints](), list[int](), list[tuple[int, bool]]()
        for each in claim.languages:
            if not isinstance(each, Specification):
                raise NoRule(f"the small checker has no formula for {each.name}")
            if each.formula:
                self.roots.append((self.added(list(each.formula.rows))[each.formula.root], each.formula.read_last))
                continue
            delta, labels = each.machine(np.inf, budget)
            require(labels.max() <= 1, f"{each.name} has more than two labels")
            state, accepting = self.make("run", len(self.runs)), np.flatnonzero(labels).tolist()
            self.runs.append(delta)
            rejects = self.every(self.make("!", self.equal(state, self.make("number", k))) for k in accepting)
            self.roots.append((self.make("!", rejects), True))
        self._own_runs = len(self.runs)

    def stored(self, lemmas: Sequence[tuple[int, bool, int]], backwards: bool, depth: int) -> Json:
        """The data of a part with these lemmas, each a row with the direction and the depth of its induction."""
        return {
            "runs": self.runs[self._own_runs :],
            "rows": [(op, args) for op, *args in self.rows],
            "lemmas": [{"row": row, "backwards": way, "depth": steps} for row, way, steps in lemmas],
            "last": {"backwards": backwards, "depth": depth},
        }

    def added(self, rows: Sequence[tuple[Any, ...]]) -> list[int]:
        """Add another table, and return the place of each of its rows."""
        places: list[int] = []
        for op, *args in rows:
            below = {"atom": len(self.symbols), "run": len(self.runs)}.get(op, len(places))
            if ARITY.get(op) != len(args) or (op != "number" and not 0 <= min(args) <= max(args) < below):
                raise Rejected("a formula is malformed")
            if op == "%" and not (rows[args[1]][0] == "number" and rows[args[1]][1] > 0):
                raise Rejected("a formula may divide by zero")
            places.append(self.make(op, *(args if op in LEAVES else [places[k] for k in args])))
        return places

    def at_end(self, last: bool) -> int:
        return self.make("!", self.make("X" if last else "Y", self.make("number", 1)))

    def accepts(self, k: int, last: bool) -> int:
        """A formula that tells, at the last position or at the first, whether language `k` accepts the word."""
        root, read_last = self.roots[k]
        there = self.make("&", self.at_end(read_last), root)
        return root if read_last == last else self.make("S" if last else "U", self.make("number", 1), there)

    def goal(self, backwards: bool) -> int:
        """A formula that is false only where the reading of a counterexample ends."""
        accepts = [self.accepts(k, not backwards) for k in range(len(self.roots))]
        labels = np.array([*itertools.product((0, 1), repeat=len(accepts))])
        cases = (
            [self.at_end(not backwards), *(f if x else self.make("!", f) for f, x in zip(accepts, row, strict=True))]
            for row in labels[self.claim.violated([*labels.T])]
        )
        return self.every(self.make("!", self.every(case)) for case in cases)

    def failure(self, goal: int, backwards: bool, depth: int, shown: Sequence[int] = ()) -> list[int] | None:
        """Return None if `goal` is true at the first `depth` positions, and after any `depth` at which it is.

        Otherwise return the values of the formulas `shown` where it fails.
        """
        check_size((depth := max(0, int(min(depth, self.longest)))) * len(self.rows), limits.STATES)
        window = _Window(self, depth + 1)
        order = list(range(depth + 1))[:: -1 if backwards else 1]
        for count, at in enumerate(order[: int(min(depth + 1, self.longest))]):
            from_end = [z3.Not(window.exists[depth + 1 if backwards else -1])] * (count < depth)
            window.solver.add(window.exists[at])
            if (found := solution(window.solver, self.budget, z3.Not(window.truth(goal, at)), *from_end)) is not None:
                return [found.eval(window.number(k, at), True).as_long() for k in shown]
            window.solver.add(window.truth(goal, at))
        return None


class _Window:
    """Some positions in a row, each of which may exist in a word. One more on each side has unknown memories."""

    def __init__(self, theory: Theory, size: int) -> None:
        self.theory, context, places = theory, theory.context, range(-1, size + 1)
        self.solver, self.values = z3.Solver(ctx=context), dict[tuple[int, int], Any]()
        self.exists = {at: z3.FreshBool(ctx=context) for at in places}
        self._letter = {at: z3.FreshInt(ctx=context) for at in places}
        for at in places:
            self.solver.add(self._letter[at] >= 0, self._letter[at] < len(theory.symbols))
        rows, is_number = list(theory.rows), list[bool]()
        for k, (op, *args) in enumerate(rows):
            is_number.append(is_number[args[0]] if op in ("X", "Y") else op in ("+", "-", "%", "?", "#", "run"))
            is_number[k] |= op == "number" and args[0] not in (0, 1)
        for k, (op, *args) in enumerate(rows):
            theory.budget.check()
            for at in reversed(places) if op == "U" else places:
                beyond = op in TEMPORAL and at + (1 if op in ("X", "U") else -1) not in places
                fresh = beyond or (op == "atom" and theory.propositional)
                unknown = z3.FreshInt if is_number[k] else z3.FreshBool
                self.values[k, at] = unknown(ctx=context) if fresh else self._computed(k, at, op, args)
        self.solver.add(*(z3.Implies(self.exists[at], self.truth(k, at)) for k in theory.proved for at in places))

    def truth(self, k: int, at: int) -> Any:
        return value if z3.is_bool(value := self.values[k, at]) else value != 0

    def number(self, k: int, at: int) -> Any:
        return z3.If(value, 1, 0) if z3.is_bool(value := self.values[k, at]) else value

    def _beside(self, k: int, at: int) -> Any:
        value = self.values[k, at]
        return z3.And(self.exists[at], value) if z3.is_bool(value) else z3.If(self.exists[at], value, 0)

    def _computed(self, k: int, at: int, op: str, args: list[int]) -> Any:
        context, other = self.theory.context, at + 1 if op in ("X", "U") else at - 1
        match op:
            case "number":
                return z3.BoolVal(bool(args[0]), context) if args[0] in (0, 1) else z3.IntVal(args[0], context)
            case "atom":
                return self._letter[at] == args[0]
            case "!":
                return z3.Not(self.truth(args[0], at))
            case "&":
                return z3.And(*(self.truth(each, at) for each in args))
            case "?":
                return z3.If(self.truth(args[0], at), *(self.number(each, at) for each in args[1:]))
            case "X" | "Y":
                return self._beside(args[0], other)
            case "S" | "U":
                return z3.Or(self.truth(args[1], at), z3.And(self.truth(args[0], at), self._beside(k, other)))
            case "#":
                return self._beside(k, other) + self.number(args[0], at)
            case "run":
                check_size((table := self.theory.runs[args[0]]).size, limits.SMT_TRANSITIONS)
                found, before = z3.IntVal(0, context), self._beside(k, other)
                for (state, letter), target in np.ndenumerate(table):
                    found = z3.If(z3.And(before == state, self._letter[at] == letter), int(target), found)
                return found
        return ARITHMETIC[op](*(self.number(each, at) for each in args))
