"""The part `lemmas`, made by writing the invariant of a counter machine in the small checker's formulas.

Each register becomes the formula whose value it holds, and a further lemma relates those to the checker's own counts.
A mistake here can only make the check fail.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from starfree.base.budget import Budget
from starfree.base.errors import Declined
from starfree.logic.crasp.machine import Machine
from starfree.logic.crasp.terms import Term
from starfree.verify.checker.format import Json
from starfree.verify.checker.specifications.induction import Theory
from starfree.verify.claim import Claim


def of_counters(claim: Claim, theory: Theory, found: Mapping[str, Any], budget: Budget) -> Json:
    """From the data of a part `registers`."""
    from starfree.verify.engines.counters.violation import Violation

    make = theory.make
    registers, rows = _registers(theory, Violation(claim, budget).machine()), list[int]()
    for op, numbers in found["invariant"]:
        if op in ("variable", "number", "truth"):
            rows.append(registers[numbers[0]] if op == "variable" else make("number", numbers[0]))
        else:
            rows.append(_operation(theory, op, [rows[k] for k in numbers]))
    table = list(theory.rows)  # the engine's rewriting uses that no count of a test is negative
    counts = [k for k, row in enumerate(table) if row[0] == "#" and table[row[1]][0] in ("atom", "!", "&", "<")]
    signs = theory.every(make("!", make("<", k, make("number", 0))) for k in counts)
    theory.proved.append(signs)
    return theory.stored([(k, False, 1) for k in (signs, _linear_relations(theory), rows[-1])], False, 1)


def _times(theory: Theory, weight: int, row: int) -> int:
    if weight in (0, 1):
        return row if weight else theory.make("number", 0)
    if weight < 0:
        return theory.make("-", theory.make("number", 0), _times(theory, -weight, row))
    half = _times(theory, weight // 2, row)
    return theory.make("+", theory.make("+", half, half), _times(theory, weight % 2, row))


def _sum(theory: Theory, weights: Sequence[int], rows: Sequence[int], constant: int = 0) -> int:
    terms = (_times(theory, weight, row) for weight, row in zip(weights, rows, strict=False) if weight)
    return functools.reduce(functools.partial(theory.make, "+"), terms, theory.make("number", constant))


def _operation(theory: Theory, op: str, args: list[int]) -> int:
    """An operator of z3, or of C-RASP's terms, that reads one position."""
    make, table = theory.make, list(theory.rows)
    constants = [table[k][1] for k in args if table[k][0] == "number"]
    match op:
        case "not" | "if":
            return make("!" if op == "not" else "?", *args)
        case "and" | "or":
            return theory.every(args) if op == "and" else functools.reduce(theory.either, args, make("number", 0))
        case "<" | ">" | "<=" | ">=":
            less = make("<", *args[:: -1 if op in (">", "<=") else 1])
            return less if len(op) == 1 else make("!", less)
        case "=" | "=>":
            return theory.equal(*args) if op == "=" else theory.either(make("!", args[0]), args[1])
        case "+" | "-":
            return _sum(theory, [-1 if op == "-" and (k or len(args) == 1) else 1 for k in range(len(args))], args)
        case "min" | "max":
            return make("?", make("<", *args), *args[:: 1 if op == "min" else -1])
        case "*" if constants and len(args) == 2:
            return _times(theory, constants[0], args[table[args[0]][0] == "number"])
        case "mod":
            return make("%", *args)
    raise Declined(f"the small checker's formulas have no {op}")


def _registers(theory: Theory, machine: Machine) -> list[int]:
    """The formula whose value each variable of `Transitions.ordered` has."""
    make, rows, found = theory.make, dict[Term, int](), list[tuple[bytes, list[int]]]()
    for term in machine.terms:
        args, held = [rows[arg] for arg in term.args], list[int]()
        if term.op == "letter":
            rows[term] = make("atom", machine.alphabet.index(term.symbol))
        elif term.op == "period":
            count, (modulus, rest) = make("#", make("number", 1)), (make("number", x) for x in term.numbers)
            rows[term], held = theory.equal(make("%", make("Y", count), modulus), rest), [make("%", count, modulus)]
        elif term.op in ("count", "before"):
            held = [make("#", *args)]
            rows[term] = held[0] if term.op == "count" else make("Y", *held)
        elif term.op == "window":
            while len(args) <= term.numbers[1]:
                args.append(make("Y", args[-1]))
            rows[term], held = _operation(theory, "+", args[term.numbers[0] :]), args[:-1]
        elif term.op == "run":
            state, run = make("run", len(theory.runs)), machine.runs[term]
            theory.runs.append(run.delta)
            flags = [theory.equal(state, make("number", k)) for k in range(run.states)]
            rows[term], held = _operation(theory, "or", [flags[k] for k in np.flatnonzero(run.labels)]), flags[1:]
        elif term.op in ("sum", "nonnegative"):
            negative = make("<", args[0], make("number", 0)) if term.op == "nonnegative" else None
            rows[term] = _sum(theory, term.numbers, args, term.numbers[-1]) if negative is None else make("!", negative)
        else:
            rows[term] = _operation(theory, term.op, args)
        found.append((term.digest, held))
    return [row for _, held in sorted(found, key=lambda pair: pair[0]) for row in held]


def _linear_relations(theory: Theory) -> int:
    """All the linear equations between the remembered values that induction proves (Karr 1976)."""
    make, values = theory.make, [theory.make("number", 1)]
    for k, (op, *args) in enumerate(list(theory.rows)):
        if op == "run":
            values += [theory.equal(k, make("number", state)) for state in range(len(theory.runs[args[0]]))]
        values += [k] if op == "#" else args if op == "Y" else []
    equations, known = np.eye(len(values), dtype=object).tolist(), dict(theory.rows)
    while True:
        theory.rows = dict(known)  # without the rows of the last attempt
        lemma = theory.every(make("!", _sum(theory, weights, values)) for weights in equations)
        if (point := theory.failure(lemma, False, 1, values)) is None:
            return lemma
        gaps = [sum(map(int.__mul__, weights, point)) for weights in equations]
        pivot = next(k for k, gap in enumerate(gaps) if gap)
        mixed = [
            [gaps[pivot] * x - gap * y for x, y in zip(row, equations[pivot], strict=True)]
            for row, gap in zip(equations, gaps, strict=True)
        ]
        equations = [[x // math.gcd(*row) for x in row] for row in mixed if any(row)]
