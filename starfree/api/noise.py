"""The sharpness of a model: what random noise on its weights does to its loss and its labels."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from starfree.api.results import Result, table
from starfree.api.sampling import check_table_and_plot, sample_lengths
from starfree.base import limits
from starfree.base.errors import InputError, OutOfTime
from starfree.base.files import File, write_atomically
from starfree.base.text import csv_text
from starfree.report.plot import Plot, Point, svg
from starfree.sources import Operand, Options, Request
from starfree.verify.analysis.examples import Examples

if TYPE_CHECKING:
    from starfree.verify.robustness.sharpness import Level

SIGMAS = (1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3)
NEAR_MISSES = 0.5


@dataclass(frozen=True, kw_only=True)
class Sharpness(Result):
    """Measurements on sampled words and sampled noise. They prove nothing."""

    model: str
    weights: int
    words: int
    accuracy: float
    loss: float
    scale: float  # by which the logits are multiplied
    relative: bool
    levels: tuple[Level, ...]
    file: str | None
    plot: str | None

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"levels": [*map(asdict, self.levels)]}

    def __str__(self) -> str:
        rows = [
            (
                f"{at.sigma:g}",
                f"{at.loss_change:.3g}",
                f"{at.loss_error:.2g}",
                f"{at.flipped:.2%}",
                f"{at.flipped_error:.2%}",
            )
            for at in self.levels
        ]
        lines = [
            f"{self.model} under {'relative ' * self.relative}Gaussian noise on its {self.weights:,} weights",
            f"  on {self.words:,} words with no noise: accuracy {self.accuracy:.1%}, and loss {self.loss:.3g} with the "
            f"logits scaled by {self.scale:.3g}",
            "",
            table([("sigma", "change of loss", "standard error", "labels flipped", "standard error"), *rows]),
        ]
        return "\n".join([*lines, *(f"wrote {file}" for file in (self.file, self.plot) if file)])


def sharpness(
    model: Operand,
    language: Operand | None = None,
    output: File | None = None,
    *,
    plot: File | None = None,
    sigmas: Iterable[float] | None = None,
    draws: int = 16,
    relative: bool = False,
    lengths: Iterable[int] | None = None,
    count: int = 16,
    seed: int = 0,
    **options: Unpack[Options],
) -> Sharpness:
    """Measure the change of loss and of labels under noise, on words labelled by `language`, or else by the model."""
    from starfree.verify.robustness.sharpness import Landscape

    sizes = sorted(set(SIGMAS if sigmas is None else sigmas))
    if not sizes or not all(0 < sigma < math.inf for sigma in sizes):
        raise InputError("a sigma is not a positive number, or there is none", "Write them like 0.001,0.01,0.1.")
    if not 2 <= draws <= limits.NOISE_DRAWS:
        raise InputError(f"the number of draws is {draws:,}", f"Give one from 2 to {limits.NOISE_DRAWS:,}.")
    request = Request(options)
    (subject,), targets = request.models(model, others=[] if language is None else [language])
    usual = [min(n, subject.max_length or n) for n in (4, 8, 16, 32)]
    chosen, notes = sample_lengths(lengths, usual, [subject, *targets], count, seed)
    check_table_and_plot(output, plot, request)
    examples = Examples((*targets, subject)[0], chosen, seed, request.budget)
    words, labels, _ = zip(*examples.balanced(count, NEAR_MISSES), strict=True)
    landscape, levels = Landscape(subject, words, labels, request.budget), []
    try:
        for sigma in sizes:
            levels.append(landscape.level(sigma, draws, relative, seed))
    except OutOfTime:
        if not levels:
            raise
        notes += (f"the time ran out after sigma {levels[-1].sigma:g}",)
    if output:
        write_atomically(Path(output), csv_text([asdict(levels[0]), *map(astuple, levels)]), request.files)
    if plot:
        write_atomically(Path(plot), svg(*plot_levels({subject.name: levels})), request.files)
    return Sharpness(
        model=subject.name,
        weights=sum(each.size for each in landscape.weights.values()),
        words=len(words),
        accuracy=landscape.accuracy,
        loss=landscape.loss,
        scale=landscape.scale,
        relative=relative,
        levels=tuple(levels),
        file=os.fspath(output) if output else None,
        plot=os.fspath(plot) if plot else None,
        notes=tuple(dict.fromkeys([*notes, *examples.notes])),
    )


def plot_levels(models: Mapping[str, Sequence[Level]], title: str = "") -> tuple[Plot, Plot]:
    """The panels of loss and of labels, with a line for each model and bars of one standard error."""

    def point(sigma: float, mean: float, error: float) -> Point:
        return Point(sigma, mean, mean - error, mean + error)

    losses = {name: [point(at.sigma, at.loss_change, at.loss_error) for at in each] for name, each in models.items()}
    flips = {name: [point(at.sigma, at.flipped, at.flipped_error) for at in each] for name, each in models.items()}
    return (
        Plot(title or "Loss", "sigma", "rise in the loss, where it rises", losses, log_x=True, log_y=True),
        Plot(title or "Labels", "sigma", "share of labels flipped", flips, log_x=True, y_includes=(0, 0.01)),
    )
