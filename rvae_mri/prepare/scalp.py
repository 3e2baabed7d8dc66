"""Correcting an extracted brain mask, by the template and by the dark skull between scalp and brain.

The extractor was made for T1. On thick FLAIR it takes in scalp and orbit, and it can leave out a cavity.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from skimage.segmentation import watershed

from rvae_mri import filters
from rvae_mri.geometry import Array, Grid, Volume
from rvae_mri.prepare.brain import Scans
from rvae_mri.prepare.lattice import padded, working_grid
from rvae_mri.prepare.scan import look_up, sample, trim
from rvae_mri.prepare.template_fit import fit_template
from rvae_mri.prepare.tissues import tissues_at
from rvae_mri.resample import resample

PIXEL_MM = (1.0, 1.5)  # for thick slices, and for thin ones, which are many
MARGIN_MM = 6
DARK = 0.6  # of the brain's median
FAT = 1.3
SMALLEST_CAVITY_ML = 3


def without_scalp(scans: Scans, device: str) -> Scans:
    own_mm = scans.outline.grid.spacing_mm
    pixel_mm = PIXEL_MM[int(own_mm.max() < 3)]
    grid = padded(working_grid(scans.outline.grid, tuple(np.maximum(own_mm, pixel_mm))), MARGIN_MM)
    head, brain = sample(next(iter(scans.images.values())), grid), resample(scans.outline, grid) > 0.499
    head /= np.median(head[brain]) or 1
    anatomy = fit_template([head * brain], brain, grid, None, device)
    positions_mm = anatomy.positions(grid)
    depth_mm = tissues_at(torch.from_numpy(positions_mm)).depth_mm.numpy()
    smooth = _blur(np.clip(head, 0, 3), 0.8, grid)
    kept = _inside_the_skull(smooth, brain, depth_mm, grid)
    twins = Volume(_blur(kept, 3, grid) > 0.9, np.diag([-1, 1, 1, 1]) @ anatomy.matrix @ grid.affine)
    missed = ~kept & (head != 0) & (smooth < DARK) & (depth_mm > 2)
    missed[missed] = look_up(twins, positions_mm[:, missed].T)
    kept |= _cavities(missed, grid)
    mask = scans.brain.holding(resample(Volume(kept, grid.affine), scans.brain.grid) > 0.499)
    return replace(scans, brain=mask, outline=trim(mask)) if mask.data.any() else scans


def _inside_the_skull(head: Array, brain: Array, depth_mm: Array, grid: Grid) -> Array:
    """Flood from sure brain and from beyond the mask, brightest voxels first: the floods meet in the bone.

    Thick slices are flooded one by one, because scalp lies straight above brain in them.
    """
    cross = _cross(grid)
    deep = (_blur(brain, 6, grid) > 0.95) & (depth_mm > 9)
    cortex = (_blur(brain, 2.5, grid) > 0.9) & (depth_mm > 3) & (np.abs(head - 1) < 0.25)
    inner = brain & (deep | ndimage.binary_erosion(cortex, np.ones(cross.shape)))
    whole = ndimage.binary_fill_holes(brain, cross)
    outer = ~ndimage.binary_dilation(whole, cross, max(round(3 / grid.spacing_mm.min()), 1))
    outer |= (depth_mm < -4) & (head > FAT)
    band = ndimage.binary_dilation(~inner & ~outer, cross)
    scalp = watershed(-head, (inner + 2 * outer) * band, cross, mask=band) == 2
    kept = brain & (~scalp | ((depth_mm > 2) & (head < DARK)))
    return ndimage.binary_fill_holes(ndimage.binary_opening(kept, cross, 2), cross)


def _cavities(missed: Array, grid: Grid) -> Array:
    """Of the dark voxels that both the template and the other hemisphere call brain, the large lumps."""
    labels, _ = ndimage.label(_blur(missed, 3, grid) > 0.6)
    large = np.bincount(labels.ravel()) * grid.voxel_ml > SMALLEST_CAVITY_ML
    large[0] = False
    return missed & (_blur(large[labels], 3, grid) > 0.03)


def _cross(grid: Grid) -> Array:
    widths = filters.neighbourhood(grid.spacing_mm.tolist())
    return ndimage.generate_binary_structure(3, 1)[
        tuple(slice(None) if w > 1 else slice(1, 2) for w in widths)
    ]


def _blur(image: Array, deviation_mm: float, grid: Grid) -> Array:
    return filters.blur(torch.from_numpy(image).float(), deviation_mm, grid.spacing_mm.tolist()).numpy()
