"""A causal softmax transformer for a C-RASP program, whose depth follows the program's nesting (Yang and Chiang 2024).

A count is a head with equal scores. A period is a column of the position table, and a window is a head that looks a
fixed distance back. The size does not depend on the length, but for that table and the steepness of comparisons.
"""

from __future__ import annotations

from functools import partial

import onnx

from starfree.base.errors import InputError
from starfree.extract.write.averages import build_counting, describe_reach
from starfree.extract.write.constructions.target import Target
from starfree.logic.counting.from_crasp import from_crasp
from starfree.logic.crasp.from_moore import from_moore
from starfree.logic.crasp.language import CraspLanguage


def build(target: Target) -> onnx.ModelProto:
    language = target.language
    if isinstance(language, CraspLanguage):
        output = language.output
    else:
        try:
            output = from_moore(target.machine, target.budget, language.name)
        except InputError:
            target.check_class()  # which names the architectures that would do
            raise
    empty = language.judges_empty and language.label(()) == 1
    accepts = partial(from_crasp, output, language.alphabet, accepts_empty=empty)
    model = build_counting(target, accepts)
    target.notes.append(f"this construction can be {describe_reach(target, accepts)}")
    return model
