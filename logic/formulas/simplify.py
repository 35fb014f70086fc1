"""Shorten a past formula for a given DFA: resubstitute on a sample, check exactly, and learn from each mistake."""

from __future__ import annotations

import random
from collections.abc import Iterator

import numpy as np

from starfree.automata.alphabet import Word
from starfree.automata.graphs import search
from starfree.base.arrays import Bools, Ints
from starfree.base.budget import Budget
from starfree.logic.formulas.layout import size_of
from starfree.logic.formulas.past_to_moore import past_to_moore
from starfree.logic.formulas.resubstitute import GLOBAL, LOCAL, SIDEWAYS, Netlist
from starfree.logic.formulas.sample import Sample, covering_words
from starfree.logic.formulas.target import Target
from starfree.logic.ltl import Formula

_PATIENCE = 25  # passes that save nothing


def simplifications(core: Formula, target: Target, budget: Budget) -> Iterator[Formula]:
    """Core formulas, each right for `target` as `core` is, that tend to get shorter. Ends when they do not."""
    rng = random.Random(0)
    words = covering_words(target, rng)
    sample, effort, idle, least = Sample(target, words, rng), LOCAL, 0, size_of(core)
    while idle < _PATIENCE:
        netlist = Netlist(core, sample, effort, rng)
        netlist.sweep(budget)
        if (changed := netlist.formula()) is not core and (mistakes := _mistakes(changed, target, budget)):
            words += mistakes
            sample = Sample(target, words, rng)
            continue
        core = changed
        yield core
        if (size := size_of(core)) < least:
            least, idle = size, 0
        else:
            effort, idle = GLOBAL if effort == LOCAL else SIDEWAYS, idle + 1


def _mistakes(core: Formula, target: Target, budget: Budget) -> list[Word]:
    """A shortest non-empty word of columns on which the formula is wrong, if there is one."""
    machine, size = past_to_moore(core, target.leaves, target.columns, budget), len(target.delta)

    def step(pairs: Ints) -> Ints:
        expected = target.delta[pairs % size]
        return np.where(expected >= 0, machine.delta[pairs // size].astype(np.int64) * size + expected, -1)

    def differ(pairs: Ints) -> Bools:
        return np.asarray(machine.labels[pairs // size] != target.accepting[pairs % size])

    firsts = step(np.zeros(1, np.int64))[0]
    found = search(firsts[firsts >= 0], step, differ, budget)
    return [(firsts.tolist().index(found[0]), *found[1])] if found else []
