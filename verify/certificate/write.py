"""Write the certificate of a claim that holds."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from starfree.base.budget import Budget
from starfree.base.errors import Undecided
from starfree.logic.circuit import Circuit
from starfree.verify.certificate.format import Json, file_hash, files_of, statement, to_text
from starfree.verify.claim import Claim
from starfree.verify.sat.prover import Prover

LIBRARIES = ("starfree", "numpy", "onnx", "onnxruntime", "python-sat", "z3-solver")


def certify(claim: Claim, sources: Mapping[str, object], budget: Budget, folder: Path = Path()) -> str:
    """The JSON text of a certificate that is to be kept in `folder`. Raises `Undecided` if none is found.

    `sources` is stored as it is. `recheck` hands it back, to have the claim loaded again.
    """
    files = [{"path": _relative(path, folder), "sha256": file_hash(path)} for path in files_of(claim)]
    versions = {name: metadata.version(name) for name in LIBRARIES}
    header = {"claim": statement(claim), "sources": dict(sources), "files": files, "libraries": versions}
    return to_text(header | _prove(claim, budget))


def _prove(claim: Claim, budget: Budget) -> Json:
    prover = Prover(claim, budget, bmc=False)
    for word in prover.search():
        if word is not None:
            raise Undecided(f"there is no certificate: the programs break the claim on {claim.alphabet.show(word)}")
    for language in claim.languages:
        if (fidelity := language.fidelity()).horizon < claim.longest:
            raise Undecided(f"there is no certificate: {fidelity.reason}", "Bound the claim with --max-length.")
    if claim.longest == 0:
        return {"reverse": False, "tables": [], "aliases": [], "latches": [], "invariant": []}
    circuit, frames = prover.circuit, prover.ic3.frames
    until = {level: level for level in range(1, len(frames))} if prover.ic3.safe < math.inf else {len(frames) - 1: None}
    lemmas = [(sorted(cube, key=abs), bound) for level, bound in until.items() for cube in frames[level]]
    used = sorted({abs(literal) for cube, _ in lemmas for literal in cube})
    opposite = {sign * latch: -sign * number for number, latch in enumerate(used, 1) for sign in (1, -1)}
    return {
        "reverse": circuit.reverse,
        "tables": _tables(circuit),
        "aliases": list(circuit.memory.aliases.items()),
        "latches": [circuit.memory.names[prover.cnf.original[latch]] for latch in used],
        "invariant": [{"clause": [opposite[x] for x in cube], "until": bound} for cube, bound in lemmas],
    }


def _tables(circuit: Circuit) -> list[Json]:
    """Values are written as places in their domains: their numbers mean nothing to another process."""
    tables = []
    for number, known in enumerate(circuit.tables):
        places = {variable: {x: k for k, x in enumerate(domain)} for variable, domain in known.domain.items()}
        for index, variable in enumerate(known.program.variables):
            if table := known.rows.get(variable):
                rows = [[places[arg][x] for arg, x in zip(variable.inputs, row, strict=True)] for row in table]
                values = [places[variable][x] for x in table.values()]
                tables.append({"variable": f"{number}.{index}", "rows": rows, "values": values})
    return tables


def _relative(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(path.parent.resolve() / path.name, folder.resolve())).as_posix()
    except ValueError:  # on another drive
        return path.resolve().as_posix()
