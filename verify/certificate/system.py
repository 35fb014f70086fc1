"""This check's own transition system for a claim's programs, written from docs/certificates.md.

It imports nothing from the engines, on purpose: a false proof then needs the same mistake to be made twice.
"""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from starfree.base.errors import Undecided
from starfree.logic import program as p
from starfree.verify.certificate.terms import Terms, no
from starfree.verify.checker.errors import Rejected
from starfree.verify.checker.format import Json

Value = dict[int, str]  # the whole domain in order, each value with the term that says that the variable has it
Contents = list[str]  # the same for a cell, whose values are 0, 1, 2...


class System:
    """One step of the system. `now` and `next` list each cell's latches, after a term for "none of them is set"."""

    def __init__(self, programs: Sequence[p.Program], certificate: Json, terms: Terms) -> None:
        self.terms, self.reverse = terms, certificate["reverse"]
        self.tables = {table["variable"]: table for table in certificate["tables"]}
        self.aliases = dict(map(tuple, certificate["aliases"]))
        self.now: dict[str, Contents] = {}
        self.next: dict[str, Contents] = {}
        self.guesses: dict[str, Contents] = {}
        self.disagreements: list[str] = []  # between cells that are said to be the same
        self.missing_rows: list[str] = []
        self._leaving: dict[str, Contents] = {}
        encoders = [_Encoder(self, str(k), program) for k, program in enumerate(programs)]
        self.lead = max(len(encoder.before) for encoder in encoders)
        self.tail = max(len(encoder.after) + encoder.lag[encoder.program.output] for encoder in encoders)
        self._start_clock()
        alphabet = programs[0].alphabet
        free = alphabet.propositional
        self.letter = [terms.unknown() for _ in alphabet.symbols] if free else terms.one_of(alphabet.size)
        self.labels = [encoder.label() for encoder in encoders]
        if self.tables:
            raise Rejected("it has a table that the languages lack")
        self.missing = self.cell("missing", 2, lambda was: _flag(terms.any(was[1], *self.missing_rows)))[1][1]
        last = self.over(self.tail - 1) if self.tail else self.begun[self.lead]
        self.end = terms.all(last, *(guess[0] for guess in self.guesses.values()))

    def _start_clock(self) -> None:
        terms = self.terms
        self.begun = ["true"]
        for k in range(1, self.lead + self.tail + 2):
            self.begun.append(self._tick(f"begun.{k}", terms.unknown(), self.begun[-1]))
        started, overs = self.begun[self.lead + 1], [terms.unknown() for _ in range(self.tail)]
        self._over = [terms.any(*overs[:1], terms.all(started, terms.unknown()))]
        for k, latch in enumerate(overs, 1):
            self._over.append(self._tick(f"over.{k}", latch, self._over[-1]))
            terms.assume(no(latch), started)
        if self.tail:
            terms.assume(no(self._over[-1]))

    def _tick(self, name: str, latch: str, earlier: str) -> str:
        self.now[name], self.next[name] = _flag(latch), _flag(earlier)
        self.terms.assume(no(latch), earlier)
        return latch

    def over(self, steps: int) -> str:
        return self._over[steps] if steps < self.tail else "false"

    def cell(
        self, name: str, size: int, update: Callable[[Contents], Contents], active: str = "true", guessed: bool = False
    ) -> tuple[Contents, Contents]:
        """Declare a cell, and return its contents before and after this position."""
        terms, name = self.terms, self.aliases.get(name, name)
        if new := name not in self.now:
            self.now[name] = terms.one_of(size)
            if guessed:
                self.guesses[name] = terms.one_of(size)
        if not (new or name in self._leaving) or len(self.now[name]) != size or (name in self.guesses) != guessed:
            raise Rejected("it gives one name to cells of different kinds")
        before = self.guesses.get(name, self.now[name])
        after = update(before)
        leaving = [terms.mux(active, a, b) for a, b in zip(after, before, strict=True)]
        if not new:
            self.disagreements += map(terms.differ, leaving, self._leaving[name])
            return before, after
        self._leaving[name], self.next[name] = leaving, before if guessed else leaving
        if guessed:
            terms.assume(no(self.begun[1]), no(terms.any(*map(terms.differ, leaving, self.now[name]))))
        return before, after


class _Encoder:
    """Encodes one program. A variable with lag d has its value for the position that was read d steps ago."""

    def __init__(self, system: System, name: str, program: p.Program) -> None:
        self.system, self.terms, self.name, self.program = system, system.terms, name, program
        ends = (program.suffix[::-1], program.prefix[::-1]) if system.reverse else (program.prefix, program.suffix)
        self.before, self.after = ends
        self.names = {variable: f"{name}.{k}" for k, variable in enumerate(program.variables)}
        self.lag: dict[p.Variable, int] = {}
        for v in program.variables:
            waits = isinstance(v, p.Shift) and v.backwards != system.reverse
            self.lag[v] = max((self.lag[arg] for arg in v.inputs), default=0) + waits
        self.values: dict[p.Variable, list[Value]] = {}
        self.functions: dict[p.Variable, dict[tuple[int, ...], int]] = {}

    def label(self) -> Value:
        system, terms, output = self.system, self.terms, self.program.output
        self.start = system.lead - len(self.before)
        moments = [(x, system.begun[k], system.begun[k + 1]) for k, x in enumerate(self.before, self.start)]
        moments += [(x, system.over(k), system.over(k + 1)) for k, x in enumerate(self.after)]
        self.frame = [(x, terms.all(since, no(until))) for x, since, until in moments]
        self.off_frame = no(terms.any(*(term for _, term in self.frame)))
        for variable in self.program.variables:
            terms.budget.check()
            self.values[variable] = [self._evaluate(variable)]
        lag, value = self.lag[output], self.values[output][0]
        if self.program.read_last == system.reverse:
            read = terms.all(system.begun[self.start + lag], no(system.begun[self.start + lag + 1]))
        elif len(self.after) + lag < system.tail:
            read = self._active(lag)
        else:
            return value
        kept = self._previous(f"{self.name}.label", list(value.values()), read)
        return {x: terms.mux(read, value[x], old) for x, old in zip(value, kept, strict=True)}

    def _evaluate(self, v: p.Variable) -> Value:
        system, terms, lag, name = self.system, self.terms, self.lag[v], self.names[v]
        active, guessed = self._active(lag), getattr(v, "backwards", system.reverse) != system.reverse
        if isinstance(v, p.Shift) and guessed:
            ended, ahead = system.over(len(self.after) + lag - 1), self._at(v.arg, lag - 1)
            return self._gather([(v.default, ended), *((x, terms.all(no(ended), is_x)) for x, is_x in ahead.items())])
        args = [self._at(arg, lag) for arg in v.inputs]
        bits = [arg.get(1, "false") for arg in args]
        match v:
            case p.Letter():
                letters = [(x, terms.all(self.off_frame, is_x)) for x, is_x in enumerate(system.letter)]
                ends = [(x, "false") for x in self.program.prefix + self.program.suffix]
                return self._gather(letters + ends + self.frame)
            case p.Atom(k):
                free = self.program.alphabet.propositional
                framed = [term for x, term in self.frame if (x >> k & 1 if free else x == k)]
                read = system.letter[k] if k < len(system.letter) else "false"
                return dict(enumerate(_flag(terms.any(terms.all(self.off_frame, read), *framed))))
            case p.Constant(x):
                return {x: "true"}
            case p.Gate("not"):
                return dict(enumerate(_flag(no(bits[0]))))
            case p.Gate("xor"):
                return dict(enumerate(_flag(functools.reduce(terms.differ, bits))))
            case p.Gate(op):
                return dict(enumerate(_flag(terms.all(*bits) if op == "and" else terms.any(*bits))))
            case p.Map():
                return self._look_up(v, args, active)
            case p.Shift(_, default):
                now = {default: "false"} | args[0]
                return dict(zip(now, self._previous(name, list(now.values()), active), strict=True))
            case p.Since():

                def since(was: Contents) -> Contents:
                    return _flag(terms.any(bits[1], terms.all(bits[0], was[1])))

                return dict(enumerate(system.cell(name, 2, since, active, guessed)[1]))
            case p.Position(threshold, period):
                delta = [[k] for k in (*range(1, threshold + period), threshold)]
                count = functools.partial(self._step, delta, {0: "true"})
                return dict(enumerate(system.cell(name, len(delta), count, active, guessed)[0]))
            case p.Run():
                run = functools.partial(self._step, v.delta.tolist(), args[0])
                return dict(enumerate(system.cell(name, len(v.delta), run, active, guessed)[1]))
            case p.Attention():
                return self._attend(v, args, active, guessed)
        raise Undecided(f"the check on programs has no rule for {type(v).__name__}")

    def _active(self, lag: int) -> str:
        return self.terms.all(self.system.begun[self.start + lag], no(self.system.over(len(self.after) + lag)))

    def _previous(self, name: str, now: Contents, active: str = "true", guessed: bool = False) -> Contents:
        return self.system.cell(name, len(now), lambda _: now, active, guessed)[0]

    def _at(self, v: p.Variable, lag: int) -> Value:
        history = self.values[v]
        while len(history) <= lag - self.lag[v]:
            earlier = self._previous(f"{self.names[v]}.delay.{len(history)}", list(history[-1].values()))
            history.append(dict(zip(history[0], earlier, strict=True)))
        return history[lag - self.lag[v]]

    def _gather(self, cases: Iterable[tuple[int, str]]) -> Value:
        found = defaultdict(list)
        for x, term in cases:
            found[x].append(term)
        return {x: self.terms.any(*reasons) for x, reasons in found.items()}

    def _step(self, delta: list[list[int]], arg: Value, state: Contents) -> Contents:
        moves = [(target, "false") for target in range(len(delta))]
        for at, row in zip(state, delta, strict=True):
            self.terms.budget.check()
            leading = self._gather((row[x % len(row)], is_x) for x, is_x in arg.items())
            moves += [(target, self.terms.all(at, reads)) for target, reads in leading.items()]
        return list(self._gather(moves).values())

    def _look_up(self, v: p.Map, args: list[Value], active: str) -> Value:
        """Encode a table. The certificate only says which rows to include: their values come from the language."""
        terms, domains = self.terms, [list(arg) for arg in args]
        table = self.system.tables.pop(self.names[v], None)
        if not table or not table["rows"] or not all(_within(row, domains) for row in table["rows"]):
            raise Rejected(f"table {self.names[v]} does not fit the language")
        rows = [tuple(domain[k] for k, domain in zip(row, domains, strict=True)) for row in table["rows"]]
        results = v.table(np.array(rows)).tolist()
        places = {x: k for k, x in enumerate(dict.fromkeys(results))}
        if [places[x] for x in results] != table["values"]:
            raise Rejected(f"table {self.names[v]} is not what the language computes")
        self.functions[v] = dict(zip(rows, results, strict=True))
        matches = [terms.all(*(arg[x] for x, arg in zip(row, args, strict=True))) for row in rows]
        no_row = no(terms.any(*matches))
        self.system.missing_rows.append(terms.all(active, no_row))
        return self._gather([(results[0], no_row), *zip(results, matches, strict=True)])

    def _origin(self, v: p.Variable) -> tuple[p.Variable, list[int]]:
        """Follow one-argument maps back from `v`. Return the variable they start from, and the image of each value."""
        if not (isinstance(v, p.Map) and len(v.args) == 1):
            return v, list(self.values[v][0])
        root, images = self._origin(v.args[0])
        return root, [self.functions[v].get((x,), next(iter(self.values[v][0]))) for x in images]

    def _together(self, a: p.Variable, b: p.Variable, lag: int) -> set[tuple[int, int]]:
        """Return a superset of the pairs of values that `a` and `b` can have at one position."""
        (root, xs), (other, ys) = self._origin(a), self._origin(b)
        if root is other and self.lag[root] == lag:
            return set(zip(xs, ys, strict=True))
        return set(itertools.product(self.values[a][0], self.values[b][0]))

    def _attend(self, head: p.Attention, args: list[Value], active: str, guessed: bool) -> Value:
        terms, name, lag, (query, key, value, default) = self.terms, self.names[head], self.lag[head], args
        key_place, value_place = ({x: k for k, x in enumerate(arg)} for arg in (key, value))
        entries = sorted(self._together(head.key, head.value, lag), key=lambda e: (key_place[e[0]], value_place[e[1]]))
        window = [["false", *(terms.all(key[k], value[x]) for k, x in entries)]]
        for distance in range(1, head.near if head.far is None else head.far + 1):
            window.append(self._previous(f"{name}.window.{distance}", window[-1], active, guessed))
        slots, own_keys = defaultdict(list), defaultdict(list)
        for slot, (k, x) in enumerate(entries, 1):
            slots[k].append((slot, x))
        for q, k in self._together(head.query, head.key, lag):
            own_keys[q].append(k)

        @functools.cache
        def register(level: tuple[int, ...]) -> tuple[str, Value]:
            """Return "no visible position has one of these keys", and the value of the one that wins the tie."""
            members = sorted((member for k in level for member in slots[k]), key=lambda member: value_place[member[1]])

            def store(position: Contents, old: Contents) -> Contents:
                incoming = self._gather((x, position[slot]) for slot, x in members).values()
                replace = terms.all(terms.any(*incoming), "true" if head.nearest else old[0])
                return [terms.mux(replace, a, b) for a, b in zip(["false", *incoming], old, strict=True)]

            carried = list(dict.fromkeys(x for _, x in members))
            contents = ["true"] + ["false"] * len(carried)
            if head.far is None:
                cell = f"{name}.keys.{','.join(str(key_place[k]) for k in level)}"
                both = self.system.cell(cell, len(contents), functools.partial(store, window[-1]), active, guessed)
                contents = both[0] if head.near else both[1]
            else:
                for position in reversed(window[head.near :]):
                    contents = store(position, contents)
            return contents[0], dict(zip(carried, contents[1:], strict=True))

        picks, sees_nothing, keys = [(x, "false") for x in value], [], list(slots)
        for q, row in zip(query, head.scores(np.array(list(query)), np.array(keys)).tolist(), strict=True):
            terms.budget.check()
            score, looking = dict(zip(keys, row, strict=True)), query[q]
            # A position that sees itself never picks a key that scores below its own.
            floor = min(row if head.near else [score[k] for k in own_keys[q] if k in score] or row)
            ranked = sorted((k for k in keys if score[k] >= floor), key=score.__getitem__, reverse=True)
            for _, level in itertools.groupby(ranked, score.__getitem__):
                empty, holds = register(tuple(level))
                picks += [(x, terms.all(looking, is_x)) for x, is_x in holds.items()]
                looking = terms.all(looking, empty)
            sees_nothing.append(looking)
        nothing = terms.any(*sees_nothing)
        return self._gather(picks + [(x, terms.all(nothing, is_x)) for x, is_x in default.items()])


def _flag(term: str) -> Contents:
    return [no(term), term]


def _within(row: list[int], domains: list[list[int]]) -> bool:
    return len(row) == len(domains) and all(0 <= k < len(domain) for k, domain in zip(row, domains, strict=True))
