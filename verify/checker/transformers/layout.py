"""The rules for nodes that move the entries of a term, and so may move its position axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from starfree.base.arrays import Array
from starfree.verify.checker.errors import require
from starfree.verify.checker.kernels import moved
from starfree.verify.checker.transformers.sizes import Dims, dims_of
from starfree.verify.checker.transformers.terms import Term

ENDLESS = 1 << 62


class Flipped(NamedTuple):
    """A term with one position axis reversed, which only a selection along that axis can use."""

    term: Term
    axis: int


def dims(term: Term) -> Dims:
    """The shape that the tensor has in the file."""
    return [None if k in term.axes and term.end is None else size for k, size in enumerate(term.example.shape)]


def copied(term: Term, move: Callable[[Array], Array], places: tuple[int, ...], more: tuple[int, ...] = ()) -> Term:
    """A term that only copies the entries of another, whose position axes go to `places`. It may gain `more`."""
    axes, plain = tuple(sorted({*places, *more})), None if term.fetched else term.selection
    require(len(axes) <= (2 if term.end is None and plain is None else 1) and term.kind != "weights")
    found = replace(term, example=move(term.example), axes=axes, operands=[(term, places)], selection=plain)
    return replace(found, compute=partial(moved, move), op="")


def reshaped(term: Term, target: Dims) -> Term:
    """Regroup the axes before, between and after the position axes."""
    axes = tuple(k for k, size in enumerate(target) if size is None)
    shape, old = [1 if size is None else size for size in target], term.example.shape
    before = [[math.prod(each[:k]) for k in (*at, None)] for each, at in ((shape, axes), (old, term.axes))]
    require(before[0] == before[1] and min(shape) > 0)

    def move(x: Array) -> Array:
        return x.reshape([x.shape[term.axes[axes.index(k)]] if k in axes else size for k, size in enumerate(shape)])

    return copied(term, move, axes)


def constant(value: Any) -> Term:
    require(value is None or not np.isnan(value).any(), "a constant is NaN")
    return Term(value, ())


def expanded(x: Term, target: Dims) -> Term:
    rank = max(x.example.ndim, len(target))
    own, target = ([1] * (rank - len(each)) + each for each in (dims(x), target))
    require(all(1 in pair or pair[0] == pair[1] for pair in zip(own, target, strict=True)) and 0 not in target)
    places = tuple(axis + rank - x.example.ndim for axis in x.axes)
    require(all(target[axis] in (1, None) for axis in places) and (x.end is None or None not in target))
    cell = np.empty([size or 1 for size in target], bool)
    more = tuple(k for k, size in enumerate(target) if size is None)
    return copied(x, lambda value: np.broadcast_arrays(value, cell)[0], places, more)


def resolved(x: Term, shape: Dims, allow_zero: int) -> Dims:
    """The shape that Reshape gives, without its 0 and -1."""
    shape = [dims(x)[k] if size == 0 and not allow_zero else size for k, size in enumerate(shape)]
    if -1 in shape:
        rest = x.example.size // max(1, -math.prod(size for size in shape if size is not None))
        shape[shape.index(-1)] = None if shape.count(None) < dims(x).count(None) else rest
    require(x.end is None or (shape[:1] == [1] and None not in shape))
    return shape if x.end is None else [None, *shape[1:]]


def at_end(x: Term, end: int, shape: list[int]) -> Term:
    """The first or the last position. The first axis, of size 1, stands for the position axis from here on."""
    require(x.kind == "value" and x.end is None and len(x.axes) == 1 and shape[:1] == [1])
    return replace(reshaped(x, [None, *shape[1:]]), end=end)


def sliced(x: Any, term: Term, *bounds: Any) -> list[Any] | None:
    starts, ends, axes, steps = (None if each is None else dims_of(each) for each in (*bounds, None, None)[:4])
    along = [(axis or 0) % term.example.ndim for axis in axes or range(len(starts or ()))]
    if not set(along) & set(term.axes):
        return None
    require(len(along) == 1 and starts and ends and term.end is None)
    start, stop, step = ((each or [1])[0] for each in (starts, ends, steps))
    if (start, step) == (-1, -1) and stop is not None and stop < -ENDLESS:
        require(x is term or x.axis == along[0])
        return [Flipped(term, along[0]) if x is term else term]
    require(x is term and step == 1 and ((start, stop) == (0, 1) or (start == -1 and (stop is None or stop > ENDLESS))))
    return [at_end(term, start or 0, list(term.example.shape))]
