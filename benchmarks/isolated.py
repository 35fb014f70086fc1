"""Run one measurement in a process of its own, so that its time and peak memory are its alone."""

from __future__ import annotations

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Cost(NamedTuple):
    seconds: float  # of CPU, after imports
    megabytes: float


def _measure(work: Callable[[], T]) -> tuple[T, Cost]:
    import starfree.extract.lift.walk
    import starfree.extract.tables.tabulate  # noqa: F401

    start = time.process_time()
    result = work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return result, Cost(time.process_time() - start, peak)


def isolated(work: Callable[[], T]) -> tuple[T, Cost]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, work).result()
