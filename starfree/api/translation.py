"""Translate any language to its automaton, a formula, a regular expression or a circuit."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack, get_args

from starfree.api.results import Proved
from starfree.api.verification import check_length_and_engine
from starfree.automata.counters import find_counter
from starfree.automata.formats import Kind, kind_of, render_automaton, save_automaton
from starfree.automata.moore import Moore
from starfree.base.budget import Budget
from starfree.base.errors import UNKNOWN, InputError, Undecided
from starfree.base.files import check_outputs, write_atomically
from starfree.logic.language import Language
from starfree.report.write import write_report
from starfree.sources import Operand, Options, Request
from starfree.verify.claim import length_limit
from starfree.verify.conclude import notes_on
from starfree.verify.engines.table import EngineName
from starfree.verify.extraction import Extraction, extract_exactly, extract_machine
from starfree.verify.premises import of_programs
from starfree.verify.scheduler import retry_on_rebuild
from starfree.verify.verdict import Lengths, lengths_in_words, lengths_of

if TYPE_CHECKING:
    from automata.fa.dfa import DFA

Target = Literal["dfa", "ltl", "fo", "brasp", "crasp", "regex", "aiger"]
EXTENSIONS: dict[str, Target] = {
    **dict.fromkeys([".json", ".dot", ".gv", ".att", ".svg"], "dfa"),
    **dict.fromkeys([".aig", ".aag"], "aiger"),
    ".ltl": "ltl",
    ".fo": "fo",
    ".brasp": "brasp",
    ".crasp": "crasp",
    ".re": "regex",
}
AUTOMATON_SHARE = 0.5  # of the time, when a formula is wanted


@dataclass(frozen=True, kw_only=True)
class Extracted(Proved):
    """A translation. Its `text` is proved right on `lengths`, and is `exact` if no other length was asked about."""

    to: Target
    text: str
    exact: bool
    lengths: Lengths
    engine: str
    states: int | None = None
    formula: str | None = None
    size: int | None = None  # of a formula: its operators and atoms
    minimal: bool | None = None  # whether no smaller one exists
    file: str | None = None
    _machine: Moore | None = None

    @property
    def exit_code(self) -> int:
        return 0 if self.exact else UNKNOWN

    def to_json(self) -> dict[str, Any]:
        return {
            key: value for key, value in super().to_json().items() if key != "text" or not (self.file or self.formula)
        }

    def summary(self) -> str:
        what = (
            f"a minimal automaton of {self.states:,} state{'s' * (self.states != 1)}"
            if self.to == "dfa"
            else f"the {self.to} form"
        )
        if self.size is not None:
            what += f", of size {self.size:,} ({'the shortest' if self.minimal else 'a shorter one may exist'})"
        proved = f"proved for {lengths_in_words(self.lengths)}"
        return f"{what}, {proved}" if self.exact else f"NOT EXACT: {what}, {proved}"

    def __str__(self) -> str:
        return f"wrote {self.file}: {self.summary()}" if self.file else self.text.rstrip("\n")


def translate(
    language: Operand,
    to: Target | None = None,
    output: str | os.PathLike[str] | None = None,
    *,
    latex: bool = False,
    sink: bool = True,
    max_length: int | None = None,
    engine: EngineName = "auto",
    report: str | os.PathLike[str] | None = None,
    **options: Unpack[Options],
) -> Extracted:
    """Translate, and write `output` if it is given. Its extension picks the format; the default is a DFA as JSON."""
    check_length_and_engine(max_length, engine)
    request, path = Request(options), Path(output) if output else None
    suffix = path.suffix.lower() if path else ""
    to, latex = _target(to, path, latex), latex or suffix == ".tex"
    (source,) = request.languages(language)
    check_outputs([path, report], request.files)

    content: str | bytes
    if to == "dfa":
        found = _automaton(source, kind_of(path) if path else "json", sink, max_length, engine, request.budget)
        content = found.text
    elif to == "aiger":
        from starfree.verify.engines.sat.aiger import language_to_aiger

        content = retry_on_rebuild(lambda budget: language_to_aiger(source, budget, suffix == ".aig"), request.budget)
        longest, premises = length_limit([source], max_length), of_programs(source)
        exact, lengths = premises.horizon >= longest, lengths_of(min(longest, premises.horizon))
        text = "" if suffix == ".aig" else content.decode()
        found = Extracted(to=to, text=text, exact=exact, lengths=lengths, engine="sat", _premises=premises)
    elif to == "crasp":
        found = _crasp(source, max_length, engine, request.budget)
        content = found.text
    else:
        found = _formula(source, to, latex, max_length, engine, request.budget)
        if to == "ltl" and not latex and options.get("dialect") == "spot":
            found = _in_spot_dialect(found)
        content = found.text
    if path and to == "dfa" and found._machine:
        save_automaton(path, found.text, found._machine, request.files)
    elif path:
        write_atomically(path, content, request.files)
    notes = [*notes_on(source), *found.notes]
    if (form := {"dfa": "automaton", "regex": "expression"}.get(to)) and not source.judges_empty:
        notes.append(f"{source.name} says nothing about the empty word, so the {form} rejects it")
    found = replace(found, notes=tuple(notes), file=str(path) if path else None)
    if report:
        notes.append(write_report(report, lambda: _page(found, source, request), request.files))
    return replace(found, notes=tuple(notes))


def _in_spot_dialect(found: Extracted) -> Extracted:
    """Respell a proved LTL formula, and check that it reads back as the same formula."""
    from starfree.logic.formulas.read_ltl import LtlReader
    from starfree.logic.formulas.write import ltl_text
    from starfree.logic.ltl import to_core

    formula = LtlReader(found.text, "the formula").read()
    text = ltl_text(formula, "spot")
    assert to_core(LtlReader(text, "the formula", "spot").read()) is to_core(formula), "respelling changed the formula"
    return replace(found, text=text + "\n", formula=text)


def _page(found: Extracted, source: Language, request: Request) -> str:
    from starfree.report.elements import facts
    from starfree.report.gather import exhibits_for_extraction
    from starfree.report.page import banner, exhibit_parts, margin_rows, page

    lengths = lengths_in_words(found.lengths)
    if found.exact:
        opening = banner("holds", f"EXACT: the language of {source.name}", f"The translation is proved for {lengths}.")
    else:
        meaning = f"The translation is proved for {lengths}. On other words it may differ from its source."
        opening = banner("unknown", f"NOT EXACT: a guess at the language of {source.name}", meaning)
    rows = [("Result", found.summary()), *margin_rows(found.margins), ("Engine", found.engine)]
    exhibits = exhibits_for_extraction(request, source, found._machine, found.lengths, found.formula)
    return page("Extraction report", [opening, facts(rows), *exhibit_parts(exhibits, found.assumptions + found.notes)])


def _target(to: Target | None, path: Path | None, latex: bool) -> Target:
    if to is not None and to not in get_args(Target):
        raise InputError(f"cannot translate to {to!r}", f"Choose one of {', '.join(get_args(Target))}.")
    suffix = path.suffix.lower() if path else ""
    if latex or suffix == ".tex":
        if to not in (None, "ltl", "fo", "brasp") or suffix in EXTENSIONS:
            raise InputError("LaTeX is for formulas", "Use --to ltl, fo or brasp, and a file that ends in .tex.")
        return to or "ltl"
    fits = to in (None, EXTENSIONS[suffix]) if suffix in EXTENSIONS else to not in (None, "dfa", "aiger")
    if path and not fits:
        known = ", ".join(extension for extension, target in EXTENSIONS.items() if to in (None, target))
        raise InputError(f"{path}: its extension names no format{f' for {to}' if to else ''}", f"Use {known}.")
    return to or EXTENSIONS.get(suffix, "dfa")


def _automaton(
    language: Language, kind: Kind, sink: bool, max_length: int | None, engine: EngineName, budget: Budget
) -> Extracted:
    found = extract_machine(language, budget, max_length, engine)
    if kind == "att" and not found.exact:
        raise Undecided(f"the automaton is not exact, and .att cannot say so: {found.notes[0]}", "Write .json or .dot.")
    text = render_automaton(found.machine, kind, sink=sink, notes={"exact": found.exact, "lengths": found.lengths})
    return Extracted(
        to="dfa",
        text=text,
        exact=found.exact,
        lengths=found.lengths,
        engine=found.engine,
        states=found.machine.states,
        notes=found.notes,
        _premises=found.premises,
        _machine=found.machine,
    )


def exact_or_none(
    language: Language, budget: Budget, max_length: int | None = None, engine: EngineName = "auto"
) -> Extraction | None:
    """Return the proved automaton, or None if it is too large but the language has an exact program to work from."""
    try:
        return extract_exactly(language, budget.within(AUTOMATON_SHARE * budget.remaining), max_length, engine)
    except Undecided:
        language.program(budget)
        if language.fidelity().horizon < length_limit([language], max_length):
            raise
        return None


@contextmanager
def bounded_refusals(language: Language, found: Extraction | None, budget: Budget) -> Iterator[None]:
    """Turn the error "not star-free" into `Undecided` if the automaton, and so its counter, is proved only so far."""
    try:
        yield
    except InputError:
        if not found or found.lengths == "all" or not language.neural or not find_counter(found.machine, budget):
            raise
        cause = f"the automaton that was found for words of {lengths_in_words(found.lengths)} has a counter"
        raise Undecided(cause, "Try `starfree extract --to regex`.") from None


def _formula(
    language: Language, to: Any, latex: bool, max_length: int | None, engine: EngineName, budget: Budget
) -> Extracted:
    from starfree.verify.formulas.translate import translate as write_formula

    # Past `max_length` a learned automaton is arbitrary: it may count, or contradict the source's own formula.
    if max_length is None or language.neural or to == "regex":
        exact = exact_or_none(language, budget, max_length, engine)
    else:
        exact = exact_or_none(language, budget)
    machine = exact.machine if exact else None
    with bounded_refusals(language, exact, budget):
        found = retry_on_rebuild(lambda budget: write_formula(language, machine, to, budget, latex=latex), budget)
    longest, premises = length_limit([language], max_length), exact.premises if exact else of_programs(language)
    if premises.horizon < longest:
        raise Undecided(premises.reason, "Bound the question with --max-length.")
    text = found.text.rstrip("\n")
    return Extracted(
        to=to,
        text=text + "\n",
        formula=text,
        size=found.size,
        minimal=found.minimal,
        exact=True,
        lengths=lengths_of(longest),
        engine=exact.engine if exact else "explicit",
        states=machine.states if machine else None,
        _premises=premises,
        notes=found.notes,
        _machine=machine,
    )


def _crasp(language: Language, max_length: int | None, engine: EngineName, budget: Budget) -> Extracted:
    from starfree.logic.crasp.language import CraspLanguage
    from starfree.verify.formulas.crasp import crasp_of

    bound = max_length if language.neural else None  # as for a formula
    exact = None if isinstance(language, CraspLanguage) else extract_exactly(language, budget, bound, engine)
    try:
        text = crasp_of(language, exact.machine if exact else None, budget)
    except InputError:
        if not (exact and exact.doubt) or language.has_many_labels():
            raise
        raise Undecided(f"no C-RASP program was found for {language.name}: {exact.doubt}") from None
    accepts_empty = language.judges_empty and language.label(()) == 1
    return Extracted(
        to="crasp",
        text=text + "\n",
        formula=text,
        exact=True,
        lengths=lengths_of(length_limit([language], max_length)),
        engine=exact.engine if exact else "explicit",
        states=exact.machine.states if exact else None,
        notes=("The source accepts the empty word, about which a program says nothing.",) * accepts_empty,
        _premises=exact.premises if exact else of_programs(language),
        _machine=exact.machine if exact else None,
    )


def to_dfa(
    language: Operand, *, max_length: int | None = None, engine: EngineName = "auto", **options: Unpack[Options]
) -> DFA:
    """Return the minimal automaton as a `DFA` of automata-lib. Raises `Undecided` if it cannot be proved."""
    from starfree.automata.interchange import to_automata_lib

    check_length_and_engine(max_length, engine)
    request = Request(options)
    (source,) = request.languages(language)
    return to_automata_lib(extract_exactly(source, request.budget, max_length, engine).machine)


def to_ltl(language: Operand, *, latex: bool = False, max_length: int | None = None, **options: Unpack[Options]) -> str:
    """Return a short LTL formula that is proved equivalent."""
    return translate(language, "ltl", latex=latex, max_length=max_length, **options).text.rstrip("\n")
