"""The graphs of the parts `states` and `machines`, made from what the explicit engine and projection found."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from starfree.base import limits
from starfree.base.arrays import Ints
from starfree.base.budget import Budget
from starfree.base.errors import Declined, LimitReached
from starfree.logic.circuits.tables import SUPPORTED
from starfree.logic.explicit.program_to_moore import annotate
from starfree.logic.program import Program, Variable
from starfree.verify.checker.format import Json
from starfree.verify.claim import Claim, is_model

if TYPE_CHECKING:
    from starfree.extract.model import Model

SHALLOW = 2  # layers of attention. With more, the classes that a small graph leaves open multiply


def require_rules(claim: Claim, budget: Budget) -> None:
    """Raise `Undecided` unless the checks on programs have a rule for every variable."""
    for language in claim.languages:
        if others := [v for v in language.program(budget).variables if not isinstance(v, SUPPORTED)]:
            cause = f"the check on programs has no rule for a {type(others[0]).__name__}, which {language.name} needs"
            raise Declined(cause, "Leave out --certificate.")


def machines(claim: Claim, longest: int | None, budget: Budget) -> Json:
    """The data of a part `machines`, for words of up to `longest` letters."""
    require_rules(claim, budget)
    programs = [language.program(budget) for language in claim.languages]
    return {"machines": [transducer(program, program.variables, longest, budget) for program in programs]}


def transducer(program: Program, wanted: Iterable[Variable], longest: int | None, budget: Budget) -> Json:
    """The graph of a program in which an edge fixes the value of each `wanted` variable."""
    machine, letters, _ = annotate(program, wanted, budget, longest)
    if len(machine.source) > limits.CERTIFICATE_EDGES:
        cause = f"a machine has more than the limit of {limits.CERTIFICATE_EDGES:,} edges"
        raise LimitReached(cause, "Try --max-length.")
    edges = np.column_stack([machine.source, letters[machine.mark], machine.target]).tolist()
    initial, final = (np.flatnonzero(states).tolist() for states in (machine.initial, machine.final))
    return {"initial": initial, "final": final, "edges": edges}


def lengths_to_try(longest: float) -> Iterator[int | None]:
    """For how many letters to build a graph. One for every length is smaller than one for many, if it can be had."""
    yield from [None] if longest == math.inf else [int(longest), None] if longest <= 16 else [None, int(longest)]


def states(claim: Claim, found: Mapping[str, Any], longest: int | None, budget: Budget) -> Json:
    """The data of a part `states`. The first model gets the context that was `found`, if there is one."""
    graphs: list[Json] = []
    for model in filter(is_model, claim.languages):
        if "context" in found and not graphs:
            graphs.append(framed(found["context"], model) | {"widths": found["widths"]})
            continue
        # The last layer has by far the most classes, and the small checker needs only its label.
        program, below = model.program(budget), [each.variable for each in model.tabulation(budget).layers[:-1]]
        wanted = [each for each in program.variables if each is program.output or each in below]
        graph, about = transducer(program, wanted, longest, budget), model.description
        ids = [*model.runner.token_ids.tolist(), *about.prefix, *about.suffix]
        if any(letter >= len(ids) for _, letter, _ in graph["edges"]):
            raise Declined(f"{model.name} adds positions of its own")
        edges = [[source, ids[letter], target] for source, letter, target in graph["edges"]]
        graphs.append(graph | {"edges": edges, "widths": []})
    return {"graphs": graphs}


def automata(claim: Claim, budget: Budget) -> Json:
    """The data of a part `states` whose graphs are the minimal automata, which are tiny and often enough."""
    graphs: list[Json] = []
    for model in filter(is_model, claim.languages):
        if not model.has_automaton or _needs_transducer(model, budget):
            raise Declined(f"the automaton of {model.name} will not do as its graph")
        graphs.append(framed(model.automaton(budget).delta, model) | {"widths": []})
    return {"graphs": graphs}


def _needs_transducer(model: Model, budget: Budget) -> bool:
    from starfree.extract.tables.heads import NearTie

    try:
        return len(model.tabulation(budget).layers) > 1 + SHALLOW
    except NearTie:  # then it has none, and the small checker follows both outcomes by itself
        return False


def framed(delta: Ints, model: Model) -> Json:
    """The graph that reads the prefix, then follows an automaton, and keeps its state while it reads the suffix."""
    tokens, prefix, suffix = model.runner.token_ids.tolist(), model.description.prefix, model.description.suffix
    count, start = len(delta), len(prefix)
    edges = [[k, token, k + 1] for k, token in enumerate(prefix)]
    for state, row in enumerate(delta.tolist(), start):
        edges += [[state, token, start + target] for token, target in zip(tokens, row, strict=True)]
        edges += [[state + k * count, token, state + (k + 1) * count] for k, token in enumerate(suffix)]
    return {"initial": [0], "final": [start + len(suffix) * count + k for k in range(count)], "edges": edges}
