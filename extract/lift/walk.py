"""Lift a graph: apply a rule to each node in turn, and refuse the whole if any node has none."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import onnx

from starfree.automata.alphabet import quote
from starfree.base import limits
from starfree.base.arrays import Array
from starfree.base.budget import Budget
from starfree.base.errors import InputError, LimitReached, Undecided
from starfree.extract.lift import (
    arithmetic,
    baked,
    gather,
    layout,
    padding,
    quantise,
    selection,
    shifts,
    slices,
    ties,
    weighing,
    windows,
)
from starfree.extract.lift.compare import LONGEST, differing, lengths_to_compare, words_to_compare
from starfree.extract.lift.inputs import lifted_input
from starfree.extract.lift.levels import as_two_valued
from starfree.extract.lift.network import (
    PAD,
    Computed,
    Fixed,
    Network,
    NoRule,
    Span,
    Tensor,
    Term,
)
from starfree.extract.lift.output import network_of
from starfree.extract.lift.tensors import (
    Call,
    Folded,
    Index,
    Lifting,
    Resized,
    Total,
    constant,
    symbolic,
    value_of,
)
from starfree.extract.ops.table import CONTRIB, OPS, STANDARD, UNKNOWN, names
from starfree.extract.run.graph import Contents, attributes, node_name, nodes_in_order, reads, stored_names, subgraphs
from starfree.extract.run.inputs import Input
from starfree.extract.run.runner import Runner
from starfree.extract.run.session import RuntimeFault, Tracer, as_executed
from starfree.extract.run.unread import TYPE_ONLY, that_may_fail, unread_nodes

RULES: dict[str, Callable[[Call], list[Tensor]]] = {
    **{name: arithmetic.compute for name, op in OPS.items() if op.mixes != "all" and op.kind != "convolution"},
    **dict.fromkeys(names("quantiser"), arithmetic.compute),
    **dict.fromkeys(names("elementwise") | {"CastLike"}, ties.elementwise_operator),
    **dict.fromkeys(names("product"), weighing.product),
    **dict.fromkeys(["ReduceSum", "ReduceMean", "GlobalAveragePool"], weighing.reduce_sum),
    **dict.fromkeys(["ReduceMax", "ReduceMin", "GlobalMaxPool"], selection.reduce_extreme),
    **dict.fromkeys(["ArgMax", "ArgMin", "TopK"], selection.arg_extreme),
    **dict.fromkeys(["Gather", "GatherElements", "GatherND"], gather.gather),
    **dict.fromkeys(names("reshape"), layout.reshape),
    **dict.fromkeys(["Identity", "Dropout"], layout.identity),
    **dict.fromkeys(names("shape"), layout.shape),
    **dict.fromkeys(["Expand", "Tile"], layout.expand),
    **dict.fromkeys(["Trilu", "EyeLike"], arithmetic.triangle),
    "Concat": slices.concat,
    "ConstantOfShape": layout.constant_of_shape,
    "Conv": windows.convolution,
    "MaxPool": windows.max_pool,
    "DynamicQuantizeLinear": quantise.dynamic_quantiser,
    "Pad": slices.pad,
    **dict.fromkeys(["SplitToSequence", "SequenceAt"], layout.sequence_at),
    "CumSum": selection.cumulative_sum,
    "Hardmax": selection.hardmax,
    "OneHot": gather.one_hot,
    "Range": arithmetic.range_,
    "ScatterElements": gather.scatter,
    "Slice": slices.slice_,
    "Softmax": selection.softmax,
    "Split": layout.split,
    "Transpose": layout.transpose,
}
# The rules that can read each of these kinds of tensor.
FOLDED_OK = names("reshape", "shape") | {"Identity", "Gather", "CumSum"}
RESIZED_OK = names("reshape", "shape") | {"Identity", "Transpose", "Slice", "Concat", "Pad"}
RESIZED_OK |= {"Conv", "MaxPool", "ReduceMax", "ReduceMin"}
SMALL = 64  # entries of a positional tensor that is worth recognising when it is computed again


class NotLifted(Undecided):
    """The graph could not be lifted. `obstacles` names each node that has no rule, with the reason."""

    def __init__(self, source: str, obstacles: list[str]) -> None:
        self.obstacles = obstacles
        listed = "".join(f"\n  - {obstacle}" for obstacle in obstacles)
        super().__init__(f"{source} has no finite-state reading:{listed}", "Bound the claim with --max-length.")


def lift(runner: Runner, budget: Budget, radii: Mapping[str, float] | None = None, real: bool = False) -> Network:
    """Lift the runner's model. `radii` names initializers whose entries are known only to within so much.

    With `real`, the network stands for the weights in exact arithmetic as well as for the file.
    """
    if (weights := runner.contents.weights) > limits.LIFTED_WEIGHTS:
        cause = f"{runner.source} has {weights:,} weights, past the limit of {limits.LIFTED_WEIGHTS:,} for lifting"
        raise LimitReached(cause, "Bound the claim with --max-length.")
    model = runner.model
    if runner.baked_length and not runner.fixed_length:
        cause = f"the length {runner.baked_length} is baked into it; give `pad` a token id, or export it again"
        raise NotLifted(runner.source, [cause])
    if runner.fixed_length and runner.description.min_probability is not None:
        raise NotLifted(runner.source, ["it predicts tokens at a fixed length; export it with a dynamic length"])
    if narrow := [each for each in runner.inputs if each.role in ("positions", "length") and each.dtype.itemsize < 4]:
        raise NotLifted(runner.source, [f"its positions are given as {narrow[0].dtype}, which soon runs out"])
    if model.functions or _has_half_precision(runner.contents):
        model = as_executed(model)
    fused = "Attention" in runner.contents.operators
    if fused and any(node.op_type == "Attention" and node.domain in STANDARD for node in model.graph.node):
        model, real = _spelt_out(model, runner), True  # the fused kernel rounds in its own way
    walk = _Walk(model, runner, radii or {}, real)
    for node in (needed := nodes_in_order(model.graph, [runner.output])):
        budget.check()
        walk.visit(node)
    unread = unread_nodes(model.graph, [runner.output], needed)
    for node in that_may_fail(unread, model.graph, runner.inputs[0].name, walk.is_float):
        walk.obstacles.append(f"the {node_name(node)} does not reach the output, but it runs and may fail on some word")
    network = walk.network()
    lengths = lengths_to_compare(network, min(network.horizon, walk.lifting.max_tokens))
    if runner.fixed_length:
        lengths = [runner.fixed_length] * (runner.fixed_length <= LONGEST)
    if lengths and not radii:  # which would leave little to compare
        walk.compare(network, lengths, budget)
    return network


def _trace(model: onnx.ModelProto, runner: Runner, length: int) -> dict[str, Array]:
    """Return every tensor of one run."""
    ids = np.full((1, length), runner.token_ids[0])
    return Tracer(model).run(runner.feed(ids))


def _spelt_out(model: onnx.ModelProto, runner: Runner) -> onnx.ModelProto:
    from starfree.extract.write.expand import expand_attention, inlined

    try:
        expand_attention(copy := inlined(model, 0), _trace(model, runner, 2))
    except InputError as obstacle:
        raise NotLifted(runner.source, [obstacle.cause]) from None
    return copy


def _has_half_precision(contents: Contents) -> bool:
    half = onnx.TensorProto.FLOAT16
    casts = any(attributes(node).get("to") == half for node in contents.nodes if node.op_type == "Cast")
    return casts or any(tensor.data_type == half for tensor in contents.tensors)


class _Walk:
    def __init__(self, model: onnx.ModelProto, runner: Runner, radii: Mapping[str, float], real: bool) -> None:
        self.model, self.runner = model, runner
        imports = {"" if each.domain == "ai.onnx" else each.domain: each.version for each in model.opset_import}
        opsets = tuple((domain, version) for domain, version in imports.items() if domain in STANDARD + CONTRIB)
        max_tokens = runner.fixed_length or (
            math.inf if runner.max_length is None else runner.max_length + runner.frame
        )
        about, length = runner.description, runner.fixed_length
        ids = np.array([*about.tokens.values(), *about.prefix, *about.suffix, *[PAD] * bool(length)])
        self.lifting = Lifting(opsets, max_tokens, real, ids, length, about.pad_side == "left")
        self._known: dict[Hashable, list[Tensor]] = {}  # what is computed twice is one tensor, and so one set of heads
        self.tensors: dict[str, Tensor] = {each.name: self._input(each) for each in runner.inputs}
        constants = stored_names(model)
        for tensor in model.graph.initializer:
            value, radius = onnx.numpy_helper.to_array(tensor), radii.get(tensor.name)
            stored = constant(value, tensor.name in constants)
            self.tensors[tensor.name] = (
                Fixed(value.shape, value.dtype, value, radius) if radius else self._shared(stored)
            )
        self.obstacles: list[str] = []
        self.square = False  # whether some tensor has n by n entries

    def _input(self, given: Input) -> Tensor:
        call = Call(onnx.helper.make_node("Identity", [], [given.name]), [], self.lifting)
        call.name = f"input {quote(given.name)}"
        try:
            return lifted_input(call, given, self.runner.description.pad if self.runner.fixed_length else None)
        except NoRule as obstacle:
            raise NotLifted(self.runner.source, [f"the {call.name} {obstacle}"]) from None

    def visit(self, node: onnx.NodeProto, nested: bool = False) -> None:
        outputs = node.output[:]
        results = [*filter(None, outputs)]
        try:
            inputs = [self.tensors[name] if name else None for name in node.input[:]]
        except KeyError:
            if not self.obstacles:
                self.obstacles.append(f"the {node_name(node)} reads a sparse tensor, a sequence or a mask output")
            return
        # Whether a branch packs its weights is not known, and the bounds for unpacked ones cover both.
        call = Call(node, [x and _unpacked(x) for x in inputs] if nested else inputs, self.lifting)
        try:
            found = self._branch(call) if call.op == "If" else self._once(call, outputs)
        except (NoRule, RuntimeFault) as obstacle:
            why = obstacle if isinstance(obstacle, NoRule) else f"is used in a way that has no rule ({obstacle})"
            self.obstacles.append(f"the {call.name} {why}")
            found = [] if nested else self._placeholders(results)
        for name, tensor in zip(results, found, strict=False):
            self.tensors[name] = tensor
            self.square |= len(tensor.axes) == 2

    def _branch(self, call: Call) -> list[Tensor]:
        if (condition := value_of(call.inputs[0])) is None:
            raise NoRule("branches on the tokens or on the length")
        graph, outer = call.attributes["then_branch" if condition.item() else "else_branch"], self.tensors
        self.tensors = outer | {each.name: constant(onnx.numpy_helper.to_array(each)) for each in graph.initializer}
        outputs = [value.name for value in graph.output]
        for node in (needed := nodes_in_order(graph, outputs)):
            self.visit(node, nested=True)
        inner, self.tensors = self.tensors, outer
        for node in unread_nodes(graph, outputs, needed):
            if node.op_type not in TYPE_ONLY and any(value_of(inner.get(name)) is None for name in reads(node)):
                raise NoRule("has a branch with a node that is not read, and may fail")
        if not all(name in inner for name in outputs):
            raise NoRule("has a branch that cannot be lifted")
        return [_unpacked(inner[name]) for name in outputs]

    def _once(self, call: Call, outputs: list[str]) -> list[Tensor]:
        settings = [attribute.SerializeToString() for attribute in call.node.attribute[:]]
        asked = call.op, call.node.domain, *settings, *call.inputs, *map(bool, outputs)
        if found := self._known.get(asked):
            return found
        if call.op == "Constant":
            found = [self._shared(constant(_constant_value(call), stored=True))]
            if math.prod(found[0].cell) > SMALL:
                return found
        else:
            call = baked.unbaked(call, self.lifting.length, _apply) if self.lifting.length else call
            found = [self._shared(self._constant_if_uniform(_unpacked(x))) for x in _apply(call)]
        self._known[asked] = found
        return found

    def _shared(self, tensor: Tensor) -> Tensor:
        """Return the first tensor that had these very entries, so that layers share their sizes and masks."""
        if not isinstance(tensor, Index) or math.prod(tensor.cell) > SMALL:
            return tensor
        if tensor.known is None and (tensor.value is None or tensor.dtype.kind not in "iufb"):
            return tensor
        entries = tuple(tensor.written.flat) if tensor.value is None else tensor.value.tobytes()
        packed = tensor.stored and tensor.dtype.kind == "f"
        return self._known.setdefault((tensor.dims, tensor.dtype, entries, packed), [tensor])[0]

    def _constant_if_uniform(self, tensor: Tensor) -> Tensor:
        """Make a constant of a test that every token answers alike, such as `ids == pad`."""
        if not isinstance(tensor, Computed) or tensor.dtype.kind != "b" or tensor.depth or len(tensor.varying) != 1:
            return tensor
        cells = padding.by_token(tensor, self.lifting.ids)
        if cells is None or (cells != cells[0]).any() or (exprs := constant(cells[0]).exprs) is None:
            return tensor
        return symbolic(tensor.dims, tensor.dtype, exprs)

    @cached_property
    def _runs(self) -> list[dict[str, Array]]:
        try:
            return [_trace(self.model, self.runner, length) for length in (5, 6)]
        except RuntimeFault:
            return []

    def is_float(self, name: str) -> bool:
        return any(run[name].dtype.kind == "f" for run in self._runs)

    def _placeholders(self, results: list[str]) -> list[Tensor]:
        """Make terms with the shapes seen in two runs. They serve only to find the other nodes that have no rule."""
        found: list[Tensor] = []
        for name in results if self._runs and not self.lifting.length else []:
            short, long = (run[name].shape for run in self._runs)
            if len(short) != len(long) or not set(np.subtract(long, short)) <= {0, 1}:
                break
            spans = [Span(size - 5, self.lifting.starts.get(size - 5, 0)) for size in short]
            dims = tuple(a if a == b else span for a, b, span in zip(short, long, spans, strict=True))
            found.append(Term(dims, self._runs[0][name].dtype))
        return found

    def network(self) -> Network:
        try:
            network = None if self.obstacles else self._read_out()
        except NoRule as obstacle:
            self.obstacles.append(f"the output {obstacle}")
        if self.obstacles:
            raise NotLifted(self.runner.source, self.obstacles)
        assert network
        return network

    def compare(self, network: Network, lengths: list[int], budget: Budget) -> None:
        """Raise `NotLifted` if a lifted tensor differs from onnxruntime's on a sample word."""
        runner = self.runner
        share = 0.75 if runner.fixed_length else 1  # of the input that letters fill, so that pads occur too
        words = words_to_compare([max(1, int((n - runner.frame) * share)) for n in lengths], len(runner.token_ids))
        with contextlib.suppress(RuntimeFault):  # a graph that holds sequences has no trace
            tracer = Tracer(self.model)
            for ids in map(runner.framed, words):
                budget.check()
                padded = np.full(runner.fixed_length or ids.size, PAD)
                padded[runner.unpadded(ids.size)] = ids[0]
                for name in differing(network, self.tensors, padded, tracer.run(runner.feed(ids))):
                    cause = f"onnxruntime gives {quote(name)} another value on {len(padded)} tokens than its rule does"
                    raise NotLifted(runner.source, [f"{cause}; please report this model"])

    def _read_out(self) -> Network:
        runner, lifting = self.runner, self.lifting
        call = Call(onnx.helper.make_node("Identity", [], [runner.output]), [], lifting)
        if runner.output not in self.tensors:
            raise NoRule("is not a dense tensor")
        if isinstance(total := self.tensors[runner.output], Total):
            raise NoRule(f"is the {total.call.name}, which {weighing.ADDS_UP}")
        scores = shifts.as_longer(self.tensors[runner.output])
        if runner.batch_axis is not None:  # of which the first row is read
            first = onnx.helper.make_node("Gather", ["scores", "row"], [runner.output], axis=runner.batch_axis)
            (scores,) = _apply(Call(first, [scores, constant(np.array([0]))], lifting))
        output = layout.term_of(call, scores)
        return network_of(call, output, runner, self.square, self.obstacles)


def _apply(call: Call) -> list[Tensor]:
    op, node = call.op, call.node
    if call.facts.kind == "random":
        raise NoRule("is random")
    if call.facts is UNKNOWN and (node.domain not in STANDARD or subgraphs(node)):
        raise NoRule("is an operator that has no rule")
    if call.facts is UNKNOWN and op in RULES and any(value_of(operand) is None for operand in call.operands):
        raise NoRule("has an attribute that has no rule")
    if call.facts is UNKNOWN or op not in RULES:
        return arithmetic.fold(call)
    data = call.operands if call.facts.kind in ("index", "elementwise", "product") else call.operands[:1]
    empty = any(0 in x.cell for x in data) and call.facts.kind not in ("move", "reshape", "shape")
    if empty and any(value_of(x) is None for x in call.operands):
        raise NoRule("computes with an empty tensor")
    kinds = set(map(type, call.operands))
    if Total in kinds:
        return weighing.divided_total(call)
    if Folded in kinds and op not in FOLDED_OK:
        raise NoRule("reads a tensor in which positions share an axis with something else")
    if Resized in kinds and op not in RESIZED_OK:
        call = replace(call, inputs=[tensor and shifts.as_longer(tensor) for tensor in call.inputs])
    try:
        found = RULES[op](call)
    except NoRule:
        if (levels := as_two_valued(call)) is None:
            raise
        found = [levels]
    for index, tensor in enumerate(found):
        if isinstance(tensor, Index) and tensor.value is None and tensor.known is None and not tensor.origin:
            arithmetic.computed_by(call, tensor, index)
    return found


def _unpacked(tensor: Tensor) -> Tensor:
    """Mark a constant as computed. onnxruntime packs only weights that a node reads straight from the file."""
    if isinstance(tensor, Index) and tensor.stored and tensor.dtype.kind == "f":
        return replace(tensor, stored=False)
    return tensor


def _constant_value(call: Call) -> Array:
    ((name, value),) = call.attributes.items()
    if name == "value":
        return onnx.numpy_helper.to_array(value)
    if not name.startswith(("value_int", "value_float")):
        raise NoRule("holds a sparse tensor or text")
    return np.array(value, np.int64 if "int" in name else np.float32)
