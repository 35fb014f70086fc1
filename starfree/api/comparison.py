"""Where two languages differ, and whether a small automaton is computed inside a model."""

from __future__ import annotations

import os
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal, Unpack

from starfree.api.results import Result, table
from starfree.api.verification import Verification, check_bounds
from starfree.automata.alphabet import Spelling, Word
from starfree.automata.counting import first_words
from starfree.automata.formats import kind_of, render_automaton
from starfree.automata.homomorphism import Clash
from starfree.automata.moore import Moore
from starfree.base.budget import Budget
from starfree.base.errors import InputError, Undecided
from starfree.base.files import check_output, write_atomically
from starfree.logic.language import Language
from starfree.sources import Operand, Options, Request
from starfree.verify.claim import Claim, Evidence
from starfree.verify.conclude import conclude, notes_on
from starfree.verify.decide import EngineName, decide
from starfree.verify.difference import count_words, difference_automaton, no_words
from starfree.verify.extraction import extract_exactly
from starfree.verify.patterns import Site, layer_sites, look_for, state_site
from starfree.verify.search.queries import is_model
from starfree.verify.turns import persist
from starfree.verify.verdict import Lengths, lengths_in_words, lengths_of

AUTOMATA_SHARE = 0.8  # of the time; the rest is for settling the question without them
USUAL_LENGTHS = 16  # for which shares are given, unless a bound or a listed word asks for more
MOST_LENGTHS = 512  # which keeps counts within the digits that Python will print
LISTED_CLASSES = 12  # in the text; JSON has them all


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
class Difference(Result):
    """If they differ but no automaton could be built, `states` is None and there are no shares."""

    differ: bool
    operands: tuple[str, ...]
    lengths: Lengths  # on which the automaton is right
    states: int | None
    examples: tuple[Example, ...]
    shares: tuple[Share, ...]
    assumptions: tuple[str, ...] = ()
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
        lines += [f"assuming {each}" for each in self.assumptions]
        return "\n".join(lines + [f"wrote {self.file}"] * bool(self.file))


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
        machine, domain = difference_automaton(claim, engine, budget.within(AUTOMATA_SHARE * budget.remaining))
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
            assumptions=tuple(dict.fromkeys(x for each in claim.languages for x in each.fidelity().assumptions)),
            notes=conclude(Evidence(claim)).notes,
        )
    if path:
        text = render_automaton(machine, kind, notes={"exact": True, "lengths": found.lengths})
        write_atomically(path, text, job.request.files)
    return replace(found, file=str(path) if path else None)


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
        assumptions=verdict.assumptions,
        notes=(*verdict.notes, f"words were not counted: {obstacle}".replace("\n", ". ")),
    )


def _replay(claim: Claim, word: Word, budget: Budget) -> Example:
    budget.check()
    replayed = Evidence(claim).refute(word, "diff")
    assert replayed, f"a word of the difference does not replay: {word}"
    labels = tuple(each.label(word) for each in claim.operands)
    return Example(claim.alphabet.spell(word), claim.alphabet.show(word), labels)


def _shares(claim: Claim, machine: Moore, domain: Moore | None, longest: int, budget: Budget) -> tuple[Share, ...]:
    """Lengths at which no word is asked about are left out."""
    lengths, differing = range(longest + 1), count_words(machine, longest, budget)
    words = count_words(domain, longest, budget) if domain else [claim.alphabet.size**n for n in lengths]
    return tuple(Share(n, differing[n], words[n]) for n in lengths[claim.shortest :] if words[n])


@dataclass(frozen=True)
class Reading:
    """After `word`, the site holds `value` and the pattern is in `state`."""

    value: str
    word: Spelling
    text: str
    state: str


@dataclass(frozen=True)
class Finding:
    """`mapping` has a shortest word for each value of the site. `clash` has two words with one value."""

    site: str
    computed: bool | None
    mapping: tuple[Reading, ...] = ()
    clash: tuple[Reading, ...] = ()
    reason: str | None = None  # why it is unknown

    def __str__(self) -> str:
        if self.computed is None:
            return f"unknown  {self.site}: {self.reason}"
        if not self.computed:
            one, other = self.clash
            words = f"`{one.text}` ({one.state}) and `{other.text}` ({other.state})"
            return f"no       {self.site}: it does not tell apart {words}"
        rows = [(each.value, "->", each.state, f"as after `{each.text}`") for each in self.mapping[:LISTED_CLASSES]]
        more = [f"{' ' * 11}and {len(self.mapping) - len(rows):,} more"] * (len(self.mapping) > len(rows))
        return "\n".join([f"yes      {self.site}", table(rows, " " * 11), *more])


@dataclass(frozen=True, kw_only=True)
class Probed(Result):
    model: str
    pattern: str
    states: int  # of the pattern, named as `extract` names them
    lengths: Lengths
    findings: tuple[Finding, ...]

    @property
    def exit_code(self) -> Literal[0, 1, 3]:
        answers = [finding.computed for finding in self.findings]
        return 0 if any(answers) else 3 if None in answers else 1

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"findings": [asdict(finding) for finding in self.findings]}

    def __str__(self) -> str:
        question = f"Is the state of {self.pattern} computed in {self.model}, for {lengths_in_words(self.lengths)}?"
        return "\n".join([question, *map(str, self.findings)])


def probe(model: Operand, pattern: Operand, *, max_length: int | None = None, **options: Unpack[Options]) -> Probed:
    """Is the state of the pattern's minimal automaton a function of the model's state, or of a layer's class?"""
    check_bounds(max_length, "auto")
    request = Request(options)
    (subject, small), budget = request.languages(model, pattern), request.budget
    if subject.alphabet.propositional:
        raise InputError("probe reads symbols, not sets of propositions", "Drop --propositions.")
    claim = Claim("equiv", (subject, small), max_length=max_length)
    machine = extract_exactly(small, budget).machine
    sites, findings = [state_site(subject, max_length)], []
    try:
        sites += layer_sites(subject, budget) if is_model(subject) else []
    except Undecided as obstacle:
        findings.append(Finding("the layers", None, reason=obstacle.cause))
    for k, site in enumerate(sites):  # a site that is too large leaves time for the others
        share = budget.within(budget.remaining / min(2, len(sites) - k))
        findings.insert(k, _look(site, subject, machine, small.judges_empty, claim.longest, share, by_state=not k))
    return Probed(
        model=subject.name,
        pattern=small.name,
        states=machine.states,
        lengths=lengths_of(claim.longest),
        findings=tuple(findings),
        notes=(*notes_on(subject), *notes_on(small), *(f"assuming {x}" for x in subject.fidelity().assumptions)),
    )


def _look(
    site: Site, subject: Language, pattern: Moore, empty_word: bool, longest: float, budget: Budget, by_state: bool
) -> Finding:
    def reading(value: str, word: Word) -> Reading:
        return Reading(value, subject.alphabet.spell(word), subject.alphabet.show(word), f"q{pattern.run(word)}")

    try:
        machine, fidelity = persist(site.machine, budget), subject.fidelity()
        exact = longest if by_state else min(longest, fidelity.horizon)  # the automaton comes proved
        found = look_for(pattern, machine, empty_word and site.judges_empty, exact, budget)
    except Undecided as obstacle:
        return Finding(site.name, None, reason=obstacle.cause)
    if isinstance(found, Clash):
        value = f"state q{found.shared}" if by_state else "one class"
        return Finding(site.name, False, clash=tuple(reading(value, word) for word in found.words))
    if exact < longest:
        return Finding(site.name, None, reason=f"it is so up to {int(exact):,} letters, but {fidelity.reason}")
    # A tabulation numbers classes as it meets them, so they are numbered again in the order of their words.
    names = [f"state q{label}" if by_state else f"class {k}" for k, label in enumerate(found)]
    return Finding(site.name, True, tuple(map(reading, names, found.values())))
