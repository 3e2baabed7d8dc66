"""A T1 with its lesions replaced by healthy-looking tissue, for tools that expect a healthy brain."""

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage
from scipy.spatial import KDTree

from rvae_mri.geometry import Array, Volume, bounding_box
from rvae_mri.prepare.anatomy import Anatomy

NEIGHBOURS = 16
SHELL_VOXELS = 4
DARKEST_TISSUE = 0.7
"""Of the brain's median. Anything darker is fluid, which would pass for a wider ventricle or sulcus."""
MIRROR_MM = (4, 8)
"""From this far inside a lesion the other hemisphere begins to count, and from this far it alone does."""


def fill_lesions(t1: Volume, lesions: Array, brain: Array, anatomy: Anatomy, motion: Array) -> Volume:
    """Small lesions take the mean of the nearest tissue, and large ones the other hemisphere's anatomy.

    `lesions` and `brain` are boolean, on the T1's grid. `motion` takes its world to that of `anatomy`.
    No voxel outside `lesions` changes.
    """
    filled, affine = t1.data.copy(order="K"), motion @ t1.affine
    healthy = brain & ~lesions & np.isfinite(filled)
    if not lesions.any() or not healthy.any():
        return t1
    tissue = healthy & (filled >= DARKEST_TISSUE * np.median(filled[healthy]))
    holes, donors = np.argwhere(lesions), _donors(lesions, tissue if tissue.any() else healthy)
    holes_mm, donors_mm = apply_affine(affine, holes), apply_affine(affine, donors)
    ranks = range(1, min(NEIGHBOURS, len(donors)) + 1)
    distances_mm, nearest = KDTree(donors_mm).query(holes_mm, list(ranks), eps=0.2)
    filled[*holes.T] = filled[*donors.T][nearest].mean(1)
    weight = np.interp(distances_mm[:, 0], MIRROR_MM, (0, 1))
    if (deep := weight > 0).any():
        source = Volume(np.where(healthy | lesions, filled, np.nan), affine)  # NaN: no brain to copy
        mirrored = _mirrored(source, holes_mm[deep], anatomy)
        sample = slice(None, None, 1 + len(donors) // 5000)
        gain = _gain(filled[*donors[sample].T], _mirrored(source, donors_mm[sample], anatomy))
        filled[*holes[deep].T] += weight[deep] * np.nan_to_num(gain * mirrored - filled[*holes[deep].T])
    return t1.holding(filled)


def _donors(lesions: Array, tissue: Array) -> Array:
    """The tissue around the lesions, less the voxels that touch them, which are partly lesion themselves."""
    box = bounding_box(lesions, SHELL_VOXELS)
    touching, near = (ndimage.maximum_filter(lesions[box], 2 * reach + 1) for reach in (1, SHELL_VOXELS))
    shell = np.argwhere(tissue[box] & near & ~touching) + np.array([side.start for side in box])
    return shell if len(shell) else np.argwhere(tissue)


def _mirrored(image: Volume, points_mm: Array, anatomy: Anatomy) -> Array:
    opposite_mm = anatomy.from_template(anatomy.to_template(points_mm) * [-1, 1, 1])
    voxels = apply_affine(np.linalg.inv(image.affine), opposite_mm)
    return ndimage.map_coordinates(image.data, voxels.T, order=1, cval=np.nan)


def _gain(here: Array, there: Array) -> float:
    """How much brighter the coil makes this side."""
    usable = there > 0
    return float(np.median(here[usable] / there[usable])) if usable.any() else 1.0
