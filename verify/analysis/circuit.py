"""A circuit: heads and neurons that suffice to keep every label of a claim, with none to spare."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import onnx

from starfree.automata.alphabet import Word
from starfree.base.budget import Budget
from starfree.base.errors import OutOfTime, Undecided
from starfree.extract.edit import parts
from starfree.extract.edit.graph import Graph, plain
from starfree.extract.edit.remove import silenced
from starfree.extract.run.session import RuntimeFault
from starfree.verify.compression.edits import EditChecker


class Unit(NamedTuple):
    """A head or a neuron. `number` is its place among its kind in its layer, and `entry` that in its `group`."""

    kind: Literal["head", "neuron"]
    number: int
    group: parts.Units
    entry: int

    @property
    def name(self) -> str:
        return f"layer {self.group.layer} {self.kind} {self.number}"


@dataclass
class Circuit:
    """A proved model with only the `kept` units. Removing one of them changes the label of its word in `needed`."""

    proto: onnx.ModelProto
    units: list[Unit]
    kept: list[Unit]
    needed: dict[Unit, Word] = field(default_factory=dict)


def _numbered(kind: Literal["head", "neuron"], groups: Iterable[parts.Units]) -> list[Unit]:
    found: list[Unit] = []
    for group in groups:
        before = sum(unit.group.layer == group.layer for unit in found)
        found += [Unit(kind, before + entry, group, entry) for entry in range(group.count)]
    return found


def find_circuit(checker: EditChecker, budget: Budget) -> Circuit:
    """Silence what can be silenced, whole groups first, until a pass over the units that are left gains nothing."""
    try:
        graph = Graph(plain(checker.original.proto), checker.original.runner)
    except RuntimeFault as fault:
        raise Undecided(f"the graph cannot be taken apart: {fault}") from None
    units = _numbered("head", parts.heads(graph)) + _numbered("neuron", parts.neurons(graph))
    if not units:
        raise Undecided("no head and no neuron was found in the graph")
    circuit = Circuit(graph.proto, units, units)

    def silence(some: list[Unit]) -> None:
        """Remove these units if that is proved to keep every label, and otherwise try each half."""
        kept, gone = [unit for unit in circuit.kept if unit not in some], defaultdict(list)
        for unit in set(units) - set(kept):
            gone[unit.group].append(unit.entry)
        budget.report(f"{len(circuit.kept)} of {len(units)} heads and neurons are left")
        if (word := checker.refuting_word(proto := silenced(graph, gone), budget)) is None:
            if (evidence := checker.decide(checker.model(proto), budget)).holds:
                circuit.proto, circuit.kept, circuit.needed = proto, kept, {}
                return
            word = evidence.counterexample
        if len(some) > 1:
            silence(some[: len(some) // 2])
            silence(some[len(some) // 2 :])
        elif word is not None:
            circuit.needed[some[0]] = word

    try:
        before = None
        while before != circuit.kept:
            before = circuit.kept
            for group in dict.fromkeys(unit.group for unit in sorted(before, key=lambda u: (u.kind, -u.group.layer))):
                silence([unit for unit in circuit.kept if unit.group == group])
    except OutOfTime:
        pass  # what has been proved stands, and the units without a word show that there may be more to gain
    return circuit
