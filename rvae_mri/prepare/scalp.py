"""Correcting an extracted brain mask, by the template and by the dark skull between scalp and brain.

The extractor was made for T1. On thick FLAIR it takes in scalp and orbit, and it can leave out a cavity.
"""

from dataclasses import replace

import numpy as np
import torch
from nibabel.affines import apply_affine
from scipy import ndimage
from skimage.segmentation import watershed

from rvae_mri import filters
from rvae_mri.config import PreparationSettings
from rvae_mri.geometry import Array, Grid, Volume
from rvae_mri.prepare.brain import Scans
from rvae_mri.prepare.lattice import padded, working_grid
from rvae_mri.prepare.scan import filled, look_up, sample, trim
from rvae_mri.prepare.template_fit import fit_template
from rvae_mri.prepare.tissues import depth_at
from rvae_mri.resample import resample


def without_scalp(scans: Scans, settings: PreparationSettings, device: str) -> Scans:
    own_mm, (blur_mm, brightest) = scans.outline.grid.spacing_mm, settings.scalp_smoothing
    pixel_mm = settings.scalp_pixel_mm[int(own_mm.max() < settings.scalp_pixel_mm[2])]
    grid = working_grid(scans.outline.grid, tuple(np.maximum(own_mm, pixel_mm)))
    grid = padded(grid, settings.scalp_margin_mm[0])
    head = sample(next(iter(scans.images.values())), grid)
    brain = np.ascontiguousarray(resample(scans.outline, grid) > 0.499)
    head /= np.median(head[brain]) or 1
    anatomy = fit_template([head * brain], Volume(brain, grid.affine), settings, device, False)
    in_template = Grid(grid.shape, anatomy.matrix @ grid.affine)
    depth_mm = depth_at(torch.from_numpy(in_template.positions_mm())).numpy()
    smooth = _blur(np.clip(head, 0, brightest), blur_mm, grid)
    dark = (smooth < settings.cavity_dark[0]) & (depth_mm > settings.cavity_dark[1])
    cross = _cross(grid)
    kept = brain & (dark | ~_scalp(smooth, brain, depth_mm, grid, settings))
    kept = filled(ndimage.binary_opening(kept, cross, settings.scalp_opening), cross)
    kept |= _cavities(dark & (head != 0) & ~kept, Volume(kept, in_template.affine), grid, settings)
    mask = scans.brain.holding(resample(Volume(kept, grid.affine), scans.brain.grid) > 0.499)
    return replace(scans, brain=mask, outline=trim(mask)) if mask.data.any() else scans


def _scalp(head: Array, brain: Array, depth_mm: Array, grid: Grid, settings: PreparationSettings) -> Array:
    """Flood from sure brain and from beyond the mask, brightest voxels first: the floods meet in the bone.

    Thick slices are flooded one by one, because scalp lies straight above brain in them.
    """
    cross, (fat, height_mm) = _cross(grid), settings.scalp_fat
    deep, cortex = (
        (_blur(brain, blur_mm, grid) > share) & (depth_mm > least_mm)
        for blur_mm, share, least_mm in (settings.scalp_deep, settings.scalp_cortex)
    )
    cortex &= np.abs(head - 1) < settings.scalp_tissue
    inner = brain & (deep | ndimage.binary_erosion(cortex, np.ones(cross.shape)))
    margin = max(round(settings.scalp_margin_mm[1] / grid.spacing_mm.min()), 1)
    outer = ~ndimage.binary_dilation(filled(brain, cross), cross, margin)
    outer |= (depth_mm < -height_mm) & (head > fat)
    band = ndimage.binary_dilation(~inner & ~outer, cross)
    return watershed(-head, (inner + 2 * outer) * band, cross, mask=band) == 2


def _cavities(dark: Array, brain: Volume, grid: Grid, settings: PreparationSettings) -> Array:
    """The large lumps of `dark` that have brain in the other hemisphere. `brain` lies in the template."""
    blur_mm, (twin_share, core_share, rim_share) = settings.cavity_blur_mm, settings.cavity_shares
    twins = Volume(_blur(brain.data, blur_mm, grid) > twin_share, np.diag([-1, 1, 1, 1]) @ brain.affine)
    missed = dark.copy()
    missed[dark] = look_up(twins, apply_affine(brain.affine, np.argwhere(dark)))
    labels, _ = ndimage.label(_blur(missed, blur_mm, grid) > core_share)
    large = np.bincount(labels.ravel()) * grid.voxel_ml > settings.cavity_ml
    large[0] = False
    return missed & (_blur(large[labels], blur_mm, grid) > rim_share)


def _cross(grid: Grid) -> Array:
    widths = filters.neighbourhood(grid.spacing_mm.tolist())
    return ndimage.generate_binary_structure(3, 1)[
        tuple(slice(None) if w > 1 else slice(1, 2) for w in widths)
    ]


def _blur(image: Array, deviation_mm: float, grid: Grid) -> Array:
    return filters.blur(torch.from_numpy(image).float(), deviation_mm, grid.spacing_mm.tolist()).numpy()
