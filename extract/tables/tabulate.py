"""From a Network to a Program: one variable for the class of each layer, and one for the choice of each head."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from starfree.automata.alphabet import Alphabet
from starfree.automata.moore import Moore
from starfree.base.arrays import Ints, distinct_rows
from starfree.base.budget import Budget
from starfree.base.errors import StartAgain, Undecided
from starfree.extract.bounds.intervals import Cells
from starfree.extract.lift.evaluate import KEY, QUERY, Evaluation, exceeds_doubles
from starfree.extract.lift.fused import FEWEST_ROWS, Fused
from starfree.extract.lift.network import (
    PAD,
    Attended,
    AttentionScores,
    Computed,
    Fixed,
    Mixed,
    Network,
    Picked,
    Pooled,
    Positions,
    Shifted,
    Term,
    Tokens,
    terms_below,
)
from starfree.extract.run.runner import Runner
from starfree.extract.tables.classes import Classes, Layer, in_batches
from starfree.extract.tables.counting import RoundedHead, counts_without_bound
from starfree.extract.tables.heads import HardHead
from starfree.extract.tables.labels import LabelTable
from starfree.extract.tables.pools import Shifts, pool
from starfree.extract.tables.query_groups import QueryGroups
from starfree.extract.tables.scoring import Scoring
from starfree.extract.tables.unused import is_ignored_at
from starfree.logic import program as p
from starfree.logic.attention import Window, attend, flat_scores
from starfree.logic.explicit.program_to_moore import program_to_moore

NOISE_ASSUMPTION = "rounding noise is bounded through every layer, taking elementary functions to be within 4 ulp"


@dataclass
class Source:
    """Variables that together stand for the cells of a leaf term."""

    term: Term
    variables: list[p.Variable]
    cells: Callable[[Ints], Cells]  # from rows of their values


class Tabulation:
    """A model's `program`, with the numbers behind its values.

    Subclasses change what is tabulated by overriding `_build`, `_layer`, `_head` and `_values`, and how it is used by
    `_machine`, `_compare` and `_keys_tell_values`.
    """

    boxed_from = math.inf  # the first layer whose classes have radii even where the network is exact

    def __init__(self, network: Network, runner: Runner, alphabet: Alphabet, fidelity: p.Fidelity | None = None):
        self.network, self.runner, self.alphabet = network, runner, alphabet
        self.longest = math.inf if runner.max_length is None else runner.max_length
        self.noisy = any(
            isinstance(t, Computed) and (t.noisy or t.real) or isinstance(t, Fixed) and t.radius or isinstance(t, Mixed)
            for t in network.terms
        )
        self.fidelity = fidelity or p.Fidelity(assumptions=[NOISE_ASSUMPTION] * self._has_radii(network.output.depth))
        self.fidelity.shorten(network.horizon - runner.frame, network.horizon_reason)
        self._attentions = list(dict.fromkeys(term.attention for term in network.attended))
        self.unmasked: frozenset[int] = frozenset()  # the attention operations whose guessed mask failed
        self._compared: p.Program | None = None
        self._build()

    def compared(self, budget: Budget) -> Tabulation:
        """Return this tabulation once its program has matched onnxruntime on sample words. Every proof needs that."""
        while (program := self.program) is not self._compared:  # another engine may rebuild it during a pause
            with contextlib.suppress(StartAgain):
                self._compare(program, budget)
                self._compared = program
        return self

    def automaton(self, budget: Budget) -> Moore:
        """Build the minimal machine. The comparison comes second, for it then finds every table filled."""
        while True:
            with contextlib.suppress(StartAgain):
                program, machine = self.program, self._machine(budget)
                if self.compared(budget).program is program:
                    return machine

    def _machine(self, budget: Budget) -> Moore:
        return program_to_moore(self.program, budget)

    def _compare(self, program: p.Program, budget: Budget) -> None:
        self.labels.compare(program, budget)

    def unmask(self, attentions: Iterable[int]) -> None:
        """Rebuild the program with no guess at the masks of these attention operations: sound, but slower."""
        if (unmasked := self.unmasked.union(attentions)) != self.unmasked:
            self.unmasked = unmasked
            self._build()

    def _build(self) -> None:
        network, about = self.network, self.runner.description
        inexact = {term.attention for term in network.attended if self._has_radii(term.depth - 1)}
        self._scorings = {
            each: Scoring(each, self.fidelity, each in inexact) for each in self._attentions if each.score
        }
        self._query_groups = {attention: QueryGroups(scoring) for attention, scoring in self._scorings.items()}
        frame = [*about.prefix, *about.suffix]
        self.token_ids = np.array(
            [*about.tokens.values(), *frame, self.runner.token_ids[0], *[PAD] * bool(self.runner.fixed_length)]
        )
        prefix, suffix = (
            tuple(self.alphabet.size + frame.index(k) for k in ids) for ids in (about.prefix, about.suffix)
        )
        stand_in = (self.alphabet.size + len(frame),)  # for the positions that the graph adds

        self.layers: list[Layer] = []
        self._shifts: dict[Term, Shifts] = {}
        leaves = [term for term in network.terms if isinstance(term, Tokens | Positions)]
        sources = [self._tokens(term) if isinstance(term, Tokens) else self._positions(term) for term in leaves]
        for depth in range(network.output.depth + 1):
            heads: dict[str, p.Variable] = {}
            if depth:
                sources = [self._attention(t, heads) for t in network.attended if t.depth == depth]
            self.layers.append(self._layer(depth, sources, heads))
        self.labels = LabelTable(self.layers[-1], self.token_ids, self.runner, self.fidelity)
        padding = self._padding()
        partial_pool = any(isinstance(term, Pooled) and any(network.left_out(term.keys)) for term in network.attended)
        self.program = p.Program(
            self.alphabet,
            self.labels.label,
            network.read_last or about.min_probability is not None,
            stand_in * network.before + prefix,
            suffix + stand_in * network.after,
            fidelity=self.fidelity,
            has_empty=bool(frame) or not (padding or partial_pool),
            padding=padding,
        )

    def _padding(self) -> p.Padding | None:
        network, runner = self.network, self.runner
        if not runner.fixed_length:
            return None
        left, least = runner.description.pad_side == "left", max(0, network.shortest - runner.frame)
        outside = network.before if left else network.after
        return p.Padding(len(self.token_ids) - 1, runner.fixed_length - runner.frame, left, outside, least)

    def _has_radii(self, depth: int) -> bool:
        return self.noisy or depth >= self.boxed_from

    def _tokens(self, term: Tokens) -> Source:
        return Source(term, [p.Letter()], lambda rows: Cells(term.encode(self.token_ids[rows[:, 0]])))

    def _positions(self, term: Positions) -> Source:
        pattern, span, network = term.pattern, term.spans[term.varying[0]], self.network
        skipped = network.left_out(span)[:: -1 if span.flipped else 1]
        first, kind = distinct_rows(term.table.reshape(len(term.table), -1))
        if len(first) == 1:
            return Source(term, [], lambda rows: Cells(term.table[np.zeros(len(rows), np.int64)]))
        counters: list[p.Variable] = [p.Position(max(0, pattern.head + skipped[0]), pattern.period, span.flipped)]
        tail = p.Position(max(0, pattern.tail + skipped[1]), 1, not span.flipped)
        counters.append(tail if pattern.tail else p.Constant(0))
        table = p.Table(2, lambda rows: kind[pattern.position(*np.maximum(rows - skipped, 0).T)], total=True)
        return Source(term, [p.Map(tuple(counters), table)], lambda rows: Cells(term.table[first[rows[:, 0]]]))

    def _frontier(self, depth: int) -> list[Term]:
        """Return the terms of this layer and earlier ones that later layers read."""
        if depth == self.network.output.depth:
            return [self.network.output]
        needed: list[Term] = []
        for term in self.network.terms:
            if isinstance(term, Attended) and term.depth > depth:
                scoring = self._scorings.get(term.attention)
                needed += [term.value, *(scoring.needs if scoring else [])]
            elif term.depth > depth and not term.in_row:
                needed += term.args
        return [term for term in dict.fromkeys(needed) if term.depth <= depth and not term.constant]

    def _layer(self, depth: int, sources: list[Source], heads: dict[str, p.Variable]) -> Layer:
        """Make a layer's variable, a function of the layer below and of what its heads fetch."""
        below, terms = self.layers[-1:], self._frontier(depth)
        name = "the output" if depth == self.network.output.depth else f"layer {depth}"
        classes, read = Classes(name, self._has_radii(depth)), set(terms_below(terms, through_attention=False))

        def leaves(rows: Ints) -> dict[Term, Cells]:
            given = {t: layer.cells(t, rows[:, 0]) for layer in below for t in layer.terms if t in read}
            at = len(below)
            for source in sources:
                given[source.term] = source.cells(rows[:, at : (at := at + len(source.variables))])
            return given

        @cache
        def fused() -> Fused:
            return Fused(terms, {*(t for layer in below for t in layer.terms), *(each.term for each in sources)})

        def evaluate(rows: Ints) -> list[Cells]:
            evaluation = Evaluation(leaves(rows), self.fidelity, rows=len(rows))
            if len(rows) >= FEWEST_ROWS and not classes.noisy:
                evaluation.give(fused().values(evaluation))
            return [evaluation.cells(term) for term in terms]

        args = (*(layer.variable for layer in below), *(each for source in sources for each in source.variables))
        args = args or (p.Constant(0),)
        table = p.Table(len(args), in_batches(lambda rows: classes.add(evaluate(rows), len(rows))))
        return Layer(terms, classes, p.Map(args, table, name=name), leaves, evaluate, heads)

    def _part(self, layer: Layer, classes: Classes, cells: Callable[[Ints], list[Cells]]) -> p.Map:
        """Return a variable that tells the layer's classes apart only as far as `cells` does."""
        return p.Map((layer.variable,), p.Table(1, lambda rows: classes.add(cells(rows[:, 0]), len(rows))))

    def _attention(self, term: Attended, heads: dict[str, p.Variable]) -> Source:
        """Make one variable for each head of an attention term, and add it to `heads`."""
        layer, scoring = self.layers[-1], self._scorings.get(term.attention)
        if isinstance(term, Shifted):
            return self._shifted(term)
        ties = term.rightmost if isinstance(term, Picked) else 0 * term.head
        first, group = distinct_rows(np.column_stack([term.head.ravel(), ties.ravel()]))
        variables, parts = [], []
        for number, entry in enumerate(first):
            name = f"layer {term.depth} head {len(heads)}"
            taken, place = np.unique(term.source.ravel()[group == number], return_inverse=True)
            values = self._values(name, term.depth)
            value = self._part(layer, values, partial(_finite_entries, layer, term, taken))
            head, rightmost, none = int(term.head.flat[entry]), bool(ties.flat[entry]), p.Constant(0)
            if isinstance(term, Mixed):
                if not scoring:
                    raise counts_without_bound(term)
                rule = RoundedHead(term, scoring, head, values, self._shorten)
                (query, key), values = self._sides(scoring, layer), rule.sums
                heads[name] = p.CountingAttention(
                    query, key, value, rule, rule.side == "right", rule.side == "both", name=name
                )
            elif isinstance(term, Pooled):
                heads[name] = pool(term, value, values, self.network, rightmost, name)
            elif scoring:
                heads[name] = self._head(term, scoring, head, rightmost, value, name)
            else:
                window = Window(0, np.inf, flat_scores) if rightmost else Window(-np.inf, 0, flat_scores)
                heads[name] = attend(none, none, value, none, [window], rightmost, name)
            variables.append(heads[name])
            parts.append((values, group == number, place))

        def cells(rows: Ints) -> Cells:
            centre, radius = (
                np.empty((len(rows), len(group)), term.dtype),
                np.zeros((len(rows), len(group) * self._has_radii(term.depth))),
            )
            for ids, (values, where, place) in zip(rows.T, parts, strict=True):
                found = values.column(0, ids)
                centre[:, where] = found.centre[:, place]
                if found.radius is not None:
                    radius[:, where] = found.radius[:, place]
            return Cells(centre, radius if radius.any() else None).map(lambda x: x.reshape(len(rows), *term.cell))

        return Source(term, variables, cells)

    def _shifted(self, term: Shifted) -> Source:
        """Fetch a neighbour. All shifts of one term share their variables."""
        if term.value not in self._shifts:
            layer, name = self.layers[-1], f"the input of the {term.attention.node}"
            values, every = Classes(name, self._has_radii(term.depth)), term.value.numbered().ravel()
            value = self._part(layer, values, partial(_finite_entries, layer, term, every))
            self._shifts[term.value] = Shifts(value, values)
        shifts = self._shifts[term.value]
        return Source(term, [shifts.by(term.step)], lambda rows: shifts.cells(rows[:, 0], term.cell))

    def _values(self, head: str, depth: int) -> Classes:
        """Return the table that numbers the values that the head of this name may fetch."""
        return Classes(f"the values of {head}", self._has_radii(depth))

    def _head(
        self, term: Attended, scoring: Scoring, number: int, rightmost: bool, value: p.Map, name: str
    ) -> p.Variable:
        """Make the variable of one unique-hard-attention head."""
        layer = self.layers[-1]
        query, key = self._sides(scoring, layer)

        def values_of(keys: Ints) -> Ints:
            if key.args != value.args:  # the keys are those of an earlier layer, so one may come with several values
                cause = f"the {term.attention.node} is used by two layers, and its choice may not be certain"
                raise Undecided(cause, "Try --max-length.")
            return value.table(key.table.rows[np.unique(key.table.values, return_index=True)[1][keys]])

        serial = self._attentions.index(term.attention)
        guess, retract = serial not in self.unmasked, partial(self.unmask, [serial])
        head = HardHead(
            scoring,
            number,
            rightmost,
            network=self.network,
            guess=guess,
            retract=retract,
            shorten=self._shorten,
            values_of=values_of,
        )
        ignored = head.masked_end is not None and is_ignored_at(self.network, term, head.masked_end)
        variable = head.variable(query, key, value, ignored, name)
        plain = isinstance(variable, p.Attention) and (variable.query, variable.key) == (query, key)
        return replace(variable, group_queries=self._query_groups[term.attention]) if plain else variable  # type: ignore[call-arg]

    def _shorten(self, positions: int, reason: str) -> None:
        letters = positions - len(self.program.prefix) - len(self.program.suffix)
        if not self.program.padding:
            self.fidelity.shorten(letters, reason)
        elif letters < self.program.padding.room:  # every word fills the input
            raise Undecided(reason, "Try --max-length.")

    def _keys_tell_values(self, attention: AttentionScores) -> bool:
        """Tell whether a key must determine its value: near ties are harmless only between equal values."""
        picks = any(isinstance(term, Picked) and term.attention is attention for term in self.network.attended)
        return picks and (self._scorings[attention].noisy or attention.compared_after_softmax)

    def _sides(self, scoring: Scoring, layer: Layer) -> list[p.Map]:
        """Return the query and key variables, which all heads of an attention operation share."""
        if not scoring.variables:
            whole = self._keys_tell_values(scoring.attention)

            def cells(role: int, ids: Ints) -> list[Cells]:
                found = [layer.cells(term, ids) for term, _ in scoring.cuts[role]]
                return [*found, Cells(ids.astype(np.int64))] if role == KEY and whole else found

            scoring.variables = [self._part(layer, scoring.sides[role], partial(cells, role)) for role in (QUERY, KEY)]
        return scoring.variables


def _finite_entries(layer: Layer, term: Attended, taken: Ints, ids: Ints) -> list[Cells]:
    found = layer.cells(term.value, ids).map(lambda x: x.reshape(len(ids), -1)[:, taken])
    # A one-hot product would spread an infinity, since 0 times it is NaN. A pool multiplies nothing.
    if (term.attention.finite_top or not isinstance(term, Pooled)) and not np.isfinite(found.centre).all():
        raise Undecided(f"a value of the {term.attention.node} is infinite on some word")
    if exceeds_doubles(found):  # onnxruntime may add up that product in float64
        raise Undecided(f"a value of the {term.attention.node} is an integer past 2^53 on some word")
    return [found]
