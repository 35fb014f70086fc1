"""The softmax and shortcut constructions, and the engine that proves them from their files."""

import itertools
import random

import numpy as np
import onnx
import pytest

import starfree
from starfree.automata.moore import Moore
from starfree.base.budget import UNLIMITED
from starfree.base.errors import InputError, Undecided
from starfree.extract.averages import values as v
from starfree.extract.averages.read import read_label
from starfree.extract.model import Model
from starfree.extract.run.kernel import Kernel
from starfree.extract.tables.counting import UNDERFLOW_GAP
from starfree.extract.write import averages
from starfree.extract.write.constructions.table import ARCHITECTURES
from starfree.extract.write.constructions.target import Target
from starfree.extract.write.emit import MASKED
from starfree.logic.counting.terms import ONE, Terms
from starfree.logic.counting.to_program import to_program
from starfree.logic.language import Automaton
from starfree.logic.simulate import simulate
from starfree.verify.claim import Claim
from starfree.verify.decide import decide
from tests.support.crasp import ANBNCN, DYCK, counting, random_program
from tests.support.machines import regex

slow = pytest.mark.slow
PARITY = Automaton("parity", regex("b*(ab*ab*)*"))
GATES = "max(#a, #b + 1) - (b ? #<(1,2) a : min(#a, 2)) > 1 | % 3 = 1 & #<(2) b = 1"


def automaton(*columns, accepting=(0,)):
    """The language of the machine whose letters map the states in these ways."""
    labels = np.isin(np.arange(len(columns[0])), accepting).astype(np.int64)
    return Automaton("test", Moore(tuple("abc"[: len(columns)]), np.array(columns).T, labels))


def built(language, architecture, longest):
    target = Target(language, architecture, longest, UNLIMITED, lambda: language.automaton(UNLIMITED))
    return Model(ARCHITECTURES[architecture].load()(target), target.description(longest + 1), "model")


def changed(model, change):
    """A copy whose float weights, in a list of arrays, have gone through `change`."""
    (proto := onnx.ModelProto()).CopyFrom(model.proto)
    tensors = [each for each in proto.graph.initializer if each.data_type == onnx.TensorProto.FLOAT]
    change(arrays := [onnx.numpy_helper.to_array(each).copy() for each in tensors])
    for tensor, array in zip(tensors, arrays, strict=True):
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    return Model(proto, model.description, "changed")


def proof(model, language, kind="equiv"):
    return decide(Claim(kind, (model, language)), UNLIMITED, ("averages",))


def batches(language, longest):
    return [np.array(list(itertools.product(range(language.alphabet.size), repeat=n))) for n in range(1, longest + 1)]


def labels(language, longest):
    return [[language.label(tuple(word)) for word in words.tolist()] for words in batches(language, longest)]


def labels_as_read(model):
    terms = Terms(model.alphabet.size, model.max_length + 1)
    program = to_program(read_label(model.network(UNLIMITED), model.runner, terms, UNLIMITED), terms, model.alphabet)
    return [simulate(program, words).tolist() for words in batches(model, model.max_length)]


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[slow] * (seed > 1)) for seed in range(6)])
def test_a_program_its_transformer_and_the_term_read_back_agree(seed):
    language = counting(random_program(seed)[0])
    model = built(language, "softmax", 6)
    assert labels(model, 6) == labels(language, 6) == labels_as_read(model)


@slow
@pytest.mark.parametrize(("text", "symbols"), [(ANBNCN, "abc"), (GATES, "ab")])
def test_a_program_is_proved_without_listing_its_counts(text, symbols):
    language = counting(text, symbols)
    evidence = proof(built(language, "softmax", 500), language)
    assert evidence.holds and evidence.covered == 500


@slow
def test_a_model_is_compared_with_another_program_or_an_automaton():
    model = built(counting(DYCK), "softmax", 60)
    assert proof(model, counting("#(#b > #a) < 1 & #a <= #b")).holds
    assert proof(model, Automaton("test", regex("a.*b", "ab")), "implies").holds
    evidence = proof(model, counting("#(#b > #a) = 0 & #a = #b & #(#a - #b > 25) = 0"))
    assert evidence.settled and evidence.counterexample == (0,) * 26 + (1,) * 26


@slow
def test_an_automaton_that_takes_many_counts_is_proved():
    language = Automaton("test", regex("(abcde)*"))
    assert proof(built(language, "softmax", 200), language).holds


MACHINES = {
    "parity": PARITY,
    "Z6 and a reset": automaton([1, 2, 3, 4, 5, 0], [2, 2, 2, 2, 2, 2], accepting=[0, 1]),
    "S4": automaton([1, 2, 3, 0], [1, 0, 2, 3]),
    "a counter that can be left": automaton([1, 0, 3, 4, 2], [0, 2, 2, 2, 3], accepting=[0, 3]),
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=[slow] * (name != "parity")) for name in MACHINES])
def test_a_solvable_automaton_has_a_shortcut(name):
    model = built(language := MACHINES[name], "shortcut", 25)
    assert labels(model, 5) == labels(language, 5) and model.label(()) == 1
    assert proof(model, language).holds


@slow
def test_the_depth_of_a_shortcut_does_not_grow():
    short, long = ([node.op_type for node in built(PARITY, "shortcut", n).proto.graph.node] for n in (30, 300))
    assert short == long and "Softmax" in short and not {"Loop", "Scan", "CumSum", "Mod"} & set(short)


@slow
@pytest.mark.parametrize(("language", "architecture"), [(counting(GATES), "softmax"), (PARITY, "shortcut")])
def test_a_damaged_weight_is_read_rightly_or_not_at_all(language, architecture):
    model, outcomes = built(language, architecture, 5), set()
    for seed in range(7):

        def damage(arrays, draw=random.Random(seed)):  # noqa: B008
            flat = draw.choice([x for x in arrays if x.any()]).reshape(-1)
            at = draw.choice(np.flatnonzero(flat) if draw.random() < 0.7 else range(flat.size))
            flat[at] = draw.choice([flat[at] + 1, flat[at] - 1, -flat[at] - 2, flat[at] / 2 + 0.25])

        damaged = changed(model, damage)
        actual = labels(damaged, 5)
        outcomes.add(right := actual == labels(language, 5))
        assert right or not proof(damaged, language).holds, seed
        try:
            assert labels_as_read(damaged) == actual, seed
        except Undecided:
            outcomes.add("declined")
    assert {False, "declined"} <= outcomes


@slow
def test_a_comparison_that_leaks_only_on_long_words_is_not_proved(monkeypatch):
    monkeypatch.setattr(averages, "STEEPNESS", 1)  # a slope of 128, which takes half a count to 1 on 64 tokens
    model = built(language := counting(DYCK), "softmax", 120)
    assert labels(model, 6) == labels(language, 6)
    assert model.scores((0,) * 60 + (1,) * 60) != (0, 1)
    assert not proof(model, language).holds


@slow
def test_a_length_that_rounding_may_spoil_is_refused_and_not_proved(monkeypatch):
    language = counting("#a > #b")
    with pytest.raises(InputError, match=r"at most 1,9\d\d letters, past which float32"):
        built(language, "softmax", 2100)
    monkeypatch.setattr(averages, "DRIFT", 10)
    assert not proof(built(language, "softmax", 2100), language).holds


def test_softmax_weighs_equal_scores_as_the_proof_assumes():
    softmax = Kernel(onnx.helper.make_node("Softmax", ["x"], ["y"]), (("", 17),))
    counts = np.array([*range(1, 200), 1023, 1917, 2895, 4095])[:, None]
    seen = np.arange(4096) < counts
    for hidden in (-UNDERFLOW_GAP, MASKED, -np.inf):
        (weights,) = softmax([np.where(seen, 0, hidden).astype(np.float32)])
        assert weights[0, 0] == 1 and not weights[~seen].any()
        assert np.abs(weights * counts - 1)[seen].max() <= (v.WEIGHT_ROUNDINGS - 2) * v.UNIT


def test_a_ramp_needs_a_margin_over_the_error():
    terms = Terms(2, 11)
    odd = terms.sum([(terms.count(terms.among([0])), 64)], -32)
    assert v.relu(terms, v.Value(scaled=odd, error=9.5)).switch[1:3] == (0, 2)
    assert v.relu(terms, v.Value(scaled=odd, error=32.0)).switch is None


def test_a_gate_must_outweigh_the_count():
    terms = Terms(2, 11)
    count, off = terms.sum([(terms.count(terms.among([0])), 3)]), terms.among([1])
    assert v.relu(terms, v.Value(terms.sum([(off, -4)]), count, 0.1)).scaled == terms.gated(count, off)
    for exact in (terms.sum([(off, -3)]), terms.sum([(off, -4), (ONE, 4)])):
        with pytest.raises(v.NotAverages):
            v.relu(terms, v.Value(exact, count, 0.1))


@pytest.mark.parametrize(
    ("language", "architecture", "message"),
    [("lib:cups", "shortcut", "solvable"), ("lib:parity", "softmax", "(?s)not in C-RASP.*shortcut")],
)
def test_a_language_beyond_the_architecture_is_refused(tmp_path, language, architecture, message):
    with pytest.raises(InputError, match=message):
        starfree.compile_model(language, tmp_path / "m.onnx", architecture=architecture, max_length=8)
    assert not list(tmp_path.iterdir())


@slow
def test_the_file_is_proved_like_any_other(tmp_path):
    path = tmp_path / "m.onnx"
    assert starfree.compile_model("lib:parity", path, architecture="shortcut", max_length=64).lengths == 64
    verdict = starfree.verify_equiv(path, "lib:parity")
    assert verdict.holds and verdict.lengths == 64
