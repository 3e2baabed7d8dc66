"""The plain task of a VAE: reconstruct the rows of a table that sits on the device."""

import copy
from dataclasses import dataclass

import torch
from torch import Generator, Tensor, nn

from rvae_mri.model.objective import Objective
from rvae_mri.training.step import Batch

CHUNK = 4096


@dataclass(frozen=True)
class SampleTask:
    network: nn.Module
    objective: Objective
    samples: Tensor
    batch_size: int

    def draw(self, generator: Generator) -> Batch:
        device = self.samples.device
        chosen = torch.randint(len(self.samples), (self.batch_size,), generator=generator, device=device)
        return (self.samples[chosen].float(),)

    def loss(self, batch: Batch, generator: Generator) -> Tensor:
        (samples,) = batch
        return self.objective(self.network(samples, generator), samples).mean()


class KeepBest:
    """Remembers, between rounds, the weights with the lowest loss on the validation samples."""

    def __init__(self, task: SampleTask, validation: Tensor) -> None:
        self._loss = task.loss
        self._network, self._validation = task.network, validation
        self._lowest, self._weights = float("inf"), task.network.state_dict()

    def restore(self) -> None:
        self.validate()
        self._network.load_state_dict(self._weights)

    @torch.no_grad()
    def validate(self) -> None:
        generator = Generator(self._validation.device).manual_seed(0)
        loss = sum(
            float(self._loss((rows,), generator)) * len(rows) for rows in self._validation.split(CHUNK)
        )
        if loss < self._lowest:
            self._lowest, self._weights = loss, copy.deepcopy(self._network.state_dict())
