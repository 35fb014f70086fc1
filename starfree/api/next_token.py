"""Next-token models: their weighted automata and programs, and proofs that two predict alike."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np

from starfree.api.results import Proved
from starfree.api.verification import Verification, VerifyOptions
from starfree.automata.alphabet import Alphabet, Word, quote
from starfree.automata.counters import find_counter
from starfree.automata.formats import kind_of
from starfree.automata.formats.file import caveats
from starfree.automata.formats.weighted import read_weighted, render_weighted
from starfree.automata.moore import Moore
from starfree.automata.weighted import Weighted
from starfree.base.budget import Budget
from starfree.base.errors import UNKNOWN, InputError, Undecided
from starfree.base.files import check_output, read_text, write_atomically
from starfree.logic.language import Language
from starfree.logic.simulate import as_rows
from starfree.sources import Operand, Options, Request, check_max_length
from starfree.verify.claim import Evidence, length_limit
from starfree.verify.conclude import conclude
from starfree.verify.decide import decide
from starfree.verify.engines.table import reading
from starfree.verify.extraction import lengths_that_fix
from starfree.verify.next_token.compare import ProbabilityGap, TopToken, all_tokens
from starfree.verify.next_token.predictor import Predictor, WeightedPredictor
from starfree.verify.premises import of_programs
from starfree.verify.scheduler import retry_on_rebuild
from starfree.verify.verdict import Lengths, Verdict, lengths_in_words, lengths_of

Form = Literal["weighted", "pbrasp"]
FORMS: dict[str, Form] = {**dict.fromkeys([".json", ".dot", ".gv", ".svg"], "weighted"), ".pbrasp": "pbrasp"}
NOT_EXACT = "# NOT EXACT"  # begins a program that is not


@dataclass(frozen=True, kw_only=True)
class NextTokenMachine(Proved):
    """A next-token model as a weighted automaton or a program.

    `text` is proved right on `lengths`, to within `error` on each probability. It is `exact` if no other length was
    asked about.
    """

    to: Form
    text: str
    states: int
    distributions: int
    tokens: tuple[str, ...]
    counter_free: bool | None  # None if that is past a limit, or the automaton is known on too few lengths
    exact: bool
    lengths: Lengths
    error: float  # 0 unless the model has kernels that round differently by position
    file: str | None = None
    _weighted: Weighted = field(repr=False)

    def predict(self, word: str | Sequence[str]) -> dict[str, float] | None:
        """The distribution after a prefix, written as for `starfree run` or as a list of symbols."""
        machine = self._weighted.machine
        alphabet = Alphabet(machine.symbols)
        letters = alphabet.parse(word) if isinstance(word, str) else alphabet.encode(word)
        return self._weighted.distribution(machine.run(letters))

    @property
    def exit_code(self) -> int:
        return 0 if self.exact else UNKNOWN

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in super().to_json().items() if key != "text" or not self.file}

    def summary(self) -> str:
        counters = {True: "counter-free", False: "not counter-free", None: "perhaps counter-free"}[self.counter_free]
        size = f"{self.states:,} state{'s' * (self.states != 1)}"
        size += f", {self.distributions:,} distribution{'s' * (self.distributions != 1)}"
        what = "a minimal weighted automaton" if self.to == "weighted" else "a PB-RASP program"
        proved = f"proved for {lengths_in_words(self.lengths)}" + f", to within {self.error:.2g}" * bool(self.error)
        return f"{'NOT EXACT: ' * (not self.exact)}{what} ({size}, {counters}), {proved}"

    def __str__(self) -> str:
        return f"wrote {self.file}: {self.summary()}" if self.file else self.text.rstrip("\n")


def next_token_machine(
    model: Operand,
    to: Form | None = None,
    output: str | os.PathLike[str] | None = None,
    *,
    max_length: int | None = None,
    **options: Unpack[Options],
) -> NextTokenMachine:
    """The minimal automaton with each state's distribution, or a PB-RASP program. `output`'s extension picks which."""
    check_max_length(max_length)
    request, path = Request(options), Path(output) if output else None
    form, budget = _form(to, path), request.budget
    (predictor,) = _predictors(request, [model])
    if path:
        check_output(path, request.files)
    top = predictor.top
    if (word := retry_on_rebuild(predictor.lookahead, budget)) is not None:
        cause = f"{top.name}: its output at a position depends on later tokens, as in {top.alphabet.show(word)}"
        raise InputError(cause, "A next-token model needs a causal mask in every layer.")
    weighted, premises = retry_on_rebuild(predictor.weighted, budget), of_programs(top)
    longest = length_limit([top], max_length)
    exact, lengths = premises.horizon >= longest, lengths_of(min(longest, premises.horizon))
    counter_free, counter = _counter(weighted.machine, budget.within(budget.remaining / 2))
    if premises.horizon < lengths_that_fix(weighted.machine):
        if counter and form == "pbrasp":
            raise Undecided(
                f"the automaton has a counter, but is proved only for {lengths_in_words(lengths)}", "Use --to weighted."
            )
        counter_free, counter = None, ""
    error = float(weighted.radius.max())
    if form == "weighted":
        marks = {"exact": exact, "lengths": lengths, "error": error, "counter_free": counter_free}
        text = render_weighted(weighted, kind_of(path) if path else "json", marks)
    elif counter:
        raise InputError(f"{top.name} has no PB-RASP program: {counter}", "Use --to weighted.")
    else:
        text = f"{'#' if exact else NOT_EXACT + ':'} proved for {lengths_in_words(lengths)}\n"
        text += _proved_program(weighted, budget)
    if path:
        write_atomically(path, text, request.files)
    found = NextTokenMachine(
        to=form,
        text=text,
        states=weighted.machine.states,
        distributions=len(weighted.probabilities),
        tokens=weighted.tokens,
        counter_free=counter_free,
        exact=exact,
        lengths=lengths,
        error=error,
        _premises=premises,
        file=str(path) if path else None,
        _weighted=weighted,
    )
    notes = [*predictor.notes, *top.notes, counter, "" if exact else premises.reason, "" if path else found.summary()]
    return replace(found, notes=tuple(filter(None, notes)))


def _form(to: Form | None, path: Path | None) -> Form:
    if to not in (None, *FORMS.values()):
        raise InputError(f"there is no form {to!r}", "Choose weighted or pbrasp.")
    allowed = {suffix: form for suffix, form in FORMS.items() if to in (None, form)}
    if path and path.suffix.lower() not in allowed:
        cause = f"{path}: its extension names no format for {to or 'a next-token model'}"
        raise InputError(cause, f"Use {', '.join(allowed)}.")
    return allowed[path.suffix.lower()] if path else to or "weighted"


def _counter(machine: Moore, budget: Budget) -> tuple[bool | None, str]:
    """Whether the machine is counter-free, and if not, what it counts."""
    try:
        found = find_counter(machine, budget)
    except Undecided:
        return None, ""
    if found is None:
        return True, ""
    return False, f"it counts `{Alphabet(machine.symbols).show(found.word)}` modulo {found.period}"


def _proved_program(weighted: Weighted, budget: Budget) -> str:
    from starfree.logic.formulas.pbrasp import pbrasp_text, read_pbrasp

    text = pbrasp_text(weighted, budget)
    budget.report("proving the program equivalent")
    again = read_pbrasp(text, "the program", budget)
    # Minimal automata are numbered canonically, so equal arrays are a proof.
    ours, theirs = ((each.machine.delta, each.machine.labels, each.probabilities) for each in (weighted, again))
    assert weighted.tokens == again.tokens and all(map(np.array_equal, ours, theirs)), "a wrong program"
    return text


def _read_file(path: Path, budget: Budget) -> tuple[Weighted, tuple[str, ...]]:
    if path.suffix.lower() == ".pbrasp":
        from starfree.logic.formulas.pbrasp import read_pbrasp

        text = read_text(path)
        bound = re.match(r"# proved for up to ([\d,]{1,24}) letters", text)
        marks = {"exact": not text.startswith(NOT_EXACT), "lengths": bound and int("0" + bound[1].replace(",", ""))}
        return read_pbrasp(text, str(path), budget), caveats(path, marks)
    weighted, notes = read_weighted(path, budget)
    return weighted, caveats(path, notes)


def _predictors(request: Request, operands: Sequence[Operand]) -> list[Predictor]:
    """Models, and the files that `next_token_machine` writes, over one alphabet."""
    if request.options.get("propositions"):
        raise InputError("a next-token model reads symbols, not propositions", "Drop --propositions.")
    paths = {k: Path(each) for k, each in enumerate(operands) if isinstance(each, str | os.PathLike)}
    paths = {k: path for k, path in paths.items() if path.suffix.lower() in FORMS.keys() - {".svg"}}
    files = {k: _read_file(path, request.budget) for k, path in paths.items()}
    request.files += paths.values()
    request.options = {**request.options, "overrides": {"position": "last", **(request.options.get("overrides") or {})}}
    others = [each for k, each in enumerate(operands) if k not in paths]
    request.may_tag = True  # a predictor reads the last position, whatever the description says
    models = request.models(*others)[0] if others else []
    owned = [*(model.alphabet.symbols for model in models), *(each.machine.symbols for each, _ in files.values())]
    alphabet = Alphabet(tuple(request.options.get("alphabet") or dict.fromkeys(s for each in owned for s in each)))
    request.options["alphabet"] = alphabet.symbols

    found: list[Predictor] = []
    described = zip(models, request.sources, strict=True)
    for k in range(len(operands)):
        if k in files:
            found.append(WeightedPredictor(str(paths[k]), files[k][0].over(alphabet, request.budget), files[k][1]))
        else:
            from starfree.verify.next_token.model import ModelPredictor

            model, source = next(described)
            found.append(ModelPredictor(model.over(alphabet), (source.description or model.description).tokens))
    return found


def verify_next_token(
    a: Operand, b: Operand, tolerance: float | None = None, **options: Unpack[VerifyOptions]
) -> Verdict:
    """After every prefix, do `a` and `b` have the same top token or, given `tolerance`, all probabilities within it?"""
    (job := Verification(options)).refuse_counting("next tokens")
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise InputError(f"the tolerance is {tolerance}", "Give a difference of probabilities, such as 0.01.")
    if options.get("certificate") or options.get("aiger") or options.get("arithmetic") == "real":
        raise InputError("next-token claims have no certificate, circuit or exact arithmetic", "Drop that option.")
    try:
        predictors = _predictors(job.request, [a, b])
        job.request.options["overrides"] = options.get("overrides")
        domain = job.request.languages(*job.domain) if job.domain else []
    except Undecided as obstacle:
        return job.finish(Verdict.undecided("they predict alike", obstacle))
    job.check_outputs()
    gap = ProbabilityGap(predictors, tolerance or 0.0, domain[0] if domain else None)
    operands: list[Language] = [gap]
    if tolerance is None:
        operands = [TopToken(each, all_tokens(predictors)) for each in predictors]
    claim = job.claim("equiv" if tolerance is None else "empty", [*operands, *domain])
    chosen, engines = options.get("engine", "auto"), reading("programs", "runs")
    if chosen not in ("auto", *engines):
        raise InputError(f"the {chosen} engine does not compare predictions", f"Choose auto, {', '.join(engines)}.")
    if tolerance is not None:
        engines.remove("sat")  # which would wait for the automata that the explicit engine builds
    evidence = decide(claim, job.request.budget, engines if chosen == "auto" else [chosen])
    return job.finish(_verdict(evidence, gap, tolerance))


def _verdict(evidence: Evidence, gap: ProbabilityGap, tolerance: float | None) -> Verdict:
    predictors, on, word = gap.predictors, evidence.claim.on, evidence.counterexample
    verdict, names = conclude(evidence), tuple(each.top.name for each in predictors)
    alike = "the same top token" if tolerance is None else f"probabilities within {tolerance:g} of each other"
    notes = [note for each in predictors for note in each.notes]
    for each in predictors:
        if each.sampled_lookahead():
            notes.append(f"{each.top.name} looks at later tokens, so only its last position is compared")
    findings: list[tuple[str, str]] = []
    details: dict[str, Any] = {"tolerance": tolerance}
    if word is not None:
        findings, details["distributions"] = _predictions(gap, word, tolerance is None)
    elif verdict.lengths == "all" and verdict.engine in reading("programs") and gap.largest is not None:
        findings, details["largest_difference"] = [("largest gap", f"{gap.largest:.6g}")], gap.largest
    elif any(gap.name in cause for cause in (*verdict.reasons, *verdict.other_causes)):
        notes.append("a prefix whose difference is within rounding of the tolerance counts as one that does not run")
    return replace(
        verdict,
        claim=f"{' and '.join(names)} give {alike} after every prefix" + (f" in {on.name}" if on else ""),
        negation=f"{' and '.join(names)} predict differently" + (f" after a prefix in {on.name}" if on else ""),
        operands=names,
        labels=(),
        scores=(),
        notes=tuple(dict.fromkeys([*notes, *verdict.notes])),
        findings=tuple(findings),
        details=details,
    )


def _predictions(gap: ProbabilityGap, word: Word, by_top: bool) -> tuple[list[tuple[str, str]], list[dict[str, float]]]:
    """What each predicts after a counterexample: a line about the token at issue, and the whole distribution."""
    rows, lines = [each[0] for each in gap.predictions(as_rows([word]))], []
    widest = list(gap.tokens)[int(np.abs(rows[0] - rows[1]).argmax())]
    for each, row in zip(gap.predictors, rows, strict=True):
        token = each.tokens[each.top.label(word)] if by_top else widest
        lines.append(("", f"{each.top.name} gives {quote(token)} probability {row[gap.tokens[token]]:.7g}"))
    return lines, [dict(zip(gap.tokens, row.tolist(), strict=True)) for row in rows]
