"""Averaging the weights over steps, which removes most of the optimiser's noise from them."""

import torch
from torch import nn


class WeightAverage:
    """The running mean of a network's parameters and of its normalisation statistics."""

    def __init__(self, network: nn.Module):
        self._live = [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
        self._mean: list[torch.Tensor] = []
        self._count = 0

    def add(self) -> None:
        self._count += 1
        if self._count == 1:
            self._mean = [tensor.clone() for tensor in self._live]
        else:
            torch._foreach_lerp_(self._mean, self._live, 1 / self._count)

    def apply(self) -> None:
        """Put the mean, if there is one, into the network."""
        if self._count:
            torch._foreach_copy_(self._live, self._mean)
