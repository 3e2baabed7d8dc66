"""The fully connected VAEs of the two papers."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import nn

from rvae_mri.model.vae import VectorVae


class Dense(VectorVae):
    """An encoder with the `hidden` layers, and its mirror image as the decoder.

    The Robust VAE paper's is one layer of 400 ReLU units; the Student-t paper's is three of 500 tanh units.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        hidden: Sequence[int],
        latent: int,
        activation: Callable[[], nn.Module] = nn.ReLU,
    ) -> None:
        encoder = _perceptron([inputs, *hidden, 2 * latent], activation)
        decoder = _perceptron([latent, *reversed(hidden), outputs], activation)
        super().__init__(encoder, decoder, latent)


def _perceptron(sizes: Sequence[int], activation: Callable[[], nn.Module]) -> nn.Module:
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])
