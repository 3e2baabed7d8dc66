"""The convolutional VAE of Larsen et al. (2015), as the Robust VAE paper uses it on brain slices."""

import torch
from torch import Tensor, nn

from rvae_mri.model.vae import VectorVae

INITIAL_LOG_VARIANCE = -4.0
EFFECTIVE_INPUTS = 256


class Larsen(VectorVae):
    """Three halvings of a `size` × `size` slice, a dense bottleneck, and three doublings.

    The paper's is `Larsen(3, 3, size=128, width=64, latent=64, hidden=2048)`: 277 M parameters.
    Only the encoder has batch norm: through it, a decoder can spoil the slices that the β-divergence ignores
    to suit the rest of the batch.
    """

    def __init__(
        self, in_channels: int, out_channels: int, size: int, width: int, latent: int, hidden: int
    ) -> None:
        coarse = (4 * width, size // 8, size // 8)
        features, last = coarse[0] * coarse[1] * coarse[2], max(width // 2, 8)
        encoder = nn.Sequential(
            _halve(in_channels, width),
            _halve(width, 2 * width),
            _halve(2 * width, 4 * width),
            nn.Flatten(),
            _Heads(features, hidden, latent),
        )
        decoder = nn.Sequential(
            _template(latent, features),
            nn.Unflatten(1, coarse),
            _double(4 * width, 4 * width),
            _double(4 * width, 2 * width),
            _double(2 * width, last),
            nn.Conv2d(last, out_channels, 5, padding=2),
        )
        super().__init__(encoder, decoder, latent)


class _Heads(nn.Module):
    """One head of `hidden` units for the mean and one for the log variance, sharing a matrix product."""

    def __init__(self, features: int, hidden: int, latent: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(features, 2 * hidden)
        # Adam moves a unit in proportion to its number of inputs: by about 26 a step at the paper's size.
        self.gain = min(1, EFFECTIVE_INPUTS / features)
        nn.init.normal_(self.hidden.weight, std=(self.gain * features) ** -0.5)
        self.mean, self.log_variance = nn.Linear(hidden, latent), nn.Linear(hidden, latent)
        nn.init.constant_(self.log_variance.bias, INITIAL_LOG_VARIANCE)

    def forward(self, x: Tensor) -> Tensor:
        first, second = self.hidden(self.gain * x).relu().chunk(2, dim=1)
        return torch.cat([self.mean(first), self.log_variance(second)], dim=1)


def _template(latent: int, features: int) -> nn.Module:
    """Starts as a fixed pattern that z barely moves.

    Otherwise the decoder takes its brightness from rectified latent noise, and the posterior mean, which has
    none, decodes far too dark.
    """
    linear = nn.Linear(latent, features)
    nn.init.normal_(linear.weight, std=0.01)
    nn.init.normal_(linear.bias)
    return nn.Sequential(linear, nn.ReLU(True))


def _halve(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 5, stride=2, padding=2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(True))


def _double(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.ConvTranspose2d(inputs, outputs, 5, stride=2, padding=2, output_padding=1)
    nn.init.normal_(convolution.weight, std=(2 / (inputs * 25 / 4)) ** 0.5)  # He's rule: 25/4 taps an output
    return nn.Sequential(convolution, nn.ReLU(True))
