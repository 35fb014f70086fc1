"""The exhaustive check and the hunt, against plain enumeration and planted faults."""

import itertools
import math
import re
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings

from starfree.automata.alphabet import Alphabet
from starfree.automata.moore import Moore
from starfree.base.budget import UNLIMITED, Budget
from starfree.base.errors import OutOfTime, Undecided
from starfree.logic.language import Automaton
from starfree.logic.program import NO_LABEL
from starfree.logic.read import parse_logic
from starfree.verify.claim import Claim, Evidence
from starfree.verify.engines.search import exhaustive, hunt, random_words
from starfree.verify.engines.search.families import Families, de_bruijn
from starfree.verify.engines.search.guide import Guide
from starfree.verify.engines.search.prefixes import prefix_labellings
from starfree.verify.premises import Proof
from tests.support.graphs import Function, pattern, stored
from tests.support.machines import machines, regex, words


def checked(*arguments, **keys):
    exhaustive.run(evidence := Evidence(Claim(*arguments, **keys)), UNLIMITED)
    return evidence


def hunted(*arguments, leads=(), **keys):
    hunt.run(evidence := Evidence(Claim(*arguments, **keys), leads=list(leads)), Budget.of(120))
    assert evidence.covered < evidence.claim.shortest
    return "".join(evidence.claim.alphabet.spell(evidence.counterexample))


def formula(text, atoms):
    return parse_logic(text, "ltl", "test").language(Alphabet(tuple(atoms), propositional=True), UNLIMITED)


@settings(max_examples=40)
@given(a=machines(4), b=machines(4), on=machines(4))
def test_the_first_counterexample_is_the_least(monkeypatch, a, b, on):
    monkeypatch.setattr("starfree.verify.engines.search.words.BLOCK", 20)
    a, b, on = (Automaton("m", machine) for machine in (a, b, on))
    bad = [word for word in words(2, 6) if on.label(word) and a.label(word) > b.label(word)]
    evidence = checked("implies", (a, b), on, 6)
    assert evidence.settled
    assert (evidence.counterexample, evidence.covered) == ((bad[0], len(bad[0]) - 1) if bad else (None, 6))


def test_only_the_words_asked_about_are_run_and_each_once(monkeypatch):
    monkeypatch.setattr("starfree.verify.engines.search.words.BLOCK", 100)
    box = Function(lambda _: 0)
    assert checked("empty", (box,), pattern("a*b*"), 40).covered == 40
    assert sorted(box.seen) == sorted("a" * i + "b" * j for i in range(41) for j in range(41 - i))


def test_a_finite_language_is_covered_for_all_lengths():
    assert checked("empty", (Function(lambda word: len(word) > 3),), pattern("ab|b.b")).covered == math.inf


def test_a_word_without_a_label_is_never_covered():
    evidence = Evidence(Claim("empty", (Function(lambda word: NO_LABEL if word == "ba" else word == "abab"),), None, 6))
    with pytest.raises(Undecided, match="b a"):
        exhaustive.run(evidence, UNLIMITED)
    assert (evidence.covered, evidence.counterexample, evidence.settled) == (1, (0, 1, 0, 1), False)
    assert checked("empty", evidence.claim.operands, pattern("a*"), 6).covered == 6


def test_a_random_model_is_never_covered():
    model = stored("traps/random_uniform")
    evidence = Evidence(Claim("equiv", (model, model), None, 3))
    with pytest.raises(Undecided, match="random"):
        exhaustive.run(evidence, UNLIMITED)
    assert evidence.covered < evidence.claim.shortest and evidence.counterexample is None


def test_batches_are_declared():
    evidence = checked("equiv", (stored("models/uhat_ends_ab_recency"), pattern(".*ab")), None, 9)
    assert evidence.covered == 9 and "batches" in evidence.proof.premises.assumptions[0]


def test_it_gives_up_on_a_distant_counterexample():
    evidence = Evidence(Claim("empty", (pattern("a{80}"),)))
    assert evidence.refute((0,) * 80, "test")
    with pytest.raises(Undecided, match="too many"):
        exhaustive.run(evidence, UNLIMITED)


@pytest.mark.slow
def test_propositions():
    assert checked("empty", (formula("X(p & q)", "pq"),), formula("G p", "pq")).counterexample == (1, 3)
    many = formula("X X(p0 & !p69)", [f"p{k}" for k in range(70)])
    with pytest.raises(Undecided, match="too many"):
        checked("empty", (many,))
    hunt.run(evidence := Evidence(Claim("empty", (many,))), Budget.of(60))
    assert len(evidence.counterexample) == 3


def test_the_hunt_finds_a_motif_that_nothing_leads_to():
    hunt.run(evidence := Evidence(Claim("empty", (Function(lambda word: "cabbcacba" in word, "abc"),))), Budget.of(120))
    assert evidence.counterexample == (2, 0, 1, 1, 2, 0, 2, 1, 0)


def test_the_hunt_leaves_the_end_of_a_bounded_claim_to_the_exhaustive_check():
    evidence = Evidence(Claim("empty", (box := Function(lambda word: False),), None, 12))
    evidence.cover(Proof(9, "search"))
    hunt.run(evidence, UNLIMITED)
    assert not box.seen


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["b{3}a{600}", "(ab){60}b", "a{9}b{20,}a{9}"])
def test_the_hunt_finds_and_shrinks(fault):
    found = hunted("empty", (Function(lambda word: bool(re.search(fault, word))),))
    assert re.fullmatch(fault.replace(",", ""), found)


@pytest.mark.slow
def test_the_hunt_walks_the_specification():
    secret = "abbcacbbacabccbaacb"
    box = Function(lambda word: re.fullmatch(f"({secret}){{,3}}", word) is not None, "abc")
    assert hunted("equiv", (box, pattern(f"({secret})*", "abc"))) == secret * 4


def test_the_hunt_looks_near_leads():
    secret = "".join(Random(1).choices("ab", k=40))
    box = Function(lambda word: word[:40] == secret and len(word) > 42)
    assert len(hunted("empty", (box,), leads=[box.alphabet.encode(secret)])) == 43


def test_the_hunt_climbs_margins():
    secret = np.random.default_rng(0).integers(2, size=32)

    class Lock(Function):
        def label_with_margins(self, words):
            return self.label_all(words), (words != secret).sum(1).astype(float)

    text = "".join("ab"[letter] for letter in secret)
    evidence = Evidence(Claim("empty", (Lock(lambda word: word == text, max_length=32),)), Proof(31, "explicit"))
    hunt.run(evidence, Budget.of(120))
    assert evidence.counterexample == tuple(secret)


@pytest.mark.slow
def test_the_hunt_breaks_a_window():
    assert len(hunted("equiv", (stored("traps/window_64"), pattern(".*b.*")))) == 65


def test_the_hunt_proves_nothing():
    evidence = Evidence(Claim("empty", (Function(lambda _: 0),), None, 3))
    with pytest.raises(OutOfTime):
        hunt.run(evidence, Budget.of(0.2))
    assert evidence.covered == -1


def test_families_keep_to_the_length_and_the_alphabet():
    families, guide = Families(3, Random(0)), Guide(regex("(ab|c)*cc", "abc"), Random(0))
    kinds = [families.runs, families.needle, families.skewed, families.factors, guide.walk, guide.lasso]
    kinds += [lambda length: families.mutated(families.uniform(families.random.randrange(9)), length)]
    for kind, length, _ in itertools.product(kinds, (1, 2, 3, 7, 30), range(40)):
        word = kind(length)
        assert len(word) == length and set(word) <= {0, 1, 2}


def test_de_bruijn_sequences_hold_every_factor():
    cycle = list(itertools.islice(de_bruijn(3), 3 + 9 + 27, 3 + 9 + 27 + 81))
    assert len({tuple((cycle * 2)[k : k + 4]) for k in range(81)}) == 81


def test_a_glance_finds_a_common_fault_and_proves_nothing():
    model = stored("models/uhat_abstar_flip")
    for text, broken in (("(ab)*|.*bb", True), ("(ab)*", False)):
        random_words.run(evidence := Evidence(Claim("equiv", (model, pattern(text)))), Budget.of(60))
        assert (evidence.counterexample is not None, evidence.covered) == (broken, -1)


def test_short_words_are_tried_even_when_a_long_counterexample_is_known():
    evidence = Evidence(Claim("empty", (Function(lambda word: "bab" in word),)), counterexample=(1, 0) * 100)
    exhaustive.run(evidence, Budget.of(60))
    assert evidence.counterexample == (1, 0, 1) and evidence.settled


@pytest.mark.parametrize("name", ["lstm_tomita5", "soft_alibi_tomita4", "uhat_abstar_flip", "conv_threeclass"])
def test_one_run_labels_every_prefix(name):
    model = stored(f"models/{name}")
    machine = Moore(model.alphabet.symbols, np.tile([[1], [2], [0]], model.alphabet.size), np.array([0, 1, 0]))
    languages = model, Automaton("m", machine)
    rows = np.random.default_rng(1).integers(model.alphabet.size, size=(3, 20))
    for language, every in zip(languages, prefix_labellings(languages, [None, machine]), strict=True):
        expected = [[language.label(tuple(word[:k])) for k in range(1, 21)] for word in rows.tolist()]
        assert every.label_with_margins(rows)[0].tolist() == expected


def test_a_model_that_reads_ahead_has_no_labels_for_prefixes():
    assert prefix_labellings([stored("models/soft_mha_meanpool_dynamo")], [None]) is None


def test_the_hunt_replays_a_whole_word_whose_prefixes_mislead():
    model = stored("traps/mask_1e4")  # past 625 letters its scores outgrow its mask, so early positions read ahead
    spec = Automaton("m", regex(".*ab.*", model.alphabet.symbols))
    hunting = hunt._Hunt(evidence := Evidence(Claim("equiv", (model, spec))), UNLIMITED)
    assert hunting.runs is not hunting.oracle
    hunting._try([word := [0] + [1] * 700], hunting.ranges[7])
    assert evidence.counterexample == tuple(word)


def test_the_hunt_replays_the_prefix_that_breaks_the_claim():
    model = stored("models/uhat_abstar_flip")
    spec = Automaton("m", regex("(ab)*|b{17}", model.alphabet.symbols))
    hunting = hunt._Hunt(evidence := Evidence(Claim("equiv", (model, spec))), UNLIMITED)
    hunting._try([[model.alphabet.index("b")] * 40], hunting.ranges[3])
    assert model.alphabet.spell(evidence.counterexample) == ["b"] * 17
