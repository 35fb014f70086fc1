"""The words of a finite claim, as a list."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from starfree.automata.alphabet import Word
from starfree.base import limits
from starfree.base.budget import Budget
from starfree.base.errors import InputError
from starfree.logic.language import Language
from starfree.logic.texts import TextList, Texts
from starfree.verify.claim import Claim

BOUND = "Bound the claim with --max-length, or give --on a template, a .txt file or a finite language."


class Entry(NamedTuple):
    """A text, which each language reads in its own way, or else a word over the alphabet that they share."""

    text: str
    word: Word | None = None


@dataclass(frozen=True)
class Listing:
    entries: Sequence[Entry]
    source: TextList | None = None  # if the entries are its texts, in its order
    notes: tuple[str, ...] = ()
    within: frozenset[int] | None = None  # the entries that are asked about, if not all are

    @classmethod
    def of(cls, texts: Texts) -> Listing:
        return cls([Entry(text) for text in texts.listed.texts], texts.listed, texts.notes)


def texts_of(claim: Claim) -> Texts | None:
    """Return the template or text file outside which the claim has no counterexample, if there is one."""
    bounding = (claim.on, claim.operands[0] if claim.kind != "equiv" else None)
    return next((each for each in bounding if isinstance(each, Texts)), None)


def listing_of(claim: Claim, budget: Budget) -> Listing:
    """List the words that could break a claim. Raises `InputError` if there are too many."""
    if texts := texts_of(claim):
        return Listing.of(texts)
    return list_words(claim.operands[0], claim.on, claim.shortest, claim.longest, budget)


def list_words(over: Language, on: Language | None, shortest: int, longest: float, budget: Budget) -> Listing:
    """List the words of `on`, or all words, between two lengths."""
    from starfree.verify.engines.search.words import Words

    if isinstance(on, Texts):
        return Listing.of(on)
    alphabet, machine = over.alphabet, on.automaton_up_to(longest, budget) if on else None
    too_many = InputError(f"the claim is about more than {limits.LISTED_WORDS:,} words, too many to list", BOUND)
    if alphabet.size > limits.SYMBOLS:
        raise too_many
    words, count, lengths = Words(alphabet.size, machine), 0.0, []
    for length in itertools.count(shortest):
        if length > longest or words.end_before(length):
            break
        if (count := count + words.count(length)) > limits.LISTED_WORDS:
            raise too_many
        if length > limits.SEARCH_LENGTH:
            raise InputError(f"the claim is about words of over {limits.SEARCH_LENGTH:,} letters", BOUND)
        lengths.append(length)
        budget.check()
    entries = []
    for block in (block for length in lengths for block in words.blocks(length)):
        for word in map(tuple, block.tolist()):
            entries.append(Entry(alphabet.sentence(word) or alphabet.show(word), word))
            budget.check()
    return Listing(entries)
