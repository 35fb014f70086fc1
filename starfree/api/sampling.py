"""Labelled samples of a language, and error rates that are measured on samples."""

from __future__ import annotations

import itertools
import json
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, astuple, dataclass, fields
from pathlib import Path
from typing import Any, Literal, Unpack

from starfree.api.difference import Example
from starfree.api.results import Result, table
from starfree.api.verification import Verification
from starfree.automata.alphabet import Alphabet, Spelling, Word, quote
from starfree.base import limits
from starfree.base.errors import UNKNOWN, InputError, OutOfTime
from starfree.base.files import File, check_outputs, write_atomically
from starfree.base.text import FORMULA_SIGNS, csv_text
from starfree.logic.language import Language
from starfree.report.accuracy import group_name, plot_rates
from starfree.sources import Operand, Options, Request
from starfree.verify.analysis.error_rates import LENGTHS, Rate, sample_rates
from starfree.verify.analysis.examples import Examples
from starfree.verify.claim import Evidence, length_limit
from starfree.verify.conclude import notes_on

FORMATS = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}


@dataclass(frozen=True, kw_only=True)
class Sample(Result):
    """Labelled words, shortest first. Printed, it is the CSV or JSON lines, unless those went to a `file`."""

    words: tuple[Spelling, ...]
    labels: tuple[int, ...]
    near_misses: tuple[bool, ...]
    file: str | None
    _text: str

    def __str__(self) -> str:
        counts = ", ".join(f"{self.labels.count(label):,} with label {label}" for label in sorted({*self.labels}))
        return f"wrote {self.file}: {len(self.words):,} words, {counts}" if self.file else self._text.removesuffix("\n")


def sample(
    language: Operand,
    output: File | None = None,
    *,
    lengths: Iterable[int] | None = None,
    count: int = 10,
    near_misses: float = 0.5,
    seed: int = 0,
    format: Literal["csv", "jsonl"] | None = None,
    **options: Unpack[Options],
) -> Sample:
    """Draw `count` words for each length, as many with each label. A share of the rejected ones are `near_misses`."""
    if not 0 <= near_misses <= 1:
        raise InputError(f"the share of near misses is {near_misses}", "Give a number from 0 to 1.")
    named = FORMATS.get(Path(output).suffix.lower()) if output else None
    if (kind := format or named or (None if output else "csv")) not in ("csv", "jsonl") or named not in (None, kind):
        raise InputError("the format is not clear", "Name a .csv or .jsonl file, or give --format csv or jsonl.")
    request = Request(options)
    (source,) = request.languages(language)
    chosen, notes = sample_lengths(lengths, range(1, 21), [source], count, seed)
    check_outputs([output], request.files)
    examples, alphabet = Examples(source, chosen, seed, request.budget), source.alphabet
    words, labels, near = zip(*examples.balanced(count, near_misses), strict=True)
    spelled, keys = tuple(map(alphabet.spell, words)), ("length", "word", "label", "near_miss")
    if kind == "csv":
        cells = (_cell(alphabet, word) for word in words)
        text = csv_text([keys, *zip(map(len, words), cells, labels, map(int, near), strict=True)])
    else:
        rows = zip(map(len, words), spelled, labels, near, strict=True)
        text = "".join(json.dumps(dict(zip(keys, row, strict=True))) + "\n" for row in rows)
    if output:
        write_atomically(Path(output), text, request.files)
    notes = tuple(dict.fromkeys([*notes, *examples.notes]))
    return Sample(words=spelled, labels=labels, near_misses=near, file=_name(output), notes=notes, _text=text)


def _cell(alphabet: Alphabet, word: Word) -> str:
    """The word as `run` reads it. A first symbol that a spreadsheet would take for a formula is quoted."""
    text = alphabet.show(word, powers=False) if word else ""
    first, space, rest = text.partition(" ")
    return quote(first) + space + rest if text.startswith(FORMULA_SIGNS) else text


@dataclass(frozen=True, kw_only=True)
class ErrorRates(Result):
    """How often two languages differ on sampled words. It never shows that they agree."""

    operands: tuple[str, ...]
    rates: tuple[Rate, ...]
    example: Example | None  # the shortest wrong word that was seen, replayed
    file: str | None
    plot: str | None
    _groups: dict[str, str]

    @property
    def exit_code(self) -> int:
        return 1 if self.example else UNKNOWN

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "rates": [*map(asdict, self.rates)],
            "example": self.example and asdict(self.example),
        }

    def __str__(self) -> str:
        def cell(rate: Rate) -> str:
            if rate.share is None:
                return "no words" if rate.method == "all" else "none found"
            how = f"({rate.low:.3f} to {rate.high:.3f})" if rate.method == "uniform" else ""
            return f"{rate.share:.3f} {how or f'of {rate.words:,}, {rate.method}'}"

        both = " and ".join(self.operands)
        said = f"differ, as on {self.example.text}" if self.example else "agree on the sample, which proves nothing"
        rows = [(n, *map(cell, rates)) for n, rates in itertools.groupby(self.rates, lambda rate: rate.length)]
        lines = [f"{both} {said}", "", "  the share of wrong words, with 95% confidence intervals"]
        lines.append(table([("length", *self._groups.values()), *rows]))
        return "\n".join([*lines, *(f"wrote {file}" for file in (self.file, self.plot) if file)])


def error_rates(
    a: Operand,
    b: Operand,
    output: File | None = None,
    *,
    plot: File | None = None,
    lengths: Iterable[int] | None = None,
    count: int = 256,
    seed: int = 0,
    on: Operand | None = None,
    max_length: int | None = None,
    **options: Unpack[Options],
) -> ErrorRates:
    """Measure at each length the share of all, of accepted and of rejected words that `a` and `b` label differently."""
    given: Any = {**options, "on": on, "max_length": max_length}
    job = Verification(given)
    claim = job.claim("equiv", job.request.languages(a, b, *job.domain))
    usual: Sequence[int] = LENGTHS
    if (longest := claim.longest) <= (limits.SEARCH_LENGTH if max_length else LENGTHS[-1]):
        usual = [*LENGTHS, *(1 << k for k in range(7, int(longest).bit_length())), int(longest)]
    chosen, notes = sample_lengths(lengths, usual, claim.languages, count, seed, max_length)
    check_table_and_plot(output, plot, job.request)
    evidence, rates = Evidence(claim), list[Rate]()
    try:
        for row in sample_rates(evidence, chosen, count, seed, job.request.budget):
            rates += row
    except OutOfTime:
        if not rates:
            raise
        evidence.notes.append(f"the time ran out after length {rates[-1].length:,}")
    if output:
        text = csv_text([[each.name for each in fields(Rate)], *map(astuple, rates)])
        write_atomically(Path(output), text, job.request.files)
    if plot:
        write_atomically(Path(plot), plot_rates(claim, rates), job.request.files)
    word, alphabet = evidence.counterexample, claim.alphabet
    return ErrorRates(
        operands=tuple(each.name for each in claim.operands),
        rates=tuple(rates),
        example=None if word is None else Example(alphabet.spell(word), alphabet.show(word), evidence.labels[:2]),
        file=_name(output),
        plot=_name(plot),
        notes=tuple(dict.fromkeys([*notes, *evidence.notes])),
        _groups={rate.group: group_name(claim, rate.group) for rate in rates},
    )


def sample_lengths(
    given: Iterable[int] | None,
    usual: Iterable[int],
    languages: Sequence[Language],
    count: int,
    seed: int,
    max_length: int | None = None,
) -> tuple[list[int], tuple[str, ...]]:
    """Check the size of a sample. Return the lengths at which all the languages label words, and notes for the user."""
    if count < 1 or seed < 0:
        raise InputError(f"the count is {count} and the seed {seed}", "Give a positive count, and a seed of 0 or more.")
    asked = list(itertools.islice(usual if given is None else given, limits.SAMPLED_LENGTHS + 1))
    if len(asked) > limits.SAMPLED_LENGTHS:
        raise InputError(f"the lengths are past the limit of {limits.SAMPLED_LENGTHS:,}", "Ask for fewer.")
    if min(asked, default=-1) < 0:
        raise InputError("a length is negative, or there is none", "Write the lengths like 1-10,20,50.")
    shortest, longest = not all(each.judges_empty for each in languages), length_limit(languages, max_length)
    span = f"{shortest:d} or more letters" if longest == math.inf else f"{shortest:d} to {longest:,} letters"
    if not (chosen := sorted({int(n) for n in asked if shortest <= n <= longest})):
        raise InputError("no word of those lengths gets a label", f"Ask for {span}.")
    if count * sum(n + 1 for n in chosen) > limits.SAMPLED_LETTERS:
        cause = f"the sample is past the limit of {limits.SAMPLED_LETTERS:,} letters"
        raise InputError(cause, "Ask for fewer words, or shorter ones.")
    dropped = given is not None and len(chosen) < len({*asked})
    return chosen, (*notes_on(*languages), *[f"only words of {span} are drawn"] * dropped)


def check_table_and_plot(output: File | None, plot: File | None, request: Request) -> None:
    for file, suffix, remedy in ((output, ".csv", "A plot goes to --plot."), (plot, ".svg", "The table goes to -o.")):
        if file and Path(file).suffix.lower() != suffix:
            raise InputError(f"{file}: its name does not end in {suffix}", f"Name such a file. {remedy}")
    check_outputs([output, plot], request.files)


def _name(file: File | None) -> str | None:
    return os.fspath(file) if file else None
