"""Read LTL, C-RASP, regular expressions, and deterministic automata in JSON."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from starfree.base.arrays import Ints
from starfree.base.budget import Budget
from starfree.base.files import read_text
from starfree.verify.checker.errors import NoRule
from starfree.verify.checker.format import Json, fits
from starfree.verify.checker.machine import Machine, explore
from starfree.verify.checker.specifications.crasp import Crasp
from starfree.verify.checker.specifications.formulas import Formula
from starfree.verify.checker.specifications.ltl import Ltl
from starfree.verify.checker.specifications.regex import Regex
from starfree.verify.checker.statement import Operand

DFA: Json = {"states": [str], "input_symbols": [str], "transitions": dict, "initial_state": str}


class Specification(Operand):
    def __init__(self, name: str, build: Callable[[float, Budget], Machine], formula: Formula | None = None) -> None:
        self.name, self._build, self.formula, self.judges_empty = name, build, formula, formula is None
        self._built: dict[float, Machine] = {}

    def machine(self, longest: float, budget: Budget) -> Machine:
        if not any(longest <= length for length in self._built):
            try:
                self._built = {longest: self._build(longest, budget)}
            except RecursionError:
                raise NoRule(f"{self.name} is nested too deeply for the small checker") from None
        return next(iter(self._built.values()))

    def labels(self, words: Ints, budget: Budget) -> Ints:
        return self.machine(words.shape[1], budget).label_all(words)


def read_specification(
    source: Path | str, symbols: Sequence[str], dialect: object, propositional: bool = False
) -> Specification:
    """Read a file, or text such as `re:a*`. Raises `NoRule` for any other kind or notation."""
    kind, _, text = source.partition(":") if isinstance(source, str) else (source.suffix[1:], "", "")
    readable = ["ltl"] * (dialect == "starfree") + ["re", "crasp", *["json"] * (not text)] * (not propositional)
    if kind not in readable:
        raise NoRule(f"the small checker does not read {source}")
    text = read_text(source) if isinstance(source, Path) else text
    try:
        if kind in ("ltl", "crasp"):
            formula = Ltl(text, symbols, propositional) if kind == "ltl" else Crasp(text, symbols)
            return Specification(str(source), formula.machine, formula)
        return Specification(str(source), Regex(text, symbols).machine if kind == "re" else _table(text, symbols))
    except (ValueError, RecursionError):
        raise NoRule(f"the small checker does not read {source}") from None


def _table(text: str, symbols: Sequence[str]) -> Callable[[float, Budget], Machine]:
    """Read automata-lib's DFA, or one with `labels`. A word that leaves the table has the label 0."""
    file = json.loads(text)
    if not fits(file, DFA) or not file.keys() <= {*DFA, "final_states", "labels", "allow_partial", "starfree"}:
        raise ValueError
    table, listed = file["transitions"], set(file["input_symbols"])
    rows = all(type(row) is dict and row.keys() <= listed and fits([*row.values()], [str]) for row in table.values())
    labels = dict.fromkeys(file["final_states"], 1) if fits(file.get("final_states"), [str]) else file.get("labels")
    if not rows or "" in listed or type(labels) is not dict or not all(x in range(1 << 30) for x in labels.values()):
        raise ValueError

    def successors(state: str | None) -> list[str | None]:
        return [table.get(state, {}).get(symbol) for symbol in symbols]

    return lambda _, budget: explore(file["initial_state"], successors, lambda x: int(labels.get(x, 0)), budget)
