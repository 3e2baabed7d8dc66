"""Voxels with their geometry."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from nibabel.orientations import io_orientation
from numpy.typing import NDArray

Array = NDArray[Any]
Box = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Grid:
    """A voxel lattice. `affine` takes voxel indices to RAS+ world millimetres."""

    shape: tuple[int, ...]
    affine: Array

    @property
    def spacing_mm(self) -> Array:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @cached_property
    def orientation(self) -> Array:
        """For each axis, the nearest of RAS and its direction."""
        return io_orientation(self.affine)

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000

    def positions_mm(self) -> Array:
        """float32 (3, X, Y, Z): the world position of every voxel."""
        affine = self.affine[:3, :, None, None, None].astype(np.float32)
        i, j, k = np.indices(self.shape, np.float32, sparse=True)
        return (affine[:, 3] + affine[:, 0] * i + affine[:, 1] * j) + affine[:, 2] * k

    def same_as(self, other: "Grid") -> bool:
        return self.shape == other.shape and np.array_equal(self.affine, other.affine)

    def close_to(self, other: "Grid") -> bool:
        """The same but for the rounding of a header."""
        return self.shape == other.shape and bool(np.abs(self.affine - other.affine).max() < 1e-3)


@dataclass(frozen=True, eq=False)
class Volume:
    """A 3-D array on a grid.

    `header` is a NIfTI header that holds the source file's geometry (qform, sform, codes, units) and
    nothing else, so that maps can be written to overlay on that file.
    """

    data: Array
    affine: Array
    header: Any = None

    @property
    def grid(self) -> Grid:
        return Grid(self.data.shape, self.affine)

    def holding(self, data: Array) -> "Volume":
        """Other voxels on the same grid."""
        return Volume(data, self.affine, self.header)


def copy_into(target: Array, source: Array) -> Array:
    """Plane by plane, which stays in the cache and so is twice as fast between C and Fortran order."""
    for row in range(target.shape[1]):
        target[:, row] = source[:, row]
    return target


def picked(values: Array, mask: Array) -> Array:
    """`values[mask]` in Fortran order, which NIfTI arrays are in, and are read faster in."""
    return values.T[mask.T]


def bounding_box(mask: Array, margin: int = 0) -> Box:
    """The smallest box around the non-zero voxels, widened within the array. Empty for an empty mask."""
    # Searching in the order of memory is up to ten times as fast.
    axes = sorted(range(3), key=lambda axis: -abs(mask.strides[axis]))
    steps = [-1 if stride < 0 else 1 for stride in mask.strides]
    stored = mask[:: steps[0], :: steps[1], :: steps[2]].transpose(axes)
    plane = np.asarray(stored.any(0))
    if not plane.any():
        return (slice(0, 0),) * 3
    profiles = dict(zip(axes, (stored.any((1, 2)), plane.any(1), plane.any(0)), strict=True))
    found = (np.flatnonzero(np.asarray(profiles[axis])[::step]) for axis, step in enumerate(steps))
    return tuple(
        slice(max(int(at[0]) - margin, 0), min(int(at[-1]) + 1 + margin, size))
        for at, size in zip(found, mask.shape, strict=True)
    )
