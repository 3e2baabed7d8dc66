"""Cropping to where the voxels are, which is most of the speed of preparation and of scoring."""

import numpy as np

from rvae_mri.volume import Array

Box = tuple[slice, ...]


def bounding_box(mask: Array, margin: int = 0) -> Box:
    """The smallest box around the non-zero voxels, widened within the array. Empty for an empty mask."""
    plane = np.asarray(mask.any(2))
    profiles = (plane.any(1), plane.any(0), mask.any((0, 1)))
    if not plane.any():
        return (slice(0, 0),) * 3
    return tuple(
        slice(max(int(found[0]) - margin, 0), min(int(found[-1]) + 1 + margin, size))
        for found, size in zip(map(np.flatnonzero, profiles), mask.shape, strict=True)
    )
