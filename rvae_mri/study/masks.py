"""Reading lesion masks, and telling them from brain masks."""

import numpy as np
from nibabel.affines import apply_affine

from rvae_mri.errors import SubjectError
from rvae_mri.geometry import Array, Grid, Volume
from rvae_mri.resample import resample
from rvae_mri.study.images import read_volume
from rvae_mri.study.source import Source

_SURELY_BRAIN_ML = 700
_SURELY_LESION_SHARE_OF_IMAGE = 0.005
_BRAIN_SHARE_OF_TISSUE = 0.4  # a brain fills about half of a head; the largest lesions, a quarter of a brain


def read_lesion_mask(source: Source, grid: Grid) -> tuple[Array, Array | None]:
    """The lesion voxels on `grid`, and the voxels to leave out of scoring if the source names such labels."""
    mask = read_volume(source)
    ignored = np.isin(np.rint(mask.data), source.ignore) if source.ignore else None
    lesion = mask.holding(mask.data > 0.5 if ignored is None else (mask.data > 0.5) & ~ignored)
    if (lesion_ml := int(np.count_nonzero(lesion.data)) * lesion.grid.voxel_ml) >= _SURELY_BRAIN_ML:
        raise SubjectError(
            f"{source.path} marks {lesion_ml:.0f} ml, so it is a brain mask, a tissue map or a scan, and no "
            "lesion mask. Name the lesion mask, or none, in a manifest."
        )
    on_grid = resample(lesion, grid, nearest=True)
    if not on_grid.any() and _lies_outside(lesion, grid):
        raise SubjectError(
            f"{source.path} marks a lesion that lies wholly outside the scan. "
            "Check that it belongs to this scan and has kept its header."
        )
    return on_grid, None if ignored is None else resample(mask.holding(ignored), grid, nearest=True)


def is_brain_mask(source: Source, scan: Source) -> bool:
    """Whether the mask covers most of the brain. The scan is read only if the mask's size leaves doubt."""
    mask = read_volume(source)
    voxels = int(np.count_nonzero(mask.data > 0.5))
    mask_ml = voxels * mask.grid.voxel_ml
    if mask_ml >= _SURELY_BRAIN_ML or voxels < _SURELY_LESION_SHARE_OF_IMAGE * mask.data.size:
        return mask_ml >= _SURELY_BRAIN_ML
    image = read_volume(scan)
    signal = np.abs(np.nan_to_num(image.data, posinf=0, neginf=0))
    tissue_ml = int(np.count_nonzero(signal > signal.mean() / 2)) * image.grid.voxel_ml
    return mask_ml > _BRAIN_SHARE_OF_TISSUE * tissue_ml


def _lies_outside(mask: Volume, grid: Grid) -> bool:
    voxels = apply_affine(np.linalg.solve(grid.affine, mask.affine), np.argwhere(mask.data))
    return len(voxels) > 0 and not ((voxels > -1) & (voxels < grid.shape)).all(axis=1).any()
