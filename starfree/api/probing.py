"""Whether a small automaton is computed inside a model."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Unpack

from starfree.api.results import Proved, table
from starfree.automata.alphabet import Spelling, Word
from starfree.automata.homomorphism import Clash
from starfree.automata.moore import Moore
from starfree.base.budget import Budget
from starfree.base.errors import UNKNOWN, InputError, Undecided
from starfree.logic.language import Language
from starfree.sources import Operand, Options, Request, check_max_length
from starfree.verify.analysis.patterns import Site, layer_sites, look_for, state_site
from starfree.verify.claim import Claim, is_model
from starfree.verify.conclude import notes_on
from starfree.verify.extraction import extract_exactly
from starfree.verify.premises import Premises, merged
from starfree.verify.scheduler import retry_on_rebuild
from starfree.verify.verdict import Lengths, lengths_in_words, lengths_of

LISTED_CLASSES = 12  # in the text; JSON has them all


@dataclass(frozen=True)
class Reading:
    """One observation: after `word`, the site holds `value` and the pattern is in `state`."""

    value: str
    word: Spelling
    text: str
    state: str


@dataclass(frozen=True)
class Finding:
    """The answer for one site: a `mapping` from its values to states, or a `clash` of two words with one value."""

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
class Probed(Proved):
    """Which parts of a model compute the state of a pattern's automaton."""

    model: str
    pattern: str
    states: int  # of the pattern, named as `extract` names them
    lengths: Lengths
    findings: tuple[Finding, ...]

    @property
    def exit_code(self) -> int:
        answers = [finding.computed for finding in self.findings]
        return 0 if any(answers) else UNKNOWN if None in answers else 1

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"findings": [asdict(finding) for finding in self.findings]}

    def __str__(self) -> str:
        question = f"Is the state of {self.pattern} computed in {self.model}, for {lengths_in_words(self.lengths)}?"
        return self._qualified([question, *map(str, self.findings)])


def probe(model: Operand, pattern: Operand, *, max_length: int | None = None, **options: Unpack[Options]) -> Probed:
    """Is the state of the pattern's minimal automaton a function of the model's state, or of a layer's class?"""
    check_max_length(max_length)
    request = Request(options)
    (subject, small), budget = request.languages(model, pattern), request.budget
    if subject.alphabet.propositional:
        raise InputError("probe reads symbols, not sets of propositions", "Drop --propositions.")
    claim = Claim("equiv", (subject, small), max_length=max_length)
    proved = extract_exactly(small, budget)
    machine, premises = proved.machine, [proved.premises]
    sites, findings = [state_site(subject, max_length)], []
    try:
        sites += layer_sites(subject, budget) if is_model(subject) else []
    except Undecided as obstacle:
        findings.append(Finding("the layers", None, reason=obstacle.cause))
    for k, site in enumerate(sites):  # a site that is too large leaves time for the others
        share = budget.within(budget.remaining / min(2, len(sites) - k))
        finding, grounds = _look(site, subject, machine, small.judges_empty, claim.longest, share, by_state=not k)
        findings.insert(k, finding)
        premises.append(grounds)
    return Probed(
        model=subject.name,
        pattern=small.name,
        states=machine.states,
        lengths=lengths_of(claim.longest),
        findings=tuple(findings),
        notes=notes_on(subject, small),
        _premises=merged(premises),
    )


def _look(
    site: Site, subject: Language, pattern: Moore, empty_word: bool, longest: float, budget: Budget, by_state: bool
) -> tuple[Finding, Premises]:
    def reading(value: str, word: Word) -> Reading:
        return Reading(value, subject.alphabet.spell(word), subject.alphabet.show(word), f"q{pattern.run(word)}")

    try:
        machine, premises = retry_on_rebuild(site.machine, budget)
        exact = min(longest, premises.horizon)
        found = look_for(pattern, machine, empty_word and site.judges_empty, exact, budget)
    except Undecided as obstacle:
        return Finding(site.name, None, reason=obstacle.cause), Premises()
    if isinstance(found, Clash):
        value = f"state q{found.shared}" if by_state else "one class"
        return Finding(site.name, False, clash=tuple(reading(value, word) for word in found.words)), premises
    if exact < longest:
        return Finding(
            site.name, None, reason=f"it is so up to {int(exact):,} letters, but {premises.reason}"
        ), premises
    # A tabulation numbers classes as it meets them, so they are numbered again in the order of their words.
    names = [f"state q{label}" if by_state else f"class {k}" for k, label in enumerate(found)]
    return Finding(site.name, True, tuple(map(reading, names, found.values()))), premises
