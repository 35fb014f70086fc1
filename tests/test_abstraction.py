"""Boxes hold what they stand for, a merged model misses no label, and heads that do not matter cost nothing."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import starfree
from benchmarks.growth import Size, random_model
from starfree.automata.moore import Moore, product
from starfree.base.budget import UNLIMITED, Budget
from starfree.base.errors import Undecided
from starfree.extract.model import Model, load_model
from starfree.extract.tables.evaluate import Cells
from starfree.logic.explicit.projection import possible_labels
from starfree.logic.language import Automaton
from starfree.verify.abstraction.boxes import Boxes
from starfree.verify.abstraction.either import IN_DOUBT
from starfree.verify.abstraction.engine import Grain, Merged
from starfree.verify.abstraction.influence import influences
from starfree.verify.claim import Claim
from starfree.verify.decide import decide
from tests.graphs import DATA, pattern
from tests.machines import random_machine


def quietened(size, loudness):
    """A random model in which every head but a layer's first writes only so loudly."""
    model = random_model(size)
    for tensor in model.proto.graph.initializer:
        if tensor.name.startswith("O"):
            weights = onnx.numpy_helper.to_array(tensor).copy()
            weights[1:] *= loudness
            tensor.CopyFrom(onnx.numpy_helper.from_array(weights, tensor.name))
    return Model(model.proto, model.description, "quiet")


@pytest.mark.parametrize("seed", range(10))
def test_a_box_holds_its_rows(seed):
    rng = np.random.default_rng(seed)
    masked = np.where(rng.random((200, 1)) < 0.5, -np.inf, 1).astype(np.float32)
    tensors = [
        Cells((rng.normal(size=(200, 2, 3)) * 10.0 ** rng.integers(-42, 30)).astype(np.float32)),
        Cells(rng.normal(size=(200, 2)), rng.random((200, 2)) * (rng.random((200, 1)) < 0.5)),
        Cells(rng.integers(2, size=(200, 1))),
        Cells(masked),
    ]
    boxes = Boxes("rows", 1 + 5 * seed)
    found = boxes[boxes.add(tensors, 200)]
    assert len(boxes) == max(4, 1 + 5 * seed)
    for rows, box in zip(tensors[:2], found, strict=False):
        distance = np.abs(rows.centre.astype(np.longdouble) - box.centre)
        assert (distance + rows.spread <= box.spread).all()
    for rows, box in zip(tensors[2:], found[2:], strict=True):
        assert np.array_equal(rows.centre, box.centre) and box.radius is None


MODELS = {
    "quiet": lambda: quietened(Size(2, 3, 3), 1e-3),
    "loud": lambda: quietened(Size(2, 2, 4), 1),
    "deep": lambda: quietened(Size(3, 2, 3), 1e-4),
    "trained": lambda: load_model(DATA / "models" / "uhat_abstar_flip.onnx"),
    "periodic": lambda: load_model(DATA / "models" / "uhat_tomita2_mod2.onnx"),
}


@pytest.mark.parametrize("name", MODELS)
def test_no_label_is_missed_at_any_grain(name):
    model = MODELS[name]()
    context = random_machine(np.random.default_rng(0), 3, model.alphabet.symbols).with_empty_label(0)
    context = Moore(model.alphabet.symbols, context.delta, np.arange(context.states))
    both = product([context, model.automaton(UNLIMITED)], lambda labels: labels[0] * 3 + labels[1] + 1)
    real, heads, certain = set(both.labels[1:].tolist()), influences(model, UNLIMITED), 0
    for first in range(1, model.network(UNLIMITED).output.depth + 1):
        for grain in (Grain(1, 2), Grain(0.1, 8), Grain(0.01, 64)):
            merged = Merged(model, heads, first, grain, UNLIMITED)
            try:
                pairs = list(possible_labels(replace(merged.program, output=merged.label), context, UNLIMITED))
            except Undecided:
                continue
            found = {pair for states, labels in pairs for pair in (states * 3 + labels).tolist()}
            assert all(pair in found or pair - pair % 3 + IN_DOUBT in found for pair in real)
            certain += found >= real
    assert certain


def test_quiet_heads_are_left_with_one_value():
    model = quietened(Size(1, 4, 8), 1e-4)
    heads = influences(model, UNLIMITED)
    assert [head.share < 0.01 for head in heads.values()] == [False, True, True, True]
    merged = Merged(model, heads, 1, Grain(0.01, 64), UNLIMITED)
    list(possible_labels(replace(merged.program, output=merged.label), pattern(".*", "01234567").machine, UNLIMITED))
    assert [len(set(head.value.table.values)) for head in merged.layers[1].heads.values()] == [9, 1, 1, 1]


def test_it_proves_a_true_claim_and_no_false_one():
    model = quietened(Size(1, 3, 5), 1e-5)
    machine = model.automaton(UNLIMITED)
    assert machine.states > 1
    for flipped in range(-1, machine.states):
        other = Automaton("other", replace(machine, labels=machine.labels ^ (np.arange(machine.states) == flipped)))
        evidence = decide(Claim("equiv", (model, other)), Budget.of(60), ["abstraction"])
        assert evidence.settled == (flipped < 0)


def test_a_sparse_model_is_proved_and_says_what_that_assumes():
    from benchmarks.reach import FOLDER, POLICY

    verdict = starfree.verify_equiv(FOLDER / "sparse_32_tokens_3_layers.onnx", POLICY, engine="abstraction")
    assert (verdict.verdict, verdict.lengths, verdict.engine) == ("holds", "all", "abstraction")
    assert verdict.assumptions and not verdict.margins
