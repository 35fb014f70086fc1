"""`diff` and `probe`, against enumeration."""

import json
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import starfree
from starfree.automata.formats import render_automaton
from starfree.cli import run
from tests.support.graphs import DATA
from tests.support.machines import machines, words
from tests.support.predictors import latch, save

AB = {"alphabet": ["a", "b"]}


def stored(machine, path):
    path.write_text(render_automaton(machine, "json"))
    return path


@settings(max_examples=10)
@given(a=machines(5, labels=3), b=machines(4), on=machines(3), restricted=st.booleans())
def test_diff_agrees_with_enumeration(tmp_path, a, b, on, restricted):
    paths = [stored(machine, tmp_path / f"{k}.json") for k, machine in enumerate((a, b, on))]
    found = starfree.diff(*paths[:2], tmp_path / "d.dot", count=4, on=paths[2] if restricted else None, max_length=6)
    asked = [word for word in words(2, 6) if on.label(word) or not restricted]
    wrong = [word for word in asked if a.label(word) != b.label(word)]
    assert found.differ == bool(wrong)
    assert [(each.word, each.labels) for each in found.examples] == [
        (["ab"[k] for k in word], (a.label(word), b.label(word))) for word in wrong[:4]
    ]
    assert {share.length: share.fraction for share in found.shares} == {
        n: Fraction(sum(len(w) == n for w in wrong), sum(len(w) == n for w in asked)) for n in set(map(len, asked))
    }
    written = starfree.load(tmp_path / "d.dot")
    assert [word for word in words(2, 6) if written.label(["ab"[k] for k in word])] == wrong


def test_the_empty_word_counts_only_if_both_judge_it(capsys):
    assert run(["diff", "re:a*", "re:a+", "--json"]) == 1
    printed = json.loads(capsys.readouterr().out)
    assert printed["examples"] == [{"word": [], "text": "the empty word", "labels": [1, 0]}]
    assert printed["shares"][0] == {"length": 0, "differing": 1, "words": 1, "fraction": "1", "share": 1.0}
    assert run(["diff", "re:a*", "ltl:G a", "--alphabet", "a,b"]) == 0


def test_a_difference_past_the_bound_is_none():
    found = starfree.diff("re:a*", "re:a{,5}", max_length=5)
    assert (found.differ, found.states, found.lengths) == (False, 1, 5)
    assert starfree.diff("re:a*", "re:a{,5}", count=0).differ


def test_a_model_without_an_automaton_can_still_differ(tmp_path):
    found = starfree.diff(DATA / "models/lstm_tomita5.onnx", "re:.*", tmp_path / "d.json", timeout=30)
    assert found.differ and found.states is None and not (tmp_path / "d.json").exists()
    assert len(set(found.examples[0].labels)) == 2


@pytest.mark.parametrize("extra", [["-o", "d.txt"], ["--count", "-1"], ["--max-length", "-1"]])
def test_bad_options(extra):
    assert run(["diff", "re:a", "re:b", *extra]) == 2


def test_probe_gives_a_mapping_or_a_clash():
    (found,) = starfree.probe("re:.*ab", "re:.*a", **AB).findings
    assert [(each.text, each.state) for each in found.mapping] == [("the empty word", "q0"), ("a", "q1"), ("a b", "q0")]
    (found,) = starfree.probe("re:.*a", "re:.*ab", **AB).findings
    assert found.computed is False and [each.word for each in found.clash] == [[], ["a", "b"]]
    assert starfree.probe("re:.*a", "re:.*ab", max_length=1, **AB).exit_code == 0


@pytest.mark.parametrize("frame", [{}, {"prefix": [3]}, {"prefix": [3], "suffix": [2, 2]}])
def test_probe_finds_the_latch_in_the_layer_that_holds_it(frame, tmp_path):
    model = save(latch(), tmp_path, position="last", **frame)
    found = {each.site: each for each in starfree.probe(model, "ltl:c S a").findings}
    assert found["layer 0 at the last letter"].computed is False
    assert all(each.word[-1:] in ([], ["c"]) for each in found["layer 0 at the last letter"].clash)
    assert found["layer 1 at the last letter"].computed
    letter = {each.site: each.computed for each in starfree.probe(model, "re:.*c").findings}
    assert letter["layer 0 at the last letter"]
    assert letter.get("layer 0 at the end of the suffix") is (False if "suffix" in frame else None)


def test_a_bounded_disagreement_says_how_far_it_is_proved(tmp_path):
    models = Path(__file__).parents[2] / "examples" / "models"
    pair = models / "policy.onnx", models / "policy_int2.onnx"
    assert starfree.verify_compression(*pair, disagreement=tmp_path / "d.json", max_length=3).fails
    assert json.loads((tmp_path / "d.json").read_text())["starfree"]["lengths"] == 3


def test_a_property_whose_exceptions_cannot_be_counted_says_so():
    model = Path(__file__).parents[2] / "examples" / "models" / "policy.onnx"
    with pytest.raises(starfree.InputError, match="does not take tolerate"):
        starfree.verify_robust(model, epsilon=1e-6, tolerate=5)
    with pytest.raises(starfree.InputError, match="does not take all"):
        starfree.verify_next_token(model, model, all=True)
