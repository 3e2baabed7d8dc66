"""Which voxels of a subject's scans were measured, and which are brain."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rvae_mri.config import PreparationSettings
from rvae_mri.errors import SubjectError
from rvae_mri.geometry import Array, Volume
from rvae_mri.prepare.head import extract_brain, head_sized, is_head
from rvae_mri.prepare.intensity import UNDO
from rvae_mri.prepare.scan import measured, trim, volume_ml
from rvae_mri.prepare.values import OFFSET, background, require_distinct, unwrapped
from rvae_mri.resample import resample
from rvae_mri.study import Subject
from rvae_mri.study.headers import is_oriented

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
    flags: tuple[str, ...]


class _Checked(NamedTuple):
    whole: Volume
    trimmed: Volume
    notes: list[str]
    flags: list[str]


def find_brain(
    subject: Subject, volumes: dict[str, Volume], mask: Volume | None, settings: PreparationSettings
) -> Scans:
    """The brain is the user's mask; else a head's extracted one; else all that the reference measured."""
    reference = next(iter(volumes))
    read = {
        name: _checked(name, volume, subject.images[name].path, settings, name == reference and mask is None)
        for name, volume in volumes.items()
    }
    images = {name: scan.trimmed for name, scan in read.items()}
    require_distinct(
        subject, {name: scan.whole.data for name, scan in read.items() if head_sized(scan.trimmed)}
    )
    heads, whole = _heads(read, settings), read[reference].whole
    brain = whole.holding(_brain(whole, subject.images[reference].path, mask, reference in heads))
    notes = [note for scan in read.values() for note in scan.notes]
    if mask is not None:
        notes.append("The supplied brain mask was used.")
    elif reference in heads:
        notes.append(f"The brain was extracted from {reference}, which is not skull-stripped.")
    flags = [flag for scan in read.values() for flag in scan.flags]
    if unoriented := [name for name, volume in volumes.items() if not is_oriented(volume.header)]:
        flags.append(f"orientation unknown (none in the header of {', '.join(unoriented)})")
    return Scans(images, heads, brain, trim(brain), tuple(notes), tuple(flags))


def _checked(
    name: str, volume: Volume, path: Path, settings: PreparationSettings, finds_the_brain: bool
) -> _Checked:
    """A background far from 0 could be padding or an offset of the whole scan, which is not guessed."""
    offset, share = background(volume) if head_sized(volume) else (0, 0)
    if share > OFFSET and finds_the_brain:
        raise SubjectError(
            f"The background of {path} is {offset:.4g}, not 0, as after an offset or z-scoring. {UNDO}"
        )
    flags = [f"intensities doubtful (the background of {name} is {offset:.4g})"] if share > OFFSET else []
    notes = []
    if settings.guided and 0 < share <= settings.rounding:
        volume = volume.holding(volume.data - np.float32(offset))
    if settings.guided and (mended := unwrapped(volume, *settings.wrapped)):
        volume = mended
        notes.append(f"The brightest voxels of {name} had wrapped round to negative, and were restored.")
    trimmed, not_finite = _clean(volume, path)
    if not_finite:
        notes.append(f"{not_finite} voxels of {name} are not finite.")
    return _Checked(volume, trimmed, notes, flags)


def _brain(reference: Volume, path: Path, mask: Volume | None, has_skull: bool) -> Array:
    if mask is not None:
        brain = resample(mask.holding(mask.data > 0.5), reference.grid, nearest=True)
        if not brain.any():
            raise SubjectError(f"The brain mask is empty, or lies outside {path}.")
        return brain
    try:
        return extract_brain(reference) if has_skull else measured(reference.data)
    except SubjectError as error:
        raise SubjectError(f"{path} is not skull-stripped, and {error}") from error


def _heads(read: dict[str, _Checked], settings: PreparationSettings) -> tuple[str, ...]:
    """Below the bright fluid at the surface of a stripped ADC map, tissue can pass for bone."""
    heads = [name for name, scan in read.items() if is_head(scan.whole, scan.trimmed)]
    reference = next(iter(read))
    if settings.guided and heads and reference not in heads:
        largest_ml = settings.same_stripping * volume_ml(read[reference].trimmed)
        heads = [name for name in heads if volume_ml(read[name].trimmed) > largest_ml]
    return tuple(heads)


def _clean(volume: Volume, path: Path) -> tuple[Volume, int]:
    """The trimmed scan with 0 for whatever is not finite, and the number of those voxels."""
    scan = trim(volume)
    if not scan.data.size:
        raise SubjectError(f"{path} is blank: every voxel is zero or not finite.")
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
