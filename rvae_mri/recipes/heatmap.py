"""From a reconstruction to one lesion score a voxel."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rvae_mri.config import Settings
from rvae_mri.contrasts import signatures
from rvae_mri.inference import filters
from rvae_mri.inference.median import median_filter
from rvae_mri.inference.prediction import Prediction

CLEAR_EXCESS = 0.3
"""Past about this share of the tissue's intensity, a larger residual is no more evidence of a lesion."""


def heatmap(images: Tensor, brain: Tensor, prediction: Prediction, settings: Settings) -> Tensor:
    """(X, Y, Z), 0 outside the brain.

    With a lesion head it runs from 0 to 1, and is high only where the head and the residual agree. Without
    one it is the residual, in units of normalised intensity.
    """
    widths = settings.scoring.median_voxels
    assert widths != "auto"
    residual = (images - prediction.healthy) * brain
    if settings.network.kind == "larsen":
        score = excess(residual[:1], settings.preparation.contrasts[:1], settings.lesions.polarity)
        return torch.from_numpy(median_filter(score.cpu().numpy(), widths, brain.cpu().numpy()))
    score = excess(residual, settings.preparation.contrasts, settings.lesions.polarity)
    if prediction.lesion is not None:
        score = prediction.lesion * torch.tanh(score / CLEAR_EXCESS)
    return filters.median(score, widths) * brain


def excess(residual: Tensor, contrasts: Sequence[str], polarity: str) -> Tensor:
    """How far each voxel departs in the direction of a lesion; 0 where it departs the other way."""
    along = [project(residual, signature) for signature in signatures(contrasts, polarity).values()]
    return torch.stack(along).amax(0).clamp_(min=0)


def project(residual: Tensor, signature: Sequence[float]) -> Tensor:
    """Sum over the contrasts, each counting by the square of its change, as weak ones are mostly noise."""
    weights = torch.tensor([change * abs(change) for change in signature], device=residual.device)
    return torch.tensordot(weights, residual.float(), 1)
