"""Where in the brain each place of a subject lies. It is small, and is kept with the subject's results."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from nibabel.affines import apply_affine

from rvae_mri.geometry import Array, Volume
from rvae_mri.prepare.anatomy import Anatomy

ZONES = {1: "periventricular", 2: "deep", 3: "juxtacortical", 4: "infratentorial"}
_TIE = 1e-3  # so that a position between two voxels goes where `resample` sends it


@dataclass(frozen=True, eq=False)
class Places:
    """`zones` holds the keys of `ZONES`, in the brain and around it, on a coarse grid."""

    anatomy: Anatomy
    zones: Volume

    def zones_at(self, points_mm: Array) -> Array:
        """Of (N, 3) world positions. Every position has one, so that a correction may reach anywhere."""
        voxels = np.floor(apply_affine(np.linalg.inv(self.zones.affine), points_mm) + 0.5 + _TIE)
        return self.zones.data[*voxels.astype(int).clip(0, np.array(self.zones.data.shape) - 1).T]

    def save(self, path: Path) -> None:
        anatomy, zones = self.anatomy, self.zones
        np.savez(
            path,
            matrix=anatomy.matrix,
            warp=anatomy.warp,
            warp_affine=anatomy.affine,
            zones=zones.data,
            zones_affine=zones.affine,
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            anatomy = Anatomy(arrays["matrix"], arrays["warp"], arrays["warp_affine"])
            return cls(anatomy, Volume(arrays["zones"], arrays["zones_affine"]))


def sides_known(flags: Iterable[str]) -> bool:
    """The template is symmetric, so only a scan's header can tell left from right."""
    return not any(flag.startswith(("orientation unknown", "orientation doubtful")) for flag in flags)
