"""Where a brain ends because the scan did: flat faces, at any angle."""

import numpy as np
from nibabel.affines import apply_affine

from rvae_mri.config import PreparationSettings
from rvae_mri.geometry import Array, Grid, Volume


def cut_planes(brain: Volume, settings: PreparationSettings) -> list[Array]:
    """The plane of each flat face of a mask, as its outward normal and its offset, in world millimetres."""
    from scipy.spatial import ConvexHull

    points_mm = apply_affine(brain.affine, np.argwhere(brain.data))
    hull = ConvexHull(points_mm, qhull_options="QJ")
    first, second, third = points_mm[hull.simplices].transpose(1, 0, 2)
    areas = np.linalg.norm(np.cross(second - first, third - first), axis=1)
    largest = hull.equations[np.argsort(-areas)[: settings.fit_facets]]
    return [plane for plane in largest if _is_face(plane, points_mm, *settings.fit_face)]


def within(planes: list[Array], grid: Grid) -> Array:
    """The voxels that lie more than their own size inside every plane."""
    points_mm = apply_affine(grid.affine, np.moveaxis(np.indices(grid.shape), 0, -1))
    inside = np.ones(grid.shape, bool)
    for plane in planes:
        inside &= _depth_mm(plane, points_mm) > grid.spacing_mm.max()
    return inside


def _is_face(plane: Array, points_mm: Array, layer_mm: float, share: float) -> bool:
    layers = np.bincount((_depth_mm(plane, points_mm) / layer_mm + 1e-3).astype(int))
    return bool(layers[0] > share * layers.max())


def _depth_mm(plane: Array, points_mm: Array) -> Array:
    return -(points_mm @ plane[:3] + plane[3])
