"""Templates and text files: finite languages that are given as a list of texts."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from starfree.automata.alphabet import Alphabet, Word, quote
from starfree.automata.minimise import minimise
from starfree.automata.moore import Moore
from starfree.base import limits
from starfree.base.arrays import Array, Ints
from starfree.base.budget import Budget
from starfree.base.errors import InputError, LimitReached
from starfree.logic.language import Automaton, Language
from starfree.logic.program import Program

ESCAPE = r"Write a brace or a comma that is part of the text as \{, \} or \,."


@dataclass(frozen=True)
class TextList:
    """Distinct texts, in the order in which they were given."""

    texts: tuple[str, ...]
    repeats: int = 0  # texts that were given again
    slots: tuple[tuple[str, ...], ...] = ()  # the choices in each pair of braces of a template
    choices: tuple[tuple[int, ...], ...] = ()  # of each text, by slot

    def symbols(self, others: Collection[str]) -> list[str]:
        """Return the symbols that the texts mention: their words, or beside one-character symbols their characters."""
        words = dict.fromkeys(word for text in self.texts for word in text.split())
        spelled = bool(others) and all(len(symbol) == 1 for symbol in others)
        return list(dict.fromkeys("".join(words)) if spelled else words)


def parse_template(template: str, name: str) -> TextList:
    """Expand a template: one choice from each pair of braces, with runs of blanks made one."""
    parts, in_slot = [[""]], False  # fixed text has one choice, and every second part is a slot
    for match in re.finditer(r"\\[{},\\]|.", template, re.DOTALL):
        if (piece := match[0]) == ("}" if in_slot else "{"):
            parts.append([""])
            in_slot = not in_slot
        elif piece in ("{", "}"):
            problem = "opens inside another" if in_slot else "closes nothing"
            raise InputError(f"{name}: the brace at character {match.start() + 1} {problem}", ESCAPE)
        elif piece == "," and in_slot:
            parts[-1].append("")
        else:
            parts[-1][-1] += piece[-1]
    if in_slot:
        raise InputError(f"{name}: a brace is never closed", ESCAPE)
    if not template.strip():
        raise InputError(f"{name} is an empty template", "Write one like text:the {food,room} was {not,} good")
    count = math.prod(map(len, parts))
    _refuse_too_many(count, name)
    if (characters := sum(count // len(part) * sum(map(len, part)) for part in parts)) > limits.TEXT_BYTES:
        raise InputError(f"{name}: {characters:,} characters is past the limit of {limits.TEXT_BYTES:,}", "Shorten it.")
    found: dict[str, tuple[int, ...]] = {}
    for picks in itertools.product(*(range(len(part)) for part in parts)):
        text = "".join(part[pick] for part, pick in zip(parts, picks, strict=True))
        found.setdefault(" ".join(text.split()), picks[1::2])
    slots = tuple(tuple(" ".join(choice.split()) for choice in part) for part in parts[1::2])
    return TextList(tuple(found), count - len(found), slots, tuple(found.values()))


def parse_lines(text: str, name: str) -> TextList:
    """Take each line that is not blank as a text, exactly as it stands."""
    if "\0" in text:
        raise InputError(f"{name}: it holds a null character, so it is not UTF-8 text", "Save the file as UTF-8.")
    lines = [line for line in text.split("\n") if line.strip()]
    if not lines:
        raise InputError(f"{name}: it holds no text", "Write one text on each line.")
    distinct = tuple(dict.fromkeys(lines))
    _refuse_too_many(len(distinct), name)
    return TextList(distinct, len(lines) - len(distinct))


def _refuse_too_many(count: int, name: str) -> None:
    if count > limits.LISTED_WORDS:
        size = f"{count:,}" if count < 10**18 else "over 10^18"
        cause = f"{name}: {size} texts is past the limit of {limits.LISTED_WORDS:,}"
        raise InputError(cause, "Use fewer, or split them among several checks.")


@dataclass(frozen=True)
class Characters:
    """The `Splitter` that makes each character of a text a symbol."""

    def split(self, text: str) -> list[str]:
        return list(text)

    def join(self, symbols: Sequence[str]) -> str | None:
        return "".join(symbols) if all(len(symbol) == 1 for symbol in symbols) else None


class Texts(Language):
    """Accepts the words that some texts spell."""

    def __init__(self, name: str, listed: TextList, alphabet: Alphabet, files: tuple[Path, ...] = ()) -> None:
        if alphabet.propositional:
            raise InputError(f"{name} reads symbols, not propositions", "Use --propositions with formulas only.")
        self.name, self.listed, self.alphabet, self.files = name, listed, alphabet, files
        if listed.repeats:
            self.notes = (f"{name} gives {listed.repeats:,} of its texts again, and each text counts once",)
        self._automaton: Automaton | None = None

    @cached_property
    def words(self) -> frozenset[Word]:
        return frozenset(word_of(text, self.alphabet) for text in self.listed.texts)

    def label_all(self, words: Array) -> Ints:
        return np.array([word in self.words for word in map(tuple, words.tolist())], np.int64)

    def program(self, budget: Budget) -> Program:
        self._automaton = self._automaton or Automaton(self.name, self.automaton(budget))
        return self._automaton.program(budget)

    def _construct(self, budget: Budget) -> Moore:
        """Build the tree of the words' prefixes, with a rejecting sink as its last state."""
        children, accepting = dict[tuple[int, int], int](), []
        for word in sorted(self.words):
            state = 0
            for letter in word:
                state = children.setdefault((state, letter), len(children) + 1)
            accepting.append(state)
            budget.check()
        states = len(children) + 2
        if states > limits.STATES or states * self.alphabet.size > limits.GRAPH_ARCS:
            raise LimitReached(f"{self.name} is too large to be an automaton", "Use fewer texts, or give --alphabet.")
        delta, labels = np.full((states, self.alphabet.size), states - 1), np.zeros(states, np.int64)
        for edge, child in children.items():
            delta[edge] = child
        labels[accepting] = 1
        return minimise(Moore(self.alphabet.symbols, delta, labels), budget)


def word_of(text: str, alphabet: Alphabet) -> Word:
    """Read a text as a word. An error quotes the text, since it is one of many."""
    try:
        return alphabet.parse(text)
    except InputError as error:
        raise InputError(f"in {quote(text[:80])}: {error.cause}", error.remedy) from None
