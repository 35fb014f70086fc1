"""`compress` and `circuit`."""

from __future__ import annotations

from typing import Any

import click

import starfree
from starfree.cli import options
from starfree.cli.options import command
from starfree.cli.output import Answer


@command(
    click.argument("model"),
    options.out(True, "The model to write."),
    click.option("--methods", metavar="A,B", help="Some of layers, heads, neurons, low-rank, quantise. [all]"),
    options.on,
    options.max_length,
)
def compress(model: str, out: str, methods: str | None, **given: Any) -> Answer:
    """Write a smaller model that is proved to give every word the same label."""
    chosen = None if methods is None else [name.strip() for name in methods.split(",")]
    return starfree.compress(model, out, methods=chosen, **given)


@command(click.argument("model"), options.on, options.out(False, "Write the ablated model."), options.max_length)
def circuit(model: str, on: str | None, out: str | None, **given: Any) -> Answer:
    """Find heads and neurons that keep every label on some words, with none to spare."""
    return starfree.find_circuit(model, on, out, **given)


COMMANDS = [compress, circuit]
