"""Where rounding may decide which key wins, both outcomes are followed."""

import json

import numpy as np
import onnx
import pytest

import starfree
from starfree.base.budget import UNLIMITED, Budget
from starfree.extract.tables.heads import NearTie
from starfree.verify.claim import Claim
from starfree.verify.decide import decide
from tests.support.certificates import accepted
from tests.support.graphs import disagreement, graph, model, pattern

WIDE = """k = Transpose<perm=[0,2,1]>(e) s = MatMul(e, k) w = ArgMax<axis=2, keepdims=0>(s) i = Squeeze(w, a0)
    v = Gather(values, x) f = Gather<axis=1>(v, i) y = Gather<axis=1>(f, last)"""


def wide(values):
    """Each letter attends to an `a` or a `b` if there is one, and those two score almost alike."""
    keys = np.full((3, 160), 0.1, np.float32) * np.float32([[1], [1], [0.5]])
    keys[1, 0] += 1e-5
    return model(graph(WIDE, E=keys, values=np.float32(values)), threshold=0.0)


def test_a_near_tie_that_changes_no_label_is_no_obstacle():
    found = wide([1, 2, -1])
    with pytest.raises(NearTie):
        found.program(UNLIMITED)
    assert disagreement(found, 6) is None
    assert decide(Claim("equiv", (found, pattern(".*[ab].*", "abc"))), Budget.of(30), ["explicit"]).holds


@pytest.mark.parametrize("text", [".*a.*", "[ac]*a[ac]*", "c*a.*"])
def test_a_near_tie_that_decides_a_label_bounds_the_proof(text):
    found = wide([1, -2, -1])
    evidence = decide(Claim("equiv", (found, pattern(text, "abc"))), Budget.of(30), ["explicit"])
    assert not evidence.holds and evidence.covered == 1
    assert found.fidelity().reason == "rounding may decide the label of a b"


def test_a_proof_past_a_near_tie_has_a_certificate_that_a_deciding_tie_breaks(tmp_path):
    path, proof, found = tmp_path / "model.onnx", tmp_path / "proof.json", wide([1, 2, -1])
    onnx.save(found.proto, path)
    path.with_suffix(".toml").write_text(found.description.to_toml())
    assert starfree.verify_equiv(path, "re:.*[ab].*", engine="explicit", certificate=proof).holds
    assert (checked := starfree.recheck(proof)).valid and not checked.trusted
    onnx.save(wide([1, -2, -1]).proto, path)
    assert not accepted(tmp_path, json.loads(proof.read_text()))
