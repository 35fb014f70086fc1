"""The parts that a witness can become, the one that trusts least first."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from starfree.base.budget import Budget
from starfree.verify.certificate import goals, graphs
from starfree.verify.certificate.provers import Borrowed
from starfree.verify.checker.format import Json
from starfree.verify.checker.statement import Statement
from starfree.verify.claim import Claim, is_model
from starfree.verify.premises import Witness

Candidate = tuple[str, Callable[[Budget], Mapping[str, Any]]]  # a kind of part, and what builds its data


def lemmas_of(claim: Claim, statement: Statement, witness: Witness) -> list[Candidate]:
    """The part `lemmas`, if the witness is an invariant of specifications alone."""

    def build(budget: Budget) -> Json:
        from starfree.verify.certificate import circuit_lemmas, counter_lemmas  # which load z3
        from starfree.verify.checker.specifications.induction import Theory

        theory = Theory(statement, claim.longest, budget)
        if witness.kind == "registers":
            return counter_lemmas.of_counters(claim, theory, witness.data, budget)
        return circuit_lemmas.of_circuit(claim, theory, witness.data, witness.kind == "unrolled")

    fits = witness.kind in ("invariant", "unrolled", "registers") and not any(x.is_model for x in statement.languages)
    return [("lemmas", build)] * fits


def candidates_of(claim: Claim, statement: Statement, witness: Witness) -> Iterator[Candidate]:
    found, longest = witness.data, min(witness.longest, claim.longest)
    match witness.kind:
        case "states":
            yield from _of_states(claim, statement, found, longest)
            return
        case "bounds" if all("covers" in each for each in found["models"]):
            yield "boxes", lambda _: found
        case "bounds":
            yield "trellis", lambda _: goals.of_softmax(found)
        case "counts":
            yield "cones", lambda _: goals.of_counts(claim, found)
        case "windows":
            yield "monoid", lambda _: goals.of_automata(claim, found)
        case "averages":
            yield "configurations", lambda _: {}
        case "clamped" | "sums" if not any(each.is_model or isinstance(each, Borrowed) for each in statement.languages):
            yield "states", lambda _: {"graphs": []}  # with no model, it searches the automata of the specifications
    yield witness.kind, lambda _: {key: value for key, value in found.items() if key != "model"}


def _of_states(claim: Claim, statement: Statement, found: Mapping[str, Any], longest: float) -> Iterator[Candidate]:
    def lifted(build: Callable[[Budget], Json], budget: Budget) -> Json:
        for model in (each for each in statement.languages if each.is_model):
            from starfree.verify.checker.transformers.lift import lift  # which loads onnx

            lift(model, longest, budget)  # a missing rule shows here, before any graph is built
        return build(budget)

    if "context" in found:
        yield "states", partial(lifted, partial(graphs.states, claim, found, None))
        yield "projection", lambda _: {"engine": found["engine"]}
        return
    if any(is_model(each) and "Scan" in each.runner.contents.operators for each in claim.languages):
        yield "scans", lambda _: {}
    lengths, languages = list(graphs.lengths_to_try(longest)), statement.languages
    builders = [partial(graphs.automata, claim), *(partial(graphs.states, claim, {}, n) for n in lengths)]
    states: list[Candidate] = [("states", partial(lifted, each)) for each in builders]
    machines: list[Candidate] = [("machines", partial(graphs.machines, claim, n)) for n in lengths]
    # With no model to check, a search of the provers' own automata would only repeat the proof.
    repeats = any(isinstance(each, Borrowed) for each in languages) and not any(x.is_model for x in languages)
    yield from machines + states if repeats else states + machines
