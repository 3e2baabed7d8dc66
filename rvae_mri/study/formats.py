"""Opening each image format, so that its header can be judged before any voxel is read."""

import io
import logging
import math
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

import nibabel
import numpy as np
from nibabel.analyze import AnalyzeImage
from nibabel.filebasedimages import ImageFileError
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.spatialimages import HeaderDataError
from nibabel.volumeutils import apply_read_scaling
from nibabel.wrapstruct import WrapStructError
from zlib_ng import gzip_ng, zlib_ng

from rvae_mri.errors import SubjectError
from rvae_mri.geometry import Array
from rvae_mri.study import dicom
from rvae_mri.study.headers import geometry_from, geometry_of
from rvae_mri.study.source import IMAGE_SUFFIX, Source, explained

_DAMAGE: tuple[Any, ...] = (
    *(EOFError, OSError, RuntimeError, ValueError),
    *(zlib_ng.error, zlib.error, HeaderDataError, ImageFileError, WrapStructError),
)
_ITK_PREAMBLE = re.compile(r".*ERROR: (?:\w+\(\w+\): )?", re.DOTALL)
_MOST_COMPRESSION = 1032  # of deflate
_BLOCK = 1 << 20
_repairs = logging.Logger("header repairs", logging.CRITICAL)  # nibabel's own logger prints them


@dataclass(frozen=True)
class Stored:
    """An open image. `shape` has every axis; `read` takes an index for each axis past the third.

    `is_long_enough` says, without allocating them, whether the file can hold the voxels that it claims.
    """

    shape: tuple[int, ...]
    scalar: bool
    header: Nifti1Header
    read: Callable[[tuple[int, ...]], Array]
    is_long_enough: Callable[[], bool]


@contextmanager
def opened(source: Source) -> Iterator[Stored]:
    """Open an image. Whatever goes wrong with the file inside the block becomes a `SubjectError`."""
    path = source.path
    with explained(path):
        if source.content:
            yield _nifti(io.BytesIO(source.content), lambda length: True)
            return
        if path.is_dir():
            yield _nifti(gzip_ng.open(io.BytesIO(dicom.converted(path, source.series))), lambda length: True)
            return
        for file in source.files():
            if file.stat().st_size == 0:
                raise SubjectError(f"{file} is an empty file. Copy or export it again.")
        try:
            if (suffix := _suffix(path)) in (".nii", ".nii.gz"):
                with unpacked(path) as stream:
                    yield _nifti(stream, partial(_holds, path))
            else:
                yield _itk(path) if suffix in (".mha", ".nrrd") else _other(path)
        except PermissionError:
            raise
        except _DAMAGE as error:
            cause = _ITK_PREAMBLE.sub("", str(error)).strip().partition("\n")[0]
            raise SubjectError(
                f"{path} is truncated, damaged or not what its name says ({cause}). Copy or export it again."
            ) from error


def unpacked(path: Path) -> IO[bytes]:
    """The file's bytes. zlib-ng inflates a scan's empty margins five times as fast as isal, which packs."""
    return gzip_ng.open(path, "rb") if _is_packed(path) else path.open("rb")


def gzip_trailer(path: Path) -> bytes | None:
    """The checksum and the length, modulo 2^32, that end a compressed file."""
    if not _is_packed(path):
        return None
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 8, 0))
        return file.read()


def _is_packed(path: Path) -> bool:
    return path.suffix.lower() in (".gz", ".mgz")


def _holds(path: Path, length: int) -> bool:
    if (trailer := gzip_trailer(path)) is None:
        return path.stat().st_size >= length
    if int.from_bytes(trailer[4:], "little") == length:
        return True
    with unpacked(path) as file:
        return sum(map(len, iter(partial(file.read, _BLOCK), b""))) >= length


def _suffix(path: Path) -> str:
    suffix = IMAGE_SUFFIX.search(path.name)
    if suffix is None:
        raise SubjectError(
            f"{path} is not a known kind of image. "
            "Give a .nii, .nii.gz, .hdr, .mgz, .mha or .nrrd file, or the folder of a DICOM series."
        )
    return suffix[0].lower()


def _nifti(file: IO[bytes], holds: Callable[[int], bool]) -> Stored:
    header, geometry = _nifti_headers(file.read(Nifti2Header.sizeof_hdr))

    def read(index: tuple[int, ...]) -> Array:
        """nibabel would clear a buffer and copy the bytes into it, holding the GIL."""
        length = math.prod(shape[:3]) * dtype.itemsize
        volume = int(np.ravel_multi_index(index, shape[3:], order="F")) if index else 0
        file.seek(header.get_data_offset() + volume * length)
        data = np.frombuffer(file.read(length), dtype).reshape(shape[:3], order="F")
        while file.read(_BLOCK):  # gzip's checksum is only compared at the end
            pass
        return apply_read_scaling(data, *header.get_slope_inter())

    shape, dtype = header.get_data_shape(), header.get_data_dtype()
    end = header.get_data_offset() + math.prod(shape) * dtype.itemsize
    return Stored(shape, dtype.kind in "iuf", geometry.copy(), read, partial(holds, end))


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
        if isinstance(image, AnalyzeImage) and np.allclose(image.affine, image.header.get_base_affine()):
            header["qform_code"] = header["sform_code"] = 0  # it holds no more than its voxel sizes
    proxy, dtype = image.dataobj, image.get_data_dtype()
    end = proxy.offset + math.prod(shape) * dtype.itemsize
    is_long_enough = partial(_holds, Path(image.file_map["image"].filename), end)
    return Stored(shape, dtype.kind in "iuf", header, partial(_voxels, proxy), is_long_enough)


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
    return Stored(
        shape, scalar, header, read, lambda: path.stat().st_size * _MOST_COMPRESSION >= math.prod(shape)
    )


def _voxels(proxy: Any, index: tuple[int, ...]) -> Array:
    return np.array(proxy[..., *index]) if index else np.asarray(proxy)  # a slice comes read-only


def _spatial(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Three lengths that a NIfTI-1 header can hold. Shapes that this changes are refused by the reader."""
    return tuple(min(max(length, 1), 2**15 - 1) for length in (*shape, 1, 1, 1)[:3])
