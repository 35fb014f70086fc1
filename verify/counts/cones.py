"""Grow a cone of count vectors around one vector, as far as the models' labels stay certain."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from starfree.automata.alphabet import Word
from starfree.base.arrays import Ints
from starfree.extract.tables.counting import Cones, CountModel
from starfree.logic.program import NO_LABEL

Chain = list[tuple[Fraction, Fraction]]
STRETCHES = [math.inf, 4096, 64, 8, *(1 + 2.0**-k for k in range(-1, 16))]  # of a ratio, widest first


class Cone(NamedTuple):
    """The letters in `order` occur, and no others. After them comes the frame, whose tokens occur once.

    `chain[k]` bounds the count of entry k + 1 over that of entry k. The labels hold up to `longest` letters.
    """

    order: list[int]
    chain: Chain
    longest: float
    labels: list[int]


def certain_cone(models: Sequence[CountModel], reads: Sequence[int], counts: list[int], longest: float) -> Cone | None:
    order = sorted((k for k, count in enumerate(counts) if count), key=lambda k: -counts[k])
    ratios = [Fraction(after, before) for before, after in itertools.pairwise([*(counts[k] for k in order), 1])]

    def labels(chains: list[Chain], longest: float) -> Ints:
        found = [
            m.labels(_cones(m, len(counts), order, chains), read, longest + len(m.ids))
            for m, read in zip(models, reads, strict=True)
        ]
        return np.array(found).T

    def widest(chains: list[Chain], longest: float) -> Chain | None:
        certain = (labels(chains, longest) != NO_LABEL).all(1)
        return chains[certain.argmax()] if certain.any() else None

    # A cone that also holds on much longer words need not be found again for them.
    chains = [*([_stretched(ratio, by) for ratio in ratios] for by in STRETCHES), [(ratio, ratio) for ratio in ratios]]
    hopes = sorted({max(longest, 1 << 13), 16 * longest} - {longest}, reverse=True)
    longest = next((length for length in hopes if widest(chains[:-7], length)), longest)
    if (chain := widest(chains, longest)) is None:
        return None
    for link, side in itertools.product(reversed(range(len(chain))), (0, 1)):
        ends = [_stretched(ratios[link], by)[side] for by in STRETCHES]
        wider = [(min(end, chain[link][0]), max(end, chain[link][1])) for end in ends]
        chain = widest([[*chain[:link], ends, *chain[link + 1 :]] for ends in dict.fromkeys(wider)], longest) or chain
    return Cone(order, chain, longest, labels([chain], longest)[0].tolist())


def label_at(model: CountModel, word: Word, letters: int, longest: float) -> int:
    """The label of this one word by its counts, or `NO_LABEL` if that is in doubt."""
    order = sorted(set(word), key=word.count, reverse=True)
    ratios = [Fraction(after, before) for before, after in itertools.pairwise([*map(word.count, order), 1])]
    tokens = [
        *range(letters, letters + len(model.about.prefix)),
        *word,
        *range(letters + len(model.about.prefix), len(model.ids)),
    ]
    cones = _cones(model, letters, order, [[(ratio, ratio) for ratio in ratios]])
    return int(model.labels(cones, tokens[-1 if model.network.read_last else 0], longest + len(model.ids))[0])


def _stretched(ratio: Fraction, by: float) -> tuple[Fraction, Fraction]:
    """Rounded outwards to a power-of-two grid, which keeps z3's coefficients small."""
    if by == math.inf:
        return Fraction(0), Fraction(1)
    low, high = ratio / Fraction(by), ratio * Fraction(by)
    grid = 2 ** math.ceil(math.log2(4 / (low * Fraction(min(by - 1, 1)))))
    return Fraction(math.floor(low * grid), grid), min(Fraction(1), Fraction(math.ceil(high * grid), grid))


def _cones(model: CountModel, letters: int, order: list[int], chains: list[Chain]) -> Cones:
    """From bounds along the chain to bounds on the ratio of every two counts."""
    frame, links = range(letters, len(model.ids)), np.arange(len(order))
    place = np.array([*links, *[len(order)] * len(frame)])
    bounds = np.array(chains, np.float64).reshape(len(chains), len(order), 2)
    between = (place[None, :, None] <= links) & (links < place[:, None, None])
    low, high = (np.where(between, bounds[:, None, None, :, side], 1).prod(-1) for side in (0, 1))
    with np.errstate(divide="ignore"):
        return Cones(np.array([*order, *frame]), low / high.swapaxes(1, 2), high / low.swapaxes(1, 2))
