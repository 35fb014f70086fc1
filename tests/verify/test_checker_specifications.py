"""The small checker's own readers agree with the definitions, and refuse what they do not read."""

import copy
import json
import math
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import starfree
from starfree.base.budget import UNLIMITED
from starfree.sources import Request
from starfree.verify.checker.errors import NoRule
from starfree.verify.checker.specifications.induction import Theory
from starfree.verify.checker.specifications.read import read_specification
from starfree.verify.checker.statement import Statement
from tests.support.certificates import accepted
from tests.support.crasp import random_program
from tests.support.formulas import accepts, formulas, fully_bracketed, words

WORDS = words(range(3), 4)


def labels(text, longest=math.inf):
    machine = read_specification(text, list("abc"), "starfree").machine(longest, UNLIMITED)
    return [machine.label_all(np.array([word]))[0] for word in WORDS]


@settings(max_examples=40)
@given(formulas(7))
def test_formulas(formula):
    assert labels(f"ltl:{fully_bracketed(formula)}") == [accepts(formula, ["abc"[k] for k in word]) for word in WORDS]


@pytest.mark.parametrize("text", ["a -> b -> X c", "!a U b U c", "a | b & X c <-> F b", "G a W b | c", "Y a S b & c"])
def test_precedence(text):
    (theirs,) = Request({"alphabet": list("abc")}).languages(f"ltl:{text}")
    assert labels(f"ltl:{text}") == [theirs.label(word) for word in WORDS]


def _grown(inner):
    repeats = st.sampled_from(["*", "+", "?", "{2}", "{1,2}", "{2,}"])
    return st.builds("({}){}".format, inner, repeats) | st.builds(
        "{}{}{}".format, inner, st.sampled_from(["", "|"]), inner
    )


@settings(max_examples=40)
@given(st.recursive(st.sampled_from(["a", "b", ".", "[ac]", "[^a]", "b*"]), _grown, max_leaves=5))
def test_regular_expressions(text):
    assert labels(f"re:{text}") == [bool(re.fullmatch(text, "".join("abc"[k] for k in word))) for word in WORDS]


@pytest.mark.parametrize("seed", range(40))
def test_programs(seed):
    text, holds = random_program(seed, "abc")
    assert labels(f"crasp:{text}", 4) == [holds("".join("abc"[k] for k in word)) for word in WORDS]


@pytest.mark.parametrize(
    "text",
    [
        "ALPHABET: a, b, c\nOut = #Low = 0 & !a | c // ;\n\nLow = #a - #b - 1 >= -1 + #c",
        '!#"a" < 2 | % 2 != 0 & #<(1) b = 1',
        "X = a ? 1 : b ? 2 : 0; Out = X + #true > 3",
    ],
)
def test_the_syntax_of_programs(text):
    (theirs,) = Request({"alphabet": list("abc")}).languages(f"crasp:{text}")
    assert labels(f"crasp:{text}", 4) == [theirs.label(word) for word in WORDS]


def theory(texts, longest=math.inf):
    languages = [read_specification(text, list("abc"), "starfree") for text in texts]
    return Theory(Statement("empty", languages, False, list("abc"), 1, longest), longest, UNLIMITED)


@settings(max_examples=25, deadline=None)
@given(formulas(5), st.booleans(), st.integers(0, 2))
def test_induction_finds_a_formula_empty_only_if_it_is(formula, backwards, depth):
    text = f"ltl:{fully_bracketed(formula)}"
    found, bounded = theory([text]), theory([text], 4)
    assert found.failure(found.goal(backwards), backwards, depth) is not None or not any(labels(text))
    assert (bounded.failure(bounded.goal(backwards), backwards, 4) is None) == (not any(labels(text)))


@pytest.mark.parametrize("seed", range(8))
def test_the_solver_and_the_automaton_read_a_program_alike(seed):
    text = f"crasp:{random_program(seed, 'abc', 2)[0]}"
    for longest in (1, 3):
        found, accepted_words = theory([text], longest), [w for w, x in zip(WORDS, labels(text, 4), strict=True) if x]
        proved = found.failure(found.goal(False), False, longest) is None
        assert proved == all(len(word) > longest for word in accepted_words)


@pytest.mark.parametrize(
    ("left", "right", "wrong", "options"),
    [
        ("O(a & Y Y b)", "F(b & X X a)", "F(b & X X X a)", {}),
        ("G(a -> F b) & F a", "F a & !F(a & G !b)", "F a & F b", {}),
        ("H(a -> (!c S b))", "!F(a & !(!c S b))", "!F(a & !O b)", {}),
        ("G(a -> WX b) & F(c & Y a)", "a & F(false)", "F(c & Y b)", {}),
        ("(a W b) & G !b", "G(a & !b)", "G a", {"propositions": True}),
        ("F(a & X X X X X X b)", "false", "F(a & X X b)", {"max_length": 6}),
    ],
)
def test_an_invariant_of_formulas_becomes_lemmas(tmp_path, left, right, wrong, options):
    path, options = tmp_path / "c.json", {"alphabet": list("abc"), **options}
    assert starfree.verify_equiv(f"ltl:{left}", f"ltl:{right}", engine="sat", certificate=path, **options).holds
    assert starfree.verify_equiv(f"ltl:{left}", f"ltl:{wrong}", **options).fails
    found, certificate = starfree.recheck(path), json.loads(path.read_text())
    assert found.valid and not found.trusted and [part["kind"] for part in certificate["parts"]] == ["lemmas"]
    certificate["sources"]["languages"][1]["text"] = f"ltl:{wrong}"
    assert not accepted(tmp_path, certificate)
    forged = copy.deepcopy(certificate)
    (data := forged["parts"][0]["data"])["rows"].append(["number", [0]])
    for depth in (-1, 0, 1):
        data["lemmas"] = [{"row": len(data["rows"]) - 1, "backwards": False, "depth": depth}]
        assert not accepted(tmp_path, forged)


@pytest.mark.parametrize(
    "text",
    [
        *("re:[a-c]", "re:(a", "re:a)", "re:\\w", "ltl:a U", "ltl:◇a", "ltl:d", "fo:true"),
        *("crasp:#(0) > 1", "crasp:ALPHABET: a b\na", "crasp:a &\n b", "crasp:A = A; Out = A", "crasp:a /* b */"),
        *("crasp:#True > 0", "crasp:#a > ٣"),
    ],
)
def test_other_notation_has_no_rule(text):
    with pytest.raises(NoRule):
        read_specification(text, [*"abc", "True"], "starfree")


def test_an_operand_that_only_the_provers_read_is_named(tmp_path):
    assert starfree.verify_implies(
        "re:ab*", "re:[a-b]*", engine="search", max_length=3, certificate=tmp_path / "c.json"
    )
    found = starfree.recheck(tmp_path / "c.json")
    assert found.valid and found.trusted == ("starfree's automaton of re:[a-b]*",)
