"""The AT&T text format of OpenFst, foma and HFST."""

from __future__ import annotations

import re

from starfree.automata.alphabet import QUOTED, quote, unquote
from starfree.automata.formats.file import ACCEPTORS, AutomatonFile, brief, written_arcs
from starfree.automata.graphs import is_acceptor
from starfree.automata.moore import Moore
from starfree.base.errors import InputError

_EPSILONS = frozenset({"<eps>", "<epsilon>", "@0@", "@_epsilon_symbol_@"})
_LAYOUT = "A line is `source target symbol [symbol [0]]`, or a final state alone."
_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|infinity|inf", re.IGNORECASE)


def read_att(text: str, source: str) -> AutomatonFile:
    file = AutomatonFile(source)
    started = False
    rows = [content.split() for content in text.split("\n")]
    # A fourth field is a weight or an output. `0 1 5 0` could be either, so the other lines decide.
    outputs = any(len(fields) > 3 and fields[0].isdecimal() and fields[2] == fields[3] != "0" for fields in rows)
    for line, fields in enumerate(rows, 1):
        if not fields or fields[0][0] == "#":
            continue
        if not all(field.isdecimal() for field in fields[: 2 if len(fields) > 2 else 1]) or len(fields) > 5:
            raise file.error(f"{brief(' '.join(fields))} is not a transition or a final state", _LAYOUT, line)
        state = fields[0].lstrip("0")
        if not started:
            file.add_start(state)
            started = True
        if len(fields) <= 2:
            file.set_label(state, int(_is_present(file, fields[1:], line)))
            continue
        symbol, rest = fields[2], fields[3:]
        if rest and rest[0] == symbol:
            rest = rest[1:]
        elif len(rest) == 2 or (rest and (outputs or not _NUMBER.fullmatch(rest[0]))):
            cause = f"this is a transducer: it reads {brief(symbol)} and writes {brief(rest[0])}"
            raise file.error(cause, "Project it onto its input, with fstproject.", line)
        if _is_present(file, rest, line):
            file.add_arc(state, _symbol(file, symbol, line), fields[1].lstrip("0"))
    return file.finish(_LAYOUT)


def _is_present(file: AutomatonFile, weight: list[str], line: int) -> bool:
    """In OpenFst's default semiring, weight 0 is free and an infinite weight means absent."""
    if not weight:
        return True
    if not _NUMBER.fullmatch(weight[0]):
        raise file.error(f"{brief(weight[0])} is not a weight", _LAYOUT, line)
    if float(weight[0]) not in (0, float("inf")):
        raise file.error(f"this is a weighted automaton or a transducer: it has {brief(weight[0])}", ACCEPTORS, line)
    return float(weight[0]) == 0


def _symbol(file: AutomatonFile, field: str, line: int) -> str | None:
    if field[0] not in '<@"':
        return field
    if field in ("@_IDENTITY_SYMBOL_@", "@_UNKNOWN_SYMBOL_@"):
        raise file.error(f"{field} stands for symbols that the file does not list", "Spell them out.", line)
    if field.lower() in _EPSILONS:
        return None
    return unquote(field) if re.fullmatch(QUOTED, field) else {"@_SPACE_@": " ", "@_TAB_@": "\t"}.get(field, field)


def write_att(machine: Moore, sink: bool) -> str:
    """A symbol that the format cannot hold is quoted, with its spaces escaped: to OpenFst it is still one name."""
    if not is_acceptor(machine):
        raise InputError("an .att file cannot hold more than two labels", "Write JSON or DOT.")
    names = {
        symbol: symbol
        if symbol.isprintable() and re.fullmatch(r'[^\s"@]\S*', symbol) and symbol.lower() not in _EPSILONS
        else quote(symbol).replace(" ", "\\u0020")
        for symbol in machine.symbols
    }
    lines = []
    for state, row in written_arcs(machine, sink).items():
        lines += [f"{state}\t{target}\t{names[symbol]}\t{names[symbol]}" for symbol, target in row.items()]
        if machine.labels[state]:
            lines.append(str(state))
        elif not row:
            lines.append(f"{state}\tInfinity")
    return "\n".join(lines) + "\n"
