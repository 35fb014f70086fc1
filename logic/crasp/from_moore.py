"""A C-RASP program for an automaton, from the counts that show it to be in the class (see `automata.classes.c_rasp`).

The program works out the state *before* each letter. A run passes through each component at most once. Inside one,
each count over earlier positions gives a potential of the state, and these tell the states apart round by round. The
counts go wrong once the run has left, but by then the first exit has been noted.
"""

from __future__ import annotations

import graphlib
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction

import numpy as np

from starfree.automata.classes import membership
from starfree.automata.classes.c_rasp import Potential, refinements
from starfree.automata.graphs import components, distances_to, within_components
from starfree.automata.minimise import minimise
from starfree.automata.moore import Moore
from starfree.base import limits
from starfree.base.arrays import Bools, distinct_rows
from starfree.base.budget import Budget
from starfree.base.errors import InputError, LimitReached, Undecided
from starfree.logic.crasp import terms as t
from starfree.logic.crasp.terms import Term

_Round = tuple[list[int], list[Potential]]


def from_moore(machine: Moore, budget: Budget, name: str = "the language") -> Term:
    """A test, with no window or period, that holds at the end of just the non-empty words with label 1."""
    machine = Moore(machine.symbols, machine.delta, (machine.labels == 1).astype(np.int64))
    accepts = machine.labels[machine.delta] == 1
    first, kind = distinct_rows(accepts)  # the test sees the last letter, so only what precedes it must be counted
    earlier = minimise(Moore(machine.symbols, machine.delta, kind), budget)
    member, reason = membership(earlier, "c-rasp", True, budget)
    if member is None:
        raise Undecided(reason)
    if not member:
        reason = membership(machine, "c-rasp", False, budget).reason
        cause = f"{name} is not in C-RASP, without periods and windows: {reason}"
        raise InputError(cause, "`starfree classify` shows the classes that it is in.")
    if 4 * earlier.states > limits.CRASP_SIZE:
        raise LimitReached(f"a program for {earlier.states:,} states is past the limit of {limits.CRASP_SIZE:,} terms")
    return _Translation(earlier, budget).output(accepts[first][earlier.labels])


class _Translation:
    def __init__(self, machine: Moore, budget: Budget) -> None:
        self.machine, self.budget, self.delta = machine, budget, machine.delta.tolist()
        component = components(machine.delta, budget)
        self.component: list[int] = component.tolist()
        self.rounds: list[_Round] = list(refinements(within_components(machine.delta, component), component, budget))

    def output(self, accepts: Bools) -> Term:
        """The test for the pairs of a state and a letter that `accepts` marks."""
        delta = self.machine.delta
        distance = distances_to(delta, np.asarray(accepts.any(1)), self.budget)
        members, before = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
        for state in (state for state in range(self.machine.states) if distance[state] >= 0):
            members[home := self.component[state]].append(state)
            for other in {self.component[target] for target in self.delta[state]} - {home}:
                before[other].append(home)
        entries, accepted = defaultdict[int, list[Term]](list), []  # of a state: the moves into it from outside
        for home in graphlib.TopologicalSorter({home: before[home] for home in members}).static_order():
            states = members[home]
            guess = self._guesses(states, {state: t.any_of(*entries[state]) for state in states if state in entries})
            exits = ~np.isin(delta[states], states)
            onward = [target for target in np.unique(delta[states][exits]).tolist() if distance[target] >= 0]
            leaves = self._moves(guess, exits)
            is_final = not (onward or accepts[states][exits].any())  # so an exit at this very letter rejects too
            stayed = t.compare(t.count(leaves) if is_final else _earlier(leaves), "<=", t.constant(0))
            accepted.append(t.all_of(stayed, self._moves(guess, accepts[states])))
            for target in onward:
                entries[target].append(t.all_of(stayed, self._moves(guess, delta[states] == target)))
        return t.any_of(*accepted)

    def _guesses(self, states: Sequence[int], entries: Mapping[int, Term]) -> dict[int, Term]:
        """For each state of a component, whether the run is there before this letter, unless it has left already."""
        origin = min(entries, default=0)  # only the start's component has no entries
        entered = t.compare(_earlier(t.any_of(*entries.values())), ">", t.constant(0)) if entries else t.TRUE
        known = dict.fromkeys(states, entered)
        arcs = [(p, a, q) for p in states for a, q in enumerate(self.delta[p]) if q in known]
        for block, potentials in self.rounds:
            blocks = dict(known)
            for value in _integer_potentials(potentials, states, origin):
                self.budget.check()
                if not (split := _split_by(known, value)):
                    continue
                weights: dict[int, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))  # then by block
                for p, a, q in arcs:
                    weights[value[q] - value[p]][block[p]].add(a)
                parts = [(value[state], _earlier(entry)) for state, entry in entries.items()]
                for weight, kinds in weights.items():
                    moves = (t.all_of(blocks[least], self._letters(letters)) for least, letters in kinds.items())
                    parts.append((weight, _earlier(t.any_of(*moves))))
                total = t.linear(parts)
                if total.scale > limits.CRASP_WEIGHT:
                    raise LimitReached(f"the program's weights would pass the limit of {limits.CRASP_WEIGHT:,}")
                known |= {q: t.all_of(known[q], t.compare(total, "=", t.constant(value[q]))) for q in split}
        return known

    def _moves(self, guess: Mapping[int, Term], marked: Bools) -> Term:
        """Whether the guessed state and this letter are marked. The rows are in the order of `guess`."""
        self.budget.check()
        sources: dict[Term, list[Term]] = defaultdict(list)
        for test, row in zip(guess.values(), marked, strict=True):
            sources[self._letters(np.flatnonzero(row).tolist())].append(test)
        return t.any_of(*(t.all_of(t.any_of(*tests), letters) for letters, tests in sources.items()))

    def _letters(self, letters: Iterable[int]) -> Term:
        chosen, symbols = set(letters), self.machine.symbols
        if 2 * len(chosen) > len(symbols):
            return t.negate(t.any_of(*(t.letter(symbol) for a, symbol in enumerate(symbols) if a not in chosen)))
        return t.any_of(*(t.letter(symbols[a]) for a in sorted(chosen)))


def _earlier(test: Term) -> Term:
    return t.linear([(1, t.count(test)), (-1, test)])


def _integer_potentials(potentials: Sequence[Potential], states: Sequence[int], origin: int) -> list[dict[int, int]]:
    """One for each free unknown, in the least integers and 0 at `origin`. Those that take most values come first."""
    found = []
    for unknown in sorted({unknown for state in states for unknown in potentials[state]}):
        value = {q: Fraction(potentials[q].get(unknown, 0) - potentials[origin].get(unknown, 0)) for q in states}
        if unit := math.gcd(*(each.numerator for each in value.values())):
            factor = Fraction(math.lcm(*(each.denominator for each in value.values())), unit)
            factor *= -1 if sum(value.values()) < 0 else 1
            found.append({q: int(each * factor) for q, each in value.items()})
    return sorted(found, key=lambda value: -len(set(value.values())))


def _split_by(known: Mapping[int, Term], value: Mapping[int, int]) -> list[int]:
    """The states that share their test with one of another value."""
    values: dict[Term, set[int]] = defaultdict(set)
    for state, test in known.items():
        values[test].add(value[state])
    return [state for state, test in known.items() if len(values[test]) > 1]
