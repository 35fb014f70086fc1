"""`inspect` and `classify`."""

from __future__ import annotations

from typing import Any

import click

import starfree
from starfree.cli.options import command
from starfree.cli.output import Answer


@command(click.argument("model"))
def inspect(model: str, **given: Any) -> Answer:
    """Show a model's layers, heads, masks and tie rules, and the best guarantee to be had."""
    return starfree.inspect_model(model, **given)


@command(click.argument("language"))
def classify(language: str, **given: Any) -> Answer:
    """Name the language's classes, and which transformers can express it."""
    return starfree.classify(language, **given)


COMMANDS = [inspect, classify]
