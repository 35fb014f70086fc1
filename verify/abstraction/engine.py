"""The abstraction engine: forget the differences between a head's values that barely reach the output.

Values that lie close together become one box. A head that does not matter is left with a single value, and then
needs no memory and multiplies no classes. Projection does the rest. How close is close is a guess, and any guess is
sound: a box holds every value that it stands for, and its radius is carried through the later layers.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from starfree.base.budget import Budget
from starfree.base.errors import LimitReached, OutOfTime, Undecided
from starfree.extract.model import Model
from starfree.extract.tables.classes import Classes
from starfree.extract.tables.layer import Layer
from starfree.extract.tables.scoring import Scoring
from starfree.logic import program as p
from starfree.logic.explicit.projection import applies_to, possible_labels
from starfree.verify.abstraction.boxes import Boxes
from starfree.verify.abstraction.either import Either, may_break
from starfree.verify.abstraction.influence import Influence, influences
from starfree.verify.claim import Evidence
from starfree.verify.context import Context, context_of, cover, first_model, on_one_model, on_several_models

NAME = "abstraction"
SPARE = 0.05  # of its layer's output: unless some head moves less than that, there is nothing to gain
EXACT_CLASSES = 30_000  # in a layer. Merging starts at the first that would have more, since radii grow with depth


class Grain(NamedTuple):
    tolerance: float  # as a share of the output
    boxes: int  # for one head's values, and for a layer's queries or keys


GRAINS = (Grain(0.3, 64), Grain(0.1, 256), Grain(0.03, 1024), Grain(0.01, 4096))


class _Crowded(Exception):
    """An exact layer, at the depth given, has too many classes."""


class Merged(Either):
    """A model whose heads fetch boxes from layer `first` on. Past it, queries and keys are boxes too."""

    def __init__(self, model: Model, heads: Mapping[str, Influence], first: int, grain: Grain, budget: Budget) -> None:
        self.heads, self.boxed_from, self.grain = heads, first, grain
        super().__init__(model.network(budget), model.runner, model.alphabet)

    def _values(self, head: str, depth: int) -> Classes:
        exact = super()._values(head, depth)
        if depth < self.boxed_from:
            return exact
        return Boxes(exact.name, self.grain.boxes, self.heads[head].width(self.grain.tolerance))

    def _sides(self, scoring: Scoring, layer: Layer) -> list[p.Map]:
        if not scoring.variables and len(self.layers) > self.boxed_from and self._guesses(scoring.contest):
            scoring.sides = [Boxes(side.name, self.grain.boxes) for side in scoring.sides]
        return super()._sides(scoring, layer)

    def keeps(self, context: Context, outer: Budget) -> bool:
        """Whether every label that may occur is one that the context allows."""

        def pause() -> None:
            outer.check()
            for depth, layer in enumerate(self.layers):
                if 0 < depth < self.boxed_from and len(layer.classes) > EXACT_CLASSES:
                    raise _Crowded(depth)

        breaks, program = may_break(context), replace(self.program, output=self.label)
        pairs = possible_labels(program, context.machine, replace(outer, pause=pause))
        return not any(breaks[pair].any() for pair in pairs)


def _prove(evidence: Evidence, budget: Budget) -> None:
    model = first_model(evidence.claim)
    exact = model.tabulation(budget)  # which has been compared with onnxruntime, as a program with guesses cannot be
    if not applies_to(exact.program):
        return
    heads = influences(model, budget)
    if min(head.share for head in heads.values()) > SPARE:
        return
    context = context_of(evidence.claim, exact.readout.label_count, budget)
    first, grains = exact.network.output.depth, list(GRAINS)
    while grains:
        merged = Merged(model, heads, first, grains[0], budget)
        try:
            if merged.keeps(context, budget):
                # Margins between the centres of boxes would say nothing about the model.
                cover(evidence, NAME, [replace(merged.fidelity, margins={}), *context.grounds])
                return
            del grains[0]
        except _Crowded as crowded:
            (first,) = crowded.args
        except Undecided as obstacle:  # such as bounds that are infinite, or that let a score overcome a mask
            if isinstance(obstacle, OutOfTime | LimitReached) or evidence.counterexample is not None:
                raise
            del grains[0]


run, run_on_several = on_one_model(_prove), on_several_models(_prove)
