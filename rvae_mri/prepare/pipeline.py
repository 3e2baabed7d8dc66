"""From a subject's files to the network's input."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from rvae_mri.config import PreparationSettings
from rvae_mri.errors import SettingsError, SubjectError
from rvae_mri.files import digest
from rvae_mri.prepare import intensity, lattice
from rvae_mri.prepare.cache import fetch, store
from rvae_mri.prepare.parallel import parallel_map
from rvae_mri.prepare.prepared import Prepared
from rvae_mri.prepare.scan import fill_gaps, measured, sample, sample_brain, trim
from rvae_mri.progress import stage
from rvae_mri.resample import resample
from rvae_mri.study import Subject, read_volume
from rvae_mri.volume import Array, Volume

# Part of every key. Raise it whenever the same files and settings would be prepared differently.
VERSION = 1


def subject_key(subject: Subject, settings: PreparationSettings) -> str:
    """A key for everything that preparation reads, which never includes the lesion mask."""
    _check(subject, settings)
    sources = [subject.images[name] for name in settings.contrasts]
    mask = subject.brain_mask.digest() if subject.brain_mask else None
    return digest(VERSION, settings.model_dump(mode="json"), [source.digest() for source in sources], mask)


def prepare(subject: Subject, settings: PreparationSettings, cache: Path | None = None) -> Prepared:
    """Prepare one subject with resolved settings, or take it from the cache folder."""
    with stage("reading"):
        key = subject_key(subject, settings)
        if cache and (prepared := fetch(cache, subject, key)):
            return prepared
        volumes = {name: read_volume(subject.images[name]) for name in settings.contrasts}
        mask = read_volume(subject.brain_mask) if subject.brain_mask else None
    with stage("preparation"):
        prepared = _prepare(subject, key, volumes, mask, settings)
        if cache:
            store(cache, prepared)
    return prepared


def prepare_many(
    subjects: Iterable[Subject],
    settings: PreparationSettings,
    *,
    cache: Path | None,
    workers: int | None = None,
) -> Iterator[tuple[Subject, Prepared | SubjectError]]:
    """Prepare subjects in parallel and yield them in order. One that cannot be used yields its error."""

    def attempt(subject: Subject) -> tuple[Subject, Prepared | SubjectError]:
        try:
            return subject, prepare(subject, settings, cache)
        except SubjectError as error:
            # A new error, because a traceback would keep the subject's scans in memory.
            return subject, SubjectError(str(error))

    return parallel_map(attempt, subjects, workers)


def _check(subject: Subject, settings: PreparationSettings) -> None:
    if not settings.contrasts or settings.spacing_mm == "auto":
        raise SettingsError("The contrasts and the spacing are still open: call resolve_preparation first.")
    if subject.problems:
        raise SubjectError("; ".join(subject.problems))
    if missing := [name for name in settings.contrasts if name not in subject.images]:
        raise SubjectError(
            f"No {' or '.join(missing)} scan was found; the model needs {', '.join(settings.contrasts)}."
        )


def _prepare(
    subject: Subject, key: str, volumes: dict[str, Volume], mask: Volume | None, settings: PreparationSettings
) -> Prepared:
    assert settings.spacing_mm != "auto"
    reference = volumes[settings.contrasts[0]]
    scans = {name: trim(volume, measured(volume.data)) for name, volume in volumes.items()}
    found = resample(mask, reference.grid, nearest=True) > 0.5 if mask else measured(reference.data)
    outline = trim(reference.holding(found), found)
    whole = lattice.working_grid(outline.grid, settings.spacing_mm)
    brain = sample_brain(outline, whole)
    images = {name: sample(scan, whole) * brain for name, scan in scans.items()}
    known = {name: image != 0 for name, image in images.items()}
    scales = intensity.find_scales(images, known, settings.normalisation)
    stack: Array = np.empty((len(images), *whole.shape), np.float16)
    for channel, (name, image) in enumerate(images.items()):
        fill_gaps(image, brain)
        stack[channel] = intensity.normalise(image, scales[name])
    grid = lattice.window(whole, settings)
    return Prepared(
        subject=subject,
        key=key,
        contrasts=settings.contrasts,
        images=lattice.cut(stack, grid.shape),
        brain=lattice.cut(brain, grid.shape),
        grid=grid,
        region=lattice.inside(reference.holding(found), grid),
        scales=tuple(scales.values()),
        motions={},
        flags=(),
        notes=(),
        measures={},
    )
