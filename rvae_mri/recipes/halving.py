"""Every other voxel of a fine grid. What is smooth is worked out there, on an eighth of the voxels."""

import math

import torch
from torch import Tensor

from rvae_mri import filters
from rvae_mri.geometry import Grid

ADDED_VARIANCE = 1.0  # by `shrink` and then `enlarge`, in fine voxels squared


class Halving:
    """Works on the last three axes, and leaves those whose voxels are `below_mm` or more as they are."""

    def __init__(self, grid: Grid, below_mm: float):
        self._fine_mm = grid.spacing_mm.tolist()
        steps = [2 if mm < below_mm else 1 for mm in self._fine_mm]
        self._lengths = {axis - 3: grid.shape[axis] for axis in range(3) if steps[axis] == 2}
        shape = [n // 2 + 1 if step == 2 else n for n, step in zip(grid.shape, steps, strict=True)]
        self.grid = Grid(tuple(shape), grid.affine * [*steps, 1])

    def shrink(self, volume: Tensor) -> Tensor:
        """The mean of the voxels that `enlarge` would reach, weighted as it weights them."""
        volume = volume.float()
        for axis, length in self._lengths.items():
            own, before, after = _neighbours(volume, axis, length)
            volume = torch.add(before, after).mul_(0.25).add_(own, alpha=0.5)
        return volume

    def pick(self, volume: Tensor) -> Tensor:
        """The voxels themselves, with their noise."""
        for axis, length in self._lengths.items():
            volume = _every_other(volume, axis, 0)
            volume = filters.extended(volume, axis, 0, 1 - length % 2)
        return volume

    def peak(self, volume: Tensor) -> Tensor:
        """The highest of each voxel and the next."""
        for axis, length in self._lengths.items():
            own, _, after = _neighbours(volume, axis, length)
            volume = own.maximum(after)
        return volume

    def enlarge(self, coarse: Tensor) -> Tensor:
        """Linear interpolation, several times as fast as `interpolate` on a CPU."""
        for axis, length in reversed(self._lengths.items()):
            fine = coarse.new_empty(*coarse.shape[:axis], length, *coarse.shape[axis:][1:])
            _every_other(fine, axis, 0).copy_(coarse.narrow(axis, 0, (length + 1) // 2))
            sides = (coarse.narrow(axis, start, length // 2) for start in (0, 1))
            torch.lerp(next(sides), next(sides), 0.5, out=_every_other(fine, axis, 1))
            coarse = fine
        return coarse

    def blur(self, coarse: Tensor, deviation_mm: float) -> Tensor:
        """Together with `shrink` and `enlarge`, a Gaussian of this deviation."""
        spacing_mm = self.grid.spacing_mm.tolist()
        for axis in self._lengths:
            left = 1 - ADDED_VARIANCE * (self._fine_mm[axis] / deviation_mm) ** 2
            spacing_mm[axis] /= math.sqrt(max(left, 1e-3))
        return filters.blur(coarse, deviation_mm, spacing_mm)


def _every_other(volume: Tensor, axis: int, start: int) -> Tensor:
    return volume.movedim(axis, 0)[start::2].movedim(0, axis)


def _neighbours(volume: Tensor, axis: int, length: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each coarse voxel's own fine one, the one before it and the one after."""
    padded, count = filters.extended(volume, axis, 1, 2), length // 2 + 1
    own, before, after = (_every_other(padded, axis, start).narrow(axis, 0, count) for start in (1, 0, 2))
    return own, before, after
