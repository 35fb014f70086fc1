"""The part `lemmas`, made by writing the invariant of a circuit in the small checker's formulas.

Each latch becomes the formula whose value it holds. The engine rewrites its operands, so further lemmas say which of
those formulas equal the checker's own. A mistake here can only make the check fail.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from starfree.base.errors import Declined
from starfree.base.order import operands_first
from starfree.logic import ltl
from starfree.logic import program as p
from starfree.logic.formulas.language import FormulaLanguage
from starfree.logic.formulas.ltl_to_program import Lowering
from starfree.verify.checker.format import Json
from starfree.verify.checker.specifications.induction import Theory
from starfree.verify.checker.specifications.ltl import INFIX, PREFIX
from starfree.verify.claim import Claim


def of_circuit(claim: Claim, theory: Theory, found: Mapping[str, Any], unrolled: bool) -> Json:
    """From the data of a part `invariant` or `unrolled`, if all languages are in LTL."""
    formulas = [each for each in claim.languages if isinstance(each, FormulaLanguage) and not each.periodic]
    if len(formulas) < len(claim.languages):
        raise Declined("the small checker follows a circuit only if every operand is in LTL")
    if unrolled or any(each["until"] is not None for each in found["invariant"]):
        return theory.stored([], found["reverse"], int(theory.longest))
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
    return theory.stored([*circuit.equalities(), (invariant, backwards, depth)], backwards, depth)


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
