"""`next-token` and `verify next-token`."""

from __future__ import annotations

from typing import Any

import click

import starfree
from starfree.cli import options
from starfree.cli.options import command
from starfree.cli.output import Answer
from starfree.cli.verification import verify


@command(
    click.argument("model"),
    click.option("--to", type=click.Choice(["weighted", "pbrasp"]), help="An automaton (the default), or a program."),
    options.out(False, "The file to write (.json .dot .svg .pbrasp)."),
    options.max_length,
    name="next-token",
)
def next_token(model: str, to: Any, out: str | None, **given: Any) -> Answer:
    """A next-token model's minimal weighted automaton, or its PB-RASP program."""
    return starfree.next_token_machine(model, to, out, **given)


@command(
    click.argument("a"),
    click.argument("b"),
    click.option("--tolerance", type=float, metavar="T", help="Compare all probabilities, to within T."),
    options.on,
    options.max_length,
    options.engine,
    options.report,
    name="next-token",
)
def verify_next_token(a: str, b: str, **given: Any) -> Answer:
    """A and B predict the same top token after every prefix."""
    return starfree.verify_next_token(a, b, **given)


verify.add_command(verify_next_token)
COMMANDS = [next_token]
