"""Reading lesion masks, and telling them from brain masks."""

import numpy as np
from nibabel.affines import apply_affine
from nibabel.volumeutils import shape_zoom_affine

from rvae_mri.errors import SubjectError
from rvae_mri.geometry import Array, Grid, Volume, bounding_box, picked
from rvae_mri.resample import resample
from rvae_mri.study.headers import is_oriented
from rvae_mri.study.images import read_volume
from rvae_mri.study.source import Source

_SURELY_BRAIN_ML = 700
_SURELY_LESION_SHARE_OF_IMAGE = 0.005
_BRAIN_SHARE_OF_TISSUE = 0.4  # a brain fills about half of a head; the largest lesions, a quarter of a brain
_ROUNDING = 1e-6
_MOST_LABELS = 16  # that touch one another; separate lesions may each have a number of their own


def read_lesion_mask(source: Source, grid: Grid) -> tuple[Array, Array | None]:
    """The lesion voxels on `grid`, and the voxels to leave out of scoring if the source names such labels."""
    mask = read_volume(source, writable=False)
    ignored = np.isin(np.rint(mask.data), source.ignore) if source.ignore else None
    lesion = mask.holding(_marked(mask.data if ignored is None else mask.data * ~ignored, source))
    if lesion.data.any():
        _require_placed(mask, grid, source)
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


def _marked(values: Array, source: Source) -> Array:
    """The voxels that carry a label, or whose probability, on its own scale, is above one half."""
    some = values > _ROUNDING
    levels = np.unique(picked(values, some))
    if len(levels) == 0 or levels[-1] - levels[0] < _ROUNDING:
        return some
    top = float(levels[-1])
    changing = _changing_share(values[bounding_box(some)]) if top > _MOST_LABELS else 0
    if len(levels) > _MOST_LABELS and changing > 0.2:
        certain = 255 if 200 <= top <= 255 else 100 if 90 <= top <= 100 else None
    else:
        labels_or_steps = top in (100, 255) and levels[0] < top / 2 and changing > 0
        certain = None if top <= 0.5 or labels_or_steps else 1
    if certain is None:
        raise SubjectError(
            f"{source.path} holds {len(levels)} values from {levels[0]:.3g} to {top:.3g}, which are "
            "not clearly labels, nor probabilities out of 1, 100 or 255. "
            "Save it with 1 for lesion and 0 elsewhere."
        )
    return values > certain / 2


def _changing_share(values: Array) -> float:
    """How often two marked neighbours differ: seldom among labels, and mostly among probabilities."""
    pairs = (values[1:] > _ROUNDING) & (values[:-1] > _ROUNDING)
    return float((values[1:] != values[:-1])[pairs].mean()) if pairs.any() else 0.0


def _require_placed(mask: Volume, grid: Grid, source: Source) -> None:
    """Resampling needs both headers. Matching voxel for voxel instead could swap left and right."""
    if mask.grid.close_to(grid):
        return
    same_shape = mask.grid.shape == grid.shape
    if not is_oriented(mask.header) or (same_shape and (_is_stand_in(mask.grid) or _is_stand_in(grid))):
        raise SubjectError(
            f"{source.path} cannot be placed on the scan, because one of the two has no orientation in its "
            "header. Check that they overlay voxel for voxel, and save both with the same header."
        )


def _is_stand_in(grid: Grid) -> bool:
    """Whether the affine is one that programs put in when they know none."""
    stand_ins = (np.eye(4), np.diag([-1, -1, 1, 1]), shape_zoom_affine(grid.shape, grid.spacing_mm))
    return any(np.allclose(grid.affine, affine, atol=1e-3) for affine in stand_ins)


def _lies_outside(mask: Volume, grid: Grid) -> bool:
    voxels = apply_affine(np.linalg.solve(grid.affine, mask.affine), np.argwhere(mask.data))
    return len(voxels) > 0 and not ((voxels > -1) & (voxels < grid.shape)).all(axis=1).any()
