"""Running a slice network over a whole volume."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from rvae_mri.model.likelihoods import Likelihood
from rvae_mri.model.precision import autocast

PIXELS_A_PASS = {"cpu": 2**17, "cuda": 2**22}  # on a CPU, few enough for the features to stay in its cache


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

        The network gets the middle slice of each channel of `context` too.
        """
        context = images[:0] if context is None else context
        voxels = [volumes.movedim(0, -1).contiguous() for volumes in (images, context)]  # channels last
        total = self._across(voxels[0], voxels[1], planes[0]).contiguous()
        for plane in planes[1:]:
            total += self._across(voxels[0], voxels[1], plane)
        return Prediction(*total.div_(len(planes)).tensor_split([len(images)]))

    def _across(self, images: Tensor, context: Tensor, plane: int) -> Tensor:
        slices = pad(images.movedim(plane, 0), (*[0] * 6, *[self.slices // 2] * 2))
        count, rows, columns, _ = (context := context.movedim(plane, 0)).shape
        batch, parts = max(PIXELS_A_PASS[images.device.type] // (rows * columns), 1), []
        sides = [side + -side % self.stride for side in (rows, columns)]
        stacked = slices.shape[3] * self.slices
        seen = images.new_zeros(min(batch, count), *sides, stacked + context.shape[3], dtype=torch.float32)
        for start in range(0, count, batch):
            inside = seen[: count - start, :rows, :columns]
            inside[..., stacked:] = context[start : start + batch]
            for shift in range(self.slices):
                inside[..., shift : stacked : self.slices] = slices[start + shift :][: len(inside)]
            with autocast(seen.device, self.precision):
                output = self.network(seen[: len(inside)].movedim(-1, 1))
            maps = [self.likelihood.mean(output.parameters)]
            maps += [] if output.lesion_logit is None else [output.lesion_logit.sigmoid()]
            parts.append(torch.cat(maps, 1)[..., :rows, :columns].float())
        return torch.cat(parts).movedim(0, plane + 1)
