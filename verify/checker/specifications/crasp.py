"""A parser of C-RASP, in its ASCII spelling, with each rule on a line of its own or ended by a semicolon."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Sequence

from starfree.verify.checker.errors import require
from starfree.verify.checker.specifications.formulas import Formula
from starfree.verify.checker.specifications.ltl import RESERVED

UNREAD = "the program has notation that the small checker does not read"
WIDEST = 1000  # of a window


class Crasp(Formula):
    read_last = True

    def __init__(self, text: str, symbols: Sequence[str]) -> None:
        super().__init__(symbols)
        lines: list[list[str]] = [[]]
        for token in re.findall(r'"[^"\\\n]*"|//.*|[<>!]=|#<|\w+|\n|\S', text):
            if token in ("\n", ";"):
                lines.append([])
            elif not token.startswith("//"):
                lines[-1].append(token)
        require(not any(token in RESERVED for line in lines for token in line), UNREAD)
        lines, self._tokens = [line for line in lines if line], list[str]()
        if lines and lines[0][:2] == ["ALPHABET", ":"]:  # which would reject the words that have another letter
            require({*map(_unquoted, lines.pop(0)[2:])} >= {*symbols}, UNREAD)
        rules = [line if line[1:2] == ["="] else ["Out", "=", *line] for line in lines]
        self._rules, self._rule = {name: body for name, _, *body in rules}, functools.cache(self._read)
        require(len(self._rules) == len(rules) and "Out" in self._rules, UNREAD)
        self.root = {name: self._rule(name) for name in self._rules}["Out"]

    def _read(self, name: str) -> int:
        outer, self._tokens = self._tokens, ["", *reversed(self._rules[name])]
        found = self._either()
        require(self._tokens == [""], UNREAD)
        self._tokens = outer
        return found

    def _take(self, *wanted: str) -> str:
        return self._tokens.pop() if self._tokens[-1] in wanted else ""

    def _next(self, pattern: str) -> str:
        require(self._tokens[-1] and re.fullmatch(pattern, self._tokens[-1]), UNREAD)
        return self._tokens.pop()

    def _either(self) -> int:
        found = self._both()
        return self.either(found, self._either()) if self._take("|") else found

    def _both(self) -> int:
        found = self._test()
        return self.make("&", found, self._both()) if self._take("&") else found

    def _test(self) -> int:
        if self._take("!"):
            return self.make("!", self._test())
        left = self._choice()
        if not (sign := self._take("<", ">", "<=", ">=", "=", "!=")):
            return left
        both = (left, self._choice())[:: -1 if sign in (">", "<=") else 1]
        found = self.equal(*both) if sign in ("=", "!=") else self.make("<", *both)
        return self.make("!", found) if len(sign) == 2 else found

    def _choice(self) -> int:
        found = self._operand()
        while sign := self._take("+", "-"):
            found = self.make(sign, found, self._operand())
        if not self._take("?"):
            return found
        yes, _, no = self._choice(), self._next(":"), self._choice()
        return self.make("?", found, yes, no)

    def _operand(self) -> int:
        token, number = self._next(".+"), functools.partial(self.make, "number")
        if token in ("+", "-"):
            return self.make(token, number(0), self._operand())
        if token == "(":
            return (self._either(), self._next(r"\)"))[0]
        if token == "#":
            return self.make("#", self._counted())
        if token == "#<":
            return self._window()
        if token == "%":
            modulus, sign, rest = int(self._next("0*[1-9][0-9]*")), self._next("!?="), int(self._next("[0-9]+"))
            index = self.make("Y", self.make("#", number(1)))
            found = self.equal(self.make("%", index, number(modulus)), number(rest))
            return found if sign == "=" else self.make("!", found)
        if token in ("min", "max"):
            _, x, _, y, _ = self._next(r"\("), self._either(), self._next(","), self._either(), self._next(r"\)")
            return self.make("?", self.make("<", x, y), *((x, y) if token == "min" else (y, x)))
        if token in ("true", "false") or _is_numeral(token):
            return number(int(token) if _is_numeral(token) else int(token == "true"))
        if token in self._rules:
            return self._rule(token)
        require(re.fullmatch(r'\w+|".*"', token) and _unquoted(token) in self.symbols, UNREAD)
        return self.make("atom", self.symbols.index(_unquoted(token)))

    def _counted(self) -> int:
        """A numeral is a letter here."""
        if _is_numeral(self._tokens[-1]):
            self._tokens[-1] = json.dumps(self._tokens[-1])
        require(not _is_numeral(next(token for token in reversed(self._tokens) if token != "(")), UNREAD)
        return self._operand()

    def _window(self) -> int:
        _, near = self._next(r"\("), int(self._next("[0-9]+"))
        far, _ = int(self._next("[0-9]+")) if self._take(",") else near, self._next(r"\)")
        require(near <= far <= WIDEST, UNREAD)
        earlier = [self._counted()]
        for _ in range(far):
            earlier.append(self.make("Y", earlier[-1]))
        return functools.reduce(functools.partial(self.make, "+"), earlier[near:])


def _unquoted(token: str) -> str:
    return str(json.loads(token)) if token[0] == '"' else token


def _is_numeral(token: str) -> bool:
    return token.isascii() and token.isdecimal()
