"""How lesion-like each voxel is from its intensity alone, in deviations of the subject's healthy tissue."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from rvae_mri.contrasts import CONTRASTS, signatures
from rvae_mri.inference import filters
from rvae_mri.recipes.heatmap import project

CERTAIN_Z = 2.7
"""Past this, a voxel is taken for a lesion."""
SHADING_MM = 20.0
ASYMMETRY_MM = 5.0
LEAST_SPREAD = 0.03
SAMPLE_SIZE = 50_000


def deviation(
    images: Tensor, brain: Tensor, contrasts: Sequence[str], polarity: str, spacing_mm: Sequence[float]
) -> Tensor:
    """On FLAIR and DWI little that is healthy is as bright as a lesion, and asymmetry adds to the evidence.

    Elsewhere fluid looks like a lesion, but has its like on the other side, so asymmetry alone counts.
    """
    measure, scans = _Brain(brain, spacing_mm), dict(zip(contrasts, images.float(), strict=True))
    telling = [name for name in contrasts if CONTRASTS[name].bright > 0 > CONTRASTS[name].dark]
    scores = []
    for kind, signature in signatures(contrasts, polarity).items():
        asymmetry = measure.asymmetry(project(images - 1, signature) * brain)
        if kind == "dark" or not telling:
            scores.append(asymmetry)
            continue
        for name in telling:
            z = measure.brightness(scans[name]) + (asymmetry - 1).clamp(min=0) / 2
            if name == "dwi" and "adc" in scans:  # without a low ADC, a bright DWI is shading or an artefact
                z = z.minimum(measure.standardised((1 - scans["adc"]) * brain) + 1)
            scores.append(z)
    return torch.stack(scores).amax(0)


@dataclass(frozen=True)
class _Brain:
    mask: Tensor
    spacing_mm: Sequence[float]

    def standardised(self, volume: Tensor) -> Tensor:
        """Median-filtered z-scores. Lesions widen the spread upwards and fluid downwards, so the high tail is
        left out, and the spread is the lesser of the two-sided and the upper one."""
        smooth = filters.median(volume, filters.neighbourhood(self.spacing_mm))
        values = _sample(smooth, self.mask)
        # Scans stored in few grey levels would otherwise have medians that jump from one level to the next.
        values = values + LEAST_SPREAD * (torch.arange(len(values), device=values.device) % 16 - 7.5) / 16
        kept = values
        for _ in range(3):
            level = kept.median()
            offsets = kept - level
            spread = 1.4826 * offsets.abs().median().minimum(offsets[offsets >= 0].median())
            spread = spread.clamp(min=LEAST_SPREAD)
            kept = values[values < level + 3 * spread]
        return (smooth - level) / spread

    def brightness(self, volume: Tensor) -> Tensor:
        """Above the tissue's level, which is raised where both sides are bright over a wide area: that is
        the coil's shading or the cerebellum."""
        z = self.standardised(volume)
        level = self._local_mean(z, self.mask & (z > -2) & (z < CERTAIN_Z), SHADING_MM)
        return z - level.minimum(level[self._mirror]).clamp(min=0)

    def asymmetry(self, volume: Tensor) -> Tensor:
        """Above anything near the mirror position, in deviations of the sides' usual difference."""
        smooth = self._local_mean(self.standardised(volume).clamp(-2, 2), self.mask, ASYMMETRY_MM)
        paired = self.mask & self.mask[self._mirror]
        spread = 1.4826 * _sample(smooth - smooth[self._mirror], paired).abs().median().nan_to_num()
        nearby = filters.dilate(smooth.where(self.mask, -2), filters.neighbourhood(self.spacing_mm))
        return (smooth - nearby[self._mirror]) * paired / spread.clamp(min=0.15)

    @cached_property
    def _mirror(self) -> Tensor:
        """For each sagittal slice, the one at the same distance on the other side of the brain's centre."""
        at, area = torch.arange(len(self.mask), device=self.mask.device), self.mask.sum((1, 2))
        return (2 * (at * area).sum() / area.sum() - at).round().long().clamp(0, len(at) - 1)

    def _local_mean(self, volume: Tensor, counted: Tensor, deviation_mm: float) -> Tensor:
        return filters.local_mean(volume, counted, [deviation_mm / mm for mm in self.spacing_mm])


def _sample(volume: Tensor, mask: Tensor) -> Tensor:
    step = int(mask.sum()) // SAMPLE_SIZE | 1
    return volume.flatten()[::step][mask.flatten()[::step]]
