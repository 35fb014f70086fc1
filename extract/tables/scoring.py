"""The scores of one attention operation for pairs of classes, and which offsets its masks hide.

Scores depend on the positions only through the offset of the key from the query, and offsets fall into a few
*kinds*. A kind that scores far below the others is *hidden*: it is what a mask is. That is a guess, checked on
every pair of classes that is ever scored.
"""

from __future__ import annotations

import itertools
import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from starfree.base.arrays import Array, Bools, Floats, Ints, distinct_rows
from starfree.base.errors import Undecided
from starfree.extract.bounds.intervals import Cells
from starfree.extract.lift.evaluate import KEY, QUERY, Evaluation, Use, along, exceeds_doubles, operands, stretched
from starfree.extract.lift.network import AttentionScores, Bias, Network, Offsets, Positions, Shares, Term
from starfree.extract.tables.classes import Classes
from starfree.logic.program import Fidelity, Map

MASK_GAP = 20.0  # how far below the others a kind must seem to score to be taken for a mask


class Region(NamedTuple):
    """The offsets from `low` to `high`; `at` is an offset of the same kind."""

    low: float
    high: float
    at: int


class FirstKey(NamedTuple):
    """How keys show the first position: entry `cut` of a key is `mark` there, and nowhere else."""

    cut: int
    mark: Array


class Scoring:
    """Computes scores on demand. `sides` numbers the distinct queries and the distinct keys.

    `uses` are the pairwise terms below the scores. `cuts` are the position-wise terms that they read, by side.
    """

    def __init__(self, attention: AttentionScores, fidelity: Fidelity, noisy: bool) -> None:
        assert attention.score
        self.attention, self.fidelity, self.noisy = attention, fidelity, noisy
        roles = tuple(KEY if k == attention.key else QUERY for k in attention.score.varying)
        self.roots: list[Use] = [(term, roles) for term in dict.fromkeys([attention.score, *attention.finite_top])]
        self.uses: dict[Use, None] = {}
        cuts: dict[Use, None] = {}
        stack = self.roots[:]
        while stack:
            use = term, _ = stack.pop()
            if isinstance(term, Shares):
                raise Undecided(f"the {attention.node} scores keys by the weights of another attention")
            if term.in_row and use not in self.uses:
                self.uses[use] = None
                stack += operands(use)
            elif not term.in_row and not term.constant:
                cuts[use] = None
        self.cuts = [[use for use in cuts if (*use[1], QUERY)[0] == role] for role in (QUERY, KEY)]
        self.sides = [Classes(f"the {side} of the {attention.node}", noisy) for side in ("queries", "keys")]
        self.variables: list[Map] = []  # that number the two sides
        self.biases = [use for use in self.uses if isinstance(use[0], Bias)]
        self._extremes: dict[int, tuple[float, float]] = {}
        self._latest: tuple[tuple[bytes, bytes], Evaluation, dict[int, list[Cells]]] | None = None

    @property
    def needs(self) -> list[Term]:
        return [term for side in self.cuts for term, _ in side]

    @cached_property
    def regions(self) -> list[Region]:
        if self.attention.query is None:  # the one query is taken to be at the last position
            return [Region(-math.inf, 0, 0)]
        masks = [(term, roles) for term, roles in self.uses if isinstance(term, Offsets)]
        reach = max((term.pattern.reach for term, _ in masks), default=0)
        kinds = offset_kinds([term for term, _ in masks], reach, [1 if roles[0] == QUERY else -1 for _, roles in masks])
        found = []
        for kind, run in itertools.groupby(range(-reach, reach + 1), lambda offset: kinds[offset + reach]):
            low, *_, high = [*run] * 2
            found.append(
                Region(
                    low if low > -reach else -math.inf, high if high < reach else math.inf, kinds.index(kind) - reach
                )
            )
        return found

    @cached_property
    def _unmasked(self) -> set[Use]:
        """The pairwise values that are the same at every offset."""
        found: set[Use] = set()
        for use in sorted(self.uses, key=lambda use: use[0].serial):
            if not isinstance(use[0], Offsets) and all(arg in found or arg not in self.uses for arg in operands(use)):
                found.add(use)
        return found

    def evaluation(self, queries: list[Cells], keys: list[Cells], offset: int) -> Evaluation:
        found = Evaluation({}, self.fidelity, offset)
        for role, given in ((QUERY, queries), (KEY, keys)):
            found.values |= {use: along(cells, role) for use, cells in zip(self.cuts[role], given, strict=False)}
        for use in self.biases:
            assert isinstance(use[0], Bias)
            found.values[use] = along(Cells(use[0].table[:1]), KEY)
        return found

    def split(self, head: int) -> tuple[list[Region], list[Region]]:
        """Return the regions that the head seems to see, and those that seem hidden from it."""
        typical = {at: scores[head] for at, scores in self._typical.items()}
        masked = {at for at, score in typical.items() if score < max(typical.values()) - MASK_GAP}
        return [r for r in self.regions if r.at not in masked], [r for r in self.regions if r.at in masked]

    def first_key(self, head: int, network: Network) -> FirstKey | None:
        """Return the mark of the first position, if the head seems to let that position see itself."""
        own = next(region.at for region in self.regions if region.low <= 0 <= region.high)
        for cut, (term, _) in enumerate(self.cuts[KEY]):
            if isinstance(term, Positions) and term.pattern.head and not term.pattern.tail:
                span, (mark, *others) = term.spans[term.varying[0]], term.table
                if not (span.flipped or any(network.left_out(span)) or any((mark == x).all() for x in others)):
                    marked, plain = (self._made_up({term: x})[own][head] for x in (mark, others[-1]))
                    if plain < max(x[head] for x in self._typical.values()) - MASK_GAP <= marked:
                        return FirstKey(cut, mark)
        return None

    def is_first(self, first: FirstKey, keys: Ints) -> Bools:
        """Tell which of these keys occur only at the first position."""
        cells = self.sides[KEY].column(first.cut, keys)
        return np.asarray(((cells.centre == first.mark) & (cells.spread == 0)).reshape(len(keys), -1).all(1))

    def keeps_apart(self, head: int, visible: Cells, hidden: Cells, gap: float) -> bool:
        """Tell whether the head's visible scores, these and all earlier ones, are `gap` above its hidden ones."""
        lowest, highest = self._extremes.get(head, (math.inf, -math.inf))
        lowest = min(
            lowest, float((visible.centre if visible.radius is None else visible.centre - visible.radius).min())
        )
        highest = max(highest, float((hidden.centre if hidden.radius is None else hidden.centre + hidden.radius).max()))
        self._extremes[head] = lowest, highest
        return highest + gap < lowest

    @cached_property
    def _typical(self) -> dict[int, Floats]:
        """By offset, each head's score for a made-up pair, from which to guess what the masks are."""
        return {} if len(self.regions) == 1 else self._made_up({})

    def _made_up(self, given: dict[Term, Array]) -> dict[int, Floats]:
        """Score one pair, whose terms are arbitrary unless they are `given`."""
        tops: dict[Term, Array | int] = {
            arg: term.pattern.classes - 1 for term, _ in self.uses if isinstance(term, Offsets) for arg in term.args
        }
        tops |= given
        sides = [
            [Cells(np.full((1, *t.cell), tops.get(t, t.dtype.kind == "f" and 0.125), t.dtype)) for t, _ in side]
            for side in self.cuts
        ]
        evaluation = self.evaluation(sides[QUERY], sides[KEY], 0)
        evaluation.fidelity = None
        return {
            at: self.moved(evaluation, at).value(self.roots[0]).centre.astype(np.float64).ravel()
            for at in dict.fromkeys(region.at for region in self.regions)
        }

    def moved(self, evaluation: Evaluation, offset: int) -> Evaluation:
        """Move the evaluation to another offset. It keeps the values that no mask touches."""
        evaluation.offset = offset
        evaluation.values = {
            use: x for use, x in evaluation.values.items() if use not in self.uses or use in self._unmasked
        }
        return evaluation

    def scores(self, queries: Ints, keys: Ints, offset: int) -> list[Cells]:
        """Return the scores, and then each of `attention.finite_top`, as arrays by head, query and key."""
        asked = queries.astype(np.int64).tobytes(), keys.astype(np.int64).tobytes()
        if not self._latest or self._latest[0] != asked:  # all heads, and all offsets, ask about the same pairs
            self._latest = asked, self.evaluation(self.sides[QUERY][queries], self.sides[KEY][keys], offset), {}
        _, evaluation, known = self._latest
        if offset not in known:
            self.moved(evaluation, offset)
            shape = self.attention.heads, len(queries), len(keys)
            found = [
                evaluation.value(root).map(lambda x: stretched(x.reshape(-1, *x.shape[-2:]), shape))
                for root in self.roots
            ]
            for cells in found:
                if not (cells.centre < np.inf).all() and (np.isnan(cells.centre).any() or self.attention.finite_top):
                    raise Undecided(f"a score of the {self.attention.node} is NaN or infinite on some word")
                if exceeds_doubles(cells):
                    raise Undecided(f"the {self.attention.node} compares integers too large to follow")
            known[offset] = found
        return known[offset]

    def of_head(self, head: int, queries: Ints, keys: Ints, offset: int) -> list[Cells]:
        return [cells.map(lambda x: x[head]) for cells in self.scores(queries, keys, offset)]

    def latest(self, use: Use) -> Cells:
        """Return a value that the latest call of `scores` computed."""
        assert self._latest
        return self._latest[1].value(use)


def offset_kinds(terms: list[Offsets], reach: int, signs: list[int]) -> list[int]:
    """Number the offsets from `-reach` to `reach`, alike where none of `terms` tells them apart."""
    offsets = np.arange(-reach, reach + 1)
    columns: list[Array] = [np.zeros(len(offsets), np.int64)]
    for term, sign in zip(terms, signs, strict=True):
        rows = np.moveaxis(term.table, 2, 0)
        columns.append(distinct_rows(rows.reshape(len(rows), -1))[1][term.pattern.offset(sign * offsets)])
    return list(distinct_rows(np.column_stack(columns))[1].tolist())
