"""`compile` and `discretise`."""

from __future__ import annotations

from typing import Any

import click

import starfree
from starfree.cli import options
from starfree.cli.options import command
from starfree.cli.output import Answer


@command(click.argument("language"), options.out(True, "The model to write."), name="compile")
def compile_(language: str, out: str, **given: Any) -> Answer:
    """Write a hard-attention ONNX model for a star-free language."""
    return starfree.compile_model(language, out, **given)


@command(
    click.argument("model"),
    options.out(True, "The model to write."),
    click.option("--attention", type=click.Choice(["hard"]), help="Replace each attention softmax, and nothing else."),
    click.option("--ties", type=click.Choice(["leftmost", "rightmost"]), default="leftmost", show_default=True),
    click.option("--bits", type=int, metavar="B", help="Round activations, scores and attention weights."),
)
def discretise(model: str, out: str, **given: Any) -> Answer:
    """Write a finite-state version of a model, and measure how faithful it is."""
    return starfree.discretise(model, out, **given)


COMMANDS = [compile_, discretise]
