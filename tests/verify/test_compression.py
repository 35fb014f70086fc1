"""Compression checks, `compress` and circuits, against onnxruntime on every short word."""

import itertools
import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import starfree
from starfree.base.budget import UNLIMITED
from starfree.extract.edit import parts
from starfree.extract.edit.factor import factored
from starfree.extract.edit.graph import Graph, Rewrite, plain
from starfree.extract.edit.quantise import able_to_hold, narrowed, rounded
from starfree.extract.edit.remove import silenced, without_units
from starfree.extract.edit.size import size_of, tidied
from starfree.extract.model import Model, described, load_model
from starfree.extract.run.runner import Runner
from starfree.verify.claim import Claim
from starfree.verify.compression.compress import METHODS, compress
from starfree.verify.compression.edits import EditChecker
from starfree.verify.compression.report import warnings
from tests.support import graphs

MODELS = Path(__file__).parents[1] / "data" / "models"
ABSTAR, RANK2, HALF = (MODELS / f"uhat_abstar_flip{kind}.onnx" for kind in ("", "__rank2", "__fp16"))
SMALL = MODELS / "uhat_tomita2_mod2.onnx"


def words(model, longest):
    lengths = range(not model.judges_empty, longest + 1)
    return [word for n in lengths for word in itertools.product(range(model.alphabet.size), repeat=n)]


def edited(model, proto):
    return Model(proto, model.description, "edited")


def test_a_fault_comes_with_all_the_words_that_it_broke(tmp_path):
    verdict = starfree.verify_compression(ABSTAR, RANK2, spec="re:(ab)*", disagreement=tmp_path / "bad.json")
    assert verdict.fails and verdict.shortest and verdict.counterexample == list("babab")
    before = load_model(ABSTAR)
    after, written = load_model(RANK2, fallback=before.description), starfree.load(tmp_path / "bad.json")
    differing = [word for word in words(before, 7) if before.label(word) != after.label(word)]
    assert differing == [word for word in words(before, 7) if written.label(before.alphabet.spell(word))]
    details = json.loads(json.dumps(verdict.to_json()))
    assert details["disagreement"]["shares"][:8] == [sum(len(w) == n for w in differing) / 2**n for n in range(8)]
    assert details["spec"]["counterexample"] == "broke" and not details["spec"]["fixed"]["examples"]
    assert details["first_change"].startswith("layer 2, head 1") and details["parameters_saved"] == 1664


def test_a_proof_comes_with_the_smallest_gap():
    verdict, model = starfree.verify_compression(ABSTAR, HALF), load_model(ABSTAR)
    assert verdict.holds and verdict.lengths == "all"
    gaps = {word: float(model.runner.readout.labels(model.runner.scores(word))[1]) for word in words(model, 7)}
    found = verdict.details["gap_before"]
    assert found["gap"] == pytest.approx(min(gaps.values())) == gaps[model.alphabet.encode(found["word"])]
    assert any("float16" in change for change in verdict.details["changes"])


def test_the_gap_is_that_of_the_words_asked_about():
    verdict = starfree.verify_compression(ABSTAR, RANK2, on="re:(ab)*", max_length=4)
    assert verdict.holds and "".join(verdict.details["gap_after"]["word"]) in ("", "ab", "abab")


def test_dynamic_quantisation_is_warned_of():
    model = load_model(SMALL)
    assert not list(warnings(model))
    model.proto.graph.node.extend(
        onnx.helper.make_node(op, [], []) for op in ("DynamicQuantizeLinear", "MatMulInteger")
    )
    batch, kernels = warnings(model)
    assert "batch" in batch and "integer kernels" in kernels


def test_weights_that_the_optimiser_may_fuse_are_warned_of():
    (fused,) = warnings(load_model(Path(__file__).parents[2] / "examples" / "models" / "policy_int8.onnx"))
    assert "MatMulNBits" in fused


@pytest.mark.parametrize("name", ["uhat_abstar_flip", "einops_filehandle", "conv_threeclass"])
def test_cutting_a_unit_that_does_nothing_keeps_the_scores(name):
    model = load_model(MODELS / f"{name}.onnx")
    graph, word = Graph(tidied(model.proto), model.runner), (0, 1, 1, 0, 1)
    groups = [units for units in (*parts.heads(graph), *parts.neurons(graph)) if units.count > 1]
    assert len(parts.blocks(graph)) == 4 and len(groups) >= 2
    for units in groups:
        # In a graph where the unit is silent, there is nothing for the others to make up for.
        quiet = Graph(silenced(graph, {units: [1]}), model.runner)
        cut = without_units(quiet, units, [1], quiet.traces([word]))
        assert size_of(cut).parameters < size_of(graph.proto).parameters
        assert edited(model, cut).runner.scores(word) == pytest.approx(
            edited(model, quiet.proto).runner.scores(word), abs=1e-4
        )


@pytest.mark.parametrize("name", ["uhat_abstar_flip", "einops_filehandle", "soft_mha_meanpool_dynamo"])
@pytest.mark.parametrize("normalise", [plain, tidied])
def test_normalising_a_graph_keeps_every_bit_of_the_scores(name, normalise):
    model = load_model(MODELS / f"{name}.onnx")
    again = edited(model, normalise(model.proto))
    for word in [(1,), (0, 1, 1, 0, 1), (1, 0, 0) * 23]:
        assert again.runner.scores(word).tobytes() == model.runner.scores(word).tobytes()


def test_factors_of_full_rank_on_the_activations_keep_the_scores():
    model = load_model(ABSTAR)
    graph, word = Graph(tidied(model.proto), model.runner), (0, 1, 1, 0)
    first = next(parts.linears(graph))  # which sees three rows, one for each token
    thin = edited(model, factored(graph, first, 3, graph.traces([word])))
    assert thin.runner.scores(word) == pytest.approx(model.runner.scores(word), abs=1e-4)


@pytest.mark.parametrize("bits", [4, 8, 16])
def test_narrow_tensors_hold_what_was_rounded(bits):
    model = load_model(ABSTAR)
    graph = Graph(able_to_hold(tidied(model.proto), bits), model.runner)
    found = rounded(weight := graph.weights["embed.weight"], bits, None, [], UNLIMITED)
    values = (found.codes - found.zero) * np.float32(found.scale)
    assert np.abs(values - weight).mean() < found.scale
    narrow, wide = narrowed(graph.proto, {"embed.weight": found}), Rewrite(graph.proto).store({"embed.weight": values})
    assert size_of(graph.proto).bits - size_of(narrow).bits == weight.size * (32 - bits)
    assert edited(model, narrow).runner.scores((0, 1)) == pytest.approx(
        edited(model, wide.finish()).runner.scores((0, 1))
    )


@pytest.mark.slow
def test_compress_writes_a_smaller_equal_model(tmp_path):
    found = starfree.compress(SMALL, out := tmp_path / "small.onnx")
    before, after = load_model(SMALL), load_model(out)
    assert found.factor >= 8 and found.finished and out.stat().st_size < SMALL.stat().st_size
    assert found.factor == size_of(before.proto).bits / size_of(after.proto).bits
    assert all(before.label(word) == after.label(word) for word in [*words(before, 8), (1, 0) * 150])
    deployed = Runner(after.proto, after.description, "deployed", optimised=True)
    assert all(before.label(word) == deployed.label(word) for word in words(before, 8))


def test_known_words_alone_never_accept_an_edit():
    model = load_model(ABSTAR)
    checker = EditChecker(model, Claim("equiv", (model, model)), UNLIMITED)
    checker.known, broken = [], onnx.load(RANK2)
    assert checker.passes(broken, UNLIMITED) and not checker.proves(broken, UNLIMITED)
    assert not checker.passes(broken, UNLIMITED)  # the counterexample was kept


def test_the_best_so_far_survives_a_timeout(monkeypatch):
    model = load_model(SMALL)
    checker = EditChecker(model, Claim("equiv", (model, model)), UNLIMITED)
    passes = checker.passes

    def until_the_first_proof(proto, budget):
        return passes(proto, budget.within(-1) if checker.proofs else budget)

    monkeypatch.setattr(checker, "passes", until_the_first_proof)
    found = compress(checker, METHODS, UNLIMITED)
    assert len(found.steps) == 1 and not found.finished and found.unused["quantise"] == "the time ran out"
    assert size_of(found.proto).bits < size_of(model.proto).bits


def test_compress_refuses_what_it_cannot_do(tmp_path):
    with pytest.raises(starfree.InputError, match="no method 'prune'"):
        starfree.compress(SMALL, tmp_path / "out.onnx", methods=["heads", "prune"])
    with pytest.raises(starfree.Undecided):
        starfree.compress(MODELS / "lstm_tomita5.onnx", tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())


def test_a_circuit_suffices_and_each_part_is_needed(tmp_path):
    template = "re:.{1,3}"
    found = starfree.find_circuit(SMALL, template, out := tmp_path / "circuit.onnx")
    model, ablated = load_model(SMALL), load_model(out)
    assert all(model.label(word) == ablated.label(word) for word in words(model, 3) if word)
    assert found.minimal and found.heads and len(found.neurons) < found.all_neurons
    assert not any(head["attends_to"].startswith("not found") for head in found.heads)
    graph = Graph(plain(ablated.proto), ablated.runner)
    for kept, groups in ((found.heads, parts.heads(graph)), (found.neurons, parts.neurons(graph))):
        for unit in kept:
            word = model.alphabet.encode(unit["needed_by"])
            without = edited(model, silenced(graph, {groups[unit["layer"] - 1]: [unit["number"]]}))
            assert 1 <= len(word) <= 3 and without.label(word) != model.label(word)


def test_a_fault_is_reported_though_the_heads_cannot_be_shown(tmp_path):
    """`Attention` with a second output is not spelt out. That once turned the verdict into bad input."""
    body = """
        a, p, q, s = Attention<q_num_heads=1, kv_num_heads=1>(e, e, e)
        z = Gather<axis=1>(a, last)  y = MatMul(z, Y)"""
    paths = [tmp_path / "before.onnx", tmp_path / "after.onnx"]
    for path, columns in zip(paths, ([0, 1], [1, 0]), strict=True):
        proto = graphs.graph(body, opset=23, Y=np.eye(4, dtype=np.float32)[:, columns])
        proto.graph.node[1].output[1:3] = "", ""
        path.write_bytes(described(proto, graphs.model(proto).description))
    verdict = starfree.verify_compression(*paths, engine="search")
    assert verdict.fails and verdict.details["first_change"] is None


def test_neurons_are_found_beside_a_slice_of_opset_9():
    """Its bounds are attributes, not inputs."""
    body = """
        h = MatMul(e, W)  g = Slice<starts=[0], ends=[2], axes=[2]>(h)  r = Relu(g)  o = MatMul(r, D)
        u = MatMul(o, U)  v = Relu(u)  z = MatMul(v, Y)  y = Gather<axis=1>(z, last)"""
    model = graphs.model(graphs.graph(body, opset=9, D=(2, 4), U=(4, 5), Y=(5, 2)))
    assert [units.outlet for units in parts.neurons(Graph(plain(model.proto), model.runner))] == ["v"]
