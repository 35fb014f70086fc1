"""The explicit engine: build each operand's minimal automaton, and search their product."""

from __future__ import annotations

from collections.abc import Sequence

from starfree.automata.alphabet import LISTED_ATOMS
from starfree.automata.moore import Moore, product
from starfree.base.budget import Budget
from starfree.base.errors import Undecided
from starfree.logic.explicit.program_to_moore import program_to_moore
from starfree.logic.language import Automaton
from starfree.verify.claim import Claim, Evidence
from starfree.verify.premises import Witness

NAME = "explicit"


def counterexamples(claim: Claim, machines: Sequence[Moore], budget: Budget) -> Moore:
    """The automaton of all words that violate the claim, whatever their length."""
    found = product(machines, claim.violated, budget)
    return found.with_empty_label(0) if claim.shortest else found


def run(evidence: Evidence, budget: Budget) -> None:
    """Build the whole automata, which decides the claim up to their horizon."""
    claim = evidence.claim
    _require_letters(claim)
    _search(evidence, [language.automaton(budget) for language in claim.languages], claim.longest, budget)


def run_deepening(evidence: Evidence, budget: Budget) -> None:
    """Build automata for ever longer words. They hold only what short words reach, so short faults show early."""
    claim, length = evidence.claim, 2
    _require_letters(claim)
    while not evidence.settled and evidence.covered < claim.premises().horizon:
        goal = claim.longest if evidence.counterexample is None else len(evidence.counterexample) - 1
        length = int(min(goal, max(length + 1 + length // 2, evidence.covered + 1)))
        machines = [
            each.automaton_up_to(length, budget)
            if isinstance(each, Automaton) or each.counts
            else program_to_moore(each.program(budget), budget, length)
            for each in claim.languages
        ]
        _search(evidence, machines, length, budget)


def _require_letters(claim: Claim) -> None:
    if not claim.alphabet.is_listed:
        raise Undecided(f"the explicit engine takes at most {LISTED_ATOMS} propositions", "Use --engine sat.")


def _search(evidence: Evidence, machines: Sequence[Moore], longest: float, budget: Budget) -> None:
    bad = counterexamples(evidence.claim, machines, budget)
    word = bad.shortest_word(bad.labels == 1)
    if word is None or len(word) > longest:
        # The transducers are not kept. Their tables are, from which the writer of a certificate has them again.
        evidence.cover_programs(longest, NAME, *[Witness("states", {})] * evidence.claim.certify)
    else:
        evidence.cover_programs(len(word) - 1, NAME)
        evidence.refute_programs(word, NAME)
    weakest = evidence.claim.premises()
    if weakest.horizon < longest and not evidence.settled:
        _suggest_long_runs(evidence, int(weakest.horizon))
        raise Undecided(weakest.reason, "Bound the claim with --max-length, or remove that position term.")


def _suggest_long_runs(evidence: Evidence, horizon: int) -> None:
    """Suggest to the search long runs that cross the horizon, since that is where position terms break."""
    letters = range(min(evidence.claim.alphabet.size, 4))
    for count in (horizon + 2, 2 * horizon + 2):
        if count < 1 << 13:
            evidence.leads += [(a, *(b,) * count, a) for a in letters for b in letters if a != b]
