"""Small 3-D filters in torch, one axis at a time, so that they are fast on any device."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad


def median(volume: Tensor, widths: Sequence[int]) -> Tensor:
    """The separable median: along each axis in turn, the median of an odd number of voxels."""
    return _along_axes(volume, widths, _median)


def dilate(volume: Tensor, widths: Sequence[int]) -> Tensor:
    """The maximum over a box with odd sides."""
    return _along_axes(volume, widths, _maximum)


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
