"""How a mask agrees with the true one, by the measures of the ISLES stroke challenges."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from rvae_mri.geometry import Array, Grid, bounding_box
from rvae_mri.inference.lesions import label_lesions


@dataclass(frozen=True)
class Overlap:
    """Two empty masks agree perfectly. `hd95_mm` is NaN when only one is empty."""

    dice: float
    volume_difference_ml: float
    lesion_count_difference: int
    lesion_f1: float
    hd95_mm: float
    true_volume_ml: float
    true_lesion_count: int


def compare_masks(found: Array, truth: Array, grid: Grid) -> Overlap:
    """Compare boolean masks. A true lesion is detected, and a found one is real, if one voxel overlaps."""
    box = bounding_box(found | truth)
    found, truth = (np.ascontiguousarray(mask[box].T) for mask in (found, truth))  # NIfTI's order in memory
    both = found & truth
    (found_count, real), (true_count, detected) = _pieces(found, both), _pieces(truth, both)
    mistakes = true_count - detected + found_count - real
    found_ml, true_ml = (int(np.count_nonzero(mask)) * grid.voxel_ml for mask in (found, truth))
    return Overlap(
        dice=dice(found, truth),
        volume_difference_ml=abs(found_ml - true_ml),
        lesion_count_difference=abs(found_count - true_count),
        lesion_f1=detected / (detected + mistakes / 2) if detected + mistakes else 1.0,
        hd95_mm=_hd95(found, truth, grid.affine[:3, 2::-1]),
        true_volume_ml=true_ml,
        true_lesion_count=true_count,
    )


def dice(found: Array, truth: Array) -> float:
    size = np.count_nonzero(found) + np.count_nonzero(truth)
    return float(2 * np.count_nonzero(found & truth) / size) if size else 1.0


def _pieces(mask: Array, shared: Array) -> tuple[int, int]:
    """How many lesions the mask has, and how many of them hold a `shared` voxel."""
    box = bounding_box(mask)
    labels, count = label_lesions(mask[box])
    return count, int(np.count_nonzero(np.bincount(labels[shared[box]])))


def _hd95(found: Array, truth: Array, axes_mm: Array) -> float:
    """The larger of the two 95th percentiles of distance from one surface to the other.

    MONAI gives the same figure, but through a distance map of the whole box, and on unsheared grids only.
    """
    if not (found.any() and truth.any()):
        return np.nan if found.any() or truth.any() else 0.0
    first, second = _surface(found), _surface(truth)
    shared, *own = (
        np.transpose(np.unravel_index(np.flatnonzero(voxels), voxels.shape)) @ axes_mm.T
        for voxels in (first & second, first > second, second > first)
    )
    return max(_far_distance(shared, *own), _far_distance(shared, *own[::-1]))


def _far_distance(shared_mm: Array, sources_mm: Array, targets_mm: Array) -> float:
    """From the shared points and the sources, to the shared points and the targets."""
    tree = KDTree(np.vstack([shared_mm, targets_mm]), leafsize=32, balanced_tree=False, compact_nodes=False)
    distances = np.append(np.zeros(len(shared_mm)), np.sort(tree.query(sources_mm)[0]))
    return float(np.interp(0.95 * (len(distances) - 1), np.arange(len(distances)), distances))


def _surface(mask: Array) -> Array:
    """The voxels that have a face to the outside. SciPy's erosion takes ten times as long."""
    surface, middle = mask.copy(), (slice(1, -1),) * 3
    inner = np.ones_like(mask[middle])
    for axis in range(3):
        for side in (slice(None, -2), slice(2, None)):
            inner &= mask[*middle[:axis], side, *middle[axis + 1 :]]
    surface[middle] &= ~inner
    return surface
