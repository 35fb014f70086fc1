"""The reader of LTL."""

from __future__ import annotations

from typing import Literal

from lark import Token

from starfree.logic.formulas.syntax import Reader, Syntax, spellings
from starfree.logic.ltl import FUTURE, PAST, Formula, atom, make, subformulas

Dialect = Literal["starfree", "spot"]

_GRAMMAR = r"""
start: definition* formula _END? -> start
definition: PART _DEFINE formula _END -> define
?operand: unary | unary INFIX operand -> binary
?unary: (NOT | PREFIX) unary -> unary
      | _OPEN formula _CLOSE
      | CONSTANT -> constant
      | (NAME | QUOTED) -> atom
      | PART -> part
"""
_TOKENS = {
    **spellings("PREFIX", "X X[!] ○ ◯ Ⓧ", "WX wX", "F <> ◇ ◊ ⋄ ♢", "G [] □ ◻ ☐", "Y ⊖", "WY wY", "O ⧫ ◆", "H ■ ⊟"),
    **spellings("INFIX", "U", "R", "W", "S"),
}
_EXAMPLE = "H(write -> (!close S open))"

LTL = Syntax(_GRAMMAR, _TOKENS, _EXAMPLE)
_SPOT = Syntax(
    _GRAMMAR, _TOKENS | spellings("PREFIX", "WX X ○ ◯") | spellings("CONSTANT", "true 1", "false 0"), _EXAMPLE
)


class LtlReader(Reader):
    def __init__(self, text: str, source: str, dialect: Dialect = "starfree") -> None:
        super().__init__(_SPOT if dialect == "spot" else LTL, text, source)
        self.parts: dict[str, Formula] = {}

    def start(self, *parts: Formula) -> Formula:
        return parts[-1]

    def define(self, name: Token, formula: Formula) -> None:
        if name in self.parts:
            self.fail(name, f"{name} is defined twice", "Give each part a name of its own.")
        self.parts[str(name)] = formula

    def part(self, name: Token) -> Formula:
        if name not in self.parts:
            self.fail(name, f"{name} is not defined", f"Define it first, as in {name} := a & Y b;")
        return self.parts[name]

    def binary(self, left: Formula, op: Token, right: Formula) -> Formula:
        return make(str(op), left, right)

    def unary(self, op: Token, operand: Formula) -> Formula:
        return make(str(op), operand)

    def constant(self, value: Token) -> Formula:
        return make(str(value))

    def atom(self, name: Token) -> Formula:
        return atom(self.mention(name))


def vacuous_past(formula: Formula) -> tuple[str, ...]:
    """A warning if some past operator is only ever read at the first position, where there is no past."""
    if not formula.has_future:
        return ()
    ahead = {part for part in subformulas(formula) if part.op in FUTURE}
    found = sorted({part.op for part in subformulas(formula, ahead) if part.op in PAST})
    if not found:
        return ()
    return (
        f"The formula has future operators, so it is read at the first position, where {' and '.join(found)} "
        "can see no past. To read a part at the last position, write F G in front of it.",
    )
