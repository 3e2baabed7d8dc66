"""What a plain threshold achieves: the scan over its brain median, median-filtered, with no learning."""

import math
from collections.abc import Collection

import numpy as np

from rvae_mri.contrasts import CONTRASTS
from rvae_mri.errors import SubjectError
from rvae_mri.geometry import Array, Volume, bounding_box
from rvae_mri.inference.median import median_filter
from rvae_mri.prepare.intensity import median
from rvae_mri.resample import resample

CUBES = SMALL, LARGE = 3, 5
LEVELS, EVEN_LEVELS = 256, 32
"""That the larger cube's medians are rounded to, and how many of those are evenly spread."""
SAMPLE = 30_000


def baseline_contrasts(available: Collection[str]) -> list[str]:
    """FLAIR and DWI where present. Without either, the contrast in which lesions stand out most."""
    usual = [name for name in ("flair", "dwi") if name in available]
    return usual or sorted(available, key=lambda name: (-abs(CONTRASTS[name].bright), name))[:1]


def baseline_maps(
    scan: Volume, contrast: str, region: Volume, cubes: Collection[int] = CUBES
) -> dict[int, Array]:
    """A score on the boolean `region`'s grid for each size of cube, negated where lesions are dark.

    The cube is in the scan's own voxels, so that a coarse DWI is filtered as well under a fine FLAIR.
    """
    finite = np.isfinite(scan.data)
    scan = scan if finite.all() else scan.holding(np.where(finite, scan.data, 0))
    on_grid = scan.grid.same_as(region.grid)
    level = _brain_median(scan.data if on_grid else resample(scan, region.grid), region.data)
    if level <= 0:
        raise SubjectError(f"The {contrast} scan has no positive median among the analysed voxels.")
    wanted = region.data if on_grid else scan.data != 0
    box = bounding_box(wanted, margin=2)
    sign = 1 if CONTRASTS[contrast].bright > 0 else -1
    maps = {}
    for cube, medians in _medians(scan.data[box], wanted[box], cubes, sign).items():
        scores = np.zeros_like(scan.data, np.float32)
        np.multiply(medians, np.float32(sign / level), out=scores[box])
        maps[cube] = scores if on_grid else resample(scan.holding(scores), region.grid)
    return maps


def _medians(values: Array, wanted: Array, cubes: Collection[int], sign: int) -> dict[int, Array]:
    """The large cube's levels follow the small one's medians, of which a sample will do."""
    step = 1 if SMALL in cubes or not wanted[::2, ::2].any() else 2
    some = wanted[::step, ::step]
    medians = {SMALL: median_filter(values[::step, ::step], (SMALL,) * 3, some)}
    if LARGE in cubes:
        medians[LARGE] = _rounded_median(values, LARGE, wanted, medians[SMALL].T[some.T], sign)
    return {cube: medians[cube] for cube in cubes}


def _rounded_median(values: Array, cube: int, wanted: Array, smoothed: Array, sign: int) -> Array:
    """To the nearest of `LEVELS` values. Rounding first gives the same, in a byte a voxel and far less time.

    `smoothed` are values like the medians', and `sign` says at which end of them lesions lie.
    """
    step = sign * _step(smoothed)
    steps = (values.T / step).clip(1 - 2**15, 2**15 - 1)
    steps = np.rint(steps, out=steps).astype(np.int16).view(np.uint16)  # which index a table
    levels = _levels(steps, smoothed[:: 1 + len(smoothed) // SAMPLE] / step)
    edges = np.concatenate([[-(2**15)], (levels[:-1] + levels[1:]) // 2 + 1, [2**15]])
    nearest = np.roll(np.repeat(np.arange(len(levels), dtype=np.uint8), np.diff(edges)), 2**15)
    medians = median_filter(nearest.take(steps), (cube,) * 3, wanted.T)
    return ((levels.astype(np.float32) * step).take(medians) * wanted.T).T


def _step(smoothed: Array) -> np.float32:
    """The least with which 16 bits hold them. It is a power of two, so whole numbers stay exact."""
    return np.float32(2.0 ** (math.frexp(np.abs(smoothed).max(initial=0))[1] - 15))


def _levels(steps: Array, smoothed: Array) -> Array:
    """Every value, if they are few. Else most follow `smoothed`, crowding at the top, where lesions are."""
    present = np.flatnonzero(np.bincount(steps.ravel("K"))).astype(np.int16).astype(int)
    if len(present) <= LEVELS:
        return np.sort(present)
    ranks = (1 - np.linspace(0, 1, LEVELS - EVEN_LEVELS - 1) ** 3) * (len(smoothed) - 1)
    usual = np.sort(smoothed)[ranks.astype(int)].clip(present.min(), present.max())
    even = np.linspace(present.min(), present.max(), EVEN_LEVELS)
    return np.unique(np.concatenate([usual, even, [0]]).round().astype(int))


def _brain_median(scan: Array, region: Array) -> float:
    """Over the region, or over all the signal where the region is a few slices of a skull-stripped scan."""
    signal = scan != 0
    stripped = np.count_nonzero(signal[bounding_box(region)]) <= 1.02 * np.count_nonzero(region)
    values = scan.T[(signal if stripped else region).T]
    return float(median(values)) if values.size else 0.0
