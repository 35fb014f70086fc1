"""Claims about all words, and the evidence that engines gather on them."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeGuard

import numpy as np

from starfree.automata.alphabet import Alphabet, Word
from starfree.base.arrays import Bools, Ints
from starfree.base.budget import Budget
from starfree.base.errors import Undecided
from starfree.logic.language import Language
from starfree.logic.program import NO_LABEL, Fidelity

if TYPE_CHECKING:
    from starfree.extract.model import Model

Kind = Literal["equiv", "implies", "empty"]


def is_model(language: Language) -> TypeGuard[Model]:
    """Importing onnx takes a second, and there is no model unless that has been done."""
    module = sys.modules.get("starfree.extract.model")
    return module is not None and isinstance(language, module.Model)


def length_limit(languages: Sequence[Language], max_length: int | None) -> float:
    """The most letters that are asked about and that they all run, or infinity."""
    bounds = [max_length, *(language.max_length for language in languages)]
    return min((bound for bound in bounds if bound is not None), default=math.inf)


@dataclass(frozen=True)
class Claim:
    """`kind` holds of the operands on every word that `on` accepts. All share one alphabet, in one order."""

    kind: Kind
    operands: tuple[Language, ...]
    on: Language | None = None
    max_length: int | None = None
    arithmetic: Literal["float", "real"] = "float"  # the files as they run, or their weights in exact arithmetic

    @property
    def languages(self) -> tuple[Language, ...]:
        return (*self.operands, self.on) if self.on else self.operands

    @property
    def alphabet(self) -> Alphabet:
        return self.operands[0].alphabet

    @property
    def shortest(self) -> int:
        """The least length asked about."""
        return 0 if all(language.judges_empty for language in self.languages) else 1

    @property
    def longest(self) -> float:
        """The greatest length asked about, or infinity."""
        return length_limit(self.languages, self.max_length)

    def fidelity(self) -> Fidelity:
        """That of the language whose program can be trusted least far."""
        return min((language.fidelity() for language in self.languages), key=lambda each: each.horizon)

    def violated(self, labels: Sequence[Ints]) -> Bools:
        """Which words are counterexamples, given their labels by each of `languages`. Label 1 accepts."""
        if self.kind == "equiv":
            bad = labels[0] != labels[1]
        else:
            bad = (labels[0] == 1) & (labels[1] != 1 if self.kind == "implies" else True)
        for column in labels:
            bad = bad & (column != NO_LABEL)
        return np.asarray(bad & (labels[-1] == 1) if self.on else bad)


@dataclass
class Evidence:
    """What is known so far. Engines share it, so that each can build on the others' results."""

    claim: Claim
    covered: float = -1  # proved: no word of up to this many letters is a counterexample
    counterexample: Word | None = None  # replayed; the shortest so far
    prover: str = ""  # the engines that set the two
    refuter: str = ""
    rests_on_programs: bool = False  # so that their margins and assumptions are those of the proof
    leads: list[Word] = field(default_factory=list)  # words near which the search should look
    assumptions: list[str] = field(default_factory=list)  # beyond those in the languages' `fidelity`
    notes: list[str] = field(default_factory=list)
    margins: dict[str, float] = field(default_factory=dict)
    reasons: list[Undecided] = field(default_factory=list)  # why engines gave up

    def __post_init__(self) -> None:
        self.covered = max(self.covered, self.claim.shortest - 1)

    @property
    def settled(self) -> bool:
        """Proved, or refuted by a word known to be shortest."""
        if self.counterexample is None:
            return self.covered >= self.claim.longest
        return self.covered >= len(self.counterexample) - 1

    def cover(self, length: float, engine: str) -> None:
        """Record a proof, about the sources themselves, for all words of up to `length` letters."""
        length = min(length, self.claim.longest)
        assert self.counterexample is None or length < len(self.counterexample), f"{engine} contradicts a replay"
        if length > self.covered:
            self.covered, self.prover = length, engine
            if engine != "search":  # which alone goes on from where others stopped; the rest start from nothing
                self.assumptions.clear()
                self.rests_on_programs = False

    def cover_programs(self, length: float, engine: str) -> None:
        """Record a proof about the languages' programs, which speak for their sources only up to a horizon."""
        self.cover(min(length, self.claim.fidelity().horizon), engine)
        self.rests_on_programs |= self.prover == engine

    def refute(self, word: Word, engine: str) -> bool:
        """Replay `word` on the sources, and keep it if it is the shortest counterexample so far."""
        claim = self.claim
        if not claim.shortest <= len(word) <= claim.longest:
            return False
        if not claim.violated([np.array([language.label(word)]) for language in claim.languages])[0]:
            return False
        assert len(word) > self.covered, f"a replay contradicts {self.prover}"
        if self.counterexample is None or len(word) < len(self.counterexample):
            self.counterexample, self.refuter = word, engine
        return True

    def refute_programs(self, word: Word, engine: str) -> None:
        """Record a counterexample to the languages' programs. If it does not replay, they cannot go further."""
        if self.refute(word, engine):
            return
        for language in self.claim.languages:
            if language.label(word) == NO_LABEL:
                cause = f"{language.name} gives NaN or does not run on a likely counterexample of {len(word):,} letters"
                raise Undecided(cause, "Bound the claim with --max-length.")
        self.leads.append(word)
        weakest = self.claim.fidelity()
        assert len(word) > weakest.horizon, f"{engine} found a word that does not replay: {word}"
        raise Undecided(weakest.reason)


# An engine adds to the evidence until it is settled, or raises `Undecided`. It calls `budget.check` often: that
# is where the scheduler lets other engines run. Engines never run on the main thread, where Ctrl-C breaks pysat.
Engine = Callable[[Evidence, Budget], None]
