"""Check a compressed model against its original, and say what changed, what it saved and what it broke."""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from starfree.api.stability import deployment_of, judge_deployed
from starfree.api.verification import Verification, VerifyOptions
from starfree.automata.alphabet import Word
from starfree.automata.counting import first_words, shares_by_length
from starfree.automata.formats import kind_of, render_automaton, save_automaton
from starfree.automata.moore import Moore
from starfree.base.budget import Budget
from starfree.base.errors import InputError, Undecided
from starfree.logic.language import Language
from starfree.sources import Operand
from starfree.verify.claim import Claim, is_tagger
from starfree.verify.scheduler import retry_on_rebuild
from starfree.verify.verdict import Verdict, lengths_in_words, lengths_of

if TYPE_CHECKING:
    from starfree.extract.edit.size import Size
    from starfree.extract.model import Model

LEAST_SECONDS = 10.0  # for each finding, or more if a proof was slow
LENGTHS = 64  # at which shares of words are counted
SHOWN_STATES = 1000  # a larger automaton is left out of the JSON
SHOWN_REGEX = 100  # characters


def verify_compression(
    original: Operand,
    compressed: Operand,
    *,
    spec: Operand | None = None,
    disagreement: str | os.PathLike[str] | None = None,
    blame: bool = False,
    pad_to: int | None = None,
    batch: int | None = None,
    optimised: bool = False,
    in_order: bool = False,
    **options: Unpack[VerifyOptions],
) -> Verdict:
    """Do the two models give every word the same label?

    If not, `spec` tells which words were broken and which fixed, and the automaton of all the words on which they
    differ is written to the file `disagreement`. `blame` ranks the quantised nodes by the labels that they change.
    The last four arguments say how the copy is deployed, as for `verify_stable`.
    """
    from starfree.verify.compression.report import warnings

    job, specs = Verification(options), [] if spec is None else [spec]
    job.request.may_split_apart = job.request.may_tag = True
    deployment = deployment_of(job, pad_to, batch, optimised, in_order)
    if blame:
        job.tolerance = replace(job.tolerance, every=True)
    (before, after), others = job.request.models(original, compressed, others=[*specs, *job.domain])
    if path := Path(disagreement) if disagreement else None:
        job.check_outputs(path)
        kind_of(path)
    if is_tagger(before) and (specs or path):
        cause = f"{before.name} labels each position, and --spec and -o need one label for a word"
        raise InputError(cause, "Leave them out, and check each model with `verify outputs`.")
    claim = job.claim("equiv", [before, after, *others[len(specs) :]])
    verdict = judge_deployed(job, claim, after, deployment) if deployment else job.judge(claim)

    patience = max(LEAST_SECONDS, 3 * (time.monotonic() - job.began) * verdict.holds)
    extras = _Findings(claim, job.request.budget, patience)
    if verdict.words is not None or deployment or is_tagger(before):
        pass  # these findings are about the lifted graphs as the files are written, with one label for a word
    elif verdict.counterexample is not None:
        word, target = claim.alphabet.encode(verdict.counterexample), others[0] if specs else None
        extras.attempt("first change", lambda budget: extras.first_choice(before, after, word, budget))
        if target:
            extras.effect_on(word, verdict.labels, target)
        extras.attempt("disagreement", lambda budget: extras.disagreement(target, budget))
    elif verdict.holds and claim.arithmetic == "float":
        extras.attempt("gap before", lambda budget: extras.gap("before", before, budget))
        extras.attempt("gap after", lambda budget: extras.gap("after", after, budget))
    if blame and (verdict.fails or verdict.differing):
        extras.attempt("blame", lambda budget: extras.blame(before, after, verdict, budget), math.inf)
    extras.changes(before, after)
    cautions = [text for model in (before, after) for text in warnings(model, deployment if model is after else None)]
    notes = list(verdict.notes)
    if path and extras.machine:
        bounded = {"exact": True, "lengths": int(claim.longest)} if claim.longest < math.inf else None
        text = render_automaton(extras.machine, kind_of(path), notes=bounded)
        save_automaton(path, text, extras.machine, job.request.files)
    if path:
        notes.append(f"wrote {path}" if extras.machine else f"{path} was not written: no disagreement was built")
    findings = (*verdict.findings, *extras.rows, *(("warning", text) for text in cautions))
    details = verdict.details | extras.details | {"warnings": cautions}
    verdict = replace(verdict, findings=findings, details=details, notes=tuple(notes))
    return job.finish(verdict, [before, after] if deployment else claim)


class _Findings:
    """Collects what is reported beside the verdict, as rows of text and as JSON keys."""

    def __init__(self, claim: Claim, budget: Budget, seconds: float) -> None:
        self.claim, self.budget, self.seconds = claim, budget, seconds
        self.rows: list[tuple[str, str]] = []
        self.details: dict[str, Any] = dict.fromkeys(
            ["gap_before", "gap_after", "first_change", "disagreement", "spec", "blame", "nodes_to_exclude"]
        )
        self.machine: Moore | None = None

    def attempt(self, heading: str, work: Callable[[Budget], None], seconds: float | None = None) -> None:
        try:
            retry_on_rebuild(work, self.budget.within(seconds or self.seconds))
        except Undecided as obstacle:
            self.rows.append((heading, f"not found: {obstacle.cause.splitlines()[0].rstrip(':')}"))

    def changes(self, before: Model, after: Model) -> None:
        from starfree.extract.edit.differences import differences
        from starfree.extract.edit.size import size_of

        old, new = size_of(before.file), size_of(after.file)
        found = differences(before.file.outline, after.file.outline)
        self.details |= {"changes": found, "size_before": old._asdict(), "size_after": new._asdict()}
        self.details |= {"bytes_saved": old.bytes - new.bytes, "parameters_saved": old.parameters - new.parameters}
        self.rows += [("changes", "\n".join(found)), ("saved", _savings(old, new))]

    def blame(self, before: Model, after: Model, verdict: Verdict, budget: Budget) -> None:
        from starfree.api.blame import as_keys, as_rows, blamed

        found = blamed(before, after, self.claim, verdict, budget)
        self.details |= as_keys(found)
        self.rows += as_rows(found)

    def gap(self, when: str, model: Model, budget: Budget) -> None:
        from starfree.verify.compression.report import smallest_gap

        size, word = smallest_gap(model, self.claim, budget)
        self.details[f"gap_{when}"] = {"gap": size, "word": model.alphabet.spell(word)}
        self.rows.append((f"gap {when}", f"{size:.6g} at the least, on {model.alphabet.show(word)}"))

    def first_choice(self, before: Model, after: Model, word: Word, budget: Budget) -> None:
        from starfree.verify.compression.report import first_different_choice

        self.details["first_change"] = text = first_different_choice(before, after, word, budget)
        self.rows.append(("first change", text))

    def effect_on(self, word: Word, labels: tuple[int, ...], spec: Language) -> None:
        right = spec.label(word) if word or spec.judges_empty else None
        effect = "broke" if right == labels[0] else "fixed" if right == labels[1] else "neither broke nor fixed"
        self.details["spec"] = {"counterexample": effect}
        self.rows.append(("specification", f"by {spec.name}, compression {effect} this word"))

    def disagreement(self, spec: Language | None, budget: Budget) -> None:
        from starfree.verify.compression.report import disagreement

        found = disagreement(self.claim, spec, budget)
        self.machine, self.details["disagreement"] = found.words, self._words("disagreement", found.words, budget)
        for heading, machine in (("broken", found.broken), ("fixed", found.fixed)):
            if machine:
                self.details["spec"][heading] = self._words(heading, machine, budget)

    def _words(self, heading: str, machine: Moore, budget: Budget) -> dict[str, Any]:
        from starfree.automata.moore_to_regex import regex_text

        alphabet, longest = self.claim.alphabet, self.claim.longest
        examples = [word for word in first_words(machine, 3, budget) if len(word) <= longest]
        first = len(examples[0]) if examples else 0
        shares = [float(share) for share in shares_by_length(machine, int(min(longest, first + LENGTHS)), budget)]
        bound = f", right for {lengths_in_words(lengths_of(longest))}" if longest < math.inf else ""
        lines = [f"an automaton of {machine.states:,} states{bound}; first {', '.join(map(alphabet.show, examples))}"]
        with suppress(Undecided):
            if machine.states <= 16 and len(regex := regex_text(machine, budget.within(1))) <= SHOWN_REGEX:
                lines.append(f"re:{regex}")
        shown = [n for n in (*range(first, first + 4), *(first + 2**k for k in range(2, 7))) if n < len(shares)]
        lines.append("share of all words, by length: " + ", ".join(f"{n}: {100 * shares[n]:.3g}%" for n in shown))
        self.rows.append((heading, "\n".join(lines) if examples else "no word"))
        return {
            "states": machine.states,
            "lengths": lengths_of(longest),
            "examples": [alphabet.spell(word) for word in examples],
            "shares": shares,
            "automaton": json.loads(render_automaton(machine, "json")) if machine.states <= SHOWN_STATES else None,
        }


def _savings(old: Size, new: Size) -> str:
    parts = zip(("bytes", "parameters", "weight bits"), old, new, strict=True)
    return ", ".join(f"{a - b:,} of {a:,} {name}" for name, a, b in parts)
