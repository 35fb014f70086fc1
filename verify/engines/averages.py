"""The averages engine: read a transformer as a term with counts, and compare that with the other operands.

A C-RASP program becomes such a term too. Equal terms settle an equivalence at once. Otherwise the model's term
gives an automaton whose counters are wide enough for the longest word, and its product with the others is searched.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from starfree.automata.alphabet import Alphabet
from starfree.automata.moore import Moore
from starfree.base import limits
from starfree.base.budget import Budget
from starfree.base.errors import Declined, InputError, OutOfTime, Undecided
from starfree.logic.counting.from_crasp import from_crasp
from starfree.logic.counting.terms import Linear, Terms
from starfree.logic.counting.to_program import to_program
from starfree.logic.crasp.from_moore import from_moore
from starfree.logic.crasp.language import CraspLanguage
from starfree.logic.explicit.program_to_moore import program_to_moore
from starfree.logic.language import Language
from starfree.logic.program import Program
from starfree.logic.simulate import simulate
from starfree.verify.claim import Claim, Evidence, is_model, length_limit
from starfree.verify.engines.context import equalities
from starfree.verify.engines.explicit import counterexamples
from starfree.verify.extraction import extract_exactly
from starfree.verify.premises import Premises, Proof

if TYPE_CHECKING:
    from starfree.extract.model import Model

NAME = "averages"
ASSUMPTION = "a softmax weighs n equal top scores 1/n within 3 ulp, a lone one exactly 1, and those far below 0"
SAMPLES = {0: 1, 1: 4, 5: 8, 40: 4}  # words of each length on which a term is compared with its source
FEW_LETTERS = 24  # up to this length, the automata are built only as far as it


def run(evidence: Evidence, budget: Budget) -> None:
    claim = evidence.claim
    terms, labels, programs = read_terms(claim, budget)
    premises = Premises(margins=None, assumptions=(ASSUMPTION,))
    if claim.kind != "empty" and 0 in labels and labels[0] == labels.get(1):
        return evidence.cover(Proof(claim.longest, NAME, premises, equalities(claim, NAME, {})))

    longest, machines, known = int(claim.longest), dict[int, Moore](), dict[Linear, Moore]()
    sources = dict[Linear, Moore]()  # of the C-RASP programs from which the `known` machines were built
    for k, language in enumerate(claim.languages):
        if isinstance(language, CraspLanguage):
            machines[k] = language.automaton_up_to(longest, budget)
        elif k not in labels:
            found = extract_exactly(language, budget, longest if language.neural else None)
            machines[k], premises = found.machine, premises & found.premises
            for label, machine in by_way_of_crasp(found.machine, terms, labels.values(), budget).items():
                known[label], sources[label] = machine, found.machine
    for k in (models := sorted(labels.keys() - machines.keys())):
        machines[k] = known.get(labels[k]) or automaton_of(programs[k], longest, budget)
    bad = counterexamples(claim, [machines[k] for k in sorted(machines)], budget)
    if (word := bad.shortest_word(bad.labels == 1)) is None or len(word) > longest:
        equal = {k: sources.get(labels[k], machines[k]) for k in models}
        return evidence.cover(Proof(longest, NAME, premises, equalities(claim, NAME, equal)))
    if not evidence.refute(word, NAME):
        raise Undecided(f"a likely counterexample of {len(word):,} letters does not replay")
    return evidence.cover(Proof(len(word) - 1, NAME, premises))


def read_terms(claim: Claim, budget: Budget) -> tuple[Terms, dict[int, Linear], dict[int, Program]]:
    """Return, by place, the operands' terms and their programs, each of which has been compared with its source."""
    terms, labels = _read(claim, budget)
    programs = {k: to_program(label, terms, claim.alphabet) for k, label in labels.items()}
    for k, program in programs.items():
        _compare(program, claim.languages[k], claim.longest, budget)
    return terms, labels, programs


def automaton_of(program: Program, longest: int, budget: Budget) -> Moore:
    """Return a machine that is right on the words of up to `longest` letters."""
    return program_to_moore(program, budget, longest if longest <= FEW_LETTERS else None)


def _read(claim: Claim, budget: Budget) -> tuple[Terms, dict[int, Linear]]:
    """Return the label of each operand that has a term, by place. One of them must be a model."""
    models: dict[int, Model] = {k: each for k, each in enumerate(claim.languages) if is_model(each)}
    if not models or claim.arithmetic == "real":
        raise Declined("it takes a model that runs in float32")
    from starfree.extract.averages.read import read_label

    # The length that a model was built for gives the same terms as its source had.
    built_for = length_limit(list(models.values()), None)
    if (longest := built_for if built_for < limits.POSITION_CLASSES else claim.longest) >= limits.POSITION_CLASSES:
        bound = "no bound" if longest == math.inf else "too high a bound"
        raise Declined(f"there is {bound} on the length, and it follows {limits.POSITION_CLASSES:,} positions")
    terms, labels, obstacles = Terms(claim.alphabet.size, int(longest) + 1), {}, []
    for k, model in models.items():
        try:
            if not (network := model.network(budget)).counts:
                raise Undecided(f"{model.name} has no attention that averages")
            labels[k] = read_label(network, model.runner, terms, budget)
        except OutOfTime:
            raise
        except Undecided as obstacle:
            obstacles.append(obstacle)
    if not labels:
        raise Declined(obstacles[0].cause)
    for k, language in enumerate(claim.languages):
        if isinstance(language, CraspLanguage):
            labels[k] = from_crasp(language.output, claim.alphabet, terms)
    return terms, labels


def by_way_of_crasp(machine: Moore, terms: Terms, wanted: Collection[Linear], budget: Budget) -> dict[Linear, Moore]:
    """Find the automaton of a wanted term quickly, if that is the term of the C-RASP program for `machine`.

    Such a program has many counts, but its own construction of an automaton stops following them once a word is lost.
    """
    effort, alphabet = budget.within(budget.remaining / 4), Alphabet(machine.symbols)
    try:
        source = CraspLanguage("the program", from_moore(machine, effort), alphabet)
        if (label := from_crasp(source.output, alphabet, terms, machine.label(()) == 1)) in wanted:
            return {label: source.automaton_up_to(terms.tokens - 1, effort).with_empty_label(label.first)}
    except (InputError, Undecided):
        budget.check()
    return {}


def _compare(program: Program, language: Language, longest: float, budget: Budget) -> None:
    """Check a term against its source on sample words, so that a fault in reading it is unlikely to end in a proof."""
    random = np.random.default_rng(0)
    for length, count in SAMPLES.items():
        words = random.integers(language.alphabet.size, size=(count, int(min(length, longest))))
        for word, label in zip(words.tolist(), simulate(program, words, budget).tolist(), strict=True):
            if label != language.label(tuple(word)):
                cause = f"{language.name} and the counts that were read from it differ on {program.alphabet.show(word)}"
                raise Undecided(cause, "Please report this model.")
