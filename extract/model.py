"""A described ONNX file as a language."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar

import onnx

from starfree.automata.alphabet import Alphabet, Word, quote
from starfree.automata.minimise import minimise
from starfree.automata.moore import Moore
from starfree.base.arrays import Array, Floats, Ints
from starfree.base.budget import Budget
from starfree.base.errors import Declined, InputError, Undecided
from starfree.extract.batch.batches import Batches
from starfree.extract.ops.table import is_random
from starfree.extract.run.describe import describe
from starfree.extract.run.description import METADATA_KEY, Description
from starfree.extract.run.folders import model_at
from starfree.extract.run.graph import node_name
from starfree.extract.run.model_file import ModelFile
from starfree.extract.run.readout import Argmax
from starfree.extract.run.runner import Runner
from starfree.extract.run.tokenizer import TOKENIZER_KEY
from starfree.logic.language import Automaton, Language
from starfree.logic.program import Fidelity, Program

if TYPE_CHECKING:
    from starfree.extract.lift.network import Network
    from starfree.extract.run.decoder import Decoder
    from starfree.extract.tables.tabulate import Tabulation

T = TypeVar("T")

DERIVED_KEY = "starfree.derived_from"  # in the metadata of a model that is not meant to equal its source


class Stepwise(Protocol):
    """A reading of a model that repeats one step in a Scan or a Loop, and so gives a machine with no lifting."""

    why: str  # it is finite-state
    fidelity: Fidelity

    def machine(self, budget: Budget) -> Moore: ...


class Model(Language):
    neural = True

    def __init__(
        self, proto: onnx.ModelProto | ModelFile, description: Description, name: str, files: tuple[Path, ...] = ()
    ) -> None:
        self.file, self.name, self.files = ModelFile.of(proto), name, files
        self.decoder: Decoder | None = None
        if description.answers:
            from starfree.extract.run.decoder import Decoder

            self.decoder = Decoder(self.file, description, name)
            self.file, description = ModelFile.of(self.decoder.proto), self.decoder.description
        self._use(Runner(self.file, description, name))
        self._whole = description  # which `over` narrows
        self.judges_empty = bool(self.runner.frame)
        self.random_nodes = [node_name(node) for node in self.runner.contents.nodes if is_random(node)]
        self.notes = tuple(self._warnings())

    @property
    def proto(self) -> onnx.ModelProto:
        """The whole graph. For a large model, `file.outline` is much cheaper."""
        return self.file.proto

    def _use(self, runner: Runner, real: bool = False) -> None:
        """Start afresh with this runner: nothing is yet batched, lifted or built."""
        self.runner, self.description, self.batches = runner, runner.description, Batches(runner)
        self.alphabet = Alphabet(tuple(self.description.tokens), splitter=self.description.reader)
        self._real, self._machine = real, None
        self.label_names = (self.description.label_names or ()) if isinstance(runner.readout, Argmax) else ()
        self._lifted: Network | Undecided | None = None
        self._tabulation: Tabulation | None = None
        self._guessing: Tabulation | None = None  # once a near tie has been met
        self._of_machine: Program | None = None
        self._stepwise: Stepwise | None = None

    def _warnings(self) -> Iterator[str]:
        name, about = self.name, self.description
        yield from (f"{name}: the {node} makes its output random" for node in self.random_nodes)
        if (count := len(self.label_names)) and count != (
            labels := self.runner.readout.label_count(self.runner.classes)
        ):
            yield f"{name} has {labels:,} labels, but names for {count:,}, so the names may be another model's"
        if baked := self.runner.baked_length:
            yield f"{name}: its input is declared dynamic, but the length {baked} is baked into the graph"
        if step := self.runner.length_step:
            yield f"{name}: it runs on {step} and {2 * step} tokens but none between, so {step} may be baked into it"
        if not self.runner.fixed_length and (about.pad is not None or about.pad_side):
            key = "pad_side" if about.pad is None else "pad"
            yield f"{name}: `{key}` has no effect, since its input has no fixed length and so is never padded"
        for origin in (entry.value for entry in self.file.outline.metadata_props if entry.key == DERIVED_KEY):
            yield f"{name} is {quote(origin[:300])[1:-1]}: a verdict on it is not one on the original"

    @cached_property
    def max_length(self) -> int | None:  # type: ignore[override]
        return self.runner.max_length

    def over(self, alphabet: Alphabet) -> Model:
        """Return the same model, asked only about the symbols of `alphabet` and in its order."""
        if alphabet == self.alphabet:
            return self
        ids = list(self.description.tokens.values())
        tokens = {symbol: ids[self.alphabet.index(symbol)] for symbol in alphabet.symbols}
        (other := copy.copy(self))._use(self.runner.over(replace(self.description, tokens=tokens)), self._real)
        return other

    def in_exact_arithmetic(self) -> Model:
        (exact := copy.copy(self))._use(self.runner, real=True)
        return exact

    def recipe(self) -> Callable[[], Model]:
        file, about = (self.decoder.file, self.decoder.about) if self.decoder else (self.file, self._whole)
        return partial(_rebuilt, file, about, self.name, self.alphabet, self._real)

    def label(self, word: Word) -> int:
        return self.runner.label(word)

    def label_all(self, words: Array) -> Ints:
        return self.label_with_margins(words)[0]

    def label_with_margins(self, words: Array) -> tuple[Ints, Floats]:
        return self.batches.label_with_margins(words)

    def run_assumptions(self) -> tuple[str, ...]:
        return (self.batches.assumption,) if self.batches.assumption else ()

    def scores(self, word: Word) -> tuple[float, ...] | None:
        return None if (row := self.runner.scores(word)) is None else tuple(map(float, row))

    def trace(self, word: Word) -> tuple[str, ...] | None:
        """The tokens that a decoder writes after the word, by name, or None if it does not run."""
        if not self.decoder:
            raise InputError(
                f"{self.name} does not decode, so it has no trace", "If it should, describe its `answers`."
            )
        return None if len(word) > (self.max_length or len(word)) else self.decoder.written(self.runner, word)

    def has_many_labels(self) -> bool:
        return self.runner.readout.label_count(self.runner.classes) > 2

    def label_name(self, label: int) -> str | None:
        about = self.description
        if about.accept is not None and about.accept < len(names := about.label_names or ()):
            return names[about.accept] if label else names[1 - about.accept] if len(names) == 2 else None
        if about.reader and about.position and isinstance(self.runner.readout, Argmax) and not self.label_names:
            predicts_tokens = self.runner.classes >= len(about.reader.tokens)
            return about.reader.token(label) if predicts_tokens else None
        return super().label_name(label)

    def reading_notes(self) -> list[str]:
        limit = self.runner.limit
        return [*self.feeding_notes(), *[f"{self.name}: {limit.how}"] * limit.suspected, *super().reading_notes()]

    def feeding_notes(self) -> list[str]:
        """What the model is given, and how its label is read."""
        tokens, *others = self.runner.inputs
        fed = [f"{quote(each.name)} gets {each.given}" for each in others if each.role != "cache"]
        fed += ["its cache is empty"] * any(each.role == "cache" for each in others)
        if tokens.axes not in ("n", "bn", "bnv") or tokens.sizes.get("v") == 1:
            fed.insert(0, f"{quote(tokens.name)} has the axes [{tokens.layout}]")
        fed += [f"the word fills all {tokens.rows} rows of its batch"] * (tokens.rows > 1)
        fed += ["it is padded on the left"] * bool(self.runner.fixed_length and self.description.pad_side == "left")
        fed += ["it decodes greedily until it answers"] * bool(self.decoder)
        return [f"{self.name}: {note}" for note in (self.description.summary(), "; ".join(fed)) if note]

    def replay_notes(self, word: Word) -> list[str]:
        """Users deploy with onnxruntime's optimisations on, which may round another way."""
        opening = f"with onnxruntime's graph optimisations on, {self.name}"
        try:
            label = Runner(self.file, self.description, self.name, optimised=True).label(word)
        except InputError:  # the verdict is on the file as it is written, and stands
            return [f"{opening} does not load"]
        return [] if label == self.label(word) else [f"{opening} gives this word label {label}"]

    def network(self, budget: Budget) -> Network:
        """The lifted graph, for a caller that takes its positions to be those of the framed word."""
        if self.stepwise(budget):
            raise Declined(f"{self.name} has a loop, which this method cannot follow")
        network = self.lifted(budget)
        if length := self.runner.fixed_length:
            cause = f"{self.name} pads words to the fixed length {length}, which this method cannot follow"
            raise Declined(cause, "Export it with a dynamic length.")
        return network

    def lifted(self, budget: Budget) -> Network:
        """The lifted graph, even if it reads pads. Raises `Undecided`, naming every node that has no rule."""
        from starfree.extract.lift.walk import NotLifted, lift

        if self._lifted is None:
            try:
                found = lift(self.runner, budget, real=self._real)
                self._lifted = self._lifted or found
            except NotLifted as obstacle:  # any other `Undecided` may be about the caller's budget, not the graph
                self._lifted = obstacle
        if isinstance(self._lifted, Undecided):
            raise self._lifted
        return self._lifted

    def tabulation(self, budget: Budget) -> Tabulation:
        """The program with the numbers behind it, once it has been compared with onnxruntime."""
        self.network(budget)
        return self._uncompared(budget).compared(budget)

    def compared(self, budget: Budget) -> Tabulation:
        """The same for a caller that can follow padding and guesses, which near ties make necessary."""
        return self._past_near_ties(lambda tabulation: tabulation.compared(budget), budget)

    def _uncompared(self, budget: Budget) -> Tabulation:
        from starfree.extract.tables.tabulate import Tabulation
        from starfree.extract.tables.tags import TagTabulation

        network = self.lifted(budget)  # first, since another engine may get further during its pauses
        kind = TagTabulation if self.runner.is_tagger else Tabulation
        self._tabulation = self._tabulation or kind(network, self.runner, self.alphabet)
        return self._tabulation

    def stepwise(self, budget: Budget) -> Stepwise | None:
        """The reading of a model that has a Scan or a Loop, for which lifting has no rule."""
        if self._stepwise or self._real:
            return self._stepwise
        if self.decoder:
            from starfree.extract.recurrence.thoughts import ChainOfThought

            self._stepwise = ChainOfThought(self.decoder, self.runner)
        elif looped := self._looped(budget):
            self._stepwise = looped
        elif self.runner.contents.operators & {"Scan", "Loop"}:
            from starfree.extract.lift.walk import NotLifted
            from starfree.extract.recurrence.finite import FiniteRecurrence

            try:
                self.lifted(budget)
            except NotLifted:
                self._stepwise = self._stepwise or FiniteRecurrence(self.runner)
        return self._stepwise

    def _looped(self, budget: Budget) -> Stepwise | None:
        if self.runner.contents.operators >= {"Loop", "ArgMax"}:
            from starfree.extract.windows.doubling import Doubling

            with contextlib.suppress(Declined):
                return Doubling(self.runner, budget)
        return None

    def _construct(self, budget: Budget) -> Moore:
        if steps := self.stepwise(budget):
            return minimise(steps.machine(budget), budget)
        return self._past_near_ties(lambda tabulation: tabulation.automaton(budget), budget)

    def _past_near_ties(self, work: Callable[[Tabulation], T], budget: Budget) -> T:
        """Do the work on the exact tabulation or, if that meets a near tie, on one that follows both outcomes."""
        from starfree.extract.tables.heads import NearTie

        exact = self._uncompared(budget)
        if not self._guessing:
            try:
                return work(exact)
            except NearTie:
                if exact.network.counts or self.runner.is_tagger:
                    raise
            from starfree.extract.tables.guessing import GuessingTabulation

            guessing = GuessingTabulation(exact.network, self.runner, self.alphabet, exact.fidelity)
            guessing.unmask(exact.unmasked)
            self._guessing = guessing
        return work(self._guessing)

    def program(self, budget: Budget) -> Program:
        if not self.runner.fixed_length and not self.stepwise(budget):
            return self.tabulation(budget).program
        program = Automaton(self.name, self.automaton(budget)).program(budget)  # which has the padding taken off
        self._of_machine = self._of_machine or replace(program, fidelity=self.fidelity())
        return self._of_machine

    @property
    def unmasked(self) -> list[int]:
        """What `Tabulation.unmask` needs to give another process the program as it is now."""
        return sorted(self._tabulation.unmasked) if self._tabulation else []

    def fidelity(self) -> Fidelity:
        if self._stepwise:
            return self._stepwise.fidelity
        return self._tabulation.program.fidelity if self._tabulation else Fidelity()


def _rebuilt(file: ModelFile, description: Description, name: str, alphabet: Alphabet, real: bool) -> Model:
    model = Model(file, description, name).over(alphabet)
    return model.in_exact_arithmetic() if real else model


def load_model(
    path: Path,
    overrides: Mapping[str, object] | None = None,
    description: Path | None = None,
    fallback: Description | None = None,
) -> Model:
    """Read a model's file, or the model in a folder, with its description: see `describe`."""
    path = model_at(path)
    file = ModelFile.read(path)
    about, sources, notes = describe(path, file.outline, overrides or {}, description, fallback)
    model = Model(file, about, str(path), (*file.files, *sources))
    model.notes += notes
    return model


def described(proto: onnx.ModelProto, description: Description) -> bytes:
    """The file to write for a model: it carries its description, and its tokenizer if it has one."""
    written = copy.deepcopy(proto)
    stored = {entry.key: entry.value for entry in written.metadata_props}
    if description.reader:
        stored[TOKENIZER_KEY] = description.reader.json
    onnx.helper.set_model_props(written, stored | {METADATA_KEY: description.to_toml()})
    return bytes(written.SerializeToString())
