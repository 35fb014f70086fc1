"""The part `lemmas`, made by writing an engine's invariant in the small checker's formulas.

Each latch or register of the engine becomes the formula whose value it holds. The engines rewrite their operands, so
further lemmas say which of those formulas equal the checker's own. A mistake here can only make the check fail.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from starfree.base.budget import Budget
from starfree.base.errors import Declined
from starfree.base.order import operands_first
from starfree.logic import ltl
from starfree.logic import program as p
from starfree.logic.crasp.machine import Machine
from starfree.logic.crasp.terms import Term
from starfree.logic.formulas.language import FormulaLanguage
from starfree.logic.formulas.ltl_to_program import Lowering
from starfree.verify.checker.format import Json
from starfree.verify.checker.specifications.induction import Theory
from starfree.verify.checker.specifications.ltl import INFIX, PREFIX
from starfree.verify.claim import Claim


def _stored(
    theory: Theory, own_runs: int, lemmas: Sequence[tuple[int, bool, int]], backwards: bool, depth: int
) -> Json:
    return {
        "runs": theory.runs[own_runs:],
        "rows": [(op, args) for op, *args in theory.rows],
        "lemmas": [{"row": row, "backwards": way, "depth": steps} for row, way, steps in lemmas],
        "last": {"backwards": backwards, "depth": depth},
    }


def of_circuit(claim: Claim, theory: Theory, found: Mapping[str, Any], unrolled: bool) -> Json:
    """From the data of a part `invariant` or `unrolled`, if all languages are in LTL."""
    formulas = [each for each in claim.languages if isinstance(each, FormulaLanguage) and not each.periodic]
    if len(formulas) < len(claim.languages):
        raise Declined("the small checker follows a circuit only if every operand is in LTL")
    if unrolled or any(each["until"] is not None for each in found["invariant"]):
        return _stored(theory, 0, [], found["reverse"], int(theory.longest))
    circuit = _Circuit(theory, formulas, backwards := found["reverse"])
    latches = [circuit.cells[name] if name in circuit.cells else circuit.constant(name) for name, _ in found["latches"]]
    literal = {k + 1: x for k, x in enumerate(latches)} | {-k - 1: theory.make("!", x) for k, x in enumerate(latches)}
    facts = [theory.make("!", theory.every(literal[-x] for x in each["clause"])) for each in found["invariant"]]
    facts += [
        circuit.same(circuit.cells[a], circuit.cells[b]) for a, b in found["aliases"] if {a, b} <= {*circuit.cells}
    ]
    # Until the delays have filled, some cells hold values that stand for no position.
    invariant = INFIX["->"](theory.make, circuit.delayed(circuit.true, circuit.delay), theory.every(facts))
    depth = circuit.delay + 1
    return _stored(theory, 0, [*circuit.equalities(), (invariant, backwards, depth)], backwards, depth)


class _Circuit:
    """What each cell of the transition system in docs/certificates.md holds, once a position has been read."""

    def __init__(self, theory: Theory, languages: list[FormulaLanguage], backwards: bool) -> None:
        self.theory, self.languages, self.backwards, self.true = theory, languages, backwards, theory.make("number", 1)
        self._rows, self.cells, self.delay = dict[p.Variable, int](), dict[str, int](), 0
        for number, language in enumerate(languages):
            program, lags = language.program(theory.budget), dict[p.Variable, int]()
            names = {v: f"{number}.{index}" for index, v in enumerate(program.variables)}
            for v in program.variables:
                against, row = getattr(v, "backwards", backwards) != backwards, self.row(v)
                lags[v] = max((lags[arg] for arg in v.inputs), default=0) + (against and isinstance(v, p.Shift))
                if isinstance(v, p.Shift | p.Since):
                    kept = self.row(v.arg) if isinstance(v, p.Shift) else row
                    kept = theory.make("Y" if backwards else "X", kept) if against else kept
                    self.cells[names[v]] = self.delayed(kept, lags[v])
                for arg in v.inputs:
                    for k in range(lags[v] - lags[arg]):
                        self.cells[f"{names[arg]}.delay.{k + 1}"] = self.delayed(self.row(arg), lags[arg] + k)
            self.cells[f"{number}.label"] = self.delayed(theory.accepts(number, not backwards), lags[program.output])
            self.delay = max(self.delay, *lags.values())

    def constant(self, name: str) -> int:
        """The cells of the clock, and `missing`."""
        kind, _, count = name.partition(".")
        return self.delayed(self.true, int(count) - 1) if kind == "begun" else self.theory.make("number", 0)

    def delayed(self, row: int, steps: int) -> int:
        for _ in range(steps):
            row = self.theory.make("X" if self.backwards else "Y", row)
        return row

    def same(self, f: int, g: int) -> int:
        return INFIX["<->"](self.theory.make, f, g)

    def row(self, variable: p.Variable) -> int:
        make = self.theory.make
        for v in operands_first([variable], lambda each: () if each in self._rows else each.inputs):
            if v in self._rows:
                continue
            args = [self._rows[arg] for arg in v.inputs]
            match v:
                case p.Atom(k) | p.Constant(k):
                    found = make("atom" if isinstance(v, p.Atom) else "number", k)
                case p.Gate("not"):
                    found = make("!", *args)
                case p.Gate("xor"):
                    found = make("!", self.same(*args))
                case p.Gate(op):
                    found = functools.reduce(functools.partial(INFIX["&" if op == "and" else "|"], make), args)
                case p.Shift() | p.Since():
                    found = make(("YX" if isinstance(v, p.Shift) else "SU")[v.backwards], *args)
            self._rows[v] = found
        return self._rows[variable]

    def equalities(self) -> list[tuple[int, bool, int]]:
        """That each temporal subformula equals what it was rewritten to. The inner ones come first."""
        make, rounds = self.theory.make, defaultdict[int, list[int]](list)  # odd rounds look ahead
        for language in self.languages:
            lower, own, ranks = Lowering(language.alphabet), dict[ltl.Formula, int](), dict[ltl.Formula, int]()
            for part in ltl.subformulas(language.formula):
                rule, rewritten = (PREFIX | INFIX).get(part.op), self.row(lower(part))
                own[part] = rule(make, *(own[arg] for arg in part.args)) if rule else rewritten
                ranks[part] = max((ranks[arg] for arg in part.args), default=0)
                if part.op in (*ltl.PAST, *ltl.FUTURE) and own[part] != rewritten:
                    ranks[part] += (ranks[part] + (part.op in ltl.FUTURE)) % 2
                    rounds[ranks[part]].append(self.same(own[part], rewritten))
        return [(self.theory.every(rows), bool(rank % 2), 1) for rank, rows in sorted(rounds.items())]


def of_counters(claim: Claim, theory: Theory, found: Mapping[str, Any], budget: Budget) -> Json:
    """From the data of a part `registers`."""
    from starfree.verify.engines.counters.violation import Violation

    own_runs, make = len(theory.runs), theory.make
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
    return _stored(theory, own_runs, [(k, False, 1) for k in (signs, _linear_relations(theory), rows[-1])], False, 1)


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
