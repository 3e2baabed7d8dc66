"""Where a subject lies in the template: the result of the template fit, and both ways through it."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from rvae_mri.geometry import Array, Box, Grid, Volume, bounding_box
from rvae_mri.prepare.lattice import crop
from rvae_mri.prepare.template import load_template
from rvae_mri.resample import resample
from rvae_mri.study.headers import geometry_from

INVERSE_MM = 3
INVERSE_STEPS = 20


@dataclass(frozen=True, eq=False)
class Anatomy:
    """A world position p lies at `matrix` p + `warp`(p) in the template, whose x = 0 is the midline.

    `warp` is (3, X, Y, Z), in template millimetres, on the lattice that `affine` places in the world.
    """

    matrix: Array
    warp: Array
    affine: Array

    def to_template(self, points_mm: Array) -> Array:
        """The template positions of (..., 3) world positions."""
        voxels = np.moveaxis(apply_affine(np.linalg.inv(self.affine), points_mm), -1, 0)
        shifts = [ndimage.map_coordinates(axis, voxels, order=1, mode="nearest") for axis in self.warp]
        return apply_affine(self.matrix, points_mm) + np.stack(shifts, -1)

    def from_template(self, wanted_mm: Array) -> Array:
        """The world positions of (..., 3) template positions."""
        back = np.linalg.inv(self.matrix)
        points_mm = apply_affine(back, wanted_mm)
        for _ in range(INVERSE_STEPS):  # Damped, since a warp can stretch twofold.
            points_mm += 0.6 * (wanted_mm - self.to_template(points_mm)) @ back[:3, :3].T
        return points_mm

    def positions(self, grid: Grid) -> Array:
        """float32 (3, X, Y, Z): the template position of every voxel of a grid that covers the brain."""
        positions_mm = Grid(grid.shape, self.matrix @ grid.affine).positions_mm()
        for along_mm, shift_mm in zip(positions_mm, self.warp, strict=True):
            along_mm += resample(Volume(shift_mm, self.affine), grid, order="C")
        return positions_mm

    def in_template(self, volume: Volume, nearest: bool = False) -> Volume:
        """A volume of the subject's world, on the template's 1 mm grid."""
        grid, (box, points_mm) = load_template("t1").grid, self._fine_inverse
        to_voxels = np.linalg.inv(volume.affine).astype(np.float32)
        voxels = np.tensordot(to_voxels[:3, :3], points_mm, 1) + to_voxels[:3, 3, None, None, None]
        data = np.zeros(grid.shape, volume.data.dtype if nearest else np.float32)
        source = volume.data.astype(data.dtype, copy=False)
        data[box] = ndimage.map_coordinates(source, voxels, order=0 if nearest else 1, mode="grid-constant")
        header = geometry_from(grid.affine, grid.shape)
        header.set_qform(grid.affine, "mni")
        header.set_sform(grid.affine, "mni")
        return Volume(data, grid.affine, header)

    @cached_property
    def inverse(self) -> tuple[Grid, Array]:
        """A coarse lattice over the template's brain, and the (X, Y, Z, 3) world positions of its voxels."""
        _, fine = _around_the_brain()
        coarse = Grid(tuple(n // INVERSE_MM + 2 for n in fine.shape), fine.affine * [*[INVERSE_MM] * 3, 1])
        return coarse, self.from_template(np.moveaxis(coarse.positions_mm(), 0, -1))

    @cached_property
    def _fine_inverse(self) -> tuple[Box, Array]:
        """A box around the template's brain, and the (3, X, Y, Z) world positions of its voxels."""
        (box, fine), (coarse, points_mm) = _around_the_brain(), self.inverse
        return box, np.stack([resample(Volume(points_mm[..., i], coarse.affine), fine) for i in range(3)])


@cache
def _around_the_brain() -> tuple[Box, Grid]:
    template = load_template("t1")
    box = bounding_box(template.data > 0, margin=12)
    return box, crop(template, box).grid
