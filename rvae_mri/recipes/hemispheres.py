"""Each hemisphere folded onto one coarse lattice of the template, to compare sides and subjects."""

import math

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from rvae_mri import filters
from rvae_mri.config import EvidenceSettings

CELL_MM = 4.0
SHAPE = (22, 52, 44)
FIRST_MM = (0, -116, -80)


class Hemispheres:
    """Goes between a subject's (X, Y, Z) volumes and tables of (2, *SHAPE): left, then right.

    `share` is how much of each voxel is brain.
    """

    def __init__(self, positions_mm: Tensor, share: Tensor, settings: EvidenceSettings):
        self._shape, self._voxels, self._settings = share.shape, share.flatten().nonzero()[:, 0], settings
        self._share = self._in_brain(share)
        x, y, z = positions_mm.flatten(1)[:, self._voxels]
        self._right = (x > 0).float()
        cells = [(mm - first) / CELL_MM for mm, first in zip((x.abs(), y, z), FIRST_MM, strict=True)]
        self._cell = self._right.long()
        for at, length in zip(cells, SHAPE, strict=True):
            self._cell = self._cell * length + at.round().long().clamp_(0, length - 1)
        scaled = [at * (2 / (length - 1)) - 1 for at, length in zip(cells, SHAPE, strict=True)]
        self._at = torch.stack(scaled[::-1], -1)[None, None, None]

    def mean(self, volume: Tensor, deviation_mm: float, counted: Tensor | None = None) -> Tensor:
        """Over the brain, or its `counted` voxels; it falls to 0 where there are few."""
        weights = self._share if counted is None else self._share * self._in_brain(counted)
        sums = [self._sum(self._in_brain(volume) * weights), self._sum(weights)]
        total, count = _blur(torch.stack(sums), deviation_mm)
        return total / (count + self._settings.table_least * count.max() + 1e-9)

    def peak(self, volume: Tensor) -> Tensor:
        """The highest value near each cell, from 0 up."""
        table = volume.new_zeros(2 * math.prod(SHAPE))
        table.scatter_reduce_(0, self._cell, self._in_brain(volume), "amax")
        return self.spread_out(table.view(2, *SHAPE))

    def spread_out(self, tables: Tensor) -> Tensor:
        return _blur(dilated(tables), self._settings.table_blur_mm)

    def covered(self, deviation_mm: float) -> Tensor:
        """The cells that lie well within the scanned brain."""
        count, (least, share) = _blur(self._sum(self._share), deviation_mm), self._settings.table_covered
        return count > share * count[count > least * count.max()].median()

    def both(self, table: Tensor) -> Tensor:
        """The volume that holds one hemisphere's table on either side."""
        return self._volume(self._sampled(table[None])[0])

    def twin(self, tables: Tensor) -> Tensor:
        """The volume that holds, at each voxel, the other hemisphere's value."""
        left, right = self._sampled(tables)
        return self._volume(right.lerp(left, self._right))

    def _in_brain(self, volume: Tensor) -> Tensor:
        return volume.flatten().index_select(0, self._voxels).float()

    def _sum(self, values: Tensor) -> Tensor:
        return values.new_zeros(2 * math.prod(SHAPE)).index_add_(0, self._cell, values).view(2, *SHAPE)

    def _sampled(self, tables: Tensor) -> Tensor:
        return grid_sample(tables[None], self._at, padding_mode="border", align_corners=True)[0, :, 0, 0]

    def _volume(self, values: Tensor) -> Tensor:
        return values.new_zeros(self._shape.numel()).index_copy_(0, self._voxels, values).view(self._shape)


def dilated(tables: Tensor) -> Tensor:
    """The highest of each cell and its neighbours, since the fit is not exact."""
    return filters.dilate(tables, (1, 3, 3, 3))


def _blur(tables: Tensor, deviation_mm: float) -> Tensor:
    return filters.blur(tables, deviation_mm, [CELL_MM] * 3)
