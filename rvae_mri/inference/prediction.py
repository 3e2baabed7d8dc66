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
        total = self._across(images, planes[0])
        for plane in planes[1:]:
            total += self._across(images, plane)
        total /= len(planes)
        return Prediction(total[: len(images)], total[-1] if self.has_head else None)

    def _across(self, images: Tensor, plane: int) -> Tensor:
        slices = images.movedim(plane + 1, 0).contiguous()
        count, channels, rows, columns = slices.shape
        margin = self.slices // 2
        padded = pad(slices, (0, -columns % self.stride, 0, -rows % self.stride, 0, 0, margin, margin))
        stacks = padded.unfold(0, self.slices, 1).movedim(-1, 2)
        maps = torch.empty(count, channels + self.has_head, rows, columns, device=images.device)
        batch = max(PIXELS_A_PASS[images.device.type] // (rows * columns), 1)
        for stack, part in zip(stacks.split(batch), maps.split(batch), strict=True):
            x = stack.to(torch.float32, memory_format=torch.contiguous_format).flatten(1, 2)
            with autocast(x.device, self.precision):
                output = self.network(x)
            part[:, :channels] = self.likelihood.mean(output.parameters)[..., :rows, :columns]
            if self.has_head:
                part[:, channels:] = output.lesion_logit.sigmoid()[..., :rows, :columns]
        return maps.movedim(0, plane + 1).contiguous()
