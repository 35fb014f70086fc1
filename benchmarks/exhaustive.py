"""Words per second of the exhaustive check, beside onnxruntime's own batches on the same file."""

from __future__ import annotations

import argparse
import math
import time
from pathlib import Path

import numpy as np

from starfree.automata.moore import Moore
from starfree.base.budget import UNLIMITED
from starfree.base.errors import StarfreeError
from starfree.extract.model import Model, load_model
from starfree.extract.session import RuntimeFault, Session
from starfree.logic.language import Automaton
from starfree.verify.claim import Claim, Evidence
from starfree.verify.search import exhaustive

MODELS = Path(__file__).parent.parent / "tests" / "data" / "models"


def runtime_rate(model: Model, length: int, batch: int, optimised: bool = False) -> float:
    """Words per second of the bare session on ready inputs, or 0 if the graph takes no such batch."""
    runner, session = model.runner, Session(model.proto, optimised)
    if batch > 1 and "b" not in runner.inputs[0].axes:
        return 0
    feed = runner.feed(runner.framed(np.random.default_rng(0).integers(model.alphabet.size, size=(batch, length))))
    runs, start = 0, time.process_time()
    try:
        while time.process_time() - start < 0.2:
            session.run([runner.output], feed)
            runs += 1
    except RuntimeFault:
        return 0
    return runs * batch / (time.process_time() - start)


def our_rate(model: Model, length: int) -> float:
    """The whole check of a claim that is true, from length 0, with the building of its graphs."""
    everything = Moore(model.alphabet.symbols, np.zeros((1, model.alphabet.size), int), np.ones(1, int))
    evidence = Evidence(Claim("implies", (model, Automaton("all", everything)), max_length=length))
    start = time.process_time()
    exhaustive.run(evidence, UNLIMITED)
    count: int = sum(model.alphabet.size**k for k in range(evidence.claim.shortest, length + 1))
    return count / (time.process_time() - start)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, default=[MODELS], help="described ONNX files, or folders")
    parser.add_argument("--words", type=int, default=150_000, help="about how many words of the greatest length")
    args = parser.parse_args(argv)
    print("| Model | Length | starfree | onnxruntime, singly | batched | batched and optimised | starfree / best |")
    print("|---|---|---|---|---|---|---|")
    for path in (file for each in args.models for file in (sorted(each.glob("*.onnx")) if each.is_dir() else [each])):
        try:
            model = load_model(path)
            length = min(round(math.log(args.words, max(2, model.alphabet.size))), model.max_length or 64)
            ours = our_rate(model, length)
        except StarfreeError as error:
            print(f"| {path.stem} | skipped: {error.cause} | | | | | |")
            continue
        theirs = [runtime_rate(model, length, 1)]
        theirs += [max(runtime_rate(model, length, batch, fast) for batch in (64, 512, 4096)) for fast in (False, True)]
        rates = " | ".join(f"{rate:,.0f}" if rate else "-" for rate in (ours, *theirs))
        print(f"| {path.stem} | {length} | {rates} | {ours / max(theirs):.2f} |")


if __name__ == "__main__":
    main()
