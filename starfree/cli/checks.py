"""`check` and `init`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Any

import click

import starfree
from starfree.base.errors import InputError
from starfree.cli import options
from starfree.cli.options import command
from starfree.cli.output import Answer


@contextlib.contextmanager
def _dask(address: str | None) -> Iterator[Executor | None]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--dask needs the optional Dask", "Install starfree with its extra, [dask].") from None
    try:
        client: Any = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}", "Check the address.") from None
    with client:
        yield client.get_executor(pure=False)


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
    with _dask(dask) as executor:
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


COMMANDS = [check, init]
