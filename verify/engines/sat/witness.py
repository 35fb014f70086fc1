"""What IC3 has found, as the data of a certificate's part `invariant`."""

from __future__ import annotations

import math
from typing import Any

from starfree.logic.circuits.circuit import Circuit
from starfree.verify.engines.sat.prover import Prover
from starfree.verify.premises import Witness


def witnesses_of(prover: Prover) -> tuple[Witness, ...]:
    """An inductive invariant or, for a bounded claim, the frames. If BMC got further, only the tables."""
    if prover.covered < 1:
        return ()
    circuit, frames = prover.circuit, prover.ic3.frames
    unrolled = prover.ic3.safe - circuit.extra_steps < min(prover.covered, prover.longest)
    until = {level: level for level in range(1, len(frames))} if prover.ic3.safe < math.inf else {len(frames) - 1: None}
    lemmas = [(sorted(cube, key=abs), bound) for level, bound in until.items() for cube in frames[level]]
    lemmas = [] if unrolled else lemmas
    used = sorted({abs(literal) for cube, _ in lemmas for literal in cube})
    opposite = {sign * latch: -sign * number for number, latch in enumerate(used, 1) for sign in (1, -1)}
    data = {
        "reverse": circuit.reverse,
        "tables": _tables(circuit),
        "aliases": list(circuit.memory.aliases.items()),
        "latches": [circuit.memory.names[prover.cnf.original[latch]] for latch in used],
        "invariant": [{"clause": [opposite[x] for x in cube], "until": bound} for cube, bound in lemmas],
    }
    return (Witness("unrolled" if unrolled else "invariant", data),)


def _tables(circuit: Circuit) -> list[dict[str, Any]]:
    """List the tables, with values as indices into their domains: raw numbers mean nothing to another process."""
    tables = []
    for number, known in enumerate(circuit.tables):
        places = {variable: {x: k for k, x in enumerate(domain)} for variable, domain in known.domain.items()}
        for index, variable in enumerate(known.program.variables):
            if table := known.rows.get(variable):
                rows = [[places[arg][x] for arg, x in zip(variable.inputs, row, strict=True)] for row in table]
                values = [places[variable][x] for x in table.values()]
                tables.append({"variable": f"{number}.{index}", "rows": rows, "values": values})
    return tables
