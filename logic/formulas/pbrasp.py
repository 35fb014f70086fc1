"""PB-RASP: a B-RASP program, and a table from the values of some vectors at the last position to distributions."""

from __future__ import annotations

import json
import re
from dataclasses import replace

import numpy as np

from starfree.automata.alphabet import Alphabet, quote
from starfree.automata.moore import Moore, no_words, product
from starfree.automata.weighted import NONE, Weighted, weighted_from
from starfree.base.arrays import Array, Ints
from starfree.base.budget import Budget
from starfree.base.errors import InputError
from starfree.logic.formulas.moore_to_ltl import moore_to_ltl
from starfree.logic.formulas.read_brasp import BraspReader
from starfree.logic.formulas.target import Target
from starfree.logic.formulas.write import statements

_HEADING = re.compile(r"^[ \t]*output[ \t]*\(([\w, \t]*)\)[ \t]*over[ \t]*(\[.*\])[ \t]*$", re.MULTILINE)
_ROW = re.compile(r"(start[ \t]*|[01 \t]*)->(.*)")
_EXAMPLE = 'End it with a line such as `output (P1, P2) over ["a", "b"]`, and rows such as `0 1 -> {"a": 1.0}`.'


def pbrasp_text(weighted: Weighted, budget: Budget) -> str:
    """Write a weighted automaton as PB-RASP, or raise `HasCounter`. The outputs number the distributions in binary.

    Each output is a union of states of one automaton, so they share one cascade: equal formulas are one object.
    """
    machine, alphabet = weighted.machine, Alphabet(weighted.machine.symbols)
    labels = list(dict.fromkeys(machine.labels[np.unique(machine.delta)].tolist()))  # of the non-empty words
    code = np.zeros(len(weighted.probabilities) + 1, np.int64)
    code[labels] = np.arange(len(labels))
    bits, target = range((len(labels) - 1).bit_length())[::-1], Target.of(machine, alphabet)
    outputs = [moore_to_ltl(replace(target, accepting=code[machine.labels] >> bit & 1), budget) for bit in bits]
    lines, names = statements(outputs)

    def row(key: str, label: int) -> str:
        entries = zip(weighted.tokens, weighted.probabilities[label].tolist(), strict=True)
        return f"  {key} -> {{{', '.join(f'{quote(token)}: {p!r}' for token, p in entries)}}}"

    lines.append(f"output ({', '.join(names)}) over [{', '.join(map(quote, alphabet.symbols))}]")
    lines += [row("start", machine.labels[0])] if weighted.judges_empty else []
    lines += [row(" ".join(str(k >> bit & 1) for bit in bits), label) for k, label in enumerate(labels)]
    return "\n".join(lines) + "\n"


def read_pbrasp(text: str, source: str, budget: Budget) -> Weighted:
    if not (heading := _HEADING.search(text)):
        raise InputError(f"{source}: the program has no output section", _EXAMPLE)
    body, line = text[: heading.start()], text.count("\n", 0, heading.start()) + 1
    names, symbols = re.findall(r"\w+", heading[1]), _json(heading[2], source, line)
    if not (isinstance(symbols, list) and symbols and all(isinstance(symbol, str) for symbol in symbols)):
        raise InputError(f"{source}, line {line}: the symbols are not a list of quoted names", _EXAMPLE)
    rows = _table(text[heading.end() :], len(names), source, line)
    number = {key: k for k, key in enumerate(rows)}
    alphabet = Alphabet(tuple(symbols))

    def look_up(labels: list[Ints]) -> Array:
        keys = ("".join(map(str, bits[1:])) for bits in np.column_stack(labels).tolist())
        return np.array([number.get(key, NONE) for key in keys])

    unit = no_words(alphabet.symbols)
    machine = product([unit, *(_vectors(body, names, alphabet, source, budget) if names else ())], look_up, budget)
    return weighted_from(machine.with_empty_label(number.get("start", NONE)), list(rows.values()), source, budget)


def _vectors(body: str, names: list[str], alphabet: Alphabet, source: str, budget: Budget) -> list[Moore]:
    """Build, for each name, the automaton of the words at whose last position that vector is true."""
    reader = BraspReader(body, source)
    brasp, machines = reader.read(), []
    for symbol in reader.symbols:
        alphabet.index(symbol)
    for name in names:
        if name not in reader.vectors:
            raise InputError(f"{source}: the output {name} is not defined", "Name vectors that are defined above.")
        vector = replace(brasp, output=reader.vectors[name], read_last=True)
        machines.append(vector.language(source, alphabet).automaton(budget))
    return machines


def _table(text: str, width: int, source: str, first_line: int) -> dict[str, object]:
    rows: dict[str, object] = {}
    for line, content in enumerate(map(str.strip, text.split("\n")), first_line):
        if not content or content.startswith("#"):
            continue
        match = _ROW.fullmatch(content)
        key = "".join(match[1].split()) if match else ""
        if not match or key in rows or (key != "start" and len(key) != width):
            remedy = f"Begin each row with `start` or with {width} of 0 and 1, and give no row twice."
            raise InputError(f"{source}, line {line}: this row of the output table is malformed or repeated", remedy)
        rows[key] = _json(match[2], source, line)
    return rows


def _json(text: str, source: str, line: int) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise InputError(f"{source}, line {line}: {quote(text.strip()[:40])} is not JSON", _EXAMPLE) from None
