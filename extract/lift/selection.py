"""Rules for operators that work along the positions: where scores become choices, and choices fetch values.

A maximum over the keys opens a contest. From there on, choices are expressions, and z3 decides whether an index
or a one-hot row means "the first top score" or "the last", however the graph spelled it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from starfree.base.arrays import Array, Ints
from starfree.extract.lift import expressions as ex
from starfree.extract.lift import prove
from starfree.extract.lift.arithmetic import compute, keeps_exact
from starfree.extract.lift.expressions import Expr, choose, make
from starfree.extract.lift.layout import INT64, at_end, everywhere, joined_terms, moved, reshaped, with_dim
from starfree.extract.lift.network import Contest, Dims, Mixed, NoRule, Picked, Shares, Span, Tensor, Term
from starfree.extract.lift.operators import mixed_axes
from starfree.extract.lift.tensors import Call, Index, entrywise, objects, sizes_of, symbolic

NOT_A_CHOICE = "weighs or indexes positions in a way that is not the first or last top score"


def term_of(call: Call, tensor: Tensor) -> Term:
    term: Term = joined_terms(call, [tensor], [range(len(tensor.dims))], tensor.dims)[1]["args"][0]
    return term


def open_contest(call: Call, tensor: Tensor, axis: int) -> tuple[Contest, Array]:
    """The contest along `axis`, and the head expression of each entry of the cell."""
    lifting, score, key = call.lifting, everywhere(call, term_of(call, tensor)), tensor.axes.index(axis)
    if isinstance(score, Shares) and score.kind == "softmax" and score.contest.key == key and score.contest.score:
        contest, heads = open_contest(call, score.contest.score, axis)
        contest.compared_after_softmax = True
        contest.softened.append(score.contest.score)
        return contest, heads
    if (score, key) not in lifting.contests:
        span = score.spans[key]
        lifting.whole += [(call.name, each) for each in score.spans if each.start is not None or each is span]
        contest, start = Contest(call.name, score, key), len(lifting.heads)
        lifting.heads += [(contest, head) for head in range(contest.heads)]
        names: list[Expr] = [("head", start + head, span.extra) for head in range(contest.heads)]
        lifting.contests[score, key] = contest, objects(names, score.cell)
    return lifting.contests[score, key]


def query_of(contest: Contest) -> Expr:
    """The query's index, in terms of the position axes of the scores."""
    return 0 if contest.query is None else ex.T[contest.query]


def _winners(call: Call, tensor: Tensor, axis: int, end: str) -> Array:
    """The index of the `end` top score along `axis`, in terms of the position axes of `tensor`."""
    if isinstance(tensor, Index) and tensor.selects and tensor.exprs is not None:
        return entrywise(lambda e: _peak(e, tensor, axis, end)[0], tensor.exprs)
    contest, heads = open_contest(call, tensor, axis)
    return entrywise(lambda head: (end, head, query_of(contest)), heads)


def _candidates(e: Expr, tensor: Tensor, axis: int) -> list[Expr]:
    """The indices along `axis` at which a row of choices can stand out."""
    key = ex.T[tensor.axes.index(axis)]
    rows = dict.fromkeys(part[1:3] for part in ex.parts(e) if part[0] in ex.CHOICES and key not in ex.parts(part[2]))
    ends: list[Expr] = [(end, *row) for row in rows for end in ("first", "last")]
    return ends + [ex.mirrored(end, tensor.extras[tensor.axes.index(axis)]) for end in ends]


def _peak(e: Expr, tensor: Tensor, axis: int, end: str | None, least: bool = False) -> tuple[Expr, Expr]:
    """Where a row of choices has its maximum (the `end` one, if it has several), and the value there."""
    key = ex.T[tensor.axes.index(axis)]
    for winner in _candidates(e, tensor, axis):
        top = ex.substitute(e, {key: winner})
        below, above = (make("lt", top, e), make("lt", e, top)) if least else (make("lt", e, top), make("lt", top, e))
        must_lose = 0 if end is None else make("lt", key, winner) if end == "first" else make("lt", winner, key)
        if prove.always(choose(must_lose, below, make("eq", above, 0)), tensor.extras):
            return winner, top
    raise NoRule(NOT_A_CHOICE)


def only_entry(e: Expr, tensor: Tensor, axis: int, one_hot: bool) -> Expr | None:
    """The index outside which a row of choices is 0; if `one_hot`, it is 1 there."""
    key = ex.T[tensor.axes.index(axis)]
    for winner in _candidates(e, tensor, axis):
        if prove.always(
            choose(make("eq", key, winner), make("eq", e, 1) if one_hot else 1, make("eq", e, 0)), tensor.extras
        ):
            return winner
    return None


def tied_part(e: Expr, tensor: Tensor, axis: int) -> tuple[Expr, ...] | None:
    """`tied(head, i, j)`, if the row is that, with j running along `axis` in either direction."""
    ordinal = tensor.axes.index(axis)
    key, extra = ex.T[ordinal], tensor.extras[ordinal]
    for part in ex.parts(e):
        if part[0] == "tied" and part[1][2] == extra and key not in ex.parts(part[2]):
            for at in (key, ex.mirrored(key, extra)):
                if prove.always_equal(e, tied := (*part[:3], at), tensor.extras):
                    return tied
    return None


def _reduced(tensor: Tensor, axis: int, exprs: Array, dtype: np.dtype[np.generic]) -> Index:
    """Expressions that no longer use `axis`, as a tensor in which it has length 1."""
    renamed = {ex.T[1]: ex.T[0]} if axis == tensor.axes[0] else {}
    return symbolic(with_dim(tensor.dims, axis, 1), dtype, entrywise(lambda e: ex.substitute(e, renamed), exprs))


def _negated(call: Call, tensor: Tensor) -> Tensor:
    if tensor.dtype.kind not in "if":
        raise NoRule(f"takes a minimum of {tensor.dtype}")
    if tensor not in call.lifting.negations:
        call.lifting.negations[tensor] = compute(call.instead("Neg", tensor))[0]
    return call.lifting.negations[tensor]


def _key_axis(call: Call) -> int | None:
    """The position axis that the operator works along, if any."""
    tensor, axes = call.inputs[0], mixed_axes(call)
    along = [axis for axis in axes if axis in tensor.axes]
    if along and not isinstance(tensor, Index | Term):
        raise NoRule(NOT_A_CHOICE)
    if along and any(tensor.dims[axis] != 1 for axis in axes if axis != along[-1]):
        raise NoRule("works along positions and another axis at once")
    return along[-1] if along else None


def kept(call: Call, tensor: Tensor) -> Tensor:
    """Drop the reduced axes, unless the node keeps them."""
    axes = [] if call.attributes.get("keepdims", 1) else mixed_axes(call)
    return (
        reshaped(tensor, [size for axis, size in enumerate(sizes_of(tensor)) if axis not in axes]) if axes else tensor
    )


def arg_extreme(call: Call) -> list[Tensor]:
    """ArgMax, ArgMin and TopK(1)."""
    tensor, axis, given = call.inputs[0], _key_axis(call), call.attributes
    if axis is None:
        return compute(call)
    if call.op == "TopK" and call.numbers(1) != [1]:
        raise NoRule("takes more than one key")
    least = call.op == "ArgMin" or not given.get("largest", 1)
    end = "last" if given.get("select_last_index") else "first"
    index = _reduced(tensor, axis, _winners(call, _negated(call, tensor) if least else tensor, axis, end), INT64)
    return [_extreme(call, tensor, axis, least), index] if call.op == "TopK" else [kept(call, index)]


def hardmax(call: Call) -> list[Tensor]:
    tensor, axis = call.inputs[0], _key_axis(call)
    if axis is None:
        return compute(call)
    key = ex.T[tensor.axes.index(axis)]
    return [
        symbolic(
            tensor.dims, tensor.dtype, entrywise(lambda at: make("eq", key, at), _winners(call, tensor, axis, "first"))
        )
    ]


def softmax(call: Call) -> list[Tensor]:
    tensor, axis = call.inputs[0], _key_axis(call)
    if axis is None:
        return compute(call)
    score = everywhere(call, term_of(call, tensor))
    return [shares(call, Contest(call.name, score, tensor.axes.index(axis)), "softmax")]


def shares(call: Call, contest: Contest, kind: str) -> Shares:
    score = contest.score
    assert score and kind in ("softmax", "average")
    if contest.key not in score.varying:
        raise NoRule("has scores that do not depend on the key")
    call.lifting.whole += [(call.name, span) for span in score.spans if span.start is not None]
    axes = tuple(range(len(score.axes)))
    return Shares(
        score.dims, score.dtype, contest, "softmax" if kind == "softmax" else "average", args=(score,), maps=(axes,)
    )


def reduce_extreme(call: Call) -> list[Tensor]:
    axis = _key_axis(call)
    return compute(call) if axis is None else [kept(call, _extreme(call, call.inputs[0], axis, call.op == "ReduceMin"))]


def _extreme(call: Call, tensor: Tensor, axis: int, least: bool) -> Tensor:
    if isinstance(tensor, Index) and tensor.exprs is not None:
        key = ex.T[tensor.axes.index(axis)]
        tops = entrywise(lambda e: _peak(e, tensor, axis, None, least)[1] if key in ex.parts(e) else e, tensor.exprs)
        return _reduced(tensor, axis, tops, tensor.dtype)
    term = term_of(call, tensor)
    contest = open_contest(call, _negated(call, term) if least else term, axis)[0]
    anchor = "last" if contest.query is None else None
    cell = term.numbered()
    # If the term is pairwise this is no value that a head can fetch, and it serves only to be compared with.
    top = Picked(with_dim(term.dims, axis, 1), term.dtype, contest, term, cell, cell, cell < 0, anchor=anchor)
    call.lifting.tops[top] = least
    return top


def cumulative_sum(call: Call) -> list[Tensor]:
    tensor, axis = call.inputs[0], _key_axis(call)
    if axis is None:
        return compute(call)
    if not isinstance(tensor, Index) or tensor.exprs is None:
        raise NoRule("counts along the sequence")
    ordinal, reverse = tensor.axes.index(axis), bool(call.attributes.get("reverse"))
    key, extra = ex.T[ordinal], tensor.extras[ordinal]

    def running(e: Expr) -> Expr:
        if key not in ex.parts(e):
            found = make("mul", e, make("add", ex.mirrored(key, extra) if reverse else key, 1))
        elif tied := tied_part(e, tensor, axis):
            found = ("count", *tied[1:])
            if (tied[3] != key) != reverse:
                found = make("add", make("sub", ("total", *tied[1:3]), found), tied)
        else:
            raise NoRule("counts along the sequence")
        return make("sub", found, e) if call.attributes.get("exclusive") else found

    exprs = entrywise(running, tensor.exprs)
    if not keeps_exact(call, exprs, tensor.dims, tensor.dtype):
        raise NoRule(f"counts in {tensor.dtype}")
    return [symbolic(tensor.dims, tensor.dtype, exprs)]


def sum_of_choices(call: Call) -> Tensor:
    """ReduceSum along positions, of a tensor with no token in it."""
    tensor, axis = call.inputs[0], _key_axis(call)
    assert axis is not None
    ordinal = tensor.axes.index(axis)

    def total(e: Expr) -> Expr:
        if ex.T[ordinal] not in ex.parts(e):
            return make("mul", e, ex.length(tensor.extras[ordinal]))
        if tied := tied_part(e, tensor, axis):
            return ("total", *tied[1:3])
        if winner := only_entry(e, tensor, axis, one_hot=False):
            return ex.substitute(e, {ex.T[ordinal]: winner})
        raise NoRule("counts along the sequence")

    exprs = None if tensor.exprs is None else entrywise(total, tensor.exprs)
    if exprs is None or not keeps_exact(call, exprs, tensor.dims, tensor.dtype):
        raise NoRule("counts along the sequence")
    return kept(call, _reduced(tensor, axis, exprs, tensor.dtype))


def mean(call: Call) -> Tensor:
    """ReduceMean along positions, of a term."""
    term, axis = term_of(call, call.inputs[0]), _key_axis(call)
    assert axis is not None
    if term.in_row or term.varying != [term.axes.index(axis)]:
        raise NoRule("averages a pairwise tensor")
    call.lifting.whole.append((call.name, term.spans[term.varying[0]]))
    dims, cell = with_dim(term.dims, axis, 1), term.numbered()
    return kept(call, Mixed(dims, term.dtype, Contest(call.name, None), term, 0 * cell, cell, None, anchor="last"))


def fetch(call: Call, value: Term, ordinal: int, dims: Dims, indices: Array, source: Ints) -> Tensor:
    """Entry k is entry `source[k]` of `value`, at `indices[k]` along its position axis `ordinal`.

    The indices are expressions in the position axes of `dims`, and `value` varies along no other axis.
    """
    span, spans = value.spans[ordinal], [dim for dim in dims if isinstance(dim, Span)]
    extras, distinct = tuple(each.extra for each in spans), list(dict.fromkeys(indices.flat))
    if not any(map(ex.heads_in, distinct)):
        return _reindexed(call, value, ordinal, dims, distinct, source)
    if value.in_row:
        raise NoRule("fetches from a pairwise tensor")
    meanings = {e: _meaning(call, e, span, extras) for e in distinct}
    (contest, query), *others = {(contest, query) for contest, query, _, _ in meanings.values()}
    if others:
        raise NoRule("fetches by the choices of several contests at once")
    call.lifting.whole.append((call.name, span))
    spans = [Span(each.extra) for each in spans]
    if query:
        spans[query[0]] = query[1]
    placed = iter(spans)
    dims = tuple(next(placed) if isinstance(dim, Span) else dim for dim in dims)
    head, rightmost = (np.array([meanings[e][k] for e in indices.flat]).reshape(source.shape) for k in (2, 3))
    return Picked(dims, value.dtype, contest, value, head, source, rightmost, anchor=None if query else "last")


def _meaning(
    call: Call, index: Expr, span: Span, extras: tuple[int, ...]
) -> tuple[Contest, tuple[int, Span] | None, int, bool]:
    """The contest whose winner `index` is along `span`, the axis of its queries, the head, and its tie rule."""
    for name in ex.heads_in(index):
        contest, head = call.lifting.heads[name[1]]
        assert contest.score
        keys = contest.score.spans[contest.key]
        queries: dict[Expr, tuple[int, Span] | None] = {0: None}
        if contest.query is not None:
            along = contest.score.spans[contest.query]
            queries = {t: (k, along) for k, t in enumerate(ex.T[: len(extras)]) if extras[k] == along.extra}
            back = replace(along, flipped=not along.flipped)
            queries |= {ex.mirrored(t, along.extra): (at[0], back) for t, at in queries.items() if at}
        for written in {part[2] for part in ex.parts(index) if part[0] in ex.CHOICES}:
            for query in (query for query in queries if prove.always_equal(written, query, extras)):
                for end in ("first", "last"):
                    winner: Expr = (end, name, written)
                    winner = winner if keys.flipped == span.flipped else ex.mirrored(winner, keys.extra)
                    if keys.extra == span.extra and prove.always_equal(index, winner, extras):
                        return contest, queries[query], head, (end == "last") != keys.flipped
    raise NoRule(NOT_A_CHOICE)


def _reindexed(call: Call, value: Term, ordinal: int, dims: Dims, indices: Sequence[Expr], source: Ints) -> Tensor:
    """A fetch that no head takes part in: the first position, the last, the same one, or its mirror."""
    span, free = value.spans[ordinal], Tensor(dims, value.dtype)

    def means(e: Expr) -> bool:
        return all(prove.always_equal(index, e, free.extras) for index in indices)

    for end, index in (("first", 0), ("last", ex.length(span.extra - 1))):
        if means(index):
            kept_axes = with_dim(value.dims, value.axes[ordinal], 1)
            one = at_end(call, value, ordinal, "first" if end == "first" else "last", kept_axes, value.numbered())
            return moved(one, dims, source, [0] * len(one.axes))
    for k, axis in enumerate(free.axes):
        for flip, index in ((False, ex.T[k]), (True, ex.mirrored(ex.T[k], span.extra))):
            if free.extras[k] == span.extra and means(index):
                along = replace(span, flipped=span.flipped != flip)
                return moved(
                    value,
                    with_dim(dims, axis, along),
                    source,
                    [ex.T[k] if at == ordinal else 0 for at in range(len(value.axes))],
                )
    raise NoRule("fetches from another position by its number")
