"""Run these benchmarks, or those named, and print Markdown. A peer that is not installed is left out with a note."""

from __future__ import annotations

import importlib
import os
import platform
import sys

# Each needs no data from outside the repository. `mlregtest`, `templates` and `deployment` take a folder.
NAMES = [
    "extraction",
    "ic3_vs_abc",
    "formula_to_dfa",
    "minimisation",
    "exhaustive",
    "compression_faults",
    "startup",
    "growth",
    "reach",
    "certificates",
    "bounds",
    "constructions",
    "sharpness",
    "training",
]


def main(names: list[str]) -> None:
    if unknown := set(names) - set(NAMES):
        sys.exit(f"there is no benchmark {min(unknown)}; choose from {', '.join(NAMES)}")
    print(f"{platform.machine()}, {os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}")
    for name in names or NAMES:
        module = importlib.import_module(f"benchmarks.{name}")
        print(f"\n## {name}\n\n{module.__doc__}\n", flush=True)
        module.main([])


if __name__ == "__main__":
    main(sys.argv[1:])
