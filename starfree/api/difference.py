"""The words on which two languages differ, and their share at each length."""

from __future__ import annotations

import os
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Unpack

from starfree.api.results import Proved, table
from starfree.api.verification import Verification
from starfree.automata.alphabet import Spelling, Word
from starfree.automata.counting import count_words, first_words
from starfree.automata.formats import kind_of, render_automaton, save_automaton
from starfree.automata.moore import Moore, no_words
from starfree.base.budget import Budget
from starfree.base.errors import InputError, Undecided
from starfree.base.files import check_output
from starfree.sources import Operand, Options
from starfree.verify.analysis.difference import difference_automaton
from starfree.verify.claim import Claim, Evidence
from starfree.verify.conclude import conclude
from starfree.verify.decide import covers_no_word, decide
from starfree.verify.engines.table import EngineName
from starfree.verify.verdict import Lengths, lengths_in_words, lengths_of

SHARE = 0.8  # of the time, for building automata; the rest is for settling the question without them
USUAL_LENGTHS = 16  # for which shares are given, unless a bound or a listed word asks for more
MOST_LENGTHS = 512  # which keeps counts within the digits that Python will print


@dataclass(frozen=True)
class Example:
    word: Spelling
    text: str
    labels: tuple[int, ...]  # by each operand, from the files themselves


@dataclass(frozen=True)
class Share:
    """Of the `words` of this length that were asked about, `differing` get different labels."""

    length: int
    differing: int
    words: int

    @property
    def fraction(self) -> Fraction:
        return Fraction(self.differing, self.words)


@dataclass(frozen=True, kw_only=True)
class Difference(Proved):
    """How two languages differ. If no automaton of that could be built, `states` is None and `shares` is empty."""

    differ: bool
    operands: tuple[str, ...]
    lengths: Lengths  # on which the automaton is right
    states: int | None
    examples: tuple[Example, ...]
    shares: tuple[Share, ...]
    file: str | None = None

    @property
    def exit_code(self) -> int:
        return int(self.differ)

    def to_json(self) -> dict[str, Any]:
        shares = [asdict(s) | {"fraction": str(s.fraction), "share": float(s.fraction)} for s in self.shares]
        return super().to_json() | {"examples": [asdict(example) for example in self.examples], "shares": shares}

    def __str__(self) -> str:
        a, b = self.operands
        if not self.differ:
            lines = [f"{a} and {b} agree, proved for {lengths_in_words(self.lengths)}"]
        elif self.states is None:
            lines = [f"{a} and {b} differ"]
        else:
            automaton = f"a minimal automaton of {self.states:,} state{'s' * (self.states != 1)}"
            lines = [f"{a} and {b} differ on the words of {automaton}, proved for {lengths_in_words(self.lengths)}"]
        if self.examples:
            lines += ["", table([("word", a, b), *((each.text, *each.labels) for each in self.examples)])]
        if self.differ and self.shares:
            rows = [
                (s.length, f"{float(s.fraction):.6g}", f"{s.differing:,} of {s.words:,}" * (s.words < 10**24))
                for s in self.shares
            ]
            lines += ["", table([("length", "share", "words"), *rows])]
        return self._qualified(lines + [f"wrote {self.file}"] * bool(self.file))


def diff(
    a: Operand,
    b: Operand,
    output: str | os.PathLike[str] | None = None,
    *,
    count: int = 5,
    on: Operand | None = None,
    max_length: int | None = None,
    engine: EngineName = "auto",
    **options: Unpack[Options],
) -> Difference:
    """The first `count` words that `a` and `b` label differently, and the exact share of such words at each length.

    Their minimal automaton goes to `output`. Raises `Undecided` if it is not known whether there are any.
    """
    if count < 0:
        raise InputError(f"the count is {count}", "Give a number of words, 0 or more.")
    given: Any = {**options, "on": on, "max_length": max_length, "engine": engine}
    job = Verification(given)
    path, budget = Path(output) if output else None, job.request.budget
    kind = kind_of(path) if path else "json"
    claim = job.claim("equiv", job.request.languages(a, b, *job.domain))
    if path:
        check_output(path, job.request.files)
    try:
        machine, domain, premises = difference_automaton(claim, engine, budget.within(SHARE * budget.remaining))
    except Undecided as obstacle:
        found = _without_automata(decide(claim, budget, [engine]), obstacle)
        machine = no_words(tuple(claim.alphabet.symbols))
        if path and (found.differ or claim.alphabet.propositional):
            return replace(found, notes=(*found.notes, f"{path} was not written"))
    else:
        words = [word for word in first_words(machine, max(count, 1), budget) if len(word) <= claim.longest]
        machine = machine if words else no_words(machine.symbols)
        wanted = max([USUAL_LENGTHS, *map(len, words)]) if max_length is None else max_length
        found = Difference(
            differ=bool(words),
            operands=tuple(each.name for each in claim.operands),
            lengths=lengths_of(claim.longest),
            states=machine.states,
            examples=tuple(_replay(claim, word, budget) for word in words[:count]),
            shares=_shares(claim, machine, domain, int(min(wanted, claim.longest, MOST_LENGTHS)), budget),
            _premises=premises,
            notes=conclude(Evidence(claim)).notes,
        )
    if path:
        text = render_automaton(machine, kind, notes={"exact": True, "lengths": found.lengths})
        save_automaton(path, text, machine, job.request.files)
    return replace(found, file=str(path) if path else None, _vacuous=not found.differ and covers_no_word(claim, budget))


def _without_automata(evidence: Evidence, obstacle: Undecided) -> Difference:
    verdict, word = conclude(evidence), evidence.counterexample
    if not (verdict.holds or verdict.fails):
        agreed = f"; they agree on words of {lengths_in_words(verdict.lengths)}" if verdict.lengths else ""
        raise Undecided(obstacle.cause + agreed, obstacle.remedy)
    alphabet = evidence.claim.alphabet
    return Difference(
        differ=verdict.fails,
        operands=verdict.operands,
        lengths=verdict.lengths if verdict.holds else None,
        states=1 if verdict.holds else None,
        examples=() if word is None else (Example(alphabet.spell(word), alphabet.show(word), verdict.labels),),
        shares=(),
        _premises=evidence.proof.premises,
        notes=(*verdict.notes, f"words were not counted: {obstacle}".replace("\n", ". ")),
    )


def _replay(claim: Claim, word: Word, budget: Budget) -> Example:
    budget.check()
    replayed = (evidence := Evidence(claim)).refute(word, "diff")
    assert replayed, f"a word of the difference does not replay: {word}"
    return Example(claim.alphabet.spell(word), claim.alphabet.show(word), evidence.labels[:2])


def _shares(claim: Claim, machine: Moore, domain: Moore | None, longest: int, budget: Budget) -> tuple[Share, ...]:
    """Count the differing words at each length at which some word is asked about."""
    lengths, differing = range(longest + 1), count_words(machine, longest, budget)
    words = count_words(domain, longest, budget) if domain else [claim.alphabet.size**n for n in lengths]
    return tuple(Share(n, differing[n], words[n]) for n in lengths[claim.shortest :] if words[n])
