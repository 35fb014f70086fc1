"""Regular expressions: the parser, and Thompson's construction. Neither recurses."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from starfree.automata.alphabet import QUOTED, Alphabet, quote, unquote
from starfree.automata.moore import Moore
from starfree.automata.nfa import Letters, Nfa
from starfree.base import limits
from starfree.base.budget import Budget
from starfree.base.errors import InputError, LimitReached

BARE = r'[^\s"|*+?.()\[\]{}]+'  # symbols that need no quotes
FOREIGN = frozenset("^$&\\ε∅")  # operators in other dialects, so as symbols they need quotes

_TOKEN = re.compile(
    rf"""(?P<space>\s+) | (?P<quoted>{QUOTED}) | (?P<bare>{BARE}) | (?P<set>\[(?:{QUOTED}|[^\]"])*+\])
    | (?P<count>\{{\s*+(?P<low>[0-9]*+)\s*+(?P<comma>,?)\s*+(?P<high>[0-9]*+)\s*+\}}) | (?P<mark>.)""",
    re.VERBOSE,
)
_MEMBER = re.compile(rf'(?P<space>\s+)|(?P<quoted>{QUOTED})|(?P<bare>[^\s"]+)')
_POSTFIX = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_UNMATCHED = {
    '"': "this quotation mark is never closed",
    "[": 'this bracket has no closing "]"',
    "]": 'this bracket has no opening "["',
    "{": "a count is written {n}, {m,n}, {m,} or {,n}",
    "}": 'this brace has no opening "{"',
}


@dataclass(frozen=True, eq=False)
class _Union:
    """The tree of a group: a union of concatenations."""

    branches: list[list[_Node]]


class _Repeat(NamedTuple):
    body: _Node
    low: int
    high: int | None


_Node = Letters | _Union | _Repeat


@dataclass(frozen=True)
class Regex:
    """A well-formed expression. Whether `ab` is one symbol or two is settled when the alphabet is known."""

    text: str
    source: str
    symbols: tuple[str, ...]  # those mentioned, as they are read when there is no alphabet

    def to_moore(self, alphabet: Alphabet | None, budget: Budget) -> Moore:
        """The minimal machine over `alphabet`, or else over the symbols mentioned."""
        parser = _Parser(self.text, self.source, alphabet)
        tree = parser.parse()
        alphabet = alphabet or Alphabet(self.symbols)
        if parser.wildcard and not alphabet.symbols:
            raise InputError(f"{self.source}: the expression names no symbol", "List them with --alphabet.")
        return _thompson(tree, budget).to_moore(alphabet, budget)


def parse_regex(text: str, source: str) -> Regex:
    """Check the syntax. `source` names the text in messages."""
    parser = _Parser(text, source, None)
    parser.parse()
    return Regex(text, source, tuple(sorted(parser.mentioned)))


class _Parser:
    def __init__(self, text: str, source: str, alphabet: Alphabet | None) -> None:
        self.text, self.source, self.alphabet = text.rstrip(), source, alphabet
        self.mentioned: set[str] = set()
        self.wildcard = False
        if alphabet is None:
            unquoted = re.sub(rf'{QUOTED}|".*|\{{[\s0-9,]*\}}', "_", text.strip())
            self.whole_names = bool(re.search(r"\s", unquoted))
        else:
            self.whole_names = any(len(symbol) > 1 for symbol in alphabet.symbols)

    def parse(self) -> _Node:
        if not self.text:
            raise self._error(0, "the regular expression is empty", "Write () for the empty word.")
        branches: list[list[_Node]] = [[]]
        outer: list[tuple[int, list[list[_Node]]]] = []  # the open groups: where each began, and what came before
        for token in _TOKEN.finditer(self.text):
            at, text, sequence = token.start(), token[0], branches[-1]
            if text == "(":
                if len(outer) >= limits.NESTING:
                    raise self._error(at, f"groups nest past the limit of {limits.NESTING:,}", "Remove parentheses.")
                outer.append((at, branches))
                branches = [[]]
            elif text == ")":
                if not outer:
                    raise self._error(at, 'this parenthesis has no opening "("', 'Remove it, or write the symbol ")".')
                group = sequence[0] if len(branches) == len(sequence) == 1 else _Union(branches)
                branches = outer.pop()[1]
                branches[-1].append(group)
            elif text == "|":
                branches.append([])
            elif text in _POSTFIX or token["count"]:
                if not sequence:
                    raise self._error(at, f"{quote(text)} has nothing to repeat", "Put it after a symbol or group.")
                sequence.append(_repeat(sequence.pop(), *(_POSTFIX.get(text) or self._count(token))))
            else:
                sequence += self._operands(token)
        if outer:
            raise self._error(outer[-1][0], 'this parenthesis has no closing ")"', 'Add one, or write the symbol "(".')
        return _Union(branches)

    def _count(self, token: re.Match[str]) -> tuple[int, int | None]:
        at, low, high = token.start(), token["low"], token["high"]
        if not (low or high) or (high and not token["comma"]):
            raise self._error(at, _UNMATCHED["{"], "Correct the count.")
        if any(len(digits) > 18 or int(digits or 0) > limits.REPETITION for digits in (low, high)):
            raise self._error(at, f"this count is past the limit of {limits.REPETITION:,}", "Use a smaller one, or *.")
        if high and int(low or 0) > int(high):
            raise self._error(at, f"at least {low} and at most {high} is impossible", "Put the smaller number first.")
        return int(low or 0), int(high) if high else None if token["comma"] else int(low)

    def _operands(self, token: re.Match[str]) -> list[_Node]:
        if token[0] == ".":
            self.wildcard = True
            return [Letters(frozenset(), negated=True)]
        if token["mark"]:
            raise self._error(token.start(), _UNMATCHED[token[0]], f"As a symbol it is written {quote(token[0])}.")
        if token["set"]:
            negated = token[0].startswith("[^")
            self.wildcard |= negated
            members = _MEMBER.finditer(self.text, token.start() + 1 + negated, token.end() - 1)
            return [Letters(frozenset(s for member in members for s in self._symbols(member, ranges=True)), negated)]
        return [Letters(frozenset([symbol])) for symbol in self._symbols(token, ranges=False)]

    def _symbols(self, token: re.Match[str], ranges: bool) -> Iterator[str]:
        at, text = token.start(), token[0]
        if token["space"]:
            return
        if token["quoted"]:
            yield self._symbol(unquote(text), at)
        elif self._is_one_name(text, ranges):
            yield self._symbol(text, at)
        else:
            for part in re.finditer(".-.|." if ranges else ".", text):
                if len(part[0]) == 1:
                    yield self._symbol(part[0], at + part.start())
                else:
                    yield from self._range(part[0][0], part[0][2], at + part.start())

    def _is_one_name(self, text: str, ranges: bool) -> bool:
        if self.alphabet is not None and text in self.alphabet:
            return True
        if not self.whole_names or (ranges and re.fullmatch("(.-.)+", text)):
            return False
        return self.alphabet is None or not all(character in self.alphabet for character in text)

    def _range(self, first: str, last: str, at: int) -> list[str]:
        symbols = [chr(code) for code in range(ord(first), ord(last) + 1)]
        if not symbols:
            raise self._error(at, "this range runs backwards", 'Swap its ends, or write the symbol "-".')
        if self.alphabet is not None:
            symbols = [symbol for symbol in symbols if symbol in self.alphabet] or [self._symbol(first, at)]
        self.mentioned.update(symbols)
        return symbols

    def _symbol(self, symbol: str, at: int) -> str:
        if self.alphabet is None:
            if symbol in FOREIGN and self.text[at] != '"':
                remedy = f"As a symbol it is written {quote(symbol)}. The empty word is (), and no word at all is []."
                raise self._error(at, f"{quote(symbol)} is not an operator here", remedy)
        else:
            try:
                self.alphabet.index(symbol)
            except InputError as error:
                raise self._error(at, error.cause, error.remedy) from None
        self.mentioned.add(symbol)
        return symbol

    def _error(self, at: int, cause: str, remedy: str) -> InputError:
        start = self.text.rfind("\n", 0, at) + 1
        line, column = self.text.count("\n", 0, at) + 1, at - start
        left = max(0, column - 40)
        excerpt = self.text[start + left : at + 40].partition("\n")[0]
        shown = "".join(character if character.isprintable() else " " for character in excerpt)
        caret = " " * (column - left) + "^"
        return InputError(f"{self.source}, line {line}, column {column + 1}: {cause}\n  {shown}\n  {caret}", remedy)


def _repeat(body: _Node, low: int, high: int | None) -> _Node:
    """(x{0,b}){m,n} is x{0,bn}. Unrolled as written, its subsets would hold quadratically many states."""
    if isinstance(body, _Repeat) and body.low == 0 and body.high != 0 and high != 0:
        if body.high is None or high is None:
            return _Repeat(body.body, 0, None)
        if body.high * high <= limits.STATES:
            return _Repeat(body.body, 0, body.high * high)
    return _Repeat(body, low, high)


def _thompson(tree: _Node, budget: Budget) -> Nfa:
    """Each task joins two states by a node's words, and adds no arc into the first or out of the second."""
    nfa, fresh = Nfa(starts=[0], labels={1: 1}), itertools.count(2)
    tasks: list[tuple[_Node, int, int]] = [(tree, 0, 1)]
    done = 0
    while tasks:
        node, source, target = tasks.pop()
        if isinstance(node, Letters):
            nfa.arcs[source].append((node, target))
        elif isinstance(node, _Union):
            for sequence in node.branches:
                states = [source, *itertools.islice(fresh, max(0, len(sequence) - 1)), target]
                tasks += zip(sequence, states, states[1:], strict=False)
                if not sequence:
                    nfa.empty_moves[source].append(target)
        else:
            copies = max(1, node.low) if node.high is None else node.high
            states = list(itertools.islice(fresh, copies + 1))
            tasks += ((node.body, *pair) for pair in itertools.pairwise(states))
            nfa.empty_moves[source].append(states[0])
            for state in states[node.low :]:
                nfa.empty_moves[state].append(target)
            if node.high is None:
                nfa.empty_moves[states[-1]].append(states[-2])
        done += 1
        if done + len(tasks) > limits.STATES:
            raise LimitReached(
                f"the regular expression unrolls past the limit of {limits.STATES:,} parts", "Use smaller counts."
            )
        if done % 4096 == 0:
            budget.check()
    return nfa
