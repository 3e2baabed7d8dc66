"""How far to distrust an automatic mask, with no true mask to compare it with."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from rvae_mri.geometry import Array, Volume, bounding_box

NUDGE = 0.4
"""Of the way from the threshold to the nearer end of the heatmap's scale."""
OUTLINE_MM = 0.5
"""By which an outline may be off."""
EDGE_MM = 4
MISFITS = (0.09, 0.3)
"""The worst template fit of a sound scan, and that of a scan with its axes exchanged."""


def doubt(maps: Mapping[str, Volume], threshold: float, measures: Mapping[str, float]) -> float:
    """From 0 to 1: one less the product of the shares of the mask that survive each of four risks.

    The threshold may be off, and the outline. At the brain's edge, scalp and partial volume make a lesion
    an even bet. A template that does not fit makes all the evidence wrong.
    """
    mask, spacing_mm = maps["mask"].data, maps["mask"].grid.spacing_mm
    misfit = np.interp(measures.get("template_misfit", 0), MISFITS, (0, 1))
    risks = [_sensitivity(maps["heatmap"].data, threshold), float(misfit)]
    box = bounding_box(mask)
    if len(voxels := np.argwhere(mask[box]) + np.array([side.start for side in box])):
        exposed = zip(_outside(mask, voxels, np.ones(3, int)), spacing_mm.repeat(2), strict=True)
        surface_per_mm = sum(faces.mean() / mm for faces, mm in exposed)
        at_edge = np.any(
            [*_outside(maps["region"].data, voxels, np.rint(EDGE_MM / spacing_mm).astype(int))], 0
        )
        risks += [1 - math.exp(-OUTLINE_MM * surface_per_mm), float(at_edge.mean()) / 2]
    return 1 - math.prod(1 - risk for risk in risks)


def _sensitivity(heat: Array, threshold: float) -> float:
    """1 − Dice between the masks at a lower and at a higher threshold."""
    nudge = NUDGE * (min(threshold, 1 - threshold) if threshold < 1 else threshold)
    loose, strict = (int(np.count_nonzero(heat > threshold + step)) for step in (-nudge, nudge))
    return (loose - strict) / max(loose + strict, 1)


def _outside(mask: Array, voxels: Array, steps: Array) -> Iterator[Array]:
    """For both ways along each axis: which of the voxels have no mask that many steps away."""
    for step in np.diag(steps):
        for there in (voxels - step, voxels + step):
            within = ((there >= 0) & (there < mask.shape)).all(1)
            yield ~within | (mask[*there.T * within] == 0)
