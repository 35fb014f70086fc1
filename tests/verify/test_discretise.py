"""Discretised graphs against attention written in numpy, and against the operators that they replace."""

import numpy as np
import onnx
import pytest

from starfree.base.budget import UNLIMITED, Budget
from starfree.base.errors import InputError
from starfree.extract.model import described, load_model
from starfree.extract.run.session import Session, Tracer
from starfree.extract.write.discretise import discretise_graph
from starfree.extract.write.expand import expand_attention
from starfree.verify.analysis.discretise import discretise
from tests.support.graphs import graph, model, stored
from tests.support.machines import words

# The scores tie between equal letters, and the values tell positions apart.
SCORES = """k = MatMul(e, W) t = Transpose<perm=[0,2,1]>(k) s = MatMul(e, t) v = CumSum(e, one)"""
OUTPUT = """o = MatMul(w, v) l = Gather<axis=1>(o, last) y = Softmax<axis=1>(l)"""
SOFTMAX = '<domain: "f", opset_import: ["": 18]> Soft (p) => (q) { q = Softmax(p) }'
SPELLINGS = {
    "softmax": (18, "w = Softmax(s)"),
    "old opset": (11, "w = Softmax<axis=2>(s)"),
    "another axis": (13, "u = Transpose<perm=[0,2,1]>(s) p = Softmax<axis=1>(u) w = Transpose<perm=[0,2,1]>(p)"),
    "double": (18, "u = Cast<to=11>(s) p = Softmax(u) w = Cast<to=1>(p)"),
    "function": (18, "w = f.Soft(s)"),
    "by hand": (18, "m = ReduceMax(s, a2) d = Sub(s, m) p = Exp(d) z = ReduceSum(p, a2) w = Div(p, z)"),
    "average": (18, "m = ReduceMax(s, a2) b = Equal(s, m) p = Cast<to=1>(b) z = ReduceSum(p, a2) w = Div(p, z)"),
}


def rewritten(language, ties, bits=None):
    proto, changes = discretise_graph(language, ties, bits, UNLIMITED)
    return type(language)(proto, language.description, "copy"), changes


@pytest.mark.parametrize("ties", ["leftmost", "rightmost"])
@pytest.mark.parametrize("name", SPELLINGS)
def test_hard_attention_picks_one_best_key(name, ties):
    opset, body = SPELLINGS[name]
    proto = graph(f"{SCORES} {body} {OUTPUT}", opset, functions=SOFTMAX * (name == "function"))
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}
    copy, changes = rewritten(model(proto), ties)
    assert len(changes) == 1
    for word in list(words(3, 4))[1:]:
        e = weights["E"][list(word)]
        scores = (e @ weights["W"] * e[-1]).sum(1)
        best = np.flatnonzero(np.isclose(scores, scores.max()))[0 if ties == "leftmost" else -1]
        odds = np.exp(e.cumsum(0)[best])
        np.testing.assert_allclose(copy.runner.scores(word), odds / odds.sum(), atol=1e-5)


@pytest.mark.parametrize("ties", ["leftmost", "rightmost"])
def test_a_fully_masked_row_attends_to_nothing(ties):
    mask = "n = Size(x) j = Range(zero, n, one) i = Unsqueeze(j, a1) sees = Less(j, i) m = Where(sees, s, ninf)"
    original = model(graph(f"{SCORES} {mask} w = Softmax(m) {OUTPUT}"))
    assert np.isnan(original.runner.scores((1,))).all()
    assert rewritten(original, ties)[0].runner.scores((1,)).tolist() == [0.25] * 4


@pytest.mark.parametrize(
    "body",
    [
        "q = Unsqueeze(e, a1) y = Attention<is_causal=1, scale=0.3>(q, q, q)",
        "k = MatMul(e, K) y = Attention<q_num_heads=4, kv_num_heads=2, softcap=1.5>(e, k, k)",
        "y = Attention<q_num_heads=2, kv_num_heads=2, softcap=-1.0>(e, e, e)",
        "y = Attention<q_num_heads=2, kv_num_heads=2, is_causal=2>(e, e, e)",
        "k = Less(x, two) t = Transpose(k) m = Or(k, t) y = Attention<q_num_heads=2, kv_num_heads=2>(e, e, e, m)",
    ],
)
def test_the_attention_operator_is_spelt_out_faithfully(body):
    proto, feed = graph(body, 23, K=(4, 2)), {"x": np.array([[0, 2, 1, 1, 0]])}
    trace = Tracer(proto).run(feed)
    expand_attention(proto, trace)
    assert "Attention" not in {node.op_type for node in proto.graph.node}
    np.testing.assert_allclose(Session(proto).run(None, feed)[0], trace["y"], atol=1e-5)


def test_rounded_tensors_lie_on_small_grids_and_the_mask_survives():
    mask = "n = Size(x) j = Range(zero, n, one) i = Unsqueeze(j, a1) sees = LessOrEqual(j, i) m = Where(sees, s, ninf)"
    copy, _ = rewritten(model(graph(f"{SCORES} {mask} w = Softmax(m) {OUTPUT}")), None, 3)
    trace = Tracer(copy.proto).run({"x": np.random.default_rng(0).integers(3, size=(1, 20))})
    for name in "etsvw":
        assert 1 < len(np.unique(trace[name])) <= 8 and not (trace[name] * 64 % 1).any()
    assert not np.triu(trace["w"][0], 1).any()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["soft_sdpa_dyck2_opset23", "ahat_majority"])
def test_the_report_and_the_written_file(name, tmp_path):
    original = stored(f"models/{name}")
    original.max_length = 10
    result = discretise(original, attention="hard", ties="leftmost", bits=None, budget=Budget.of(60))
    (path := tmp_path / "hard.onnx").write_bytes(described(result.model.proto, result.model.description))
    onnx.checker.check_model(path)
    copy = load_model(path)
    assert f"of {name}.onnx" in copy.notes[0] and "not one on the original" in copy.notes[0]
    differing = [word for word in words(2, 6) if copy.label(word) != original.label(word)]
    assert result.difference == differing[0]
    assert sum(sample.differ for sample in result.samples if sample.length <= 6) == len(differing)


@pytest.mark.parametrize(("attention", "bits"), [("hard", None), (None, 1), ("soft", 4)])
def test_what_cannot_be_done_is_refused(attention, bits):
    with pytest.raises(InputError):
        discretise(stored("models/lstm_tomita5"), attention=attention, bits=bits, budget=UNLIMITED)


@pytest.mark.parametrize(("centres", "cause"), [(None, "nothing to discretise"), (4, "no recurrent state")])
def test_only_a_recurrent_model_needs_no_setting(centres, cause):
    with pytest.raises(InputError, match=cause):
        discretise(
            model(graph("y = Gather<axis=1>(e, last)")), attention=None, bits=None, centres=centres, budget=UNLIMITED
        )
