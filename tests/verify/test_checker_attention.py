"""The small checker reads hard attention as onnxruntime runs it, whatever graph a certificate offers."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import helper

from starfree.base.budget import UNLIMITED
from starfree.verify.checker.errors import NoRule
from starfree.verify.checker.hard.monoid import Monoid
from starfree.verify.checker.hard.states import Labelled
from starfree.verify.checker.kernels import Box, Kernel
from starfree.verify.checker.machine import ANY
from starfree.verify.checker.model import ModelFile
from starfree.verify.checker.transformers.lift import lift
from tests.support.graphs import graph

LONGEST = 4
WORDS = [np.array(list(itertools.product(range(3), repeat=n))) for n in range(1, LONGEST + 1)]
POSITIONS = """s = Shape(x) n = Gather(s, one) m = Sub(n, one) r = Range(zero, n, one)
    i = Unsqueeze(r, a1) j = Unsqueeze(r, a0)"""
SCORES = "q# = MatMul(e@, Q) k# = Transpose<perm=[0,2,1]>(e@) u# = MatMul(q#, k#) t# = Round(u#)"
MASKS = {
    "none": "w# = Identity(t#)",
    "causal": "c# = LessOrEqual(j, i) w# = Where(c#, t#, ninf)",
    "strict": "c# = Less(j, i) w# = Where(c#, t#, ninf)",
    "future": "c# = Greater(j, i) w# = Where(c#, t#, ninf)",
    "weak": "z# = Shape(t#) f# = Expand(half, z#) c# = Trilu(f#, one) w# = Sub(t#, c#)",
    "lower": "w# = Trilu<upper=0>(t#, last)",
    "buffer": "z# = Unsqueeze(n, a0) f# = Slice(TRIL, a0, z#, a0) c# = Slice(f#, a0, z#, a1) w# = Where(c#, t#, ninf)",
    "window": "z# = Unsqueeze(n, a0) f# = Slice(BAND, a0, z#, a0) c# = Slice(f#, a0, z#, a1) w# = Add(t#, c#)",
    "recency": "z# = Sub(j, i) f# = Cast<to=1>(z#) c# = Mul(f#, half) w# = Add(t#, c#)",
}
TIES = "g# = ReduceMax(w#, a2) h# = Equal(w#, g#) b# = Cast<to=1>(h#) run# = CumSum(b#, two)"
KEPT = "y# = Cast<to=1>(x#) p# = Mul(b#, y#) v# = MatMul(p#, e@)"
GATHER = "b# = Expand(p#, wide) v# = GatherElements<axis=1>(e@, b#)"
PICKS = {
    "left": f"p# = ArgMax<axis=2>(w#) {GATHER}",
    "right": f"p# = ArgMax<axis=2, select_last_index=1>(w#) {GATHER}",
    "flip": f"g# = Slice(w#, back, ever, a2, back) h# = ArgMax<axis=-1>(g#) p# = Sub(m, h#) {GATHER}",
    "top": f"g#, p# = TopK(w#, a1) {GATHER}",
    "hardmax": "g# = Slice(w#, back, ever, a2, back) h# = Hardmax(g#) p# = Slice(h#, back, ever, a2, back)"
    " v# = MatMul(p#, e@)",
    "one-hot": "g# = ArgMax<axis=2, keepdims=0>(w#) h# = OneHot(g#, n, bits) p# = Cast<to=1>(h#) v# = MatMul(p#, e@)",
    "first tie": f"{TIES} x# = Equal(run#, unit) {KEPT}",
    "last tie": f"{TIES} all# = ReduceSum(b#, a2) x# = Equal(run#, all#) {KEPT}",
    "columns": f"g# = ArgMax<axis=1>(w#) p# = Transpose<perm=[0,2,1]>(g#) {GATHER}",
}
MIXES = [
    "o# = Add(e@, v#) e# = LayerNormalization(o#, V, V)",
    "l# = Greater(i, zero) d# = Cast<to=1>(l#) o# = Mul(v#, d#) e# = Sub(e@, o#)",
    "l# = Less(i, m) o# = Where(l#, v#, e@) d# = MatMul(o#, W) e# = Tanh(d#)",
    "l# = Mod(r, two) d# = Gather(E, l#) o# = Mul(v#, d#) e# = Add(e@, o#)",
    "d# = Gather(P, r) o# = Mul(v#, d#) e# = Add(e@, o#)",
]
READS = ["z = Gather<axis=1>(e@, last)", "z = Gather<axis=1>(e@, zero)", "z = Identity(e@)"]
CONSTANTS = {"Q": (4, 4), "O": (4, 3), "wide": [1, 1, 4], "back": [-1], "ever": [-(2**63) + 1], "bits": [0, 1]}
CONSTANTS |= {"P": (9, 4), "unit": np.float32(1), "TRIL": np.tri(9, dtype=bool)}
CONSTANTS |= {"CUBE": (9, 9, 9), "BAND": np.float32(np.tri(9) - np.tri(9, k=-2)) * 100}


def saved(folder, body, about=""):
    onnx.save(graph(body, **CONSTANTS), folder / "model.onnx")
    return ModelFile(folder / "model.onnx", f"{about}\n[tokens]\na=0\nb=1\nc=2", "abc")


def transformer(rng, mask, pick):
    layers = [(mask, pick), (rng.choice(list(MASKS)), rng.choice(list(PICKS)))]
    body = [
        f"{SCORES} {MASKS[mask]} {PICKS[pick]} {rng.choice(MIXES)}".replace("#", f"_{k}").replace("@", below)
        for k, (below, (mask, pick)) in enumerate(zip(["", "_0"], layers, strict=True))
    ]
    return " ".join([POSITIONS, *body, rng.choice(READS).replace("@", "_1"), "y = MatMul(z, O)"])


def one_path_each(model):
    """The graph in which each word has a path of its own, and so each edge one class."""
    edges, initial, final = [], [], []
    for word in (word for words in WORDS for word in words.tolist()):
        ids, start = [*model.prefix, *word, *model.suffix], len(edges) + len(final)
        edges += [[start + k, token, start + k + 1] for k, token in enumerate(ids)]
        initial, final = [*initial, start], [*final, start + len(ids)]
    return {"edges": edges, "initial": initial, "final": final, "widths": []}


def some_automaton(rng):
    """A graph that spells every word, and knows little."""
    edges = [[state, token, int(rng.integers(4))] for state in range(4) for token in range(3)]
    return {"edges": edges, "initial": [0], "final": [0, 1, 2, 3], "widths": []}


@pytest.mark.parametrize(("seed", "mask", "pick"), list(zip(range(20), itertools.cycle(MASKS), itertools.cycle(PICKS))))
def test_a_label_that_is_given_is_the_true_one(tmp_path, seed, mask, pick):
    rng = np.random.default_rng(seed)
    model = saved(tmp_path, transformer(rng, mask, pick), ["", "prefix=[1]", "suffix=[2]"][seed % 3])
    truth, exact = np.concatenate([model.labels(words, UNLIMITED) for words in WORDS]), one_path_each(model)
    for offered in (exact, exact | {"widths": [[1e-9], [0.5]]}, some_automaton(rng)):
        found = Labelled(model, offered, LONGEST, UNLIMITED)
        labels = np.concatenate([found.machine.label_all(words) for words in WORDS])
        assert ((labels == truth) | ((labels == ANY) & (offered is not exact))).all()
        assert not found.unseen.any()


@pytest.mark.parametrize(
    "body",
    [
        "y = ReduceSum(e, a1)",
        "y = Softmax<axis=1>(e)",
        "y = LayerNormalization<axis=1>(e, V)",
        "y = CumSum(e, one)",
        "y = Slice(e, a0, a2, a1)",
        "y = Slice(e, a1, far, a1)",
        "y = Slice(e, back, ever, a1, back)",
        "y = Gather<axis=1>(e, one)",
        "y = Concat<axis=1>(e, e)",
        "y = Reshape(e, row)",
        "y = Squeeze(e)",
        "t = Transpose<perm=[0,2,1]>(e) y = MatMul(t, e)",
        "t = Transpose<perm=[0,2,1]>(e) z = Shape(e) y = Reshape(t, z)",
        "f = Gather<axis=1>(e, last) y = Add(e, f)",
        "f = Gather<axis=1>(e, last) g = Gather<axis=1>(e, zero) y = Add(f, g)",
        "f = Cast<to=1>(n) y = Mul(e, f)",
        "c = Equal(n, two) y = Where(c, e, half)",
        "k = Sub(n, two) c = Less(i, k) y = Where(c, e, half)",
        "f = Gather(E, r) y = Add(e, f)",
        "unread = Gather(E, r) y = Identity(e)",
        "unread = Div(one, x) y = Identity(e)",
        "f = Add(x, one) y = Gather(E, f)",
        "f = RandomUniformLike(e) y = Add(e, f)",
        "f = Cast<to=10>(e) y = Cast<to=1>(f)",
        f"{SCORES} w = Trilu(t, two) {PICKS['left']} y = Add(e, v)",
        f"{SCORES} g = Slice(t, back, ever, a2, back) p = ArgMax<axis=2>(g) {GATHER} y = Add(e, v)",
        f"{SCORES} g = ArgMax<axis=2>(t) p = Sub(m, g) {GATHER} y = Add(e, v)",
        f"{SCORES} g = ArgMax<axis=2>(t) f = Cast<to=1>(g) y = Add(e, f)",
        "k = Add(r, one) unread = Gather(P, k) y = Identity(e)",
        "z = Unsqueeze(n, a0) k = Concat<axis=0>(z, z, z) o = Sub(k, k) unread = Slice(CUBE, o, k) y = Identity(e)",
        "k = Mod(x, two) y = Gather(E, k)",
        "k = Mod(r, zero) y = Identity(e)",
        "z = Unsqueeze(n, a0) unread = Slice(E, a0, z, a0) y = Identity(e)",
        f"{SCORES} w = Identity(t) {TIES} y = MatMul(b, e)",
    ],
)
def test_a_graph_that_mixes_or_counts_positions_has_no_rule(tmp_path, body):
    model = saved(tmp_path, f"{POSITIONS} {body}".replace("#", "").replace("@", ""))
    model.position_axis = 1  # so that it is a rule that objects, and not a trial run
    with pytest.raises(NoRule, match=r"no rule for node|not read at a position|too short|does not run"):
        lift(model, 9, UNLIMITED)


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        *((op, [(5, 8)]) for op in ("Abs", "Relu", "Round", "Sigmoid", "Tanh", "Erf", "Exp", "Sqrt", "Reciprocal")),
        *((op, [(5, 8), (8,)]) for op in ("Add", "Sub", "Mul", "Div", "Max", "Less")),
        ("Pow", [(5, 8), np.float32(2)]),
        ("MatMul", [(5, 8), (8, 3)]),
        ("Gemm", [(5, 8), (8, 3), (3,)]),
        ("ReduceMean", [(5, 7), np.array([1])]),
        ("ReduceSum", [(5, 7), np.array([0])]),
        ("LayerNormalization", [(5, 3), np.float32([1, -2, 3]), np.float32([0, 1, 50])]),
    ],
)
@pytest.mark.parametrize("radius", [0, 0.01, 0.7])
def test_bounds_hold_what_onnxruntime_computes(op, shapes, radius):
    rng, boxes = np.random.default_rng(0), []
    for shape in shapes:
        if isinstance(shape, tuple):
            centre = rng.uniform(1, 3, shape) if op in ("Sqrt", "Reciprocal", "Div") else rng.normal(size=shape)
            boxes.append(Box(np.float32(centre - radius), np.float32(centre + radius)))
        else:
            boxes.append(Box.of(np.asarray(shape)))
    node = helper.make_node(
        op, [f"x{k}" for k in range(len(boxes))], ["y"], **({"epsilon": 0.01} if "Norm" in op else {})
    )
    kernel = Kernel(node, [box.low for box in boxes], set(), graph("y = Identity(e)"))
    low, high = kernel.bounds(True, *boxes)
    assert radius or (high.astype(float) - low).max() < 0.01
    for _ in range(50):
        point = [np.choose(rng.integers(3, size=a.shape), [a, b, np.clip(0 * a, a, b)]) for a, b in boxes]
        assert ((low <= (found := kernel(*point))) & (found <= high)).all()


@pytest.mark.parametrize("seed", range(30))
def test_the_product_of_two_effects_is_their_composition(seed):
    """Some words lead every state to state 0, as the start does."""
    monoid = Monoid(np.random.default_rng(seed).integers(3, size=(3, 2)), UNLIMITED)
    composed = monoid.maps[:, monoid.maps].swapaxes(0, 1)
    assert (monoid.maps[monoid.product] == composed).all()
