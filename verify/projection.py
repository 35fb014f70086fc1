"""The projection engine: prove a claim about one large model from an over-approximation of it. It never refutes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from starfree.automata.moore import Moore, product
from starfree.base.arrays import Bools, Ints
from starfree.base.budget import Budget
from starfree.base.errors import OutOfTime, Undecided
from starfree.logic.explicit.projection import possible_labels
from starfree.verify.claim import Claim, Evidence
from starfree.verify.search.queries import is_model
from starfree.verify.turns import persist

NAME = "projection"


def run(evidence: Evidence, budget: Budget) -> None:
    """Gives up silently: why an approximation was too coarse is nothing that a user could act on."""
    claim = evidence.claim
    models = [each for each in claim.languages if is_model(each)]
    if len(models) != 1:
        return
    from starfree.extract.tables.tabulate import tabulate

    (model,) = models
    model.program(budget)
    # Its own tables: they will hold tuples that no word produces, which would slow the other engines.
    tabulation = tabulate(model.network(budget), model.runner, model.alphabet, budget)
    context = _context(claim, claim.languages.index(model), tabulation.readout.label_count, budget)

    def is_safe(budget: Budget) -> bool:
        for states, labels in possible_labels(tabulation.program, context.machine, budget):
            if evidence.counterexample is not None or context.violating[context.machine.labels[states], labels].any():
                return False
        return True

    try:
        safe = persist(is_safe, budget)
    except OutOfTime:
        raise
    except Undecided:
        return
    fidelity = tabulation.fidelity
    if safe and evidence.counterexample is None:
        evidence.cover(min(fidelity.horizon, *(each.fidelity().horizon for each in claim.languages)), NAME)
        evidence.margins |= fidelity.margins
        evidence.assumptions += fidelity.assumptions


class _Context(NamedTuple):
    """`violating[machine.labels[state], label]` says whether the claim breaks if the model gives that label."""

    machine: Moore
    violating: Bools


def _context(claim: Claim, place: int, label_count: int, budget: Budget) -> _Context:
    size, rows = claim.alphabet.size, []
    anything = Moore(claim.alphabet.symbols, np.zeros((1, size), np.int32), np.zeros(1, np.int64))
    machines = [anything if k == place else each.automaton(budget) for k, each in enumerate(claim.languages)]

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
