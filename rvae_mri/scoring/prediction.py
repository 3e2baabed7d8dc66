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
    lesion: Tensor | None
    """(X, Y, Z): the head's probability."""


@dataclass(frozen=True)
class Predictor:
    """A network in eval mode that takes `slices` neighbouring slices, with sides a multiple of `stride`."""

    network: nn.Module
    likelihood: Likelihood
    slices: int
    stride: int
    has_head: bool
    precision: str

    @torch.no_grad()
    def __call__(self, images: Tensor, planes: Sequence[int]) -> Prediction:
        """The mean of the predictions for (contrast, X, Y, Z) images, sliced across each axis in `planes`."""
        channels = len(images)
        total = torch.zeros(channels + self.has_head, *images.shape[1:], device=images.device)
        for plane in planes:
            self._add(images.movedim(plane + 1, 0), total.movedim(plane + 1, 0))
        total /= len(planes)
        return Prediction(total[:channels], total[channels] if self.has_head else None)

    def _add(self, images: Tensor, total: Tensor) -> None:
        count, _, rows, columns = images.shape
        margin = self.slices // 2
        padded = pad(images, (0, -columns % self.stride, 0, -rows % self.stride, 0, 0, margin, margin))
        stacks = padded.unfold(0, self.slices, 1).permute(0, 2, 3, 1, 4)
        batch = max(PIXELS_A_PASS[images.device.type] // (rows * columns), 1)
        for start in range(0, count, batch):
            x = stacks[start : start + batch].to(torch.float32, memory_format=torch.contiguous_format)
            with autocast(x.device, self.precision):
                output = self.network(x.flatten(3).permute(0, 3, 1, 2))
            maps = [self.likelihood.mean(output.parameters.float())]
            if self.has_head:
                maps.append(output.lesion_logit.sigmoid())
            total[start : start + batch] += torch.cat(maps, 1)[:, :, :rows, :columns]
