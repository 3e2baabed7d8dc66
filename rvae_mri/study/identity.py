"""Knowing scans again by their contents, whatever they are called and wherever they lie."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rvae_mri.errors import SubjectError, without_folders
from rvae_mri.files import digest
from rvae_mri.geometry import Volume
from rvae_mri.model_card import TrainingRecord, TrainingSet
from rvae_mri.parallel import parallel_map
from rvae_mri.study.images import read_volume
from rvae_mri.study.source import Source
from rvae_mri.study.subjects import Subject

_values_digests: dict[str, str] = {}  # by the digest of the files


def files_digest(subject: Subject, contrasts: Sequence[str], prefix: Sequence[object] = ()) -> str:
    """Of every file that a model reads, which never includes the lesion mask."""
    scans = [subject.images[name].digest() for name in contrasts if name in subject.images]
    return digest(*prefix, scans, subject.brain_mask.digest() if subject.brain_mask else None)


def voxels_digest(subject: Subject, contrasts: Sequence[str]) -> str:
    """Of the reference scan's values. Compressing, converting, reorienting or padding it changes nothing."""
    reference = next((name for name in contrasts if name in subject.images), None)
    if reference is None:
        raise SubjectError(f"No {' or '.join(contrasts)} scan was found.")
    return values_digest(subject.images[reference])


def values_digest(source: Source, scan: Volume | None = None) -> str:
    """`scan` saves reading the source. So does having been asked before."""
    if (key := source.digest()) not in _values_digests:
        values = (scan or read_volume(source)).data.ravel("K")
        # How often each half of a value's bits occurs says as much as the sorted values, far sooner.
        halves = values[values != 0].astype("<f4", copy=False).view("<u2")
        _values_digests[key] = hashlib.sha256(np.bincount(halves).astype("<i8").data).hexdigest()
    return _values_digests[key]


def training_set(subjects: Sequence[Subject], contrasts: Sequence[str], workers: int | None) -> TrainingSet:
    pairs = parallel_map(
        lambda s: (files_digest(s, contrasts), voxels_digest(s, contrasts)), subjects, workers
    )
    files, voxels = zip(*pairs, strict=True)
    return TrainingSet(contrasts=tuple(contrasts), files=files, voxels=voxels)


def is_among(subject: Subject, scans: TrainingSet) -> bool:
    """Scans that cannot be read are not."""
    try:
        if files_digest(subject, scans.contrasts, scans.prefix) in scans.files:
            return True
        return bool(scans.voxels) and voxels_digest(subject, scans.contrasts) in scans.voxels
    except SubjectError:
        return False


def trained_on(training: TrainingRecord, subject: Subject, study: Sequence[Subject]) -> bool | None:
    """Whether any of this person's visits in the study trained the model, or one that it started from.

    Where the record has ids, None for a training id on other scans: two studies can each have a `patient01`.
    """
    visits = [subject, *(other for other in study if other.person == subject.person and other != subject)]
    if any(is_among(visit, scans) for visit in visits for scans in training.sets):
        return True
    return None if subject.id in training.subjects else subject.person in training.people


def portable(text: str, *folders: Path) -> str:
    """A message that may be passed on: it names files from these folders on, and has no absolute path."""
    for folder in map(Path.resolve, folders):
        text = text.replace(f"{folder}{os.sep}", "")
        for above in (folder, *folder.parents):
            if " " in above.name:  # Only a known path can be followed through a space.
                text = text.replace(f"{above}{os.sep}", os.sep)
    return without_folders(text)
