"""Run a program on words, directly from the definitions of its variables. This also fills its tables."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from starfree.automata.alphabet import Word
from starfree.base.arrays import Array, Ints, distinct, framed, side_by_side
from starfree.base.budget import UNLIMITED, Budget
from starfree.logic import program as p
from starfree.logic.explicit.counts import count_on_words

SCORED_PAIRS = 1 << 18  # of a query and a key, at once
DENSE_PAIRS = 1 << 13  # up to this many query-key pairs, scoring all at once is faster than a loop over queries


def simulate(program: p.Program, words: Array, budget: Budget = UNLIMITED) -> Ints:
    """Label each row of `words`."""
    if not words.shape[1] + len(program.prefix) + len(program.suffix):
        return np.full(len(words), program.empty_label)
    return trace(program, words, budget)[program.output][:, -1 if program.read_last else 0]


def as_rows(words: Sequence[Word]) -> Array:
    """Stack words of one length into an array. Letters over more than 62 atoms stay Python integers."""
    wide = any(letter >> 62 for word in words for letter in word)
    return np.array(words, object if wide else np.int64).reshape(len(words), -1)


def trace(program: p.Program, words: Array, budget: Budget = UNLIMITED) -> dict[p.Variable, Ints]:
    """Compute every variable's values, indexed by word and by position in the framed word."""
    frame = program.for_length(words.shape[1])
    letters = framed(words, frame.prefix, frame.suffix)
    values: dict[p.Variable, Ints] = {}
    for variable in program.variables:
        budget.check()
        order = slice(None, None, -1 if getattr(variable, "backwards", False) else 1)
        args = [values[arg][:, order] for arg in variable.inputs]
        found = _evaluate(variable, args, letters, program.alphabet.propositional, budget)
        values[variable] = found[:, order].astype(np.int32, copy=False)
    return values


def apply_pointwise(variable: p.Variable, args: list[Ints], letters: Array, propositional: bool) -> Array:
    """Compute a position-wise variable from the values of its inputs."""
    match variable:
        case p.Letter():
            return letters
        case p.Atom(index):
            return letters >> index & 1 if propositional else letters == index
        case p.Constant(value):
            return np.full(letters.shape, value)
        case p.Gate("not"):
            return 1 - args[0]
        case p.Gate(op):
            connective = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}[op]
            return np.asarray(connective.reduce(args))
        case p.Map(_, table):
            return table(side_by_side(*[arg.ravel() for arg in args])).reshape(letters.shape)
    raise AssertionError(f"{type(variable).__name__} is not position-wise")


def _evaluate(variable: p.Variable, args: list[Ints], letters: Array, propositional: bool, budget: Budget) -> Array:
    count, length = letters.shape
    at = np.arange(length)
    match variable:
        case p.Position(threshold, period):
            return np.tile(np.where(at < threshold, at, threshold + (at - threshold) % period), (count, 1))
        case p.Shift(_, default):
            return np.hstack([np.full((count, 1), default), args[0][:, :-1]])
        case p.Since():
            keep, goal = args
            latest_goal = np.maximum.accumulate(np.where(goal, at, -1), 1)
            return np.asarray(latest_goal >= np.maximum.accumulate(np.where(keep, 0, at), 1))
        case p.Run(_, delta):
            states = np.zeros((count, length + 1), np.int32)
            for i in range(length):
                if i % 4096 == 4095:
                    budget.check()
                states[:, i + 1] = delta[states[:, i], args[0][:, i]]
            return states[:, 1:]
        case p.Attention():
            return _attend(variable, budget, *args)
        case p.CountingAttention():
            return count_on_words(variable, *args)
    return apply_pointwise(variable, args, letters, propositional)


def _attend(head: p.Attention, budget: Budget, query: Ints, key: Ints, value: Ints, default: Ints) -> Ints:
    (queries, row), (keys, column) = distinct(query), distinct(key)
    if len(query) > 1 and len(queries) * len(keys) > SCORED_PAIRS:  # most of which meet in no word
        halves = zip(*(np.array_split(each, 2) for each in (query, key, value, default)), strict=True)
        return np.concatenate([_attend(head, budget, *half) for half in halves])
    budget.check()
    scores, (count, length) = head.scores(queries, keys), query.shape
    if count * length**2 <= DENSE_PAIRS:
        at = np.arange(length)[:: -1 if head.nearest else 1]  # the keys, the winner of a tie first
        distance = np.arange(length)[:, None] - at
        seen = (distance >= head.near) & (distance <= (length if head.far is None else head.far))
        pairs = scores[row[:, :, None], column[:, None, at]]
        top = pairs.max(2, keepdims=True, initial=scores.min(), where=seen)
        winner = at[(seen & (pairs == top)).argmax(2)]
        return np.where(seen.any(1), value[np.arange(count)[:, None], winner], default)
    picked = default.copy()
    for i in range(head.near, length):
        if i % 256 == 255:
            budget.check()
        visible = np.arange(0 if head.far is None else max(0, i - head.far), i - head.near + 1)
        visible = visible[::-1] if head.nearest else visible
        winner = visible[scores[row[:, i, None], column[:, visible]].argmax(1)]
        picked[:, i] = value[np.arange(len(value)), winner]
    return picked
