"""Reads languages from paths, inline text and objects, and settles the one alphabet that they share."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, Unpack

from starfree.automata.alphabet import Alphabet, Spelling, Splitter, Word, quote
from starfree.automata.formats import SUFFIXES
from starfree.base.budget import UNLIMITED, Budget, Progress
from starfree.base.errors import InputError, Undecided
from starfree.base.files import read_text
from starfree.extract.run.description import sidecar_of
from starfree.extract.run.folders import model_at
from starfree.logic.language import Automaton, Language, Programmed
from starfree.logic.simulate import as_rows, simulate
from starfree.logic.texts import Characters, parse_lines, parse_template
from starfree.operands import LIBRARY, TEMPLATE, TEXTS, Combination, leaves, parsed, with_leaves
from starfree.readers import (
    Source,
    from_crasp,
    from_file,
    from_model,
    from_module,
    from_name,
    from_object,
    from_texts,
    is_module,
)
from starfree.verify.claim import is_model, is_tagger
from starfree.verify.combined import Combined
from starfree.verify.tags.faults import tag_names

if TYPE_CHECKING:
    from automata.fa.dfa import DFA
    from automata.fa.nfa import NFA

    from starfree.automata.python_regex import PythonRegex
    from starfree.automata.regex import Regex
    from starfree.extract.model import Model
    from starfree.extract.run.description import Description

LINES = ".txt"
SHOWN_TAGS = 12  # in a message

Operand: TypeAlias = "str | os.PathLike[str] | re.Pattern[str] | Loaded | DFA | NFA | Combination | Callable[..., Any]"


class Options(TypedDict, total=False):
    """Keyword arguments that every function takes."""

    alphabet: Sequence[str] | None
    propositions: bool  # read atoms as independent
    dialect: Literal["starfree", "spot"]
    description: str | os.PathLike[str] | None  # of the models, in place of the file beside each
    overrides: Mapping[str, object] | None  # single keys of the description
    timeout: float | None  # seconds
    progress: Progress | None
    jobs: int | None  # the cores to use; by default, those that are free. With an executor, its number of workers
    executor: Executor | None  # such as Dask's. It is given pieces of enumeration, text claims and branch and bound


@dataclass(frozen=True, repr=False)
class Loaded:
    """A model, automaton or formula that `load` has read. Passing it on saves reading and lifting it again."""

    _source: Source
    _language: Language
    _parts: Combination | None = None  # if it is made of other operands, each of them loaded

    @property
    def symbols(self) -> tuple[str, ...]:
        return self._language.alphabet.symbols

    def label(self, word: str | Spelling) -> int | None:
        """The label of a word, written as for `starfree run` or as a list of symbols. None if it gets no label."""
        language = self._language
        letters = language.alphabet.parse(word) if isinstance(word, str) else language.alphabet.encode(word)
        return label_and_scores(language, letters)[0]

    def __repr__(self) -> str:
        return f"starfree.load({self._language.name!r})"


def label_and_scores(
    language: Language, word: Word, budget: Budget = UNLIMITED
) -> tuple[int | None, tuple[float, ...] | None]:
    """Label a word. A model runs only once, so that the label fits the scores even if the model is random."""
    too_long = language.max_length is not None and len(word) > language.max_length
    if too_long or not (word or language.judges_empty):
        return None, None
    if isinstance(language, Programmed):
        label = int(simulate(language.program(budget), as_rows([word]), budget)[0])
        return label if label >= 0 else None, None
    if not is_model(language):
        return label if (label := language.label(word)) >= 0 else None, None
    if is_tagger(language):
        raise InputError(f"{language.name} labels each position, not a word", "Use `run_words` for its tags.")
    if (scores := language.runner.scores(word)) is None:
        return None, None
    label = int(language.runner.readout.labels(scores)[0])
    return label if label >= 0 else None, tuple(map(float, scores))


def load(language: Operand, **options: Unpack[Options]) -> Loaded:
    """Read a model, automaton, regular expression or formula, from a path or from text such as `re:(ab)*`."""
    request = Request(options, may_tag=True)
    (found,) = request.languages(language)
    if not isinstance(found, Combined):
        return Loaded(request.sources[0], found)
    sources = iter(request.sources)

    def loaded(part: Language) -> Any:
        if isinstance(part, Combined):
            return Combination(part.operator, tuple(map(loaded, part.parts)))
        return Loaded(next(sources), part)

    return Loaded(request.sources[0], found, loaded(found))


def _expanded(operand: Operand) -> Any:
    """An operand in which every combination, written or loaded, is a `Combination`."""
    return with_leaves(parsed(operand), lambda each: (isinstance(each, Loaded) and each._parts) or each)


def _assembled(operand: Any, parts: Iterator[Language]) -> Language:
    if not isinstance(operand, Combination):
        return next(parts)
    first, *others = found = [_assembled(each, parts) for each in operand.operands]
    if apart := next((each for each in others if each.alphabet.splitter != first.alphabet.splitter), None):
        raise split_apart(first.name, apart.name)
    return Combined(operand.operator, found)


@dataclass
class Request:
    """One call of the public API: its options, its time, and the files that it has read."""

    options: Options
    sources: list[Source] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    # Whether operands may split texts into symbols in different ways. They then share no alphabet, and the caller
    # must do no more than run them on texts.
    may_split_apart: bool = False
    may_tag: bool = False  # whether an operand may be a tagger, which gives a word no one label
    _exported: dict[int, Source] = field(default_factory=dict)  # by the identity of a torch module

    def __post_init__(self) -> None:
        if unknown := set(self.options) - set(Options.__annotations__):
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        if (given := self.options).get("dialect") not in (None, "starfree", "spot"):
            raise InputError(f"there is no dialect {given['dialect']!r}", "Choose starfree or spot.")
        self.budget = Budget.of(given.get("timeout"), given.get("progress"), given.get("jobs"), given.get("executor"))

    def languages(self, *operands: Operand, inherit: bool = False) -> list[Language]:
        """Read the operands over one alphabet. With `inherit`, a model with no description takes the first's."""
        wholes = list(map(_expanded, operands))
        operands = tuple(leaf for whole in wholes for leaf in leaves(whole))
        try:
            parts = iter(self._languages(operands, inherit))
        except Undecided:  # a report may still be written, and it must not replace an operand that was not read
            paths = [Path(each) for each in operands if isinstance(each, str | os.PathLike) and os.path.isfile(each)]
            self.files += paths + [sidecar_of(path) for path in paths if path.suffix.lower() == ".onnx"]
            raise
        return [_assembled(whole, parts) for whole in wholes]

    def _languages(self, operands: Sequence[Operand], inherit: bool) -> list[Language]:
        sources = self._read_all(operands, inherit)
        self.sources += sources
        kept = [operand._language if isinstance(operand, Loaded) else None for operand in operands]
        alphabet = self._alphabet(sources, [language for language in kept if language])
        found = []
        for source, language in zip(sources, kept, strict=True):
            try:
                own = self._own_alphabet(source, sources, alphabet) or alphabet
                if not (language and language.alphabet == own and language.alphabet.splitter == own.splitter):
                    build = partial(source.over, own, self.budget)
                    language = build() if source.kind == "model" else self.budget.wait_for(build)
                    language.alphabet = language.alphabet if source.kind == "model" else own
                found.append(language)
            except InputError as error:
                named = source.name in error.cause
                renames = "not in the alphabet" in error.cause and any(s.name.startswith(LIBRARY) for s in sources)
                remedy = (
                    error.remedy + " A named language takes other symbols, as in lib:parity(symbols=a b)." * renames
                )
                raise InputError(error.cause if named else f"{source.name}: {error.cause}", remedy) from None
        if not self.may_tag and (tagger := next(filter(is_tagger, found), None)):
            raise tagger.runner.has_no_one_label()
        self.files += [file for language in found for file in language.files]
        inferred = self.options.get("alphabet") is None and not any(kept) and all(s.kind != "model" for s in sources)
        texts = [language for source, language in zip(sources, found, strict=True) if source.kind == "text"]
        if inferred and texts and alphabet.size == 1 and alphabet.symbols:
            only = quote(alphabet.symbols[0])
            texts[0].notes += (f"the only symbol mentioned is {only}, so no word has another. See --alphabet",)
        return found

    def models(self, *operands: Operand, others: Sequence[Operand] = ()) -> tuple[list[Model], list[Language]]:
        """Read operands that must be models, and `others`. Later models may take the description of the first."""
        from starfree.extract.model import Model

        found = self.languages(*operands, *others, inherit=True)
        for language in found[: len(operands)]:
            if not isinstance(language, Model):
                raise InputError(f"{language.name} is not a model", "Give the path of an .onnx file.")
        return [each for each in found[: len(operands)] if isinstance(each, Model)], found[len(operands) :]

    def over_tags(self, tagger: Model, operand: Operand) -> Language:
        """Read a language whose symbols are the names of a tagger's labels."""
        names = list(dict.fromkeys(tag_names(tagger)))
        inner = Request({"alphabet": names, "dialect": self.options.get("dialect", "starfree")})
        inner.budget, inner.sources, inner.files = self.budget, self.sources, self.files
        try:
            (language,) = inner.languages(operand)
        except InputError as error:
            known = ", ".join(map(quote, names[:SHOWN_TAGS])) + ", ..." * (len(names) > SHOWN_TAGS)
            hint = f"The language is over the labels of {tagger.name}: {known}."
            remedy = hint if error.remedy.startswith("The symbols are") else f"{error.remedy}\n{hint}"
            raise InputError(error.cause, remedy) from None
        if language.neural or language.has_many_labels():
            cause = f"{language.name} does not say which sequences of labels are allowed"
            raise InputError(cause, "Give a regular expression, a formula, or an automaton that accepts them.")
        return language

    def _alphabet(self, sources: list[Source], loaded: list[Language]) -> Alphabet:
        propositional = bool(self.options.get("propositions")) or any(each.alphabet.propositional for each in loaded)
        if propositional and (other := next((each for each in sources if each.kind != "text"), None)):
            raise InputError(f"{other.name} reads symbols, not propositions", "Use --propositions with formulas only.")
        lists = [each.listed for each in sources if each.listed]
        tokenized = next((each for each in sources if _tokenizer(each)), None)
        characters = Characters() if lists and any(each.by_character for each in sources) else None
        if (given := self.options.get("alphabet")) is not None:
            symbols = list(given)
        elif tokenized:
            symbols = list(tokenized.symbols)
        elif owners := [each.symbols for kind in ("model", "automaton") for each in sources if each.kind == kind]:
            symbols = list(dict.fromkeys(symbol for each in owners for symbol in each))
        else:
            symbols = [symbol for each in loaded for symbol in each.alphabet.symbols]
            symbols += [symbol for each in sources for symbol in each.symbols]
            symbols += [s for each in lists for s in ("".join(each.texts) if characters else each.symbols(symbols))]
            symbols = list(dict.fromkeys(symbols))
        if not symbols and not propositional:
            raise InputError("no symbol is mentioned, so the alphabet is unknown", "Give --alphabet, as in a,b.")
        if characters and any(len(symbol) > 1 for symbol in symbols):
            characters = None
        return Alphabet(tuple(symbols), propositional, _tokenizer(tokenized) if tokenized else characters)

    def _own_alphabet(self, source: Source, sources: list[Source], shared: Alphabet) -> Alphabet | None:
        """Return the alphabet of an operand that splits text otherwise than the first model's tokenizer does."""
        first, own = next((each for each in sources if _tokenizer(each)), None), _tokenizer(source)
        if not first or not (source.by_character or (own and own != shared.splitter)):
            return None
        lists = [each.listed for each in sources if each.listed]
        if not (lists and self.may_split_apart):
            raise split_apart(first.name, source.name)
        if own:
            return Alphabet(source.symbols, splitter=own)
        characters = (character for each in lists for text in each.texts for character in text)
        return Alphabet(tuple(dict.fromkeys([*source.symbols, *characters])), splitter=Characters())

    def _read_all(self, operands: Sequence[Operand], inherit: bool) -> list[Source]:
        """Read the operands that list their symbols first: whether `a-z` or `GFa` is a symbol depends on them."""
        operands = [_as_text(operand) if isinstance(operand, re.Pattern) else operand for operand in operands]
        given = self.options.get("alphabet")
        known = dict.fromkeys(given or ())
        read: dict[int, Source] = {}
        for k in sorted(range(len(operands)), key=lambda k: _reading_order(operands[k])):
            fallback = read[0].description if inherit and 0 in read else None
            splitter = next(filter(None, map(_tokenizer, read.values())), None)
            read[k] = self._read(operands[k], fallback, Alphabet(tuple(known), splitter=splitter) if known else None)
            if given is None and read[k].kind != "text":
                known |= dict.fromkeys(read[k].symbols)
        return [read[k] for k in range(len(operands))]

    def _read(self, operand: Operand, fallback: Description | None, known: Alphabet | None) -> Source:
        if isinstance(operand, Loaded):  # which keeps the alphabet that it was loaded over
            source = operand._source
            return source if source.kind == "text" else replace(source, symbols=operand.symbols)
        if is_module(operand):  # one that is given twice is exported once
            if id(operand) not in self._exported:
                self._exported[id(operand)] = from_module(operand, self.options, fallback)
            return self._exported[id(operand)]
        if not isinstance(operand, str | os.PathLike):
            return from_object(operand, self.budget)
        kind, colon, text = os.fspath(operand).partition(":")
        name = str(operand) if len(str(operand)) <= 80 else str(operand)[:77] + "..."
        if isinstance(operand, str) and colon and kind.lower() in TEXTS:
            return self.budget.wait_for(partial(self._read_text, kind.lower(), text, name, operand, known))
        if isinstance(operand, str) and operand.lower().startswith(TEMPLATE):
            return from_texts(name, parse_template(text, name), operand)
        if isinstance(operand, str) and operand.lower().startswith(LIBRARY):
            return from_name(operand)
        path = Path(operand)
        suffix = path.suffix.lower()
        if os.fspath(operand) and os.path.isdir(path) and suffix not in (".onnx", LINES, *SUFFIXES):
            return self._read_model(model_at(path), fallback)
        if suffix == LINES:
            return from_texts(str(path), parse_lines(read_text(path), str(path)), path)
        if suffix[1:] in TEXTS:
            return self.budget.wait_for(partial(self._read_text, suffix[1:], read_text(path), str(path), path, known))
        if suffix in SUFFIXES:
            return self.budget.wait_for(partial(from_file, path, known))
        if suffix == ".onnx":
            return self._read_model(path, fallback)
        if suffix == ".pbrasp":
            remedy = "Only `starfree next-token` and `starfree verify next-token` read it."
            raise InputError(f"{path}: a PB-RASP program predicts tokens, and is not a language", remedy)
        if suffix in (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".h5", ".keras"):
            raise InputError(
                f"{path}: starfree reads models as ONNX", "Export it, for instance with torch.onnx.export."
            )
        kinds = ", ".join([".onnx", LINES, *SUFFIXES, *(f".{kind}" for kind in TEXTS)])
        prefixes = ", ".join(f"{kind}:" for kind in TEXTS)
        remedy = f"Name a file that ends in one of {kinds}, or begin inline text with {prefixes}, text: or lib:."
        raise InputError(f"{quote(str(path))}: {'unknown kind of' if os.path.exists(path) else 'no such'} file", remedy)

    def _read_model(self, path: Path, fallback: Description | None) -> Source:
        from starfree.extract.model import load_model

        sidecar = self.options.get("description")
        model = load_model(path, self.options.get("overrides"), Path(sidecar) if sidecar else None, fallback)
        return from_model(model, path)

    def _read_text(self, kind: Any, text: str, name: str, reference: str | Path, known: Alphabet | None) -> Source:
        files = (reference,) if isinstance(reference, Path) else ()
        if kind == "crasp":
            return from_crasp(text, name, reference)
        if kind not in ("re", "pyre"):
            from starfree.logic.read import parse_logic

            parsed = parse_logic(text, kind, name, self.options.get("dialect", "starfree"), known or (), bool(files))
            return Source(
                name, parsed.symbols, "text", lambda over, budget: parsed.language(over, budget, files), None, reference
            )
        text = text.rstrip("\n") if files else text
        if kind == "re":
            from starfree.automata.regex import parse_regex

            regex: Regex | PythonRegex = parse_regex(text, name, known, bool(files))
        else:
            from starfree.automata.python_regex import parse_python_regex

            known = None if known and known.splitter else known  # it reads characters, not tokens
            regex = parse_python_regex(text, name, known)

        def over(alphabet: Alphabet, budget: Budget) -> Language:
            if alphabet.propositional:
                raise InputError(f"{name} reads symbols, not propositions", "Use --propositions with formulas only.")
            language = Automaton(name, regex.to_moore(alphabet, budget), files)
            language.notes = regex.warnings
            return language

        return Source(name, regex.symbols, "text", over, None, reference, by_character=kind == "pyre")


def _tokenizer(source: Source) -> Splitter | None:
    return source.description.reader if source.description else None


def split_apart(first: str, second: str) -> InputError:
    cause = f"{first} and {second} split text in different ways, so they can be compared only by running texts"
    return InputError(cause, "Give --on a template or a .txt file, and no option that needs an automaton.")


def _as_text(pattern: re.Pattern[str]) -> str:
    from starfree.automata.python_regex import pattern_text

    return f"pyre:{pattern_text(pattern)}"


def _reading_order(operand: Operand) -> int:
    """Models and objects come first, then JSON and C-RASP, which list symbols, then other automata, then texts."""
    if not isinstance(operand, str | os.PathLike):
        return 0
    kind, colon, _ = os.fspath(operand).lower().partition(":")
    if isinstance(operand, str) and kind + colon == LIBRARY:
        return 1
    suffix = Path(operand).suffix.lower()
    if isinstance(operand, str) and colon and kind in (*TEXTS, "text"):
        suffix = ".txt" if kind == "text" else f".{kind}"
    if suffix[1:] in (*TEXTS, "txt") and suffix != ".crasp":
        return 3
    return 1 if suffix in (".json", ".crasp") else 2 if suffix in SUFFIXES else 0


def check_max_length(max_length: int | None) -> None:
    if max_length is not None and max_length < 0:
        raise InputError(f"the maximum length is {max_length}", "Give a number of letters, 0 or more.")
