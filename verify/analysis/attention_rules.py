"""Say which symbols each head attends to. Samples suggest a rule, and the explicit construction checks it."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from starfree.automata.alphabet import Word
from starfree.automata.graphs import distances_to
from starfree.automata.moore import Moore
from starfree.base.arrays import Bools, Floats, Ints
from starfree.base.budget import Budget
from starfree.extract.lift.network import Attended
from starfree.extract.model import Model
from starfree.extract.tables.scoring import Scoring
from starfree.extract.tables.tabulate import Tabulation
from starfree.logic import program as p
from starfree.logic.explicit.program_to_moore import annotate
from starfree.logic.simulate import trace
from starfree.verify.engines.context import run_of

MOST_SYMBOLS = 16  # in a rule


class _Recording(Tabulation):
    """A tabulation that records in `seen` the letter that each head picks, plus 1, or 0 where it has no key."""

    def _build(self) -> None:
        self.seen: dict[str, tuple[int, p.Variable]] = {}
        super()._build()

    def _head(
        self, term: Attended, scoring: Scoring, number: int, rightmost: bool, value: p.Map, name: str
    ) -> p.Variable:
        letter = p.Map((p.Letter(),), p.Table(1, lambda rows: rows[:, 0] + 1))
        self.seen[name] = term.depth, super()._head(term, scoring, number, rightmost, letter, name)
        return super()._head(term, scoring, number, rightmost, value, name)


class AttentionRules:
    """Finds which symbols each head attends to, and proves it for all words of `domain`.

    The last layer is checked only at the output position.
    """

    def __init__(self, model: Model, domain: Moore | None, samples: Sequence[Word], budget: Budget) -> None:
        self.model, self.budget = model, budget
        self.recording = _Recording(model.network(budget), model.runner, model.alphabet)
        everything = Moore(model.alphabet.symbols, np.zeros((1, model.alphabet.size), int), np.ones(1, int))
        self.domain = domain or everything
        self.state = run_of(self.domain, model.runner.frame)
        self.live = np.array(distances_to(self.domain.delta, self.domain.labels == 1, budget)) >= 0
        self.samples = [np.array([*same]) for n, same in itertools.groupby(sorted(samples, key=len), len) if n]

    def of(self, name: str) -> str | None:
        """Describe what the named head attends to. None if it picks no single position. Raises `Undecided`."""
        if name not in self.recording.seen:
            return None
        depth, seen = self.recording.seen[name]
        program = self.recording.program
        at_end = depth == self.recording.network.output.depth and self.model.description.min_probability is None
        at_end &= program.read_last
        rules = self._rules(seen, at_end) if isinstance(seen, p.Attention) else []
        wanted = [seen, self.state, *(rule for _, rule in rules)]
        _, letters, (picked, state, *predicted) = annotate(program, wanted, self.budget)
        matters = self._matters(letters, state, at_end) & (picked > 0)
        where = "at the last position, " * at_end
        for (symbols, rule), column in zip(rules, predicted, strict=True):
            if _follows(picked[matters], column[matters], symbols):
                return where + self._in_words(rule, symbols)
        targets: dict[tuple[int, ...], list[int]] = {}
        for letter in np.unique(letters[matters]).tolist():
            targets.setdefault(tuple(np.unique(picked[matters & (letters == letter)]) - 1), []).append(letter)
        every = len(np.unique(letters))
        found = {to: "any symbol" if len(to) == every else f"only {self._names(to)}" for to in targets}
        return where + "; ".join(f"from {self._names(own)}, {found[to]}" for to, own in targets.items())

    def _matters(self, letters: Ints, state: Ints, at_end: bool) -> Bools:
        """Select the positions that can affect the label of a word of the domain, and perhaps some more."""
        if not at_end:
            return np.asarray(self.live[state])
        suffix = self.recording.program.suffix
        return np.asarray((self.domain.labels[state] == 1) & (letters == suffix[-1] if suffix else True))

    def _rules(self, seen: p.Attention, at_end: bool) -> list[tuple[Ints, p.Attention]]:
        """The widest rule of the form "the nearest (or farthest) of these symbols" that the samples allow."""
        if not self.samples:
            return []
        letters, picked = self._sampled([p.Letter(), seen], False)
        picks = np.bincount(picked, minlength=letters.max() + 2)[1:]
        liked = np.argsort(-picks / np.maximum(np.bincount(letters, minlength=len(picks)), 1), kind="stable")
        sets = [liked[:count] for count in range(min(int(np.count_nonzero(picks)), MOST_SYMBOLS), 0, -1)]
        none, rules = p.Constant(0), []
        for symbols, nearest in itertools.product([np.arange(len(self.recording.token_ids)), *sets], (True, False)):

            def scores(queries: Ints, keys: Ints, symbols: Ints = symbols) -> Floats:
                return np.tile(1.0 * np.isin(keys, symbols), (len(queries), 1))

            rule = p.Attention(none, p.Letter(), seen.value, none, scores, nearest, seen.near, seen.far, seen.backwards)
            rules.append((symbols, rule))
        picked, *predicted = self._sampled([seen, *(rule for _, rule in rules)], at_end)
        return [rule for rule, column in zip(rules, predicted, strict=True) if _follows(picked, column, rule[0])][:2]

    def _sampled(self, variables: list[p.Variable], at_end: bool) -> list[Ints]:
        joined = p.Map(tuple(variables), p.Table(len(variables), lambda rows: 0 * rows[:, 0]))
        runs = [trace(replace(self.recording.program, output=joined), words, self.budget) for words in self.samples]
        return [np.concatenate([run[each][:, -at_end:].ravel() for run in runs]) for each in variables]

    def _names(self, letters: Iterable[int]) -> str:
        alphabet, ids = self.model.alphabet, self.recording.token_ids
        added = len(ids) - 1
        names = (
            alphabet.show((k,)) if k < alphabet.size else "the graph's own token" if k == added else f"token {ids[k]}"
            for k in sorted(letters)
        )
        return " or ".join(names)

    def _in_words(self, rule: p.Attention, symbols: Collection[int]) -> str:
        side = ("before it", "after it")[rule.backwards]
        side = (side if rule.near else f"at or {side}") + (f", within {rule.far} positions" if rule.far else "")
        which = "nearest" if rule.nearest else "farthest"
        if len(symbols) < len(self.recording.token_ids):
            return f"the {which} {self._names(symbols)} {side}, when there is one"
        return "its own symbol" if rule.nearest and not rule.near else f"the {which} symbol {side}"


def _follows(picked: Ints, predicted: Ints, symbols: Ints) -> bool:
    applies = np.isin(predicted - 1, symbols)
    return bool(applies.any() and (picked == predicted)[applies].all())
