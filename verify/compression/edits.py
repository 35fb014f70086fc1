"""Check that an edited model still equals the original. Known words refute most edits, and engines prove the rest."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import onnx

from starfree.automata.alphabet import Word
from starfree.automata.counting import first_words
from starfree.automata.moore import Moore
from starfree.base.budget import Budget
from starfree.base.errors import InputError, OutOfTime, Undecided
from starfree.extract.model import Model
from starfree.extract.run.runner import Runner
from starfree.logic.program import NO_LABEL
from starfree.verify.claim import Claim, Evidence
from starfree.verify.decide import decide
from starfree.verify.engines.search.queries import machine_of
from starfree.verify.engines.table import reading
from starfree.verify.premises import Premises, of_programs
from starfree.verify.scheduler import retry_on_rebuild

SAMPLES = 60  # words of each sort
LONGEST_SAMPLE = 24
GUIDE_SECONDS = 3.0  # for an automaton that only guides the sampling
LEAST_PATIENCE = 10.0  # seconds for one proof


def sample_words(claim: Claim, budget: Budget) -> list[Word]:
    """Return words that the claim is about: the shortest, random ones, and ones at the edge of each language."""
    random, letters = np.random.default_rng(0), claim.alphabet.size
    short = itertools.chain.from_iterable(itertools.product(range(letters), repeat=n) for n in range(LONGEST_SAMPLE))
    words = list(itertools.islice(short, SAMPLES))
    for length in random.integers(1, LONGEST_SAMPLE, SAMPLES):
        words.append(tuple(random.choice(letters, length, p=random.dirichlet(np.ones(letters))).tolist()))
    for language in claim.languages:
        with suppress(Undecided):
            machine = retry_on_rebuild(language.automaton, budget.within(min(GUIDE_SECONDS, budget.remaining / 10)))
            words += [*first_words(machine, SAMPLES // 2, budget), *_walks(machine, random)]
    asked = (word for word in dict.fromkeys(words) if claim.shortest <= len(word) <= claim.longest)
    return [word for word in asked if not claim.on or claim.on.label(word) == 1]


def _walks(machine: Moore, random: np.random.Generator) -> Iterator[Word]:
    """Yield random walks that avoid sinks until their last letter, since uniform words mostly end in one."""
    sink = (machine.delta == np.arange(machine.states)[:, None]).all(1)
    for length in random.integers(2, LONGEST_SAMPLE, SAMPLES):
        word, state = [], 0
        for _ in range(length - 1):
            word.append(int(np.argmax(random.random(len(machine.symbols)) - sink[machine.delta[state]])))
            state = machine.delta[state, word[-1]]
        yield from (tuple(word), (*word, int(random.integers(len(machine.symbols)))))


def _longest_word(claim: Claim, budget: Budget) -> float:
    """A bound on the lengths asked about, which is finite if the domain is."""
    domain = machine_of(claim.on, budget, budget.remaining / 10) if claim.on else None
    if domain is None or claim.longest < math.inf:
        return claim.longest
    ahead = domain.labels == 1  # the states from which some word of `length` letters is accepted
    for length in range(domain.states):  # a longer word would pass through a cycle
        budget.check()
        if not (ahead := ahead[domain.delta].any(1)).any():
            return length
    return math.inf


class EditChecker:
    """Checks edited models against the original. In `claim`, each of them replaces the second operand."""

    def __init__(self, original: Model, claim: Claim, budget: Budget) -> None:
        self.original, self.claim = original, claim
        self.engines = reading("programs")
        try:
            original.program(budget)
            if (premises := of_programs(original)).horizon < claim.longest:
                raise Undecided(premises.reason, "Bound the claim with --max-length.")
        except Undecided as obstacle:
            if isinstance(obstacle, OutOfTime) or (longest := _longest_word(claim, budget)) == math.inf:
                raise
            self.claim = claim = replace(claim, max_length=int(longest))
            self.engines = reading("runs")
        labelled = ((word, original.label(word)) for word in sample_words(replace(claim, operands=(original,)), budget))
        self.known = [(word, label) for word, label in labelled if label != NO_LABEL]
        # Edits are fitted to these words.
        self.samples = [word for word, _ in self.known[:: 1 + len(self.known) // SAMPLES]] or [(0,)]
        self.proofs = self.refuted_by_words = self.refuted_by_engines = 0
        self.premises = Premises()  # of the latest proof
        self._patience = math.inf

    def refuting_word(self, proto: onnx.ModelProto, budget: Budget) -> Word | None:
        """Return a known word whose label changes. Raises `InputError` if the graph does not run."""
        runner = Runner(proto, self.original.description, "the edited model")
        for k, (word, label) in enumerate(self.known):
            budget.check()
            if runner.label(word) != label:
                self.known.insert(0, self.known.pop(k))  # what broke one edit tends to break the next
                self.refuted_by_words += 1
                return word
        return None

    def passes(self, proto: onnx.ModelProto, budget: Budget) -> bool:
        """Whether the edited model runs, and no known word refutes it. That proves nothing."""
        try:
            return self.refuting_word(proto, budget) is None
        except InputError:
            return False

    def survives_optimisation(self, proto: onnx.ModelProto, budget: Budget) -> bool:
        """Whether the known words keep their labels with onnxruntime's optimisations on, where the original's do."""
        try:
            runner = Runner(proto, self.original.description, "the edited model", optimised=True)
        except InputError:
            return False
        for word, label in self.known:
            budget.check()
            if runner.label(word) != label and self._deployed.label(word) == label:
                return False
        return True

    @cached_property
    def _deployed(self) -> Runner:
        return Runner(self.original.proto, self.original.description, self.original.name, optimised=True)

    def decide(self, model: Model, budget: Budget, patient: bool = False) -> Evidence:
        """Decide whether `model` equals the original. Unless `patient`, give up if that takes far longer than usual."""
        began = time.monotonic()
        claim = replace(self.claim, operands=(self.original, model))
        if claim.longest < self.claim.longest:
            return Evidence(claim, reasons=[Undecided("the edited model runs fewer words than the original")])
        evidence = decide(claim, budget if patient else budget.within(self._patience), self.engines, patience=0)
        if (word := evidence.counterexample) is not None:
            self.known.insert(0, (word, self.original.label(word)))
            self.samples.append(word)
            self.refuted_by_engines += 1
        elif evidence.settled:
            self.proofs, self.premises = self.proofs + 1, evidence.proof.premises
            self._patience = max(LEAST_PATIENCE, 5 * (time.monotonic() - began))
        return evidence

    def model(self, proto: onnx.ModelProto) -> Model:
        return Model(proto, self.original.description, "the edited model")

    def proves(self, proto: onnx.ModelProto, budget: Budget) -> bool:
        return self.survives_optimisation(proto, budget) and self.decide(self.model(proto), budget).holds
