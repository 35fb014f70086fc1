"""Change a model's weights until it is proved to equal a language."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

from starfree.api.fitting import Fitted, check_seed, check_trainable, target_machine, trained_destination, write_proved
from starfree.api.results import table
from starfree.automata.alphabet import quote
from starfree.base.errors import InputError
from starfree.sources import Operand, Options, Request, check_max_length
from starfree.train.extra import require_torch
from starfree.verify.claim import length_limit
from starfree.verify.conclude import conclude, notes_on

if TYPE_CHECKING:
    pass

SHOWN_TENSORS = 8


@dataclass(frozen=True, kw_only=True)
class Repaired(Fitted):
    """The user's graph, with other weights."""

    method: str  # "none" if no weight changed
    weights: int
    changed: int
    distance: float  # Euclidean, as a share of the original weights' norm
    tensors: tuple[dict[str, Any], ...]  # that changed, the furthest first: with the keys of `Moved`

    def __str__(self) -> str:
        if not self.changed:
            why = "it is already right" if self.proved else "nothing better was found"
            lines = [f"wrote {self.file}: the model as it was, since {why}"]
        else:
            moved = f"{self.changed:,} of {self.weights:,} weights changed, by {self.distance:.1%} of their norm"
            rows = [
                (
                    quote(t["name"]),
                    f"{t['changed']:,} of {t['entries']:,}",
                    f"{t['largest']:.3g}",
                    f"{t['distance']:.3g}",
                )
                for t in self.tensors[:SHOWN_TENSORS]
            ]
            lines = [f"wrote {self.file}: the same graph, after {self.method}", moved]
            lines.append(table([("tensor", "changed", "largest", "distance"), *rows]))
            if more := len(self.tensors) - len(rows):
                lines.append(f"  and {more:,} more, which --json lists")
        if self.proved:
            return "\n".join([*lines, str(self._verdict)])
        remedy = "Raise --timeout, try another --seed, or bound the claim with --max-length."
        return "\n".join(["UNKNOWN: the time ran out with no model proved", *lines, self._shortfall(), remedy])


def repair_model(
    model: Operand,
    language: Operand,
    output: str | os.PathLike[str],
    *,
    seed: int = 0,
    max_length: int | None = None,
    **options: Unpack[Options],
) -> Repaired:
    """Change the weights of `model`, and nothing else, until it is proved to equal `language`, and write it.

    If the time runs out, the best model so far is written, and the result is not `proved`. This needs PyTorch.
    """
    check_seed(seed)
    check_max_length(max_length)
    request = Request(options)
    (original,), (target,) = request.models(model, others=[language])
    path, longest = trained_destination(output, request), length_limit([original, target], max_length)
    machine = target_machine(target, longest, request.budget)
    check_trainable(original)
    if (needed := int(machine.labels.max()) + 1) > (
        count := original.runner.readout.label_count(original.runner.classes)
    ):
        cause = f"{target.name} has {needed:,} labels, and {original.name} only {count:,}"
        raise InputError(cause, "Train a new model with `starfree train`.")
    require_torch("repair")

    from starfree.train.data import Data
    from starfree.train.descent import seeded
    from starfree.train.repair import moved, repair

    with seeded(seed):
        outcome, method = repair(original, target, Data(machine, seed, longest), request.budget, str(path))
    outcome = write_proved(outcome, path, request)
    verdict, tensors = conclude(outcome.evidence), moved(original, outcome.model)
    norms = [math.hypot(*(getattr(each, key) for each in tensors)) for key in ("distance", "norm")]
    changed = sorted((each for each in tensors if each.changed), key=lambda each: -each.distance)
    return Repaired(
        file=str(path),
        proved=verdict.holds,
        lengths=verdict.lengths,
        engine=verdict.engine,
        counterexample=verdict.counterexample,
        method=method,
        error=outcome.error,
        weights=sum(each.entries for each in tensors),
        changed=sum(each.changed for each in tensors),
        distance=norms[0] / (norms[1] or 1),
        tensors=tuple(each._asdict() for each in changed),
        notes=notes_on(original, target),
        _verdict=verdict,
        _premises=outcome.evidence.proof.premises,
    )
