"""The projection engine: prove a claim about a large model from an over-approximation of it. It never refutes."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from starfree.automata.moore import Moore, product
from starfree.base.arrays import Bools, Ints
from starfree.base.budget import Budget
from starfree.base.errors import OutOfTime, Undecided
from starfree.logic.explicit.projection import applies_to, possible_labels
from starfree.logic.language import Language
from starfree.logic.program import Fidelity
from starfree.verify.claim import Claim, Evidence
from starfree.verify.extraction import extract_exactly
from starfree.verify.search.queries import is_model
from starfree.verify.turns import persist
from starfree.verify.verdict import Verdict

NAME = "projection"


def run(evidence: Evidence, budget: Budget) -> None:
    if sum(map(is_model, evidence.claim.languages)) == 1:
        _attempt(evidence, budget)


def run_on_several(evidence: Evidence, budget: Budget) -> None:
    """The other models' automata are extracted first, which is a longer shot and so is scheduled apart.

    Extraction may rest on running the files, which says nothing about exact arithmetic.
    """
    if evidence.claim.arithmetic == "float" and sum(map(is_model, evidence.claim.languages)) > 1:
        _attempt(evidence, budget)


def _attempt(evidence: Evidence, budget: Budget) -> None:
    """Gives up silently: why an approximation was too coarse is nothing that a user could act on."""

    def pause() -> None:
        budget.check()
        if evidence.counterexample is not None:
            raise Undecided("another engine has found a counterexample")

    try:
        persist(partial(_prove, evidence), replace(budget, pause=pause))
    except OutOfTime:
        raise
    except Undecided:
        return


def _prove(evidence: Evidence, budget: Budget) -> None:
    claim = evidence.claim
    model = next(filter(is_model, claim.languages))
    if not all(applies_to(each.program(budget)) for each in filter(is_model, claim.languages)):
        return
    from starfree.extract.tables.tabulate import Tabulation

    # Its own tables: they will hold tuples that no word produces, which would slow the other engines.
    tabulation = Tabulation(model.network(budget), model.runner, model.alphabet).compared(budget)
    place, proofs = claim.languages.index(model), list[Verdict]()

    def automaton(language: Language) -> Moore:
        if not is_model(language):
            return language.automaton(budget)
        found = extract_exactly(language, budget, claim.max_length)
        proofs.extend([] if found.proof is None else [found.proof])
        return found.machine

    others = [automaton(each) for k, each in enumerate(claim.languages) if k != place]
    context = _context(claim, place, others, tabulation.readout.label_count, budget)

    for states, labels in possible_labels(tabulation.program, context.machine, budget):
        if context.violating[context.machine.labels[states], labels].any():
            return
    evidence.cover_programs(tabulation.fidelity.horizon, NAME)
    parts: list[Fidelity | Verdict] = [tabulation.fidelity, *proofs]
    for part in parts:
        evidence.margins |= {name: min(x, evidence.margins.get(name, x)) for name, x in part.margins.items()}
        evidence.assumptions += part.assumptions


class _Context(NamedTuple):
    """`violating[machine.labels[state], label]` says whether the claim breaks if the model gives that label."""

    machine: Moore
    violating: Bools


def _context(claim: Claim, place: int, others: list[Moore], label_count: int, budget: Budget) -> _Context:
    size, rows = claim.alphabet.size, []
    anything = Moore(claim.alphabet.symbols, np.zeros((1, size), np.int32), np.zeros(1, np.int64))
    machines = [*others[:place], anything, *others[place:]]

    def kind(labels: list[Ints]) -> Ints:
        by_label = [
            claim.violated([*labels[:place], labels[place] + k, *labels[place + 1 :]]) for k in range(label_count)
        ]
        found, which = np.unique(np.column_stack(by_label), axis=0, return_inverse=True)
        rows.append(np.vstack([found, np.zeros(label_count, bool)]))
        return which

    machine = product(machines, kind, budget)
    machine = machine.with_empty_label(len(rows[0]) - 1) if claim.shortest else machine
    return _Context(machine, rows[0])
