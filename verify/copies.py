"""Copies of our objects in other processes. What travels is a recipe: a call that builds the object afresh."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any

SAME = ("starfree", "onnxruntime", "machine")  # a proof that was found elsewhere must be one about what runs here


def pickled(recipe: Callable[[], object] | None) -> bytes | None:
    """Return the recipe as bytes, or None if there is none or it cannot be sent."""
    try:
        return pickle.dumps((_setting(), recipe)) if recipe else None
    except (pickle.PicklingError, RecursionError):
        return None


def unpickled(data: bytes) -> Any:
    """Follow a recipe that `pickled` made in another of our processes."""
    theirs, recipe = pickle.loads(data)
    if theirs != (ours := _setting()):
        raise RuntimeError(f"it has {ours}, not {theirs}")
    return recipe()


def _setting() -> str:
    from starfree.base.provenance import versions

    return ", ".join(f"{name} {versions()[name]}" for name in SAME)
