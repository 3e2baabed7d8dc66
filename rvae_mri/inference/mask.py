"""The one rule from a heatmap to a mask."""

import numpy as np

from rvae_mri.geometry import Volume


def lesion_mask(heatmap: Volume, region: Volume, threshold: float) -> Volume:
    """uint8: 1 at the analysed voxels whose score is above the threshold."""
    return heatmap.holding(((heatmap.data > threshold) & (region.data > 0)).view(np.uint8))
