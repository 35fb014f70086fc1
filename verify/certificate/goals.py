"""The goals of the small checker's parts, made from what the engines found."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from starfree.base.errors import Declined
from starfree.verify.checker.format import Json
from starfree.verify.claim import Claim, is_model


def of_softmax(found: Mapping[str, Any]) -> Json:
    """The data of a part `trellis`: each goal with all the memory that any length needed."""
    from starfree.verify.engines.bounds.softmax import Memory

    goals = []
    for each in found["models"]:
        if "memories" not in each:
            raise Declined("its models are of different kinds")
        least = [0] * (1 + each["table"].shape[1])
        suffix, *counts = np.max([least, *([x, *counts] for _, x, counts in each["memories"])], 0).tolist()
        table, states = Memory(suffix, tuple(counts)).automaton(each["table"]) or (each["table"], slice(None))
        goals.append({"language": each["language"], "table": table, "allowed": each["allowed"][states]})
    return {"models": goals}


def of_automata(claim: Claim, found: Mapping[str, Any]) -> Json:
    """The data of a part `monoid`: each model may give only the label of the automaton that it equals."""
    goals = []
    for each in found["models"]:
        if not is_model(model := claim.languages[each["language"]]) or (scores := model.scores((0,))) is None:
            raise Declined(f"{model.name} does not run on a word of one letter")
        allowed = each["labels"][:, None] == np.arange(model.runner.readout.label_count(len(scores)))
        goals.append({"language": each["language"], "table": each["table"], "allowed": allowed})
    return {"models": goals}


def of_counts(claim: Claim, found: Mapping[str, Any]) -> Json:
    """The data of a part `cones`. A single vector of counts becomes a cone that holds little else."""
    if claim.arithmetic == "real" or "model" not in found or claim.longest == math.inf:
        raise Declined("the small checker bounds the counts of one model, as its file runs, up to some length")
    cones = []
    for each in (*found["cones"], *found["points"]):
        counts = np.array([*each["counts"], 1])
        pivot = int(counts[:-1].argmax())
        low, high = (
            each[key] if key in each else np.nextafter(counts / counts[pivot], way)
            for key, way in (("low", 0), ("high", 2))
        )
        longest = int(min(claim.longest, each.get("longest") or (claim.longest if "low" in each else counts.sum() - 1)))
        if "present" in each:  # a letter that occurs does so at least once
            low = np.where(each["present"], np.maximum(low, 2.0 ** -longest.bit_length()), low)
        cone = {
            "read": each["reads"][0],
            "pivot": pivot,
            "low": np.minimum(low, high),
            "high": high,
            "longest": longest,
        }
        cones.append(cone | {"allowed": each["harmless"]})
    return {"model": found["model"], "listed": found["listed"], "cones": cones}
