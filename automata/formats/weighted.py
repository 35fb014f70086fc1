"""Weighted automata in files: our JSON and DOT, with each state's distribution added."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from starfree.automata.formats import Kind, read_automaton
from starfree.automata.formats.json_file import read_json, write_json
from starfree.automata.formats.picture import _LAYERED_EDGES, _name, _string, write_dot
from starfree.automata.weighted import NONE, Weighted, weighted_from
from starfree.base import limits
from starfree.base.budget import Budget
from starfree.base.errors import InputError
from starfree.base.files import read_text

KEY = "distributions"
SHOWN_TOKENS = 5  # in one state of a picture
UNLIKELY = 0.005  # a picture leaves out tokens below this


def read_weighted(path: Path, budget: Budget) -> tuple[Weighted, Mapping[str, object]]:
    """The automaton, and the notes that starfree wrote with it."""
    try:
        data = json.loads(read_text(path)) if path.suffix.lower() == ".json" else None
    except (ValueError, RecursionError):
        data = None  # the ordinary reader says what is wrong
    if isinstance(data, dict) and KEY in data:
        labelled = "labels" in data or "final_states" in data
        file = read_automaton(path) if labelled else read_json(json.dumps({**data, "final_states": []}), str(path))
        given = data[KEY]
    else:
        file = read_automaton(path)
        given = file.notes.get(KEY)
    if not isinstance(given, dict):
        raise file.error(f"it does not map its states to {KEY}", "Give a file that `starfree next-token` wrote.")
    given = {state: row for state, row in given.items() if row is not None}
    # From 2, since 0 is the sink that missing transitions lead to, and only an acceptor may be nondeterministic.
    machine = file.relabel({state: k for k, state in enumerate(given, 2)}).to_moore(None, budget)
    machine = replace(machine, labels=np.maximum(machine.labels - 2, NONE))
    return weighted_from(machine, list(given.values()), str(path), budget), file.notes


def render_weighted(weighted: Weighted, kind: Kind, notes: Mapping[str, object]) -> str:
    """Read as an ordinary automaton, the file labels each word with the number of its top token."""
    machine = weighted.by_top_token()
    rows = {f"q{state}": weighted.distribution(state) for state in range(machine.states)}
    if kind == "json":
        return write_json(machine, True, notes, {KEY: rows})
    boxes = (
        f'  {state} [shape=box style="rounded,filled" margin=0.08 label={_string(_caption(state, row))}]\n'
        for state, row in rows.items()
    )
    dot = write_dot(machine, True, {**notes, KEY: rows} if kind == "dot" else notes)
    dot = dot.removesuffix("}\n") + "".join(boxes) + "}\n"
    return dot if kind == "dot" else _draw(dot, sum(len(set(row)) for row in machine.delta.tolist()))


def _caption(state: str, row: Mapping[str, float] | None) -> str:
    likeliest = sorted((row or {}).items(), key=lambda pair: -pair[1])[:SHOWN_TOKENS]
    return "\n".join([state, *(f"{_name(token)}  {p:.2f}" for token, p in likeliest if p >= UNLIKELY)])


def _draw(dot: str, edges: int) -> str:
    try:
        import pygraphviz
    except ImportError:
        raise InputError("SVG needs the optional pygraphviz", "Run: pip install 'starfree[svg]'") from None
    if edges > limits.PICTURE_EDGES:
        raise InputError(
            f"a picture with {edges:,} edges is past the limit of {limits.PICTURE_EDGES}", "Write DOT or JSON."
        )
    layout = {"prog": "dot"} if edges <= _LAYERED_EDGES else {"prog": "neato", "args": "-Goverlap=scale -Elen=2"}
    return str(pygraphviz.AGraph(string=dot).draw(format="svg", **layout).decode())
