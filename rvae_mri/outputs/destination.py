"""Making sure, before any computing, that a folder can be written and that nothing in it would be lost.

The marker file lists the purposes that the folder was claimed for. Until it lists one, a file that has
the name of one of that purpose's outputs belongs to the user.
"""

import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path

from filelock import FileLock, Timeout

from rvae_mri.errors import SettingsError
from rvae_mri.files import sweep
from rvae_mri.outputs.folder import ResultFolder
from rvae_mri.outputs.records import is_newer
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
        require_apart(folder, patterns, study)
        _require_outside(folder, study)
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


def claim_results(folder: ResultFolder, study: Study | None = None) -> None:
    if is_newer(folder.run_file):
        raise SettingsError(f"{folder.root} was written by a newer version of rvae-mri. Upgrade rvae-mri.")
    claim(folder.root, "results", folder.names(), study, recognised=folder.find_run() is not None)


def prune_cache(cache: Path, keep: Collection[str] = ()) -> None:
    """Delete the prepared scans whose keys are not given. No other process may be writing in the folder."""
    sweep(cache)
    for path in cache.glob("[0-9a-f]" * 64 + ".*"):
        if path.name[:64] not in keep:
            path.unlink(missing_ok=True)
    with suppress(OSError):
        cache.rmdir()


def require_apart(folder: Path, patterns: Iterable[str], study: Study) -> None:
    """No input may lie in the place of an output, but for a correction, which nothing ever touches."""
    folder = folder.resolve()
    for path in _inputs(study):
        for place in {path.parent.resolve() / path.name, path.resolve()}:
            inside = place.is_relative_to(folder) and place != folder and "_mask_edited" not in place.name
            if inside and _matches(place.relative_to(folder).parts[0], patterns):
                raise SettingsError(
                    f"Writing to {folder} could overwrite {place}, which is one of the study's own files. "
                    "Choose a separate folder, or give the study a copy of that file."
                )


def _require_outside(folder: Path, study: Study) -> None:
    """The folder may hold the study's folder, as the demo's does, but it may not be one of the study's."""
    folder = folder.resolve()
    parents = {path.parent for path in _inputs(study) if "_mask_edited" not in path.name}
    for place in {study.root, *map(Path.resolve, parents)}:
        if place == folder or (place.is_relative_to(folder) and folder.is_relative_to(study.root)):
            raise SettingsError(f"{folder} holds the study's own files. Choose a separate folder.")


def _inputs(study: Study) -> Iterator[Path]:
    for subject in study:
        sources = (*subject.images.values(), subject.lesion_mask, subject.brain_mask)
        yield from (source.path for source in sources if source)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch(name.lower(), pattern) for pattern in patterns)
