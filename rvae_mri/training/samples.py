"""The plain task of a VAE: reconstruct the rows of a table that sits on the device."""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor, nn

from rvae_mri.model.objective import Objective
from rvae_mri.training.step import Batch


@dataclass(frozen=True)
class SampleTask:
    network: nn.Module
    objective: Objective
    samples: Tensor
    batch_size: int

    def begin_round(self, index: int) -> None:
        """The samples never change."""

    def draw(self, generator: Generator) -> Batch:
        device = self.samples.device
        chosen = torch.randint(len(self.samples), (self.batch_size,), generator=generator, device=device)
        return (self.samples[chosen].float(),)

    def loss(self, batch: Batch, generator: Generator) -> Tensor:
        (samples,) = batch
        return self.objective(self.network(samples, generator), samples).mean()
