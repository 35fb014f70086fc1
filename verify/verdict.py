"""The answers that users get."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from starfree.automata.alphabet import Spelling

Lengths = Literal["all"] | int | None


@dataclass(frozen=True)
class Verdict:
    """`holds` by a proof, `fails` by a replayed counterexample, or `unknown` with the reasons."""

    verdict: Literal["holds", "fails", "unknown"]
    claim: str  # in plain words
    lengths: Lengths  # every word of up to this many letters is proved to satisfy the claim
    engine: str
    counterexample: Spelling | None = None
    counterexample_text: str | None = None
    shortest: bool = False
    labels: tuple[int, ...] = ()  # of the counterexample, by operand
    scores: tuple[tuple[float, ...] | None, ...] = ()  # likewise; None where the operand is not a model
    reasons: tuple[str, ...] = ()  # why it is unknown, and what to try
    notes: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
    margins: dict[str, float] = field(default_factory=dict)
    arithmetic: Literal["float", "real"] = "float"
    seconds: float = 0.0
    details: dict[str, Any] = field(default_factory=dict)  # further JSON keys, particular to the property

    @property
    def holds(self) -> bool:
        return self.verdict == "holds"

    @property
    def fails(self) -> bool:
        return self.verdict == "fails"

    @property
    def exit_code(self) -> int:
        return {"holds": 0, "fails": 1, "unknown": 3}[self.verdict]

    def __bool__(self) -> bool:
        if self.verdict == "unknown":
            raise TypeError("an unknown verdict is neither true nor false; test .holds or .fails")
        return self.holds
