"""Search for a smaller model. Every step that is kept has been proved to change no label."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Literal, get_args

import onnx

from starfree.automata.alphabet import quote
from starfree.base.budget import Budget
from starfree.base.errors import OutOfTime, Undecided
from starfree.extract.edit import parts
from starfree.extract.edit.factor import LEAST_RANK, factored, useful_ranks
from starfree.extract.edit.graph import Graph, NotApplicable
from starfree.extract.edit.quantise import WIDTHS, Rounded, able_to_hold, narrowed, rounded
from starfree.extract.edit.remove import removal_order, without_block, without_units
from starfree.extract.edit.size import SHAPE_LIKE, size_of, tidied
from starfree.extract.model import described
from starfree.extract.run.session import RuntimeFault
from starfree.verify.compression.edits import EditChecker

Method = Literal["layers", "heads", "neurons", "low-rank", "quantise"]
METHODS: tuple[Method, ...] = get_args(Method)  # in the order in which they are tried: rounding must come last
ROUNDING_SHARE = 0.45  # the share of the time that is kept for quantisation, which gains most
RETRIES = 3  # the most proofs that are tried for one part of the model


@dataclass
class Outcome:
    """The result of `compress`. `proto` is proved to give the same labels as the original."""

    proto: onnx.ModelProto
    steps: list[str] = field(default_factory=list)
    unused: dict[str, str] = field(default_factory=dict)  # the methods that gained nothing, and why
    finished: bool = True  # whether every method came to its end in time


def compress(checker: EditChecker, methods: Collection[Method], budget: Budget, min_bits: int = 2) -> Outcome:
    try:
        search = _Search(checker, min_bits)
    except RuntimeFault as fault:
        raise Undecided(f"the graph cannot be traced: {fault}") from None
    found = search.outcome
    pruning_budget = budget.within(budget.remaining * (1 - ROUNDING_SHARE * ("quantise" in methods)))
    for method in (each for each in METHODS if each in methods):
        before = len(found.steps)
        why = "every such edit that was tried changes a label, saves nothing, or could not be proved"
        search.budget = budget if method == "quantise" else pruning_budget
        try:
            search.budget.check()
            getattr(search, method.replace("-", "_"))()
            search.budget.check()  # the last proof may have been cut short
        except NotApplicable as obstacle:
            why = str(obstacle)
        except OutOfTime:
            why, found.finished = "the time ran out", False
        if len(found.steps) == before:
            found.unused[method] = why
    return found


class _Search:
    """A greedy search, with one public method per `Method`. `graph` is the best model so far, before rounding."""

    budget: Budget

    def __init__(self, checker: EditChecker, min_bits: int) -> None:
        self.min_bits = min_bits
        self.checker, self.outcome = checker, Outcome(tidied(checker.original.proto))
        self.whole = size_of(checker.original.proto)
        self._load(self.outcome.proto)
        self.layer_of = {units.outlet: units.layer for units in (*parts.heads(self.graph), *parts.neurons(self.graph))}

    def _load(self, proto: onnx.ModelProto) -> None:
        self.graph = Graph(proto, self.checker.original.runner)
        self.traces = self.graph.traces(self.checker.samples)

    def _proves(self, proto: onnx.ModelProto, step: str) -> bool:
        bits = size_of(self.outcome.proto).bits
        self.budget.report(f"{self.whole.bits / max(bits, 1):.1f} times fewer bits; proving: {step}")
        smaller = (
            size_of(proto).bits < bits and len(described(proto, self.checker.original.description)) < self.whole.bytes
        )
        if not smaller or not self.checker.proves(proto, self.budget):
            return False
        self.outcome.proto = proto
        return True

    def _keep_first(self, edits: Sequence[tuple[str, Callable[[], onnx.ModelProto]]], ordered: bool = False) -> bool:
        """Keep the first edit that is proved. If `ordered`, later ones are milder, so that bisection finds it."""
        at = 0
        for _ in range(RETRIES):

            def passes(k: int) -> bool:
                return self.checker.passes(edits[k][1](), self.budget)

            if ordered:
                at = bisect.bisect_left(range(len(edits)), True, at, key=passes)
            else:
                at = next(filter(passes, range(at, len(edits))), len(edits))
            if at == len(edits):
                break
            step, edit = edits[at]
            if self._proves(proto := edit(), step):
                self.outcome.steps.append(step)
                self._load(proto)
                return True
            at += 1
        return False

    def layers(self) -> None:
        if not (found := parts.blocks(self.graph)):
            raise NotApplicable("no residual block was found")
        for block in reversed(found):
            if block.branch in self.graph.writer:
                dropped, averaged = (partial(without_block, self.graph, block, each) for each in (None, self.traces))
                self._keep_first([(f"removed {block.name}", dropped), (f"replaced {block.name} by its mean", averaged)])

    def heads(self) -> None:
        if not (found := [units for units in parts.heads(self.graph) if units.count > 1]):
            raise NotApplicable("no attention with several heads was found, or is left")
        obstacles = []
        for outlet in (units.outlet for units in reversed(found)):
            try:
                for number in reversed(range(self._heads_at(outlet).count)):
                    if (units := self._heads_at(outlet)).count > 1:
                        edit = partial(without_units, self.graph, units, [number], self.traces)
                        self._keep_first([(f"removed head {number} of layer {self.layer_of[outlet]}", edit)])
            except NotApplicable as obstacle:
                obstacles.append(obstacle)
        if obstacles:
            raise obstacles[0]

    def _heads_at(self, outlet: str) -> parts.Units:
        return next(units for units in parts.heads(self.graph) if units.outlet == outlet)

    def neurons(self) -> None:
        if not (found := parts.neurons(self.graph)):
            raise NotApplicable("no MLP was found, or is left")
        for units in reversed(found):
            order = removal_order(self.graph, units, self.traces, self.budget)
            name = f"of the {units.count} neurons of layer {self.layer_of.get(units.outlet, units.layer)}"
            edits = [
                (f"kept {kept} {name}", partial(without_units, self.graph, units, order[:-kept], self.traces))
                for kept in range(LEAST_RANK, units.count)
            ]
            self._keep_first(edits, ordered=True)

    def low_rank(self) -> None:
        if not (found := [each for each in parts.linears(self.graph) if useful_ranks(self.graph, each)]):
            raise NotApplicable("no matrix is large enough to gain by factors")
        for linear in sorted(found, key=lambda each: -self.graph.values[each.weight].size):
            name = f"factored {quote(linear.weight)} {list(self.graph.shape(linear.weight))}"
            edits = [
                (f"{name} at rank {rank}", partial(factored, self.graph, linear, rank, self.traces))
                for rank in useful_ranks(self.graph, linear)
            ]
            self._keep_first(edits, ordered=True)

    def quantise(self) -> None:
        maps = {each.weight: each for each in parts.linears(self.graph)}
        weights = {name: x for name, x in self.graph.weights.items() if x.size > SHAPE_LIKE and x.itemsize <= 4}
        for name in [name for name in weights if name in maps and self.graph.positions[maps[name].data]]:
            if maps[name].matrix(weights[name]).shape[1] < LEAST_RANK:
                del weights[name]
        if not weights:
            raise NotApplicable("no weights are stored as float32 or float16")
        chosen: dict[str, Rounded] = {}
        base = cache(lambda bits: able_to_hold(self.graph.proto, bits))

        @cache
        def at_width(name: str, bits: int) -> Rounded:
            return rounded(weights[name], bits, maps.get(name), self.traces, self.budget)

        def narrow(names: list[str], bits: int) -> None:
            """Store all these weights in `bits` bits, or if that fails, try each half of them."""
            trial = chosen | {name: at_width(name, bits) for name in names}
            proto = narrowed(base(max({each.bits for each in trial.values()}, key=lambda k: WIDTHS[k][1])), trial)
            if self.checker.passes(proto, self.budget) and self._proves(proto, f"{len(names)} tensors in {bits} bits"):
                chosen.update(trial)
            elif len(names) > 1:
                narrow(names[: len(names) // 2], bits)
                narrow(names[len(names) // 2 :], bits)

        try:
            for bits in (8, 4, 2, 16):
                left = [name for name in weights if (name not in chosen if bits > 4 else name in chosen)]
                with suppress(NotApplicable):
                    if left := [name for name in left if self.min_bits <= bits < 8 * weights[name].itemsize]:
                        narrow(sorted(left, key=lambda name: -weights[name].size), bits)
        finally:
            self.outcome.steps += _widths(chosen)


def _widths(chosen: dict[str, Rounded]) -> Iterator[str]:
    for bits in WIDTHS:
        if sizes := [each.codes.size for each in chosen.values() if each.bits == bits]:
            yield f"stored {sum(sizes):,} weights of {len(sizes)} tensor{'s' * (len(sizes) > 1)} in {bits} bits"
