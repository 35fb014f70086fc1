"""Confirm a certificate: its files are the same, and its parts prove the claim for every length that it states."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from starfree.base.budget import Budget
from starfree.base.errors import InputError, LimitReached
from starfree.verify.checker.errors import NoRule, Rejected
from starfree.verify.checker.format import REMEDY, Json, Part, bound, checksum, file_hash, fits, parts_of
from starfree.verify.checker.kinds import KINDS, READING, trusted_by
from starfree.verify.checker.specifications.read import Specification, read_specification
from starfree.verify.checker.statement import WORDING, Operand, Statement, levels


class Fallback(Protocol):
    """The claim as the provers read it. The small checker turns to it only where it has no rule, and says so."""

    statement: Statement
    also_trusted: list[str]  # what its checks have used so far, beyond what their kinds say

    def check(self, check: Callable[..., str], part: Part) -> str:
        """Run a check that takes the provers' `Claim`."""


class Confirmed(NamedTuple):
    claim: Statement
    reason: str  # what was confirmed
    trusted: tuple[str, ...]  # beyond the small checker


def confirm(certificate: Json, folder: Path, provers: Callable[[], Fallback], budget: Budget) -> Confirmed:
    """Return only if the certificate proves the claim that is returned. Otherwise raise `Rejected` or `Undecided`."""
    if certificate["checksum"] != checksum(certificate):
        raise Rejected("it was changed after it was written")
    for file in certificate["files"]:
        if file_hash(folder / file["path"]) != file["sha256"]:
            raise Rejected(f"{file['path']!r} has changed since the proof")
    parts = parts_of(certificate)
    if strange := [part.kind for part in parts if part.kind not in KINDS]:
        raise InputError(f"this starfree has no check for a part of the kind {strange[0]!r}", REMEDY)
    trusted = trusted_by(part.kind for part in parts)
    claim = provers().statement if trusted else read_statement(certificate, folder, provers, trusted)
    if not claim.longest:  # then one run is the whole check
        claim.require_repeatable()
    empty = np.zeros((1, 0), np.int64)
    if claim.shortest == 0 and claim.violated([each.labels(empty, budget) for each in claim.languages])[0]:
        raise Rejected("the empty word is a counterexample")
    covered, reasons = 0.0, []
    for part in parts:
        part = part._replace(longest=min(part.longest, claim.longest))
        if part.shortest > covered + 1:
            break
        if part.longest > covered:
            reasons.append(check_part(claim, part, provers, budget))
            covered = part.longest
    if covered < claim.longest:
        raise Rejected(f"no part of it is about the words of length {covered + 1:,.0f}")
    trusted += provers().also_trusted if trusted else []
    return Confirmed(claim, "; ".join(reasons) or "no word has a letter", tuple(dict.fromkeys(trusted)))


def check_part(claim: Statement, part: Part, provers: Callable[[], Fallback], budget: Budget) -> str:
    check: Callable[..., str] = pkgutil.resolve_name(f"starfree.verify.{KINDS[part.kind].entry}")
    try:
        return provers().check(check, part) if KINDS[part.kind].trusts else check(claim, part, budget)
    except RecursionError:
        raise NoRule("a layer has too many nodes in a row for the check") from None


def read_statement(certificate: Json, folder: Path, provers: Callable[[], Fallback], trusted: list[str]) -> Statement:
    """Read the claim from its sources. What had to be read by the provers' code is added to `trusted`."""
    stated, sources = certificate["claim"], certificate["sources"]
    if "tags" in sources or not fits(sources.get("languages"), [dict]):
        trusted.append(READING)
        return provers().statement
    kind, symbols, languages = stated["kind"], stated["symbols"], []
    propositional = stated["propositional"]
    if kind not in WORDING or len(sources["languages"]) != 1 + (kind != "empty") + stated["restricted"]:
        raise Rejected("its sources do not fit the claim that it states")
    if not symbols or len(set(symbols)) < len(symbols) or bound(stated["longest"]) < 0:
        raise Rejected("it does not state a set of words")
    for k, entry in enumerate(sources["languages"]):
        try:
            languages.append(_operand(entry, folder, symbols, sources.get("dialect"), propositional))
        except NoRule:
            languages.append(language := provers().statement.languages[k])
            trusted.append(f"starfree's {'way of running' if language.is_model else 'automaton of'} {language.name}")
    if stated["shortest"] != int(not all(each.judges_empty for each in languages)):
        raise Rejected("the claim that it states is not the one that its sources give")
    lengths = stated["shortest"], bound(stated["longest"])
    return Statement(kind, languages, stated["restricted"], symbols, *lengths, propositional=propositional)


def _operand(entry: Json, folder: Path, symbols: list[str], dialect: Any, propositional: bool) -> Operand:
    if entry.get("borrowed") or not (fits(entry, {"file": str}) or fits(entry, {"text": str})):
        raise NoRule("the certificate leaves this operand to starfree's readers")
    source = folder / entry["file"] if type(entry.get("file")) is str else entry["text"]
    if propositional or not fits(entry, {"file": str, "description": str}):
        return read_specification(source, symbols, dialect, propositional)
    from starfree.verify.checker.model import ModelFile  # which loads onnx

    return ModelFile(source, entry["description"], symbols)


def is_vacuous(claim: Statement, budget: Budget) -> bool:
    """Whether the claim is about no word, as far as a restriction by a specification shows."""
    if claim.longest < claim.shortest or not (claim.restricted and isinstance(claim.languages[-1], Specification)):
        return claim.longest < claim.shortest
    try:
        on = claim.languages[-1].machine(claim.longest, budget)
    except (NoRule, LimitReached):
        return False
    found = any((on.labels[states] == 1).any() for _, states in levels([on], claim.longest, budget))
    return not (found or (claim.shortest == 0 and on.labels[0] == 1))
