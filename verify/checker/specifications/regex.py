"""Regular expressions without ranges or escapes: a parser, and Antimirov's construction of their automaton."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Sequence
from typing import Any

from starfree.base.budget import Budget
from starfree.verify.checker.errors import NoRule
from starfree.verify.checker.machine import Machine, explore

MOST_REPEATS = 100

# An expression is a tuple of factors. A factor is ("set", letters), ("|", *expressions) or ("*", expression).
Expression = tuple[tuple[Any, ...], ...]
UNREAD = "the regular expression has notation that the small checker does not read"


class Regex:
    def __init__(self, text: str, symbols: Sequence[str]) -> None:
        self.symbols, self._tokens = symbols, list[str | int]()  # punctuation, and the numbers of symbols
        for token in re.findall(r'"[^"\\\n]*"|\{\d+(?:,\d*)?\}|\[\^|\w+|\S', text):
            if token[0] != '"' and not re.fullmatch(r"\w+", token, re.ASCII):
                self._tokens.append(token)
                continue
            names = [json.loads(token)] if token[0] == '"' else [token] if token in symbols else list(token)
            if not all(name in symbols for name in names):
                raise NoRule(UNREAD)
            self._tokens += map(symbols.index, names)
        self._tokens = ["", *self._tokens[::-1]]
        self.root = self._union()
        if self._tokens != [""]:
            raise NoRule(UNREAD)

    def _union(self) -> Expression:
        choices: list[Expression] = [()]
        while (token := self._tokens[-1]) not in ("", ")"):
            if token == "|":
                self._tokens.pop()
                choices.append(())
            else:
                choices[-1] += self._repeated(self._atom())
        return choices[0] if len(choices) == 1 else (("|", *choices),)

    def _atom(self) -> Expression:
        token, every = self._tokens.pop(), frozenset(range(len(self.symbols)))
        if isinstance(token, int) or token == ".":
            return (("set", every if token == "." else frozenset([token])),)
        if token == "(":
            inner = self._union()
            if self._tokens.pop() == ")":
                return inner
        if token in ("[", "[^"):
            listed = set()
            while isinstance(letter := self._tokens.pop(), int):
                listed.add(letter)
            if letter == "]":
                return (("set", every & listed if token == "[" else every - listed),)
        raise NoRule(UNREAD)

    def _repeated(self, inner: Expression) -> Expression:
        while True:
            token = {"*": "{0,}", "+": "{1,}", "?": "{0,1}"}.get(last := str(self._tokens[-1]), last)
            if not (counts := re.fullmatch(r"\{(\d{1,3})(?:,(\d{0,3}))?\}", token)):
                return inner
            self._tokens.pop()
            least, most = int(counts[1]), int(counts[2] or counts[1])
            if not least <= most <= MOST_REPEATS or len(inner) > MOST_REPEATS:
                raise NoRule(UNREAD)
            inner = inner * least + ((("*", inner),) if counts[2] == "" else (("|", (), inner),) * (most - least))

    def machine(self, longest: float, budget: Budget) -> Machine:
        """A state is a set of expressions, one of which the rest of the word must match."""

        @functools.cache
        def moves(expression: Expression) -> set[tuple[frozenset[int], Expression]]:
            """The sets of letters that can come first, each with what must follow."""
            budget.check()
            found = set()
            for k, (op, *args) in enumerate(expression):
                rest = expression[k if op == "*" else k + 1 :]
                first = [(args[0], ())] if op == "set" else [move for arg in args for move in moves(arg)]
                found |= {(letters, after + rest) for letters, after in first}
                if not _nullable(expression[k : k + 1]):
                    break
            return found

        def successors(state: frozenset[Expression]) -> list[frozenset[Expression]]:
            found = [move for each in state for move in moves(each)]
            return [frozenset(rest for letters, rest in found if k in letters) for k in range(len(self.symbols))]

        return explore(
            frozenset([self.root]), successors, lambda state: int(any(map(_nullable, state))), budget, longest
        )


def _nullable(expression: Expression) -> bool:
    return all(op == "*" or (op == "|" and any(map(_nullable, args))) for op, *args in expression)
