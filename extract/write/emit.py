"""Write nodes with fresh names: `Emitter` for a graph that is rewritten, and `Builder` for a new model."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike

from starfree.base import limits
from starfree.base.errors import LimitReached
from starfree.extract.run.description import METADATA_KEY, Description
from starfree.extract.run.graph import Contents, nodes_in_order, opset_of

OPSET, IR_VERSION = 17, 8  # of a new model
MASKED = -1e9  # the score of a key that a query does not see
FLOAT, INT64, BOOL = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL


class Emitter:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.opset = opset_of(model)
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        contents = Contents(model)
        taken = {name for node in contents.nodes for name in (*node.input, *node.output)}
        taken |= {*contents.inputs, *(tensor.name for tensor in contents.tensors)}
        self._names = (name for k in itertools.count() if (name := f"starfree_{k}") not in taken)

    def fresh(self) -> str:
        return next(self._names)

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = np.int64) -> str:
        self.initializers.append(onnx.numpy_helper.from_array(np.asarray(value, dtype), self.fresh()))
        return self.initializers[-1].name

    def op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Add an operator with one output."""
        self.nodes.append(onnx.helper.make_node(op_type, inputs, [name := self.fresh()], **attributes))
        return name

    def like(self, node: onnx.NodeProto, inputs: Iterable[str], **attributes: Any) -> list[str]:
        """Add a copy of `node` with other inputs and some other attributes."""
        outputs = [name and self.fresh() for name in node.output]
        copy = onnx.helper.make_node(node.op_type, list(inputs), outputs, domain=node.domain, **attributes)
        copy.attribute.extend(attribute for attribute in node.attribute if attribute.name not in attributes)
        self.nodes.append(copy)
        return outputs

    def reduce(self, op_type: str, name: str, axes: list[int], **attributes: Any) -> str:
        """Add a reduction, with its axes as an input or as an attribute, whichever the opset wants."""
        if self.opset >= (13 if op_type == "ReduceSum" else 18):
            return self.op(op_type, name, self.constant(axes), **attributes)
        return self.op(op_type, name, axes=axes, **attributes)

    def reshape(self, name: str, shape: Iterable[int]) -> str:
        return self.op("Reshape", name, self.constant(list(shape)))

    def indices(self, name: str, axis: int) -> str:
        """Add the range of indices along one axis of a tensor."""
        size = self.op("Gather", self.op("Shape", name), self.constant(axis))
        return self.op("Range", self.constant(0), size, self.constant(1))

    def graph(self, inputs: Sequence[int], body: Callable[..., Sequence[tuple[str, int]]]) -> onnx.GraphProto:
        """Build the body of a Loop or Scan, with inputs of these types. `body` maps them to outputs and their types."""
        outer, self.nodes = self.nodes, []
        names = [self.fresh() for _ in inputs]
        results = [(self.op("Identity", name), kind) for name, kind in body(*names)]
        inner, self.nodes = self.nodes, outer
        given = [onnx.helper.make_tensor_value_info(*pair, None) for pair in zip(names, inputs, strict=True)]
        returned = [onnx.helper.make_tensor_value_info(*pair, None) for pair in results]
        return onnx.helper.make_graph(inner, self.fresh(), given, returned)

    def several(self, op_type: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        """Add an operator with `count` outputs."""
        outputs = [self.fresh() for _ in range(count)]
        self.nodes.append(onnx.helper.make_node(op_type, inputs, outputs, **attributes))
        return outputs

    def rename(self, name: str, to: str) -> None:
        """Rename the output of the last node."""
        assert self.nodes[-1].output[0] == name
        self.nodes[-1].output[0] = to

    def install(self, model: onnx.ModelProto) -> None:
        """Replace the model's nodes by the emitted ones, leaving out those that no output needs."""
        graph, outputs = model.graph, [output.name for output in model.graph.output]
        needed = nodes_in_order(onnx.GraphProto(node=self.nodes), outputs)
        del graph.node[:], graph.value_info[:]
        graph.node.extend(needed)
        graph.initializer.extend(self.initializers)


class Builder(Emitter):
    """Builds a model whose input is "tokens", of shape [batch, length]. Streams are [batch, length, width]."""

    def __init__(self) -> None:
        opsets = [onnx.helper.make_opsetid("", OPSET)]
        graph = onnx.GraphProto(name="transformer")
        self._model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        self._model.producer_name = "starfree"
        super().__init__(self._model)

    def reserve(self, weights: int, nodes: int = 0) -> None:
        """Refuse a model of so many weights or nodes, before its arrays are made."""
        if 4 * weights > limits.MODEL_BYTES:
            raise LimitReached(f"the model would pass the limit of {limits.MODEL_BYTES:,} bytes")
        if nodes > limits.GRAPH_NODES:
            raise LimitReached(f"the model would pass the limit of {limits.GRAPH_NODES:,} nodes")

    def weights(self, values: ArrayLike) -> str:
        return self.constant(values, np.float32)

    def embed(self, table: ArrayLike, ids: str = "tokens") -> str:
        """Look up rows of a table: by token, or by `positions`, which then sets the most tokens that run."""
        return self.op("Gather", self.weights(table), ids)

    def positions(self) -> str:
        """Add the integers from 0 to length - 1."""
        return self.indices("tokens", 1)

    def linear(self, x: str, matrix: ArrayLike, bias: ArrayLike | None = None) -> str:
        y = self.op("MatMul", x, self.weights(matrix))
        return y if bias is None else self.op("Add", y, self.weights(bias))

    def scores(self, query: str, key: str, rank: int = 3) -> str:
        """Add the dot product of each query with each key. `rank` is 2 for keys with no batch axis."""
        return self.op("MatMul", query, self.op("Transpose", key, perm=[0, 2, 1] if rank == 3 else [1, 0]))

    def causal(self, scores: str, positions: str) -> str:
        """Hide from each query the keys after it."""
        i, j = (self.op("Unsqueeze", positions, self.constant([axis])) for axis in (1, 0))
        return self.op("Where", self.op("LessOrEqual", j, i), scores, self.weights(MASKED))

    def finish(
        self, logits: str, about: Description, shape: Sequence[str | int] = ("batch", "length", 2)
    ) -> onnx.ModelProto:
        """Return the model, with its description. `logits` must be the output of the last node."""
        self.rename(logits, "logits")
        graph = self._model.graph
        graph.node.extend(self.nodes)
        graph.initializer.extend(self.initializers)
        graph.input.append(onnx.helper.make_tensor_value_info("tokens", INT64, ["batch", "length"]))
        graph.output.append(onnx.helper.make_tensor_value_info("logits", FLOAT, shape))
        onnx.helper.set_model_props(self._model, {METADATA_KEY: about.to_toml()})
        return self._model
