"""The part `states`: for each model a graph whose paths spell its framed words, checked against the ONNX file.

The graph is only a hint. The checker works out, layer by layer, all that a position can hold on each edge. If that
leaves one label on a path's end, every word that the path spells has that label. A poor graph leaves several.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from starfree.base import limits
from starfree.base.arrays import Ints, Numbering, distinct_rows
from starfree.base.budget import Budget
from starfree.verify.checker.errors import NoRule, Rejected, require
from starfree.verify.checker.format import GRAPH, Json, Part, integers
from starfree.verify.checker.hard.attention import END, START, Head, fetch
from starfree.verify.checker.kernels import Box, as_bytes, moved
from starfree.verify.checker.machine import ANY, Machine, check_size, explore
from starfree.verify.checker.statement import Operand, Statement
from starfree.verify.checker.transformers.lift import Network, lift
from starfree.verify.checker.transformers.terms import (
    AFTER_FIRST,
    BEFORE_LAST,
    INDEX,
    TOKEN,
    Rows,
    Term,
    column,
    needed_above,
    pick,
)

BATCH = 2048  # positions that are evaluated at once
MOST_INDICES = 1100  # that are told apart
SAMPLES, SAMPLED_LENGTH = 16, 9
ASSUMPTION = "rounding noise is bounded through every layer, taking elementary functions to be within 4 ulp"

Batch = tuple[Ints, Ints, Rows]  # edges, and for each a position of the rows that it can be


def check(claim: Statement, part: Part, budget: Budget) -> str:
    graphs = part.fitted({"graphs": [GRAPH | {"widths": [[{int, float}]]}]})["graphs"]
    models = {k: each for k, each in enumerate(claim.languages) if each.is_model}
    if len(graphs) != len(models):
        raise Rejected("it does not have one graph for each model")
    found = {k: Labelled(x, graph, part.longest, budget) for (k, x), graph in zip(models.items(), graphs, strict=True)}
    claim.confirm({k: each.machine for k, each in found.items()}, part.longest, budget)
    if any(each.unseen.any() for each in found.values()):
        raise Rejected("a model's scores on a sample word are not among those that the check computed")
    claim.assumptions += [ASSUMPTION] * any(each.bounded for each in found.values())
    edges, classes = sum(len(each["edges"]) for each in graphs), sum(each.classes for each in found.values())
    computed = f"{classes:,} classes computed from the ONNX file on a graph of {edges:,} edges, and "
    return computed * bool(found) + "the product of the automata searched"


def _edges(graph: Json, network: Network, longest: float, budget: Budget) -> tuple[Ints, Ints]:
    """The edges, with copies that leave `START` in place of an initial state or enter `END` in place of a final one.

    Also return the index of each, up to the network's period. A state is split for each index at which it is reached.
    """
    model, period = network.model, network.period
    edges, initial, final = (integers(graph[key], 1 << 31, "a graph") for key in ("edges", "initial", "final"))
    if not np.isin((edges := edges.reshape(-1, 3))[:, 1], model.ids).all():
        raise Rejected("a graph has a token that the model is never fed")
    require((size := period or longest + model.frame + 1) <= MOST_INDICES, f"{model.name} counts too many positions")
    size, reached, rows = int(size), set[tuple[int, int]](), [np.zeros((0, 4), np.int64)]
    here = set(initial.tolist())
    for index in itertools.cycle(range(size)) if period else range(size - 1):
        if not (here := {state for state in here if (state, index) not in reached}):
            break
        budget.check()
        reached |= {(state, index) for state in here}
        source, token, target = edges[np.isin(edges[:, 0], list(here))].T
        rows.append(np.c_[2 + source * size + index, token, 2 + target * size + (index + 1) % size, 0 * token + index])
        check_size(sum(map(len, rows)))
        here = set(target.tolist())
    found = np.concatenate(rows)
    for side, state, ends, unit in ((0, START, initial * size, 1), (2, END, final, size)):
        if not len(copies := found[np.isin((found[:, side] - 2) // unit, ends)]):
            raise Rejected("a graph has no path")
        copies[:, side] = state
        found = np.concatenate([found, copies])
    return found[:, :3], found[:, 3]


def _merged(values: Box, width: float) -> tuple[Ints, Box]:
    """Number the rows, and bound those of each number. Rows that are about `width` apart or less may share one."""
    first, number = distinct_rows(as_bytes([values]))
    values = values.map(lambda x: x[first])
    if not width > 0:
        return number, values
    centres, parts = values.low.astype(np.float64) + values.high, list[Ints]()
    for part in (waiting := [np.arange(len(first))]):
        widest = centres[part, np.ptp(centres[part], axis=0).argmax()]
        upper = widest > (widest.min() + widest.max()) / 2
        if np.ptp(widest) > 2 * width and upper.any():
            waiting += [part[upper], part[~upper]]
        else:
            parts.append(part)
    box = np.empty(len(first), np.int64)
    box[np.concatenate(parts)] = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    low, high = [values.low[part].min(0) for part in parts], [values.high[part].max(0) for part in parts]
    return box[number], Box(np.array(low), np.array(high))


def _heads(fetched: list[Term], table: dict[Term, Box], widths: list[float]) -> list[Head]:
    """The heads that fill these terms, in the order of the graph."""
    selections, heads = {term.selection.number: term.selection for term in fetched if term.selection}, list[Head]()
    for _, selection in sorted(selections.items()):
        require(selection.weights == "one", "its attention averages")
        terms = [term for term in fetched if term.selection is selection]
        sources = moved(lambda *parts: np.hstack(parts), *(table[term.operands[0][0]] for term in terms))
        owners = np.concatenate([term.heads for term in terms])
        for number in np.unique(owners).tolist():
            offered = sources.map(partial(np.compress, owners == number, axis=1))
            width = min(widths[len(heads)], 1e300) if len(heads) < len(widths) else 0
            heads.append(Head(selection, number, *_merged(offered, width), terms))
    return heads


def _assembled(heads: list[Head], picked: Ints) -> dict[Term, Box]:
    """The fetched terms, given the number of the value that each head picked."""
    sides = 2 - all(head.values.exact for head in heads)
    found = {x: np.empty((sides, len(picked), x.example.size), np.float32) for head in heads for x in head.fills}
    for head, numbers in zip(heads, picked.T, strict=True):
        values = np.stack([side[numbers] for side in head.values[:sides]])
        for term in head.fills:
            own = np.flatnonzero(term.heads == head.number)
            found[term][:, :, own], values = np.split(values, [len(own)], 2)
    return {term: Box(*each) if sides == 2 else Box.of(each[0]) for term, each in found.items()}


class Labelled:
    """A model's `machine`, from the labels that its words can have on each edge of a graph."""

    def __init__(self, operand: Operand, graph: Json, longest: float, budget: Budget) -> None:
        model, self.output, _ = network = lift(operand, longest, budget)
        self.model, self.budget, self.classes, self.bounded = model, budget, 0, False
        self.edges, index = _edges(graph, network, longest, budget)
        source, token, target = self.edges.T
        self.read = target == END if network.end else source == START
        leaves = {TOKEN: token, AFTER_FIRST: source != START, BEFORE_LAST: -1 * (target != END), INDEX: index}
        rows = Rows({leaf: column(x) for leaf, x in leaves.items()}, len(token))
        batches: Iterator[Batch] = iter([(np.arange(len(token)), np.arange(len(token)), rows)])
        for depth in range(self.output.depth):
            batches = self._layer(depth, batches, graph["widths"][depth] if depth < len(graph["widths"]) else [])
        self.machine = self._determinised(self._labels(batches, longest), longest)
        if not model.frame:  # on a single position, onnxruntime takes other routines
            letters = np.arange(len(model.tokens))[:, None]
            labels = self.machine.label_all(letters)
            if ((labels != ANY) & (labels != model.labels(letters, budget))).any():
                raise NoRule(f"{model.name} rounds otherwise on a word of one letter")

    def _classes(self, batches: Iterator[Batch], live: list[Term]) -> tuple[Ints, dict[Term, Box]]:
        """Number the values of the live terms. Return the pairs of an edge and a number, and the values by number."""
        numbering, pairs, tables = Numbering(), list[Ints](), list[list[Box]]()
        for edges, position, rows in batches:
            boxes = [rows.table(term) for term in live]
            number, new = numbering.add(flat := as_bytes(boxes))
            tables.append(list(pick(dict(zip(live, boxes, strict=True)), new).values()))
            pairs.append((found := np.column_stack([edges, number[position]]))[distinct_rows(found)[0]])
            check_size(3 * len(numbering) * flat.shape[1] + 64 * BATCH * len(pairs), limits.MEMORY_BYTES)
        if not pairs:
            raise Rejected("a graph has no path")
        self.classes += len(numbering)
        columns = [moved(lambda *parts: np.concatenate(parts), *each) for each in zip(*tables, strict=True)]
        return (found := np.concatenate(pairs))[distinct_rows(found)[0]], dict(zip(live, columns, strict=True))

    def _layer(self, depth: int, batches: Iterator[Batch], widths: list[float]) -> Iterator[Batch]:
        """From all that a position can hold after `depth` layers, all that it can hold after the next."""
        live, fetched = needed_above(self.output, depth)
        pairs, table = self._classes(batches, live)
        heads = _heads(fetched, table, widths)
        # An output with a row for each position has no label if any of them is NaN, so all are computed.
        final = depth + 1 == self.output.depth and self.output.end is not None
        asked = np.flatnonzero(self.read[pairs[:, 0]] | (not final))
        rows = np.column_stack([self.edges[pairs[:, 0]][:, [0, 2]], pairs[:, 1]])
        for at, picked in fetch(heads, table, rows, asked, self.budget):
            first, back = distinct_rows(found := np.column_stack([rows[at, 2], picked]))
            order = np.argsort(back, kind="stable")
            cuts = back[order].searchsorted(np.arange(0, len(first) + BATCH, BATCH))
            for k, start in enumerate(range(0, len(first), BATCH)):
                self.budget.check()
                some, users = found[first[start : start + BATCH]], order[cuts[k] : cuts[k + 1]]
                given = pick(table, some[:, 0]) | _assembled(heads, some[:, 1:])
                yield pairs[at[users], 0], back[users] - start, Rows(given, len(some))

    def _labels(self, batches: Iterator[Batch], longest: float) -> Ints:
        """The label on each edge, or `ANY`. As a guard on the rules, some words' true scores must turn up too."""
        least, most = np.full(len(self.edges), 1 << 31), np.full(len(self.edges), ANY)
        random, sizes = (
            np.random.default_rng(0),
            range(2 - bool(self.model.frame), int(min(longest, SAMPLED_LENGTH)) + 1),
        )
        words = [
            random.integers(len(self.model.tokens), size=random.choice(sizes)) for _ in range(SAMPLES * bool(sizes))
        ]
        samples = [self.model.scores(word.tolist()) for word in words]
        self.unseen = np.ones(len(samples), bool)
        for edges, position, rows in batches:
            scores = rows.table(self.output)
            self.classes, self.bounded = self.classes + rows.count, self.bounded or not scores.exact
            for k in np.flatnonzero(self.unseen):
                self.unseen[k] = (
                    samples[k] is None or not ((scores.low <= samples[k]) & (samples[k] <= scores.high)).all(1).any()
                )
            labels = self.model.readout(scores.low) if scores.exact else self.model.readout_between(*scores)
            np.minimum.at(least, edges, labels[position])
            np.maximum.at(most, edges, labels[position])
        return np.where(least == most, most, ANY)

    def _determinised(self, labels: Ints, longest: float) -> Machine:
        """Follow all the paths that spell a word, each with the label on the edge at which the model is read."""
        model, moves = self.model, defaultdict(list)
        for (source, token, target), label, read in zip(self.edges.tolist(), labels.tolist(), self.read, strict=True):
            moves[source, token].append((target, label if read else None))

        def after(paths: frozenset[tuple[int, int]], tokens: Sequence[int]) -> frozenset[tuple[int, int]]:
            for token in tokens:
                steps = (
                    (to, old if new is None else new) for at, old in paths for to, new in moves.get((at, token), ())
                )
                paths = frozenset(steps)
            return paths

        def label_of(paths: frozenset[tuple[int, int]]) -> int:
            return max((label for at, label in after(paths, model.suffix) if at == END), default=ANY)

        start = after(frozenset([(START, ANY)]), model.prefix)
        return explore(start, lambda paths: [after(paths, [x]) for x in model.tokens], label_of, self.budget, longest)
