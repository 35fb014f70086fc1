"""Read files within limits, and write them atomically. No other module writes a user's files."""

from __future__ import annotations

import codecs
import contextlib
import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

from starfree.base import limits
from starfree.base.errors import InputError

File = str | os.PathLike[str]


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
    """Read UTF-8 text, or UTF-16 with a byte-order mark, and turn every line end into a plain newline."""
    data = read_bytes(path)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8 text", "Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse a destination that cannot or must not be written. Call it before long work."""
    folder = Path(os.path.realpath(path)).parent
    try:
        if not folder.is_dir():
            raise InputError(f"{path}: its folder does not exist", "Create the folder, or choose another path.")
        if not os.access(folder, os.W_OK):
            raise InputError(f"{path}: its folder is read-only", "Choose another path.")
        try:
            existing = path.stat()
        except FileNotFoundError:
            return
        if not stat.S_ISREG(existing.st_mode):
            raise InputError(f"{path}: not a regular file", "Name a file to write.")
        if any(source.exists() and path.samefile(source) for source in inputs):
            raise InputError(f"{path}: this would overwrite an input", "Choose another output path.")
        if not os.access(path, os.W_OK):
            raise InputError(f"{path}: it is read-only", "Make it writable, or choose another path.")
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror})", "Choose another path.") from None
    for descriptor in (1, 2):  # such as /dev/stdout, redirected to a log that would be lost
        with contextlib.suppress(OSError):
            if os.path.samestat(existing, os.fstat(descriptor)):
                raise InputError(f"{path}: standard output or error goes to this file", "Choose another path.")


def check_outputs(outputs: Iterable[str | os.PathLike[str] | None], inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work, destinations that cannot be written or that name one file twice."""
    seen, inputs = set[str](), list(inputs)
    for path in map(Path, filter(None, outputs)):
        check_output(path, inputs)
        if (real := os.path.realpath(path)) in seen:
            raise InputError(f"{path}: two outputs would go to this file", "Give each its own path.")
        seen.add(real)


def write_atomically(path: Path, content: str | bytes, inputs: Iterable[Path] = ()) -> None:
    """Write all of `content`, or leave the file as it was. Links are followed, and an old file's access is kept."""
    check_output(path, inputs)
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".starfree-{os.urandom(8).hex()}.part")
    try:
        try:
            old = target.stat() if target.exists() else None
            scratch.touch(0o600 if old else 0o666, exist_ok=False)
            scratch.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
            if old:
                _copy_access(old, scratch)
            os.replace(scratch, target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror})", "Choose another path.") from None


def _copy_access(old: os.stat_result, path: Path) -> None:
    """Give the file the old one's mode, and its group and owner as far as we are allowed to."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.chown(path, -1, old.st_gid)
            os.chown(path, old.st_uid, -1)
    with contextlib.suppress(OSError):  # some file systems have no modes
        path.chmod(old.st_mode & 0o777)


def relative_path(path: Path, folder: Path) -> str:
    """Return the way from `folder` to a file. Links among their folders are resolved, since `..` follows them."""
    try:
        return Path(os.path.relpath(path.parent.resolve() / path.name, folder.resolve())).as_posix()
    except ValueError:  # on another drive
        return path.resolve().as_posix()
