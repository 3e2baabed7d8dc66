"""A scan with gaps, and how it is sampled without the gaps leaking in.

Background, defacing, non-finite voxels and whatever lay outside the scanner's field of view are all
"not measured". They are held as 0, and interpolation averages over measured voxels only.
"""

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from rvae_mri.geometry import Array, Grid, Volume, bounding_box, copy_into
from rvae_mri.prepare.lattice import crop, cut, inside
from rvae_mri.resample import resample, upright

# A sample with less of its interpolation weight on measured voxels than this counts as not measured.
LEAST_WEIGHT = 0.01
_NEIGHBOURS = np.argwhere(np.ones((3, 3, 3))) - 1
_CROSS = ndimage.generate_binary_structure(3, 1)


def measured(data: Array) -> Array:
    return np.isfinite(data) & (data != 0)


def volume_ml(scan: Volume) -> float:
    return int(np.count_nonzero(scan.data != 0)) * scan.grid.voxel_ml


def trim(volume: Volume) -> Volume:
    """A volume, upright and without empty margins: one array for all 48 orientations."""
    part = upright(crop(volume, bounding_box(volume.data != 0)))
    return part.holding(np.asfortranarray(part.data))  # the order in which it is resampled


def sample(scan: Volume, grid: Grid) -> Array:
    """The scan on another grid: the mean of the measured voxels near each point, or 0 if there are none."""
    if grid.same_as(scan.grid):
        return copy_into(np.empty(grid.shape, np.float32), scan.data)
    total, weight = resample(scan, grid), resample(scan.holding(scan.data != 0), grid)
    return np.divide(total, weight, out=np.zeros(grid.shape, np.float32), where=weight > LEAST_WEIGHT)


def moved(scan: Volume, motion: Array) -> Volume:
    return Volume(scan.data, motion @ scan.affine)


def look_up(scan: Volume, points_mm: Array) -> Array:
    """The value of the voxel that holds each world position, or 0 outside the scan."""
    to_voxels = np.linalg.inv(scan.affine)
    voxels = np.floor(to_voxels[:3, :3] @ points_mm.reshape(-1, 3).T + to_voxels[:3, 3:] + 0.5).astype(
        np.intp
    )
    within = ((voxels >= 0) & (voxels < np.reshape(scan.data.shape, (3, 1)))).all(axis=0)
    return (scan.data[*voxels * within] * within).reshape(points_mm.shape[:-1])


def sample_brain(brain: Volume, grid: Grid, window: Grid) -> Array:
    """A brain mask on a working grid, without holes.

    Where a thin part would vanish, the nearest voxel is kept, so that all of the window gets a value.
    """
    mask = resample(brain, grid) > 0.499
    if not (window.same_as(grid) and grid.same_as(brain.grid)):
        reach = resample(Volume(cut(mask, window.shape), window.affine), brain.grid)
        stranded = np.argwhere(inside(brain, window).data & (reach < LEAST_WEIGHT))
        nearest = np.floor(apply_affine(np.linalg.solve(grid.affine, brain.affine), stranded) + 0.5005)
        mask[*np.clip(nearest.astype(int), 0, np.array(grid.shape) - 1).T] = True
    return filled(np.ascontiguousarray(mask))


def fill_gaps(image: Array, brain: Array) -> int:
    """Give a value, in place, to brain voxels that have none. Return how many lay beyond the scan.

    Beside measured voxels it is their mean. Beyond the scan it is the median, which looks like neither a
    bright nor a dark lesion. Zeros deep in a pocket that the scan surrounds are real, and stay.
    """
    known = image != 0
    gaps = np.stack(np.unravel_index(np.flatnonzero(brain & ~known), brain.shape), 1)
    total, count = np.zeros(len(gaps)), np.zeros(len(gaps))
    for offset in _NEIGHBOURS:
        values = image[*np.clip(gaps + offset, 0, np.array(image.shape) - 1).T]
        total += values
        count += values != 0
    image[*gaps.T] = total / np.maximum(count, 1)
    if count.all():
        return 0
    far = gaps[count == 0]
    beyond = far[~filled(known)[*far.T]]
    image[*beyond.T] = np.median(image[known & brain])
    return len(beyond)


def filled(mask: Array, cross: Array = _CROSS) -> Array:
    """As `ndimage.binary_fill_holes` gives it, several times as fast."""
    steps = np.pad(cross, [(int(width == 1),) * 2 for width in cross.shape])
    labels, count = ndimage.label(~mask, steps)
    enclosed = np.ones(count + 1, bool)
    for axis in np.flatnonzero(np.array(cross.shape) > 1):
        enclosed[labels.take([0, -1], axis)] = False
    enclosed[0] = True
    return enclosed[labels] if enclosed[1:].any() else mask
