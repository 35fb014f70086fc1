"""A symbolic automaton as an array, with a column for each letter or for each class of letters."""

from __future__ import annotations

import numpy as np

from starfree.automata.moore import Moore, check_size
from starfree.base import limits
from starfree.base.arrays import Ints, distinct_rows
from starfree.base.errors import LimitReached
from starfree.logic.formulas.bdd import Diagrams
from starfree.logic.formulas.symbolic import Symbolic
from starfree.logic.formulas.write_ltl import ltl_text
from starfree.logic.ltl import FALSE, TRUE, Formula, atom, fold, negate


class Tabulation:
    """The diagrams as arrays. A row of nodes, one for each state, is the automaton with some variables decided."""

    def __init__(self, store: Diagrams, machine: Symbolic, width: int) -> None:
        nodes = store.below(machine)
        self.budget, self.width = store.budget, width
        self.roots = np.searchsorted(nodes, machine).astype(np.int32)
        self.var = np.array([min(store.var[f], width) for f in nodes])
        self.children = np.searchsorted(nodes, [(store.low[f], store.high[f]) for f in nodes]).astype(np.int32)
        self.target = np.array([2 * q + accepted for q, accepted in (store.value.get(f, (0, 0)) for f in nodes)])

    def on_letters(self, names: tuple[str, ...], codes: list[int]) -> Moore:
        """Bit k of a letter's code is its value of variable k."""
        distinct, column = np.unique(np.array(codes, np.int64), return_inverse=True)
        check_size(2 * len(self.roots), 16 * len(self.roots) * len(codes))
        rows: Ints = np.tile(self.roots, (len(distinct), 1))
        for k in range(self.width):
            rows = self._decide(rows, k, distinct[:, None] >> k & 1)
        return self._moore(names, rows[column])

    def on_classes(self, atoms: list[str]) -> Moore:
        """Letters that no state tells apart share a column, named by the formula that they satisfy."""
        rows: Ints = self.roots[None]
        guards = [TRUE]  # for each row, the condition on the variables so far that leads to it
        for k, p in enumerate(map(atom, atoms)):
            check_size(2 * rows.shape[1], 32 * rows.size)
            halves = np.concatenate([self._decide(rows, k, 0), self._decide(rows, k, 1)])
            first, ids = distinct_rows(halves)
            if len(first) > limits.SYMBOLS:
                cause = f"the automaton tells apart more than {limits.SYMBOLS:,} classes of letters"
                raise LimitReached(cause, "Use verify, which does not list letters.")
            longer, not_p = [FALSE] * len(first), negate(p)
            for guard, no, yes in zip(guards, *ids.reshape(2, -1).tolist(), strict=True):
                for row, literal in [(no, TRUE)] if no == yes else [(no, not_p), (yes, p)]:
                    longer[row] = fold("|", longer[row], fold("&", guard, literal))
            rows, guards = halves[first], longer
        return self._moore(tuple(map(self._name, guards)), rows)

    def _name(self, guard: Formula) -> str:
        self.budget.check()
        return ltl_text(guard).replace("\n", " ")

    def _decide(self, rows: Ints, k: int, bit: Ints | int) -> Ints:
        self.budget.check()
        return np.where(self.var[rows] == k, self.children[rows, bit], rows)

    def _moore(self, names: tuple[str, ...], rows: Ints) -> Moore:
        """State 2q + 1 is state q after an accepted word, and 2q after any other."""
        return Moore(names, np.repeat(self.target[rows.T], 2, 0), np.arange(2 * len(self.roots)) % 2)
