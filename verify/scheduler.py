"""Run several tasks by turns, so that the first to succeed ends them all.

Each task has a thread, but only one thread runs at a time: a task gives way inside `Budget.check`. So tasks may
share tables without locks, and the calling thread stays free for Ctrl-C and the deadline.

A thread inside a long native call cannot be stopped, so it may outlive the deadline. It ends at its next
`Budget.check`. Until then it may still write to shared tables, so all further work on programs waits for it.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from starfree.base import limits
from starfree.base.budget import Budget
from starfree.base.errors import LimitReached, OutOfTime, StartAgain, Undecided, is_out_of_memory

T = TypeVar("T")

TURN = 0.1  # seconds
HURRY, HURRIED_SHARE = 10.0, 8.0  # for so many seconds, once, a task that is near its end has its share multiplied
GREEDY = 100 << 20  # bytes. Meanwhile, any other task that has taken more waits
GRACE = 3.0  # past the deadline, for a task that is inside a long native call

_stragglers: set[threading.Thread] = set()  # told to stop, but not ended yet


class _Stopped(BaseException):
    """Unwinds a task that is no longer wanted. No handler in a task catches it."""


class Load(NamedTuple):
    """The state of other processes that do the same work."""

    grown: int = 0  # bytes
    hurrying: bool = False  # whether any of their tasks is


@dataclass(eq=False)
class Task:
    """A piece of work that starts once the others have had `delay` seconds, and gets time in proportion to `share`."""

    name: str
    work: Callable[[Budget], None]
    delay: float = 0.0
    share: float = 1.0
    spent: float = field(default=0.0, init=False)
    ended: bool = field(default=False, init=False)
    away: bool = field(default=False, init=False)  # another process has it, so it gets no turns here
    error: BaseException | None = field(default=None, init=False)
    hurried_from: float = field(default=math.inf, init=False)  # seconds spent
    grown: int = field(default=0, init=False)  # bytes by which the process grew in its turns

    @property
    def hurrying(self) -> bool:
        return not (self.ended or self.away) and 0 <= self.spent - self.hurried_from < HURRY

    @property
    def due(self) -> float:
        """The task with the least of these has the next turn."""
        hurried = min(max(self.spent - self.hurried_from, 0), HURRY)
        return self.delay + (self.spent - hurried + hurried / HURRIED_SHARE) / self.share

    def hurry(self) -> None:
        self.hurried_from = min(self.hurried_from, self.spent)


class _Worker:
    def __init__(self, task: Task, budget: Budget) -> None:
        self.task, self.stop, self.until = task, False, 0.0
        self.over_memory = False  # set once it has taken the engines past their memory
        self.go, self.back = threading.Semaphore(0), threading.Semaphore(0)
        own = replace(budget, pause=self._pause, hurry=task.hurry)
        self.thread = threading.Thread(target=self._run, args=[own], daemon=True)
        self.thread.start()

    def _run(self, budget: Budget) -> None:
        self.go.acquire()
        try:
            retry_on_rebuild(self.task.work, budget)
        except Undecided as error:
            self.task.error = error.with_traceback(None)  # which would keep the task's arrays alive
        except BaseException as error:
            starved = LimitReached("the memory ran out", "Bound the claim with --max-length.")
            self.task.error = starved if is_out_of_memory(error) else error
        self.task.ended = True
        self.back.release()

    def _pause(self) -> None:
        if threading.current_thread() is not self.thread:
            return
        if not self.stop and time.monotonic() > self.until:
            self.back.release()
            self.go.acquire()
        if self.stop:
            raise _Stopped
        if self.over_memory:
            cause = f"the engines together grew past the limit of {limits.ALL_ENGINES_BYTES >> 20:,} MiB"
            raise LimitReached(cause, "Bound the claim with --max-length, or choose one engine with --engine.")

    def turn(self, budget: Budget) -> None:
        began = time.monotonic()
        self.until = began + TURN
        self.go.release()
        while not self.back.acquire(timeout=TURN):
            # Inside another task, giving up would let that task's rivals run beside this thread.
            if budget.pause is None and time.monotonic() > budget.deadline + GRACE:
                break
        self.task.spent += time.monotonic() - began


def memory() -> int:
    """The bytes that this process holds."""
    import psutil

    return int(psutil.Process().memory_info().rss)


def _await_stragglers(budget: Budget) -> None:
    """Wait for threads that outlived their deadline. A task need not, since the call that started it did."""
    for thread in list(_stragglers) if budget.pause is None else ():
        while thread.is_alive() and thread is not threading.current_thread():
            budget.check()
            thread.join(TURN)
        if not thread.is_alive():
            _stragglers.discard(thread)


def take_turns(
    tasks: Sequence[Task], done: Callable[[], bool], budget: Budget, elsewhere: Callable[[], Load] = Load
) -> list[Undecided]:
    """Run the tasks until `done`, the deadline, or the end of all. Returns the reasons of those that gave up."""
    workers: dict[Task, _Worker] = {}
    late: list[Undecided] = []
    used: list[int] = []  # bytes of memory, first and last measured
    try:
        _await_stragglers(budget)
        while not done() and not all(task.ended for task in tasks):
            budget.check()
            active = [task for task in tasks if not (task.ended or task.away)]
            if elsewhere().hurrying or any(task.hurrying for task in active):
                active = [task for task in active if task.hurrying or task.grown <= GREEDY]
            if not active:
                time.sleep(TURN / 10)
                continue
            task = min(active, key=lambda task: task.due)
            if task not in workers:
                workers[task] = _Worker(task, budget)
            workers[task].turn(budget)
            if not done():  # so that a claim that is settled in one turn does not import psutil
                now, room = memory(), limits.ALL_ENGINES_BYTES - elsewhere().grown
                workers[task].over_memory |= bool(used) and now > max(used[-1], used[0] + room)
                task.grown += now - used[-1] if used else 0
                used[1:] = [now]
            if task.error and not isinstance(task.error, Undecided):
                raise task.error
    except OutOfTime as error:
        late.append(error)
    finally:
        for worker in workers.values():  # one at a time, since they share tables
            worker.stop = True
            worker.go.release()
            worker.thread.join(None if budget.pause else TURN * 5)
            if worker.thread.is_alive():
                _stragglers.add(worker.thread)
    reasons = [task.error for task in tasks if isinstance(task.error, Undecided)] + late
    return list({reason.cause: reason for reason in reasons}.values())


def retry_on_rebuild(work: Callable[[Budget], T], budget: Budget) -> T:
    """Call `work`, and call it again each time it raises `StartAgain`."""
    _await_stragglers(budget)
    while True:
        try:
            return work(budget)
        except StartAgain:
            budget.check()
