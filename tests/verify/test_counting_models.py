"""Attention that counts: rounded weights are finite-state, and one layer is a function of counts."""

import itertools

import numpy as np
import pytest

from starfree.base.budget import Budget
from starfree.extract.counts.cones import Cones
from starfree.extract.counts.model import CountModel
from starfree.extract.model import Model
from starfree.extract.run.description import Description
from starfree.extract.survey import survey
from starfree.logic.language import Automaton
from starfree.logic.program import NO_LABEL
from starfree.verify.analysis.discretise import discretise
from starfree.verify.claim import Claim
from starfree.verify.conclude import conclude
from starfree.verify.decide import decide
from starfree.verify.engines.counts.solver import CountSolver
from starfree.verify.engines.counts.sweep import Sweep
from starfree.verify.extraction import extract_machine
from tests.support.graphs import graph, pattern, stored
from tests.support.machines import regex

pytestmark = pytest.mark.slow

MASKS = {
    "both": "m = Identity(s)",
    "left": "seen = LessOrEqual(at, i) m = Where(seen, s, ninf)",
    "right": "seen = GreaterOrEqual(at, i) m = Where(seen, s, ninf)",
}
WEIGHTS = {
    "softmax": "w = Softmax<axis=-1>(m)",
    "average": """top = ReduceMax(m, ends) tie = Equal(m, top) t = Cast<to=1>(tie) total = ReduceSum(t, ends)
                  w = Div(t, total)""",
}
ROUNDED = "w4 = Mul(w, four) wr = Round(w4) p = Div(wr, four)"


def counter(keys, values, threshold=0.0, *, mask="left", kind="softmax", rounded=False, then="y = Identity(z)", **more):
    """One head over a, b and a start token, with a score and a value for each, read at the far end of its mask."""
    body = f"""
        q = Gather(Q, x) k = Gather(K, x) kt = Transpose<perm=[0, 2, 1]>(k) s = MatMul(q, kt)
        size = Shape(x) n = Gather(size, one) at = Range(zero, n, one) i = Unsqueeze(at, a1)
        {MASKS[mask]} {WEIGHTS[kind]} {ROUNDED if rounded else "p = Identity(w)"}
        o = MatMul(p, e) z = Gather<axis=1>(o, {"zero" if mask == "right" else "last"}) {then}"""
    columns = {"Q": more.pop("queries", [1, 1, 1]), "K": keys, "E": values}
    tables = {name: np.array(column, np.float32)[:, None] for name, column in columns.items()}
    proto = graph(body, **tables, ends=[-1], four=np.float32(4))
    return Model(proto, Description({"a": 0, "b": 1}, threshold=threshold, **more), "model")


def verdict(model, text, kind="equiv", engine="smt", **more):
    target = pattern(text)
    operands = (target, model) if kind == "implies" else (model, target)
    return conclude(decide(Claim(kind, operands, **more), Budget.of(30), [engine]))


@pytest.mark.parametrize(("mask", "kind"), list(itertools.product(MASKS, WEIGHTS)))
def test_rounded_weights_give_an_exact_automaton(mask, kind):
    model = counter([0, 1, 0], [-1, 1, 0], 0.1, mask=mask, kind=kind, rounded=True, queries=[1, -1, 0])
    machine = model.automaton(Budget.of(30))
    assert model.fidelity().horizon == np.inf
    assert machine.states > 3
    rng = np.random.default_rng(0)
    for length in (*range(1, 40), 200):
        for bias in (0.1, 0.5, 0.9):
            word = tuple((rng.random(length) < bias).astype(int).tolist())
            assert machine.label(word) == model.label(word), word


def test_a_weight_on_a_rounding_boundary_bounds_the_proof():
    model = counter([0, np.log(3), 0], [-1, 1, 0], 0.1, rounded=True)  # in aabb each a has a share of 1/8
    model.automaton(Budget.of(30))
    assert model.fidelity().horizon == 3


@pytest.mark.parametrize("kind", WEIGHTS)
def test_proved_for_all_lengths_in_exact_arithmetic(kind):
    found = verdict(counter([0, 1, 0], [0, 1, 0], kind=kind), ".*b.*", arithmetic="real")
    assert (found.verdict, found.lengths, found.arithmetic) == ("holds", "all", "real")
    assert "exact arithmetic" in str(found)


def test_proved_by_cones_where_the_read_out_is_not_linear():
    model = counter([0, 1, 0], [-1, 1, 0], kind="average", then="y = Tanh(z)", prefix=(2,), threshold=0.3)
    assert verdict(model, ".*b.*", arithmetic="real").lengths == "all"


def test_the_file_itself_is_proved_only_while_the_margin_beats_rounding():
    model = counter([0, 1, 0], [-1, 1, 0], 0.3, kind="average")
    found = verdict(model, ".*b.*")
    assert found.verdict == "unknown"
    assert 100_000 < found.lengths < 2**24
    assert verdict(model, ".*b.*", max_length=10_000).holds


@pytest.mark.parametrize("arithmetic", ["float", "real"])
def test_dilution_is_refuted_by_a_long_solved_word(arithmetic):
    model = counter([0, 7, 0], [0, 1, 0], 0.4)  # one b holds its share against e^7 * 1.5 = 1644.95 a's
    found = verdict(model, ".*b.*", arithmetic=arithmetic)
    assert found.fails
    assert 1645 <= found.counterexample.count("a") / found.counterexample.count("b") < 8000
    assert 1640 <= found.lengths <= 1645


def test_majority_on_a_regular_language():
    model = counter([0, 0, 0], [-1, 1, 0], mask="both")
    assert verdict(model, "(ab|ba)*b", "implies", arithmetic="real").lengths == "all"
    assert verdict(model, "(ab|ba)*b|(ab){9}", "implies", arithmetic="real").counterexample == ["a", "b"] * 9


@pytest.mark.parametrize("seed", range(6))
def test_coverage_agrees_with_brute_force(seed):
    rng = np.random.default_rng(seed)
    keys, values, queries = rng.normal(size=(3, 3)) * 2
    frame = {"prefix": (2,)} if seed % 2 else {}
    model = counter(keys, values, np.tanh(values[:2].mean()), then="y = Tanh(z)", queries=queries, **frame)
    text = "a*" if model.label((0,) * 5) else "b*"
    target = regex(text, "ab")
    words = (word for n in range(not frame, 11) for word in itertools.product((0, 1), repeat=n))
    first = next((len(word) for word in words if model.label(word) != target.label(word)), None)
    found = verdict(model, text, max_length=10)
    assert (len(found.counterexample) if found.fails else None, found.verdict != "unknown") == (first, True)


def test_a_trained_model_is_refuted_at_the_shortest_length_near_its_boundary():
    majority = stored("models/ahat_majority")
    balanced = Automaton("balanced", regex("(01|10)*1", "01"))
    found = conclude(decide(Claim("implies", (balanced, majority)), Budget.of(60), ["smt"]))
    first = next(n for n in itertools.count() if not majority.label((0, 1) * n + (1,)))
    assert (len(found.counterexample), found.shortest) == (2 * first + 1, True)


def test_two_trained_models_differ_first_where_their_counts_say():
    models = stored("models/ahat_majority"), stored("models/soft_mha_meanpool_dynamo")
    found = conclude(decide(Claim("equiv", models), Budget.of(60), ["smt"]))
    words = ((0,) * k + (1,) * (n - k) + (end,) for n in itertools.count() for k in range(n + 1) for end in (0, 1))
    first = next(word for word in words if models[0].label(word) != models[1].label(word))
    assert (len(found.counterexample), found.shortest) == (len(first), True)


def test_a_boundary_that_two_models_share_is_followed_far():
    claim = Claim("equiv", (stored("models/ahat_majority"), stored("models/ahat_majority")), max_length=100)
    found = conclude(decide(claim, Budget.of(60), ["smt"]))
    assert found.holds
    assert "4 ulp" in str(found)


def test_a_tie_is_settled_only_by_running_all_its_words():
    model = counter([0, 0, 0], [-1, 1, 0], mask="both", then="y = Neg(z)")  # a tie rejects, if the sum is exact
    assert verdict(model, "a+|aab|aba|baa", on=pattern(".{1,3}|aabb")).holds
    found = verdict(model, "a+", on=pattern("(ab|ba){8}"), max_length=16)
    assert (found.verdict, found.lengths) == ("unknown", 15)


def test_counts_that_break_the_claim_are_named_where_the_word_is_too_long_to_run():
    found = verdict(counter([0, 10, 0], [0, 1, 0], 0.4), ".*b.*")  # one b holds out against 33,039 a's
    assert found.verdict == "unknown"
    assert 25_000 < found.lengths < 33_040
    assert "too long to replay" in found.reasons[0]


@pytest.mark.parametrize("method", ["Sweep", "CountSolver"])
@pytest.mark.parametrize("seed", range(6))
def test_each_method_alone_agrees_with_brute_force(monkeypatch, method, seed):
    monkeypatch.setattr({"Sweep": CountSolver, "CountSolver": Sweep}[method], "steps", lambda _: iter(()))
    rng = np.random.default_rng(seed)
    keys, values, queries = rng.normal(size=(3, 3)) * [[0.5], [1], [0.5]]
    settings = {"queries": queries, "then": "y = Tanh(z)", "prefix": (2,) * (seed % 2)}
    models = tuple(counter(keys, values, np.tanh(values[:2].mean()) + shift, **settings) for shift in (0, 0.002))
    words = ((0,) * k + (1,) * (n - k) + (end,) for n in range(30) for k in range(n + 1) for end in (0, 1))
    first = next((len(word) for word in words if models[0].label(word) != models[1].label(word)), None)
    found = conclude(decide(Claim("equiv", models, max_length=30), Budget.of(60), ["smt"]))
    assert found.lengths == (30 if first is None else first - 1)


@pytest.mark.parametrize("kind", WEIGHTS)
def test_counts_agree_with_the_automaton_of_rounded_weights(kind):
    model = counter([0, 1, 0], [-1, 1, 0], 0.1, kind=kind, rounded=True, queries=[1, -1, 0])
    machine = Automaton("its automaton", model.automaton(Budget.of(30)))
    assert conclude(decide(Claim("equiv", (model, machine), max_length=100), Budget.of(60), ["smt"])).holds
    explicit, by_counts = (verdict(model, "b+", "implies", engine) for engine in ("explicit", "smt"))
    assert len(explicit.counterexample) == len(by_counts.counterexample)


def test_the_order_of_a_sum_decides_a_label_of_a_trained_model():
    """Both words have 15 zeros, 2,926 ones and the same last letter. See docs/guarantees.md."""
    model = stored("models/qat_tomita1_round2")
    words = (0,) * 15 + (1,) * 2926, (0, 0, 0, 1, 1, 1, 1, 1) * 5 + (1,) * 2901
    counting = CountModel(model.network(Budget.of(30)), model.runner)
    by_counts = counting.labels(Cones.at(np.array([[15, 2900], [15, 2926], [15, 2950]])), 1)
    assert by_counts.tolist() == [0, NO_LABEL, 1]
    if model.label(words[0]) == model.label(words[1]):
        pytest.skip("this processor's softmax does not add in 8 lanes")
    assert [model.label(word) for word in words] == [0, 1]


def test_a_doubtful_weight_does_not_stop_a_proof_if_the_label_is_the_same_either_way():
    model = stored("models/qat_tomita1_round2")
    counting, counts = CountModel(model.network(Budget.of(30)), model.runner), np.array([[2, 797], [5, 939]])
    assert counting.labels(Cones.at(counts), 1).tolist() == [model.label((0,) * a + (1,) * b) for a, b in counts]


def test_extraction_up_to_a_horizon_and_past_it():
    model = counter([0, np.log(3), 0], [0, 1, 0], 0.1, rounded=True)  # in aabb each a has a share of 1/8
    found = extract_machine(model, Budget.of(60))
    assert (found.exact, found.lengths, found.machine.states) == (False, 3, 2)
    for longest, engine in ((3, "explicit"), (4, "auto"), (9, "smt")):
        found = extract_machine(model, Budget.of(120), longest, engine)
        assert (found.exact, found.lengths) == (True, longest)
        rng = np.random.default_rng(0)
        for word in (tuple(rng.integers(2, size=n).tolist()) for n in rng.integers(1, longest + 1, size=100)):
            assert found.machine.label(word) == model.label(word)
    assert not extract_machine(model, Budget.of(60), 4, "explicit").exact


def even(rest, values, constants=None, **about):
    """All scores `m` are 0, so every key has the same share."""
    body = f"q = Mul(e, nought) kt = Transpose<perm=[0, 2, 1]>(e) m = MatMul(q, kt) {rest}"
    given = {"E": np.float32(values)[:, None], "nought": np.float32(0), "ends": [-1], **(constants or {})}
    return Model(graph(body, **given), Description({"a": 0, "b": 1}, **about), "model")


@pytest.mark.parametrize(("frame", "end"), [("prefix", "last"), ("suffix", "zero")])
def test_the_empty_word_is_read_at_its_frame(frame, end):
    rest = f"w = Softmax(m) o = MatMul(w, e) h = Add(o, e) y = Gather<axis=1>(h, {end})"
    model = even(rest, [4, 4, -1], threshold=0.0, **{frame: (2,)})
    assert verdict(model, ".*", arithmetic="real").counterexample == []
    assert verdict(model, ".+", arithmetic="real").holds


@pytest.mark.parametrize(
    ("rest", "about"),
    [
        ("y = Sqrt(u)", {"position": "last"}),
        ("d = Min(u, nought) i = Cast<to=7>(d) g = Gather(V, i) t = Abs(g) y = Gather<axis=1>(t, last)", {}),
    ],
    ids=["nan", "index"],
)
def test_a_position_that_is_not_read_can_leave_a_word_without_a_label(rest, about):
    """At a b, `u` is negative only once there are hundreds of a's."""
    rest = f"w = Softmax(m) o = MatMul(w, e) s = Gather(S, x) p = Mul(o, s) c = Gather(C, x) u = Add(p, c) {rest}"
    tables = {"S": np.float32([[0], [-1000], [0]]), "C": np.float32([[1], [990], [1]])}
    model = even(rest, [1, 0, 0], tables, threshold=-1.0, suffix=(2,), **about)
    assert model.label((0,) * 900 + (1,)) == NO_LABEL
    assert not verdict(model, ".*", max_length=1000).holds


def test_an_output_at_every_position_is_proved_if_all_of_it_is_finite():
    model = even("w = Softmax(m) o = MatMul(w, e) y = Sqrt(o)", [1, 2, 0.5], threshold=0.5, position="last")
    assert verdict(model, ".*", max_length=1000).holds


def test_in_exact_arithmetic_a_share_is_not_a_float():
    rest = f"{WEIGHTS['average']} v = Div(w, tenth) p = Floor(v) o = MatMul(p, e) y = Gather<axis=1>(o, last)"
    model = even(rest, [1, 1, 1], {"tenth": np.float32(0.1)}, threshold=0.5)  # which is a little over 1 / 10
    assert verdict(model, ".*", max_length=10).holds
    assert verdict(model, ".*", max_length=10, arithmetic="real").lengths == 9


@pytest.mark.parametrize("engine", ["explicit", "smt"])
def test_a_sum_is_rounded_in_its_own_type(engine):
    rest = """d = Cast<to=11>(m) w = Softmax(d) v = Mul(w, three) r = Round(v) p = Cast<to=1>(r) o = MatMul(p, e)
              y = Gather<axis=1>(o, last)"""
    model = even(rest, [2**24, 1, 0], {"three": np.float64(2.9)}, threshold=2.0**24)
    assert [model.label(word) for word in ((0, 1, 1), (1, 1, 0))] == [0, 1]
    assert not verdict(model, ".*", engine=engine, on=pattern("abb"), max_length=3).holds


def test_what_has_no_bounds_ends_in_unknown():
    rest = """w = Softmax(m) v = Mul(w, four) r = Round(v) p = Cast<to=6>(r) f = Cast<to=6>(e) o = MatMul(p, f)
              y = Gather<axis=1>(o, last)"""
    integers = even(rest, [1, 1, 1], {"four": np.float32(4)}, threshold=0.5)
    assert verdict(integers, ".{1,7}").verdict == "unknown"
    assert verdict(integers, ".{1,7}", engine="explicit").holds
    rest = "z = ReduceMean<keepdims=0>(e, a1) y = Concat<axis=1>(z, never)"
    infinite = even(rest, [1, 1, 1], {"never": np.float32([[-np.inf]])}, accept=0)
    assert verdict(infinite, ".*", arithmetic="real").verdict == "unknown"
    rest = "z = ReduceMean<keepdims=0>(e, a1) u = Mul(z, V) y = LayerNormalization<epsilon=-0.001>(u, V)"
    assert "negative epsilon" in verdict(even(rest, [1, 2, 3], accept=0), ".*").reasons[0]


def test_a_pooled_model_is_compared_with_its_hard_copy():
    model = stored("models/soft_mha_meanpool_dynamo")
    made = discretise(model, attention="hard", bits=None, budget=Budget.of(60))
    assert "not finite-state" in made.changes[-1]
    assert "discretise" not in survey(model, Budget.of(60)).guarantee.advice
    found = conclude(decide(Claim("equiv", (model, made.model)), Budget.of(60), ["smt"]))
    assert found.shortest
    assert 12 < len(found.counterexample) <= len(made.difference)


def test_a_sum_whose_terms_cancel_is_not_taken_as_one_rounding():
    """In float32 the sum is 0. In exact arithmetic it is at least 1, so every word is accepted."""
    weights = {"E": np.float32([[1], [1.5], [1]]), "B": np.float32([1e8]), "C": np.float32([-1e8])}
    about = Description({"a": 0, "b": 1}, threshold=0.5, position="last")
    summed = Model(graph("y = Sum(B, e, C)", **weights), about, "model")
    assert conclude(decide(Claim("empty", (summed,)), Budget.of(30))).holds
    assert not conclude(decide(Claim("empty", (summed,), arithmetic="real"), Budget.of(30), ["explicit"])).holds


@pytest.mark.parametrize(
    ("attribute", "position", "engine"),
    [("softcap=-1.0", "last", "smt"), ("is_causal=2", "first", "smt"), ("is_causal=2", "first", "bounds")],
)
def test_an_attribute_of_attention_that_onnxruntime_ignores_is_ignored(attribute, position, engine):
    """Capped or causal, the head would give a at most 0.97 of its weight. As it runs, it gives it nearly all."""
    body = f"q = Gather(Q, x) k = Gather(K, x) y = Attention<q_num_heads=1, kv_num_heads=1, {attribute}>(q, k, e)"
    weights = {"Q": np.ones((3, 1), np.float32), "K": np.float32([[9], [0], [0]]), "E": np.float32([[1], [0], [0]])}
    about = Description({"a": 0, "b": 1}, threshold=0.99, prefix=(2,), position=position)
    found = Model(graph(body, 23, **weights), about, "model")
    assert verdict(found, ".*a.*", engine=engine, max_length=4).holds
