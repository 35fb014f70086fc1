"""A claim as one model and a *context*: an automaton that says which labels of that model would break it.

The engines that over-approximate a model start from here.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from starfree.automata.moore import Moore, no_words, product
from starfree.base.arrays import Bools, Ints
from starfree.base.budget import Budget
from starfree.base.errors import Declined, OutOfTime, Undecided
from starfree.logic import program as p
from starfree.verify.claim import Claim, Evidence, is_model
from starfree.verify.extraction import extract_exactly
from starfree.verify.premises import Premises, Proof, Witness, of_programs
from starfree.verify.scheduler import retry_on_rebuild

if TYPE_CHECKING:
    from starfree.extract.model import Model


class Context(NamedTuple):
    """`violating[machine.labels[state], label]` says whether the claim breaks if the model gives that label."""

    machine: Moore
    violating: Bools
    premises: Premises = Premises()  # of the other languages' automata


def witnesses(
    claim: Claim, engine: str, context: Context, widths: Sequence[Sequence[float]] = ()
) -> tuple[Witness, ...]:
    """What a certificate keeps of a proof beside this context. `widths` are those of each layer's heads' boxes."""
    finite = [[min(width, sys.float_info.max) for width in layer] for layer in widths]
    return (Witness("states", {"engine": engine, "context": context.machine.delta, "widths": finite}),) * claim.certify


def first_model(claim: Claim) -> Model:
    return next(filter(is_model, claim.languages))


def context_of(claim: Claim, label_count: int, budget: Budget) -> Context:
    """The context of the claim's first model."""
    place, machines, premises = claim.languages.index(first_model(claim)), [], Premises()
    for k, language in enumerate(claim.languages):
        if k == place:
            machines.append(no_words(claim.alphabet.symbols))
        elif language.neural:
            machines.append((found := extract_exactly(language, budget, claim.max_length)).machine)
            premises &= found.premises
        else:
            machines.append(language.automaton_up_to(claim.longest, budget))
            premises &= of_programs(language)
    rows = []

    def kind(labels: list[Ints]) -> Ints:
        by_label = [
            claim.violated([*labels[:place], labels[place] + k, *labels[place + 1 :]]) for k in range(label_count)
        ]
        found, which = np.unique(np.column_stack(by_label), axis=0, return_inverse=True)
        rows.append(np.vstack([found, np.zeros(label_count, bool)]))
        return which

    machine = product(machines, kind, budget)
    machine = machine.with_empty_label(len(rows[0]) - 1) if claim.shortest else machine
    return Context(machine, rows[0], premises)


def run_of(machine: Moore, frame: int) -> p.Variable:
    """The machine's state after the letters so far. It stays where it is on the prefix and the suffix."""
    still = np.repeat(np.arange(machine.states)[:, None], frame + 1, 1)
    return p.Run(p.Letter(), np.hstack([machine.delta, still]))


def attempt(prove: Callable[[Claim, Budget], Proof], several: bool, evidence: Evidence, budget: Budget) -> None:
    """Run `prove` as an engine, on claims about one model or else about `several`.

    With several, the other models' automata are extracted first, which is a longer shot and so is scheduled apart.
    """
    claim, models = evidence.claim, sum(map(is_model, evidence.claim.languages))
    if not models:
        raise Declined("no operand is a model that gives a word one label")
    if several != (models > 1):
        return
    if several and claim.arithmetic == "real":
        raise Declined("in exact arithmetic it takes only one model")  # extraction may rest on running the files

    def pause() -> None:
        budget.check()
        if evidence.counterexample is not None:
            raise Undecided("another engine has found a counterexample")

    try:
        proof = retry_on_rebuild(partial(prove, claim), replace(budget, pause=pause))
        known = claim.premises()  # the shared tables may have shown a nearer horizon than the engine's own
        evidence.cover(replace(proof, premises=proof.premises & Premises(known.horizon, known.reason)))
    except OutOfTime:
        raise
    except Undecided as obstacle:  # of no use to a user, unless this engine was the only one
        raise Declined(obstacle.cause) from None


def equalities(claim: Claim, kind: str, machines: Mapping[int, Moore]) -> tuple[Witness, ...]:
    """The witness of a proof that the models at these places equal these machines, if one is wanted."""
    models = [{"language": k, "table": each.delta, "labels": each.labels} for k, each in machines.items()]
    return (Witness(kind, {"models": models}),) * claim.certify
