"""Say which quantised nodes of a copy change its labels, and which to leave unquantised."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from starfree.api.results import table
from starfree.base.budget import Budget
from starfree.verify.claim import Claim
from starfree.verify.verdict import Verdict

if TYPE_CHECKING:
    from starfree.extract.model import Model
    from starfree.verify.compression.blame import Blame

SHOWN = 8  # nodes in the text of a verdict


def blamed(original: Model, copy: Model, claim: Claim, verdict: Verdict, budget: Budget) -> Blame:
    """Rank the nodes on the claim's words, or if those are too many to list, on a sample with the counterexample."""
    from starfree.verify.compression.blame import blame
    from starfree.verify.compression.edits import sample_words
    from starfree.verify.finite.labellers import ModelLabeller
    from starfree.verify.finite.listing import Entry, listing_of

    reader, flips = ModelLabeller(original), {each["text"] for each in verdict.differing or ()}
    if verdict.words is not None:
        entries = [*listing_of(claim, budget).entries]
        if claim.max_length is not None:
            entries = [entry for entry in entries if len(reader.letters(entry)) <= claim.max_length]
        flipped = [entry for entry in entries if entry.text in flips]
    else:
        flipped = [Entry("", claim.alphabet.encode(verdict.counterexample or ()))]
        entries = [*flipped, *(Entry("", word) for word in sample_words(claim, budget))]
    return blame(original, copy, [*dict.fromkeys(map(reader.ids, entries))], {*map(reader.ids, flipped)}, budget)


def as_keys(found: Blame) -> dict[str, Any]:
    nodes = [
        each.node._asdict() | {"flips": each.flips, "mends": each.mends, "shift": each.shift} for each in found.ranking
    ]
    return {"blame": nodes, "nodes_to_exclude": _excluded(found)}


def as_rows(found: Blame) -> list[tuple[str, str]]:
    cells = [
        (each.flips, each.mends, f"{each.shift:.2g}", each.node.op, json.dumps(each.node.name or each.node.tensor))
        for each in found.ranking[:SHOWN]
    ]
    lines = [
        f"of {found.tried} changed or close words, those that a node flips when it alone is quantised,",
        "and mends when it alone is not:",
        table([("flips", "mends", "shift", "op", "node"), *cells], indent=""),
        *[f"and {len(found.ranking) - SHOWN} more nodes, which --json lists"] * (len(found.ranking) > SHOWN),
    ]
    if (names := _excluded(found)) is not None:
        size = sum(each.node.bytes for each in found.ranking[: len(names)])
        remedy = (
            f"nodes_to_exclude={json.dumps(names)}\n"
            f"leaves {len(names)} of {len(found.ranking)} nodes and {size:,} bytes"
            " unquantised, and changed no label in a simulation; verify the new file, or try `starfree compress`"
        )
    elif found.static:
        remedy = "none is simulated for static quantisation: exclude the first nodes, and verify the new file"
    elif found.enough:
        remedy = "none: nodes_to_exclude takes names, and some of these nodes have none; name them and quantise again"
    else:
        remedy = "not found in time: raise --timeout, or try `starfree compress`"
    return [("blame", "\n".join(lines)), ("remedy", remedy)]


def _excluded(found: Blame) -> list[str | None] | None:
    names = [each.node.name for each in found.ranking[: found.enough]]
    return names if found.enough and None not in names else None
