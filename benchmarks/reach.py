"""Time `verify equiv` on the largest trained models, side by side with release 0.1, which is read from git."""

from __future__ import annotations

import argparse
import contextlib
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from benchmarks.release import ROOT, checked_out

FOLDER = ROOT / "benchmarks" / "large"
POLICY = "ltl:H((drop_table | grant) -> (!logout S mfa_ok)) & H(upload -> !O read_secret)"
LANGUAGES = {"unpenalised_4_layers": "re:(1|01|001)*0{0,2}"}  # Tomita 4. Every other model learned the policy


def run(source: Path, *arguments: object) -> tuple[str, str]:
    """Run the command line of one source tree. Return its output, and the cost of all its processes as table cells."""
    before, began, peak = _cpu_of_children(), time.monotonic(), 0
    with tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, "-m", "starfree", *map(str, arguments)]
        process = psutil.Popen(command, cwd=source, stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
            time.sleep(0.1)
        output.seek(0)
        return output.read(), f"{time.monotonic() - began:.0f} | {_cpu_of_children() - before:.0f} | {peak / 1e6:,.0f}"


def _cpu_of_children() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def summary(verdict: dict[str, Any]) -> str:
    if verdict["verdict"] == "fails":
        return f"fails at {len(verdict['counterexample'])} letters"
    return f"holds ({verdict['engine']})" if verdict["verdict"] == "holds" else "unknown"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="names, or their beginnings; by default all")
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--alone", action="store_true", help="leave the release out")
    given = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as folder:
        release = None if given.alone else checked_out(Path(folder))
        print("| Model | Verdict | s | CPU s | MB |" + " Release 0.1 | s | CPU s | MB |" * bool(release))
        print("|---|---|---:|---:|---:|" + "---|---:|---:|---:|" * bool(release))
        for path in sorted(FOLDER.glob("*.onnx")):
            if path.stem.startswith(tuple(given.models) or ""):
                language, cells = LANGUAGES.get(path.stem, POLICY), [path.stem]
                for source in filter(None, (ROOT, release)):
                    text, cost = run(source, "verify", "equiv", path, language, "--json", "--timeout", given.seconds)
                    cells += [summary(json.loads(text)), cost]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
