"""Time a whole command on a small model, against merely importing onnx and onnxruntime, and against release 0.1."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.release import ROOT, checked_out

VERIFY = [
    "-m",
    "starfree",
    "verify",
    "equiv",
    str(ROOT / "benchmarks" / "models" / "uhat_abstar_flip.onnx"),
    "re:(ab)*",
]


def best_times(commands: dict[str, tuple[list[str], Path]], runs: int) -> dict[str, float]:
    """Run Python with each list of arguments in its folder, by turns."""
    # As after an install, starfree's bytecode is to be cached like that of the libraries.
    settings = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    best = dict.fromkeys(commands, float("inf"))
    for _ in range(runs):
        for name, (arguments, folder) in commands.items():
            start = time.perf_counter()
            subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=settings, cwd=folder)
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=15)
    runs = parser.parse_args(argv).runs
    commands = {
        "`import onnx, onnxruntime`": (["-c", "import onnx, onnxruntime"], ROOT),
        "`starfree --help`": (["-m", "starfree", "--help"], ROOT),
        "`starfree verify equiv` on a small model": (VERIFY, ROOT),
    }
    with tempfile.TemporaryDirectory() as folder:
        if release := checked_out(Path(folder)):
            commands["the same in release 0.1"] = VERIFY, release
        best = best_times(commands, runs)
    print("| Command | Seconds | Times the import |\n|---|---:|---:|")
    for name, seconds in best.items():
        print(f"| {name} | {seconds:.2f} | {seconds / next(iter(best.values())):.2f} |")


if __name__ == "__main__":
    main()
