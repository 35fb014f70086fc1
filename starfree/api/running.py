"""Label a few words."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Unpack

from starfree.api.results import Result, table
from starfree.automata.alphabet import QUOTED, Spelling, quote
from starfree.base.budget import Budget
from starfree.base.errors import UNKNOWN, InputError, OutOfTime
from starfree.logic.language import Language, Programmed
from starfree.sources import Operand, Options, Request, check_max_length, label_and_scores
from starfree.verify.claim import is_model, is_tagger
from starfree.verify.conclude import notes_on
from starfree.verify.finite.labellers import ModelLabeller, Reading
from starfree.verify.finite.listing import Entry
from starfree.verify.finite.parallel import in_parallel
from starfree.verify.tags.faults import tag_name
from starfree.verify.verdict import columns, percent

if TYPE_CHECKING:
    from starfree.extract.model import Model


@dataclass(frozen=True, kw_only=True)
class Labelled(Result):
    """The label of each word. It is None if the language says nothing, cannot run the word, or yields NaN."""

    words: tuple[Spelling, ...]
    labels: tuple[int | None, ...]
    scores: tuple[tuple[float, ...] | None, ...]  # of a model
    label_names: tuple[str | None, ...] = ()  # these two are given for a model that reads text
    confidences: tuple[float | None, ...] = ()
    tags: tuple[tuple[str, ...] | None, ...] = ()  # a tagger's label of each letter, by name. Its `labels` are empty
    traces: tuple[tuple[str, ...] | None, ...] = ()  # if asked for: the tokens that a decoder wrote after each word
    _shown: tuple[str, ...]

    @property
    def exit_code(self) -> int:
        return UNKNOWN if None in (*self.labels, *self.tags) else 0

    def __str__(self) -> str:
        if self.tags:
            tagged = zip(self.words, self.tags, self._shown, strict=True)
            return "\n\n".join(
                columns([list(map(str, w)), tags]) if tags else f"none  {text}" for w, tags, text in tagged
            )
        if self.confidences:
            found = zip(self.labels, self.label_names, self.confidences, self._shown, strict=True)
            return table((_sentence_row(*each) for each in found), indent="")
        rows = [
            ("none" if label is None else label, word, " ".join(f"{score:.6g}" for score in scores or ()))
            for word, label, scores in zip(self._shown, self.labels, self.scores, strict=True)
        ]
        lines = table(rows, indent="").splitlines()
        for k, trace in enumerate(self.traces):
            if trace:
                lines[k] += "\n   " + " ".join(step if step.isalnum() else quote(step) for step in trace)
        return "\n".join(lines)


def _sentence_row(label: int | None, name: str | None, confidence: float | None, text: str) -> tuple[str, ...]:
    return ("none", "", text) if confidence is None else (name or str(label), percent(confidence), text)


def run_words(
    language: Operand,
    words: Iterable[str | Spelling],
    *,
    trace: bool = False,
    max_length: int | None = None,
    **options: Unpack[Options],
) -> Labelled:
    """Label each word, written as text or as a list of symbols. For a model with a tokenizer, text is a sentence.

    A word of more than `max_length` letters is refused.
    """
    check_max_length(max_length)
    request = Request(options, may_tag=True)
    (source,) = request.languages(language)
    words, alphabet = list(words), source.alphabet
    for word in words if max_length is not None else ():
        if (length := len(alphabet.parse(word) if isinstance(word, str) else word)) > (max_length or 0):
            raise InputError(f"a word has {length:,} letters, and --max-length is {max_length:,}", "Raise or drop it.")
    if trace:
        return request.budget.wait_for(partial(_traced, source, words, request.budget))
    if is_tagger(source):
        return _tag(source, words, request.budget)
    if is_model(source) and source.description.reader:
        return _label_sentences(source, words, request.budget)
    work = partial(_label, source, words, request.budget)
    # A program checks the time itself. It fills tables that later calls share, so it must not be left running.
    return work() if isinstance(source, Programmed) else request.budget.wait_for(work)


def _label(source: Language, words: list[str | Spelling], budget: Budget) -> Labelled:
    alphabet = source.alphabet
    letters = budget.wait_for(lambda: [alphabet.parse(w) if isinstance(w, str) else alphabet.encode(w) for w in words])
    found = []
    for word in letters:
        budget.check()
        found.append(label_and_scores(source, word, budget))
    labels = tuple(label for label, _ in found)
    notes = ["a word has no label if it is empty and not judged, too long to run, or gives NaN"] * (None in labels)
    texts = [word for word in words if isinstance(word, str)]
    if " " in alphabet and any(" " in re.sub(QUOTED, "", text) for text in texts if re.search(QUOTED, text)):
        notes.append('in a word with a quoted symbol, spaces only separate symbols. The space itself is then " "')
    return Labelled(
        words=tuple(map(alphabet.spell, letters)),
        labels=labels,
        scores=tuple(scores for _, scores in found),
        notes=(*notes_on(source), *notes),
        _shown=tuple(map(alphabet.show, letters)),
    )


def _traced(source: Language, words: list[str | Spelling], budget: Budget) -> Labelled:
    if not is_model(source):
        raise InputError(f"{source.name} is not a model, so it has no trace", "Leave out --trace.")
    found = _label(source, words, budget)
    return replace(found, traces=tuple(source.trace(source.alphabet.encode(word)) for word in found.words))


def _read(model: Model, words: list[str | Spelling], budget: Budget) -> tuple[list[Reading], Labelled]:
    """Run a model on each word. Also return a result that has all but the labels."""
    labeller, alphabet = ModelLabeller(model), model.alphabet

    def entry(word: str | Spelling) -> Entry:
        if not isinstance(word, str):
            return Entry("", alphabet.encode(word))
        return Entry(word) if model.description.reader else Entry("", alphabet.parse(word))

    entries = list(map(entry, words))
    shown = [quote(text) if word is None else alphabet.show(word) for text, word in entries]
    if len(readings := in_parallel(labeller.read, entries, budget)) < len(entries):
        raise OutOfTime("the time ran out", "Raise --timeout.")
    problems = [f"{model.name} {r.problem} {text[:200]}" for r, text in zip(readings, shown, strict=True) if r.problem]
    spelled, notes = tuple(map(labeller.spell, entries)), (*labeller.notes(entries), *problems)
    return readings, Labelled(words=spelled, labels=(), scores=(), notes=notes, _shown=tuple(shown))


def _tag(model: Model, words: list[str | Spelling], budget: Budget) -> Labelled:
    readings, found = _read(model, words, budget)
    return replace(found, tags=tuple(tuple(tag_name(model, k) for k in each.labels) or None for each in readings))


def _label_sentences(model: Model, words: list[str | Spelling], budget: Budget) -> Labelled:
    readings, found = _read(model, words, budget)
    labels = tuple(each.labels[0] if each.labels else None for each in readings)
    return replace(
        found,
        labels=labels,
        scores=tuple(each.scores for each in readings),
        label_names=tuple(None if label is None else model.label_name(label) for label in labels),
        confidences=tuple(each.confidences[0] if each.labels else None for each in readings),
    )
