"""Decide claims about counting models with z3.

z3 proposes letter counts that some word of the other operands' automata has. Interval arithmetic then finds the
models' labels on a whole cone of counts around them, which z3 learns. That ends in a proof, in counts that break the
claim, or in counts whose label is in doubt; the claim is then proved below their length.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import z3

from starfree.automata.moore import Moore, explore
from starfree.base import limits
from starfree.base.arrays import Array, Ints
from starfree.base.budget import Budget
from starfree.base.errors import LimitReached, Undecided
from starfree.extract.tables.counting import CountModel
from starfree.logic.program import NO_LABEL
from starfree.verify.claim import Evidence
from starfree.verify.counts.cones import certain_cone, label_at
from starfree.verify.counts.linear import LinearModel, NotLinear
from starfree.verify.counts.parikh import Parikh

NAME = "smt"


class CountSolver:
    """`models` are the counting operands, by their place among the claim's languages."""

    def __init__(self, evidence: Evidence, models: Mapping[int, CountModel], budget: Budget) -> None:
        self.evidence, self.claim, self.models, self.budget = evidence, evidence.claim, models, budget
        self.real = self.claim.arithmetic == "real"
        self.others = {k: each.automaton(budget) for k, each in enumerate(self.claim.languages) if k not in models}
        self.parikh = Parikh(self._context())
        self.solver = z3.Solver()
        self.solver.set("ctrl_c", False)
        self.solver.add(*self.parikh.facts, self.parikh.length >= 1)
        choices = itertools.product(*(range(model.label_count) for model in models.values()))
        self.outcomes = [dict(zip(models, labels, strict=True)) for labels in choices]
        self.solver.add(self._ends_in(np.any([self._violating(labels) for labels in self.outcomes], 0)))
        self.linear = self.real and self._add_linear()
        self.doubt = ""

    def _context(self) -> Moore:
        """The product of the other operands, which also remembers the first and last letters where they are read."""
        letters, machines = np.arange(self.claim.alphabet.size), list(self.others.values())
        needs = [any(m.read is None and m.network.read_last == last for m in self.models.values()) for last in (0, 1)]

        def step(states: Array) -> Array:
            first = np.where(states[:, :1] < 0, letters * needs[0], states[:, :1])
            moves = [machine.delta[states[:, k + 2]] for k, machine in enumerate(machines)]
            return np.stack([first, np.broadcast_to(letters * needs[1], first.shape), *moves], -1)

        if (
            len(letters) * max((machine.states for machine in machines), default=1) * len(letters) ** sum(needs)
            > 10 * limits.SMT_TRANSITIONS
        ):
            raise _too_large()
        self.states, delta = explore(np.array([-1, 0, *[0] * len(machines)]), step, self.budget)
        if delta.size > limits.SMT_TRANSITIONS:
            raise _too_large()
        return Moore(self.claim.alphabet.symbols, delta, np.zeros(len(delta), np.int64))

    def _read(self, model: CountModel) -> Ints:
        """By state of the context: the token at which the model is read."""
        return (
            self.states[:, int(model.network.read_last)]
            if model.read is None
            else np.full(len(self.states), model.read)
        )

    def _violating(self, labels: Mapping[int, int]) -> Array:
        """By state of the context: whether the claim breaks there if the models give these labels."""
        columns = {k: machine.labels[self.states[:, at + 2]] for at, (k, machine) in enumerate(self.others.items())}
        columns |= {k: np.full(len(self.states), label) for k, label in labels.items()}
        return self.claim.violated([columns[k] for k in sorted(columns)])

    def _ends_in(self, states: Array) -> Any:
        return z3.Or([self.parikh.ends[state] for state in np.flatnonzero(states)])

    def _add_linear(self) -> bool:
        """State the violation exactly, if every model is piecewise linear."""
        has_label: dict[int, list[Any]] = {}
        facts = []
        for k, model in self.models.items():
            counts = [*self.parikh.counts, *[z3.IntVal(1)] * (len(model.ids) - len(self.parikh.counts))]
            reads = self._read(model)
            try:
                cases = {read: LinearModel(model, read, counts, f"{k}_{read}") for read in set(reads[1:].tolist())}
            except NotLinear:
                return False
            facts += [fact for case in cases.values() for fact in case.facts]
            has_label[k] = [
                z3.Or([z3.And(self._ends_in(reads == read), case.has_label(label)) for read, case in cases.items()])
                for label in range(model.label_count)
            ]
        ways = [
            z3.And(self._ends_in(self._violating(labels)), *(has_label[k][label] for k, label in labels.items()))
            for labels in self.outcomes
        ]
        self.solver.add(*facts, z3.Or(ways))
        return True

    def run(self) -> None:
        evidence = self.evidence
        self._compare()
        if self.claim.shortest == 0 and self._fails_on_empty_word():
            return
        trouble = self._prove_below_trouble()
        if evidence.settled or evidence.counterexample is not None:
            return
        cause = self.doubt or "a position term limits the proof"
        if not (self.doubt and self._refute_past(trouble)):
            exact = "" if self.real else " Or ask with --arithmetic real."
            raise Undecided(cause, f"Bound the claim with --max-length.{exact}")

    def _prove_below_trouble(self) -> float:
        """The least length at which the claim breaks or is in doubt. Every shorter one is covered."""
        evidence, proved = self.evidence, 0.0
        longest = min(self.claim.longest, *map(self._horizon, self.models.values()))
        trouble, bound = longest + 1, longest if self.linear else min(16, longest)
        while proved + 1 < trouble and not evidence.settled:
            self.budget.report(f"solving for counts: proved up to {proved:,.0f} letters")
            if (found := self._search(bound)) is None:
                evidence.cover_programs(proved := bound, NAME)
            else:
                trouble = found
            if evidence.counterexample is not None:
                trouble = min(trouble, len(evidence.counterexample))
            if trouble <= longest and trouble < math.inf:
                bound = min(8 * proved + 16, (proved + trouble) // 2)
            else:  # in exact arithmetic a cone holds at every length, so short words are only a warm-up
                bound = longest if self.real and proved > 1000 else min(8 * proved + 16, longest)
        return trouble

    def _refute_past(self, trouble: float) -> bool:
        """A little past a doubtful length, the margin may be clearly on the wrong side."""
        for stretch in (1.01, 1.1, 2):
            if self.evidence.counterexample is None and trouble < limits.SOLVED_LENGTH:
                self.solver.add(self.parikh.length > int(stretch * trouble))
                self._search(min(self.claim.longest, 4 * trouble + 16))
        return self.evidence.counterexample is not None

    def _compare(self) -> None:
        """A mismatch with onnxruntime is a fault of the lifting, and must never end in a proof."""
        random, alphabet = np.random.default_rng(0), self.claim.alphabet
        runnable = replace(self.claim, max_length=None).longest
        lengths = [length for length in (1, 2, 3, 5, 9, 24) if length <= runnable]
        for length, (k, model) in itertools.product(lengths, self.models.items()):
            word = tuple(random.integers(alphabet.size, size=length).tolist())
            if label_at(model, word, alphabet.size, length) not in (NO_LABEL, self.claim.languages[k].label(word)):
                raise Undecided(f"the lifted model and onnxruntime differ on the word {alphabet.show(word)}")

    def _horizon(self, model: CountModel) -> float:
        return model.network.horizon - (len(model.ids) - self.claim.alphabet.size)

    def _fails_on_empty_word(self) -> bool:
        labels, size = {k: self.claim.languages[k].label(()) for k in self.models}, self.claim.alphabet.size
        if self.real:
            labels = {k: label_at(model, (), size, 0) for k, model in self.models.items()}
        if NO_LABEL in labels.values() or (self._violating(labels)[0] and not self.evidence.refute((), NAME)):
            raise Undecided("the label of the empty word is in doubt")
        if self.evidence.counterexample != ():
            self.evidence.cover_programs(0, NAME)
        return self.evidence.counterexample == ()

    def _solve(self, bound: float) -> Any:
        """A solution of up to `bound` letters, or None."""
        within = [self.parikh.length <= int(bound)] if bound < math.inf else []
        for milliseconds in (250 * 2**k for k in itertools.count()):
            self.budget.check()
            self.solver.set("timeout", int(min(milliseconds, 1000 * self.budget.remaining + 1, 1 << 30)))
            if (answer := self.solver.check(*within)) != z3.unknown:
                return self.solver.model() if answer == z3.sat else None
        raise AssertionError

    def _search(self, bound: float) -> int | None:
        """The length of a word of up to `bound` letters that breaks the claim, or may. None if there is none."""
        while (solution := self._solve(bound)) is not None:
            counts = [solution.eval(count, True).as_long() for count in self.parikh.counts]
            end = next(state for state, flag in enumerate(self.parikh.ends) if z3.is_true(solution.eval(flag, True)))
            labels = {} if self.linear else self._learn(counts, end, bound)
            if not labels or self._violating(labels)[end]:
                certain, length = self.linear or bool(labels), sum(counts)
                self.doubt = f"on a word of {length:,} letters, the margin is within the rounding error"
                if length <= limits.SOLVED_LENGTH and (certain or not self.real):
                    word = self.parikh.word(solution)
                    if length <= limits.SEARCH_LENGTH or not any(model.scores for model in self.models.values()):
                        certain &= not self.evidence.refute(word, NAME)
                if certain:
                    shown = ", ".join(f"{count:,} {self.claim.alphabet.show((k,))}" for k, count in enumerate(counts))
                    self.doubt = f"the claim breaks on a word with {shown}, but that could not be replayed on the file"
                return length
        return None

    def _learn(self, counts: list[int], end: int, bound: float) -> dict[int, int]:
        """Tell z3 the labels on a wide cone around `counts` where they are certain. Empty if there is none."""
        reads = {k: self._read(model) for k, model in self.models.items()}
        cone = certain_cone(
            list(self.models.values()),
            [int(read[end]) for read in reads.values()],
            counts,
            math.inf if self.real else bound,
        )
        if cone is None:
            return {}
        labels, terms = (
            dict(zip(self.models, cone.labels, strict=True)),
            [*(self.parikh.counts[k] for k in cone.order), 1],
        )
        inside = [term > 0 if count else term == 0 for term, count in zip(self.parikh.counts, counts, strict=True)]
        for (low, high), (before, after) in zip(cone.chain, itertools.pairwise(terms), strict=True):
            inside += [
                low.numerator * before <= low.denominator * after,
                high.denominator * after <= high.numerator * before,
            ]
        inside += [self.parikh.length <= int(cone.longest)] if cone.longest < math.inf else []
        alike = np.all([read == read[end] for read in reads.values()], 0)
        self.solver.add(z3.Not(z3.And(*inside, self._ends_in(alike & ~self._violating(labels)))))
        return labels


def _too_large() -> LimitReached:
    return LimitReached(f"the SMT engine takes automata of up to {limits.SMT_TRANSITIONS:,} transitions")
