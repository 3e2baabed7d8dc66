"""Where a brain ends because the scan did: flat faces, at any angle."""

import numpy as np
from nibabel.affines import apply_affine

from rvae_mri.geometry import Array, Grid, Volume

# The outermost layer over the largest parallel one: under 0.25 in whole brains, over 0.7 in cut ones.
FLAT_SHARE = 0.4
_LAYER_MM = 6
_FACETS_TRIED = 12


def cut_planes(brain: Volume) -> list[Array]:
    """The plane of each flat face of a mask, as its outward normal and its offset, in world millimetres."""
    from scipy.spatial import ConvexHull

    points_mm = apply_affine(brain.affine, np.argwhere(brain.data))
    hull = ConvexHull(points_mm, qhull_options="QJ")
    first, second, third = points_mm[hull.simplices].transpose(1, 0, 2)
    areas = np.linalg.norm(np.cross(second - first, third - first), axis=1)
    return [
        plane for plane in hull.equations[np.argsort(-areas)[:_FACETS_TRIED]] if _is_face(plane, points_mm)
    ]


def within(planes: list[Array], grid: Grid) -> Array:
    """The voxels that lie more than their own size inside every plane."""
    points_mm = apply_affine(grid.affine, np.moveaxis(np.indices(grid.shape), 0, -1))
    inside = np.ones(grid.shape, bool)
    for plane in planes:
        inside &= _depth_mm(plane, points_mm) > grid.spacing_mm.max()
    return inside


def _is_face(plane: Array, points_mm: Array) -> bool:
    layers = np.bincount((_depth_mm(plane, points_mm) / _LAYER_MM + 1e-3).astype(int))
    return bool(layers[0] > FLAT_SHARE * layers.max())


def _depth_mm(plane: Array, points_mm: Array) -> Array:
    return -(points_mm @ plane[:3] + plane[3])
