"""Make a model smaller with a proof: compress it, or find the circuit that a language needs."""

from __future__ import annotations

import os
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

from starfree.api.models import model_destination
from starfree.api.results import Proved, table
from starfree.api.verification import Verification, VerifyOptions
from starfree.base.budget import Budget
from starfree.base.errors import InputError, Undecided
from starfree.base.files import write_atomically
from starfree.logic.texts import Texts
from starfree.sources import Operand, Options
from starfree.verify.claim import Claim
from starfree.verify.conclude import notes_on
from starfree.verify.decide import covers_no_word
from starfree.verify.premises import of_runs
from starfree.verify.scheduler import retry_on_rebuild
from starfree.verify.verdict import Lengths, lengths_in_words, lengths_of

if TYPE_CHECKING:
    import onnx

    from starfree.extract.model import Model
    from starfree.verify.analysis.circuit import Circuit
    from starfree.verify.compression.edits import EditChecker

SEARCH_SHARE = 0.75  # of the time; the rest is for the proof from disk
TEXTS_ONLY = "The proof covers those texts only. The weights were fitted to them, so other texts may change label."
ABLATION = "zero: the output of a removed head or neuron is multiplied by 0, and no weight changes"


def _begin(
    model: Operand, on: Operand | None, max_length: int | None, options: Options, may_tag: bool = False
) -> tuple[Verification, Model, Claim]:
    if unknown := set(options) - set(Options.__annotations__):
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    job = Verification(cast(VerifyOptions, {**options, "on": on, "max_length": max_length}))
    job.request.may_tag = may_tag
    (original,), domain = job.request.models(model, others=job.domain)
    return job, original, job.claim("equiv", [original, original, *domain])


@contextmanager
def _read_back(proto: onnx.ModelProto, original: Model) -> Iterator[tuple[Model, bytes]]:
    """Write a model to a temporary file and load it as any user would, so that a proof is about those very bytes."""
    from starfree.extract.model import described, load_model

    with tempfile.TemporaryDirectory() as folder:
        write_atomically(trial := Path(folder, "model.onnx"), content := described(proto, original.description))
        yield load_model(trial).over(original.alphabet), content


def _write_proved(proto: onnx.ModelProto, path: Path, checker: EditChecker, job: Verification) -> int:
    """Put a model in place once it is proved from disk. Return its size."""
    with _read_back(proto, checker.original) as (written, content):
        job.request.budget.report("proving the result once more, from disk")
        evidence = checker.decide(written, job.request.budget, patient=True)
        assert evidence.counterexample is None, "a proved model was refuted once it was written"
        if not evidence.holds:
            cause = evidence.reasons[0].cause if evidence.reasons else "no engine applies"
            raise Undecided(f"the result could not be proved again from disk: {cause}", "Raise --timeout.")
    write_atomically(path, content, job.request.files)
    return len(content)


def _scope(claim: Claim) -> str:
    words = f"every word of {claim.on.name}" if claim.on else "every word"
    return f"{words} ({lengths_in_words(lengths_of(claim.longest))})"


@dataclass(frozen=True, kw_only=True)
class Compressed(Proved):
    """A smaller model that was written and proved equal, with the steps that made it."""

    file: str
    factor: float  # times fewer weight bits
    size_before: dict[str, int]  # bytes, parameters, bits
    size_after: dict[str, int]
    steps: tuple[str, ...]
    not_applied: dict[str, str]  # method: why
    finished: bool  # or else the time ran out, and this is the best so far
    lengths: Lengths
    proofs: int
    rejected: dict[str, int]  # edits that known words refuted, and that the engines did
    words: int | None = None  # how many texts the proof covers, if it covers those only
    precisions: tuple[dict[str, Any], ...] = ()  # with texts: each matrix's node, tensor, weights and bits
    scope: str  # the words that the proof covers, for a person to read

    def __str__(self) -> str:
        names = {"bytes": "bytes", "parameters": "parameters", "bits": "weight bits"}
        sizes = [(name, f"{self.size_before[key]:,}", "->", f"{self.size_after[key]:,}") for key, name in names.items()]
        share = self.size_after["bytes"] / self.size_before["bytes"]
        gain = f"{share:.1%} of the bytes" if self.words else f"{self.factor:.1f} times fewer weight bits"
        lines = [f"wrote {self.file}: {gain}", table(sizes)]
        lines += [f"  {step}" for step in self.steps]
        lines += [f"  no gain by {method}: {why}" for method, why in self.not_applied.items()]
        lines += ["  the time ran out: this is the best that was proved so far"] * (not self.finished)
        lines += [f"Proved, from the written file, to give {self.scope} the original's label."]
        lines += [TEXTS_ONLY] * bool(self.words)
        return self._qualified(lines)


def compress(
    model: Operand,
    output: str | os.PathLike[str],
    *,
    methods: Collection[str] | None = None,
    on: Operand | None = None,
    max_length: int | None = None,
    min_bits: int = 2,
    **options: Unpack[Options],
) -> Compressed:
    """Write a smaller model that is proved to give every word the same label.

    `methods` are some of layers, heads, neurons, low-rank and quantise. Raises `Undecided` if none gains anything.
    If the model has a tokenizer and `on` is a template or a text file, it is only quantised, matrix by matrix.
    """
    from starfree.extract.edit.size import size_of
    from starfree.verify.compression import compress as search
    from starfree.verify.compression.edits import EditChecker

    chosen = search.METHODS if methods is None else [each for each in search.METHODS if each in methods]
    if methods is not None and (not chosen or len(chosen) < len(set(methods))):
        unknown = min(set(methods) - set(chosen), default="")
        raise InputError(f"there is no method {unknown!r}", f"Choose among {', '.join(search.METHODS)}.")
    if min_bits not in (2, 4, 8, 16):
        raise InputError(f"weights cannot be stored in {min_bits} bits", "Give --min-bits 2, 4, 8 or 16.")
    job, original, claim = _begin(model, on, max_length, options, may_tag=True)
    path, budget = model_destination(output, job.request), job.request.budget
    if isinstance(claim.on, Texts) and original.description.reader:
        if methods is not None and chosen != ["quantise"]:
            raise InputError("on texts, a model with a tokenizer is only quantised", "Leave out --methods.")
        return _compress_on_texts(original, claim.on, path, min_bits, job)
    if original.runner.is_tagger:
        remedy = "Give it a tokenizer, and --on a template or a .txt file."
        raise InputError(f"{original.name} labels each position, so it is compressed only on texts", remedy)
    checker = EditChecker(original, claim, budget)
    found = search.compress(checker, chosen, budget.within(SEARCH_SHARE * budget.remaining), min_bits)
    if not found.steps:
        whys = "".join(f"\n  - {method}: {why}" for method, why in found.unused.items())
        raise Undecided(f"no smaller model was proved equal to {original.name}:{whys}", "Try --on or --max-length.")
    before = size_of(original.proto)
    after = size_of(found.proto)._replace(bytes=_write_proved(found.proto, path, checker, job))
    return Compressed(
        file=str(path),
        factor=before.bits / max(after.bits, 1),
        size_before=before._asdict(),
        size_after=after._asdict(),
        steps=tuple(found.steps),
        not_applied=found.unused,
        finished=found.finished,
        lengths=lengths_of(claim.longest),
        proofs=checker.proofs,
        rejected={"by_known_words": checker.refuted_by_words, "by_engines": checker.refuted_by_engines},
        scope=_scope(claim),
        _premises=checker.premises,
        _vacuous=covers_no_word(claim, budget),
        notes=notes_on(*claim.languages),
    )


def _compress_on_texts(original: Model, texts: Texts, path: Path, min_bits: int, job: Verification) -> Compressed:
    from starfree.extract.edit.size import size_of
    from starfree.verify.compression.texts import TextChecker

    budget, before, refuted = job.request.budget, size_of(original.file), 0
    checker = TextChecker(original, texts, job.tolerance.max_length, budget)
    for proto, precisions in checker.candidates(min_bits, budget):
        if (after := size_of(proto)).bytes >= before.bytes:
            break
        with _read_back(proto, original) as (written, content):
            verdict, premises = checker.decide(written, budget), of_runs(original, written)
        if verdict.verdict == "unknown":
            cause = f"a model of {after.bytes / before.bytes:.0%} of the bytes was found, but not proved"
            raise Undecided(f"{cause}: {verdict.reasons[0]}", verdict.reasons[1])
        if verdict.fails:
            refuted += 1
            continue
        write_atomically(path, content, job.request.files)
        counts = Counter(each.bits for each in precisions)
        steps = [
            f"{'stored' if bits else 'left'} {sum(each.weights for each in precisions if each.bits == bits):,} weights"
            f" of {counts[bits]} matri{'ces' if counts[bits] > 1 else 'x'} in {f'{bits} bits' if bits else 'floats'}"
            for bits in (2, 4, 8, 16, None)
            if counts[bits]
        ]
        return Compressed(
            file=str(path),
            factor=before.bits / max(after.bits, 1),
            size_before=before._asdict(),
            size_after=after._replace(bytes=len(content), parameters=before.parameters)._asdict(),
            steps=tuple(steps),
            not_applied={},
            finished=checker.finished,
            lengths=verdict.lengths,
            proofs=1,
            rejected={"by_known_words": checker.rejected, "by_engines": refuted},
            words=verdict.words,
            precisions=tuple(each._asdict() for each in precisions),
            scope=f"{verdict.extent} of {texts.name}",
            _premises=premises,
            notes=(
                *(note for note in verdict.notes if written.name not in note),
                *(f"the proof leaves out {what}" for heading, what in verdict.findings if heading == "left out"),
            ),
        )
    if not checker.finished:
        raise Undecided("the time ran out before a smaller model was found", "Raise --timeout, or give fewer texts.")
    raise Undecided(f"no smaller file keeps the labels of {original.name} on {texts.name}", "Try other texts.")


@dataclass(frozen=True, kw_only=True)
class FoundCircuit(Proved):
    """The heads and neurons that are kept. Each has its layer, its number, and a word that needs it or None."""

    heads: tuple[dict[str, Any], ...]  # these also say what they attend to
    neurons: tuple[dict[str, Any], ...]
    all_heads: int
    all_neurons: int
    minimal: bool  # whether every one is shown to be needed
    replaced_by: str
    lengths: Lengths
    file: str | None
    _lines: tuple[str, ...]

    def __str__(self) -> str:
        return self._qualified(self._lines)


def find_circuit(
    model: Operand,
    on: Operand | None = None,
    output: str | os.PathLike[str] | None = None,
    *,
    max_length: int | None = None,
    **options: Unpack[Options],
) -> FoundCircuit:
    """Heads and neurons that are proved to keep every label on the words of `on`, and of which none can be spared."""
    from starfree.verify.analysis import circuit as search
    from starfree.verify.compression.edits import EditChecker

    job, original, claim = _begin(model, on, max_length, options)
    path, budget = model_destination(output, job.request) if output else None, job.request.budget
    checker = EditChecker(original, claim, budget)
    found = search.find_circuit(checker, budget.within(SEARCH_SHARE * budget.remaining))
    if path:
        _write_proved(found.proto, path, checker, job)
    rules, alphabet = _attention_rules(found, checker, budget), claim.alphabet

    listed: dict[str, list[dict[str, Any]]] = {"head": [], "neuron": []}
    lines = []
    for unit in found.kept:
        word = found.needed.get(unit)
        entry = {
            "layer": unit.group.layer,
            "number": unit.number,
            "needed_by": None if word is None else alphabet.spell(word),
        }
        listed[unit.kind].append(entry | ({"attends_to": rules[unit.name]} if unit.kind == "head" else {}))
        lines.append(
            f"  {unit.name:<18} {'not shown to be needed' if word is None else f'needed for {alphabet.show(word)}'}"
        )
        lines += [f"  {'':<18} attends to: {rules[unit.name]}"] if unit.kind == "head" else []
    totals = {kind: sum(unit.kind == kind for unit in found.units) for kind in listed}
    counts = " and ".join(f"{len(listed[kind])} of {totals[kind]} {kind}s" for kind in listed)
    opening = f"{counts} are proved to keep the label of {_scope(claim)}"
    return FoundCircuit(
        heads=tuple(listed["head"]),
        neurons=tuple(listed["neuron"]),
        all_heads=totals["head"],
        all_neurons=totals["neuron"],
        minimal=len(found.needed) == len(found.kept),
        replaced_by=ABLATION,
        lengths=lengths_of(claim.longest),
        file=str(path) if path else None,
        _lines=(opening, *lines, f"The rest is replaced by {ABLATION}.", *[f"wrote {path}"] * bool(path)),
        _premises=checker.premises,
        _vacuous=covers_no_word(claim, budget),
        notes=notes_on(*claim.languages),
    )


def _attention_rules(found: Circuit, checker: EditChecker, budget: Budget) -> dict[str, str]:
    from starfree.verify.analysis.attention_rules import AttentionRules
    from starfree.verify.extraction import extract_exactly

    claim, names = checker.claim, [unit.name for unit in found.kept if unit.kind == "head"]
    rules: dict[str, str] = {}
    try:
        domain = extract_exactly(claim.on, budget, claim.max_length).machine if claim.on else None
        finder = AttentionRules(checker.model(found.proto), domain, [word for word, _ in checker.known], budget)
        for name in names:
            rules[name] = retry_on_rebuild(lambda _, name=name: finder.of(name), budget) or "no single position"  # type: ignore[misc]
    except Undecided as obstacle:
        return dict.fromkeys(names, f"not found: {obstacle.cause.splitlines()[0].rstrip(':')}") | rules
    return rules
