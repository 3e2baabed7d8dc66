"""Lesions like real ones, painted onto training patches: ragged, textured, and bounded by the anatomy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn.functional import interpolate, pad

from rvae_mri.contrasts import CONTRASTS
from rvae_mri.filters import step
from rvae_mri.simulate.outliers import between, offsets_from_random_voxel

MOST_LESIONS = 3
CHANCE_OF_EACH = 0.65
CHANCE_SPARING_FLUID = 0.7
CHANCE_SPARING_CORTEX = 0.5
CHANCE_OF_CORE = 0.3
CHANCE_OF_DARK = 0.25  # where both kinds are sought; dark ones are then all cavities
CHANCE_OF_CAVITY = 0.5
FAINTEST_Z = 2.7
STRONGEST = 1.2  # in units of the tissue's intensity
EDGE_STEEPNESS = (3, 15)
DARKEST = 0.03


@dataclass(frozen=True)
class Draws:
    """Random numbers for each patch of a batch, shaped to broadcast over (batch, channel, rows, columns)."""

    patches: Tensor
    generator: Generator

    def uniform(self, channels: int = 1) -> Tensor:
        return torch.rand(
            len(self.patches), channels, 1, 1, generator=self.generator, device=self.patches.device
        )

    def log_uniform(self, limits: tuple[float, float], channels: int = 1) -> Tensor:
        return limits[0] * (limits[1] / limits[0]) ** self.uniform(channels)

    def normal(self, channels: int, cells: int = 1) -> Tensor:
        """Constant over a patch, or smooth over each of `cells` × `cells` parts of it."""
        shape = (len(self.patches), channels, cells, cells)
        coarse = torch.randn(shape, generator=self.generator, device=self.patches.device)
        if cells == 1:
            return coarse
        # Bilinear interpolation, as two small products.
        knots = torch.eye(cells, device=coarse.device)[None]
        spread = interpolate(knots, self.patches.shape[-1], mode="linear")[0]
        return spread.T @ (coarse @ spread)


class Canvas(NamedTuple):
    """Patches to paint on. All but `images` broadcast over (batch, channel, rows, columns)."""

    images: Tensor  # (batch, contrast, slice, rows, columns), 0 outside the brain and in absent contrasts
    present: Tensor  # which contrasts each patch has
    spread: Tensor  # of healthy tissue, in each contrast
    tissue: Tensor  # from 0 to 1: not fluid
    free: Tensor  # 0 on ventricles for dark lesions, and for bright ones where artefacts are usual: (…, 2, …)
    spacing_mm: Tensor  # of the pixels, and of the slices: (batch, 2, 1, 1)


class LesionPainter:
    """Paints lesions with radii log-uniform over `radius_mm` onto `fraction` of the patches."""

    def __init__(
        self,
        contrasts: Sequence[str],
        polarity: str,
        radius_mm: tuple[float, float],
        fraction: float,
        device: torch.device,
    ):
        def column(values: Sequence[float]) -> Tensor:
            return torch.tensor(values, device=device)[:, None, None]

        self._radius_mm, self._fraction = radius_mm, fraction
        self._chance_of_dark = {"bright": 0, "dark": 1, "both": CHANCE_OF_DARK}[polarity]
        self._bright = column([CONTRASTS[name].bright for name in contrasts])
        self._fluid = column(
            [CONTRASTS[name].dark * (1 if CONTRASTS[name].dark > 0 else 0.5) for name in contrasts]
        )
        self._is_t1 = column([float(name == "t1") for name in contrasts])

    def __call__(self, canvas: Canvas, generator: Generator) -> tuple[Tensor, Tensor]:
        """The painted images, and each middle slice's (batch, 2, rows, columns) label: bright, then dark."""
        images, draws, middle = canvas.images, Draws(canvas.images, generator), canvas.images.shape[2] // 2
        dark = draws.uniform() < self._chance_of_dark
        free = canvas.free[:, 1:].where(dark, canvas.free[:, :1])
        depth = self._depth(canvas.tissue * free > 0.8, canvas.spacing_mm, images.shape[2], draws)
        share = step(depth * between(EDGE_STEEPNESS, draws.uniform())) * free
        share *= canvas.tissue.where((draws.uniform() < CHANCE_SPARING_FLUID) & ~dark, 1)
        # Oedema and gliosis follow white matter, and take the cortex only near their middle.
        t1 = (images[:, :, middle] * self._is_t1).sum(1, keepdim=True)
        cavity = dark & (draws.uniform() < CHANCE_OF_CAVITY + (self._chance_of_dark < 1))
        sparing = (draws.uniform() < CHANCE_SPARING_CORTEX) & ~cavity & (t1 > 0)
        share *= step(20 * (t1 - 0.97 + 0.5 * depth.clamp(min=0).square())).where(sparing, 1)

        centre = images[:, :, middle]
        smooth = _blurred(centre)
        # A lesion wipes out some of the anatomy under it but none of the noise, which would give it away.
        oedema = draws.uniform() * (1 - smooth) + self._oedema(canvas, depth[:, middle, None], draws)
        change = self._tissue_loss(smooth, cavity, draws).where(dark, oedema)
        change = change.maximum((DARKEST - centre).clamp(max=0)) * canvas.present
        label = step(12 * (share[:, middle, None] - 0.45)) * (free > 0)
        painted = images.addcmul(images.sign().abs_().mul_(share[:, None]), change[:, :, None])
        return painted, torch.cat([label * ~dark, label * dark], 1)

    def _depth(self, seeds: Tensor, spacing_mm: Tensor, slices: int, draws: Draws) -> Tensor:
        """(batch, slice, rows, columns): 1 at the centre of a lesion, 0 at its edge, negative outside."""
        pixel_mm, slice_mm = spacing_mm.chunk(2, 1)
        rows, columns = offsets_from_random_voxel(seeds, draws.generator, MOST_LESIONS)
        radius = (draws.log_uniform(self._radius_mm, MOST_LESIONS) / pixel_mm).clamp(min=1)
        aspect = draws.log_uniform((0.55, 1.8), MOST_LESIONS)
        warp = 0.25 * draws.normal(2, 6)
        rows, columns = rows / radius + warp[:, :1], columns / radius + warp[:, 1:]
        rows = rows + between((-0.7, 0.7), draws.uniform(MOST_LESIONS)) * columns
        in_plane = (rows * aspect).square() + (columns / aspect).square()

        steps = (torch.arange(slices, device=seeds.device) - slices // 2) * slice_mm / pixel_mm
        across = (steps / radius + between((-0.6, 0.6), draws.uniform(MOST_LESIONS))).square()
        present = (draws.uniform(MOST_LESIONS) < CHANCE_OF_EACH) & (draws.uniform() < self._fraction)
        across = across.where(present, 1e4).transpose(2, 3)[..., None]
        distance = (in_plane[:, :, None] + across).amin(1).sqrt()
        ragged = 1 + 0.18 * draws.normal(1, 10) + 0.07 * draws.normal(slices, 22)
        return 1 - distance * ragged.clamp(min=0.3)

    def _oedema(self, canvas: Canvas, depth: Tensor, draws: Draws) -> Tensor:
        """What a bright lesion adds to each contrast. One that shows it best leads, and the others vary."""
        kind, contrasts = self._bright, len(self._bright)
        rank = (kind.abs() + 0.1 * draws.uniform(contrasts)) * canvas.present
        leads = rank == rank.amax(1, keepdim=True)
        faintest = FAINTEST_Z * (canvas.spread * leads).sum(1, keepdim=True) + 0.01
        strength = faintest * (STRONGEST / faintest) ** draws.uniform()
        follower = kind * (0.2 + 0.75 * strength) * between((0.3, 1.8), draws.uniform(contrasts))
        follower += (1 - kind.abs()) * between((-0.1, 0.25), draws.uniform(contrasts))
        leader = kind.sign() * (kind.abs() * strength).maximum(faintest / 2)
        change = leader.where(leads, follower) * (
            1 + 0.25 * draws.normal(1, 8) + 0.1 * draws.normal(contrasts, 20)
        )

        inside = depth - between((0.2, 0.7), draws.uniform()) + 0.15 * draws.normal(1, 12)
        core = step(20 * inside) * (draws.uniform() < CHANCE_OF_CORE)
        necrosis = self._fluid * draws.uniform(contrasts) + kind * strength * draws.uniform() * (
            kind * self._fluid < 0
        )
        return change.lerp(necrosis, core)

    def _tissue_loss(self, smooth: Tensor, cavity: Tensor, draws: Draws) -> Tensor:
        """What a dark lesion adds: tissue turns to fluid, nearly all of it in a cavity."""
        fluid = 1 + self._fluid * between((1.3, 1.8), draws.uniform(len(self._fluid)))
        amount = draws.uniform()
        lost = between((0.75, 1.1), amount).where(cavity, between((0.25, 0.75), amount))
        change = (lost * (1 + 0.15 * draws.normal(1, 12))).clamp(max=1) * (fluid - smooth)
        return change * (change * self._fluid > 0)


def _blurred(x: Tensor) -> Tensor:
    """The 3×3 mean; several times faster on a CPU than `avg_pool2d`."""
    x = pad(x, (1, 1, 1, 1), mode="replicate")
    x = x[..., :-2] + x[..., 1:-1] + x[..., 2:]
    return (x[..., :-2, :] + x[..., 1:-1, :] + x[..., 2:, :]) / 9
