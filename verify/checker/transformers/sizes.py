"""Whole numbers that grow with the length n of the input, as a graph computes them from shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from starfree.base.arrays import Array
from starfree.verify.checker.errors import NoRule

Dims = list[int | None]  # None for n

# The operators that are linear in these of their inputs. The other inputs must be constants.
LINEAR = dict.fromkeys(("Gather", "Slice", "Unsqueeze", "Squeeze", "Reshape", "Identity", "Cast"), slice(1))
LINEAR |= {"Concat": slice(None), "Add": slice(2), "Sub": slice(2), "Where": slice(1, 3)}


class Sizes(NamedTuple):
    """The tensor `slope * n + offset`, for every n from 1 on."""

    slope: Array
    offset: Array

    def simplest(self) -> Sizes | Array:
        if self.slope.dtype != np.int64 or np.abs(1.0 * np.array(self)).max(initial=0) > 1 << 20:
            raise NoRule("a size may overflow")
        return self if self.slope.any() else self.offset


def sizes_of(value: Any) -> Sizes:
    if not isinstance(value, Sizes | np.ndarray):
        raise NoRule("a size depends on the word")
    return value if isinstance(value, Sizes) else Sizes(np.zeros_like(value), value)


def dims_of(value: Any) -> Dims:
    """Read a shape."""
    pairs = list(zip(*(each.ravel().tolist() for each in sizes_of(value)), strict=True))
    if any(slope and (slope, offset) != (1, 0) for slope, offset in pairs):
        raise NoRule("an axis has neither a fixed size nor the length of the input")
    return [None if slope else offset for slope, offset in pairs]


def shape_of(dims: Dims) -> Sizes | Array:
    slope, offset = [each is None for each in dims], [each or 0 for each in dims]
    return Sizes(np.array(slope, np.int64), np.array(offset, np.int64)).simplest()


def computed(op: str, args: Sequence[Any], run: Callable[..., Array]) -> Sizes | Array:
    """The result of a node on sizes and constants. `run` runs it on arrays."""
    growing = [k for k, each in enumerate(args) if isinstance(each, Sizes)]
    if op == "Equal" and len(growing) == 1:  # a size that starts above a constant never meets it
        (slope, offset), other = args[growing[0]], args[1 - growing[0]]
        if ((slope == 0) | ((slope > 0) & (slope + offset > other))).all():
            return run(np.asarray(slope + offset), other)
    linear = growing[:1] if op == "Mul" else range(len(args))[LINEAR.get(op, slice(0))]
    if not set(growing) <= set(linear):
        raise NoRule("it computes with the length of the input")
    slope, offset = (run(*(sizes_of(x)[part] if k in linear else x for k, x in enumerate(args))) for part in (0, 1))
    return Sizes(slope, offset).simplest()
