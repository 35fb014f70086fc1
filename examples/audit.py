"""Audit one model with the library: `python audit.py models/policy.onnx`. It also writes audit.html."""

from __future__ import annotations

import sys

import starfree

POLICY = "ltl:H(write -> (!close S open))"
REQUIREMENTS = {
    "never writes before the first open": "ltl:H(write -> O open)",
    "never writes straight after a close": "ltl:H(write -> !Y close)",
}


def main(path: str) -> int:
    model = starfree.load(path)  # lifted once, for all the questions below
    verdicts = {name: starfree.verify_implies(model, formula) for name, formula in REQUIREMENTS.items()}
    verdicts["accepts all reading"] = starfree.verify_implies("re:(open read* close)+", model)
    verdicts["is exactly the policy"] = starfree.verify_equiv(model, POLICY, report="audit.html")
    for name, verdict in verdicts.items():
        print(f"{verdict.verdict:8}{name}", f"({verdict.counterexample_text})" if verdict.fails else "")

    try:
        print("states: ", len(starfree.to_dfa(model, timeout=10).states))
        print("formula:", starfree.to_ltl(model, timeout=10))
    except starfree.Undecided as obstacle:
        print("no exact automaton:", obstacle.cause)
    return 0 if all(verdict.holds for verdict in verdicts.values()) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
