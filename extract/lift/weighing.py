"""Rules for sums over the keys, and for entry-wise operators whose operands are scores and choices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx

from starfree.base.arrays import Array
from starfree.extract.lift import expressions as ex
from starfree.extract.lift import prove, selection
from starfree.extract.lift.arithmetic import compute
from starfree.extract.lift.expressions import Expr, make
from starfree.extract.lift.layout import Labels, axis_map, joined_dims, right_aligned
from starfree.extract.lift.levels import Levels
from starfree.extract.lift.network import (
    Contest,
    Mixed,
    NoRule,
    Picked,
    Rearranged,
    Shares,
    Span,
    Tensor,
    Term,
    terms_below,
)
from starfree.extract.lift.operators import mixed_axes, subscripts
from starfree.extract.lift.tensors import Call, Deferred, Index, constant, entrywise, symbolic, value_of

COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")


def _is_choice(tensor: Tensor) -> bool:
    return isinstance(tensor, Index) and tensor.selects


def entrywise_operator(call: Call) -> list[Tensor]:
    op, operands = call.op, call.operands
    if op == "CastLike":
        return entrywise_operator(
            call.instead("Cast", operands[0], to=onnx.helper.np_dtype_to_tensor_dtype(operands[1].dtype))
        )
    if op == "Cast" and onnx.helper.tensor_dtype_to_np_dtype(call.attributes["to"]) == operands[0].dtype:
        return [operands[0]]
    if op in COMPARISONS and (found := _compared_with_top(call)):
        return [found]
    if op in ("Add", "Sub") and (found := _straight_through(call)):
        return [found]
    if op == "Div" and all(map(_is_choice, operands)):
        return [_average(call)]
    if op == "Mul" or (op == "Where" and np.all(np.equal(value_of(operands[2]), 0))):
        for choice, term in (operands[:2], operands[1::-1]):
            if _is_choice(choice) and isinstance(term, Term):
                cell = np.broadcast_shapes(*(operand.cell for operand in operands))
                dims = joined_dims([choice, term], right_aligned([choice, term], len(cell)), cell)
                return [Deferred(dims, term.dtype, "Mul", choice, term)]
    return compute(call)


def _compared_with_top(call: Call) -> Tensor | None:
    """Scores compared with their own maximum or minimum along the keys."""
    for swapped, (score, other) in enumerate((call.operands, call.operands[::-1])):
        top = other.args[0] if isinstance(other, Rearranged) and len(other.args) == 1 else other
        if not isinstance(top, Picked) or top not in call.lifting.tops or top.value is not score:
            continue
        contest, labels = top.contest, right_aligned([score, other])
        source = other.source if other is not top else top.numbered()
        if len(other.dims) > len(score.dims) or not np.array_equal(
            np.broadcast_to(source, score.cell), score.numbered()
        ):
            continue
        if contest.query is not None:
            own = other.maps[0][0] if other is not top else 0
            if own is None or axis_map(other, labels[1], score.dims)[own] != contest.query:
                continue
        joined_dims([score, other], labels, score.cell)
        # Put on one side so that the score is at most the top.
        rises = call.op.startswith("Greater") ^ bool(swapped) ^ call.lifting.tops[top]
        if call.op != "Equal" and rises != call.op.endswith("Equal"):
            continue
        assert contest.score
        heads, at = (
            call.lifting.contests[contest.score, contest.key][1],
            (selection.query_of(contest), ex.T[contest.key]),
        )
        wanted = int(call.op.endswith("Equal"))
        exprs = entrywise(
            lambda head, at=at, wanted=wanted: ("tied", head, *at) if wanted else make("eq", ("tied", head, *at), 0),
            heads,
        )
        return symbolic(score.dims, np.dtype(bool), exprs)
    return None


def _straight_through(call: Call) -> Tensor | None:
    """`(hard - soft) + soft` and `hard + (soft - soft)` are exactly `hard`, for 0 or 1 and a softmax that is finite.

    With p in [0, 1], 1 - p is off by at most half a unit in the last place of the numbers below 1, and adding p
    rounds back to 1. `(hard + soft) - soft` has no such guarantee.
    """
    a, b = call.operands
    if call.op == "Sub":
        if not isinstance(b, Shares) or b.kind != "softmax" or not (a is b or _is_choice(a)):
            return None
        return Deferred(b.dims, b.dtype, "Sub", a, b)
    for difference, other in ((a, b), (b, a)):
        if isinstance(difference, Deferred) and difference.op == "Sub":
            soft = difference.term
            assert isinstance(soft, Shares) and soft.contest.score
            hard = other if difference.left is soft else difference.left if other is soft else None
            if not isinstance(hard, Index) or hard.exprs is None or (hard.cell, hard.axes) != (soft.cell, soft.axes):
                return None
            contests = {call.lifting.heads[head[1]][0] for e in hard.determinants for head in ex.heads_in(e)}
            if len(contests) != 1 or not all(map(ex.is_boolean, hard.determinants)):
                return None
            (contest,) = contests
            if not contest.score or (contest.score.dims, contest.key) != (soft.dims, soft.contest.key):
                return None
            contest.softened.append(soft.contest.score)
            return hard
    return None


def _average(call: Call) -> Tensor:
    """`tied / total`: the weights of average-hard attention."""
    tied, total = call.operands
    for contest, heads in call.lifting.contests.values():
        score, query = contest.score, selection.query_of(contest)
        assert score
        if (
            (score.cell, score.axes, score.cell) != (tied.cell, tied.axes, total.cell)
            or tied.exprs is None
            or total.exprs is None
        ):
            continue
        renamed = {ex.T[own]: ex.T[k] for own, k in enumerate(axis_map(total, range(len(total.dims)), tied.dims))}
        if all(
            ex.heads_in(a) == {head}
            and prove.always_equal(a, ("tied", head, query, ex.T[contest.key]), tied.extras)
            and prove.always_equal(ex.substitute(b, renamed), ("total", head, query), tied.extras)
            for a, b, head in zip(tied.exprs.flat, total.exprs.flat, heads.flat, strict=True)
        ):
            return selection.shares(call, contest, "average")
    raise NoRule(selection.NOT_A_CHOICE)


def reduce_sum(call: Call) -> list[Tensor]:
    """ReduceSum and ReduceMean."""
    tensor, axes = call.inputs[0], mixed_axes(call)
    if not set(axes) & set(tensor.axes):
        return compute(call)
    if call.op == "ReduceMean":
        return [selection.mean(call)]
    if isinstance(tensor, Index):
        return [selection.sum_of_choices(call)]
    if not isinstance(tensor, Deferred) or tensor.op != "Mul":
        raise NoRule("adds up the values at different positions")
    names = "".join(chr(ord("a") + axis) for axis in range(len(tensor.dims)))
    output = "".join("-" if axis in axes else name for axis, name in enumerate(names))
    factors = [tensor.left, tensor.term]
    return [
        selection.kept(call, _weighted(call, factors, [names[len(names) - len(x.dims) :] for x in factors], output))
    ]


def product(call: Call) -> list[Tensor]:
    inputs, output = subscripts(call)
    operands = call.operands
    if all(each[axis] in output for operand, each in zip(operands, inputs, strict=False) for axis in operand.axes):
        return compute(call)
    if len(operands) != 2 or call.attributes.get("alpha", 1) != 1 or call.op in ("FusedGemm", "MatMulInteger"):
        raise NoRule("adds up the values at different positions")
    scaled = next((x for x in operands if isinstance(x, Levels) and x.values[0] == 0), None)
    if scaled is None:
        return [_weighted(call, operands, inputs, output)]
    picked = _weighted(call, [scaled.choice if x is scaled else x for x in operands], inputs, output)
    return compute(call.instead("Mul", picked, constant(np.array(scaled.values[1]))))  # the sum's one term


def _shares_in(tensor: Tensor) -> list[Shares]:
    in_row = isinstance(tensor, Term) and tensor.in_row
    return [term for term in terms_below([tensor], False) if isinstance(term, Shares)] if in_row else []  # type: ignore[list-item]


def _weighted(call: Call, factors: Sequence[Tensor], inputs: Sequence[str], output: str) -> Tensor:
    """The sum over the keys of weights times values. A "-" in `output` is an axis of length 1."""
    if not (_is_choice(factors[0]) or _shares_in(factors[0])):
        factors, inputs = factors[::-1], inputs[::-1]
    weights = factors[0]
    if not (_is_choice(weights) or _shares_in(weights)):
        raise NoRule("adds up the values at different positions")
    value = selection.term_of(call, factors[1])
    summed = [
        [axis for axis, name in enumerate(each) if name not in output and x.dims[axis] != 1]
        for x, each in zip(factors, inputs, strict=True)
    ]
    if [len(axes) for axes in summed] != [1, 1] or summed[0][0] not in weights.axes or summed[1][0] not in value.axes:
        raise NoRule("sums over more than the keys")
    (key,), (along,) = summed
    ordinal = value.axes.index(along)
    if inputs[0][key] != inputs[1][along] or value.varying != [ordinal]:
        raise NoRule("weighs values that depend on more than the key")

    labels: list[Labels] = [[output.index(name) if name in output else None for name in each] for each in inputs]
    rows, source = np.broadcast_arrays(
        *(_placed(x.numbered(), label, len(output)) for x, label in zip((weights, value), labels, strict=True))
    )
    rest = [
        Tensor(tuple(1 if to is None else dim for dim, to in zip(x.dims, label, strict=True)), x.dtype)
        for x, label in zip((weights, value), labels, strict=True)
    ]
    dims = joined_dims(rest, labels, source.shape)
    if isinstance(weights, Term):
        return _mixed(call, weights, key, value, dims, rows, source)

    assert isinstance(weights, Index)
    queries = [t for t, axis in zip(ex.T, weights.axes, strict=False) if axis != key]
    renamed = {t: ex.T[k] for t, k in zip(queries, axis_map(rest[0], labels[0], dims), strict=True)}

    def winner(e: Expr) -> Expr:
        if (found := selection.only_entry(e, weights, key, one_hot=True)) is None:
            raise NoRule(selection.NOT_A_CHOICE)
        return ex.substitute(found, renamed)

    if weights.exprs is None:
        raise NoRule(selection.NOT_A_CHOICE)
    return selection.fetch(call, value, ordinal, dims, entrywise(winner, weights.exprs).ravel()[rows], source)


def _placed(cell: Array, label: Labels, rank: int) -> Array:
    """The cell with its axes where `label` puts them. Those that it drops have length 1."""
    shape = [1] * rank
    for size, to in zip(cell.shape, label, strict=True):
        if to is not None:
            shape[to] = size
    return cell.transpose(np.argsort([rank if to is None else to for to in label])).reshape(shape)


def _mixed(
    call: Call, weights: Term, key: int, value: Term, dims: tuple[int | Span, ...], rows: Array, source: Array
) -> Tensor:
    found, *others = _shares_in(weights)
    contest: Contest = found.contest
    if (
        others
        or weights.dims != found.dims
        or found.axes[contest.key] != key
        or found.dims[key] != value.spans[value.varying[0]]
    ):
        raise NoRule("weighs values by something other than a function of one softmax or average")
    return Mixed(
        dims, value.dtype, contest, value, rows, source, weights, anchor="last" if contest.query is None else None
    )
