"""Which input takes the tokens, what each other input is for, and which axes its declared shape allows."""

from __future__ import annotations

import math
import re
from dataclasses import replace

import numpy as np
import onnx

from starfree.automata.alphabet import quote
from starfree.base import limits
from starfree.extract.run.description import MASKS, ROLES
from starfree.extract.run.flow import CELLS
from starfree.extract.run.inputs import Input
from starfree.extract.run.trials import STATED, Trials

# The names that PyTorch, Hugging Face and Keras give to inputs. The first match counts.
_NAMES = {
    "causal": r"(causal|tgt|subsequent|look_?ahead)_mask",
    "mask": r"mask",
    "segments": r"token_?type|segment|type_ids",
    "positions": r"position|(^|_)pos(_ids)?$",
    "zeros": r"^[hc]_?(0|x|in|init|prev)?$|^cell|initial_[hc]|^use_cache|(past|cache).*len|hidden|state",
    "length": r"(^|_)(len|length)s?$|seqlens?",
    "cache": r"past|cache",
}
BY_NAME = "the default for an input of that name"
BATCH_NAME, POSITION_NAME = r"^(b|bs|bsz)$|batch", r"^[lts]$|seq|len|time|step"  # of axes
MISNAMED = "Export it with `input_names` in the order of the arguments, or give each input its role under `inputs`."
_RECURRENT_OPERANDS = {4: "length", 5: "zeros", 6: "zeros"}
_AXES = {
    **dict.fromkeys(MASKS, ("n", "bn", "nb", "b-n", "bn-", "nb-", "b--n", "qn", "bqn", "b-qn")),
    "positions": ("n", "bn", "nb", "bn-", "nb-"),
    "segments": ("n", "bn", "nb", "bn-", "nb-"),
    "length": ("", "b", "b-"),
}


def declared_inputs(trials: Trials) -> list[Input]:
    """Return the token input and then the others, with their roles. Their axes are still to be settled."""
    flow, stated = trials.flow, trials.about.inputs or {}
    values = [value for value in flow.model.graph.input if value.name in flow.inputs]
    names = ", ".join(map(quote, flow.inputs)) or "none"
    if unknown := [name for name in stated if name not in flow.inputs]:
        raise trials.refusal(f"it has no input {quote(unknown[0])}", f"Correct `inputs`: its inputs are {names}.")
    found = {each.name: each for each in (_declared(trials, value) for value in values)}
    roles = {name: _role(trials, each) if len(found) > 1 else ("tokens", "") for name, each in found.items()}

    tokens = [name for name, (role, _) in roles.items() if role == "tokens"]
    how = STATED
    if not tokens:
        embedded = [name for name, each in found.items() if flow.holds_tokens(name, len(each.dims))]
        tokens, how = [name for name, (role, _) in roles.items() if not role], "the others have other roles"
        if len(tokens) > 1:
            tokens, how = [name for name in tokens if name in embedded], "the graph embeds it"
        # A name may mislead, as `masked_ids` does. The graph decides if the other roles do not rest on names.
        named = [name for name, (role, why) in roles.items() if why == BY_NAME and role not in MASKS]
        if not tokens and len(embedded) == 1 and set(named) <= set(embedded) and embedded[0] not in stated:
            tokens, how = (
                [name for name in embedded if roles[name][0] not in ("segments", "positions")],
                "the graph embeds it",
            )
    if len(tokens) != 1:
        remedy = f"Give each its role under `inputs`, as in --inputs NAME=tokens. The roles are {', '.join(ROLES)}."
        raise trials.refusal(f"cannot tell which input takes the tokens (inputs: {names})", remedy)
    roles[tokens[0]] = "tokens", how

    inputs = []
    for name in sorted(found, key=lambda name: name not in tokens):
        spelling, how = roles[name]
        role, _, polarity = spelling.partition(":")
        if polarity == "add" and found[name].dtype.kind != "f":
            raise trials.refusal(f"the mask {quote(name)} is not of floats", "Use keep or ignore under `inputs`.")
        # An input that nothing names may be a mask, which `masks.settle_masks` confirms or refuses.
        inputs.append(replace(found[name], role=role or "mask", polarity=polarity or "keep"))
        if len(found) > 1:
            trials.settle(f"inputs.{name}", spelling, how)
    _check_tables(trials, [each for each in inputs if roles[each.name][1] == BY_NAME])
    return inputs


def _check_tables(trials: Trials, named: list[Input]) -> None:
    """Refuse token types that are named as positions. Their small table would pass for a length limit."""
    for each in named:
        rows = trials.flow.table_rows(each.name)
        if each.role == "positions" and rows in (1, 2):
            cause = f"the input {quote(each.name)} is named for positions, but indexes a table of {rows} rows"
            raise trials.refusal(cause, MISNAMED)


def _declared(trials: Trials, value: onnx.ValueInfoProto) -> Input:
    tensor = value.type.tensor_type
    dims = tuple(max(dim.dim_value, 0) or None for dim in tensor.shape.dim)
    labels = tuple(dim.dim_param.lower() for dim in tensor.shape.dim)
    if not tensor.HasField("shape"):
        rank = len(trials.about.layout or "bn")
        dims, labels = (None,) * rank, ("",) * rank
    known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type) if known else np.dtype(object)
    if dtype.kind not in "iufb":
        remedy = "starfree reads models whose input is a sequence of token ids or one-hot vectors."
        raise trials.refusal(f"the input {quote(value.name)} is not a tensor of numbers", remedy)
    if math.prod(size or 1 for size in dims) > limits.INPUT_ENTRIES:
        raise trials.refusal(f"the input {quote(value.name)} is too large", "Export it with a dynamic length.")
    return Input(value.name, "", dtype, "-" * len(dims), dims, labels)


def _role(trials: Trials, given: Input) -> tuple[str, str]:
    """Return the input's role and how it was settled, or two empty strings."""
    if stated := (trials.about.inputs or {}).get(given.name):
        return stated, STATED
    named = next((role for role, pattern in _NAMES.items() if re.search(pattern, given.name.lower())), "")
    if named == "cache" and None not in given.dims:
        named = ""
    if named in ("", "zeros", "length"):
        for node, k in trials.flow.uses(given.name):
            if node.op_type in CELLS and _RECURRENT_OPERANDS.get(k, "?") in (named or "zeros length"):
                return _RECURRENT_OPERANDS[k], f"the graph passes it to {node.op_type}"
    if named == "zeros" and trials.flow.is_index(given.name):  # such as "states", for tokens that name states
        named = ""
    return named, named and BY_NAME


def axis_options(given: Input, tokens: Input) -> list[Input]:
    """Return the readings of another input's axes that its shape allows, those that fit the axes' names first."""
    named = dict(zip(tokens.labels, tokens.axes, strict=True)) | {"": ""}
    free = [k for k, size in enumerate(given.dims) if size is None]
    options = [axes for axes in _AXES.get(given.role, ()) if len(axes) == len(given.dims)]
    if given.role == "cache":  # all else that is dynamic is the length of the past
        batches = [[k] for k in free if len(free) > 1] or [[]]
        options = ["".join("b" if k in batch else "-" for k in range(len(given.dims))) for batch in batches]
    elif given.role == "zeros":
        by_name = [named.get(label) if named.get(label) in ("b", "n") else "b" for label in given.labels]
        options = ["".join(str(axis) if k in free else "-" for k, axis in enumerate(by_name))]

    def fits(axes: str) -> bool:
        fixed = {"b": tokens.rows, "n": tokens.sizes["n"], "q": tokens.sizes["n"]}
        kinds = {(label, axis == "b") for label, axis in zip(given.labels, axes, strict=True) if label and axis != "-"}
        sized = all(size in (None, fixed.get(axis, size)) for axis, size in zip(axes, given.dims, strict=True))
        return sized and (given.role not in MASKS or len(kinds) == len(dict(kinds)))

    def misfits(axes: str, k: int) -> bool:
        """Return whether this reading of a dynamic axis is unlikely."""
        label = given.labels[k]
        lone_batch = axes[k] == "b" and tokens.sizes.get("b", 1) is not None and not re.search(BATCH_NAME, label)
        return lone_batch or axes[k] == "-" or named.get(label, "") not in ("", axes[k].replace("q", "n"))

    def read(axes: str) -> Input:
        role = "mask" if given.role == "causal" and "q" not in axes else given.role  # `tgt_mask` may be for padding
        return replace(given, role=role, axes=axes, rows=tokens.rows)

    return [*map(read, sorted(filter(fits, options), key=lambda axes: sum(misfits(axes, k) for k in free)))]
