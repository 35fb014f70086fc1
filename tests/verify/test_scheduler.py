"""The scheduler, and what an engine's evidence may and may not become."""

import mmap
import threading
from types import SimpleNamespace

import pytest

import starfree
from starfree.base import budget as budget_module
from starfree.base import limits
from starfree.base.budget import Budget
from starfree.base.errors import OutOfTime, StartAgain, Undecided
from starfree.verify import scheduler
from starfree.verify.scheduler import Task, take_turns


def endless(budget):
    while True:
        budget.check()


def test_the_first_to_succeed_ends_the_others():
    found, tasks = [], [Task("endless", endless)]
    tasks.append(Task("quick", found.append, delay=0.05))
    assert take_turns(tasks, lambda: bool(found), Budget.of(60)) == []
    assert all(task.ended for task in tasks)


def test_giving_up_and_the_deadline_are_reasons_but_a_defect_is_raised():
    def fail(error):
        def work(budget):
            raise error

        return Task("failing", work)

    reasons = take_turns([fail(Undecided("why")), fail(MemoryError()), Task("endless", endless)], bool, Budget.of(0.5))
    assert [reason.cause for reason in reasons[:2]] == ["why", "the memory ran out"]
    assert isinstance(reasons[2], OutOfTime)
    with pytest.raises(AssertionError):
        take_turns([fail(AssertionError())], bool, Budget.of(60))


def test_a_task_starts_again_when_a_program_is_rebuilt():
    attempts = []

    def work(budget):
        attempts.append(budget)
        if len(attempts) < 3:
            raise StartAgain("rebuilt")

    assert (take_turns([Task("retrying", work)], bool, Budget.of(60)), len(attempts)) == ([], 3)


def test_unknown_is_no_truth_value():
    found = starfree.verify_equiv("re:a*", "re:a*a*", engine="search", timeout=0.5, alphabet="ab")
    assert (found.verdict, found.exit_code, found.holds, found.fails) == ("unknown", 3, False, False)
    with pytest.raises(TypeError):
        bool(found)


def test_the_task_that_grows_past_the_memory_limit_is_stopped(monkeypatch):
    peak, found = [0], []
    monkeypatch.setattr(scheduler, "memory", lambda: peak[0])

    def grow(budget):
        while True:
            peak[0] += limits.ALL_ENGINES_BYTES + 1
            budget.check()

    (reason,) = take_turns([Task("growing", grow), Task("small", found.append, delay=0.05)], bool, Budget.of(60))
    assert "MiB" in reason.cause and found


def test_memory_that_was_given_back_does_not_raise_the_next_ceiling():
    before = scheduler.memory()
    with mmap.mmap(-1, 64 << 20) as block:  # not from malloc, which may keep what is freed
        block[:: mmap.PAGESIZE] = b"x" * (len(block) // mmap.PAGESIZE)
        grown = scheduler.memory()
    assert grown - before > 32 << 20 and grown - scheduler.memory() > 32 << 20


def test_no_work_starts_while_a_thread_outlives_its_deadline(monkeypatch):
    monkeypatch.setattr(scheduler, "GRACE", 0)
    native, order, clock = threading.Event(), [], [0.0]
    for module in (scheduler, budget_module):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def stuck(budget):
        clock[0] = 2.0
        native.wait()
        order.append("late write")
        budget.check()

    (reason,) = take_turns([Task("stuck", stuck)], bool, Budget(1.0))
    try:
        assert isinstance(reason, OutOfTime)
        with pytest.raises(OutOfTime):
            scheduler.retry_on_rebuild(order.append, Budget(1.0))
    finally:
        threading.Timer(0.05, native.set).start()
    take_turns([Task("next", lambda budget: order.append("next"))], bool, Budget())
    assert order == ["late write", "next"]


def test_a_task_that_hurries_gets_a_larger_share_once_and_for_a_while():
    task = Task("near its end", endless, delay=1.0, share=2.0)
    task.spent = 4.0
    task.hurry()
    task.spent += scheduler.HURRY
    assert task.due == (hurried := 3.0 + scheduler.HURRY / scheduler.HURRIED_SHARE / 2)
    task.hurry()
    task.spent += 2.0
    assert task.due == hurried + 1.0


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_task_that_holds_much_memory_waits_while_another_hurries(elsewhere):
    order = []
    greedy, other = (
        Task(name, lambda _, name=name: order.append(name), k) for k, name in enumerate(["greedy", "other"])
    )
    greedy.grown = scheduler.GREEDY + 1
    if not elsewhere:
        other.hurry()
    take_turns([greedy, other], bool, Budget.of(60), lambda: scheduler.Load(hurrying=elsewhere and not order))
    assert order == ["other", "greedy"]
