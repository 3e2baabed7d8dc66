"""The threshold of a heatmap whose scale does not fix one, from the model's own maps of its cohort."""

from collections.abc import Callable

import numpy as np
from skimage.filters import threshold_otsu

from rvae_mri.detector.roster import Roster
from rvae_mri.geometry import Array
from rvae_mri.prepare import Prepared
from rvae_mri.recipes import Maps

SUBJECTS = 32
VOXELS_EACH = 250_000
LOWEST_HEAD_THRESHOLD = 0.3
LOWEST_RESIDUAL_DEVIATIONS = 3


def calibrate(predict: Callable[[Prepared], Maps], scans: Roster, from_head: bool, seed: int) -> float:
    def scores(prepared: Prepared) -> Array:
        values = predict(prepared).heat.cpu().numpy()[prepared.brain]
        return values[:: len(values) // VOXELS_EACH + 1].copy()

    return choose_threshold(np.concatenate(list(scans.map(scores, scans.sample(SUBJECTS, seed)))), from_head)


def choose_threshold(scores: Array, from_head: bool) -> float:
    """Otsu's threshold of the brain's scores. It always finds something, so it is held above healthy tissue.

    A lesion head's heatmap has one scale in every cohort, and so a fixed floor. A plain heatmap is the
    positive half of a residual, and its floor is some deviations of that.
    """
    positive = scores[scores > 0]
    spread = 1.4826 * float(np.median(positive)) if positive.size else 0.0
    floor = LOWEST_HEAD_THRESHOLD if from_head else LOWEST_RESIDUAL_DEVIATIONS * spread
    return round(max(float(threshold_otsu(scores)), floor), 4)
