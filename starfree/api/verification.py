"""Equivalence, implication and emptiness, and the steps that all properties share."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Unpack

from starfree.api.certificate_sources import certificate_text, name_sources
from starfree.base.errors import InputError, Undecided
from starfree.base.files import check_outputs, write_atomically
from starfree.extract.run.description import sidecar_of
from starfree.logic.language import Language
from starfree.report.write import write_report
from starfree.sources import Operand, Options, Request, check_max_length, split_apart
from starfree.verify.claim import Claim, Evidence, Kind, is_tagger
from starfree.verify.conclude import conclude, in_words
from starfree.verify.decide import covers_no_word, decide
from starfree.verify.engines.table import ENGINE_NAMES, EngineName
from starfree.verify.finite.listing import texts_of
from starfree.verify.finite.tolerance import Tolerance
from starfree.verify.scheduler import retry_on_rebuild
from starfree.verify.tags.lower import check_taggers, lowered, unread_positions, with_tags
from starfree.verify.verdict import Verdict


class VerifyOptions(Options, total=False):
    on: Operand | None  # claim its words only
    max_length: int | None  # claim words of up to so many letters only
    engine: EngineName
    arithmetic: Literal["float", "real"]
    certificate: str | os.PathLike[str] | None  # where to write one, if the claim holds
    aiger: str | os.PathLike[str] | None  # where to write the problem, for another model checker
    report: str | os.PathLike[str] | None  # where to write a page of HTML
    all: bool  # list every word that breaks a finite claim
    tolerate: int | str | None  # claim that at most so many words break it, or so large a share, as in "1%"
    min_confidence: float | None  # ignore the words on which the first model is less sure


def verify_equiv(a: Operand, b: Operand, **options: Unpack[VerifyOptions]) -> Verdict:
    """Do `a` and `b` give every word the same label?"""
    return _verify("equiv", [a, b], options)


def verify_implies(a: Operand, b: Operand, **options: Unpack[VerifyOptions]) -> Verdict:
    """Does `b` accept every word that `a` accepts?"""
    return _verify("implies", [a, b], options)


def verify_empty(a: Operand, **options: Unpack[VerifyOptions]) -> Verdict:
    """Does `a` accept no word?"""
    return _verify("empty", [a], options)


def _verify(kind: Kind, operands: list[Operand], options: VerifyOptions) -> Verdict:
    job = Verification(options)
    job.request.may_split_apart, job.request.may_tag = True, kind == "equiv"
    try:
        languages = job.request.languages(*operands, *job.domain)
    except Undecided as obstacle:  # an automaton that is too large to build
        return job.finish(Verdict.undecided("the claim holds", obstacle))
    claim = job.claim(kind, languages)
    return job.finish(job.judge(claim), claim)


class Verification:
    """The steps that every property shares. Each ends in `finish`."""

    def __init__(self, options: VerifyOptions) -> None:
        self.options, self.began = options, time.monotonic()
        own = set(VerifyOptions.__annotations__) - set(Options.__annotations__)
        shared: Any = {key: value for key, value in options.items() if key not in own}
        self.request = Request(shared)
        self._claim: Claim | None = None
        self.domain: list[Operand] = [] if (on := options.get("on")) is None else [on]
        check_length_and_engine(options.get("max_length"), options.get("engine", "auto"))
        if options.get("arithmetic", "float") not in ("float", "real"):
            raise InputError(f"there is no arithmetic {options['arithmetic']!r}", "Choose float or real.")
        self.tolerance = Tolerance(
            bool(options.get("all") or options.get("report")),
            0 if (tolerate := options.get("tolerate")) is None else tolerate,
            options.get("min_confidence"),
            options.get("max_length"),
            bool(options.get("all")),
        )
        self.check_outputs()

    def check_outputs(self, *own: Path | None) -> None:
        """The shared outputs and a property's `own`, against the files read so far, even if they gave no language."""
        named = [source.reference for source in self.request.sources if isinstance(source.reference, Path)]
        outputs = self.options.get("certificate"), self.options.get("aiger"), self.options.get("report")
        check_outputs([*outputs, *own], [*self.request.files, *named, *(sidecar_of(path) for path in named)])

    def claim(self, kind: Kind, languages: Sequence[Language]) -> Claim:
        """`languages` are the operands, and then that of `domain`."""
        operands = tuple(languages[: len(languages) - len(self.domain)])
        on = languages[-1] if self.domain else None
        for language in [*(operands if kind != "equiv" else ()), *([on] if on else [])]:
            if language.has_many_labels() and not is_tagger(language):  # "accepts" would be a guess
                remedy = "Say which class accepts, as with --accept 1."
                raise InputError(f"{language.name} has more than two labels", remedy)
        if kind == "equiv":
            _refuse_reordered_labels(*operands)
        arithmetic = self.options.get("arithmetic", "float") if any(each.neural for each in languages) else "float"
        self._claim = Claim(kind, operands, on, self.options.get("max_length"), arithmetic)
        check_taggers(self._claim)
        return self._claim

    def finish(self, verdict: Verdict, about: Claim | Sequence[Language] = ()) -> Verdict:
        """Complete the verdict with its next step, vacuity and time, and write its report if one is wanted."""
        vacuous = verdict.vacuous
        if verdict.holds and verdict.words is None and self._claim:
            vacuous = covers_no_word(lowered(self._claim), self.request.budget)
        seconds = round(time.monotonic() - self.began, 3)
        verdict = replace(verdict.advised(self.options), vacuous=vacuous, seconds=seconds)
        if not (path := self.options.get("report")):
            return verdict
        from starfree.report.gather import exhibits_for_verdict
        from starfree.report.page import page, verdict_parts

        def render() -> str:
            return page(
                "Verification report", verdict_parts(verdict, exhibits_for_verdict(self.request, verdict, about))
            )

        self.check_outputs()
        notes = (*verdict.notes, write_report(path, render, self.request.files))
        return replace(verdict, notes=tuple(dict.fromkeys(notes)))

    def refuse_counting(self, what: str) -> None:
        """For a property whose exceptions cannot be counted."""
        given = [key for key in ("tolerate", "min_confidence") if self.options.get(key) is not None]
        if given := given + ["all"] * bool(self.options.get("all")):
            raise InputError(f"a claim about {what} does not take {given[0]}", "Drop that option.")

    def runs_each_word(self, claim: Claim, needed: str = "") -> bool:
        """Whether the claim is to be decided by running each of its words. `needed` names what requires that."""
        options = self.options
        counting = [
            f"--{key.replace('_', '-')}" for key in ("tolerate", "min_confidence") if options.get(key) is not None
        ]
        counting += ["--all"] * bool(options.get("all")) + [needed] * bool(needed)
        others = [key for key in ("certificate", "aiger") if options.get(key)]
        others += [f"engine {options.get('engine')}"] * (options.get("engine", "auto") not in ("auto", "search"))
        others += ["arithmetic real"] * (claim.arithmetic == "real")
        if counting and others:
            cause = f"{counting[0]} runs every word, so it does not go with --{others[0]}"
            raise InputError(cause, "Leave out one of them.")
        return bool(counting or (texts_of(claim) and not others))

    def judge(self, claim: Claim) -> Verdict:
        """Decide the claim, and write its certificate and circuit."""
        verdict = self._judge(lowered(claim))
        return verdict if verdict.fails else replace(verdict, notes=(*verdict.notes, *unread_positions(claim)))

    def _judge(self, claim: Claim) -> Verdict:
        budget, files = self.request.budget, self.request.files
        certificate, aiger = (
            Path(path) if path else None for path in (self.options.get("certificate"), self.options.get("aiger"))
        )
        self.check_outputs()
        if self.runs_each_word(claim):
            from starfree.verify.finite.run import decide_finite

            try:
                return decide_finite(claim, self.tolerance, budget)
            except Undecided as obstacle:
                return Verdict.undecided(in_words(claim), obstacle)
        for other in claim.languages:
            if claim.alphabet.splitter and other.alphabet.splitter not in (None, claim.alphabet.splitter):
                raise split_apart(claim.operands[0].name, other.name)
        if certificate:
            name_sources(self.request, claim, certificate.parent)  # which refuses, before any work, what it cannot name
        evidence = decide(replace(claim, certify=bool(certificate)), budget, [self.options.get("engine", "auto")])
        verdict = with_tags(conclude(evidence), claim)
        if verdict.fails and claim.kind == "equiv" and any(each.neural for each in claim.operands):
            from starfree.verify.analysis.expressible import beyond_architecture

            verdict = replace(verdict, findings=tuple(("note", text) for text in beyond_architecture(claim, budget)))
        if verdict.fails and any(each.neural for each in claim.operands):
            from starfree.verify.analysis.drift import with_drift

            verdict = with_drift(verdict, claim, budget)
        notes: list[str] = []
        for path, export in ((certificate if verdict.holds else None, self._certificate), (aiger, self._circuit)):
            try:
                if path:
                    content, remarks = export(evidence, path)
                    write_atomically(path, content, files)
                    notes += [*remarks, f"wrote {path}"]
            except Undecided as obstacle:
                notes.append(f"{path} was not written: {obstacle.cause}")
        return replace(verdict, notes=(*verdict.notes, *notes))

    def _certificate(self, evidence: Evidence, path: Path) -> tuple[str | bytes, list[str]]:
        return retry_on_rebuild(partial(certificate_text, self.request, evidence, path), self.request.budget)

    def _circuit(self, evidence: Evidence, path: Path) -> tuple[str | bytes, list[str]]:
        from starfree.verify.engines.sat.aiger import claim_to_aiger

        if evidence.claim.arithmetic == "real":
            raise Undecided("a claim in exact arithmetic is not a finite-state one")
        binary = path.suffix.lower() != ".aag"
        return retry_on_rebuild(partial(claim_to_aiger, evidence.claim, binary=binary), self.request.budget), []


def _refuse_reordered_labels(a: Language, b: Language) -> None:
    """Labels are compared by number, which would hide that two models give their names to different numbers."""
    first, second = ([name.lower() for name in each.label_names] for each in (a, b))
    if first != second and sorted(first) == sorted(second):
        cause = f"{a.name} has the labels {', '.join(a.label_names[:9])}, but {b.name} has them in another order"
        raise InputError(cause, "Correct id2label in config.json, or name both models' labels with --label-names.")


def check_length_and_engine(max_length: int | None, engine: str) -> None:
    check_max_length(max_length)
    if engine not in ENGINE_NAMES:
        raise InputError(f"there is no engine {engine!r}", f"Choose one of {', '.join(ENGINE_NAMES)}.")
