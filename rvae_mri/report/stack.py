"""A volume as the stack of slices that the report shows, and the part of a head that it may show."""

from dataclasses import dataclass

import numpy as np
from nibabel.orientations import apply_orientation
from PIL import Image
from scipy import ndimage

from rvae_mri.geometry import Array, Box, Grid, Volume, bounding_box
from rvae_mri.prepare.head import LARGEST_BRAIN_ML
from rvae_mri.prepare.lattice import upright_spacing_mm

# The head is whole up to the first distance from the brain and black from the second, short of the face.
MARGIN_MM = (6, 9)
COARSE_MM = 3  # the distance from the brain is measured on a grid about this coarse
THICK_RATIO = 1.5
# A face lies within this distance of the front of a head, and more than this far below its top.
FACE_MM = 70

# By the RAS axis that is scrolled through: the RAS axes of slices, rows and columns, and the letters at
# the picture's left, right, top and bottom. Rows run against their axis.
_PLANES = {0: ((0, 2, 1), "PASI"), 1: ((1, 2, 0), "LRSI"), 2: ((2, 1, 0), "LRAP")}


@dataclass(frozen=True)
class Frame:
    """How a grid's voxels are laid out as (slice, row, column). It follows from the grid alone."""

    orientation: Array
    axes: tuple[int, int, int]
    sides: str
    spacing_mm: Array

    @classmethod
    def of(cls, grid: Grid) -> "Frame":
        """Axial slices, unless the scan's own thick slices lie in another plane."""
        spacing_mm = upright_spacing_mm(grid)
        across = int(spacing_mm.argmax()) if spacing_mm.max() >= THICK_RATIO * spacing_mm[2] else 2
        axes, sides = _PLANES[across]
        return cls(grid.orientation, axes, sides, spacing_mm[list(axes)])

    def stack(self, data: Array) -> Array:
        """A view of the voxels, not a copy."""
        return apply_orientation(data, self.orientation).transpose(self.axes)[:, ::-1]


def without_face(region: Volume) -> Volume:
    """The voxels in `region`. If they are too many for a brain, they may be a head: then less its face."""
    inside = region.data > 0
    if np.count_nonzero(inside) * region.grid.voxel_ml > LARGEST_BRAIN_ML:
        upright = apply_orientation(inside, region.grid.orientation)  # a view
        _, depth, height = bounding_box(upright)
        _, behind, below = np.ceil(FACE_MM / upright_spacing_mm(region.grid)).astype(int)
        upright[:, max(depth.stop - behind, 0) :, : max(height.stop - below, 0)] = False
    return region.holding(inside)


def surroundings(brain: Array, spacing_mm: Array) -> tuple[Box, Array]:
    """The box around a stack's brain and its margin, and in it each voxel's visibility from 0 to 1."""
    reach = (MARGIN_MM[1] / spacing_mm).astype(int)
    box = tuple(
        slice(max(side.start - more, 0), min(side.stop + more, size))
        for side, more, size in zip(bounding_box(brain), reach.tolist(), brain.shape, strict=True)
    )
    brain = brain[box]
    steps = np.maximum(np.round(COARSE_MM / spacing_mm), 1).astype(int)
    coarse = np.pad(brain, [(0, extra) for extra in -np.array(brain.shape) % steps])
    coarse = coarse[tuple(slice(step // 2, None, step) for step in steps)]
    if not coarse.any():
        return box, brain.astype(np.float32)
    distances_mm = ndimage.distance_transform_edt(~coarse, spacing_mm * steps).astype(np.float32)
    _, height, width = (np.array(coarse.shape) * steps).tolist()
    planes = (Image.fromarray(plane) for plane in distances_mm)
    fine = np.array([plane.resize((width, height), Image.Resampling.BILINEAR) for plane in planes])
    near, far = MARGIN_MM
    faded = ((far - fine[:, : brain.shape[1], : brain.shape[2]]) / (far - near)).clip(0, 1)
    visible = faded[np.arange(len(brain)) // steps[0]]
    visible[brain] = 1
    return box, visible
