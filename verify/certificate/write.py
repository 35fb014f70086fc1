"""Write the certificate of a claim that holds, from the witnesses of its proof. Each part is checked first."""

from __future__ import annotations

import copy
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from starfree.base import limits
from starfree.base.budget import Budget
from starfree.base.errors import LimitReached, OutOfTime, StartAgain, Undecided
from starfree.base.files import relative_path
from starfree.base.provenance import versions
from starfree.verify.certificate.candidates import Candidate, candidates_of, lemmas_of
from starfree.verify.certificate.provers import Borrowed, Provers, files_of, fits_arithmetic, stated
from starfree.verify.certificate.second_proof import prove_again
from starfree.verify.checker.check import check_part, read_statement
from starfree.verify.checker.errors import NoRule, Rejected
from starfree.verify.checker.format import FORMAT, VERSION, Json, Part, checksum, file_hash
from starfree.verify.checker.kinds import KINDS, trusted_by
from starfree.verify.checker.statement import Operand, Statement
from starfree.verify.claim import Claim
from starfree.verify.premises import Proof, Witness, finite_or_none

SAMPLED_LENGTHS, SAMPLED_WORDS = 6, 8  # on which the small checker must read each operand as the provers do
UNCHECKED = ("runs", "projection")  # parts that hold nothing that could be wrong, and take long
OWN_AUTOMATON = 10.0  # seconds, after which a specification is left to the provers
SHARE = 0.6  # of the time that is left, for the small checker


def certify(
    claim: Claim, sources: Mapping[str, object], budget: Budget, folder: Path = Path(), proof: Proof | None = None
) -> tuple[str, list[str]]:
    """Return the JSON text of a certificate that will be kept in `folder`, and notes on it. Or raise `Undecided`.

    `sources` is stored, to have the claim loaded again.
    """
    if not fits_arithmetic(claim, [each.kind for each in proof.witnesses] if proof else []):
        raise Undecided("in exact arithmetic, only a proof by letter counts has a certificate")
    files = [{"path": relative_path(path, folder), "sha256": file_hash(path)} for path in files_of(claim)]
    header = {"claim": stated(claim), "sources": copy.deepcopy(dict(sources)), "files": files, "libraries": versions()}
    writer = _Writer(claim, header, folder, budget)
    parts = writer.parts(proof or Proof(-1, "none")) if claim.longest else []
    stored = [part._asdict() | {"longest": finite_or_none(part.longest)} for part in parts]
    if len(text := to_text(header | {"parts": stored})) > limits.TEXT_BYTES:
        raise LimitReached(f"it would be longer than the limit of {limits.TEXT_BYTES:,} bytes", "Try --max-length.")
    trusted = trusted_by(part.kind for part in parts) + writer.provers.also_trusted or writer.trusted
    notes = [f"beyond its small checker, `recheck` will trust {each}" for each in dict.fromkeys(trusted)]
    return text, [*writer.notes, *notes]


def to_text(certificate: Json) -> str:
    """Write a certificate as JSON, with one key per line."""
    sealed = {"format": FORMAT, "version": VERSION, **certificate}
    sealed["checksum"] = checksum(sealed)
    lines = (f" {json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in sealed.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _needed(proof: Proof) -> list[Witness]:
    """If the longest words were all run, the shorter ones can be too, whichever engine had covered them."""
    if proof.witnesses and proof.witnesses[-1].kind == "runs":
        return [replace(proof.witnesses[-1], shortest=1)]
    return [each for each in proof.witnesses if each.longest >= 1]


class _Writer:
    def __init__(self, claim: Claim, header: Json, folder: Path, budget: Budget) -> None:
        self.claim, self.budget, self.provers = claim, budget, Provers(claim, budget)
        self.header, self.folder, self.notes, self.trusted = header, folder, list[str](), list[str]()
        self.statement = self._read()

    def _borrow(self) -> None:
        """Leave to the provers' readers each operand that the small checker misreads, or has no automaton for."""
        own = ((k, each) for k, each in enumerate(self.statement.languages) if not isinstance(each, Borrowed))
        if unfit := [k for k, each in own if not self._agrees(k, each)]:
            for k in unfit:
                self.header["sources"]["languages"][k]["borrowed"] = True
            self.statement = self._read()

    def _read(self) -> Statement:
        self.trusted.clear()
        try:
            return read_statement(self.header, self.folder, lambda: self.provers, self.trusted)
        except Rejected as rejection:
            raise Undecided(str(rejection)) from None

    def _agrees(self, k: int, own: Operand) -> bool:
        """Whether the small checker reads an operand as the provers do, as far as a sample shows."""
        theirs, random = self.provers.statement.languages[k], np.random.default_rng(0)
        lengths = range(self.claim.shortest, int(min(self.claim.longest, SAMPLED_LENGTHS)) + 1)
        try:
            if not own.is_model:
                own.machine(self.claim.longest, self.budget.within(min(self.budget.remaining / 4, OWN_AUTOMATON)))
            samples = [random.integers(self.claim.alphabet.size, size=(SAMPLED_WORDS, length)) for length in lengths]
            return all((own.labels(x, self.budget) == theirs.labels(x, self.budget)).all() for x in samples)
        except (NoRule, LimitReached, OutOfTime):
            self.budget.check()
            return False

    def parts(self, proof: Proof) -> list[Part]:
        found: list[Part] = []
        # Lemmas need no automata, so they are tried before an operand is borrowed for lack of one.
        for witness in proof.witnesses[-1:] if not self.trusted else ():
            if witness.shortest <= 1 and (candidates := lemmas_of(self.claim, self.statement, witness)):
                try:
                    return [self._first(witness, candidates, self.budget.within(self.budget.remaining * SHARE))]
                except Undecided as error:
                    self.budget.check()
                    self.notes.append(f"the small checker cannot confirm this proof: {error.cause}")
        self._borrow()
        try:
            for witness in _needed(proof):
                if witness.shortest > (found[-1].longest if found else 0) + 1:
                    break
                found.append(self._part(witness))
            if found and found[-1].longest >= self.claim.longest:
                return found
            obstacle = Undecided(f"the {proof.engine} engine left no witness")
        except (OutOfTime, StartAgain):
            raise
        except Undecided as error:
            obstacle = error
        if self.claim.arithmetic == "real":
            raise obstacle
        try:
            part = self._part(prove_again(self.claim, self.budget))
        except StartAgain:
            raise
        except Undecided as error:
            raise type(error)(f"{obstacle.cause}; and a second proof failed: {error.cause}", error.remedy) from None
        self.notes = [f"the certificate holds a second proof, since {obstacle.cause}"]
        return [part]

    def _part(self, witness: Witness) -> Part:
        return self._first(witness, [*candidates_of(self.claim, self.statement, witness)], self.budget)

    def _first(self, witness: Witness, candidates: list[Candidate], budget: Budget) -> Part:
        """The first that passes its check. The small checker leaves time for a later check that trusts more."""
        obstacles, longest = dict[str, Undecided](), min(witness.longest, self.claim.longest)  # the last of each kind
        reserves = any(KINDS[kind].trusts and kind not in UNCHECKED for kind, _ in candidates)
        early = budget.within(budget.remaining * SHARE) if reserves else budget
        for kind, build in candidates:
            turn = budget if KINDS[kind].trusts else early
            try:
                plain = json.loads(json.dumps(dict(build(turn)), default=lambda array: array.tolist()))
                part = Part(kind, plain, max(1, witness.shortest), longest)
                if kind not in UNCHECKED:
                    check_part(self.statement, part, lambda: self.provers, turn)
            except StartAgain:
                raise
            except (Rejected, Undecided) as error:
                budget.check()
                obstacles[kind] = error if isinstance(error, Undecided) else Undecided(f"its check fails: {error}")
                continue
            if KINDS[kind].trusts and (small := [x for tried, x in obstacles.items() if not KINDS[tried].trusts]):
                self.notes.append(f"the small checker cannot confirm this proof: {small[0].cause}")
            return part
        raise [*obstacles.values()][-1 if reserves else 0]
