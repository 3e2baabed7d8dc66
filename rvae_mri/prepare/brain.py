"""Which voxels of a subject's scans were measured, and which are brain."""

from dataclasses import dataclass

import numpy as np

from rvae_mri.errors import SubjectError
from rvae_mri.prepare.head import extract_brain, is_head
from rvae_mri.prepare.scan import measured, trim
from rvae_mri.resample import resample
from rvae_mri.study import Subject
from rvae_mri.volume import Volume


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
        present = measured(volume.data)
        if not present.any():
            raise SubjectError(f"{subject.images[name].path} is blank: every voxel is zero or not finite.")
        images[name] = trim(volume, present)
        if count := volume.data.size - np.count_nonzero(np.isfinite(volume.data)):
            notes.append(f"{count} voxels of {name} are not finite")
    heads = tuple(name for name, volume in volumes.items() if is_head(volume, images[name]))
    name, reference = next(iter(volumes.items()))
    if mask is not None:
        brain = resample(mask.holding(mask.data > 0.5), reference.grid, nearest=True)
        if not brain.any():
            raise SubjectError(f"The brain mask is empty, or lies outside {subject.images[name].path}.")
    elif name in heads:
        try:
            brain = extract_brain(reference)
        except SubjectError as error:
            raise SubjectError(f"{subject.images[name].path} is not skull-stripped, and {error}") from error
        notes.append(f"{name} is not skull-stripped: brain extracted with deepbet")
    else:
        brain = measured(reference.data)
    found = reference.holding(brain)
    return Scans(images, heads, found, trim(found, brain), tuple(notes))
