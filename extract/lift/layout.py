"""Rules for operators that only move entries, and for those that give sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from starfree.base.arrays import Array, Ints
from starfree.extract.lift import expressions as ex
from starfree.extract.lift.expressions import Expr
from starfree.extract.lift.network import (
    AttentionScores,
    AxisMap,
    Bias,
    Dims,
    End,
    NoRule,
    Picked,
    Pooled,
    Rearranged,
    Span,
    Tensor,
    Term,
)
from starfree.extract.lift.positions import as_term, spans_for
from starfree.extract.lift.tensors import (
    LARGEST_CELL,
    Call,
    Folded,
    Index,
    Pieces,
    Resized,
    constant,
    dim_of,
    entrywise,
    free,
    objects,
    position_axes,
    sizes_of,
    symbolic,
)
from starfree.extract.ops.axes import Labels

INT64 = np.dtype(np.int64)


def moved(tensor: Tensor, dims: Dims, source: Ints, indices: Sequence[Expr] | None = None) -> Tensor:
    """Rearrange a tensor, so that entry k of the new cell is entry `source[k]` of the old one.

    `indices` gives the index along each old position axis in terms of the new ones; by default they keep their
    order. For a term each must be a new axis, and `dims` must say which positions that axis stands for.
    """
    positional = position_axes(dims)
    indices = ex.T[: len(tensor.axes)] if indices is None else indices
    if isinstance(tensor, Index):
        if tensor.value is not None and not positional:
            return constant(np.asarray(tensor.value.ravel()[source]))
        values = dict(zip(ex.T, indices, strict=False))
        if tensor.exprs is None or source.size > LARGEST_CELL:
            basis = frozenset(ex.substitute(e, values) for e in tensor.determinants)
            return Index(free(dims), tensor.dtype, basis=basis)
        exprs = tensor.exprs.ravel()[source.ravel()].reshape(source.shape)
        if any(old != new for old, new in values.items()):
            exprs = entrywise(lambda e: ex.substitute(e, values), exprs)
        return symbolic(dims, tensor.dtype, exprs)
    if isinstance(tensor, Resized) and list(indices) == [ex.T[0]]:
        return _moved_resized(tensor, dims, source)
    if not isinstance(tensor, Term):
        raise NoRule("rearranges a tensor that mixes positions with other axes")
    axes = tuple(ex.T.index(index) if index in ex.T else None for index in indices)
    return rearranged(tensor, dims, source, axes, tensor.anchor)


def _moved_resized(sequence: Resized, dims: Dims, source: Ints) -> Resized:
    (axis,) = Tensor(dims, sequence.dtype).axes
    term = rearranged(sequence.term, with_dim(dims, axis, sequence.term.spans[0]), source, (0,), None)

    def moved_row(row: Tensor) -> Tensor:
        return moved(row, term.cell, np.broadcast_to(row.numbered(), sequence.cell).ravel()[source])

    before, after = (tuple(map(moved_row, rows)) for rows in sequence.rows)
    return Resized(dims, sequence.dtype, sequence.call, term, before, after, sequence.skip, sequence.drop)


def rearranged(term: Term, dims: Dims, source: Ints, axes: AxisMap, anchor: End | None) -> Term:
    if isinstance(term, Rearranged):  # composed, so that one step leads back to whatever computed the entries
        maps = tuple(tuple(None if k is None else axes[k] for k in inner) for inner in term.maps)
        source = np.asarray(term.source.ravel()[source])
        return Rearranged(dims, term.dtype, source, args=term.args, maps=maps, anchor=anchor)
    return Rearranged(dims, term.dtype, source, args=(term,), maps=(axes,), anchor=anchor)


def at_end(call: Call, term: Term, ordinal: int, index: End, dims: Dims, source: Ints) -> Term:
    """Return the first or last entry along one of the term's position axes."""
    span = term.spans[ordinal]
    if term.in_row and span.start is not None:
        raise NoRule("reads one row or column of a pairwise tensor")
    anchor = term.anchor
    if span.start is not None:
        anchor = "last" if (index == "last") != span.flipped else "first"
        if call.lifting.is_window(span):
            call.lifting.cover(span)
            flat, last = AttentionScores(call.name, None), np.full(source.shape, anchor == "last")
            return Pooled(dims, term.dtype, flat, term, 0 * source, source, last, 0, anchor="last")
        call.lifting.whole.append((call.name, span))
    axes = tuple(None if k == ordinal else k - (k > ordinal) for k in range(len(term.axes)))
    return rearranged(term, dims, source, axes, anchor)


def at_every_position(call: Call, term: Term) -> Term:
    """Copy a term that is computed at one end of the word to every position, by attention in which all keys tie."""
    if term.anchor is None:
        return term
    heads, rightmost = np.zeros(term.cell, np.int64), np.full(term.cell, term.anchor == "last")
    return Picked(term.dims, term.dtype, AttentionScores(call.name, None), term, heads, term.numbered(), rightmost)


def joined_dims(tensors: Sequence[Tensor], labels: Sequence[Labels], cell: Sequence[int]) -> Dims:
    """Return the result's dims, given its cell. Terms must agree on which positions each axis stands for."""
    dims: list[int | Span] = list(cell)
    for tensor, label in zip(tensors, labels, strict=True):
        for axis, span in zip(tensor.axes, tensor.spans, strict=True):
            if (to := label[axis]) is None:
                raise NoRule("mixes the values at different positions")
            if not isinstance(known := dims[to], Span):
                if known != 1:
                    raise NoRule(f"has the length {known} baked in")
            elif known.extra != span.extra or (None not in (known.start, span.start) and known != span):
                raise NoRule("pairs each position with another one")
            dims[to] = known if isinstance(known, Span) and span.start is None else span
    position_axes(dims)
    return tuple(dims)


def axis_map(tensor: Tensor, label: Labels, dims: Dims) -> tuple[int, ...]:
    if not tensor.axes:
        return ()
    ordinals: list[int | None] = [axis for axis, dim in enumerate(dims) if isinstance(dim, Span)]
    return tuple([ordinals.index(label[axis]) for axis in tensor.axes])


def joined_terms(
    call: Call, tensors: Sequence[Tensor], labels: Sequence[Labels], dims: Dims
) -> tuple[Dims, dict[str, Any]]:
    """Turn operands into terms. Return the result's dims, and the `args`, `maps` and `anchor` of its term."""
    maps = tuple(axis_map(tensor, label, dims) for tensor, label in zip(tensors, labels, strict=True))
    terms: list[Term] = []
    for tensor, axes in zip(tensors, maps, strict=True):
        if isinstance(tensor, Index):
            spans = spans_for(call, [dim for dim in dims if isinstance(dim, Span)]) if axes else []
            tensor = as_term(call, tensor, [spans[k] for k in axes])
            if isinstance(tensor, Bias) and len(spans) < 2:
                raise NoRule("takes a function of the position that is not periodic")
        if not isinstance(tensor, Term):
            raise NoRule("computes with a selection, or a reshaped tensor, in a way that is not plain attention")
        terms.append(tensor)
    anchors = {term.anchor for term in terms} - {None}
    if len(anchors) > 1 or any(term.varying for term in terms):
        terms, anchors = [at_every_position(call, term) for term in terms], set()
    if any(term.spans != tensor.spans for term, tensor in zip(terms, tensors, strict=True)):
        dims = joined_dims(terms, labels, [1 if isinstance(dim, Span) else dim for dim in dims])
    return dims, {"args": tuple(terms), "maps": maps, "anchor": anchors.pop() if anchors else None}


def term_of(call: Call, tensor: Tensor) -> Term:
    if isinstance(tensor, Term) and not (tensor.anchor and tensor.varying):
        return tensor
    term: Term = joined_terms(call, [tensor], [range(len(tensor.dims))], tensor.dims)[1]["args"][0]
    return term


def right_aligned(tensors: Sequence[Tensor]) -> list[Labels]:
    rank = max(len(tensor.dims) for tensor in tensors)
    return [range(rank - len(tensor.dims), rank) for tensor in tensors]


def identity(call: Call) -> list[Tensor]:
    if any(call.numbers(2) or [0]):  # the training flag of Dropout
        raise NoRule("is random")
    return [call.inputs[0]]


def shape(call: Call) -> list[Tensor]:
    sizes = sizes_of(call.inputs[0])
    if call.op == "Size":
        return [symbolic((), INT64, objects([ex.product(sizes)], ()))]
    sizes = sizes[call.attributes.get("start", 0) : call.attributes.get("end")]
    return [symbolic((len(sizes),), INT64, objects(sizes, [len(sizes)]))]


def transpose(call: Call) -> list[Tensor]:
    tensor = call.inputs[0]
    order = call.attributes.get("perm", range(len(tensor.dims))[::-1])
    dims = tuple(tensor.dims[axis] for axis in order)
    label = np.argsort(order).tolist()
    return [moved(tensor, dims, tensor.numbered().transpose(order), [ex.T[k] for k in axis_map(tensor, label, dims)])]


def reshape(call: Call) -> list[Tensor]:
    """Lift Reshape, Flatten, Squeeze and Unsqueeze."""
    tensor = call.inputs[0]
    old = list(sizes_of(tensor))
    if call.op == "Flatten":
        axis = call.attributes.get("axis", 1)
        new = [ex.product(old[:axis]), ex.product(old[axis:])]
    elif call.op == "Unsqueeze":
        axes, new = call.numbers(1, "axes") or [], old[:]
        for axis in sorted(axis % (len(old) + len(axes)) for axis in axes):
            new.insert(axis, 1)
    elif call.op == "Squeeze":
        if not call.numbers(1, "axes") and min(tensor.extras, default=0) < 0:
            raise NoRule("drops a position axis at the length where it has one entry")
        axes = call.numbers(1, "axes") or [axis for axis, size in enumerate(old) if size == 1]
        new = [size for axis, size in enumerate(old) if axis not in axes and axis - len(old) not in axes]
    else:
        copies = not call.attributes.get("allowzero")
        new = [old[axis] if size == 0 and copies else size for axis, size in enumerate(call.sizes(1) or [])]
    return [reshaped(tensor.inner if isinstance(tensor, Folded) else tensor, new)]


def _factors(size: Expr) -> tuple[int, list[int]]:
    """Factor a size into a number and position axes, each of which is given by its `extra`."""
    if line := ex.affine(size):
        if not line[0] or (line[0] > 0 and not line[1] % line[0]):
            return (line[0], [line[1] // line[0]]) if line[0] else (line[1], [])
    elif isinstance(size, tuple) and size[0] == "mul":
        (a, some), (b, others) = _factors(size[1]), _factors(size[2])
        return a * b, some + others
    raise NoRule("reshapes to a size that is not a multiple of the length")


def reshaped(tensor: Tensor, sizes: list[Expr]) -> Tensor:
    factors = [_factors(size) for size in sizes if size != -1]
    count, unused = math.prod(number for number, _ in factors), list(tensor.extras)
    for extra in (extra for _, extras in factors for extra in extras):
        if extra not in unused:
            raise NoRule("makes a position axis out of fixed ones")
        unused.remove(extra)
    total = math.prod(tensor.cell)
    if -1 in sizes and count and not total % count:
        factors.insert(sizes.index(-1), (total // count, unused))
    elif unused or count != total:
        raise NoRule("has a length baked into its shape")

    def runs(dims: Dims) -> list[int]:  # entries stay with their positions if these are unchanged
        cuts = [axis for axis, dim in enumerate(dims) if isinstance(dim, Span)]
        return [math.prod(dim for dim in dims[:cut] if isinstance(dim, int)) for cut in cuts]

    if all(not extras or (number == 1 and len(extras) == 1) for number, extras in factors):
        spans = iter(tensor.spans)
        dims = tuple(next(spans) if extras else number for number, extras in factors)
        if runs(dims) == runs(tensor.dims) and tuple(e for _, extras in factors for e in extras) == tensor.extras:
            return moved(tensor, dims, tensor.numbered().reshape([number for number, _ in factors]))
    found = tuple(ex.product([number, *map(ex.length, extras)]) for number, extras in factors)
    return Folded((1,) * len(found), tensor.dtype, tensor, found)


def expand(call: Call) -> list[Tensor]:
    """Lift Expand and Tile."""
    tensor = call.inputs[0]
    sizes = call.sizes(1) or []
    if call.op == "Expand" and len(sizes) == 1 and not tensor.dims and len(extras := _factors(sizes[0])[1]) == 2:
        square = moved(tensor, tuple(map(Span, extras)), np.zeros((1, 1), np.int64))
        return [reshaped(square, sizes)]
    wanted = Tensor(tuple(map(dim_of, sizes)), INT64)
    labels = right_aligned([tensor, wanted])
    if call.op == "Tile":
        if any(wanted.dims[axis] != 1 for axis in tensor.axes):
            raise NoRule("repeats the sequence")
        source = np.tile(tensor.numbered(), wanted.cell)
    else:
        source = np.broadcast_to(tensor.numbered(), np.broadcast_shapes(tensor.cell, wanted.cell))
    dims = joined_dims([tensor, wanted], labels, source.shape)
    return [moved(tensor, dims, source, [ex.T[k] for k in axis_map(tensor, labels[0], dims)])]


def constant_of_shape(call: Call) -> list[Tensor]:
    fill = call.attributes.get("value")
    value = np.zeros((), np.float32) if fill is None else onnx.numpy_helper.to_array(fill).reshape(())
    wanted = Tensor(tuple(map(dim_of, call.sizes(0) or [])), value.dtype)
    return [moved(constant(value), wanted.dims, np.broadcast_to(np.int64(0), wanted.cell), [])]


def split(call: Call) -> list[Tensor]:
    tensor, axis, parts = call.inputs[0], call.axis(), len(call.node.output)
    if axis in tensor.axes or isinstance(tensor, Folded):
        raise NoRule("splits the sequence")
    sizes = call.numbers(1, "split") or [-(-tensor.dims[axis] // parts)] * parts
    pieces = np.split(tensor.numbered(), np.cumsum(sizes)[:-1], axis)
    return [moved(tensor, with_dim(tensor.dims, axis, piece.shape[axis]), piece) for piece in pieces]


def sequence_at(call: Call) -> list[Tensor]:
    """Lift SequenceAt. A SplitToSequence only hands on its call, for the SequenceAt to read."""
    if call.op == "SplitToSequence":
        return [Pieces((), call.inputs[0].dtype, call)]
    whole, (index,) = call.inputs[0].call, call.numbers(1) or []
    tensor, axis, sizes = whole.inputs[0], whole.axis(), whole.numbers(1)
    if axis in tensor.axes:
        raise NoRule("splits the sequence")
    step = 1 if sizes is None else None if whole.inputs[1].dims else sizes[0]
    cuts = np.arange(step, tensor.cell[axis], step) if step else np.cumsum(sizes or [])[:-1]
    piece = np.split(tensor.numbered(), cuts, axis)[index]
    if sizes is None and not whole.attributes.get("keepdims", 1):
        return [moved(tensor, tensor.dims[:axis] + tensor.dims[axis + 1 :], piece.squeeze(axis))]
    return [moved(tensor, with_dim(tensor.dims, axis, piece.shape[axis]), piece)]


def with_dim(dims: Dims, axis: int, dim: int | Span) -> Dims:
    return (*dims[:axis], dim, *dims[axis + 1 :])


def flipped(tensor: Tensor, axis: int) -> Tensor:
    ordinal = tensor.axes.index(axis)
    span, indices = tensor.spans[ordinal], list(ex.T[: len(tensor.axes)])
    if isinstance(tensor, Index):
        indices[ordinal] = ex.mirrored(indices[ordinal], span.extra)
    elif span.start is not None:
        span = replace(span, flipped=not span.flipped)
    return moved(tensor, with_dim(tensor.dims, axis, span), tensor.numbered(), indices)


def _renaming(tensor: Tensor, label: Labels, dims: Dims) -> dict[Expr, Expr]:
    return {old: ex.T[k] for old, k in zip(ex.T, axis_map(tensor, label, dims), strict=False) if old != ex.T[k]}


def index_exprs(tensor: Index, label: Labels, dims: Dims) -> Array:
    """Return an operand's expressions, in terms of the position axes of the result."""
    values = _renaming(tensor, label, dims)
    return entrywise(lambda e: ex.substitute(e, values), tensor.written) if values else tensor.written


def index_basis(tensor: Index, label: Labels, dims: Dims) -> frozenset[Expr]:
    """Return an operand's determinants, in terms of the position axes of the result."""
    values = _renaming(tensor, label, dims)
    return frozenset(ex.substitute(e, values) for e in tensor.determinants) if values else tensor.determinants
