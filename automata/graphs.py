"""Graph algorithms on transition tables. In a table, -1 stands for no arc."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from starfree.automata.alphabet import Word
from starfree.automata.minimise import arcs_by_target
from starfree.automata.moore import Moore
from starfree.base import limits
from starfree.base.arrays import Bools, Ints, distinct_rows
from starfree.base.budget import Budget
from starfree.base.errors import LimitReached

_NETWORKX_ARCS = limits.MEMORY_BYTES // 1024


def components(table: Ints, budget: Budget) -> Ints:
    """Return each node's strongly connected component, named by its least node."""
    size = len(table)
    source, letter = np.nonzero((table >= 0) & (table != np.arange(size)[:, None]))
    target = table[source, letter]
    while len(source):  # Shed arcs that lie on no cycle while that is cheap: usually few are left.
        budget.check()
        inner = (np.bincount(source, minlength=size) > 0) & (np.bincount(target, minlength=size) > 0)
        keep = inner[source] & inner[target]
        source, target = source[keep], target[keep]
        if len(source) > 0.99 * len(keep):
            break
    component = np.arange(size)
    if not len(source):
        return component
    if len(source) > _NETWORKX_ARCS:
        raise LimitReached(f"a graph grew past the limit of {_NETWORKX_ARCS:,} arcs")
    import networkx as nx

    graph = nx.DiGraph()
    for at in range(0, len(source), 1 << 15):
        budget.check()
        graph.add_edges_from(zip(source[at : at + (1 << 15)].tolist(), target[at:].data, strict=False))
    for nodes in nx.strongly_connected_components(graph):
        budget.check()
        if len(nodes) > 1:
            component[list(nodes)] = min(nodes)
    return component


def within_components(table: Ints, component: Ints) -> Ints:
    """Remove the arcs that lie on no cycle."""
    return np.where((table >= 0) & (component[table] == component[:, None]), table, -1)


def pair_table(table: Ints) -> Ints:
    """Build the product of a table with itself. The pair (p, q) is node `p * len(table) + q`."""
    size, letters = table.shape
    if size * size * letters > limits.GRAPH_ARCS:
        raise LimitReached(f"the graph on pairs of {size:,} states is past the limit of {limits.GRAPH_ARCS:,} arcs")
    first, second = table.astype(np.int32)[:, None], table.astype(np.int32)[None]
    return np.where((first >= 0) & (second >= 0), first * size + second, -1).reshape(size * size, letters)


def search(
    sources: Ints, step: Callable[[Ints], Ints], goal: Callable[[Ints], Bools], budget: Budget
) -> tuple[int, Word] | None:
    """Search breadth first, and return a source and a shortest word from it to a goal. `step` gives table rows."""
    frontier = np.unique(sources).astype(np.int64)
    seen = {-1, *frontier.tolist()}
    starts, levels = frontier, []  # for each later level, the arc of the level before that led to each node
    letters = 0
    while len(frontier) and not (found := goal(frontier)).any():
        nodes, arcs = [], []
        for at in range(0, len(frontier), 4096):
            budget.check()
            successors = step(frontier[at : at + 4096])
            letters = successors.shape[1]
            reached, first = np.unique(successors, return_index=True)
            first = np.sort(first[np.array([node not in seen for node in reached.tolist()], bool)])
            nodes.append(successors.ravel()[first].astype(np.int64))
            arcs.append(first + at * letters)
            seen.update(nodes[-1].tolist())
            if len(seen) > limits.GRAPH_ARCS // 2:
                raise LimitReached(f"a search grew past the limit of {limits.GRAPH_ARCS // 2:,} nodes")
        frontier = np.concatenate(nodes)
        levels.append(np.concatenate(arcs))
    if not len(frontier):
        return None
    place, word = int(found.argmax()), []
    for came_by in reversed(levels):
        place, letter = divmod(int(came_by[place]), letters)
        word.append(letter)
    return int(starts[place]), tuple(reversed(word))


def path(table: Ints, source: int, target: int, budget: Budget) -> Word:
    """Find a shortest word from `source` to `target`, which must be reachable."""
    found = search(np.array([source]), lambda nodes: table[nodes], lambda nodes: nodes == target, budget)
    assert found
    return found[1]


def loop(cycles: Ints, node: int, budget: Budget) -> Word:
    """Find a shortest non-empty word from `node` back to itself, which must exist."""
    exits = cycles[node]
    found = search(exits[exits >= 0], lambda nodes: cycles[nodes], lambda nodes: nodes == node, budget)
    assert found
    return (exits.tolist().index(found[0]), *found[1])


def search_pairs(
    delta: Ints, p: Ints, q: Ints, goal: Callable[[Ints, Ints], Bools], budget: Budget
) -> tuple[int, int, Word] | None:
    """Run `search` from the pairs of states (p[i], q[i]), without building the graph on all pairs."""
    size = len(delta)

    def step(pairs: Ints) -> Ints:
        return delta[pairs // size].astype(np.int64) * size + delta[pairs % size]

    found = search(p.astype(np.int64) * size + q, step, lambda pairs: goal(pairs // size, pairs % size), budget)
    return found and (found[0] // size, found[0] % size, found[1])


def separating_suffix(machine: Moore, p: int, q: int, budget: Budget) -> Word:
    """Find a shortest word after which two inequivalent states have different labels."""
    labels = machine.labels
    found = search_pairs(machine.delta, np.array([p]), np.array([q]), lambda x, y: labels[x] != labels[y], budget)
    assert found
    return found[2]


def is_acceptor(machine: Moore) -> bool:
    return bool(np.isin(machine.labels, (0, 1)).all())


def sinks(machine: Moore) -> Bools:
    """Mark the rejecting states that no letter leaves. In a minimal acceptor, all others can reach acceptance."""
    return np.asarray((machine.delta == np.arange(machine.states)[:, None]).all(1) & (machine.labels == 0))


def distinct_letters(machine: Moore) -> Ints:
    """Return the first letter of each class of letters that act alike on every state."""
    return np.sort(distinct_rows(machine.delta.T)[0])


def action(delta: Ints, word: Word) -> Ints:
    """Return the state to which `word` leads each state."""
    states: Ints = np.arange(len(delta))
    for letter in word:
        states = delta[states, letter]
    return states


def high_power(maps: Ints) -> Ints:
    """Raise each map (the last axis) to a power so high that it takes every state onto a cycle."""
    for _ in range(maps.shape[-1].bit_length()):
        maps = np.take_along_axis(maps, maps, -1)
    return maps


def distances(table: Ints, source: int, budget: Budget) -> Ints:
    """Return the length of a shortest word from `source` to each node, or -1."""
    distance = np.full(len(table), -1)
    frontier, length = np.array([source]), 0
    while len(frontier):
        budget.check()
        distance[frontier], length = length, length + 1
        targets = table[frontier].ravel()
        frontier = np.unique(targets[(targets >= 0) & (distance[targets] < 0)])
    return distance


def reachability(delta: Ints, component: Ints, budget: Budget) -> Bools:
    """Return the matrix whose entry (p, q) tells whether some word, perhaps empty, leads from p to q."""
    import networkx as nx

    condensed = nx.DiGraph()
    sources, targets = np.repeat(component, delta.shape[1]), component[delta].ravel()
    condensed.add_edges_from(np.column_stack([sources, targets])[sources != targets].tolist())
    reaches: Bools = component[:, None] == component
    for name in reversed(list(nx.topological_sort(condensed))):
        budget.check()
        reaches[name] |= reaches[list(condensed[name])].any(0)
    return reaches[component]


def access_words(table: Ints) -> Iterator[tuple[int, Word]]:
    """Yield each node that node 0 reaches, with its first word in shortlex order, nearest first."""
    queue, seen = [(0, Word())], {-1, 0}
    for node, word in queue:
        yield node, word
        for letter, target in enumerate(table[node].tolist()):
            if target not in seen:
                seen.add(target)
                queue.append((target, (*word, letter)))


def distances_to(delta: Ints, targets: Bools, budget: Budget) -> list[int]:
    """Return for each state the length of a shortest word from it to one of the `targets`, or -1."""
    (arcs, first), letters = arcs_by_target(delta), delta.shape[1]
    queue: list[int] = np.flatnonzero(targets).tolist()
    distance: list[int] = np.where(targets, 0, -1).tolist()
    for target in queue:
        budget.check()
        for arc in arcs[first[target] : first[target + 1]]:
            if distance[source := arc // letters] < 0:
                distance[source] = distance[target] + 1
                queue.append(source)
    return distance
