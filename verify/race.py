"""Race engines in processes. Once a claim has proved slow, each free core takes some of its engines.

A racer is a child process with its own copy of the claim. It swaps `News` with this process ten times a second, and
its counterexamples are replayed here. The engines that it took stay paused here, so they go on from where they were if
it dies.
"""

from __future__ import annotations

import queue
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

from starfree.automata.alphabet import Word
from starfree.base.budget import Budget
from starfree.base.errors import Declined, LimitReached, OutOfTime, Undecided
from starfree.base.processes import Child, FreeCores, Lost
from starfree.verify.claim import Claim, Evidence
from starfree.verify.copies import pickled, unpickled
from starfree.verify.engines.table import Engine
from starfree.verify.premises import Proof
from starfree.verify.scheduler import GRACE, TURN, Load, Task, memory, take_turns

MOST_SPENT = 3.0  # seconds. An engine starts afresh in a racer, so one that has had more stays here


class News(NamedTuple):
    """What one process knows of the claim."""

    proof: Proof
    counterexample: Word | None
    refuter: str
    leads: tuple[Word, ...]
    notes: tuple[str, ...]
    load: Load  # of the other processes, as the receiver sees it

    @classmethod
    def of(cls, evidence: Evidence, load: Load) -> News:
        found = evidence.proof, evidence.counterexample, evidence.refuter
        return cls(*found, tuple(evidence.leads), tuple(evidence.notes), load)

    def after(self, known: float) -> News:
        """The news for a process that has a proof up to that length. Witnesses may be large, so they travel once."""
        return self._replace(proof=replace(self.proof, witnesses=())) if self.proof.length <= known else self

    def add_to(self, evidence: Evidence, ties: bool = False) -> None:
        if self.counterexample not in (None, evidence.counterexample):
            evidence.refute(self.counterexample or (), self.refuter, ties and self.refuter == evidence.refuter)
        evidence.cover(self.proof)
        evidence.leads += [lead for lead in self.leads if lead not in evidence.leads]
        evidence.notes += [note for note in self.notes if note not in evidence.notes]


class Report(NamedTuple):
    """A racer's answer."""

    news: News
    ended: dict[Engine, Undecided | None]  # with the reason, if the engine gave up
    progress: str = ""
    over: bool = False
    defect: str = ""  # the traceback of a broken invariant


def task_of(engine: Engine, evidence: Evidence) -> Task:
    return Task(engine.name, partial(_start, engine, evidence), engine.delay, engine.share)


def _start(engine: Engine, evidence: Evidence, budget: Budget) -> None:
    try:
        if engine.reads == "runs" and evidence.claim.arithmetic == "real":
            raise Declined("it runs the files, which says nothing about exact arithmetic")
        engine.load()(evidence, budget)
    except Declined as refusal:
        raise Declined(f"the {engine.name} engine declines: {refusal.cause}", "Use --engine auto.") from None


@dataclass
class _Racer:
    """A child, as its parent sees it."""

    child: Child
    answer: Future[Report | None]
    engines: list[Engine] = field(default_factory=list)
    last: Report | None = None
    known: float = -1  # the length of the furthest proof that it has been sent


class Race:
    """Runs the engines by turns, here and in racers."""

    def __init__(self, evidence: Evidence, engines: Sequence[Engine], budget: Budget) -> None:
        self.evidence, self.budget = evidence, budget
        self.tasks = {engine: task_of(engine, evidence) for engine in engines}
        self._racers: list[_Racer] = []
        self._cores, self._floor = FreeCores(budget), 0
        # A claim inside an engine has that engine's turns only. A random model may not give a replay the same label.
        self._may_start = budget.pause is None and not any(each.random_nodes for each in evidence.claim.languages)

    def run(self, finished: Callable[[], bool]) -> list[Undecided]:
        """Go on until `finished`, and stop the racers. Returns the reasons of the engines that gave up."""

        def done() -> bool:
            # Past the grace, an engine may still be running, and a replay would share its tables.
            if not finished() and time.monotonic() < self.budget.deadline + GRACE:
                self._attend()
            return finished()

        try:
            return take_turns(list(self.tasks.values()), done, self.budget, self._others)
        finally:
            for racer in self._racers:
                racer.child.close()

    def _others(self, but: _Racer | None = None, *more: Load) -> Load:
        loads = [*more, *(each.last.news.load for each in self._racers if each.last and each is not but)]
        return Load(sum(each.grown for each in loads), any(each.hurrying for each in loads))

    def _attend(self) -> None:
        for racer in [each for each in self._racers if each.answer.done()]:
            try:
                self._hear(racer, racer.answer.result())
            except Lost as death:
                self.evidence.notes.append(f"a worker was lost, and its engines went on here: {death}")
                self._may_start = False
                self._dismiss(racer)
        if self._may_start and any(task.spent for task in self.tasks.values()) and self._to_hand_over():
            waiting = sum(not each.engines for each in self._racers)
            for _ in range(min(self._cores.take(len(self._racers)), len(self._movable()) - waiting)):
                self._launch()

    @cached_property
    def _claim(self) -> bytes | None:
        return pickled(self.evidence.claim.recipe())

    def _launch(self) -> None:
        try:
            if self._claim:
                self._racers.append(_Racer(child := Child(quiet=True), child.submit(_load, self._claim)))
                self._floor = self._floor or memory()
        except OSError:  # no more processes are to be had
            self._may_start = False

    def _here(self) -> list[Engine]:
        return [engine for engine, task in self.tasks.items() if not (task.ended or task.away)]

    def _movable(self) -> list[Engine]:
        here = [each for each in self._here() if each.moves and not self.tasks[each].hurrying]
        movable = [each for each in here if self.tasks[each].spent <= MOST_SPENT]
        return sorted(movable, key=lambda each: each.moves)

    def _to_hand_over(self, racers: int = 1) -> list[Engine]:
        """Choose an even share of the engines that are here, for one of so many idle racers. One always stays."""
        here, chosen = self._here(), list[Engine]()
        room = sum(each.share for each in here) / (racers + 1)
        for engine in self._movable():
            if len(chosen) + 1 < len(here) and (not chosen or engine.share / 2 <= room):
                chosen.append(engine)
                room -= engine.share
        return chosen

    def _hear(self, racer: _Racer, report: Report | None) -> None:
        if report is None:
            self._give_work(racer)
            return
        assert not report.defect, f"in another process: {report.defect}"
        if not racer.last or racer.last.news[:-1] != report.news[:-1]:
            report.news.add_to(self.evidence, ties=True)
        for engine, reason in report.ended.items():
            self.tasks[engine].ended, self.tasks[engine].error = True, reason
        if report.progress and self.budget.progress and not self._here():
            self.budget.progress(report.progress)
        racer.last = report
        if report.over:
            self._dismiss(racer)
        else:
            racer.answer = racer.child.submit(_swap, self._news(racer))

    def _news(self, racer: _Racer) -> News:
        news = News.of(self.evidence, self._others(racer, _load_of(self.tasks.values(), self._floor)))
        known, racer.known = max(racer.known, racer.last.news.proof.length if racer.last else -1), news.proof.length
        return news.after(known)

    def _give_work(self, racer: _Racer) -> None:
        racer.engines = self._to_hand_over(sum(not each.engines for each in self._racers))
        for engine in racer.engines:
            self.tasks[engine].away = True
        if racer.engines:
            racer.answer = racer.child.submit(_begin, racer.engines, self._news(racer), self.budget.remaining)
        else:
            self._dismiss(racer)

    def _dismiss(self, racer: _Racer) -> None:
        racer.child.close()
        self._racers.remove(racer)
        for engine in racer.engines:
            self.tasks[engine].away = False


class _Inside:
    """The racer's side. The engines run in the background, so that calls are answered while one is at work."""

    current: _Inside

    def __init__(self, claim: Claim) -> None:
        self.evidence, self.inbox, self.over = Evidence(claim), queue.SimpleQueue[News](), threading.Event()
        self.tasks: dict[Engine, Task] = {}
        self.floor, self.elsewhere, self.progress = memory(), Load(), ""
        self.report = self._snapshot()

    def run(self, seconds: float) -> None:
        budget = Budget(progress=partial(setattr, self, "progress"), jobs=1).within(seconds)
        try:
            take_turns(list(self.tasks.values()), self._done, budget, lambda: self.elsewhere)
            self.report = self._snapshot()._replace(over=True)
        except BaseException:
            self.report = self.report._replace(defect=traceback.format_exc())
        self.over.set()

    def _done(self) -> bool:
        while not self.inbox.empty():
            (news := self.inbox.get()).add_to(self.evidence)
            self.elsewhere = news.load
        self.report = self._snapshot()
        return self.evidence.settled

    def _snapshot(self) -> Report:
        ended = {
            engine: _plain(task.error) if isinstance(task.error, Undecided) else None
            for engine, task in self.tasks.items()
            if task.ended and isinstance(task.error, Undecided | None)
        }
        return Report(News.of(self.evidence, _load_of(self.tasks.values(), self.floor)), ended, self.progress)


def _load_of(tasks: Iterable[Task], floor: int) -> Load:
    return Load(max(0, memory() - floor), any(task.hurrying for task in tasks))


def _plain(reason: Undecided) -> Undecided:
    """The reason without whatever its own class holds, so that it can be pickled."""
    kind = next(kind for kind in (Declined, LimitReached, OutOfTime, Undecided) if isinstance(reason, kind))
    return kind(reason.cause, reason.remedy)


def _load(claim: bytes) -> None:
    _Inside.current = _Inside(unpickled(claim))


def _begin(engines: Sequence[Engine], news: News, seconds: float) -> Report:
    inside = _Inside.current
    inside.tasks = {engine: task_of(engine, inside.evidence) for engine in engines}
    inside.inbox.put(news)
    threading.Thread(target=inside.run, args=[seconds], daemon=True).start()
    return _swap(news)


def _swap(news: News) -> Report:
    inside = _Inside.current
    inside.inbox.put(news)
    inside.over.wait(TURN)
    report = inside.report  # the parent adds each report to its evidence before it sends more news
    return report._replace(news=report.news.after(news.proof.length))
