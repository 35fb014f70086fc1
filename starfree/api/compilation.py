"""Build a model for a language, and prove the file that was written."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Unpack

import numpy as np

from starfree.api.models import model_destination
from starfree.api.results import Proved
from starfree.api.translation import bounded_refusals, exact_or_none
from starfree.automata.moore import Moore
from starfree.base.errors import UNKNOWN, InputError
from starfree.base.files import write_atomically
from starfree.extract.write.constructions.table import ARCHITECTURES
from starfree.logic.language import Language
from starfree.logic.program import NO_LABEL
from starfree.sources import Operand, Options, Request, check_max_length
from starfree.verify.claim import Claim, length_limit
from starfree.verify.conclude import conclude, notes_on
from starfree.verify.decide import decide
from starfree.verify.extraction import machine_to_imitate
from starfree.verify.premises import finite_or_none, of_programs
from starfree.verify.scheduler import retry_on_rebuild
from starfree.verify.verdict import Lengths, lengths_in_words, lengths_of


@dataclass(frozen=True, kw_only=True)
class Compiled(Proved):
    """A model that was built for a language and written."""

    file: str
    layers: int  # of attention. One in a loop counts once
    size_in_bytes: int
    lengths: Lengths  # on which it equals the source
    architecture: str = "hard"
    engine: str | None = None  # that proved the file, if a proof was run
    reasons: tuple[str, ...] = ()  # why it is not proved on all the lengths that were asked about

    @property
    def exit_code(self) -> int:
        return UNKNOWN if self.reasons else 0

    def __str__(self) -> str:
        size, lengths = f"{self.size_in_bytes:,} bytes", lengths_in_words(self.lengths)
        if self.engine is None:
            lines = [f"wrote {self.file}: a transformer of {self.layers} hard-attention layers, {size}"]
            return self._qualified(lines + [f"It equals its source for {lengths}."] * (self.lengths != "all"))
        wrote = f"wrote {self.file}: {ARCHITECTURES[self.architecture].what}, {size}"
        proved = f"The file is proved to equal its source for {lengths}."
        return self._qualified([wrote, f"UNKNOWN: {proved}" if self.reasons else proved, *self.reasons])


def compile_model(
    language: Operand,
    output: str | os.PathLike[str],
    *,
    architecture: str | None = None,
    max_length: int | None = None,
    **options: Unpack[Options],
) -> Compiled:
    """Write an ONNX model for a language. With an `architecture`, also prove that the file equals the language."""
    from starfree.extract.write.compile import check_tokens

    if architecture is not None and architecture not in ARCHITECTURES:
        raise InputError(f"there is no architecture {architecture!r}", f"Choose one of {', '.join(ARCHITECTURES)}.")
    check_max_length(max_length)
    request = Request(options)
    (source,) = request.languages(language)
    path = model_destination(output, request)
    check_tokens(source.alphabet)
    if architecture is None and max_length is None:
        return _by_formula(source, path, request)
    return _constructed(source, path, architecture or "hard", max_length, request)


def _by_formula(source: Language, path: Path, request: Request) -> Compiled:
    """Write a hard-attention model. Its formula is proved, but not the file."""
    from starfree.extract.write.constructions.target import Target
    from starfree.verify.formulas.compile import compile_language

    exact = exact_or_none(source, request.budget)
    machine = exact.machine if exact else None
    try:
        with bounded_refusals(source, exact, request.budget):
            model = retry_on_rebuild(lambda budget: compile_language(source, machine, budget), request.budget)
    except InputError as error:
        if machine is None or source.has_many_labels():
            raise
        target = Target(source, "hard", None, request.budget, lambda: machine)
        raise InputError(error.cause, f"{error.remedy}\n{target.alternatives()}") from None
    write_atomically(path, content := model.SerializeToString(), request.files)
    return Compiled(
        file=str(path),
        layers=sum(node.op_type == "ArgMax" for node in model.graph.node),
        lengths=lengths_of(length_limit([source], None)),
        size_in_bytes=len(content),
        notes=notes_on(source),
        _premises=exact.premises if exact else of_programs(source),
    )


def _constructed(source: Language, path: Path, name: str, max_length: int | None, request: Request) -> Compiled:
    from starfree.extract.model import load_model
    from starfree.extract.run.graph import all_nodes
    from starfree.extract.write.constructions.target import Target

    architecture, limit = ARCHITECTURES[name], length_limit([source], max_length)
    longest = finite_or_none(limit)
    if architecture.bounded and not longest:
        cause = f"{architecture.what} is built for words of up to some length"
        raise InputError(cause, "Give that length, 1 or more, with --max-length.")

    @cache
    def machine() -> Moore:
        # The class of a counting language's bounded automaton would say nothing of the language's own.
        whole = source.counts and architecture.languages
        found = machine_to_imitate(source, math.inf if whole else limit, request.budget)
        if found.labels.max() > 1:
            raise InputError(f"{source.name} has more than two labels", "Say which class accepts, as with --accept 1.")
        return Moore(found.symbols, found.delta, np.where(found.labels == NO_LABEL, 0, found.labels))

    target = Target(source, name, longest, request.budget, machine)
    if architecture.regular:
        target.check_class()
    proto = architecture.load()(target)
    write_atomically(path, content := proto.SerializeToString(), request.files)

    claim = Claim("equiv", (load_model(path), source), max_length=longest)
    assert claim.longest >= limit, "the model does not run all the words that it was built for"
    verdict = conclude(evidence := decide(claim, request.budget))
    assert not verdict.fails, f"the model differs from its source on {verdict.counterexample_text}"
    return Compiled(
        file=str(path),
        layers=sum(node.op_type in ("ArgMax", "Softmax") for node in all_nodes(proto)),
        lengths=verdict.lengths,
        size_in_bytes=len(content),
        architecture=name,
        engine=verdict.engine,
        reasons=() if verdict.holds else verdict.advised({"max_length": max_length, **request.options}).reasons,
        notes=(*notes_on(source), *target.notes),
        _premises=evidence.proof.premises,
    )
