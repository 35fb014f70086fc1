"""A parser of LTL on finite words, in its ASCII spelling."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence

from starfree.verify.checker.errors import NoRule
from starfree.verify.checker.specifications.formulas import Formula

Make = Callable[..., int]  # `Formula.make`, by which each operator is defined
PREFIX: dict[str, Callable[[Make, int], int]] = {
    "!": lambda m, f: m("!", f),
    "X": lambda m, f: m("X", f),
    "Y": lambda m, f: m("Y", f),
    "WX": lambda m, f: m("!", m("X", m("!", f))),
    "WY": lambda m, f: m("!", m("Y", m("!", f))),
    "F": lambda m, f: m("U", m("number", 1), f),
    "O": lambda m, f: m("S", m("number", 1), f),
    "G": lambda m, f: m("!", m("U", m("number", 1), m("!", f))),
    "H": lambda m, f: m("!", m("S", m("number", 1), m("!", f))),
}
INFIX: dict[str, Callable[[Make, int, int], int]] = {
    "<->": lambda m, f, g: m("&", INFIX["->"](m, f, g), INFIX["->"](m, g, f)),
    "->": lambda m, f, g: m("!", m("&", f, m("!", g))),
    "|": lambda m, f, g: m("!", m("&", m("!", f), m("!", g))),
    "&": lambda m, f, g: m("&", f, g),
    "U": lambda m, f, g: m("U", f, g),
    "S": lambda m, f, g: m("S", f, g),
    "R": lambda m, f, g: m("!", m("U", m("!", f), m("!", g))),
    "W": lambda m, f, g: m("!", m("U", m("!", g), m("&", m("!", f), m("!", g)))),
}
LEVELS = (["<->"], ["->"], ["|"], ["&"], ["U", "S", "R", "W"])  # from the loosest. All but & and | group to the right
RESERVED = ("wX", "wY", "True", "TRUE", "False", "FALSE")  # other spellings, which are not symbols


class Ltl(Formula):
    def __init__(self, text: str, symbols: Sequence[str], propositional: bool = False) -> None:
        super().__init__(symbols, propositional)
        self._tokens = re.findall(r'"[^"\\\n]*"|<->|->|\w+|\S', text)[::-1]
        self.root = self._binary(0)
        operators = {row[0] for row in self.rows}
        self.read_last = bool(operators & {"Y", "S"}) and not operators & {"X", "U"}
        if self._tokens:
            raise NoRule("the formula has notation that the small checker does not read")

    def _binary(self, level: int) -> int:
        left = self._binary(level + 1) if level + 1 < len(LEVELS) else self._unary()
        while self._tokens and (sign := self._tokens[-1]) in LEVELS[level]:
            left = INFIX[self._tokens.pop()](self.make, left, self._binary(level + (sign in ("&", "|"))))
        return left

    def _unary(self) -> int:
        token = self._tokens.pop() if self._tokens else ""
        if token in PREFIX:
            return PREFIX[token](self.make, self._unary())
        if token == "(":
            inner = self._binary(0)
            if self._tokens and self._tokens.pop() == ")":
                return inner
        elif token in ("true", "false"):
            return self.make("number", int(token == "true"))
        elif re.fullmatch(r'\w+|".*"', token) and token not in (*INFIX, *RESERVED):
            symbol = json.loads(token) if token[0] == '"' else token
            if symbol in self.symbols:
                return self.make("atom", self.symbols.index(symbol))
        raise NoRule("the formula has notation that the small checker does not read")
