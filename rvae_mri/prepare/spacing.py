"""Settling, from the headers of a cohort, the settings that were left open."""

from statistics import median_low

from rvae_mri.config import PreparationSettings
from rvae_mri.errors import StudyError, SubjectError
from rvae_mri.prepare.lattice import upright_spacing_mm
from rvae_mri.progress import log
from rvae_mri.study import Study, read_grid

# Finer voxels cost time and memory, and hold mostly noise and the scanner's own interpolation.
FINEST_MM = 1.0


def resolve_preparation(study: Study, settings: PreparationSettings) -> PreparationSettings:
    """Fill in the contrasts and the working voxel size."""
    if not settings.contrasts:
        settings = settings.model_copy(update={"contrasts": tuple(study.contrasts)})
    if settings.spacing_mm == "auto":
        spacing_mm = _typical_spacing_mm(study, settings.contrasts[0])
        settings = settings.model_copy(update={"spacing_mm": spacing_mm})
        log.info("Working voxel size: %g x %g x %g mm, from the cohort's headers", *spacing_mm)
    return settings


def _typical_spacing_mm(study: Study, reference: str) -> tuple[float, ...]:
    spacings, problems = [], []
    for subject in study:
        if reference not in subject.images:
            problems.append(f"{subject.id}: {'; '.join(subject.problems) or f'no {reference} scan'}")
            continue
        try:
            spacings.append(upright_spacing_mm(read_grid(subject.images[reference])))
        except SubjectError as error:
            problems.append(f"{subject.id}: {error}")
    if not spacings:
        raise StudyError("\n  ".join([f"No subject has a {reference} scan that can be read.", *problems]))
    # The lower median is a size that some scans really have, and those need no interpolation.
    return tuple(max(round(float(median_low(sizes)), 3), FINEST_MM) for sizes in zip(*spacings, strict=True))
