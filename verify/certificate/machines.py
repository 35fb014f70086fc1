"""The part `machines`, which has for each language a graph whose paths spell all its framed words.

The graph claims that each edge determines the value of every variable. That is confirmed one variable at a time, by
following the variable's definition along all paths. Like `system`, this imports nothing from the engines.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from starfree.base import limits
from starfree.base.budget import Budget
from starfree.base.errors import LimitReached, Undecided
from starfree.logic import program as p
from starfree.verify.certificate.horizon import check_horizon
from starfree.verify.checker.errors import Rejected
from starfree.verify.checker.format import GRAPH, Json, Part
from starfree.verify.claim import Claim

CACHE = 1 << 14

Step = Callable[[Any, int], tuple[Hashable, int]]  # from a memory and an edge, the next memory and the edge's value
Paths = frozenset[tuple[int, int | None]]  # where the paths that spell a word end, with their labels so far


def check(claim: Claim, part: Part, budget: Budget) -> str:
    graphs = part.fitted({"machines": [GRAPH]})["machines"]
    programs = [language.program(budget) for language in claim.languages]
    if len(graphs) != len(programs):
        raise Rejected("it does not have one machine for each language")
    machines = [_Machine(program, graph, budget) for program, graph in zip(programs, graphs, strict=True)]
    seen: set[tuple[Paths, ...]] = set()
    frontier, length = {tuple(machine.start for machine in machines)}, 0
    while frontier and length < part.longest:
        reached = set()
        for state in frontier:
            budget.check()
            for letter in range(claim.alphabet.size):
                reached.add(tuple(map(_Machine.read, machines, state, itertools.repeat(letter))))
        frontier, length = reached - seen, length + 1
        seen |= frontier
        _check_size(len(seen))
        labels = np.array([list(map(_Machine.label, machines, state)) for state in frontier])
        if frontier and claim.violated(list(labels.T)).any():
            raise Rejected(f"its machines show a counterexample of length {length}")
    for language in claim.languages:
        check_horizon(language, part.longest)
    edges = sum(len(graph["edges"]) for graph in graphs)
    return f"all values recomputed on machines of {edges:,} edges, which cover every word"


class _Machine:
    def __init__(self, program: p.Program, graph: Json, budget: Budget) -> None:
        self.program, self.budget, self.edges = program, budget, graph["edges"]
        self.initial, self.final = set(graph["initial"]), set(graph["final"])
        self.letters = [letter for _, letter, _ in self.edges]
        known = {*program.prefix, *program.suffix}
        if not self.edges or not all(0 <= x < program.alphabet.size or x in known for x in self.letters):
            raise Rejected("a machine does not have the letters of its language")
        values: dict[p.Variable, list[int]] = {}
        for variable in program.variables:
            budget.check()
            values[variable] = self._evaluate(variable, [values[arg] for arg in variable.inputs])
        self._moves = defaultdict(list)
        for (source, letter, target), label in zip(self.edges, values[program.output], strict=True):
            self._moves[source, letter].append((target, label))
        unread: Paths = frozenset((state, None) for state in self.initial)
        self.start = functools.reduce(self.read, program.prefix, unread)

    def read(self, paths: Paths, letter: int) -> Paths:
        found = frozenset(
            (target, label if self.program.read_last or held is None else held)
            for state, held in paths
            for target, label in self._moves.get((state, letter), ())
        )
        if not found:
            raise Rejected("a machine has no path for some word")
        return found

    def label(self, paths: Paths) -> int | None:
        """Return the label of any path that can end here. All paths from an initial to a final state agree."""
        for state, label in functools.reduce(self.read, self.program.suffix, paths):
            if state in self.final:
                return label
        raise Rejected("a machine has no path for some word")

    def _evaluate(self, v: p.Variable, args: list[list[int]]) -> list[int]:
        match v:
            case p.Letter():
                return self.letters
            case p.Atom(k):
                return [x >> k & 1 if self.program.alphabet.propositional else int(x == k) for x in self.letters]
            case p.Constant(x):
                return [x] * len(self.edges)
            case p.Gate("not"):
                return [1 - x for x in args[0]]
            case p.Gate(op):
                connective = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}[op]
                return [functools.reduce(connective, row) for row in zip(*args, strict=True)]
            case p.Map(_, table):
                return list(table(np.array(args).T).tolist())
            case p.Shift(_, default):
                return self._follow(v.backwards, default, lambda last, e: (args[0][e], last))
            case p.Since():
                return self._follow(v.backwards, 0, lambda was, e: (now := args[1][e] | args[0][e] & was, now))
            case p.Position(first, period):
                return self._follow(v.backwards, 0, lambda i, _: (i + 1 if i + 1 < first + period else first, i))
            case p.Run(_, delta):
                return self._follow(v.backwards, 0, lambda state, e: (now := int(delta[state, args[0][e]]), now))
            case p.Attention():
                return self._attend(v, *args)
        raise Undecided(f"the check on programs has no rule for {type(v).__name__}")

    def _follow(self, backwards: bool, start: Hashable, step: Step, memory_bytes: int = 0) -> list[int]:
        """Compute a variable's value on each edge, which must be the same for every memory that can reach the edge."""
        leaving = defaultdict(list)
        for edge, (source, _, target) in enumerate(self.edges):
            leaving[target if backwards else source].append((edge, source if backwards else target))
        waiting = [(state, start) for state in (self.final if backwards else self.initial)]
        seen, values = set(waiting), dict[int, int]()
        for count, (state, memory) in enumerate(waiting):
            if not count % 256:
                self.budget.check()
                _check_size(len(seen), memory_bytes)
            for edge, target in leaving[state]:
                following, value = step(memory, edge)
                if values.setdefault(edge, value) != value:
                    raise Rejected("an edge of a machine does not fix the values on it")
                if (node := (target, following)) not in seen:
                    seen.add(node)
                    waiting.append(node)
        if len(values) < len(self.edges):
            raise Rejected("a machine has an edge that lies on no path")
        return [values[edge] for edge in range(len(self.edges))]

    def _attend(
        self, head: p.Attention, query: list[int], key: list[int], value: list[int], default: list[int]
    ) -> list[int]:
        """Evaluate attention. The memory is the last few key-value pairs, numbered from 1, and each query's best."""
        kvs, kv = np.unique(np.array([key, value]).T, axis=0, return_inverse=True)
        (queries, asked), (keys, column) = (np.unique(x, return_inverse=True) for x in (query, kvs[:, 0]))
        ranks = np.array([[-1, *np.unique(row, return_inverse=True)[1][column]] for row in head.scores(queries, keys)])
        kv_on, query_on, carried = (kv.ravel() + 1).tolist(), asked.tolist(), [0, *kvs[:, 1].tolist()]
        all_queries, nothing = np.arange(len(queries)), bytes(4 * len(queries))
        later_queries = self._later_queries(head.backwards, query_on)

        @functools.lru_cache(CACHE)
        def improve(packed: bytes, nearer: int) -> bytes:
            best = np.frombuffer(packed, np.int32)
            wins = (np.greater_equal if head.nearest else np.greater)(ranks[:, nearer], ranks[all_queries, best])
            return np.where(wins, np.int32(nearer), best).tobytes()

        @functools.lru_cache(CACHE)
        def keep_only(packed: bytes, wanted: int) -> bytes:
            bits = np.frombuffer(wanted.to_bytes(len(queries) // 8 + 1, "little"), np.uint8)
            return bytes(np.frombuffer(packed, np.int32) * np.unpackbits(bits, bitorder="little")[all_queries])

        def step(memory: tuple[tuple[int, ...], bytes], edge: int) -> tuple[Hashable, int]:
            recent, best = (kv_on[edge], *memory[0]), memory[1]
            if head.far is None:
                visible = functools.reduce(improve, recent[head.near :], best)
                following = recent[: head.near], keep_only(visible, later_queries[edge])
            else:
                visible = functools.reduce(improve, reversed(recent[head.near :]), nothing)
                following = recent[: head.far], nothing
            winner = memoryview(visible).cast("i")[query_on[edge]]
            return following, carried[winner] if winner else default[edge]

        return self._follow(head.backwards, ((), nothing), step, len(nothing))

    def _later_queries(self, backwards: bool, query_on: list[int]) -> list[int]:
        """Return for each edge the queries on later edges, as a bit set. The other queries need no memory."""
        ends = [(target, source) if backwards else (source, target) for source, _, target in self.edges]
        later, before = defaultdict[int, int](int), defaultdict(list)
        for (source, target), query in zip(ends, query_on, strict=True):
            later[source] |= 1 << query
            before[target].append(source)
        changed = set(later)
        while changed:
            self.budget.check()
            targets, changed = changed, set()
            for target in targets:
                for source in before[target]:
                    if later[target] & ~later[source]:
                        later[source] |= later[target]
                        changed.add(source)
        return [later[target] for _, target in ends]


def _check_size(states: int, bytes_each: int = 0) -> None:
    if states > (most := min(limits.STATES, limits.MEMORY_BYTES // (bytes_each + 1))):
        raise LimitReached(f"checking a machine took more than the limit of {most:,} states")
