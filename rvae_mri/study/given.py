"""A subject from images that a program holds, with no study folder."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import numpy as np
from nibabel.nifti1 import Nifti1Header, Nifti1Image
from nibabel.spatialimages import SpatialImage

from rvae_mri.contrasts import CONTRASTS
from rvae_mri.errors import SubjectError
from rvae_mri.study.source import Source
from rvae_mri.study.subjects import Subject


def subject_of(images: Mapping[str, SpatialImage | str | Path]) -> Subject:
    """From nibabel images or paths, by contrast or as "brain_mask". Nothing is written to disk."""
    names = [*CONTRASTS, "brain_mask"]
    if not isinstance(images, Mapping):
        raise SubjectError('Give a study\'s subject, or scans by contrast, such as {"flair": image}.')
    sources = {str(name).lower(): _source(name, image) for name, image in images.items()}
    if unknown := sorted(sources.keys() - set(names)):
        raise SubjectError(f"{', '.join(unknown)} is no known image. Choose from {', '.join(names)}.")
    scans = {name: sources[name] for name in CONTRASTS if name in sources}
    return Subject("subject", scans, brain_mask=sources.get("brain_mask"))


def _source(name: str, image: object) -> Source:
    if isinstance(image, str | PathLike):
        return Source(Path(image).expanduser())
    if not isinstance(image, SpatialImage):
        raise SubjectError(f"{name} is of type {type(image).__name__}. Give a nibabel image or a path.")
    header = image.header if isinstance(image.header, Nifti1Header) else None
    voxels = image.get_fdata(caching="unchanged", dtype=np.float32)
    copy = Nifti1Image(voxels, image.affine, header, dtype=np.float32)
    return Source(Path(f"The {name} image"), content=copy.to_bytes())
