"""Witnesses: pairs of words that a class cannot tell apart but the language does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from starfree.automata.alphabet import Alphabet, Word
from starfree.automata.graphs import action, is_acceptor, path, separating_suffix, settle
from starfree.automata.moore import Moore
from starfree.base.arrays import Ints
from starfree.base.budget import Budget


@dataclass(frozen=True)
class Pumped:
    """A word repeated n times."""

    word: Word


Pattern = Sequence[Word | Pumped]
Witness = str  # a sentence in the user's symbols


def show(machine: Moore, *pattern: Word | Pumped) -> str:
    alphabet = Alphabet(machine.symbols)
    parts = [
        f"({alphabet.show(part.word)})^n" if isinstance(part, Pumped) else alphabet.show(part)
        for part in pattern
        if (part.word if isinstance(part, Pumped) else part)
    ]
    return f"`{' '.join(parts)}`" if parts else "the empty word"


def pattern_action(machine: Moore, pattern: Pattern) -> Ints:
    """Where the pattern leads each state, for one large n that is the same on every call."""
    states: Ints = np.arange(machine.states)
    for part in pattern:
        step = settle(action(machine.delta, part.word)) if isinstance(part, Pumped) else action(machine.delta, part)
        states = step[states]
    return states


def in_context(
    machine: Moore, cause: str, left: Pattern, right: Pattern, budget: Budget, state: int | None = None
) -> Witness:
    """Complete two patterns that act differently (on `state`, if given) to two that get different labels."""
    one, other = pattern_action(machine, left), pattern_action(machine, right)
    if state is None:
        state = int((one != other).argmax())
    prefix = path(machine.delta, 0, state, budget)
    suffix = separating_suffix(machine, int(one[state]), int(other[state]), budget)
    labels = (
        int(machine.labels[machine.run(suffix, one[state])]),
        int(machine.labels[machine.run(suffix, other[state])]),
    )
    return contrast(machine, cause, (prefix, *left, suffix), (prefix, *right, suffix), labels)


def contrast(machine: Moore, cause: str, left: Pattern, right: Pattern, labels: tuple[int, int]) -> Witness:
    one, other = show(machine, *left), show(machine, *right)
    if not is_acceptor(machine):
        outcome = f"{one} gets label {labels[0]} and {other} gets label {labels[1]}"
    else:
        outcome = f"{one} is accepted and {other} is not" if labels[0] else f"{other} is accepted and {one} is not"
    pumped = any(isinstance(part, Pumped) for part in left)
    return f"{cause}: {'for arbitrarily large n, ' * pumped}{outcome}"


def round_trip(machine: Moore, cause: str, p: int, q: int, budget: Budget) -> Witness:
    """Two distinct states that reach each other, as the two ends of (x y)^n and (x y)^n x."""
    there, back = path(machine.delta, p, q, budget), path(machine.delta, q, p, budget)
    return in_context(machine, cause, [Pumped(there + back)], [Pumped(there + back), there], budget, p)
