"""Running a slice network over a whole volume."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from rvae_mri.geometry import Array, Box, bounding_box
from rvae_mri.model.likelihoods import Likelihood
from rvae_mri.model.precision import autocast

PIXELS_A_PASS = {"cpu": 2**17, "cuda": 2**22}  # on a CPU, few enough for the features to stay in its cache
PIXELS_A_CROP = 2**17  # the same on every device, since where a crop lies changes the maps a little


class Prediction(NamedTuple):
    healthy: Tensor
    """(contrast, X, Y, Z): the scans as the network thinks they would be without lesions."""
    lesion: Tensor
    """(kind, X, Y, Z): the lesion head's probabilities, if the network has any."""


@dataclass(frozen=True)
class Predictor:
    """A network in eval mode that takes `slices` neighbouring slices, with sides a multiple of `stride`."""

    network: nn.Module
    likelihood: Likelihood
    slices: int
    stride: int
    precision: str

    @torch.no_grad()
    def __call__(self, images: Tensor, planes: Sequence[int], context: Tensor | None = None) -> Prediction:
        """The mean of the predictions for (contrast, X, Y, Z) images, sliced across each axis in `planes`.

        The network gets them in their own dtype, and the middle slice of each channel of `context` too. With
        a context, what lies beside the brain is not predicted, and is 0.
        """
        total = _unsliced(self._across(images, context, planes[0]), planes[0])
        for plane in planes[1:]:
            total += _unsliced(self._across(images, context, plane), plane)
        return Prediction(*total.div_(len(planes)).tensor_split([len(images)]))

    def _across(self, images: Tensor, context: Tensor | None, plane: int) -> Tensor:
        """(map, slice, rows, columns)."""
        slices, reach = _sliced(images, plane), self.slices // 2
        _, count, rows, columns = slices.shape
        wanted = np.ones((count, rows, columns), bool) if context is None else _filled(slices)
        pixels = PIXELS_A_PASS[images.device.type] if context is None else PIXELS_A_CROP
        context = slices[:0] if context is None else _sliced(context, plane)
        stacks = pad(slices, (0, 0, 0, 0, reach, reach)).unfold(1, self.slices, 1).movedim(-1, 1)
        batch, maps = max(pixels // (rows * columns), 1), None
        for start in range(0, count, batch):
            chosen = slice(start, start + batch)
            box: tuple[Any, ...] = (..., chosen, *_extent(wanted[chosen]))
            part = self._predict(stacks[box].flatten(0, 1), context[box])
            maps = part.new_zeros(len(part), count, rows, columns) if maps is None else maps
            maps[box] = part
        assert maps is not None
        return maps

    def _predict(self, stacks: Tensor, context: Tensor) -> Tensor:
        """Each is (channel, slice, rows, columns)."""
        _, count, rows, columns = stacks.shape
        sides = [side + -side % self.stride for side in (rows, columns)]
        seen = stacks.new_zeros(count, len(stacks) + len(context), *sides)
        filled = seen.transpose(0, 1)[..., :rows, :columns]
        filled[: len(stacks)], filled[len(stacks) :] = stacks, context
        with autocast(seen.device, self.precision):
            output = self.network(seen)
        maps = [self.likelihood.mean(output.parameters)]
        maps += [] if output.lesion_logit is None else [output.lesion_logit.sigmoid()]
        return torch.cat(maps, 1)[..., :rows, :columns].transpose(0, 1).float()


def _filled(slices: Tensor) -> Array:
    """Where any channel is not 0. `any` is several times as slow on float16."""
    return (slices.abs().amax(0) > 0).cpu().numpy()


def _extent(wanted: Array) -> Box:
    """The rows and the columns that hold all that is wanted of some slices, or else one pixel."""
    return bounding_box(wanted)[1:] if wanted.any() else (slice(1), slice(1))


def _sliced(volumes: Tensor, plane: int) -> Tensor:
    """(channel, slice, rows, columns). A CPU transposes matrices far faster than it permutes volumes."""
    if plane < 2:
        return volumes.movedim(plane + 1, 1)
    return _transposed(volumes.flatten(1, 2)).unflatten(2, volumes.shape[1:3])


def _unsliced(slices: Tensor, plane: int) -> Tensor:
    if plane < 2:
        return slices.movedim(1, plane + 1).contiguous()
    return _transposed(slices.flatten(2)).unflatten(1, slices.shape[2:])


def _transposed(matrices: Tensor) -> Tensor:
    result = matrices.new_empty(matrices.mT.shape)
    for matrix, place in zip(matrices, result, strict=True):
        place.copy_(matrix.T)
    return result
