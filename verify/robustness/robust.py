"""Robustness: no change of at most epsilon to each weight changes any label."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace

from starfree.automata.alphabet import Word
from starfree.base.budget import Budget
from starfree.base.errors import OutOfTime, Undecided
from starfree.extract.edit.graph import Graph
from starfree.extract.lift.network import Fixed, Network
from starfree.extract.lift.walk import NotLifted, lift
from starfree.extract.model import Model
from starfree.extract.run.runner import Runner
from starfree.extract.tables.tabulate import NOISE_ASSUMPTION
from starfree.logic.explicit.guesses import words_that_may_end_in_one
from starfree.verify.claim import Claim, Evidence
from starfree.verify.compression.edits import sample_words
from starfree.verify.conclude import among, conclude
from starfree.verify.engines.context import Context, context_of
from starfree.verify.premises import Premises, Proof, of_programs
from starfree.verify.robustness.attack import Attack
from starfree.verify.robustness.perturbed import Perturbed
from starfree.verify.scheduler import retry_on_rebuild
from starfree.verify.verdict import Verdict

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
    premises: Premises = Premises()
    leads: list[Word] = field(default_factory=list)  # the words on which the bounds leave the label open
    obstacle: Undecided | None = None
    broken: tuple[Model, Word] | None = None
    not_proved: float | None = None  # after a search: the least epsilon at which the proof failed


class Prover:
    """Proves or refutes robustness. `claim` has the model as its operand, and `graph` is that model's."""

    def __init__(self, model: Model, graph: Graph, claim: Claim) -> None:
        self.model, self.graph, self.claim = model, graph, claim
        self._context: Context | None = None
        self._runner = Runner(graph.proto, model.description, model.name)

    def prove(self, epsilon: float, budget: Budget) -> Robustness:
        found = Robustness(epsilon)
        try:
            budget.report(f"bounding every change of at most {epsilon:g}")
            context = self._context = self._context or self._unchanged(budget)
            network = self._lift(epsilon, budget)
            perturbed = Perturbed(network, self._runner, self.model.alphabet, budget)
            words = retry_on_rebuild(
                lambda budget: words_that_may_end_in_one(perturbed.doubt(context), LEADS, budget), budget
            )
        except Undecided as obstacle:
            return replace(found, obstacle=obstacle)
        found.leads = [word for word in words if len(word) <= self.claim.longest]
        bounds = Premises(perturbed.fidelity.horizon, perturbed.fidelity.reason, None, (NOISE_ASSUMPTION,))
        found.premises = bounds & of_programs(self.model) & context.premises
        found.covered = min(self.claim.longest, found.premises.horizon, len(words[0]) - 1 if words else math.inf)
        if found.leads:
            cause = f"the bounds leave the label of {self.model.alphabet.show(words[0])} open"
            found.obstacle = Undecided(cause, "Leave out --epsilon to find the largest that can be proved.")
        elif found.covered < self.claim.longest:
            found.obstacle = Undecided(found.premises.reason, "Bound the claim with --max-length.")
        return found

    def _unchanged(self, budget: Budget) -> Context:
        """Return the context of the claim that a changed model labels words as this one does."""
        same = replace(self.claim, kind="equiv", operands=(self.model, self.model))
        return context_of(same, self.model.tabulation(budget).labels.label_count, budget)

    def _lift(self, epsilon: float, budget: Budget) -> Network:
        self.model.program(budget)  # which has been compared with onnxruntime, as a program with guesses cannot be
        try:
            network = lift(self._runner, budget, dict.fromkeys(self.graph.weights, epsilon))
        except NotLifted as refusal:
            raise Undecided(f"changes to some weights cannot be followed: {refusal.obstacles[0]}") from None
        if sum(isinstance(term, Fixed) and term.radius > 0 for term in network.terms) < len(self.graph.weights):
            raise Undecided("changes to some weights cannot be followed")
        return network

    def settle(self, epsilon: float, budget: Budget) -> Robustness:
        """Decide one epsilon: a quick attack, the proof, then a longer attack on the words that it left open."""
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
        """Find the largest provable epsilon, by powers of ten, then bisection. A very slow proof counts as failed."""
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


def robustness_verdict(claim: Claim, found: Robustness, searched: bool) -> Verdict:
    """`claim` has the model as its only operand. `searched` says that epsilon was sought rather than given."""
    (model,), broken = claim.operands, found.broken
    evidence = Evidence(replace(claim, operands=(model, broken[0])) if broken else claim)
    evidence.cover(Proof(found.covered, "bounds", found.premises))
    evidence.reasons = [found.obstacle] if found.obstacle else []
    if broken:
        replayed = evidence.refute(broken[1], "search")
        assert replayed, "a perturbed model does not replay"
    change = f"change of at most {found.epsilon:g} to each weight of {model.name} changes"
    verdict = replace(
        conclude(evidence),
        claim=f"no {change} any label{among(claim)}",
        negation=f"a {change} a label{among(claim)}",
        engine=evidence.refuter or "bounds",
    )
    above = f"; {found.not_proved:g} could not be" if found.not_proved else ""
    largest = ("epsilon", f"{found.epsilon:g} is the largest that was proved{above}")
    return replace(verdict, findings=(largest,) * (searched and verdict.holds))
