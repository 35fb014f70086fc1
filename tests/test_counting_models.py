"""Attention that counts: rounded weights are finite-state, and one layer is a function of counts."""

import itertools

import numpy as np
import pytest

from starfree.base.budget import Budget
from starfree.extract.description import Description
from starfree.extract.model import Model
from starfree.logic.language import Automaton
from starfree.verify.claim import Claim
from starfree.verify.conclude import conclude
from starfree.verify.decide import decide
from tests.graphs import graph
from tests.machines import regex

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


def verdict(model, pattern, kind="equiv", engine="smt", **more):
    target = Automaton(pattern, regex(pattern, "ab"))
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
    pattern = "a*" if model.label((0,) * 5) else "b*"
    target = regex(pattern, "ab")
    words = (word for n in range(not frame, 11) for word in itertools.product((0, 1), repeat=n))
    first = next((len(word) for word in words if model.label(word) != target.label(word)), None)
    found = verdict(model, pattern, max_length=10)
    assert (len(found.counterexample) if found.fails else None, found.verdict != "unknown") == (first, True)
