"""Evolution follows margins to a fault that is too rare for random words."""

import numpy as np
import pytest

from starfree.automata.alphabet import Alphabet
from starfree.automata.moore import no_words
from starfree.base.budget import UNLIMITED
from starfree.logic.language import Automaton
from starfree.verify.claim import Claim, Evidence
from starfree.verify.engines.search import evolution
from tests.support.graphs import Function

SYMBOLS = tuple(f"s{k}" for k in range(40))
MOTIF = (3, 31, 4, 15, 9, 26)


class Lock(Function):
    """Accepts the words that hold the motif, which is one in a billion. Each right letter lowers the margin."""

    neural = True

    def __init__(self):
        self.name, self.alphabet, self.max_length = "lock", Alphabet(SYMBOLS), None

    def label_with_margins(self, words):
        padded = np.pad(words, ((0, 0), (0, len(MOTIF))), constant_values=-1)
        wrong = (np.lib.stride_tricks.sliding_window_view(padded, len(MOTIF), 1) != MOTIF).sum(2).min(1)
        return (wrong == 0).astype(int), np.abs(wrong - 0.5) + 1e-4 * words.sum(1)

    def label_all(self, words):
        return self.label_with_margins(words)[0]


@pytest.mark.parametrize(("longest", "expected"), [(None, MOTIF), (5, None)])
def test_it_finds_the_motif_if_the_claim_is_that_long(monkeypatch, longest, expected):
    monkeypatch.setattr(evolution, "POPULATIONS", 8)
    evidence = Evidence(Claim("equiv", (Lock(), Automaton("none", no_words(SYMBOLS))), max_length=longest))
    evolution.run(evidence, UNLIMITED)
    assert evidence.counterexample == expected
    assert evidence.covered < 1
