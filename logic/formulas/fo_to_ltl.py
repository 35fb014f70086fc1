"""First-order sentences that are temporal formulas in disguise: each quantifier looks along the word from one position.

They include all that starfree writes. They need no automaton, so their size is no obstacle.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field

from starfree.logic.formulas.fo import ENDS, Fo, parts_of
from starfree.logic.ltl import FALSE, TRUE, Formula, any_of, fold, negate

_CONNECTIVES = ("!", "&", "|", "<->")
_WIDEST = 64  # offsets that are listed one by one


def fo_to_ltl(sentence: Fo) -> tuple[Formula, bool] | None:
    """An equivalent formula and whether it is read at the last position, or None if the sentence has another shape."""
    parts = parts_of(sentence)
    here: dict[Fo, Formula] = {}  # the value of a part at the position of its one free variable
    for part in parts:
        if len(part.free) <= 1 and (value := _here(part, here)) is not None:
            here[part] = value
    readings = [(value, last) for last in (True, False) if (value := _at_end(parts, here, last)) is not None]
    return min(readings, key=lambda found: found[0].has_future if found[1] else found[0].has_past, default=None)


def _here(part: Fo, here: dict[Fo, Formula]) -> Formula | None:
    if part.op == "holds":
        return part.test
    if part.op == "after":
        return TRUE if part.gap <= 0 else FALSE
    if part.op == "exists" and part.variables[0] in part.args[0].free:
        return _quantifier(part, here)
    if not all(arg in here for arg in part.args):
        return None
    return fold(part.op, *(here[arg] for arg in part.args)) if part.op in _CONNECTIVES else here[part.args[0]]


def _at_end(parts: list[Fo], here: dict[Fo, Formula], last: bool) -> Formula | None:
    """The sentence as seen from one end of the word."""
    somewhere, onward = ("O", "Y") if last else ("F", "X")
    values: dict[Fo, Formula] = {}
    for part in parts:
        if not part.free <= ENDS:
            continue
        if part.op in _CONNECTIVES and all(arg in values for arg in part.args):
            values[part] = fold(part.op, *(values[arg] for arg in part.args))
        elif part.op in ("call", "exists") and part.args[0] in values:
            values[part] = values[part.args[0]]
        elif part.op == "exists" and not part.free and part.args[0] in here:
            values[part] = fold(somewhere, here[part.args[0]])
        elif part in here and ("first" if last else "last") in part.free:
            values[part] = fold(somewhere, fold("&", negate(fold(onward, TRUE)), here[part]))
        elif part in here:
            values[part] = here[part]
    return values.get(parts[-1])


@dataclass
class _Conjuncts:
    """What a quantifier's body says of its variable y."""

    tests: dict[str, Formula] = field(default_factory=lambda: defaultdict(lambda: TRUE))  # of each variable
    offsets: dict[str, tuple[float, float]] = field(default_factory=lambda: defaultdict(lambda: (-math.inf, math.inf)))
    absent: list[Fo] = field(default_factory=list)  # negated quantifiers over two variables


def _conjuncts(quantifier: Fo, here: dict[Fo, Formula]) -> _Conjuncts | None:
    """`offsets[x]` bounds y - x."""
    (y,), found = quantifier.variables, _Conjuncts()
    stack = [(quantifier.args[0], True)]
    while stack:
        part, positive = stack.pop()
        if part in here:
            x = next(iter(part.free), y)
            found.tests[x] = fold("&", found.tests[x], here[part] if positive else negate(here[part]))
        elif part.op == "!":
            stack.append((part.args[0], not positive))
        elif part.op == ("&" if positive else "|"):
            stack += [(arg, positive) for arg in reversed(part.args)]
        elif part.op == "after" and y in part.variables:
            before, after = part.variables if positive else part.variables[::-1]
            gap = part.gap if positive else 1 - part.gap
            x = before if after == y else after
            low, high = found.offsets[x]
            found.offsets[x] = (max(low, gap), high) if after == y else (low, min(high, -gap))
        elif part.op == "exists" and not positive:
            found.absent.append(part)
        else:
            return None
    return found


def _quantifier(part: Fo, here: dict[Fo, Formula]) -> Formula | None:
    if (body := _conjuncts(part, here)) is None:
        return None
    (y,), x = part.variables, next(iter(part.free), "")
    goal, (low, high) = body.tests[y], body.offsets[x]
    if not body.absent:
        reached = _within(goal, low, high)
    elif len(body.absent) == 1 and body.absent[0].free == {x, y}:
        reached = _since_or_until(goal, body.absent[0], x, y, (low, high), here)
    else:
        return None
    return None if reached is None else fold("&", body.tests[x], reached)


def _within(goal: Formula, low: float, high: float) -> Formula | None:
    """`goal` holds at some offset from `low` to `high`."""
    options = []
    if low == -math.inf:
        options.append(_shift(fold("O", goal), int(min(high, 0))))
        low = 1
    if high == math.inf:
        options.append(_shift(fold("F", goal), int(max(low, 0))))
        high = -1
    if high - low > _WIDEST:
        return None
    return any_of([*options, *(_shift(goal, k) for k in range(int(low), int(high) + 1))])


def _since_or_until(
    goal: Formula, absent: Fo, x: str, y: str, offsets: tuple[float, float], here: dict[Fo, Formula]
) -> Formula | None:
    body = _conjuncts(absent, here)
    if body is None or body.absent or set(body.tests) - set(absent.variables) or body.offsets[x] != offsets:
        return None
    keep, (low, high) = negate(body.tests[absent.variables[0]]), offsets
    if low == -math.inf and high <= 0 and body.offsets[y] == (1, math.inf):
        return _shift(fold("S", keep, goal), int(high))
    if high == math.inf and low >= 0 and body.offsets[y] == (-math.inf, -1):
        return _shift(fold("U", keep, goal), int(low))
    return None


def _shift(formula: Formula, offset: int) -> Formula:
    for _ in range(abs(offset)):
        formula = fold("X" if offset > 0 else "Y", formula)
    return formula
