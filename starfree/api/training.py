"""Train a model until it is proved to equal a language."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

from starfree.api.fitting import Fitted, check_seed, target_machine, trained_destination, write_proved
from starfree.automata.classes import membership
from starfree.automata.moore import Moore
from starfree.base import limits
from starfree.base.budget import Budget
from starfree.base.errors import InputError
from starfree.logic.language import Language
from starfree.sources import Operand, Options, Request, check_max_length
from starfree.train.architectures import ARCHITECTURES, Settings
from starfree.train.extra import require_torch
from starfree.verify.claim import length_limit
from starfree.verify.conclude import conclude, notes_on

if TYPE_CHECKING:
    pass


@dataclass(frozen=True, kw_only=True)
class Trained(Fitted):
    """A new model."""

    rounds: int
    architecture: str
    parameters: int

    def __str__(self) -> str:
        rounds = f"{self.rounds:,} round{'s' * (self.rounds != 1)}"
        wrote = f"wrote {self.file}: {ARCHITECTURES[self.architecture].what} of {self.parameters:,} parameters"
        if self.proved:
            return f"{wrote}, trained in {rounds}\n{self._verdict}"
        lines = [f"UNKNOWN: the time ran out after {rounds}, with no model proved", f"{wrote}, the best so far"]
        remedy = "Raise --timeout, or try another --seed, other sizes or another --architecture."
        return "\n".join([*lines, self._shortfall(), remedy])


def train_model(
    language: Operand,
    output: str | os.PathLike[str],
    *,
    architecture: str = "hard",
    seed: int = 0,
    max_length: int | None = None,
    layers: int | None = None,
    heads: int | None = None,
    width: int | None = None,
    steps: int | None = None,
    penalty: float | None = None,
    share_embeddings: bool = True,
    **options: Unpack[Options],
) -> Trained:
    """Train a model by gradient descent until it is proved to equal `language`, and write it with its description.

    If the time runs out, the best model so far is written, and the result is not `proved`. This needs PyTorch.
    """
    from starfree.extract.write.compile import check_tokens

    settings = Settings(architecture, layers, heads, width, steps, penalty, share_embeddings)
    _check_settings(settings)
    check_seed(seed)
    check_max_length(max_length)
    request, kind = Request(options), ARCHITECTURES[architecture]
    (target,) = request.languages(language)
    path, longest = trained_destination(output, request), length_limit([target], max_length)
    check_tokens(target.alphabet)
    if target.alphabet.size > limits.TRAINED_SYMBOLS:
        cause = f"{target.alphabet.size:,} symbols are past the limit of {limits.TRAINED_SYMBOLS:,} for training"
        raise InputError(cause, "Use a smaller alphabet.")
    if kind.bounded and not 1 <= longest <= limits.TRAINED_LENGTH:
        cause = f"{kind.what} is proved only up to a length, since its rounding errors grow with the word"
        raise InputError(cause, f"Give --max-length, from 1 to {limits.TRAINED_LENGTH}, or use --architecture hard.")
    machine = target_machine(target, longest, request.budget)
    if longest == math.inf:
        _check_expressible(architecture, target, machine, request.budget)
    require_torch("train")

    from starfree.train.data import Data
    from starfree.train.descent import seeded
    from starfree.train.loop import until_proved

    data = Data(machine, seed, longest)
    with seeded(seed):
        models = kind.load()(settings, data, str(path), request.budget)
        outcome = until_proved(models, target, data, request.budget, kind.engines)
    outcome = write_proved(outcome, path, request)
    verdict = conclude(outcome.evidence)
    return Trained(
        file=str(path),
        proved=verdict.holds,
        lengths=verdict.lengths,
        engine=verdict.engine,
        counterexample=verdict.counterexample,
        rounds=outcome.rounds,
        error=outcome.error,
        architecture=architecture,
        parameters=sum(math.prod(tensor.dims) for tensor in outcome.model.proto.graph.initializer),
        notes=notes_on(target),
        _verdict=verdict,
        _premises=outcome.evidence.proof.premises,
    )


def _check_settings(settings: Settings) -> None:
    if settings.architecture not in ARCHITECTURES:
        cause = f"there is no architecture {settings.architecture!r} to train"
        raise InputError(cause, f"Choose one of {', '.join(ARCHITECTURES)}.")
    most = {"layers": limits.TRAINED_LAYERS, "heads": limits.TRAINED_HEADS, "width": limits.TRAINED_WIDTH}
    for name, limit in most.items():
        if (size := getattr(settings, name)) is not None and not 1 <= size <= limit:
            raise InputError(f"--{name} is {size}", f"Give a number from 1 to {limit:,}.")
    if settings.steps is not None and settings.steps < 1:
        raise InputError(f"--steps is {settings.steps}", "Give a number, 1 or more.")
    if settings.penalty is not None and not 0 <= settings.penalty < math.inf:
        raise InputError(f"the penalty is {settings.penalty}", "Give a number, 0 or more.")
    if not (kind := ARCHITECTURES[settings.architecture]).attends and (settings.heads or settings.penalty):
        raise InputError(f"{kind.what} has no heads", "Drop --heads and --penalty.")
    if settings.heads and settings.width and settings.width % settings.heads:
        cause = f"a width of {settings.width} cannot be split among {settings.heads} heads"
        raise InputError(cause, "Make --width a multiple of --heads.")


def _check_expressible(name: str, target: Language, machine: Moore, budget: Budget) -> None:
    kind = ARCHITECTURES[name]
    member, reason = membership(machine, kind.languages, target.judges_empty, budget) if kind.languages else (True, "")
    if member is False:
        able = [other for other, each in ARCHITECTURES.items() if not (each.languages or each.bounded)]
        remedy = f"Use --architecture {' or '.join(able)}, or bound" if able else "Bound"
        cause = f"{kind.what} cannot express {target.name}, which is not {kind.languages}: {reason}"
        raise InputError(cause, f"{remedy} the claim with --max-length.")
