"""From a subject's files to the network's input."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from rvae_mri.config import PreparationSettings
from rvae_mri.errors import SettingsError, SubjectError, reason
from rvae_mri.files import digest
from rvae_mri.geometry import Array, Grid
from rvae_mri.parallel import parallel_map
from rvae_mri.prepare import intensity, lattice
from rvae_mri.prepare.alignment import align
from rvae_mri.prepare.bias import bias_field
from rvae_mri.prepare.brain import Scans, find_brain
from rvae_mri.prepare.cache import fetch, store
from rvae_mri.prepare.prepared import Prepared
from rvae_mri.prepare.quality import assess
from rvae_mri.prepare.scan import fill_gaps, sample, sample_brain
from rvae_mri.progress import stage
from rvae_mri.study import Subject, read_volume

# Part of every key. Raise it whenever the same files and settings would be prepared differently.
VERSION = 5

LEAST_OVERLAP = 0.1
MOST_VOXELS = 2**27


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
        prepared = _prepare(subject, key, settings, find_brain(subject, volumes, mask))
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
        except (SettingsError, OSError):
            raise  # Not the subject's: its own files fail with a SubjectError, so this is the cache's disk.
        except Exception as error:
            # A new error, because a traceback would keep the subject's scans in memory.
            return subject, SubjectError(reason(error))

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


def _prepare(subject: Subject, key: str, settings: PreparationSettings, scans: Scans) -> Prepared:
    whole, grid = _grids(scans.outline.grid, settings)
    alignment = align(scans)
    brain = sample_brain(scans.outline, whole, grid)
    images = {name: sample(scan, whole) * brain for name, scan in alignment.scans.items()}
    _check_overlap(subject, images, brain)
    uncorrected = [name for name in settings.contrasts if name in scans.heads or name == "dwi"]
    biased = {"auto": uncorrected, "all": settings.contrasts, "none": ()}[settings.bias]
    fields = {name: bias_field(images[name]) for name in biased}
    images |= {name: images[name] / field for name, field in fields.items()}
    stack, scales, missing = _stack(images, brain, settings.normalisation)
    quality = assess(scans, alignment, missing)
    bias = fields.get(settings.contrasts[0])
    bias_notes = [f"The bias field was removed from {', '.join(fields)}."] if fields else []
    return Prepared(
        subject=subject,
        key=key,
        settings=settings,
        images=lattice.cut(stack, grid.shape),
        brain=lattice.cut(brain, grid.shape),
        grid=grid,
        region=lattice.inside(scans.brain, grid),
        scales=tuple(scales.values()),
        bias=np.ones((), np.float16) if bias is None else lattice.cut(bias, grid.shape).astype(np.float16),
        motions=alignment.motions,
        flags=quality.flags,
        notes=(*scans.notes, *alignment.notes, *bias_notes),
        measures=quality.measures,
    )


def _grids(outline: Grid, settings: PreparationSettings) -> tuple[Grid, Grid]:
    """The working grid of the whole brain, and the part of it that is analysed."""
    assert settings.spacing_mm != "auto"
    whole = lattice.working_grid(outline, settings.spacing_mm)
    grid = lattice.window(whole, settings)
    if (voxels := max(math.prod(whole.shape), math.prod(grid.shape))) > MOST_VOXELS:
        raise SubjectError(
            f"The working grid would have {voxels:,} voxels, past the limit of {MOST_VOXELS:,}. "
            "Check preparation.spacing_mm, preparation.field_of_view and the scan's voxel size."
        )
    return whole, grid


def _stack(
    images: dict[str, Array], brain: Array, normalisation: str
) -> tuple[Array, dict[str, float], dict[str, float]]:
    """The normalised channels, their scales, and the share of the brain that lay beyond each."""
    scales = intensity.find_scales(
        images, {name: image != 0 for name, image in images.items()}, normalisation
    )
    stack = np.empty((len(images), *brain.shape), np.float16)
    missing = {}
    for channel, (name, image) in enumerate(images.items()):
        missing[name] = fill_gaps(image, brain) / int(np.count_nonzero(brain))
        stack[channel] = intensity.normalise(image, scales[name])
    return stack, scales, missing


def _check_overlap(subject: Subject, images: dict[str, Array], brain: Array) -> None:
    for name, image in images.items():
        if np.count_nonzero(image) < LEAST_OVERLAP * np.count_nonzero(brain):
            raise SubjectError(
                f"{subject.images[name].path} covers almost none of the brain. Check that the subject's "
                "scans and brain mask belong together and have kept their headers."
            )
