"""The part `bounds`: goals for recurrent networks and softmax transformers, checked with the bounds engine's rules.

For a recurrent network it holds what the part `boxes` does. For a transformer it holds the automaton with which each
length was proved, and the check cuts that automaton's regions again.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

from starfree.base.arrays import Bools, Ints
from starfree.base.budget import Budget
from starfree.extract.attention.lengths import Readings
from starfree.extract.bounds.zonotopes import UnboundedError
from starfree.extract.recurrence.read import read_recurrence
from starfree.extract.run.runner import Runner
from starfree.verify.certificate.provers import Provers
from starfree.verify.checker import goals
from starfree.verify.checker.errors import Rejected
from starfree.verify.checker.format import Json, Part, fits
from starfree.verify.checker.recurrent import boxes
from starfree.verify.engines.bounds import recurrent, softmax
from starfree.verify.engines.bounds.branching import Branching, InDoubt
from starfree.verify.engines.bounds.goal import Goal
from starfree.verify.engines.bounds.images import Boxes, Images, Product
from starfree.verify.engines.bounds.regions import Allowance


def check(provers: Provers, part: Part, budget: Budget) -> str:
    stored, claim, reasons = part.fitted({"models": [goals.GOAL]})["models"], provers.statement, []
    given = [goals.Goal(each, claim) for each in stored]
    others = provers.other_models([each.language for each in given], part.longest)
    goals.confirm_goals(claim, given, part.longest, budget, others)
    for data, each in zip(stored, given, strict=True):
        model = provers.model(each.language)
        if (scores := model.scores((0,))) is None or model.runner.readout.label_count(len(scores)) != each.labels:
            raise Rejected("a goal does not have the labels of its model")
        goal = Goal(each.table, each.allowed, part.shortest, part.longest, softmax.ignore)
        if fits(data, {"covers": [boxes.COVER]}):
            reasons.append(_check_boxes(model.runner, goal, each, data["covers"], budget))
            claim.assumptions += recurrent.ASSUMPTIONS
        elif fits(data, {"memories": [(int, int, [int])]}):
            reasons.append(_check_lengths(model.runner, goal, data, budget))
            claim.assumptions += softmax.ASSUMPTIONS
        else:
            raise Rejected("a goal has no proof")
    return "; ".join(reasons) or "the product of the automata searched"


def _check_boxes(runner: Runner, goal: Goal, given: goals.Goal, covers: list[Json], budget: Budget) -> str:
    recurrence = read_recurrence(runner)
    product = Product(recurrence, runner.readout, goal, budget)
    stored = boxes.Boxes(covers, given, recurrence.width, goal.longest)

    def follow(sources: Boxes, ages: Ints) -> None:
        def visit(images: Images) -> Bools:
            if not images.safe.all():
                raise Rejected("the bounds on a box allow a wrong label")
            outside = stored.open(*images.boxes, ages[images.source] + images.depth)
            if outside.any() and images.depth >= boxes.DEEPEST:
                raise Rejected("a word leads out of its boxes")
            return outside

        product.push(sources, visit)

    try:
        recurrent.compare(recurrence, runner)
        zeros = (starts := product.starts()).state
        follow(starts.take(stored.open(*starts, zeros)), zeros)
        low, high, box = stored.pieces
        follow(Boxes(low, high, stored.state[box]), stored.age[box])
    except UnboundedError:
        raise Rejected("it does not rule out an overflow") from None
    return f"{len(stored.state):,} boxes of states hold every run"


def _check_lengths(runner: Runner, goal: Goal, data: Json, budget: Budget) -> str:
    memories = {length: softmax.Memory(suffix, tuple(counts)) for length, suffix, counts in data["memories"]}
    readings, letters, searches = Readings(runner), goal.table.shape[1], dict[softmax.Memory, Branching]()
    for length in itertools.takewhile(lambda length: length <= goal.longest, itertools.count(goal.first)):
        budget.check()
        if length == 1 or letters == 1:
            softmax.run_all(runner, goal, length)
            continue
        if (memory := memories.get(length)) is None or len(memory.counts) != letters:
            raise Rejected(f"it has no automaton for the words of length {length:,}")
        if memory not in searches:
            plain = not (memory.suffix or any(memory.counts))
            if not (found := (goal.table, np.arange(len(goal.table))) if plain else memory.automaton(goal.table)):
                raise Rejected("one of its automata is too large")
            searches = {memory: Branching(found[0], goal.allowed[found[1]], runner.readout, softmax.ignore)}
        try:
            searches[memory].prove(readings.at(length), Allowance(math.inf), budget)
        except InDoubt:
            raise Rejected(f"the bounds leave a label in doubt at {length:,} letters") from None
    return f"attention bounded again at {goal.first:,} to {goal.longest:,.0f} letters"
