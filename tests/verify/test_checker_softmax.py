"""The small checker's bounds on attention that averages hold what onnxruntime computes, on every short word."""

import itertools
import json
import sys

import numpy as np
import onnx
import pytest

import starfree
from starfree.base.budget import UNLIMITED
from starfree.verify.checker.check import check_part
from starfree.verify.checker.errors import NoRule, Rejected
from starfree.verify.checker.format import Part
from starfree.verify.checker.goals import Goal
from starfree.verify.checker.model import ModelFile
from starfree.verify.checker.soft import cones, configurations, trellis
from starfree.verify.checker.soft.counts import Counts
from starfree.verify.checker.specifications.read import read_specification
from starfree.verify.checker.statement import Statement
from starfree.verify.checker.transformers.lift import lift
from tests.support.certificates import accepted
from tests.support.commands import starfree as command
from tests.support.graphs import graph

LONGEST = 4
WORDS = [word for n in range(1, LONGEST + 1) for word in itertools.product(range(3), repeat=n)]
START = "s = Shape(x) n = Gather(s, one) r = Range(zero, n, one) i = Unsqueeze(r, a1) j = Unsqueeze(r, a0)"
POSITIONS = {
    "none": "h = Identity(e)",
    "learned": "g = Gather(P, r) h = Add(e, g)",
    "sinusoidal": "f = Cast<to=1>(i) a = Mul(f, V) g = Sin(a) h = Add(e, g)",
}
SCORES = """hh = Reshape(h, heads) q0 = MatMul(h, Q) q1 = Reshape(q0, heads) q = Transpose<perm=[0,2,1,3]>(q1)
    k = Transpose<perm=[0,2,3,1]>(hh) v = Transpose<perm=[0,2,1,3]>(hh) t = MatMul(q, k)"""
MASKS = {"none": "m = Identity(t)", "causal": "c = LessOrEqual(j, i) m = Where(c, t, ninf)"}
WEIGHTS = {
    "softmax": "w = Softmax(m)",
    "ties": """u = Round(m) top = ReduceMax(u, back) tied = Equal(u, top) ties = Cast<to=1>(tied)
        total = ReduceSum(ties, back) w = Div(ties, total)""",
}
MIX = "o0 = MatMul(w, v) o1 = Transpose<perm=[0,2,1,3]>(o0) o2 = Reshape(o1, flat) o = Add(h, o2)"
AFTER = [
    "d = LayerNormalization(o, V, V) l = MatMul(d, W) z = Relu(l)",
    "l = MatMul(o, W) d = Gelu(l) z = Sub(o, d)",
    'l = Gelu<approximate="tanh">(o) d = Erf(o) z = Mul(l, d)',
    "l = Sigmoid(o) d = Tanh(o) b = Neg(d) z = Mul(l, b)",
    "l = Pow(o, square) d = ReduceMean(l, back) b = Add(d, half) p = Sqrt(b) z = Div(o, p)",
    "l, d = Split<axis=2, num_outputs=2>(o) z = Concat<axis=2>(d, l)",
]
READS = ["zz = Gather<axis=1>(z, last)", "zz = Identity(z)", "zz = Gather<axis=1>(z, zero)"]
FRAMES = ["", "prefix=[1]", "suffix=[2]", "prefix=[0]\nsuffix=[1]"]
CONSTANTS = {"Q": (4, 4), "O": (4, 3), "P": (9, 4), "heads": [1, -1, 2, 2], "flat": [1, -1, 4], "back": [-1]}


def saved(folder, *parts, about=""):
    body = " ".join([START, *parts, "y = MatMul(zz, O)"])
    onnx.save(graph(body, 20, square=np.float32(2), **CONSTANTS), folder / "model.onnx")
    return ModelFile(folder / "model.onnx", f"{about}\n[tokens]\na=0\nb=1\nc=2", "abc")


def tree(model):
    """The goal that gives each short word a state, and allows only its true label."""
    states = {word: k for k, word in enumerate([(), *WORDS])}
    table = [[states.get((*word, k), len(states)) for k in range(3)] for word in states] + [[len(states)] * 3]
    labels = [model.labels(np.array([word]), UNLIMITED)[0] for word in WORDS]
    allowed = [[True] * 3, *([bool(k == label) for k in range(3)] for label in labels), [True] * 3]
    return {"language": 0, "table": table, "allowed": allowed}


def anything(model):
    """A claim that no label breaks, so that only the goal is in question."""
    everything = read_specification("re:.*", list("abc"), "starfree")
    return Statement("implies", [model, everything], False, list("abc"), 1, LONGEST)


@pytest.mark.parametrize("seed", range(12))
def test_a_trellis_confirms_the_true_labels_and_no_others(tmp_path, seed):
    def nth(options):
        return list(options.values() if isinstance(options, dict) else options)[seed % len(options)]

    parts = nth(POSITIONS), SCORES, nth(MASKS), WEIGHTS["softmax"], MIX, AFTER[seed // 2], READS[seed // 4]
    model = saved(tmp_path, *parts, about=nth(FRAMES))
    goal, claim = tree(model), anything(model)
    assert "boxes" in trellis.check(claim, Part("trellis", {"models": [goal]}, 1, LONGEST), UNLIMITED)
    goal["allowed"][1 + 9 * seed] = [not each for each in goal["allowed"][1 + 9 * seed]]
    with pytest.raises((Rejected, NoRule)), pytest.MonkeyPatch.context() as patch:
        patch.setattr(trellis, "MOST_PIECES", 200)
        trellis.check(claim, Part("trellis", {"models": [goal]}, 1, LONGEST), UNLIMITED)


@pytest.mark.parametrize("after", AFTER)
def test_the_halves_of_a_box_still_hold_the_scores_of_every_word(tmp_path, after):
    model = saved(tmp_path, POSITIONS["learned"], SCORES, MASKS["causal"], WEIGHTS["softmax"], MIX, after, READS[0])
    goal = Goal({"language": 0, "table": [[0, 0, 0]], "allowed": [[True, True, False]]}, anything(model))
    found = trellis.Trellis(lift(model, LONGEST, UNLIMITED), goal, LONGEST, UNLIMITED)
    paths, query = found._paths(np.array([[trellis.FREE] * 3 + [1]]), np.zeros(1, int), found._scores(3))
    true = np.vstack([model.scores([*word, 1]) for word in itertools.product(range(3), repeat=3)])[:, None]
    which, limits = paths.boxes()
    for depth in range(7):
        enclosure = found._enclosure(paths, query, which, limits)
        form = enclosure.form(found.network.output)
        assert (((form.low <= true) & (true <= form.high)).all(2) | enclosure.lost).any(1).all()
        which, limits = paths.halves(which, limits, np.full(len(which), [1, 3, 0, 2][depth % 4]))
    assert not enclosure.lost.all() and (form.high - form.low).mean() < np.ptp(true) / 2


@pytest.mark.parametrize("seed", range(12))
def test_bounds_on_counts_hold_the_scores_of_every_word(tmp_path, seed):
    pooled, weights = seed % 3 == 2, list(WEIGHTS.values())[seed % 2]
    read = "zz = ReduceMean<keepdims=0>(z, a1)" if pooled else READS[seed % 3]
    mask = MASKS["none" if pooled or seed % 4 > 1 else "causal"]
    model = saved(
        tmp_path, POSITIONS["none"], SCORES, mask, weights, MIX, AFTER[seed // 2], read, about=FRAMES[seed % 4]
    )
    counts = Counts(network := lift(model, 50, UNLIMITED), 50, UNLIMITED)
    rng = np.random.default_rng(seed)
    for length in (2, 3, 7, 50):
        word = rng.choice(3, length, p=rng.dirichlet(np.ones(3)))
        point = np.append(np.bincount(word, minlength=3), 1.0)
        low, high = np.array([point, point * rng.uniform(0.8, 1, 4)]), np.array([point, point + rng.uniform(0, 1, 4)])
        query = len(counts.ids) - 1 if model.suffix else word[-1]
        found = counts.enclosure(network.output, query, low, high, np.full(2, float(length)))
        form, true = found.form(network.output), model.scores(word.tolist())
        assert (((form.low <= true) & (true <= form.high)).all(1) | found.lost).all()
        assert not found.lost[0] and (form.high - form.low)[0].max() < 0.05


@pytest.mark.parametrize(
    "parts",
    [
        (POSITIONS["learned"], SCORES, MASKS["none"], WEIGHTS["softmax"], MIX, AFTER[0], READS[0]),
        (POSITIONS["none"], SCORES, MASKS["causal"], WEIGHTS["softmax"], MIX, AFTER[0], READS[2]),
        (
            POSITIONS["none"],
            SCORES,
            MASKS["causal"],
            WEIGHTS["ties"],
            MIX,
            AFTER[0],
            "zz = ReduceMean<keepdims=0>(z, a1)",
        ),
        (POSITIONS["none"], SCORES, MASKS["none"], "w = Hardmax(m)", MIX, AFTER[0], READS[0]),
    ],
    ids=["positions", "the first position sees only itself", "a mean of prefixes", "unique hard attention"],
)
def test_a_label_that_depends_on_the_order_has_no_cones(tmp_path, parts):
    model = saved(tmp_path, *parts)
    with pytest.raises(NoRule):
        cones.check(anything(model), Part("cones", {"model": tree(model), "listed": 4, "cones": []}, 1, 4), UNLIMITED)


def test_keys_that_float64_cannot_tell_apart_are_not_merged(tmp_path):
    keys = "k0 = Gather(K, x) k = Unsqueeze(k0, a1) q = Unsqueeze(k0, a2) g = Greater(k, q) t = Cast<to=1>(g)"
    body = f"{START} {keys} {MASKS['causal']} w = Hardmax(m) z = MatMul(w, e) y = Gather<axis=1>(z, last)"
    weights = {"K": [2**60, 2**60 + 1, 2**60], "E": np.float32([[0], [1], [0]])}
    onnx.save(graph(body, **weights), tmp_path / "model.onnx")
    model = ModelFile(tmp_path / "model.onnx", "prefix=[2]\nthreshold=0.5\n[tokens]\na=0\nb=1", "ab")
    assert model.labels(np.array([[1, 0]]), UNLIMITED) == 1
    with pytest.raises(NoRule, match="does not average"):
        configurations._Prefixes(model, 2, UNLIMITED)


def test_a_very_long_chain_of_nodes_has_no_rule(tmp_path):
    count = sys.getrecursionlimit() // 2
    chain = " ".join(f"n{k + 1} = Relu(n{k})" for k in range(count))
    model = saved(tmp_path, f"n0 = ReduceMean<keepdims=0>(e, a1) {chain} zz = Identity(n{count})")
    with pytest.raises(NoRule, match="too many nodes"):
        check_part(anything(model), Part("trellis", {"models": [tree(model)]}, 1, LONGEST), None, UNLIMITED)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "right", "wrong", "kind"),
    [
        ("softmax", "crasp:#(#a < #b) = 0 & #a = #b", "crasp:#(#a < #b) = 0 & #a = #b & #a != 4", "configurations"),
        ("softmax", "crasp:#<(1,2) a > #<(0) b", "crasp:#<(1,2) a > #<(0) b & #b != 7", "configurations"),
        ("shortcut", "re:(b*ab*a)*b*|.*aab", "re:(b*ab*a)*b*|.*aab|b{8}a", "configurations"),
        ("naive", "re:(b*ab*a)*b*", "re:(b*ab*a)*b*|b{8}a", "monoid"),
        ("log-depth", "re:(.*bb)?(ab)*|ab", "re:(.*bb)?(ab)*|b{8}a", "monoid"),
        ("log-depth", "re:(a|b)*a", "re:(a|b)*a|b{9}", "monoid"),
        ("log-depth", "re:(ab|ba)*", "re:(ab|ba)*|a{9}", "monoid"),
    ],
)
def test_a_construction_is_confirmed_up_to_its_last_letter(tmp_path, architecture, right, wrong, kind):
    model, path = tmp_path / "model.onnx", tmp_path / "proof.json"
    assert command("compile", right, "-o", model, "--architecture", architecture, "--max-length", 9).code == 0
    assert starfree.verify_equiv(model, right, engine="windows" if kind == "monoid" else "averages", certificate=path)
    found, forged = starfree.recheck(path), json.loads(path.read_text())
    assert found.valid and not found.trusted and [part["kind"] for part in forged["parts"]] == [kind]
    forged["sources"]["languages"][1]["text"] = wrong
    assert not accepted(tmp_path, forged)
