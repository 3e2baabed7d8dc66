"""Small 3-D filters in torch, one axis at a time, so that they are fast on any device."""

import math
from collections.abc import Callable, Sequence
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import pad

BAND_BLOCK = 32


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
    for mm in spacing_mm:
        at = torch.arange(volumes.shape[-3], device=volumes.device) * (mm / deviation_mm)
        distance = (at[:, None] - at).abs()
        kernel = torch.exp(-distance.clamp(max=4).square() / 2).where(distance < 4, 0)
        volumes = _banded_product(volumes, kernel / kernel.sum(0), math.ceil(4 * deviation_mm / mm))
    return volumes


def _banded_product(volumes: Tensor, kernel: Tensor, reach: int) -> Tensor:
    """Along the first of the three axes, which then goes last. Far from its diagonal the kernel is 0."""
    length, *others = volumes.shape[-3:]
    if volumes.device.type != "cpu" or length <= 2 * (BAND_BLOCK + reach):
        return torch.tensordot(volumes, kernel, ([-3], [0]))
    lines = volumes.reshape(-1, length, math.prod(others)).mT
    result = lines.new_empty(lines.shape)
    for index, start in product(range(len(lines)), range(0, length, BAND_BLOCK)):
        part = slice(start, start + BAND_BLOCK)
        near = slice(max(start - reach, 0), part.stop + reach)
        torch.mm(lines[index, :, near], kernel[near, part], out=result[index, :, part])
    return result.view(*volumes.shape[:-3], *others, length)


def local_mean(volume: Tensor, weight: Tensor, deviation_mm: float, spacing_mm: Sequence[float]) -> Tensor:
    """The weighted mean of the voxels nearby, and 0 far from any that count."""
    total, count = blur(torch.stack([volume * weight, weight.float()]), deviation_mm, spacing_mm)
    return total / (count + 1e-3)


def step(x: Tensor) -> Tensor:
    """The sigmoid, kept from the denormal floats that slow a CPU down."""
    return x.clamp(min=-20).sigmoid()


def _along_axes(volume: Tensor, widths: Sequence[int], combine: Callable[[list[Tensor]], Tensor]) -> Tensor:
    for axis, width in enumerate(widths):
        margins = [width // 2 * (other == axis) for other in (2, 2, 1, 1, 0, 0)]
        padded = pad(volume[None], margins, mode="replicate")[0]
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
