"""What `train`, `repair` and `discretise --tune` share."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from starfree.api.results import Proved
from starfree.automata.alphabet import Spelling
from starfree.automata.moore import Moore
from starfree.base.budget import Budget
from starfree.base.errors import UNKNOWN, InputError
from starfree.base.files import check_output, read_text, write_atomically
from starfree.extract.run.description import METADATA_KEY, sidecar_of
from starfree.logic.language import Language
from starfree.sources import Request
from starfree.verify.decide import decide
from starfree.verify.extraction import machine_to_imitate
from starfree.verify.verdict import Lengths, Verdict, lengths_in_words

if TYPE_CHECKING:
    from starfree.extract.model import Model
    from starfree.train.loop import Outcome


@dataclass(frozen=True, kw_only=True)
class Fitted(Proved):
    """A model that was fitted to a language and written. Unless `proved`, it is only the best one found in time."""

    file: str
    proved: bool
    lengths: Lengths  # on which it is proved to equal the language
    engine: str
    counterexample: Spelling | None
    error: float  # the share of the test words that it gets wrong
    _verdict: Verdict

    @property
    def exit_code(self) -> int:
        return 0 if self.proved else UNKNOWN

    def _shortfall(self) -> str:
        """What is known of a model that is not proved."""
        if self.counterexample is None:
            return f"It passes every test, and is proved for {lengths_in_words(self.lengths)}."
        word = self._verdict.counterexample_text
        return f"It is wrong on {self.error:.2%} of the test words. One wrong word is {word}"


def check_seed(seed: int) -> None:
    if not 0 <= seed < 1 << 63:
        raise InputError(f"the seed is {seed}", "Give a whole number from 0 to 2^63 - 1.")


def target_machine(target: Language, longest: float, budget: Budget) -> Moore:
    """The automaton that labels the training words."""
    machine = machine_to_imitate(target, longest, budget)
    return replace(machine, symbols=target.alphabet.symbols, labels=np.maximum(machine.labels, 0))


def trained_destination(output: str | os.PathLike[str], request: Request) -> Path:
    """Check the path to write a model to, and return it.

    The model's description goes beside it, and may replace only one that the model there also carries.
    """
    from starfree.extract.run.model_file import ModelFile

    check_output(path := Path(output), request.files)
    if path.suffix.lower() != ".onnx":
        raise InputError(f"{path}: a model is written as ONNX", "End its name in .onnx.")
    check_output(sidecar := sidecar_of(path), request.files)
    if sidecar.exists():
        with contextlib.suppress(InputError):
            carried = {entry.key: entry.value for entry in ModelFile.read(path).outline.metadata_props}
            if carried.get(METADATA_KEY) == read_text(sidecar):
                return path
        raise InputError(
            f"{sidecar} would be replaced by the new model's description", "Remove it, or use another name."
        )
    return path


def write_proved(outcome: Outcome, path: Path, request: Request) -> Outcome:
    """Write the model and its description, and read them back. A proof stands only if they are what was proved."""
    from starfree.extract.model import described, load_model

    model = outcome.model
    write_atomically(path, described(model.proto, model.description), request.files)
    if not model.description.reader or sidecar_of(path).exists():  # a tokenizer travels inside the model
        write_atomically(sidecar_of(path), model.description.to_toml(), request.files)
    written = load_model(path).over(model.alphabet)
    parts: list[Any] = [
        (m.proto.graph, m.proto.opset_import, m.proto.functions, m.description) for m in (model, written)
    ]
    if parts[0] == parts[1] or not outcome.evidence.holds:
        return outcome
    claim = replace(outcome.evidence.claim, operands=(written, *outcome.evidence.claim.operands[1:]))
    return replace(outcome, model=written, evidence=decide(claim, request.budget))


def check_trainable(model: Model) -> None:
    """Refuse a model that does not label the words of each length by one row of scores."""
    if model.runner.is_tagger:
        raise model.runner.has_no_one_label()
    if model.description.min_probability is not None:
        cause = f"{model.name} is read by `min_probability`, for which there is no training"
        raise InputError(cause, "Read its last position, with `accept` or `threshold`.")
    if (length := model.runner.baked_length) and not model.runner.fixed_length:
        cause = f"{model.name} runs on {length} tokens only"
        raise InputError(cause, "Give `pad` a token id, or export it with a dynamic length.")
