"""Small 3-D filters in torch, one axis at a time, so that they are fast on any device."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad


def neighbourhood(spacing_mm: Sequence[float]) -> list[int]:
    """The widths that take in a voxel's neighbours, but not across thick slices."""
    return [3 if mm <= 2 * min(spacing_mm) else 1 for mm in spacing_mm]


def median(volume: Tensor, widths: Sequence[int]) -> Tensor:
    """The separable median: along each axis in turn, the median of an odd number of voxels."""
    return _along_axes(volume, widths, _median)


def dilate(volume: Tensor, widths: Sequence[int]) -> Tensor:
    """The maximum over a box with odd sides."""
    return _along_axes(volume, widths, _maximum)


def local_mean(volume: Tensor, counted: Tensor, deviations: Sequence[float]) -> Tensor:
    """The Gaussian-weighted mean of the `counted` voxels nearby, and 0 far from any."""
    sums = torch.stack([volume * counted, counted.float()])
    for deviation in deviations:
        at = torch.arange(sums.shape[1], device=volume.device) / deviation
        distance = (at[:, None] - at).abs()
        kernel = torch.exp(-distance.square() / 2).where(distance < 4, 0) / (deviation * math.sqrt(math.tau))
        sums = torch.tensordot(sums, kernel, ([1], [0]))  # the axis that is done goes last
    return sums[0] / (sums[1] + 1e-3)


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
