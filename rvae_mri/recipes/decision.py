"""From evidence, voxel by voxel, to a heatmap that passes one half in whole lesions.

Cores are found first. Their typical change sets where an edge lies, as a rater's window would. What lies
inside an edge is then kept or dropped as a whole, and masses are filled.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from rvae_mri import filters
from rvae_mri.config import DecisionSettings
from rvae_mri.inference.lesions import label_lesions
from rvae_mri.recipes.evidence import Evidence
from rvae_mri.recipes.scan import Scan

THRESHOLD = 0.5
STRONGEST_Z = 6  # more than this above a level adds no more to a piece's weight


class _Pieces:
    """The connected pieces of a mask. Figures are by piece; piece 0 has no voxels."""

    def __init__(self, mask: Tensor, voxel_ml: float):
        labels, self._count = label_lesions(mask.cpu().numpy())
        self._voxels, self._shape, self._voxel_ml = mask.flatten().nonzero()[:, 0], mask.shape, voxel_ml
        self._labels = torch.from_numpy(labels).to(mask.device).flatten()[self._voxels].long()

    def peak(self, volume: Tensor) -> Tensor:
        values = volume.flatten()[self._voxels].float()
        return values.new_zeros(self._count + 1).scatter_reduce_(0, self._labels, values, "amax")

    def volume_ml(self) -> Tensor:
        return self._labels.bincount(minlength=self._count + 1) * self._voxel_ml

    def weight(self, z: Tensor, level: float) -> Tensor:
        """Volume in ml, times z above a level."""
        values = (z.flatten()[self._voxels] - level).clamp(0, STRONGEST_Z)
        return values.new_zeros(self._count + 1).index_add_(0, self._labels, values) * self._voxel_ml

    def mask(self, kept: Tensor) -> Tensor:
        return (
            kept.new_zeros(self._shape.numel())
            .index_copy_(0, self._voxels, kept[self._labels])
            .view(self._shape)
        )


def decide(evidence: Evidence, head: Tensor | None, scan: Scan, settings: DecisionSettings) -> Tensor:
    """One kind's heatmap, from 0 to 1. Without `head`, the lesion head's probability, of evidence alone."""
    neutral = settings.head_logit[evidence.like_fluid]
    logit = evidence.z.new_zeros(()) if head is None else head.logit(0.01) - neutral
    strength = evidence.strength * (1 + settings.head_gain[0] * logit.clamp(max=0)) * scan.brain
    return _Decision(evidence._replace(strength=strength), scan, settings).heat(settings.head_gain[1] * logit)


@dataclass(frozen=True)
class _Decision:
    evidence: Evidence
    scan: Scan
    settings: DecisionSettings

    def heat(self, head: Tensor) -> Tensor:
        """Outside the lesions it stays under one half, and still ranks the voxels."""
        strength = self.evidence.strength * self.evidence.seed
        cores = self._cores(strength)
        doubtful = THRESHOLD * _squashed(strength / self.settings.peak_z)
        if not cores.any():
            return doubtful
        changes = self.evidence.change[cores]
        level = float(
            changes.kthvalue(int(self.settings.level_quantile * (len(changes) - 1)) + 1).values.clamp(
                min=0.05
            )
        )
        thickness_mm = _thickness_mm(cores, self.scan.spacing_mm)
        inside = self._inside(cores, level, head) * self.scan.brain
        lesions, masses = self._judged(inside > 1, cores, level, thickness_mm)
        rim = filters.dilate(lesions.float(), filters.neighbourhood(self.scan.spacing_mm)) * (inside <= 1)
        heat = doubtful.maximum(_squashed(inside) * rim.maximum(lesions))
        if thickness_mm > self.settings.mass_thickness_mm and masses.any():
            heat = heat.maximum(self._filled(masses))
        return heat

    def _cores(self, strength: Tensor) -> Tensor:
        """Sulci make many pieces that look like fluid, so those must be large, and rival the largest."""
        wet, settings = self.evidence.like_fluid, self.settings
        pieces = _Pieces(strength > settings.core_z[wet], self.scan.voxel_ml)
        weight = pieces.weight(strength, settings.core_z[wet])
        least = max(settings.core_ml[wet], settings.rival_share * wet * float(weight.max()))
        return pieces.mask((pieces.peak(strength) > settings.peak_z) & (weight > least))

    def _inside(self, cores: Tensor, level: float, head: Tensor) -> Tensor:
        """Above 1 inside an edge. Beside a core nothing is excused."""
        evidence, settings = self.evidence, self.settings
        edge = min(settings.edge_share[evidence.like_fluid] * level, settings.edge_change)
        close, wide = (self.scan.blur(cores, mm) for mm in settings.reach_mm)
        near = (10 * (close + (wide - 0.02).clamp(min=0))).clamp(
            max=1
        )  # only a mass counts at the wider scale
        ratio = (evidence.change / edge).minimum(evidence.z / settings.edge_z)
        ratio /= evidence.excuse * (1 - near) + near
        ratio = ratio.maximum(evidence.asymmetry / settings.join_z).clamp(0, 2)
        # The lesion head is more generous in some cohorts, so it only trades parts of an edge for others.
        usual = head.expand_as(ratio)[((ratio - 1).abs() < 0.15) & (near == 1)].median().nan_to_num()
        return (ratio + head - usual).minimum((5 * near).maximum(evidence.strength / 2))

    def _judged(
        self, inside: Tensor, cores: Tensor, level: float, thickness_mm: float
    ) -> tuple[Tensor, Tensor]:
        """The lesions, and the masses among them. Beside a mass, a lesion must be more than a speck."""
        pieces, settings = _Pieces(inside, self.scan.voxel_ml), self.settings
        weight = pieces.weight(self.evidence.strength, 2)
        kept = (pieces.peak(cores) > 0) & (
            weight > min(settings.speck * thickness_mm**4, float(weight.max()) / 2)
        )
        kept &= pieces.peak(self.evidence.change) > settings.peak_share * min(level, 1)
        return pieces.mask(kept), pieces.mask(kept & (pieces.volume_ml() > settings.mass_ml))

    def _filled(self, masses: Tensor) -> Tensor:
        """What a mass's rim surrounds on four of six sides, but for the ventricles. Rims have gaps."""
        closed = self.scan.blur(masses, self.settings.fill_mm) > 0.35
        sides = torch.zeros_like(closed, dtype=torch.uint8)
        for axis in range(3):
            passed = closed.cumsum(axis, dtype=torch.int16)
            sides += (passed > 0).byte() + (passed < passed.narrow(axis, -1, 1))
        share = self.scan.blur(closed | (sides >= 4), self.settings.fill_mm)
        return _squashed(share / 0.85) * self.scan.brain * (self.scan.ventricles < 0.5)


def _squashed(ratio: Tensor) -> Tensor:
    """From 0 to 1, and one half at a ratio of 1."""
    cube = ratio.clamp(min=0).pow(3)
    return cube / (1 + cube)


def _thickness_mm(mask: Tensor, spacing_mm: tuple[float, ...]) -> float:
    """Volume over surface: a ninth of a ball's diameter, half of a sheet's thickness."""
    surface = sum(int(mask.diff(dim=axis).sum()) / mm for axis, mm in enumerate(spacing_mm))
    return int(mask.sum()) / max(surface, 1e-3)
