"""Bright lesions of a few fine voxels, which the evidence's median filter wipes out.

A bright voxel may be noise, or cortex. A spot is brighter than nearly all of a shell around it, as a sheet
of cortex is not, and that shell is white matter.
"""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from rvae_mri import filters
from rvae_mri.config import DecisionSettings
from rvae_mri.recipes.scan import Scan


def spot_ratios(scan: Scan, contrast: str, logit: Tensor, settings: DecisionSettings) -> Tensor:
    """Above 1 in the spots, and 0 elsewhere. `logit` is the lesion head's, and 0 where it is neutral."""
    ratios, widths = scan.inside.new_zeros(scan.brain.shape), filters.neighbourhood(scan.spacing_mm)
    offsets = _shell(scan.spacing_mm, *settings.spot_shell_mm)
    if min(scan.spacing_mm) >= scan.settings.noisy_below_mm or len(offsets) < settings.spot_fewest:
        return ratios
    image = filters.blur(scan.images[contrast].float(), settings.spot_blur_mm, scan.spacing_mm)
    least_change, least_mm = settings.spot_least
    peaks = (image == filters.dilate(image, widths)) & (image - scan[contrast].expected > least_change)
    centres = (peaks & scan.brain & (scan.fine(scan.tissues.depth_mm) > least_mm)).nonzero()
    if not len(centres):
        return ratios
    shell = _around(centres, offsets, image.shape)
    block = _around(centres, np.indices(widths).reshape(3, -1).T - np.array(widths) // 2, image.shape)

    top, level = image.take(block).amax(1), image.take(shell).quantile(settings.spot_quantile, 1)
    score = top - level - _not_white(scan, shell, settings)
    score += settings.spot_head * settings.head_gain[0] * logit.expand_as(image).take(block).amax(1)
    if contrast == "dwi" and "adc" in scan.images:
        rise = scan.images["adc"].take(block) - scan["adc"].expected.take(block)
        score *= scan.restricted(rise[:, block.shape[1] // 2])
    noise = (image - scan[contrast].expected - scan[contrast].change).take(shell).abs().median()
    ratio = (score / (settings.spot_noise * noise).clamp(min=settings.spot_change))[:, None]
    inside = (ratio > 1) & (2 * image.take(block) > (top + level)[:, None])
    ratios.view(-1).scatter_reduce_(0, block.flatten(), (ratio * inside).flatten(), "amax")
    return ratios.mul_(scan.inside)


def _not_white(scan: Scan, shell: Tensor, settings: DecisionSettings) -> Tensor:
    """What each shell costs its spot. A T1 knows the subject's own folds, and the template does not."""
    if "t1" in scan.images:
        bright, cost = settings.spot_t1
        return cost * (bright - scan.images["t1"].take(shell).float().mean(1)).clamp(min=0)
    white = scan.fine(scan.tissues.white).take(shell) - scan.fluid.take(shell)
    return settings.spot_white * (1 - white.mean(1))


def _shell(spacing_mm: tuple[float, ...], inner_mm: float, outer_mm: float) -> np.ndarray:
    """(n, 3) offsets in voxels. It grows with voxels of more than 1 mm."""
    spacing_mm = tuple(mm / max(min(spacing_mm), 1) for mm in spacing_mm)
    steps = [range(-int(outer_mm / mm), int(outer_mm / mm) + 1) for mm in spacing_mm]
    offsets = np.array(list(product(*steps)))
    distance_mm = np.linalg.norm(offsets * spacing_mm, axis=1)
    return offsets[(distance_mm >= inner_mm) & (distance_mm <= outer_mm)]


def _around(centres: Tensor, offsets: np.ndarray, shape: torch.Size) -> Tensor:
    """(centre, offset): indices into a flattened volume, held within it."""
    voxels = centres[:, None] + torch.from_numpy(offsets).to(centres)
    x, y, z = (voxels[..., axis].clamp(0, length - 1) for axis, length in enumerate(shape))
    return (x * shape[1] + y) * shape[2] + z
