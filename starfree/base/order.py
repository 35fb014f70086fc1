"""The order in which formulas, programs and networks are evaluated."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def operands_first(roots: Iterable[Node], operands: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """Each node of an acyclic graph once, after its operands. Iterative, since nesting may be deep.

    The last operand is visited first. Certificates number variables in this order, so it must not change.
    """
    done: dict[Node, None] = {}
    stack = list(roots)
    while stack:
        if waiting := [operand for operand in operands(stack[-1]) if operand not in done]:
            stack += waiting
        else:
            done[stack.pop()] = None
    return list(done)
