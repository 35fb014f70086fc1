"""The small checker's reading of recurrent networks, and its bounds and machines for them, against onnxruntime."""

import itertools
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

from starfree.base.budget import UNLIMITED
from starfree.base.errors import InputError
from starfree.extract.model import load_model
from starfree.verify.checker import forms
from starfree.verify.checker.errors import NoRule, Rejected
from starfree.verify.checker.kernels import Kernel
from starfree.verify.checker.model import ModelFile
from starfree.verify.checker.recurrent.recurrence import Recurrence
from starfree.verify.checker.recurrent.scans import Scans
from tests.extract import test_loops
from tests.extract.test_recurrence import READABLE as ALL_READABLE
from tests.extract.test_recurrence import UNREADABLE, built, kernel
from tests.support.graphs import DATA, graph, model
from tests.verify.test_snapped_states import snapped

READABLE = ALL_READABLE | {"lstm from a state": ALL_READABLE["lstm from a state"].replace("o, u, h", "o, h")}
PLAIN = ["rnn", "gru", "gru, reset last", "lstm", "lstm from a state", "stacked", "sliced"]


def read(found, folder, kind=Recurrence):
    onnx.save(found.proto, folder / "model.onnx")
    return kind(ModelFile(folder / "model.onnx", found.description.to_toml(), found.alphabet.symbols))


def check_scores(found, folder):
    network, random = read(found, folder), np.random.default_rng(0)
    prefix, suffix = np.split(np.arange(3, len(network.ids)), [len(network.model.prefix)])
    for length in (1, 2, 5, 9):
        word, states = random.integers(3, size=length).tolist(), [forms.between(x, x) for x in network.initial]
        for token in (*prefix, *word, *suffix):
            states, bounds = network.step(states, token)
        scores = np.array(found.scores(tuple(word)))
        assert (bounds.low <= scores).all() and (scores <= bounds.high).all()
        assert (bounds.high - bounds.low < 0.02 * (1 + np.abs(scores).max())).all()


@pytest.mark.parametrize("name", PLAIN)
def test_scores_lie_within_narrow_bounds(name, tmp_path):
    check_scores(built(READABLE[name], prefix=(2,), suffix=(1, 0)), tmp_path)


@pytest.mark.parametrize("name", ["torch_lstm", "dynamo_lstm", "torch_gru", "dynamo_gru", "keras2_gru"])
def test_exporters_graphs_are_read(name, tmp_path):
    keys = {"tokens": {"a": 1, "b": 2, "c": 3}} | ({"position": "last"} if name == "keras2_gru" else {})
    check_scores(load_model(DATA / "recurrent" / f"{name}.onnx", keys | {"layout": ["batch", "position"]}), tmp_path)


@pytest.mark.parametrize("name", UNREADABLE)
def test_a_graph_that_is_no_plain_recurrence_has_no_rule(name, tmp_path):
    with pytest.raises(NoRule):
        read(built(UNREADABLE[name]), tmp_path)


@pytest.mark.parametrize("name", ["rnn", "gru", "gru, reset last", "lstm from a state"])
@pytest.mark.parametrize("radius", [0, 1e-3, 0.1, 1])
def test_the_states_of_real_runs_from_a_box_lie_inside_its_images(name, radius, tmp_path):
    found, random, runs = built(READABLE[name]), np.random.default_rng(1), 200
    network, node = read(found, tmp_path), found.proto.graph.node[2]
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in found.proto.graph.initializer}
    names = ["h", "c"][: len(network.initial)]
    given = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    cell = kernel(node.op_type, ["x", "w", "r", "b", "", *names], ["", *(f"new_{x}" for x in names)], **given)
    offsets = np.clip(random.normal(size=(len(names), runs, 4)) * 3, -1, 1)  # mostly on faces and corners
    points = np.float32(random.uniform(-0.9, 0.9, (len(names), 1, 4)) + radius * offsets)
    states = [forms.between(x.min(0)[None], x.max(0)[None]).named(4 * k) for k, x in enumerate(np.float64(points))]
    places = np.hstack([(x - form.centre) / form.slopes[0].sum(0) for x, form in zip(points, states, strict=True)])
    for letter in random.integers(3, size=6):
        x = np.tile(stored["E"][letter], (1, runs, 1))
        points = np.concatenate(cell([x, *(stored[k] for k in node.input[1:4]), *points[::-1, None]])[::-1])
        states, _ = network.step(states, letter)
        for form, real in zip(states, points, strict=True):
            assert (form.low <= real).all() and (real <= form.high).all()
            own, others = np.split(form.slopes[0], [places.shape[1]])  # the form holds at each run's own place too
            assert (np.abs(real - form.centre - places @ own) <= np.abs(others).sum(0) + 1e-12).all()


@pytest.mark.parametrize("name", ["scan", "its outputs", "rounded", "rnn", "gru", "lstm", "stacked"])
def test_the_machine_of_a_scan_labels_words_as_the_file_does(name, tmp_path):
    if name in test_loops.FINITE:
        found = test_loops.built(test_loops.FINITE[name], prefix=(0, 1), suffix=(2,) * (name == "scan"))
    else:
        found = snapped(built(READABLE[name]), 4)
    machine = read(found, tmp_path, Scans).machine(np.inf, UNLIMITED)
    for words in (np.array([*itertools.product(range(3), repeat=n)]) for n in (1, 2, 4)):
        assert machine.label_all(words).tolist() == [found.label(tuple(word)) for word in words.tolist()]


@pytest.mark.parametrize("name", sorted(test_loops.REFUSED.keys() - {"NaN"}))
def test_a_loop_that_is_no_machine_has_no_rule(name, tmp_path):
    with pytest.raises(NoRule):
        read(test_loops.built(test_loops.REFUSED[name]), tmp_path, Scans)


def test_an_overflow_or_a_nan_is_noticed(tmp_path):
    network, unit = read(built(READABLE["rnn"]), tmp_path), forms.between(np.zeros((1, 4)), np.ones((1, 4)))
    for end in (1e30, np.nan):
        with pytest.raises(Rejected, match="overflow"):
            network.step([replace(unit, high=unit.high * end)], 0)


@pytest.mark.parametrize("frame", [{}, {"prefix": (0,)}, {"suffix": (1,)}])
def test_a_nan_before_the_position_that_is_read_is_noticed(frame, tmp_path):
    """Token 0 gives NaN at its own position only. The word then has no label, whatever follows."""
    step = "(float[1,1] s, float[1,1] u) => (float[1,1] n, float[1,1] o) { n = Sub(s, s) d = Add(u, n) r = Sqrt(d)"
    body = f"t = Transpose<perm=[1,0,2]>(e) l, y = Scan<num_scan_inputs=1, body = b {step} o = Add(r, n) }}>(S, t)"
    onnx.save(graph(body, E=np.float32([[-1], [1], [0]]), S=np.float32([[0]])), tmp_path / "m.onnx")
    about = "".join(f"{key} = {list(ids)}\n" for key, ids in frame.items()) + "threshold = 0.5\n[tokens]\n"
    found = ModelFile(tmp_path / "m.onnx", about + f"a = {2 * ('prefix' in frame)}\nb = 1", "ab")
    assert found.scores([0, 1]) is None
    with pytest.raises(NoRule, match="NaN"):
        Scans(found).machine(np.inf, UNLIMITED)


def test_a_squeeze_with_an_empty_list_of_axes_has_no_rule(tmp_path):
    """It drops the batch axis, so this graph reads the first position and not the last."""
    body = """t = Transpose<perm=[1,0,2]>(e) o = RNN<hidden_size=2>(t, I, R) u = Squeeze(o, a1)
        v = Transpose<perm=[1,0,2]>(u) z = Squeeze(v, none) w = Gather<axis=-1>(z, back) f = Gather(w, a0)
        y = Reshape(f, a1)"""
    onnx.save(graph(body, I=(1, 2, 4), R=(1, 2, 2), none=np.zeros(0, np.int64), back=[-1]), tmp_path / "m.onnx")
    found = ModelFile(tmp_path / "m.onnx", "threshold = 0\n[tokens]\na = 0\nb = 1", "ab")
    assert found.scores([0, 0]) == found.scores([0, 1])
    with pytest.raises(NoRule, match="Squeeze"):
        Recurrence(found)


def test_a_cast_out_of_range_has_no_rule():
    node, values = onnx.helper.make_node("Cast", ["x"], ["y"], to=onnx.TensorProto.UINT32), np.float32([2.5, -0.5])
    cast = Kernel(node, [values], set(), graph("y = Identity(e)"))
    assert cast(values).tolist() == [2, 0]
    for value in (1e10, -1e10, np.inf, np.nan):
        with pytest.raises(NoRule, match="out of range"):
            cast(np.full(71, value, np.float32))


@pytest.mark.parametrize("second", ["dense", "sparse", "constant"])
def test_a_name_with_two_values_is_refused_by_the_checker_and_the_provers(second, tmp_path):
    proto, values = graph("s = MatMul(e, V) y = Gather<axis=1>(s, last)"), from_array(np.ones(4, np.float32), "V")
    if second == "dense":
        proto.graph.initializer.append(values)
    elif second == "sparse":
        proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, from_array(np.arange(4)), [4]))
    else:
        proto.graph.node.append(onnx.helper.make_node("Constant", [], ["V"], value=values))
    onnx.save(proto, tmp_path / "m.onnx")
    with pytest.raises(NoRule, match="twice"):
        ModelFile(tmp_path / "m.onnx", "threshold = 0\n[tokens]\na = 0", "a")
    with pytest.raises(InputError, match="two values"):
        model(proto, threshold=0.0)


def test_a_weight_that_is_stored_twice_alike_is_loaded():
    proto = graph("s = MatMul(e, V) y = Gather<axis=1>(s, last)")
    proto.graph.initializer.append(proto.graph.initializer[-1])
    assert model(proto, threshold=0.0).scores((0,))
