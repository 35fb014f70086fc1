"""Boxes around what softmax gives on all the paths through an automaton that is unrolled over the positions.

A head's result is a ratio of two sums along the path. So it is at most r if no path has a positive sum of
weight * (value - r), which dynamic programming decides. To bound only the paths on one side of a cut, any multiple of
the sum that is not negative on that side may be added.
"""

from __future__ import annotations

import numpy as np

from starfree.base.arrays import Bools, Floats, Ints
from starfree.base.budget import Budget
from starfree.verify.checker.forms import OWN, Form
from starfree.verify.checker.kernels import Box
from starfree.verify.checker.soft.layer import EXPONENT, FAR

HALVINGS, HALVINGS_AFTER_A_CUT = 12, 6  # of the range in which a bound is sought
MULTIPLES = 1 / 16, 1 / 4, 1


class Paths:
    """Sets of words: those with the tokens in `options` whose `moving` positions lead from state 0 to `finish`.

    Arrays are by position, token, set and direction. A box has *faces*: upper bounds along each of its set's `axes`,
    and then along their opposites. Each axis lies within one head, and they are orthonormal.
    """

    def __init__(
        self, table: Ints, moving: range, options: Bools, finish: Ints, scores: Floats, values: Box, owner: Ints,
        budget: Budget,
    ) -> None:  # fmt: skip
        """`scores` has two sides, and heads last. `values` has no axis of sets, and `owner` gives its heads."""
        self.table, self.moving, self.options, self.finish, self.budget = table, moving, options, finish, budget
        scores = np.where(options[..., None], scores, -np.inf)
        low, high = (scores - scores[1].max((0, 1)))[..., np.tile(owner, 2)]
        self.least = np.where(low > -FAR, np.exp(low - EXPONENT), 0)
        self.most = np.exp(np.maximum(high, -FAR) + EXPONENT)
        centre, self.axes = (values.low + values.high) / 2, np.zeros((len(finish), len(owner), len(owner)))
        for own in (np.flatnonzero(owner == head) for head in np.unique(owner)):
            weights = self.most[..., own[0]] / self.most[..., own[0]].sum((0, 1))
            apart = centre[:, :, None, own] - np.einsum("pts,pte->se", weights, centre[..., own])
            self.axes[:, own[:, None], own] = np.linalg.eigh(np.einsum("pts,ptse,ptsf->sef", weights, apart, apart))[1]
        along = np.einsum("pte,sea->ptsa", centre, self.axes)
        radius = np.einsum("pte,sea->ptsa", (values.high - values.low) / 2, np.abs(self.axes))
        radius += 1000 * OWN * np.abs(values).max()  # which covers our own rounding of sums along a path
        self.values = np.concatenate([along + radius, radius - along], -1)

    def _best(self, which: Ints, gains: Floats) -> Floats:
        """The greatest sum of gains over the paths of some sets."""
        self.budget.check()
        gains = np.where(self.options[:, :, which, None], gains, -np.inf)
        fixed = np.delete(gains, self.moving, 0).max(1).sum(0)
        ahead = np.where((np.arange(len(self.table))[:, None] == self.finish[which])[..., None], fixed, -np.inf)
        for at in reversed(self.moving):
            ahead = (ahead[self.table] + gains[at, : self.table.shape[1]]).max(1)
        return np.asarray(ahead[0])

    def _lowered(self, which: Ints, faces: Floats, added: list[Floats], halvings: int) -> Floats:
        values, least, most = (x[:, :, which] for x in (self.values, self.least, self.most))
        step = np.abs(_widths(faces))
        for _ in range(halvings):
            above = values - (lower := faces - (step := step / 2))
            gains = np.maximum(above * least, above * most)
            best = self._best(which, np.concatenate([gains + each for each in added], -1))
            faces = np.where((best <= 0).reshape(len(which), len(added), -1).any(1), lower, faces)
        return faces

    def boxes(self) -> tuple[Ints, Floats]:
        """The sets that have a path, and a box for each."""
        which = np.flatnonzero(self._best(np.arange(len(self.finish)), np.zeros(1)) == 0)
        hull = np.where(self.options[..., None], self.values, -np.inf).max((0, 1))[which]
        return which, self._lowered(which, hull, [np.zeros(1)], HALVINGS) if len(which) else hull

    def halves(self, which: Ints, faces: Floats, axis: Ints) -> tuple[Ints, Floats]:
        """Cut each box across an axis, and narrow each half to the paths that reach it, if any do."""
        cut, faces, which = np.r_[axis, axis + self.axes.shape[1]], np.tile(faces, (2, 1)), np.tile(which, 2)
        rows, opposite = np.arange(len(cut)), np.roll(cut, len(axis))
        faces[rows, cut] = middle = (faces[rows, cut] - faces[rows, opposite]) / 2
        room = self.values[:, :, which, opposite] + middle
        inside = np.maximum(room * self.least[:, :, which, cut], room * self.most[:, :, which, cut])[..., None]
        spans = np.abs(_widths(faces)) * self.most[:, :, which].sum((0, 1)) + 1e-30  # the usual size of each sum
        added = [multiple * spans / spans[rows, cut, None] * inside for multiple in MULTIPLES]
        faces = self._lowered(which, faces, added, HALVINGS_AFTER_A_CUT)
        kept = (self._best(which, inside)[:, 0] >= 0) & (_widths(faces) >= 0).all(1)
        return which[kept], faces[kept]

    def form(self, which: Ints, faces: Floats) -> Form:
        """The boxes, with a symbol for each axis."""
        (upper, lower), axes = np.split(faces, 2, -1), self.axes[which]
        centre, slopes = (
            np.einsum("sea,sa->se", axes, (upper - lower) / 2),
            axes.swapaxes(1, 2) * (upper + lower)[..., None] / 2,
        )
        rest = 0 * centre + OWN * np.abs(faces).sum(1, keepdims=True)
        return Form(centre - np.inf, centre + np.inf, centre, rest, slopes).tightened()


def _widths(faces: Floats) -> Floats:
    return np.asarray(faces + np.roll(faces, faces.shape[1] // 2, 1))
