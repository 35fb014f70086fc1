"""From a model's output scores to the label variable of its program, and the comparison with onnxruntime."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from starfree.base.arrays import Array, Bools, Floats, Ints
from starfree.base.budget import Budget
from starfree.base.errors import Undecided
from starfree.extract.description import Description
from starfree.extract.runner import Runner, read_labels
from starfree.extract.tables.classes import Classes
from starfree.extract.tables.evaluate import Cells
from starfree.extract.tables.layer import Layer, in_batches
from starfree.logic import program as p
from starfree.logic.simulate import trace

SAMPLES = {24: 6, 3: 6}  # words of each length on which a program is compared with onnxruntime


def certain_labels(scores: Cells, about: Description) -> tuple[Ints, Floats]:
    """As `read_labels`, but `NO_LABEL` where scores within the radii could give another label."""
    labels, margins = read_labels(scores.centre, about)
    noise = np.sort(scores.spread, 1)[:, -2:].sum(1)
    if about.threshold and scores.centre.dtype.kind == "f":  # which is rounded to the type of the scores
        noise += (noise > 0) * abs(about.threshold) * float(np.finfo(scores.centre.dtype).eps)
    return np.where((noise == 0) | (margins > noise), labels, p.NO_LABEL), margins


class Readout:
    """`output` numbers the distinct rows of scores, which `classes` holds."""

    def __init__(self, top: Layer, token_ids: Ints, runner: Runner, fidelity: p.Fidelity) -> None:
        self.output, self.classes, self.token_ids = top.variable, top.classes, token_ids
        self.runner, self.about, self.fidelity = runner, runner.description, fidelity
        self._score_count = math.prod(top.terms[0].cell)
        self.label: p.Variable
        if self.about.min_probability is None:
            # Straight from the last layer's choices, so that engines never see or store its many rows of scores.
            table = p.Table(len(self.output.args), in_batches(lambda rows: self._labels(*top.evaluate(rows))))
            self.label = p.Map(self.output.args, table, name="the label")
        else:
            allowed = p.Map((self.output,), p.Table(1, lambda rows: self._allowed(rows[:, 0])))
            self._sets = Classes("the allowed tokens", False)
            barred = p.Map((p.Shift(allowed), p.Letter()), p.Table(2, self._is_barred))
            self.label = p.Gate("not", (p.Since(p.Constant(1), barred),), name="the label")

    @property
    def label_count(self) -> int:
        about = self.about
        binary = (about.accept, about.threshold, about.min_probability) != (None, None, None)
        return 2 if binary else self._score_count

    def scores(self, ids: Ints) -> Cells:
        return self.classes.column(0, ids).map(lambda x: x.reshape(len(ids), -1))

    def _note(self, margins: Floats, doubtful: Bools) -> None:
        self.fidelity.note_margin("output", float(margins.min()))
        if doubtful.any():
            cause = "on some word the output is too close to another label for it to be certain"
            raise Undecided(cause, "Try --max-length.")

    def _labels(self, scores: Cells) -> Ints:
        scores = scores.map(lambda x: x.reshape(len(x), -1))
        if scores.centre.dtype.kind == "f" and np.isnan(scores.centre).any():
            raise Undecided("NaN occurs in the output on some word", "Look for a softmax over a fully masked row.")
        labels, margins = certain_labels(scores, self.about)
        self._note(margins, labels == p.NO_LABEL)
        return labels

    def _allowed(self, ids: Ints) -> Ints:
        scores, least = self.scores(ids), self.about.min_probability or 0.0
        # Only the prefix's first token may have no score, and it is never predicted.
        scored = np.where(self.token_ids < scores.centre.shape[1], self.token_ids, self.token_ids[0])
        odds = self.runner.probabilities(scores.centre)[:, scored]
        if np.isnan(odds).any():
            raise Undecided("the model's probabilities are NaN on some word")
        noise = odds * np.expm1(2 * scores.spread.max(1, keepdims=True) + 1e-5)
        noise = scores.spread[:, scored] if self.runner.gives_probabilities else noise
        self._note(np.abs(odds - least), (noise > 0) & (np.abs(odds - least) <= noise))
        return self._sets.add([Cells(odds >= least)], len(ids)) + 1

    def _is_barred(self, rows: Ints) -> Ints:
        allowed = self._sets.column(0, np.maximum(rows[:, 0], 1) - 1).centre
        return np.asarray((rows[:, 0] > 0) & ~allowed[np.arange(len(rows)), rows[:, 1]], np.int64)

    def compare(self, program: p.Program, runner: Runner, budget: Budget) -> None:
        """A mismatch is a fault of the lifting, and must never end in a proof."""
        end = -1 if program.read_last else 0
        for words in _sample(program, runner):
            values = trace(program, words, budget)
            labels = values[program.output][:, end]
            if words.shape[1] > self.fidelity.horizon:
                continue
            # On one position onnxruntime multiplies another way, so that only the label need agree.
            ours = None
            if self.about.min_probability is None and words.shape[1] + len(program.prefix + program.suffix) > 1:
                ours = self.scores(
                    self.output.table(np.column_stack([values[arg][:, end] for arg in self.output.args]))
                )
            for k, word in enumerate(map(tuple, words.tolist())):
                theirs = runner.scores(word)
                if theirs is None or np.isnan(theirs).any():
                    raise Undecided(f"{runner.source} gives NaN or does not run on {program.alphabet.show(word)}")
                if read_labels(theirs[None], self.about)[0][0] != labels[k] or (
                    ours and not _within(theirs, ours.centre[k], ours.spread[k])
                ):
                    cause = f"the lifted program and onnxruntime differ on the word {program.alphabet.show(word)}"
                    raise Undecided(cause, "Please report this model. Meanwhile, try --max-length.")


def _within(scores: Array, centre: Array, radius: Floats) -> bool:
    """Equality comes first, for scores that are infinite."""
    return bool(((scores == centre) | (np.abs(scores - 1.0 * centre) <= radius)).all())


def _sample(program: p.Program, runner: Runner) -> Iterator[Ints]:
    """Random words, the longest first since they fill the tables; then every word of one letter or none."""
    random, letters = np.random.default_rng(0), program.alphabet.size
    longest = math.inf if runner.max_length is None else runner.max_length
    for length, count in SAMPLES.items():
        odds = random.dirichlet(np.ones(letters), count)
        if longest > 1:
            yield np.array([random.choice(letters, int(min(length, longest)), p=each) for each in odds])
    if longest > 0:
        yield np.arange(letters)[:, None]
    if runner.frame:
        yield np.zeros((1, 0), np.int64)
