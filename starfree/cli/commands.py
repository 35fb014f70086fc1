"""The commands that read, translate, build and shrink models, and `check` and `init`. Each calls the API once."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click

import starfree
from starfree.cli import options
from starfree.cli.options import command
from starfree.cli.output import Answer
from starfree.extract.write.constructions.table import ARCHITECTURES


@command(
    click.argument("language"),
    click.option("--to", type=click.Choice(["dfa", "ltl", "fo", "brasp", "crasp", "regex", "aiger"]), help="[dfa]"),
    options.out(
        False, "Its extension picks the format: .json .dot .att .svg .ltl .fo .brasp .crasp .re .tex .aig .aag"
    ),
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


@command(
    click.argument("language"),
    click.argument("words", nargs=-1, required=True),
    click.option("--trace", is_flag=True, help="Show the tokens that a decoder writes."),
    options.max_length,
)
def run(language: str, words: tuple[str, ...], **given: Any) -> Answer:
    """Label each of WORDS, written as in a regular expression: abba, 'open write', 'a^100 b', or '' for none."""
    return starfree.run_words(language, words, **given)


@command(
    click.argument("language"),
    click.argument("word"),
    click.argument("written", metavar="[TRACE]", required=False),
    click.option("--model", metavar="MODEL", help="Check the trace that this decoder writes, in place of TRACE."),
)
def trace(language: str, word: str, written: str | None, **given: Any) -> Answer:
    """Name the first step of TRACE that breaks the automaton: the state after each letter of WORD, then the answer.

    Exits 0 if there is none, and 1 if there is.
    """
    return starfree.check_trace(language, word, written, **given)


@command(click.argument("model"))
def inspect(model: str, **given: Any) -> Answer:
    """Show a model's layers, heads, masks and tie rules, and the best guarantee to be had."""
    return starfree.inspect_model(model, **given)


@command(click.argument("language"))
def classify(language: str, **given: Any) -> Answer:
    """Name the language's classes, and which transformers can express it."""
    return starfree.classify(language, **given)


@command(click.argument("model"), click.argument("pattern"), options.max_length)
def probe(model: str, pattern: str, **given: Any) -> Answer:
    """Whether a small automaton is computed in a model's state or in one of its layers.

    Exits 0 if it is somewhere, 1 if it is nowhere, and 3 if that is unknown.
    """
    return starfree.probe(model, pattern, **given)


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
    click.argument("language"),
    options.out(True, "The model to write."),
    click.option("--architecture", type=click.Choice(list(ARCHITECTURES)), help="Build this, and prove the file."),
    options.max_length,
    name="compile",
)
def compile_(language: str, out: str, **given: Any) -> Answer:
    """Write an ONNX model for LANGUAGE: by default a hard-attention transformer."""
    return starfree.compile_model(language, out, **given)


@command(
    click.argument("model"),
    options.out(True, "The model to write."),
    click.option("--attention", type=click.Choice(["hard"]), help="Replace each attention softmax, and nothing else."),
    click.option("--ties", type=click.Choice(["leftmost", "rightmost"]), help="[leftmost; --tune chooses]"),
    click.option("--bits", type=int, metavar="B", help="Round activations, scores and attention weights."),
    click.option("--centres", type=int, metavar="K", help="Snap a recurrent state to so many values. [chosen]"),
    click.option("--tune", is_flag=True, help="Then train it on the original's labels. This needs the extra [torch]."),
    click.option("--seed", type=int, default=0, metavar="N", show_default=True, help="Of --tune."),
    options.max_length,
)
def discretise(model: str, out: str, **given: Any) -> Answer:
    """Write a finite-state version of a model, and measure how faithful it is."""
    return starfree.discretise(model, out, **{key: value for key, value in given.items() if value is not None})


@command(
    click.argument("model"),
    options.out(True, "The model to write."),
    click.option("--methods", metavar="A,B", help="Some of layers, heads, neurons, low-rank, quantise. [all]"),
    click.option("--min-bits", type=int, default=2, metavar="B", help="Store no weight in fewer bits. [2]"),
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


@command(
    click.argument("file", required=False),
    click.option("-j", "--jobs", type=int, default=1, metavar="N", help="Run so many checks at once."),
    click.option("--dask", metavar="ADDRESS", help="Run them on the cluster of this Dask scheduler."),
    click.option("--cache-dir", metavar="FOLDER", help="[.starfree_cache, beside FILE]"),
    click.option("--no-cache", is_flag=True, help="Neither read nor write the cache."),
    options.out(False, "Write the results as JSON."),
    click.option("--junit", metavar="FILE.xml", help="Write them as JUnit XML."),
    click.option("--markdown", metavar="FILE.md", help="Write a summary in Markdown."),
    options.report,
    reads=False,
)
def check(
    file: str | None, dask: str | None, cache_dir: str | None, no_cache: bool, out: str | None, **given: Any
) -> Answer:
    """Run every check in FILE, starfree.toml or pyproject.toml."""
    with options.cluster(dask) as (executor, _):
        cache = False if no_cache else cache_dir or True
        return starfree.run_checks(file, executor=executor, cache=cache, output=out, **given)


@command(
    click.argument("model"),
    click.option("--spec", metavar="LANGUAGE", help="What the model should be equivalent to."),
    click.option("--config", metavar="FILE", default="starfree.toml", show_default=True),
)
def init(model: str, **given: Any) -> Answer:
    """Write a first description of MODEL, and a configuration that checks it."""
    return starfree.init_project(model, **given)


COMMANDS = [extract, run, trace, inspect, classify, probe, next_token, compile_, discretise, compress, circuit]
COMMANDS += [check, init]
