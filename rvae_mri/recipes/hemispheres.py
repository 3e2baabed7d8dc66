"""Each hemisphere folded onto one coarse lattice of the template, to compare sides and subjects."""

import math
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, max_pool3d

from rvae_mri import filters

CELL_MM = 4.0
SHAPE = (22, 52, 44)
FIRST_MM = (0, -116, -80)


class Hemispheres:
    """Goes between a subject's (X, Y, Z) volumes and tables of (2, *SHAPE): left, then right."""

    def __init__(self, positions_mm: Tensor, brain: Tensor):
        self._shape, self._voxels = brain.shape, brain.flatten().nonzero()[:, 0]
        x, y, z = positions_mm.flatten(1)[:, self._voxels]
        self._right = x > 0
        cells = [(mm - first) / CELL_MM for mm, first in zip((x.abs(), y, z), FIRST_MM, strict=True)]
        self._cell = self._right.long()
        for at, length in zip(cells, SHAPE, strict=True):
            self._cell = self._cell * length + at.round().long().clamp_(0, length - 1)
        scaled = [at * (2 / (length - 1)) - 1 for at, length in zip(cells, SHAPE, strict=True)]
        self._at = torch.stack(scaled[::-1], -1)[None, None, None]

    def mean(self, volume: Tensor, deviation_mm: float, counted: Tensor | None = None) -> Tensor:
        """Over the brain, or its `counted` voxels; it falls to 0 where there are few."""
        values = self._in_brain(volume)
        if counted is None:
            sums = [self._sum(values), self._counts]
        else:
            weights = self._in_brain(counted)
            sums = [self._sum(values * weights), self._sum(weights)]
        total, count = _blur(torch.stack(sums), deviation_mm)
        return total / (count + 0.01 * count.max() + 1e-9)

    def peak(self, volume: Tensor) -> Tensor:
        """The highest value near each cell, from 0 up."""
        table = volume.new_zeros(2 * math.prod(SHAPE)).scatter_reduce_(
            0, self._cell, self._in_brain(volume), "amax"
        )
        return spread_out(table.view(2, *SHAPE))

    def covered(self, deviation_mm: float) -> Tensor:
        """The cells that lie well within the scanned brain."""
        count = _blur(self._counts, deviation_mm)
        return count > 0.5 * count[count > 0.02 * count.max()].median()

    def both(self, table: Tensor) -> Tensor:
        """The volume that holds one hemisphere's table on either side."""
        return self._volume(self._sampled(table[None])[0])

    def twin(self, tables: Tensor) -> Tensor:
        """The volume that holds, at each voxel, the other hemisphere's value."""
        left, right = self._sampled(tables)
        return self._volume(left.where(self._right, right))

    @cached_property
    def _counts(self) -> Tensor:
        return self._sum(torch.ones_like(self._cell, dtype=torch.float32))

    def _in_brain(self, volume: Tensor) -> Tensor:
        return volume.flatten()[self._voxels].float()

    def _sum(self, values: Tensor) -> Tensor:
        return values.new_zeros(2 * math.prod(SHAPE)).index_add_(0, self._cell, values).view(2, *SHAPE)

    def _sampled(self, tables: Tensor) -> Tensor:
        return grid_sample(tables[None], self._at, padding_mode="border", align_corners=True)[0, :, 0, 0]

    def _volume(self, values: Tensor) -> Tensor:
        return values.new_zeros(self._shape.numel()).index_copy_(0, self._voxels, values).view(self._shape)


def dilated(tables: Tensor) -> Tensor:
    """The highest of each cell and its neighbours, since the fit is not exact."""
    return max_pool3d(tables, 3, 1, 1)


def spread_out(tables: Tensor) -> Tensor:
    return _blur(dilated(tables), 0.7 * CELL_MM)


def _blur(tables: Tensor, deviation_mm: float) -> Tensor:
    return filters.blur(tables, deviation_mm, [CELL_MM] * 3)
