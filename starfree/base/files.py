"""The one place that reads text and the one place that writes files."""

from __future__ import annotations

import codecs
import os
import secrets
from collections.abc import Iterable
from pathlib import Path

from starfree.base import limits
from starfree.base.errors import InputError


def read_bytes(path: Path, limit: int = limits.TEXT_BYTES) -> bytes:
    try:
        if not path.exists():
            raise InputError(f"{path}: no such file", "Check the path.")
        if not path.is_file():
            raise InputError(f"{path}: not a regular file", "Give the path of a file.")
        if (size := path.stat().st_size) > limit:
            raise InputError(f"{path}: {size:,} bytes is past the limit of {limit:,}", "Use a smaller file.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})", "Check the path and its permissions.") from None


def read_text(path: Path) -> str:
    """The text with plain newlines, whether it was saved as UTF-8 or UTF-16, with a byte-order mark or CRLF."""
    data = read_bytes(path)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8 text", "Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse a destination that cannot or must not be written. Call it before long work."""
    try:
        if not path.parent.is_dir():
            raise InputError(f"{path}: its folder does not exist", "Create the folder, or choose another path.")
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: not a regular file", "Name a file to write.")
        if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
            raise InputError(f"{path}: this would overwrite an input", "Choose another output path.")
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror})", "Choose another path.") from None


def check_outputs(outputs: Iterable[str | os.PathLike[str] | None], inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work, destinations that cannot be written or that name one file twice."""
    seen, inputs = set[str](), list(inputs)
    for path in map(Path, filter(None, outputs)):
        check_output(path, inputs)
        if (real := os.path.realpath(path)) in seen:
            raise InputError(f"{path}: two outputs would go to this file", "Give each its own path.")
        seen.add(real)


def write_atomically(path: Path, content: str | bytes, inputs: Iterable[Path] = ()) -> None:
    """Afterwards `path` holds all of `content`, or what it held before."""
    check_output(path, inputs)
    scratch = path.with_name(f".starfree-{secrets.token_hex(8)}.part")
    try:
        try:
            scratch.write_bytes(content.encode() if isinstance(content, str) else content)
            os.replace(scratch, path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror})", "Choose another path.") from None
