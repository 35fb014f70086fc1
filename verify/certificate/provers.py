"""The provers' reading of a claim, lent to the small checker where it has no rule of its own."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from starfree.base.arrays import Ints
from starfree.base.budget import Budget
from starfree.logic.language import Language
from starfree.logic.program import NO_LABEL
from starfree.verify.certificate.horizon import check_horizon
from starfree.verify.checker.errors import Rejected
from starfree.verify.checker.format import Json, Part, file_hash, parts_of
from starfree.verify.checker.kinds import KINDS
from starfree.verify.checker.machine import ANY, Machine
from starfree.verify.checker.statement import Operand, Statement
from starfree.verify.claim import Claim, is_model
from starfree.verify.conclude import in_words, notes_on
from starfree.verify.decide import covers_no_word
from starfree.verify.premises import Premises, finite_or_none
from starfree.verify.scheduler import retry_on_rebuild

if TYPE_CHECKING:
    from starfree.extract.model import Model


def stated(claim: Claim) -> Json:
    """The claim as a certificate states it."""
    return {
        "kind": claim.kind,
        "restricted": claim.on is not None,
        "symbols": list(claim.alphabet.symbols),
        "propositional": claim.alphabet.propositional,
        "shortest": claim.shortest,
        "longest": finite_or_none(claim.longest),
    }


def fits_arithmetic(claim: Claim, kinds: Collection[str]) -> bool:
    """Whether parts of these kinds can prove the claim. Only the check of counts knows exact arithmetic."""
    return claim.arithmetic != "real" or (set(kinds) == {"counts"} and claim.longest > 0)


def files_of(claim: Claim) -> list[Path]:
    return [path for language in claim.languages for path in language.files]


class Borrowed(Operand):
    """An operand that the provers read for the small checker."""

    def __init__(self, language: Language) -> None:
        self.language = language
        self.name, self.judges_empty, self.is_model = language.name, language.judges_empty, language.neural
        self.is_random = bool(language.random_nodes)

    def labels(self, words: Ints, budget: Budget) -> Ints:
        found = np.zeros(len(words), np.int64)
        for k, word in enumerate(words.tolist()):
            budget.check()
            found[k] = self.language.label(tuple(word))
        return np.where(found == NO_LABEL, ANY, found)

    def machine(self, longest: float, budget: Budget) -> Machine:
        if self.is_model:
            return super().machine(longest, budget)
        return _machine_of(self.language, longest, budget)


def _machine_of(language: Language, longest: float, budget: Budget) -> Machine:
    found = language.automaton_up_to(longest, budget)
    check_horizon(language, longest)
    return Machine(found.delta, np.where(found.labels == NO_LABEL, ANY, found.labels))


class Provers:
    """The claim as the provers read it: the small checker's `Fallback`."""

    def __init__(self, claim: Claim, budget: Budget) -> None:
        self.claim, self.budget, alphabet = claim, budget, claim.alphabet
        self._tabulated = False  # whether the check ran on programs, which have margins
        self.also_trusted: list[str] = []  # beyond what the kinds of the parts say
        languages = [Borrowed(language) for language in claim.languages]
        letters = alphabet.letter_names if alphabet.is_listed else ()  # only the provers' checks can do without them
        words = letters, claim.shortest, claim.longest
        wording = in_words(claim) + ", in exact arithmetic (not as the file runs)" * (claim.arithmetic == "real")
        self.statement = Statement(claim.kind, languages, claim.on is not None, *words, wording)

    def compared(self, certificate: Json) -> Provers:
        """Check that this is the claim of the certificate."""
        if list(map(file_hash, files_of(self.claim))) != [file["sha256"] for file in certificate["files"]]:
            raise Rejected("the claim is now read from other files than the proof was")
        if stated(self.claim) != certificate["claim"]:
            raise Rejected("the claim that it states is not the one that its sources give")
        if not fits_arithmetic(self.claim, [part.kind for part in parts_of(certificate)]):
            raise Rejected("its parts are about the files as they run, and its claim is not")
        return self

    def check(self, check: Callable[..., str], part: Part) -> str:
        """A check on programs is given the claim. Any other is given this object, and adds what it assumes."""
        self._tabulated = KINDS[part.kind].on_programs
        return retry_on_rebuild(partial(check, self.claim if self._tabulated else self, part), self.budget)

    def model(self, k: int) -> Model:
        """The model at a place that a part names."""
        if not (0 <= k < len(self.claim.languages) and is_model(found := self.claim.languages[k])):
            raise Rejected("a part of it is about no model of the claim")
        if found.random_nodes:
            raise Rejected(f"{found.name} draws random numbers")
        return found

    def other_models(self, places: Collection[int], longest: float) -> dict[int, Machine]:
        """The automata of the models that a part leaves out, which are built from their programs."""
        others = {k: each for k, each in enumerate(self.claim.languages) if each.neural and k not in places}
        self.also_trusted += [f"starfree's automaton of {each.name}, with its lifting" for each in others.values()]
        return {k: _machine_of(each, longest, self.budget) for k, each in others.items()}

    def qualifications(self, found: Premises) -> tuple[Premises, tuple[str, ...], bool]:
        """After a check that rests on `found`: all its premises, notes on the languages, and whether it is vacuous."""
        premises = self.claim.premises() & replace(found, margins={} if self._tabulated else None)
        return premises, notes_on(*self.claim.languages), covers_no_word(self.claim, self.budget)
