"""What a proof rests on. The premises of several proofs are merged here, and nowhere else."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from starfree.logic.language import Language
    from starfree.logic.program import Fidelity


def finite_or_none(length: float) -> int | None:
    """A length as JSON and `max_length` take it: None in place of infinity."""
    return None if length == math.inf else int(length)


@dataclass(frozen=True)
class Premises:
    """The conditions under which a proof speaks for the source files. The default sets no condition."""

    horizon: float = math.inf  # the method is exact on words of up to this many letters
    reason: str = ""  # what sets the horizon
    # The least margin of each kind. None if some are unknown: the known ones would then pass for the least.
    margins: Mapping[str, float] | None = field(default_factory=dict)
    assumptions: tuple[str, ...] = ()

    @classmethod
    def of(cls, fidelity: Fidelity) -> Self:
        """A snapshot. Take it after the proof, since filling a program's tables tightens its fidelity."""
        return cls(fidelity.horizon, fidelity.reason, dict(fidelity.margins), tuple(fidelity.assumptions))

    def as_fidelity(self) -> Fidelity:
        """The inverse of `of`, for a language that is made of others."""
        from starfree.logic.program import Fidelity

        return Fidelity(self.horizon, self.reason, dict(self.margins or {}), list(self.assumptions))

    def __and__(self, other: Premises) -> Premises:
        """The premises of a proof that uses both: the least horizon and margins, and all assumptions."""
        nearest, margins = other if other.horizon < self.horizon else self, None
        if (ours := self.margins) is not None and (theirs := other.margins) is not None:
            margins = {**ours, **{name: min(size, ours.get(name, size)) for name, size in theirs.items()}}
        assumptions = tuple(dict.fromkeys(self.assumptions + other.assumptions))
        return Premises(nearest.horizon, nearest.reason, margins, assumptions)

    @property
    def finite_horizon(self) -> int | None:
        """The horizon as results give it, since JSON has no infinity."""
        return finite_or_none(self.horizon)


def merged(parts: Iterable[Premises]) -> Premises:
    return reduce(operator.and_, parts, Premises())


def of_programs(*languages: Language) -> Premises:
    """The premises of a proof about these languages' programs, or the automata built from them."""
    return merged(Premises.of(language.fidelity()) for language in languages)


def of_runs(*languages: Language) -> Premises:
    """The premises of a proof that ran these languages on each word. Such a proof records no margins."""
    return merged(Premises(margins=None, assumptions=language.run_assumptions()) for language in languages)


@dataclass(frozen=True)
class Witness:
    """What an engine found, as one part of a certificate. `Evidence` sets the lengths for which it is needed."""

    kind: str  # certificate/candidates.py lists the parts that each kind can become
    data: Mapping[str, Any]  # JSON values and numpy arrays
    shortest: int = 0
    longest: float = math.inf

    def is_shared_with(self, other: Witness) -> bool:
        """Whether one part serves for both. An engine may give the same data again, once it has added to them."""
        return self.kind == other.kind and (self.data is other.data or not (self.data or other.data))


@dataclass(frozen=True)
class Proof:
    """`engine` has shown that no word of up to `length` letters breaks the claim, given `premises`."""

    length: float
    engine: str
    premises: Premises = Premises()
    witnesses: tuple[Witness, ...] = field(default=(), compare=False, repr=False)  # only if `Claim.certify`
