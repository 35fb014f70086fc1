"""One ONNX operator, run by onnxruntime on its own, so that tables hold the runtime's own numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import onnx

from starfree.base.arrays import Array
from starfree.extract.graph import attributes, node_name
from starfree.extract.session import Session

# onnxruntime packs the constant weights of these when it loads a graph, and then multiplies in another order.
PACKING = frozenset(["MatMul", "Gemm", "FusedMatMul", "FusedGemm", "Conv", "MatMulInteger", "MatMulNBits"])
IR_VERSION = 10

Opsets = tuple[tuple[str, int], ...]


class Kernel:
    """Operands are the node's non-empty inputs. Those in `stored` are constants of the file, and are built in."""

    def __init__(self, node: onnx.NodeProto, opsets: Opsets, stored: Mapping[int, Array] | None = None) -> None:
        self.node, self.op, self.opsets = node, node.op_type, opsets
        self._stored = {
            k: value for k, value in (stored or {}).items() if self.op in PACKING or value.dtype.kind not in "iufb"
        }
        self._sessions: dict[tuple[Any, ...], Session] = {}

    @property
    def name(self) -> str:
        return node_name(self.node)

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return attributes(self.node)

    def __call__(self, operands: Sequence[Array]) -> list[Array]:
        """The node's non-empty outputs. Raises `RuntimeFault`."""
        fed = {f"x{k}": np.asarray(x, order="C") for k, x in enumerate(operands) if k not in self._stored}
        types = tuple((name, x.dtype) for name, x in fed.items())
        if types not in self._sessions:
            self._sessions[types] = _session(self._model(types).SerializeToString())
        return self._sessions[types].run(None, fed)

    def _model(self, types: tuple[tuple[str, np.dtype[Any]], ...]) -> onnx.ModelProto:
        numbers = iter(range(len(self.node.input)))
        inputs = [f"x{next(numbers)}" if name else "" for name in self.node.input]
        outputs = [f"y{k}" if name else "" for k, name in enumerate(self.node.output)]
        node = onnx.helper.make_node(self.op, inputs, outputs, domain=self.node.domain)
        node.attribute.extend(self.node.attribute)
        graph = onnx.helper.make_graph(
            [node],
            "kernel",
            [onnx.helper.make_tensor_value_info(x, onnx.helper.np_dtype_to_tensor_dtype(t), None) for x, t in types],
            [onnx.ValueInfoProto(name=name) for name in outputs if name],
            [onnx.numpy_helper.from_array(value, f"x{k}") for k, value in self._stored.items()],
        )
        imports = [onnx.helper.make_opsetid(*opset) for opset in self.opsets]
        return onnx.helper.make_model(graph, opset_imports=imports, ir_version=IR_VERSION)


def divides_by_zero(op: str, operands: Sequence[Array]) -> bool:
    if op == "Pow":
        return bool((operands[1] < 0).any() and not operands[0].all())
    return op in ("Div", "Mod", "Reciprocal") and not operands[-1].all()


@lru_cache(maxsize=512)
def _session(model: bytes) -> Session:
    """Most nodes of a graph are a few operators over again, and loading one costs fifty runs."""
    return Session(onnx.ModelProto.FromString(model))
