"""Turn a causal or recurrent classifier into a tagger, so that one run labels every prefix of a word.

The nodes that read the last position are applied to all positions. That this gives the prefixes' scores is only
tested, so the labels may suggest counterexamples and nothing more.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import onnx

from starfree.base import limits
from starfree.base.arrays import Array, Ints
from starfree.base.errors import StarfreeError
from starfree.extract.batch.rules import Unbatchable, Vectoriser, varying_nodes
from starfree.extract.ops.axes import TracedNode
from starfree.extract.run.graph import nodes_in_order, varying_with
from starfree.extract.run.runner import Runner
from starfree.extract.run.session import RuntimeFault, Tracer, as_executed

SHORT, LONG = 5, 7  # letters of the prefix that is traced, and of the whole word
MOST_TRIES = 3

_close = partial(np.allclose, rtol=1e-3, atol=1e-4)


def prefix_tagger(runner: Runner) -> Runner | None:
    """Return a tagger whose tag at each letter is the model's label of the word so far, if one is found."""
    about = runner.description
    if about.suffix or about.min_probability is not None or runner.fixed_length or runner.is_tagger:
        return None
    if runner.contents.weights > limits.LIFTED_WEIGHTS:
        return None
    words = np.random.default_rng(0).integers(len(runner.token_ids), size=(3, LONG))
    with contextlib.suppress(StarfreeError, RuntimeFault, Unbatchable):
        for tagger in itertools.islice(_candidates(runner, words[0]), MOST_TRIES):
            if all(_labels_prefixes(tagger, runner, word) for word in words.tolist()):
                return tagger
    return None


def _labels_prefixes(tagger: Runner, runner: Runner, word: list[int]) -> bool:
    rows = tagger.scores(tuple(word))
    alone = [scores for k in range(len(word)) if (scores := runner.scores(tuple(word[: k + 1]))) is not None]
    return rows is not None and rows.shape == np.shape(alone) and bool(_close(rows, alone))


def _candidates(runner: Runner, word: Ints) -> Iterator[Runner]:
    about = replace(runner.description, position="each")
    if runner.position_axis is not None:
        yield Runner(runner.file, about, runner.source)
        return
    model = as_executed(runner.model)
    for k, node in enumerate(model.graph.node):
        if node.op_type in ("RNN", "GRU", "LSTM") and not node.output[0]:  # so that its state at each step is traced
            node.output[0] = f"starfree_steps_{k}"
    tracer = Tracer(model)
    short, long = (tracer.run(runner.feed(runner.framed(word[None, :length]))) for length in (SHORT, LONG))
    nodes = nodes_in_order(model.graph)
    varying = varying_with(runner.inputs[0].name, nodes)
    names = [name for node in nodes[::-1] for name in node.output if name in varying and long[name].dtype.kind == "f"]
    for rows, axis in _causal(names, short, long):
        for last in (name for name in names if short[name].shape == long[name].shape):
            if all(np.array_equal(each[last].ravel(), each[rows].take(-1, axis).ravel()) for each in (short, long)):
                tagging = _at_every_position(model, long, runner.output, rows, axis, last)
                yield Runner(tagging, replace(about, output=None, position_axis=0), runner.source)
                break


def _causal(names: list[str], short: Mapping[str, Array], long: Mapping[str, Array]) -> Iterator[tuple[str, int]]:
    """Yield the tensors that have one axis of positions, along which the prefix's values recur, with that axis."""
    for name in names:
        a, b = short[name], long[name]
        axes = [k for k in range(a.ndim) if a.shape[k] != b.shape[k]] if a.ndim == b.ndim else []
        grows = len(axes) == 1 and b.shape[axes[0]] - a.shape[axes[0]] == LONG - SHORT
        if grows and _close(a, b.take(range(a.shape[axes[0]]), axes[0])):
            yield name, axes[0]


class _Approximate(Vectoriser):
    def is_noisy(self, view: TracedNode) -> bool:
        return False  # these labels need not be right to the last bit


def _at_every_position(
    model: onnx.ModelProto, trace: Mapping[str, Array], output: str, rows: str, axis: int, last: str
) -> onnx.ModelProto:
    """Return the model whose output has, along a new first axis, what follows `last` for each position of `rows`."""
    built = _Approximate(model, trace)
    moved = built.op("Transpose", rows, perm=[axis, *(k for k in range(trace[rows].ndim) if k != axis)])
    built.trace[stacked := built.split(moved, trace[last].shape)] = trace[last]
    built.begin(stacked)
    built.stacked[last] = stacked
    for node in varying_nodes(model, last):
        if last not in node.output:
            built.add(node)
    graph = (tagging := copy.deepcopy(model)).graph
    graph.ClearField("output")
    graph.output.add(name=built.op("Identity", built.repeated(output)))
    graph.node.extend(built.nodes)
    graph.initializer.extend(built.initializers)
    return tagging
