"""The kinds of part that a certificate can have, and the module that checks each."""

from collections.abc import Iterable
from typing import NamedTuple


class Kind(NamedTuple):
    """`entry` is a function of a claim, a `Part` and a `Budget`. It says what it confirmed, or raises `Rejected`.

    The claim is a `Statement`. But a check that `trusts` the provers' code is run by `Provers.check`.
    """

    entry: str  # below starfree.verify
    trusts: str = ""  # what it uses of the provers, if anything
    on_programs: bool = False  # whether it reads every operand as a program


PROGRAMS = "starfree's translation of each operand into a program, with its lifting of graphs"
READING = "starfree's reading of the claim, and its automata of the specifications"
COUNTERS = "starfree's counter machines of C-RASP programs"

KINDS = {
    "runs": Kind("checker.runs:check"),
    "lemmas": Kind("checker.specifications.induction:check"),
    "states": Kind("checker.hard.states:check"),
    "scans": Kind("checker.recurrent.scans:check"),
    "boxes": Kind("checker.recurrent.boxes:check"),
    "trellis": Kind("checker.soft.trellis:check"),
    "cones": Kind("checker.soft.cones:check"),
    "configurations": Kind("checker.soft.configurations:check"),
    "monoid": Kind("checker.hard.monoid:check"),
    "bounds": Kind("certificate.bounds:check", "the bounds engine's reading of graphs, and its rules for bounds"),
    "windows": Kind("certificate.equalities:check_windows", "the windows engine's way of running a graph on tables"),
    "averages": Kind("certificate.equalities:check_averages", "the averages engine's reading of a graph as a term"),
    "counts": Kind("certificate.counts:check", "the smt engine's bounds on attention that counts, and z3"),
    "clamped": Kind("certificate.counters:check_clamped", f"{COUNTERS}, and its search of them"),
    "sums": Kind("certificate.counters:check_sums", f"{COUNTERS}, and z3"),
    "registers": Kind("certificate.counters:check_registers", f"{COUNTERS}, and z3"),
    "machines": Kind("certificate.machines:check", PROGRAMS, on_programs=True),
    "invariant": Kind("certificate.invariant:check", f"{PROGRAMS}, and z3", on_programs=True),
    "unrolled": Kind("certificate.invariant:check_unrolled", f"{PROGRAMS}, and z3", on_programs=True),
    "projection": Kind("certificate.projection:check", "the engine that found the proof, which it runs again"),
}


def trusted_by(kinds: Iterable[str]) -> list[str]:
    """What the checks of such parts use of the provers. If they use anything, the provers read the claim too."""
    found = [KINDS[kind].trusts for kind in kinds if KINDS[kind].trusts]
    return [*found, READING] if found else []
