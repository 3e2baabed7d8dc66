"""Fitting the template's tissue maps to scans of any contrasts: an affine, then a smooth warp.

Each step gives grey matter, white matter and fluid the intensities that best explain the scans, and moves
the template by Gauss-Newton so that the image it then predicts, and its outline, come nearer to them.
What it cannot explain loses its weight, so that lesions do not draw the template in. Nothing is random.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from nibabel.affines import from_matvec
from torch import Tensor
from torch.nn.functional import normalize

from rvae_mri import filters
from rvae_mri.geometry import Array, Grid, Volume
from rvae_mri.prepare.anatomy import Anatomy
from rvae_mri.prepare.cuts import cut_planes, within
from rvae_mri.prepare.head import head_sized
from rvae_mri.prepare.lattice import padded, working_grid
from rvae_mri.prepare.tissues import CELL_MM, look_up, template_maps
from rvae_mri.resample import resample

TEMPLATE_ML = 1886
TEMPLATE_CENTRE_MM = (0, -21, 9)
USUAL_SCALE = 1.1  # the template is larger than a real brain
SCALE_RANGE = (0.8, 1.25)  # of each axis, about the first guess
BRIGHTEST = 3.5
MARGIN_MM = 10
OUTLINE_SPREAD = 0.15
STEPS = 10  # at each level
LEVER_MM = 50  # makes the affine's twelve parameters of like size
UPDATE_MM = 7.0
LESION_MM = 8.0
VENTRICLE_REACH_MM = 12


@dataclass(frozen=True)
class _Level:
    """The scans on a coarse, padded lattice. The last of `images` is the outline."""

    images: Tensor
    grid: Grid
    seen: Tensor
    """0 beyond where the scan cut the brain off."""

    @property
    def spacing_mm(self) -> list[float]:
        return self.grid.spacing_mm.tolist()

    def placed(self, matrix: Array) -> Tensor:
        positions_mm = Grid(self.grid.shape, matrix @ self.grid.affine).positions_mm()
        return torch.from_numpy(positions_mm).to(self.images.device)

    def slopes(self, images: Tensor) -> Tensor:
        """(channel, 3, X, Y, Z), per millimetre along the lattice's axes."""
        return torch.stack(torch.gradient(images, spacing=self.spacing_mm, dim=(1, 2, 3)), 1)


class _Comparison(NamedTuple):
    """Each is (channel, X, Y, Z), in deviations, with the outline last."""

    predicted: Tensor
    residual: Tensor
    weight: Tensor


def fit_template(
    images: Sequence[Array], brain: Array, grid: Grid, warp_mm: tuple[float, float] | None, device: str
) -> Anatomy:
    """`images` are about 1 in tissue and 0 outside `brain`. Without `warp_mm` the fit is affine."""
    fine = _shrunk([*(np.clip(image, 0, BRIGHTEST) for image in images), brain], grid, 3.5, MARGIN_MM)
    outline = Volume(fine[-1].data > 0.5, fine[-1].affine)
    warp = np.zeros((3, *outline.data.shape), np.float32)
    if not (head_sized(Volume(brain, grid.affine)) and outline.data.sum() > 1000):  # nothing to fit to
        return Anatomy(_first_guess(Volume(brain, grid.affine), whole=False), warp, outline.affine)
    planes = cut_planes(outline)
    coarse = _level(_shrunk([volume.data for volume in fine], outline.grid, 7.0, 0), planes, device)
    matrix = _fit_affine(coarse, _first_guess(outline, whole=not planes))
    if warp_mm:
        rough = _fit_warp(coarse, matrix, coarse.images.new_zeros(3, *coarse.grid.shape), 4, 1.6, warp_mm)
        warp = np.stack(
            [resample(Volume(axis, coarse.grid.affine), outline.grid) for axis in rough.cpu().numpy()]
        )
        start = torch.from_numpy(warp).to(device)
        warp = _fit_warp(_level(fine, planes, device), matrix, start, 1.5, 1, warp_mm).cpu().numpy()
    return Anatomy(matrix, np.ascontiguousarray(warp), outline.affine)


def _shrunk(images: Sequence[Array], grid: Grid, cell_mm: float, margin_mm: float) -> list[Volume]:
    coarse = working_grid(grid, tuple(np.maximum(grid.spacing_mm, cell_mm)))
    coarse = padded(coarse, margin_mm)
    return [Volume(resample(Volume(image, grid.affine), coarse), coarse.affine) for image in images]


def _level(volumes: list[Volume], planes: list[Array], device: str) -> _Level:
    images = torch.from_numpy(np.ascontiguousarray([volume.data for volume in volumes])).to(device)
    return _Level(images, volumes[0].grid, torch.from_numpy(within(planes, volumes[0].grid)).to(images))


def _first_guess(brain: Volume, whole: bool) -> Array:
    centre_mm = brain.grid.positions_mm()[:, brain.data].mean(1, dtype=float)
    scale = (TEMPLATE_ML / (brain.data.sum() * brain.grid.voxel_ml)) ** (1 / 3) if whole else USUAL_SCALE
    return from_matvec(scale * np.eye(3), TEMPLATE_CENTRE_MM - scale * centre_mm)


def _fit_affine(level: _Level, matrix: Array) -> Array:
    """From the outline, mostly, and then from the tissues too."""
    scale, centre_mm = matrix[0, 0], np.linalg.solve(matrix, [*TEMPLATE_CENTRE_MM, 1])[:3]
    arms = level.placed(from_matvec(np.eye(3) / LEVER_MM, -centre_mm / LEVER_MM)).flatten(1)
    arms = torch.cat([arms, torch.ones_like(arms[:1])])
    products = (arms[:, None] * arms).flatten(0, 1)
    to_world = torch.from_numpy(level.grid.affine[:3, :3] / level.grid.spacing_mm).to(arms)
    for blur_mm, trust in ((8, 0.2), (4, 1.0)):
        images = filters.blur(level.images, (blur_mm**2 - 9) ** 0.5, level.spacing_mm)
        for _ in range(STEPS):
            priors = look_up(_blurred_priors(blur_mm, arms.device), level.placed(matrix))
            predicted, residual, weight = _compare(images, priors, level)
            weight[:-1] *= trust
            slopes = to_world @ level.slopes(predicted).flatten(2)
            pulls = slopes * weight.flatten(1)[:, None]
            curvature = (pulls[:, :, None] * slopes[:, None]).sum(0).flatten(0, 1) @ products.T
            normal = curvature.view(3, 3, 4, 4).transpose(1, 2).reshape(12, 12).double().cpu().numpy()
            force = ((pulls * residual.flatten(1)[:, None]).sum(0) @ arms.T).flatten().cpu().numpy()
            damping = (0.01 * normal.diagonal().mean() + 1e-6) * np.eye(12)
            change = np.linalg.solve(normal + damping, force).reshape(3, 4)
            matrix = _moved(matrix, change, centre_mm, scale)
    return matrix


def _moved(matrix: Array, change: Array, centre_mm: Array, scale: float) -> Array:
    """A scan of a few slices says little of the brain's size, so the stretch is bounded."""
    left, stretch, right = np.linalg.svd(matrix[:3, :3] @ (np.eye(3) + change[:, :3] / LEVER_MM))
    linear = left * np.clip(stretch, *np.multiply(scale, SCALE_RANGE)) @ right
    return from_matvec(linear, (matrix @ [*(centre_mm + change[:, 3]), 1])[:3] - linear @ centre_mm)


def _fit_warp(
    level: _Level, matrix: Array, warp: Tensor, blur_mm: float, width: float, warp_mm: tuple[float, float]
) -> Tensor:
    """Supple at the ventricles, which can be five times the template's, and stiff where cavities lie."""
    spacing_mm, start = level.spacing_mm, level.placed(matrix)
    images = filters.blur(level.images, 2.2, spacing_mm)
    supple = filters.step((VENTRICLE_REACH_MM - look_up(template_maps(warp.device)[4:], start)[0]) / 3)
    to_template = torch.from_numpy((matrix @ level.grid.affine)[:3, :3] / level.grid.spacing_mm).to(warp)
    for _ in range(STEPS):
        priors = look_up(_blurred_priors(blur_mm, warp.device), start + warp)
        predicted, residual, weight = _compare(images, priors, level, supple)
        slopes = level.slopes(predicted)
        pulls = slopes * weight[:, None]
        sums = torch.stack([(pulls * residual[:, None]).sum(0), (pulls * slopes).sum(0)])
        force, curvature = filters.blur(sums, width * UPDATE_MM, spacing_mm)
        warp = warp + torch.tensordot(
            1.5 * to_template, force / (curvature + 0.3 * curvature.mean(0) + 0.02), 1
        )
        near, far = (filters.blur(warp, width * mm, spacing_mm) for mm in warp_mm)
        warp = far.lerp(near, supple)
    return warp


def _compare(images: Tensor, priors: Tensor, level: _Level, supple: Tensor | None = None) -> _Comparison:
    """Weights are Cauchy's. For a warp, wide misfits lose more, except fluid beside the ventricles."""
    outline, cover = images[-1], priors.sum(0)
    scans, inside = images[:-1] / outline.clamp(min=0.05), (outline > 0.9) & (cover > 0.7)
    shares = (priors + 0.007) / (cover + 3 * 0.007)
    intensities, spread = _intensities(scans, shares, inside)
    predicted = torch.tensordot(intensities.T, shares, 1)
    residual = scans / spread[:, None, None, None] - predicted
    error = residual.square().sum(0)
    weight = 1 / (1 + error / 4)
    if supple is not None:
        wide = filters.blur(residual * inside, LESION_MM, level.spacing_mm).square().sum(0)
        wetter = torch.tensordot(normalize(intensities[2] - intensities[1], dim=0), residual, 1)
        weight = (weight / (1 + (wide / 1.5).square())).lerp(
            weight**0.4, supple * (wetter > 0.8 * error.sqrt())
        )
    weight = weight * (2 * outline - 1).clamp(min=0) * cover * level.seen
    gap = (outline - cover) / OUTLINE_SPREAD
    return _Comparison(
        torch.cat([predicted, cover[None] / OUTLINE_SPREAD]),
        torch.cat([residual, gap[None]]),
        torch.cat([weight.expand_as(residual), (level.seen / (1 + gap.square() / 9))[None]]),
    )


def _intensities(scans: Tensor, shares: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
    """Each tissue's (3, contrast) intensity in deviations, and each contrast's deviation, robustly."""
    chosen = torch.cat([inside.flatten().nonzero()[::5, 0], inside.new_zeros(1).long()])  # never none
    design, values = shares.flatten(1)[:, chosen], scans.flatten(1)[:, chosen].T
    weighted = design
    for _ in range(3):
        normal = weighted @ design.T + 1e-3 * torch.eye(3, device=design.device)
        intensities = torch.linalg.solve(normal, weighted @ values)
        errors = values - design.T @ intensities
        spread = (1.48 * errors.abs().median(0).values).clamp(min=0.02)
        weighted = design / (1 + (errors / spread).square().mean(1) / 6)
    spread = spread * len(scans) ** 0.5
    return intensities / spread, spread


@cache
def _blurred_priors(blur_mm: float, device: torch.device) -> Tensor:
    return filters.blur(template_maps(device)[:3], blur_mm, [CELL_MM] * 3)
