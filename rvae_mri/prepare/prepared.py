"""A subject as the network sees it, and the way back to the input's grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rvae_mri.config import PreparationSettings
from rvae_mri.geometry import Array, Box, Grid, Volume, bounding_box, copy_into
from rvae_mri.prepare.anatomy import Anatomy
from rvae_mri.prepare.intensity import converted
from rvae_mri.prepare.lattice import crop
from rvae_mri.resample import resample
from rvae_mri.study import Subject


@dataclass(frozen=True, eq=False)
class Prepared:
    """One subject's scans on the working grid.

    Attributes:
        key: Changes with the contents of the scans and the brain mask, and with the settings.
        settings: The resolved settings that it was prepared with.
        contrasts: The channels: those of the settings' contrasts that it has. The first is the reference.
        images: float16 (C, X, Y, Z) on `grid`, normalised, 0 outside the brain.
        brain: bool (X, Y, Z) on `grid`.
        grid: Parallel to the reference scan, with the axes nearest to RAS.
        anatomy: Where in the template each place of the reference's world lies.
        region: The analysed voxels of the brain, as bool on the input reference's grid and with its header.
        scales: Input units per working unit, for each channel.
        bias: The field that was divided out of the reference, on `grid`; a single 1 if there was none.
        motions: For each contrast that registration moved, the 4x4 matrix that takes a world position in
            its file to the world position of the same tissue in the reference.
        flags: Reasons to doubt the result.
        notes: What was done that the user did not ask for.
        measures: The numbers behind the flags.
    """

    subject: Subject
    key: str
    settings: PreparationSettings
    contrasts: tuple[str, ...]
    images: Array
    brain: Array
    grid: Grid
    anatomy: Anatomy
    region: Volume
    scales: tuple[float, ...]
    bias: Array
    motions: dict[str, Array]
    flags: tuple[str, ...]
    notes: tuple[str, ...]
    measures: dict[str, float]

    @property
    def spacing_mm(self) -> tuple[float, ...]:
        return tuple(self.grid.spacing_mm.tolist())

    def to_scan(self, image: Array) -> Volume:
        """An image in the reference channel's working units, as the scanner would have recorded it."""
        return self.to_input(converted(self.bias, np.float32) * np.float32(self.scales[0]) * image)

    def to_input(self, array: Array) -> Volume:
        """A map on `grid` as float32 on the input's grid, 0 outside the region.

        Only brain voxels are interpolated, so the map does not fade towards the edge of the brain.
        """
        box, grid, gain = self._way_back
        inside = np.where(self.brain, array, 0).astype(np.float32, copy=False)
        data = np.zeros(self.region.data.shape, np.float32, order="F")
        part = resample(Volume(inside, self.grid.affine), grid)
        part *= gain
        copy_into(data[box], part)
        return self.region.holding(data)

    @cached_property
    def _way_back(self) -> tuple[Box, Grid, Array]:
        box = bounding_box(self.region.data)
        region = crop(self.region, box)
        weight = resample(Volume(self.brain, self.grid.affine), region.grid)
        gain = np.divide(1, weight, out=np.zeros_like(weight), where=region.data & (weight > 0))
        return box, region.grid, gain
