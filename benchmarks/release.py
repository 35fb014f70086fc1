"""Release 0.1, read from git, for benchmarks that run it side by side."""

from __future__ import annotations

import contextlib
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]
RELEASE = "ac63576"


def checked_out(folder: Path) -> Path | None:
    """Unpack the release, or return None if git does not have it."""
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True).stdout
        subprocess.run(["tar", "-xf", "-"], cwd=folder, input=archive, check=True)
        return folder
    print(f"git has no commit {RELEASE}, so the release is left out\n")
    return None
