"""What a construction is asked to build, and the refusal of a language that is beyond it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from starfree.automata.classes import membership
from starfree.automata.moore import Moore
from starfree.base.budget import Budget
from starfree.base.errors import InputError, Undecided
from starfree.extract.run.description import Description
from starfree.extract.write.constructions.table import ARCHITECTURES
from starfree.logic.language import Language

_CLASSES = {  # what a language outside each is said not to be
    "fo-mod-predicates": "in FO[<, MOD]",
    "fo-mod-quantifiers": "a language with a solvable monoid",
    "c-rasp": "in C-RASP",
}


@dataclass(frozen=True)
class Target:
    """A language to build. In the model, token k is symbol k, and the next id is a BOS token before every word."""

    language: Language
    architecture: str
    max_length: int | None  # in letters. It is given if the architecture is `bounded`
    budget: Budget
    find_machine: Callable[[], Moore]  # remembers its answer
    notes: list[str] = field(default_factory=list)  # for the user, from the construction

    @property
    def machine(self) -> Moore:
        """The minimal DFA. Raises `Undecided` if there is none to be had."""
        return self.find_machine()

    @property
    def bos(self) -> int:
        return self.language.alphabet.size

    @property
    def tokens(self) -> int:
        """The most tokens that a bounded model reads, with its BOS."""
        assert self.max_length is not None
        return self.max_length + 1

    def description(self, max_tokens: int | None = None, position: str | None = "last") -> Description:
        """Describe a model that accepts when the second of two scores is the higher."""
        tokens = {symbol: k for k, symbol in enumerate(self.language.alphabet.symbols)}
        return Description(tokens, (self.bos,), position=position, accept=1, max_tokens=max_tokens)

    def check_class(self) -> None:
        """Refuse a regular language that the architecture cannot express, and name the architectures that can."""
        if (needed := ARCHITECTURES[self.architecture].languages) is None:
            return
        member, reason = membership(self.machine, needed, self.language.judges_empty, self.budget)
        if member is None:
            raise Undecided(reason, "Choose an architecture that expresses every regular language.")
        if not member:
            what = ARCHITECTURES[self.architecture].what
            cause = f"{what} cannot express {self.language.name}, which is not {_CLASSES[needed]}: {reason}"
            raise InputError(cause, self.alternatives())

    def alternatives(self) -> str:
        others = [name for name, each in ARCHITECTURES.items() if self._is_in(each.languages)]
        return f"These values of --architecture can express it: {', '.join(others)}."

    def _is_in(self, name: str | None) -> bool:
        return name is None or bool(membership(self.machine, name, self.language.judges_empty, self.budget).member)
