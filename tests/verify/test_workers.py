"""Racing engines in processes, and splitting their work. Workers may be lost, but no verdict may change."""

import itertools
import math
import pickle
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import starfree
from starfree.automata.moore import Moore
from starfree.base import processes
from starfree.base.budget import Budget
from starfree.base.errors import InputError, Undecided
from starfree.base.processes import Child, Lost
from starfree.sources import Request
from starfree.verify import copies, race, split
from starfree.verify.claim import Claim, Evidence
from starfree.verify.engines.search import exhaustive
from starfree.verify.engines.search.words import Words
from starfree.verify.engines.table import Engine, named
from starfree.verify.race import Race
from starfree.verify.split import Split

MODELS = Path(__file__).parent.parent / "data" / "models"
HARD, SOFT = MODELS / "uhat_abstar_flip.onnx", MODELS.parent / "softmax" / "sinusoidal_ends_ab.onnx"


class Inline(Executor):
    """Answers at once, so that it takes every piece that it is offered. It loses each call whose number is `lost`."""

    def __init__(self, lost=lambda number: False):
        self.lost, self.numbers, self.answered = lost, itertools.count(), 0

    def submit(self, function, /, *arguments):
        future = Future()
        if self.lost(next(self.numbers)):
            future.set_exception(OSError("gone"))
        else:
            future.set_result(pickle.loads(pickle.dumps(function(*pickle.loads(pickle.dumps(arguments))))))
            self.answered += future.result() is not None
        return future


class Silent(Executor):
    def submit(self, function, /, *arguments):
        return Future()


def square(number, budget):
    if number == 40:
        raise Undecided("forty")
    return number * number


def squarer():
    return square


@pytest.mark.parametrize("make", [Inline, Silent, partial(Inline, lambda k: k % 5 == 3), ThreadPoolExecutor])
def test_results_and_obstacles_come_in_order_whatever_the_workers_do(make):
    found = []
    with (
        make() as executor,
        Split(square, squarer, Budget(jobs=3, executor=executor), []) as work,
        pytest.raises(Undecided, match="forty"),
    ):
        found.extend(work.map(itertools.count()))
    assert found == [k * k for k in range(40)]


def test_a_worker_with_another_runtime_is_not_believed(monkeypatch):
    settings, notes = iter(["onnxruntime 1", "onnxruntime 2"]), []
    monkeypatch.setattr(copies, "_setting", lambda: next(settings))
    with ThreadPoolExecutor(1) as pool:
        executor = Inline()
        executor.submit = lambda *call: (future := pool.submit(*call), future.exception())[0]
        with Split(square, squarer, Budget(jobs=1, executor=executor), notes, depth=1) as work:
            assert list(work.map(range(5))) == [0, 1, 4, 9, 16]
    assert len(notes) == 1 and "onnxruntime 2" in notes[0]


def test_spans_of_words_partition_them():
    random = np.random.default_rng(0)
    for _ in range(30):
        machine = Moore(("a", "b", "c"), random.integers(4, size=(4, 3)), random.integers(2, size=4))
        words, length = Words(3, machine), int(random.integers(6))
        expected = [list(word) for word in itertools.product(range(3), repeat=length) if machine.label(word)]
        cuts = [0, *sorted(random.integers(len(expected) + 1, size=3)), math.inf]
        for start, stop in itertools.pairwise(cuts):
            found = [word for block in words.blocks(length, start, stop) for word in block.tolist()]
            assert found == expected[start : min(stop, len(expected))]


@pytest.mark.parametrize("operand", [HARD, "ltl:G(a -> X b) & F a", "re:(ab)*"])
def test_a_copy_labels_words_as_its_original_does(operand):
    _, original = Request({"alphabet": ["b", "a"]}).languages("re:a|b", operand)
    original.automaton(Budget())
    copy = copies.unpickled(copies.pickled(original.recipe()))
    words = np.array(list(itertools.product(range(2), repeat=4)))
    assert copy.label_all(words).tolist() == original.label_all(words).tolist()
    assert (copy.alphabet, copy.judges_empty) == (original.alphabet, original.judges_empty)


@pytest.mark.slow
@pytest.mark.parametrize("lost", [lambda k: False, lambda k: k == 4])
@pytest.mark.parametrize(
    ("model", "spec", "engine", "length"),
    [(HARD, "re:(ab)*", "search", 10), (HARD, "re:(ab)*|b{9}", "search", 9), (SOFT, "re:.*ab", "bounds", 7)],
)
def test_a_split_claim_has_the_verdict_of_one_core(model, spec, engine, length, lost, monkeypatch):
    monkeypatch.setattr(exhaustive, "SPAN_SECONDS", 0)  # a fast machine would run each length as one span
    ask = partial(starfree.verify_equiv, model, spec, engine=engine, max_length=length)
    alone, shared = ask(jobs=1), ask(jobs=2, executor=(executor := Inline(lost)))
    assert alone.verdict != "unknown" and (executor.answered or shared.fails)
    assert (shared.verdict, shared.lengths, shared.shortest) == (alone.verdict, alone.lengths, alone.shortest)
    assert shared.fails or split.ELSEWHERE in shared.assumptions


def test_listed_words_are_split_too(tmp_path):
    (texts := tmp_path / "words.txt").write_text("\n".join(map("".join, itertools.product("ab", repeat=8))))
    ask = partial(starfree.verify_equiv, HARD, "re:(ab)*|b*", on=texts, all=True)
    alone, shared = ask(), ask(jobs=2, executor=(executor := Inline(lambda k: k == 3)))
    assert executor.answered and shared.fails and shared.differing == alone.differing
    assert any("a worker was lost" in note for note in shared.notes)


def raced(operands, monkeypatch, meddle=lambda race: None):
    """Race SAT against an engine that never ends. SAT has no turn here until it has been away."""

    def endless(evidence, budget):
        while True:
            budget.check()

    monkeypatch.setattr(processes, "WATCH", 0)
    monkeypatch.setattr(Engine, "load", lambda self, load=Engine.load: load(self) if self.moves else endless)
    evidence = Evidence(Claim("equiv", tuple(Request({}).languages(*operands)), certify=True))
    (sat,), stays = named(["sat"]), named(["explicit"])[0]
    running = Race(evidence, [stays, sat := sat._replace(delay=1e9)], Budget.of(200, jobs=2))
    running.run(lambda: meddle(running) or evidence.settled)
    return evidence, running.tasks[sat]


@pytest.mark.slow
def test_a_racer_proves_and_refutes(monkeypatch):
    proved, task = raced([HARD, "re:(ab)*"], monkeypatch)
    assert proved.holds and proved.proof.engine == "sat" and proved.proof.premises.margins and not task.spent
    assert [witness.kind for witness in proved.proof.witnesses] == ["invariant"]
    refuted, _ = raced(["ltl:F(a & X b)", "ltl:F(a & X b) | (b & X(b & X a))"], monkeypatch)
    assert refuted.settled and len(refuted.counterexample) == 3


@pytest.mark.slow
def test_the_engines_of_a_dead_racer_go_on_here(monkeypatch):
    def give_work(self, racer, real=Race._give_work):
        racer.child.kill()
        real(self, racer)
        for engine in racer.engines:
            self.tasks[engine].delay = 0

    monkeypatch.setattr(race.Race, "_give_work", give_work)
    evidence, task = raced(["ltl:F a", "ltl:!G !a"], monkeypatch)
    assert evidence.holds and task.spent and not task.away


def test_a_child_answers_until_it_dies():
    child = Child(quiet=True)
    assert child.submit(divmod, 7, 2).result() == (3, 1)
    with pytest.raises(Lost, match="exit code 1"):
        child.call(divmod, 7, 0)
    child.close()


@pytest.mark.parametrize("jobs", ["0", "-1", "two", "1e9", "5000"])
def test_a_bad_number_of_jobs_is_refused(jobs, monkeypatch):
    monkeypatch.setenv("STARFREE_JOBS", jobs)
    with pytest.raises(InputError, match="STARFREE_JOBS"):
        starfree.verify_empty("re:a")
