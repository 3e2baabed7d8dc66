"""Fitting the template's tissue maps to scans of any contrasts: an affine, then a smooth warp.

Each step gives grey matter, white matter and fluid the intensities that best explain the scans, and moves
the template by Gauss-Newton so that the image it then predicts, and its outline, come nearer to them.
What it cannot explain loses its weight, so that lesions do not draw the template in. Nothing is random.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from nibabel.affines import from_matvec
from torch import Tensor

from rvae_mri import filters
from rvae_mri.config import PreparationSettings
from rvae_mri.geometry import Array, Grid, Volume
from rvae_mri.prepare.anatomy import Anatomy
from rvae_mri.prepare.comparison import Level, Target
from rvae_mri.prepare.cuts import cut_planes, within
from rvae_mri.prepare.head import head_sized
from rvae_mri.prepare.lattice import padded, working_grid
from rvae_mri.prepare.tissues import CELL_MM, look_up, template_maps
from rvae_mri.resample import resample

TEMPLATE_ML = 1886
TEMPLATE_CENTRE_MM = (0, -21, 9)


def fit_template(
    images: Sequence[Array], brain: Volume, settings: PreparationSettings, device: str, warped: bool = True
) -> Anatomy:
    """`images` are about 1 in tissue and 0 outside `brain`. Unless `warped`, the fit is affine."""
    coarse_mm, fine_mm = settings.fit_cell_mm
    clipped = [np.clip(image, 0, settings.fit_brightest) for image in images]
    fine = _shrunk([*clipped, brain.data], brain.grid, fine_mm, settings.fit_margin_mm)
    outline = Volume(fine[-1].data > 0.5, fine[-1].affine)
    warp = np.zeros((3, *outline.data.shape), np.float32)
    if not (head_sized(brain) and outline.data.sum() > settings.fit_fewest):  # nothing to fit to
        return Anatomy(_first_guess(brain, settings.affine_scale), warp, outline.affine)
    planes = cut_planes(outline, settings)
    coarse = _level(_shrunk([volume.data for volume in fine], outline.grid, coarse_mm, 0), planes, device)
    matrix = _fit_affine(coarse, _first_guess(outline, settings.affine_scale if planes else None), settings)
    if warped:
        rough = _fit_warp(coarse, matrix, coarse.images.new_zeros(3, *coarse.grid.shape), settings, False)
        warp = np.stack(
            [
                resample(Volume(axis, coarse.grid.affine), outline.grid, order="C")
                for axis in rough.cpu().numpy()
            ]
        )
        start = torch.from_numpy(warp).to(device)
        warp = _fit_warp(_level(fine, planes, device), matrix, start, settings, True).cpu().numpy()
    return Anatomy(matrix, np.ascontiguousarray(warp), outline.affine)


def _shrunk(images: Sequence[Array], grid: Grid, cell_mm: float, margin_mm: float) -> list[Volume]:
    coarse = padded(working_grid(grid, tuple(np.maximum(grid.spacing_mm, cell_mm))), margin_mm)
    return [
        Volume(resample(Volume(image, grid.affine), coarse, order="C"), coarse.affine) for image in images
    ]


def _level(volumes: list[Volume], planes: list[Array], device: str) -> Level:
    images = torch.from_numpy(np.ascontiguousarray([volume.data for volume in volumes])).to(device)
    return Level(images, volumes[0].grid, torch.from_numpy(within(planes, volumes[0].grid)).to(images))


def _first_guess(brain: Volume, scale: float | None) -> Array:
    """Without a scale, the brain is whole and gets the template's volume."""
    centre_mm = brain.grid.positions_mm()[:, brain.data].mean(1, dtype=float)
    scale = scale or (TEMPLATE_ML / (brain.data.sum() * brain.grid.voxel_ml)) ** (1 / 3)
    return from_matvec(scale * np.eye(3), TEMPLATE_CENTRE_MM - scale * centre_mm)


def _fit_affine(level: Level, matrix: Array, settings: PreparationSettings) -> Array:
    """From the outline, mostly, and then from the tissues too."""
    (damping, lever_mm), bounds = settings.affine_damping, np.multiply(matrix[0, 0], settings.affine_stretch)
    centre_mm = np.linalg.solve(matrix, [*TEMPLATE_CENTRE_MM, 1])[:3]
    arms = level.placed(from_matvec(np.eye(3) / lever_mm, -centre_mm / lever_mm)).flatten(1)
    arms = torch.cat([arms, torch.ones_like(arms[:1])])
    products = (arms[:, None] * arms).flatten(0, 1)
    to_world = torch.from_numpy(level.grid.affine[:3, :3] / level.grid.spacing_mm).to(arms)
    stages = settings.affine_blur_mm, settings.affine_scan_blur_mm, settings.affine_trust
    for blur_mm, scan_blur_mm, trust in zip(*stages, strict=True):
        target = Target(level, scan_blur_mm, settings)
        for _ in range(settings.fit_steps[0]):
            priors = look_up(_blurred_priors(blur_mm, arms.device), level.placed(matrix))
            predicted, residual, weight = target.compare(priors)
            weight[:-1] *= trust
            slopes = to_world @ level.slopes(predicted).flatten(2)
            pulls = slopes * weight.flatten(1)[:, None]
            curvature = _summed(pulls[:, :, None], slopes[:, None]).flatten(0, 1) @ products.T
            normal = curvature.view(3, 3, 4, 4).transpose(1, 2).reshape(12, 12).double().cpu().numpy()
            force = (_summed(pulls, residual.flatten(1)) @ arms.T).flatten().cpu().numpy()
            normal += (damping * normal.diagonal().mean() + 1e-6) * np.eye(12)
            change = np.linalg.solve(normal, force).reshape(3, 4)
            matrix = _moved(matrix, change / [lever_mm, lever_mm, lever_mm, 1], centre_mm, bounds)
            if np.abs(change).max() < settings.affine_settled_mm:
                break
    return matrix


def _moved(matrix: Array, change: Array, centre_mm: Array, bounds: Array) -> Array:
    """A scan of a few slices says little of the brain's size, so the stretch is bounded."""
    left, stretch, right = np.linalg.svd(matrix[:3, :3] @ (np.eye(3) + change[:, :3]))
    linear = left * np.clip(stretch, *bounds) @ right
    return from_matvec(linear, (matrix @ [*(centre_mm + change[:, 3]), 1])[:3] - linear @ centre_mm)


def _fit_warp(level: Level, matrix: Array, warp: Tensor, settings: PreparationSettings, fine: bool) -> Tensor:
    """Supple at the ventricles, which can be five times the template's, and stiff where cavities lie."""
    spacing_mm, start, width = level.spacing_mm, level.placed(matrix), 1 if fine else settings.warp_coarser
    (reach_mm, edge_mm), (gain, damping, least) = settings.warp_ventricle_mm, settings.warp_step
    target = Target(level, settings.warp_blur_mm[2], settings)
    supple = filters.step((reach_mm - look_up(template_maps(warp.device)[4:], start)[0]) / edge_mm)
    to_template = torch.from_numpy((matrix @ level.grid.affine)[:3, :3] / level.grid.spacing_mm).to(warp)
    for _ in range(settings.fit_steps[1 + fine]):
        priors = look_up(_blurred_priors(settings.warp_blur_mm[fine], warp.device), start + warp)
        predicted, residual, weight = target.compare(priors, supple)
        slopes = level.slopes(predicted)
        pulls = slopes * weight[:, None]
        force, curvature = (
            filters.blur(_summed(pulls, other), width * settings.warp_update_mm, spacing_mm)
            for other in (residual, slopes)
        )
        step = force.div_(curvature.add_(damping * curvature.mean(0) + least))
        warp = warp + torch.tensordot(gain * to_template, step, 1)
        near, far = (filters.blur(warp, width * mm, spacing_mm) for mm in settings.warp_mm)
        warp = far.lerp_(near, supple)
    return warp


def _summed(these: Tensor, those: Tensor) -> Tensor:
    """The sum of their products over the first axis, without the array of all products."""
    total = these[0] * those[0]
    for one, other in zip(these[1:], those[1:], strict=True):
        total.addcmul_(one, other)
    return total


@cache
def _blurred_priors(blur_mm: float, device: torch.device) -> Tensor:
    return filters.blur(template_maps(device)[:3], blur_mm, [CELL_MM] * 3)
