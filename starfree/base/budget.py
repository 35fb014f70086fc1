"""Time budgets and progress. Every loop that can run long calls `Budget.check`."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from starfree.base import limits
from starfree.base.errors import InputError, OutOfTime

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Budget:
    """A deadline on `time.monotonic`, and where to report progress. The default never runs out."""

    deadline: float = math.inf
    progress: Progress | None = None
    pause: Callable[[], None] | None = None  # set by the scheduler: gives other engines their turn

    @classmethod
    def of(cls, seconds: float | None, progress: Progress | None = None) -> Budget:
        if seconds is not None and not seconds > 0:
            raise InputError(f"the timeout is {seconds}", "Give a positive number of seconds.")
        return cls(time.monotonic() + (limits.SECONDS if seconds is None else seconds), progress)

    @property
    def remaining(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    def check(self) -> None:
        """Raise `OutOfTime` past the deadline. Call it every 0.1 s or so, with shared tables in a valid state."""
        if self.pause:
            self.pause()
        if time.monotonic() > self.deadline:
            raise OutOfTime("the time ran out", "Raise --timeout, or bound the claim with --max-length.")

    def report(self, message: str) -> None:
        """Say what is going on, then `check`. The listener decides how often to show it."""
        if self.progress:
            self.progress(message)
        self.check()

    def within(self, seconds: float) -> Budget:
        """A part of this budget."""
        return replace(self, deadline=min(self.deadline, time.monotonic() + seconds))


UNLIMITED = Budget()
