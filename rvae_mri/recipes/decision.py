"""From evidence, voxel by voxel, to a heatmap that passes one half in whole lesions.

Cores are found first. Their typical change sets where an edge lies, as a rater's window would. What lies
inside an edge is then kept or dropped as a whole, and masses are filled. Where there is no mass, spots
are added.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rvae_mri import filters
from rvae_mri.config import DecisionSettings
from rvae_mri.geometry import bounding_box
from rvae_mri.inference.lesions import label_lesions
from rvae_mri.recipes.evidence import Evidence
from rvae_mri.recipes.scan import Scan
from rvae_mri.recipes.spots import spot_ratios

THRESHOLD = 0.5


class _Pieces:
    """The connected pieces of a mask. Figures are by piece; piece 0 has no voxels."""

    def __init__(self, mask: Tensor, voxel_ml: float):
        found = mask.cpu().numpy()
        labels, self._count = label_lesions(found[bounding_box(found)])
        self._voxels, self._shape, self._voxel_ml = mask.flatten().nonzero()[:, 0], mask.shape, voxel_ml
        self._labels = torch.from_numpy(labels[labels > 0]).to(self._voxels)

    def peak(self, volume: Tensor) -> Tensor:
        values = volume.flatten()[self._voxels].float()
        return values.new_zeros(self._count + 1).scatter_reduce_(0, self._labels, values, "amax")

    def volume_ml(self) -> Tensor:
        return self._labels.bincount(minlength=self._count + 1) * self._voxel_ml

    def weight(self, z: Tensor, level: float, most: float) -> Tensor:
        """Volume in ml, times z above a level."""
        values = (z.flatten()[self._voxels] - level).clamp(0, most)
        return values.new_zeros(self._count + 1).index_add_(0, self._labels, values) * self._voxel_ml

    def mask(self, kept: Tensor) -> Tensor:
        flat = kept.new_zeros(self._shape.numel()).index_copy_(0, self._voxels, kept[self._labels])
        return flat.view(self._shape)


def decide(evidence: Evidence, head: Tensor | None, scan: Scan, settings: DecisionSettings) -> Tensor:
    """One kind's heatmap, from 0 to 1. Without `head`, the lesion head's probability, of evidence alone."""
    logit = evidence.z.new_zeros(())
    if head is not None:
        logit = head.logit(settings.head_least).sub_(settings.head_logit[evidence.like_fluid])
    trusted = logit.clamp(max=0).mul_(settings.head_gain[0]).add_(1).clamp_(min=0)
    strength = (evidence.strength * trusted).mul_(scan.inside)
    return _Decision(evidence._replace(strength=strength), logit, scan, settings).heat()


@dataclass(frozen=True)
class _Decision:
    evidence: Evidence
    logit: Tensor
    scan: Scan
    settings: DecisionSettings

    def heat(self) -> Tensor:
        """Outside the lesions it stays under one half, and still ranks the voxels."""
        evidence, settings = self.evidence, self.settings
        strength = evidence.strength * evidence.seed
        cores = self._cores(strength)
        heat = self._squashed(strength.div_(settings.peak_z)).mul_(THRESHOLD)
        has_mass = False
        if thickness_mm := _thickness_mm(cores, self.scan.spacing_mm):
            grown, masses = self._lesions(cores, thickness_mm)
            heat = heat.maximum(grown)
            if has_mass := thickness_mm > settings.mass_thickness_mm and bool(masses.any()):
                heat = heat.maximum(self._filled(masses))
        if evidence.bright_on and not (has_mass and settings.speck):
            spots = spot_ratios(self.scan, evidence.bright_on, self.logit, settings)
            heat = heat.maximum(self._squashed(spots))
        return heat

    def _cores(self, strength: Tensor) -> Tensor:
        """Sulci make many pieces that look like fluid, so those must be large, and rival the largest."""
        wet, settings = self.evidence.like_fluid, self.settings
        pieces = _Pieces(strength > settings.core_z[wet], self.scan.voxel_ml)
        weight = pieces.weight(strength, settings.core_z[wet], settings.strongest_z)
        least = max(settings.core_ml[wet], settings.rival_share * wet * float(weight.max()))
        return pieces.mask((pieces.peak(strength) > settings.peak_z) & (weight > least))

    def _lesions(self, cores: Tensor, thickness_mm: float) -> tuple[Tensor, Tensor]:
        """The heat of what grows from the cores and of the voxels that touch it, and its large pieces."""
        settings, changes = self.settings, self.evidence.change[cores]
        rank = int(settings.level_quantile * (len(changes) - 1)) + 1
        level = max(float(changes.kthvalue(rank).values), settings.level_range[0])
        inside = self._inside(cores, self._edge(level, thickness_mm)).mul_(self.scan.inside)
        within, speck = inside > 1, settings.speck * thickness_mm ** settings.speck_growth[0]
        lesions, masses = self._judged(within, cores, level, speck)
        around = filters.dilate(lesions, filters.neighbourhood(self.scan.spacing_mm))
        return self._squashed(inside).masked_fill_(~(lesions | (around & ~within)), 0), masses

    def _edge(self, level: float, thickness_mm: float) -> float:
        """The scanner blurs a small lesion's edge to near half its height. A mass's oedema fades further."""
        wet, settings = self.evidence.like_fluid, self.settings
        sharp = min(settings.edge_share[wet] * level, settings.edge_change)
        fading = min(settings.mass_edge[0] * level, settings.mass_edge[1])
        return sharp if wet else float(np.interp(thickness_mm, settings.mass_range_mm, (sharp, fading)))

    def _inside(self, cores: Tensor, edge: float) -> Tensor:
        """Above 1 inside an edge. Beside a core nothing is excused."""
        evidence, settings, scan = self.evidence, self.settings, self.scan
        (enough, least), (reached, evident) = settings.near, settings.reached
        shrunk = scan.halving.shrink(cores)
        close, wide = (scan.halving.blur(shrunk, mm) for mm in settings.reach_mm)
        near = scan.fine((close + (wide - least).clamp(min=0)) / enough).clamp_(max=1)
        ratio = (evidence.change / edge).minimum(evidence.z / settings.edge_z)
        ratio /= evidence.excuse.lerp(near.new_ones(()), near)
        ratio = ratio.maximum(evidence.asymmetry / settings.join_z).clamp_(0, settings.ratio_most)
        # The lesion head is more generous in some cohorts, so it only trades parts of an edge for others.
        at_edge = ((ratio - 1).abs_() < settings.head_band) & (near == 1)
        usual = self.logit.expand_as(ratio)[at_edge].median().nan_to_num()
        ratio.add_(self.logit - usual, alpha=settings.head_gain[1])
        return ratio.minimum(near.div_(reached).maximum(evidence.strength / evident))

    def _judged(self, within: Tensor, cores: Tensor, level: float, speck: float) -> tuple[Tensor, Tensor]:
        """The lesions, and the masses among them. Beside a mass, a lesion must be more than a speck."""
        pieces, settings = _Pieces(within, self.scan.voxel_ml), self.settings
        weight = pieces.weight(self.evidence.strength, settings.speck_z, settings.strongest_z)
        kept = pieces.peak(cores) > 0
        kept &= weight > min(speck, settings.speck_growth[1] * float(weight.max()))
        kept &= pieces.peak(self.evidence.change) > settings.peak_share * min(level, settings.level_range[1])
        return pieces.mask(kept), pieces.mask(kept & (pieces.volume_ml() > settings.mass_ml))

    def _filled(self, masses: Tensor) -> Tensor:
        """What a mass's rim surrounds on most sides, but for the ventricles. Rims have gaps."""
        scan, fill_mm, (rim, fewest, filled) = self.scan, self.settings.fill_mm, self.settings.fill_shares
        closed = scan.nearby(masses, fill_mm) > rim
        sides = torch.zeros_like(closed, dtype=torch.uint8)
        for axis in range(3):
            passed = closed.cumsum(axis, dtype=torch.int16)
            sides += (passed > 0).byte() + (passed < passed.narrow(axis, -1, 1))
        share = scan.fine(scan.halving.blur((closed | (sides >= fewest)).float(), fill_mm))
        return self._squashed(share.div_(filled)).mul_(scan.inside).masked_fill_(scan.ventricles >= 0.5, 0)

    def _squashed(self, ratio: Tensor) -> Tensor:
        """From 0 to 1, and one half at a ratio of 1."""
        power = ratio.clamp(min=0).pow_(self.settings.heat_power)
        return power.div_(1 + power)


def _thickness_mm(mask: Tensor, spacing_mm: tuple[float, ...]) -> float:
    """Volume over surface: a ninth of a ball's diameter, half of a sheet's thickness."""
    surface = sum(int(mask.diff(dim=axis).count_nonzero()) / mm for axis, mm in enumerate(spacing_mm))
    return int(mask.count_nonzero()) / max(surface, 1e-3)
