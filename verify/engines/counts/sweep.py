"""List the count vectors of the words that matter, length by length, and label them in groups.

Near a decision boundary cones get thin, and z3 would need one for nearly every vector. But there are only
polynomially many vectors, and a group of them that lies away from the boundary costs one evaluation.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from starfree.automata.alphabet import Word
from starfree.automata.graphs import distances_to
from starfree.base import limits
from starfree.base.arrays import Bools, Ints
from starfree.extract.counts.cones import Cones
from starfree.logic.program import NO_LABEL
from starfree.verify.engines.counts.cones import FEW, cuts
from starfree.verify.engines.counts.question import NAME, Question

BLOCK = 200_000  # vectors that are labelled together
WORDS_RUN = 64  # with the counts of one doubtful vector
LETTERS_RUN = 20_000  # likewise
DOUBTS_RUN = 32  # vectors whose words are run, once the proof has stopped


class Sweep:
    """Lists *points*, which pack letter counts and a context state into a number. `levels[n]` has those of length n."""

    def __init__(self, question: Question) -> None:
        self.question, self.delta = question, question.context.delta.astype(np.int64)
        self.states, letters = self.delta.shape
        self.bits = (62 - self.states.bit_length()) // letters
        self.places = self.states << self.bits * np.arange(letters, dtype=np.int64)
        self.matters: Bools = question.matters
        self.live = np.array(distances_to(self.delta, self.matters, question.budget)) >= 0
        self.levels: list[Ints] = [np.zeros(1, np.int64)]
        self.stuck = math.inf  # the least length that could not be proved
        self._tries = DOUBTS_RUN

    def steps(self) -> Iterator[None]:
        question, held = self.question, 0
        longest = min(question.longest, question.replayable, (1 << self.bits) - 1)
        # Past a doubtful length, the margin may be clearly on the wrong side.
        while (start := len(self.levels)) <= (end := min(longest, question.refuted - 1, 4 * self.stuck + 64)):
            block = 0
            while len(self.levels) <= min(end, start + start // 2 + 8) and block < BLOCK:
                if held + block + len(self.levels[-1]) * question.letters > limits.SWEPT_VECTORS:
                    longest = len(self.levels) - 1
                    break
                self.levels.append(self._successors(self.levels[-1]))
                block += len(self.levels[-1])
            held += block
            if len(self.levels) > max(start, question.proved + 1):
                yield from self._check(np.concatenate(self.levels[max(start, int(question.proved) + 1) :]))
                question.cover(min(len(self.levels), self.stuck, question.refuted) - 1)
            if not len(self.levels[-1]):
                question.cover(min(self.stuck, question.refuted) - 1)
                return
            yield

    def _successors(self, points: Ints) -> Ints:
        state = points % self.states
        target = self.delta[state].T
        found = np.sort((points - state + self.places[:, None] + target)[self.live[target]], kind="stable")
        return np.asarray(found[np.diff(found, prepend=-1) != 0])

    def _counts(self, points: Ints) -> Ints:
        shifts = self.bits * np.arange(len(self.places))
        return np.asarray((points // self.states)[:, None] >> shifts & (1 << self.bits) - 1)

    def _check(self, points: Ints) -> Iterator[None]:
        question, suspects = self.question, list[tuple[int, bool, int]]()
        points = points[self.matters[points % self.states]]
        readings = question.reading[points % self.states]
        for reading in np.unique(readings).tolist():
            for left, certain in self._suspects(points[readings == reading], reading):
                suspects += zip(self._counts(left).sum(1).tolist(), (~certain).tolist(), left.tolist(), strict=True)
                yield
        for length, doubtful, point in sorted(suspects):
            if length >= question.refuted:
                return
            if length >= self.stuck:
                self._tries -= doubtful
                if (doubtful and self._tries < 0) or (doubtful and question.real):
                    continue
            if not self._settle(point, length, doubtful):
                question.doubt(self._counts(np.array([point]))[0].tolist(), not doubtful)
                self.stuck = min(self.stuck, length)
            yield

    def _suspects(self, points: Ints, reading: int) -> Iterator[tuple[Ints, Bools]]:
        """Yield the points that may break the claim, and whether they surely do. Doubtful groups are halved."""
        question, counts = self.question, self._counts(points)
        lengths = counts.sum(1)
        # Proportions make narrower groups than counts do, but a rounded weight depends on the counts themselves.
        place = np.column_stack([counts, np.ones(len(counts))]) / (1 if question.rounds else lengths[:, None])
        members, group = np.arange(len(points)), np.zeros(len(points), np.int64)
        for depth in itertools.count():
            if not len(members):
                return
            starts = np.flatnonzero(fresh := np.diff(group, prepend=-1) != 0)
            group, here = np.cumsum(fresh) - 1, place[members]
            low, high = np.minimum.reduceat(here, starts), np.maximum.reduceat(here, starts)
            cones = Cones(low, high, low > 0, np.maximum.reduceat(lengths[members], starts).astype(float))
            asked = np.asarray(low[:, :-1].any(1) | (not question.rounds))
            if depth % 3 and len(starts) < FEW and not (low == high).all():
                asked[:] = False
            possible = np.ones((len(starts), len(question.outcomes)), bool)
            possible[asked] = question.possible(cones.take(asked), reading)
            breaks, possible = question.breaks[points[members] % self.states], possible[group]
            may, must = (breaks & possible).any(1), (breaks | ~possible).all(1)
            done = may & (must | (asked & (low == high).all(1))[group])
            # One length is enough of those that are certain: a replay ends the work on all longer ones.
            shortest = lengths[members[must]].min(initial=1 << 62)
            shown = done & (lengths[members] <= shortest)
            yield points[members[shown]], must[shown]
            column, cut = cuts(question, cones, reading)
            group = 2 * group + (here[np.arange(len(here)), column[group]] > cut[group])
            kept = np.flatnonzero(may & ~done & (lengths[members] <= shortest))
            kept = kept[np.argsort(group[kept], kind="stable")]
            members, group = members[kept], group[kept]

    def _settle(self, point: int, length: int, doubtful: bool) -> bool:
        """Run words of this point. True if one breaks the claim, or if they are few and none does."""
        question, most = self.question, min(WORDS_RUN, 1 + LETTERS_RUN // length)
        if doubtful and question.real:
            return False
        words = list(itertools.islice(self._words(point, length), most + 1))
        for word in words[: most if doubtful else 1]:
            question.budget.check()
            if question.evidence.refute(word, NAME):
                return True
            if any(language.label(word) == NO_LABEL for language in question.claim.languages):
                return False
        return doubtful and len(words) <= most

    def _words(self, point: int, length: int) -> Iterator[Word]:
        """Yield every word that leads to the point, found backwards. Each point of a level has some."""
        word, stack = [0] * (length + 1), [(length, point, 0)]
        while stack:
            at, point, following = stack.pop()
            word[at] = following
            if not at:
                yield tuple(word[:length])
                continue
            state, level = point % self.states, self.levels[at - 1]
            source, letter = np.nonzero((self.delta == state) & (self._counts(np.array([point])) > 0))
            before = point - state - self.places[letter] + source
            known = level[np.minimum(np.searchsorted(level, before), len(level) - 1)] == before
            stack += [(at - 1, *pair) for pair in zip(before[known].tolist(), letter[known].tolist(), strict=True)]
