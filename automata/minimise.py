"""Minimisation of Moore machines."""

from __future__ import annotations

import numpy as np

from starfree.automata.moore import Moore, explore
from starfree.base.arrays import Ints, distinct_rows
from starfree.base.budget import UNLIMITED, Budget


def coarsest_partition(delta: Ints, colours: Ints, budget: Budget = UNLIMITED) -> Ints:
    """Each state's block, numbered from 0, in the coarsest congruence that respects `colours`."""
    count, block = 0, colours
    while True:
        budget.check()
        first, block = distinct_rows(np.column_stack([block, block[delta]]))
        if len(first) == count:
            return block
        count = len(first)


def minimise(machine: Moore, budget: Budget = UNLIMITED) -> Moore:
    """The minimal machine, numbered breadth first, so that equal languages give equal arrays."""
    block = coarsest_partition(machine.delta, machine.labels, budget)
    member = np.unique(block, return_index=True)[1]
    blocks, delta = explore(block[:1], lambda rows: block[machine.delta[member[rows[:, 0]]]][..., None], budget)
    return Moore(machine.symbols, delta, machine.labels[member[blocks[:, 0]]])
