"""The one rule from a heatmap to a mask."""

import numpy as np

from rvae_mri.geometry import Volume

BRIGHT, DARK = 1, 2
KINDS = {BRIGHT: "bright", DARK: "dark"}


def lesion_mask(heatmap: Volume, region: Volume, threshold: float) -> Volume:
    """uint8: 1 at the analysed voxels whose score is above the threshold."""
    return heatmap.holding(((heatmap.data > threshold) & (region.data > 0)).view(np.uint8))


def lesion_kinds(mask: Volume, polarity: Volume) -> Volume:
    """uint8: the mask, with each voxel's kind. `polarity` has the kind that any voxel's lesion would be."""
    inside = mask.data > 0
    return mask.holding(
        inside * np.uint8(BRIGHT) + (inside & (polarity.data == DARK)) * np.uint8(DARK - BRIGHT)
    )
