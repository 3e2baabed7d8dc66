"""Settling, from the headers of a cohort, the settings that were left open."""

from collections.abc import Iterable, Sequence

import numpy as np

from rvae_mri.config import PreparationSettings
from rvae_mri.errors import StudyError, SubjectError
from rvae_mri.geometry import Array
from rvae_mri.prepare.lattice import upright_spacing_mm
from rvae_mri.study import Study, Subject, read_grid

# Finer voxels cost time and memory, and hold mostly noise and the scanner's own interpolation.
FINEST_MM = 1.0
FINEST_SHARE = 0.05  # of the cohort may be finer than the working size


def resolve_preparation(study: Study, settings: PreparationSettings) -> PreparationSettings:
    """Fill in the contrasts and the working voxel size."""
    if not settings.contrasts:
        settings = settings.model_copy(update={"contrasts": tuple(study.contrasts)})
    if settings.spacing_mm == "auto":
        sizes_mm = np.maximum(voxel_sizes_mm(study, settings.contrasts).round(3), FINEST_MM)
        # Sizes that some scans really have, so that those need no interpolation.
        finest_mm = [np.quantile(sizes_mm.min(1), FINEST_SHARE, method="lower")] * 3
        spacing_mm = finest_mm if settings.is_ragged else np.quantile(sizes_mm, 0.5, 0, method="lower")
        settings = settings.model_copy(update={"spacing_mm": tuple(map(float, spacing_mm))})
    return settings


def working_spacing_mm(own_mm: Array, settings: PreparationSettings) -> tuple[float, ...]:
    """For a reference scan with voxels of `own_mm`. Interpolating a coarser scan would add only time."""
    assert settings.spacing_mm != "auto"
    return tuple(np.maximum(own_mm * settings.is_ragged, settings.spacing_mm).tolist())


def voxel_sizes_mm(subjects: Iterable[Subject], contrasts: Sequence[str]) -> Array:
    """(subjects, 3): of each reference scan that can be read."""
    sizes, problems = [], []
    wanted = " or ".join(contrasts)
    for subject in subjects:
        reference = next((subject.images[name] for name in contrasts if name in subject.images), None)
        try:
            if reference is None:
                raise SubjectError("; ".join(subject.problems) or f"no {wanted} scan")
            sizes.append(upright_spacing_mm(read_grid(reference)))
        except SubjectError as error:
            problems.append(f"{subject.id}: {error}")
    if not sizes:
        raise StudyError("\n  ".join([f"No subject has a {wanted} scan that can be read.", *problems]))
    return np.array(sizes)
