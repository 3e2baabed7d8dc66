"""What a plain threshold achieves: the scan over its brain median, median-filtered, with no learning."""

from collections.abc import Collection

import numpy as np

from rvae_mri.contrasts import CONTRASTS
from rvae_mri.errors import SubjectError
from rvae_mri.geometry import Array, Volume, bounding_box
from rvae_mri.inference.median import median_filter
from rvae_mri.prepare.intensity import median
from rvae_mri.resample import resample
from rvae_mri.scoring.histogram import RATIO_STEP, ratio_steps

CUBES = (3, 5)


def baseline_contrasts(available: Collection[str]) -> list[str]:
    """FLAIR and DWI where present. Without either, the contrast in which lesions stand out most."""
    usual = [name for name in ("flair", "dwi") if name in available]
    return usual or sorted(available, key=lambda name: (-abs(CONTRASTS[name].bright), name))[:1]


def baseline_maps(
    scan: Volume, contrast: str, region: Volume, cubes: Collection[int] = CUBES, *, counted: bool = False
) -> dict[int, Array]:
    """A score on the boolean `region`'s grid for each size of cube, negated where lesions are dark.

    The cube is in the scan's own voxels, so that a coarse DWI is filtered as well under a fine FLAIR.
    Scores that will only be `counted` by `Histogram.of_ratios` may come rounded as it would round them.
    """
    finite = np.isfinite(scan.data)
    scan = scan if finite.all() else scan.holding(np.where(finite, scan.data, 0))
    on_grid = scan.grid.same_as(region.grid)
    level = _brain_median(scan.data if on_grid else resample(scan, region.grid), region.data)
    if level <= 0:
        raise SubjectError(f"The {contrast} scan has no positive median among the analysed voxels.")
    scale = np.float32((1 if CONTRASTS[contrast].bright > 0 else -1) / level)
    if counted and on_grid:
        return _rounded_medians(scan.data, scale, region.data, cubes)
    maps = {}
    for cube in cubes:
        filtered = median_filter(scan.data, (cube,) * 3, region.data if on_grid else scan.data != 0)
        maps[cube] = filtered if on_grid else resample(scan.holding(filtered), region.grid)
        maps[cube] *= scale
    return maps


def _rounded_medians(
    scan: Array, scale: np.float32, region: Array, cubes: Collection[int]
) -> dict[int, Array]:
    """Rounding keeps the order, so it can come before the median, which is twice as fast on 16 bits."""
    box = bounding_box(region, max(cubes) // 2)
    steps = ratio_steps(scan[box] * scale)
    lowest = steps.min()
    steps -= lowest
    steps = steps.astype(np.min_scalar_type(int(steps.max())))
    maps = {cube: np.zeros_like(scan) for cube in cubes}
    for cube, scores in maps.items():
        medians = median_filter(steps, (cube,) * 3, region[box]).astype(np.float32)
        medians += lowest
        np.multiply(medians, RATIO_STEP, out=scores[box])
    return maps


def _brain_median(scan: Array, region: Array) -> float:
    """Over the region, or over all the signal where the region is a few slices of a skull-stripped scan."""
    signal = scan != 0
    stripped = np.count_nonzero(signal[bounding_box(region)]) <= 1.02 * np.count_nonzero(region)
    values = scan.T[(signal if stripped else region).T]
    return float(median(values)) if values.size else 0.0
