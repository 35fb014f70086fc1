"""Many checks at once, for CI and for sweeps."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from starfree.api.results import Result, table
from starfree.base.budget import Budget, Progress
from starfree.base.errors import BAD_INPUT, DEFECT, UNKNOWN, InputError
from starfree.base.files import File, check_outputs, write_atomically
from starfree.base.text import json_text
from starfree.checks import formats
from starfree.checks.cache import FOLDER, Cache
from starfree.checks.config import find_config, jobs_of, read_jobs
from starfree.checks.job import Job, Outcome
from starfree.checks.workers import RESIDENT, Workers, lost, run_resident
from starfree.report.write import write_report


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
