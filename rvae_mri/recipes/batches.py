"""From stored patches to what one step of the default method learns from."""

from typing import NamedTuple

from torch import Generator, Tensor

from rvae_mri.config import Settings
from rvae_mri.recipes.examples import SLICES, Context, Patches
from rvae_mri.recipes.painting import Canvas, Draws, LesionPainter

GAIN_DEVIATION = 0.03


class LesionBatch(NamedTuple):
    painted: Tensor  # the network's input: slices with simulated lesions, then their context
    original: Tensor  # x: the middle slice before painting
    present: Tensor  # its contrasts
    simulated: Tensor  # s: where each kind of lesion was painted
    suspected: Tensor  # π: where the evidence finds each kind
    weight: Tensor  # w: how far the voxel is trusted as healthy


def make_batch(
    patches: Patches, paint: LesionPainter, settings: Settings, generator: Generator
) -> LesionBatch:
    """Some contrasts are dropped, the rest get a random gain and shading, and lesions are painted on."""
    draws, contrasts, middle = Draws(patches.images, generator), patches.images.shape[1], SLICES // 2
    measured = (patches.spread > 0).sum((2, 3), keepdim=True)
    spread = patches.spread.sum((2, 3), keepdim=True) / measured.clamp(min=1)
    present = _dropped(
        measured > 0, settings.lesions.dropout_fraction * settings.preparation.is_ragged, draws
    )
    gain = 1 + GAIN_DEVIATION * (draws.normal(contrasts) + draws.normal(contrasts, 2))
    images = patches.images * (gain * present)[:, :, None]
    canvas = Canvas(images, present, spread, patches.tissue, patches.free, patches.spacing_mm)
    painted, simulated = paint(canvas, generator)
    seen = painted.flatten(1, 2)
    if settings.network.anatomy:
        excuse = patches.excuse * (present == (measured > 0))[:, :1]  # it came from the first contrast
        context = Context(patches.expected, patches.spread, patches.mirror * present, excuse, patches.place)
        seen = context.beside(painted[:, :, middle], 1, seen)
    return LesionBatch(seen, images[:, :, middle], present, simulated, patches.suspected, patches.weight)


def _dropped(present: Tensor, fraction: float, draws: Draws) -> Tensor:
    """In `fraction` of the patches each contrast has an even chance, and the luckiest always stays."""
    luck = (draws.uniform(present.shape[1]) + 1) * present
    return present & ((draws.uniform() >= fraction) | (luck > 1.5) | (luck == luck.amax(1, keepdim=True)))
