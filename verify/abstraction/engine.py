"""The abstraction engine: forget the differences between a head's values that barely reach the output.

Values that lie close together become one box. A head that does not matter is left with a single value, and then
needs no memory and multiplies no classes. Projection does the rest. How close is close is a guess, and any guess is
sound: a box holds every value that it stands for, and its radius is carried through the later layers.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from starfree.base.budget import Budget
from starfree.base.errors import LimitReached, Undecided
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
from starfree.verify.turns import persist

NAME = "abstraction"
SPARE = 0.05  # of its layer's output: unless some head moves less than that, there is nothing to gain


class Grain(NamedTuple):
    tolerance: float  # as a share of the output
    boxes: int  # for one head's values, and for a layer's queries or keys


GRAINS = (Grain(0.1, 128), Grain(1e-2, 256), Grain(1e-3, 256), Grain(1e-4, 512))


class Merged(Either):
    """A model whose heads fetch boxes from layer `first` on. Past it, queries and keys are boxes too."""

    def __init__(self, model: Model, heads: Mapping[str, Influence], first: int, grain: Grain, budget: Budget) -> None:
        self.heads, self.boxed_from, self.grain = heads, first, grain
        super().__init__(model.network(budget), model.runner, model.alphabet)
        self.unmask(model.unmasked)

    def _values(self, head: str, depth: int) -> Classes:
        exact = super()._values(head, depth)
        if depth < self.boxed_from:
            return exact
        return Boxes(exact.name, self.grain.boxes, self.heads[head].width(self.grain.tolerance))

    def _sides(self, scoring: Scoring, layer: Layer) -> list[p.Map]:
        if not scoring.variables and len(self.layers) > self.boxed_from and self._guesses(scoring.contest):
            scoring.sides = [Boxes(side.name, self.grain.boxes) for side in scoring.sides]
        return super()._sides(scoring, layer)

    def keeps(self, context: Context, budget: Budget) -> bool:
        """Whether every label that may occur is one that the context allows."""
        breaks, program = may_break(context), replace(self.program, output=self.label)
        return not any(breaks[pair].any() for pair in possible_labels(program, context.machine, budget))


def _prove(evidence: Evidence, budget: Budget) -> None:
    model = first_model(evidence.claim)
    exact = model.tabulation(budget)  # which has been compared with onnxruntime, as a program with guesses cannot be
    if not applies_to(exact.program):
        return
    heads = influences(model, budget)
    if min(head.share for head in heads.values()) > SPARE:
        return
    context = context_of(evidence.claim, exact.readout.label_count, budget)
    # The earlier the merging starts, the fewer the classes, but the further the radii grow.
    for first, grain in itertools.product(range(1, len(exact.layers)), GRAINS):
        merged = Merged(model, heads, first, grain, budget)
        try:
            proved = persist(partial(merged.keeps, context), budget)
        except LimitReached:
            if grain == GRAINS[0]:  # all that is left to try is larger still
                raise
        except Undecided:  # such as bounds that are infinite, or that let a score overcome a mask
            budget.check()
        else:
            if proved:  # margins between the centres of boxes would say nothing about the model
                cover(evidence, NAME, [replace(merged.fidelity, margins={}), *context.grounds])
                return


run, run_on_several = on_one_model(_prove), on_several_models(_prove)
