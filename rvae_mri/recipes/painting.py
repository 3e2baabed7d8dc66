"""Lesions like real ones, painted onto training patches: ragged, textured, and bounded by the anatomy."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Generator, Tensor
from torch.nn.functional import interpolate, pad

from rvae_mri.contrasts import CONTRASTS, signatures
from rvae_mri.simulate.outliers import between, offsets_from_random_voxel

MOST_LESIONS = 3
CHANCE_OF_EACH = 0.65
CHANCE_SPARING_FLUID = 0.7
CHANCE_SPARING_CORTEX = 0.5
CHANCE_OF_CORE = 0.3
STRENGTH = (0.18, 1.2)  # in units of the tissue's intensity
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
        return coarse if cells == 1 else interpolate(coarse, self.patches.shape[-2:], mode="bilinear")


class LesionPainter:
    """Paints lesions with radii log-uniform over `radius_mm` onto `fraction` of the patches."""

    def __init__(
        self,
        contrasts: Sequence[str],
        polarity: str,
        radius_mm: tuple[float, float],
        spacing_mm: Sequence[float],
        fraction: float,
        device: torch.device,
    ):
        pixel_mm, slice_mm = min(spacing_mm), max(spacing_mm)
        self._radius = (radius_mm[0] / pixel_mm, radius_mm[1] / pixel_mm)
        self._slice_step, self._fraction = slice_mm / pixel_mm, fraction
        self._kinds = torch.tensor(list(signatures(contrasts, polarity).values()), device=device)
        fluid = [CONTRASTS[name].dark for name in contrasts]
        self._fluid_side = 1 if fluid[0] > 0 else -1
        self._core = torch.tensor([v * (1.4 if v > 0 else 0.5) for v in fluid], device=device)[:, None, None]
        self._t1 = contrasts.index("t1") if "t1" in contrasts else None

    def __call__(self, images: Tensor, brain: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        """The painted patches, and the lesion label of each middle slice, from 0 to 1.

        `images` is (batch, contrast, slice, rows, columns), and `brain` is the same without the contrasts.
        """
        draws, middle = Draws(images, generator), images.shape[2] // 2
        centre = images[:, :, middle]
        tissue = torch.sigmoid(15 * (0.3 - self._fluid_side * (images[:, 0] - 1))) * brain
        depth = self._depth(tissue[:, middle, None] > 0.8, images.shape[2], draws)
        share = torch.sigmoid((depth * between(EDGE_STEEPNESS, draws.uniform())).clamp(min=-20))
        share *= torch.where(draws.uniform() < CHANCE_SPARING_FLUID, tissue, brain)
        if self._t1 is not None:  # oedema follows white matter, and takes the cortex only near its middle
            white = torch.sigmoid(20 * (images[:, self._t1] - 0.97 + 0.5 * depth.clamp(min=0).square()))
            share *= torch.where(draws.uniform() < CHANCE_SPARING_CORTEX, white, 1.0)
        # A lesion wipes out some of the anatomy under it but none of the noise, which would give it away.
        wiped = draws.uniform() * (1 - _blurred(centre))
        change = wiped + self._change(depth[:, middle, None], draws)
        change = change.maximum((DARKEST - centre).clamp(max=0))
        label = torch.sigmoid(12 * (share[:, middle, None] - 0.45)) * brain[:, middle, None]
        return images.addcmul(share[:, None], change[:, :, None]), label

    def _depth(self, tissue: Tensor, slices: int, draws: Draws) -> Tensor:
        """(batch, slice, rows, columns): 1 at the centre of a lesion, 0 at its edge, negative outside."""
        rows, columns = offsets_from_random_voxel(tissue, draws.generator, MOST_LESIONS)
        radius = draws.log_uniform(self._radius, MOST_LESIONS)
        aspect = draws.log_uniform((0.55, 1.8), MOST_LESIONS)
        warp = 0.25 * draws.normal(2, 6)
        rows, columns = rows / radius + warp[:, :1], columns / radius + warp[:, 1:]
        rows = rows + between((-0.7, 0.7), draws.uniform(MOST_LESIONS)) * columns
        in_plane = (rows * aspect).square() + (columns / aspect).square()

        steps = (torch.arange(slices, device=tissue.device) - slices // 2) * self._slice_step
        across = (steps / radius + between((-0.6, 0.6), draws.uniform(MOST_LESIONS))).square()
        present = (draws.uniform(MOST_LESIONS) < CHANCE_OF_EACH) & (draws.uniform() < self._fraction)
        across = across.where(present, 1e4).transpose(2, 3)[..., None]
        distance = (in_plane[:, :, None] + across).amin(1).sqrt()
        return 1 - distance * (1 + 0.18 * draws.normal(1, 10) + 0.07 * draws.normal(slices, 22)).clamp(
            min=0.3
        )

    def _change(self, depth: Tensor, draws: Draws) -> Tensor:
        """What a lesion adds to each contrast. One that shows it best leads, and the others vary about it."""
        contrasts = self._kinds.shape[1]
        kind = self._kinds[(draws.uniform().flatten() * len(self._kinds)).long()][..., None, None]
        rank = (kind.abs() == 1) + draws.uniform(contrasts)
        strength = draws.log_uniform(STRENGTH)
        follower = kind * (0.2 + 0.75 * strength) * between((0.3, 1.8), draws.uniform(contrasts))
        follower += (1 - kind.abs()) * between((-0.1, 0.25), draws.uniform(contrasts))
        change = torch.where(rank == rank.amax(1, keepdim=True), kind * strength, follower)
        change = change * (1 + 0.25 * draws.normal(1, 8) + 0.1 * draws.normal(contrasts, 20))

        inside = depth - between((0.3, 0.7), draws.uniform()) + 0.15 * draws.normal(1, 12)
        core = torch.sigmoid((20 * inside).clamp(min=-20)) * (draws.uniform() < CHANCE_OF_CORE)
        fluid = self._core * draws.uniform(contrasts) + kind * strength * draws.uniform() * (
            kind * self._core < 0
        )
        return change.lerp(fluid, core)


def _blurred(x: Tensor) -> Tensor:
    """The 3×3 mean; several times faster on a CPU than `avg_pool2d`."""
    x = pad(x, (1, 1, 1, 1), mode="replicate")
    x = x[..., :-2] + x[..., 1:-1] + x[..., 2:]
    return (x[..., :-2, :] + x[..., 1:-1, :] + x[..., 2:, :]) / 9


def vary_scanner(images: Tensor, brain: Tensor, generator: Generator) -> Tensor:
    """Give each contrast of each patch a random tissue contrast, gain and bias field."""
    draws, contrasts = Draws(images, generator), images.shape[1]
    stretch = (0.15 * draws.normal(contrasts)).exp()[:, :, None]
    field = (1 + 0.04 * draws.normal(contrasts) + 0.05 * draws.normal(contrasts, 2))[:, :, None]
    return (images * stretch).add_(1 - stretch).mul_(field).mul_(brain[:, None])
