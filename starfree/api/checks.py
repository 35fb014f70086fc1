"""Many checks at once, for CI and for sweeps; and a project's first configuration."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

from starfree.api.results import Result, table
from starfree.base.budget import Budget, Progress
from starfree.base.errors import InputError
from starfree.base.files import write_atomically
from starfree.base.text import json_text
from starfree.checks import formats
from starfree.checks.cache import FOLDER, Cache
from starfree.checks.config import FILE, find_config, jobs_of, read_jobs
from starfree.checks.job import BAD_INPUT, DEFECT, UNKNOWN, Job, Outcome, is_inline
from starfree.checks.workers import RESIDENT, Workers, lost, run_resident
from starfree.report.write import check_outputs, write_report

if TYPE_CHECKING:
    from starfree.sources import Options

File: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Checked(Result):
    """An outcome for each model of each check, in the order of the configuration."""

    outcomes: tuple[Outcome, ...]

    @property
    def exit_code(self) -> int:
        """The gravest of the outcomes' codes: a run that is incomplete, then a refutation, then an open question."""
        return max((outcome.exit_code for outcome in self.outcomes), key=(0, UNKNOWN, 1, BAD_INPUT, DEFECT).index)

    def __bool__(self) -> bool:
        return self.exit_code == 0

    def to_json(self) -> dict[str, Any]:
        checks = [outcome.to_json() for outcome in self.outcomes]
        return {"passed": bool(self), "counts": formats.tally(self.outcomes), "checks": checks}

    def __str__(self) -> str:
        details = [f"{outcome.titled()}\n" for outcome in self.outcomes if outcome.exit_code]
        summary = table([formats.HEADER, *map(formats.row, self.outcomes)])
        return "\n".join([*details, summary, "", formats.headline(self.outcomes)])


def run_checks(
    config: File | Mapping[str, Any] | None = None,
    *,
    jobs: int = 1,
    executor: Executor | None = None,
    cache: File | bool = True,
    timeout: float | None = None,
    output: File | None = None,
    junit: File | None = None,
    markdown: File | None = None,
    report: File | None = None,
    progress: Progress | None = None,
) -> Checked:
    """Run the checks in a file, or in a mapping of the same shape whose paths start at the current folder.

    `jobs` run at once, unless an `executor` is given; its workers must see the same files under the same paths.
    `timeout` replaces that of every check. `output` gets JSON.
    """
    if jobs < 1:
        raise InputError(f"the number of jobs is {jobs}", "Give 1 or more.")
    Budget.of(timeout)  # refuses one that is not positive
    if isinstance(config, Mapping):
        work, inputs = jobs_of(config, Path(), "the configuration"), []
    else:
        work, inputs = read_jobs(path := find_config(config)), [path]
    work = [replace(job, timeout=timeout or job.timeout, illustrated=bool(report)) for job in work]
    inputs += [file for job in work for file in job.named_files()]
    check_outputs([output, junit, markdown, report], inputs)

    folder = None if cache is False else os.path.abspath(Path(work[0].root, FOLDER) if cache is True else cache)
    found = Checked(outcomes=tuple(_outcomes(work, jobs, executor, folder, progress)))
    for file, render in ((junit, formats.junit), (markdown, formats.markdown)):
        if file:
            write_atomically(Path(file), render(found.outcomes), inputs)
    if output:
        write_atomically(Path(output), json_text(found.to_json()) + "\n", inputs)
    notes = [f"wrote {file}" for file in (output, junit, markdown) if file]
    notes += [write_report(report, lambda: formats.html(found.outcomes), inputs)] if report else []
    return replace(found, notes=tuple(notes))


def _outcomes(
    work: Sequence[Job], jobs: int, executor: Executor | None, folder: str | None, progress: Progress | None
) -> list[Outcome]:
    cache = Cache(folder) if folder else None
    done = {k: found for k, job in enumerate(work) if cache and (found := cache.find(job))}
    futures: dict[Future[Outcome], int] = {}
    with _submitter(jobs, executor, folder) as submit:
        try:
            for k in (k for k in range(len(work)) if k not in done):
                futures[submit(work[k])] = k
            for future in as_completed(futures):
                k = futures[future]
                try:
                    done[k] = future.result()
                except Exception as error:
                    done[k] = lost(work[k], f"the executor gave {error!r}")
                if progress:
                    progress(f"{len(done):,} of {len(work):,} done: {work[k].model} {done[k].status}")
        finally:
            for future in futures:
                future.cancel()
    return [done[k] for k in range(len(work))]


@contextlib.contextmanager
def _submitter(jobs: int, executor: Executor | None, folder: str | None) -> Iterator[Callable[[Job], Future[Outcome]]]:
    if executor:
        try:
            yield lambda job: executor.submit(run_resident, job, folder)
        finally:
            RESIDENT.release()
    else:
        with ThreadPoolExecutor(jobs) as threads, contextlib.closing(Workers()) as workers:
            yield lambda job: threads.submit(workers.run, job, folder)


@dataclass(frozen=True, kw_only=True)
class Initialised(Result):
    files: tuple[str, ...]
    advice: str

    def __str__(self) -> str:
        return "\n".join([*(f"wrote {file}" for file in self.files), self.advice])


_DESCRIPTION = """\
# What the tokens of this model mean. Check every line: a verdict is about the model as it is described here.
# Token ids that frame each word (BOS, CLS, EOS) go in prefix = [...] or suffix = [...], and not under [tokens].
{keys}"""
_CONFIGURATION = """\
timeout = 60      # seconds for each model
unknown = "fail"  # or "allow": whether a check that is neither proved nor refuted fails the build

# Each check has one property: equiv, implies, implied_by, empty, class, compression, robust or next_token.
[[check]]
name = "{name}"
models = {models}
{property}
"""


def init_project(model: File, spec: str | None = None, config: File = FILE, **options: Unpack[Options]) -> Initialised:
    """Write a description for `model` unless it has one, and a `config` that checks it against `spec`.

    No file is ever replaced.
    """
    from starfree.extract.description import METADATA_KEY
    from starfree.extract.draft import draft_description
    from starfree.extract.read import read_model
    from starfree.sources import Request

    path, config, texts = Path(model), Path(config), dict[Path, str]()
    proto, sidecar, given = read_model(path)[0], path.with_suffix(".toml"), dict(options.get("overrides") or {})
    if options.get("description"):
        raise InputError("init writes the description beside the model", "Leave out --description.")
    advice = "Now run `starfree check`."
    if not (sidecar.exists() or any(entry.key == METADATA_KEY for entry in proto.metadata_props)):
        drafted = draft_description(proto, str(path), given)
        texts[sidecar], options["overrides"] = (
            _DESCRIPTION.format(keys=drafted.to_toml()),
            tomllib.loads(drafted.to_toml()),
        )
        if "tokens" not in given:
            advice = f"Name the symbols in {sidecar}, and check its other lines. Then run `starfree check`."
    elif given:
        raise InputError(f"{path} has a description already", "Edit that, and leave out the flags that describe it.")
    if sidecar not in texts or "tokens" in given:  # until the symbols have names, the specification cannot be read
        Request(options).languages(path, *filter(None, [spec]))
    if not config.exists():
        texts[config] = _configuration(path, spec, config.parent)
    elif not texts or spec:
        raise InputError(f"{config} exists already", "Add a [[check]] to it by hand.")
    check_outputs([sidecar, config] if len(texts) > 1 else texts)
    for file, text in texts.items():
        write_atomically(file, text)
    return Initialised(files=tuple(map(str, texts)), advice=advice)


def _configuration(model: Path, spec: str | None, root: Path) -> str:
    def string(text: str) -> str:
        return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")

    def relative(path: File) -> str:
        return Path(os.path.relpath(path, root)).as_posix()

    if spec:
        name, line = "specification", f"equiv = {string(spec if is_inline(spec) else relative(spec))}"
    else:
        name, line = "star-free", 'class = "star-free"  # or, for instance: equiv = "ltl:G(a -> F b)"'
    return _CONFIGURATION.format(name=name, models=string(glob.escape(relative(model))), property=line)
