"""Reading and writing files.

A reader checks that it was given a text or a file, and one of a size that it can hold. A writer replaces only what
the workbench itself wrote, and never leaves half a file.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from workbench.ir.errors import Error
from workbench.ir.origin import Source, Span

MAX_TEXT = 10_000_000
"""The most characters that a program may have."""


def path_of(given: object) -> Path:
    if not isinstance(given, str | os.PathLike) or "\0" in str(given):
        raise Error(f"A file is named by a string or a Path, and {given!r:.60} names none.")
    return Path(given)


def read_bytes(given: object, limit: int) -> bytes:
    path = path_of(given)
    try:
        size = path.stat().st_size
        if not path.is_file():  # a device or a pipe might never end
            raise Error(f"Cannot read {path}: it is not a plain file.")
        if size > limit:
            raise Error(f"{path} has {size:,} bytes, and the limit for this kind of file is {limit:,}.")
        return path.read_bytes()
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}.") from None


def read_text(given: object, limit: int = MAX_TEXT) -> str:
    """A byte that is not UTF-8 becomes U+FFFD, which does no harm in a comment and is a syntax error in code."""
    return read_bytes(given, limit).decode("utf-8-sig", errors="replace")


def check_replaceable(given: object, is_ours: Callable[[Path], bool]) -> None:
    """Refuses a name under which there is anything but an earlier output, which `is_ours` recognises."""
    path = path_of(given)
    hint = "another name, or moving that file away first."
    try:
        if not path.exists():
            return
        if not path.is_file():
            raise Error(f"Cannot write {path}: it is not a plain file.", "the name of a file.")
        if not is_ours(path):
            raise Error(f"Cannot write {path}: it holds something that the workbench did not write.", hint)
        if not os.access(path, os.W_OK):
            raise Error(f"Cannot write {path}: it is read-only.", hint)
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror}.") from None


def write_whole(given: object, contents: bytes) -> None:
    """Writes atomically: to a new file, which then takes the name. So a full disk or an interrupt loses nothing."""
    path = Path(os.path.realpath(path_of(given)))  # a link stays a link
    draft = path.with_name(f".workbench-{os.urandom(8).hex()}")
    try:
        if path.is_symlink():
            raise Error(f"Cannot write {given}: it is a link that leads back to itself.")
        try:
            with draft.open("xb") as file:
                if path.exists():
                    shutil.copymode(path, draft)
                file.write(contents)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"Cannot write {given}: {error.strerror}.") from None


def source_of(text: object, name: str) -> Source:
    """A program's text, line by line."""
    if not isinstance(text, str):
        hint = "Path(...).read_text() for a file, or .text for a snapshot."
        raise Error(f"A program is read from a string, not from a {type(text).__name__}.", hint)
    if len(text) > MAX_TEXT:
        raise Error(f"This text has {len(text):,} characters, and the limit is {MAX_TEXT:,}.")
    source = Source.of_text(text, str(name))
    if "\0" in text:
        hint = "saving it as UTF-8, if it is in UTF-16."
        raise Error(f"There are zero bytes in {name}, so it is not plain text.", hint, Span(Source(name, ()), 1, 1))
    if len(source.lines) == 1 and text.endswith((".py", ".mlir", ".txt")):
        raise Error(f"{text!r:.80} is the name of a file, and not its text.", "Path(...).read_text().")
    return source
