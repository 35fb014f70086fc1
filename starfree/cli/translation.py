"""`extract` and `run`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click

import starfree
from starfree.cli import options
from starfree.cli.options import command
from starfree.cli.output import Answer


@command(
    click.argument("language"),
    click.option("--to", type=click.Choice(["dfa", "ltl", "fo", "brasp", "regex", "aiger"]), help="[dfa]"),
    options.out(False, "Its extension picks the format: .json .dot .att .svg .ltl .fo .brasp .re .tex .aig .aag"),
    click.option("--latex", is_flag=True, help="Write a formula as LaTeX."),
    click.option("--sink/--no-sink", default=True, help="Keep the state from which nothing is accepted."),
    options.max_length,
    options.engine,
    options.report,
)
def extract(language: str, to: Any, out: str | None, **given: Any) -> Answer:
    """Translate LANGUAGE to its minimal automaton, a formula or a circuit."""
    found = starfree.translate(language, to, out, **given)
    return found if out else replace(found, notes=(*found.notes, found.summary()))


@command(click.argument("language"), click.argument("words", nargs=-1, required=True))
def run(language: str, words: tuple[str, ...], **given: Any) -> Answer:
    """Label each of WORDS, written as in a regular expression: abba, 'open write', 'a^100 b', or '' for none."""
    return starfree.run_words(language, words, **given)


COMMANDS = [extract, run]
