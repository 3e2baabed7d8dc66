"""Keeping the weights that did best on validation samples."""

import copy

import torch
from torch import Generator, Tensor

from rvae_mri.training.samples import SampleTask

CHUNK = 4096


class KeepBest:
    """A task that remembers, between rounds, the weights with the lowest loss on the validation samples."""

    def __init__(self, task: SampleTask, validation: Tensor) -> None:
        self.draw, self.loss = task.draw, task.loss
        self._network, self._validation = task.network, validation
        self._lowest, self._weights = float("inf"), task.network.state_dict()

    def begin_round(self, index: int) -> None:
        self._validate()

    def restore(self) -> None:
        self._validate()
        self._network.load_state_dict(self._weights)

    @torch.no_grad()
    def _validate(self) -> None:
        generator = Generator(self._validation.device).manual_seed(0)
        loss = sum(float(self.loss((rows,), generator)) * len(rows) for rows in self._validation.split(CHUNK))
        if loss < self._lowest:
            self._lowest, self._weights = loss, copy.deepcopy(self._network.state_dict())
