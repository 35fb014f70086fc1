"""The options that commands share, and the decorator that turns them into the API's keyword arguments."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click

from starfree.base import limits
from starfree.base.advice import next_step
from starfree.base.errors import InputError, Undecided
from starfree.cli.output import Answer, present
from starfree.verify.engines.table import ENGINE_NAMES

if TYPE_CHECKING:
    from concurrent.futures import Executor

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
DESCRIPTION_KEYS = (
    *("tokens", "prefix", "suffix", "pad", "output", "position", "accept", "threshold", "min_probability"),
    *("layout", "inputs", "pad_side", "position_axis", "scores", "max_tokens", "tokenizer", "label_names"),
    *("answers", "thoughts", "steps_per_token"),
)


def _items(text: str) -> list[str]:
    """Split at the commas outside double quotes."""
    return [item.strip() for item in re.findall(r'(?:"(?:[^"\\]|\\.)*"|[^,])+', text) if item.strip()]


def _symbol(text: str) -> str:
    from starfree.automata.alphabet import unquote

    return unquote(text) if len(text) > 1 and text[0] == text[-1] == '"' else text


def parsed(
    read: Callable[[str], object], example: str
) -> Callable[[click.Context, click.Parameter, str | None], object]:
    def callback(context: click.Context, parameter: click.Parameter, text: str | None) -> object:
        try:
            return None if text is None else read(text)
        except ValueError:
            raise click.BadParameter(f"write it like {example}") from None

    return callback


def _pairs(value: Callable[[str], object], text: str) -> dict[str, object]:
    pairs = (item.rsplit("=", 1) for item in _items(text))
    return {_symbol(name.strip()): value(each) for name, each in pairs}


_tokens, _roles = functools.partial(_pairs, int), functools.partial(_pairs, str.strip)
_ids = parsed(lambda text: [int(item) for item in _items(text.strip("[]"))], "2,3")

SHARED: list[Decorator] = [
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
    click.option("--timeout", type=float, metavar="SECONDS", help=f"Give up after this long. [{limits.SECONDS:.0f}]"),
]
READING: list[Decorator] = [
    click.option(
        "--alphabet",
        metavar="a,b,c",
        callback=parsed(lambda text: [*map(_symbol, _items(text))], "a,b"),
        help="The symbols.",
    ),
    click.option("--propositions", is_flag=True, help="Read atoms as independent, as in LTLf."),
    click.option(
        "--dialect",
        type=click.Choice(["starfree", "spot"]),
        default="starfree",
        help="With spot, read LTL as Spot does.",
    ),
    click.option("--description", metavar="FILE", help="Describes the model, in place of the .toml beside it."),
    click.option("--tokens", metavar="a=0,b=1", callback=parsed(_tokens, "a=0,b=1"), help="Each symbol's token id."),
    click.option("--prefix", metavar="IDS", callback=_ids, help="Token ids before the word."),
    click.option("--suffix", metavar="IDS", callback=_ids, help="Token ids after the word."),
    click.option("--pad", type=int, metavar="ID", help="Fills a fixed-length input."),
    click.option("--output", metavar="NAME", help="Which of the model's outputs to read."),
    click.option("--position", type=click.Choice(["each", "first", "last"]), help="Which positions get a label."),
    click.option("--accept", type=int, metavar="CLASS", help="Accept when this class scores highest."),
    click.option("--threshold", type=float, help="Accept when the single score is above this."),
    click.option("--min-probability", type=float, help="Accept when every token was given this probability."),
    click.option(
        "--layout", metavar="AXES", callback=parsed(_items, "position,batch"), help="The token input's axes, in order."
    ),
    click.option("--inputs", metavar="NAME=ROLE", callback=parsed(_roles, "m=mask,h=zeros"), help="Inputs' roles."),
    click.option("--pad-side", type=click.Choice(["left", "right"]), help="Where the padding goes. [right]"),
    click.option("--position-axis", type=int, metavar="AXIS", help="The output's axis of positions."),
    click.option("--scores", type=click.Choice(["logits", "probabilities"]), help="What a next-token model outputs."),
    click.option("--max-tokens", type=int, metavar="N", help="The model runs no longer input."),
    click.option("--tokenizer", metavar="FILE", help="The tokenizer.json by which the model reads text."),
    click.option("--label-names", metavar="NAMES", callback=parsed(_items, "no,yes"), help="The classes' names."),
    click.option(
        "--answers", metavar="IDS", callback=_ids, help="Decode until one of these tokens, one for each class."
    ),
    click.option(
        "--thoughts", metavar="q0=3,q1=4", callback=parsed(_tokens, "q0=3,q1=4"), help="What a decoder writes."
    ),
    click.option("--steps-per-token", type=int, metavar="K", help="The most that a decoder writes. [1]"),
]
COUNTING: list[Decorator] = [
    click.option("--all", is_flag=True, help="List every word that breaks a finite claim."),
    click.option("--tolerate", metavar="N|P%", help="Claim that at most so many words break it."),
    click.option("--min-confidence", type=float, metavar="P", help="Ignore words where the first model is less sure."),
]
WORKERS: list[Decorator] = [
    click.option("-j", "--jobs", type=int, metavar="N", help="Use so many cores. [those that are free]"),
    click.option("--dask", metavar="ADDRESS", help="Split the work over the cluster of this Dask scheduler."),
]
max_length = click.option("--max-length", type=int, metavar="N", help="Only words of up to N letters.")
engine = click.option("--engine", type=click.Choice(ENGINE_NAMES), default="auto")
on = click.option("--on", metavar="LANGUAGE", help="Only the words of this language.")
report = click.option("--report", metavar="FILE.html", help="Write a self-contained page for a reader.")


def out(required: bool, text: str) -> Decorator:
    return click.option("-o", "--out", metavar="FILE", required=required, help=text)


@contextlib.contextmanager
def cluster(address: str | None) -> Iterator[tuple[Executor | None, int]]:
    """Connect to a Dask scheduler, and give its executor and its number of threads."""
    if address is None:
        yield None, 0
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
        yield client.get_executor(pure=False), sum(client.nthreads().values())


def _with_workers(function: Callable[..., Answer], /, **given: Any) -> Answer:
    """Call a command, with the executor that its `WORKERS` options ask for."""
    with cluster(given.pop("dask")) as (executor, threads):
        jobs = min(threads, limits.JOBS) or None if given["jobs"] is None else given["jobs"]
        return function(**given | {"executor": executor, "jobs": jobs})


def _advising(function: Callable[..., Answer], /, **given: Any) -> Answer:
    """Call a command. If it gives up, its remedy names only a flag that the command has, and that was not given."""
    try:
        return function(**given)
    except Undecided as obstacle:
        raise Undecided(obstacle.cause, next_step(obstacle.remedy, given, offered=given)) from None


@functools.cache
def _parameters(option: Decorator) -> list[click.Parameter]:
    """Commands share these, since making some 900 of them would slow every start."""
    return click.command()(option(lambda: None)).params


def command(
    *own: Decorator, name: str | None = None, reads: bool = True
) -> Callable[[Callable[..., Answer]], click.Command]:
    """The function gets its `own` parameters and the API's `Options` as keywords, and returns the answer."""

    def decorate(function: Callable[..., Answer]) -> click.Command:
        call = functools.partial(_with_workers, function) if WORKERS[0] in own else function

        @functools.wraps(function)
        def callback(as_json: bool, **given: Any) -> int:
            if reads:
                keys = {key: given.pop(key) for key in DESCRIPTION_KEYS}
                given["overrides"] = {key: value for key, value in keys.items() if value is not None}
            return present(lambda progress: _advising(call, **given, progress=progress), as_json)

        params = [x for option in (*own, *SHARED, *(READING if reads else [])) for x in _parameters(option)]
        return click.command(name or function.__name__, params=params)(callback)

    return decorate
