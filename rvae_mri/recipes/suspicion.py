"""Which training voxels are probably lesions, and so must not be learnt as healthy.

A robust loss lowers the weight of what the model explains badly. A new model explains everything badly, and
soon explains common lesions well, so here the weights start from what is known of lesions without a model.
"""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from rvae_mri.inference import filters
from rvae_mri.recipes.deviation import CERTAIN_Z

POSSIBLE_Z = 1.5
"""Voxels this deviant are not trusted next to a lesion."""
HEAD_CUT = 0.7
"""Well above one half: at that, each round takes in more bright cortex than the last."""


class Suspicion(NamedTuple):
    lesion: Tensor
    """The probability that a voxel is in a lesion."""
    weight: Tensor
    """How much it counts as healthy tissue."""


def suspect(z: Tensor, brain: Tensor, head: Tensor | None, spacing_mm: Sequence[float]) -> Suspicion:
    """From one subject's `deviation` and, once there is one, the head's probability.

    The head can add suspects but cannot clear the most deviant voxels, or it would learn small lesions away.
    """
    nearby = filters.neighbourhood(spacing_mm)
    lesion = _soft_step(4 * (z - CERTAIN_Z))
    if head is not None:
        lesion = lesion.maximum(_soft_step(15 * (filters.median(head, nearby) - HEAD_CUT)))
    lesion *= brain
    rim = filters.dilate(lesion, nearby) * _soft_step(4 * (z - POSSIBLE_Z))
    return Suspicion(lesion, (1 - lesion.maximum(rim)) * brain)


def _soft_step(x: Tensor) -> Tensor:
    return x.clamp(min=-20).sigmoid()  # lower values would make denormal floats, which are slow
