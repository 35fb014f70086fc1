"""The engines that need no finite-state program certify their proofs, and no damage makes a false claim pass."""

import copy
import gc
import itertools
import json
import random
import sys
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import onnx
import pytest

import starfree
from starfree.base.budget import UNLIMITED
from starfree.extract.model import Model
from starfree.verify.certificate import write
from starfree.verify.checker.errors import NoRule
from starfree.verify.checker.kinds import KINDS, READING
from starfree.verify.engines.bounds import invariant
from starfree.verify.engines.counters import decide as counters
from starfree.verify.engines.counts.solver import CountSolver
from starfree.verify.engines.counts.sweep import Sweep
from tests.support.certificates import accepted
from tests.support.commands import starfree as command
from tests.support.crasp import DYCK, counting
from tests.support.graphs import graph, model, stored
from tests.verify import test_counting_models, test_recurrent_bounds

pytestmark = pytest.mark.slow


@dataclass
class Case:
    """`subject` implies `true`, or equals it if the subject is a model and `equiv`. With `false` that does not hold."""

    kind: str
    engine: str
    subject: object
    true: str
    false: str
    options: dict = field(default_factory=dict)
    idle: tuple = ()  # methods that must not find the proof first
    equiv: bool = True


def latch(then="Identity"):
    """A Scan of one unit, which accepts once it has read b."""
    step = f"(float[1,1] s, float[1,1] u) => (float[1,1] n) {{ p = Mul(s, G) q = Add(p, u) r = Tanh(q) n = {then}(r) }}"
    body = f"t = Transpose<perm=[1,0,2]>(e) y = Scan<num_scan_inputs=1, body = step {step}>(S, t)"
    return model(graph(body, E=np.float32([[0], [6], [0]]), S=np.float32([[-1]]), G=np.float32([[3]])), threshold=0.0)


def majority():
    return test_counting_models.counter([0, 0, 0], [-1, 1, 0], threshold=1e-3, mask="both")


def exact_majority():
    return test_counting_models.counter([0, 0, 0], [-1, 1, 0], mask="both")


def lstm():
    return test_recurrent_bounds.counter("LSTM", leak=0)


RNN, AB, ABC = "recurrent/rnn16_contains_bb", {"alphabet": ["a", "b"]}, {"alphabet": ["a", "b", "c"]}
BUILT, MORE_B, NOT_4 = "models/compiled_majority", "crasp:#b > #a", "crasp:#b > #a & #a != 4"
LOG_DEPTH = "models/log_depth_tomita6"
TOMITA6 = "crasp:" + " | ".join(f"#0 - #1 = {k}" for k in range(-6, 7, 3)).join("()")
SWEEP, SOLVER = (Sweep, "steps"), (CountSolver, "steps")
CLAMPING, SUMMING, INDUCTING = ((counters, name) for name in ("_clamping", "_summing", "_inducting"))
CASES = {
    "invariant": Case("boxes", "bounds", RNN, "re:.*bb.*", "re:.*bb.*|a{9}"),
    "lengths": Case("boxes", "bounds", RNN, "re:.*bb.*", "re:.*bb.*|a{6}", {"max_length": 6}),
    "lstm": Case("boxes", "bounds", lstm, "re:.*b.*", "re:.*b.*|c{5}", {"max_length": 40}),
    "scan": Case("bounds", "bounds", latch, "re:.*b.*", "re:.*b.*|a{9}"),
    "finite": Case("scans", "explicit", lambda: latch("Round"), "re:.*b.*", "re:.*b.*|a{9}"),
    "softmax": Case("trellis", "bounds", "softmax/sinusoidal_ends_ab", "re:.*ab", "re:.*ab|a{4}", {"max_length": 4}),
    "fused": Case("bounds", "bounds", "softmax/attention_op_last_b", "re:.*b", "re:.*b|a{4}", {"max_length": 4}),
    "windows": Case("monoid", "windows", LOG_DEPTH, TOMITA6, f"{TOMITA6} & #0 != 3", {"max_length": 6}),
    "terms": Case("configurations", "averages", BUILT, "crasp:#b < #a", "crasp:#b < #a & #b != 4"),
    "averages": Case("configurations", "averages", BUILT, "re:.*a.*", "re:.*aa.*", {"max_length": 6}, equiv=False),
    "listed": Case("cones", "smt", majority, MORE_B, NOT_4, {"max_length": 30}, (SOLVER,)),
    "cones": Case("cones", "smt", majority, "re:.*b.*", "re:.*b.*b.*|.{2}", {"max_length": 30}, (SWEEP,), False),
    "exact": Case("counts", "smt", exact_majority, MORE_B, NOT_4, {"arithmetic": "real"}),
    "clamped": Case("clamped", "smt", f"crasp:{DYCK}", "re:(..)*", "re:.{0,9}", AB, (SUMMING, INDUCTING), False),
    "sums": Case("sums", "smt", "crasp:#a = #b & #b = #c", "re:(...)*", "re:.{0,9}", ABC, (CLAMPING, INDUCTING), False),
    "registers": Case(
        "lemmas", "smt", "crasp:#(#a < #b + 1) = 0", "crasp:#(#a < #b) = 0", "crasp:#(#a < #b + 1) = 0 & #b < 4",
        AB, (CLAMPING, SUMMING), False,
    ),
}  # fmt: skip


class Proved:
    """A case with its certificate, in a folder."""

    def __init__(self, case, folder):
        self.case, self.path, self.subject = case, folder / "proof.json", case.subject
        if not str(case.subject).startswith("crasp:"):
            self.model, self.subject = (
                case.subject() if callable(case.subject) else stored(case.subject),
                folder / "m.onnx",
            )
            onnx.save(self.model.proto, self.subject)
            self.subject.with_suffix(".toml").write_text(self.model.description.to_toml())
        with pytest.MonkeyPatch.context() as patch:
            for owner, name in case.idle:
                patch.setattr(owner, name, lambda *_: iter(()))
            self.verdict = self.verify(case.true, engine=case.engine, certificate=self.path)
        assert self.verdict.holds and self.path.exists(), self.verdict
        self.certificate = json.loads(self.path.read_text())

    def verify(self, other, **options):
        verify = starfree.verify_equiv if self.case.equiv else starfree.verify_implies
        return verify(self.subject, other, timeout=600, **self.case.options | options)

    def accepts(self, certificate):
        return accepted(self.path.parent, certificate)


@pytest.fixture(scope="module", params=CASES)
def proved(request, tmp_path_factory):
    return Proved(CASES[request.param], tmp_path_factory.mktemp("proof"))


def places(value):
    """Each container and key within some JSON, by the kind of place, so that long lists do not crowd out the rest."""
    found, waiting = {}, [("", value)]
    for name, within in waiting:
        for key in within if isinstance(within, dict) else range(len(within)):
            found.setdefault(kind := f"{name}.{key if isinstance(within, dict) else ''}", []).append((within, key))
            waiting += [(kind, within[key])] * isinstance(within[key], dict | list)
    return list(found.values())


def damage(parts, draw):
    within, key = draw.choice(draw.choice(places(parts)))
    match value := within[key]:
        case bool():
            within[key] = not value
        case int() | None:
            within[key] = draw.choice([0, -1, (value or 0) + 1, (value or 0) - 1, 40, None])
        case float():
            within[key] = draw.choice([0.0, -value, value + 0.3, value - 0.3, 1e30, float("nan")])
        case list():
            within[key] = draw.choice([[], value[1:], value[:-1], value[::-1], value * 2])


def test_the_certificate_is_confirmed_and_states_the_assumptions(proved):
    assert [part["kind"] for part in proved.certificate["parts"]] == [proved.case.kind]
    assert proved.accepts(proved.certificate)
    found = starfree.recheck(proved.path, timeout=600)
    assert (READING in found.trusted) == bool(found.trusted) == bool(KINDS[proved.case.kind].trusts)
    assert bool(found.assumptions) == bool(proved.verdict.assumptions)
    assert ("exact arithmetic" in found.claim) == ("arithmetic" in proved.case.options)


def test_code_of_the_provers_runs_only_in_a_check_that_says_so(proved):
    modules = set()
    gc.collect()  # or the end of a generator that the proof left would count
    sys.setprofile(lambda frame, *_: modules.add(frame.f_globals.get("__name__", "")))
    try:
        found = starfree.recheck(proved.path, timeout=600)
    finally:
        sys.setprofile(None)
    theirs = ("extract", "logic", "automata", "verify.engines", "verify.certificate")
    assert any(name.startswith(f"starfree.{each}") for name in modules for each in theirs) == bool(found.trusted)


def test_no_damaged_witness_proves_a_false_claim(proved):
    assert proved.verify(proved.case.false, engine="search", max_length=12, arithmetic="float").fails
    draw = random.Random(0)
    for count in (0, 1, 1, 2, 2, 3):
        forged = copy.deepcopy(proved.certificate)
        forged["sources"]["languages"][1]["text"] = proved.case.false
        for _ in range(count):
            damage(forged["parts"], draw)
        assert not proved.accepts(forged)


def shaken(noise, weights):
    """Scalars stay, since one may be an exponent."""
    return weights + np.resize(noise, weights.shape) * bool(weights.ndim)


def test_no_witness_proves_a_model_with_a_fault(proved):
    """Weights are moved until a short word gets another label. The witness is tried as it is, and damaged."""
    if isinstance(proved.subject, str):
        pytest.skip("a program has no weights")
    sound, draw, noise = proved.model, random.Random(0), np.random.default_rng(0)
    words = [word for n in range(1, 5) for word in itertools.product(range(sound.alphabet.size), repeat=n)]
    spelt = [[sound.alphabet.symbols[k] for k in word] for word in words]
    wanted = np.array(starfree.run_words(proved.case.true, spelt, alphabet=sound.alphabet.symbols).labels)
    for size in np.geomspace(0.02, 50, 40):
        proto = test_recurrent_bounds.changed(sound, partial(shaken, size * noise.normal(size=1 << 12))).proto
        labels = np.array([*map(Model(proto, sound.description, "faulty").label, words)])
        if ((labels >= 0) & (labels != wanted if proved.case.equiv else labels > wanted)).any():
            break
    else:
        pytest.fail("no fault appeared")
    try:
        onnx.save(proto, proved.subject)
        for count in (0, 1, 1, 2):
            forged = copy.deepcopy(proved.certificate)
            for _ in range(count):
                damage(forged["parts"], draw)
            assert not proved.accepts(forged)
    finally:
        onnx.save(sound.proto, proved.subject)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("windows", "windows"), ("averages", "averages"), ("listed", "counts"), ("registers", "registers")],
)
def test_a_proof_that_the_small_checker_cannot_follow_is_left_to_its_engine(name, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(write, "check_part", partial(refusing, CASES[name].kind, write.check_part))
    proved = Proved(CASES[name], tmp_path)
    assert [part["kind"] for part in proved.certificate["parts"]] == [kind] and proved.accepts(proved.certificate)
    assert any("cannot confirm this proof: no rule" in note for note in proved.verdict.notes)
    proved.certificate["sources"]["languages"][1]["text"] = proved.case.false
    assert not proved.accepts(proved.certificate)


def test_a_proof_by_counts_on_a_finite_domain_has_a_certificate(tmp_path):
    options = {"on": "re:b|bb|abb|a"}
    proved = Proved(Case("counts", "smt", majority, "re:.*b", "", options, (SOLVER,)), tmp_path)
    assert [part["kind"] for part in proved.certificate["parts"]] == ["counts"] and proved.accepts(proved.certificate)


def test_a_second_model_whose_automaton_is_trusted_is_named(tmp_path):
    assert command("compile", "re:.*bb.*", "--alphabet", "a,b", "-o", hard := tmp_path / "hard.onnx").code == 0
    proved = Proved(Case("bounds", "bounds", RNN, hard, ""), tmp_path)
    for lines in (proved.verdict.notes, starfree.recheck(proved.path).trusted):
        assert any(f"starfree's automaton of {hard}" in line for line in lines)


def refusing(kind, check, claim, part, *more):
    if part.kind == kind:
        raise NoRule("no rule")
    return check(claim, part, *more)


@pytest.mark.parametrize("kind", ["boxes", "bounds"])
def test_boxes_for_short_words_cannot_be_stretched_over_a_slow_leak(kind, tmp_path):
    case = Case(
        "boxes", "bounds", lambda: test_recurrent_bounds.counter("GRU", leak=0.05), "re:.*b.*", "", {"max_length": 6}
    )
    proved = Proved(case, tmp_path)
    certificate, (part,) = proved.certificate, proved.certificate["parts"]
    part["kind"] = kind
    assert proved.accepts(certificate) and proved.model.label((0,) * 20) == 1
    certificate["claim"]["longest"] = certificate["sources"]["max_length"] = part["longest"] = 20
    assert not proved.accepts(certificate)
    everything = {"age": 0, "low": [[-1.0], [0.6]], "high": [[0.4], [2.0]], "state": [0, 1], "cuts": []}
    part["data"]["models"][0]["covers"] = [everything]
    assert not proved.accepts(certificate)


def test_bisected_boxes_are_stored_with_their_cuts(tmp_path, monkeypatch):
    monkeypatch.setattr(invariant, "WIDE", 0.5)
    proved = Proved(CASES["invariant"], tmp_path)
    (cover,) = proved.certificate["parts"][0]["data"]["models"][0]["covers"]
    assert cover["cuts"] and proved.accepts(proved.certificate)
    cover["cuts"][0][3] = 50.0
    assert not proved.accepts(proved.certificate)


def test_a_proof_in_exact_arithmetic_says_nothing_of_the_file_and_no_other_part_can_make_it(tmp_path):
    proved = Proved(CASES["exact"], tmp_path)
    as_it_runs = copy.deepcopy(proved.certificate)
    del as_it_runs["sources"]["arithmetic"]
    assert not proved.accepts(as_it_runs)
    proved.certificate["parts"].insert(0, {"kind": "runs", "shortest": 1, "longest": 1, "data": {}})
    assert not proved.accepts(proved.certificate)


def test_registers_do_not_depend_on_the_terms_that_a_process_made_before():
    def digests(text, *earlier):
        kept = [counting(each) for each in earlier]  # noqa: F841
        return sorted(term.digest for term in counting(text).counter_machine(UNLIMITED).terms)

    text = "#(#b + 3 > #(a & % 5 = 1)) > min(#b, 7) + max(#(a & % 5 = 1), 2)"
    first = digests(text)
    gc.collect()
    assert digests(text, "max(#(a & % 5 = 1), 2) > #b") == first
