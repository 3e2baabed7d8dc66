"""Volumes of any shapes, resident on the device, from which one gather cuts a batch of patches."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

CENTRES_PER_VOLUME = 8192
OUTSIDE = -(2**40)


class Pool:
    """A table with a column for each voxel. Column 0 is zero, and stands for everything outside a volume.

    Its tensors never move, so that a CUDA graph can draw from them while the volumes come and go.
    """

    def __init__(self, volumes: int, voxels: int, channels: int, planes: Sequence[int], device: torch.device):
        self._table = torch.zeros(channels, voxels + 1, dtype=torch.float16, device=device)
        self._shapes = torch.ones(volumes, 3, dtype=torch.long, device=device)
        self._starts = torch.zeros(volumes, dtype=torch.long, device=device)
        self._centres = torch.zeros(volumes, CENTRES_PER_VOLUME, 3, dtype=torch.long, device=device)
        self._count = torch.zeros((), device=device)
        axes = [[plane, *(axis for axis in range(3) if axis != plane)] for plane in planes]
        self._axes = torch.tensor(axes, device=device)
        self.volumes: list[Tensor] = []
        """Views of the table, each (channel, X, Y, Z)."""

    def clear(self) -> None:
        self.volumes = []

    def add(self, volume: Tensor, centres: Tensor) -> None:
        """Add a (channel, X, Y, Z) volume, and the (n, 3) voxels on which its patches may be centred."""
        slot, shape = len(self.volumes), volume.shape[1:]
        start = 1 + sum(other[0].numel() for other in self.volumes)
        view = self._table[:, start : start + shape.numel()].unflatten(1, shape)
        self.volumes.append(view.copy_(volume))
        self._shapes[slot] = torch.tensor(shape)
        self._starts[slot] = start
        self._centres[slot] = centres[torch.arange(CENTRES_PER_VOLUME) * len(centres) // CENTRES_PER_VOLUME]
        self._count.fill_(slot + 1)

    def draw(self, count: int, size: tuple[int, int, int], generator: Generator, mirror: bool) -> Tensor:
        """Random patches as float32 (count, channel, *size), each cut across one of the planes.

        With `mirror`, half of them have left and right swapped.
        """
        device = self._table.device
        volume, centre, plane, side = torch.rand(4, count, generator=generator, device=device)
        slots = (volume * self._count).long()
        axes = self._axes[(plane * len(self._axes)).long()]
        shapes = self._shapes[slots]
        strides = torch.stack([shapes[:, 1] * shapes[:, 2], shapes[:, 2], torch.ones_like(slots)], 1)
        centres = self._centres[slots, (centre * CENTRES_PER_VOLUME).long()]
        shapes, strides, centres = (values.gather(1, axes) for values in (shapes, strides, centres))
        directions = torch.where((axes == 0) & (side[:, None] < 0.5) & mirror, -1, 1)

        voxels = self._starts[slots]
        for axis, length in enumerate(size):
            at = centres[:, axis, None] + directions[:, axis, None] * (
                torch.arange(length, device=device) - length // 2
            )
            offsets = torch.where(
                (at >= 0) & (at < shapes[:, axis, None]), at * strides[:, axis, None], OUTSIDE
            )
            voxels = voxels[..., None] + offsets.view(count, *[1] * axis, length)
        index = voxels.clamp_(min=0).view(count, 1, -1).expand(-1, len(self._table), -1)
        return self._table.expand(count, -1, -1).gather(2, index).unflatten(2, size).float()
