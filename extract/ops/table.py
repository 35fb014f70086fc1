"""The table of operators: all that starfree takes for granted about each one, on onnxruntime's CPU provider.

The table is an allow-list. A node whose operator, domain or attributes are not listed is `UNKNOWN`, which gives the
safest answer to every question. It holds facts only: each pass keeps its own rules, and picks them by these facts.
`tests/extract/test_operators.py` measures every entry on the installed onnxruntime.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

if TYPE_CHECKING:
    from onnx import NodeProto

    from starfree.base.arrays import Floats

Kind = Literal[
    "elementwise", "product", "reduction", "softmax", "norm", "convolution", "recurrent", "quantiser",
    "reshape", "move", "index", "shape", "random", "other",
]  # fmt: skip
Rounding = Literal[
    "exact",  # it only copies, compares or selects numbers
    "ieee",  # its result is the real one, correctly rounded
    "same everywhere",  # an approximation, which does not depend on where in the tensor an entry is
    "by position in float64",  # as below in float64, and as above in float32
    "by position",  # the end of a tensor, where the kernel leaves its SIMD loop, may be rounded differently
    "by shape",  # the order of a sum depends on the shapes: `rounding.py` lists those that are safe
]
Mixes = Literal["axis", "axes", "from axis", "last", "last two", "channels", "spatial", "all but first", "all"]
REPEATABLE = ("exact", "ieee", "same everywhere")  # the roundings that do not depend on where an entry lies
STANDARD, CONTRIB = ("", "ai.onnx"), ("com.microsoft",)


@dataclass(frozen=True)
class Op:
    """The facts about one operator. The defaults are those of an operator that no rule may touch."""

    kind: Kind = "other"
    rounding: Rounding = "by position"
    attributes: str = ""  # those allowed, between spaces. `name=0` allows only that integer
    domains: tuple[str, ...] = STANDARD
    mixes: Mixes = "all"  # the axes of its first input that it works along: see `axes.mixed_axes`
    axis: int = -1  # the default of the attribute `axis`
    loses_nan: bool = False  # whether it keeps a NaN or passes over it, depending on its position
    total: Literal["all", "first", None] = None  # the operands on whose values it cannot fail
    packs: bool = False  # whether onnxruntime packs its stored weights on loading, and then adds in another order
    numpy: Callable[..., Any] | None = None  # a function that gives the same bits, without loading a session

    # For bounds. A monotone operator is so in each operand on either side of zero, so its extremes are at the corners
    # and at zero: either "exactly" as computed, or up to a few ulp of the result ("relative") or of 1 ("absolute").
    monotone: Literal["exactly", "relative", "absolute", None] = None
    slope: float | None = None  # a bound on the derivative
    curve: tuple[Callable[[Floats], Floats], float] | None = None  # max |f''(x)| for |x| >= d, and max f' - min f'
    scaled_by: Mapping[str, float] = field(default_factory=dict)  # attributes that magnify its error, with defaults

    def error_scale(self, given: Mapping[str, Any]) -> float:
        """Return the number, at least 1, whose ulp measures the absolute error of a node with these attributes."""
        return math.prod(max(1.0, abs(float(given.get(name, usual)))) for name, usual in self.scaled_by.items())


def _each(names: str, kind: Kind, rounding: Rounding = "exact", attributes: str = "", **facts: Any) -> dict[str, Op]:
    total = "all" if kind in ("elementwise", "product", "norm") else None if kind == "random" else "first"
    facts.setdefault("total", total)
    return dict.fromkeys(names.split(), Op(kind, rounding, attributes, **facts))


def _elementwise(names: str, rounding: Rounding, attributes: str = "", **facts: Any) -> dict[str, Op]:
    return _each(names, "elementwise", rounding, attributes, **facts)


_SAME: Rounding = "same everywhere"
_FLOAT64: Rounding = "by position in float64"
_CORNERS: dict[str, Any] = {"monotone": "exactly"}
_ABSOLUTE: dict[str, Any] = {"monotone": "absolute"}
_EITHER = STANDARD + CONTRIB
_REDUCE = "axes keepdims noop_with_empty_axes"
_WINDOW = "auto_pad dilations kernel_shape pads strides"
_CELL = "activation_alpha activation_beta activations clip direction hidden_size layout=0"
_ATTENTION = "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision"

OPS: Mapping[str, Op] = {
    **_elementwise("Add", "ieee", numpy=np.add, **_CORNERS),
    **_elementwise("Sub", "ieee", numpy=np.subtract, **_CORNERS),
    **_elementwise("Mul", "ieee", numpy=np.multiply, **_CORNERS),
    **_elementwise("Div PRelu Sum", "ieee", **_CORNERS),
    **_elementwise("LeakyRelu", "ieee", "alpha", **_CORNERS),
    **_elementwise("Cast", "ieee", "round_mode saturate to", **_CORNERS),
    **_elementwise("Neg", "exact", numpy=np.negative, **_CORNERS),
    **_elementwise("Where", "exact", numpy=np.where, **_CORNERS),
    **_elementwise("Abs Max Min Relu", "exact", **_CORNERS),
    **_elementwise("Clip", "exact", "max min", **_CORNERS),
    **_elementwise("Ceil Floor Round Sign Xor", "exact", **_CORNERS),
    **_elementwise("Less", "exact", numpy=np.less, **_CORNERS),
    **_elementwise("LessOrEqual", "exact", numpy=np.less_equal, **_CORNERS),
    **_elementwise("Greater", "exact", numpy=np.greater, **_CORNERS),
    **_elementwise("GreaterOrEqual", "exact", numpy=np.greater_equal, **_CORNERS),
    **_elementwise("Not", "exact", numpy=np.logical_not, **_CORNERS),
    **_elementwise("And", "exact", numpy=np.logical_and, **_CORNERS),
    **_elementwise("Or", "exact", numpy=np.logical_or, **_CORNERS),
    **_elementwise("Equal", "exact", numpy=np.equal),
    **_elementwise("BitwiseAnd BitwiseNot BitwiseOr BitwiseXor IsNaN", "exact"),
    **_elementwise("BitShift", "exact", "direction"),
    **_elementwise("IsInf", "exact", "detect_negative detect_positive"),
    **_elementwise("Mod", _SAME, "fmod"),
    **_elementwise("Shrink", _SAME, "bias lambd"),
    **_elementwise("ThresholdedRelu", "exact", "alpha"),
    **_elementwise("Mean", _SAME),
    **_elementwise("Reciprocal Sqrt", _SAME, monotone="relative"),
    **_elementwise("Softsign", _SAME, **_ABSOLUTE),
    **_elementwise("HardSigmoid", _SAME, "alpha beta", scaled_by={"beta": 0.5}, **_ABSOLUTE),
    **_elementwise("HardSwish", _SAME, slope=1.5),
    **_elementwise("Pow", "by shape", monotone="relative"),
    **_elementwise("Exp", _FLOAT64, monotone="relative"),
    **_elementwise("Tanh", _FLOAT64, curve=(lambda d: np.minimum(0.77, 8 * np.exp(-2 * d)), 1.0), **_ABSOLUTE),
    **_elementwise("Sigmoid", _FLOAT64, curve=(lambda d: np.minimum(0.1, np.exp(-d)), 0.25), **_ABSOLUTE),
    **_elementwise("Erf", _FLOAT64, curve=(lambda d: np.minimum(0.97, 1.4 * np.exp(-d * d / 2)), 1.13), **_ABSOLUTE),
    **_elementwise(
        "Gelu", _FLOAT64, "approximate", domains=_EITHER, slope=1.13, curve=(lambda d: 0.85 * np.exp(-d * d / 4), 1.27)
    ),
    **_elementwise("QuickGelu", _FLOAT64, "alpha", domains=CONTRIB, slope=1.13),
    **_elementwise("Swish", "by position", "alpha", slope=1.13),
    **_elementwise("Mish", "by position", slope=1.1),
    **_elementwise("Cos Sin", "by position", slope=1.0),
    **_elementwise("Sinh", "by position", monotone="relative"),
    **_elementwise("Asinh Atan Log Softplus", "by position", **_ABSOLUTE),
    **_elementwise("Celu Elu", "by position", "alpha", scaled_by={"alpha": 1.0}, **_ABSOLUTE),
    **_elementwise("Selu", "by position", "alpha gamma", scaled_by={"alpha": 1.68, "gamma": 1.06}, **_ABSOLUTE),
    **_elementwise("Acos Acosh Asin Atanh Cosh Tan", "by position"),
    # Their second operand, a bias, does not broadcast.
    **_each("BiasGelu FastGelu", "other", _FLOAT64, domains=CONTRIB, mixes="last", slope=1.13),
    #
    **_each("MatMul", "product", "by shape", packs=True),
    **_each("Gemm", "product", "by shape", "alpha beta transA transB", packs=True),
    **_each("Einsum", "product", "by shape", "equation"),
    **_each(
        "FusedMatMul", "product", "by shape", "alpha transA transB transBatchA=0 transBatchB=0",
        domains=CONTRIB, packs=True,
    ),
    **_each(
        "FusedGemm", "product", "by shape",
        "activation activation_alpha activation_beta activation_gamma alpha beta transA transB",
        domains=CONTRIB, packs=True,
    ),
    **_each("MatMulInteger", "product", packs=True),
    **_each("QLinearMatMul", "product", _SAME),
    **_each(
        "MatMulNBits", "other", "by shape", "K N accuracy_level bits block_size",
        domains=CONTRIB, mixes="last", packs=True,
    ),
    **_each("Conv", "convolution", "by shape", f"group {_WINDOW}", packs=True, total="all"),
    **_each("MaxPool", "convolution", "exact", f"ceil_mode storage_order {_WINDOW}", mixes="spatial"),
    **_each("AveragePool", "convolution", _SAME, f"ceil_mode count_include_pad {_WINDOW}", mixes="spatial"),
    #
    **_each("ReduceMax ReduceMin", "reduction", "exact", _REDUCE, mixes="axes", loses_nan=True, **_CORNERS),
    **_each("ReduceL2 ReduceMean ReduceSum ReduceSumSquare", "reduction", "by shape", _REDUCE, mixes="axes"),
    **_each("ReduceL1 ReduceLogSum ReduceLogSumExp ReduceProd", "reduction", "by position", _REDUCE, mixes="axes"),
    **_each(
        "ArgMax ArgMin", "reduction", "exact", "axis keepdims select_last_index",
        mixes="axis", axis=0,
    ),
    **_each("GlobalMaxPool", "reduction", mixes="spatial"),
    **_each("GlobalAveragePool", "reduction", _SAME, mixes="spatial"),
    **_each("TopK", "other", "exact", "axis k largest sorted", mixes="axis"),
    **_each("CumSum", "other", _SAME, "exclusive reverse", mixes="axes"),
    **_each("LogSoftmax Softmax", "softmax", _FLOAT64, "axis", mixes="axis"),
    **_each("Hardmax", "softmax", "exact", "axis", mixes="axis", loses_nan=True),
    #
    **_each(
        "LayerNormalization RMSNormalization SimplifiedLayerNormalization", "norm", _SAME, "axis epsilon stash_type",
        mixes="from axis",
    ),
    **_each(
        "SkipLayerNormalization SkipSimplifiedLayerNormalization", "norm", _SAME, "epsilon",
        domains=CONTRIB, mixes="last",
    ),
    **_each("BatchNormalization", "norm", _SAME, "epsilon momentum spatial=1 training_mode=0", mixes="channels"),
    **_each("InstanceNormalization", "norm", "by position", "epsilon", mixes="all but first"),
    **_each("GroupNormalization", "norm", "by position", "epsilon num_groups stash_type", mixes="all but first"),
    **_each("LpNormalization", "other", _SAME, "axis p", mixes="axis"),
    #
    **_each(
        "QuantizeLinear", "quantiser", _SAME, "axis block_size output_dtype precision saturate",
        domains=_EITHER, axis=1, **_CORNERS,
    ),
    **_each(
        "DequantizeLinear", "quantiser", "ieee", "axis block_size output_dtype", domains=_EITHER, axis=1, **_CORNERS
    ),
    **_each("DynamicQuantizeLinear", "other", _SAME, loses_nan=True),
    #
    **_each("RNN", "recurrent", "by position", _CELL, total=None),
    **_each("GRU", "recurrent", "by shape", f"linear_before_reset {_CELL}", total=None),
    **_each("LSTM", "recurrent", "by shape", f"input_forget {_CELL}", total=None),
    **_each("Attention", "other", _SAME, f"{_ATTENTION} left_window_size=-1 right_window_size=-1", total="all"),
    #
    **_each("Reshape", "reshape", attributes="allowzero"),
    **_each("Flatten", "reshape", attributes="axis", axis=1),
    **_each("Squeeze Unsqueeze", "reshape", attributes="axes"),
    **_each("Expand Identity Tile", "move"),
    **_each("Transpose", "move", attributes="perm"),
    **_each("Slice", "move", attributes="axes ends starts"),
    **_each("Split", "move", attributes="axis num_outputs split", mixes="axis", axis=0),
    **_each("Concat", "move", attributes="axis", mixes="axis", axis=0, total="all"),
    **_each("Gather GatherElements", "index", attributes="axis", mixes="axis", axis=0),
    **_each("GatherND", "index", attributes="batch_dims"),
    **_each("ScatterElements", "index", _SAME, "axis reduction", mixes="axis", axis=0),
    **_each("OneHot", "other", attributes="axis"),
    **_each("Pad", "other", attributes="mode pads value", mixes="axes"),
    **_each("Trilu", "other", attributes="upper", mixes="last two"),
    **_each("Dropout", "other", attributes="ratio seed"),
    **_each("CastLike", "other", "ieee", "round_mode saturate", total="all"),
    **_each("SplitToSequence", "other", attributes="axis keepdims", axis=0, total=None),
    **_each("SequenceAt", "other", total=None),
    **_each("Range", "other", _SAME, "stash_type", total=None),
    **_each("ConstantOfShape", "other", attributes="value", total=None),
    **_each("EyeLike", "other", attributes="dtype k"),
    **_each("Shape Size", "shape", attributes="end start"),
    **_each("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike", "random"),
}  # fmt: skip
UNKNOWN = Op()
# The operators that pick or weigh keys in attention, with 1 if they favour the highest score and -1 if the lowest.
SELECTIONS = {"ArgMax": 1, "ArgMin": -1, "ReduceMax": 1, "ReduceMin": -1, "TopK": 1, "Hardmax": 1, "Softmax": 1}
# The operators by which a recurrent network is known, and those by which softmax attention is.
RECURRENT, ATTENDING = frozenset({"RNN", "GRU", "LSTM", "Scan", "Loop"}), frozenset({"Softmax", "Attention"})
_ALLOWED = {name: frozenset(op.attributes.split()) for name, op in OPS.items()}


def op_of(node: NodeProto) -> Op:
    """Return the node's entry, or `UNKNOWN` if the table does not list its operator, domain and attributes."""
    op = OPS.get(name := node.op_type, UNKNOWN)
    if op is UNKNOWN or op.kind == "random":
        return op
    for each in node.attribute[:]:
        if each.name not in _ALLOWED[name] and f"{each.name}={each.i}" not in _ALLOWED[name]:
            return UNKNOWN
    return op if node.domain in op.domains else UNKNOWN


def names(*kinds: Kind) -> frozenset[str]:
    """Return the names of the operators of these kinds."""
    return frozenset(name for name, op in OPS.items() if op.kind in kinds)


def is_random(node: NodeProto) -> bool:
    """Return whether the node may draw random numbers. Dropout may if it has a training flag, which can be computed."""
    return op_of(node).kind == "random" or (node.op_type == "Dropout" and any(node.input[2:]))


def may_fail(node: NodeProto, dtype: np.dtype[Any]) -> bool:
    """Return whether the node's second input can stop a run: as an index, or as a divisor if `dtype` is integers."""
    return op_of(node).kind == "index" or (node.op_type in ("Div", "Mod") and dtype.kind != "f")


def is_causal(attributes: Mapping[str, object]) -> bool:
    """Tell whether an Attention node hides later keys. For onnxruntime, only the value 1 says so."""
    return attributes.get("is_causal") == 1
