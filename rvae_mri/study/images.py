"""Reading and writing images. Every format comes in, and goes out, as voxels with NIfTI geometry."""

import math
from pathlib import Path

import numpy as np
from isal import igzip
from nibabel.nifti1 import Nifti1Image

from rvae_mri.errors import SubjectError
from rvae_mri.files import atomic
from rvae_mri.geometry import Grid, Volume
from rvae_mri.study.formats import Stored, opened
from rvae_mri.study.headers import affine_mm, geometry_from, geometry_of
from rvae_mri.study.source import Source

MAX_VOXELS = 2**30
_MAX_EXTENT_MM = 10_000


def read_grid(source: Source) -> Grid:
    """The image's grid, from its header alone."""
    with opened(source) as stored:
        return _checked_grid(source, stored)


def read_volume(source: Source, *, writable: bool = True) -> Volume:
    """The image as float32, on its own grid and in its own axis order. NaN and Inf are kept."""
    volume = read_stored(source)
    copy = writable and not volume.data.flags.writeable
    with np.errstate(over="ignore", invalid="ignore"):
        return volume.holding(volume.data.astype(np.float32, copy=copy))


def read_stored(source: Source) -> Volume:
    """In the file's own data type, unless its header scales the values. It may be read-only."""
    key = source.digest() if source.spool else ""
    kept = source.spool.recall(key) if source.spool else None
    with opened(source) as stored:
        grid = _checked_grid(source, stored)
        index = np.unravel_index(source.channel or 0, stored.shape[3:], order="F") if stored.shape[3:] else ()
        data = stored.read(tuple(int(position) for position in index)) if kept is None else kept
    if source.spool and kept is None:  # Outside the block, for a full disk is no fault of the scan's.
        source.spool.keep(key, data)
    return Volume(data, grid.affine, stored.header)


def count_volumes(source: Source) -> int:
    with opened(source) as stored:
        return math.prod(stored.shape[3:])


def to_image(volume: Volume) -> Nifti1Image:
    """A nibabel image with the volume's geometry and data type: uint8 for a mask, float32 for reals."""
    data = volume.data
    stored = {"b": np.uint8, "f": np.float32}.get(data.dtype.kind, data.dtype)
    if volume.header is None:
        header = geometry_from(volume.affine, data.shape)
    else:
        header = geometry_of(volume.header, data.shape)
    header.set_data_dtype(stored)
    return Nifti1Image(data.astype(stored, copy=False), header.get_best_affine(), header)


def write_volume(path: Path, volume: Volume) -> None:
    """Write a .nii or .nii.gz file, whole or not at all. The same volume always gives the same bytes."""
    image = to_image(volume)
    image.header.set_slope_inter(1, 0)
    voxels = np.asarray(image.dataobj, image.get_data_dtype()).ravel("F")
    with (
        atomic(path) as partial,
        partial.open("wb") as file,
        # Levels 1 and 2 pack a quarter tighter, but now and then their bytes vary with memory addresses.
        igzip.IGzipFile("", "wb", 0, file, mtime=0) if path.suffix == ".gz" else file as stream,
    ):
        image.header.write_to(stream)
        stream.write(voxels.view(np.uint8).data)  # at once, where nibabel would copy each slice


def _checked_grid(source: Source, stored: Stored) -> Grid:
    if fault := _layout_fault(stored, source.channel):
        raise SubjectError(f"{source.path} {fault}")
    grid = Grid(stored.shape[:3], affine_mm(stored.header))
    if not np.isfinite(grid.affine).all() or grid.voxel_ml == 0:
        raise SubjectError(f"{source.path} has no usable voxel size or orientation. Repair its header.")
    if (extent_mm := (grid.spacing_mm * grid.shape).max()) > _MAX_EXTENT_MM:
        raise SubjectError(
            f"{source.path} is {extent_mm / 1000:.0f} m across by its header. Repair its voxel size or units."
        )
    if not stored.is_long_enough():
        raise SubjectError(
            f"{source.path} is truncated: it is too short for the {'×'.join(map(str, stored.shape))} voxels "
            "of its header. Copy or export it again."
        )
    return grid


def _layout_fault(stored: Stored, channel: int | None) -> str:
    shape, volumes = stored.shape, math.prod(stored.shape[3:])
    size = "×".join(map(str, shape))
    if math.prod(shape) > MAX_VOXELS or max(shape, default=0) >= 2**15:
        return f"claims {size} voxels, past the limit of 2^30 in all and 32,767 a side. Check its header."
    if not stored.scalar:
        return "holds RGB, vector or complex voxels. Export the scan as grey values."
    if len(shape) < 3 or min(shape[:3]) < 2 or volumes < 1:
        return f"is not a 3-D volume: its shape is {size}. Export the whole series as one file."
    if channel is None and volumes > 1:
        return (
            f"is 4-D, with {volumes} volumes, like a time series. "
            "Give a 3-D scan, or pick one volume in a manifest by adding #channel=0 to its path."
        )
    if channel is not None and not 0 <= channel < volumes:
        return f"has no channel {channel}: it holds {volumes} volume(s), counted from 0."
    return ""
