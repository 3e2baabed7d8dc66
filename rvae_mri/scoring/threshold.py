"""The cut between lesion and healthy, chosen without labels."""

import numpy as np

from rvae_mri.volume import Array


def residual_threshold(scores: Array) -> float:
    """For a plain residual map: a score that healthy tissue hardly reaches."""
    positive = scores[scores > 0]
    return 4 * 1.4826 * float(np.median(positive)) if len(positive) else 0.0
