"""A claim about counting models, as a question about letter counts and the state of one automaton."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from starfree.automata.alphabet import Word
from starfree.automata.moore import Moore, explore
from starfree.base import limits
from starfree.base.arrays import Array, Bools, Floats, Ints, distinct_rows
from starfree.base.budget import Budget
from starfree.base.errors import Undecided
from starfree.extract.counts.cones import Cones
from starfree.extract.counts.model import CountModel
from starfree.extract.tables.tabulate import NOISE_ASSUMPTION
from starfree.logic.program import NO_LABEL
from starfree.verify.claim import Evidence
from starfree.verify.premises import Premises, Proof, Witness, finite_or_none, of_programs

if TYPE_CHECKING:
    from starfree.verify.engines.counters.sums import Sums

NAME = "smt"


class Question:
    """`models` are the counting operands, by their place among the claim's languages.

    `context` is the product of the other operands, and also remembers the first and last letters where they are read.
    In its state s the models read the tokens `reads[reading[s]]`. An *outcome* is a label for each model, and
    `breaks[s, outcome]` tells whether it breaks the claim there.

    `sums` are exact Parikh automata for specifications that have no automaton. Their labels are not in the state, so
    `reading` and `breaks` list the states again for each combination of those labels. Only z3 can work on that.
    """

    def __init__(
        self, evidence: Evidence, models: Mapping[int, CountModel], budget: Budget, sums: Mapping[int, Sums]
    ) -> None:
        self.evidence, self.claim, self.budget, self.models = evidence, evidence.claim, budget, list(models.values())
        self.real, self.letters = self.claim.arithmetic == "real", self.claim.alphabet.size
        self.rounds = any(model.rounds for model in self.models)
        self._sources = [self.claim.languages[k] for k in models]
        others = {
            k: sums[k].over_letters() if k in sums else each.automaton_up_to(self.claim.longest, budget)
            for k, each in enumerate(self.claim.languages)
            if k not in models
        }
        states, self.context = self._product(list(others.values()))
        self.sums = [(sums[k], others[k].labels[states[:, at + 2]]) for at, k in enumerate(others) if k in sums]
        self.verdicts = np.array(list(itertools.product((0, 1), repeat=len(sums))), np.int64).repeat(len(states), 0)
        states = np.tile(states, (1 << len(sums), 1))
        ends = [
            states[:, int(m.network.read_last)] if m.read is None else np.full(len(states), m.read) for m in self.models
        ]
        reads = np.column_stack(ends)
        reads[:: self.context.states] = [m.read_if_empty or 0 for m in self.models]  # only the empty word is in state 0
        first, self.reading = distinct_rows(reads)
        self.reads: Ints = reads[first]
        self.outcomes: Ints = np.array(list(itertools.product(*(range(model.label_count) for model in self.models))))
        columns = {k: machine.labels[states[:, at + 2], None] for at, (k, machine) in enumerate(others.items())}
        columns |= {k: self.outcomes[None, :, at] for at, k in enumerate(models)}
        columns |= {k: self.verdicts[:, at, None] for at, k in enumerate(k for k in others if k in sums)}
        breaks = self.claim.violated(np.broadcast_arrays(*(columns[k] for k in sorted(columns))))
        self.breaks: Bools = np.broadcast_to(breaks, (len(states), len(self.outcomes)))
        self.matters: Bools = np.asarray(self.breaks.any(1))

        self.premises = of_programs(*(self.claim.languages[k] for k in others))
        for m in self.models:
            horizon = m.network.horizon - (len(m.ids) - self.letters)
            self.premises &= Premises(horizon, m.network.horizon_reason, None, (NOISE_ASSUMPTION,))
        self.longest = min(self.claim.longest, self.premises.horizon)  # no proof goes further
        self.replayable = limits.SEARCH_LENGTH if any(m.scores for m in self.models) else limits.SOLVED_LENGTH
        self.proved: float = 0  # by this engine alone, so that no other's assumptions are needed
        self.doubts: dict[int, str] = {}  # lengths at which bounds could not prove the claim, and why
        self.unreplayed = ""  # counts that break the claim by the bounds, but not on the file as far as is known
        self._pulls: dict[int, Floats] = {}
        # The length that the sweep has proved, those that z3 has, and the cones and count vectors that z3 was given.
        self.witness: dict[str, Any] = {"sums": bool(sums), "listed": 0, "solved": [], "cones": [], "points": []}
        if len(models) == 1 and not sums:
            self.witness["model"] = {
                "language": next(iter(models)),
                "table": self.context.delta,
                "allowed": ~self.breaks,
            }

    def _product(self, machines: Sequence[Moore]) -> tuple[Array, Moore]:
        letters = np.arange(self.letters)
        needs = [any(m.read is None and m.network.read_last == last for m in self.models) for last in (0, 1)]

        def step(states: Array) -> Array:
            first = np.where(states[:, :1] < 0, letters * needs[0], states[:, :1])
            moves = [machine.delta[states[:, k + 2]] for k, machine in enumerate(machines)]
            return np.stack([first, np.broadcast_to(letters * needs[1], first.shape), *moves], -1)

        states, delta = explore(np.array([-1, 0, *[0] * len(machines)]), step, self.budget)
        return states, Moore(self.claim.alphabet.symbols, delta, np.zeros(len(delta), np.int64))

    def possible(self, cones: Cones, reading: int) -> Bools:
        """By cone and outcome: whether the bounds leave it open."""
        found = np.ones((len(cones.low), len(self.outcomes)), bool)
        for at in range(0, len(found), 512):
            self.budget.check()
            part = slice(at, at + 512)
            for model, read, outcome in zip(self.models, self.reads[reading], self.outcomes.T, strict=True):
                labels = model.labels(cones.take(part), read)[:, None]
                found[part] &= (labels == NO_LABEL) | (labels == outcome)
        return found

    def pulls(self, reading: int) -> Floats:
        if reading not in self._pulls:
            pairs = zip(self.models, self.reads[reading], strict=True)
            self._pulls[reading] = np.vstack([model.pulls(read) for model, read in pairs])
        return self._pulls[reading]

    @property
    def refuted(self) -> float:
        """The length of the shortest counterexample so far."""
        return math.inf if self.evidence.counterexample is None else len(self.evidence.counterexample)

    @property
    def doubted(self) -> float:
        return min((length for length in self.doubts if length > self.proved), default=math.inf)

    def cover(self, length: float, solved: bool = False) -> None:
        """Record a proof up to this length, by the sweep or else by z3."""
        if (reach := min(length, self.longest)) > self.proved:
            self.proved, stored = reach, finite_or_none(reach)
            if solved:
                self.witness["solved"].append(stored)
            else:
                self.witness.update(listed=stored, solved=[])
        self.evidence.cover(Proof(length, NAME, self.premises, (Witness("counts", self.witness),) * self.claim.certify))

    def doubt(self, counts: Sequence[int], breaks: bool) -> None:
        """Note counts that no replay has settled. If `breaks`, the bounds say that they break the claim."""
        show = self.claim.alphabet.show
        shown = ", ".join(f"{count:,} of {show((k,))}" for k, count in enumerate(counts) if count)
        word = f"a word of {sum(counts):,} letters ({shown})"
        if not breaks:
            self.doubts.setdefault(sum(counts), f"on {word}, the margin is within the rounding error")
        else:
            why = "it is too long to replay" if sum(counts) > self.replayable else "that does not replay on the file"
            self.doubts[sum(counts)] = self.unreplayed = f"by its counts, {word} breaks the claim, but {why}"

    def _possible_on(self, word: Word) -> Bools:
        counts = np.bincount(np.array(word, np.int64), minlength=self.letters)
        return np.asarray(self.possible(Cones.at(counts[None]), self.reading[self.context.run(word)])[0])

    def compare(self) -> None:
        """Compare the bounds with onnxruntime on a few words, so that a fault of the lifting never ends in a proof."""
        random = np.random.default_rng(0)
        # On one position onnxruntime multiplies another way, which no bound allows for: so all such words are run.
        words: list[Word] = [(letter,) for letter in range(self.letters)]
        for length in (2, 3, 5, 9, 24, 64):
            words.append(tuple(random.choice(self.letters, length, p=random.dirichlet(np.ones(self.letters))).tolist()))
        for word in (word for word in words if len(word) <= self.longest):
            labels = [source.label(word) for source in self._sources]
            if not (self.outcomes[self._possible_on(word)] == labels).all(1).any():
                raise Undecided(f"the lifted model and onnxruntime differ on the word {self.claim.alphabet.show(word)}")

    def settle_empty_word(self) -> None:
        if self.real:
            possible = self._possible_on(())
        else:
            possible = (self.outcomes == [source.label(()) for source in self._sources]).all(1)
        if possible.any() and not self.breaks[0, possible].any():
            self.cover(0)
        elif not (self.breaks[0, possible].all() and self.evidence.refute((), NAME)):
            raise Undecided("the label of the empty word is in doubt")
