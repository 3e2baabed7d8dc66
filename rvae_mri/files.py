"""Writing files so that they are whole or absent, and telling when they have changed."""

import hashlib
import itertools
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from gzip import BadGzipFile
from pathlib import Path
from typing import Any

from zlib_ng import gzip_ng, zlib_ng

from rvae_mri.progress import log

_NOT_WHOLE: tuple[Any, ...] = (FileNotFoundError, EOFError, BadGzipFile, zlib_ng.error)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling to write to, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:12]}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def sweep(folder: Path) -> None:
    """Delete what a killed command left half written. No other process may be writing in the folder."""
    for path in folder.glob(".partial-*"):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def set_aside(path: Path, like: Path | None = None) -> None:
    """Move a file that the user changed to `<name>_edited`, or `<name>_edited_2` and so on if that is taken.

    The name and the folder are those of `like`, or else the file's own.
    """
    like = like or path
    suffix = ".nii.gz" if like.name.endswith(".nii.gz") else like.suffix
    for number in itertools.count(1):
        ending = f"_edited_{number}" if number > 1 else "_edited"
        target = like.with_name(like.name.removesuffix(suffix) + ending + suffix)
        if target.is_file() and file_digest(target) == file_digest(path):
            path.unlink()
            return
        if not target.exists() and not target.is_symlink():
            path.rename(target)
            log.warning("%s was edited, and is kept as %s.", path.name, target)
            return


def is_whole_gzip(path: Path) -> bool:
    """False if it is absent, empty or cut short."""
    try:
        with gzip_ng.open(path) as file:
            return sum(map(len, iter(lambda: file.read(1 << 20), b""))) > 0
    except _NOT_WHOLE:
        return False


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(*parts: object) -> str:
    """A stable key for values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
