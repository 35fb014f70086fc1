"""Rules for Slice and Concat: flips, the first or last position, buffers cut to length, and added tokens."""

from __future__ import annotations

import numpy as np
import onnx

from starfree.base.arrays import Array
from starfree.extract.kernel import Kernel
from starfree.extract.lift import expressions as ex
from starfree.extract.lift.expressions import Expr
from starfree.extract.lift.layout import at_end, flipped, index_exprs, joined_dims, joined_terms, moved, with_dim
from starfree.extract.lift.network import Computed, Dims, NoRule, Pattern, Positions, Rearranged, Span, Tensor, Term
from starfree.extract.lift.tensors import Call, Folded, Index, constant, dim_of, entrywise, symbolic, value_of

FAR = (1 << 31) - 1  # exporters write this, or more, for "to the end"


def slice_(call: Call) -> list[Tensor]:
    tensor, starts, ends = call.inputs[0], call.sizes(1, "starts") or [], call.sizes(2, "ends") or []
    if isinstance(tensor, Folded):
        raise NoRule("slices an axis that mixes positions with other axes")
    axes, steps = call.numbers(3, "axes") or range(len(starts)), call.numbers(4) or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis %= len(tensor.dims)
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

    def place(index: Expr) -> tuple[int, int]:  # (0, k) is entry k; (1, k) is k past the last entry but one
        slope, shift = ex.affine(index) or (2, 0)
        if abs(shift) >= FAR and not slope:
            if abs(shift) < ex.ENDLESS:
                call.shorten(FAR - 1 - extra, "stops at a fixed index")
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
        return flipped(tensor, axis)
    first = max(first, (0, 0))
    if step == 1 and (first, stop) == ((0, 0), (1, 0)):
        return tensor
    indices, one = list(ex.T[: len(tensor.axes)]), with_dim(tensor.dims, axis, 1)
    if step == 1 and (first, stop) in (((0, 0), (0, 1)), ((1, -1), (1, 0))):
        if isinstance(tensor, Term):
            return at_end(call, tensor, ordinal, "last" if first[0] else "first", one, tensor.numbered())
        indices.insert(ordinal, ex.length(extra - 1) if first[0] else 0)
        return moved(tensor, one, tensor.numbered(), indices[:-1])
    if step == 1 and first[0] == 0 and stop[0] == 1 and isinstance(tensor, Index):
        indices[ordinal] = ex.make("add", indices[ordinal], first[1])
        dims = with_dim(tensor.dims, axis, dim_of(ex.length(extra - first[1] + stop[1])))
        return moved(tensor, dims, tensor.numbered(), indices)
    raise NoRule("takes part of the sequence")


def _cut_buffer(call: Call, tensor: Tensor, axis: int, start: Expr, end: Expr, step: int) -> Tensor:
    """`buffer[k : k + n]`: a function of the position, as far as the buffer goes."""
    if not isinstance(tensor, Index) or step != 1 or not isinstance(start, int) or start < 0 or len(tensor.axes) > 1:
        raise NoRule("slices by the length of the input")
    span = dim_of(ex.make("sub", end, start))
    assert isinstance(span, Span)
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
    basis = index_exprs(tensor, range(len(dims)), dims)[1]
    return Index(dims, tensor.dtype, basis=basis | {at}, limit=min(limit, tensor.limit))


def concat(call: Call) -> list[Tensor]:
    tensors, axis = call.operands, call.axis(0)
    if not all(isinstance(tensor, Index | Term) for tensor in tensors):
        raise NoRule("joins tensors that mix positions with other axes")
    if len(tensors) == 1:
        return [tensors[0]]
    if any(axis in tensor.axes for tensor in tensors):
        return [_add_positions(call, tensors, axis)]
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


def _add_positions(call: Call, tensors: list[Tensor], axis: int) -> Tensor:
    """Constant entries before and after a sequence, such as a class token."""
    (middle, inner), *others = [(k, tensor) for k, tensor in enumerate(tensors) if axis in tensor.axes]
    added = [value_of(tensor) for tensor in tensors]
    if others or len(inner.axes) > 1 or sum(value is None for value in added) > 1:
        raise NoRule("joins two sequences")
    rows = [[row for value in side if value is not None for row in np.moveaxis(value, axis, 0)]
            for side in (added[:middle], added[middle:])]  # fmt: skip
    before, after = ([np.expand_dims(row, axis) for row in side] for side in rows)
    span = inner.spans[0]
    extra = span.extra + len(before) + len(after)
    if isinstance(inner, Index):
        return _add_entries(inner, with_dim(inner.dims, axis, Span(extra)), before, after)
    if not isinstance(inner, Term) or inner.depth or inner.in_row or span.start is None or span.flipped:
        raise NoRule("adds positions after attention has begun")
    wider = Span(extra, span.start - len(before))
    call.lifting.starts[extra] = span.start - len(before)

    # The added positions get a stand-in token, and whatever is computed from it is replaced here.
    dims, pattern = with_dim(inner.dims, axis, wider), Pattern(len(before), 1, len(after))
    table = np.zeros((len(before) + 1, len(after) + 1, *inner.cell), inner.dtype)
    is_added = np.ones((len(before) + 1, len(after) + 1, *inner.cell), bool)
    for k, row in enumerate(before):
        table[k] = row
    for k, row in enumerate(reversed(after)):
        table[-1, k] = row
    is_added[-1, -1] = False
    args = [Positions(dims, x.dtype, pattern, x.reshape(pattern.classes, *inner.cell)) for x in (is_added, table)]
    where = Kernel(onnx.helper.make_node("Where", ["c", "x", "y"], ["z"], call.node.name), call.lifting.opsets)
    labels = (tuple(range(len(dims))),) * 3
    return Computed(dims, inner.dtype, where, labels, args=(*args, inner), maps=((0,),) * 3)


def _add_entries(inner: Index, dims: Dims, before: list[Array], after: list[Array]) -> Index:
    at, extra = ex.T[0], inner.extras[0] + len(before) + len(after)
    places = [*range(len(before)), *(ex.length(extra - len(after) + k) for k in range(len(after)))]
    tests = [ex.make("eq", at, place) for place in places]
    shifted = {at: ex.make("sub", at, len(before))}
    cells = [constant(row).exprs for row in before + after]
    if inner.exprs is None or any(cell is None for cell in cells):
        return Index(
            dims, inner.dtype, basis=frozenset([*tests, *(ex.substitute(e, shifted) for e in inner.determinants)])
        )
    exprs = entrywise(lambda e: ex.substitute(e, shifted), inner.exprs)
    for test, cell in zip(tests, cells, strict=True):
        assert cell is not None
        exprs = entrywise(lambda added, e, test=test: ex.choose(test, added, e), cell, exprs)
    return symbolic(dims, inner.dtype, exprs)
