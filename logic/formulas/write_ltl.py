"""The printer of LTL."""

from __future__ import annotations

from starfree.logic.formulas.layout import Text, infix, plan, prefix
from starfree.logic.formulas.read_ltl import LTL
from starfree.logic.ltl import Formula, subformulas


def ltl_text(formula: Formula) -> str:
    """One line for each named part, then the formula."""
    names, _ = plan(formula)
    texts: dict[Formula, Text] = {}
    lines = []
    for part in subformulas(formula):
        match [texts[arg] for arg in part.args]:
            case [left, right]:
                texts[part] = infix(left, part.op, right)
            case [operand]:
                texts[part] = prefix(part.op, operand)
            case _:
                texts[part] = Text(LTL.write(part.symbol) if part.op == "atom" else part.op)
        if part in names:
            lines.append(f"${names[part]} := {texts[part].text};")
            texts[part] = Text(f"${names[part]}")
    return "\n".join([*lines, texts[formula].text])
