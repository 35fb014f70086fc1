"""Other tools' notation is read rightly, refused with the right spelling, or warned about."""

import json
import pickle

import pytest

import starfree
from starfree.base.errors import InputError
from starfree.logic import ltl
from tests.automata.test_formats import dfa_json, dot, jff

LOOP = {"states": ["s", "t"], "final_states": ["t"]}


@pytest.fixture
def saved(tmp_path):
    def saved(kind, text):
        (tmp_path / f"x.{kind}").write_text(text, "utf-8")
        return tmp_path / f"x.{kind}"

    return saved


def notes(language, **options):
    return " ".join(starfree.run_words(language, [], **options).notes)


def edge(label):
    return dot(f't [shape=doublecircle]; s -> t [label="{label}"]')


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        (r"\d+ px", r"\[0-9\]"),
        (r"[\w.]+", "pyre:"),
        (r"\(a", "Quote a symbol"),
        ("[$]", "not an operator"),
        ("(?:ab)*", "capture"),
        ("^open close$", "anchor"),
        ("a^3 b", r"a\{3\}"),
        ("a^n b^n", "not regular"),
        ("aⁿbⁿ", "not regular"),
        ("(a|λ)b", "empty word"),
        ("(a | eps) b", "empty word"),
        ("~(ab)", "complement"),
        ("!(ab)", "complement"),
        ("a* &b", "intersection"),
        ("a∪b", "union"),
        ("a\u2223b", "union"),
        ("\uff08a|b\uff09*", "ASCII"),
        ("a\u200bb", "invisible"),
        ("a·b", "side by side"),
        ("Σ*a", "any symbol"),
        ("{a,b}*", r"\[ab\]"),
        ("[[:alpha:]]", "POSIX"),
        ("[open, close]", "spaces only"),
        ("[a-z_] x", "spaces between"),
        ("'open' 'close'", "double quotes"),
        ("a[^ ]", "space"),
        ("[a-z ]", "space"),
    ],
)
@pytest.mark.parametrize("alphabet", [None, ["a", "b", " ", "px"]], ids=["inferred", "given"])
def test_regex_notation_is_refused(text, remedy, alphabet):
    with pytest.raises(InputError, match=remedy):
        starfree.load(f"re:{text}", alphabet=alphabet)


@pytest.mark.parametrize(
    ("language", "warning"),
    [
        ("re:ba+?", "not lazy"),
        ("re:ba{2,3}?", "not lazy"),
        ("re:(a+b)*", "For a union"),
        ("re:a + b", "For a union"),
        ("re:# pairs\n(ab)*", "no comments"),
        ("re:[a,b]*", "separator"),
        ("re:/ab*/", "delimiter"),
        ("re:(a | b)* abb", '"abb" is one symbol'),
        ('re:a b" "', "only separate"),
        ("pyre: ab", "part of the pattern"),
        ("re:a+", "only symbol"),
        ("ltl:F a", "only symbol"),
        ("ltl:a & GFb", "one symbol"),
        ("ltl:open & Yopen", "one symbol"),
        ("ltl:a U tt", "written true"),
    ],
)
def test_surprising_readings_are_kept_with_a_warning(language, warning):
    assert warning in notes(language)


@pytest.mark.parametrize(
    "language",
    [
        "re:a+b*?",
        "re:((a+)b)*",
        "re:(a+b|c)*",
        're:"#"a"+?"',
        "re:[ a b ]",
        "re:hi!",
        "re:$x [R&D y]",
        "ltl:Get U Fail",
    ],
)
def test_plain_texts_get_no_warning(language):
    assert not notes(language)


@pytest.mark.parametrize(
    ("text", "symbol"), [("re:λ", "λ"), ("re:~", "~"), ("re:a^3", "a^3"), ("re:#", "#"), ("ltl:last", "last")]
)
def test_a_known_alphabet_makes_anything_a_symbol(saved, text, symbol):
    found = starfree.run_words(text, [[symbol], ["b"]], alphabet=[symbol, "b"])
    assert found.labels == (1, 0) and not found.notes
    listing = saved("json", dfa_json(input_symbols=[symbol, "b"]))
    assert starfree.verify_equiv(text, listing).counterexample == [symbol]


@pytest.mark.parametrize(
    ("spot", "ours"),
    [
        ("GFa & G!b", "G F a & G !b"),
        ("FX[!]a | XXb", "F X a | WX WX b"),
        ("F1 U GF1", '"F1" U G "F1"'),
        ('XFalse | "Fa"', 'WX false | "Fa"'),
        ("a M b", "b U (a & b)"),
        ("a\u0305 ⊕ Ⓧb", "!(!a <-> X b)"),
        ("a V b", "a R b"),
        ("a | b xor c & a", "a | !(b <-> (c & a))"),
        ("a + b * c ^ a", "a | !((b & c) <-> a)"),
        ("a -> b <-> c", "a -> (b <-> c)"),
        ("a <-> b -> c", "a <-> (b -> c)"),
    ],
)
def test_spot_dialect(spot, ours):
    read = starfree.load(f"ltl:{spot}", dialect="spot", propositions=True)
    assert starfree.verify_equiv(read, f"ltl:{ours}", propositions=True).holds


def test_spot_dialect_keeps_the_names_of_a_known_alphabet():
    found = starfree.run_words("ltl:M U Fail", ["M Fail", "M"], alphabet=["M", "Fail"], dialect="spot")
    assert found.labels == (1, 0)
    assert "Fail is F ail" in notes("ltl:a U Fail", dialect="spot")


@pytest.mark.slow
@pytest.mark.parametrize("formula", ['"M" & X[!] "Fail"', '"last" & X "M"'])
def test_what_is_written_for_spot_means_the_same_in_both_dialects(formula):
    source = starfree.load(f"ltl:{formula}", dialect="spot", alphabet=["M", "Fail", "last"])
    text = starfree.to_ltl(source, dialect="spot")
    for dialect in ("spot", "starfree"):
        assert starfree.verify_equiv(source, f"ltl:{text}", dialect=dialect).holds


@pytest.mark.parametrize(
    ("text", "alphabet", "remedy"),
    [
        ("F(a & last)", None, "WX false"),
        ("F(a & last)", ["a", "b"], "WX false"),
        ("GFa", ["a", "b"], "Separate operators"),
        ("GF a", None, "Separate operators"),
        ("a M b", None, "strong release"),
        ("a xor b", None, "<->"),
        ("always(a)", None, "Write G"),
        ("a and not b", None, "Write &"),
        ("F[1:3] a", None, "no bounds"),
    ],
)
def test_ltl_notation_is_refused(text, alphabet, remedy):
    with pytest.raises(InputError, match=remedy):
        starfree.load(f"ltl:{text}", alphabet=alphabet)


@pytest.mark.parametrize(
    ("kind", "text", "regex"),
    [
        ("att", "0\t1\ta\ta\n1\t2\t\t\n2\t3\tb\tb\n3\t\t\t\n", "ab"),
        ("att", "0\t1\ta\n1\t0\t\t\t0\n1\n", "a+"),
        ("att", "0\t1\ta\ta\n1\t0\t \t \n1\n", 'a(" "a)*'),
        ("att", "0 0 ε ε\n0\n", '"ε"*'),  # every state has it, as in a file that starfree 0.1 wrote
        ("json", dfa_json(**LOOP, input_symbols=["a", ""], transitions={"s": {"a": ["t"]}, "t": {"": ["s"]}}), "a+"),
        ("json", dfa_json(**LOOP, transitions={"s": {"a": "t"}, "t": {"ε": "s"}}), "a+"),
        ("jff", jff((0, "a", 1), (1, "λ", 0)), "a+"),
        ("dot", edge('\\"a-z\\", x-ray'), '"a-z" | x-ray'),
    ],
)
def test_blank_labels_and_empty_moves(saved, kind, text, regex):
    assert starfree.verify_equiv(saved(kind, text), f"re:{regex}").holds


def test_the_alphabet_decides_what_epsilon_is_in_att(saved):
    path = saved("att", "0 1 a a\n1 0 ε ε\n1\n")
    assert starfree.verify_equiv(path, "re:a+", alphabet=["a"]).holds
    assert starfree.verify_equiv(path, 're:a("ε"a)*', alphabet=["a", "ε"]).holds
    other, complete = saved("json", dfa_json()), path.with_name("complete.att")
    complete.write_text("0 1 ε ε\n1 1 ε ε\n1\n", "utf-8")
    assert starfree.verify_equiv(other, complete).counterexample == ["ε"]
    with pytest.raises(InputError, match="line 2: .* empty move"):
        starfree.load(path)


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        *[("dot", edge(label), "guard") for label in ["~a", "a & !b", "(a | b)", "true", "x > 0", "not a", "¬a"]],
        *[("dot", edge(label), "range") for label in ["a-z", "x, 0-9", "[a-z]", "'a'..'z'", "10-20"]],
        *[("dot", edge(label), "several symbols") for label in ["a b", "0+1", "{a,b}", "[^a]", "[ab]"]],
        ("dot", edge("'a'"), "in quotes"),
        *[("dot", edge(label), "wildcard") for label in ["else", "Σ", "*"]],
        ("dot", edge("ab*"), "regular expression"),
        ("dot", edge("epsilon"), "empty move"),
        ("dot", edge("a").replace("digraph", "digraph MONA_DFA"), "guard"),
        ("dot", 'digraph { I [label="", style=invis, width=0]; I -> 0; 0 -> 0 [label="1"] }', "guard"),
        ("dot", dot('label="Inf(0)"; s -> s [label=a]'), "infinite words"),
        ("jff", jff((0, "0-9", 1)), "range"),
        ("jff", jff((0, "open,close", 1)), "several symbols"),
        ("att", "0\t1\ta\n1\t0\t\n1\n", "empty move to state 0"),
        ("att", "0 1 <rho>\n1\n", "wildcard"),
        ("att", "0 1 @P.CASE.NOM@\n1\n", "flag diacritic"),
    ],
)
def test_labels_that_are_not_symbols_are_refused(saved, kind, text, message):
    with pytest.raises(InputError, match=message):
        starfree.load(saved(kind, text))


def test_such_labels_are_symbols_if_the_alphabet_has_them(saved):
    assert starfree.load(saved("dot", edge("a-z")), alphabet=["a-z"]).label(["a-z"]) == 1


@pytest.mark.parametrize(
    ("kind", "text", "warning"),
    [
        ("att", "0 1 1 1\n1 0 0 0\n1\n", "OpenFst's number for an empty move"),
        ("dot", dot('s -> s [label="else"]'), "not as a wildcard"),
        ("dot", edge(" "), "blank"),
        ("dot", dot("s -> t [label=a, dir=back]"), "dir=back"),
        ("jff", jff((0, " ", 1)), "one space"),
        ("json", dfa_json(input_symbols=["ε"]), "so it is a symbol"),
    ],
)
def test_doubtful_labels_are_warned_about(saved, kind, text, warning):
    assert warning in notes(saved(kind, text))


def test_run_keeps_a_space_that_is_a_symbol():
    assert starfree.run_words('re:a" "b', ["a b", "ab"]).labels == (1, 0)
    assert "only separate" in starfree.run_words('re:a" "b', ['"a" b']).notes[0]


def test_att_comes_with_a_symbol_table(tmp_path):
    starfree.translate('re:0"a b"*', output=tmp_path / "x.att")
    table = dict(line.split() for line in (tmp_path / "x.att.syms").read_text().splitlines())
    used = {line.split()[2] for line in (tmp_path / "x.att").read_text().splitlines() if "\t" in line}
    assert table == {"<eps>": "0", "0": "1", '"a\\u0020b"': "2"} and used == table.keys() - {"<eps>"}


def test_aalpy_loads_our_dot(tmp_path):
    from aalpy.utils import load_automaton_from_file

    symbols = ["label", "a b", "x,y", "->", "R&D", "c"]
    source = 're:"label"* ("a b" | "x,y" | "->") .?'
    starfree.translate(source, output=tmp_path / "x.dot", alphabet=symbols)
    theirs = load_automaton_from_file(tmp_path / "x.dot", "dfa")
    ours = json.loads(starfree.translate(source, alphabet=symbols).text)
    table = {state.state_id: {s: q.state_id for s, q in state.transitions.items()} for state in theirs.states}
    assert table == ours["transitions"] and theirs.initial_state.state_id == ours["initial_state"]
    assert [state.state_id for state in theirs.states if state.is_accepting] == ours["final_states"]


def test_a_misspelt_dialect_is_refused():
    with pytest.raises(starfree.InputError, match="no dialect 'Spot'"):
        starfree.load("ltl:X a", dialect="Spot")


def test_a_deep_formula_can_be_sent_to_another_process():
    formula = ltl.atom("a")
    for _ in range(3000):
        formula = ltl.make("X", formula)
    assert pickle.loads(pickle.dumps(formula)) is formula
