"""Where a model may be written, and the finite-state version of a model that is not finite-state."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

from starfree.api.fitting import check_seed, check_trainable
from starfree.api.results import Result, table
from starfree.automata.alphabet import Spelling
from starfree.base.budget import Budget
from starfree.base.errors import UNKNOWN, InputError
from starfree.base.files import check_output, write_atomically
from starfree.extract.run.description import sidecar_of
from starfree.sources import Operand, Options, Request, check_max_length
from starfree.train.extra import require_torch
from starfree.verify.claim import length_limit
from starfree.verify.conclude import notes_on

if TYPE_CHECKING:
    from starfree.extract.model import Model
    from starfree.extract.write.discretise import Ties
    from starfree.train.tune import Tuned

TUNED_LENGTH, LONGEST_TUNED = 32, 256  # letters: by default, and at most


class _Default(str):
    """A default that can be told from the same text given on purpose."""


_LEFTMOST: Any = _Default("leftmost")


def model_destination(output: str | os.PathLike[str], request: Request) -> Path:
    """A description beside the new model would take the place of the one that it carries."""
    path = Path(output)
    check_output(path, request.files)
    if path.suffix.lower() != ".onnx":
        raise InputError(f"{path}: a model is written as ONNX", "End its name in .onnx.")
    if (sidecar := sidecar_of(path)).exists():
        raise InputError(f"{sidecar} would override the new model's own description", "Remove it, or use another name.")
    return path


@dataclass(frozen=True, kw_only=True)
class Discretised(Result):
    """How the new model compares with the original on sampled words. That is a measurement, and no proof."""

    file: str
    changes: tuple[str, ...]
    tested: int
    differing: int
    by_length: tuple[dict[str, int], ...]  # length, words, differ
    difference: Spelling | None  # the shortest such word that was seen
    summary: str
    states: int | None = None  # of the exact automaton, which tuning builds
    obstacle: str | None = None  # why tuning could not

    @property
    def exit_code(self) -> int:
        return UNKNOWN if self.obstacle else 0

    def __str__(self) -> str:
        rows = [("length", "words", "differ"), *(row.values() for row in self.by_length)]
        lines = [f"wrote {self.file}", *(f"  {change}" for change in self.changes), self.summary, table(rows)]
        if self.states:
            lines.append(f"Its exact automaton has {self.states:,} state{'s' * (self.states > 1)}.")
        elif self.obstacle:
            lines.append(f"UNKNOWN: its exact automaton was not built: {self.obstacle}")
        return "\n".join([*lines, "A verdict on the new model is not a verdict on the original."])


def discretise(
    model: Operand,
    output: str | os.PathLike[str],
    *,
    attention: Literal["hard"] | None = None,
    ties: Literal["leftmost", "rightmost"] = _LEFTMOST,
    bits: int | None = None,
    tune: bool = False,
    max_length: int | None = None,
    seed: int = 0,
    centres: int | None = None,
    **options: Unpack[Options],
) -> Discretised:
    """Write a finite-state version of a model: with hard attention, with `bits` of precision, or both.

    A recurrent state is snapped to so many `centres`, or to the fewest that keep the most sampled labels.
    With `tune` it is then trained on the original's labels, with whichever ties do best unless `ties` is given.
    """
    from starfree.extract.model import described
    from starfree.verify.analysis.discretise import check_settings, compare
    from starfree.verify.analysis.discretise import discretise as rewrite

    check_max_length(max_length)
    if tune and not attention:
        raise InputError("--tune trains a model with hard attention", "Give --attention hard as well.")
    if tune and centres is not None:
        raise InputError("--tune trains attention, and snaps no recurrent state", "Leave out --tune or --centres.")
    request = Request(options)
    (original,), _ = request.models(model)
    path = model_destination(output, request)
    budget, tuned = request.budget, None
    if tune:
        check_settings(attention, ties, bits)
        tuned = _tuned(original, None if ties is _LEFTMOST else ties, bits, max_length, seed, budget)
        found = compare(original, tuned.model, tuned.changes, max_length, budget)
    else:
        found = rewrite(
            original, attention=attention, ties=ties, bits=bits, budget=budget, max_length=max_length, centres=centres
        )
    write_atomically(path, described(found.model.proto, found.model.description), request.files)
    return Discretised(
        file=str(path),
        changes=found.changes,
        tested=found.tested,
        differing=found.differing,
        by_length=tuple({"length": s.length, "words": s.words, "differ": s.differ} for s in found.samples),
        difference=None if found.difference is None else original.alphabet.spell(found.difference),
        summary=found.summary(),
        states=tuned.states if tuned else None,
        obstacle=tuned.obstacle if tuned else None,
        notes=notes_on(original),
    )


def _tuned(
    model: Model, ties: Ties | None, bits: int | None, max_length: int | None, seed: int, budget: Budget
) -> Tuned:

    check_seed(seed)
    check_trainable(model)
    longest = length_limit([model], max_length)
    if max_length is not None and not 1 <= longest <= LONGEST_TUNED:
        raise InputError(f"cannot tune on words of {longest:,} letters", f"Give from 1 to {LONGEST_TUNED}.")
    require_torch("discretise --tune")

    from starfree.train.descent import seeded
    from starfree.train.tune import tune

    longest = longest if longest <= LONGEST_TUNED else TUNED_LENGTH
    with seeded(seed):  # the rest of the time is for the comparison
        return tune(model, ties, bits, int(longest), seed, budget.within(0.9 * budget.remaining))
