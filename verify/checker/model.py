"""A model as the small checker runs it: one word at a time, on onnxruntime's CPU provider, with no optimisations."""

from __future__ import annotations

import tomllib
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from starfree.base.arrays import Array, Ints
from starfree.base.budget import Budget
from starfree.base.files import read_text
from starfree.verify.checker.errors import NoRule
from starfree.verify.checker.format import Json, fits
from starfree.verify.checker.machine import ANY
from starfree.verify.checker.statement import Operand

# The keys of a description that decide a word's label, and those that do not.
KEYS: Json = {"prefix": [int], "suffix": [int], "output": str, "position": str, "accept": int, "layout": [str]}
KEYS |= {"threshold": {int, float}, "tokens": dict}
IGNORED = ("label_names", "max_tokens", "scores", "pad", "pad_side")  # a fixed length, which has pads, is refused
FILLED = {"attention_mask": 1, "token_type_ids": 0}  # inputs that have one value at every position
RANDOM = ("Random", "Multinomial", "Bernoulli")  # how the names of such operators begin


def _draws(nodes: Iterable[onnx.NodeProto]) -> bool:
    """Whether a node, or one in its subgraphs, may draw random numbers. Dropout may if it has a training flag."""
    return any(
        node.op_type.startswith(RANDOM)
        or (node.op_type == "Dropout" and any(node.input[2:]))
        or any(_draws(body.node) for each in node.attribute for body in (each.g, *each.graphs))
        for node in nodes
    )


def session(proto: onnx.ModelProto) -> Any:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level, options.enable_mem_pattern = 1, 4, False
    options.enable_cpu_mem_arena = False  # each of many small sessions would keep its largest tensors
    try:
        return ort.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no other base
        raise NoRule(f"onnxruntime refuses a graph: {error}") from None


class ModelFile(Operand):
    """An ONNX file with a description, given as TOML. Letter k is fed as `tokens[k]`.

    `axes` has a letter for each axis of the input: b for the batch, n for positions and v for a one-hot vector.
    """

    is_model = True

    def __init__(self, path: Path, description: str, symbols: Sequence[str]) -> None:
        try:
            self.proto, self.about = onnx.load(path), tomllib.loads(description)
            stored = {entry.key: entry.value for entry in self.proto.metadata_props}.get("starfree", "")
            own = tomllib.loads(read_text(sidecar) if (sidecar := path.with_suffix(".toml")).is_file() else stored)
        except Exception as error:  # protobuf's, onnx's and tomllib's
            raise NoRule(f"the small checker cannot read {path}: {error}") from None
        about = self.about = {key: value for key, value in self.about.items() if key not in IGNORED}
        if not all(key in KEYS and fits(about[key], KEYS[key]) for key in about) or about.get("position") == "each":
            raise NoRule(f"the description of {path} has a key that the small checker does not read")
        self.tokens = [about.get("tokens", {}).get(symbol) for symbol in symbols]
        if not fits(self.tokens, [int]) or min(self.tokens) < 0:
            raise NoRule(f"the description of {path} lacks a symbol")
        self.prefix, self.suffix = about.get("prefix", []), about.get("suffix", [])
        self.ids = np.array([*self.tokens, *self.prefix, *self.suffix])  # a token's *number* is its place here
        self.frame = len(self.prefix) + len(self.suffix)
        self.judges_empty = self.frame > 0
        # The claim shows where its description is not the model's own, so that it cannot pass for one about that.
        used = about | {"tokens": dict(zip(symbols, self.tokens, strict=True))}
        changed = [f"{key} = {used.get(key, 'none')}" for key in KEYS if used.get(key, []) != own.get(key, [])]
        self.name = f"{path} (with {'; '.join(changed)})" if changed else str(path)
        self.is_random = any(_draws(each.node) for each in (self.proto.graph, *self.proto.functions))
        self._check_names()
        self._settle_inputs()

    def _check_names(self) -> None:
        """onnxruntime loads a graph that stores two values under one name, and picks one by their kinds and sizes."""
        graph = self.proto.graph
        stored = [x.name for x in graph.initializer] + [x.values.name for x in graph.sparse_initializer]
        computed = [name for node in graph.node for name in node.output if name]
        for names in (stored + computed, [x.name for x in graph.input] + computed):
            if len(set(names)) < len(names):
                raise NoRule(f"{self.name} defines a name twice")

    def _settle_inputs(self) -> None:
        graph, stored = self.proto.graph, {each.name for each in self.proto.graph.initializer}
        self.inputs = {x.name: x.type.tensor_type for x in graph.input if x.name not in stored}
        words = [name for name in self.inputs if name not in FILLED]
        outputs = [x.name for x in graph.output if self.about.get("output", x.name) == x.name]
        if len(words) != 1 or len(outputs) != 1:
            raise NoRule(f"the small checker cannot tell the input and the output of {self.name}")
        self.input, self.output = words[0], outputs[0]
        dims = [each.dim_value or each.dim_param.lower() for each in self.inputs[self.input].shape.dim]
        batched = len(dims) > 1 and (dims[0] in (1, "b") or "batch" in str(dims[0]))
        unnamed = len(dims) > 1 and not batched and all(type(each) is str for each in dims[:2])
        letters = {"batch": "b", "position": "n", "feature": "v"}
        stated = "".join(letters.get(axis, "?") for axis in self.about.get("layout", ()))
        self.axes = stated or ("bnv"[: len(dims)] if batched or unnamed else "n")
        self.sizes = dict(zip(self.axes, dims, strict=False))
        one_hot = "v" not in self.axes or (type(self.sizes["v"]) is int and self.sizes["v"] > 1)
        if self.axes not in ("n", "bn", "nb", "bnv") or len(dims) != len(self.axes) or not one_hot:
            raise NoRule(f"the small checker cannot tell the axes of the input of {self.name}")
        if type(self.sizes["n"]) is int or any(
            not self.dtype(name).kind == "i" for name in FILLED & self.inputs.keys()
        ):
            raise NoRule(f"{self.name} has an input of fixed length, or a mask that is not whole numbers")
        if unnamed and not stated and self.position_axis is not None:  # then the word may have been fed as a batch
            raise NoRule(f"the small checker cannot tell the axes of the input of {self.name}")

    def dtype(self, name: str) -> np.dtype[Any]:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(self.inputs[name].elem_type))

    def feed(self, ids: Ints) -> dict[str, Array]:
        """The graph's inputs for one sequence of token ids."""
        shaped = ids.reshape([-1 if axis == "n" else 1 for axis in self.axes])
        shaped = shaped == np.arange(self.sizes["v"]) if "v" in self.axes else shaped
        fed = {name: np.full(shaped.shape, FILLED[name]) if name in FILLED else shaped for name in self.inputs}
        return {name: value.astype(self.dtype(name)) for name, value in fed.items()}

    @cached_property
    def _session(self) -> Any:
        return session(self.proto)

    def run(self, word: Sequence[int]) -> Array | None:
        """The whole output on a word, or None if the graph does not run on it."""
        running, ids = self._session, np.array([*self.prefix, *(self.tokens[k] for k in word), *self.suffix], np.int64)
        try:
            return np.asarray(running.run([self.output], self.feed(ids))[0])
        except Exception:
            return None

    @cached_property
    def position_axis(self) -> int | None:
        """The axis of the output that grows with the word, if there is one."""
        short, long = self.run([0]), self.run([0, 0])
        if short is None or long is None or short.ndim != long.ndim:
            raise NoRule(f"{self.name} does not run on short words")
        grown = [k for k in range(short.ndim) if short.shape[k] != long.shape[k]]
        if len(grown) > 1 or sum(size > 1 for k, size in enumerate(short.shape) if k not in grown) > 1:
            raise NoRule(f"the output of {self.name} is not one row of scores, nor one for each position")
        return grown[0] if grown else None

    def readout(self, scores: Array) -> Ints:
        """The label of each row of scores. The first of the highest wins."""
        if "threshold" in self.about:
            dtype = scores.dtype if scores.dtype.kind == "f" else np.float64
            labels = scores[:, 0] > np.asarray(self.about["threshold"], dtype)
        else:
            labels = scores.argmax(1) == self.about["accept"] if "accept" in self.about else scores.argmax(1)
        if ("threshold" in self.about) != (scores.shape[1] == 1):
            raise NoRule(f"the readout of {self.name} does not fit its number of scores")
        return np.where(np.isnan(scores).any(1), ANY, labels)

    def readout_between(self, low: Array, high: Array) -> Ints:
        """The label of all the scores between two rows, or `ANY`."""
        if low.shape[1] == 1:
            return np.where((least := self.readout(low)) == self.readout(high), least, ANY)
        favourite = np.arange(low.shape[1]) == low.argmax(1)[:, None]
        worst = np.where(favourite, low, high)
        return np.where(worst.argmax(1) == low.argmax(1), self.readout(worst), ANY)

    def scores(self, word: Sequence[int]) -> Array | None:
        """The row of scores that is read, or None if the word has no label."""
        if (output := self.run(word)) is None or not output.size or np.isnan(output).any():
            return None
        if self.position_axis is not None:
            output = output.take(0 if self.about.get("position") == "first" else -1, self.position_axis)
        return output.reshape(1, -1)

    def labels(self, words: Ints, budget: Budget) -> Ints:
        found = np.full(len(words), ANY)
        for k, word in enumerate(words.tolist()):
            budget.check()
            if (scores := self.scores(word)) is not None:
                found[k] = self.readout(scores)[0]
        return found
