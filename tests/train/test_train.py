"""`train`: its refusals and its loop need no torch; the tests that really train are marked `external`."""

import itertools
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

import starfree as api
from starfree.api.fitting import target_machine
from starfree.base.budget import UNLIMITED, Budget
from starfree.base.errors import OutOfTime
from starfree.extract.model import Model, load_model
from starfree.sources import Request
from starfree.train import loop
from starfree.train.data import Data
from tests.support.commands import MODELS, POLICY, ROOT, refused, starfree

CONTAINS_A = "re:(a|b|c)*a(a|b|c)*"
SMALL = ("--layers", 1, "--steps", 100)


def language(text, **options):
    return Request(options).languages(text)[0]


def policy_and_data(seed=0, longest=float("inf")):
    target = language(POLICY, alphabet=["open", "read", "write", "close"])
    return target, Data(target.automaton(UNLIMITED), seed, longest)


def example(name):
    return load_model(MODELS / f"{name}.onnx")


@pytest.mark.parametrize(
    ("arguments", "mentions"),
    [
        (["lib:parity"], ["not star-free", "gru or lstm"]),
        (["re:a*b", "--architecture", "softmax"], ["--max-length"]),
        (["re:a*b", "--architecture", "softmax", "--max-length", 100_000], ["--max-length"]),
        (["re:a*b", "--heads", 3, "--width", 16], ["multiple"]),
        (["re:a*b", "--architecture", "gru", "--heads", 2], ["no heads"]),
        (["re:a*b", "--layers", 0], ["--layers"]),
        (["re:a*b", "--width", 10**9], ["--width"]),
        (["re:a*", "--alphabet", ",".join(["a", *map(str, range(4096))])], ["4,097 symbols"]),
        (["re:a*b", "--steps", 0], ["--steps"]),
        (["re:a*b", "--penalty", "nan"], ["penalty"]),
        (["re:a*b", "--seed", -1], ["seed"]),
        (["ltl:F a", "--propositions"], ["--propositions"]),
        (["re:a*b"], ["[torch]"]),
    ],
)
def test_refusals_write_nothing(arguments, mentions, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert refused(starfree("train", *arguments, "-o", tmp_path / "m.onnx"), *mentions)
    assert not list(tmp_path.iterdir())


def test_a_description_that_the_user_wrote_is_kept(tmp_path):
    (mine := tmp_path / "m.toml").write_text("# mine")
    assert refused(starfree("train", "re:a*b", "-o", tmp_path / "m.onnx"), "m.toml")
    assert mine.read_text() == "# mine"


def test_walks_take_every_transition_and_do_not_all_end_in_the_sink():
    machine = language("lib:dyck(depth=4,kinds=1)").automaton(UNLIMITED)
    batch = Data(machine, 0).batch(256, 24)
    taken = set(zip(batch.states[:, :-1].ravel(), batch.words.ravel(), strict=True))
    assert len(taken) == machine.delta.size
    assert all((batch.labels[:, k] == machine.label_all(batch.words[:, :k])).all() for k in range(25))
    assert 0.05 < batch.labels[:, -1].mean() < 0.95


def test_batches_hold_the_wrong_words_and_keep_to_the_bound():
    _, data = policy_and_data(longest=9)
    data.add(np.array([[3, 2, 1, 0, 1, 2, 3]]))
    batches = [data.batch(8, 12).words for _ in range(20)]
    assert {words.shape[1] for words in batches} == {7, 9}
    assert all([3, 2, 1, 0, 1, 2, 3] in words.tolist() for words in batches if words.shape[1] == 7)


@pytest.mark.slow
def test_the_loop_feeds_back_wrong_words_and_stops_at_a_proof():
    (target, data), wrong = policy_and_data(), example("policy_int2")
    models = iter([wrong, right := example("policy"), example("policy_int8")])
    outcome = loop.until_proved(models, target, data, UNLIMITED)
    assert outcome.evidence.holds and outcome.model is right and outcome.rounds == 2
    assert data.wrong and all((wrong.label_all(w) != target.label_all(w)).all() for w in data.wrong.values())


@pytest.mark.slow
def test_faults_that_the_tests_miss_come_from_the_automaton(monkeypatch):
    monkeypatch.setattr(loop, "TEST_LENGTHS", (0,))
    (target, data), wrong = policy_and_data(), example("policy_int2")
    outcome = loop.until_proved([wrong], target, data, UNLIMITED)
    assert outcome.error == 0 and outcome.evidence.counterexample and not outcome.evidence.holds
    assert min(data.wrong) == len(outcome.evidence.counterexample) and len(data.wrong) == loop.SAMPLED_LENGTHS
    assert all((wrong.label_all(w) != target.label_all(w)).all() for w in data.wrong.values())


@pytest.mark.slow
def test_the_best_model_is_kept_when_the_time_runs_out():
    (target, data), good = policy_and_data(), example("policy_recency")

    def models():
        yield from (example("policy_int2"), good, example("policy_int2"))
        raise OutOfTime("the time ran out")

    outcome = loop.until_proved(models(), target, data, UNLIMITED)
    assert outcome.model is good and outcome.rounds == 3 and not outcome.evidence.holds


@pytest.mark.external
def test_a_trained_file_is_proved_and_the_seed_repeats_it(tmp_path):
    path, contents = tmp_path / "m.onnx", []
    for seed in (1, 1, 2):  # each run replaces the last one's files
        ran = starfree("train", CONTAINS_A, "-o", path, "--seed", seed, "--json", *SMALL)
        assert ran.code == 0 and ran.json["proved"] and ran.json["lengths"] == "all"
        contents.append(path.read_bytes())
    assert contents[0] == contents[1] != contents[2]
    assert path.with_suffix(".toml").exists() and api.verify_equiv(path, CONTAINS_A).holds
    weights = np.concatenate([onnx.numpy_helper.to_array(t).ravel() for t in onnx.load(path).graph.initializer])
    assert len(np.unique(weights)) > 1000


@pytest.mark.external
def test_a_softmax_model_runs_and_is_proved_up_to_the_bound(tmp_path):
    path = tmp_path / "m.onnx"
    assert starfree("train", CONTAINS_A, "-o", path, "--architecture", "softmax", "--max-length", 6, *SMALL).code == 0
    assert "Softmax" in {node.op_type for node in onnx.load(path).graph.node}
    verdict = api.verify_equiv(path, CONTAINS_A)
    assert verdict.holds and verdict.lengths == 6


def test_a_counting_language_labels_the_training_words_up_to_the_bound():
    (majority,) = Request({}).languages("crasp:#a > #b")
    words = np.array(list(itertools.product(range(2), repeat=6)))
    assert (target_machine(majority, 6, UNLIMITED).label_all(words) == (words.sum(1) < 3)).all()


@pytest.mark.external
@pytest.mark.parametrize("architecture", ["hard", "gru"])
def test_running_out_of_time_writes_the_model_and_claims_nothing(architecture, tmp_path, monkeypatch):
    def report(self, message):
        if "step 3 " in message or message.startswith("round"):
            raise OutOfTime("the time ran out")

    monkeypatch.setattr(Budget, "report", report)
    ran = starfree("train", "lib:tomita4", "-o", path := tmp_path / "m.onnx", "--architecture", architecture, "--json")
    assert ran.code == 3 and not ran.json["proved"] and ran.json["error"] > 0
    word = ran.json["counterexample"]
    assert api.load(path).label(word) != api.load("lib:tomita4").label(word)


@pytest.mark.external
def test_the_layer_gives_one_result_in_training_in_evaluation_and_as_an_automaton():
    import torch

    from starfree.train.descent import seeded
    from starfree.train.export import to_onnx

    code = re.search(r"```python\n(from torch import nn\n.*?)```", (ROOT / "docs/training.md").read_text("utf-8"), re.S)
    exec(code[1], scope := {})
    data = Data(language("re:(a|b|c)*").automaton(UNLIMITED), 0)
    words = data.random.integers(3, size=(200, 9))
    ids = torch.from_numpy(np.pad(words, ((0, 0), (1, 0)), constant_values=3))
    with seeded(0):
        net = scope["Net"](4)
    with torch.no_grad():
        net.head[-1].bias -= net(ids).mean(0)
    assert torch.allclose(net.train()(ids), scores := net.eval()(ids), atol=1e-5)
    labels = Model(to_onnx(net), data.description(), "net").automaton(UNLIMITED).label_all(words)
    assert (labels == scores.argmax(1).numpy()).all() and 0 < labels.mean() < 1


@pytest.mark.external
def test_the_example_ends_in_a_proof(tmp_path):
    ran = subprocess.run([sys.executable, ROOT / "examples/train.py", tmp_path / "policy.onnx"], capture_output=True)
    assert ran.returncode == 0 and b"HOLDS" in ran.stdout
