"""Rules for Slice, Concat and Pad: flips, the first or last position, buffers cut to length, and added tokens."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from starfree.extract.lift import expressions as ex
from starfree.extract.lift import shifts
from starfree.extract.lift.arithmetic import compute
from starfree.extract.lift.expressions import Expr
from starfree.extract.lift.layout import at_end, flipped, index_basis, joined_dims, joined_terms, moved, with_dim
from starfree.extract.lift.network import NoRule, Rearranged, Span, Tensor, Term
from starfree.extract.lift.tensors import Call, Folded, Index, Resized, constant, dim_of, entrywise, symbolic
from starfree.extract.ops.axes import mixed_axes

FAR = 100  # an index from here on means "to the end", for as long as the input is shorter


def slice_(call: Call) -> list[Tensor]:
    tensor, starts, ends = call.inputs[0], call.sizes(1, "starts") or [], call.sizes(2, "ends") or []
    if isinstance(tensor, Folded):
        raise NoRule("slices an axis that mixes positions with other axes")
    axes, steps = call.numbers(3, "axes") or range(len(starts)), call.numbers(4) or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis %= len(tensor.dims)
        if step < 0 and end in (2**31 - 1, 2**63 - 1):  # onnxruntime reads these as "to the end" in either direction
            end = -(2**63)
        if axis in tensor.axes:
            tensor = _slice_positions(call, tensor, axis, start, end, step)
        elif isinstance(start, int) and isinstance(end, int):
            size = tensor.dims[axis]
            kept = np.arange(size)[slice(max(start, -size), end, step)]
            tensor = moved(tensor, with_dim(tensor.dims, axis, len(kept)), tensor.numbered().take(kept, axis))
        else:
            tensor = _cut_buffer(call, tensor, axis, start, end, step)
    return [tensor]


def _slice_positions(call: Call, tensor: Tensor, axis: int, start: Expr, end: Expr, step: int) -> Tensor:
    ordinal = tensor.axes.index(axis)
    extra = tensor.extras[ordinal]

    def place(index: Expr) -> tuple[int, int]:  # (0, k) is entry k; (1, k) is the axis's size plus k
        slope, shift = ex.affine(index) or (2, 0)
        if abs(shift) >= FAR and not slope and not -extra <= shift < 0:
            if abs(shift) < ex.ENDLESS:
                call.shorten(abs(shift) - (shift < 0) - extra, "stops at a fixed index")
            return (1, 0) if shift > 0 else (0, -1)
        if slope == 1 and shift >= -1:
            return 1, min(0, shift - extra)
        if slope == -1 and shift <= 0:
            return 0, max(-1, shift + extra)
        if not slope:
            return int(shift < 0), shift
        raise NoRule("slices the sequence at a place that is not fixed from either end")

    first, stop = place(start), place(end)
    if step == -1 and first in ((1, -1), (1, 0)) and stop == (0, -1):
        return flipped(shifts.as_longer(tensor), axis)
    first = max(first, (0, 0))
    if step == 1 and (first, stop) == ((0, 0), (1, 0)):
        return tensor
    if step == 1 and first[0] == 0 and stop[0] == 1:
        return _cut(call, tensor, axis, first[1], -stop[1])
    if step != 1 or (first, stop) not in (((0, 0), (0, 1)), ((1, -1), (1, 0))):
        raise NoRule(shifts.PART)
    tensor = shifts.as_longer(tensor)
    one = with_dim(tensor.dims, axis, 1)
    if isinstance(tensor, Term):
        return at_end(call, tensor, ordinal, "last" if first[0] else "first", one, tensor.numbered())
    indices = list(ex.T[: len(tensor.axes) - 1])
    indices.insert(ordinal, ex.length(extra - 1) if first[0] else 0)
    return moved(tensor, one, tensor.numbered(), indices)


def _cut(call: Call, tensor: Tensor, axis: int, skip: int, drop: int) -> Tensor:
    """Remove the first `skip` and the last `drop` positions."""
    if not isinstance(tensor, Index):
        return shifts.resized(call, shifts.as_resized(call, tensor), skip=skip, drop=drop)
    ordinal, indices = tensor.axes.index(axis), list(ex.T[: len(tensor.axes)])
    indices[ordinal] = ex.make("add", indices[ordinal], skip)
    dims = with_dim(tensor.dims, axis, dim_of(ex.length(tensor.extras[ordinal] - skip - drop)))
    return moved(tensor, dims, tensor.numbered(), indices)


def _cut_buffer(call: Call, tensor: Tensor, axis: int, start: Expr, end: Expr, step: int) -> Tensor:
    """Lift `buffer[k : k + n]` as a function of the position. The buffer's size bounds the proof."""
    if not isinstance(tensor, Index) or step != 1 or not isinstance(start, int) or start < 0 or len(tensor.axes) > 1:
        raise NoRule("slices by the length of the input")
    span = dim_of(ex.make("sub", end, start))
    if not isinstance(span, Span):
        raise NoRule("slices by the length of the input")
    limit = tensor.cell[axis] - start - span.extra
    call.shorten(limit, "runs off the end of a buffer")
    dims = with_dim(tensor.dims, axis, span)
    at = ex.T[sum(other < axis for other in tensor.axes)]
    if tensor.value is not None and tensor.dtype.kind in "iuf" and tensor.cell[axis] > 1:
        rest = tensor.value.take(range(start, tensor.cell[axis]), axis)
        base, rises = constant(rest.take([0], axis)).exprs, np.unique(np.diff(rest.astype(np.float64), axis=axis))
        if base is not None and rises.tolist() in ([0], [1]):  # a stored row of ones, or a stored range
            rise = ex.make("mul", at, int(rises[0])) if rises[0] else 0
            return symbolic(dims, tensor.dtype, entrywise(lambda e: ex.make("add", e, rise), base))
    basis = index_basis(tensor, range(len(dims)), dims)
    return Index(dims, tensor.dtype, basis=basis | {at}, limit=min(limit, tensor.limit))


def concat(call: Call) -> list[Tensor]:
    tensors, axis = call.operands, call.axis()
    if not all(isinstance(tensor, Index | Term | Resized) for tensor in tensors):
        raise NoRule("joins tensors that mix positions with other axes")
    if len({(len(x.cell), x.cell[:axis], x.cell[axis + 1 :]) for x in tensors}) > 1:  # empty ones may
        raise NoRule("joins tensors whose shapes differ")
    if len(tensors) == 1:
        return [tensors[0]]
    if any(axis in tensor.axes for tensor in tensors):
        return [_along_positions(call, tensors, axis)]
    tensors = [shifts.as_longer(tensor) if isinstance(tensor, Resized) else tensor for tensor in tensors]
    if all(isinstance(tensor, Index) and tensor.value is not None for tensor in tensors):
        return [constant(np.concatenate([tensor.value for tensor in tensors], axis))]
    labels = [range(len(tensors[0].dims))] * len(tensors)
    starts = np.cumsum([0, *(tensor.numbered().size for tensor in tensors)])
    source = np.concatenate([tensor.numbered() + start for tensor, start in zip(tensors, starts, strict=False)], axis)
    dims, dtype = joined_dims(tensors, labels, source.shape), tensors[0].dtype
    if not all(isinstance(tensor, Index) for tensor in tensors):
        dims, parts = joined_terms(call, tensors, labels, dims)
        return [Rearranged(dims, dtype, source, **parts)]
    if all(tensor.exprs is not None for tensor in tensors):
        return [symbolic(dims, dtype, np.concatenate([tensor.exprs for tensor in tensors], axis))]
    return [Index(dims, dtype, basis=frozenset().union(*(tensor.determinants for tensor in tensors)))]


def _along_positions(call: Call, tensors: list[Tensor], axis: int) -> Tensor:
    middle, *others = [k for k, tensor in enumerate(tensors) if tensor.axes]
    if others:
        raise NoRule("joins two sequences")
    sides = tensors[:middle], tensors[middle + 1 :]
    before, after = ([row for tensor in side for row in shifts.rows_of(tensor, axis)] for side in sides)
    return _lengthened(call, tensors[middle], before, after)


def _lengthened(
    call: Call, inner: Tensor, before: list[Tensor], after: list[Tensor], cut: Sequence[int] = (0, 0)
) -> Tensor:
    if isinstance(inner, Index):
        longer = shifts.padded_index(inner, before, after)
        return _cut(call, longer, longer.axes[0], *cut)
    return shifts.resized(call, shifts.as_resized(call, inner), before, after, *cut)


def pad(call: Call) -> list[Tensor]:
    tensor, axes = call.inputs[0], mixed_axes(call)
    if not set(axes) & set(tensor.axes):
        return compute(replace(call, inputs=[shifts.as_longer(tensor), *call.inputs[1:]]))
    pads = call.numbers(1) or []
    padded = [axis % len(tensor.dims) for axis in call.numbers(3) or range(len(tensor.dims))]
    left, right = pads[padded.index(axes[0]) :: len(padded)]
    if len(axes) > 1 or call.attributes.get("mode", b"constant") != b"constant" or left + right > shifts.WIDEST_WINDOW:
        raise NoRule("pads the sequence other than with a few constants")
    fill = call.inputs[2] if call.inputs[2:] and call.inputs[2] else constant(np.zeros((), tensor.dtype))
    return [_lengthened(call, tensor, [fill] * left, [fill] * right, (max(0, -left), max(0, -right)))]
