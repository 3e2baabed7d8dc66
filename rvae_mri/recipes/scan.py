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
from rvae_mri.recipes.hemispheres import Hemispheres

SAMPLE_SIZE = 150_000
FEWEST_SAMPLES = 30
GREY_SHARES = {0.1: (0, 0.2), 0.45: (0.3, 0.6), 0.8: (0.65, 1)}
"""White matter, mixed tissue and grey matter: each one's usual share of grey, and its range."""
NOISY_BELOW_MM = 1.9
HEALTHY_Z = 2.5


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
    def __init__(self, prepared: Prepared, settings: EvidenceSettings, device: torch.device):
        self.settings, self.spacing_mm, self.voxel_ml = settings, prepared.spacing_mm, prepared.grid.voxel_ml
        self.images = dict(zip(prepared.contrasts, torch.from_numpy(prepared.images).to(device), strict=True))
        self.brain = torch.from_numpy(prepared.brain).to(device)
        self.positions_mm = torch.from_numpy(prepared.anatomy.positions(prepared.grid)).to(device)
        self.tissues = tissues_at(self.positions_mm)
        self.hemispheres = Hemispheres(self.positions_mm, self.brain)
        self._standardised: dict[str, Standardised] = {}

    def __getitem__(self, contrast: str) -> Standardised:
        if contrast not in self._standardised:
            self._standardised[contrast] = self._standardise(contrast)
        return self._standardised[contrast]

    def blur(self, volume: Tensor, deviation_mm: float) -> Tensor:
        return filters.blur(volume.float(), deviation_mm, self.spacing_mm)

    def local_mean(self, volume: Tensor, deviation_mm: float) -> Tensor:
        return filters.local_mean(volume, self.brain, deviation_mm, self.spacing_mm)

    def sample(self, volume: Tensor, counted: Tensor) -> Tensor:
        stride = self.brain.numel() // (3 * SAMPLE_SIZE) | 1
        return volume.flatten()[::stride][counted.flatten()[::stride]]

    def healthy_levels(
        self,
        volume: Tensor,
        counted: Tensor,
        by: Tensor,
        ranges: Sequence[tuple[float, float]],
        trimmed: bool = True,
    ) -> tuple[list[float], list[float]]:
        """The level and spread of `volume` in each range of `by`, in the hemisphere where it varies less."""
        values, keys, x = (self.sample(part, counted) for part in (volume, by, self.positions_mm[0]))
        # Scans stored in few grey levels would otherwise have medians that jump from one level to the next.
        values = values + 0.02 * (torch.arange(len(values), device=values.device) % 16 - 7.5) / 16
        spreads, levels = [], []
        for low, high in ranges:
            sides = [values[(keys >= low) & (keys <= high) & side] for side in (x > 0, x <= 0)]
            enough = [side for side in sides if len(side) >= FEWEST_SAMPLES]
            spread, level = min(map(_trimmed if trimmed else _plain, enough or [volume[self.brain]]))
            spreads.append(spread)
            levels.append(level)
        return levels, spreads

    def towards_fluid(self, contrasts: Sequence[str]) -> Tensor:
        """The mean change of these contrasts, each in the direction that fluid takes it."""
        signed = [self[name].change * (1 if CONTRASTS[name].dark > 0 else -1) for name in contrasts]
        return sum(signed[1:], signed[0]) / len(signed)

    def fluid_level(self, change: Tensor) -> float:
        fluid = self.sample(change, self.brain & (self.tissues.fluid > 0.8))
        return float(fluid.median().nan_to_num(0.7).clamp(min=0.5))

    @cached_property
    def fluid(self) -> Tensor:
        """From 0 to 1: what looks like fluid, on the contrasts in which that is dark if there are any."""
        change = self.towards_fluid(
            [name for name in self.images if CONTRASTS[name].dark < 0] or [*self.images]
        )
        return filters.step(15 * (change / self.fluid_level(change) - 0.5))

    @cached_property
    def ventricles(self) -> Tensor:
        """From 0 to 1: the template's, and the fluid that adjoins them."""
        away_mm = self.tissues.ventricle_mm
        return (filters.step(1.5 * (self.settings.ventricle_mm - away_mm)) * self.fluid).maximum(away_mm < 1)

    @cached_property
    def _grey_share(self) -> Tensor:
        grey, white = self.tissues.grey, self.tissues.white
        share = (grey + 0.02) / (grey + white + 0.02)
        return filters.local_mean(share, grey + white + 0.01, 1.5, self.spacing_mm)

    def _standardise(self, contrast: str) -> Standardised:
        """Shading that both sides share is expected too."""
        image = self.images[contrast].float()
        if min(self.spacing_mm) < NOISY_BELOW_MM:
            image = filters.median(image, filters.neighbourhood(self.spacing_mm))
        tissue = self.brain & (self.tissues.fluid < 0.25) & (self.tissues.depth_mm > 3)
        levels, spreads = self.healthy_levels(image, tissue, self._grey_share, list(GREY_SHARES.values()))
        spreads[0] = min(spreads[:2])  # white matter varies least, unless it is diseased
        spreads = [(spread**2 + self.settings.least_spread**2) ** 0.5 for spread in spreads]
        level, spread = (interpolate(self._grey_share, list(GREY_SHARES), v) for v in (levels, spreads))
        z = (image - level) / spread
        shading = self.hemispheres.mean(z, self.settings.shading_mm, tissue & (z.abs() < HEALTHY_Z))
        level += spread * self.hemispheres.both(shading.amin(0).clamp(min=0))
        return Standardised((image - level) * self.brain, level * self.brain, spread)


def interpolate(at: Tensor, knots: Sequence[float], values: Sequence[float]) -> Tensor:
    """Linear between the knots, and level beyond them."""
    result = torch.full_like(at, values[0])
    for (start, stop), (low, high) in zip(pairwise(knots), pairwise(values), strict=True):
        result.add_(at.clamp(start, stop) - start, alpha=(high - low) / (stop - start))
    return result


def _plain(values: Tensor) -> tuple[float, float]:
    level = values.median()
    return 1.4826 * float((values - level).abs().median()), float(level)


def _trimmed(values: Tensor) -> tuple[float, float]:
    """Lesions widen the spread one way and fluid the other, so it is the lesser of two, without the tails."""
    kept = values
    for _ in range(4):
        level = kept.median()
        offsets = kept - level
        spread = 1.4826 * offsets.abs().median().minimum(offsets[offsets >= 0].median())
        kept = values[(values - level).abs() <= HEALTHY_Z * spread]
    return float(spread), float(level)
