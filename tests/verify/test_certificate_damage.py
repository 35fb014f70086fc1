"""Each engine's own proof becomes a certificate, and no damage makes one pass for a false claim."""

import copy
import json
import random
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import starfree
from starfree.verify.engines.sat import prover
from tests.support.certificates import accepted
from tests.support.commands import starfree as command
from tests.support.graphs import graph

ROOT = Path(__file__).parents[2]
MODELS = ROOT / "tests" / "data" / "models"
RIGHT, WRONG = "re:(ab)*", ["re:(ab)*|(ab){2}b", "re:(ab)?|ababab(ab)*"]
PROOFS = {  # the model, the options, and the kind of part that they lead to
    "explicit": ("uhat_abstar_flip", {"engine": "explicit"}, "states"),
    "bounded": ("uhat_abstar_flip", {"engine": "explicit", "max_length": 5}, "states"),
    "projection": ("uhat_abstar_flip", {"engine": "projection"}, "states"),
    "search": ("uhat_abstar_flip", {"engine": "search", "max_length": 5}, "runs"),
    "sat": ("uhat_abstar_flip", {"engine": "sat"}, "invariant"),
    "explicit in float16": ("uhat_abstar_flip__fp16", {"engine": "explicit"}, "machines"),
    "projection in float16": ("uhat_abstar_flip__fp16", {"engine": "projection"}, "projection"),
}
SMALL = ("states", "runs")


def proved(folder, name):
    model, options, kind = PROOFS[name]
    shutil.copy(MODELS / f"{model}.onnx", folder / "model.onnx")
    shutil.copy(MODELS / "uhat_abstar_flip.toml", folder / "model.toml")
    verdict = starfree.verify_equiv(folder / "model.onnx", RIGHT, certificate=folder / "proof.json", **options)
    assert verdict.holds and not any("second proof" in note for note in verdict.notes)
    assert any("will trust" in note for note in verdict.notes) == (kind not in SMALL)
    certificate = json.loads((folder / "proof.json").read_text())
    assert [part["kind"] for part in certificate["parts"]] == [kind]
    return certificate


def damage(certificate, rng):
    """Change, drop or repeat something at a random depth of the parts."""
    holder, key = certificate, "parts"
    while isinstance(holder[key], list | dict) and holder[key] and rng.random() < 0.9:
        holder = holder[key]
        key = rng.choice(range(len(holder)) if isinstance(holder, list) else list(holder))
        key = "data" if isinstance(holder, dict) and "data" in holder and rng.random() < 0.6 else key
    old = holder[key]
    if isinstance(old, list):
        holder[key] = rng.choice([[], old[1:], old[:-1], old + old, rng.sample(old, len(old) // 2)])
    elif isinstance(old, int):
        holder[key] = rng.choice([0, old + 1, old - 1, -1, 2**70, None])
    else:
        holder[key] = rng.choice([None, 3, "runs" if certificate["claim"]["longest"] else "states", "invariant"])


def break_model(path):
    """Raise the score of the label 0 until it wins on every word."""
    proto = onnx.load(path)
    (bias,) = (each for each in proto.graph.initializer if list(each.dims) == [2] and each.data_type in (1, 10))
    scores = onnx.numpy_helper.to_array(bias)
    bias.CopyFrom(onnx.numpy_helper.from_array(scores + np.array([1000, 0], scores.dtype), bias.name))
    onnx.save(proto, path)


@pytest.mark.parametrize("name", PROOFS)
def test_no_damage_proves_a_false_claim(tmp_path, name):
    honest, rng, small = proved(tmp_path, name), random.Random(0), PROOFS[name][2] in SMALL
    found = starfree.recheck(tmp_path / "proof.json")
    assert found.valid and bool(found.trusted) != small and ("this trusts" in str(found)) != small
    assert accepted(tmp_path, honest)
    for attempt in range(6 if small else 2):
        forged = copy.deepcopy(honest)
        forged["sources"]["languages"][1]["text"] = WRONG[attempt % 2]
        for _ in range(min(attempt, 1 + attempt % 2)):
            damage(forged, rng)
        assert not accepted(tmp_path, forged), forged["parts"]

    # The empty word is left out, so that it is the parts that must notice the other model.
    honest["sources"]["languages"].append({"text": "re:.+"})
    honest["sources"]["on"] = honest["claim"]["restricted"] = True
    assert not small or accepted(tmp_path, honest)
    break_model(tmp_path / "model.onnx")
    assert not accepted(tmp_path, honest)


@pytest.mark.slow
def test_a_model_with_changed_weights_passes_only_if_the_claim_still_holds(tmp_path):
    honest, rng, outcomes = proved(tmp_path, "projection"), np.random.default_rng(0), set()
    for scale in (0.001, 0.05, 0.2, 0.2, 0.4, 0.4):
        proto = onnx.load(MODELS / "uhat_abstar_flip.onnx")
        for each in (each for each in proto.graph.initializer if len(each.dims) == 2):
            weights = onnx.numpy_helper.to_array(each)
            noise = 1 + scale * rng.standard_normal(weights.shape, np.float32)
            each.CopyFrom(onnx.numpy_helper.from_array(weights * noise, each.name))
        onnx.save(proto, tmp_path / "model.onnx")
        outcomes.add((accepted(tmp_path, honest), starfree.verify_equiv(tmp_path / "model.onnx", RIGHT).holds))
    assert {(True, True), (False, False)} <= outcomes and (True, False) not in outcomes


@pytest.mark.parametrize("longest", [None, 4])
def test_a_deep_model_that_looks_both_ways_is_checked_on_its_transducer(tmp_path, longest):
    formula, model = "ltl:G(a -> X b) & F(b & Y b)", tmp_path / "model.onnx"
    assert command("compile", formula, "-o", model).code == 0
    assert starfree.verify_equiv(model, formula, engine="explicit", max_length=longest, certificate=tmp_path / "c.json")
    found = starfree.recheck(tmp_path / "c.json")
    assert found.valid and not found.trusted
    forged = json.loads((tmp_path / "c.json").read_text())
    forged["sources"]["languages"][1]["text"] = "ltl:G(a -> WX b) & F(b & Y b)"
    assert not accepted(tmp_path, forged)


def test_a_proof_by_bounded_model_checking_is_unrolled_and_not_found_again(tmp_path, monkeypatch):
    monkeypatch.setattr(prover, "BMC_SHARE", 1.0)
    monkeypatch.setattr(prover.Ic3, "advance", lambda self: setattr(prover, "BMC_SHARE", 2.0))
    monkeypatch.setitem(PROOFS, "bmc", ("uhat_abstar_flip", {"engine": "sat", "max_length": 5}, "unrolled"))
    forged = proved(tmp_path, "bmc")
    assert accepted(tmp_path, forged)
    forged["parts"][0]["longest"] = forged["claim"]["longest"] = forged["sources"]["max_length"] = None
    assert not accepted(tmp_path, forged)


def test_a_proof_for_short_words_cannot_be_stretched(tmp_path):
    for name in ("bounded", "search"):
        forged = proved(tmp_path, name)
        forged["sources"]["languages"][1]["text"] = "re:(ab){0,2}"
        assert accepted(tmp_path, forged)
        forged["claim"]["longest"] = forged["sources"]["max_length"] = 6
        assert not accepted(tmp_path, forged)
        forged["parts"][0]["longest"] = 6
        assert not accepted(tmp_path, forged)


@pytest.mark.parametrize(("borrowed", "longest"), [(False, 2), (True, 2), (False, 0)])
@pytest.mark.parametrize(
    "noise",
    [
        "r = RandomUniformLike(V) t = Less(r, rare) n = Cast<to=1>(t)",
        "on = Less(rare, half) d = Dropout(V, rare, on) n = Sub(V, d)",
        """on = Less(rare, half) r = If<then_branch = a () => (float[4] p) { p = RandomUniformLike(V) },
            else_branch = b () => (float[4] q) { q = Identity(V) }>(on) t = Less(r, rare) n = Cast<to=1>(t)""",
    ],
    ids=["a draw", "dropout", "in a branch"],
)
def test_one_run_of_each_word_says_nothing_of_a_random_model(tmp_path, noise, borrowed, longest):
    """Once in millions of runs, an entry of `n` is 1 and the model rejects."""

    def save(body):
        weights = {"E": np.ones((3, 4), np.float32), "V": np.ones(4, np.float32), "rare": np.float32(1e-7)}
        body += " w = Sub(V, n) s = MatMul(e, w) y = Gather<axis=1>(s, last)"
        onnx.save(graph(body, **weights), tmp_path / "model.onnx")

    (tmp_path / "model.toml").write_text("prefix = [2]\nthreshold = 3.5\n[tokens]\na = 0\nb = 1")
    save("n = Sub(V, V)")
    options = {"engine": "search", "max_length": longest, "certificate": tmp_path / "proof.json"}
    assert starfree.verify_equiv(tmp_path / "model.onnx", "re:.*", **options).holds
    forged = json.loads((tmp_path / "proof.json").read_text())
    forged["sources"]["languages"][0]["borrowed"] = borrowed
    assert accepted(tmp_path, forged)
    save(noise)
    assert not accepted(tmp_path, forged)


@pytest.mark.slow
def test_the_small_checker_confirms_an_abstraction(tmp_path):
    model, policy = ROOT / "benchmarks" / "large" / "sparse_32_tokens_3_layers.onnx", "(drop_table | grant)"
    policy = f"ltl:H({policy} -> (!logout S mfa_ok)) & H(upload -> !O read_secret)"
    assert starfree.verify_equiv(model, policy, engine="abstraction", certificate=tmp_path / "proof.json", timeout=600)
    found = starfree.recheck(tmp_path / "proof.json")
    assert found.valid and not found.trusted and "4 ulp" in str(found)
    forged = json.loads((tmp_path / "proof.json").read_text())
    forged["sources"]["languages"][1]["text"] = policy.replace("!O read_secret", "!Y read_secret")
    assert not accepted(tmp_path, forged)


def test_the_manual_lists_the_files_of_the_small_checker():
    page = (ROOT / "docs" / "certificates.md").read_text().partition("## The small checker")[2].partition("\n## ")[0]
    files = sorted((ROOT / "verify" / "checker").rglob("[!_]*.py"))
    assert sorted(re.findall(r"`(\w+\.py)`", page)) == sorted(each.name for each in files)
    imported = {name for each in files for name in re.findall(r"from starfree\.base\.(\w+) import", each.read_text())}
    assert imported <= set(re.findall(r"`(\w+)`", page))
    limit = int(re.search(r"under ([\d,]+) lines", page)[1].replace(",", ""))
    assert sum(len(each.read_text().splitlines()) for each in files) < limit
