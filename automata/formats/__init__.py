"""Automata in other tools' files, and as pictures. Each format is imported when it is first used."""

from __future__ import annotations

import pkgutil
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Literal

from starfree.automata.formats.file import AutomatonFile
from starfree.automata.moore import Moore
from starfree.base.errors import InputError
from starfree.base.files import check_output, read_text, write_atomically

__all__ = ["SUFFIXES", "AutomatonFile", "Kind", "kind_of", "read_automaton", "render_automaton", "save_automaton"]

Kind = Literal["json", "dot", "att", "svg"]

_READERS = {
    ".json": "json_file:read_json",
    ".dot": "dot:read_dot",
    ".gv": "dot:read_dot",
    ".att": "att:read_att",
    ".jff": "jflap:read_jflap",
    ".jflap": "jflap:read_jflap",
}
SUFFIXES = tuple(_READERS)
_WRITTEN: dict[str, Kind] = {".json": "json", ".dot": "dot", ".gv": "dot", ".att": "att", ".svg": "svg"}


def kind_of(path: Path) -> Kind:
    """Return the format to write at `path`."""
    if path.suffix.lower() not in _WRITTEN:
        raise InputError(f"{path}: its extension names no format for an automaton", f"Use {', '.join(_WRITTEN)}.")
    return _WRITTEN[path.suffix.lower()]


def read_automaton(path: Path, known: Collection[str] = ()) -> AutomatonFile:
    """Read a finite acceptor. The extension gives the format. Labels in `known` are taken for symbols."""
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"{path}: not the extension of an automaton", f"Use one of {', '.join(SUFFIXES)}.")
    text = read_text(path)
    if text.startswith("version https://git-lfs"):
        raise InputError(f"{path}: a Git LFS pointer, not the file itself", "Run git lfs pull.")
    if not text.strip():
        raise InputError(f"{path}: the file is empty", "Export the automaton again.")
    found: AutomatonFile = pkgutil.resolve_name(f"{__name__}.{reader}")(text, str(path), known)
    return found


def render_automaton(
    machine: Moore, kind: Kind, *, sink: bool = True, notes: Mapping[str, object] | None = None
) -> str:
    """Return a file's text. Without `sink`, states from which every word is rejected are left out.

    `notes` are kept under the key `starfree` in JSON and in a comment in DOT and SVG. OpenFst has no place for them.
    """
    from starfree.automata.formats import att, json_file, picture

    if kind == "att":
        return att.write_att(machine, sink)
    if kind == "json":
        return json_file.write_json(machine, sink, notes or {})
    return (picture.write_dot if kind == "dot" else picture.write_svg)(machine, sink, notes or {})


def save_automaton(path: Path, text: str, machine: Moore, inputs: Iterable[Path]) -> None:
    """Write the machine's rendered text. Beside `x.att` goes `x.att.syms`, the symbol table that OpenFst needs."""
    from starfree.automata.formats.att import symbol_table

    inputs = list(inputs)
    check_output(path, inputs)
    if kind_of(path) == "att":
        write_atomically(path.with_name(path.name + ".syms"), symbol_table(machine.symbols), inputs)
    write_atomically(path, text, inputs)
