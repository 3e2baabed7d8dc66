"""Which training voxels are probably lesions, and so must not be learnt as healthy.

A robust loss lowers the weight of what the model explains badly. A new model explains everything badly, and
soon explains common lesions well, so here the weights start from what is known of lesions without a model.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rvae_mri.config import Settings
from rvae_mri.contrasts import CONTRASTS, signatures
from rvae_mri.scoring import filters
from rvae_mri.scoring.heatmap import project

CERTAIN_Z = 2.7
"""Voxels this deviant stay outliers whatever the network says, or it would learn small lesions away."""
POSSIBLE_Z = 1.5
"""Voxels this deviant are not trusted next to a lesion."""
HEAD_CUT = 0.5
MIRROR_TOLERANCE_MM = 10.0
NEIGHBOURS = (3, 3, 3)
LEAST_SPREAD = 0.03
SAMPLE_SIZE = 50_000


class Suspicion(NamedTuple):
    lesion: Tensor
    """The probability that a voxel is in a lesion."""
    weight: Tensor
    """How much it counts as healthy tissue."""


def suspect(images: Tensor, brain: Tensor, head: Tensor | None, settings: Settings) -> Suspicion:
    """From one subject's scans and, once there is one, the head's probability."""
    z = deviation(images, brain, settings)
    lesion = _soft_step(4 * (z - CERTAIN_Z))
    if head is not None:
        lesion = lesion.maximum(_soft_step(15 * (filters.median(head, NEIGHBOURS) - HEAD_CUT)))
    lesion *= brain
    rim = filters.dilate(lesion, NEIGHBOURS) * _soft_step(4 * (z - POSSIBLE_Z))
    return Suspicion(lesion, (1 - lesion.maximum(rim)) * brain)


def deviation(images: Tensor, brain: Tensor, settings: Settings) -> Tensor:
    """How lesion-like each voxel's intensity is, in deviations of the subject's healthy tissue.

    On FLAIR and DWI nothing healthy is as bright as a lesion. Elsewhere fluid looks like one, but fluid has
    its like on the other side of the brain, so only what the mirror image lacks is counted.
    """
    contrasts, spacing_mm = settings.preparation.contrasts, settings.preparation.spacing_mm
    assert spacing_mm != "auto"
    telling = [i for i, name in enumerate(contrasts) if CONTRASTS[name].bright > 0 > CONTRASTS[name].dark]
    scores = []
    for kind, signature in signatures(contrasts, settings.lesions.polarity).items():
        if kind == "bright" and telling:
            scores += [_standardised(images[i].float(), brain) for i in telling]
        else:
            scores.append(
                _asymmetry(_standardised(project(images - 1, signature) * brain, brain), brain, spacing_mm)
            )
    return torch.stack(scores).amax(0)


def _standardised(volume: Tensor, brain: Tensor) -> Tensor:
    """Median-filtered z-scores. Lesions widen the spread upwards and fluid downwards, so the level and the
    spread leave out the high tail, and the spread is the lesser of the two-sided and the upper one."""
    smooth = filters.median(volume, NEIGHBOURS)
    values = smooth[brain]
    values = values[:: len(values) // SAMPLE_SIZE + 1]
    # Scans stored in few grey levels would otherwise have medians that jump from one level to the next.
    values = values + LEAST_SPREAD * (torch.arange(len(values), device=values.device) % 16 - 7.5) / 16
    kept = values
    for _ in range(3):
        level = kept.median()
        offsets = kept - level
        spread = (1.4826 * offsets.abs().median().minimum(offsets[offsets >= 0].median())).clamp(
            min=LEAST_SPREAD
        )
        kept = values[values < level + 3 * spread]
    return (smooth - level) / spread


def _asymmetry(z: Tensor, brain: Tensor, spacing_mm: Sequence[float]) -> Tensor:
    """What `z` has above anything near its mirror position; nothing where that lies outside the brain."""
    widths = [2 * round(MIRROR_TOLERANCE_MM / 2 / mm) + 1 for mm in spacing_mm]
    middle = brain.nonzero()[:, 0].float().mean()
    mirrored = (2 * middle - torch.arange(len(z), device=z.device)).round().long().clamp(0, len(z) - 1)
    return z - filters.dilate(z.where(brain, z.max()), widths)[mirrored].clamp(min=0)


def _soft_step(x: Tensor) -> Tensor:
    return x.clamp(min=-20).sigmoid()  # lower values would make denormal floats, which are slow
