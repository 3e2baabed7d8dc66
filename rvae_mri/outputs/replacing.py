"""Changing a subject's files. Nothing goes before its successor is whole, and nothing that the user changed.

A new result is written to a hidden folder, with its record. Renaming that folder makes it the successor.
From there on only renames remain, which need no space, and which the next command finishes after a kill.
"""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from rvae_mri.errors import SubjectError, without_folders
from rvae_mri.files import atomic, is_whole_gzip, set_aside, sweep
from rvae_mri.geometry import Volume
from rvae_mri.inference.mask import lesion_mask
from rvae_mri.outputs.corrections import latest_correction
from rvae_mri.outputs.folder import MAPS, ResultFolder
from rvae_mri.outputs.records import Stamp, SubjectRecord, read_record
from rvae_mri.study import Source, read_volume, write_volume


@contextmanager
def staging(parent: Path) -> Iterator[Path]:
    """A folder for a subject's new files, which are dropped unless they are committed."""
    staged = parent / f".partial-{uuid.uuid4().hex[:12]}"
    staged.mkdir(parents=True)
    try:
        yield staged
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def commit(folder: ResultFolder, staged: Path, record: SubjectRecord) -> SubjectRecord:
    """Make the staged files, and those that `record.files` keeps, the subject's whole result."""
    files = record.files | {path.name: Stamp.of(path) for path in staged.iterdir()}
    successor = folder.successor_record(record.subject)
    with folder.lock:
        settle(folder, record.subject)
        record = record.changed(files=dict(sorted(files.items())))
        (staged / successor.name).write_text(record.text(), encoding="utf-8")
        folder.make_way(record)
        staged.replace(successor.parent)
        _move_in(folder, record.subject)
    return record


def remove(folder: ResultFolder, subject: str) -> None:
    """Delete a subject's result. Files that the user changed, or put beside it, stay."""
    with folder.lock:
        if record := settle(folder, subject):
            folder.write_record(record.changed(status="failed", message="Its deletion was interrupted."))
            for name in record.files:
                _vacate(folder.subject_folder(subject) / name, record)
            folder.clear_truth(subject)
            folder.record_file(subject).unlink()
    sweep(folder.subject_folder(subject))
    with suppress(OSError):
        folder.subject_folder(subject).rmdir()


def settle(folder: ResultFolder, subject: str) -> SubjectRecord | None:
    """What every command does first: finish an interrupted commit, and set a mask that was edited aside.

    The automatic mask is then made again from the heatmap, as is one that is damaged or missing.
    """
    with folder.lock:
        _move_in(folder, subject)
        old = record = folder.read_record(subject)
        mask = folder.map_file(subject, "mask")
        if record is None or not record.finished:
            if mask.exists() and (run := folder.find_run()):
                _keep_edit(mask, _automatic_mask(folder, subject, run.mask_threshold))
            return record
        if not record.vouches_for(mask):
            record = _with_automatic_mask(folder, record)
        latest_correction(folder, record)  # which notes its scan, before that can change
        if record != old:
            folder.write_record(record)
        return record


def _with_automatic_mask(folder: ResultFolder, record: SubjectRecord) -> SubjectRecord:
    subject, mask = record.subject, folder.map_file(record.subject, "mask")
    sources = [folder.map_file(subject, name) for name in ("heatmap", "region")]
    trusted = all(record.files[path.name].fits(path) for path in sources if path.name in record.files)
    automatic = _automatic_mask(folder, subject, record.threshold) if trusted else None
    if automatic is None:
        _keep_edit(mask, None)
    elif record.files or not _holds(mask, automatic):
        if not record.files:
            folder.clear_metrics()  # Format 1 scored whatever the file held.
        with atomic(mask) as fresh:
            write_volume(fresh, automatic)
            _keep_edit(mask, automatic)
    if not record.files:
        return _from_format_1(folder, record)
    return record.changed(files=record.files | {mask.name: Stamp.of(mask)}) if automatic else record


def _from_format_1(folder: ResultFolder, record: SubjectRecord) -> SubjectRecord:
    """It kept no digests, so the whole files under its names are taken for its own."""
    maps = [folder.map_file(record.subject, name) for name in MAPS if MAPS[name].required]
    paths = [*filter(is_whole_gzip, [*maps, *folder.template_files(record.subject).values()])]
    paths += filter(Path.is_file, [folder.preview_file(record.subject)])
    files = {path.name: Stamp.of(path) for path in sorted(paths)}
    return record.changed(files=files, notes=tuple(map(without_folders, record.notes)))


def _automatic_mask(folder: ResultFolder, subject: str, threshold: float | None) -> Volume | None:
    try:
        heatmap, region = (read_volume(Source(folder.map_file(subject, n))) for n in ("heatmap", "region"))
    except SubjectError:
        return None
    usable = threshold is not None and heatmap.grid.same_as(region.grid)
    return lesion_mask(heatmap, region, threshold or 0) if usable else None


def _holds(path: Path, volume: Volume) -> bool:
    try:
        found = read_volume(Source(path))
    except SubjectError:
        return False
    return found.grid.close_to(volume.grid) and np.array_equal(found.data, volume.data)


def _keep_edit(mask: Path, automatic: Volume | None) -> None:
    """A mask that a viewer only saved again is no edit. One that cannot be checked counts as one."""
    if is_whole_gzip(mask) and not (automatic and _holds(mask, automatic)):
        set_aside(mask)


def _move_in(folder: ResultFolder, subject: str) -> None:
    successor, home = folder.successor_record(subject), folder.subject_folder(subject)
    if new := read_record(successor, SubjectRecord):
        old = folder.read_record(subject)
        for name in old.files.keys() - new.files.keys() if old else ():
            _vacate(home / name, old)
        for path in sorted(set(successor.parent.iterdir()) - {successor}):
            _vacate(home / path.name, old)
            path.replace(home / path.name)
        successor.replace(folder.record_file(subject))
    shutil.rmtree(successor.parent, ignore_errors=True)


def _vacate(path: Path, record: SubjectRecord | None) -> None:
    """Delete the file, unless it is a whole image that the record does not vouch for."""
    if record and record.files and not record.vouches_for(path) and is_whole_gzip(path):
        set_aside(path)
    path.unlink(missing_ok=True)
