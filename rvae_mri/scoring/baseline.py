"""What a plain threshold achieves: the scan over its brain median, median-filtered, with no learning."""

from collections.abc import Collection

import numpy as np

from rvae_mri.contrasts import CONTRASTS
from rvae_mri.errors import SubjectError
from rvae_mri.geometry import Array, Volume, bounding_box, picked
from rvae_mri.inference.median import median_filter
from rvae_mri.prepare.intensity import median
from rvae_mri.resample import resample
from rvae_mri.scoring.histogram import ratio_steps

CUBES = (3, 5)


def baseline_contrasts(available: Collection[str]) -> list[str]:
    """FLAIR and DWI where present. Without either, the contrast in which lesions stand out most."""
    usual = [name for name in ("flair", "dwi") if name in available]
    return usual or sorted(available, key=lambda name: (-abs(CONTRASTS[name].bright), name))[:1]


def baseline_steps(
    scan: Volume, contrast: str, region: Volume, cubes: Collection[int] = CUBES
) -> dict[int, Array]:
    """For each size of cube, the `ratio_steps` of the voxels `picked` by the boolean `region`.

    They are negated where lesions are dark. The cube is in the scan's own voxels, so that a coarse DWI is
    filtered as well under a fine FLAIR.
    """
    finite = np.isfinite(scan.data)
    scan = scan if finite.all() else scan.holding(np.where(finite, scan.data, 0))
    on_grid = scan.grid.same_as(region.grid)
    level = _brain_median(scan.data if on_grid else resample(scan, region.grid), region.data)
    if level <= 0:
        raise SubjectError(f"The {contrast} scan has no positive median among the analysed voxels.")
    scale = np.float32((1 if CONTRASTS[contrast].bright > 0 else -1) / level)
    if on_grid:
        box = bounding_box(region.data, max(cubes) // 2)
        return _medians_of_steps(ratio_steps(scan.data[box] * scale), region.data[box], cubes)
    filtered = {cube: scan.holding(median_filter(scan.data, (cube,) * 3, scan.data != 0)) for cube in cubes}
    return {
        cube: ratio_steps(picked(resample(medians, region.grid), region.data) * scale)
        for cube, medians in filtered.items()
    }


def _medians_of_steps(steps: Array, region: Array, cubes: Collection[int]) -> dict[int, Array]:
    """Rounding keeps the order, so it can come before the median, which is twice as fast on 16 bits."""
    lowest = steps.min()
    steps -= lowest
    narrow = steps.astype(np.min_scalar_type(steps.max()))
    return {cube: picked(median_filter(narrow, (cube,) * 3, region), region) + lowest for cube in cubes}


def _brain_median(scan: Array, region: Array) -> float:
    """Over the region, or over all the signal where the region is a few slices of a skull-stripped scan."""
    signal = scan != 0
    stripped = np.count_nonzero(signal[bounding_box(region)]) <= 1.02 * np.count_nonzero(region)
    values = picked(scan, signal if stripped else region)
    return float(median(values)) if values.size else 0.0
