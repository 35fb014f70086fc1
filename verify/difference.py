"""The words that break a claim: their automaton, and how many there are of each length."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from starfree.automata.counting import shares_by_length
from starfree.automata.minimise import minimise
from starfree.automata.moore import Moore
from starfree.base.budget import Budget
from starfree.base.errors import Undecided
from starfree.verify.claim import Claim
from starfree.verify.decide import EngineName
from starfree.verify.explicit import MOST_PROPOSITIONS, counterexamples
from starfree.verify.extraction import extract_exactly


def difference_automaton(claim: Claim, engine: EngineName, budget: Budget) -> tuple[Moore, Moore | None]:
    """The minimal automaton of the counterexamples, and that of the claim's domain. Both are right up to `longest`."""
    if claim.alphabet.propositional and len(claim.alphabet.symbols) > MOST_PROPOSITIONS:
        raise Undecided(f"differences are counted for at most {MOST_PROPOSITIONS} propositions", "Use verify equiv.")
    machines = []
    for language in claim.languages:
        bounded = claim.longest < math.inf and (claim.max_length is not None or claim.longest != language.max_length)
        machines.append(extract_exactly(language, budget, int(claim.longest) if bounded else None, engine).machine)
    machines = [replace(machine, symbols=machines[0].symbols) for machine in machines]
    return minimise(counterexamples(claim, machines, budget), budget), machines[-1] if claim.on else None


def no_words(symbols: tuple[str, ...]) -> Moore:
    return Moore(symbols, np.zeros((1, len(symbols)), np.int32), np.zeros(1, np.int64))


def count_words(machine: Moore, longest: int, budget: Budget) -> list[int]:
    """Entry n is the number of accepted words of length n."""
    shares = shares_by_length(machine, longest, budget)
    return [int(share * len(machine.symbols) ** length) for length, share in enumerate(shares)]
