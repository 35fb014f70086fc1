"""Find the automaton of a language that has few words, by running them all."""

from __future__ import annotations

import numpy as np

from starfree.automata.minimise import smallest_cover
from starfree.automata.moore import Moore
from starfree.base import limits
from starfree.base.arrays import Ints, distinct_rows
from starfree.base.budget import Budget
from starfree.base.errors import Undecided
from starfree.logic.language import Language
from starfree.logic.program import NO_LABEL
from starfree.verify.engines.search.queries import Oracle
from starfree.verify.engines.search.words import Words

MOST_WORDS = 1 << 22  # of the greatest length


def has_few_words(language: Language, longest: float) -> bool:
    """Tell whether the language is a network whose words of up to `longest` letters can all be run."""
    if not language.neural or language.random_nodes or longest > limits.SEARCH_LENGTH:
        return False
    return bool(language.alphabet.size ** int(longest) <= MOST_WORDS)


def enumerated_machine(language: Language, longest: int, budget: Budget) -> Moore:
    """Return a smallest machine that labels every word of up to `longest` letters as the language does."""
    letters, oracle = language.alphabet.size, Oracle([language], budget)
    labels: list[Ints] = [np.zeros(1, np.int64)] * (not language.judges_empty)
    labels += [_labels(language, oracle, length) for length in range(len(labels), longest + 1)]

    # The tree of all words, with equal subtrees merged from the leaves up. State 0 is what follows a leaf.
    rows, count = [np.zeros((1, 1 + letters), np.int64)], 1
    children: Ints = np.zeros(letters * len(labels[-1]), np.int64)
    for level in reversed(labels):
        budget.check()
        nodes = np.column_stack([level, children.reshape(-1, letters)])
        first, children = distinct_rows(nodes)
        rows.append(nodes[first])
        children, count = children + count, count + len(first)
    table = np.concatenate(rows)[::-1]  # which puts the root first
    return smallest_cover(Moore(language.alphabet.symbols, count - 1 - table[:, 1:], table[:, 0]), longest, budget)


def _labels(language: Language, oracle: Oracle, length: int) -> Ints:
    """Return the labels of all words of one length, in lexicographic order."""
    words, found = Words(language.alphabet.size), []
    oracle.budget.report(f"running the {words.count(length):,.0f} words of length {length}")
    for piece, (labels,), _ in (piece for block in words.blocks(length) for piece in oracle.pieces(block)):
        if len(missing := piece[labels == NO_LABEL]):
            word = language.alphabet.show(tuple(missing[0].tolist()))
            raise Undecided(f"{language.name} gives NaN or does not run on {word}")
        found.append(labels)
    return np.concatenate(found)
