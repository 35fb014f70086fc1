"""Model descriptions: what the tokens mean, and how scores become a label."""

from __future__ import annotations

import difflib
import itertools
import os
import sys
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tomli_w

from starfree.automata.alphabet import quote
from starfree.base.errors import InputError

if TYPE_CHECKING:
    from starfree.extract.run.tokenizer import Tokenizer

METADATA_KEY = "starfree"
READOUTS = ("accept", "threshold", "min_probability")
AXES = {"batch": "b", "position": "n", "feature": "v"}
MASKS = ("mask", "causal")
ROLES = ("tokens", *MASKS, "positions", "segments", "length", "zeros", "cache")
POLARITIES = ("keep", "ignore", "add")  # 1 marks a token; 1 hides one; the mask is added to the scores

TEMPLATE = """\
# prefix = [2]        # token ids before the word (BOS, CLS)
# suffix = []         # token ids after it (EOS, SEP)
# pad = 3             # fills a fixed-length input, on the right unless pad_side = "left"
# output = "logits"   # needed when there are several
# position = "each"   # or "last" or "first": where to read an output that has a position axis
accept = 1            # accept when this class scores highest
# threshold = 0.0     # or: accept when the single score is above this

[tokens]              # each symbol's token id
a = 0
b = 1"""


def _is_id(value: object) -> bool:
    return type(value) is int and 0 <= value < 1 << 31


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= sys.float_info.max


def _are_ids(value: object) -> bool:
    return isinstance(value, list | tuple) and all(map(_is_id, value))


def _is_table(value: object) -> bool:
    return (
        isinstance(value, Mapping) and bool(value) and all(isinstance(s, str) and _is_id(k) for s, k in value.items())
    )


def _is_layout(value: object) -> bool:
    names = list(value) if isinstance(value, list | tuple) else []
    return "position" in names and all(name in list(AXES) and names.count(name) == 1 for name in names)


def _are_roles(value: object) -> bool:
    spellings = [*ROLES, *(f"{mask}:{polarity}" for mask in MASKS for polarity in POLARITIES)]
    return isinstance(value, Mapping) and all(isinstance(k, str) and v in spellings for k, v in value.items())


RULES: dict[str, tuple[Any, str]] = {
    "tokens": (_is_table, "a table of token ids, as a = 0"),
    "prefix": (_are_ids, "a list of token ids"),
    "suffix": (_are_ids, "a list of token ids"),
    "pad": (_is_id, "a token id"),
    "output": (lambda v: isinstance(v, str), "the name of an output"),
    "position": (lambda v: v in ("each", "first", "last"), '"each", "first" or "last"'),
    "accept": (_is_id, "the number of a class"),
    "threshold": (_is_number, "a number"),
    "min_probability": (lambda v: _is_number(v) and 0 <= v <= 1, "a number from 0 to 1"),
    "layout": (_is_layout, 'the axes in order, as ["position", "batch"] or ["batch", "feature", "position"]'),
    "inputs": (_are_roles, f"a table of roles ({', '.join(ROLES)}), a mask's with :keep, :ignore or :add if need be"),
    "pad_side": (lambda v: v in ("left", "right"), '"left" or "right"'),
    "position_axis": (_is_id, "the number of an axis"),
    "scores": (lambda v: v in ("logits", "probabilities"), '"logits" or "probabilities"'),
    "max_tokens": (lambda v: _is_id(v) and v > 0, "a positive whole number"),
    "tokenizer": (lambda v: isinstance(v, str) and bool(v) and "\0" not in v, "the path of a tokenizer.json"),
    "label_names": (lambda v: isinstance(v, list | tuple) and all(isinstance(s, str) for s in v), "a list of names"),
    "answers": (lambda v: _are_ids(v) and len(set(v)) == len(v) > 1, "a list of two or more different token ids"),
    "thoughts": (_is_table, "a table of token ids, as q0 = 3"),
    "steps_per_token": (lambda v: _is_id(v) and v > 0, "a positive whole number"),
}
_NUMERIC_KEYS = (*READOUTS, "pad", "position_axis", "max_tokens")


def _hint(key: str, value: object) -> str:
    """What is likely to be wrong with a value that was refused."""
    for name, entry in value.items() if isinstance(value, Mapping) else ():
        if key == "inputs" and not _are_roles({name: entry}):
            if isinstance(entry, Mapping):
                return f"Put the name that starts with {quote(f'{name}.')} in double quotes."
            return f"Move {name} above the line [inputs]." if name in RULES else f"Correct {quote(str(name))}."
        if key != "inputs" and not _is_id(entry):
            if name in RULES:
                return f"Move {name} above the line [{key}]."
            if isinstance(entry, Mapping):
                return f"Put the symbol that starts with {quote(f'{name}.')} in double quotes."
            return f"Give {quote(str(name))} a whole number from 0 up, without quotes."
    return "Write it without quotes." if isinstance(value, str) and value[:1].isdigit() else "Correct the description."


def sidecar_of(model: Path) -> Path:
    """Return the path of the description beside a model, whose suffix may be in any case."""
    suffixes = ("." + "".join(letters) for letters in itertools.product("tT", "oO", "mM", "lL"))
    return next(filter(os.path.exists, map(model.with_suffix, suffixes)), model.with_suffix(".toml"))


@dataclass(frozen=True)
class Description:
    """The keys of `model.toml`."""

    tokens: Mapping[str, int]
    prefix: tuple[int, ...] = ()
    suffix: tuple[int, ...] = ()
    pad: int | None = None
    output: str | None = None
    position: str | None = None
    accept: int | None = None
    threshold: float | None = None
    min_probability: float | None = None
    layout: tuple[str, ...] | None = None
    inputs: Mapping[str, str] | None = None
    pad_side: str | None = None
    position_axis: int | None = None
    scores: str | None = None
    max_tokens: int | None = None
    tokenizer: str | None = None
    label_names: tuple[str, ...] | None = None  # of the classes, in order
    answers: tuple[int, ...] | None = None  # of a decoder: the tokens that end its chain of thought, one for each class
    thoughts: Mapping[str, int] | None = None  # the names of the other tokens that it writes
    steps_per_token: int | None = None  # the most tokens that it writes for each token of its prompt
    reader: Tokenizer | None = field(default=None, repr=False)  # not a key: the file `tokenizer`, once it is read

    @classmethod
    def parse(cls, text: str, source: str, overrides: Mapping[str, object] | None = None) -> Description:
        """Read TOML text. `overrides` replace its keys, and one readout replaces another."""
        try:
            keys = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{source}: not valid TOML: {error}", "Correct the description.") from None
        if overrides and any(key in overrides for key in READOUTS):
            keys = {key: value for key, value in keys.items() if key not in READOUTS}
        keys |= overrides or {}
        for key, value in keys.items():
            if key not in RULES:
                near = difflib.get_close_matches(key.lower(), RULES, n=1)
                hint = f"Did you mean {near[0]}?" if near else f"The keys are {', '.join(RULES)}."
                raise InputError(f"{source}: unknown key {quote(key)}", hint)
            if not RULES[key][0](value):
                raise InputError(f"{source}: {key} must be {RULES[key][1]}", _hint(key, value))
        if overrides and "tokens" in overrides and "tokenizer" not in overrides:
            keys.pop("tokenizer", None)
        if "tokens" not in keys and "tokenizer" not in keys:
            raise InputError(f"{source}: no tokens are described", f"Fill in this template:\n\n{TEMPLATE}")
        if len(readouts := [key for key in READOUTS if key in keys]) > 1:
            raise InputError(f"{source}: {' and '.join(readouts)} are both given", "Keep one of them.")
        if keys.get("position") == "each" and "min_probability" in keys:
            cause = f'{source}: min_probability gives a word one label, and position = "each" one for each position'
            raise InputError(cause, "Keep one of them.")
        if "answers" in keys and (clash := keys.keys() & {"threshold", "min_probability", "position", "pad"}):
            raise InputError(f"{source}: a decoder's label is its answer, so {min(clash)} has no place", "Remove it.")
        if "answers" not in keys and (needing := keys.keys() & {"thoughts", "steps_per_token"}):
            raise InputError(f"{source}: {min(needing)} describes a decoder", "Give its `answers` too.")
        for key in keys.keys() & {"prefix", "suffix", "layout", "label_names", "answers"}:
            keys[key] = tuple(keys[key])
        keys.setdefault("tokens", {})
        return cls(**keys)

    def check_symbols(self, source: str) -> list[str]:
        """Refuse a key that was written below `[tokens]`, where TOML makes it a symbol. Return notes on doubtful ones.

        Such a key comes after the symbols, is not also set above them, and has an id out of line with theirs.
        """
        symbols, ids, notes = list(self.tokens), list(self.tokens.values()), []
        has_readout = any(getattr(self, key) is not None for key in READOUTS)
        while len(symbols) > 1 and symbols[-1] in _NUMERIC_KEYS:
            key, number = symbols.pop(), ids.pop()
            if getattr(self, key) is not None or (key in READOUTS and has_readout):
                continue
            cause = f"{source}: {key} = {number} is below the line [tokens], so it is read as a symbol"
            if number in ids or (key != "pad" and number != ids[-1] + 1):
                raise InputError(cause, f"Move {key} above that line. If it is a symbol, list it before the others.")
            notes.append(cause)
        return notes

    def to_toml(self) -> str:
        """Write the keys, but for those that the tokenizer supplies."""
        keys = {each.name: getattr(self, each.name) for each in fields(self) if each.name in RULES}
        if self.reader:
            keys = {key: value for key, value in keys.items() if key not in self._supplied()}
            keys["tokenizer"] = Path(str(self.tokenizer)).name
        return tomli_w.dumps({key: value for key, value in keys.items() if value not in (None, ())})

    def _supplied(self) -> list[str]:
        keys = ("tokens", "prefix", "suffix") if self.reader else ()
        return [key for key in keys if getattr(self, key) == getattr(self.reader, key)]

    def summary(self) -> str:
        """The token map and readout in one line, so that users see what was assumed."""
        first = itertools.islice(self.tokens.items(), 12)
        tokens = [f"{s if s.isalnum() else quote(s)}={number}" for s, number in first]
        parts = ["tokens " + " ".join(tokens + [f"and {len(self.tokens) - 12} more"] * (len(self.tokens) > 12))]
        if self.reader:
            parts = [f"text is read by {self.reader.name}", *parts * ("tokens" not in self._supplied())]
        parts += [f"{side} {list(ids)}" for side, ids in (("prefix", self.prefix), ("suffix", self.suffix)) if ids]
        if self.min_probability is not None:
            readout = f"accepts when every token had probability {self.min_probability} or more"
        elif self.threshold is not None:
            readout = f"accepts when the score is above {self.threshold}"
        elif self.accept is not None:
            readout = f"accepts when class {self.accept} scores highest"
        else:
            readout = "the label is the class that scores highest"
        where = {None: "", "each": " at each position of the word"}.get(
            self.position, f" at the {self.position} position"
        )
        return "; ".join([*parts, readout + where])
