"""`diff` and `probe`."""

from __future__ import annotations

from typing import Any

import click

import starfree
from starfree.cli import options
from starfree.cli.options import command
from starfree.cli.output import Answer


@command(
    click.argument("a"),
    click.argument("b"),
    options.out(False, "Write the automaton of those words (.json .dot .att .svg)."),
    click.option("--count", type=int, default=5, metavar="K", show_default=True, help="How many words to list."),
    options.on,
    options.max_length,
    options.engine,
)
def diff(a: str, b: str, out: str | None, **given: Any) -> Answer:
    """The words that A and B label differently, and their exact share at each length.

    Exits 0 if there are none, 1 if there are, and 3 if that is unknown.
    """
    return starfree.diff(a, b, out, **given)


@command(click.argument("model"), click.argument("pattern"), options.max_length)
def probe(model: str, pattern: str, **given: Any) -> Answer:
    """Whether a small automaton is computed in a model's state or in one of its layers.

    Exits 0 if it is somewhere, 1 if it is nowhere, and 3 if that is unknown.
    """
    return starfree.probe(model, pattern, **given)


COMMANDS = [diff, probe]
