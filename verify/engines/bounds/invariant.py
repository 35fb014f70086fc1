"""Two ways to prove a goal for a recurrence, with a cover: at every length, or length by length.

Both rest on `escapes`, which shows that every long enough word leads from a box, through safe images only, into the
cover or into one of the boxes that it returns. Each method is a generator that yields the length proved so far, and
may raise `TooWideError`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from starfree.base.arrays import Bools, Floats, Ints
from starfree.verify.engines.bounds.cover import Cover
from starfree.verify.engines.bounds.images import Boxes, Images

NARROW, WIDE = 1.1, 6.0  # widths of an image, in radii
BISECTIONS = 6  # of one box, in a row
PIECES = 4  # into which boxes may be bisected, on average
WORDS = 1 << 16  # that one batch of boxes may be pushed by
MOST_BOXES = 10_000
GROWTH = 3  # of the number of boxes, past which the cover is taken to have left the states that are really reached


class TooWideError(Exception):
    """The bounds failed, on images of boxes beside these states of the automaton."""

    def __init__(self, states: Ints) -> None:
        self.states = states


def by_invariant(cover: Cover, seeds: Boxes, depth: int) -> Iterator[float]:
    """Grow an empty cover around `seeds`, which hold the starts, until no image escapes. That proves every length."""
    batch = max(WORDS // len(cover.product.letters) ** depth, 1)
    waiting = dict.fromkeys(cover.absorb(seeds).tolist())  # the boxes that have not been pushed since they grew
    most = min(GROWTH * len(cover) + 50, MOST_BOXES)
    while waiting:
        rows = list(waiting)[:batch]
        if len(cover) > most:
            raise TooWideError(cover.boxes.state)
        found = escapes(cover, cover.boxes.take(np.array(rows)), depth)
        for row in rows:
            del waiting[row]
        waiting |= dict.fromkeys(cover.absorb(found).tolist())
        yield 0
    if (witness := cover.product.goal.witness) is not None:
        witness["covers"] = [_stored(cover.boxes, 0, cover)]
    yield math.inf


def by_length(cover: Cover, starts: Boxes, depth: int) -> Iterator[float]:
    """Cover the states after `depth` letters, then those after as many more, and so on, with covers like this one."""
    boxes, length, batch = starts, 0, max(WORDS // len(cover.product.letters) ** depth, 1)
    witness, stages = cover.product.goal.witness, list[dict[str, Any]]()
    while True:
        cover = Cover(cover.product, cover.radii, cover.widens)
        for first in range(0, len(boxes.state), batch):
            found = escapes(cover, boxes.take(np.arange(len(boxes.state))[first : first + batch]), depth, exactly=True)
            if len(cover) > MOST_BOXES:
                raise TooWideError(cover.boxes.state)
            cover.absorb(found)
            yield length
        if witness is not None:
            stages.append(_stored(boxes, length, cover))
            if length + depth > witness.get("reach", 0):  # or else an earlier attempt has proved more
                witness |= {"covers": stages, "reach": length + depth}
        boxes, length = cover.boxes, length + depth
        yield length


def _stored(boxes: Boxes, age: int, cover: Cover) -> dict[str, Any]:
    """Return boxes that were pushed into `cover`, with their cuts, as `checker.recurrent.boxes` reads them."""
    pieces = boxes = boxes.take(np.flatnonzero((boxes.low <= boxes.high).all(1)))
    names, cuts = [(box, 1) for box in range(len(boxes.state))], []
    for _ in range(BISECTIONS):
        if not (found := {row: cover.cuts[key] for row, key in enumerate(pieces.keys()) if key in cover.cuts}):
            break
        cuts += [(*names[row], *cut) for row, cut in found.items()]
        names = [(names[row][0], 2 * names[row][1] + upper) for upper in (0, 1) for row in found]
        pieces = _halves(pieces.take(np.array([*found])), *map(np.array, zip(*found.values(), strict=True)))
    return {"age": age, "cuts": cuts, **boxes._asdict()}


def escapes(cover: Cover, boxes: Boxes, depth: int, exactly: bool = False) -> Boxes:
    """Push boxes by 1 to `depth` letters, or by `exactly` that many. Raises `TooWideError` unless all images are safe.

    A network that has learned an automaton contracts its states, so an image is pushed on until it lies in the cover or
    is narrow. A box with an unsafe or very wide image is bisected, and its halves are pushed in its place.
    """
    found, room = [boxes.take(np.arange(0))], PIECES * len(boxes.state) + 32
    left = BISECTIONS
    while True:
        left, room = left - 1, room - len(boxes.state)
        last = min(left, room) < 0
        tree = _Tree(cover, len(boxes.state), depth, exactly, math.inf if last or exactly else WIDE)
        cover.product.push(boxes, tree.visit)
        found += [leaves.take(~tree.failed[source]) for leaves, source in tree.leaves]
        if not tree.failed.any():
            return Boxes.joined(found)
        if last:
            raise TooWideError(boxes.state[tree.failed])
        boxes, sides = boxes.take(tree.failed), tree.blame[tree.failed].argmax(1)
        low, high = (end[np.arange(len(sides)), sides] for end in (boxes.low, boxes.high))
        middles = np.clip(np.sinh((np.arcsinh(low) + np.arcsinh(high)) / 2), low, high)
        if cover.product.goal.witness is not None:
            cover.cuts.update(zip(boxes.keys(), zip(sides.tolist(), middles.tolist(), strict=True), strict=True))
        boxes = _halves(boxes, sides, middles)


class _Tree:
    """The images of some boxes. `leaves` are those that are pushed no further, though they are not in the cover.

    A box has `failed` if one of its images is unsafe, or one of its leaves is over `widest` radii wide.
    """

    def __init__(self, cover: Cover, count: int, depth: int, exactly: bool, widest: float) -> None:
        self.cover, self.depth, self.exactly, self.widest = cover, depth, exactly, widest
        self.leaves: list[tuple[Boxes, Ints]] = []  # with the numbers of their sources
        self.failed = np.zeros(count, bool)
        self.blame = np.zeros((count, cover.product.recurrence.width))  # for the width of those images, by side

    def visit(self, images: Images) -> Bools:
        boxes, source, deepest = images.boxes, images.source, images.depth == self.depth
        inside, widths = self.cover.locate(boxes)
        width = np.linalg.norm(widths, axis=1)
        if self.exactly and not deepest:
            inside = leaf = np.zeros(len(source), bool)
        else:
            leaf = ~inside & (deepest | (width < NARROW))
        self.leaves.append((boxes.take(leaf), source[leaf]))
        if len(bad := np.flatnonzero(~images.safe | (leaf & (width > self.widest)))):
            self.failed[source[bad]] = True
            scale = widths[bad] / np.maximum(boxes.high[bad] - boxes.low[bad], 1e-9)
            np.maximum.at(self.blame, source[bad], np.linalg.norm(images.slopes(bad) * scale, axis=2).T)
        return np.asarray(~(inside | leaf | self.failed[source]))


def _halves(boxes: Boxes, sides: Ints, middles: Floats) -> Boxes:
    cut, middle = np.arange(boxes.low.shape[1]) == sides[:, None], middles[:, None]
    lower, upper = np.where(cut, middle, boxes.high), np.where(cut, middle, boxes.low)
    return Boxes.joined([boxes._replace(high=lower), boxes._replace(low=upper)])
