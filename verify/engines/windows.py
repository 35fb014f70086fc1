"""The windows engine: prove that a model equals an automaton, layer by layer, and decide the claim on that automaton.

It takes models whose heads choose keys by position and whose weights are integers: see `extract/windows/`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from starfree.automata.moore import Moore, no_words
from starfree.base import limits
from starfree.base.budget import Budget
from starfree.base.errors import Declined, OutOfTime, Undecided
from starfree.logic.language import Language
from starfree.verify.claim import Evidence, is_model
from starfree.verify.engines.context import equalities
from starfree.verify.engines.explicit import counterexamples
from starfree.verify.premises import Premises, Proof, of_programs

if TYPE_CHECKING:
    from starfree.extract.model import Model

NAME = "windows"
_NO_MODEL = "no operand is a model"


def run(evidence: Evidence, budget: Budget) -> None:
    claim = evidence.claim
    if claim.longest == math.inf:
        raise Declined("it proves one length after another, and nothing limits the length")
    refusals = {k: _refusal(each, budget) for k, each in enumerate(claim.languages)}
    models = {k: each for k, each in enumerate(claim.languages) if is_model(each) and not refusals[k]}
    if not models:
        raise Declined(max(refusals.values(), key=lambda refusal: refusal != _NO_MODEL))
    others = {k: each for k, each in enumerate(claim.languages) if k not in models}
    machines = {k: each.automaton_up_to(claim.longest, budget) for k, each in others.items()}
    premises = of_programs(*others.values()) & Premises(margins=None)

    *earlier, last = models
    reached = int(claim.longest)
    for k in earlier:
        machines[k], reached = [*_proofs(models[k], [*machines.values()], claim.shortest, reached, budget)][-1]
    word = None  # the shortest that breaks the claim on the machines
    for machine, length in _proofs(models[last], [*machines.values()], claim.shortest, reached, budget):
        if machines.get(last) is not machine:
            machines[last] = machine
            bad = counterexamples(claim, [machines[k] for k in sorted(machines)], budget)
            word = bad.shortest_word(bad.labels == 1)
        if word is not None and len(word) <= length:
            evidence.cover(Proof(len(word) - 1, NAME, premises))
            evidence.refute(word, NAME)
            break
        evidence.cover(Proof(length, NAME, premises, equalities(claim, NAME, {k: machines[k] for k in models})))
    if not evidence.settled:
        raise Undecided(f"no automaton was found that the model equals on more than {length:,} letters")


def _refusal(language: Language, budget: Budget) -> str:
    """Return why the language is not of this engine's kind, if it is not."""
    if not is_model(language):
        return _NO_MODEL
    from starfree.extract.windows.lengths import check_form

    try:
        check_form(language.runner, budget)
    except Declined as refusal:
        return f"{language.name}: {refusal.cause}"
    return ""


def _proofs(
    model: Model, others: Sequence[Moore], shortest: int, longest: int, budget: Budget
) -> Iterator[tuple[Moore, int]]:
    """Yield machines, each with a length up to which the model equals it. The lengths rise from -1."""
    from starfree.extract.windows.lengths import Comparison

    reached, obstacle = -1, None
    yield no_words(model.alphabet.symbols), reached
    for machine in _guesses(model, others, budget):
        comparison = Comparison(model.runner, machine, budget)
        try:
            for length in range(shortest, longest + 1):
                budget.report(f"proving layer by layer: {length:,} letters")
                if not comparison.agrees(length):
                    break
                if length > reached:
                    yield machine, (reached := length)
        except OutOfTime:
            raise
        except Undecided as error:
            obstacle = obstacle or error
        if max(reached, shortest - 1) >= longest:
            return
    if obstacle:
        raise obstacle


def _guesses(model: Model, others: Sequence[Moore], budget: Budget) -> Iterator[Moore]:
    """The machines of the claim's other languages, and then one that is learned from the model."""
    from starfree.verify.engines.search.learned import learn_by_testing

    yield from others
    yield learn_by_testing(model, budget.within(budget.remaining / 2), limits.GUESSED_STATES).machine
