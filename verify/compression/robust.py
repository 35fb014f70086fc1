"""Robustness: no change of at most epsilon to each weight changes any label."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from starfree.automata.alphabet import Word
from starfree.automata.moore import Moore
from starfree.base.arrays import Ints
from starfree.base.budget import Budget
from starfree.base.errors import OutOfTime, Undecided
from starfree.extract.edit.graph import Graph
from starfree.extract.lift.network import Fixed, Network
from starfree.extract.lift.walk import NotLifted, lift
from starfree.extract.model import Model
from starfree.extract.runner import Runner
from starfree.logic import program as p
from starfree.logic.attention import flat_scores
from starfree.verify.claim import Claim
from starfree.verify.compression.attack import Attack
from starfree.verify.compression.either import Either, words_that_may_end_in_one
from starfree.verify.compression.judge import sample_words
from starfree.verify.extraction import extract_exactly
from starfree.verify.turns import persist

LEADS = 8
PROOF_SHARE = 0.7  # of the time; the rest is for the attack
FIRST_GUESSES = (1e-7, 1e-10)  # below the last, rounding noise outweighs the change
PRECISION = 1.15  # ratio between the largest proved epsilon and one that could not be proved
LEAST_PATIENCE = 5.0  # seconds for one epsilon


@dataclass
class Robustness:
    """What is known at one epsilon."""

    epsilon: float
    covered: float = -1  # no such change alters the label of a word of up to this many letters
    leads: list[Word] = field(default_factory=list)  # the words on which the bounds leave the label open
    obstacle: Undecided | None = None
    broken: tuple[Model, Word] | None = None
    not_proved: float | None = None  # after a search: the least epsilon at which the proof failed


def run_of(machine: Moore, frame: int) -> p.Variable:
    """The machine's state after the letters so far. It stays where it is on the prefix and the suffix."""
    still = np.repeat(np.arange(machine.states)[:, None], frame + 1, 1)
    return p.Run(p.Letter(), np.hstack([machine.delta, still]))


class Prover:
    """`claim` has the model as its operand, and `graph` is that model's."""

    def __init__(self, model: Model, graph: Graph, claim: Claim) -> None:
        self.model, self.graph, self.claim = model, graph, claim
        self._machines: list[Moore] = []
        self._runner = Runner(graph.proto, model.description, model.name)

    def prove(self, epsilon: float, budget: Budget) -> Robustness:
        found = Robustness(epsilon)
        try:
            budget.report(f"bounding every change of at most {epsilon:g}")
            self._machines = self._machines or [
                extract_exactly(each, budget, self.claim.max_length).machine for each in self.claim.languages
            ]
            network = self._lift(epsilon, budget)
            either = Either(network, self._runner, self.model.alphabet, budget)
            words = persist(lambda budget: words_that_may_end_in_one(self._doubt(either), LEADS, budget), budget)
        except Undecided as obstacle:
            return replace(found, obstacle=obstacle)
        found.leads = [word for word in words if len(word) <= self.claim.longest]
        horizon = min(either.fidelity.horizon, self.model.fidelity().horizon)
        found.covered = min(self.claim.longest, horizon, len(words[0]) - 1 if words else math.inf)
        if found.leads:
            cause = f"the bounds leave the label of {self.model.alphabet.show(words[0])} open"
            found.obstacle = Undecided(cause, "Leave out --epsilon to find the largest that can be proved.")
        elif found.covered < self.claim.longest:
            found.obstacle = Undecided(either.fidelity.reason, "Bound the claim with --max-length.")
        return found

    def _lift(self, epsilon: float, budget: Budget) -> Network:
        self.model.program(budget)  # which has been compared with onnxruntime, as a program with guesses cannot be
        try:
            network = lift(self._runner, budget, dict.fromkeys(self.graph.weights, epsilon))
        except NotLifted as refusal:
            raise Undecided(f"changes to some weights cannot be followed: {refusal.obstacles[0]}") from None
        if sum(isinstance(term, Fixed) and term.radius > 0 for term in network.terms) < len(self.graph.weights):
            raise Undecided("changes to some weights cannot be followed")
        return network

    def _doubt(self, either: Either) -> p.Program:
        """Its output, at the last position, is 1 if the word is asked about and may get another label than it has."""
        none, label, machines = p.Constant(0), either.label, self._machines
        if not either.program.read_last:
            label = p.Attention(none, none, label, none, flat_scores, nearest=False)
        is_letter = p.Map((p.Letter(),), p.Table(1, lambda rows: 1 * (rows[:, 0] < self.model.alphabet.size)))
        asked = p.Since(p.Constant(1), is_letter) if self.claim.shortest else p.Constant(1)

        def doubtful(rows: Ints) -> Ints:
            own, *domain = (machine.labels[states] for machine, states in zip(machines, rows.T[2:], strict=True))
            return np.asarray(rows[:, 1] * np.all([rows[:, 0] != own + 1, *(each == 1 for each in domain)], 0))

        args = (label, asked, *(run_of(machine, self.model.runner.frame) for machine in machines))
        return replace(either.program, output=p.Map(args, p.Table(len(args), doubtful)), read_last=True)

    def settle(self, epsilon: float, budget: Budget) -> Robustness:
        """A quick attack, then the proof, then a longer attack on the words that the proof left open."""
        found = Robustness(epsilon)
        try:
            attack = Attack(self.model, self.graph, epsilon, sample_words(self.claim, budget))
            found.broken = attack.at_random(budget)
            if not found.broken:
                found = self.prove(epsilon, budget.within(PROOF_SHARE * budget.remaining))
            if found.obstacle:
                found.broken = attack.by_descent(found.leads, budget)
        except OutOfTime as late:
            found.obstacle = found.obstacle or late
        assert not found.broken or len(found.broken[1]) > found.covered, "a perturbed model contradicts the bounds"
        return found

    def largest(self, budget: Budget) -> Robustness:
        """Powers of ten, then bisection. An epsilon that takes far longer than the others counts as not proved."""
        for epsilon in FIRST_GUESSES:
            began = time.monotonic()
            if not (best := self.prove(epsilon, budget)).obstacle:
                break
        else:
            return best
        patience, above = max(LEAST_PATIENCE, 4 * (time.monotonic() - began)), math.inf
        with suppress(OutOfTime):
            while above > PRECISION * best.epsilon and best.epsilon < 1e3:
                budget.check()
                epsilon = float(f"{min(10 * best.epsilon, math.sqrt(above * best.epsilon)):.2g}")
                found = self.prove(epsilon, budget.within(patience))
                best, above = (best, epsilon) if found.obstacle else (found, above)
        return replace(best, not_proved=above if above < math.inf else None)
