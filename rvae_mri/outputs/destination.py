"""Making sure, before any computing, that a folder can be written and that nothing in it would be lost.

The marker file lists the purposes that the folder was claimed for. Until it lists one, a file that has
the name of one of that purpose's outputs belongs to the user.
"""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatch
from pathlib import Path

from filelock import FileLock, Timeout

from rvae_mri.errors import SettingsError
from rvae_mri.progress import log
from rvae_mri.study import Study
from rvae_mri.study.walk import MARKER

CACHE = "cache"
EVERYTHING = ("[!.]*",)


def claim(
    folder: Path,
    purpose: str,
    outputs: Iterable[str],
    study: Study | None = None,
    *,
    recognised: bool = False,
) -> None:
    """Create the folder and mark it as ours. `outputs` are patterns for the names to be written in it.

    `recognised` says that the contents are known to be ours, as in a copy made without the hidden files.
    """
    patterns = tuple(outputs)
    if study is not None:
        _require_apart(folder, patterns, study)
    require_writable(folder)
    # Listed before the marker is read: another shard may be claiming the folder right now.
    taken = sorted(path.name for path in folder.iterdir() if _matches(path.name, patterns))
    marker = folder / MARKER
    if marker.exists() and purpose in marker.read_text(encoding="utf-8").split():
        return
    if taken and not recognised:
        raise SettingsError(
            f"{folder} already holds {', '.join(taken[:3])}{' and more' if taken[3:] else ''}, which this "
            "command did not write and might overwrite. Choose a new or empty folder."
        )
    with marker.open("a", encoding="utf-8") as file:
        file.write(f"{purpose}\n")


def require_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder, prefix=".").close()
    except OSError as error:
        why = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise SettingsError(f"Cannot write to {folder}: {why}. Choose another folder.") from None


@contextmanager
def exclusive(folder: Path, job: str) -> Iterator[None]:
    """Wait until no other process does this job in the folder. The system frees a killed one's lock."""
    lock = FileLock(folder / f".{job}.lock")
    with ExitStack() as stack:
        try:
            stack.enter_context(lock.acquire(blocking=False))
        except Timeout:
            log.info("Waiting for another process that is working in %s.", folder)
            stack.enter_context(lock)
        yield


def sweep(folder: Path) -> None:
    """Delete the half-written files of a killed run. No other process may be writing in the folder."""
    for path in folder.glob(".partial-*"):
        path.unlink(missing_ok=True)


def _require_apart(folder: Path, patterns: tuple[str, ...], study: Study) -> None:
    """The folder may hold the study's folder, as the demo's does, but never in the place of an output."""
    folder = folder.resolve()
    sources = (s for subject in study for s in (*subject.images.values(), subject.lesion_mask) if s)
    for place in {study.root} | {parent.resolve() for parent in {source.path.parent for source in sources}}:
        if not place.is_relative_to(folder):
            continue
        if folder.is_relative_to(study.root) or place == folder:
            raise SettingsError(f"{folder} holds the study's own files. Choose a separate folder.")
        if _matches(place.relative_to(folder).parts[0], patterns):
            raise SettingsError(f"Writing to {folder} would overwrite {place}. Choose a separate folder.")


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch(name.lower(), pattern) for pattern in patterns)
