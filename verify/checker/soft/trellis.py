"""The part `trellis`: a goal for each transformer with one layer of softmax, which is proved one length at a time.

The words that end in one state of the goal give a box of attention's results. The box is halved until the rest of the
network gives each piece an allowed label.
"""

from __future__ import annotations

import itertools

import numpy as np

from starfree.base import limits
from starfree.base.arrays import Bools, Floats, Ints, framed
from starfree.base.budget import Budget
from starfree.verify.checker.errors import NoRule, require
from starfree.verify.checker.format import Part
from starfree.verify.checker.goals import GOAL, Goal, confirm_goals, possible_labels
from starfree.verify.checker.machine import check_size
from starfree.verify.checker.soft.enclosure import ASSUMPTION, Enclosure
from starfree.verify.checker.soft.layer import Layer, error_of
from starfree.verify.checker.soft.paths import Paths
from starfree.verify.checker.statement import Statement
from starfree.verify.checker.transformers.lift import Network, lift
from starfree.verify.checker.transformers.terms import TOKEN, Rows, column, placed

FREE = -1  # in place of a letter: any
MOST_PIECES = 20_000  # at one length
AT_ONCE = 1 << 18  # entries of the largest arrays


def check(claim: Statement, part: Part, budget: Budget) -> str:
    goals = [Goal(each, claim) for each in part.fitted({"models": [GOAL]})["models"]]
    confirm_goals(claim, goals, part.longest, budget)
    require(part.longest <= limits.SEARCH_LENGTH, "a trellis has a bounded length")
    pieces = 0
    for goal in goals:
        network = lift(claim.languages[goal.language], part.longest, budget)
        trellis = Trellis(network, goal, int(part.longest), budget)
        pieces += sum(map(trellis.prove, range(part.shortest, int(part.longest) + 1)))
    claim.assumptions.append(ASSUMPTION)
    return f"attention bounded at {part.shortest:,} to {part.longest:,} letters, in {pieces:,} boxes"


class Trellis:
    """Proves one goal. Its words are told apart by their last state, and by the letter that is read, if one is."""

    def __init__(self, network: Network, goal: Goal, longest: int, budget: Budget) -> None:
        self.network, self.model, self.goal, self.budget = network, (model := network.model), goal, budget
        self.layer, self.ids = Layer(network.output), model.ids
        require(network.output.depth == 1 and "ties" not in self.layer.weights, "it is not one layer of softmax")
        goal.require_labels(model, network.output.example.size)
        self.pins_first, self.pins_last = not (network.end or model.prefix), bool(network.end and not model.suffix)
        check_size((longest + model.frame) * len(self.ids) * len(self.layer.owner), limits.TABLE_ROWS)
        self.keys = self._rows(*np.indices((longest + model.frame, len(self.ids))).reshape(2, -1))
        self._flat = self.layer.values(self.keys)
        self.values = self._flat.map(lambda x: x.reshape(-1, len(self.ids), x.shape[1]))
        self.reached = [np.zeros(1, np.int64)]  # the states after each number of letters
        for _ in range(longest):
            self.reached.append(np.unique(goal.table[self.reached[-1]]))
        if network.output.end is None:
            for at in range(longest + model.frame):
                budget.check()
                self._scores(at)
                self.layer.require_finite(network.output, self._queries(at), self._flat, longest + model.frame)

    def _rows(self, at: Ints, tokens: Ints) -> Rows:
        return Rows({TOKEN: column(self.ids[tokens]), **placed(at)}, len(at))

    def _queries(self, at: int) -> Rows:
        return self._rows(np.full(len(self.ids), at), np.arange(len(self.ids)))

    def _scores(self, at: int) -> Floats:
        """Bounds on the scores of the queries at a position: by side, query token, position, key token and head."""
        count = len(self.ids)
        found = np.array(self.layer.scores(self._queries(at), self.keys))
        found = found.reshape(2, count, -1, count, found.shape[-1])
        require((found[0, :, at].diagonal() > -1e30).all(), "a query may see no key")
        return found

    def prove(self, length: int) -> int:
        """Show that each word of this length has an allowed label, and return the number of boxes that it took."""
        model, goal, letters = self.model, self.goal, len(self.model.tokens)
        if length + model.frame == 1:
            goal.require_single_positions(model, self.budget)
            return 0
        firsts, lasts = (range(letters) if pinned else [FREE] for pinned in (self.pins_first, self.pins_last))
        kinds = np.array([*itertools.product(firsts, self.reached[length - self.pins_last], lasts)])
        words = np.full((len(kinds), length), FREE)
        words[:, 0] = kinds[:, 0]
        words[:, -1] = np.maximum(words[:, -1], kinds[:, 2])
        ends = goal.table[kinds[:, 1], kinds[:, 2]] if self.pins_last else kinds[:, 1]
        scores, needed = self._scores(self.network.end % (length + model.frame)), np.flatnonzero(~goal.free[ends])
        size = 1 + AT_ONCE // (len(self.layer.owner) * (length + model.frame) * max(len(self.ids), len(goal.table)))
        if length & (length - 1) == 0:
            self._compare(np.random.default_rng(length).integers(letters, size=(1, length)), scores)
        return sum(
            self._halve(*self._paths(words[some], kinds[some, 1], scores), goal.allowed[ends[some]], size)
            for some in (needed[k : k + size] for k in range(0, len(needed), size))
        )

    def _paths(self, words: Ints, finish: Ints, scores: Floats) -> tuple[Paths, Ints]:
        """The paths of some words in which letters may be `FREE`, and the token that is read in each."""
        letters, before = len(self.model.tokens), len(self.model.prefix)
        tokens = framed(words, range(letters, letters + before), range(letters + before, len(self.ids))).T
        every, query, count = np.arange(len(self.ids))[:, None], tokens[self.network.end], len(tokens)
        options = np.where(tokens[:, None] == FREE, every < letters, every == tokens[:, None])
        moving = range(before, before + words.shape[1] - self.pins_last)
        keys = np.moveaxis(scores[:, query, :count], 1, 3), self.values.map(lambda x: x[:count]), self.layer.owner
        return Paths(self.goal.table, moving, options, finish, *keys, self.budget), query

    def _enclosure(self, paths: Paths, query: Ints, which: Ints, faces: Floats) -> Enclosure:
        rows = self._rows(np.full(len(which), self.network.end % len(paths.options)), query[which])
        results = paths.form(which, faces).widened(error_of(self._flat, len(paths.options)))
        return Enclosure(rows, self.layer.split(results))

    def _compare(self, word: Ints, scores: Floats) -> None:
        """As a guard on the rules, a word's true scores must lie within the bounds for it."""
        paths, query = self._paths(word, self.goal.machine.label_all(word[:, : word.shape[1] - self.pins_last]), scores)
        found = self._enclosure(paths, query, *paths.boxes())
        found.require_holds(self.network.output, self.model.scores(word[0].tolist()))

    def _halve(self, paths: Paths, query: Ints, allowed: Bools, size: int) -> int:
        waiting, count = [paths.boxes()], 0
        while waiting:
            which, faces = waiting.pop()
            if (count := count + len(which)) > MOST_PIECES:
                raise NoRule(f"its bounds leave a label in doubt on words of {len(paths.options):,} tokens")
            if len(which):
                found = self._enclosure(paths, query, which, faces)
                labels = possible_labels(self.model, found.form(self.network.output))
                rows = np.flatnonzero((labels & ~allowed[which]).any(1) | found.lost)
                axis = found.influence(len(self.layer.owner)).argmax(1)
                for some in (rows[k : k + size] for k in range(0, len(rows), size)):
                    waiting.append(paths.halves(which[some], faces[some], axis[some]))
        return count
