"""A prepared subject on the device, measured against its own healthy tissue."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from rvae_mri import filters
from rvae_mri.config import EvidenceSettings
from rvae_mri.contrasts import CONTRASTS
from rvae_mri.prepare import Prepared
from rvae_mri.prepare.tissues import tissues_at
from rvae_mri.recipes.halving import Halving
from rvae_mri.recipes.hemispheres import Hemispheres

DEVIATIONS_A_MAD = 1.4826


class Standardised(NamedTuple):
    """One contrast: (X, Y, Z) each, and 0 outside the brain but for `spread`."""

    change: Tensor
    """The denoised scan less `expected`, in units of the tissue's intensity."""
    expected: Tensor
    """What healthy tissue, as against fluid, would show there."""
    spread: Tensor

    @property
    def z(self) -> Tensor:
        return self.change / self.spread


class Scan:
    """The scans are fine: on the working grid. What is smooth is coarse: on `halving.grid`.

    `positions_mm`, `tissues`, `hemispheres` and `share`, how much of each voxel is brain, are coarse.
    """

    def __init__(self, prepared: Prepared, settings: EvidenceSettings, device: torch.device):
        self.settings, self.spacing_mm, self.voxel_ml = settings, prepared.spacing_mm, prepared.grid.voxel_ml
        self.images = dict(zip(prepared.contrasts, torch.from_numpy(prepared.images).to(device), strict=True))
        self.brain = torch.from_numpy(prepared.brain).to(device)
        self.inside = self.brain.float()  # several times as fast to multiply by
        self.halving = Halving(prepared.grid, settings.halved_below_mm)
        self.share, self._picked = self.halving.shrink(self.inside), self.halving.pick(self.brain)
        self.positions_mm = torch.from_numpy(prepared.anatomy.positions(self.halving.grid)).to(device)
        self.tissues = tissues_at(self.positions_mm)
        self.hemispheres = Hemispheres(self.positions_mm, self.share, settings)
        self._standardised: dict[str, Standardised] = {}

    def __getitem__(self, contrast: str) -> Standardised:
        if contrast not in self._standardised:
            self._standardised[contrast] = self._standardise(contrast)
        return self._standardised[contrast]

    def coarse(self, fine: Tensor) -> Tensor:
        """The mean over the brain's voxels, of a volume that is 0 outside them."""
        return self.halving.shrink(fine) / self.share.clamp(min=1e-3)

    def fine(self, coarse: Tensor) -> Tensor:
        return self.halving.enlarge(coarse)

    def nearby(self, fine: Tensor, deviation_mm: float) -> Tensor:
        """A Gaussian blur, which is coarse."""
        return self.halving.blur(self.halving.shrink(fine), deviation_mm)

    def local_mean(self, coarse: Tensor, deviation_mm: float, weight: Tensor | None = None) -> Tensor:
        """Over the brain unless another weight is given, and 0 far from any voxel that counts."""
        weight = self.share if weight is None else weight
        total, count = self.halving.blur(torch.stack([coarse * weight, weight]), deviation_mm)
        return total / (count + 1e-3)

    def healthy_levels(
        self,
        coarse: Tensor,
        counted: Tensor,
        by: Tensor,
        ranges: Sequence[Sequence[float]],
        trimmed: bool,
    ) -> tuple[list[float], list[float]]:
        """The level and spread of a volume in each range of `by`, in the hemisphere where it varies less."""
        values, keys, x = self._sample(counted, coarse, by, self.positions_mm[0])
        values += self.settings.dither * (torch.arange(len(values), device=values.device) % 16 - 7.5) / 16
        spreads, levels = [], []
        for low, high in ranges:
            sides = [values[(keys >= low) & (keys <= high) & side] for side in (x > 0, x <= 0)]
            enough = [side for side in sides if len(side) >= self.settings.samples[1]]
            spread, level = min(map(self._trimmed if trimmed else _plain, enough or [coarse[self.share > 0]]))
            spreads.append(spread)
            levels.append(level)
        return levels, spreads

    def towards_fluid(self, contrasts: Sequence[str]) -> Tensor:
        """The mean change of these contrasts, each in the direction that fluid takes it."""
        total = torch.zeros_like(self.inside)
        for name in contrasts:
            total.add_(self[name].change, alpha=(1 if CONTRASTS[name].dark > 0 else -1) / len(contrasts))
        return total

    def restricted(self, adc_change: Tensor) -> Tensor:
        """From 0 to 1. With a high ADC, what is bright on DWI is no recent stroke."""
        return filters.gate(adc_change, self.settings.adc_excess, -self.settings.adc_width)

    def fluid_level(self, change: Tensor) -> float:
        prior, usual, least = self.settings.fluid_level
        (fluid,) = self._sample(self.tissues.fluid > prior, self.halving.pick(change))
        return float(fluid.median().nan_to_num(usual).clamp(min=least))

    @cached_property
    def fluid(self) -> Tensor:
        """Fine, from 0 to 1: what looks like fluid, on the contrasts in which that is dark if any."""
        dark = [name for name in self.images if CONTRASTS[name].dark < 0]
        change = self.towards_fluid(dark or [*self.images])
        return filters.gate(change / self.fluid_level(change), *self.settings.fluid_gate) * self.inside

    @cached_property
    def ventricles(self) -> Tensor:
        """Fine, from 0 to 1: the template's, and the fluid that adjoins them."""
        away_mm, (width_mm, sure_mm) = self.fine(self.tissues.ventricle_mm), self.settings.ventricle_edge_mm
        adjoining = filters.gate(away_mm, self.settings.ventricle_mm, -width_mm) * self.fluid
        return adjoining.masked_fill_(away_mm < sure_mm, 1)

    @cached_property
    def _grey_share(self) -> Tensor:
        (grey, white, *_), (added, least, blur_mm) = self.tissues, self.settings.grey_prior
        return self.local_mean((grey + added) / (grey + white + added), blur_mm, grey + white + least)

    def _standardise(self, contrast: str) -> Standardised:
        """Shading that both sides share is expected too."""
        settings, image = self.settings, self.images[contrast]
        if min(self.spacing_mm) < settings.noisy_below_mm:
            image = filters.median(image, filters.neighbourhood(self.spacing_mm))
        picked, (most_fluid, least_mm) = self.halving.pick(image).float(), settings.tissue
        tissue = self._picked & (self.tissues.fluid < most_fluid) & (self.tissues.depth_mm > least_mm)
        levels, spreads = self.healthy_levels(picked, tissue, self._grey_share, settings.grey_ranges, True)
        spreads[0] = min(spreads[:2])  # white matter varies least, unless it is diseased
        spreads = [(spread**2 + settings.least_spread**2) ** 0.5 for spread in spreads]
        level, spread = (interpolate(self._grey_share, settings.grey_shares, v) for v in (levels, spreads))
        z = (picked - level) / spread
        shading = self.hemispheres.mean(z, settings.shading_mm, tissue & (z.abs() < settings.healthy_z))
        level += spread * self.hemispheres.both(shading.amin(0).clamp(min=0))
        expected = self.fine(level).mul_(self.inside)
        return Standardised((image * self.inside).sub_(expected), expected, self.fine(spread))

    def _sample(self, counted: Tensor, *volumes: Tensor) -> list[Tensor]:
        stride = counted.numel() // self.settings.samples[0] | 1
        chosen = stride * (counted & self._picked).flatten()[::stride].nonzero()[:, 0]
        return [volume.flatten().index_select(0, chosen) for volume in volumes]

    def _trimmed(self, values: Tensor) -> tuple[float, float]:
        """Lesions widen the spread one way and fluid the other, so it is the lesser of two, without tails."""
        kept = values
        for _ in range(self.settings.trimmings):
            level = kept.median()
            offsets = kept - level
            spread = DEVIATIONS_A_MAD * offsets.abs().median().minimum(offsets[offsets >= 0].median())
            kept = values[(values - level).abs() <= self.settings.healthy_z * spread]
        return float(spread), float(level)


def interpolate(at: Tensor, knots: Sequence[float], values: Sequence[float]) -> Tensor:
    """Linear between the knots, and level beyond them."""
    result = torch.full_like(at, values[0])
    for (start, stop), (low, high) in zip(pairwise(knots), pairwise(values), strict=True):
        result.add_(at.clamp(start, stop) - start, alpha=(high - low) / (stop - start))
    return result


def _plain(values: Tensor) -> tuple[float, float]:
    level = values.median()
    return DEVIATIONS_A_MAD * float((values - level).abs().median()), float(level)
