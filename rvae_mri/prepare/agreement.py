"""A quick test of whether two scans are aligned, which needs no registration."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from nibabel.quaternions import angle_axis2mat

from rvae_mri.geometry import Array, Volume
from rvae_mri.prepare.scan import look_up, moved

# In nats. Contrasts of one brain share more than this; noise, and scans far apart, share less.
LEAST_INFORMATION = 0.03
NUDGE_MM = 3.0

_BINS = 12
_POINTS = 30_000  # in the brain's box, of which the brain fills about half
_BRAIN_RADIUS_MM = 60


@dataclass(frozen=True)
class Probe:
    """Points all over the brain, and the reference's intensity at each as a quantile bin."""

    points_mm: Array
    bins: Array

    @classmethod
    def of(cls, reference: Volume, brain: Volume) -> Self:
        voxels = np.random.default_rng(0).random((_POINTS, 3)) * brain.grid.shape - 0.5
        points_mm = apply_affine(brain.affine, voxels)
        values = look_up(reference, points_mm)
        used = look_up(brain, points_mm) & (values != 0)
        return cls(points_mm[used], np.digitize(values[used], _bin_edges(values[used])))

    def information(self, scan: Volume) -> float:
        """Mutual information with the reference in nats, times the share of the points in the scan."""
        values = look_up(scan, self.points_mm)
        seen = values != 0
        if not seen.any():
            return 0.0
        pairs = self.bins[seen] * _BINS + np.digitize(values[seen], _bin_edges(values[seen]))
        joint = np.bincount(pairs, minlength=_BINS**2).reshape(_BINS, _BINS) / len(pairs)
        independent = np.outer(joint.sum(axis=1), joint.sum(axis=0))
        filled = joint > 0
        return float(seen.mean() * np.sum(joint[filled] * np.log(joint[filled] / independent[filled])))

    def misfit(self, scan: Volume) -> float:
        """The most information after a small shift or turn, over that in place: under 1 if aligned."""
        here = self.information(scan)
        if here < LEAST_INFORMATION:
            return np.inf
        return max(self.information(moved(scan, nudge)) for nudge in self._nudges()) / here

    def coverage(self, scan: Volume) -> float:
        return float(np.mean(look_up(scan, self.points_mm) != 0))

    def displacement_mm(self, motion: Array) -> float:
        """How far a motion carries the brain's points, on average."""
        return float(np.linalg.norm(apply_affine(motion, self.points_mm) - self.points_mm, axis=1).mean())

    def _nudges(self) -> list[Array]:
        centre_mm = self.points_mm.mean(axis=0)
        axes = [*np.eye(3), *-np.eye(3)]
        turns = [angle_axis2mat(NUDGE_MM / _BRAIN_RADIUS_MM, axis) for axis in axes]
        return [from_matvec(np.eye(3), NUDGE_MM * axis) for axis in axes] + [
            from_matvec(turn, centre_mm - turn @ centre_mm) for turn in turns
        ]


def _bin_edges(values: Array) -> Array:
    return np.sort(values)[np.arange(1, _BINS) * len(values) // _BINS] if len(values) else values
