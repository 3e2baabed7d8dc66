"""Small 3-D filters in torch, one axis at a time, so that they are fast on any device."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import torch
from torch import Tensor


def neighbourhood(spacing_mm: Sequence[float]) -> list[int]:
    """The widths that take in a voxel's neighbours, but not across thick slices."""
    return [3 if mm <= 2 * min(spacing_mm) else 1 for mm in spacing_mm]


def median(volume: Tensor, widths: Sequence[int]) -> Tensor:
    """The separable median: along each axis in turn, the median of an odd number of voxels."""
    return _along_axes(volume, widths, _median)


def dilate(volume: Tensor, widths: Sequence[int]) -> Tensor:
    """The maximum over a box with odd sides."""
    return _along_axes(volume, widths, _maximum)


def blur(volumes: Tensor, deviation_mm: float, spacing_mm: Sequence[float]) -> Tensor:
    """A Gaussian over the last three axes, which takes nothing from beyond the array."""
    x, y, z = (
        _gaussian(length, deviation_mm / mm, volumes.device)
        for length, mm in zip(volumes.shape[-3:], spacing_mm, strict=True)
    )
    return (x @ (y @ (volumes @ z.T)).flatten(-2)).view(volumes.shape)


@lru_cache(maxsize=128)
def _gaussian(length: int, deviation: float, device: torch.device) -> Tensor:
    """Each row holds one voxel's weights."""
    at = torch.arange(length, device=device) / deviation
    distance = (at[:, None] - at).abs()
    kernel = torch.exp(-distance.clamp(max=4).square() / 2).where(distance < 4, 0)
    return kernel / kernel.sum(1, keepdim=True)


def step(x: Tensor) -> Tensor:
    """The sigmoid, kept from the denormal floats that slow a CPU down."""
    return x.clamp(min=-20).sigmoid()


def gate(x: Tensor, middle: float, width: float) -> Tensor:
    """A `step` that is one half at `middle`. With a negative width it falls."""
    return (x - middle).div_(width).clamp_(min=-20).sigmoid_()


def extended(volume: Tensor, axis: int, before: int, after: int) -> Tensor:
    """With copies of its first and last slices; several times faster on a CPU than `pad`."""
    first, last = volume.narrow(axis, 0, 1), volume.narrow(axis, -1, 1)
    return torch.cat([*[first] * before, volume, *[last] * after], axis)


def _along_axes(volume: Tensor, widths: Sequence[int], combine: Callable[[list[Tensor]], Tensor]) -> Tensor:
    for axis, width in enumerate(widths):
        padded = extended(volume, axis, width // 2, width // 2)
        volume = combine([padded.narrow(axis, shift, volume.shape[axis]) for shift in range(width)])
    return volume


def _maximum(values: list[Tensor]) -> Tensor:
    return values[0] if len(values) == 1 else torch.maximum(values[0], _maximum(values[1:]))


def _median(values: list[Tensor]) -> Tensor:
    """Bubble out the larger half; the median is the largest of the rest."""
    for _ in range(len(values) // 2):
        largest, rest = values[0], []
        for value in values[1:]:
            rest.append(torch.minimum(largest, value))
            largest = torch.maximum(largest, value)
        values = rest
    return _maximum(values)
