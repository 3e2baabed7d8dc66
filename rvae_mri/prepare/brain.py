"""Which voxels of a subject's scans were measured, and which are brain."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rvae_mri.errors import SubjectError
from rvae_mri.geometry import Volume
from rvae_mri.prepare.head import extract_brain, is_head
from rvae_mri.prepare.scan import measured, trim
from rvae_mri.resample import resample
from rvae_mri.study import Subject

EXTENT_MM = (3, 600)


@dataclass(frozen=True)
class Scans:
    """A subject's trimmed scans by contrast, the reference first.

    `heads` names those that are not skull-stripped. `brain` is the mask on the input reference's grid,
    with its header, and `outline` is the same mask trimmed.
    """

    images: dict[str, Volume]
    heads: tuple[str, ...]
    brain: Volume
    outline: Volume
    notes: tuple[str, ...]


def find_brain(subject: Subject, volumes: dict[str, Volume], mask: Volume | None) -> Scans:
    """The brain is the user's mask; else a head's extracted one; else all that the reference measured."""
    images, notes = {}, []
    for name, volume in volumes.items():
        images[name], not_finite = _clean(volume, subject.images[name].path)
        if not_finite:
            notes.append(f"{not_finite} voxels of {name} are not finite.")
    heads = tuple(name for name, volume in volumes.items() if is_head(volume, images[name]))
    name, reference = next(iter(volumes.items()))
    path = subject.images[name].path
    if mask is not None:
        brain = resample(mask.holding(mask.data > 0.5), reference.grid, nearest=True)
        if not brain.any():
            raise SubjectError(f"The brain mask is empty, or lies outside {path}.")
    elif name in heads:
        try:
            brain = extract_brain(reference)
        except SubjectError as error:
            raise SubjectError(f"{path} is not skull-stripped, and {error}") from error
        notes.append(f"The brain was extracted from {name}, which is not skull-stripped.")
    else:
        brain = measured(reference.data)
    return Scans(images, heads, reference.holding(brain), trim(reference.holding(brain)), tuple(notes))


def _clean(volume: Volume, path: Path) -> tuple[Volume, int]:
    """The trimmed scan with 0 for whatever is not finite, and the number of those voxels."""
    if not volume.data.any():
        raise SubjectError(f"{path} is blank: every voxel is zero or not finite.")
    scan = trim(volume)
    finite = np.isfinite(scan.data)
    if not finite.all():
        return _clean(scan.holding(np.where(finite, scan.data, 0)), path)[0], int(np.count_nonzero(~finite))
    extent_mm = float((scan.grid.spacing_mm * scan.grid.shape).max())
    if not EXTENT_MM[0] <= extent_mm <= EXTENT_MM[1]:
        raise SubjectError(
            f"What {path} shows is {extent_mm:.4g} mm across by its header, outside the limits of "
            f"{EXTENT_MM[0]} to {EXTENT_MM[1]} mm. Check that it is a scan, and its voxel size and units."
        )
    return scan, 0
