"""Opening each image format, so that its header can be judged before any voxel is read."""

import logging
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip, isal_zlib
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from rvae_mri.errors import SubjectError
from rvae_mri.geometry import Array
from rvae_mri.study import dicom
from rvae_mri.study.headers import geometry_from, geometry_of
from rvae_mri.study.source import IMAGE_SUFFIX, Source, explained

_DAMAGE: tuple[Any, ...] = (
    *(EOFError, OSError, RuntimeError, ValueError),
    *(isal_zlib.error, zlib.error, HeaderDataError, ImageFileError, WrapStructError),
)
_ITK_PREAMBLE = re.compile(r".*ERROR: (?:\w+\(\w+\): )?", re.DOTALL)
_repairs = logging.Logger("header repairs", logging.CRITICAL)  # nibabel's own logger prints them


@dataclass(frozen=True)
class Stored:
    """An open image. `shape` has every axis; `read` takes an index for each axis past the third."""

    shape: tuple[int, ...]
    scalar: bool
    header: Nifti1Header
    read: Callable[[tuple[int, ...]], Array]


@contextmanager
def opened(source: Source) -> Iterator[Stored]:
    """Open an image. Whatever goes wrong with the file inside the block becomes a `SubjectError`."""
    path = source.path
    with explained(path):
        if path.is_dir():
            with dicom.converted(path, source.series) as file:
                yield _nifti(file)
            return
        for file in source.files():
            if file.stat().st_size == 0:
                raise SubjectError(f"{file} is an empty file. Copy or export it again.")
        try:
            yield _opener(path)(path)
        except PermissionError:
            raise
        except _DAMAGE as error:
            cause = _ITK_PREAMBLE.sub("", str(error)).strip().partition("\n")[0]
            raise SubjectError(
                f"{path} is truncated, damaged or not what its name says ({cause}). Copy or export it again."
            ) from error


def _opener(path: Path) -> Callable[[Path], Stored]:
    suffix = IMAGE_SUFFIX.search(path.name)
    if suffix is None:
        raise SubjectError(
            f"{path} is not a known kind of image. "
            "Give a .nii, .nii.gz, .hdr, .mgz, .mha or .nrrd file, or the folder of a DICOM series."
        )
    return {".nii": _nifti, ".nii.gz": _nifti, ".mha": _itk, ".nrrd": _itk}.get(suffix[0].lower(), _other)


def _nifti(path: Path) -> Stored:
    """nibabel's header and array reader, over isal's faster gzip."""
    open_file: Any = igzip.open if path.suffix.lower() == ".gz" else open
    with open_file(path, "rb") as file:
        header, geometry = _nifti_headers(file.read(Nifti2Header.sizeof_hdr))

    def read(index: tuple[int, ...]) -> Array:
        with open_file(path, "rb") as file:
            data = _voxels(ArrayProxy(file, header, mmap=False), index)
            while file.read(1 << 20):  # gzip's checksum is only compared at the end
                pass
        return data

    return Stored(header.get_data_shape(), header.get_data_dtype().kind in "iuf", geometry.copy(), read)


@lru_cache(maxsize=16)  # a subject's files often share their header
def _nifti_headers(block: bytes) -> tuple[Nifti1Header, Nifti1Header]:
    for kind in (Nifti1Header, Nifti2Header):
        if kind.may_contain_header(block):
            header = kind(block[: kind.sizeof_hdr], check=False)
            header.check_fix(logger=_repairs)
            header["vox_offset"] = max(header["vox_offset"], kind.single_vox_offset)
            return header, geometry_of(header, _spatial(header.get_data_shape()))
    raise ImageFileError("no NIfTI header")


def _other(path: Path) -> Stored:
    """NIfTI pairs, Analyze and FreeSurfer files."""
    image: Any = nibabel.load(path, mmap=False)
    shape = tuple(int(length) for length in image.shape)
    if isinstance(image.header, Nifti1Header):
        header = geometry_of(image.header, _spatial(shape))
    else:
        header = geometry_from(image.affine, _spatial(shape))
    return Stored(shape, image.get_data_dtype().kind in "iuf", header, lambda at: _voxels(image.dataobj, at))


def _itk(path: Path) -> Stored:
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    shape, axes = reader.GetSize(), min(reader.GetDimension(), 3)
    steps = np.reshape(reader.GetDirection(), (len(shape), -1)) * reader.GetSpacing()
    lps = np.eye(4)
    lps[:axes, :axes], lps[:axes, 3] = steps[:axes, :axes], reader.GetOrigin()[:axes]
    header = geometry_from(np.diag([-1, -1, 1, 1]) @ lps, _spatial(shape))

    def read(index: tuple[int, ...]) -> Array:
        return sitk.GetArrayFromImage(reader.Execute()).T[..., *index]

    scalar = reader.GetNumberOfComponents() == 1
    return Stored(shape, scalar, header, read)


def _voxels(proxy: Any, index: tuple[int, ...]) -> Array:
    return np.array(proxy[..., *index]) if index else np.asarray(proxy)  # a slice comes read-only


def _spatial(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Three lengths that a NIfTI-1 header can hold. Shapes that this changes are refused by the reader."""
    return tuple(min(max(length, 1), 2**15 - 1) for length in (*shape, 1, 1, 1)[:3])
