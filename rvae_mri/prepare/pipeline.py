"""From a subject's files to the network's input."""

import math
from pathlib import Path

import numpy as np

from rvae_mri.config import PreparationSettings
from rvae_mri.errors import SettingsError, SubjectError
from rvae_mri.files import digest
from rvae_mri.geometry import Array, Grid, Volume
from rvae_mri.prepare import intensity, lattice
from rvae_mri.prepare.alignment import align
from rvae_mri.prepare.anatomy import Anatomy
from rvae_mri.prepare.bias import bias_field, guided_bias_fields
from rvae_mri.prepare.brain import Scans, find_brain
from rvae_mri.prepare.cache import fetch, store
from rvae_mri.prepare.head import head_sized
from rvae_mri.prepare.intensity import converted
from rvae_mri.prepare.prepared import Prepared
from rvae_mri.prepare.quality import Quality, assess
from rvae_mri.prepare.scan import fill_gaps, sample, sample_brain
from rvae_mri.prepare.spacing import working_spacing_mm
from rvae_mri.prepare.values import intensity_flags, require_distinct
from rvae_mri.progress import stage
from rvae_mri.study import Subject, read_volume

# Part of every key. Raise it whenever the same files and settings would be prepared differently.
VERSION = 10

LEAST_OVERLAP = 0.1
MOST_VOXELS = 2**27


def subject_key(subject: Subject, settings: PreparationSettings) -> str:
    """A key for everything that preparation reads, which never includes the lesion mask."""
    scans = {name: subject.images[name].digest() for name in _contrasts(subject, settings)}
    mask = subject.brain_mask.digest() if subject.brain_mask else None
    return digest(VERSION, settings.model_dump(mode="json"), scans, mask)


def prepare(
    subject: Subject, settings: PreparationSettings, cache: Path | None = None, device: str = "cpu"
) -> Prepared:
    """Prepare one subject with resolved settings, or take it from the cache folder.

    The template is fitted on `device`.
    """
    with stage("reading"):
        key = subject_key(subject, settings)
        if cache and (prepared := fetch(cache, subject, key)):
            return prepared
        volumes = {name: read_volume(subject.images[name]) for name in _contrasts(subject, settings)}
        mask = read_volume(subject.brain_mask) if subject.brain_mask else None
    with stage("preparation"):
        scans = find_brain(subject, volumes, mask, settings)
        if settings.guided and mask is None and next(iter(volumes)) in scans.heads:
            from rvae_mri.prepare.scalp import without_scalp  # like the fit, it imports torch

            scans = without_scalp(scans, settings, device)
        prepared = _prepare(subject, key, settings, scans, device)
        if cache:
            store(cache, prepared)
    return prepared


def _contrasts(subject: Subject, settings: PreparationSettings) -> tuple[str, ...]:
    """Those that the subject is analysed with."""
    if not settings.contrasts or settings.spacing_mm == "auto":
        raise SettingsError("The contrasts and the spacing are still open: call resolve_preparation first.")
    if subject.problems:
        raise SubjectError("; ".join(subject.problems))
    missing = [name for name in settings.contrasts if name not in subject.images]
    if len(missing) == len(settings.contrasts) or (missing and not settings.is_ragged):
        needed = ("one of " if settings.is_ragged else "") + ", ".join(settings.contrasts)
        raise SubjectError(
            f"No {' or '.join(missing)} scan was found; the model needs {needed}. "
            "Add the scan, or train a model on the contrasts that this subject has."
        )
    return tuple(name for name in settings.contrasts if name not in missing)


def _prepare(
    subject: Subject, key: str, settings: PreparationSettings, scans: Scans, device: str
) -> Prepared:
    whole, grid = _grids(scans.outline.grid, settings)
    alignment = align(scans, settings.same_start_mm if settings.guided else 0)
    brain = sample_brain(scans.outline, whole, grid)
    images = {name: sample(scan, whole) for name, scan in alignment.scans.items()}
    for image in images.values():
        image *= brain
    _check_overlap(subject, images, brain)
    doubts = _check_values(subject, images, brain) if head_sized(scans.outline) else []
    masked = next(iter(scans.images.values())) if subject.brain_mask else None
    anatomy, fields, fit = _anatomy_and_bias(
        images, Volume(brain, whole.affine), masked, _biased(scans, settings), settings, device
    )
    for name, field in fields.items():
        images[name] /= field
    stack, scales, missing = _stack(images, brain, settings.normalisation)
    quality = assess(scans, alignment, missing)
    bias = fields.get(next(iter(images)))
    return Prepared(
        subject=subject,
        key=key,
        settings=settings,
        contrasts=tuple(images),
        images=lattice.cut(stack, grid.shape),
        brain=lattice.cut(brain, grid.shape),
        grid=grid,
        anatomy=anatomy,
        region=lattice.inside(scans.brain, grid),
        scales=tuple(scales.values()),
        bias=np.ones((), np.float16)
        if bias is None
        else converted(lattice.cut(bias, grid.shape), np.float16),
        motions=alignment.motions,
        flags=(*quality.flags, *doubts, *fit.flags),
        notes=(*scans.notes, *alignment.notes),
        measures=quality.measures | fit.measures,
    )


def _biased(scans: Scans, settings: PreparationSettings) -> list[str]:
    if settings.bias == "heads":
        return [name for name in scans.images if name in scans.heads or name == "dwi"]
    return [] if settings.bias == "none" else list(scans.images)


def _anatomy_and_bias(
    images: dict[str, Array],
    brain: Volume,
    masked: Volume | None,
    biased: list[str],
    settings: PreparationSettings,
    device: str,
) -> tuple[Anatomy, dict[str, Array], Quality]:
    """A first bias field lets the template be fitted, and the template then tells lesions from bias."""
    from rvae_mri.prepare.misfit import judge_fit
    from rvae_mri.prepare.template_fit import fit_template

    samples = {
        name: image.ravel()[:: image.size // settings.fit_scale_voxels | 1] for name, image in images.items()
    }
    scales = intensity.find_scales(samples, "tissue")
    fields = {name: bias_field(images[name], settings) for name in biased}
    levelled = [image / scales[name] for name, image in images.items()]
    for name, image in zip(images, levelled, strict=True):
        image /= fields.get(name, 1)
    anatomy = fit_template(levelled, brain, settings, device)
    if settings.guided and biased:
        fields = guided_bias_fields(
            {name: images[name] for name in biased}, scales, brain.grid, anatomy, settings
        )
    return anatomy, fields, judge_fit(levelled, brain, anatomy, masked, settings, device)


def _grids(outline: Grid, settings: PreparationSettings) -> tuple[Grid, Grid]:
    """The working grid of the whole brain, and the part of it that is analysed."""
    whole = lattice.working_grid(outline, working_spacing_mm(outline.spacing_mm, settings))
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
    scales = intensity.find_scales(images, normalisation)
    stack = np.empty((len(images), *brain.shape), np.float16)
    missing = {}
    for channel, (name, image) in enumerate(images.items()):
        missing[name] = fill_gaps(image, brain) / int(np.count_nonzero(brain))
        stack[channel] = intensity.normalise(image, scales[name])
    return stack, scales, missing


def _check_values(subject: Subject, images: dict[str, Array], brain: Array) -> list[str]:
    """On one grid, a copy shows even if it was reoriented or resampled."""
    require_distinct(subject, images)
    return intensity_flags(images, brain)


def _check_overlap(subject: Subject, images: dict[str, Array], brain: Array) -> None:
    for name, image in images.items():
        if np.count_nonzero(image != 0) < LEAST_OVERLAP * np.count_nonzero(brain):
            raise SubjectError(
                f"{subject.images[name].path} covers almost none of the brain. Check that the subject's "
                "scans and brain mask belong together and have kept their headers."
            )
