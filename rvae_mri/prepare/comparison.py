"""What the template, where it now lies, predicts of a subject's scans, and how far each place is trusted."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from rvae_mri import filters
from rvae_mri.config import PreparationSettings
from rvae_mri.geometry import Array, Grid


@dataclass(frozen=True)
class Level:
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


class Comparison(NamedTuple):
    """Each is (channel, X, Y, Z), in deviations, with the outline last."""

    predicted: Tensor
    residual: Tensor
    weight: Tensor


class Target:
    """A level's scans, blurred. They stay the same while the template moves."""

    def __init__(self, level: Level, blur_mm: float, settings: PreparationSettings):
        images = filters.blur(level.images, blur_mm, level.spacing_mm)
        self.level, self.settings, self.outline = level, settings, images[-1]
        self.scans = images[:-1] / self.outline.clamp(min=settings.fit_least[0])
        self.core = self.outline > settings.fit_inside[0]
        self.counted = (2 * self.outline - 1).clamp(min=0) * level.seen

    def compare(self, priors: Tensor, supple: Tensor | None = None) -> Comparison:
        """Weights are Cauchy's. For a warp, wide misfits lose more, except fluid where it is `supple`."""
        settings, cover, least = self.settings, priors.sum(0), self.settings.fit_least[1]
        inside = self.core & (cover > settings.fit_inside[1])
        shares = (priors + least).div_(cover + 3 * least)
        intensities, spread = self._intensities(shares, inside)
        predicted = torch.tensordot(intensities.T, shares, 1)
        residual = (self.scans / spread[:, None, None, None]).sub_(predicted)
        error = residual.square().sum(0)
        weight = _cauchy(error, settings.fit_cauchy[0])
        if supple is not None:
            (lesion_mm, halving), (cosine, power) = settings.warp_lesion, settings.warp_fluid
            wide = filters.blur(residual * inside, lesion_mm, self.level.spacing_mm).square_().sum(0)
            wetter = torch.tensordot(normalize(intensities[2] - intensities[1], dim=0), residual, 1)
            weight = (weight * _cauchy(wide.square_(), halving**2)).lerp_(
                weight.log().mul_(power).exp_(), supple * (wetter > cosine * error.sqrt())
            )
        weight = weight.mul_(self.counted).mul_(cover)
        gap = (self.outline - cover)[None] / settings.fit_outline_spread
        outline_weight = self.level.seen * _cauchy(gap.square(), settings.fit_cauchy[1])
        return Comparison(
            torch.cat([predicted, cover[None] / settings.fit_outline_spread]),
            torch.cat([residual, gap]),
            torch.cat([weight.expand_as(residual), outline_weight]),
        )

    def _intensities(self, shares: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
        """Each tissue's (3, contrast) intensity in deviations, and each contrast's deviation, robustly."""
        stride, rounds = self.settings.fit_sampling
        chosen = torch.cat(
            [inside.flatten().nonzero()[::stride, 0], inside.new_zeros(1).long()]
        )  # never none
        design, values = (part.flatten(1).index_select(1, chosen) for part in (shares, self.scans))
        weighted, ridge = design, 1e-3 * torch.eye(3, device=design.device)
        for _ in range(rounds):
            intensities = torch.linalg.solve(weighted @ design.T + ridge, weighted @ values.T)
            errors = values - intensities.T @ design
            spread = (1.48 * errors.abs().median(1).values).clamp(min=self.settings.fit_least[2])
            weighted = design * _cauchy(
                (errors / spread[:, None]).square().mean(0), self.settings.fit_cauchy[2]
            )
        spread = spread * len(values) ** 0.5
        return intensities / spread, spread


def _cauchy(squared: Tensor, halving: float) -> Tensor:
    return (squared / halving).add_(1).reciprocal_()
