"""Time `recheck` on the proofs of the largest models, and on one proof by each other engine."""

from __future__ import annotations

import argparse
import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import starfree
from benchmarks.isolated import isolated
from benchmarks.reach import FOLDER, POLICY
from benchmarks.release import ROOT

DATA = ROOT / "tests" / "data"


class Case(NamedTuple):
    """A true claim: `subject` implies `language`, or equals it if `equal`."""

    subject: Path | str
    language: str
    engine: str
    max_length: int | None = None
    equal: bool = True


def cases() -> Iterator[Case]:
    for pattern, engine in {"sparse_*": "abstraction", "uhat_*": "projection"}.items():
        yield from (Case(path, POLICY, engine) for path in sorted(FOLDER.glob(f"{pattern}.onnx")))
    yield Case(DATA / "recurrent" / "rnn16_contains_bb.onnx", "re:.*bb.*", "bounds")
    yield Case(DATA / "softmax" / "sinusoidal_ends_ab.onnx", "re:.*ab", "bounds", 64)
    yield Case(DATA / "models" / "ahat_majority.onnx", "re:.*1.*", "smt", 10_000, equal=False)
    yield Case(DATA / "models" / "compiled_majority.onnx", "crasp:#a > #b", "averages", 100)
    yield Case(DATA / "models" / "log_depth_tomita6.onnx", "re:((0|11)(01)*(1|00)|10)*", "windows", 24)
    yield Case(f"ltl:O(a & {'Y ' * 16}b)", f"ltl:F(b & {'X ' * 16}a)", "sat")
    yield Case(DATA / "models" / "uhat_abstar_flip.onnx", "re:(ab)*", "sat")


def write(case: Case, certificate: Path, seconds: float) -> bool:
    verify = starfree.verify_equiv if case.equal else starfree.verify_implies
    return verify(
        *case[:2], engine=case.engine, max_length=case.max_length, certificate=certificate, timeout=seconds, jobs=1
    ).holds


def recheck(certificate: Path, seconds: float) -> str:
    found = starfree.recheck(certificate, timeout=seconds)
    return ("with the provers" if found.trusted else "small") if found.valid else "rejected"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=900)
    seconds = parser.parse_args(argv).seconds
    print("| Subject | Letters | Engine | Prove and write, CPU s | Part | Bytes | Checker | `recheck`, CPU s | MB |")
    print("|---|---:|---|---:|---|---:|---|---:|---:|")
    for case in cases():
        with tempfile.TemporaryDirectory() as folder:
            _, writing = isolated(partial(write, case, file := Path(folder, "proof.json"), seconds))
            name = case.subject.stem if isinstance(case.subject, Path) else "two LTL formulas"
            row = f"| {name} | {case.max_length or 'all'} | {case.engine} | {writing.seconds:.1f} |"
            if not file.exists():
                print(f"{row} none | | | | |", flush=True)
                continue
            kinds = ", ".join(part["kind"] for part in json.loads(file.read_text())["parts"])
            checker, cost = isolated(partial(recheck, file, seconds))
            cells = f"{kinds} | {file.stat().st_size:,} | {checker} | {cost.seconds:.1f} | {cost.megabytes:,.0f}"
            print(f"{row} {cells} |", flush=True)


if __name__ == "__main__":
    main()
